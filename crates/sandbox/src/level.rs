//! How much of a policy this machine can enforce.

use std::fmt;

use crate::platform;

/// The variables that lower the level and the Landlock version. A daemon should inherit them.
pub const LEVEL_VARIABLES: [&str; 2] = ["THREADKEEP_SANDBOX", "THREADKEEP_LANDLOCK_ABI"];

/// The means of confinement that work on a machine, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Nothing can confine a command, so each one needs approval.
    None,
    /// Landlock and seccomp.
    Landlock,
    /// The sandbox of macOS.
    Seatbelt,
    /// User, mount, PID, IPC and network namespaces, with seccomp, and Landlock where there is one.
    Namespaces,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Landlock => "landlock",
            Self::Seatbelt => "seatbelt",
            Self::Namespaces => "namespaces",
        })
    }
}

/// The best level that works here. The first call tries it out, which blocks for a few milliseconds.
pub fn level() -> Level {
    platform::level().0
}

/// Why [`level`] is not the highest that this system has.
pub fn level_reason() -> Option<&'static str> {
    platform::level().1
}

/// A shell command that would raise the level, if one is known. It holds from the daemon's next start.
pub fn level_remedy() -> Option<String> {
    platform::remedy()
}
