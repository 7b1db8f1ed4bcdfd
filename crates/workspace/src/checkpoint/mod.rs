//! The stored changes of turns, and taking them back.
//!
//! A turn's calls add to its [`TurnChanges`], which ends as a [`ChangeSet`] in the thread's log. A revert
//! plans over such sets, stages and applies. Everything here blocks.

mod apply;
mod change;
mod diff;
mod incoming;
mod merge;
mod moves;
mod planner;
mod revert;
mod safety;
mod turn;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use threadkeep_store::{Store, StoreError};

pub(crate) use change::{Change, Content, Move, Version};
pub use change::{ChangeKind, ChangeSet, ChangedFile, Fate, Origin, Reason, Skipped};
pub(crate) use incoming::Incoming;
pub use revert::{Conflict, ConflictKind, RevertPlan, Selection, StagedRevert};
pub(crate) use turn::{CallRecorder, paths_of_patch};
pub use turn::{CheckpointId, FinishedTurn, TurnChanges, TurnUpdate};

use crate::{Scope, disk};

pub(crate) type Result<T, E = CheckpointError> = std::result::Result<T, E>;

const PRUNING_SHARE: u64 = 64;

/// How much checkpoints may hold. Sizes are before compression.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A larger file is left out.
    pub file_bytes: u64,
    /// The names that one workspace root may hold. The rest of a larger one is left out.
    pub tree_entries: usize,
    /// For the copies of one root's files that git does not have.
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
            tree_entries: 2_000_000,
            tree_bytes: 2 << 30,
            history_bytes: 1 << 30,
            workspace_bytes: 4 << 30,
        }
    }
}

/// Why changes could not be stored or taken back.
#[derive(Debug, thiserror::Error)]
pub enum CheckpointError {
    #[error(
        "the file versions of that turn were pruned to keep checkpoints within their budget; \
         the conversation can still be reverted without restoring files"
    )]
    Pruned,
    #[error("no file was changed, because of conflicts: {}", list(.0))]
    Conflicts(Vec<Conflict>),
    #[error("no turn that is being taken back changed {}", .0.display())]
    NotChanged(PathBuf),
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

/// The checkpoints in one store.
#[derive(Clone)]
pub struct Checkpoints {
    pub(crate) store: Store,
    pub(crate) limits: Limits,
    unpruned_bytes: Arc<AtomicU64>,
}

impl Checkpoints {
    pub fn new(store: Store, limits: Limits) -> Self {
        // The first turn that stores anything prunes.
        Self { store, limits, unpruned_bytes: Arc::new(AtomicU64::new(u64::MAX / 2)) }
    }

    /// Counts what a turn has stored. Pruning reads every hold, so it waits for a share of the budget.
    pub(crate) fn is_pruning_due(&self, stored_bytes: u64) -> bool {
        let unpruned = self.unpruned_bytes.fetch_add(stored_bytes, Ordering::Relaxed) + stored_bytes;
        let is_due = unpruned > self.limits.history_bytes / PRUNING_SHARE;
        if is_due {
            self.unpruned_bytes.store(0, Ordering::Relaxed);
        }
        is_due
    }

    fn content(&self, content: Content) -> Result<Vec<u8>> {
        self.store.blob(&content.0.to_hex())?.ok_or(CheckpointError::Pruned)
    }

    /// Reads one real path, whatever the ignore files say.
    fn look(&self, scope: &Scope, path: &Path) -> disk::Sighting {
        if scope.allows(path) { disk::look(path, self.limits.file_bytes) } else { Err(Reason::Protected) }
    }
}
