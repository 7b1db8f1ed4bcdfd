//! What is remembered of a guarded file.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::files::read_small;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Past this, only small files are kept, which settings and hooks are.
const MAX_TOTAL_BYTES: u64 = 4 << 20;
const SMALL_FILE_BYTES: u64 = 8 << 10;

/// A path or a file's contents. Either may be any bytes, and nearly always is text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Raw {
    Text(String),
    Binary(Vec<u8>),
}

impl Raw {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }

    pub fn path(&self) -> &Path {
        OsStr::from_bytes(self.bytes()).as_ref()
    }
}

impl Default for Raw {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl From<Vec<u8>> for Raw {
    fn from(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Binary(error.into_bytes()), Self::Text)
    }
}

impl From<&Path> for Raw {
    fn from(path: &Path) -> Self {
        path.as_os_str().as_bytes().to_vec().into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    File {
        mode: u32,
        contents: Raw,
    },
    Link(Raw),
    /// Too large, unreadable or special. A change is seen and removed, but the original is not put back.
    Opaque(Stamp),
}

/// Differs after any change to a file or to a folder's list: no command can set a change time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl Entry {
    pub fn matches(&self, path: &Path) -> bool {
        match self {
            Self::Opaque(stamp) => fs::symlink_metadata(path).is_ok_and(|now| Stamp::from(&now) == *stamp),
            _ => Recorder::new().record(path).as_ref() == Some(self),
        }
    }
}

pub struct Recorder {
    room: u64,
}

impl Recorder {
    pub fn new() -> Self {
        Self { room: MAX_TOTAL_BYTES }
    }

    pub fn record(&mut self, path: &Path) -> Option<Entry> {
        let metadata = fs::symlink_metadata(path).ok()?;
        if metadata.is_symlink() {
            return Some(Entry::Link(fs::read_link(path).ok()?.as_path().into()));
        }
        let Some(contents) = read_small(path, self.room.clamp(SMALL_FILE_BYTES, MAX_FILE_BYTES)) else {
            return Some(Entry::Opaque((&metadata).into()));
        };
        self.room = self.room.saturating_sub(contents.len() as u64);
        Some(Entry::File { mode: metadata.mode() & 0o777, contents: contents.into() })
    }
}
