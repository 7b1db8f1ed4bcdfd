//! Makes changes to files outlast a power cut. Until it is synced, a new file may come back empty, and a
//! rename or a removal may not have happened.
//!
//! Not everything can be opened or synced, and only a power cut would show the difference. So a sync that fails
//! is passed over. Everything here blocks.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::files::{open_parent, real};

/// Each sync waits for the disk, so more paths than this are quicker with all that their file system has pending.
const MAX_SINGLE_SYNCS: usize = 64;

/// Syncs the content of each file, and the names in each folder. The paths are real.
pub fn sync<'a>(paths: impl IntoIterator<Item = &'a Path>) {
    let paths: BTreeSet<&Path> = paths.into_iter().collect();
    if paths.len() > MAX_SINGLE_SYNCS {
        return sync_file_systems(paths);
    }
    for file in paths.into_iter().filter_map(open) {
        let _ = file.sync_all();
    }
}

/// Syncs everything on the file systems that hold these real paths.
pub fn sync_file_systems<'a>(paths: impl IntoIterator<Item = &'a Path>) {
    let mut devices = HashSet::new();
    for file in paths.into_iter().filter_map(open) {
        if file.metadata().is_ok_and(|found| devices.insert(found.dev())) {
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::syncfs(&file);
            #[cfg(not(target_os = "linux"))]
            rustix::fs::sync();
            // On macOS, only this empties the disk's own cache.
            let _ = file.sync_all();
        }
    }
}

/// Makes an empty file of ours, and its folder if need be. Its content is for the caller to sync.
pub fn create(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        fs::create_dir_all(folder)?;
        sync_name(folder);
    }
    let file = File::create(path)?;
    sync_name(path);
    Ok(file)
}

/// Removes a file of ours, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Ok(()) => sync_name(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

fn sync_name(path: &Path) {
    let folder = path.parent().map(real);
    sync(folder.as_deref());
}

/// A command may have put a link or a pipe there.
fn open(path: &Path) -> Option<File> {
    let (folder, name) = open_parent(path).ok()?;
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::openat(folder, name, flags, Mode::empty()).ok().map(File::from)
}
