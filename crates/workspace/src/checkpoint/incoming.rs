//! Plans the merge of a worktree. Bringing an edit in is taking its opposite back, so a merge is staged, applied
//! and undone as a revert is.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::change::{Change, Content, Origin, Reason, Skipped, Version};
use super::planner::Planner;
use super::{Checkpoints, Conflict, Result, RevertPlan, diff};
use crate::Scope;
use crate::git::Head;
use crate::worktree::BaseMove;

/// Edits that were made elsewhere, for the working tree at `top`.
#[derive(Default)]
pub(crate) struct Incoming {
    pub top: PathBuf,
    /// Each absolute path, with the version that the edit started from and the one that it made.
    pub edits: BTreeMap<PathBuf, (Version, Version)>,
    pub contents: HashMap<Content, Vec<u8>>,
    pub conflicts: Vec<Conflict>,
    pub skipped: Vec<Skipped>,
    pub base: Option<BaseMove>,
}

impl RevertPlan {
    /// Whether it takes back the merge of a worktree that has been removed since.
    pub fn has_lost_its_worktree(&self) -> bool {
        self.bases.iter().any(|base| !base.is_possible())
    }
}

impl Checkpoints {
    pub(crate) fn plan_merge(&self, incoming: Incoming, scope: &Scope) -> Result<RevertPlan> {
        let Incoming { top, mut edits, contents, mut conflicts, mut skipped, base } = incoming;
        let mut planner = Planner::new(self, scope);
        planner.merged = contents;
        while let Some((path, (old, new))) = edits.pop_last() {
            let opposite = Change::new(&path, new, old, Origin::Unknown);
            if let Some(parent) = planner.plan(&path, &[&opposite])? {
                edits.entry(parent).or_insert((Version::Absent, Version::Absent));
            }
        }
        let Planner { mut changes, merged, conflicts: in_the_way, skipped: left, .. } = planner;
        changes.reverse();
        conflicts.extend(in_the_way.into_iter().rev());
        // A folder that stays for the user's own files in it holds no work of the thread's.
        skipped.extend(left.into_values().filter(|skipped| skipped.reason != Reason::NotEmpty));
        let read = |path: &Path, content| self.recover(scope, &merged, path, content);
        Ok(RevertPlan {
            files: changes.iter().map(Change::summary).collect(),
            diff: diff::render(&top, &changes, read)?,
            conflicts,
            skipped,
            scope: scope.clone(),
            changes,
            merged,
            moves: Vec::new(),
            emptied: Vec::new(),
            heads: Head::at(&top).into_iter().collect(),
            bases: base.into_iter().collect(),
        })
    }
}
