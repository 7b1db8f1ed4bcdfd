//! The daemon needs many descriptors, while programs that use `select` break on high ones.

use std::io;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// macOS refuses a soft limit above its `OPEN_MAX`.
const WANTED: u64 = if cfg!(target_os = "macos") { 10_240 } else { 65_536 };

static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();

/// Raises this process's soft limit on open files. Commands still get the original one.
pub fn raise_file_limit() -> io::Result<()> {
    let original = *ORIGINAL.get_or_init(|| getrlimit(Resource::Nofile));
    let wanted = original.maximum.map_or(WANTED, |maximum| maximum.min(WANTED));
    let current = original.current.map(|current| current.max(wanted));
    Ok(setrlimit(Resource::Nofile, Rlimit { current, ..original })?)
}

/// Safe to call between `fork` and `exec`.
pub(crate) fn restore_file_limit() -> rustix::io::Result<()> {
    ORIGINAL.get().map_or(Ok(()), |original| setrlimit(Resource::Nofile, *original))
}
