//! The real binary over real pipes, sockets and SQLite. Only the model is scripted.
//!
//! One test binary, because linking is most of a build's time.

// Helpers outside `#[test]` functions fail a test just as well by panicking.
#![allow(clippy::unwrap_used)]

mod acp;
mod agent_loop;
mod demo;
mod exec;
mod faults;
mod harness;
mod kills;
mod lifecycle;
mod questions;
mod retries;
mod sharing;
mod terminal;
mod threads;
