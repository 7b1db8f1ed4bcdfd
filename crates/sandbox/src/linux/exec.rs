//! The last steps before a program runs.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, c_char};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::seccomp::Filter;
use super::{StartFailure, Step, checked, clone};
use crate::{Command, limits};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// What root keeps, to work in a folder that another user owns. None of it gets past a mount or Landlock.
const ROOT_KEEPS: CapabilitySet =
    CapabilitySet::DAC_OVERRIDE.union(CapabilitySet::FOWNER).union(CapabilitySet::CHOWN);

/// A command in the form that `execve` takes.
pub struct Program {
    cwd: CString,
    /// Where the program may be, in the order of `PATH`.
    candidates: Vec<CString>,
    argv: Strings,
    env: Strings,
}

struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Strings {
    fn new(strings: impl Iterator<Item = io::Result<CString>>) -> io::Result<Self> {
        let owned: Vec<CString> = strings.collect::<io::Result<_>>()?;
        Ok(Self {
            pointers: owned.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect(),
            _owned: owned,
        })
    }
}

fn c_string(parts: &[&OsStr]) -> io::Result<CString> {
    let bytes: Vec<u8> = parts.iter().flat_map(|part| part.as_bytes()).copied().collect();
    CString::new(bytes).map_err(|_| {
        io::Error::new(
            io::ErrorKind::InvalidInput,
            "a command, its folder and its environment cannot hold a NUL byte",
        )
    })
}

impl Program {
    pub fn new(command: &Command) -> io::Result<Self> {
        let name = &command.argv[0];
        let candidates = if name.as_bytes().contains(&b'/') {
            vec![c_string(&[name])?]
        } else {
            let path = command.env.get(OsStr::new("PATH")).map_or(OsStr::new(DEFAULT_PATH), AsRef::as_ref);
            std::env::split_paths(path)
                .map(|dir| c_string(&[dir.join(name).as_ref()]))
                .collect::<io::Result<_>>()?
        };
        Ok(Self {
            cwd: c_string(&[command.cwd.as_ref()])?,
            candidates,
            argv: Strings::new(command.argv.iter().map(|argument| c_string(&[argument])))?,
            env: Strings::new(
                command.env.iter().map(|(name, value)| c_string(&[name, "=".as_ref(), value])),
            )?,
        })
    }

    /// Runs in the command's process, and returns only if the program cannot.
    pub(super) fn execute(&self) -> Result<Infallible, StartFailure> {
        rustix::process::chdir(self.cwd.as_c_str()).map_err(StartFailure::Directory)?;
        limits::restore_file_limit().step("restoring the limit on open files")?;
        clone::unblock_signals();
        let mut reason = Errno::NOENT;
        for path in &self.candidates {
            // SAFETY: both arrays end with a null pointer, and point into strings that `self` owns.
            match checked(unsafe {
                libc::execve(path.as_ptr(), self.argv.pointers.as_ptr(), self.env.pointers.as_ptr())
            }) {
                Ok(_) | Err(Errno::NOENT | Errno::NOTDIR) => {}
                Err(Errno::ACCESS) => reason = Errno::ACCESS,
                Err(errno) => return Err(StartFailure::Program(errno)),
            }
        }
        Err(StartFailure::Program(reason))
    }
}

/// What a process applies to itself just before it executes the command.
pub struct Restrictions {
    pub ruleset: Option<OwnedFd>,
    pub filter: Filter,
}

impl Restrictions {
    /// Binds the calling process for good. Returns the filter's listener, if it has one.
    pub(super) fn apply(&self) -> Result<Option<OwnedFd>, StartFailure> {
        // This also keeps `execve` from giving root its capabilities back.
        rustix::thread::set_no_new_privs(true).step("giving up new privileges")?;
        drop_capabilities().step("dropping capabilities")?;
        if let Some(ruleset) = &self.ruleset {
            // SAFETY: the call takes a descriptor and flags, and touches no memory.
            checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
                .step("applying Landlock")?;
        }
        self.filter.install().step("applying seccomp")
    }
}

/// Leaves the calling thread, and no other, with what a confined command may have.
pub fn drop_capabilities() -> Result<(), Errno> {
    let held = rustix::thread::capabilities(None)?.permitted;
    let retained =
        if rustix::process::geteuid().is_root() { held & ROOT_KEEPS } else { CapabilitySet::empty() };
    let sets =
        CapabilitySets { effective: retained, permitted: retained, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets)
}
