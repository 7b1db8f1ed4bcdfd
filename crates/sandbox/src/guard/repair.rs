//! Takes a planted file away and puts the original back.
//!
//! A background job may still be running, so nothing here follows a link in the workspace.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, Mode, OFlags};

use super::record::Entry;
use super::walk::INERT_SUFFIX;
use crate::files::{open_parent, open_regular};

const MAX_COPY_BYTES: u64 = 64 << 20;

/// The folder in the agent's home that keeps what one restoration takes away. The user may have
/// made it, and want it back.
pub struct Shelf {
    folder: PathBuf,
    /// Tells this restoration's files from any others.
    id: u128,
    room: u64,
}

impl Shelf {
    pub fn new(agent_home: &Path) -> Self {
        let id = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        Self { folder: agent_home.join("set-aside").join(id.to_string()), id, room: MAX_COPY_BYTES }
    }

    /// Leaves `wanted` or nothing at `path`, and returns where the file that was there is now.
    pub fn replace(&mut self, path: &Path, wanted: Option<&Entry>) -> io::Result<PathBuf> {
        let (dir, name) = open_parent(path)?;
        if let Some(parent) = path.parent() {
            open_to_owner(parent);
        }
        let wanted = wanted.filter(|entry| !matches!(entry, Entry::Opaque(_)));
        let (kept_at, is_in_place) = match self.copy(path) {
            Ok(copy) => (copy, true),
            // With no room for a copy, a new name disarms it as well.
            Err(_) => {
                let mut renamed = name.to_owned();
                renamed.push(format!(".{}{INERT_SUFFIX}", self.id));
                rustix::fs::renameat(&dir, name, &dir, &renamed)?;
                (path.with_file_name(renamed), false)
            }
        };
        if let Some(entry) = wanted {
            // In one step, so that a crash does not leave a repository without its settings.
            let draft = format!("{}{INERT_SUFFIX}", self.id);
            create(&dir, draft.as_ref(), entry)?;
            rustix::fs::renameat(&dir, &draft, &dir, name)?;
        } else if is_in_place {
            rustix::fs::unlinkat(&dir, name, AtFlags::empty())?;
        }
        Ok(kept_at)
    }

    fn copy(&mut self, path: &Path) -> io::Result<PathBuf> {
        let copy = self.folder.join(path.strip_prefix("/").unwrap_or(path));
        DirBuilder::new().recursive(true).mode(0o700).create(copy.parent().unwrap_or(&self.folder))?;
        if let Ok(target) = fs::read_link(path) {
            std::os::unix::fs::symlink(target, &copy)?;
            return Ok(copy);
        }
        let source = open_regular(path)?;
        let metadata = source.metadata()?;
        self.room = self.room.checked_sub(metadata.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        let mut target = File::create_new(&copy)?;
        io::copy(&mut source.take(metadata.len()), &mut target)?;
        target.set_permissions(fs::Permissions::from_mode(metadata.permissions().mode() & 0o700))?;
        Ok(copy)
    }
}

/// Puts back a file whose folders may be gone too.
pub fn recreate(path: &Path, entry: &Entry) -> io::Result<()> {
    let missing: Vec<&Path> = path.ancestors().skip(1).take_while(|dir| !dir.exists()).collect();
    for folder in missing.into_iter().rev() {
        let (dir, name) = open_parent(folder)?;
        rustix::fs::mkdirat(dir, name, Mode::from_raw_mode(0o755))?;
    }
    let (dir, name) = open_parent(path)?;
    create(&dir, name, entry)
}

fn create(dir: &OwnedFd, name: &OsStr, entry: &Entry) -> io::Result<()> {
    match entry {
        Entry::File { mode, contents } => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(rustix::fs::openat(dir, name, flags, Mode::RUSR)?);
            file.write_all(contents.bytes())?;
            file.set_permissions(fs::Permissions::from_mode(*mode))
        }
        Entry::Link(target) => Ok(rustix::fs::symlinkat(target.path(), dir, name)?),
        Entry::Opaque(_) => Ok(()),
    }
}

/// Undoes a `chmod` that would keep us from a planted file. If it fails, so does the next step.
pub fn open_to_owner(folder: &Path) {
    if let Ok(metadata) = fs::symlink_metadata(folder)
        && metadata.is_dir()
        && metadata.permissions().mode() & 0o700 != 0o700
    {
        let _ =
            fs::set_permissions(folder, fs::Permissions::from_mode(metadata.permissions().mode() | 0o700));
    }
}
