//! What a worktree held when it was made or last merged. Whatever differs from that is its thread's work.
//!
//! The base is a copy of git's index from the checkout, and a snapshot of the paths that differed from it.
//! All of it lies in Threadkeep's home, so the repository gets no object and no ref.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use threadkeep_protocol::any_path;
use threadkeep_sandbox::{durable, open_regular};

use crate::checkpoint::{Content, Reason, Version};
use crate::disk;
use crate::scope::StoredPath;

/// Names the current snapshot.
const POINTER: &str = "base";
/// An empty file, written when the worktree was ready for its thread.
const START: &str = "start";

/// Paths from the top of the worktree.
pub(super) type Snapshot = BTreeMap<PathBuf, Version>;

/// What is at a path, with its content unless that is too large to merge.
pub(super) type Surveyed = (Version, Option<Vec<u8>>);

/// The folder that holds one worktree's base.
#[derive(Clone)]
pub(super) struct Base(pub PathBuf);

/// A merge's move of a base to a later snapshot. It is stored with the merge's changes, so that taking those
/// back makes the work unmerged again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BaseMove {
    #[serde(with = "any_path")]
    pub(super) folder: PathBuf,
    pub(super) from: Content,
    pub(super) to: Content,
}

impl BaseMove {
    pub fn reversed(&self) -> Self {
        Self { folder: self.folder.clone(), from: self.to, to: self.from }
    }

    /// False if the worktree has been removed since.
    pub fn is_possible(&self) -> bool {
        Base(self.folder.clone()).file(self.to).exists()
    }

    pub fn carry_out(&self) {
        if self.is_possible()
            && let Err(error) = Base(self.folder.clone()).point_to(self.to)
        {
            tracing::warn!("cannot record a merge in {}: {error}", self.folder.display());
        }
    }
}

impl Base {
    pub fn index(&self) -> PathBuf {
        self.0.join("index")
    }

    /// Threads that share a worktree take turns with its base.
    pub fn lock(&self) -> io::Result<File> {
        let folder = File::open(&self.0)?;
        folder.lock().map(|()| folder)
    }

    fn file(&self, content: Content) -> PathBuf {
        self.0.join(content.0.to_hex().as_str())
    }

    /// `None` for content that was too large to keep, or that a crash has damaged.
    pub fn content(&self, content: Content) -> Option<Vec<u8>> {
        fs::read(self.file(content)).ok().filter(|bytes| Content::of(bytes) == content)
    }

    pub fn keep(&self, (version, bytes): &Surveyed) -> io::Result<()> {
        match (version.content(), bytes) {
            (Some(content), Some(bytes)) if self.content(content).is_none() => {
                fs::write(self.file(content), bytes)
            }
            _ => Ok(()),
        }
    }

    /// The current snapshot, and its name.
    pub fn load(&self) -> io::Result<(Snapshot, Content)> {
        let name = Content(fs::read_to_string(self.0.join(POINTER))?.parse().map_err(io::Error::other)?);
        let paths: Vec<(StoredPath, Version)> = serde_json::from_slice(&fs::read(self.file(name))?)?;
        Ok((paths.into_iter().map(|(path, version)| (path.0, version)).collect(), name))
    }

    /// Stores a snapshot without making it the current one, and returns its name. It is synced with its contents.
    pub fn save(&self, snapshot: Snapshot) -> io::Result<Content> {
        let mut files: Vec<_> = snapshot
            .values()
            .filter_map(|version| version.content())
            .map(|content| self.file(content))
            .collect();
        let paths: Vec<_> = snapshot.into_iter().map(|(path, version)| (StoredPath(path), version)).collect();
        let bytes = serde_json::to_vec(&paths)?;
        let name = Content::of(&bytes);
        self.keep(&(Version::File(0, name), Some(bytes)))?;
        files.extend([self.file(name), self.0.clone()]);
        durable::sync(files.iter().map(PathBuf::as_path));
        Ok(name)
    }

    pub fn point_to(&self, snapshot: Content) -> io::Result<()> {
        let pointer = self.0.join(POINTER);
        let draft = pointer.with_extension("draft");
        fs::write(&draft, snapshot.0.to_hex().as_bytes())?;
        durable::sync([draft.as_path()]);
        fs::rename(draft, pointer)?;
        durable::sync([self.0.as_path()]);
        Ok(())
    }

    pub fn mark_start(&self) -> io::Result<()> {
        fs::write(self.0.join(START), "")
    }

    pub fn started_at(&self) -> io::Result<(i64, i64)> {
        changed_at(&self.0.join(START))
    }
}

/// Seconds and nanoseconds. Unlike the time of modification, no move or copy keeps it.
pub(super) fn changed_at(path: &Path) -> io::Result<(i64, i64)> {
    path.symlink_metadata().map(|found| (found.ctime(), found.ctime_nsec()))
}

/// Reads one real path. A socket or a pipe counts as nothing, as it does for git.
pub(super) fn survey(path: &Path, max_bytes: u64) -> io::Result<Surveyed> {
    match disk::look(path, max_bytes) {
        Ok((version, bytes)) => Ok((version, Some(bytes))),
        Err(Reason::Special) => Ok((Version::Absent, None)),
        Err(Reason::TooLarge) => {
            let (mut file, mut hasher) = (open_regular(path)?, blake3::Hasher::new());
            io::copy(&mut file, &mut hasher)?;
            let mode = (file.metadata()?.permissions().mode() & 0o7777) as u16;
            Ok((Version::File(mode, Content(hasher.finalize())), None))
        }
        Err(reason) => Err(io::Error::other(format!("{}: {reason}", path.display()))),
    }
}
