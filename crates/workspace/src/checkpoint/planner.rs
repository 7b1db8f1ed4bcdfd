//! Works out, path by path, how to take changes back while keeping what was done since.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::change::{Change, Content, Origin, Reason, Skipped, Version};
use super::{Checkpoints, Conflict, ConflictKind, Result, merge};
use crate::{Scope, disk};

/// For a folder that a restored file needs and that somebody has removed since.
const NEW_DIR: Version = Version::Dir(0o755);

/// A plan while it is made. Paths are given to it deepest first.
pub(super) struct Planner<'a> {
    checkpoints: &'a Checkpoints,
    scope: &'a Scope,
    /// Deepest first.
    pub changes: Vec<Change>,
    pub merged: HashMap<Content, Vec<u8>>,
    pub conflicts: Vec<Conflict>,
    pub skipped: BTreeMap<PathBuf, Skipped>,
    pub removed: HashSet<PathBuf>,
    /// Folders that something is put back in.
    needed: HashSet<PathBuf>,
}

impl<'a> Planner<'a> {
    pub fn new(checkpoints: &'a Checkpoints, scope: &'a Scope) -> Self {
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
    pub fn plan(&mut self, path: &Path, history: &[&Change]) -> Result<Option<PathBuf>> {
        let runs = unbroken_runs(history);
        if runs.is_empty() && !self.needed.contains(path) {
            return Ok(None);
        }
        let current = match self.checkpoints.look(self.scope, path) {
            Ok((version, _)) => version,
            Err(Reason::Protected) => {
                if !history.is_empty() {
                    self.skip(Skipped::new(path, Reason::Protected));
                }
                return Ok(None);
            }
            Err(reason) => return Ok(self.conflict(path, ConflictKind::CannotSave(reason))),
        };
        let mut target = current;
        for (before, after) in runs.into_iter().rev() {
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
                    self.skip(Skipped::new(path, Reason::NotEmpty));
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
        let origin = history.iter().map(|change| change.origin).max().unwrap_or(Origin::Unknown);
        self.changes.push(Change::new(path, current, target, origin));
        if target == Version::Absent {
            self.removed.insert(path.to_owned());
        }
        if current != Version::Absent {
            return Ok(None);
        }
        let parent = path.parent().map(Path::to_owned);
        self.needed.extend(parent.clone());
        Ok(parent)
    }

    pub fn skip(&mut self, skipped: Skipped) {
        self.skipped.insert(skipped.path.clone(), skipped);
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
}

/// Joins the changes of one path between which nobody else has changed it.
fn unbroken_runs(history: &[&Change]) -> Vec<(Version, Version)> {
    let mut runs = Vec::new();
    history.iter().for_each(|change| extend_runs(&mut runs, change));
    runs
}

pub(super) fn extend_runs(runs: &mut Vec<(Version, Version)>, change: &Change) {
    let before =
        runs.pop_if(|(_, after)| *after == change.before).map_or(change.before, |(before, _)| before);
    if before != change.after {
        runs.push((before, change.after));
    }
}
