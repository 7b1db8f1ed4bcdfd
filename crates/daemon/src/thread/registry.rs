//! Which threads are in use, and their coming into memory.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use threadkeep_agent::State;
use threadkeep_agent::log::Origin;
use threadkeep_agent::machine::Input;
use tokio::sync::{Notify, OwnedMutexGuard};

use super::{ForkSource, Handle, Journal, Locked, Thread};
use crate::connection::{Connection, Subscribers};
use crate::error::{Error, Result};
use crate::services::Services;
use crate::settings::{ClientContext, TurnConfig};
use crate::work::worktree;

/// The registry: a handle for each thread in use, and so one lock for each.
pub struct Threads {
    pub(super) services: Arc<Services>,
    /// The daemon's own context, for clients that come with no front and threads that no client has picked up.
    pub default_context: Arc<ClientContext>,
    /// The daemon may have become idle, or ceased to be.
    pub activity_changed: Notify,
    /// Some thread has begun or has a new status.
    pub list_changed: tokio::sync::watch::Sender<()>,
    /// No thread starts a turn by itself any more.
    pub(super) is_stopping: AtomicBool,
    handles: Mutex<HashMap<String, Arc<Handle>>>,
    /// A child holds on to its ancestors' subscribers, which so outlast their handles.
    subscribers: Mutex<HashMap<String, Weak<Subscribers>>>,
}

impl Threads {
    pub fn new(services: Arc<Services>, default_context: Arc<ClientContext>) -> Arc<Self> {
        Arc::new(Self {
            services,
            default_context,
            activity_changed: Notify::new(),
            list_changed: Default::default(),
            is_stopping: AtomicBool::new(false),
            handles: Mutex::default(),
            subscribers: Mutex::default(),
        })
    }

    pub(super) fn subscribers_of(&self, id: &str) -> Arc<Subscribers> {
        let mut known = self.subscribers.lock();
        if let Some(subscribers) = known.get(id).and_then(Weak::upgrade) {
            return subscribers;
        }
        if known.len() == known.capacity() {
            known.retain(|_, subscribers| subscribers.strong_count() > 0);
        }
        let subscribers = Arc::new(Subscribers::new(id));
        known.insert(id.to_owned(), Arc::downgrade(&subscribers));
        subscribers
    }

    /// Stores a new thread, and returns it locked.
    pub async fn create(
        self: &Arc<Self>,
        origin: Origin,
        turn_config: &TurnConfig,
        ephemeral: bool,
        fork_of: Option<ForkSource>,
    ) -> Result<Locked> {
        let store = if ephemeral { &self.services.scratch()?.store } else { &self.services.store };
        let handle = Handle::new(self, &origin.id, store.clone(), ephemeral);
        handle.overrides.lock().clone_from(&turn_config.overrides);
        handle.note_origin(&origin);
        let mut journal = Journal::new(store.clone(), &origin.id);
        let state = match fork_of {
            Some(source) => journal.load_fork(source, ephemeral).await?,
            None => State::default(),
        };
        let mut thread = Thread::new(&handle, journal, state);
        let mut slot = handle.thread.clone().lock_owned().await;
        // Its id is in the store, and so in lists, as soon as the commit ends.
        self.handles.lock().insert(handle.id.clone(), handle.clone());
        if let Err(error) = thread.feed(None, [Input::Create(origin, turn_config.settings.clone())]).await {
            self.remove(&handle);
            return Err(error);
        }
        *slot = Some(thread);
        OwnedMutexGuard::try_map(slot, Option::as_mut).map_err(|_| Error::no_thread(&handle.id))
    }

    /// Locks a thread, loading it first if need be. A turn that a crash cut off has been ended by then.
    pub async fn open(self: &Arc<Self>, id: &str) -> Result<Locked> {
        loop {
            let new_handle = || Handle::new(self, id, self.services.store.clone(), false);
            let handle = self.handles.lock().entry(id.to_owned()).or_insert_with(new_handle).clone();
            let mut slot = handle.thread.clone().lock_owned().await;
            if handle.gone.load(Ordering::Relaxed) {
                continue;
            }
            if slot.as_ref().is_none_or(|thread| thread.stale) {
                match load(&handle).await {
                    Ok(thread) => *slot = Some(thread),
                    Err(error) => {
                        if handle.subscribers.is_empty() {
                            self.remove(&handle);
                        }
                        return Err(error);
                    }
                }
            }
            handle.touch();
            if let Ok(thread) = OwnedMutexGuard::try_map(slot, Option::as_mut) {
                return Ok(thread);
            }
        }
    }

    /// Waits out a turn that is ending, so that a message just after an interrupt starts the next.
    pub async fn open_for_turn(self: &Arc<Self>, id: &str) -> Result<Locked> {
        loop {
            let thread = self.open(id).await?;
            if !thread.machine.is_ending() {
                return Ok(thread);
            }
            Handle::wait_for_end(thread).await;
        }
    }

    /// Stops a thread that is about to be archived or deleted, with its descendants, and runs its last hooks.
    pub async fn end_session(self: &Arc<Self>, id: &str) -> Result<()> {
        self.stop_tree(id).await?;
        if let Some(handle) = self.get(id) {
            handle.end_session().await;
        }
        Ok(())
    }

    /// The thread with no turn, no job and no descendant running.
    pub async fn open_and_stop(self: &Arc<Self>, id: &str) -> Result<Locked> {
        loop {
            self.stop_tree(id).await?;
            let thread = self.open(id).await?;
            if thread.state().active.is_none() {
                return Ok(thread);
            }
        }
    }

    pub fn get(&self, id: &str) -> Option<Arc<Handle>> {
        self.handles.lock().get(id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Handle>> {
        self.handles.lock().values().cloned().collect()
    }

    pub(super) fn find(&self, is_wanted: impl Fn(&Handle) -> bool) -> Option<Arc<Handle>> {
        self.handles.lock().values().find(|handle| is_wanted(handle)).cloned()
    }

    pub fn any_working(&self) -> bool {
        self.handles.lock().values().any(|handle| handle.is_working() || handle.has_jobs())
    }

    pub fn unsubscribe_from_all(&self, connection: &Connection) {
        for handle in self.all() {
            if handle.subscribers.leave(connection) {
                handle.end_session_if_over();
                handle.touch();
            }
        }
    }

    /// Takes a thread out of use at once, with its jobs and its subscribers.
    pub async fn close(&self, thread: Locked) {
        let handle = thread.handle.clone();
        handle.subscribers.dismiss();
        self.remove(&handle);
        drop(thread);
        handle.thread.lock().await.take();
    }

    /// Only whoever holds the handle's lock may remove it. Returns whether it was still there.
    pub(super) fn remove(&self, handle: &Handle) -> bool {
        let was_gone = handle.gone.swap(true, Ordering::Relaxed);
        !was_gone && self.handles.lock().remove(&handle.id).is_some()
    }
}

async fn load(handle: &Arc<Handle>) -> Result<Thread> {
    let mut journal = Journal::new(handle.store.clone(), &handle.id);
    let (state, damaged) = journal.replay().await?;
    handle.note_origin(&state.origin);
    if state.settings.worktree.is_some() {
        worktree::tidy(&handle.threads.services).await;
    }
    let mut thread = Thread::new(handle, journal, state);
    if damaged > 0 {
        tracing::warn!(thread = handle.id, damaged, "skipped damaged entries");
        handle.subscribers.warn(&format!(
            "{damaged} of this thread's stored entries are damaged and were skipped. The rest is intact."
        ));
    }
    thread.recover(None).await?;
    Box::pin(thread.finish_revert()).await?;
    Ok(thread)
}
