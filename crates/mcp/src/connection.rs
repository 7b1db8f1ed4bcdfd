//! Requests to a server that has started.
//!
//! Results are read as plain JSON, so that one malformed tool or block does not spoil a whole list.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rmcp::model::{ClientRequest, CustomRequest, ErrorCode, ErrorData};
use rmcp::service::{PeerRequestOptions, RequestHandle};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Map, Value, json};
use threadkeep_tools::timer::{self, Pause};
use tokio::sync::mpsc;

use crate::catalog::Catalog;
use crate::elicitation::{self, Ask, Callers, Question};
use crate::failure::Failure;

const MAX_PAGES: usize = 1000;
/// Of tools, of prompts or of resources.
pub(super) const MAX_LISTED: usize = 1000;
/// How often one request may come back for more input.
const MAX_ROUNDS: usize = 16;
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(250);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const URL_ELICITATION_REQUIRED: ErrorCode = ErrorCode(-32042);
const FLOODED: &str = "it kept sending requests without reading the answers, and was disconnected";
const MAY_HAVE_RUN: &str = "The tool may or may not have run.";

/// What the transport learns, and the requests need to know.
#[derive(Default)]
pub(super) struct Shared {
    /// Counts the notifications that a list has changed.
    pub changes: AtomicU64,
    /// Set on hanging up, so that the user can be told why.
    pub is_flooded: AtomicBool,
    pub callers: Callers,
}

impl Shared {
    pub fn explain(&self, failure: impl Into<Failure>) -> Failure {
        if self.is_flooded.load(Relaxed) { FLOODED.into() } else { failure.into() }
    }
}

/// The side of a connection that makes requests.
pub(super) struct Connection {
    name: String,
    peer: Peer<RoleClient>,
    shared: Arc<Shared>,
    /// How many changes the last listing had seen.
    listed_at: AtomicU64,
    /// Whether the last call failed.
    suspect: AtomicBool,
}

/// Tells the server to stop, if it is dropped before the answer has come.
struct PendingRequest(Option<RequestHandle<RoleClient>>);

impl Drop for PendingRequest {
    fn drop(&mut self) {
        if let (Some(handle), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(handle.cancel(None));
        }
    }
}

impl Connection {
    pub fn new(name: &str, peer: Peer<RoleClient>, shared: Arc<Shared>) -> Self {
        Self { name: name.to_owned(), peer, shared, listed_at: 0.into(), suspect: false.into() }
    }

    pub fn is_closed(&self) -> bool {
        self.peer.is_transport_closed()
    }

    pub fn changes(&self) -> u64 {
        self.shared.changes.load(Relaxed)
    }

    pub fn has_changed(&self) -> bool {
        self.changes() != self.listed_at.load(Relaxed)
    }

    /// After a failed call it asks, since a server that hangs or has lost our session looks alive.
    pub async fn is_answering(&self) -> bool {
        if !self.suspect.load(Relaxed) {
            return true;
        }
        let has_session = self.peer.peer_info().is_none_or(|server| server.protocol_version.has_initialize());
        let ping = self.request(if has_session { "ping" } else { "server/discover" }, json!({}), None);
        let answered = match timer::timeout(PING_TIMEOUT, ping).await {
            Some(Ok(_)) => true,
            Some(Err(error)) => is_unknown_method(&error),
            None => false,
        };
        self.suspect.store(!answered, Relaxed);
        answered
    }

    pub async fn catalog(&self) -> Result<Catalog, Failure> {
        let changes = self.changes();
        let server = self.peer.peer_info().ok_or("it did not describe itself")?;
        let tools = self.list("tools/list", "tools").await.map_err(|mut failure| {
            failure.reason = format!("cannot list its tools: {}", failure.reason);
            failure
        })?;
        if tools.len() > MAX_LISTED {
            return Err(format!("it lists over {MAX_LISTED} tools").into());
        }
        let prompts = match server.capabilities.prompts {
            // Its tools are of use without them.
            Some(_) => self.list("prompts/list", "prompts").await.unwrap_or_default(),
            None => Vec::new(),
        };
        self.listed_at.store(changes, Relaxed);
        Ok(Catalog {
            instructions: server.instructions.clone().unwrap_or_default(),
            has_resources: server.capabilities.resources.is_some(),
            ..Catalog::of(&self.name, &tools, &prompts)
        })
    }

    /// The pages of a list, until there are over [`MAX_LISTED`] entries. A server without the method has none.
    pub async fn list(&self, method: &str, key: &str) -> Result<Vec<Value>, Failure> {
        let mut entries = Vec::new();
        let mut params = json!({});
        for _ in 0..MAX_PAGES {
            let follows_empty_cursor = params["cursor"] == "";
            let mut page = match self.request(method, params, None).await {
                Ok(Value::Object(page)) => page,
                Ok(_) => return Err("its answer is not a JSON object".into()),
                Err(error) if is_unknown_method(&error) => return Ok(entries),
                Err(error) => return Err(self.shared.explain(error)),
            };
            if let Some(Value::Array(more)) = page.remove(key) {
                // Some servers mean an empty cursor as the end, and answer it with their first page.
                if follows_empty_cursor && entries.starts_with(&more) {
                    return Ok(entries);
                }
                entries.extend(more);
            }
            match page.remove("nextCursor") {
                Some(Value::String(cursor)) if entries.len() <= MAX_LISTED => {
                    params = json!({"cursor": cursor})
                }
                _ => return Ok(entries),
            }
        }
        Err(format!("its list has over {MAX_PAGES} pages").into())
    }

    /// Makes a request during which the server may question the user. That time does not count against `limit`.
    pub async fn interact(
        &self,
        method: &str,
        params: Value,
        limit: Duration,
        ask: Ask<'_>,
    ) -> Result<Value, Failure> {
        let pause = Pause::default();
        let ask_user = |question| {
            let held = pause.hold();
            async move {
                let _held = held;
                elicitation::put_to_user(&self.name, question, ask).await
            }
        };
        let (caller, mut questions) = mpsc::channel::<Question>(1);
        let answer_questions = async {
            while let Some((question, reply)) = questions.recv().await {
                let _ = reply.send(ask_user(question).await);
            }
        };
        let failure = tokio::select! {
            biased;
            result = Box::pin(self.rounds(method, params, &caller, &ask_user)) => match result {
                Ok(result) => return Ok(result),
                Err(failure) => failure,
            },
            () = Box::pin(answer_questions) => "it closed the connection".into(),
            () = timer::sleep_unless_paused(limit, &pause) => {
                format!("no answer in {limit:?} (tool_timeout_sec). {MAY_HAVE_RUN}").into()
            }
        };
        self.suspect.store(true, Relaxed);
        Err(failure)
    }

    /// In the current revision a server asks by answering with its questions, and the request is made again.
    async fn rounds<Answer: Future<Output = Value>>(
        &self,
        method: &str,
        first: Value,
        caller: &mpsc::Sender<Question>,
        ask_user: &impl Fn(Value) -> Answer,
    ) -> Result<Value, Failure> {
        let mut params = first.clone();
        for _ in 0..MAX_ROUNDS {
            let result = match self.request(method, params, Some(caller)).await {
                Ok(result) => result,
                Err(ServiceError::McpError(error)) => return Err(explain_refusal(error, ask_user).await),
                Err(error) => {
                    let mut failure = self.shared.explain(error);
                    if failure.challenge.is_none() {
                        failure.reason = format!("{}. {MAY_HAVE_RUN}", failure.reason);
                    }
                    return Err(failure);
                }
            };
            match result["resultType"].as_str() {
                None | Some("complete") => return Ok(result),
                Some("input_required") => {}
                Some(_) => return Err("it answered with a task, and tasks are not supported".into()),
            }
            let mut answers = Map::new();
            for (key, request) in result["inputRequests"].as_object().into_iter().flatten() {
                if request["method"] != elicitation::METHOD {
                    return Err(format!("it asks for {}, which is not supported", request["method"]).into());
                }
                answers.insert(key.clone(), ask_user(request["params"].clone()).await);
            }
            params = first.clone();
            if answers.is_empty() {
                tokio::time::sleep(PAUSE_BETWEEN_ROUNDS).await;
            } else {
                params["inputResponses"] = answers.into();
            }
            if let Some(state) = result.get("requestState") {
                params["requestState"] = state.clone();
            }
        }
        Err(format!("it asked for more input {MAX_ROUNDS} times").into())
    }

    /// `caller` takes the questions that an older server asks meanwhile.
    async fn request(
        &self,
        method: &str,
        params: Value,
        caller: Option<&mpsc::Sender<Question>>,
    ) -> Result<Value, ServiceError> {
        let request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)));
        let sent = Box::pin(self.peer.send_request_with_option(request, PeerRequestOptions::no_options()));
        let mut pending = PendingRequest(None);
        let handle = pending.0.insert(sent.await?);
        if let Some(caller) = caller {
            self.shared.callers.join(handle.id.clone(), caller.clone());
        }
        let answer = (&mut handle.rx).await;
        pending.0 = None;
        let result = answer.unwrap_or(Err(ServiceError::TransportClosed))?;
        serde_json::to_value(result).map_err(|_| ServiceError::UnexpectedResponse)
    }
}

/// An older server may refuse a request until the user has visited a page.
async fn explain_refusal<Answer: Future<Output = Value>>(
    error: ErrorData,
    ask_user: &impl Fn(Value) -> Answer,
) -> Failure {
    let pages = error.data.as_ref().and_then(|data| data["elicitations"].as_array());
    let Some(pages) = pages.filter(|_| error.code == URL_ELICITATION_REQUIRED) else {
        return ServiceError::McpError(error).into();
    };
    for page in pages.iter().take(MAX_ROUNDS) {
        if ask_user(page.clone()).await["action"] != "accept" {
            return "it needs the user to visit a page first, and the user did not agree".into();
        }
    }
    "it needs the user to finish with a page, which they have agreed to open. Try again when they have".into()
}

fn is_unknown_method(error: &ServiceError) -> bool {
    matches!(error, ServiceError::McpError(error) if error.code == ErrorCode::METHOD_NOT_FOUND)
}
