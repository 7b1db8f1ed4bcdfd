//! Learns of changes from inotify, which queues an event inside the system call that causes it. So once a
//! command has ended, draining the queue gives all that it changed.
//!
//! A folder that cannot be watched gets no [`WatchId`], and each scan then looks at its names.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::dirty::Dirty;
use super::node::is_guarded_name;

pub(super) type WatchId = i32;

/// Past this many events since the last scan, looking at everything is no slower.
const MAX_EVENTS: usize = 200_000;

/// The file systems on which every change passes through this kernel, by the numbers of statfs(2):
/// ext2 to 4, XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS and bcachefs.
const LOCAL_FILE_SYSTEMS: [u32; 8] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0xf2f5_2010, 0x2fc1_2fc1, 0xca45_1a4e];

/// Half of one of the user's inotify limits. Their editor and their dev server need the other half.
struct Share {
    limit: usize,
    used: AtomicUsize,
}

static INSTANCES: LazyLock<Share> = LazyLock::new(|| Share::of("max_user_instances", 128));
static WATCHES: LazyLock<Share> = LazyLock::new(|| Share::of("max_user_watches", 8192));

impl Share {
    fn of(setting: &str, default: usize) -> Self {
        let text = std::fs::read_to_string(format!("/proc/sys/fs/inotify/{setting}")).unwrap_or_default();
        Self { limit: text.trim().parse().unwrap_or(default) / 2, used: AtomicUsize::new(0) }
    }

    fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    fn take(&self) {
        self.used.fetch_add(1, Ordering::Relaxed);
    }

    fn give_back(&self, count: usize) {
        self.used.fetch_sub(count, Ordering::Relaxed);
    }
}

/// The watches of one workspace.
pub(super) struct Watcher {
    inotify: OwnedFd,
    root: PathBuf,
    max_watches: usize,
    folders: Mutex<HashMap<WatchId, Watched>>,
    /// Whether each device that has been met sends events.
    devices: Mutex<Vec<(u64, bool)>>,
    events: usize,
}

struct Watched {
    /// From the root.
    path: PathBuf,
    is_left_out: bool,
}

impl Watcher {
    pub fn new(root: &Path, max_watches: usize) -> Option<Self> {
        if max_watches == 0 || INSTANCES.used() >= INSTANCES.limit {
            return None;
        }
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        INSTANCES.take();
        let (folders, devices) = Default::default();
        Some(Self { inotify, root: root.to_owned(), max_watches, folders, devices, events: 0 })
    }

    /// Readable while events wait.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    /// Watches a folder, which must be listed only afterwards. One that has moved keeps its id.
    pub fn add(&self, (path, dir): (&Path, BorrowedFd), device: u64, is_left_out: bool) -> Option<WatchId> {
        // Folders that are left out, such as `node_modules`, leave a quarter to the others.
        let limit = if is_left_out { WATCHES.limit / 4 * 3 } else { WATCHES.limit };
        if WATCHES.used() >= limit
            || self.folders.lock().len() >= self.max_watches
            || !self.is_local(device, dir)
        {
            return None;
        }
        let mut flags = WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW | WatchFlags::EXCL_UNLINK;
        flags |= WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ATTRIB;
        if !is_left_out {
            // A write through a mapping sends only the second.
            flags |= WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        }
        let watched = Watched { path: path.strip_prefix(&self.root).ok()?.to_owned(), is_left_out };
        let id = inotify::add_watch(&self.inotify, path, flags).ok()?;
        if self.folders.lock().insert(id, watched).is_none() {
            WATCHES.take();
        }
        Some(id)
    }

    /// Ends the watch of the folder that was at `path`, unless it has been found elsewhere since.
    pub fn remove(&self, id: WatchId, path: &Path) {
        let mut folders = self.folders.lock();
        if folders.get(&id).is_some_and(|watched| path.strip_prefix(&self.root) == Ok(&watched.path)) {
            folders.remove(&id);
            WATCHES.give_back(1);
            // The kernel has already dropped the watch of a folder that was deleted.
            let _ = inotify::remove_watch(&self.inotify, id);
        }
    }

    fn is_local(&self, device: u64, dir: BorrowedFd) -> bool {
        let mut devices = self.devices.lock();
        if let Some((_, is_local)) = devices.iter().find(|(known, _)| *known == device) {
            return *is_local;
        }
        let is_local =
            rustix::fs::fstatfs(dir).is_ok_and(|fs| LOCAL_FILE_SYSTEMS.contains(&(fs.f_type as u32)));
        devices.push((device, is_local));
        is_local
    }

    /// Marks what the waiting events name.
    pub fn drain(&mut self, dirty: &mut Dirty) {
        if dirty.names.is_empty() {
            self.events = 0;
        }
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let folders = self.folders.get_mut();
        // A program that keeps writing must not keep this from returning.
        for _ in 0..MAX_EVENTS {
            let event = match reader.next() {
                Ok(event) => event,
                Err(rustix::io::Errno::AGAIN) => return,
                Err(_) => break,
            };
            let flags = event.events();
            dirty.is_deep |= flags.contains(ReadFlags::QUEUE_OVERFLOW) || self.events > MAX_EVENTS;
            let Some(folder) = folders.get(&event.wd()) else { continue };
            if flags.contains(ReadFlags::IGNORED) {
                dirty.mark(&folder.path).is_deep = true;
                folders.remove(&event.wd());
                WATCHES.give_back(1);
                continue;
            }
            let Some(name) = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())) else {
                continue;
            };
            let is_dir = flags.contains(ReadFlags::ISDIR);
            if dirty.is_deep || (folder.is_left_out && !is_dir && !is_guarded_name(name)) {
                continue;
            }
            let entry = dirty.mark(&folder.path).mark(Path::new(name));
            self.events += usize::from(!entry.is_written);
            entry.is_written = true;
            // A new folder may have been filled before it could be watched.
            entry.is_deep |= is_dir && flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
        }
        dirty.is_deep = true;
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        WATCHES.give_back(self.folders.get_mut().len());
        INSTANCES.give_back(1);
    }
}
