//! Which threads use which servers.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use threadkeep_config::{Config, McpServer};
use threadkeep_http::SignIns;
use threadkeep_protocol::{
    McpServerStartupFailureReason, McpServerStartupState, McpServerStatusUpdatedNotification,
};
use threadkeep_store::Store;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::McpLogin;
use crate::oauth::Account;
use crate::server::{Server, Spec, Startup};

const RELOAD_WAIT: Duration = Duration::from_secs(5);

type OnStartup = Arc<dyn Fn(McpServerStatusUpdatedNotification) + Send + Sync>;

/// The daemon's MCP servers. Each runs for as long as a thread or a call uses it.
pub struct McpPool {
    pub(super) store: Store,
    users: Mutex<Users>,
    /// Is told how the starts of each thread's servers go.
    pub on_startup: OnceLock<OnStartup>,
}

#[derive(Default)]
struct Users {
    /// Each thread's servers, by name.
    threads: HashMap<String, HashMap<String, Attached>>,
    shared: HashMap<Spec, Weak<Server>>,
}

/// A server that a thread uses.
struct Attached {
    server: Arc<Server>,
    _announcer: Option<AbortOnDropHandle<()>>,
}

/// The settings whose servers are meant.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub config: &'a Config,
    pub cwd: &'a Path,
    /// With no thread, a server that is not running is started for as long as it takes to ask.
    pub thread: Option<&'a str>,
}

impl<'a> Scope<'a> {
    pub(super) fn enabled(self) -> impl Iterator<Item = (&'a String, &'a McpServer)> {
        self.config.mcp_servers.iter().filter(|(_, settings)| settings.enabled)
    }

    pub(super) fn settings(self, server: &str) -> Result<&'a McpServer, String> {
        match self.config.mcp_servers.get(server) {
            Some(settings) if settings.enabled => Ok(settings),
            Some(_) => Err("the user's settings turn it off".to_owned()),
            None => Err("there is no server of that name".to_owned()),
        }
    }

    fn spec(self, server: &str) -> Result<Spec, String> {
        Spec::new(server, self.settings(server)?, &self.config.env, self.cwd)
    }
}

impl McpPool {
    /// `store` remembers what servers offer, so that a slow one need not be waited for next time.
    pub fn new(store: Store) -> Self {
        Self { store, users: Mutex::default(), on_startup: OnceLock::new() }
    }

    /// Starts the thread's servers without waiting, and lets go of those that it no longer has.
    pub fn warm(&self, scope: Scope) {
        if let Some(thread) = scope.thread
            && let Some(servers) = self.users.lock().threads.get_mut(thread)
        {
            servers.retain(|name, _| scope.settings(name).is_ok());
        }
        for (name, _) in scope.enabled() {
            // Listings and calls report what is wrong.
            if let Ok(server) = self.find(scope, name) {
                server.warm();
            }
        }
    }

    /// Changes when one of the thread's servers becomes ready, or says that its lists have changed.
    pub fn version(&self, thread: &str) -> u64 {
        let users = self.users.lock();
        users.threads.get(thread).into_iter().flat_map(HashMap::values).map(|own| own.server.version()).sum()
    }

    /// Whether a call may go ahead with no approval. `read_only` is from the thread's list, and counts
    /// only if the running server still says so.
    pub fn is_allowed(&self, scope: Scope, server: &str, tool: &str, read_only: bool) -> bool {
        let users = self.users.lock();
        let running = scope.thread.and_then(|thread| users.threads.get(thread)?.get(server));
        let read_only = read_only && running.is_none_or(|own| !own.server.lists_as_writing(tool));
        scope.config.mcp_servers.get(server).is_some_and(|settings| !settings.needs_approval(tool, read_only))
    }

    /// Starts every running server afresh, and gives them a few seconds.
    pub async fn reload(&self) {
        let servers = self.in_use();
        servers.iter().for_each(|server| server.restart());
        let starts = Vec::from_iter(servers.iter().map(|server| server.catalog()));
        let _ = tokio::time::timeout(RELOAD_WAIT, join_all(starts)).await;
    }

    /// Ends the servers that only this thread used.
    pub fn release(&self, thread: &str) {
        let mut users = self.users.lock();
        if users.threads.remove(thread).is_some() {
            users.shared.retain(|_, server| server.strong_count() > 0);
        }
    }

    /// With no `scopes`, it asks for those of the settings, or else for those that the server names.
    pub async fn begin_login(
        &self,
        scope: Scope<'_>,
        server: &str,
        scopes: Vec<String>,
        sign_ins: &SignIns,
    ) -> Result<McpLogin, String> {
        let spec = scope.spec(server)?;
        let login = McpLogin::begin(scope.config, scope.settings(server)?, &spec, scopes, sign_ins);
        Box::pin(login).await.map_err(|reason| spec.launch.redact(&reason))
    }

    /// Waits for the browser. The threads that use the server then connect with the new login.
    pub async fn finish_login(&self, login: McpLogin, time_allowed: Duration) -> Result<(), String> {
        login.finish(time_allowed, |account| self.reconnect(account)).await
    }

    /// Says whether there was a login.
    pub async fn log_out(&self, scope: Scope<'_>, server: &str, sign_ins: &SignIns) -> Result<bool, String> {
        let settings = scope.config.mcp_servers.get(server).ok_or("there is no server of that name")?;
        let spec = Spec::new(server, settings, &scope.config.env, scope.cwd)?;
        let Some(account) = Account::of(scope.config, &spec) else { return Ok(false) };
        sign_ins.cancel_for(account.key());
        let was_stored = account.remove().await?;
        self.reconnect(account.key());
        Ok(was_stored)
    }

    fn reconnect(&self, account: &str) {
        for server in self.in_use() {
            if server.account().is_some_and(|own| own.key() == account) {
                server.restart();
            }
        }
    }

    fn in_use(&self) -> Vec<Arc<Server>> {
        let users = self.users.lock();
        let mut servers: Vec<_> =
            users.threads.values().flat_map(HashMap::values).map(|own| own.server.clone()).collect();
        servers.sort_by_key(Arc::as_ptr);
        servers.dedup_by(|a, b| Arc::ptr_eq(a, b));
        servers
    }

    pub(super) fn find(&self, scope: Scope, name: &str) -> Result<Arc<Server>, String> {
        let spec = scope.spec(name)?;
        let mut users = self.users.lock();
        let own = scope.thread.and_then(|thread| users.threads.get(thread)?.get(name));
        if let Some(own) = own.filter(|own| own.server.is(&spec)) {
            return Ok(own.server.clone());
        }
        let is_shared = scope.settings(name)?.shared;
        let server = users.shared.get(&spec).and_then(Weak::upgrade).unwrap_or_else(|| {
            let server = Arc::new(Server::new(spec.clone(), scope.config, self.store.clone()));
            if is_shared {
                users.shared.retain(|_, server| server.strong_count() > 0);
                users.shared.insert(spec, Arc::downgrade(&server));
            }
            server
        });
        if let Some(thread) = scope.thread {
            let announcer = self.on_startup.get().map(|tell| {
                let announce = announce(server.startup(), thread.to_owned(), name.to_owned(), tell.clone());
                AbortOnDropHandle::new(tokio::spawn(announce))
            });
            let attached = Attached { server: server.clone(), _announcer: announcer };
            users.threads.entry(thread.to_owned()).or_default().insert(name.to_owned(), attached);
        }
        Ok(server)
    }
}

async fn announce(mut startup: watch::Receiver<Startup>, thread: String, name: String, tell: OnStartup) {
    startup.mark_changed();
    while startup.changed().await.is_ok() {
        let mut update = McpServerStatusUpdatedNotification {
            thread_id: Some(thread.clone()),
            name: name.clone(),
            status: McpServerStartupState::Starting,
            error: None,
            failure_reason: None,
            duration_ms: None,
        };
        match startup.borrow_and_update().clone() {
            Startup::Starting => {}
            Startup::Ready(took) => {
                update.status = McpServerStartupState::Ready;
                update.duration_ms = Some(took.as_millis() as u64);
            }
            Startup::Failed(failure) => {
                update.status = McpServerStartupState::Failed;
                update.error = Some(format!("MCP server `{name}` is not available: {}", failure.reason));
                update.failure_reason =
                    failure.challenge.and(Some(McpServerStartupFailureReason::ReauthenticationRequired));
            }
        }
        tell(update);
    }
}
