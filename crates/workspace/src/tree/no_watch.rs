//! Stands in for the watcher on systems without inotify, where every folder is scanned.

use std::os::fd::BorrowedFd;
use std::path::Path;

use super::dirty::Dirty;

pub(super) type WatchId = i32;

/// There is never one.
pub(super) enum Watcher {}

impl Watcher {
    pub fn new(_root: &Path, _max_watches: usize) -> Option<Self> {
        None
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        match *self {}
    }

    pub fn add(&self, _folder: (&Path, BorrowedFd), _device: u64, _is_left_out: bool) -> Option<WatchId> {
        match *self {}
    }

    pub fn remove(&self, _id: WatchId, _path: &Path) {
        match *self {}
    }

    pub fn drain(&mut self, _dirty: &mut Dirty) {
        match *self {}
    }
}
