//! The plan of a revert or a merge, as clients and the model are told of it.

use std::path::{Path, PathBuf};

use threadkeep_protocol::{ChangedBy, PathProblem, RevertAction, RevertedFile, ThreadRevertResponse};
use threadkeep_workspace::checkpoint::{ChangeKind, Conflict, Origin, RevertPlan, Skipped};

use crate::error::Result;

/// The response says what is done to files, and nothing of the thread.
pub fn describe(plan: &RevertPlan) -> ThreadRevertResponse {
    let mut files = Vec::new();
    for file in &plan.files {
        let action = match file.kind {
            ChangeKind::Added => RevertAction::Create,
            ChangeKind::Modified => RevertAction::Modify,
            ChangeKind::Deleted => RevertAction::Delete,
        };
        let changed_by = match file.origin {
            Origin::Unknown => None,
            Origin::Patch => Some(ChangedBy::Patch),
            Origin::Command | Origin::Job | Origin::Shared => Some(ChangedBy::Command),
        };
        files.push(RevertedFile { path: shown(&file.path), action, changed_by });
    }
    let conflict =
        |found: &Conflict| PathProblem { path: shown(&found.path), reason: found.kind.to_string() };
    ThreadRevertResponse {
        files,
        diff: plan.diff.clone(),
        conflicts: plan.conflicts.iter().map(conflict).collect(),
        skipped: plan.skipped.iter().map(describe_skipped).collect(),
        ..ThreadRevertResponse::default()
    }
}

pub fn describe_skipped(skipped: &Skipped) -> PathProblem {
    PathProblem { path: shown(&skipped.path), reason: skipped.explanation() }
}

/// What became of a plan that a kill cut short, given the paths that were left as they are.
pub fn describe_finish(left: Result<Vec<PathBuf>>) -> String {
    match left {
        Ok(left) if left.is_empty() => "has been finished".to_owned(),
        Ok(left) => format!("has been finished, except for what has changed since: {left:?}"),
        Err(error) => format!("cannot be finished: {error}"),
    }
}

/// The protocol has only text for a path.
fn shown(path: &Path) -> PathBuf {
    path.to_string_lossy().into_owned().into()
}
