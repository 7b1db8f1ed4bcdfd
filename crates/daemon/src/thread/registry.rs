//! Which threads are in use, and their coming into and going out of memory.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use threadkeep_agent::Settings;
use threadkeep_agent::log::Origin;
use threadkeep_agent::machine::Input;
use threadkeep_protocol::{ThreadActiveFlag, ThreadStatus};
use threadkeep_store::Store;
use tokio::sync::{Notify, OwnedMappedMutexGuard, OwnedMutexGuard};
use tokio::time::Instant;

use super::{Audience, Journal, Seed, Thread};
use crate::connection::Connection;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::front::{Front, Overrides};
use crate::{lock, now_ms};

/// A thread's lock is fair, so it is the thread's queue of inputs, and an idle thread needs no task.
pub type Locked = OwnedMappedMutexGuard<Option<Thread>, Thread>;

/// What remains of a thread that has left memory while clients are subscribed or an approval is pending.
pub struct Handle {
    pub id: String,
    pub ephemeral: bool,
    pub store: Store,
    pub audience: Audience,
    pub overrides: Mutex<Overrides>,
    /// Whose context the turn runs in. After a restart it has none until somebody picks it up.
    pub(super) front: Mutex<Option<Arc<Front>>>,
    thread: Arc<tokio::sync::Mutex<Option<Thread>>>,
    status: Mutex<ThreadStatus>,
    turn_ended: Notify,
    last_used: Mutex<Instant>,
    has_timer: AtomicBool,
    has_calls: AtomicBool,
    has_jobs: AtomicBool,
    /// When a client last brought other MCP servers.
    tools_changed_at: AtomicI64,
    /// It has left the registry, and whoever waited for its lock must look again.
    gone: AtomicBool,
}

#[derive(Default)]
pub struct Threads(Mutex<HashMap<String, Arc<Handle>>>);

impl Handle {
    fn new(id: &str, store: Store, ephemeral: bool) -> Arc<Self> {
        Arc::new(Self {
            id: id.to_owned(),
            ephemeral,
            store,
            audience: Audience::new(id),
            overrides: Mutex::default(),
            front: Mutex::default(),
            thread: Arc::default(),
            status: Mutex::default(),
            turn_ended: Notify::new(),
            last_used: Mutex::new(Instant::now()),
            has_timer: AtomicBool::new(false),
            has_calls: AtomicBool::new(false),
            has_jobs: AtomicBool::new(false),
            tools_changed_at: AtomicI64::new(0),
            gone: AtomicBool::new(false),
        })
    }

    /// The thread, if it is in memory.
    pub async fn lock(&self) -> Option<Locked> {
        OwnedMutexGuard::try_map(self.thread.clone().lock_owned().await, Option::as_mut).ok()
    }

    pub fn status(&self) -> ThreadStatus {
        lock(&self.status).clone()
    }

    /// Whether a turn is under way that does not wait for a person.
    pub fn is_running(&self) -> bool {
        matches!(&*lock(&self.status), ThreadStatus::Active { active_flags } if !active_flags.contains(&ThreadActiveFlag::WaitingOnApproval))
    }

    /// Whether leaving now would cut work off. Earlier calls run on while a later one waits for approval.
    fn is_working(&self) -> bool {
        self.is_running() || self.has_calls.load(Ordering::Relaxed)
    }

    pub(super) fn set_status(self: &Arc<Self>, daemon: &Arc<Daemon>, status: ThreadStatus, has_calls: bool) {
        let had_calls = self.has_calls.swap(has_calls, Ordering::Relaxed);
        let is_active = matches!(status, ThreadStatus::Active { .. });
        if std::mem::replace(&mut *lock(&self.status), status.clone()) != status || had_calls != has_calls {
            daemon.stirred.notify_one();
        }
        if !is_active {
            self.turn_ended.notify_waiters();
        }
        self.touch(daemon);
    }

    /// Gives up the lock until the running turn has ended.
    pub async fn wait_for_end(thread: Locked) {
        let handle = thread.handle.clone();
        let ended = handle.turn_ended.notified();
        if thread.state().active.is_some() && !thread.stale {
            drop(thread);
            ended.await;
        }
    }

    pub fn note_tools_changed(&self) {
        self.tools_changed_at.store(now_ms(), Ordering::Relaxed);
    }

    pub fn tools_changed_at(&self) -> i64 {
        self.tools_changed_at.load(Ordering::Relaxed)
    }

    pub fn note_jobs(&self) {
        self.has_jobs.store(true, Ordering::Relaxed);
    }

    /// Puts off the thread's leaving memory.
    pub fn touch(self: &Arc<Self>, daemon: &Arc<Daemon>) {
        *lock(&self.last_used) = Instant::now();
        if !self.has_timer.swap(true, Ordering::Relaxed) {
            tokio::spawn(self.clone().unload_when_idle(daemon.clone()));
        }
    }

    pub(super) async fn unload(&self) {
        let mut slot = self.thread.lock().await;
        if let Some(thread) = slot.take() {
            thread.retire().await;
        }
    }

    async fn unload_when_idle(self: Arc<Self>, daemon: Arc<Daemon>) {
        let patience = Duration::from_secs(daemon.limits.thread_idle_secs.min(u32::MAX.into()))
            .max(Duration::from_millis(100));
        loop {
            let deadline = *lock(&self.last_used) + patience;
            tokio::time::sleep_until(deadline).await;
            let mut slot = self.thread.lock().await;
            if *lock(&self.last_used) + patience > deadline {
                continue;
            }
            if let Some(bench) =
                slot.as_ref().map(|thread| thread.bench.clone()).filter(|bench| !bench.jobs.list().is_empty())
            {
                drop(slot);
                bench.jobs.all_exited().await;
                *lock(&self.last_used) = Instant::now();
                continue;
            }
            self.has_jobs.store(false, Ordering::Relaxed);
            daemon.stirred.notify_one();
            // The end of a turn, and the leaving of a client, each start the timer again.
            self.has_timer.store(false, Ordering::Relaxed);
            let is_watched = !self.audience.is_empty();
            let is_in_turn = matches!(self.status(), ThreadStatus::Active { .. });
            if self.is_working() || (is_watched && is_in_turn) {
                return;
            }
            if let Some(thread) = slot.take() {
                thread.retire().await;
            }
            let is_awaited = is_in_turn && !self.ephemeral;
            if !is_watched && !is_awaited && daemon.threads.remove(&self) {
                drop(slot);
                self.audience.tell_closed();
                if self.ephemeral {
                    let _ = self.store.delete(&self.id).await;
                }
            }
            return;
        }
    }
}

/// Locks a thread, loading it first if need be. A turn that a crash cut off has been ended by then.
pub async fn open(daemon: &Arc<Daemon>, id: &str) -> Result<Locked> {
    loop {
        let handle = lock(&daemon.threads.0)
            .entry(id.to_owned())
            .or_insert_with(|| Handle::new(id, daemon.store.clone(), false))
            .clone();
        let mut slot = handle.thread.clone().lock_owned().await;
        if handle.gone.load(Ordering::Relaxed) {
            continue;
        }
        if slot.as_ref().is_none_or(|thread| thread.stale) {
            match load(daemon, &handle).await {
                Ok(thread) => *slot = Some(thread),
                Err(error) => {
                    if handle.audience.is_empty() {
                        daemon.threads.remove(&handle);
                    }
                    return Err(error);
                }
            }
        }
        handle.touch(daemon);
        if let Ok(thread) = OwnedMutexGuard::try_map(slot, Option::as_mut) {
            return Ok(thread);
        }
    }
}

async fn load(daemon: &Arc<Daemon>, handle: &Arc<Handle>) -> Result<Thread> {
    let mut journal = Journal::new(handle.store.clone(), &handle.id);
    let (state, damaged) = journal.replay().await?;
    let mut thread = Thread::new(daemon, handle, journal, state);
    if damaged > 0 {
        tracing::warn!(thread = handle.id, damaged, "skipped damaged entries");
        handle.audience.warn(&format!(
            "{damaged} of this thread's stored entries are damaged and were skipped. The rest is intact."
        ));
    }
    thread.recover(None).await?;
    Ok(thread)
}

impl Threads {
    /// Stores a new thread, and returns it locked.
    pub async fn create(
        daemon: &Arc<Daemon>,
        origin: Origin,
        settings: Settings,
        ephemeral: bool,
        seed: Seed,
    ) -> Result<Locked> {
        let store = if ephemeral { daemon.scratch()?.store.clone() } else { daemon.store.clone() };
        let handle = Handle::new(&origin.id, store.clone(), ephemeral);
        let mut journal = Journal::new(store, &origin.id);
        let state = journal.sow(seed).await?;
        let mut thread = Thread::new(daemon, &handle, journal, state);
        let mut slot = handle.thread.clone().lock_owned().await;
        // Its id is in the store, and so in lists, as soon as the commit ends.
        lock(&daemon.threads.0).insert(handle.id.clone(), handle.clone());
        if let Err(error) = thread.feed(None, [Input::Create(origin, settings)]).await {
            daemon.threads.remove(&handle);
            return Err(error);
        }
        *slot = Some(thread);
        OwnedMutexGuard::try_map(slot, Option::as_mut).map_err(|_| Error::no_thread(&handle.id))
    }

    pub fn get(&self, id: &str) -> Option<Arc<Handle>> {
        lock(&self.0).get(id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Handle>> {
        lock(&self.0).values().cloned().collect()
    }

    pub fn status(&self, id: &str) -> ThreadStatus {
        self.get(id).map(|handle| handle.status()).unwrap_or_default()
    }

    pub fn any_working(&self) -> bool {
        lock(&self.0).values().any(|handle| handle.is_working() || handle.has_jobs.load(Ordering::Relaxed))
    }

    pub fn leave_all(&self, daemon: &Arc<Daemon>, connection: &Connection) {
        for handle in self.all().iter().filter(|handle| handle.audience.leave(connection)) {
            handle.touch(daemon);
        }
    }

    /// Takes a thread out of use at once, with its jobs and its subscribers.
    pub async fn close(&self, thread: Locked) {
        let handle = thread.handle.clone();
        handle.audience.dismiss();
        self.remove(&handle);
        drop(thread);
        handle.thread.lock().await.take();
    }

    /// Only whoever holds the handle's lock may remove it.
    fn remove(&self, handle: &Handle) -> bool {
        !handle.gone.swap(true, Ordering::Relaxed) && lock(&self.0).remove(&handle.id).is_some()
    }
}
