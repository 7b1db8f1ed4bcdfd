//! What a turn does to files. Each call that may write runs between two sync points of its workspace's
//! owner, which records what it changed and guards against what it plants.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use threadkeep_agent::State;
use threadkeep_agent::machine::Input;
use threadkeep_protocol::TurnDiffUpdatedNotification;
use threadkeep_sandbox::{Mode, Policy, durable};
use threadkeep_store::Append;
use threadkeep_tools::{patch, shell};
use threadkeep_workspace::checkpoint::{ChangeSet, CheckpointError, CheckpointId, RevertPlan};
use threadkeep_workspace::{Command, Progress, RunningCommand, Scope, TurnChanges};

use super::markers::{self, RecoveryMarker};
use super::{ThreadResources, TurnContext, plans};
use crate::error::{Error, Result};
use crate::pools;
use crate::settings::TurnConfig;

const MAX_SEARCHABLE_PATHS: usize = 500;
/// A command that waits longer than this for its workspace says so, and again each time the wait has tripled.
const SILENT_WAIT: Duration = Duration::from_secs(1);

/// What a thread knows of the changes that its running turn makes to files.
pub struct FileTracking {
    /// Absent until a call of the turn may write.
    turn: Mutex<Option<TrackedTurn>>,
    /// The time of the last entry that the thread was loaded with.
    last_entry: SystemTime,
}

#[derive(Clone)]
struct TrackedTurn {
    changes: TurnChanges,
    /// If not, only its patches are recorded, in memory, to show diffs.
    is_stored: bool,
}

/// The form of what `Entry::FileTrackingEnded` and `Entry::Rewound` say of files.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Changes {
    Tracked(ChangeSet),
    /// What the merge of the thread's worktree did to the original working tree.
    Merged(ChangeSet),
    /// The turn may have changed files, and had no checkpoint.
    Untracked,
}

/// The form of `Entry::FileTrackingBegan`.
#[derive(Default, Serialize, Deserialize)]
pub struct LoggedTracking {
    checkpoint: Option<CheckpointId>,
}

impl LoggedTracking {
    /// The one that the log has for the running turn.
    pub fn of(state: &State) -> Self {
        let stored = state.active.as_ref().and_then(|active| active.file_tracking.clone());
        stored.and_then(|stored| serde_json::from_value(stored).ok()).unwrap_or_default()
    }
}

impl FileTracking {
    pub fn new(state: &State) -> Self {
        let last_entry = UNIX_EPOCH + Duration::from_millis(state.written_at.max(0) as u64);
        Self { turn: Mutex::default(), last_entry }
    }

    /// The turn has ended, and its end is in the log.
    pub fn forget_turn(&self) {
        self.turn.lock().take();
    }

    fn current(&self) -> Option<TrackedTurn> {
        self.turn.lock().clone()
    }
}

pub fn workspace_scope(turn_config: &TurnConfig) -> Scope {
    let TurnConfig { config, settings, .. } = turn_config;
    Scope::of(turn_config.policy(), || shell::spec_for(config, &settings.sandbox, &settings.cwd))
}

/// Has the workspace scanned while the model thinks, so that a command need not wait for that.
pub fn prepare_workspace(turn: &TurnContext) {
    if turn.policy().mode() != Mode::ReadOnly && !turn.settings().has_no_workspace {
        turn.services().workspaces.prepare(&workspace_scope(&turn.turn_config), turn.thread_id());
    }
}

/// Disables what running commands and jobs have planted, before something outside the sandbox can run it.
pub async fn check_guard(turn: &TurnContext) {
    if !turn.config().sandbox_paths.hide_matching.is_empty() {
        // This is a turn's first use of the policy, and looking for globs walks the workspace.
        let turn_config = turn.turn_config.clone();
        pools::WORKSPACES.run(move || drop(turn_config.policy().clone())).await;
    }
    let mut paths = turn.policy().workspace_roots().to_vec();
    paths.push(turn.policy().cwd().to_owned());
    turn.services().workspaces.check(&paths).await;
}

/// Whether a call of the turn may have written already.
pub fn is_tracking(turn: &TurnContext) -> bool {
    turn.resources.files.current().is_some()
}

/// Starts to record the turn's changes, unless that has begun. Returns what to log.
pub async fn begin_tracking(turn: TurnContext, logged: LoggedTracking) -> Option<Value> {
    let files = &turn.resources.files;
    if files.current().is_none() {
        let tracked = match logged.checkpoint {
            Some(id) => resume(&turn, id).await,
            None => start(&turn).await,
        };
        *files.turn.lock() = tracked.map_err(|error| warn_of_no_undo(&turn.resources, error)).ok();
    }
    let stored = files.current().filter(|tracked| tracked.is_stored);
    Some(json!(LoggedTracking { checkpoint: stored.map(|tracked| tracked.changes.id()) }))
}

async fn start(turn: &TurnContext) -> Result<TrackedTurn> {
    let is_stored = turn.config().checkpoints.enabled && !turn.resources.ephemeral;
    let checkpoints = if is_stored {
        turn.services().workspaces.checkpoints()
    } else {
        let scratch = turn.services().scratch()?;
        if !turn.resources.ephemeral {
            // A store keeps content only for a thread that it knows.
            scratch.store.append(Append { thread: turn.thread_id().to_owned(), ..Append::default() }).await?;
        }
        &scratch.checkpoints
    };
    Ok(TrackedTurn {
        changes: TurnChanges::new(checkpoints.clone(), turn.thread_id(), turn.policy().cwd()),
        is_stored,
    })
}

/// Takes up the changes of a turn that was loaded from its log.
async fn resume(turn: &TurnContext, id: CheckpointId) -> Result<TrackedTurn> {
    let (scope, last_entry) = (workspace_scope(&turn.turn_config), turn.resources.files.last_entry);
    let changes = turn.services().workspaces.resume_turn(turn.thread_id(), id, &scope, last_entry).await;
    Ok(TrackedTurn { changes: changes.map_err(Error::internal)?, is_stored: true })
}

/// Runs a call that may write anywhere in the workspace. With a `confinement`, the guard is armed against
/// it. If the call, whose item is `id`, leaves a job behind, the guard stays until that has exited. The call
/// is given the nested repositories that its sandbox has to protect.
pub async fn run_command<T, F: Future<Output = Result<T>>>(
    turn: &TurnContext,
    id: &str,
    confinement: Option<&Policy>,
    covers_repository: bool,
    call: impl FnOnce(Vec<PathBuf>) -> F,
) -> Result<T> {
    let running =
        Box::pin(turn.unless_cancelled(begin_command(turn, confinement, covers_repository))).await?;
    show_news(turn).await;
    let outcome = call(running.protected.clone()).await;
    let jobs = &turn.resources.jobs;
    if jobs.list().iter().any(|job| job.item_id == id) {
        let exited = jobs.all_exited();
        running.send_to_background().await;
        tokio::spawn(async move {
            exited.await;
            running.end().await;
        });
    } else {
        running.end().await;
    }
    show_news(turn).await;
    outcome
}

async fn begin_command(
    turn: &TurnContext,
    confinement: Option<&Policy>,
    covers_repository: bool,
) -> Result<RunningCommand> {
    let (workspaces, scope) = (&turn.services().workspaces, workspace_scope(&turn.turn_config));
    let tracked = turn.resources.files.current().filter(|tracked| tracked.is_stored);
    let changes = tracked.as_ref().map(|tracked| &tracked.changes);
    let command = Command {
        thread: Some(turn.thread_id()),
        scope: &scope,
        turn: changes,
        confinement,
        covers_repository,
    };
    let mut beginning = std::pin::pin!(workspaces.begin(command));
    let mut wait = SILENT_WAIT;
    loop {
        if let Ok(begun) = tokio::time::timeout(wait, &mut beginning).await {
            return begun.map_err(|error| Error::refused(format!("The command was not run: {error}")));
        }
        turn.subscribers().warn(&describe_wait(workspaces.progress(&scope)));
        wait *= 3;
    }
}

fn describe_wait(Progress { names_seen, bytes_copied, bytes_to_copy }: Progress) -> String {
    let megabytes = |bytes: u64| bytes.div_ceil(1_000_000);
    let so_far = if bytes_to_copy == 0 {
        format!("{names_seen} files seen")
    } else {
        format!(
            "{} of {} MB copied that git does not have",
            megabytes(bytes_copied),
            megabytes(bytes_to_copy)
        )
    };
    format!("The command waits for a checkpoint of the workspace: {so_far}.")
}

/// Runs `apply`, which changes `paths` and nothing else. It may run inside [`run_command`].
pub async fn patch<T>(turn: &TurnContext, paths: &[PathBuf], apply: impl Future<Output = T>) -> T {
    let workspaces = &turn.services().workspaces;
    let Some(tracked) = turn.resources.files.current() else {
        return Box::pin(workspaces.writing(paths, apply)).await;
    };
    let scope = workspace_scope(&turn.turn_config);
    let outcome = Box::pin(workspaces.patching(&tracked.changes, &scope, paths, apply)).await;
    show_news(turn).await;
    outcome
}

/// Applies a merge as a part of the turn.
pub async fn merge(turn: &TurnContext, plan: RevertPlan) -> Result<()> {
    let tracked = turn.resources.files.current();
    let TrackedTurn { changes, is_stored } = tracked
        .ok_or_else(|| Error::refused("The turn's changes cannot be recorded, so nothing was merged."))?;
    let (checkpoints, thread) = (changes.checkpoints().clone(), turn.thread_id().to_owned());
    let staged =
        pools::WORKSPACES.run(move || checkpoints.stage(plan, &thread)).await.map_err(Error::refused)?;
    let marker = RecoveryMarker::Merge.path(&turn.services().home, turn.thread_id());
    if is_stored {
        markers::write(marker.clone(), serde_json::to_vec(&staged.changes)?)
            .await
            .map_err(Error::internal)?;
    }
    let paths = staged.paths();
    let apply = move || {
        let merge = staged.changes.clone();
        let applied = changes.checkpoints().apply(staged);
        if !matches!(applied, Err(CheckpointError::NotApplied(_))) {
            changes.add_merge(&merge);
        }
        let _ = durable::remove(&marker);
        applied
    };
    let applied = turn.services().workspaces.writing(&paths, pools::WORKSPACES.run(apply)).await;
    show_news(turn).await;
    applied.map(drop).map_err(Error::refused)
}

/// Does the rest of a merge that a kill cut short.
async fn finish_merge(turn: &TurnContext, changes: TurnChanges) {
    let marker = RecoveryMarker::Merge.path(&turn.services().home, turn.thread_id());
    let scope = workspace_scope(&turn.turn_config);
    let finish = move || {
        let merge: ChangeSet = serde_json::from_slice(&fs::read(&marker).ok()?).ok()?;
        let finished = changes.checkpoints().finish_revert(merge.clone(), &scope);
        changes.add_merge(&merge);
        let _ = durable::remove(&marker);
        Some(finished)
    };
    if let Some(finished) = pools::WORKSPACES.run(finish).await {
        let outcome = plans::describe_finish(finished.map_err(Error::refused));
        turn.subscribers().warn(&format!("The daemon died in the middle of a merge, which {outcome}."));
    }
}

/// An ephemeral thread leaves no trace of its files, and no turn to recover.
pub fn patch_journal(turn: &TurnContext) -> Option<PathBuf> {
    (!turn.resources.ephemeral).then(|| RecoveryMarker::Patch.path(&turn.services().home, turn.thread_id()))
}

/// Tells clients of the turn's diff, and of what cannot be undone.
async fn show_news(turn: &TurnContext) {
    let Some(TrackedTurn { changes, is_stored }) = turn.resources.files.current() else { return };
    if !changes.has_news() {
        return;
    }
    let update = match pools::WORKSPACES.run(move || changes.update()).await {
        Ok(update) => update,
        Err(error) => return tracing::warn!(%error, "cannot make the turn's diff"),
    };
    if is_stored {
        update.warnings.iter().for_each(|warning| turn.subscribers().warn(warning));
    }
    if let Some(mut diff) = update.diff {
        turn.resources.known_secrets().mask_in_place(&mut diff);
        let (thread_id, turn_id) = (turn.thread_id().to_owned(), turn.turn_id.clone());
        turn.subscribers().notify(&TurnDiffUpdatedNotification { thread_id, turn_id, diff }.into());
    }
}

/// Ends the record of the turn's changes, and reports them.
pub async fn end_tracking(
    resources: &ThreadResources,
    turn: Option<TurnContext>,
    logged: LoggedTracking,
) -> Input {
    if resources.files.current().is_none() {
        tidy_after_crash(resources, turn.as_ref(), logged).await;
    }
    let (mut changes, mut paths) = (Changes::Untracked, Vec::new());
    if let Some(tracked) = resources.files.current() {
        match resources.services.workspaces.finish_turn(&tracked.changes).await {
            Ok(finished) => {
                let files = finished.files.iter().take(MAX_SEARCHABLE_PATHS);
                paths = files.map(|path| path.to_string_lossy().into_owned()).collect();
                if tracked.is_stored {
                    changes = Changes::Tracked(finished.changes);
                }
            }
            Err(error) => warn_of_no_undo(resources, error),
        }
    }
    if let Some(turn) = &turn {
        show_news(turn).await;
    }
    resources.files.forget_turn();
    let is_empty = matches!(&changes, Changes::Tracked(set) if set.is_empty());
    Input::FileTrackingEnded { files: (!is_empty).then(|| json!(changes)), paths }
}

/// Takes up what the turn had changed, and leaves no patch half applied.
async fn tidy_after_crash(resources: &ThreadResources, turn: Option<&TurnContext>, logged: LoggedTracking) {
    if let (Some(turn), Some(id)) = (turn, logged.checkpoint) {
        let resumed = resume(turn, id).await;
        *resources.files.turn.lock() = resumed.map_err(|error| warn_of_no_undo(resources, error)).ok();
        if let Some(tracked) = resources.files.current() {
            finish_merge(turn, tracked.changes).await;
        }
    }
    let journal = RecoveryMarker::Patch.path(&resources.services.home, &resources.id);
    if let Some(taken_back) = pools::WORKSPACES.run(move || patch::recover(&journal)).await {
        resources.subscribers.warn(&taken_back.to_string());
    }
}

fn warn_of_no_undo(resources: &ThreadResources, error: impl Display) {
    resources.subscribers.warn(&format!("This turn's changes to files cannot be undone: {error}"));
}
