//! What a patch is about to do, written down first, so that one which a kill or a power cut has stopped can be
//! taken back or finished.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags};
use serde::{Deserialize, Serialize};
use threadkeep_protocol::any_path;
use threadkeep_sandbox::durable;

use super::APPLYING;
use super::entry::{FolderEntry, overwrite};

/// A journal on the disk. Flushing it syncs it.
pub(super) struct JournalFile(pub File);

impl Write for JournalFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.sync_data()
    }
}

/// A line of the journal. The last may not have happened.
#[derive(Serialize, Deserialize)]
pub(super) enum Record {
    #[serde(rename = "Act")]
    Operation(Operation),
    /// Every name has its new content, so the patch counts as applied.
    Commit(Cleanup),
}

/// A change of names that can be undone.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Operation {
    Stage(#[serde(with = "any_path")] PathBuf),
    Folder(#[serde(with = "any_path")] PathBuf),
    Rename(Move),
    Exchange(Move),
}

/// A file's way from one name to another.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Move {
    #[serde(with = "any_path")]
    pub from: PathBuf,
    #[serde(with = "any_path")]
    pub to: PathBuf,
    /// What was at `from` before.
    pub file: FileIdentity,
}

/// The inode of an edited file, which gets the new bytes and then its name back from the copy.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OriginalInode {
    pub back: Move,
    pub copy: FileIdentity,
}

impl OriginalInode {
    pub fn fill(&self, bytes: &[u8]) -> io::Result<()> {
        overwrite(&FolderEntry::at(&self.back.from)?.open(OFlags::WRONLY)?, bytes)
    }

    /// False if the copy has been edited, or the original has through a hard link.
    fn refill(&self) -> io::Result<bool> {
        let Move { from, to, file } = &self.back;
        if !self.copy.is_at(to) {
            return Ok(false);
        }
        let new = FolderEntry::at(to)?.read()?;
        if file.is_at(from) {
            self.fill(&new.bytes).map(|()| true)
        } else {
            Ok(FolderEntry::at(from)?.read()? == new)
        }
    }
}

/// A file's inode, size and time of writing, which a rename keeps and an edit does not.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct FileIdentity(i128, i128, i128, i128);

impl FileIdentity {
    pub fn of(path: &Path) -> io::Result<Self> {
        let stat = FolderEntry::at(path)?.stat()?;
        Ok(Self(stat.st_ino.into(), stat.st_size.into(), stat.st_mtime.into(), stat.st_mtime_nsec.into()))
    }

    fn is_at(self, path: &Path) -> bool {
        Self::of(path).is_ok_and(|found| found == self)
    }
}

/// What is left to do after the commit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Cleanup {
    pub originals: Vec<OriginalInode>,
    pub deleted: Vec<TemporaryPath>,
}

/// Where a deleted file waits until the commit.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TemporaryPath(#[serde(with = "any_path")] pub PathBuf);

impl Record {
    pub fn append_to(&self, journal: &mut dyn Write) -> io::Result<()> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        journal.write_all(&line)?;
        journal.flush()
    }
}

impl Operation {
    pub fn undo(&self) -> io::Result<()> {
        match self {
            Self::Stage(path) => FolderEntry::at(path)?.remove(AtFlags::empty()),
            Self::Folder(path) => FolderEntry::at(path)?.remove(AtFlags::REMOVEDIR),
            Self::Rename(Move { from, to, .. }) => FolderEntry::at(to)?.rename(&FolderEntry::at(from)?),
            Self::Exchange(Move { from, to, .. }) => {
                FolderEntry::at(to)?.exchange(&FolderEntry::at(from)?).map(drop)
            }
        }
    }
}

/// Makes what these operations did to names, and what has been done in their folders since, outlast a power cut.
pub(super) fn sync_folders(operations: &[Operation]) {
    let paths = operations.iter().flat_map(|operation| match operation {
        Operation::Stage(path) | Operation::Folder(path) => vec![path],
        Operation::Rename(Move { from, to, .. }) | Operation::Exchange(Move { from, to, .. }) => {
            vec![from, to]
        }
    });
    durable::sync(paths.filter_map(|path| path.parent()));
}

impl Cleanup {
    /// The originals have their new bytes by now. If a step fails, a copy still has them too.
    pub fn finish(&self) {
        let remove =
            |path: &Path| match FolderEntry::at(path).and_then(|entry| entry.remove(AtFlags::empty())) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    tracing::warn!(%error, "a patch left a temporary file behind");
                }
                _ => {}
            };
        for OriginalInode { back: Move { from, to, .. }, .. } in &self.originals {
            // A file that was moved to another file system cannot keep its inode.
            if FolderEntry::at(from).and_then(|original| original.replace(&FolderEntry::at(to)?)).is_err() {
                remove(from);
            }
        }
        for TemporaryPath(path) in &self.deleted {
            remove(path);
        }
    }

    fn resume(mut self) {
        let edited_since = self.originals.extract_if(.., |it| !it.refill().unwrap_or(false));
        self.deleted.extend(edited_since.map(|it| TemporaryPath(it.back.from)));
        self.finish();
    }
}

/// A patch that a kill cut short, and that has been taken back.
#[derive(Debug)]
pub struct TakenBack {
    /// What somebody has changed since, or could not be put back.
    pub left: Vec<PathBuf>,
}

impl fmt::Display for TakenBack {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("The daemon died in the middle of a patch, which has been taken back.")?;
        if !self.left.is_empty() {
            write!(f, " These have changed since and stay as they are, so check them: {:?}", self.left)?;
        }
        Ok(())
    }
}

/// Leaves all or none of the patch that wrote `journal`, if there is one. It blocks, and may be repeated.
pub fn recover(journal: &Path) -> Option<TakenBack> {
    let lines = BufReader::new(File::open(journal).ok()?).lines();
    let _alone = APPLYING.lock();
    let mut operations = Vec::new();
    for record in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
        match record {
            Record::Operation(operation) => operations.push(operation),
            Record::Commit(cleanup) => {
                cleanup.resume();
                sync_folders(&operations);
                operations.clear();
            }
        }
    }
    let left = operations.iter().rev().filter_map(take_back).map(Path::to_owned).collect();
    sync_folders(&operations);
    let _ = fs::remove_file(journal);
    if operations.is_empty() { None } else { Some(TakenBack { left }) }
}

/// Undoes an operation if it happened and its file is untouched. Returns the path that has to stay.
fn take_back(operation: &Operation) -> Option<&Path> {
    match operation {
        Operation::Rename(Move { from, to, file }) | Operation::Exchange(Move { from, to, file }) => {
            let is_undone = file.is_at(from) || file.is_at(to) && operation.undo().is_ok();
            if is_undone { None } else { Some(to) }
        }
        // It may never have been made, and a folder that has been filled stays.
        Operation::Stage(_) | Operation::Folder(_) => {
            let _ = operation.undo();
            None
        }
    }
}
