//! What a turn does to files: its checkpoint, its diff, and the guard against planted hooks.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use threadkeep_agent::State;
use threadkeep_agent::state::Phase;
use threadkeep_protocol::TurnDiffUpdatedNotification;
use threadkeep_sandbox::{Guard, Mode};
use threadkeep_tools::checkpoint::{
    ChangeSet, Checkpoint, CheckpointError, CheckpointId, Checkpoints, Scope,
};
use threadkeep_tools::shell;
use tokio::task::JoinHandle;

use super::{Bench, Site, Task};
use crate::error::{Error, Result};
use crate::{blocking, lock};

/// A crash is taken to have come within this long of the last entry, or of a command's usual timeout.
const CRASH_SLACK: Duration = Duration::from_secs(2);
const RUNNING_COMMAND_SLACK: Duration = Duration::from_secs(120);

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
    guard: Option<Guard>,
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

    fn checkpoints(&self) -> Result<Checkpoints> {
        let daemon = &self.bench.daemon;
        Ok(if self.keeps_checkpoints() {
            daemon.checkpoints.clone()
        } else {
            daemon.scratch()?.checkpoints.clone()
        })
    }

    fn take_checkpoint(&self, checkpoints: Checkpoints) -> JoinHandle<Result<Checkpoint, CheckpointError>> {
        let (site, thread) = (self.site.clone(), self.thread().to_owned());
        tokio::task::spawn_blocking(move || checkpoints.take(&site.checkpoint_scope(), &thread))
    }

    fn show_diff(&self, diff: String) {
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
        task.cancel.run_until_cancelled(async { tokio::join!(checkpoint(&task), arm(&task)) }).await?;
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
    let checkpoints = task.checkpoints()?;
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

async fn arm(task: &Task) -> Result<Option<String>> {
    lift_guard(&task.bench).await;
    if task.site.policy.mode() != Mode::WorkspaceWrite {
        return Ok(None);
    }
    let site = task.site.clone();
    let guard = blocking(move || Guard::arm(&site.policy)).await;
    let bytes = serde_json::to_vec(&guard)?;
    lock(&task.bench.files.watch).guard = Some(guard);
    Ok(Some(task.bench.handle.store.put_blob(task.thread(), &bytes).await?))
}

/// Puts back what confined commands have planted, and says so.
pub async fn lift_guard(bench: &Bench) {
    let Some(guard) = lock(&bench.files.watch).guard.take() else { return };
    for restored in blocking(move || guard.restore()).await {
        bench.handle.audience.warn(&restored.to_string());
    }
}

/// Takes over the checkpoint and the guard of a daemon that died in this turn. Returns whether there was one.
async fn adopt(bench: &Bench, task: Option<&Task>, safeguard: &Safeguard) -> bool {
    if std::mem::replace(&mut lock(&bench.files.watch).is_live, true) {
        return false;
    }
    let stored = safeguard.guard.as_ref().and_then(|hash| bench.handle.store.blob(hash).ok()?);
    lock(&bench.files.watch).guard = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok());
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

/// Ends the watch over the turn, and returns its changes for the log.
pub async fn settle(bench: &Bench, task: Option<Task>, logged: Safeguard) -> Option<Value> {
    let not_after = adopt(bench, task.as_ref(), &logged).await.then_some(bench.files.alive_until);
    lift_guard(bench).await;
    match changes(bench, task, not_after).await {
        Some(changes) if changes.is_empty() => None,
        changes => Some(json!(changes.map_or(Changes::Untracked, Changes::Tracked))),
    }
}

/// Shows the turn's diff, and returns its changes if they can be taken back.
async fn changes(bench: &Bench, task: Option<Task>, not_after: Option<SystemTime>) -> Option<ChangeSet> {
    let tracked = lock(&bench.files.watch).checkpoint.take()?;
    let Tracked { checkpoints, checkpoint, id } = lock(&bench.files.watch).settled.insert(tracked).clone();
    let found = blocking(move || {
        let changes = checkpoints.changes(&checkpoint, not_after)?;
        Ok::<(String, ChangeSet), CheckpointError>((checkpoints.diff(&changes)?, changes))
    });
    let (diff, changes) = found
        .await
        .map_err(|error| {
            bench.handle.audience.warn(&format!("This turn's changes to files cannot be undone: {error}"))
        })
        .ok()?;
    if let Some(task) = task.filter(|_| !diff.is_empty()) {
        task.show_diff(diff);
    }
    id.and(Some(changes))
}
