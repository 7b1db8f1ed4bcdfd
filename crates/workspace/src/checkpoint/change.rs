//! What a turn did to files, as it is stored.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Checkpoints, Result};
use threadkeep_protocol::any_path;

/// The changes of one turn or revert. It names a record in the store, so it is small whatever their number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeSet {
    record: Option<Content>,
}

impl ChangeSet {
    /// Whether there is nothing to take back and nothing to say about it.
    pub fn is_empty(&self) -> bool {
        self.record.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChangedFile {
    /// Absolute.
    pub path: PathBuf,
    pub kind: ChangeKind,
    pub is_dir: bool,
}

/// A path that a turn changed, or may have, and that a revert leaves as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    /// Absolute.
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub reason: Reason,
}

/// The numbers are part of the store's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Reason {
    #[error("an ignore file leaves it out")]
    Ignored = 0,
    #[error("the sandbox hides or protects it")]
    Protected = 1,
    #[error("it is too large for a checkpoint")]
    TooLarge = 2,
    #[error("the workspace holds more than a checkpoint covers")]
    OverLimit = 3,
    #[error("it cannot be read")]
    Unreadable = 4,
    #[error("it is a socket, a pipe or a device")]
    Special = 5,
    #[error("it changed after the turn was cut short")]
    ChangedLater = 6,
    #[error("it holds other files")]
    NotEmpty = 7,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.path.display(), self.reason)
    }
}

/// The hash of a file's bytes or a link's target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Content(pub blake3::Hash);

impl Content {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes))
    }
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.to_hex())
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

/// What is at a path. Modes are the permission bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Version {
    Absent,
    Dir(u16),
    File(u16, Content),
    Link(Content),
}

impl Version {
    pub fn content(self) -> Option<Content> {
        match self {
            Self::File(_, content) | Self::Link(content) => Some(content),
            Self::Absent | Self::Dir(_) => None,
        }
    }

    pub fn is_dir(self) -> bool {
        matches!(self, Self::Dir(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Change {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub before: Version,
    pub after: Version,
}

impl Change {
    pub fn contents(&self) -> impl Iterator<Item = Content> + use<> {
        self.before.content().into_iter().chain(self.after.content())
    }

    pub fn summary(&self) -> ChangedFile {
        let (kind, version) = match (self.before, self.after) {
            (Version::Absent, after) => (ChangeKind::Added, after),
            (before, Version::Absent) => (ChangeKind::Deleted, before),
            (_, after) => (ChangeKind::Modified, after),
        };
        ChangedFile { path: self.path.clone(), kind, is_dir: version.is_dir() }
    }
}

/// What a [`ChangeSet`] names. Changes are sorted, so a folder comes before what it holds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(with = "any_path")]
    pub cwd: PathBuf,
    pub changes: Vec<Change>,
    pub skipped: Vec<Skipped>,
}

impl Checkpoints {
    /// The paths that a set changed.
    pub fn files(&self, set: &ChangeSet) -> Result<Vec<ChangedFile>> {
        Ok(self.record(set)?.changes.iter().map(Change::summary).collect())
    }

    pub(super) fn record(&self, set: &ChangeSet) -> Result<Record> {
        let Some(record) = set.record else { return Ok(Record::default()) };
        Ok(serde_json::from_slice(&self.content(record)?)?)
    }

    /// Stores a record, unless it is empty or the same as `stored`.
    pub(super) fn save(&self, record: &Record, thread: &str, stored: &ChangeSet) -> Result<ChangeSet> {
        if record.changes.is_empty() && record.skipped.is_empty() {
            return Ok(ChangeSet::default());
        }
        let bytes = serde_json::to_vec(record)?;
        let set = ChangeSet { record: Some(Content::of(&bytes)) };
        if set != *stored {
            self.store.put_for_undo(thread, &bytes)?;
        }
        Ok(set)
    }
}
