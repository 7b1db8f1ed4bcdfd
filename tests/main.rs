//! The real binary over real pipes, sockets and SQLite. Only the model is scripted.
//!
//! One test binary, because linking is most of a build's time.

// Helpers outside `#[test]` functions fail a test just as well by panicking.
#![allow(clippy::unwrap_used)]

mod acp;
mod agent_loop;
mod agents;
mod command_output;
mod compaction;
mod confinement;
mod consent;
mod demo;
mod exec;
mod faults;
mod finding;
mod full_disk;
mod goals;
mod grants;
mod harness;
mod hooks;
mod kills;
mod lifecycle;
mod limits;
mod login;
mod mcp_servers;
mod methods;
mod network;
mod network_home;
mod old_stores;
mod planning;
mod project_settings;
mod prompt;
mod providers;
mod questions;
mod queue;
mod retries;
mod rules;
mod scene;
mod sharing;
mod skills;
mod slips;
mod spending;
mod telling;
mod terminal;
mod threads;
mod tool_calls;
mod undo;
mod waking;
mod worktrees;
