//! Fills a stand-in from the user's cache, so that a build can work offline where there are no layers.
//!
//! Commands write the stand-in, so nothing here follows a link in it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::Policy;
use crate::files::{open_regular, real};
use crate::policy::Access;

/// Tools change their small records in place, so those are copied. Archives are linked.
const MAX_COPIED_BYTES: u64 = 8 << 10;
/// For each cache. What is left out is downloaded again.
const MAX_ENTRIES: usize = 300_000;

/// Adds to the folder `name` in `stand_ins` what it lacks of the `parts` of `cache`.
pub fn seed(policy: &Policy, cache: &Path, parts: &[&str], stand_ins: &OwnedFd, name: &str) {
    let mut seeder = Seeder { policy, entries_left: MAX_ENTRIES };
    for part in parts.iter().map(Path::new) {
        let folders = part.parent().into_iter().flatten().map(Path::new);
        let top = own_folder(stand_ins, name.as_ref());
        if let Some(folder) = top.and_then(|top| folders.into_iter().try_fold(top, own_folder)) {
            // Settings are linked whatever their size, so that they stay current.
            let source = real(&cache.join(part));
            let name = Path::new(part.file_name().unwrap_or_default());
            if source.is_file() {
                let _ = rustix::fs::symlinkat(&source, &folder, name);
            } else if source.is_dir() {
                seeder.add_folder(&source, &folder, name);
            }
        }
    }
}

struct Seeder<'a> {
    policy: &'a Policy,
    entries_left: usize,
}

impl Seeder<'_> {
    fn add_folder(&mut self, source: &Path, parent: &OwnedFd, name: &Path) {
        let (Ok(entries), Some(folder)) = (fs::read_dir(source), own_folder(parent, name)) else { return };
        for entry in entries.flatten() {
            let (path, name) = (entry.path(), entry.file_name());
            if self.entries_left == 0 {
                return;
            }
            self.entries_left -= 1;
            if self.policy.access(&path) == Access::Hidden {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.add_folder(&path, &folder, name.as_ref());
            } else if rustix::fs::statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW).is_err() {
                // What cannot be added is downloaded again.
                let _ = add_file(&path, &folder, name.as_ref());
            }
        }
    }
}

fn add_file(source: &Path, folder: &OwnedFd, name: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(source)?;
    if !metadata.is_file() || metadata.len() > MAX_COPIED_BYTES {
        return Ok(rustix::fs::symlinkat(source, folder, name)?);
    }
    let mut original = open_regular(source)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mode = if metadata.permissions().mode() & 0o100 == 0 { Mode::RUSR | Mode::WUSR } else { Mode::RWXU };
    let mut copy = File::from(rustix::fs::openat(folder, name, flags, mode)?);
    if let Err(error) = io::copy(&mut original, &mut copy) {
        rustix::fs::unlinkat(folder, name, AtFlags::empty())?;
        return Err(error);
    }
    Ok(())
}

/// Makes and opens a folder, unless another user or a link has taken its name.
pub fn own_folder(parent: impl AsFd, path: &Path) -> Option<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || rustix::fs::openat(&parent, path, flags, Mode::empty());
    let folder = open().or_else(|_| {
        let _ = rustix::fs::mkdirat(&parent, path, Mode::RWXU);
        open()
    });
    folder
        .ok()
        .filter(|fd| rustix::fs::fstat(fd).is_ok_and(|it| it.st_uid == rustix::process::geteuid().as_raw()))
}
