//! What stands for a thread that is in use, and the thread's leaving memory when it is idle.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use threadkeep_agent::machine::Input;
use threadkeep_agent::mail::Lineage;
use threadkeep_protocol::{ThreadStatus, ThreadWaiting, WaitReason};
use threadkeep_store::Store;
use tokio::sync::{Notify, OwnedMappedMutexGuard, OwnedMutexGuard, watch};
use tokio::time::Instant;

use super::{Thread, Threads};
use crate::connection::Subscribers;
use crate::now_ms;
use crate::settings::{ClientContext, Overrides};

const MIN_IDLE_TIME: Duration = Duration::from_millis(100);

/// A thread's lock is fair, so it is the thread's queue of inputs, and an idle thread needs no task.
pub type Locked = OwnedMappedMutexGuard<Option<Thread>, Thread>;

/// A thread's place in the registry. It stays while clients are subscribed or a question is open, even after
/// the thread has left memory.
pub struct Handle {
    pub id: String,
    pub ephemeral: bool,
    pub store: Store,
    pub subscribers: Arc<Subscribers>,
    pub(super) threads: Arc<Threads>,
    /// The `config` that the thread was started or resumed with.
    pub(super) overrides: Mutex<Overrides>,
    /// Whose context the turn runs in. After a restart it has none until somebody picks it up.
    pub(super) context: Mutex<Option<Arc<ClientContext>>>,
    pub(super) thread: Arc<tokio::sync::Mutex<Option<Thread>>>,
    /// It has left the registry, and whoever waited for its lock must look again.
    pub(super) gone: AtomicBool,
    /// Where its latest turn works, if that may write.
    pub(super) folder: Mutex<Option<PathBuf>>,
    /// Set when a sub-agent is loaded.
    pub(super) lineage: OnceLock<Lineage>,
    pub(super) running_children: AtomicUsize,
    /// The threads that mail is on its way to.
    pub(super) couriers: watch::Sender<BTreeSet<String>>,
    /// A turn has run since the `SessionEnd` hooks last did.
    pub(super) owes_session_end: AtomicBool,
    activity: Mutex<Activity>,
    turn_ended: Notify,
    last_used: Mutex<Instant>,
    has_timer: AtomicBool,
    /// When a client last brought other MCP servers.
    tools_changed_at: AtomicI64,
}

/// What a thread is doing, for those who cannot wait for its lock.
#[derive(Default, PartialEq)]
struct Activity {
    status: ThreadStatus,
    waiting: Option<ThreadWaiting>,
    has_calls: bool,
    /// It stays set until the idle timer has seen the jobs end.
    has_jobs: bool,
}

impl Handle {
    pub(super) fn new(threads: &Arc<Threads>, id: &str, store: Store, ephemeral: bool) -> Arc<Self> {
        Arc::new(Self {
            id: id.to_owned(),
            ephemeral,
            store,
            subscribers: threads.subscribers_of(id),
            threads: threads.clone(),
            overrides: Mutex::default(),
            context: Mutex::default(),
            thread: Arc::default(),
            gone: AtomicBool::new(false),
            folder: Mutex::default(),
            lineage: OnceLock::new(),
            running_children: AtomicUsize::new(0),
            couriers: watch::Sender::default(),
            owes_session_end: AtomicBool::new(false),
            activity: Mutex::default(),
            turn_ended: Notify::new(),
            last_used: Mutex::new(Instant::now()),
            has_timer: AtomicBool::new(false),
            tools_changed_at: AtomicI64::new(0),
        })
    }

    /// The thread, if it is in memory.
    pub async fn lock(&self) -> Option<Locked> {
        OwnedMutexGuard::try_map(self.thread.clone().lock_owned().await, Option::as_mut).ok()
    }

    /// Feeds the thread in a moment, if it is in memory.
    pub(super) fn tell(self: Arc<Self>, input: Input) {
        tokio::spawn(async move {
            if let Some(mut thread) = self.lock().await {
                // Such an input is never rejected, and a fault has ended the turn already.
                let _ = thread.feed(None, [input]).await;
            }
        });
    }

    pub fn status(&self) -> ThreadStatus {
        self.activity.lock().status.clone()
    }

    pub fn waiting(&self) -> Option<ThreadWaiting> {
        self.activity.lock().waiting.clone()
    }

    /// Whether a turn is under way that does not wait for a person.
    pub fn is_running(&self) -> bool {
        let needs_client = self.waiting().is_some_and(|waiting| waiting.reason == WaitReason::Client);
        match self.status() {
            ThreadStatus::Active { active_flags } => active_flags.is_empty() && !needs_client,
            _ => false,
        }
    }

    /// Whether leaving memory now would cut work off. Earlier calls run on while a later one waits for approval.
    pub(super) fn is_working(&self) -> bool {
        self.is_running() || self.activity.lock().has_calls || !self.couriers.borrow().is_empty()
    }

    pub fn has_jobs(&self) -> bool {
        self.activity.lock().has_jobs
    }

    pub(super) fn publish_status(self: &Arc<Self>, thread: &Thread) {
        self.running_children.store(thread.state().family.running_children().count(), Ordering::Relaxed);
        thread.send_mail();
        let has_jobs = self.has_jobs() || !thread.resources.jobs.list().is_empty();
        let now = if thread.stale {
            Activity { status: ThreadStatus::SystemError, waiting: None, has_calls: false, has_jobs }
        } else {
            Activity {
                status: thread.machine.status(),
                waiting: thread.machine.waiting(),
                has_calls: thread.machine.running() > 0,
                has_jobs,
            }
        };
        if !matches!(now.status, ThreadStatus::Active { .. }) {
            self.turn_ended.notify_waiters();
        }
        let mut activity = self.activity.lock();
        if activity.status != now.status && !self.ephemeral {
            self.threads.list_changed.send_replace(());
        }
        if *activity != now {
            *activity = now;
            self.threads.activity_changed.notify_one();
        }
        self.touch();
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

    pub(super) fn note_tools_changed(&self) {
        self.tools_changed_at.store(now_ms(), Ordering::Relaxed);
    }

    pub(super) fn tools_changed_at(&self) -> i64 {
        self.tools_changed_at.load(Ordering::Relaxed)
    }

    /// Puts off the thread's leaving memory.
    pub fn touch(self: &Arc<Self>) {
        *self.last_used.lock() = Instant::now();
        if !self.has_timer.swap(true, Ordering::Relaxed) {
            tokio::spawn(self.clone().unload_when_idle());
        }
    }

    pub(super) async fn unload(&self) {
        let mut slot = self.thread.lock().await;
        if let Some(thread) = slot.take() {
            thread.retire().await;
        }
    }

    /// Returns the thread's lock once it has gone unused, with no job running, for the idle time.
    async fn until_idle(&self) -> tokio::sync::MutexGuard<'_, Option<Thread>> {
        let seconds = self.threads.services.limits.thread_idle_secs.min(u32::MAX.into());
        let idle_time = Duration::from_secs(seconds).max(MIN_IDLE_TIME);
        loop {
            let last_used = *self.last_used.lock();
            tokio::time::sleep_until(last_used + idle_time).await;
            let slot = self.thread.lock().await;
            if *self.last_used.lock() > last_used {
                continue;
            }
            let resources = match &*slot {
                Some(thread) if !thread.resources.jobs.list().is_empty() => thread.resources.clone(),
                _ => return slot,
            };
            drop(slot);
            resources.jobs.all_exited().await;
            *self.last_used.lock() = Instant::now();
        }
    }

    async fn unload_when_idle(self: Arc<Self>) {
        let mut slot = self.until_idle().await;
        self.activity.lock().has_jobs = false;
        self.threads.activity_changed.notify_one();
        // The end of a turn, and the leaving of a client, each start the timer again.
        self.has_timer.store(false, Ordering::Relaxed);
        if self.session_is_over() {
            // The hooks need the thread, so it stays for one more idle time.
            self.touch();
            return self.end_session_if_over();
        }
        let is_watched = !self.subscribers.is_empty();
        let is_in_turn = matches!(self.status(), ThreadStatus::Active { .. });
        // Neither a courier's end nor a relative's starts the timer again.
        let is_asking_ancestors = is_in_turn && !is_watched && !self.subscribers.connections().is_empty();
        if !self.couriers.borrow().is_empty() || is_asking_ancestors || self.is_needed_by_relatives() {
            return self.touch();
        }
        if self.is_working() || (is_watched && is_in_turn) {
            return;
        }
        // Every loaded thread has this task, which must not hold room for a whole thread while it sleeps.
        if let Some(retiring) = slot.take().map(|thread| Box::pin(thread.retire())) {
            retiring.await;
        }
        let is_awaited = is_in_turn && !self.ephemeral;
        if !is_watched && !is_awaited && self.threads.remove(&self) {
            drop(slot);
            self.subscribers.notify_closed();
            if self.ephemeral {
                let _ = self.store.delete(&self.id).await;
            }
        }
    }
}
