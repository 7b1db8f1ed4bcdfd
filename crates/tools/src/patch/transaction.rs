//! Changes to files that can all be taken back until the last one has succeeded.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use uuid::Uuid;

use super::entry::{Content, Entry};

enum Undo<'a> {
    Remove(PathBuf, AtFlags),
    Rename { from: PathBuf, to: PathBuf },
    Exchange(PathBuf, PathBuf),
    Overwrite(PathBuf, &'a [u8]),
}

/// Holds paths, not descriptors, so a patch of many files cannot run out of them.
#[derive(Default)]
pub(super) struct Transaction<'a> {
    undo: Vec<Undo<'a>>,
    /// Deleted files and spent copies, which stay until the end.
    discarded: Vec<PathBuf>,
}

impl<'a> Transaction<'a> {
    /// Gives a file new bytes and keeps its inode, and so its mode, owner, attributes and hard links.
    ///
    /// A finished copy holds the file's name while the inode is written, so whoever opens that name,
    /// even after a crash, finds all of the old bytes or all of the new.
    pub fn rewrite(&mut self, path: &Path, old: &'a [u8], new: &[u8]) -> io::Result<()> {
        let entry = Entry::at(path)?;
        let file = entry.open(OFlags::WRONLY)?;
        let aside = self.stage(path, new, Some(&file))?;
        self.exchange(path, &aside)?;
        // Not every folder can be opened or synced; only a power cut would show the difference.
        let _ = entry.sync_folder();
        self.undo.push(Undo::Overwrite(aside.clone(), old));
        overwrite(&file, new)?;
        self.exchange(path, &aside)?;
        self.discarded.push(aside);
        Ok(())
    }

    pub fn create(&mut self, path: &Path, bytes: &[u8], like: Option<&File>) -> io::Result<()> {
        let staged = self.stage(path, bytes, like)?;
        self.rename(&staged, path)
    }

    pub fn create_folder(&mut self, path: &Path) -> io::Result<()> {
        match Entry::at(path)?.create_folder() {
            Ok(()) => self.undo.push(Undo::Remove(path.to_owned(), AtFlags::REMOVEDIR)),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn delete(&mut self, path: &Path) -> io::Result<()> {
        let aside = beside(path);
        self.rename(path, &aside)?;
        self.discarded.push(aside);
        Ok(())
    }

    pub fn relocate(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        match self.rename(from, to) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {}
            result => return result,
        }
        let source = Entry::at(from)?;
        let Content { bytes, is_link } = source.read()?;
        if is_link {
            Entry::at(to)?.create_link(&bytes)?;
            self.undo.push(Undo::Remove(to.to_owned(), AtFlags::empty()));
        } else {
            self.create(to, &bytes, Some(&source.open(OFlags::RDONLY)?))?;
        }
        self.delete(from)
    }

    pub fn commit(self) {
        for path in self.discarded {
            if let Err(error) = Entry::at(&path).and_then(|entry| entry.remove(AtFlags::empty())) {
                tracing::warn!(%error, "a patch left a temporary file behind");
            }
        }
    }

    /// Takes back all that it can. The error is the first step that it could not.
    pub fn roll_back(self) -> io::Result<()> {
        let mut outcome = Ok(());
        for step in self.undo.iter().rev() {
            outcome = outcome.and(step.run());
        }
        outcome
    }

    /// Writes a new file beside `path`, with the mode and owner of `like`.
    fn stage(&mut self, path: &Path, bytes: &[u8], like: Option<&File>) -> io::Result<PathBuf> {
        let staged = beside(path);
        let file =
            Entry::at(&staged)?.create(Mode::from_raw_mode(if like.is_some() { 0o600 } else { 0o666 }))?;
        self.undo.push(Undo::Remove(staged.clone(), AtFlags::empty()));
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
        Entry::at(from)?.rename(&Entry::at(to)?)?;
        self.undo.push(Undo::Rename { from: to.to_owned(), to: from.to_owned() });
        Ok(())
    }

    fn exchange(&mut self, a: &Path, b: &Path) -> io::Result<()> {
        if Entry::at(a)?.exchange(&Entry::at(b)?)? {
            self.undo.push(Undo::Exchange(a.to_owned(), b.to_owned()));
            return Ok(());
        }
        let spare = beside(a);
        self.rename(a, &spare)?;
        self.rename(b, a)?;
        self.rename(&spare, b)
    }
}

impl Undo<'_> {
    fn run(&self) -> io::Result<()> {
        match self {
            Self::Remove(path, flags) => Entry::at(path)?.remove(*flags),
            Self::Rename { from, to } => Entry::at(from)?.rename(&Entry::at(to)?),
            Self::Exchange(a, b) => Entry::at(a)?.exchange(&Entry::at(b)?).map(drop),
            Self::Overwrite(path, bytes) => overwrite(&Entry::at(path)?.open(OFlags::WRONLY)?, bytes),
        }
    }
}

/// Truncates last, so that a full disk still has the blocks to put the old bytes back in.
fn overwrite(file: &File, bytes: &[u8]) -> io::Result<()> {
    let permissions = file.metadata()?.permissions();
    file.write_all_at(bytes, 0)?;
    file.set_len(bytes.len() as u64)?;
    // Writing clears the set-user-ID and set-group-ID bits. Only the owner can set them again.
    if file.metadata()?.permissions() != permissions {
        let _ = file.set_permissions(permissions);
    }
    file.sync_data()
}

fn beside(path: &Path) -> PathBuf {
    path.with_file_name(format!(".threadkeep-{}.tmp", Uuid::now_v7().simple()))
}
