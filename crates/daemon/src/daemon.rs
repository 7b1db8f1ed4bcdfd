//! The whole of a running daemon, as method handlers and the server see it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use threadkeep_protocol::{Hello, Home, ServerNotification};
use threadkeep_store::Store;
use tokio_util::sync::CancellationToken;

use crate::connection::{Connection, SerializedNotification};
use crate::now_ms;
use crate::services::Services;
use crate::settings::ClientContext;
use crate::thread::Threads;

/// The services, the threads and the connections of one home.
pub struct Daemon {
    /// The daemon's own version and container.
    pub identity: Hello,
    pub started_at: i64,
    pub services: Arc<Services>,
    pub threads: Arc<Threads>,
    pub connections: Mutex<HashMap<u64, Arc<Connection>>>,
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
        Self {
            identity,
            started_at: now_ms(),
            threads: Threads::new(services.clone(), own_context),
            services,
            connections: Mutex::default(),
            outdated: AtomicBool::new(false),
            stopping: CancellationToken::new(),
        }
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
