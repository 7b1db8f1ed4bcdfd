//! What a turn does to files: its checkpoint and its diff.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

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

use super::recovery::{self, Note};
use super::{Bench, Site, Task, guard};
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::thread::Locked;
use crate::{blocking, lock};

const MOST_SEARCHABLE_PATHS: usize = 500;

pub struct Files {
    watch: Mutex<Watch>,
    /// The time of the last entry that the thread was loaded with.
    last_entry: SystemTime,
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

impl Bench {
    fn note(&self, note: Note) -> PathBuf {
        note.path(&self.daemon.home, &self.handle.id)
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
        let last_entry = UNIX_EPOCH + Duration::from_millis(state.written_at.max(0) as u64);
        Self { watch: Mutex::default(), last_entry }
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
pub async fn safeguard(task: Task, logged: Safeguard) -> Option<Value> {
    adopt(&task.bench, Some(&task), &logged).await;
    let (checkpoint, ()) =
        tokio::join!(task.cancel.run_until_cancelled(checkpoint(&task)), guard::raise(&task));
    let Some(checkpoint) = checkpoint else {
        guard::end_turn(&task.bench).await;
        return None;
    };
    let checkpoint = checkpoint.map_err(|error| warn_of_no_undo(&task.bench, error)).ok().flatten();
    Some(json!(Safeguard { checkpoint }))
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

/// Takes over the checkpoint of a daemon that died in this turn. Returns whether there was one.
async fn adopt(bench: &Bench, task: Option<&Task>, safeguard: &Safeguard) -> bool {
    if std::mem::replace(&mut lock(&bench.files.watch).is_live, true) {
        return false;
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

/// Runs a call so that, after a crash, what it changed can be told from what the user did later.
pub async fn watch_over<T>(task: &Task, call: impl Future<Output = T>) -> T {
    let outlives_crash = lock(&task.bench.files.watch).checkpoint.as_ref().is_some_and(|it| it.id.is_some());
    if outlives_crash {
        recovery::with_heartbeat(task.bench.note(Note::Alive), call).await
    } else {
        call.await
    }
}

/// An ephemeral thread leaves no trace of its files, and no turn to recover.
pub fn patch_journal(task: &Task) -> Option<PathBuf> {
    (!task.bench.handle.ephemeral).then(|| task.bench.note(Note::Patch))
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
    if adopt(bench, task.as_ref(), &logged).await {
        tidy_after_crash(bench).await;
    }
    let _ = fs::remove_file(bench.note(Note::Alive));
    guard::end_turn(bench).await;
    let (changes, paths) = changes(bench, task).await.unwrap_or((Changes::Untracked, Vec::new()));
    let is_empty = matches!(&changes, Changes::Tracked(set) if set.is_empty());
    Input::Settled { files: (!is_empty).then(|| json!(changes)), paths }
}

/// Leaves to the user what changed after the crash, and leaves no patch half applied.
async fn tidy_after_crash(bench: &Bench) {
    let tracked = lock(&bench.files.watch).checkpoint.clone();
    let moment = recovery::time_of_death(&bench.note(Note::Alive), bench.files.last_entry);
    if let Some(Tracked { checkpoints, checkpoint, .. }) = tracked
        && let Err(error) = blocking(move || checkpoints.disown_after(&checkpoint, moment)).await
    {
        lock(&bench.files.watch).checkpoint = None;
        warn_of_no_undo(bench, error);
    }
    let journal = bench.note(Note::Patch);
    if let Some(taken_back) = blocking(move || patch::recover(&journal)).await {
        bench.handle.audience.warn(&taken_back.to_string());
    }
}

fn warn_of_no_undo(bench: &Bench, error: impl Display) {
    bench.handle.audience.warn(&format!("This turn's changes to files cannot be undone: {error}"));
}

/// Restores the remaining files of a revert that is in the log, if a kill left its note behind.
pub(super) async fn finish_revert(daemon: &Daemon, thread: &mut Locked, note: &Path) {
    let seq: Option<u64> = fs::read_to_string(note).ok().and_then(|text| text.parse().ok());
    let state = thread.state();
    let revert = state.reverts.last().filter(|revert| Some(revert.seq) == seq && state.active.is_none());
    let files = revert.and_then(|revert| serde_json::from_value(revert.files.clone()?).ok());
    if let Some(Changes::Tracked(changes)) = files {
        let (checkpoints, site) = (daemon.checkpoints.clone(), thread.site());
        let finish =
            move || checkpoints.finish_revert(changes, &site?.checkpoint_scope()).map_err(Error::refused);
        let outcome = match blocking(finish).await {
            Ok(left) if left.is_empty() => "has been finished.".to_owned(),
            Ok(left) => format!("has been finished, except for what has changed since: {left:?}"),
            Err(error) => format!("cannot be finished: {error}. `threadkeep undo --redo` takes it back."),
        };
        thread.handle.audience.warn(&format!("The daemon died in the middle of a revert, which {outcome}"));
    }
    let _ = fs::remove_file(note);
}

/// Shows the turn's diff, and returns its changes with the first of their paths.
async fn changes(bench: &Bench, task: Option<Task>) -> Option<(Changes, Vec<String>)> {
    let tracked = lock(&bench.files.watch).checkpoint.take()?;
    let Tracked { checkpoints, checkpoint, id } = lock(&bench.files.watch).settled.insert(tracked).clone();
    let found = blocking(move || {
        let changes = checkpoints.changes(&checkpoint)?;
        Ok::<_, CheckpointError>((checkpoints.diff(&changes)?, checkpoints.files(&changes)?, changes))
    });
    let (diff, files, changes) = found.await.map_err(|error| warn_of_no_undo(bench, error)).ok()?;
    if let Some(task) = task {
        task.show_diff(diff);
    }
    let files = files.iter().filter(|file| !file.is_dir).take(MOST_SEARCHABLE_PATHS);
    let paths = files.map(|file| file.path.to_string_lossy().into_owned()).collect();
    Some((if id.is_some() { Changes::Tracked(changes) } else { Changes::Untracked }, paths))
}
