//! `threadkeep acp`: the daemon's threads as sessions of the Agent Client Protocol, version 1.
//!
//! A session is a thread, and has a task and a connection to the daemon of its own.

mod auth;
mod content;
mod diffs;
mod editor;
mod elicitation;
mod markdown;
mod modes;
mod permission;
mod session;
mod tool_call;
mod transcript;

use std::collections::HashMap;
use std::sync::Arc;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{self as acp, ClientRequest, SessionId};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Agent, Error, JsonRpcResponse, on_receive_notification, on_receive_request};
use parking_lot::Mutex;
use threadkeep_client::text::printable;
use threadkeep_client::{Client, Connector};
use threadkeep_protocol::{
    LogoutAccountParams, Request, Thread, ThreadDeleteParams, ThreadListCwdFilter, ThreadListParams,
    ThreadSortKey, VERSION,
};
use tokio::sync::mpsc;

use editor::{Editor, EditorPipes};
use session::{Command, Session};

const CLIENT_NAME: &str = "threadkeep_acp";
/// How the daemon says that there is no such thread.
const NO_THREAD: &str = "no rollout found";
const MAX_SESSIONS: usize = 256;
/// How many of the editor's requests may wait for one session.
const MAX_WAITING: usize = 32;

/// Serves the editor on standard input and output until it leaves. New sessions get a worktree each if
/// `in_worktrees` is set.
pub async fn serve(connector: Connector, in_worktrees: bool) -> Result<(), Error> {
    let bridge = Arc::new(Bridge {
        connector,
        in_worktrees,
        pipes: EditorPipes::default(),
        sessions: Mutex::default(),
    });
    let serve = Agent
        .v1()
        .on_receive_request(
            async |request: ClientRequest, responder, connection| {
                bridge.handle(request, responder, connection)
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async |cancel: acp::CancelNotification, _| {
                if let Ok(session) = bridge.mailbox(&cancel.session_id) {
                    session.send(Command::Cancel);
                }
                Ok(())
            },
            on_receive_notification!(),
        );
    let (transport, write) = bridge.pipes.stdio();
    tokio::try_join!(Box::pin(serve.connect_to(transport)), write).map(drop)
}

struct Bridge {
    connector: Connector,
    in_worktrees: bool,
    pipes: EditorPipes,
    sessions: Mutex<HashMap<SessionId, mpsc::Sender<Command>>>,
}

impl Bridge {
    /// Handles one request. It never waits, or an answer to a permission request would be stuck behind it.
    fn handle(
        self: &Arc<Self>,
        request: ClientRequest,
        responder: Responder,
        connection: ConnectionTo<agent_client_protocol::Client>,
    ) -> Result<(), Error> {
        let editor = self.pipes.editor(connection.clone());
        let bridge = self.clone();
        match request {
            ClientRequest::InitializeRequest(request) => responder.cast().respond(self.initialize(request)),
            ClientRequest::AuthenticateRequest(request) => connection.spawn(async move {
                responder
                    .cast()
                    .respond_with_result(auth::authenticate(&bridge.connector, &request.method_id.0).await)
            }),
            ClientRequest::LogoutRequest(_) => connection.spawn(async move {
                let outcome = bridge.call(LogoutAccountParams::default()).await;
                responder.cast().respond_with_result(outcome.map(|_| acp::LogoutResponse::new()))
            }),
            ClientRequest::ListSessionsRequest(request) => connection
                .spawn(async move { responder.cast().respond_with_result(bridge.list(request).await) }),
            ClientRequest::DeleteSessionRequest(request) => connection.spawn(async move {
                responder.cast().respond_with_result(bridge.delete(request.session_id).await)
            }),
            ClientRequest::NewSessionRequest(request) => connection.spawn(async move {
                let opening = Session::start(bridge.connector.clone(), editor, request, bridge.in_worktrees);
                let response = |session: &Session| {
                    acp::NewSessionResponse::new(session.id())
                        .modes(session.modes())
                        .config_options(session.options())
                };
                bridge.serve(Box::pin(opening), responder.cast(), response).await
            }),
            ClientRequest::LoadSessionRequest(request) => connection.spawn(async move {
                let opening = bridge.join(editor, request.session_id, request.mcp_servers, true);
                let response = |session: &Session| {
                    acp::LoadSessionResponse::new().modes(session.modes()).config_options(session.options())
                };
                bridge.serve(Box::pin(opening), responder.cast(), response).await
            }),
            ClientRequest::ResumeSessionRequest(request) => connection.spawn(async move {
                let opening = bridge.join(editor, request.session_id, request.mcp_servers, false);
                let response = |session: &Session| {
                    acp::ResumeSessionResponse::new().modes(session.modes()).config_options(session.options())
                };
                bridge.serve(Box::pin(opening), responder.cast(), response).await
            }),
            ClientRequest::SetSessionConfigOptionRequest(request) => {
                let id = request.session_id.clone();
                self.forward(&id, responder, |responder| Command::SetOption(request, responder.cast()))
            }
            ClientRequest::PromptRequest(acp::PromptRequest { session_id, prompt, .. }) => {
                self.forward(&session_id, responder, |responder| Command::Prompt(prompt, responder.cast()))
            }
            ClientRequest::SetSessionModeRequest(acp::SetSessionModeRequest {
                session_id, mode_id, ..
            }) => {
                self.forward(&session_id, responder, |responder| Command::SetMode(mode_id, responder.cast()))
            }
            ClientRequest::CloseSessionRequest(request) => {
                self.forward(&request.session_id, responder, |responder| Command::Close(responder.cast()))
            }
            _ => responder.respond_with_error(Error::method_not_found()),
        }
    }

    fn initialize(&self, request: acp::InitializeRequest) -> acp::InitializeResponse {
        self.pipes.note_features(&request);
        let sessions = acp::SessionCapabilities::new()
            .list(acp::SessionListCapabilities::new())
            .resume(acp::SessionResumeCapabilities::new())
            .delete(acp::SessionDeleteCapabilities::new())
            .additional_directories(acp::SessionAdditionalDirectoriesCapabilities::new())
            .close(acp::SessionCloseCapabilities::new());
        let capabilities = acp::AgentCapabilities::new()
            .load_session(true)
            .auth(acp::AgentAuthCapabilities::new().logout(acp::LogoutCapabilities::new()))
            .prompt_capabilities(acp::PromptCapabilities::new().image(true).embedded_context(true))
            .mcp_capabilities(acp::McpCapabilities::new().http(true))
            .session_capabilities(sessions);
        acp::InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(capabilities)
            .auth_methods(auth::methods(&request.client_capabilities, &self.connector))
            .agent_info(acp::Implementation::new("threadkeep", VERSION).title("Threadkeep"))
    }

    /// Makes one request on a connection of its own.
    async fn call<R: Request>(&self, params: R) -> Result<R::Response, Error> {
        let (client, _) = Client::connect(&self.connector, CLIENT_NAME).await.map_err(from_daemon)?;
        client.call(params).await.map_err(from_daemon)
    }

    async fn list(&self, request: acp::ListSessionsRequest) -> Result<acp::ListSessionsResponse, Error> {
        let params = ThreadListParams {
            cursor: request.cursor,
            cwd: request.cwd.map(ThreadListCwdFilter::One),
            sort_key: Some(ThreadSortKey::UpdatedAt),
            ..Default::default()
        };
        let page = self.call(params).await?;
        Ok(acp::ListSessionsResponse::new(page.data.into_iter().map(describe).collect())
            .next_cursor(page.next_cursor))
    }

    async fn delete(&self, id: SessionId) -> Result<acp::DeleteSessionResponse, Error> {
        match self.call(ThreadDeleteParams { thread_id: id.to_string(), ..Default::default() }).await {
            // ACP has a session that is gone already count as deleted.
            Err(error) if !error.message.contains(NO_THREAD) => return Err(error),
            _ => self.sessions.lock().remove(&id),
        };
        Ok(acp::DeleteSessionResponse::new())
    }

    async fn join(
        &self,
        editor: Editor,
        id: SessionId,
        servers: Vec<acp::McpServer>,
        wants_replay: bool,
    ) -> Result<Session, Error> {
        // An editor that opens a session again has forgotten it, and must not hear everything twice.
        self.sessions.lock().remove(&id);
        Session::join(self.connector.clone(), editor, id, servers, wants_replay).await
    }

    /// Opens a session, announces it once it can be reached, and runs it until it is closed.
    async fn serve<R: JsonRpcResponse>(
        &self,
        opening: impl Future<Output = Result<Session, Error>>,
        responder: Responder<R>,
        response: impl FnOnce(&Session) -> R,
    ) -> Result<(), Error> {
        if self.sessions.lock().len() >= MAX_SESSIONS {
            return responder
                .respond_with_error(invalid(format!("{MAX_SESSIONS} sessions are open; close one first")));
        }
        let session = match opening.await {
            Ok(session) => session,
            Err(error) => return responder.respond_with_error(error),
        };
        let (mailbox, commands) = mpsc::channel(MAX_WAITING);
        self.sessions.lock().insert(session.id(), mailbox);
        responder.respond(response(&session))?;
        Box::pin(session.run(commands)).await;
        self.sessions.lock().retain(|_, mailbox| !mailbox.is_closed());
        Ok(())
    }

    fn forward(
        &self,
        id: &SessionId,
        responder: Responder,
        command: impl FnOnce(Responder) -> Command,
    ) -> Result<(), Error> {
        match self.mailbox(id) {
            Ok(mailbox) => {
                mailbox.send(command(responder));
                Ok(())
            }
            Err(error) => responder.respond_with_error(error),
        }
    }

    fn mailbox(&self, id: &SessionId) -> Result<mpsc::OwnedPermit<Command>, Error> {
        let mailbox = self.sessions.lock().get(id).cloned().ok_or_else(|| unknown_session(id))?;
        mailbox.try_reserve_owned().map_err(|_| invalid("too many requests are waiting for this session"))
    }
}

fn describe(thread: Thread) -> acp::SessionInfo {
    let title = thread.name.as_deref().or_else(|| thread.preview.lines().next()).map(printable);
    let updated_at = jiff::Timestamp::from_second(thread.updated_at).ok().map(|time| time.to_string());
    acp::SessionInfo::new(thread.id, thread.cwd).title(title).updated_at(updated_at)
}

/// Editors show an error's message and often not its data, so the cause goes in the message.
fn failure(message: impl Into<String>) -> Error {
    Error::new(acp::ErrorCode::InternalError, printable(&message.into()))
}

/// A `_meta` object with one key.
fn meta(key: &str, value: serde_json::Value) -> acp::Meta {
    acp::Meta::from_iter([(key.to_owned(), value)])
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(acp::ErrorCode::InvalidParams, message)
}

fn from_daemon(error: threadkeep_client::Error) -> Error {
    failure(error.to_string())
}

fn unknown_session(id: &SessionId) -> Error {
    acp::Error::session_not_found(id.clone()).into()
}
