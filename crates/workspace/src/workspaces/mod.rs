//! Finds the owner of each root, and tells the owners when calls begin and end.
//!
//! Nothing here blocks. A method that waits does so for an owner's thread or for a short piece of work on
//! the blocking pool, and holds no lock meanwhile.

mod recovery;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use threadkeep_sandbox::blocking;
use threadkeep_store::Store;
use tokio::sync::OnceCell;

use crate::calls::{Call, CallId, Calls, Command, OpenQuestion, RunningCommand, Stage};
use crate::checkpoint::{Checkpoints, FinishedTurn, Limits, Result, TurnChanges, paths_of_patch};
use crate::guard::{HookGuard, Notify, PutBackError, SetAside, Writer};
use crate::owner::{NewCall, Owner, Progress, Workspace};
use crate::scope::{Root, Scope};

/// Owners that no thread uses are kept for a while, for the next search or thread.
const MAX_UNUSED_OWNERS: usize = 8;

/// How [`Workspaces`] meets the world around it.
#[derive(Clone)]
pub struct Options {
    /// Holds manifests and recovery markers. Without one, nothing outlives this process.
    pub folder: Option<PathBuf>,
    /// Holds the user's own git settings and ignore file.
    pub user_home: Option<PathBuf>,
    /// For one workspace. Folders past it, or past half of the system's limit, are scanned instead.
    pub max_watches: usize,
    pub notify: Notify,
}

impl Options {
    pub fn new(folder: Option<PathBuf>, notify: Notify) -> Self {
        Self { folder, user_home: std::env::home_dir(), max_watches: usize::MAX, notify }
    }
}

/// The workspaces of one daemon. Clones are the same.
#[derive(Clone)]
pub struct Workspaces(Arc<Registry>);

struct Registry {
    context: Arc<Context>,
    owners: Mutex<HashMap<String, Registered>>,
    recovered: OnceCell<()>,
}

struct Registered {
    owner: Arc<Owner>,
    /// Those that have used it and are still in memory.
    threads: HashSet<String>,
}

impl Registered {
    fn is_unused(&self) -> bool {
        self.threads.is_empty() && Arc::strong_count(&self.owner) == 1
    }
}

/// What all owners share.
pub(crate) struct Context {
    pub checkpoints: Checkpoints,
    pub options: Options,
    pub calls: Mutex<Calls>,
    pub guard: HookGuard,
}

impl Context {
    pub fn file(&self, key: &str, extension: &str) -> Option<PathBuf> {
        Some(self.options.folder.as_ref()?.join(format!("{key}.{extension}")))
    }

    /// The keys and paths of the files with this extension.
    fn files(&self, extension: &str) -> Vec<(String, PathBuf)> {
        let files = self.options.folder.iter().flat_map(fs::read_dir).flatten().flatten();
        let key = |path: &Path| {
            Some(path.file_name()?.to_str()?.strip_suffix(extension)?.strip_suffix('.')?.to_owned())
        };
        files.filter_map(|file| Some((key(&file.path())?, file.path()))).collect()
    }

    fn remove_unused_manifests(&self) {
        for (key, path) in self.files("tree") {
            if !self.checkpoints.store.has_workspace(&key).unwrap_or(true) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// While this lives, changes to some paths are the daemon's own, and no running command's.
struct Claim<'a>(&'a Context, CallId);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.calls.lock().release(self.1);
    }
}

impl Workspaces {
    pub fn new(checkpoints: Checkpoints, options: Options) -> Self {
        let guard = HookGuard::new(options.folder.clone(), options.notify.clone());
        Self(Arc::new(Registry {
            context: Arc::new(Context { checkpoints, options, calls: Mutex::default(), guard }),
            owners: Mutex::default(),
            recovered: OnceCell::new(),
        }))
    }

    /// For a process that guards one command and keeps no checkpoints. It takes no watches.
    pub fn only_guarding(notify: Notify) -> Result<Self> {
        let checkpoints = Checkpoints::new(Store::in_memory()?, Limits::default());
        Ok(Self::new(checkpoints, Options { max_watches: 0, ..Options::new(None, notify) }))
    }

    pub fn checkpoints(&self) -> &Checkpoints {
        &self.0.context.checkpoints
    }

    fn calls(&self) -> parking_lot::MutexGuard<'_, Calls> {
        self.0.context.calls.lock()
    }

    fn owner(&self, root: Root, thread: Option<&str>) -> std::io::Result<Arc<Owner>> {
        let (key, mut owners) = (root.key(), self.0.owners.lock());
        if !owners.contains_key(&key)
            && owners.values().filter(|known| known.is_unused()).count() >= MAX_UNUSED_OWNERS
        {
            owners.retain(|_, known| !known.is_unused());
        }
        let registered = match owners.entry(key.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let registry = Arc::downgrade(&self.0);
                let retire = move || {
                    if let Some(registry) = registry.upgrade() {
                        registry
                            .owners
                            .lock()
                            .retain(|known, registered| *known != key || !registered.is_unused());
                    }
                };
                let owner = Arc::new(Owner::start(root, self.0.context.clone(), retire)?);
                vacant.insert(Registered { owner, threads: HashSet::new() })
            }
        };
        registered.threads.extend(thread.map(str::to_owned));
        Ok(registered.owner.clone())
    }

    /// Any owner of all of a real path knows the names that a search needs.
    pub(crate) fn owner_for_search(&self, path: PathBuf) -> std::io::Result<Arc<Owner>> {
        let known = self
            .0
            .owners
            .lock()
            .values()
            .find(|known| known.owner.root.path == path && !known.owner.root.is_partial)
            .map(|known| known.owner.clone());
        known.map_or_else(|| self.owner(Root::open(path), None), Ok)
    }

    /// Starts to learn a scope's names, so that a command need not wait for that. Nothing is written.
    pub fn prepare(&self, scope: &Scope, thread: &str) {
        // Recovery has to see the workspace as the daemon that died left it.
        if self.0.recovered.initialized() {
            let owners = scope.roots().into_iter().filter_map(|root| self.owner(root, Some(thread)).ok());
            owners.for_each(|owner| owner.tell(Workspace::prepare));
        }
    }

    /// What [`Self::begin`] is waiting for.
    pub fn progress(&self, scope: &Scope) -> Progress {
        let roots = scope.roots().into_iter().chain(scope.rest_of_repository());
        let (mut progress, owners) = (Progress::default(), self.0.owners.lock());
        let known = roots.filter_map(|root| owners.get(&root.key()));
        known.for_each(|known| known.owner.add_progress(&mut progress));
        progress
    }

    /// Returns once the command may start. It must not start after an error, since it would not be guarded.
    pub async fn begin(&self, command: Command<'_>) -> std::io::Result<RunningCommand> {
        self.recover().await;
        let mut roots = command.scope.roots();
        // A command may have been granted folders besides those of its thread.
        let granted = command.confinement.map(Root::all_of).unwrap_or_default();
        let granted: Vec<_> = granted
            .into_iter()
            .filter(|extra| !roots.iter().any(|root| extra.path.starts_with(&root.path)))
            .collect();
        roots.extend(granted);
        if command.covers_repository && command.turn.is_some() {
            roots.extend(command.scope.rest_of_repository());
        }
        let paths: Vec<_> = roots.iter().map(|root| root.path.clone()).collect();
        let owners =
            roots.into_iter().map(|root| self.owner(root, command.thread)).collect::<Result<Vec<_>, _>>()?;

        let id = self.calls().next_id();
        let call = Call {
            thread: command.thread.map(str::to_owned),
            owners: owners.clone(),
            stage: Stage::Starting,
        };
        self.calls().commands.insert(id, call);
        let mut running = RunningCommand { workspaces: self.clone(), id, protected: Vec::new() };
        // What the user changes in one root while another is being copied is not the command's.
        if let (Some(turn), [_, _, ..]) = (command.turn, &owners[..]) {
            let baseline = |owner: &Arc<Owner>| {
                let turn = turn.clone();
                owner.ask(move |workspace, is_cancelled| workspace.take_baseline(&turn, is_cancelled))
            };
            all(owners.iter().map(baseline).collect()).await;
        }
        self.check_busy(&paths, &owners).await;
        let writer = Writer::new(id, &command);
        let begin = |owner: &Arc<Owner>| {
            let call = NewCall { id, turn: command.turn.cloned(), writer: writer.clone() };
            owner.ask(move |workspace, is_cancelled| {
                workspace.begin(call, is_cancelled);
                workspace.protected_repositories()
            })
        };
        let answers: Vec<_> = owners.iter().map(begin).collect();
        for answer in answers {
            let Some(protected) = answer.await else {
                return Err(std::io::Error::other(
                    "the workspace could not be scanned; see the daemon's log",
                ));
            };
            running.protected.extend(protected);
        }
        self.set_stage(id, Stage::Running);
        Ok(running)
    }

    fn set_stage(&self, id: CallId, stage: Stage) {
        if let Some(call) = self.calls().commands.get_mut(&id) {
            call.stage = stage;
        }
    }

    /// Runs `job` in each owner of a call, at a sync point of every owner that overlaps them.
    async fn at_boundary(&self, id: CallId, job: fn(&mut Workspace, CallId)) {
        let Some(owners) = self.calls().commands.get(&id).map(|call| call.owners.clone()) else { return };
        let answers: Vec<_> =
            owners.iter().map(|owner| owner.ask(move |workspace, _| job(workspace, id))).collect();
        all(answers).await;
        self.check_busy(&Vec::from_iter(owners.iter().map(|owner| owner.root.path.clone())), &owners).await;
    }

    pub(crate) async fn send_to_background(&self, id: CallId) {
        self.at_boundary(id, Workspace::send_to_background).await;
        self.set_stage(id, Stage::Background);
    }

    pub(crate) async fn end(&self, id: CallId) {
        self.at_boundary(id, Workspace::end).await;
        self.calls().commands.remove(&id);
    }

    pub(crate) fn end_without_waiting(&self, id: CallId) {
        let call = self.calls().commands.remove(&id);
        call.iter()
            .flat_map(|call| &call.owners)
            .for_each(|owner| owner.tell(move |workspace| workspace.end(id)));
    }

    /// Says that a command of `thread` which is running has to wait for an answer.
    pub async fn open_question(&self, thread: &str) -> OpenQuestion {
        let mut calls = Vec::new();
        for (id, call) in
            self.calls().commands.iter().filter(|(_, call)| call.thread.as_deref() == Some(thread))
        {
            calls.extend(call.owners.iter().map(|owner| (*id, owner.clone())));
        }
        OpenQuestion::ask(calls).await
    }

    /// Ends all of a thread's commands, whose processes have exited.
    pub async fn end_commands(&self, thread: &str) {
        let is_theirs =
            |(id, call): (&CallId, &Call)| (call.thread.as_deref() == Some(thread)).then_some(*id);
        let ids: Vec<_> = self.calls().commands.iter().filter_map(is_theirs).collect();
        for id in ids {
            self.end(id).await;
        }
    }

    /// Has the guard act on what running commands and jobs have planted around these real paths. Call it
    /// before anything runs there outside the sandbox that does not go through [`Self::begin`].
    pub async fn check(&self, paths: &[PathBuf]) {
        self.recover().await;
        self.check_busy(paths, &[]).await;
    }

    async fn check_busy(&self, paths: &[PathBuf], except: &[Arc<Owner>]) {
        let mut owners = self.calls().busy_owners(paths);
        owners.retain(|owner| !except.iter().any(|other| Arc::ptr_eq(owner, other)));
        all(owners.iter().map(|owner| owner.ask(|workspace, _| workspace.check())).collect()).await;
    }

    /// Runs `write`, which changes these real paths and no others. No running command is taken to have
    /// changed them, and the guard accepts what they hold afterwards.
    pub async fn writing<T>(&self, paths: &[PathBuf], write: impl Future<Output = T>) -> T {
        self.check(paths).await;
        let _claim = Claim(&self.0.context, self.calls().claim(paths));
        let outcome = write.await;
        self.check_busy(paths, &[]).await;
        outcome
    }

    /// Runs `apply`, which changes `paths`, and gives `turn` exactly what it changed. A relative path starts
    /// at the scope's directory. This needs no baseline, so it waits for none of its own.
    pub async fn patching<T>(
        &self,
        turn: &TurnChanges,
        scope: &Scope,
        paths: &[PathBuf],
        apply: impl Future<Output = T>,
    ) -> T {
        let (cwd, named) = (scope.cwd().to_owned(), paths.to_vec());
        let paths: Arc<[PathBuf]> = blocking(move || paths_of_patch(&cwd, &named)).await.into();
        let (begin, end) = ((turn.clone(), scope.clone(), paths.clone()), (turn.clone(), paths.clone()));
        let record = async move {
            let (turn, scope, paths) = begin;
            blocking(move || turn.begin_patch(&scope, &paths)).await;
            let outcome = apply.await;
            let (turn, paths) = end;
            blocking(move || turn.end_patch(&paths)).await;
            outcome
        };
        self.writing(&paths, Box::pin(record)).await
    }

    /// Ends a turn whose calls have returned, and prunes to the budgets in the background.
    pub async fn finish_turn(&self, turn: &TurnChanges) -> Result<FinishedTurn> {
        let is_theirs = |call: &&Call| call.thread.as_deref() == Some(turn.thread());
        let roots = |call: &Call| Vec::from_iter(call.owners.iter().map(|owner| owner.root.path.clone()));
        let with_jobs: Vec<_> = self.calls().commands.values().filter(is_theirs).flat_map(roots).collect();
        self.check_busy(&with_jobs, &[]).await;
        let (checkpoints, turn) = (turn.checkpoints().clone(), turn.clone());
        let finished = blocking(move || turn.finish()).await?;
        if finished.stored_bytes > 0 && checkpoints.is_pruning_due(finished.stored_bytes) {
            let workspaces = self.clone();
            tokio::task::spawn_blocking(move || workspaces.prune(&checkpoints));
        }
        Ok(finished)
    }

    pub(crate) fn prune(&self, Checkpoints { store, limits, .. }: &Checkpoints) {
        let in_use = self.0.owners.lock().keys().cloned().collect();
        if let Err(error) = store.prune(limits.history_bytes, limits.workspace_bytes, in_use) {
            tracing::warn!("cannot prune checkpoints: {error}");
        }
        self.0.context.remove_unused_manifests();
        store.keep_ballast();
    }

    /// Says that a thread has left memory. An owner ends some time after its last thread has.
    pub fn forget(&self, thread: &str) {
        for registered in self.0.owners.lock().values_mut() {
            if registered.threads.remove(thread) && registered.threads.is_empty() {
                // Any job starts its idle time anew.
                registered.owner.tell(|_| {});
            }
        }
    }

    /// Says that the daemon is about to exit, and has ended its commands.
    pub async fn close(&self) {
        let keys: Vec<String> = self.0.owners.lock().keys().cloned().collect();
        let context = self.0.context.clone();
        blocking(move || keys.iter().for_each(|key| context.guard.end_lease(key))).await;
    }

    /// Removes what is left of the workspaces whose last thread the store has deleted.
    pub async fn remove_deleted(&self) {
        let context = self.0.context.clone();
        blocking(move || context.remove_unused_manifests()).await;
    }

    /// Puts back what the guard has set aside in `home`, and has it take the files for the user's.
    pub async fn put_back(&self, home: &Path, batch: SetAside) -> Result<(), PutBackError> {
        let (home, paths) =
            (home.to_owned(), Vec::from_iter(batch.files.iter().map(|file| file.path.clone())));
        self.writing(&paths, blocking(move || batch.put_back(&home))).await
    }
}

/// Waits for jobs that are already queued. Returns whether none of them panicked.
async fn all(answers: Vec<impl Future<Output = Option<()>>>) -> bool {
    let mut is_well = true;
    for answer in answers {
        is_well &= answer.await.is_some();
    }
    is_well
}
