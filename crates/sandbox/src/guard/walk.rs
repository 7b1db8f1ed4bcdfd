//! Finds the guarded files of a workspace, ignored folders included.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, DirEntry};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use super::record::Stamp;
use super::{Guard, Planted};
use crate::git;
use crate::policy::PROTECTED_NAMES;

/// Git never runs a file that ends so.
pub const INERT_SUFFIX: &str = ".sample";
const MAX_REMEMBERED_FOLDERS: usize = 200_000;
/// A folder changed more recently could change again within its file system's tick.
const SETTLED: Duration = Duration::from_secs(3);

/// Told of a folder that cannot be listed, before one more try.
pub type OnSealed<'a> = &'a mut dyn FnMut(&Path);

#[derive(Default)]
pub struct Found {
    /// Files, and folders of which every file counts. They need not exist.
    pub places: BTreeMap<PathBuf, Planted>,
    /// Each with its working tree.
    pub git_dirs: Vec<(PathBuf, PathBuf)>,
}

impl Found {
    fn add_repository(&mut self, dot_git: &Path, top: &Path) {
        for dir in git::directories(dot_git) {
            self.places.insert(dir.join("hooks"), Planted::GitHook);
            self.places.insert(dir.join("commondir"), Planted::GitPointer);
            self.places.extend(git::CONFIG_FILES.map(|name| (dir.join(name), Planted::GitSetting)));
            self.git_dirs.push((dir, top.into()));
        }
    }
}

pub fn find(guard: &Guard, on_sealed: OnSealed) -> Found {
    let mut found = Found::default();
    let roots: Vec<&Path> = guard.roots.iter().map(|root| root.path()).collect();
    let mut pending: Vec<PathBuf> = roots.iter().map(Into::into).collect();
    while let Some(folder) = pending.pop() {
        let Some(listing) = listing(&folder, on_sealed) else { continue };
        // A bare repository, a submodule's or a worktree's: git takes any folder of this shape for one.
        if listing.has_head && ["refs", "commondir"].iter().any(|name| folder.join(name).exists()) {
            found.add_repository(&folder, &folder);
        }
        for (name, is_dir) in &listing.protected {
            let path = folder.join(name);
            if !name.eq_ignore_ascii_case(".git") {
                // Packages ship their authors' skills, which no agent loads from there.
                if !folder.iter().any(|part| part == "node_modules") {
                    found.places.insert(path, Planted::AgentFile);
                }
            } else if !is_dir {
                found.add_repository(&path, &folder);
                found.places.insert(path, Planted::GitPointer);
            } else if guard.can_write(&path) && entries(&path, on_sealed).is_some() {
                found.add_repository(&path, &folder);
                pending.extend(["modules", "worktrees"].map(|name| path.join(name)));
            }
        }
        let is_ours = |path: &PathBuf| {
            let is_system = ["/dev", "/proc", "/sys"].iter().any(|system| path.as_os_str() == *system);
            // Comparing bytes is enough for resolved paths, and this runs for every folder.
            !is_system
                && !roots.iter().any(|root| root.as_os_str() == path.as_os_str())
                && !guard
                    .writable
                    .iter()
                    .any(|(rule, writable)| !writable && rule.path().as_os_str() == path.as_os_str())
        };
        pending.extend(listing.folders.iter().map(|name| folder.join(name)).filter(is_ours));
    }
    found
}

/// Everything but folders at or below `places` that a command can write. Links are not followed.
pub fn files(
    guard: &Guard,
    places: &BTreeMap<PathBuf, Planted>,
    on_sealed: OnSealed,
) -> BTreeMap<PathBuf, Planted> {
    let mut files = BTreeMap::new();
    let mut pending: Vec<(PathBuf, Planted)> =
        places.iter().map(|(path, kind)| (path.clone(), *kind)).collect();
    while let Some((path, kind)) = pending.pop() {
        let Some(metadata) = guard.can_write(&path).then(|| fs::symlink_metadata(&path).ok()).flatten()
        else {
            continue;
        };
        if !metadata.is_dir() {
            files.insert(path, kind);
        } else if matches!(kind, Planted::GitHook | Planted::AgentFile) && !path.ends_with(".codex/worktrees")
        {
            let is_inert = |entry: &DirEntry| {
                entry.file_name().as_encoded_bytes().ends_with(INERT_SUFFIX.as_bytes())
                    && entry.file_type().is_ok_and(|kind| kind.is_file())
            };
            let entries = entries(&path, on_sealed).into_iter().flatten();
            pending.extend(entries.filter(|entry| !is_inert(entry)).map(|entry| (entry.path(), kind)));
        }
    }
    files
}

fn entries(folder: &Path, on_sealed: OnSealed) -> Option<impl Iterator<Item = DirEntry> + use<>> {
    let listed = fs::read_dir(folder).or_else(|error| {
        if error.kind() == ErrorKind::PermissionDenied {
            on_sealed(folder);
        }
        fs::read_dir(folder)
    });
    Some(listed.ok()?.flatten())
}

/// What matters of a folder's entries.
struct Listing {
    stamp: Stamp,
    folders: Vec<OsString>,
    /// Each with whether it is a folder.
    protected: Vec<(OsString, bool)>,
    has_head: bool,
}

/// Lists a folder, or remembers its list if it has not changed, so that files cost nothing.
fn listing(folder: &Path, on_sealed: OnSealed) -> Option<Arc<Listing>> {
    type ByInode = HashMap<(u64, u64), Arc<Listing>>;
    static REMEMBERED: LazyLock<Mutex<ByInode>> = LazyLock::new(Mutex::default);
    let remembered = || REMEMBERED.lock().unwrap_or_else(PoisonError::into_inner);

    let metadata = fs::symlink_metadata(folder).ok().filter(fs::Metadata::is_dir)?;
    let (key, stamp) = ((metadata.dev(), metadata.ino()), Stamp::from(&metadata));
    if let Some(known) = remembered().get(&key).filter(|known| known.stamp == stamp) {
        return Some(known.clone());
    }
    let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(metadata.ctime().try_into().unwrap_or(0));
    let is_settled = changed.elapsed().is_ok_and(|age| age > SETTLED);

    let mut listing = Listing { stamp, folders: Vec::new(), protected: Vec::new(), has_head: false };
    for entry in entries(folder, on_sealed)? {
        let (name, is_dir) = (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
        listing.has_head |= name.eq_ignore_ascii_case("HEAD");
        if PROTECTED_NAMES.iter().any(|protected| name.eq_ignore_ascii_case(protected)) {
            listing.protected.push((name, is_dir));
        } else if is_dir {
            listing.folders.push(name);
        }
    }
    listing.folders.shrink_to_fit();
    let listing = Arc::new(listing);
    if is_settled {
        let mut remembered = remembered();
        if remembered.len() >= MAX_REMEMBERED_FOLDERS {
            remembered.clear();
        }
        remembered.insert(key, listing.clone());
    }
    Some(listing)
}
