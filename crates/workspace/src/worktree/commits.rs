//! Finds commits that only a worktree's own reflog leads to. No file holds their work, and that log goes with
//! the worktree.

use std::path::Path;

use super::Result;
use super::git::{Git, run};

/// Whether a checkout has left a commit that was made in the worktree at `top`, and that no ref holds. What an
/// amend, a rebase or a reset has replaced was given up on purpose.
pub(super) fn has_left_a_commit(git: &Git, top: &Path) -> Result<bool> {
    let arguments = ["log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", "HEAD", "--"];
    // This fails on a branch that has no commit yet.
    let log = run(git.at(top).args(arguments), &[]).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let (mut made, mut left): (Vec<&str>, Vec<&str>) = (Vec::new(), Vec::new());
    for (commit, action) in log.lines().rev().filter_map(|line| line.split_once(' ')) {
        if let Some(names) = action.strip_prefix("checkout: moving from ") {
            left.extend(names.split(' ').next().filter(|from| made.contains(from)));
        } else if !action.is_empty() && !action.starts_with("reset: ") {
            made.push(commit);
        }
        left.retain(|earlier| *earlier != commit);
    }
    if left.is_empty() {
        return Ok(false);
    }
    let arguments = ["rev-list", "--max-count=1", "--stdin", "--not", "--all", "--"];
    let unreachable = run(git.at(top).args(arguments), (left.join("\n") + "\n").as_bytes())?;
    Ok(!unreachable.is_empty())
}
