//! Reading the file system without following links. A command in the sandbox can swap one in at any
//! moment, and this code runs outside it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
pub(super) use threadkeep_sandbox::open_parent;

use super::change::{Content, Reason, Version};
use super::{Checkpoints, Scope};

const NO_LINKS: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// Whether removing `paths` would leave a folder empty.
pub(super) fn holds_only(folder: &Path, paths: &HashSet<PathBuf>) -> bool {
    let dir = open_parent(folder).and_then(|(parent, name)| open_dir(parent, name));
    let names = dir.and_then(|dir| list(dir, paths.len())).ok().flatten();
    names.is_some_and(|names| names.iter().all(|name| paths.contains(&folder.join(&**name))))
}

pub(super) fn open_dir(parent: impl AsFd, name: &OsStr) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat(parent, name, NO_LINKS | OFlags::DIRECTORY, Mode::empty())
}

pub(super) fn stat(parent: impl AsFd, name: &OsStr) -> rustix::io::Result<Stat> {
    rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)
}

/// Whether an error means that nothing is at the path, as when a file or a link is in a folder's place.
pub(super) fn is_absent(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
}

pub(super) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(super) fn mode(stat: &Stat) -> u16 {
    (stat.st_mode & 0o7777) as _
}

/// A folder's names in order, or `None` if it has more than `most`.
pub(super) fn list(dir: impl AsFd, most: usize) -> rustix::io::Result<Option<Vec<Arc<OsStr>>>> {
    let mut names: Vec<Arc<OsStr>> = Vec::new();
    for entry in rustix::fs::Dir::read_from(dir)? {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            _ if names.len() == most => return Ok(None),
            name => names.push(OsStr::from_bytes(name).into()),
        }
    }
    names.sort_unstable();
    Ok(Some(names))
}

/// A regular file's bytes, or `None` if it has more than `most`.
pub(super) fn read_file(parent: impl AsFd, name: &OsStr, most: u64) -> io::Result<Option<Vec<u8>>> {
    // Without NONBLOCK, opening a named pipe waits for a writer.
    let flags = NO_LINKS | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = File::from(rustix::fs::openat(parent, name, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    if metadata.len() > most {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(most + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= most).then_some(bytes))
}

/// What is at a path, with its content, or why a checkpoint cannot hold it.
pub(super) type Sighting = Result<(Version, Vec<u8>), Reason>;

pub(super) fn read(parent: impl AsFd, name: &OsStr, stat: &Stat, most: u64) -> Sighting {
    match kind(stat) {
        FileType::Directory => Ok((Version::Dir(mode(stat)), Vec::new())),
        FileType::RegularFile => {
            let bytes =
                read_file(parent, name, most).map_err(|_| Reason::Unreadable)?.ok_or(Reason::TooLarge)?;
            Ok((Version::File(mode(stat), Content::of(&bytes)), bytes))
        }
        FileType::Symlink => {
            let target = rustix::fs::readlinkat(parent, name, Vec::new()).map_err(|_| Reason::Unreadable)?;
            Ok((Version::Link(Content::of(target.as_bytes())), target.into_bytes()))
        }
        _ => Err(Reason::Special),
    }
}

impl Checkpoints {
    /// Reads one absolute path, whatever the ignore files say.
    pub(super) fn look(&self, scope: &Scope, path: &Path) -> Sighting {
        if !scope.allows(path) {
            return Err(Reason::Protected);
        }
        match open_parent(path).and_then(|(parent, name)| Ok((stat(&parent, name)?, parent, name))) {
            Ok((stat, parent, name)) => read(parent, name, &stat, self.limits.file_bytes),
            Err(error) if is_absent(error) => Ok((Version::Absent, Vec::new())),
            Err(_) => Err(Reason::Unreadable),
        }
    }
}
