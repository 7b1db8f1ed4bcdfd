//! Checkpoints on real folders and a real store.

mod coverage;
mod lifetime;
mod random;
mod reverting;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use threadkeep_sandbox::{Mode, PolicySpec};
use threadkeep_store::{Append, Store};

use super::{ChangeSet, Checkpoint, Checkpoints, Limits, Reason, RevertPlan, Scope};

const THREAD: &str = "thread";

/// A user's home with a workspace, `work`, and a store in it.
struct World {
    dir: tempfile::TempDir,
    work: PathBuf,
    store: Store,
    undo: Checkpoints,
    scope: Scope,
}

impl World {
    /// `script` makes the workspace's first files.
    fn new(script: &str) -> Self {
        Self::with(Limits::default(), script)
    }

    fn with(limits: Limits, script: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let work = dir.path().canonicalize().unwrap().join("work");
        fs::create_dir(&work).unwrap();
        let store = Store::open(dir.path().join("store.db")).unwrap();
        let undo = Checkpoints::new(store.clone(), limits);
        let world = Self { scope: scope(spec(&work)), dir, work, store, undo };
        world.append(Append { thread: THREAD.into(), entries: vec![vec![]], ..Append::default() });
        world.sh(script);
        world
    }

    fn append(&self, append: Append) {
        block_on(self.store.append(append)).unwrap();
    }

    /// Forgets all that is in memory, as a kill does.
    fn restart(&mut self) {
        self.store = Store::open(self.dir.path().join("store.db")).unwrap();
        self.undo = Checkpoints::new(self.store.clone(), self.undo.limits);
    }

    fn sh(&self, script: &str) {
        let mut sh = Command::new("sh");
        sh.args(["-ec", &format!("umask 022; {script}")]).current_dir(&self.work);
        assert!(sh.status().unwrap().success(), "{script}");
    }

    fn begin(&self) -> Checkpoint {
        let checkpoint = self.undo.take(&self.scope, THREAD).unwrap();
        self.undo.persist(&checkpoint).unwrap();
        checkpoint
    }

    fn end(&self, checkpoint: Checkpoint) -> ChangeSet {
        let changes = self.undo.changes(&checkpoint).unwrap();
        self.undo.release(checkpoint).unwrap();
        serde_json::from_str(&serde_json::to_string(&changes).unwrap()).unwrap()
    }

    fn turn(&self, script: &str) -> ChangeSet {
        let checkpoint = self.begin();
        self.sh(script);
        self.end(checkpoint)
    }

    fn plan(&self, sets: &[&ChangeSet]) -> RevertPlan {
        self.undo.plan_revert(&Vec::from_iter(sets.iter().copied().cloned()), &self.scope).unwrap()
    }

    fn revert(&self, sets: &[&ChangeSet]) -> ChangeSet {
        self.undo.apply(self.undo.stage(self.plan(sets), THREAD).unwrap()).unwrap()
    }

    fn name(&self, path: &Path) -> String {
        path.strip_prefix(&self.work).unwrap_or(path).display().to_string()
    }

    fn changed(&self, set: &ChangeSet) -> Vec<String> {
        self.undo.files(set).unwrap().iter().map(|file| self.name(&file.path)).collect()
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

/// Without the global ignore file of whoever runs the tests.
fn scope(spec: PolicySpec) -> Scope {
    Scope { global_ignores: None, ..Scope::new(spec) }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
