//! The guard against planted hooks. It is up for as long as a confined command of the thread may run:
//! through a turn, and after it while a background job does.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use threadkeep_protocol::{Home, SandboxPolicy};
use threadkeep_sandbox::{Guard, Mode};
use tokio::sync::{Mutex, RwLock};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::markers::{self, RecoveryMarker};
use super::{ThreadResources, TurnContext};
use crate::connection::Subscribers;
use crate::pools;

/// One thread's guard, armed or not.
pub struct HookGuard {
    subscribers: Arc<Subscribers>,
    /// Holds the guard exactly while it is up. One that outlived it would undo what the user did since.
    file: PathBuf,
    armed: Mutex<Option<Armed>>,
    /// Shared by the confined commands that are running and may write.
    commands: RwLock<()>,
}

struct Armed {
    guard: Arc<Guard>,
    /// The directory and the policy that it is for, unless it is from before a crash.
    covers: Option<(PathBuf, SandboxPolicy)>,
    /// Between turns, the task that waits for the jobs to end.
    waiter: Option<DropGuard>,
}

fn load(file: &Path) -> Option<Guard> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

impl HookGuard {
    /// Takes over the guard of a daemon that died, if it left one.
    pub fn new(home: &Home, thread: &str, subscribers: Arc<Subscribers>) -> Arc<Self> {
        let file = RecoveryMarker::Guard.path(home, thread);
        let armed = load(&file).map(|guard| Armed { guard: Arc::new(guard), covers: None, waiter: None });
        Arc::new(Self { subscribers, file, armed: Mutex::new(armed), commands: RwLock::default() })
    }

    /// Puts back what confined commands have planted, and says so.
    pub async fn check(&self) {
        self.restore(&*self.armed.lock().await).await;
    }

    /// Checks for the last time.
    pub async fn disarm(&self) {
        self.take_down(&mut *self.armed.lock().await).await;
    }

    /// The commands of a daemon that died have gone with it.
    pub async fn disarm_if_inherited(&self) {
        let mut armed = self.armed.lock().await;
        if armed.as_ref().is_none_or(|armed| armed.covers.is_none()) {
            self.restore(&armed.take()).await;
            let _ = fs::remove_file(&self.file);
        }
    }

    async fn restore(&self, armed: &Option<Armed>) {
        let Some(guard) = armed.as_ref().map(|armed| armed.guard.clone()) else { return };
        for restored in pools::WORKSPACES.run(move || guard.restore()).await {
            self.subscribers.warn(&restored.to_string());
        }
    }

    async fn take_down(&self, armed: &mut Option<Armed>) {
        self.restore(armed).await;
        if armed.take().is_some() {
            let _ = fs::remove_file(&self.file);
        }
    }

    async fn save(&self, guard: &Guard) {
        let saved = async { markers::write(self.file.clone(), serde_json::to_vec(guard)?).await };
        if let Err(error) = saved.await {
            self.subscribers.warn(&format!("Git hooks will not be checked if the daemon dies: {error}"));
        }
    }
}

fn has_confined_jobs(resources: &ThreadResources) -> bool {
    resources.jobs.list().iter().any(|job| job.confined)
}

/// Guards the commands that follow.
pub(super) async fn arm(turn: &TurnContext) {
    let hook_guard = &turn.resources.guard;
    let turn_config = turn.turn_config.clone();
    // Those that began under earlier settings need the old guard until they end.
    drop(hook_guard.commands.write().await);
    let mut armed = hook_guard.armed.lock().await;
    let covers = Some((turn_config.settings.cwd.clone(), turn_config.settings.sandbox_in_force()));
    // A new record could take what a running job has just planted for the user's own.
    if let Some(kept) =
        armed.as_mut().filter(|armed| armed.covers == covers && has_confined_jobs(&turn.resources))
    {
        kept.waiter = None;
        return;
    }
    hook_guard.take_down(&mut armed).await;
    if turn_config.policy().mode() != Mode::WorkspaceWrite {
        return;
    }
    let guard = Arc::new(pools::WORKSPACES.run(move || Guard::arm(turn_config.policy())).await);
    hook_guard.save(&guard).await;
    *armed = Some(Armed { guard, covers, waiter: None });
}

/// Runs a confined command that may write.
pub(super) async fn run_guarded<T>(turn: &TurnContext, command: impl Future<Output = T>) -> T {
    let _running = turn.resources.guard.commands.read().await;
    command.await
}

/// Runs what may set up hooks with the user's consent.
pub(super) async fn run_disarmed<T>(turn: &TurnContext, work: impl Future<Output = T>) -> T {
    turn.resources.guard.disarm().await;
    let done = work.await;
    if has_confined_jobs(&turn.resources) {
        arm(turn).await;
    }
    done
}

pub(super) async fn end_turn(resources: &ThreadResources) {
    let hook_guard = resources.guard.clone();
    // After a fault the turn ends while its cancelled commands are still exiting.
    drop(hook_guard.commands.write().await);
    let mut armed = resources.guard.armed.lock().await;
    if !has_confined_jobs(resources) {
        return hook_guard.take_down(&mut armed).await;
    }
    hook_guard.restore(&armed).await;
    let Some(armed) = &mut *armed else { return };
    let (relieved, exited) = (CancellationToken::new(), resources.jobs.all_exited());
    armed.waiter = Some(relieved.clone().drop_guard());
    tokio::spawn(async move {
        relieved.run_until_cancelled(exited).await;
        let mut armed = hook_guard.armed.lock().await;
        if !relieved.is_cancelled() {
            hook_guard.take_down(&mut armed).await;
        }
    });
}

/// For a guard whose thread went with the daemon that died.
pub async fn restore_unowned(file: &Path) {
    let Some(guard) = load(file) else { return };
    pools::WORKSPACES
        .run(move || guard.restore())
        .await
        .iter()
        .for_each(|restored| tracing::warn!("{restored}"));
}
