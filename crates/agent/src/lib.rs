//! A thread's log and its state machine, free of I/O.
//!
//! [`log`] is what is stored. [`State`] folds it into the model's input and the clients' items.
//! [`Machine`] decides what is appended next, and what the daemon must do.

pub mod approval;
pub mod auto_review;
pub mod compaction;
pub mod context;
pub mod conversation;
pub mod hooks;
pub mod index;
pub mod lean;
pub mod log;
pub mod machine;
pub mod mail;
mod prompt;
pub mod proposal;
mod rights;
mod settings;
#[cfg(test)]
mod simulation;
pub mod state;
#[cfg(test)]
mod stored_json;
mod text_calls;
pub mod tokens;
pub mod tools;

pub use machine::Machine;
pub use prompt::Prompt;
pub use settings::{Settings, Worktree};
pub use state::State;
