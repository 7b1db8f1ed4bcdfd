//! One configured server: started when needed, started again when dead, its tools remembered.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Map, Value};
use threadkeep_config::{Env, McpLaunch, McpServer};
use threadkeep_http::Route;
use threadkeep_protocol::{McpToolCallResult, Tool};
use threadkeep_store::Store;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::connect::{self, Connection};
use super::{split, tool};

/// A server that fails to start is not tried again sooner, unless something cannot do without it.
const RETRY_AFTER: Duration = Duration::from_secs(10);

type Tools = Arc<[Tool]>;

/// All that decides how a server runs. Threads with equal specs can use one server.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Spec {
    pub launch: McpLaunch,
    /// The proxy and certificates to use. Only a server with a valid URL has them.
    pub route: Option<Route>,
    pub startup_timeout: Duration,
    shared: bool,
    /// Where its tools are remembered: for this folder, and for a folder that it has yet to run in.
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
    store: Store,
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
    Ready(Arc<Connection>, Arc<Mutex<Tools>>),
    Failed(String, Instant),
    Ended,
}

impl Server {
    pub fn new(spec: Spec, store: Store) -> Self {
        Self { base: Arc::new(Base { spec, store }), run: Mutex::default() }
    }

    pub fn is(&self, spec: &Spec) -> bool {
        self.base.spec == *spec
    }

    pub fn warm(&self) {
        self.run(RETRY_AFTER);
    }

    pub async fn restart(&self) {
        self.run.lock().take();
        let _ = self.run(Duration::ZERO).ready().await;
    }

    /// Its tools as they are now.
    pub async fn tools(&self) -> Result<Tools, String> {
        self.list(self.run(Duration::ZERO)).await
    }

    /// Its tools, or the remembered ones once `grace` has passed since it began to start; and what the
    /// user should know.
    pub async fn tools_within(&self, grace: Duration) -> (Tools, Option<String>) {
        let run = self.run(RETRY_AFTER);
        if !matches!(*run.state.borrow(), State::Starting)
            && let Ok(Ok(tools)) = timeout(grace, self.list(run.clone())).await
        {
            return (tools, None);
        }
        let remembered = self.base.recall();
        // Even with a list at hand a quick server is worth a moment: it may have changed.
        let grace = if remembered.is_some() { grace / 4 } else { grace };
        match (timeout(grace.saturating_sub(run.began.elapsed()), self.list(run)).await, remembered) {
            (Ok(Err(reason)), Some(tools)) => (tools, Some(reason)),
            (Ok(listed), _) => split(listed),
            (Err(_), Some(tools)) => (tools, None),
            (Err(_), None) => {
                split(Err("it is still starting; a new thread or a reload will have its tools, \
                and `required = true` waits for them"
                    .to_owned()))
            }
        }
    }

    pub fn lists_as_writing(&self, name: &str) -> bool {
        let Some(State::Ready(_, tools)) = self.run.lock().as_ref().map(|run| run.state.borrow().clone())
        else {
            return false;
        };
        tools.lock().iter().any(|listed| listed.name == name && !tool::is_read_only(listed))
    }

    /// The result, and whether the tool calls it an error.
    pub async fn call(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
        limit: Duration,
    ) -> Result<(McpToolCallResult, bool), String> {
        let not_sent = |reason| format!("it is not available, so the tool was not called: {reason}");
        let mut run = self.run(Duration::ZERO);
        let (mut connection, _) = run.ready().await.map_err(not_sent)?;
        if !connection.is_answering().await {
            self.run.lock().take_if(|current| current.state.same_channel(&run.state));
            run = self.run(Duration::ZERO);
            connection = run.ready().await.map_err(not_sent)?.0;
        }
        connection.call(tool, arguments, limit).await.map_err(|reason| self.base.spec.launch.redact(&reason))
    }

    async fn list(&self, mut run: Run) -> Result<Tools, String> {
        let (connection, tools) = run.ready().await?;
        if connection.tools_changed()
            && let Ok(Ok(changed)) = timeout(self.base.spec.startup_timeout, connection.list()).await
        {
            *tools.lock() = changed.clone();
            self.base.remember(&changed).await;
        }
        Ok(tools.lock().clone())
    }

    /// The current run, or a new one in place of one that ended, or that failed over `retry_after` ago.
    fn run(&self, retry_after: Duration) -> Run {
        let mut current = self.run.lock();
        current.take_if(|run| match &*run.state.borrow() {
            State::Starting => false,
            State::Ready(connection, _) => connection.is_closed(),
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
    async fn ready(&mut self) -> Result<(Arc<Connection>, Arc<Mutex<Tools>>), String> {
        match self.state.wait_for(|state| !matches!(state, State::Starting)).await.as_deref() {
            Ok(State::Ready(connection, tools)) => Ok((connection.clone(), tools.clone())),
            Ok(State::Failed(reason, _)) => Err(reason.clone()),
            _ => Err("it ended as soon as it had started".to_owned()),
        }
    }
}

impl Base {
    /// A run's task: starts the server, and ends it when nobody is left to watch `state`.
    async fn supervise(self: Arc<Self>, state: watch::Sender<State>) {
        let started = tokio::select! {
            started = connect::start(&self.spec) => started,
            () = state.closed() => return,
        };
        match started {
            Ok((running, connection, tools)) => {
                state.send_replace(State::Ready(Arc::new(connection), Arc::new(Mutex::new(tools.clone()))));
                self.remember(&tools).await;
                running.serve_until(state.closed()).await;
                state.send_replace(State::Ended);
            }
            Err(reason) => {
                state.send_replace(State::Failed(self.spec.launch.redact(&reason), Instant::now()));
            }
        }
    }

    async fn remember(&self, tools: &[Tool]) {
        let Ok(json) = serde_json::to_vec(tools) else { return };
        // Both are written at once, so that they share a commit.
        let [here, anywhere] =
            self.spec.memory_keys.each_ref().map(|key| self.store.remember(key, &json, None));
        if let Err(error) = tokio::try_join!(here, anywhere) {
            tracing::warn!(%error, "cannot remember an MCP server's tools");
        }
    }

    fn recall(&self) -> Option<Tools> {
        self.spec
            .memory_keys
            .iter()
            .find_map(|key| serde_json::from_slice(&self.store.recall(key).ok()??).ok())
    }
}
