//! Markers in the home on work under way in a workspace, by which the next daemon tidies up after a kill.
//!
//! The log says what was begun. These say how far it got, and each goes when its work ends. Running commands
//! and the guard have theirs with the workspace's owner.

use std::path::PathBuf;
use std::{fs, io};

use threadkeep_protocol::Home;

use crate::pools;

/// The kinds of file in the home's `unfinished/`. A thread has at most one of each.
#[derive(Clone, Copy)]
pub enum RecoveryMarker {
    /// The journal of a patch.
    Patch,
    /// The number of the entry of a revert that is changing files.
    Revert,
    /// The changes of a merge that is a part of the running turn.
    Merge,
}

impl RecoveryMarker {
    pub fn path(self, home: &Home, thread: &str) -> PathBuf {
        let kind = match self {
            Self::Patch => "patch",
            Self::Revert => "revert",
            Self::Merge => "merge",
        };
        folder(home).join(format!("{thread}.{kind}"))
    }
}

fn folder(home: &Home) -> PathBuf {
    home.path().join("unfinished")
}

pub async fn write(path: PathBuf, bytes: Vec<u8>) -> io::Result<()> {
    pools::TURNS
        .run(move || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, bytes)
        })
        .await
}

pub fn list(home: &Home) -> Vec<PathBuf> {
    fs::read_dir(folder(home)).into_iter().flatten().flatten().map(|file| file.path()).collect()
}
