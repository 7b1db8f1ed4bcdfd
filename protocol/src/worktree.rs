//! Threads that work apart in a git worktree, and bringing their work back.

use std::path::PathBuf;

objects! {
    /// The git worktree that a thread works in.
    #[derive(Default)]
    pub struct ThreadWorktree {
        /// Its top folder.
        pub path: PathBuf,
        /// The top of the user's own working tree.
        pub project: PathBuf,
        /// Whether `thread/revert/undo` would take a merge back.
        pub can_undo_merge: bool,
        /// Whether that merge came after the last turn.
        pub merged_last: bool,
    }

    /// Brings a thread's changes from its worktree into the working tree that it started from.
    #[derive(Default)]
    pub struct ThreadWorktreeMergeParams {
        pub thread_id: String,
        /// Reports what would happen, and changes nothing.
        pub dry_run: Option<bool>,
    }
}
