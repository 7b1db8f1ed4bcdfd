//! The whole of a running daemon, as method handlers and the server see it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use threadkeep_protocol::{
    Hello, Home, ServerNotification, ThreadListChangedNotification, WarningNotification,
};
use threadkeep_store::Store;
use threadkeep_workspace::guard::{GuardNotice, Notify};
use tokio_util::sync::CancellationToken;

use crate::connection::{Connection, SerializedNotification};
use crate::now_ms;
use crate::services::Services;
use crate::settings::ClientContext;
use crate::thread::Threads;

/// Clients that connect are told of this many missed notices, for this long.
const MAX_MISSED_NOTICES: usize = 8;
const MISSED_NOTICE_TIME: Duration = Duration::from_secs(60 * 60);

type Connections = Mutex<HashMap<u64, Arc<Connection>>>;

/// The services, the threads and the connections of one home.
pub struct Daemon {
    /// The daemon's own version and container.
    pub identity: Hello,
    pub started_at: i64,
    pub services: Arc<Services>,
    pub threads: Arc<Threads>,
    pub connections: Arc<Connections>,
    /// What the guard did while none of the threads concerned had a client, as after a crash, and when.
    pub missed_notices: Arc<Mutex<Vec<(Instant, String)>>>,
    /// A newer binary has called, and this one leaves as soon as nobody needs it.
    pub outdated: AtomicBool,
    pub stopping: CancellationToken,
}

impl Daemon {
    pub fn new(home: Home, identity: Hello, store: Store) -> Self {
        let own_context = Arc::new(ClientContext::new(identity.clone(), &home));
        // A broken config.toml is reported to each client, which needs a daemon to report it.
        let config = own_context.config().unwrap_or_default();
        let services = Arc::new(Services::new(home, store, config));
        let daemon = Self {
            identity,
            started_at: now_ms(),
            threads: Threads::new(services.clone(), own_context),
            services,
            connections: Arc::default(),
            missed_notices: Arc::default(),
            outdated: AtomicBool::new(false),
            stopping: CancellationToken::new(),
        };
        daemon.services.on_guard_notice.get_or_init(|| daemon.guard_notifier());
        let threads = Arc::downgrade(&daemon.threads);
        daemon.services.mcp.on_startup.get_or_init(|| {
            Arc::new(move |update| {
                let thread = update.thread_id.as_ref().and_then(|id| threads.upgrade()?.get(id));
                thread.inspect(|thread| thread.subscribers.notify(&update.into()));
            })
        });
        daemon
    }

    /// Tells every client what the guard has done: as a warning of the thread concerned if it follows one.
    fn guard_notifier(&self) -> Notify {
        let threads = Arc::downgrade(&self.threads);
        let (connections, missed) = (self.connections.clone(), self.missed_notices.clone());
        Arc::new(move |GuardNotice { threads: ids, message }| {
            let Some(threads) = threads.upgrade() else { return };
            let handles: Vec<_> = ids.iter().filter_map(|id| threads.get(id)).collect();
            let mut missed = missed.lock();
            let connections: Vec<_> = connections.lock().values().cloned().collect();
            for connection in &connections {
                let followed = handles.iter().find(|handle| handle.subscribers.has(connection));
                let thread_id = followed.map(|handle| handle.id.clone());
                connection.notify(WarningNotification { thread_id, message: message.clone() });
            }
            if !ids.is_empty() && handles.iter().all(|handle| handle.subscribers.connections().is_empty()) {
                if missed.len() == MAX_MISSED_NOTICES {
                    missed.remove(0);
                }
                missed.push((Instant::now(), message));
            }
        })
    }

    /// Tells a client that has just initialized what the guard has lately done unseen.
    pub fn tell_missed_notices(&self, connection: &Connection) {
        let mut missed = self.missed_notices.lock();
        missed.retain(|(at, _)| at.elapsed() < MISSED_NOTICE_TIME);
        for (_, message) in missed.iter() {
            connection.notify(WarningNotification { thread_id: None, message: message.clone() });
        }
    }

    /// Tells a client of changes to the list of threads until it leaves. A burst of them makes one notification.
    pub fn tell_list_changes(&self, connection: Arc<Connection>) {
        let mut changes = self.threads.list_changed.subscribe();
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    Ok(()) = changes.changed() => connection.notify(ThreadListChangedNotification {}),
                    () = connection.gone() => return,
                }
            }
        });
    }

    /// Whether exiting now would take nothing from anybody. A pending approval survives a restart.
    pub fn is_idle(&self) -> bool {
        self.connections.lock().is_empty() && !self.threads.any_working()
    }

    pub fn is_outdated(&self) -> bool {
        self.outdated.load(Ordering::Relaxed)
    }

    /// For changes to the list of threads, which concern clients that have not joined them.
    pub fn notify_everyone(&self, notification: impl Into<ServerNotification>) {
        let serialized = SerializedNotification::new(&notification.into());
        for connection in self.connections.lock().values() {
            connection.send(&serialized);
        }
    }
}
