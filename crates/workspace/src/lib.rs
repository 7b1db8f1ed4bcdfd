//! One owner for each workspace: it watches the files, tells whose call changed what, guards against
//! planted hooks and answers file searches.
//!
//! [`Workspaces`] is the way in. Each call that may write runs between two of its sync points, and what
//! changed in between goes into its turn's [`TurnChanges`]. [`checkpoint::Checkpoints`] takes those
//! changes back.
//!
//! | Module | Job |
//! |---|---|
//! | `workspaces`, `calls` | Finds each root's owner, and knows which calls are running |
//! | `owner` | The thread that serves one root, and attributes its changes |
//! | `tree` | What is known of a root's files, kept up to date by watching or by scanning |
//! | `git` | The index, packs, attributes and `HEAD`, read without running git |
//! | `checkpoint` | Stored changes, diffs and reverts |
//! | `guard` | Disables hooks that a confined command may have planted, and finds the nested repositories to protect |
//! | `worktree` | Makes, merges and removes the worktrees of threads |

mod calls;
pub mod checkpoint;
mod disk;
mod file_search;
mod git;
pub mod guard;
mod marker;
mod owner;
mod parallel;
mod scope;
#[cfg(test)]
mod tests;
mod tree;
mod workspaces;
pub mod worktree;

pub use calls::{Command, OpenQuestion, RunningCommand};
pub use checkpoint::TurnChanges;
pub use file_search::{FileSearch, MAX_SEARCH_ROOTS};
pub use owner::Progress;
pub use scope::Scope;
pub use workspaces::{Options, Workspaces};
