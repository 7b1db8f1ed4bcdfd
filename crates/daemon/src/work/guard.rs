//! The guard against planted hooks. It is up for as long as a confined command of the thread may run:
//! through a turn, and after it while a background job does.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use threadkeep_protocol::{Home, SandboxPolicy};
use threadkeep_sandbox::{Guard, Mode};
use tokio::sync::{Mutex, RwLock};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::recovery::{self, Note};
use super::{Bench, Task};
use crate::blocking;
use crate::thread::Handle;

pub struct Post {
    handle: Arc<Handle>,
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

impl Post {
    /// Takes over the guard of a daemon that died, if it left one.
    pub fn new(home: &Home, handle: &Arc<Handle>) -> Arc<Self> {
        let file = Note::Guard.path(home, &handle.id);
        let armed = load(&file).map(|guard| Armed { guard: Arc::new(guard), covers: None, waiter: None });
        Arc::new(Self { handle: handle.clone(), file, armed: Mutex::new(armed), commands: RwLock::default() })
    }

    /// Puts back what confined commands have planted, and says so.
    pub async fn check(&self) {
        self.restore(&*self.armed.lock().await).await;
    }

    /// Checks for the last time.
    pub async fn lift(&self) {
        self.take_down(&mut *self.armed.lock().await).await;
    }

    /// The commands of a daemon that died have gone with it.
    pub(super) async fn lift_if_inherited(&self) {
        let mut armed = self.armed.lock().await;
        if armed.as_ref().is_none_or(|armed| armed.covers.is_none()) {
            self.restore(&armed.take()).await;
            let _ = fs::remove_file(&self.file);
        }
    }

    async fn restore(&self, armed: &Option<Armed>) {
        let Some(guard) = armed.as_ref().map(|armed| armed.guard.clone()) else { return };
        for restored in blocking(move || guard.restore()).await {
            self.handle.audience.warn(&restored.to_string());
        }
    }

    async fn take_down(&self, armed: &mut Option<Armed>) {
        self.restore(armed).await;
        if armed.take().is_some() {
            let _ = fs::remove_file(&self.file);
        }
    }

    async fn save(&self, guard: &Guard) {
        let saved = async { recovery::write(self.file.clone(), serde_json::to_vec(guard)?).await };
        if let Err(error) = saved.await {
            self.handle.audience.warn(&format!("Git hooks will not be checked if the daemon dies: {error}"));
        }
    }
}

fn has_confined_jobs(bench: &Bench) -> bool {
    bench.jobs.list().iter().any(|job| job.confined)
}

/// Guards the commands that follow.
pub(super) async fn raise(task: &Task) {
    let (post, site) = (&task.bench.guard, task.site.clone());
    // Those that began under earlier settings need the old guard until they end.
    drop(post.commands.write().await);
    let mut armed = post.armed.lock().await;
    let covers = Some((site.settings.cwd.clone(), site.settings.sandbox_in_force()));
    // A new record could take what a running job has just planted for the user's own.
    if let Some(kept) =
        armed.as_mut().filter(|armed| armed.covers == covers && has_confined_jobs(&task.bench))
    {
        kept.waiter = None;
        return;
    }
    post.take_down(&mut armed).await;
    if site.policy.mode() != Mode::WorkspaceWrite {
        return;
    }
    let guard = Arc::new(blocking(move || Guard::arm(&site.policy)).await);
    post.save(&guard).await;
    *armed = Some(Armed { guard, covers, waiter: None });
}

/// Runs a confined command that may write.
pub(super) async fn under<T>(task: &Task, command: impl Future<Output = T>) -> T {
    let _running = task.bench.guard.commands.read().await;
    command.await
}

/// Runs what may set up hooks with the user's consent.
pub(super) async fn without<T>(task: &Task, work: impl Future<Output = T>) -> T {
    task.bench.guard.lift().await;
    let done = work.await;
    if has_confined_jobs(&task.bench) {
        raise(task).await;
    }
    done
}

pub(super) async fn end_turn(bench: &Bench) {
    let post = bench.guard.clone();
    // After a fault the turn ends while its cancelled commands are still exiting.
    drop(post.commands.write().await);
    let mut armed = bench.guard.armed.lock().await;
    if !has_confined_jobs(bench) {
        return post.take_down(&mut armed).await;
    }
    post.restore(&armed).await;
    let Some(armed) = &mut *armed else { return };
    let (relieved, exited) = (CancellationToken::new(), bench.jobs.all_exited());
    armed.waiter = Some(relieved.clone().drop_guard());
    tokio::spawn(async move {
        relieved.run_until_cancelled(exited).await;
        let mut armed = post.armed.lock().await;
        if !relieved.is_cancelled() {
            post.take_down(&mut armed).await;
        }
    });
}

/// For a guard whose thread went with the daemon that died.
pub(super) async fn restore_unowned(file: &Path) {
    let Some(guard) = load(file) else { return };
    blocking(move || guard.restore()).await.iter().for_each(|restored| tracing::warn!("{restored}"));
}
