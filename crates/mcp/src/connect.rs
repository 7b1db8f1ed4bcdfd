//! One connection to a server, over stdio or streamable HTTP.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ClientConfig, ClientRequest, ErrorCode, Implementation,
    PingRequest, ProtocolVersion,
};
use rmcp::service::{ClientInitializeError, NotificationContext, RunningService};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};
use rmcp::{ClientHandler, Peer, RoleClient, ServiceError, ServiceExt};
use serde_json::{Map, Value};
use threadkeep_config::McpLaunch;
use threadkeep_protocol::{McpToolCallResult, Tool};
use threadkeep_sandbox::{Child, Command, Confinement, Session, Streams};
use threadkeep_tools::timer;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::bounded::Bounded;
use crate::server::Spec;

const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 1000;
const STDERR_TAIL_BYTES: usize = 1024;
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a server has to exit by itself once its input is closed.
const EXIT_GRACE: Duration = Duration::from_secs(1);
const SIGN_IN: &str =
    "it wants a login, and OAuth is not supported; give it a token with bearer_token_env_var";
const FLOODED: &str = "it kept sending requests without reading the answers, and was disconnected";

/// The side of a connection that makes requests.
pub(super) struct Connection {
    peer: Peer<RoleClient>,
    /// Counts `tools/list_changed` notifications, and how many of them the last listing had seen.
    changes: Arc<AtomicU64>,
    listed_at: AtomicU64,
    /// Whether the last call failed.
    suspect: AtomicBool,
    is_flooded: Arc<AtomicBool>,
}

/// The side that owns the process and the transport. Dropping it ends both.
pub(super) struct Running {
    service: RunningService<RoleClient, Handler>,
    process: Option<Process>,
}

struct Handler(Arc<AtomicU64>);

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        // The last revision that begins with `initialize`, which servers of every age answer.
        ClientConfig::new(Default::default(), Implementation::new("threadkeep", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::V_2025_11_25)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Starts the server and lists its tools, within the startup timeout.
pub(super) async fn start(spec: &Spec) -> Result<(Running, Connection, Arc<[Tool]>), String> {
    let mut process = None;
    let handshake = async {
        let changes = Arc::<AtomicU64>::default();
        let handler = Handler(changes.clone());
        let is_flooded = Arc::<AtomicBool>::default();
        let service = match &spec.launch {
            McpLaunch::Stdio { program, args, env, cwd } => {
                let argv = [program.into()].into_iter().chain(args.iter().map(Into::into)).collect();
                let streams = Streams::Apart { stdin: true };
                let (started, (output, input)) =
                    Process::start(Command { argv, cwd: cwd.clone(), env: env.clone(), streams }).await?;
                process = Some(started);
                let transport = AsyncRwTransport::new_client(output, input);
                handler.serve(Bounded::new(transport, is_flooded.clone())).await
            }
            McpLaunch::Http { url, headers } => {
                let client = spec.route.as_ref().ok_or("its url is not valid")?.client().await?;
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(header_map(headers)?);
                let transport = StreamableHttpClientTransport::with_client(client, config);
                handler.serve(Bounded::new(transport, is_flooded.clone())).await
            }
        };
        let service = service.map_err(|error| match error {
            _ if is_flooded.load(Relaxed) => FLOODED.to_owned(),
            error if error.is_authorization_required() => SIGN_IN.to_owned(),
            ClientInitializeError::TransportError { error, .. } => explain_transport(&error),
            ClientInitializeError::ConnectionClosed(_) => "it closed the connection".to_owned(),
            error => error.to_string(),
        })?;
        let peer = service.peer().clone();
        let connection = Connection { peer, changes, listed_at: 0.into(), suspect: false.into(), is_flooded };
        let tools = connection.list().await?;
        Ok((service, connection, tools))
    };
    let reason = match timer::timeout(spec.startup_timeout, handshake).await {
        Some(Ok((service, connection, tools))) => {
            return Ok((Running { service, process }, connection, tools));
        }
        Some(Err(reason)) => reason,
        None => format!("it did not start in {:?}; raise startup_timeout_sec", spec.startup_timeout),
    };
    Err(match process {
        Some(process) => process.explain(reason).await,
        None => reason,
    })
}

fn header_map(headers: &BTreeMap<String, String>) -> Result<HashMap<HeaderName, HeaderValue>, String> {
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

impl Connection {
    pub fn is_closed(&self) -> bool {
        self.peer.is_transport_closed()
    }

    pub fn tools_changed(&self) -> bool {
        self.changes.load(Relaxed) != self.listed_at.load(Relaxed)
    }

    /// After a failed call it asks, since a server that hangs or has lost our session looks alive.
    pub async fn is_answering(&self) -> bool {
        if !self.suspect.load(Relaxed) {
            return true;
        }
        let ping = self.peer.send_request(ClientRequest::PingRequest(PingRequest::default()));
        let answered = match timer::timeout(PING_TIMEOUT, ping).await {
            Some(Ok(_)) => true,
            Some(Err(ServiceError::McpError(error))) => error.code == ErrorCode::METHOD_NOT_FOUND,
            _ => false,
        };
        self.suspect.store(!answered, Relaxed);
        answered
    }

    pub async fn list(&self) -> Result<Arc<[Tool]>, String> {
        let changes = self.changes.load(Relaxed);
        let listed = match self.peer.list_all_tools_with_max_pages(MAX_PAGES).await {
            Ok(listed) => listed.items,
            // A server without this method has only prompts or resources.
            Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => Vec::new(),
            Err(error) => return Err(format!("cannot list its tools: {}", self.explain(error))),
        };
        if listed.len() > MAX_TOOLS {
            return Err(format!("it lists over {MAX_TOOLS} tools"));
        }
        let tools = listed.into_iter().map(|tool| Tool {
            name: tool.name.into_owned(),
            description: tool.description.map(Into::into).or(tool.title),
            input_schema: Value::Object(Arc::unwrap_or_clone(tool.input_schema)),
            annotations: tool.annotations.and_then(|annotations| serde_json::to_value(annotations).ok()),
        });
        let mut tools: Vec<Tool> = tools.collect();
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        tools.dedup_by(|a, b| a.name == b.name);
        self.listed_at.store(changes, Relaxed);
        Ok(tools.into())
    }

    pub async fn call(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
        limit: Duration,
    ) -> Result<(McpToolCallResult, bool), String> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        // Dropping this future sends `notifications/cancelled`.
        let reason = match timer::timeout(limit, self.peer.call_tool_once(request)).await {
            Some(Ok(CallToolResponse::Complete(result))) => {
                let content =
                    result.content.iter().filter_map(|block| serde_json::to_value(block).ok()).collect();
                let structured_content = result.structured_content;
                return Ok((
                    McpToolCallResult { content, structured_content },
                    result.is_error == Some(true),
                ));
            }
            Some(Ok(_)) => "the tool asks for input or runs as a task, and neither is supported".to_owned(),
            Some(Err(error @ ServiceError::McpError(_))) => self.explain(error),
            Some(Err(error)) => format!("{}. The tool may or may not have run.", self.explain(error)),
            None => format!("no answer in {limit:?} (tool_timeout_sec). The tool may or may not have run."),
        };
        self.suspect.store(true, Relaxed);
        Err(reason)
    }

    fn explain(&self, error: ServiceError) -> String {
        match error {
            _ if self.is_flooded.load(Relaxed) => FLOODED.to_owned(),
            error if error.is_authorization_required() => SIGN_IN.to_owned(),
            ServiceError::McpError(error) => format!("{} (error {})", error.message, error.code.0),
            ServiceError::TransportSend(error) => explain_transport(&error),
            ServiceError::TransportClosed => "it closed the connection".to_owned(),
            ServiceError::ResponseTooLarge { max_line_length } => {
                format!("its answer is over {} MiB", max_line_length >> 20)
            }
            error => error.to_string(),
        }
    }
}

/// The deepest cause, which unlike the outer ones says what happened and does not quote the URL.
fn explain_transport(error: &DynamicTransportError) -> String {
    let outer: &(dyn Error + 'static) =
        match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
            Some(StreamableHttpError::Client(error)) => error,
            _ => error.error.as_ref(),
        };
    let cause =
        std::iter::successors(Some(outer), |error| (*error).source()).last().unwrap_or(outer).to_string();
    cause[..cause.floor_char_boundary(STDERR_TAIL_BYTES)].to_owned()
}

/// A stdio server. It is not confined, but like any command it and its descendants end with the daemon.
struct Process {
    child: Child,
    stderr: Arc<Mutex<Vec<u8>>>,
    reader: AbortOnDropHandle<()>,
}

impl Process {
    async fn start(command: Command) -> Result<(Self, (pipe::Receiver, pipe::Sender)), String> {
        let mut child = Session::new()
            .spawn(command, &Confinement::Escalated)
            .await
            .map_err(|error| error.to_string())?;
        let (Some(stdin), Some(stdout), Some(mut pipe)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("it has no pipes".to_owned());
        };
        let stderr = Arc::<Mutex<Vec<u8>>>::default();
        let tail = stderr.clone();
        let reader = tokio::spawn(async move {
            let mut buffer = [0; 4096];
            while let Ok(read @ 1..) = pipe.read(&mut buffer).await {
                let mut tail = tail.lock();
                tail.extend_from_slice(&buffer[..read]);
                // Whole lines go, so that no half of a key is left that redaction would miss.
                while tail.len() > STDERR_TAIL_BYTES {
                    let line = memchr::memchr(b'\n', &tail).map_or(tail.len(), |end| end + 1);
                    tail.drain(..line);
                }
            }
        });
        Ok((Self { child, stderr, reader: AbortOnDropHandle::new(reader) }, (stdout, stdin)))
    }

    /// `reason`, with the last that the server said.
    async fn explain(self, reason: String) -> String {
        self.child.stop();
        let _ = timeout(EXIT_GRACE, self.reader).await;
        let said =
            String::from_utf8_lossy(&self.stderr.lock()).replace(|c: char| c.is_control() && c != '\n', " ");
        match said.trim() {
            "" => reason,
            said => format!("{reason}. It printed: {said}"),
        }
    }
}
