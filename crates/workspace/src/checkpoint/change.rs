//! What a turn did to files, as it is stored.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use threadkeep_protocol::any_path;
use threadkeep_store::ContentWriter;

use super::{Checkpoints, Result};
use crate::git::Head;
use crate::worktree::BaseMove;

/// The changes of one turn or revert. It names a record in the store, so it is small whatever their number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeSet {
    pub(super) record: Option<Content>,
}

impl ChangeSet {
    /// Whether there is nothing to take back and nothing to say about it.
    pub fn is_empty(&self) -> bool {
        self.record.is_none()
    }
}

/// What happens to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// How a change is known to be a turn's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Origin {
    /// A revert made it, or it is from format 1, which took all that changed during a turn for the turn's.
    #[default]
    Unknown,
    /// A patch wrote it.
    Patch,
    /// It happened while a command of the turn ran, and none of another thread.
    Command,
    /// It happened while a background job of the turn ran and no command, or while a command waited for an answer.
    Job,
    /// It happened while commands of several threads ran.
    Shared,
}

impl Origin {
    /// Why a revert leaves such a change alone unless it is asked for by name.
    pub(super) fn doubt(self) -> Option<Reason> {
        match self {
            Self::Job => Some(Reason::DuringJob),
            Self::Shared => Some(Reason::Shared),
            Self::Unknown | Self::Patch | Self::Command => None,
        }
    }
}

/// A path that a turn has changed, or that a revert would.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChangedFile {
    /// Absolute.
    pub path: PathBuf,
    pub kind: ChangeKind,
    pub is_dir: bool,
    pub origin: Origin,
}

/// A path that a turn changed, or may have, and that a revert leaves as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    /// Absolute.
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub reason: Reason,
    #[serde(default)]
    pub fate: Fate,
    /// Of the file that was there before a command changed it. Otherwise zero.
    #[serde(default)]
    pub old_size: u64,
}

/// What a turn did to a path that checkpoints do not hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    #[default]
    Changed,
    Made,
    /// Or emptied.
    Deleted,
}

/// Why a change cannot be taken back. The names and the numbers are part of the store's format.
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
    #[error("checkpoints do not hold a repository's history")]
    Repository = 8,
    #[error("the disk had no room for a checkpoint")]
    NoSpace = 9,
    #[error("its earlier version could not be kept")]
    NotKept = 10,
    #[error(
        "it changed while only a background job ran or a question waited, so the change may be yours; name it to take it back"
    )]
    DuringJob = 11,
    #[error("it changed while another thread's command ran too; name it to take it back")]
    Shared = 12,
    #[error("it cannot be moved back, since it or its old place has changed")]
    NotMovedBack = 13,
    #[error("it is a repository of its own, which stays in the worktree")]
    NotMerged = 14,
    #[error("a checkout there has left a commit that no branch holds, which `git reflog` shows")]
    LeftCommit = 15,
}

impl Skipped {
    pub(crate) fn new(path: &Path, reason: Reason) -> Self {
        Self { path: path.to_owned(), reason, fate: Fate::Changed, old_size: 0 }
    }

    /// What happened and why it stays, without the path.
    pub fn explanation(&self) -> String {
        match self.fate {
            Fate::Deleted => format!("its content is gone: {}", self.reason),
            Fate::Changed | Fate::Made => self.reason.to_string(),
        }
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.path.display(), self.explanation())
    }
}

/// The hash of a file's bytes or a link's target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Content(pub blake3::Hash);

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
pub(crate) enum Version {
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

/// One path going from one version to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Change {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub before: Version,
    pub after: Version,
    #[serde(default)]
    pub origin: Origin,
    /// The file was moved here from where checkpoints do not reach, so no other copy of it is known.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_brought_in: bool,
}

/// A rename of something that checkpoints do not hold, such as a nested `.git`. Renaming it back needs no copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Move {
    #[serde(with = "any_path")]
    pub from: PathBuf,
    #[serde(with = "any_path")]
    pub to: PathBuf,
    pub inode: u64,
    pub is_dir: bool,
    pub origin: Origin,
}

impl Change {
    pub fn new(path: &Path, before: Version, after: Version, origin: Origin) -> Self {
        Self { path: path.to_owned(), before, after, origin, was_brought_in: false }
    }

    pub fn contents(&self) -> impl Iterator<Item = Content> + use<> {
        self.before.content().into_iter().chain(self.after.content())
    }

    pub fn summary(&self) -> ChangedFile {
        let (kind, version) = match (self.before, self.after) {
            (Version::Absent, after) => (ChangeKind::Added, after),
            (before, Version::Absent) => (ChangeKind::Deleted, before),
            (_, after) => (ChangeKind::Modified, after),
        };
        ChangedFile { path: self.path.clone(), kind, is_dir: version.is_dir(), origin: self.origin }
    }
}

/// What one call or one revert did. Changes are sorted, so a folder comes before what it holds.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    #[serde(with = "any_path")]
    pub cwd: PathBuf,
    pub changes: Vec<Change>,
    pub skipped: Vec<Skipped>,
    pub moves: Vec<Move>,
    /// What the repositories around the changes had checked out before them.
    pub heads: Vec<Head>,
    /// The record of the turn's call before this one, so that no call writes the others again.
    pub previous: Option<Content>,
    /// When the call was recorded, in Unix nanoseconds. It orders the calls of different threads.
    pub at_ns: i64,
    /// The other threads whose commands were running. A client's own command has an empty name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared_with: Vec<String>,
    /// Of the worktrees that were merged, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bases: Vec<BaseMove>,
}

impl Record {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.skipped.is_empty() && self.moves.is_empty() && self.bases.is_empty()
    }

    /// Stores the record, and returns the set that ends with it.
    pub fn save(&self, writer: &mut ContentWriter) -> Result<ChangeSet> {
        let bytes = serde_json::to_vec(self)?;
        let content = Content::of(&bytes);
        writer.put(content.0, &bytes)?;
        Ok(ChangeSet { record: Some(content) })
    }
}

impl Checkpoints {
    /// The records of a set, oldest first.
    pub(super) fn records(&self, set: &ChangeSet) -> Result<Vec<Record>> {
        let (mut records, mut next) = (Vec::new(), set.record);
        while let Some(content) = next {
            let record: Record = serde_json::from_slice(&self.content(content)?)?;
            next = record.previous;
            records.push(record);
        }
        records.reverse();
        Ok(records)
    }
}
