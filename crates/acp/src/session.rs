//! One session: relays between the editor and a thread, whoever starts its turns.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{self as acp, SessionId, SessionUpdate, StopReason};
use agent_client_protocol::{Error, is_connection_terminated, is_incoming_transport_closed};
use serde_json::Value;
use threadkeep_client::text::printable;
use threadkeep_client::{Client, Connector, Event, Events, describe};
use threadkeep_protocol::{
    AskForApproval, RequestId, RpcError, SandboxPolicy, ServerNotification, ServerRequest, ThreadOverrides,
    ThreadResumeParams, ThreadSettingsUpdateParams, ThreadStartParams, ThreadStartResponse, Turn,
    TurnInterruptParams, TurnStartParams, TurnStatus,
};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use crate::approval::Approval;
use crate::content::{mcp_config, to_input};
use crate::editor::Editor;
use crate::modes::Modes;
use crate::transcript::{Part, Transcript};
use crate::{CLIENT_NAME, failure, from_daemon, invalid, unknown_session};

/// How long a command's output gathers before the editor is sent it.
const OUTPUT_INTERVAL: Duration = Duration::from_millis(100);

/// What the editor asks of a session.
pub enum Command {
    Prompt(Vec<acp::ContentBlock>, Responder<acp::PromptResponse>),
    SetMode(acp::SessionModeId, Responder<acp::SetSessionModeResponse>),
    Cancel,
    Close(Responder<acp::CloseSessionResponse>),
}

/// A prompt, which is answered when its turn ends.
struct Prompt {
    turn_id: String,
    responder: Responder<acp::PromptResponse>,
    cancelled: bool,
}

type Daemon = (Client, Events);
type Answer = Result<acp::RequestPermissionResponse, Error>;

/// One thread as the editor sees it. A task owns it, along with its connection to the daemon.
pub struct Session {
    id: SessionId,
    editor: Editor,
    connector: Connector,
    /// The editor's MCP servers, which a daemon keeps in memory only.
    config: BTreeMap<String, Value>,
    /// `None` from a daemon's end until the next prompt, so that one which was stopped stays stopped.
    daemon: Option<Daemon>,
    modes: Modes,
    transcript: Transcript,
    running_turn: Option<String>,
    prompts: Vec<Prompt>,
    approvals: HashMap<RequestId, (Approval, AbortHandle)>,
    answers: JoinSet<(RequestId, Answer)>,
    output_due: Option<Instant>,
}

impl Session {
    pub async fn start(
        connector: Connector,
        editor: Editor,
        request: acp::NewSessionRequest,
    ) -> Result<Self, Error> {
        if !request.cwd.is_absolute() {
            return Err(invalid("a session's `cwd` must be an absolute path"));
        }
        let config = mcp_config(request.mcp_servers)?;
        let overrides =
            ThreadOverrides { cwd: Some(request.cwd), config: Some(config.clone()), ..Default::default() };
        let daemon = Client::connect(&connector, CLIENT_NAME).await.map_err(from_daemon)?;
        let started = daemon.0.call(ThreadStartParams { overrides, ..Default::default() }).await;
        Ok(Self::new(connector, editor, config, daemon, started.map_err(from_daemon)?))
    }

    /// Joins a thread and replays it. The editor's directory is not passed on: joining moves nothing.
    pub async fn load(
        connector: Connector,
        editor: Editor,
        request: acp::LoadSessionRequest,
    ) -> Result<Self, Error> {
        let config = mcp_config(request.mcp_servers)?;
        let (daemon, joined) = join(&connector, &request.session_id, &config).await?;
        Ok(Self::new(connector, editor, config, daemon, joined))
    }

    fn new(
        connector: Connector,
        editor: Editor,
        config: BTreeMap<String, Value>,
        daemon: Daemon,
        opened: ThreadStartResponse,
    ) -> Self {
        let mut session = Self {
            id: SessionId::new(opened.thread.id),
            editor,
            connector,
            config,
            daemon: Some(daemon),
            modes: Modes::new(opened.sandbox, opened.approval_policy),
            transcript: Transcript::default(),
            running_turn: None,
            prompts: Vec::new(),
            approvals: HashMap::new(),
            answers: JoinSet::new(),
            output_due: None,
        };
        session.transcript.cwd = opened.cwd;
        session.replay(opened.thread.turns);
        session
    }

    pub fn id(&self) -> SessionId {
        self.id.clone()
    }

    pub fn modes(&self) -> acp::SessionModeState {
        self.modes.state()
    }

    /// Replies to the editor go unchecked here: one fails only once it has gone, which ends the process.
    pub async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        loop {
            tokio::select! {
                command = commands.recv() => match command {
                    Some(Command::Prompt(blocks, responder)) => match self.start_turn(blocks).await {
                        Ok(turn_id) => self.prompts.push(Prompt { turn_id, responder, cancelled: false }),
                        Err(error) => drop(responder.respond_with_error(error)),
                    },
                    Some(Command::SetMode(id, responder)) => {
                        let _ = responder.respond_with_result(self.set_mode(id).await);
                    }
                    Some(Command::Cancel) => self.cancel().await,
                    Some(Command::Close(responder)) => return self.close(responder).await,
                    None => return self.abandon_prompts("the session was loaded again; its turn goes on"),
                },
                event = next_event(&mut self.daemon, &self.editor) => match event {
                    Ok(Event::Notification(notification)) => self.observe(notification),
                    Ok(Event::Request { id, request }) => self.ask(id, request).await,
                    Err(error) => self.lose_daemon(error),
                },
                Some(answered) = self.answers.join_next() => {
                    if let Ok((id, answer)) = answered {
                        self.decide(id, answer).await;
                    }
                }
                () = sleep_until(self.output_due.unwrap_or_else(Instant::now)), if self.output_due.is_some() => {
                    self.output_due = None;
                    self.transcript.flush_output();
                }
            }
            self.flush();
        }
    }

    async fn client(&mut self) -> Result<Client, Error> {
        if let Some((client, _)) = &self.daemon {
            return Ok(client.clone());
        }
        let (daemon, joined) = join(&self.connector, &self.id, &self.config).await?;
        self.replay(joined.thread.turns);
        self.show_mode(joined.sandbox, joined.approval_policy);
        Ok(self.daemon.insert(daemon).0.clone())
    }

    async fn set_mode(&mut self, id: acp::SessionModeId) -> Result<acp::SetSessionModeResponse, Error> {
        let client = self.client().await?;
        let mode = self.modes.find(&id)?;
        let params = ThreadSettingsUpdateParams {
            thread_id: self.id.to_string(),
            sandbox_policy: Some(mode.sandbox.clone()),
            approval_policy: Some(mode.approval),
            ..Default::default()
        };
        client.call(params).await.map_err(from_daemon)?;
        Ok(acp::SetSessionModeResponse::new())
    }

    fn show_mode(&mut self, sandbox: SandboxPolicy, approval: AskForApproval) {
        if let Some(mode) = self.modes.follow(sandbox, approval) {
            self.editor.update(&self.id, SessionUpdate::CurrentModeUpdate(acp::CurrentModeUpdate::new(mode)));
        }
    }

    async fn start_turn(&mut self, blocks: Vec<acp::ContentBlock>) -> Result<String, Error> {
        let input = blocks.into_iter().map(to_input).collect::<Result<_, _>>()?;
        let client = self.client().await?;
        let client_id = uuid::Uuid::now_v7().to_string();
        self.transcript.expect_echo(client_id.clone());
        let params = TurnStartParams {
            thread_id: self.id.to_string(),
            input,
            client_user_message_id: Some(client_id),
            ..Default::default()
        };
        Ok(client.call(params).await.map_err(from_daemon)?.turn.id)
    }

    async fn cancel(&mut self) {
        self.prompts.iter_mut().for_each(|prompt| prompt.cancelled = true);
        let turn_id = self.prompts.last().map(|prompt| &prompt.turn_id).or(self.running_turn.as_ref());
        if let (Some((client, _)), Some(turn_id)) = (&self.daemon, turn_id.cloned()) {
            // This fails if the turn has just ended, and then there is nothing left to stop.
            let _ = client.call(TurnInterruptParams { thread_id: self.id.to_string(), turn_id }).await;
        }
    }

    /// ACP has closing cancel the session's work. A turn that another frontend began is not that.
    async fn close(mut self, responder: Responder<acp::CloseSessionResponse>) {
        if !self.prompts.is_empty() {
            self.cancel().await;
        }
        for prompt in self.prompts.drain(..) {
            let _ = prompt.responder.respond(acp::PromptResponse::new(StopReason::Cancelled));
        }
        let _ = responder.respond(acp::CloseSessionResponse::new());
    }

    fn replay(&mut self, turns: Vec<Turn>) {
        for turn in turns {
            self.running_turn = (turn.status == TurnStatus::InProgress).then(|| turn.id.clone());
            self.transcript.replay(turn);
        }
        self.flush();
    }

    fn observe(&mut self, notification: ServerNotification) {
        if notification.thread_id().is_some_and(|thread| *thread != *self.id.0) {
            return;
        }
        let transcript = &mut self.transcript;
        match notification {
            ServerNotification::TurnStarted(event) => self.running_turn = Some(event.turn.id),
            ServerNotification::TurnCompleted(event) => self.end_turn(event.turn),
            ServerNotification::ItemStarted(event) => transcript.item(event.item, false),
            ServerNotification::ItemCompleted(event) => transcript.item(event.item, true),
            ServerNotification::AgentMessageDelta(event) => {
                transcript.delta(&event.item_id, Part::Answer, &event.delta)
            }
            ServerNotification::ReasoningSummaryTextDelta(event) => {
                transcript.delta(&event.item_id, Part::Summary(event.summary_index), &event.delta);
            }
            ServerNotification::ReasoningTextDelta(event) => {
                transcript.delta(&event.item_id, Part::Reasoning(event.content_index), &event.delta);
            }
            ServerNotification::CommandExecutionOutputDelta(event) => {
                transcript.output(&event.item_id, &event.delta);
                self.output_due.get_or_insert_with(|| Instant::now() + OUTPUT_INTERVAL);
            }
            ServerNotification::TurnPlanUpdated(event) => transcript.plan(event.plan),
            ServerNotification::ThreadTokenUsageUpdated(event) => {
                if let Some(size) = event.token_usage.model_context_window {
                    let usage = acp::UsageUpdate::new(
                        event.token_usage.last.total_tokens.unsigned_abs(),
                        size.unsigned_abs(),
                    );
                    self.editor.update(&self.id, SessionUpdate::UsageUpdate(usage));
                }
            }
            ServerNotification::ThreadNameUpdated(event) => {
                let info = acp::SessionInfoUpdate::new().title(event.thread_name.as_deref().map(printable));
                self.editor.update(&self.id, SessionUpdate::SessionInfoUpdate(info));
            }
            ServerNotification::ThreadSettingsUpdated(event) => {
                self.show_mode(event.thread_settings.sandbox_policy, event.thread_settings.approval_policy)
            }
            ServerNotification::ServerRequestResolved(event) => self.withdraw(&event.request_id),
            ServerNotification::Warning(event) => self.editor.warn(&self.id, &event.message),
            ServerNotification::ConfigWarning(event) => {
                self.editor.warn(&self.id, &describe::config_warning(&event))
            }
            ServerNotification::Error(event) if event.will_retry => {
                self.editor.warn(&self.id, &event.error.message)
            }
            // ACP cannot take back what the editor shows.
            ServerNotification::ThreadReverted(_) => self.editor.warn(
                &self.id,
                "Another client has undone or redone turns. Load the session again to see it as the model does.",
            ),
            // The next prompt joins the thread again, or learns why it cannot.
            ServerNotification::ThreadArchived(_)
            | ServerNotification::ThreadDeleted(_)
            | ServerNotification::ThreadClosed(_) => {
                self.disconnect("another client closed this thread");
            }
            _ => {}
        }
    }

    fn end_turn(&mut self, turn: Turn) {
        self.running_turn = None;
        let error =
            if turn.status == TurnStatus::Failed { turn.error.as_ref().map(describe::error) } else { None };
        let prompts: Vec<_> = self.prompts.extract_if(.., |prompt| prompt.turn_id == turn.id).collect();
        if let (Some(message), []) = (&error, prompts.as_slice()) {
            self.editor.warn(&self.id, message);
        }
        for Prompt { responder, cancelled, .. } in prompts {
            let outcome = match &error {
                _ if cancelled || turn.status == TurnStatus::Interrupted => Ok(StopReason::Cancelled),
                Some(message) => Err(failure(message)),
                None => Ok(StopReason::EndTurn),
            };
            let _ = responder.respond_with_result(outcome.map(acp::PromptResponse::new));
        }
    }

    async fn ask(&mut self, id: RequestId, request: ServerRequest) {
        let Some(approval) = Approval::new(request, &self.transcript) else { return self.abstain(id).await };
        if let Some(call) = approval.introduction() {
            self.editor.update(&self.id, call);
        }
        let (answer, request_id) = (self.editor.ask(approval.question(&self.id)), id.clone());
        let waiting = self.answers.spawn(async move { (request_id, answer.await) });
        self.approvals.insert(id, (approval, waiting));
    }

    async fn decide(&mut self, id: RequestId, answer: Answer) {
        // An editor that quits has not refused: the approval waits for whoever comes next.
        if answer
            .as_ref()
            .is_err_and(|error| is_incoming_transport_closed(error) || is_connection_terminated(error))
        {
            return;
        }
        let (Some((approval, _)), Some((client, _))) = (self.approvals.remove(&id), &self.daemon) else {
            return;
        };
        match answer.ok().and_then(|answer| approval.answer(&answer.outcome)) {
            Some(decision) => drop(client.respond(id, decision).await),
            None => self.abstain(id).await,
        }
        self.editor.update(&self.id, approval.settled());
    }

    /// Leaves a request to the thread's other clients.
    async fn abstain(&mut self, id: RequestId) {
        if let Some((client, _)) = &self.daemon {
            let _ = client
                .respond_error(id, RpcError::new(RpcError::INTERNAL_ERROR, "the editor gave no answer"))
                .await;
        }
    }

    fn withdraw(&mut self, id: &RequestId) {
        if let Some((approval, waiting)) = self.approvals.remove(id) {
            waiting.abort();
            self.editor.update(&self.id, approval.settled());
        }
    }

    fn lose_daemon(&mut self, error: threadkeep_client::Error) {
        let message = format!("{error}. The thread is saved; send a message to go on.");
        if self.running_turn.is_some() && self.prompts.is_empty() {
            self.editor.warn(&self.id, &message);
        }
        self.disconnect(&message);
    }

    fn disconnect(&mut self, why: &str) {
        self.daemon = None;
        self.running_turn = None;
        for id in self.approvals.keys().cloned().collect::<Vec<_>>() {
            self.withdraw(&id);
        }
        // The next daemon numbers its requests afresh, so a late answer must not reach it.
        self.answers = JoinSet::new();
        self.abandon_prompts(why);
    }

    fn abandon_prompts(&mut self, why: &str) {
        for prompt in self.prompts.drain(..) {
            let _ = prompt.responder.respond_with_error(failure(why));
        }
    }

    fn flush(&mut self) {
        self.transcript.updates.drain(..).for_each(|update| self.editor.update(&self.id, update));
    }
}

async fn join(
    connector: &Connector,
    id: &SessionId,
    config: &BTreeMap<String, Value>,
) -> Result<(Daemon, ThreadStartResponse), Error> {
    let daemon = Client::connect(connector, CLIENT_NAME).await.map_err(from_daemon)?;
    let overrides = ThreadOverrides { config: Some(config.clone()), ..Default::default() };
    match daemon
        .0
        .call(ThreadResumeParams { thread_id: id.to_string(), overrides, ..Default::default() })
        .await
    {
        Ok(resumed) => Ok((daemon, resumed.session)),
        // Clients tell this error from others by its code, and start a new session on it.
        Err(error) if error.to_string().contains("no rollout found") => Err(unknown_session(id)),
        Err(error) => Err(from_daemon(error)),
    }
}

async fn next_event(daemon: &mut Option<Daemon>, editor: &Editor) -> threadkeep_client::Result<Event> {
    let Some((_, events)) = daemon else { return std::future::pending().await };
    editor.caught_up().await;
    events.next().await
}
