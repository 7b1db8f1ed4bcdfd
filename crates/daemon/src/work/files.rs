//! What a turn does to files: its checkpoint and its diff.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use threadkeep_agent::State;
use threadkeep_agent::machine::Input;
use threadkeep_agent::state::Phase;
use threadkeep_protocol::TurnDiffUpdatedNotification;
use threadkeep_sandbox::Mode;
use threadkeep_store::Append;
use threadkeep_tools::checkpoint::{
    ChangeSet, Checkpoint, CheckpointError, CheckpointId, Checkpoints, Scope,
};
use threadkeep_tools::shell;
use tokio::task::JoinHandle;

use super::{Bench, Site, Task, guard};
use crate::error::{Error, Result};
use crate::{blocking, lock};

/// A crash is taken to have come within this long of the last entry, or of a command's usual timeout.
const CRASH_SLACK: Duration = Duration::from_secs(2);
const RUNNING_COMMAND_SLACK: Duration = Duration::from_secs(120);
const MOST_SEARCHABLE_PATHS: usize = 500;

pub struct Files {
    watch: Mutex<Watch>,
    /// If a crash cut off the turn that the thread was loaded with, about when that was at the latest.
    alive_until: SystemTime,
}

/// The form of what `Entry::Settled` and `Entry::Rewound` say of files.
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

/// The form of `Entry::Safeguarded`.
#[derive(Default, Serialize, Deserialize)]
pub struct Safeguard {
    checkpoint: Option<CheckpointId>,
    /// The hash of a blob.
    guard: Option<String>,
}

impl Safeguard {
    /// The one that the log has for the running turn.
    pub fn logged(state: &State) -> Self {
        let stored = state.active.as_ref().and_then(|active| active.safeguard.clone());
        stored.and_then(|stored| serde_json::from_value(stored).ok()).unwrap_or_default()
    }
}

impl Site {
    pub fn checkpoint_scope(&self) -> Scope {
        Scope::new(shell::spec_for(&self.config, &self.settings.sandbox, &self.settings.cwd))
    }
}

impl Task {
    fn keeps_checkpoints(&self) -> bool {
        self.site.config.checkpoints.enabled && !self.bench.handle.ephemeral
    }

    async fn checkpoints(&self) -> Result<Checkpoints> {
        if self.keeps_checkpoints() {
            return Ok(self.bench.daemon.checkpoints.clone());
        }
        let scratch = self.bench.daemon.scratch()?;
        if !self.bench.handle.ephemeral {
            // A store keeps content only for a thread that it knows.
            scratch.store.append(Append { thread: self.thread().to_owned(), ..Append::default() }).await?;
        }
        Ok(scratch.checkpoints.clone())
    }

    fn take_checkpoint(&self, checkpoints: Checkpoints) -> JoinHandle<Result<Checkpoint, CheckpointError>> {
        let (site, thread) = (self.site.clone(), self.thread().to_owned());
        tokio::task::spawn_blocking(move || checkpoints.take(&site.checkpoint_scope(), &thread))
    }

    /// An empty diff is news only if it replaces another.
    fn show_diff(&self, diff: String) {
        if !std::mem::replace(&mut lock(&self.bench.files.watch).has_shown_diff, !diff.is_empty())
            && diff.is_empty()
        {
            return;
        }
        let (thread_id, turn_id) = (self.thread().to_owned(), self.turn.clone());
        self.audience().tell(&TurnDiffUpdatedNotification { thread_id, turn_id, diff }.into());
    }
}

impl Files {
    pub fn new(state: &State) -> Self {
        let was_running = state.calls().iter().any(|call| call.phase == Phase::Running);
        let slack = if was_running { RUNNING_COMMAND_SLACK } else { CRASH_SLACK };
        Self {
            watch: Mutex::default(),
            alive_until: UNIX_EPOCH + Duration::from_millis(state.written_at.max(0) as u64) + slack,
        }
    }

    /// The turn has ended, and its end is in the log.
    pub fn discard_checkpoint(&self) {
        let watch = std::mem::take(&mut *lock(&self.watch));
        if let Some(taking) = watch.taking {
            taking.abort();
        }
        if let Some(Tracked { checkpoints, checkpoint, .. }) = watch.settled {
            tokio::task::spawn_blocking(move || checkpoints.release(checkpoint));
        }
    }
}

/// Starts the turn's checkpoint, for which only a call that may write will wait.
pub fn begin_checkpoint(task: &Task) {
    let mut watch = lock(&task.bench.files.watch);
    let may_write = task.site.policy.mode() != Mode::ReadOnly && !task.site.settings.has_no_workspace;
    if may_write && task.keeps_checkpoints() && watch.taking.is_none() && watch.checkpoint.is_none() {
        watch.taking = Some(task.take_checkpoint(task.bench.daemon.checkpoints.clone()));
    }
}

/// Returns what to log.
pub async fn safeguard(task: Result<Task>, logged: Safeguard) -> Option<Value> {
    let task = task.ok()?;
    adopt(&task.bench, Some(&task), &logged).await;
    let (checkpoint, guard) =
        tokio::join!(task.cancel.run_until_cancelled(checkpoint(&task)), guard::arm(&task));
    let Some(checkpoint) = checkpoint else {
        guard::end_turn(&task.bench).await;
        return None;
    };
    let warn = |what: &str, error: Error| task.audience().warn(&format!("{what}: {error}"));
    Some(json!(Safeguard {
        checkpoint: checkpoint
            .map_err(|error| warn("This turn's changes to files cannot be undone", error))
            .ok()
            .flatten(),
        guard: guard
            .map_err(|error| warn("Git hooks will not be checked if the daemon dies in this turn", error))
            .ok()
            .flatten(),
    }))
}

async fn checkpoint(task: &Task) -> Result<Option<CheckpointId>> {
    let checkpoints = task.checkpoints().await?;
    let taking = {
        let mut watch = lock(&task.bench.files.watch);
        if let Some(tracked) = &watch.checkpoint {
            return Ok(tracked.id);
        }
        watch.taking.take().unwrap_or_else(|| task.take_checkpoint(checkpoints.clone()))
    };
    let checkpoint = taking.await.map_err(|_| Error::panicked())?.map_err(Error::internal)?;
    let mut tracked = Tracked { checkpoints, checkpoint, id: None };
    if task.keeps_checkpoints() {
        let Tracked { checkpoints, checkpoint, .. } = tracked.clone();
        tracked.id = Some(blocking(move || checkpoints.persist(&checkpoint)).await.map_err(Error::internal)?);
    }
    Ok(lock(&task.bench.files.watch).checkpoint.insert(tracked).id)
}

/// Takes over the checkpoint and the guard of a daemon that died in this turn. Returns whether there was one.
async fn adopt(bench: &Bench, task: Option<&Task>, safeguard: &Safeguard) -> bool {
    if std::mem::replace(&mut lock(&bench.files.watch).is_live, true) {
        return false;
    }
    if let Some(stored) = safeguard.guard.as_ref().and_then(|hash| bench.handle.store.blob(hash).ok()?) {
        bench.guard.adopt(&stored).await;
    }
    if let (Some(id), Some(task)) = (safeguard.checkpoint, task) {
        let (checkpoints, site, thread) =
            (bench.daemon.checkpoints.clone(), task.site.clone(), task.thread().to_owned());
        let load = move || {
            Some(Tracked {
                checkpoint: checkpoints.load(id, &site.checkpoint_scope(), &thread).ok()?,
                checkpoints,
                id: Some(id),
            })
        };
        let loaded = blocking(load).await;
        lock(&bench.files.watch).checkpoint = loaded;
    }
    true
}

/// Has the checkpoint cover what a patch is about to touch, even where it would not look by itself.
pub async fn cover(task: &Task, paths: &[PathBuf]) {
    let Some(Tracked { checkpoints, checkpoint, .. }) = lock(&task.bench.files.watch).checkpoint.clone()
    else {
        return;
    };
    let paths = paths.to_vec();
    if let Err(error) = blocking(move || checkpoints.include(&checkpoint, &paths)).await {
        task.audience().warn(&format!("This patch may not be undoable: {error}"));
    }
}

pub async fn show_changes_at(task: &Task, paths: Vec<PathBuf>) {
    let Some(Tracked { checkpoints, checkpoint, .. }) = lock(&task.bench.files.watch).checkpoint.clone()
    else {
        return;
    };
    if let Ok(diff) = blocking(move || checkpoints.diff(&checkpoints.changes_at(&checkpoint, &paths)?)).await
    {
        task.show_diff(diff);
    }
}

/// Ends the watch over the turn, and reports its changes.
pub async fn settle(bench: &Bench, task: Option<Task>, logged: Safeguard) -> Input {
    let not_after = adopt(bench, task.as_ref(), &logged).await.then_some(bench.files.alive_until);
    guard::end_turn(bench).await;
    let (changes, paths) = changes(bench, task, not_after).await.unwrap_or((Changes::Untracked, Vec::new()));
    let is_empty = matches!(&changes, Changes::Tracked(set) if set.is_empty());
    Input::Settled { files: (!is_empty).then(|| json!(changes)), paths }
}

/// Shows the turn's diff, and returns its changes with the first of their paths.
async fn changes(
    bench: &Bench,
    task: Option<Task>,
    not_after: Option<SystemTime>,
) -> Option<(Changes, Vec<String>)> {
    let tracked = lock(&bench.files.watch).checkpoint.take()?;
    let Tracked { checkpoints, checkpoint, id } = lock(&bench.files.watch).settled.insert(tracked).clone();
    let found = blocking(move || {
        let changes = checkpoints.changes(&checkpoint, not_after)?;
        Ok::<_, CheckpointError>((checkpoints.diff(&changes)?, checkpoints.files(&changes)?, changes))
    });
    let (diff, files, changes) = found
        .await
        .map_err(|error| {
            bench.handle.audience.warn(&format!("This turn's changes to files cannot be undone: {error}"))
        })
        .ok()?;
    if let Some(task) = task {
        task.show_diff(diff);
    }
    let files = files.iter().filter(|file| !file.is_dir).take(MOST_SEARCHABLE_PATHS);
    let paths = files.map(|file| file.path.to_string_lossy().into_owned()).collect();
    Some((if id.is_some() { Changes::Tracked(changes) } else { Changes::Untracked }, paths))
}
