//! What every thread's work draws on: the store, models, MCP servers and workspaces.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};

use threadkeep_config::Config;
use threadkeep_mcp::McpPool;
use threadkeep_model::Models;
use threadkeep_protocol::Home;
use threadkeep_store::Store;
use threadkeep_tools::shell::LoginShells;
use threadkeep_workspace::checkpoint::{Checkpoints, Limits};
use threadkeep_workspace::guard::{GuardNotice, Notify};
use threadkeep_workspace::{Options, Workspaces};

use crate::error::Result;
use crate::{now_ms, pools};

const TOOLS_RELOADED_AT: &str = "tools reloaded at";

/// One for the daemon's life. It knows nothing of threads or clients.
pub struct Services {
    pub home: Home,
    pub limits: threadkeep_config::Daemon,
    pub store: Store,
    pub workspaces: Workspaces,
    /// Tells clients what the guard has done. The daemon sets it, since services know of no clients.
    pub on_guard_notice: Arc<OnceLock<Notify>>,
    pub models: Models,
    pub mcp: McpPool,
    pub login_shells: LoginShells,
    /// Set once the worktrees that a crash left half made or half removed are gone.
    pub worktrees_tidied: tokio::sync::OnceCell<()>,
    scratch: OnceLock<Scratch>,
    /// When the user last reloaded MCP servers.
    tools_reloaded_at: AtomicI64,
}

/// For ephemeral threads, and for the diffs of threads that keep no checkpoints. It touches no disk.
pub struct Scratch {
    pub store: Store,
    pub checkpoints: Checkpoints,
}

impl Services {
    pub fn new(home: Home, store: Store, config: Config) -> Self {
        let threadkeep_config::Checkpoints { max_file_bytes, budget_bytes, .. } = config.checkpoints;
        let limits = Limits { file_bytes: max_file_bytes, history_bytes: budget_bytes, ..Limits::default() };
        let reloaded_at =
            store.recall(TOOLS_RELOADED_AT).ok().flatten().and_then(|bytes| bytes.try_into().ok());
        let on_guard_notice = Arc::<OnceLock<Notify>>::default();
        let tell_clients = on_guard_notice.clone();
        let notify = Arc::new(move |notice: GuardNotice| {
            tracing::warn!("{}", notice.message);
            tell_clients.get().inspect(|tell| tell(notice));
        });
        let options = Options::new(Some(home.path().join("workspaces")), notify);
        Self {
            home,
            limits: config.daemon,
            workspaces: Workspaces::new(Checkpoints::new(store.clone(), limits), options),
            on_guard_notice,
            models: Models::new(),
            login_shells: LoginShells::default(),
            mcp: McpPool::new(store.clone()),
            store,
            worktrees_tidied: tokio::sync::OnceCell::new(),
            scratch: OnceLock::new(),
            tools_reloaded_at: reloaded_at.map_or(0, i64::from_le_bytes).into(),
        }
    }

    /// Reads an index.
    pub async fn query<T: Send + 'static>(&self, query: impl FnOnce(&Store) -> T + Send + 'static) -> T {
        let store = self.store.clone();
        pools::QUERIES.run(move || query(&store)).await
    }

    pub fn scratch(&self) -> Result<&Scratch> {
        if let Some(scratch) = self.scratch.get() {
            return Ok(scratch);
        }
        let store = Store::in_memory()?;
        let limits = Limits { history_bytes: 16 << 20, ..Limits::default() };
        let checkpoints = Checkpoints::new(store.clone(), limits);
        Ok(self.scratch.get_or_init(|| Scratch { store, checkpoints }))
    }

    pub fn tools_reloaded_at(&self) -> i64 {
        self.tools_reloaded_at.load(Ordering::Relaxed)
    }

    /// Every thread takes the servers' present tools at its next turn.
    pub async fn reload_mcp_servers(&self) -> Result<()> {
        self.mcp.reload().await;
        let now = now_ms();
        self.tools_reloaded_at.store(now, Ordering::Relaxed);
        Ok(self.store.remember(TOOLS_RELOADED_AT, &now.to_le_bytes(), None).await?)
    }
}
