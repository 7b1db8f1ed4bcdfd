//! Lets a command replace a file that was granted without its folder, as `sed -i` and `mv` do.
//!
//! No other name in that folder may be written. So a temporary file there exists only in memory, and a rename
//! onto the granted file copies into it.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;

use super::call::Answer;
use super::paths::Entry;
use crate::Policy;
use crate::files::open_regular;

/// Each holds one of the daemon's descriptors. Past this, the oldest is forgotten.
const MAX_DRAFTS: usize = 16;

/// The lone files of one command, and the temporary files that it has made beside them.
pub struct LoneFiles<'a> {
    policy: &'a Policy,
    files: Vec<&'a Path>,
    drafts: RefCell<Vec<(PathBuf, File)>>,
}

impl<'a> LoneFiles<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        Self { policy, files: policy.lone_files(), drafts: RefCell::default() }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.files.contains(&path)
    }

    /// Only `mkstemp` opens a file in this way. Any other that is meant to stay there has to be refused.
    pub fn is_draft(&self, path: &Path, flags: OFlags, mode: u64) -> bool {
        flags.contains(OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)
            && mode as u32 == 0o600
            && self.files.iter().any(|file| file.parent() == path.parent())
            && path.symlink_metadata().is_err()
    }

    pub fn make_draft(&self, path: &Path, flags: OFlags) -> Result<Answer, Errno> {
        let fd = rustix::fs::memfd_create(c"draft", MemfdFlags::CLOEXEC)?;
        let ours = File::from(rustix::io::fcntl_dupfd_cloexec(&fd, 0)?);
        let mut drafts = self.drafts.borrow_mut();
        if drafts.len() == MAX_DRAFTS {
            drafts.remove(0);
        }
        drafts.push((path.to_owned(), ours));
        Ok(Answer::Descriptor { fd, close_on_exec: flags.contains(OFlags::CLOEXEC) })
    }

    /// Renames a draft, or a file that the command may remove, onto the lone file `to`.
    pub fn replace(&self, from: &Entry, to: &Entry, flags: u64) -> Result<Answer, Errno> {
        // `mv` first tries with `RENAME_NOREPLACE`.
        if flags as u32 != 0 {
            return Err(Errno::EXIST);
        }
        let mut drafts = self.drafts.borrow_mut();
        if let Some(at) = drafts.iter().rposition(|(path, _)| *path == from.path) {
            return copy(drafts.remove(at).1, to).map(|()| Answer::Done);
        }
        if !from.path.ancestors().take(2).all(|path| self.policy.check_write(path).is_ok()) {
            return Ok(Answer::Continue);
        }
        let Ok(source) = open_regular(&from.path) else { return Ok(Answer::Continue) };
        copy(source, to)?;
        rustix::fs::unlinkat(&from.folder, &from.name, AtFlags::empty())?;
        Ok(Answer::Done)
    }
}

fn copy(mut source: File, to: &Entry) -> Result<(), Errno> {
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let mut target = File::from(rustix::fs::openat(&to.folder, &to.name, flags, Mode::empty())?);
    // The two may be links to one file, so it is cut only afterwards.
    let copied = source.rewind().and_then(|()| io::copy(&mut source, &mut target));
    copied
        .and_then(|length| target.set_len(length))
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
}
