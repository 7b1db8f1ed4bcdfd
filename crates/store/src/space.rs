//! Free space on the store's disk: a reserve that checkpoints leave alone, and a ballast file that is
//! given up so that a thread can be deleted when the disk is full.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::Store;
use crate::database::Database;

const MIN_RESERVE: u64 = 16 << 20;
const MAX_RESERVE: u64 = 512 << 20;
/// Enough to move a full WAL into the database, and then to write the slices of a deletion.
const BALLAST_BYTES: usize = 4 << 20;
/// A disk with more free space than this needs no ballast yet.
const BALLAST_BELOW: u64 = 4 << 30;

/// How full the store's disk is, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub free: u64,
    /// What is left to conversations and to other programs: a tenth of the disk, within limits.
    pub reserve: u64,
}

impl Space {
    pub(crate) fn at(store: &Path) -> Option<Self> {
        let disk = rustix::fs::statvfs(store).ok().filter(|disk| disk.f_blocks > 0)?;
        let reserve = (disk.f_blocks.saturating_mul(disk.f_frsize) / 10).clamp(MIN_RESERVE, MAX_RESERVE);
        Some(Self { free: disk.f_bavail.saturating_mul(disk.f_frsize), reserve })
    }
}

impl Store {
    /// `None` for a store in memory, and for a file system that does not say.
    pub fn space(&self) -> Option<Space> {
        Space::at(self.db.path()?)
    }

    /// How many bytes checkpoints may still add.
    pub fn room(&self) -> u64 {
        self.space().map_or(u64::MAX, |space| space.free.saturating_sub(space.reserve))
    }

    /// Makes the ballast file if the disk is getting full and still has room for it.
    pub fn keep_ballast(&self) {
        if let Database::File { path, .. } = &*self.db {
            keep_ballast(path);
        }
    }
}

fn ballast_path(store: &Path) -> PathBuf {
    store.with_extension("ballast")
}

pub(crate) fn keep_ballast(store: &Path) {
    let wanted = 2 * BALLAST_BYTES as u64..BALLAST_BELOW;
    if !Space::at(store).is_some_and(|space| wanted.contains(&space.free)) {
        return;
    }
    let Ok(mut file) = File::options().write(true).create_new(true).mode(0o600).open(ballast_path(store))
    else {
        return;
    };
    // A file system that compresses would keep no room for zeros.
    let mut noise = vec![0; BALLAST_BYTES];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    if file.write_all(&noise).is_err() {
        drop_ballast(store);
    }
}

/// Returns whether there was a ballast to give up.
pub(crate) fn drop_ballast(store: &Path) -> bool {
    fs::remove_file(ballast_path(store)).is_ok()
}

/// Gives the ballast up if the disk has less free space than a deletion may need.
pub(crate) fn make_room(store: &Path) {
    if Space::at(store).is_some_and(|space| space.free < BALLAST_BYTES as u64) {
        drop_ballast(store);
    }
}
