//! Disables what a confined command plants for git or an agent to run later, outside the sandbox.
//!
//! A mount protects only a path that exists, and Landlock alone protects nothing inside a writable
//! folder. So such files are recorded when a confined command starts, and compared at each sync point until
//! the last one ends. A file that changed where none of them could write is the user's.

mod judge;
mod lease;
mod places;
mod record;
mod repositories;
mod set_aside;
mod steps;
mod writer;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use set_aside::{PutBackError, SetAside, SetAsideFile};
pub(crate) use writer::Writer;

use self::places::Search;
use self::record::Recorded;
use self::repositories::Repositories;
use self::set_aside::Shelf;
use crate::calls::CallId;
use crate::marker::RecoveryMarker;
use crate::scope::{Root, StoredPath};
use crate::tree::Tree;

const NAMED_IN_A_NOTICE: usize = 10;

/// What a guarded file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Guarded {
    GitHook,
    GitSetting,
    /// A `.git` file or a `commondir`, which says where hooks and settings are.
    GitPointer,
    /// An agent's hooks, rules or servers, which may run programs.
    AgentSetting,
    /// Text for the model, like AGENTS.md. A change to one is reported and stays.
    Skill,
    /// What an unfinished rebase or cherry-pick goes on with.
    GitStep,
}

impl Guarded {
    pub fn description(self) -> &'static str {
        match self {
            Self::GitHook => "a git hook",
            Self::GitSetting => "a git setting that may run a program",
            Self::GitPointer => "the location of a git directory",
            Self::AgentSetting => "an agent's configuration",
            Self::Skill => "a skill",
            Self::GitStep => "a command for an unfinished rebase or cherry-pick",
        }
    }
}

/// Something that the guard has done or seen, for every client and the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuardNotice {
    /// Those whose confined commands were running.
    pub threads: Vec<String>,
    pub message: String,
}

/// Is given each [`GuardNotice`], on the thread of a workspace's owner.
pub type Notify = Arc<dyn Fn(GuardNotice) + Send + Sync>;

/// The guard of all workspaces. It is one so that, where two overlap, neither undoes what the other did.
pub(crate) struct HookGuard {
    workspaces: Mutex<HashMap<String, GuardedWorkspace>>,
    markers: Option<PathBuf>,
    notify: Notify,
}

struct GuardedWorkspace {
    armed: ArmedGuard,
    /// The fingerprints of files that are the user's. Content that is known under another name has moved.
    trusted: HashSet<blake3::Hash>,
    marker: RecoveryMarker,
    /// The copy of `armed` that was last synced.
    lease: Option<ArmedGuard>,
    repositories: Repositories,
}

/// A workspace's guarded files as they were at the last check, and who may have changed them since.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ArmedGuard {
    pub root: Root,
    writers: Vec<Writer>,
    armed_ns: i64,
    /// Folders that could not be listed even before a command ran.
    sealed: Vec<StoredPath>,
    linked: Vec<(StoredPath, Guarded)>,
    /// In the order of their paths.
    files: Vec<(StoredPath, Recorded)>,
    /// Only in a lease: the latest that one of its commands can have changed a file.
    #[serde(default)]
    leased_until_ns: Option<i64>,
}

/// One look at a workspace's guarded files.
pub(crate) struct Check<'a> {
    pub tree: &'a Tree,
    pub new_writer: Option<&'a Writer>,
    /// Whether the daemon itself is writing a path, for a patch or a revert.
    pub is_claimed: &'a dyn Fn(&Path) -> bool,
    /// After a crash, the latest that a command can have changed a file.
    pub died_ns: Option<i64>,
}

impl HookGuard {
    pub fn new(markers: Option<PathBuf>, notify: Notify) -> Self {
        Self { workspaces: Mutex::default(), markers, notify }
    }

    fn guard(&self, key: &str, armed: ArmedGuard) -> GuardedWorkspace {
        let trusted = armed.files.iter().map(|(path, file)| file.fingerprint(&path.0)).collect();
        let marker = RecoveryMarker::new(self.file(key, "guard"));
        GuardedWorkspace { armed, trusted, marker, lease: None, repositories: Repositories::default() }
    }

    fn file(&self, key: &str, extension: &str) -> Option<PathBuf> {
        Some(self.markers.as_ref()?.join(format!("{key}.{extension}")))
    }

    /// Goes on with the guard of a daemon that died.
    pub fn take_over(&self, key: &str, armed: ArmedGuard) {
        self.workspaces.lock().insert(key.to_owned(), self.guard(key, armed));
    }

    pub fn is_armed(&self, key: &str) -> bool {
        self.workspaces.lock().get(key).is_some_and(|workspace| !workspace.armed.writers.is_empty())
    }

    /// The `.git` folders that a command must not write, as of the last check.
    pub fn protected_repositories(&self, key: &str) -> Vec<PathBuf> {
        self.workspaces
            .lock()
            .get(key)
            .map(|workspace| workspace.repositories.protected())
            .unwrap_or_default()
    }

    pub fn send_to_background(&self, key: &str, call: CallId) {
        if let Some(workspace) = self.workspaces.lock().get_mut(key)
            && let Some(writer) = workspace.armed.writers.iter_mut().find(|writer| writer.call == call)
        {
            writer.is_job = true;
        }
    }

    /// Ends the guard against one command, which has been checked for the last time.
    pub fn disarm(&self, key: &str, call: CallId) {
        if let Some(workspace) = self.workspaces.lock().get_mut(key) {
            workspace.armed.writers.retain(|writer| writer.call != call);
            workspace.write_marker();
        }
    }

    pub fn beat(&self, key: &str) {
        self.workspaces.lock().get(key).inspect(|workspace| workspace.marker.beat());
        self.renew_lease(key);
    }

    /// Syncs the guard's state, unless its lease still stands for that.
    pub fn renew_lease(&self, key: &str) {
        let Some(path) = self.file(key, "lease") else { return };
        // Other workspaces must not wait for the disk, so the lock is given up first.
        let Some(bytes) = self.workspaces.lock().get_mut(key).and_then(GuardedWorkspace::due_lease) else {
            return;
        };
        if let Err(error) = lease::write(&path, &bytes) {
            tracing::warn!("cannot write {}, which is needed after a power cut: {error}", path.display());
        }
    }

    /// Removes the lease if no command runs. After a restart, the user's own changes would be held against it.
    pub fn end_lease(&self, key: &str) {
        if let Some(workspace) = self.workspaces.lock().get_mut(key)
            && workspace.armed.writers.is_empty()
            && workspace.lease.take().is_some()
            && let Some(path) = self.file(key, "lease")
        {
            let _ = std::fs::remove_file(path);
        }
    }

    pub fn forget(&self, key: &str) {
        self.end_lease(key);
        self.workspaces.lock().remove(key);
    }

    /// Disables what was planted since the last check, and arms the guard against a new writer. Returns the
    /// paths that it changed, after which the tree has to be scanned and checked again.
    pub fn check(&self, key: &str, check: &Check) -> Vec<PathBuf> {
        if check.new_writer.is_none() && !self.is_armed(key) {
            return Vec::new();
        }
        let landmarks = check.tree.landmarks();
        let mut workspaces = self.workspaces.lock();
        let workspace = workspaces.entry(key.to_owned()).or_insert_with(|| {
            let mut workspace =
                self.guard(key, ArmedGuard { root: check.tree.git.root.clone(), ..ArmedGuard::default() });
            // What no command can write may still be copied, as by `git worktree add`.
            let mut search = Search { can_write: &|_| true, unlistable: Vec::new() };
            let mut places = search.places(&landmarks.guarded);
            places.known.extend(places.linked());
            for (path, kind) in search.files(&places.known) {
                workspace
                    .trusted
                    .extend(Recorded::read(&path, kind, None, &mut 0).map(|file| file.fingerprint(&path)));
            }
            workspace
        });

        let writers = workspace.armed.writers.clone();
        let can_write =
            |path: &Path| writers.iter().chain(check.new_writer).any(|writer| writer.can_write(path));
        let mut search = Search { can_write: &can_write, unlistable: landmarks.unreadable };
        let places = search.places(&landmarks.guarded);
        let files = search.files(&places.known);
        let opened = workspace.open_sealed(std::mem::take(&mut search.unlistable));
        if !opened.is_empty() {
            return opened;
        }

        let git_dirs = places.git_dirs().filter(|dir| can_write(dir)).map(Path::to_owned).collect();
        let is_commands = |dir: &Path| writers.iter().any(|writer| !writer.is_job && writer.can_write(dir));
        workspace.repositories.update(check.tree.path(), git_dirs, is_commands);

        let threads: Vec<String> = writers.iter().filter_map(|writer| writer.thread.clone()).collect();
        let verdicts = workspace.judge_all(check, &mut search, &places, files);
        workspace.write_marker();
        for (path, planted, left) in &verdicts.disabled {
            workspaces.values_mut().for_each(|other| other.accept_repair(path, planted, left));
        }
        drop(workspaces);
        for message in
            verdicts.shelf.and_then(Shelf::finish).into_iter().chain(skills_notice(&verdicts.skills))
        {
            (self.notify)(GuardNotice { threads: threads.clone(), message });
        }
        verdicts.disabled.into_iter().map(|(path, ..)| path).collect()
    }
}

impl ArmedGuard {
    fn file(&self, path: &Path) -> Result<usize, usize> {
        self.files.binary_search_by(|(known, _)| known.0.as_path().cmp(path))
    }

    fn can_write(&self, path: &Path) -> bool {
        self.writers.iter().any(|writer| writer.can_write(path))
    }

    fn can_stage(&self, git_dir: &Path) -> bool {
        self.writers.iter().any(|writer| writer.has_git_grant) || self.can_write(&git_dir.join("index"))
    }
}

impl GuardedWorkspace {
    fn write_marker(&mut self) {
        self.marker.set((!self.armed.writers.is_empty()).then_some(&self.armed));
    }

    /// Takes a new lease if one is needed, and returns what to write.
    fn due_lease(&mut self) -> Option<Vec<u8>> {
        let is_wanted = self.armed.writers.iter().any(|writer| writer.takes_lease);
        if !is_wanted || self.lease.as_ref().is_some_and(|lease| lease.stands_for(&self.armed)) {
            return None;
        }
        self.lease = Some(self.armed.new_lease());
        serde_json::to_vec(&self.lease).ok()
    }

    /// Undoes each `chmod` by which a command may have hidden what it planted, and returns those folders.
    fn open_sealed(&mut self, unlistable: Vec<PathBuf>) -> Vec<PathBuf> {
        let armed = &mut self.armed;
        if armed.writers.is_empty() {
            armed.sealed = unlistable.into_iter().map(StoredPath).collect();
            return Vec::new();
        }
        let new = unlistable.iter().filter(|folder| !armed.sealed.iter().any(|known| known.0 == **folder));
        // A folder that can be listed and not entered shows as folders in it that are unreadable.
        let folders = new.flat_map(|folder| folder.parent().into_iter().chain([folder.as_path()]));
        folders
            .filter(|folder| armed.can_write(folder) && set_aside::open_to_owner(folder))
            .map(Path::to_owned)
            .collect()
    }

    /// An overlapping workspace may have recorded a planted file as the user's, and must not put it back.
    fn accept_repair(&mut self, path: &Path, planted: &blake3::Hash, left: &Option<Recorded>) {
        self.trusted.remove(planted);
        match (self.armed.file(path), left) {
            (Ok(at), Some(left)) => self.armed.files[at].1 = left.clone(),
            (Ok(at), None) => drop(self.armed.files.remove(at)),
            (Err(_), _) => return,
        }
        self.write_marker();
    }
}

fn skills_notice(skills: &[PathBuf]) -> Option<String> {
    let names = list(skills.iter().map(|path| format!("{path:?}")).collect());
    (!skills.is_empty()).then(|| {
        format!("While sandboxed commands ran, skills were written, which the model may follow: {names}. They stay, so read them.")
    })
}

fn list(mut items: Vec<String>) -> String {
    if items.len() > NAMED_IN_A_NOTICE {
        let more = items.split_off(NAMED_IN_A_NOTICE).len();
        items.push(format!("and {more} more"));
    }
    items.join(", ")
}
