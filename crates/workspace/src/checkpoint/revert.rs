//! Plans a revert, and stores both of its sides before any file is touched.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};

use threadkeep_store::Holder;

use super::change::{Change, ChangeSet, ChangedFile, Content, Fate, Move, Origin, Reason, Record, Skipped};
use super::planner::Planner;
use super::{CheckpointError, Checkpoints, Result, diff, moves, safety};
use crate::Scope;
use crate::git::Head;
use crate::worktree::BaseMove;

/// Which of the changes a revert takes back. Paths start at the thread's directory, and a folder stands
/// for all that it holds.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// `None` means every path. A change that may be somebody else's is taken back only if it is named here.
    pub only: Option<Vec<PathBuf>>,
    pub except: Vec<PathBuf>,
    /// Goes on although `HEAD` has moved, or a file may be the only copy of something.
    pub force: bool,
    /// The threads whose turns are taken back together, if they are several. What changed while only their
    /// commands ran is sure to be theirs.
    pub threads: Vec<String>,
}

/// What a revert or a merge would do. Making one changes nothing.
#[derive(Debug)]
pub struct RevertPlan {
    pub files: Vec<ChangedFile>,
    pub diff: String,
    /// If there are any, the plan cannot be applied.
    pub conflicts: Vec<Conflict>,
    pub skipped: Vec<Skipped>,
    pub(super) scope: Scope,
    pub(super) changes: Vec<Change>,
    pub(super) merged: HashMap<Content, Vec<u8>>,
    pub(super) moves: Vec<Move>,
    pub(super) emptied: Vec<PathBuf>,
    pub(super) heads: Vec<Head>,
    pub(super) bases: Vec<BaseMove>,
}

impl RevertPlan {
    /// Carries out a merge that has no file to change, so that the next one starts from here.
    pub fn apply_without_files(self) {
        self.bases.iter().for_each(BaseMove::carry_out);
    }
}

/// A reason not to revert at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// Absolute.
    pub path: PathBuf,
    pub kind: ConflictKind,
}

/// What is wrong with the path of a [`Conflict`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConflictKind {
    #[error("the same lines were edited since, at line {0}")]
    SameLines(usize),
    #[error("it was changed since")]
    Changed,
    #[error("it was deleted since")]
    Deleted,
    #[error("a folder is needed here, and something else is in its place")]
    NotAFolder,
    #[error("a folder with other files is in its place")]
    Occupied,
    #[error("it was changed since, and {0}")]
    CannotSave(Reason),
    #[error("HEAD has moved since, from {from} to {to}")]
    HeadMoved { from: String, to: String },
    #[error("it was moved here from a place that has no checkpoint, so it may be the only copy")]
    BroughtIn,
    #[error("it may be all that is left of {}, which has no checkpoint", .0.display())]
    MayReplace(PathBuf),
    #[error("it is over checkpoints.max_file_bytes; copy it from the worktree yourself, and merge again")]
    TooLargeToMerge,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.path.display(), self.kind)
    }
}

/// A revert whose both sides are in the store and synced, ready for [`Checkpoints::apply`].
#[derive(Debug)]
pub struct StagedRevert {
    /// What the revert does. Log it first: reverting it takes the revert back, even one cut short.
    pub changes: ChangeSet,
    pub(super) scope: Scope,
    pub(super) steps: Vec<Change>,
    pub(super) moves: Vec<Move>,
    /// Folders that are to go once the moves have emptied them, deepest first.
    pub(super) emptied: Vec<PathBuf>,
    pub(super) bases: Vec<BaseMove>,
}

impl StagedRevert {
    /// The paths that applying it writes.
    pub fn paths(&self) -> Vec<PathBuf> {
        let moved = self.moves.iter().flat_map(|step| [&step.from, &step.to]);
        self.steps.iter().map(|step| &step.path).chain(moved).chain(&self.emptied).cloned().collect()
    }
}

/// A [`Selection`] with real paths.
struct Filter {
    only: Option<Vec<PathBuf>>,
    except: Vec<PathBuf>,
}

impl Filter {
    /// Fails for a path that no record mentions, which is more likely mistyped than meant.
    fn new(selection: &Selection, scope: &Scope, records: &[Record]) -> Result<Self> {
        let mut mentioned: Vec<&Path> = records.iter().flat_map(mentioned_paths).collect();
        if selection.only.is_some() || !selection.except.is_empty() {
            mentioned.sort_unstable();
        }
        let resolve = |paths: &[PathBuf]| {
            let mut real: Vec<_> = paths.iter().map(|path| scope.resolve(path)).collect();
            real.sort_unstable();
            for path in &real {
                let first = mentioned.get(mentioned.partition_point(|known| known < &path.as_path()));
                if !first.is_some_and(|known| known.starts_with(path)) {
                    return Err(CheckpointError::NotChanged(path.clone()));
                }
            }
            Ok(real)
        };
        Ok(Self {
            only: selection.only.as_deref().map(resolve).transpose()?,
            except: resolve(&selection.except)?,
        })
    }

    fn has(&self, path: &Path) -> bool {
        let names = |list: &[PathBuf]| {
            path.ancestors().any(|path| list.binary_search_by(|named| named.as_path().cmp(path)).is_ok())
        };
        self.only.as_deref().is_none_or(names) && !names(&self.except)
    }

    /// Whether to take back a change of a path that it has. If not, the plan says why.
    fn accepts(&self, path: &Path, origin: Origin, planner: &mut Planner) -> bool {
        match origin.doubt() {
            Some(doubt) if self.only.is_none() => {
                planner.skip(Skipped::new(path, doubt));
                false
            }
            _ => true,
        }
    }
}

/// Puts the records of `threads` in the order that they happened, as if they were one thread's.
fn interleave(records: &mut [Record], threads: &[String]) {
    records.sort_by_key(|record| record.at_ns);
    let mut latest = HashMap::new();
    for record in records {
        let is_theirs = !record.shared_with.is_empty()
            && record.shared_with.iter().all(|thread| threads.contains(thread));
        if is_theirs {
            let origins = record.changes.iter_mut().map(|change| &mut change.origin);
            let origins = origins.chain(record.moves.iter_mut().map(|step| &mut step.origin));
            origins.filter(|origin| **origin == Origin::Shared).for_each(|origin| *origin = Origin::Command);
        }
        // Each of the threads that were running has recorded such a change.
        record.changes.retain(|change| {
            let sides = (change.before, change.after);
            latest.insert(change.path.clone(), sides) != Some(sides) || !is_theirs
        });
    }
}

fn mentioned_paths(record: &Record) -> impl Iterator<Item = &Path> {
    let changed = record.changes.iter().map(|change| &change.path);
    let skipped = record.skipped.iter().map(|skipped| &skipped.path);
    let moved = record.moves.iter().flat_map(|step| [&step.from, &step.to]);
    changed.chain(skipped).chain(moved).map(PathBuf::as_path)
}

impl Checkpoints {
    /// Plans to take back `sets`, which are in the order that they happened.
    pub fn plan_revert(
        &self,
        sets: &[ChangeSet],
        scope: &Scope,
        selection: &Selection,
    ) -> Result<RevertPlan> {
        let mut records = Vec::new();
        for set in sets {
            records.extend(self.records(set)?);
        }
        if !selection.threads.is_empty() {
            interleave(&mut records, &selection.threads);
        }
        let filter = Filter::new(selection, scope, &records)?;
        let mut planner = Planner::new(self, scope);
        for skipped in unrestorable(&records).filter(|skipped| filter.has(&skipped.path)) {
            planner.skip(skipped.clone());
        }
        let mut chosen: BTreeMap<PathBuf, Vec<&Change>> = BTreeMap::new();
        let mut other_folders: HashMap<&Path, Vec<&Change>> = HashMap::new();
        for change in records.iter().flat_map(|record| &record.changes) {
            if filter.has(&change.path) && filter.accepts(&change.path, change.origin, &mut planner) {
                chosen.entry(change.path.clone()).or_default().push(change);
            } else if change.before.is_dir() {
                other_folders.entry(&change.path).or_default().push(change);
            }
        }
        // Deepest first, since what becomes of a folder depends on what it will hold.
        while let Some((path, history)) = chosen.pop_last() {
            if let Some(parent) = planner.plan(&path, &history)? {
                let history = other_folders.remove(parent.as_path()).unwrap_or_default();
                chosen.entry(parent).or_insert(history);
            }
        }
        let mut moves = moves::reversed(&records);
        moves.retain(|step| {
            (filter.has(&step.from) || filter.has(&step.to))
                && filter.accepts(&step.from, step.origin, &mut planner)
        });
        let emptied = moves::plan(&mut moves, &mut planner);

        let Planner { mut changes, merged, mut conflicts, skipped, .. } = planner;
        changes.reverse();
        conflicts.reverse();
        let (heads, moved_heads) = safety::check_heads(&records, &changes);
        let read = |path: &Path, content| self.recover(scope, &merged, path, content);
        if !selection.force {
            conflicts.splice(..0, moved_heads);
            conflicts.extend(safety::only_copies(&records, &changes, read));
        }
        Ok(RevertPlan {
            files: changes.iter().map(Change::summary).chain(moves.iter().flat_map(moves::summary)).collect(),
            diff: diff::render(scope.cwd(), &changes, read)?,
            conflicts,
            skipped: skipped.into_values().collect(),
            scope: scope.clone(),
            changes,
            merged,
            moves,
            emptied,
            heads,
            bases: records.iter().flat_map(|record| &record.bases).rev().map(BaseMove::reversed).collect(),
        })
    }

    /// Has `thread` hold what the revert overwrites and what it writes. No file is touched yet.
    pub fn stage(&self, plan: RevertPlan, thread: &str) -> Result<StagedRevert> {
        let RevertPlan { conflicts, scope, changes, merged, moves, emptied, heads, bases, .. } = plan;
        if !conflicts.is_empty() {
            return Err(CheckpointError::Conflicts(conflicts));
        }
        let mut writer = self.store.content_writer(Holder::Thread(thread.to_owned()));
        for change in &changes {
            if let Some(content) = change.before.content() {
                match self.look(&scope, &change.path) {
                    Ok((version, bytes)) if version == change.before => writer.put(content.0, &bytes)?,
                    _ => return Err(CheckpointError::Stale(change.path.clone())),
                }
            }
            match change.after.content().map(|content| (content, merged.get(&content))) {
                Some((content, Some(bytes))) => writer.put(content.0, bytes)?,
                Some((content, None)) => writer.hold(content.0)?,
                None => {}
            }
        }
        let record =
            Record { cwd: scope.cwd().to_owned(), changes, moves, heads, bases, ..Record::default() };
        let changes = if record.is_empty() { ChangeSet::default() } else { record.save(&mut writer)? };
        writer.finish()?;
        self.store.sync()?;
        Ok(StagedRevert {
            changes,
            scope,
            steps: record.changes,
            moves: record.moves,
            emptied,
            bases: record.bases,
        })
    }

    /// Content of `path` that a plan speaks of: the result of a merge, a stored version, or the file now.
    pub(super) fn recover(
        &self,
        scope: &Scope,
        merged: &HashMap<Content, Vec<u8>>,
        path: &Path,
        content: Content,
    ) -> Result<Vec<u8>> {
        if let Some(bytes) = merged.get(&content) {
            return Ok(bytes.clone());
        }
        self.content(content).or_else(|error| match self.look(scope, path) {
            Ok((version, bytes)) if version.content() == Some(content) => Ok(bytes),
            _ => Err(error),
        })
    }
}

/// What the records name as beyond restoring, once for each path. What they made themselves and deleted
/// again is no loss, and nor is a new file that git ignores.
pub(super) fn unrestorable(records: &[Record]) -> impl Iterator<Item = &Skipped> {
    let mut paths: BTreeMap<&Path, &Skipped> = BTreeMap::new();
    for skipped in records.iter().flat_map(|record| &record.skipped) {
        match (paths.get(&*skipped.path).map(|earlier| earlier.fate), skipped.fate) {
            (Some(Fate::Made), Fate::Deleted) => drop(paths.remove(&*skipped.path)),
            (Some(Fate::Made | Fate::Deleted), _) => {}
            _ => drop(paths.insert(&skipped.path, skipped)),
        }
    }
    paths.into_values().filter(|skipped| (skipped.fate, skipped.reason) != (Fate::Made, Reason::Ignored))
}
