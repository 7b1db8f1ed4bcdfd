//! What git knows of a workspace's files. Git itself is never run: it would run whatever
//! `core.fsmonitor` or a filter names, outside the sandbox.

mod attributes;
mod head;
mod index;
mod packs;
mod patterns;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use threadkeep_sandbox::git::{self, config};

pub(crate) use attributes::Attributes;
pub(crate) use head::Head;
pub(crate) use index::Index;
pub(crate) use packs::{Pack, Packs};
pub(crate) use patterns::Patterns;

use crate::disk;
use crate::scope::Root;

/// The largest ignore, attributes or settings file that is read.
pub(crate) const MAX_RULES_BYTES: u64 = 1 << 20;
/// For all of a workspace's indexes, of which it may hold any number.
const MAX_INDEX_BYTES: usize = 256 << 20;

/// What the repositories of one workspace share.
pub(crate) struct GitContext {
    pub root: Root,
    /// The folder of the user's own git settings. Tests have none.
    pub user_home: Option<PathBuf>,
    pub packs: Packs,
    index_bytes: Arc<AtomicUsize>,
}

impl GitContext {
    pub fn new(root: Root, user_home: Option<PathBuf>) -> Self {
        Self { root, user_home, packs: Packs::default(), index_bytes: Arc::default() }
    }

    /// A file in the user's own folder for git, such as `ignore`.
    fn user_file(&self, name: &str) -> Option<PathBuf> {
        let home = self.user_home.as_ref()?;
        let folder = std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty());
        Some(folder.map_or_else(|| home.join(".config"), PathBuf::from).join("git").join(name))
    }

    /// The settings in force in a repository, with the one that wins last.
    fn settings(&self, git_dirs: &[PathBuf], top: &Path) -> Vec<config::Setting> {
        let mut files = Vec::new();
        if let Some(home) = &self.user_home {
            files.push(PathBuf::from("/etc/gitconfig"));
            files.extend(self.user_file("config"));
            files.push(home.join(".gitconfig"));
        }
        files.extend(git_dirs.iter().rev().flat_map(|dir| git::sources(dir, top).configs));
        let parsed = files.iter().filter_map(|file| config::parse(&self.root.read(file, MAX_RULES_BYTES)?));
        parsed.flatten().collect()
    }

    /// The file that a setting names, or else the user's file of the name `default`.
    fn configured_file(&self, settings: &[config::Setting], name: &str, default: &str) -> Option<PathBuf> {
        let setting = settings.iter().rfind(|setting| setting.name == name.as_bytes());
        let Some(value) = setting.and_then(|setting| setting.value.as_deref()) else {
            return self.user_file(default);
        };
        match value.strip_prefix(b"~/") {
            Some(rest) => Some(self.user_home.as_ref()?.join(OsStr::from_bytes(rest))),
            None => Some(OsStr::from_bytes(value).into()),
        }
    }
}

/// A working tree. The top of a workspace that lies in no repository counts as one that tracks nothing.
pub(crate) struct Repository {
    pub top: PathBuf,
    /// Its own, and a worktree's shared one.
    pub git_dirs: Vec<PathBuf>,
    /// The ignore and attributes files that apply from the top and lie outside the working tree.
    pub ignore_files: Vec<PathBuf>,
    pub attributes_files: Vec<PathBuf>,
    pub converts_line_ends: bool,
    index: Mutex<IndexState>,
}

struct IndexState {
    digest: u64,
    loaded: Option<Arc<Tracked>>,
    /// It was given up to save memory, and has not changed since. Reading it again would find no new blob.
    is_put_away: bool,
}

/// A repository's index, and the packs that hold its blobs.
pub(crate) struct Tracked {
    pub index: Index,
    pub packs: Vec<Arc<Pack>>,
    index_bytes: Arc<AtomicUsize>,
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.index_bytes.fetch_sub(self.index.memory_bytes(), Ordering::Relaxed);
    }
}

impl Repository {
    pub fn open(context: &GitContext, top: &Path) -> Self {
        let git_dirs = git::directories(&top.join(".git"));
        let settings = context.settings(&git_dirs, top);
        let files = |setting, default, own| {
            let users = context.configured_file(&settings, setting, default).map(|file| top.join(file));
            users.into_iter().chain(git_dirs.last().map(|dir| dir.join(own))).collect()
        };
        let autocrlf = settings.iter().rfind(|setting| setting.name == b"core.autocrlf");
        let digest = git_dirs.first().map_or(0, |dir| disk::digest_at(&dir.join("index")));
        Self {
            top: top.to_owned(),
            ignore_files: files("core.excludesfile", "ignore", "info/exclude"),
            attributes_files: files("core.attributesfile", "attributes", "info/attributes"),
            converts_line_ends: autocrlf.is_some_and(|setting| setting.value.as_deref() != Some(b"false")),
            index: Mutex::new(IndexState { digest, loaded: None, is_put_away: false }),
            git_dirs,
        }
    }

    /// `path` from the top of the working tree, as the index spells it.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a [u8] {
        let below = path.as_os_str().as_bytes().get(self.top.as_os_str().len()..).unwrap_or_default();
        below.strip_prefix(b"/").unwrap_or(below)
    }

    /// Forgets the index if it has changed, and says whether it has.
    pub fn refresh(&self) -> bool {
        let Some(git_dir) = self.git_dirs.first() else { return false };
        let (digest, mut state) = (disk::digest_at(&git_dir.join("index")), self.index.lock());
        let has_packs = state.loaded.iter().flat_map(|tracked| &tracked.packs).all(|pack| pack.is_whole());
        if digest == state.digest && has_packs {
            return false;
        }
        *state = IndexState { digest, loaded: None, is_put_away: false };
        true
    }

    pub fn put_index_away(&self) {
        let mut state = self.index.lock();
        state.loaded = None;
        state.is_put_away = true;
    }

    pub fn is_index_put_away(&self) -> bool {
        self.index.lock().is_put_away
    }

    pub fn tracked(&self, context: &GitContext) -> Arc<Tracked> {
        let mut state = self.index.lock();
        state.is_put_away = false;
        state.loaded.get_or_insert_with(|| Arc::new(self.load(context))).clone()
    }

    fn load(&self, context: &GitContext) -> Tracked {
        let limit = MAX_INDEX_BYTES.saturating_sub(context.index_bytes.load(Ordering::Relaxed));
        let index = Index::load(limit, |name| {
            let path = self.git_dirs.first()?.join(name);
            // The time is taken first, so that it is no later than that of the bytes.
            let written = disk::to_ns(path.metadata().ok()?.modified().ok()?);
            Some((context.root.read(&path, limit as u64)?, written))
        });
        context.index_bytes.fetch_add(index.memory_bytes(), Ordering::Relaxed);
        let packs = match (self.git_dirs.last(), index.hash) {
            (Some(dir), Some(hash)) => context.packs.open_all(&context.root, &dir.join("objects"), hash),
            _ => Vec::new(),
        };
        Tracked { index, packs, index_bytes: context.index_bytes.clone() }
    }
}
