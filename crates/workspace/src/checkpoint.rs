//! Checkpoints of the workspace around a turn, and taking a turn's changes back.
//!
//! A turn that may write calls [`Checkpoints::take`] as it starts, [`Checkpoints::persist`] before its
//! first writing tool, [`Checkpoints::changes`] as it goes and when it ends, and then
//! [`Checkpoints::release`]. Everything here blocks, so call it outside the async runtime's workers.

mod apply;
mod change;
mod compare;
mod diff;
mod disk;
mod ignores;
mod index;
mod merge;
mod revert;
mod scan;
mod scope;
#[cfg(test)]
mod tests;
mod tree;
mod turn;
mod workspace;

use std::io;
use std::path::PathBuf;

use threadkeep_store::{Store, StoreError};

pub use change::{ChangeKind, ChangeSet, ChangedFile, Reason, Skipped};
pub use revert::{Conflict, ConflictKind, RevertPlan, StagedRevert};
pub use scope::Scope;
pub use turn::{Checkpoint, CheckpointId};

type Result<T, E = CheckpointError> = std::result::Result<T, E>;

/// Sizes are before compression.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A larger file is left out.
    pub file_bytes: u64,
    /// What one workspace root may hold. The rest of a larger one is left out.
    pub tree_entries: usize,
    pub tree_bytes: u64,
    /// For the changes of past turns, over all threads. The oldest are pruned.
    pub history_bytes: u64,
    /// For the copies of all workspaces. The least recently used are pruned, and read again when needed.
    pub workspace_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            file_bytes: 8 << 20,
            tree_entries: 250_000,
            tree_bytes: 2 << 30,
            history_bytes: 1 << 30,
            workspace_bytes: 4 << 30,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CheckpointError {
    #[error(
        "the file versions of that turn were pruned to keep checkpoints within their budget; \
         the conversation can still be reverted without restoring files"
    )]
    Pruned,
    #[error("no file was changed, because later edits are in the way: {}", list(.0))]
    Conflicts(Vec<Conflict>),
    #[error("{} changed while the revert was under way", .0.display())]
    Stale(PathBuf),
    #[error("cannot restore {}: {source}", path.display())]
    Restore { path: PathBuf, source: io::Error },
    #[error("{0}; no file was changed")]
    NotApplied(Box<CheckpointError>),
    #[error("{0}; some files were changed and could not be put back, so take the revert back to get them")]
    HalfApplied(Box<CheckpointError>),
    #[error("a stored checkpoint is unreadable: {0}")]
    Format(#[from] serde_json::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

fn list(conflicts: &[Conflict]) -> String {
    const NAMED: usize = 20;
    let mut names: Vec<_> = conflicts.iter().take(NAMED).map(Conflict::to_string).collect();
    names.extend((conflicts.len() > NAMED).then(|| format!("and {} more", conflicts.len() - NAMED)));
    names.join("; ")
}

/// The checkpoints in one store. Make one and clone it: its threads share a manifest of each workspace.
#[derive(Clone)]
pub struct Checkpoints {
    store: Store,
    limits: Limits,
    workspaces: workspace::Workspaces,
}

impl Checkpoints {
    pub fn new(store: Store, limits: Limits) -> Self {
        Self { store, limits, workspaces: workspace::Workspaces::default() }
    }

    fn content(&self, content: change::Content) -> Result<Vec<u8>> {
        self.store.blob(&content.0.to_hex())?.ok_or(CheckpointError::Pruned)
    }
}
