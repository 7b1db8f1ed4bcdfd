//! The sandbox against real processes, files and sockets, all of them the tests' own.
//!
//! Each test holds at whatever level this process has. `levels` runs them all again at the others.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod files;
mod grants;
mod isolation;
mod levels;
mod lifetime;
mod network;
mod policy;
mod toolchains;
mod world;
