//! Starts a confined process tree, and ends it.
//!
//! A [`Policy`] says what may be read and written, a [`Session`] starts commands under one, and
//! [`level`] tells how much of it this machine can enforce.

mod blocking;
pub mod durable;
mod files;
pub mod git;
mod level;
mod limits;
#[cfg(target_os = "linux")]
mod linux;
mod network;
mod policy;
#[cfg(any(test, not(target_os = "linux")))]
mod portable;
mod process;
pub mod proxy;
#[cfg(any(test, not(target_os = "linux")))]
mod seatbelt;
mod streams;
mod toolchains;

#[cfg(target_os = "linux")]
use linux as platform;
#[cfg(not(target_os = "linux"))]
use portable as platform;

pub use blocking::blocking;
pub use files::{open_parent, open_regular, read_small, real, remove_tree, within};
pub use level::{LEVEL_VARIABLES, Level, level, level_reason, level_remedy};
pub use limits::raise_file_limit;
pub use network::{Ports, ProxyListener};
pub use policy::{Denied, Grant, Mode, PROTECTED_NAMES, Planted, Policy, PolicySpec};
pub use process::{Child, Command, Confinement, Exit, Session};
pub use streams::Streams;
pub use toolchains::settings::ini_without_secrets;
