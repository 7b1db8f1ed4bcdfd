//! The guard against planted hooks. It is up for as long as a confined command of the thread may run:
//! through a turn, and after it while a background job does.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use threadkeep_protocol::{Home, SandboxPolicy};
use threadkeep_sandbox::{Guard, Mode};
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Bench, Task};
use crate::blocking;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::thread::{Handle, open};

pub struct Post {
    handle: Arc<Handle>,
    /// Where the guard is kept between turns, when no entry of the log would bring it back after a crash.
    file: PathBuf,
    armed: Mutex<Option<Armed>>,
}

struct Armed {
    guard: Arc<Guard>,
    /// The directory and the policy that it is for, unless it is from before a crash.
    covers: Option<(PathBuf, SandboxPolicy)>,
    /// Between turns, the task that waits for the jobs to end.
    waiter: Option<DropGuard>,
}

fn folder(home: &Home) -> PathBuf {
    home.path().join("guards")
}

impl Post {
    pub fn new(home: &Home, handle: &Arc<Handle>) -> Arc<Self> {
        Arc::new(Self {
            handle: handle.clone(),
            file: folder(home).join(&handle.id),
            armed: Mutex::default(),
        })
    }

    /// Puts back what confined commands have planted, and says so.
    pub async fn check(&self) {
        self.restore(&*self.armed.lock().await).await;
    }

    /// Checks for the last time.
    pub async fn lift(&self) {
        self.take_down(&mut *self.armed.lock().await).await;
    }

    /// Takes over the guard of a daemon that died.
    pub(super) async fn adopt(&self, stored: &[u8]) {
        if let Ok(guard) = serde_json::from_slice(stored) {
            self.armed.lock().await.get_or_insert(Armed {
                guard: Arc::new(guard),
                covers: None,
                waiter: None,
            });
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

    async fn save(&self, guard: Arc<Guard>) -> io::Result<()> {
        let file = self.file.clone();
        blocking(move || {
            file.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(file, serde_json::to_vec(&*guard)?)
        })
        .await
    }
}

fn has_confined_jobs(bench: &Bench) -> bool {
    bench.jobs.list().iter().any(|job| job.confined)
}

async fn raise(task: &Task) -> Option<Arc<Guard>> {
    let (post, site) = (&task.bench.guard, task.site.clone());
    let mut armed = post.armed.lock().await;
    let covers = Some((site.settings.cwd.clone(), site.settings.sandbox_in_force()));
    // A new record could take what a running job has just planted for the user's own.
    if let Some(kept) =
        armed.as_mut().filter(|armed| armed.covers == covers && has_confined_jobs(&task.bench))
    {
        kept.waiter = None;
        return Some(kept.guard.clone());
    }
    post.take_down(&mut armed).await;
    if site.policy.mode() != Mode::WorkspaceWrite {
        return None;
    }
    let guard = Arc::new(blocking(move || Guard::arm(&site.policy)).await);
    Some(armed.insert(Armed { guard, covers, waiter: None }).guard.clone())
}

/// Guards the commands that follow. Returns the hash of the blob for [`Post::adopt`].
pub(super) async fn arm(task: &Task) -> Result<Option<String>> {
    let Some(guard) = raise(task).await else { return Ok(None) };
    Ok(Some(task.bench.handle.store.put_blob(task.thread(), &serde_json::to_vec(&*guard)?).await?))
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
    let mut armed = bench.guard.armed.lock().await;
    if !has_confined_jobs(bench) {
        return post.take_down(&mut armed).await;
    }
    post.restore(&armed).await;
    let Some(armed) = &mut *armed else { return };
    if let Err(error) = post.save(armed.guard.clone()).await {
        post.handle.audience.warn(&format!("Git hooks will not be checked if the daemon dies: {error}"));
    }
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

/// Puts back what the jobs of a daemon that died had planted.
pub async fn recover(daemon: &Arc<Daemon>) {
    for file in fs::read_dir(folder(&daemon.home)).into_iter().flatten().flatten() {
        let thread = open(daemon, &file.file_name().to_string_lossy()).await.ok();
        let restore = move || {
            let guard: Option<Guard> =
                fs::read(file.path()).ok().and_then(|it| serde_json::from_slice(&it).ok());
            let restored = guard.map(|guard| guard.restore());
            let _ = fs::remove_file(file.path());
            restored.unwrap_or_default()
        };
        for restored in blocking(restore).await {
            match &thread {
                Some(thread) => thread.handle.audience.warn(&restored.to_string()),
                None => tracing::warn!("{restored}"),
            }
        }
    }
}
