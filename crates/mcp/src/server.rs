//! One configured server: started when needed, started again when dead, what it offers remembered.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use threadkeep_config::{Config, Env, McpLaunch, McpServer};
use threadkeep_http::Route;
use threadkeep_store::Store;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::catalog::Catalog;
use crate::connection::Connection;
use crate::elicitation::Ask;
use crate::failure::Failure;
use crate::oauth::Account;
use crate::{connect, tool};

/// A server that fails to start is not tried again sooner, unless something cannot do without it.
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// How long a turn waits for a list that has changed.
const RELIST_WAIT: Duration = Duration::from_secs(2);

/// All that decides how a server runs. Threads with equal specs can use one server.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Spec {
    pub name: String,
    pub launch: McpLaunch,
    /// The proxy and certificates to use. Only a server with a valid URL has them.
    pub route: Option<Route>,
    pub startup_timeout: Duration,
    shared: bool,
    /// Where its catalog is remembered: for this folder, and for a folder that it has yet to run in.
    memory_keys: [String; 2],
}

impl Spec {
    pub fn new(name: &str, settings: &McpServer, env: &Env, cwd: &Path) -> Result<Self, String> {
        let anywhere = format!("mcp/{name}/{}", settings.fingerprint());
        let here = format!("{anywhere}/{}", blake3::hash(cwd.as_os_str().as_encoded_bytes()));
        let launch = settings.launch(env, cwd)?;
        let route = match &launch {
            McpLaunch::Http { url, .. } => url.parse().ok().map(|url| Route::new(env, &url)),
            McpLaunch::Stdio { .. } => None,
        };
        Ok(Self {
            name: name.to_owned(),
            launch,
            route,
            startup_timeout: settings.startup_timeout(),
            shared: settings.shared,
            memory_keys: [here, anywhere],
        })
    }
}

/// A configured server, which outlives any one process or session of it.
pub(super) struct Server {
    base: Arc<Base>,
    run: Mutex<Option<Run>>,
}

/// What a server's runs have in common.
struct Base {
    spec: Spec,
    account: Option<Account>,
    store: Store,
    startup: watch::Sender<Startup>,
}

/// How a server's latest start went. A failure stands while the server is tried again.
#[derive(Clone, PartialEq)]
pub(super) enum Startup {
    Starting,
    Ready(Duration),
    Failed(Failure),
}

/// One process or session. It ends when the last clone is dropped.
#[derive(Clone)]
struct Run {
    state: watch::Receiver<State>,
    began: Instant,
}

#[derive(Clone)]
enum State {
    Starting,
    Ready(Arc<Ready>),
    Failed(Failure, Instant),
    Ended,
}

struct Ready {
    connection: Connection,
    catalog: Mutex<Arc<Catalog>>,
}

impl Server {
    pub fn new(spec: Spec, config: &Config, store: Store) -> Self {
        let account = Account::of(config, &spec);
        let startup = watch::Sender::new(Startup::Starting);
        Self { base: Arc::new(Base { spec, account, store, startup }), run: Mutex::default() }
    }

    pub fn is(&self, spec: &Spec) -> bool {
        self.base.spec == *spec
    }

    pub fn account(&self) -> Option<&Account> {
        self.base.account.as_ref()
    }

    pub fn startup(&self) -> watch::Receiver<Startup> {
        self.base.startup.subscribe()
    }

    /// Grows when it becomes ready, and when its lists change.
    pub fn version(&self) -> u64 {
        self.if_ready().map_or(0, |ready| 1 + ready.connection.changes())
    }

    pub fn warm(&self) {
        self.run(RETRY_AFTER);
    }

    /// Calls under way finish first on the old process.
    pub fn restart(&self) {
        self.run.lock().take();
        self.base.startup.send_replace(Startup::Starting);
        self.warm();
    }

    /// What it offers now, however long that takes to find out.
    pub async fn catalog(&self) -> Result<Arc<Catalog>, Failure> {
        let mut run = self.run(Duration::ZERO);
        let ready = run.ready().await?;
        Ok(self.refresh(&ready, self.base.spec.startup_timeout).await)
    }

    /// What it offers, or what it offered last time if it is not ready `grace` after it began to start. With a
    /// remembered catalog it waits `grace_if_known`.
    pub async fn catalog_within(&self, grace: Duration, grace_if_known: Duration) -> Option<Arc<Catalog>> {
        let mut run = self.run(RETRY_AFTER);
        if let Some(ready) = self.if_ready() {
            return Some(self.refresh(&ready, RELIST_WAIT).await);
        }
        let remembered = self.base.recall();
        let grace = match remembered {
            _ if self.failure().is_some() => Duration::ZERO,
            Some(_) => grace_if_known,
            None => grace,
        };
        let left = grace.saturating_sub(run.began.elapsed());
        if !left.is_zero()
            && let Ok(Ok(ready)) = timeout(left, run.ready()).await
        {
            return Some(self.refresh(&ready, RELIST_WAIT).await);
        }
        remembered
    }

    pub fn failure(&self) -> Option<Failure> {
        match &*self.base.startup.borrow() {
            Startup::Failed(failure) => Some(failure.clone()),
            Startup::Starting | Startup::Ready(_) => None,
        }
    }

    pub fn lists_as_writing(&self, name: &str) -> bool {
        let Some(ready) = self.if_ready() else { return false };
        ready.catalog.lock().tools.iter().any(|listed| listed.name == name && !tool::is_read_only(listed))
    }

    /// Sends a request, at most once.
    pub async fn request(
        &self,
        method: &str,
        params: Value,
        limit: Duration,
        ask: Ask<'_>,
    ) -> Result<Value, String> {
        let (_run, ready) = self.answering().await?;
        match ready.connection.interact(method, params, limit, ask).await {
            Ok(result) => Ok(result),
            Err(failure) => Err(self.base.explain(failure).await.reason),
        }
    }

    pub async fn list(&self, method: &str, key: &str) -> Result<Vec<Value>, String> {
        let (_run, ready) = self.answering().await?;
        match timeout(self.base.spec.startup_timeout, ready.connection.list(method, key)).await {
            Ok(Ok(entries)) => Ok(entries),
            Ok(Err(failure)) => Err(self.base.explain(failure).await.reason),
            Err(_) => Err(format!("no answer in {:?}", self.base.spec.startup_timeout)),
        }
    }

    /// A run that answers. Holding it keeps the process.
    async fn answering(&self) -> Result<(Run, Arc<Ready>), String> {
        let not_sent =
            |failure: Failure| format!("it is not available, so nothing was done: {}", failure.reason);
        let mut run = self.run(Duration::ZERO);
        let mut ready = run.ready().await.map_err(not_sent)?;
        if !ready.connection.is_answering().await {
            self.run.lock().take_if(|current| current.state.same_channel(&run.state));
            run = self.run(Duration::ZERO);
            ready = run.ready().await.map_err(not_sent)?;
        }
        Ok((run, ready))
    }

    fn if_ready(&self) -> Option<Arc<Ready>> {
        match &*self.run.lock().as_ref()?.state.borrow() {
            State::Ready(ready) => Some(ready.clone()),
            _ => None,
        }
    }

    async fn refresh(&self, ready: &Ready, limit: Duration) -> Arc<Catalog> {
        if ready.connection.has_changed()
            && let Ok(Ok(changed)) = timeout(limit, Box::pin(ready.connection.catalog())).await
            && changed != **ready.catalog.lock()
        {
            let changed = Arc::new(changed);
            *ready.catalog.lock() = changed.clone();
            self.base.remember(&changed).await;
        }
        ready.catalog.lock().clone()
    }

    /// The current run, or a new one in place of one that ended, or that failed over `retry_after` ago.
    fn run(&self, retry_after: Duration) -> Run {
        let mut current = self.run.lock();
        current.take_if(|run| match &*run.state.borrow() {
            State::Starting => false,
            State::Ready(ready) => ready.connection.is_closed(),
            State::Failed(_, at) => at.elapsed() >= retry_after,
            State::Ended => true,
        });
        let start = || {
            let (sender, state) = watch::channel(State::Starting);
            tokio::spawn(self.base.clone().supervise(sender));
            Run { state, began: Instant::now() }
        };
        current.get_or_insert_with(start).clone()
    }
}

impl Run {
    async fn ready(&mut self) -> Result<Arc<Ready>, Failure> {
        match self.state.wait_for(|state| !matches!(state, State::Starting)).await.as_deref() {
            Ok(State::Ready(ready)) => Ok(ready.clone()),
            Ok(State::Failed(failure, _)) => Err(failure.clone()),
            _ => Err("it ended as soon as it had started".into()),
        }
    }
}

impl Base {
    /// A run's task: starts the server, and ends it when nobody is left to watch `state`.
    async fn supervise(self: Arc<Self>, state: watch::Sender<State>) {
        let began = Instant::now();
        if matches!(*self.startup.borrow(), Startup::Ready(_)) {
            self.announce(Startup::Starting);
        }
        let started = tokio::select! {
            started = Box::pin(connect::start(&self.spec, self.account.as_ref())) => started,
            () = state.closed() => return,
        };
        match started {
            Ok((running, connection, catalog)) => {
                let catalog = Arc::new(catalog);
                state.send_replace(State::Ready(Arc::new(Ready {
                    connection,
                    catalog: catalog.clone().into(),
                })));
                self.announce(Startup::Ready(began.elapsed()));
                self.remember(&catalog).await;
                running.serve_until(state.closed()).await;
                state.send_replace(State::Ended);
            }
            Err(failure) => {
                let failure = self.explain(failure).await;
                self.announce(Startup::Failed(failure.clone()));
                state.send_replace(State::Failed(failure, Instant::now()));
            }
        }
    }

    fn announce(&self, startup: Startup) {
        self.startup.send_if_modified(|current| std::mem::replace(current, startup) != *current);
    }

    /// The failure with its remedy, and without the server's keys.
    async fn explain(&self, Failure { reason, challenge }: Failure) -> Failure {
        let login = format!("`threadkeep mcp login {}`", self.spec.name);
        let reason = match (&challenge, &self.account) {
            (Some(challenge), Some(account)) => match account.note_refusal(challenge).await.join(" ") {
                scopes if scopes.is_empty() => format!("it needs the user to sign in, with {login}"),
                scopes => format!("it needs the scopes `{scopes}`, which the user can grant with {login}"),
            },
            (Some(_), None) => return "it refused the token in its settings".into(),
            (None, _) => self.spec.launch.redact(&reason),
        };
        Failure { reason, challenge }
    }

    async fn remember(&self, catalog: &Catalog) {
        let Ok(json) = serde_json::to_vec(catalog) else { return };
        // Both are written at once, so that they share a commit.
        let [here, anywhere] =
            self.spec.memory_keys.each_ref().map(|key| self.store.remember(key, &json, None));
        if let Err(error) = tokio::try_join!(here, anywhere) {
            tracing::warn!(%error, "cannot remember an MCP server's tools");
        }
    }

    fn recall(&self) -> Option<Arc<Catalog>> {
        self.spec
            .memory_keys
            .iter()
            .find_map(|key| serde_json::from_slice(&self.store.recall(key).ok()??).ok())
    }
}
