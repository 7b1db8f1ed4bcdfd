//! The line that a front sends before its client's first byte, and the daemon's answer.
//!
//! Every version must be able to read every other's, or an upgrade could not replace the daemon: a field
//! added here needs a default.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;
use std::{fmt, fs};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::any_path::{self, OsText};

/// Who a front is, and the context in which its client's turns run.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    /// See [`current_build`].
    pub build: u64,
    #[serde(with = "any_path")]
    pub cwd: PathBuf,
    #[serde(serialize_with = "write_env", deserialize_with = "read_env")]
    pub env: Vec<(OsString, OsString)>,
    /// Each `key=value`, as given to `-c`.
    pub overrides: Vec<String>,
    pub profile: Option<String>,
    pub container: Container,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "method", content = "params")]
enum Envelope<T> {
    #[serde(rename = "threadkeep/hello")]
    Hello(T),
}

impl Hello {
    pub const METHOD: &str = "threadkeep/hello";

    /// This process's context. If its directory has been deleted, a request that names no other must fail,
    /// and not get `/` as its workspace.
    pub fn current(overrides: Vec<String>, profile: Option<String>) -> Self {
        Self {
            version: crate::VERSION.to_owned(),
            build: current_build(),
            cwd: std::env::current_dir().unwrap_or_else(|_| "/(the current directory was deleted)".into()),
            env: std::env::vars_os().collect(),
            overrides,
            profile,
            container: Container::current(),
        }
    }

    /// The whole message, newline included.
    pub fn to_line(&self) -> Vec<u8> {
        line(&Envelope::Hello(self))
    }

    /// Fails for any other message.
    pub fn from_line(line: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(line).map(|Envelope::Hello(hello)| hello)
    }

    /// Compares version numbers, then builds.
    pub fn is_newer_than(&self, other: &Self) -> bool {
        let rank = |hello: &Self| {
            let numbers = hello.version.split(['.', '-', '+']).take(3).map(|part| part.parse().unwrap_or(0));
            (numbers.collect::<Vec<u64>>(), hello.build)
        };
        rank(self) > rank(other)
    }
}

/// Leaves out the environment and the overrides, which can hold secrets.
impl fmt::Debug for Hello {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hello")
            .field("version", &self.version)
            .field("build", &self.build)
            .field("cwd", &self.cwd)
            .finish_non_exhaustive()
    }
}

/// When the running binary was written, in Unix milliseconds, so that a rebuilt one counts as newer.
pub fn current_build() -> u64 {
    // The link still leads to the running binary after an upgrade has replaced its file.
    let binary = fs::metadata("/proc/self/exe").or_else(|_| fs::metadata(std::env::current_exe()?));
    let written = binary.and_then(|binary| binary.modified()).unwrap_or(UNIX_EPOCH);
    written.duration_since(UNIX_EPOCH).map_or(0, |age| age.as_millis() as u64)
}

/// The daemon's answer to a [`Hello`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "camelCase")]
pub enum HelloReply {
    /// The bytes that follow are the client's.
    Accepted {
        warning: Option<String>,
    },
    Refused {
        reason: String,
    },
    /// An idle, older daemon is exiting: wait for its lock, then start a new one.
    Retiring,
}

impl HelloReply {
    /// The whole message, newline included.
    pub fn to_line(&self) -> Vec<u8> {
        line(self)
    }
}

/// A process's view of the machine: the inode of each namespace, and the device and inode of `/`.
/// A part that the system does not show is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    pub mount: Option<u64>,
    pub pid: Option<u64>,
    pub net: Option<u64>,
    pub user: Option<u64>,
    pub root: Option<(u64, u64)>,
}

impl Container {
    pub fn current() -> Self {
        let namespace = |name| fs::metadata(format!("/proc/self/ns/{name}")).ok().map(|file| file.ino());
        Self {
            mount: namespace("mnt"),
            pid: namespace("pid"),
            net: namespace("net"),
            user: namespace("user"),
            root: fs::metadata("/").ok().map(|root| (root.dev(), root.ino())),
        }
    }
}

fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("strings and numbers always serialize");
    line.push(b'\n');
    line
}

fn write_env<S: Serializer>(env: &[(OsString, OsString)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(env.iter().map(|(name, value)| (OsText::new(name), OsText::new(value))))
}

fn read_env<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(OsString, OsString)>, D::Error> {
    let env = Vec::<(OsText, OsText)>::deserialize(deserializer)?;
    Ok(env.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
}
