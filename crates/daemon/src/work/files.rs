//! What a turn does to files: its checkpoint and its diff.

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
use threadkeep_sandbox::Mode;
use threadkeep_store::Append;
use threadkeep_tools::{patch, shell};
use threadkeep_workspace::checkpoint::{
    ChangeSet, Checkpoint, CheckpointError, CheckpointId, Checkpoints, Scope,
};
use tokio::task::JoinHandle;

use super::markers::{self, RecoveryMarker};
use super::{ThreadResources, TurnContext, guard};
use crate::error::{Error, Result};
use crate::pools;
use crate::settings::TurnConfig;

const MAX_SEARCHABLE_PATHS: usize = 500;

/// What a thread knows of the changes that its running turn makes to files.
pub struct FileTracking {
    watch: Mutex<Watch>,
    /// The time of the last entry that the thread was loaded with.
    last_entry: SystemTime,
}

/// The form of what `Entry::FileTrackingEnded` and `Entry::Rewound` say of files.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Changes {
    Tracked(ChangeSet),
    /// The turn may have changed files, and had no checkpoint.
    Untracked,
}

#[derive(Default)]
struct Watch {
    /// Begun while the model thinks.
    taking: Option<JoinHandle<Result<Checkpoint, CheckpointError>>>,
    checkpoint: Option<Tracked>,
    has_shown_diff: bool,
    /// This daemon has safeguarded the turn, so the log has nothing to add.
    is_live: bool,
    /// The set of changes that was last settled can let go of its checkpoint once it is in the log.
    settled: Option<Tracked>,
}

#[derive(Clone)]
struct Tracked {
    checkpoints: Checkpoints,
    checkpoint: Checkpoint,
    /// Absent for a checkpoint that is kept in memory, only to show diffs.
    id: Option<CheckpointId>,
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

pub fn checkpoint_scope(TurnConfig { config, settings, .. }: &TurnConfig) -> Scope {
    Scope::new(shell::spec_for(config, &settings.sandbox, &settings.cwd))
}

impl ThreadResources {
    fn marker(&self, marker: RecoveryMarker) -> PathBuf {
        marker.path(&self.services.home, &self.id)
    }
}

impl TurnContext {
    fn keeps_checkpoints(&self) -> bool {
        self.config().checkpoints.enabled && !self.resources.ephemeral
    }

    async fn checkpoints(&self) -> Result<Checkpoints> {
        if self.keeps_checkpoints() {
            return Ok(self.resources.services.checkpoints.clone());
        }
        let scratch = self.resources.services.scratch()?;
        if !self.resources.ephemeral {
            // A store keeps content only for a thread that it knows.
            scratch.store.append(Append { thread: self.thread_id().to_owned(), ..Append::default() }).await?;
        }
        Ok(scratch.checkpoints.clone())
    }

    fn take_checkpoint(&self, checkpoints: Checkpoints) -> JoinHandle<Result<Checkpoint, CheckpointError>> {
        let (turn_config, thread) = (self.turn_config.clone(), self.thread_id().to_owned());
        tokio::spawn(
            pools::WORKSPACES.run(move || checkpoints.take(&checkpoint_scope(&turn_config), &thread)),
        )
    }

    /// An empty diff is news only if it replaces another.
    fn show_diff(&self, mut diff: String) {
        self.resources.known_secrets().mask_in_place(&mut diff);
        if !std::mem::replace(&mut self.resources.files.watch.lock().has_shown_diff, !diff.is_empty())
            && diff.is_empty()
        {
            return;
        }
        let (thread_id, turn_id) = (self.thread_id().to_owned(), self.turn_id.clone());
        self.subscribers().notify(&TurnDiffUpdatedNotification { thread_id, turn_id, diff }.into());
    }
}

impl FileTracking {
    pub fn new(state: &State) -> Self {
        let last_entry = UNIX_EPOCH + Duration::from_millis(state.written_at.max(0) as u64);
        Self { watch: Mutex::default(), last_entry }
    }

    /// The turn has ended, and its end is in the log.
    pub fn discard_checkpoint(&self) {
        let watch = std::mem::take(&mut *self.watch.lock());
        if let Some(taking) = watch.taking {
            taking.abort();
        }
        if let Some(Tracked { checkpoints, checkpoint, .. }) = watch.settled {
            tokio::spawn(pools::WORKSPACES.run(move || checkpoints.release(checkpoint)));
        }
    }
}

/// Starts the turn's checkpoint, for which only a call that may write will wait.
pub fn begin_checkpoint(turn: &TurnContext) {
    let mut watch = turn.resources.files.watch.lock();
    let may_write = turn.policy().mode() != Mode::ReadOnly && !turn.settings().has_no_workspace;
    if may_write && turn.keeps_checkpoints() && watch.taking.is_none() && watch.checkpoint.is_none() {
        watch.taking = Some(turn.take_checkpoint(turn.resources.services.checkpoints.clone()));
    }
}

/// Returns what to log.
pub async fn begin_tracking(turn: TurnContext, logged: LoggedTracking) -> Option<Value> {
    adopt(&turn.resources, Some(&turn), &logged).await;
    let (checkpoint, ()) =
        tokio::join!(turn.cancel.run_until_cancelled(checkpoint(&turn)), guard::arm(&turn));
    let Some(checkpoint) = checkpoint else {
        guard::end_turn(&turn.resources).await;
        return None;
    };
    let checkpoint = checkpoint.map_err(|error| warn_of_no_undo(&turn.resources, error)).ok().flatten();
    Some(json!(LoggedTracking { checkpoint }))
}

async fn checkpoint(turn: &TurnContext) -> Result<Option<CheckpointId>> {
    let checkpoints = turn.checkpoints().await?;
    let taking = {
        let mut watch = turn.resources.files.watch.lock();
        if let Some(tracked) = &watch.checkpoint {
            return Ok(tracked.id);
        }
        watch.taking.take().unwrap_or_else(|| turn.take_checkpoint(checkpoints.clone()))
    };
    let checkpoint = taking.await.map_err(|_| Error::panicked())?.map_err(Error::internal)?;
    let mut tracked = Tracked { checkpoints, checkpoint, id: None };
    if turn.keeps_checkpoints() {
        let Tracked { checkpoints, checkpoint, .. } = tracked.clone();
        tracked.id = Some(
            pools::WORKSPACES.run(move || checkpoints.persist(&checkpoint)).await.map_err(Error::internal)?,
        );
    }
    Ok(turn.resources.files.watch.lock().checkpoint.insert(tracked).id)
}

/// Takes over the checkpoint of a daemon that died in this turn. Returns whether there was one.
async fn adopt(resources: &ThreadResources, turn: Option<&TurnContext>, logged: &LoggedTracking) -> bool {
    if std::mem::replace(&mut resources.files.watch.lock().is_live, true) {
        return false;
    }
    if let (Some(id), Some(turn)) = (logged.checkpoint, turn) {
        let (checkpoints, turn_config, thread) =
            (resources.services.checkpoints.clone(), turn.turn_config.clone(), turn.thread_id().to_owned());
        let load = move || {
            Some(Tracked {
                checkpoint: checkpoints.load(id, &checkpoint_scope(&turn_config), &thread).ok()?,
                checkpoints,
                id: Some(id),
            })
        };
        let loaded = pools::WORKSPACES.run(load).await;
        resources.files.watch.lock().checkpoint = loaded;
    }
    true
}

/// Runs a call so that, after a crash, what it changed can be told from what the user did later.
pub async fn while_tracked<T>(turn: &TurnContext, call: impl Future<Output = T>) -> T {
    let outlives_crash =
        turn.resources.files.watch.lock().checkpoint.as_ref().is_some_and(|it| it.id.is_some());
    if outlives_crash {
        markers::with_heartbeat(turn.resources.marker(RecoveryMarker::Alive), call).await
    } else {
        call.await
    }
}

/// An ephemeral thread leaves no trace of its files, and no turn to recover.
pub fn patch_journal(turn: &TurnContext) -> Option<PathBuf> {
    (!turn.resources.ephemeral).then(|| turn.resources.marker(RecoveryMarker::Patch))
}

/// Has the checkpoint cover what a patch is about to touch, even where it would not look by itself.
pub async fn cover(turn: &TurnContext, paths: &[PathBuf]) {
    let Some(Tracked { checkpoints, checkpoint, .. }) = turn.resources.files.watch.lock().checkpoint.clone()
    else {
        return;
    };
    let paths = paths.to_vec();
    if let Err(error) = pools::WORKSPACES.run(move || checkpoints.include(&checkpoint, &paths)).await {
        turn.subscribers().warn(&format!("This patch may not be undoable: {error}"));
    }
}

pub async fn show_changes_at(turn: &TurnContext, paths: Vec<PathBuf>) {
    let Some(Tracked { checkpoints, checkpoint, .. }) = turn.resources.files.watch.lock().checkpoint.clone()
    else {
        return;
    };
    if let Ok(diff) =
        pools::WORKSPACES.run(move || checkpoints.diff(&checkpoints.changes_at(&checkpoint, &paths)?)).await
    {
        turn.show_diff(diff);
    }
}

/// Ends the watch over the turn, and reports its changes.
pub async fn end_tracking(
    resources: &ThreadResources,
    turn: Option<TurnContext>,
    logged: LoggedTracking,
) -> Input {
    if adopt(resources, turn.as_ref(), &logged).await {
        tidy_after_crash(resources).await;
    }
    let _ = fs::remove_file(resources.marker(RecoveryMarker::Alive));
    guard::end_turn(resources).await;
    let (changes, paths) = changes(resources, turn).await.unwrap_or((Changes::Untracked, Vec::new()));
    let is_empty = matches!(&changes, Changes::Tracked(set) if set.is_empty());
    Input::FileTrackingEnded { files: (!is_empty).then(|| json!(changes)), paths }
}

/// Leaves to the user what changed after the crash, and leaves no patch half applied.
async fn tidy_after_crash(resources: &ThreadResources) {
    let tracked = resources.files.watch.lock().checkpoint.clone();
    let moment = markers::time_of_death(&resources.marker(RecoveryMarker::Alive), resources.files.last_entry);
    if let Some(Tracked { checkpoints, checkpoint, .. }) = tracked
        && let Err(error) = pools::WORKSPACES.run(move || checkpoints.disown_after(&checkpoint, moment)).await
    {
        resources.files.watch.lock().checkpoint = None;
        warn_of_no_undo(resources, error);
    }
    let journal = resources.marker(RecoveryMarker::Patch);
    if let Some(taken_back) = pools::WORKSPACES.run(move || patch::recover(&journal)).await {
        resources.subscribers.warn(&taken_back.to_string());
    }
}

fn warn_of_no_undo(resources: &ThreadResources, error: impl Display) {
    resources.subscribers.warn(&format!("This turn's changes to files cannot be undone: {error}"));
}

/// Shows the turn's diff, and returns its changes with the first of their paths.
async fn changes(resources: &ThreadResources, turn: Option<TurnContext>) -> Option<(Changes, Vec<String>)> {
    let tracked = resources.files.watch.lock().checkpoint.take()?;
    let Tracked { checkpoints, checkpoint, id } =
        resources.files.watch.lock().settled.insert(tracked).clone();
    let found = pools::WORKSPACES.run(move || {
        let changes = checkpoints.changes(&checkpoint)?;
        Ok::<_, CheckpointError>((checkpoints.diff(&changes)?, checkpoints.files(&changes)?, changes))
    });
    let (diff, files, changes) = found.await.map_err(|error| warn_of_no_undo(resources, error)).ok()?;
    if let Some(turn) = turn {
        turn.show_diff(diff);
    }
    let files = files.iter().filter(|file| !file.is_dir).take(MAX_SEARCHABLE_PATHS);
    let paths = files.map(|file| file.path.to_string_lossy().into_owned()).collect();
    Some((if id.is_some() { Changes::Tracked(changes) } else { Changes::Untracked }, paths))
}
