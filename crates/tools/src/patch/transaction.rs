//! Changes to files that can all be taken back until the last one has succeeded.
//!
//! Until the commit only names change, and every old file is still whole under a temporary one. So the
//! journal needs no content.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use uuid::Uuid;

use super::entry::{Content, FolderEntry, overwrite};
use super::journal::{
    Cleanup, FileIdentity, Move, Operation, OriginalInode, Record, TemporaryPath, sync_folders,
};

/// A patch's changes so far. It holds paths, not descriptors, so a patch of many files cannot run out of them.
pub(super) struct Transaction<'a> {
    journal: &'a mut dyn Write,
    done: Vec<Operation>,
    cleanup: Cleanup,
    /// The old and new bytes of each of the cleanup's originals, and how many may have been written.
    contents: Vec<(&'a [u8], &'a [u8])>,
    written: usize,
}

impl<'a> Transaction<'a> {
    pub fn new(journal: &'a mut dyn Write) -> Self {
        Self { journal, done: Vec::new(), cleanup: Cleanup::default(), contents: Vec::new(), written: 0 }
    }

    /// Gives a file new bytes and keeps its inode, and so its mode, owner, attributes and hard links.
    /// `ends_at` is where the patch leaves the file.
    ///
    /// A finished copy holds the file's name until the inode has been written, so whoever opens that
    /// name, even after a crash, finds all of the old bytes or all of the new.
    pub fn rewrite(&mut self, path: &Path, ends_at: &Path, old: &'a [u8], new: &'a [u8]) -> io::Result<()> {
        let entry = FolderEntry::at(path)?;
        let aside = self.stage(path, new, Some(&entry.open(OFlags::WRONLY)?))?;
        let copy = FileIdentity::of(&aside)?;
        let file = FileIdentity::of(path)?;
        self.exchange(&aside, path)?;
        self.cleanup
            .originals
            .push(OriginalInode { back: Move { from: aside, to: ends_at.to_owned(), file }, copy });
        self.contents.push((old, new));
        Ok(())
    }

    pub fn create(&mut self, path: &Path, bytes: &[u8], like: Option<&File>) -> io::Result<()> {
        let staged = self.stage(path, bytes, like)?;
        self.rename(&staged, path)
    }

    pub fn create_folder(&mut self, path: &Path) -> io::Result<()> {
        match self
            .record_and_do(Operation::Folder(path.to_owned()), || FolderEntry::at(path)?.create_folder())
        {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    pub fn delete(&mut self, path: &Path) -> io::Result<()> {
        let aside = temporary_beside(path);
        self.rename(path, &aside)?;
        self.cleanup.deleted.push(TemporaryPath(aside));
        Ok(())
    }

    pub fn relocate(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        match self.rename(from, to) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {}
            result => return result,
        }
        let source = FolderEntry::at(from)?;
        let Content { bytes, is_link } = source.read()?;
        if is_link {
            let staged = temporary_beside(to);
            self.record_and_do(Operation::Stage(staged.clone()), || {
                FolderEntry::at(&staged)?.create_link(&bytes)
            })?;
            self.rename(&staged, to)?;
        } else {
            self.create(to, &bytes, Some(&source.open(OFlags::RDONLY)?))?;
        }
        self.delete(from)
    }

    /// After an error the transaction can still be rolled back.
    pub fn commit(&mut self) -> io::Result<()> {
        // The record says that every name has its new content, and an original may then be written.
        sync_folders(&self.done);
        Record::Commit(self.cleanup.clone()).append_to(self.journal)?;
        for (original, (_, new)) in self.cleanup.originals.iter().zip(&self.contents) {
            self.written += 1;
            original.fill(new)?;
        }
        self.cleanup.finish();
        sync_folders(&self.done);
        Ok(())
    }

    /// Takes back all that it can. The error is the first step that it could not.
    pub fn roll_back(self) -> io::Result<()> {
        let written = self.cleanup.originals.iter().zip(self.contents).take(self.written);
        let refills = written.map(|(original, (old, _))| original.fill(old));
        let mut outcome = Ok(());
        for step in refills.chain(self.done.iter().rev().map(Operation::undo)) {
            outcome = outcome.and(step);
        }
        sync_folders(&self.done);
        outcome
    }

    fn record_and_do<T>(
        &mut self,
        operation: Operation,
        perform: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        Record::Operation(operation.clone()).append_to(self.journal)?;
        let result = perform()?;
        self.done.push(operation);
        Ok(result)
    }

    /// Writes a new file beside `path`, with the mode and owner of `like`.
    fn stage(&mut self, path: &Path, bytes: &[u8], like: Option<&File>) -> io::Result<PathBuf> {
        let staged = temporary_beside(path);
        let mode = Mode::from_raw_mode(if like.is_some() { 0o600 } else { 0o666 });
        let file =
            self.record_and_do(Operation::Stage(staged.clone()), || FolderEntry::at(&staged)?.create(mode))?;
        if let Some(like) = like {
            let metadata = like.metadata()?;
            // Only root may give a file away, and some file systems have neither owners nor modes.
            let same_owner = fchown(&file, Some(metadata.uid()), Some(metadata.gid())).is_ok();
            let kept_bits = if same_owner { 0o7777 } else { 0o777 };
            let _ = file.set_permissions(Permissions::from_mode(metadata.mode() & kept_bits));
        }
        overwrite(&file, bytes)?;
        Ok(staged)
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.record_and_do(Operation::Rename(moving(from, to)?), || {
            FolderEntry::at(from)?.rename(&FolderEntry::at(to)?)
        })
    }

    fn exchange(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        if self.record_and_do(Operation::Exchange(moving(from, to)?), || {
            FolderEntry::at(from)?.exchange(&FolderEntry::at(to)?)
        })? {
            return Ok(());
        }
        self.done.pop();
        let spare = temporary_beside(to);
        self.rename(to, &spare)?;
        self.rename(from, to)?;
        self.rename(&spare, from)
    }
}

fn moving(from: &Path, to: &Path) -> io::Result<Move> {
    Ok(Move { from: from.to_owned(), to: to.to_owned(), file: FileIdentity::of(from)? })
}

fn temporary_beside(path: &Path) -> PathBuf {
    path.with_file_name(format!(".threadkeep-{}.tmp", Uuid::now_v7().simple()))
}
