//! Private layers over the user's package caches: a command reads what is there, and its writes go elsewhere.
//!
//! Two overlays must not share an upper folder, and mounting one is slow. So each is mounted once, in a mount
//! namespace that the sessions of a workspace share, and a command gets a copy of that mount.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::mount::MountFlags;

use super::namespaces::{enter, open_namespace, unshare};
use super::{Step, clone, open_path};
use crate::Policy;
use crate::files::remove_tree;

pub const FLAGS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
/// How many processes can have layers for one workspace at once.
const MAX_SLOTS: usize = 8;

/// By the name of their folder.
static STORES: Mutex<BTreeMap<PathBuf, Weak<Store>>> = Mutex::new(BTreeMap::new());

/// The layers that one command gets.
#[derive(Default)]
pub struct CacheLayers {
    store: Option<Arc<Store>>,
    /// Each cache, with the root of its overlay.
    roots: Vec<(PathBuf, Arc<OwnedFd>)>,
}

impl CacheLayers {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.roots.iter().map(|root| root.0.as_path())
    }

    pub(super) fn roots(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.roots.iter().map(|root| root.1.as_fd())
    }

    /// The mount namespace in which the overlays are, at the caches' own paths.
    pub(super) fn namespace(&self) -> Option<BorrowedFd<'_>> {
        self.store.as_ref().map(|store| store.namespace.as_fd())
    }
}

/// The stores that one session keeps open.
#[derive(Default)]
pub struct SessionLayers(Mutex<Vec<Arc<Store>>>);

impl SessionLayers {
    /// Layers for those of `caches` that can have one. The calling thread's signals are left blocked.
    pub fn get(&self, user: BorrowedFd, policy: &Policy, caches: &[PathBuf]) -> CacheLayers {
        if caches.is_empty() {
            return CacheLayers::default();
        }
        // What a read-only command leaves must not be run by one that may write.
        let name =
            policy.agent_home().join("caches").join(hash((policy.cwd(), policy.is_based_on_read_only())));
        let Ok(store) = Store::shared(user, name) else { return CacheLayers::default() };
        let mut held = self.0.lock();
        if !held.iter().any(|held| Arc::ptr_eq(held, &store)) {
            held.push(store.clone());
        }
        let roots =
            caches.iter().filter_map(|cache| Some((cache.clone(), store.overlay(user, cache)?))).collect();
        CacheLayers { store: Some(store), roots }
    }
}

/// The overlays of one workspace, and the folder that takes their writes.
struct Store {
    namespace: OwnedFd,
    folder: PathBuf,
    overlays: Mutex<BTreeMap<Identity, Option<Arc<OwnedFd>>>>,
    _lock: File,
}

/// A cache's path and inode. One that was removed and made again needs a new overlay.
type Identity = (PathBuf, u64);

impl Store {
    fn shared(user: BorrowedFd, name: PathBuf) -> io::Result<Arc<Self>> {
        let mut stores = STORES.lock();
        if let Some(store) = stores.get(&name).and_then(Weak::upgrade) {
            return Ok(store);
        }
        let store = Arc::new(Self::open(user, &name)?);
        stores.retain(|_, store| store.strong_count() > 0);
        stores.insert(name, Arc::downgrade(&store));
        Ok(store)
    }

    fn open(user: BorrowedFd, name: &Path) -> io::Result<Self> {
        // Layers are never synced, so they last only until the machine restarts.
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let this_boot = name.with_file_name(boot.trim());
        if !this_boot.exists() {
            let old: Vec<_> = fs::read_dir(name.with_file_name("")).into_iter().flatten().flatten().collect();
            let old: Vec<_> = old.iter().map(|it| it.path()).filter(|path| *path != this_boot).collect();
            std::thread::Builder::new().spawn(move || old.iter().for_each(|path| remove_tree(path)))?;
        }
        for slot in 0..MAX_SLOTS {
            let folder = this_boot.join(name.file_name().unwrap_or_default()).join(slot.to_string());
            fs::create_dir_all(&folder)?;
            let lock = File::open(&folder)?;
            if lock.try_lock().is_ok() {
                let namespace = clone::call(0, || {
                    enter(user)?;
                    unshare(libc::CLONE_NEWNS)?;
                    open_namespace(c"/proc/self/ns/mnt")
                })?;
                return Ok(Self { namespace, folder, overlays: Mutex::default(), _lock: lock });
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }

    /// Fails where the home's file system cannot be an upper layer, or the cache holds a mount.
    fn overlay(&self, user: BorrowedFd, cache: &Path) -> Option<Arc<OwnedFd>> {
        let identity = (cache.to_owned(), cache.metadata().ok()?.ino());
        let mut overlays = self.overlays.lock();
        let mount = |identity: &Identity| {
            self.mount(user, cache, &self.folder.join(hash(identity))).ok().map(Arc::new)
        };
        overlays.entry(identity).or_insert_with_key(mount).clone()
    }

    fn mount(&self, user: BorrowedFd, cache: &Path, folder: &Path) -> io::Result<OwnedFd> {
        let (upper, work) = (folder.join("upper"), folder.join("work"));
        // A volatile overlay leaves a mark there, which refuses the next mount.
        remove_tree(&work);
        fs::create_dir_all(&upper)?;
        fs::create_dir(&work)?;
        let mut options = b"userxattr,volatile".to_vec();
        for (name, path) in [(",lowerdir=", cache), (",upperdir=", &upper), (",workdir=", &work)] {
            options.extend(name.as_bytes());
            for &byte in path.as_os_str().as_bytes() {
                options.extend(matches!(byte, b'\\' | b',' | b':').then_some(b'\\'));
                options.push(byte);
            }
        }
        let (options, cache) = (CString::new(options)?, CString::new(cache.as_os_str().as_bytes())?);
        Ok(clone::call(0, || {
            enter(user)?;
            enter(self.namespace.as_fd())?;
            rustix::mount::mount(c"overlay", cache.as_c_str(), c"overlay", FLAGS, options.as_c_str())
                .and_then(|()| open_path(cache.as_c_str()))
                .step("mounting a layer")
        })?)
    }
}

fn hash(value: impl Hash) -> String {
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(value))
}
