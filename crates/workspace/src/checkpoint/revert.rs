//! Works out how to take changes back while keeping what was done since.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use super::change::{Change, ChangeSet, ChangedFile, Content, Reason, Record, Skipped, Version};
use super::{CheckpointError, Checkpoints, Result, Scope, diff, disk, merge};

/// For a folder that a restored file needs and that somebody has removed since.
const NEW_DIR: Version = Version::Dir(0o755);

/// What a revert would do. Making one changes nothing.
#[derive(Debug)]
pub struct RevertPlan {
    pub files: Vec<ChangedFile>,
    pub diff: String,
    /// If there are any, the plan cannot be applied.
    pub conflicts: Vec<Conflict>,
    pub skipped: Vec<Skipped>,
    scope: Scope,
    changes: Vec<Change>,
    merged: HashMap<Content, Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// Absolute.
    pub path: PathBuf,
    pub kind: ConflictKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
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
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.path.display(), self.kind)
    }
}

/// A revert whose both sides are in the store, ready for [`Checkpoints::apply`].
#[derive(Debug)]
pub struct StagedRevert {
    /// What the revert does. Log it first: reverting it takes the revert back, even one cut short.
    pub changes: ChangeSet,
    pub(super) scope: Scope,
    pub(super) steps: Vec<Change>,
}

impl Checkpoints {
    /// Plans to take back `sets`, which are in the order that they happened.
    pub fn plan_revert(&self, sets: &[ChangeSet], scope: &Scope) -> Result<RevertPlan> {
        let mut histories: BTreeMap<PathBuf, Vec<(Version, Version)>> = BTreeMap::new();
        let mut planner = Planner::new(self, scope);
        for set in sets {
            let record = self.record(set)?;
            planner.skipped.extend(record.skipped.into_iter().map(|skipped| (skipped.path, skipped.reason)));
            for change in record.changes {
                histories.entry(change.path).or_default().push((change.before, change.after));
            }
        }
        // Deepest first, since what becomes of a folder depends on what it will hold.
        while let Some((path, history)) = histories.pop_last() {
            if let Some(parent) = planner.plan(&path, &history)? {
                histories.entry(parent).or_default();
            }
        }
        planner.finish()
    }

    /// Has `thread` hold what the revert overwrites and what it writes. No file is touched yet.
    pub fn stage(&self, plan: RevertPlan, thread: &str) -> Result<StagedRevert> {
        if !plan.conflicts.is_empty() {
            return Err(CheckpointError::Conflicts(plan.conflicts));
        }
        let hashes: Vec<_> =
            plan.changes.iter().flat_map(Change::contents).map(|content| content.0).collect();
        let mut missing = HashSet::<_>::from_iter(self.store.hold_for_undo(thread, &hashes)?);
        for change in &plan.changes {
            for content in change.contents().filter(|content| missing.remove(&content.0)) {
                let bytes = self.recover(&plan.scope, &plan.merged, &change.path, content)?;
                self.store.put_for_undo(thread, &bytes)?;
            }
        }
        let record =
            Record { cwd: plan.scope.policy.cwd().to_owned(), changes: plan.changes, skipped: Vec::new() };
        let changes = self.save(&record, thread, &ChangeSet::default())?;
        Ok(StagedRevert { changes, scope: plan.scope, steps: record.changes })
    }

    /// Content of `path` that a plan speaks of: the result of a merge, a stored version, or the file now.
    fn recover(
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

struct Planner<'a> {
    checkpoints: &'a Checkpoints,
    scope: &'a Scope,
    /// Deepest first.
    changes: Vec<Change>,
    merged: HashMap<Content, Vec<u8>>,
    conflicts: Vec<Conflict>,
    skipped: BTreeMap<PathBuf, Reason>,
    removed: HashSet<PathBuf>,
    /// Folders that something is put back in.
    needed: HashSet<PathBuf>,
}

impl<'a> Planner<'a> {
    fn new(checkpoints: &'a Checkpoints, scope: &'a Scope) -> Self {
        Self {
            checkpoints,
            scope,
            changes: Vec::new(),
            merged: HashMap::new(),
            conflicts: Vec::new(),
            skipped: BTreeMap::new(),
            removed: HashSet::new(),
            needed: HashSet::new(),
        }
    }

    /// Returns the path's folder if the plan now depends on it.
    fn plan(&mut self, path: &Path, history: &[(Version, Version)]) -> Result<Option<PathBuf>> {
        let current = match self.checkpoints.look(self.scope, path) {
            Ok((version, _)) => version,
            Err(Reason::Protected) => {
                self.skipped.extend((!history.is_empty()).then(|| (path.to_owned(), Reason::Protected)));
                return Ok(None);
            }
            Err(reason) => return Ok(self.conflict(path, ConflictKind::CannotSave(reason))),
        };
        let mut target = current;
        for &(before, after) in history.iter().rev() {
            target = match self.undo(path, target, before, after)? {
                Ok(version) => version,
                Err(kind) => return Ok(self.conflict(path, kind)),
            };
        }
        let must_be_dir = self.needed.contains(path)
            || current.is_dir() && !target.is_dir() && !disk::holds_only(path, &self.removed);
        if must_be_dir && !target.is_dir() {
            target = match (current, target) {
                (Version::Dir(_), Version::Absent) => {
                    self.skipped.insert(path.to_owned(), Reason::NotEmpty);
                    current
                }
                (_, Version::Absent) => NEW_DIR,
                (Version::Dir(_), _) => return Ok(self.conflict(path, ConflictKind::Occupied)),
                _ => return Ok(self.conflict(path, ConflictKind::NotAFolder)),
            };
        }
        if target == current {
            return Ok(None);
        }
        self.changes.push(Change { path: path.to_owned(), before: current, after: target });
        if target == Version::Absent {
            self.removed.insert(path.to_owned());
        }
        let parent = path.parent().filter(|_| current == Version::Absent).map(Path::to_owned);
        self.needed.extend(parent.clone());
        Ok(parent)
    }

    fn conflict(&mut self, path: &Path, kind: ConflictKind) -> Option<PathBuf> {
        self.conflicts.push(Conflict { path: path.to_owned(), kind });
        None
    }

    /// `current` without the change from `before` to `after`.
    fn undo(
        &mut self,
        path: &Path,
        current: Version,
        before: Version,
        after: Version,
    ) -> Result<Result<Version, ConflictKind>> {
        use Version::{Absent, Dir, File};
        let mode = |now: u16, old: u16, new: u16| now & !(old ^ new) | old & (old ^ new);
        Ok(match (current, before, after) {
            _ if current == after || current == before => Ok(before),
            (File(now, ours), File(old, theirs), File(new, base)) => {
                self.merge(path, base, ours, theirs)?.map(|content| File(mode(now, old, new), content))
            }
            (Dir(now), Dir(old), Dir(new)) => Ok(Dir(mode(now, old, new))),
            (Dir(_), _, Dir(_)) => Ok(before),
            (Dir(_), Dir(_), _) | (_, Dir(_), Dir(_)) | (_, Absent, Dir(_)) => Ok(current),
            (_, File(_, old), File(_, new)) if old == new => Ok(current),
            (Absent, ..) => Err(ConflictKind::Deleted),
            _ => Err(ConflictKind::Changed),
        })
    }

    fn merge(
        &mut self,
        path: &Path,
        base: Content,
        ours: Content,
        theirs: Content,
    ) -> Result<Result<Content, ConflictKind>> {
        if ours == base {
            return Ok(Ok(theirs));
        }
        if theirs == base || theirs == ours {
            return Ok(Ok(ours));
        }
        let read = |content| self.checkpoints.recover(self.scope, &self.merged, path, content);
        let texts = [read(base)?, read(ours)?, read(theirs)?];
        // What look like lines in a binary file cannot be merged without breaking it.
        if texts.iter().any(|text| text.contains(&0)) {
            return Ok(Err(ConflictKind::Changed));
        }
        Ok(merge::merge(&texts[0], &texts[1], &texts[2]).map_err(ConflictKind::SameLines).map(|bytes| {
            let content = Content::of(&bytes);
            self.merged.insert(content, bytes);
            content
        }))
    }

    fn finish(mut self) -> Result<RevertPlan> {
        self.changes.reverse();
        self.conflicts.reverse();
        let read = |path: &Path, content| self.checkpoints.recover(self.scope, &self.merged, path, content);
        Ok(RevertPlan {
            files: self.changes.iter().map(Change::summary).collect(),
            diff: diff::render(self.scope.policy.cwd(), &self.changes, read)?,
            conflicts: self.conflicts,
            skipped: self.skipped.into_iter().map(|(path, reason)| Skipped { path, reason }).collect(),
            scope: self.scope.clone(),
            changes: self.changes,
            merged: self.merged,
        })
    }
}
