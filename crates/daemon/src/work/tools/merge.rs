//! `merge_agent`: brings a child's worktree into its parent's folder, as a change of the parent's turn.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use threadkeep_agent::log::Outcome;
use threadkeep_agent::tools::PreparedCall;
use threadkeep_agent::tools::agents::{PreparedMerge, SPAWN};
use threadkeep_agent::{Worktree, tokens};
use threadkeep_protocol::{FileChangeItem, FileUpdateChange, PatchChangeKind, PathProblem, ThreadItem};
use threadkeep_workspace::checkpoint::{ChangeKind, RevertPlan};

use super::{Prepared, ensure_allowed};
use crate::error::{Error, Result};
use crate::work::{TurnContext, files, plans, worktree};

/// For a list of files in what the model is told.
const MAX_LIST_TOKENS: u64 = 1_000;

pub(super) async fn prepare(turn: &TurnContext, id: String, child: &str) -> Result<Prepared> {
    ensure_allowed(turn, SPAWN)?;
    let worktree = turn.reporter.worktree_of(child)?;
    let plan = plan(turn, &worktree).await?;
    let diff = turn.secrets().await.mask(&plan.diff).into_owned();
    let item =
        FileChangeItem { id, changes: changes(&plan, &diff, turn.policy().cwd()), ..Default::default() };
    Ok((PreparedCall::Merge(PreparedMerge { worktree, paths: paths(&plan) }), ThreadItem::FileChange(item)))
}

/// Plans again, because files may have changed since the merge was judged.
pub(super) async fn run(turn: &TurnContext, merge: PreparedMerge) -> Result<Outcome> {
    let plan = plan(turn, &merge.worktree).await?;
    if paths(&plan) != merge.paths {
        return Err(Error::refused("The merge no longer leads to the same files, so nothing was merged."));
    }
    let result = plans::describe(&plan);
    files::merge(turn, plan).await?;
    let names: Vec<_> = result.files.iter().map(|file| file.path.to_string_lossy()).collect();
    let mut note = format!(
        "Merged these files ({}):\n{}",
        names.len(),
        tokens::clip(&names.join("\n"), MAX_LIST_TOKENS)
    );
    if !result.skipped.is_empty() {
        note += &format!("\nLeft out:\n{}", list(&result.skipped));
    }
    Ok(Outcome::completed(note))
}

/// A plan with no conflict, that writes only where the parent may.
async fn plan(turn: &TurnContext, child: &Worktree) -> Result<RevertPlan> {
    let plan = worktree::plan_merge(turn.services(), &turn.turn_config, child).await?;
    let mut conflicts = plans::describe(&plan).conflicts;
    for file in &plan.files {
        if file.path.to_str().is_none() {
            conflicts
                .push(PathProblem { path: file.path.clone(), reason: "its name is not UTF-8".to_owned() });
        } else if let Err(denied) = turn.policy().check_write(&file.path) {
            conflicts.push(PathProblem { path: file.path.clone(), reason: denied.to_string() });
        }
    }
    if conflicts.is_empty() {
        return Ok(plan);
    }
    Err(Error::refused(format!(
        "The agent's work conflicts. Nothing was merged, because of these:\n{}\nThe agent's files are in {}. Make those lines of your file the same as in the agent's, merge again, and then put back what your side had. Or bring the changes over yourself.",
        list(&conflicts),
        child.path.display()
    )))
}

fn paths(plan: &RevertPlan) -> Vec<PathBuf> {
    plan.files.iter().map(|file| file.path.clone()).collect()
}

fn list(problems: &[PathProblem]) -> String {
    let lines: Vec<_> =
        problems.iter().map(|problem| format!("{}: {}", problem.path.display(), problem.reason)).collect();
    tokens::clip(&lines.join("\n"), MAX_LIST_TOKENS)
}

/// Each file with its part of `diff`, which is in git's format and names files from `cwd`.
fn changes(plan: &RevertPlan, diff: &str, cwd: &Path) -> Vec<FileUpdateChange> {
    let mut hunks = HashMap::new();
    for section in diff.split("\ndiff --git ") {
        let Some(start) = section.find("\n@@") else { continue };
        let name =
            |line: &'_ str| line.strip_prefix("--- a/").or(line.strip_prefix("+++ b/")).map(PathBuf::from);
        hunks.extend(section[..start].lines().find_map(name).map(|name| (name, &section[start + 1..])));
    }
    let mut changes = Vec::new();
    for file in &plan.files {
        let name = file.path.strip_prefix(cwd).or(file.path.strip_prefix("/")).unwrap_or(&file.path);
        let lines = hunks.get(name).into_iter().flat_map(|hunks| hunks.lines());
        let (kind, sign) = match file.kind {
            ChangeKind::Added => (PatchChangeKind::Add, "+"),
            ChangeKind::Deleted => (PatchChangeKind::Delete, "-"),
            ChangeKind::Modified => (PatchChangeKind::Update { move_path: None }, ""),
        };
        let diff = lines.filter_map(|line| line.strip_prefix(sign)).flat_map(|line| [line, "\n"]).collect();
        changes.push(FileUpdateChange { path: file.path.clone(), kind, diff });
    }
    changes
}
