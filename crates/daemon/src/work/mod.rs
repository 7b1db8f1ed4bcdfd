//! The slow things that a thread's machine asks for. Each runs beside the thread and reports back once.

pub mod assess;
pub mod brief;
mod client_tools;
mod commands;
pub mod compact;
pub mod files;
pub mod guard;
pub mod judge;
pub mod message;
pub mod model;
pub mod recovery;
pub mod run;

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use threadkeep_agent::{Settings, State};
use threadkeep_config::Config;
use threadkeep_mcp as mcp;
use threadkeep_model::Endpoint;
use threadkeep_sandbox::{Policy, Session};
use threadkeep_tools::shell::{self, Jobs};
use tokio_util::sync::CancellationToken;

pub use self::client_tools::check as check_client_tools;
pub use self::commands::remove_outputs;
use crate::connection::Connection;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::lock;
use crate::thread::{Audience, Handle};

const DEFAULT_WINDOW: u64 = 128_000;
const DEFAULT_OUTPUT_BYTES: u64 = 24_000;

/// Where a turn works and by which rules. It holds still until the turn ends or a setting changes.
pub struct Site {
    pub config: Config,
    pub settings: Settings,
    pub policy: Policy,
}

impl Site {
    pub fn new(config: Config, settings: Settings) -> Self {
        let policy = shell::policy_for(&config, &settings.sandbox_in_force(), &settings.cwd);
        Self { config, settings, policy }
    }

    pub fn mcp_scope<'a>(&'a self, thread: &'a str) -> mcp::Scope<'a> {
        mcp::Scope { config: &self.config, cwd: &self.settings.cwd, thread }
    }
}

/// What a thread's work shares from turn to turn. Dropping it ends the thread's jobs and servers.
pub struct Bench {
    daemon: Arc<Daemon>,
    handle: Arc<Handle>,
    session: Session,
    pub jobs: Jobs,
    pub files: files::Files,
    pub guard: Arc<guard::Post>,
    endpoint: Mutex<Option<Endpoint>>,
    /// The warnings of the last briefing, which are not given again.
    warned: Mutex<Vec<String>>,
    /// The connection that the turn is for.
    client: Mutex<Weak<Connection>>,
}

impl Bench {
    pub fn new(daemon: &Arc<Daemon>, handle: &Arc<Handle>, state: &State) -> Self {
        let session = Session::new();
        Self {
            daemon: daemon.clone(),
            handle: handle.clone(),
            // Each job takes several entries, so no earlier one has an id this high.
            jobs: Jobs::new(session.clone(), state.next_seq as u32),
            session,
            files: files::Files::new(state),
            guard: guard::Post::new(&daemon.home, handle),
            endpoint: Mutex::default(),
            warned: Mutex::default(),
            client: Mutex::default(),
        }
    }

    pub fn serve(&self, connection: &Arc<Connection>) {
        *lock(&self.client) = Arc::downgrade(connection);
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.daemon.mcp.release(&self.handle.id);
        self.daemon.forget_checkpoints(&self.handle.id);
    }
}

/// What every piece of work is given.
#[derive(Clone)]
pub struct Task {
    pub site: Arc<Site>,
    pub bench: Arc<Bench>,
    pub turn: String,
    pub cancel: CancellationToken,
}

impl Task {
    fn thread(&self) -> &str {
        &self.bench.handle.id
    }

    fn audience(&self) -> &Audience {
        &self.bench.handle.audience
    }

    async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.cancel.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::cancelled()))
    }

    async fn connect(&self, model: &str) -> Result<Endpoint> {
        let Site { config, settings, .. } = &*self.site;
        let provider = config.provider(&settings.provider)?;
        Ok(self.bench.daemon.models.endpoint(provider, &config.env, model, &config.model_info(model)).await?)
    }

    /// The one that the last briefing found.
    fn endpoint(&self) -> Result<Endpoint> {
        lock(&self.bench.endpoint).clone().ok_or_else(|| Error::internal("the turn has no endpoint"))
    }

    /// A local server's active window, or what the model table says, whichever is smaller.
    fn window(&self) -> Option<u64> {
        let active = lock(&self.bench.endpoint).as_ref().and_then(Endpoint::window);
        active.into_iter().chain(self.site.config.model_info(&self.site.settings.model).context_window).min()
    }

    /// How much of one tool's output the model gets. Even all digits then fill under half the window.
    fn output_bytes(&self) -> usize {
        let wanted = self
            .site
            .config
            .tool_output_token_limit
            .map_or(DEFAULT_OUTPUT_BYTES, |tokens| tokens.saturating_mul(4));
        wanted.min(self.window().unwrap_or(DEFAULT_WINDOW) / 3) as usize
    }
}

fn duration(milliseconds: Option<u64>, default: Duration) -> Duration {
    const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);
    milliseconds.map_or(default, Duration::from_millis).min(LONGEST)
}
