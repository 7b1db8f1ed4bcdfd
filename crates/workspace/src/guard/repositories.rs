//! Finds the nested repositories whose commits may exist nowhere else. No checkpoint holds a `.git`, so the
//! sandbox has to keep commands from deleting them.
//!
//! A clone with no commit of its own can be fetched again, and what only commands have made and changed is
//! the agent's. Both stay writable, so that builds and the agent can clean up after themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use threadkeep_sandbox::read_small;

use crate::disk;

/// Each costs every command two mounts.
const MAX_PROTECTED: usize = 256;
const MAX_LOG_BYTES: u64 = 256 << 10;
const LOG: &str = "logs/HEAD";

/// What is known of each git directory that a command could write.
#[derive(Default)]
pub(super) struct Repositories(BTreeMap<PathBuf, Repository>);

#[derive(Clone, Copy)]
struct Repository {
    /// Changes with each commit and each new branch.
    digest: u64,
    is_agents: bool,
    is_protected: bool,
}

impl Repositories {
    /// `is_commands` says whether a change since the last update is a command's.
    pub fn update(&mut self, root: &Path, git_dirs: Vec<PathBuf>, is_commands: impl Fn(&Path) -> bool) {
        let known = std::mem::take(&mut self.0);
        // A bare repository's files are in the checkpoints like any others.
        for dir in git_dirs.into_iter().filter(|dir| dot_git(dir).is_some() && !is_fixture(root, dir)) {
            let digest = match disk::digest_at(&dir.join(LOG)) {
                0 => disk::digest_at(&dir.join("objects")),
                digest => digest,
            };
            let digest = disk::digest([digest, disk::digest_at(&dir.join("refs/heads"))]);
            let repository = match known.get(&dir) {
                Some(old) if old.digest == digest => *old,
                old => {
                    let is_agents = is_commands(&dir) && old.is_none_or(|old| old.is_agents);
                    Repository { digest, is_agents, is_protected: !is_agents && may_hold_own_work(&dir) }
                }
            };
            self.0.insert(dir, repository);
        }
    }

    /// The `.git` folders to keep read-only. Past the limit, those nearest to the root are chosen.
    pub fn protected(&self) -> Vec<PathBuf> {
        let dirs = self.0.iter().filter(|(_, repository)| repository.is_protected);
        let by_depth: BTreeSet<(usize, &Path)> =
            dirs.filter_map(|(dir, _)| dot_git(dir)).map(|path| (path.iter().count(), path)).collect();
        by_depth.into_iter().take(MAX_PROTECTED).map(|(_, path)| path.to_owned()).collect()
    }
}

/// The directory of a submodule or a worktree lies in its repository's.
fn dot_git(git_dir: &Path) -> Option<&Path> {
    git_dir.ancestors().find(|path| path.ends_with(".git"))
}

/// Cargo and Gradle give tests these folders, which the next run of the tests has to empty.
fn is_fixture(root: &Path, git_dir: &Path) -> bool {
    let is_scratch = |folder: &Path| folder.ends_with("target/tmp") || folder.ends_with("build/tmp");
    git_dir.strip_prefix(root).is_ok_and(|inside| inside.ancestors().any(is_scratch))
}

/// False only if git's own records show that nothing was committed or stashed there.
fn may_hold_own_work(git_dir: &Path) -> bool {
    if !git_dir.join(LOG).exists() {
        return has_objects(git_dir);
    }
    // What was pushed here, or committed in a worktree that is gone, is only in its branch's log.
    let mut pending = vec![git_dir.join("logs/refs/heads"), git_dir.join(LOG)];
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if metadata.is_dir() {
            pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
        } else if !shows_no_commit(&path) {
            return true;
        }
    }
    git_dir.join("logs/refs/stash").exists()
}

fn shows_no_commit(log: &Path) -> bool {
    let log = read_small(log, MAX_LOG_BYTES).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    // Git drops old lines. The very first one has zeros for the commit before it.
    log.starts_with("0000000000") && log.lines().all(makes_no_commit)
}

fn makes_no_commit(line: &str) -> bool {
    let message = line.split_once('\t').map_or("", |(_, message)| message);
    let action = message.split_once(": ").map_or(message, |(action, _)| action);
    let is_update = action.starts_with("pull") || action.starts_with("merge ");
    // Each commit of a rebase has a line between these two.
    let frames_a_rebase = action.ends_with(" (start)") || action.ends_with(" (finish)");
    ["Branch", "branch", "checkout", "clone", "initial pull", "reset"].contains(&action)
        || action.starts_with("fetch")
        || frames_a_rebase
        || (is_update && message.ends_with(": Fast-forward"))
}

fn has_objects(git_dir: &Path) -> bool {
    let names = |folder: &str| fs::read_dir(git_dir.join(folder)).into_iter().flatten().flatten();
    // Loose objects are in folders that are named by two digits.
    names("objects").any(|entry| entry.file_name().len() == 2) || names("objects/pack").next().is_some()
}
