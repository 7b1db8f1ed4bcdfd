//! Disables what a confined command plants for git or an agent to run later, outside the sandbox.
//!
//! A mount protects only a path that exists, and Landlock alone protects nothing inside a writable
//! folder. So such files are recorded when a confined command starts, and compared at each sync point until
//! the last one ends. A file that changed where none of them could write is the user's.

mod lease;
mod places;
mod record;
mod repositories;
mod set_aside;
mod steps;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use threadkeep_sandbox::{Mode, Planted, within};

pub use set_aside::{PutBackError, SetAside, SetAsideFile};

use self::places::{Places, Search};
use self::record::{Contents, Recorded};
use self::repositories::Repositories;
use self::set_aside::Shelf;
use crate::calls::{CallId, Command};
use crate::disk;
use crate::marker::RecoveryMarker;
use crate::scope::{Root, StoredPath};
use crate::tree::Tree;

const NAMED_IN_A_NOTICE: usize = 10;
const MAX_TRUSTED: usize = 100_000;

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

/// A confined command that may write, for as long as any of its processes runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Writer {
    call: CallId,
    thread: Option<String>,
    agent_home: StoredPath,
    /// Whether it can write below each path, outermost first.
    rules: Vec<(StoredPath, bool)>,
    /// It may stage files, although the rules keep it from writing a repository.
    has_git_grant: bool,
    /// Places that only links, settings and grants lead to.
    linked: Vec<(StoredPath, Guarded)>,
    /// A thread that keeps no checkpoints may be ephemeral, and then leaves nothing in the home.
    #[serde(skip)]
    takes_lease: bool,
    /// Its call has returned, so the user is as likely to be changing files.
    #[serde(skip)]
    is_job: bool,
}

impl Writer {
    /// `None` for a command that cannot write, or is not confined.
    pub fn new(call: CallId, command: &Command) -> Option<Self> {
        let policy = command.confinement?;
        let kind = |planted: &Planted| match planted {
            Planted::GitHook => Guarded::GitHook,
            Planted::GitSetting => Guarded::GitSetting,
            Planted::Skill => Guarded::Skill,
        };
        let has_git_grant = policy.granted_git_dirs().next().is_some();
        if policy.mode() == Mode::FullAccess || (policy.writable_roots().is_empty() && !has_git_grant) {
            return None;
        }
        let mut rules: Vec<_> =
            policy.enforced_rules().into_iter().map(|(path, can)| (StoredPath(path), can)).collect();
        let mut linked: Vec<_> = policy
            .linked_places()
            .iter()
            .map(|(path, what)| (StoredPath(path.clone()), kind(what)))
            .collect();
        // Of all that can name a program in a git directory, its grant leaves only these writable.
        for path in policy.granted_git_dirs().flat_map(|dir| steps::FILES.map(|name| dir.join(name))) {
            rules.push((StoredPath(path.clone()), true));
            linked.push((StoredPath(path), Guarded::GitStep));
        }
        Some(Self {
            call,
            thread: command.thread.map(str::to_owned),
            agent_home: StoredPath(policy.agent_home().to_owned()),
            rules,
            has_git_grant,
            linked,
            takes_lease: command.turn.is_some() || command.thread.is_none(),
            is_job: false,
        })
    }

    fn can_write(&self, path: &Path) -> bool {
        self.rules.iter().rfind(|(rule, _)| within(path, &rule.0)).is_some_and(|(_, can)| *can)
    }

    fn linked(&self) -> impl Iterator<Item = (PathBuf, Guarded)> {
        self.linked.iter().map(|(path, kind)| (path.0.clone(), *kind))
    }
}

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

/// What one check has decided.
#[derive(Default)]
struct Verdicts {
    files: BTreeMap<PathBuf, Recorded>,
    /// Each with the fingerprint of what was planted, and what is there now.
    disabled: Vec<(PathBuf, blake3::Hash, Option<Recorded>)>,
    skills: Vec<PathBuf>,
    shelf: Option<Shelf>,
    recorded_bytes: u64,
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

    fn judge_all(
        &mut self,
        check: &Check,
        search: &mut Search,
        places: &Places,
        files: BTreeMap<PathBuf, Guarded>,
    ) -> Verdicts {
        let mut verdicts = Verdicts::default();
        self.judge_each(check, files, &mut verdicts);
        // Only now do the settings lead to no more than the user has put there.
        let mut linked: BTreeMap<_, _> = places.linked().into_iter().collect();
        linked.extend(self.armed.writers.iter().flat_map(Writer::linked));
        let mut judged = linked.clone();
        judged.extend(self.armed.linked.iter().map(|(path, kind)| (path.0.clone(), *kind)));
        self.judge_each(check, search.files(&judged), &mut verdicts);

        if self.armed.writers.is_empty() {
            self.armed.armed_ns = disk::now_ns();
        }
        if let Some(new) =
            check.new_writer.filter(|new| self.armed.writers.iter().all(|writer| writer.call != new.call))
        {
            // A place that the user has linked since the others started was no hook's when they wrote there.
            for (path, kind) in search.files(&new.linked().collect()) {
                if !verdicts.files.contains_key(&path)
                    && let Some(file) = self.read(&path, kind, &mut verdicts)
                {
                    verdicts.files.insert(path, file);
                }
            }
            // With these the next check finds the state as it was, and need not write the marker again.
            linked.extend(new.linked());
            self.armed.writers.push(new.clone());
        }
        self.armed.linked = linked.into_iter().map(|(path, kind)| (StoredPath(path), kind)).collect();
        self.armed.files = std::mem::take(&mut verdicts.files)
            .into_iter()
            .map(|(path, file)| (StoredPath(path), file))
            .collect();
        verdicts
    }

    fn read(&self, path: &Path, kind: Guarded, verdicts: &mut Verdicts) -> Option<Recorded> {
        let old = self.armed.file(path).ok().map(|at| &self.armed.files[at].1);
        Recorded::read(path, kind, old, &mut verdicts.recorded_bytes)
    }

    fn judge_each(&mut self, check: &Check, files: BTreeMap<PathBuf, Guarded>, verdicts: &mut Verdicts) {
        for (path, kind) in files {
            if verdicts.files.contains_key(&path) {
                continue;
            }
            let Some(now) = self.read(&path, kind, verdicts) else { continue };
            let old = self.armed.file(&path).ok().map(|at| &self.armed.files[at].1.contents);
            if old == Some(&now.contents) {
                verdicts.files.insert(path, now);
                continue;
            }
            let wanted = match kind {
                _ if self.is_innocent(check, &path, &now) => Some(now.contents.clone()),
                Guarded::Skill => {
                    verdicts.skills.push(path.clone());
                    Some(now.contents.clone())
                }
                // What a new pointer leads to is among the places.
                Guarded::GitPointer if old.is_none() => Some(now.contents.clone()),
                Guarded::GitSetting => record::without_new_programs(old, &now.contents),
                Guarded::GitStep => steps::without_new_programs(&path, old, &now.contents),
                _ => old.cloned(),
            };
            if wanted.as_ref() == Some(&now.contents) {
                if self.trusted.len() < MAX_TRUSTED {
                    self.trusted.insert(now.fingerprint(&path));
                }
                verdicts.files.insert(path, now);
            } else {
                self.disable(path, now, wanted.as_ref(), verdicts);
            }
        }
    }

    /// Whether a new or changed file is known not to be a confined command's own work.
    fn is_innocent(&self, check: &Check, path: &Path, now: &Recorded) -> bool {
        let armed = &self.armed;
        let was_writable =
            |died_ns| disk::last_change_ns(path).is_some_and(|at| (armed.armed_ns..=died_ns).contains(&at));
        !armed.can_write(path)
            || (check.is_claimed)(path)
            || self.trusted.contains(&now.fingerprint(path))
            || armed.leased_until_ns.or(check.died_ns).is_some_and(|died_ns| !was_writable(died_ns))
            // Where no command can write the index, only the user can have checked the file out.
            || check.tree.staged_in(path).is_some_and(|git_dir| !armed.can_stage(&git_dir))
    }

    fn disable(&self, path: PathBuf, planted: Recorded, wanted: Option<&Contents>, verdicts: &mut Verdicts) {
        let Some(writer) = self.armed.writers.first() else { return };
        // A link may have taken the place of a whole folder.
        let inside = &self.armed.files[self.armed.file(&path).map_or_else(|next| next, |at| at + 1)..];
        let inside = &inside[..inside.partition_point(|(inner, _)| inner.0.starts_with(&path))];
        let shelf = verdicts.shelf.get_or_insert_with(|| Shelf::new(&writer.agent_home.0));
        if !shelf.take(&path, planted.kind, wanted, inside) {
            // It has been reported, and is not reported again.
            verdicts.files.insert(path, planted);
            return;
        }
        let left = if inside.is_empty() { Recorded::read(&path, planted.kind, None, &mut 0) } else { None };
        verdicts.files.extend(inside.iter().map(|(inner, file)| (inner.0.clone(), file.clone())));
        verdicts.files.extend(left.clone().map(|left| (path.clone(), left)));
        verdicts.disabled.push((path.clone(), planted.fingerprint(&path), left));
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
