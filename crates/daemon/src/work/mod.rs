//! The slow things that a thread's machine asks for. Each runs beside the thread and reports back once.

pub mod auto_review;
pub mod compact;
pub mod context;
mod environment;
pub mod files;
pub mod folders;
pub mod hooks;
mod machine;
pub mod markers;
pub mod mcp;
pub mod message;
pub mod model;
pub mod network;
pub mod plans;
pub mod tools;
pub mod worktree;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use threadkeep_agent::approval::Permissions;
use threadkeep_agent::machine::Input;
use threadkeep_agent::{Settings, State};
use threadkeep_config::Config;
use threadkeep_model::Endpoint;
use threadkeep_protocol::{ApprovalsReviewer, SessionSource, ThreadBackgroundTerminal};
use threadkeep_sandbox::{Policy, Session};
use threadkeep_store::Store;
use threadkeep_tools::shell::{JobInfo, Jobs};
use tokio_util::sync::CancellationToken;

use crate::connection::{Connection, Subscribers};
use crate::error::{Error, Result};
use crate::services::Services;
use crate::settings::TurnConfig;

/// What is assumed of a model whose context window nobody knows.
const DEFAULT_WINDOW: u64 = 128_000;
const DEFAULT_OUTPUT_BYTES: u64 = 24_000;

/// What a loaded thread's work shares from turn to turn. Dropping it ends the thread's jobs and servers.
pub struct ThreadResources {
    id: String,
    ephemeral: bool,
    store: Store,
    subscribers: Arc<Subscribers>,
    services: Arc<Services>,
    session: Session,
    pub jobs: Jobs,
    /// What each job with a grant was given, by the call that started it.
    job_permissions: Mutex<BTreeMap<String, Permissions>>,
    secrets: environment::ThreadSecrets,
    open_ports: network::OpenPorts,
    pub files: files::FileTracking,
    endpoint: Mutex<Option<Endpoint>>,
    mcp: Mutex<mcp::McpState>,
    /// The warnings from the last time that context was prepared, which are not given again.
    warned: Mutex<Vec<String>>,
    /// The connection that the turn is for, if it is for one.
    pub turn_client: Mutex<Weak<Connection>>,
}

impl ThreadResources {
    pub fn new(
        services: Arc<Services>,
        id: &str,
        ephemeral: bool,
        store: Store,
        subscribers: Arc<Subscribers>,
        state: &State,
    ) -> Self {
        let session = Session::with_proxy();
        Self {
            id: id.to_owned(),
            ephemeral,
            store,
            // Each job takes several entries, so no earlier one has an id this high.
            jobs: Jobs::new(session.clone(), state.next_seq as u32),
            job_permissions: Mutex::default(),
            open_ports: Arc::default(),
            session,
            secrets: environment::ThreadSecrets::default(),
            files: files::FileTracking::new(state),
            subscribers,
            services,
            endpoint: Mutex::default(),
            mcp: Mutex::default(),
            warned: Mutex::default(),
            turn_client: Mutex::default(),
        }
    }

    /// Tells the subscribers what they have not heard yet.
    pub fn warn_of_new(&self, warnings: &[String]) {
        let mut warned = self.warned.lock();
        for warning in warnings {
            if !warned.contains(warning) {
                self.subscribers.warn(warning);
                warned.push(warning.clone());
            }
        }
    }

    /// The running jobs, as clients see them.
    pub fn list_jobs(&self) -> Vec<ThreadBackgroundTerminal> {
        let open_ports = self.open_ports.lock();
        let describe = |job: JobInfo| ThreadBackgroundTerminal {
            process_id: job.id.to_string(),
            ports: open_ports.get(&job.item_id).cloned().unwrap_or_default(),
            item_id: job.item_id,
            command: job.command,
            cwd: job.cwd,
        };
        self.jobs.list().into_iter().map(describe).collect()
    }

    /// Whether the turn is for a client that waits for its end, while no subscriber would answer a question.
    pub fn nobody_can_be_asked(&self) -> bool {
        let Some(client) = self.turn_client.lock().upgrade() else { return false };
        let can_answer = |other: &Arc<Connection>| {
            self.subscribers.can_ask(other) && other.source() != SessionSource::Exec
        };
        client.is_open()
            && self.subscribers.has(&client)
            && !self.subscribers.connections().iter().any(can_answer)
    }
}

impl Drop for ThreadResources {
    fn drop(&mut self) {
        self.services.mcp.release(&self.id);
        self.services.workspaces.forget(&self.id);
    }
}

/// The way from running work back to its thread, for what cannot wait until the work ends.
pub trait Report: network::CommandAccess + mcp::Elicit + tools::agents::Relatives {
    /// Returns once the thread has taken the inputs and stored their entries.
    fn report(&self, inputs: Vec<Input>) -> BoxFuture<'_, ()>;
}

/// What every piece of a turn's work is given.
#[derive(Clone)]
pub struct TurnContext {
    pub turn_id: String,
    pub turn_config: Arc<TurnConfig>,
    pub resources: Arc<ThreadResources>,
    pub reporter: Arc<dyn Report>,
    /// Hurries the work to its report.
    pub cancel: CancellationToken,
}

impl TurnContext {
    fn thread_id(&self) -> &str {
        &self.resources.id
    }

    fn config(&self) -> &Config {
        &self.turn_config.config
    }

    fn settings(&self) -> &Settings {
        &self.turn_config.settings
    }

    fn policy(&self) -> &Policy {
        self.turn_config.policy()
    }

    fn services(&self) -> &Services {
        &self.resources.services
    }

    fn subscribers(&self) -> &Subscribers {
        &self.resources.subscribers
    }

    /// Whether a person or the automatic reviewer would answer a request for approval.
    fn has_reviewer(&self) -> bool {
        self.settings().reviewer == ApprovalsReviewer::AutoReview || !self.resources.nobody_can_be_asked()
    }

    fn mcp_scope(&self) -> threadkeep_mcp::Scope<'_> {
        self.turn_config.mcp_scope(self.thread_id())
    }

    async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.cancel.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::cancelled()))
    }

    /// The endpoint that the settings name.
    async fn connect(&self) -> Result<Endpoint> {
        let TurnConfig { config, settings, .. } = &*self.turn_config;
        let provider = config.provider(&settings.provider)?;
        let info = config.model_info(&settings.model);
        Ok(self.services().models.endpoint(provider, &config.env, &settings.model, &info).await?)
    }

    /// The one that was found when context was last prepared.
    fn endpoint(&self) -> Result<Endpoint> {
        self.resources.endpoint.lock().clone().ok_or_else(|| Error::internal("the turn has no endpoint"))
    }

    /// The model's window, by what its server says once that has been asked.
    fn window(&self) -> Option<u64> {
        match &*self.resources.endpoint.lock() {
            Some(endpoint) => endpoint.window(),
            None => self.config().model_info(&self.settings().model).context_window,
        }
    }

    /// How much of one tool's output the model gets. Even all digits then fill under half the window.
    fn output_bytes(&self) -> usize {
        let wanted = self
            .config()
            .tool_output_token_limit
            .map_or(DEFAULT_OUTPUT_BYTES, |tokens| tokens.saturating_mul(4));
        wanted.min(self.window().unwrap_or(DEFAULT_WINDOW) / 3) as usize
    }
}
