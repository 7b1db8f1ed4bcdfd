//! Starts a confined process tree, and ends it.
//!
//! A [`Policy`] says what may be read and written, a [`Session`] starts commands under one, and
//! [`level`] tells how much of it this machine can enforce.

mod files;
pub mod git;
mod guard;
mod level;
mod limits;
#[cfg(target_os = "linux")]
mod linux;
mod network;
mod policy;
#[cfg(any(test, not(target_os = "linux")))]
mod portable;
mod process;
#[cfg(any(test, not(target_os = "linux")))]
mod seatbelt;
pub mod proxy;
mod streams;
mod toolchains;

#[cfg(target_os = "linux")]
use linux as platform;
#[cfg(not(target_os = "linux"))]
use portable as platform;

pub use files::{open_parent, open_regular, read_small, real, within};
pub use git::directories as git_directories;
pub use guard::{Guard, Planted, Restored};
pub use level::{LEVEL_VARIABLES, Level, level, level_reason, level_remedy};
pub use limits::raise_file_limit;
pub use network::{Ports, ProxyListener};
pub use policy::{Denied, Grant, Mode, PROTECTED_NAMES, Policy, PolicySpec};
pub use process::{Child, Command, Confinement, Exit, Session};
pub use streams::Streams;
