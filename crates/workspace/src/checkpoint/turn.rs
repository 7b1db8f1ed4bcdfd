//! The changes of a turn while it runs. Each call's are stored as soon as they are known.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use threadkeep_store::{ContentWriter, Holder};

use super::change::{Change, ChangeSet, Move, Origin, Reason, Record, Skipped, Version};
use super::planner::extend_runs;
use super::{Checkpoints, Result, diff};
use crate::git::Head;
use crate::scope::{Scope, StoredPath, real_steps};
use crate::{disk, marker};

/// A diff holds the whole turn, so sending a long one after each call would cost the square of their
/// number. A longer one than this waits until the turn has changed by a quarter, or for `DIFF_INTERVAL`.
const SHORT_DIFF_BYTES: usize = 16 << 10;
const DIFF_INTERVAL: Duration = Duration::from_secs(5);
const NAMED_IN_A_WARNING: usize = 5;
const NO_SPACE: &str = "The disk of Threadkeep's home is nearly full, so this turn goes on without a whole checkpoint, \
    and some of its changes may not be undoable. Free some space, or delete old threads.";

/// Names a turn's changes in its thread's log. It is the time at which the first call began, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointId(pub(crate) u64);

/// What the calls of one turn have changed so far. Clones are the same turn.
#[derive(Clone)]
pub struct TurnChanges(Arc<Turn>);

struct Turn {
    checkpoints: Checkpoints,
    thread: String,
    id: CheckpointId,
    cwd: PathBuf,
    is_open: AtomicBool,
    has_news: AtomicBool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    stored: ChangeSet,
    /// Each path's changes, joined where nobody else came between them.
    files: BTreeMap<PathBuf, Vec<(Version, Version)>>,
    /// The paths of patches that are being applied, as they were before.
    patching: BTreeMap<PathBuf, Result<Version, Reason>>,
    /// Places whose changes the store did not take. The next record names them.
    unstored: Vec<Skipped>,
    to_warn_of: Vec<Skipped>,
    warned_of: HashSet<PathBuf>,
    lacks_space: bool,
    has_told_of_space: bool,
    stored_bytes: u64,
    shown: ShownDiff,
}

#[derive(Default)]
struct ShownDiff {
    bytes: usize,
    at: Option<Instant>,
    /// How many changes it holds, and how many have been recorded since.
    changes: usize,
    later_changes: usize,
}

/// What the store keeps of a running turn, for the daemon that follows a crash.
#[derive(Serialize, Deserialize)]
pub(crate) struct OpenTurn {
    pub id: CheckpointId,
    #[serde(default)]
    changes: ChangeSet,
    #[serde(rename = "included")]
    patching: Vec<(StoredPath, Result<Version, Reason>)>,
    /// Only from format 1: each root with the workspace and the generation at which the turn began.
    #[serde(default, skip_serializing)]
    pub roots: Vec<(StoredPath, (i64, i64))>,
}

/// What a turn's clients should be told.
#[derive(Debug, Default)]
pub struct TurnUpdate {
    /// All of the turn's changes, if they are due to be shown again.
    pub diff: Option<String>,
    /// They say what cannot be undone.
    pub warnings: Vec<String>,
}

/// The end of a [`TurnChanges`].
#[derive(Debug)]
pub struct FinishedTurn {
    pub changes: ChangeSet,
    /// The files and links that differ, in order.
    pub files: Vec<PathBuf>,
    pub(crate) stored_bytes: u64,
}

impl TurnChanges {
    /// Nothing is stored until a call changes something.
    pub fn new(checkpoints: Checkpoints, thread: &str, cwd: &Path) -> Self {
        let id = CheckpointId(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64));
        Self::with(checkpoints, thread, id, cwd, Progress::default())
    }

    fn with(
        checkpoints: Checkpoints,
        thread: &str,
        id: CheckpointId,
        cwd: &Path,
        progress: Progress,
    ) -> Self {
        Self(Arc::new(Turn {
            checkpoints,
            thread: thread.to_owned(),
            id,
            cwd: cwd.to_owned(),
            is_open: AtomicBool::new(true),
            has_news: AtomicBool::new(false),
            progress: Mutex::new(progress),
        }))
    }

    /// The turn as an earlier daemon stored it, and what else that daemon left of it.
    pub(crate) fn load(
        checkpoints: Checkpoints,
        thread: &str,
        id: CheckpointId,
        cwd: &Path,
    ) -> Result<(Self, Option<OpenTurn>)> {
        let open =
            checkpoints.store.open_turn(thread)?.map(|state| serde_json::from_slice::<OpenTurn>(&state));
        let open = open.transpose()?.filter(|open| open.id == id);
        let mut progress = Progress::default();
        if let Some(open) = &open {
            checkpoints.records(&open.changes)?.iter().for_each(|record| progress.add(record));
            progress.stored = open.changes.clone();
            progress.patching =
                open.patching.iter().map(|(path, before)| (path.0.clone(), *before)).collect();
        }
        Ok((Self::with(checkpoints, thread, id, cwd, progress), open))
    }

    pub fn id(&self) -> CheckpointId {
        self.0.id
    }

    pub(crate) fn thread(&self) -> &str {
        &self.0.thread
    }

    /// Where its changes are kept.
    pub fn checkpoints(&self) -> &Checkpoints {
        &self.0.checkpoints
    }

    pub(crate) fn cwd(&self) -> &Path {
        &self.0.cwd
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.is_open.load(Ordering::Relaxed)
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn is_patching(&self, path: &Path) -> bool {
        self.0.progress.lock().patching.contains_key(path)
    }

    /// Has the turn say, once, that some files have no copy.
    pub(crate) fn note_lack_of_space(&self) {
        self.0.progress.lock().lacks_space = true;
        self.0.has_news.store(true, Ordering::Relaxed);
    }

    /// Whether [`Self::update`] may have something to say. This does not block.
    pub fn has_news(&self) -> bool {
        self.0.has_news.load(Ordering::Relaxed)
    }

    /// Stores what `describe` says of one call. If that fails, the turn says that the changes at `place`
    /// cannot be undone.
    pub(crate) fn record(&self, place: &Path, describe: impl FnOnce(&mut CallRecorder) -> Result<()>) {
        let progress = &mut *self.0.progress.lock();
        if let Err(error) = self.try_record(progress, describe) {
            tracing::warn!("cannot store the changes of thread {}: {error}", self.0.thread);
            let is_full =
                matches!(error, super::CheckpointError::Store(threadkeep_store::StoreError::Full(_)));
            let skipped = Skipped::new(place, if is_full { Reason::NoSpace } else { Reason::NotKept });
            progress.unstored.push(skipped.clone());
            progress.to_warn_of.push(skipped);
        }
        if progress.shown.later_changes > 0 || !progress.to_warn_of.is_empty() {
            self.0.has_news.store(true, Ordering::Relaxed);
        }
    }

    fn try_record(
        &self,
        progress: &mut Progress,
        describe: impl FnOnce(&mut CallRecorder) -> Result<()>,
    ) -> Result<()> {
        let store = &self.0.checkpoints.store;
        let record = Record {
            cwd: self.0.cwd.clone(),
            previous: progress.stored.record,
            at_ns: disk::to_ns(SystemTime::now()),
            ..Record::default()
        };
        let writer = store.content_writer(Holder::Thread(self.0.thread.clone()));
        let was_patching = progress.patching.len();
        let mut call = CallRecorder { writer, room: store.room(), record, progress };
        describe(&mut call)?;
        let CallRecorder { mut writer, mut record, progress, .. } = call;
        record.skipped.extend(progress.unstored.iter().cloned());
        if record.is_empty() && progress.patching.len() == was_patching {
            return Ok(());
        }
        let changes = if record.is_empty() { progress.stored.clone() } else { record.save(&mut writer)? };
        let patching =
            progress.patching.iter().map(|(path, before)| (StoredPath(path.clone()), *before)).collect();
        let open = OpenTurn { id: self.0.id, changes, patching, roots: Vec::new() };
        writer.set_open_turn(&serde_json::to_vec(&open)?)?;
        writer.finish()?;
        progress.stored = open.changes;
        progress.unstored.clear();
        progress.add(&record);
        Ok(())
    }

    /// Keeps the real paths that a patch is about to touch as they are, even if they are ignored or
    /// outside the roots.
    pub(crate) fn begin_patch(&self, scope: &Scope, paths: &[PathBuf]) {
        self.record(self.cwd(), |call| {
            for path in paths {
                let before = call.keep_sighting(self.0.checkpoints.look(scope, path))?;
                call.progress.patching.entry(path.clone()).or_insert(before);
            }
            Ok(())
        });
    }

    /// Records what has become of paths that [`Self::begin_patch`] kept.
    pub(crate) fn end_patch(&self, paths: &[PathBuf]) {
        self.record(self.cwd(), |call| {
            for path in paths {
                let Some(before) = call.progress.patching.remove(path) else { continue };
                let after = match before {
                    Ok(_) => call.keep_sighting(disk::look(path, self.0.checkpoints.limits.file_bytes))?,
                    Err(reason) => Err(reason),
                };
                match (before, after) {
                    (Ok(before), Ok(after)) => call.change(Change::new(path, before, after, Origin::Patch)),
                    (Err(reason), _) | (_, Err(reason)) => call.skip_and_warn(Skipped::new(path, reason)),
                }
            }
            let folders: BTreeSet<_> =
                call.record.changes.iter().filter_map(|change| change.path.parent()).collect();
            let heads: Vec<_> = folders.into_iter().filter_map(Head::around).collect();
            call.note_heads(&heads);
            Ok(())
        });
    }

    /// Makes a merge, which was staged for this turn's thread and has been applied, a part of the turn.
    pub fn add_merge(&self, merge: &ChangeSet) {
        self.record(self.cwd(), |call| {
            let Record { changes, heads, bases, .. } =
                self.0.checkpoints.records(merge)?.pop().unwrap_or_default();
            changes.into_iter().for_each(|change| call.change(Change { origin: Origin::Patch, ..change }));
            call.record.heads = heads;
            call.record.bases = bases;
            Ok(())
        });
        // The merge's marker goes next, and then only this record says that the turn made it.
        if let Err(error) = self.0.checkpoints.store.sync() {
            tracing::warn!("cannot sync the merge of thread {}: {error}", self.0.thread);
        }
    }

    /// Leaves to the user the paths of a patch that a crash cut short, if they have changed since. Call it
    /// before that patch is repaired, or the repair would count as the user's too.
    pub(crate) fn disown_patch_after(&self, last_sign_of_life: SystemTime) {
        let died_ns = disk::to_ns(last_sign_of_life + marker::SLACK);
        self.record(self.cwd(), |call| {
            let is_later =
                |path: &PathBuf, _: &mut _| disk::last_change_ns(path).is_some_and(|at| at > died_ns);
            let later: Vec<_> = call.progress.patching.extract_if(.., is_later).collect();
            later.iter().for_each(|(path, _)| call.skip(Skipped::new(path, Reason::ChangedLater)));
            Ok(())
        });
    }

    /// What has not been told yet. Once the turn is finished, no diff is held back.
    pub fn update(&self) -> Result<TurnUpdate> {
        let progress = &mut *self.0.progress.lock();
        let ShownDiff { bytes, at, changes, later_changes } = progress.shown;
        let is_due = bytes < SHORT_DIFF_BYTES
            || later_changes * 4 >= changes
            || at.is_none_or(|at| at.elapsed() >= DIFF_INTERVAL)
            || !self.is_open();
        let mut update = TurnUpdate::default();
        if later_changes > 0 && is_due {
            let runs =
                progress.files.iter().flat_map(|(path, runs)| runs.iter().map(move |run| (path, *run)));
            let all: Vec<_> = runs
                .map(|(path, (before, after))| Change::new(path, before, after, Origin::Unknown))
                .collect();
            let diff = diff::render(self.cwd(), &all, |_, content| self.0.checkpoints.content(content))?;
            progress.shown = ShownDiff {
                bytes: diff.len(),
                at: Some(Instant::now()),
                changes: changes + later_changes,
                later_changes: 0,
            };
            // An empty diff is news only if it replaces another.
            update.diff = (!diff.is_empty() || bytes > 0).then_some(diff);
        }
        let mut uncovered = std::mem::take(&mut progress.to_warn_of);
        uncovered.retain(|skipped| progress.warned_of.insert(skipped.path.clone()));
        if progress.lacks_space && !std::mem::replace(&mut progress.has_told_of_space, true) {
            update.warnings.push(NO_SPACE.to_owned());
        }
        update.warnings.extend(warning(&uncovered));
        self.0.has_news.store(progress.shown.later_changes > 0, Ordering::Relaxed);
        Ok(update)
    }

    /// Ends the turn. A patch that was never ended, as after a crash, is taken as it now stands.
    pub(crate) fn finish(&self) -> Result<FinishedTurn> {
        self.0.is_open.store(false, Ordering::Relaxed);
        let unended: Vec<_> = self.0.progress.lock().patching.keys().cloned().collect();
        if !unended.is_empty() {
            self.end_patch(&unended);
        }
        let progress = &mut *self.0.progress.lock();
        if !progress.unstored.is_empty() {
            self.try_record(progress, |_| Ok(()))?;
        }
        let has_content = |runs: &[(Version, Version)]| {
            runs.iter().any(|(before, after)| before.content().or(after.content()).is_some())
        };
        let files = progress
            .files
            .iter()
            .filter(|(_, runs)| has_content(runs))
            .map(|(path, _)| path.clone())
            .collect();
        Ok(FinishedTurn { changes: progress.stored.clone(), files, stored_bytes: progress.stored_bytes })
    }
}

impl Progress {
    fn add(&mut self, record: &Record) {
        for change in &record.changes {
            extend_runs(self.files.entry(change.path.clone()).or_default(), change);
        }
        self.shown.later_changes += record.changes.len();
    }
}

fn warning(uncovered: &[Skipped]) -> Option<String> {
    // Quoted, because a command chose the name.
    let name = |skipped: &Skipped| format!("{:?} ({})", skipped.path, skipped.explanation());
    let mut names: Vec<_> = uncovered.iter().take(NAMED_IN_A_WARNING).map(name).collect();
    if uncovered.len() > names.len() {
        names.push(format!("and {} more", uncovered.len() - names.len()));
    }
    (!names.is_empty()).then(|| format!("Undo cannot take back this turn's changes to {}.", names.join(", ")))
}

/// The real paths that writing to these may change: each one, a link's target, and missing folders.
pub(crate) fn paths_of_patch(cwd: &Path, paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut real = BTreeSet::new();
    for path in paths.iter().map(|path| cwd.join(path)) {
        if path.is_symlink() {
            real.extend(path.canonicalize());
        }
        real.extend(real_steps(&path));
    }
    real.into_iter().collect()
}

/// Gathers the record of one call.
pub(crate) struct CallRecorder<'a> {
    writer: ContentWriter<'a>,
    /// What the disk can still take.
    room: u64,
    record: Record,
    progress: &'a mut Progress,
}

impl CallRecorder<'_> {
    /// Stores one side of a change, unless there is no room or it could not be read.
    pub fn keep_sighting(&mut self, sighting: disk::Sighting) -> Result<Result<Version, Reason>> {
        let (version, bytes) = match sighting {
            Ok(found) => found,
            Err(reason) => return Ok(Err(reason)),
        };
        if let Some(content) = version.content() {
            let Some(room) = self.room.checked_sub(bytes.len() as u64) else {
                return Ok(Err(Reason::NoSpace));
            };
            self.room = room;
            self.progress.stored_bytes += bytes.len() as u64;
            self.writer.put(content.0, &bytes)?;
        }
        Ok(Ok(version))
    }

    /// Has the thread hold one side of a change, of `size` bytes, that the store has already.
    pub fn keep_copy(&mut self, version: Version, size: u64) -> Result<()> {
        self.progress.stored_bytes += size;
        Ok(version.content().map_or(Ok(()), |content| self.writer.hold(content.0))?)
    }

    /// Changes are added in the order of their paths.
    pub fn change(&mut self, change: Change) {
        if change.before != change.after {
            self.record.changes.push(change);
        }
    }

    /// Names the other threads whose commands were running.
    pub fn share_with(&mut self, threads: Vec<String>) {
        self.record.shared_with = threads;
    }

    pub fn add_move(&mut self, step: Move) {
        self.record.moves.push(step);
    }

    pub fn skip(&mut self, skipped: Skipped) {
        self.record.skipped.push(skipped);
    }

    pub fn skip_and_warn(&mut self, skipped: Skipped) {
        self.progress.to_warn_of.push(skipped.clone());
        self.skip(skipped);
    }

    /// Records those of `heads` whose repositories hold one of the changes.
    pub fn note_heads(&mut self, heads: &[Head]) {
        let Record { changes, heads: noted, .. } = &mut self.record;
        for head in heads {
            let first = changes.get(changes.partition_point(|change| change.path < head.top));
            if first.is_some_and(|change| change.path.starts_with(&head.top)) && !noted.contains(head) {
                noted.push(head.clone());
            }
        }
    }
}
