//! `threadkeep acp`: the daemon's threads as sessions of the Agent Client Protocol, version 1.
//!
//! A session is a thread, and has a task and a connection to the daemon of its own.

mod approval;
mod content;
mod editor;
mod modes;
mod session;
mod tool_call;
mod transcript;

use std::collections::HashMap;
use std::sync::Arc;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{self as acp, ClientRequest, SessionId};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Agent, Error, on_receive_notification, on_receive_request};
use parking_lot::Mutex;
use threadkeep_client::text::printable;
use threadkeep_client::{Client, Connector};
use threadkeep_protocol::{Thread, ThreadListCwdFilter, ThreadListParams, ThreadSortKey, VERSION};
use tokio::sync::mpsc;

use editor::{Editor, EditorPipes};
use session::{Command, Session};

const CLIENT_NAME: &str = "threadkeep_acp";
const MAX_SESSIONS: usize = 256;
/// How many of the editor's requests may wait for one session.
const MAX_WAITING: usize = 32;

/// Serves the editor on standard input and output until it leaves.
pub async fn serve(connector: Connector) -> Result<(), Error> {
    let bridge = Arc::new(Bridge { connector, pipes: EditorPipes::default(), sessions: Mutex::default() });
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
    serve.connect_to(bridge.pipes.stdio()).await
}

struct Bridge {
    connector: Connector,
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
        match request {
            ClientRequest::InitializeRequest(request) => responder.cast().respond(self.initialize(request)),
            ClientRequest::ListSessionsRequest(request) => {
                connection.spawn(self.clone().list(request, responder.cast()))
            }
            ClientRequest::NewSessionRequest(request) => {
                connection.spawn(self.clone().start(editor, request, responder.cast()))
            }
            ClientRequest::LoadSessionRequest(request) => {
                connection.spawn(self.clone().load(editor, request, responder.cast()))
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
        self.pipes.note_capabilities(&request.client_capabilities);
        let sessions = acp::SessionCapabilities::new()
            .list(acp::SessionListCapabilities::new())
            .close(acp::SessionCloseCapabilities::new());
        let capabilities = acp::AgentCapabilities::new()
            .load_session(true)
            .prompt_capabilities(acp::PromptCapabilities::new().image(true).embedded_context(true))
            .mcp_capabilities(acp::McpCapabilities::new().http(true))
            .session_capabilities(sessions);
        acp::InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(capabilities)
            .agent_info(acp::Implementation::new("threadkeep", VERSION).title("Threadkeep"))
    }

    async fn list(
        self: Arc<Self>,
        request: acp::ListSessionsRequest,
        responder: Responder<acp::ListSessionsResponse>,
    ) -> Result<(), Error> {
        let params = ThreadListParams {
            cursor: request.cursor,
            cwd: request.cwd.map(ThreadListCwdFilter::One),
            sort_key: Some(ThreadSortKey::UpdatedAt),
            ..Default::default()
        };
        let page = async { Client::connect(&self.connector, CLIENT_NAME).await?.0.call(params).await };
        responder.respond_with_result(page.await.map_err(from_daemon).map(|page| {
            acp::ListSessionsResponse::new(page.data.into_iter().map(describe).collect())
                .next_cursor(page.next_cursor)
        }))
    }

    async fn start(
        self: Arc<Self>,
        editor: Editor,
        request: acp::NewSessionRequest,
        responder: Responder<acp::NewSessionResponse>,
    ) -> Result<(), Error> {
        let started = async {
            self.check_room()?;
            Session::start(self.connector.clone(), editor, request).await
        };
        match started.await {
            Ok(session) => {
                let response = acp::NewSessionResponse::new(session.id()).modes(session.modes());
                self.serve(session, || responder.respond(response)).await
            }
            Err(error) => responder.respond_with_error(error),
        }
    }

    async fn load(
        self: Arc<Self>,
        editor: Editor,
        request: acp::LoadSessionRequest,
        responder: Responder<acp::LoadSessionResponse>,
    ) -> Result<(), Error> {
        // An editor that loads a session again has forgotten it, and must not hear everything twice.
        self.sessions.lock().remove(&request.session_id);
        let loaded = async {
            self.check_room()?;
            Session::load(self.connector.clone(), editor, request).await
        };
        match loaded.await {
            Ok(session) => {
                let response = acp::LoadSessionResponse::new().modes(session.modes());
                self.serve(session, || responder.respond(response)).await
            }
            Err(error) => responder.respond_with_error(error),
        }
    }

    /// Announces a session once it can be reached, and runs it until it is closed.
    async fn serve(
        &self,
        session: Session,
        announce: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mailbox, commands) = mpsc::channel(MAX_WAITING);
        self.sessions.lock().insert(session.id(), mailbox);
        announce()?;
        session.run(commands).await;
        self.sessions.lock().retain(|_, mailbox| !mailbox.is_closed());
        Ok(())
    }

    fn check_room(&self) -> Result<(), Error> {
        if self.sessions.lock().len() >= MAX_SESSIONS {
            return Err(invalid(format!("{MAX_SESSIONS} sessions are open; close one first")));
        }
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

fn invalid(message: impl Into<String>) -> Error {
    Error::new(acp::ErrorCode::InvalidParams, message)
}

fn from_daemon(error: threadkeep_client::Error) -> Error {
    failure(error.to_string())
}

fn unknown_session(id: &SessionId) -> Error {
    acp::Error::session_not_found(id.clone()).into()
}
