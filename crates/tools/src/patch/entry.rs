//! File operations on a real path that follow no symbolic link, in any component.
//!
//! The policy judges real paths. If a running command swaps a folder for a link after that, the
//! operation fails instead of landing somewhere else.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use threadkeep_sandbox::open_parent;

use super::MAX_FILE_BYTES;

/// What a file or a link holds.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Content {
    /// For a symbolic link, its target.
    pub bytes: Vec<u8>,
    pub is_link: bool,
}

/// A name in an open folder.
pub(super) struct FolderEntry<'a> {
    folder: OwnedFd,
    name: &'a OsStr,
}

impl<'a> FolderEntry<'a> {
    pub fn at(path: &'a Path) -> io::Result<Self> {
        let (folder, name) = open_parent(path)?;
        Ok(Self { folder, name })
    }

    pub fn stat(&self) -> io::Result<fs::Stat> {
        Ok(fs::statat(&self.folder, self.name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn read(&self) -> io::Result<Content> {
        match FileType::from_raw_mode(self.stat()?.st_mode) {
            FileType::Symlink => Ok(Content {
                bytes: fs::readlinkat(&self.folder, self.name, [])?.into_bytes(),
                is_link: true,
            }),
            FileType::RegularFile => {
                let mut bytes = Vec::new();
                self.open(OFlags::RDONLY)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
                if bytes.len() > MAX_FILE_BYTES {
                    let limit = MAX_FILE_BYTES >> 20;
                    return Err(io::Error::other(format!("the file is over {limit} MiB; use a command")));
                }
                Ok(Content { bytes, is_link: false })
            }
            _ => Err(not_a_file()),
        }
    }

    pub fn open(&self, access: OFlags) -> io::Result<File> {
        // It may have become a pipe since it was looked at, and opening one must not block.
        let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.folder, self.name, flags, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(not_a_file()) }
    }

    pub fn create(&self, mode: Mode) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(&self.folder, self.name, flags, mode)?.into())
    }

    pub fn create_link(&self, target: &[u8]) -> io::Result<()> {
        Ok(fs::symlinkat(target, &self.folder, self.name)?)
    }

    pub fn create_folder(&self) -> io::Result<()> {
        Ok(fs::mkdirat(&self.folder, self.name, Mode::from_raw_mode(0o777))?)
    }

    pub fn remove(&self, flags: AtFlags) -> io::Result<()> {
        Ok(fs::unlinkat(&self.folder, self.name, flags)?)
    }

    /// Fails if `to` exists.
    pub fn rename(&self, to: &FolderEntry) -> io::Result<()> {
        match fs::renameat_with(&self.folder, self.name, &to.folder, to.name, RenameFlags::NOREPLACE) {
            Err(errno) if lacks_rename_flags(errno) => match to.stat() {
                Ok(_) => Err(Errno::EXIST.into()),
                Err(_) => self.replace(to),
            },
            result => Ok(result?),
        }
    }

    pub fn replace(&self, other: &FolderEntry) -> io::Result<()> {
        Ok(fs::renameat(&self.folder, self.name, &other.folder, other.name)?)
    }

    /// Trades places with `other` in one step. False if the file system cannot.
    pub fn exchange(&self, other: &FolderEntry) -> io::Result<bool> {
        match fs::renameat_with(&self.folder, self.name, &other.folder, other.name, RenameFlags::EXCHANGE) {
            Err(errno) if lacks_rename_flags(errno) => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }
}

/// Truncates last, so that a full disk still has the blocks to put the old bytes back in.
pub(super) fn overwrite(file: &File, bytes: &[u8]) -> io::Result<()> {
    let permissions = file.metadata()?.permissions();
    file.write_all_at(bytes, 0)?;
    file.set_len(bytes.len() as u64)?;
    // Writing clears the set-user-ID and set-group-ID bits. Only the owner can set them again.
    if file.metadata()?.permissions() != permissions {
        let _ = file.set_permissions(permissions);
    }
    file.sync_data()
}

/// NFS and many FUSE file systems have only the plain rename.
fn lacks_rename_flags(errno: Errno) -> bool {
    [Errno::INVAL, Errno::NOSYS, Errno::NOTSUP].contains(&errno)
}

fn not_a_file() -> io::Error {
    io::Error::other("not a regular file")
}
