//! The folder that one daemon owns, and the files in it.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

/// The folder that one daemon owns. Its methods name the files in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home(PathBuf);

impl Home {
    /// The home at `path`, which should be absolute.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// `$THREADKEEP_HOME`, else `$CODEX_HOME/threadkeep`, else `~/.threadkeep`. Empty counts as unset.
    pub fn resolve(env: impl Fn(&str) -> Option<OsString>) -> io::Result<Self> {
        let folder = |name| env(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let path = folder("THREADKEEP_HOME")
            .or_else(|| Some(folder("CODEX_HOME")?.join("threadkeep")))
            .or_else(|| Some(folder("HOME")?.join(".threadkeep")))
            .ok_or_else(|| io::Error::other("there is no folder for threads: set HOME or THREADKEEP_HOME"))?;
        std::path::absolute(path).map(Self)
    }

    /// The home that this process's environment names.
    pub fn from_env() -> io::Result<Self> {
        Self::resolve(|name| std::env::var_os(name))
    }

    /// Makes the folder if it is missing, and private to the user if it is not.
    pub fn create(&self) -> io::Result<()> {
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            if fs::metadata(&self.0)?.permissions().mode() & 0o077 != 0 {
                fs::set_permissions(&self.0, Permissions::from_mode(0o700))?;
            }
            Ok(())
        };
        create().map_err(|error: io::Error| {
            let path = self.0.display();
            let message = format!("cannot use {path} as the home: {error}; THREADKEEP_HOME chooses another");
            io::Error::new(error.kind(), message)
        })
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("daemon.sock")
    }

    /// The daemon holds an exclusive `flock` on this file for as long as it lives.
    pub fn lock(&self) -> PathBuf {
        self.0.join("daemon.lock")
    }

    /// Held by the one client that is starting a daemon, so that the others only wait.
    pub fn start_lock(&self) -> PathBuf {
        self.0.join("start.lock")
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("threads.sqlite")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("daemon.log")
    }

    /// Where command output that was too long for the model is kept for it to read.
    pub fn outputs(&self) -> PathBuf {
        self.0.join("outputs")
    }

    pub fn config(&self) -> PathBuf {
        self.0.join("config.toml")
    }
}

/// A name to bind or connect to for a socket whose own path may be too long for `sun_path`.
#[derive(Debug)]
pub struct SocketAddress {
    path: PathBuf,
    /// Keeps the descriptor that `path` goes through open.
    _folder: Option<File>,
}

impl SocketAddress {
    pub fn new(socket: &Path) -> io::Result<Self> {
        match (socket.parent(), socket.file_name()) {
            (Some(folder), Some(name)) if SocketAddr::from_pathname(socket).is_err() => {
                let folder = File::open(folder)?;
                let path = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name);
                Ok(Self { path, _folder: Some(folder) })
            }
            _ => Ok(Self { path: socket.to_owned(), _folder: None }),
        }
    }

    /// Valid while `self` lives.
    pub fn path(&self) -> &Path {
        &self.path
    }
}
