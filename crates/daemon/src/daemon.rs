//! What all connections and threads share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use threadkeep_mcp::McpPool;
use threadkeep_model::Models;
use threadkeep_protocol::{Hello, Home, ServerNotification};
use threadkeep_store::Store;
use threadkeep_workspace::checkpoint::{Checkpoints, Limits};
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::connection::{Connection, Encoded};
use crate::error::Result;
use crate::front::{Front, Overrides};
use crate::thread::Threads;
use crate::{blocking, lock, now_ms};

pub struct Daemon {
    pub home: Home,
    /// The daemon's own version and container.
    pub identity: Hello,
    /// The context of clients that come with no front.
    pub front: Arc<Front>,
    pub limits: threadkeep_config::Daemon,
    pub started_at: i64,
    pub store: Store,
    pub checkpoints: Checkpoints,
    queries: Semaphore,
    scratch: OnceLock<Scratch>,
    /// When the user last reloaded MCP servers.
    tools_reloaded_at: AtomicI64,
    pub models: Models,
    pub mcp: McpPool,
    pub threads: Threads,
    pub connections: Mutex<HashMap<u64, Arc<Connection>>>,
    /// A newer binary has called, and this one leaves as soon as nobody needs it.
    pub outdated: AtomicBool,
    /// The daemon may have become idle, or ceased to be.
    pub stirred: Notify,
    pub stopping: CancellationToken,
}

/// For ephemeral threads, and for the diffs of threads that keep no checkpoints. It touches no disk.
pub struct Scratch {
    pub store: Store,
    pub checkpoints: Checkpoints,
}

const QUERIES_AT_ONCE: usize = 2;
const TOOLS_RELOADED_AT: &str = "tools reloaded at";

impl Daemon {
    pub fn new(home: Home, identity: Hello, store: Store) -> Self {
        let front = Arc::new(Front::new(identity.clone(), &home));
        // A broken config.toml is reported to each client, which needs a daemon to report it.
        let config = front.config(Overrides::new()).unwrap_or_default();
        let threadkeep_config::Checkpoints { max_file_bytes, budget_bytes, .. } = config.checkpoints;
        let limits = Limits { file_bytes: max_file_bytes, history_bytes: budget_bytes, ..Limits::default() };
        let reloaded_at =
            store.recall(TOOLS_RELOADED_AT).ok().flatten().and_then(|bytes| bytes.try_into().ok());
        Self {
            home,
            identity,
            front,
            limits: config.daemon,
            started_at: now_ms(),
            checkpoints: Checkpoints::new(store.clone(), limits),
            queries: Semaphore::new(QUERIES_AT_ONCE),
            scratch: OnceLock::new(),
            tools_reloaded_at: reloaded_at.map_or(0, i64::from_le_bytes).into(),
            mcp: McpPool::new(store.clone()),
            store,
            models: Models::new(),
            threads: Threads::default(),
            connections: Mutex::default(),
            outdated: AtomicBool::new(false),
            stirred: Notify::new(),
            stopping: CancellationToken::new(),
        }
    }

    /// Reads an index. Queries wait for each other, so that a flood of them leaves threads for turns.
    pub async fn query<T: Send + 'static>(&self, query: impl FnOnce(&Store) -> T + Send + 'static) -> T {
        let (_permit, store) = (self.queries.acquire().await, self.store.clone());
        blocking(move || query(&store)).await
    }

    pub fn scratch(&self) -> Result<&Scratch> {
        if let Some(scratch) = self.scratch.get() {
            return Ok(scratch);
        }
        let store = Store::in_memory()?;
        // With no room for a tree, a checkpoint covers only the files that patches name.
        let limits = Limits { tree_entries: 0, history_bytes: 16 << 20, ..Limits::default() };
        Ok(self
            .scratch
            .get_or_init(|| Scratch { checkpoints: Checkpoints::new(store.clone(), limits), store }))
    }

    pub fn forget_checkpoints(&self, thread: &str) {
        self.checkpoints.forget(thread);
        self.scratch.get().inspect(|scratch| scratch.checkpoints.forget(thread));
    }

    pub fn tools_reloaded_at(&self) -> i64 {
        self.tools_reloaded_at.load(Ordering::Relaxed)
    }

    pub async fn note_tools_reloaded(&self) -> Result<()> {
        let now = now_ms();
        self.tools_reloaded_at.store(now, Ordering::Relaxed);
        Ok(self.store.remember(TOOLS_RELOADED_AT, &now.to_le_bytes(), None).await?)
    }

    /// Whether exiting now would take nothing from anybody. A pending approval survives a restart.
    pub fn is_idle(&self) -> bool {
        lock(&self.connections).is_empty() && !self.threads.any_working()
    }

    pub fn is_outdated(&self) -> bool {
        self.outdated.load(Ordering::Relaxed)
    }

    /// For changes to the list of threads, which concern clients that have not joined them.
    pub fn tell_everyone(&self, notification: impl Into<ServerNotification>) {
        let encoded = Encoded::new(&notification.into());
        lock(&self.connections).values().for_each(|connection| connection.send(&encoded));
    }
}
