//! Markers in the home on work under way in a workspace, by which the next daemon tidies up after a kill or a power cut.
//!
//! The log says what was begun. These say how far it got, and each goes when its work ends. Running commands
//! and the guard have theirs with the workspace's owner.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use threadkeep_protocol::Home;
use threadkeep_sandbox::durable;

use crate::pools;

/// The kinds of file in the home's `unfinished/`. A thread has at most one of each.
#[derive(Clone, Copy)]
pub enum RecoveryMarker {
    /// The journal of a patch.
    Patch,
    /// Which revert or redo is changing files.
    Revert,
    /// The changes of a merge that is a part of the running turn.
    Merge,
    /// A worktree that is being made or removed, and so holds nobody's work. The thread is the one it was made for.
    Worktree,
}

impl RecoveryMarker {
    pub fn path(self, home: &Home, thread: &str) -> PathBuf {
        let kind = match self {
            Self::Patch => "patch",
            Self::Revert => "revert",
            Self::Merge => "merge",
            Self::Worktree => "worktree",
        };
        folder(home).join(format!("{thread}.{kind}"))
    }

    pub fn is_at(self, home: &Home, path: &Path) -> bool {
        path == self.path(home, &path.file_stem().unwrap_or_default().to_string_lossy())
    }
}

fn folder(home: &Home) -> PathBuf {
    home.path().join("unfinished")
}

pub async fn write(path: PathBuf, bytes: Vec<u8>) -> io::Result<()> {
    pools::TURNS
        .run(move || {
            let mut file = durable::create(&path)?;
            file.write_all(&bytes)?;
            file.sync_data()
        })
        .await
}

/// A marker that came back after a power cut would have its work done again, on files that have moved on.
pub async fn remove(path: PathBuf) -> io::Result<()> {
    pools::TURNS.run(move || durable::remove(&path)).await
}

pub fn list(home: &Home) -> Vec<PathBuf> {
    fs::read_dir(folder(home)).into_iter().flatten().flatten().map(|file| file.path()).collect()
}
