//! Reaching a server of any revision, over stdio or streamable HTTP.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitationCapability, Implementation, ProtocolVersion,
    SubscriptionFilter,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService,
};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{AuthClient, AuthorizationManager, StreamableHttpClientTransport};
use rmcp::{ClientHandler, Peer, RoleClient};
use threadkeep_config::McpLaunch;
use threadkeep_sandbox::{Command, Streams};
use threadkeep_tools::timer;
use tokio::time::timeout;

use crate::bounded::Bounded;
use crate::catalog::Catalog;
use crate::connection::{Connection, Shared};
use crate::failure::Failure;
use crate::mended::{MendedClient, MendedPipe};
use crate::oauth::Account;
use crate::process::{EXIT_GRACE, Pipes, Process};
use crate::server::Spec;

/// It begins with `server/discover`, and has no sessions.
const CURRENT: ProtocolVersion = ProtocolVersion::V_2026_07_28;
/// The last revision that begins with `initialize`, which older servers answer too.
const LAST_WITH_HANDSHAKE: ProtocolVersion = ProtocolVersion::V_2025_11_25;

type Service = RunningService<RoleClient, Handler>;

/// The side of a connection that owns the process and the transport. Dropping it ends both.
pub(super) struct Running {
    service: Service,
    process: Option<Process>,
}

struct Handler(Arc<Shared>);

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = ClientCapabilities::default();
        capabilities.elicitation =
            Some(ElicitationCapability::new().with_form(Default::default()).with_url(Default::default()));
        ClientConfig::new(capabilities, Implementation::new("threadkeep", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(LAST_WITH_HANDSHAKE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.changes.fetch_add(1, Relaxed);
    }

    async fn on_prompt_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.changes.fetch_add(1, Relaxed);
    }
}

/// Starts the server and lists what it has, within the startup timeout. With no `account`, it sends no login.
pub(super) async fn start(
    spec: &Spec,
    account: Option<&Account>,
) -> Result<(Running, Connection, Catalog), Failure> {
    let mut process = None;
    let shared = Arc::<Shared>::default();
    let handshake = async {
        let service = match &spec.launch {
            McpLaunch::Stdio { program, args, env, cwd } => {
                let argv = [program.into()].into_iter().chain(args.iter().map(Into::into)).collect();
                let streams = Streams::Apart { stdin: true };
                let (started, pipes) =
                    Process::start(Command { argv, cwd: cwd.clone(), env: env.clone(), streams }).await?;
                process = Some(started);
                Box::pin(over_stdio(pipes, &shared)).await?
            }
            McpLaunch::Http { url, headers } => {
                let client = spec.route.as_ref().ok_or("its url is not valid")?.client().await?;
                let manager = match account {
                    Some(account) => Box::pin(account.manager()).await?,
                    None => without_login(url).await?,
                };
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(header_map(headers)?);
                Box::pin(over_http(AuthClient::new(MendedClient(client), manager), config, &shared)).await?
            }
        };
        let connection = Connection::new(&spec.name, service.peer().clone(), shared.clone());
        let catalog = Box::pin(connection.catalog()).await?;
        Ok::<_, Failure>((service, connection, catalog))
    };
    let mut failure = match timer::timeout(spec.startup_timeout, Box::pin(handshake)).await {
        Some(Ok((service, connection, catalog))) => {
            return Ok((Running { service, process }, connection, catalog));
        }
        Some(Err(failure)) => shared.explain(failure),
        None => format!("it did not start in {:?}; raise startup_timeout_sec", spec.startup_timeout).into(),
    };
    if let Some(process) = process {
        failure.reason = process.explain(failure.reason).await;
    }
    Err(failure)
}

/// Some older servers exit or stay silent when the first request is not `initialize`, so that is tried first.
async fn over_stdio(pipes: Pipes, shared: &Arc<Shared>) -> Result<Service, Failure> {
    let serve = |Pipes(output, input), lifecycle| {
        let transport =
            Bounded::new(AsyncRwTransport::new_client(MendedPipe::new(output), input), shared.clone());
        Box::pin(Handler(shared.clone()).serve_with_lifecycle(transport, lifecycle))
    };
    let spare = pipes.try_clone().map_err(|error| error.to_string())?;
    match serve(pipes, ClientLifecycleMode::Initialize).await {
        Err(refusal @ ClientInitializeError::JsonRpcError(_)) => {
            let lifecycle = ClientLifecycleMode::Discover { preferred_versions: vec![CURRENT] };
            serve(spare, lifecycle).await.map_err(|error| match error {
                ClientInitializeError::NoCompatibleProtocolVersion { .. } => error.into(),
                _ => refusal.into(),
            })
        }
        served => Ok(served?),
    }
}

/// Older servers refuse `server/discover` in many ways, so any refusal but a demand to sign in leads to `initialize`.
async fn over_http(
    client: AuthClient<MendedClient>,
    config: StreamableHttpClientTransportConfig,
    shared: &Arc<Shared>,
) -> Result<Service, Failure> {
    let serve = |lifecycle| {
        let transport = StreamableHttpClientTransport::with_client(client.clone(), config.clone());
        Box::pin(
            Handler(shared.clone()).serve_with_lifecycle(Bounded::new(transport, shared.clone()), lifecycle),
        )
    };
    let either = ClientLifecycleMode::Auto { preferred_versions: vec![CURRENT], legacy_version: None };
    match serve(either).await.map_err(Failure::from) {
        Err(Failure { challenge: None, .. }) => Ok(serve(ClientLifecycleMode::Initialize).await?),
        served => served,
    }
}

async fn without_login(url: &str) -> Result<AuthorizationManager, Failure> {
    let client = Arc::new(crate::oauth::NoClient);
    Ok(AuthorizationManager::new_with_oauth_http_client(url, client)
        .await
        .map_err(|_| "its url is not valid")?)
}

pub(super) fn header_map(
    headers: &BTreeMap<String, String>,
) -> Result<HashMap<HeaderName, HeaderValue>, String> {
    let parse = |name: &str, value: &str| {
        let mut value = HeaderValue::from_str(value.trim()).ok()?;
        value.set_sensitive(true);
        Some((name.parse().ok()?, value))
    };
    headers
        .iter()
        .map(|(name, value)| parse(name, value).ok_or(format!("its header `{name}` is not valid")))
        .collect()
}

impl Running {
    /// Returns when the server has ended, by itself or because `stop` came.
    pub async fn serve_until(self, stop: impl Future<Output = ()>) {
        let cancel = self.service.cancellation_token();
        let changes = follow_changes(self.service.peer().clone(), self.service.service().0.clone());
        let stop = async {
            tokio::select! {
                () = stop => {}
                never = Box::pin(changes) => match never {},
            }
        };
        let mut served = std::pin::pin!(self.service.waiting());
        tokio::select! {
            _ = &mut served => return,
            () = stop => cancel.cancel(),
        }
        let exit = async {
            let _ = served.await;
            if let Some(mut process) = self.process {
                process.child.wait().await;
            }
        };
        let _ = timeout(EXIT_GRACE, exit).await;
    }
}

/// A server of the current revision tells of changed lists only when it is asked to.
async fn follow_changes(peer: Peer<RoleClient>, shared: Arc<Shared>) -> std::convert::Infallible {
    let mut filter = SubscriptionFilter::new();
    if let Some(server) = peer.peer_info().filter(|server| !server.protocol_version.has_initialize()) {
        filter.tools_list_changed = server.capabilities.tools.as_ref().and_then(|tools| tools.list_changed);
        filter.prompts_list_changed =
            server.capabilities.prompts.as_ref().and_then(|prompts| prompts.list_changed);
    }
    if (filter.tools_list_changed == Some(true) || filter.prompts_list_changed == Some(true))
        && let Ok(mut subscription) = peer.listen(filter).await
    {
        while let Ok(Some(_)) = subscription.next().await {
            shared.changes.fetch_add(1, Relaxed);
        }
    }
    std::future::pending().await
}
