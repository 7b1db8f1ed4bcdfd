//! Workspaces on real folders, with a real store.

mod attribution;
mod coverage;
mod git;
mod guard;
mod lifetime;
mod random;
mod reverting;
mod search;
mod watching;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use threadkeep_sandbox::{Mode, PolicySpec};
use threadkeep_store::{Append, Store};

use crate::checkpoint::{ChangeSet, Checkpoints, ConflictKind, Limits, Reason, RevertPlan, Selection};
use crate::{Command, Options, RunningCommand, Scope, TurnChanges, Workspaces, disk};

const THREAD: &str = "thread";
const OTHER: &str = "other";
/// The numbers of watches with which a workspace is watched, watched in part, and scanned.
const WATCH_LIMITS: [usize; 3] = [usize::MAX, 2, 0];

/// A user's home with a workspace, `work`, and a store in it.
struct World {
    dir: tempfile::TempDir,
    work: PathBuf,
    store: Store,
    undo: Checkpoints,
    options: Options,
    workspaces: Workspaces,
    scope: Scope,
    notices: Arc<Mutex<Vec<String>>>,
}

impl World {
    /// `script` makes the workspace's first files.
    fn new(script: &str) -> Self {
        Self::with(Limits::default(), usize::MAX, script)
    }

    fn with(limits: Limits, max_watches: usize, script: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let home = dir.path().canonicalize().unwrap();
        let work = home.join("work");
        fs::create_dir(&work).unwrap();
        let store = Store::open(home.join("store.db")).unwrap();
        let (undo, notices) = (Checkpoints::new(store.clone(), limits), Arc::<Mutex<Vec<_>>>::default());
        let told = notices.clone();
        let options = Options {
            folder: Some(home.join("workspaces")),
            user_home: None,
            max_watches,
            notify: Arc::new(move |notice| told.lock().push(notice.message)),
        };
        let workspaces = Workspaces::new(undo.clone(), options.clone());
        let world =
            Self { scope: Scope::new(spec(&work)), dir, work, store, undo, options, workspaces, notices };
        for thread in [THREAD, OTHER] {
            world.append(Append { thread: thread.into(), entries: vec![vec![]], ..Append::default() });
        }
        world.sh(script);
        world
    }

    fn append(&self, append: Append) {
        block_on(self.store.append(append)).unwrap();
    }

    /// Forgets all that is in memory, as a kill does. The old owners may live on, so the new ones get a
    /// copy of their files.
    fn restart(&mut self) {
        let old = self.options.folder.clone().unwrap();
        let new = PathBuf::from(format!("{}+", old.display()));
        fs::create_dir(&new).unwrap();
        for file in fs::read_dir(old).into_iter().flatten().flatten() {
            fs::copy(file.path(), new.join(file.file_name())).unwrap();
        }
        self.options.folder = Some(new);
        self.workspaces = Workspaces::new(self.undo.clone(), self.options.clone());
    }

    /// Restarts while `command` runs, in a way that its changes until now lie before the crash and any that
    /// follow lie after it.
    fn crash(&mut self, command: RunningCommand) {
        std::mem::forget(command);
        self.restart();
        let died =
            SystemTime::UNIX_EPOCH + Duration::from_nanos(next_tick() as u64 - 1) - crate::marker::SLACK;
        for file in fs::read_dir(self.options.folder.as_ref().unwrap()).unwrap().flatten() {
            fs::File::open(file.path()).unwrap().set_modified(died).unwrap();
        }
    }

    fn resume(&self, turn: &TurnChanges) -> TurnChanges {
        block_on(self.workspaces.resume_turn(turn.thread(), turn.id(), &self.scope, SystemTime::now()))
            .unwrap()
    }

    /// Runs git without the settings of whoever runs the tests.
    fn sh(&self, script: &str) {
        let mut sh = std::process::Command::new("sh");
        sh.args(["-ec", &format!("umask 022; {script}")]).current_dir(&self.work);
        sh.env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env_remove("GIT_DIR")
            .env_remove("GIT_INDEX_FILE");
        for role in ["AUTHOR", "COMMITTER"] {
            sh.env(format!("GIT_{role}_NAME"), "n").env(format!("GIT_{role}_EMAIL"), "e");
        }
        assert!(sh.status().unwrap().success(), "{script}");
    }

    fn new_turn(&self, thread: &str) -> TurnChanges {
        TurnChanges::new(self.undo.clone(), thread, &self.work)
    }

    fn begin(&self, turn: &TurnChanges) -> RunningCommand {
        let command = Command {
            thread: Some(turn.thread()),
            scope: &self.scope,
            turn: Some(turn),
            confinement: None,
            covers_repository: true,
        };
        block_on(self.workspaces.begin(command)).unwrap()
    }

    fn command(&self, turn: &TurnChanges, script: &str) {
        let command = self.begin(turn);
        self.sh(script);
        block_on(command.end());
    }

    /// `script` stands in for a patch that names `paths`.
    fn patch(&self, turn: &TurnChanges, paths: &[&str], script: &str) {
        let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
        block_on(self.workspaces.patching(turn, &self.scope, &paths, async { self.sh(script) }));
    }

    fn finish(&self, turn: &TurnChanges) -> ChangeSet {
        let changes = block_on(self.workspaces.finish_turn(turn)).unwrap().changes;
        serde_json::from_str(&serde_json::to_string(&changes).unwrap()).unwrap()
    }

    /// A turn of one command.
    fn turn(&self, script: &str) -> ChangeSet {
        let turn = self.new_turn(THREAD);
        self.command(&turn, script);
        self.finish(&turn)
    }

    fn plan(&self, sets: &[&ChangeSet]) -> RevertPlan {
        self.plan_of(sets, &Selection::default())
    }

    fn plan_of(&self, sets: &[&ChangeSet], selection: &Selection) -> RevertPlan {
        self.undo.plan_revert(&Vec::from_iter(sets.iter().copied().cloned()), &self.scope, selection).unwrap()
    }

    fn apply(&self, plan: RevertPlan) -> ChangeSet {
        let staged = self.undo.stage(plan, THREAD).unwrap();
        let (changes, paths) = (staged.changes.clone(), staged.paths());
        assert_eq!(block_on(self.workspaces.writing(&paths, async { self.undo.apply(staged) })).unwrap(), []);
        changes
    }

    fn revert(&self, sets: &[&ChangeSet]) -> ChangeSet {
        self.apply(self.plan(sets))
    }

    fn conflicts(&self, set: &ChangeSet) -> Vec<(String, ConflictKind)> {
        self.plan(&[set])
            .conflicts
            .into_iter()
            .map(|conflict| (self.name(&conflict.path), conflict.kind))
            .collect()
    }

    fn name(&self, path: &Path) -> String {
        path.strip_prefix(&self.work).unwrap_or(path).display().to_string()
    }

    fn changed(&self, set: &ChangeSet) -> Vec<String> {
        self.plan(&[set]).files.iter().map(|file| self.name(&file.path)).collect()
    }

    fn skipped(&self, set: &ChangeSet) -> Vec<(String, Reason)> {
        self.plan(&[set]).skipped.iter().map(|skipped| (self.name(&skipped.path), skipped.reason)).collect()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.work.join(name)).unwrap_or_else(|_| "absent".into())
    }

    /// Every path in the workspace with its type, mode and bytes.
    fn state(&self) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        let (mut state, mut todo) = (BTreeMap::new(), vec![self.work.clone()]);
        while let Some(path) = todo.pop() {
            let metadata = path.symlink_metadata().unwrap();
            let mut bytes = Vec::new();
            if metadata.is_dir() {
                todo.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            } else if metadata.is_symlink() {
                bytes = fs::read_link(&path).unwrap().into_os_string().into_vec();
            } else if metadata.is_file() {
                bytes = fs::read(&path).unwrap();
            }
            state.insert(path, (metadata.mode(), bytes));
        }
        state
    }

    fn has_stored(&self, text: &str) -> bool {
        self.store.blob(&blake3::hash(text.as_bytes()).to_hex()).unwrap().is_some()
    }
}

fn spec(work: &Path) -> PolicySpec {
    let home = work.parent().unwrap();
    PolicySpec {
        mode: Mode::FullAccess,
        cwd: work.into(),
        user_home: Some(home.into()),
        agent_home: home.join(".threadkeep"),
        ..PolicySpec::default()
    }
}

/// Waits until the clock of file systems has passed the time of every change so far, and returns it.
fn next_tick() -> i64 {
    let now = disk::to_ns(SystemTime::now());
    while disk::now_ns() <= now {
        std::thread::sleep(Duration::from_millis(1));
    }
    disk::now_ns()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
    });
    RUNTIME.block_on(future)
}
