//! One session: relays between the editor and a thread, whoever starts its turns.

mod prompts;
mod questions;
mod settings;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use agent_client_protocol::Error;
use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{self as acp, SessionId, SessionUpdate, StopReason};
use serde_json::Value;
use threadkeep_client::commands::Listed;
use threadkeep_client::form::Form;
use threadkeep_client::state::{Notice, ThreadState};
use threadkeep_client::text::{escaped, printable};
use threadkeep_client::{Client, Connector, Event, Events, describe};
use threadkeep_protocol::{
    Model, RequestId, ServerNotification, ThreadItem, ThreadOverrides, ThreadResumeParams, ThreadStartParams,
    ThreadStartResponse, Turn, TurnStatus,
};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use self::prompts::{Prompt, PromptResponder};
use self::questions::{Answer, Asking};
use crate::content::mcp_config;
use crate::editor::Editor;
use crate::modes::Modes;
use crate::transcript::{Part, Transcript};
use crate::{CLIENT_NAME, auth, from_daemon, invalid, unknown_session};

/// How long a command's output gathers before the editor is sent it.
const OUTPUT_INTERVAL: Duration = Duration::from_millis(100);
/// A session opens without a provider's list of models that takes longer, and sends it when it comes.
const MODELS_TIMEOUT: Duration = Duration::from_millis(500);

/// What the editor asks of a session.
pub enum Command {
    Prompt(Vec<acp::ContentBlock>, PromptResponder),
    SetMode(acp::SessionModeId, Responder<acp::SetSessionModeResponse>),
    SetOption(acp::SetSessionConfigOptionRequest, Responder<acp::SetSessionConfigOptionResponse>),
    Cancel,
    Close(Responder<acp::CloseSessionResponse>),
}

/// The result of something that a session did not wait for.
enum Done {
    Answered(u64, Result<Answer, Error>),
    Models(Vec<Model>),
    Commands(Vec<Listed>),
}

type Daemon = (Client, Events);

/// One thread as the editor sees it. A task owns it, along with its connection to the daemon.
pub struct Session {
    id: SessionId,
    editor: Editor,
    connector: Connector,
    /// The editor's MCP servers, which a daemon keeps in memory only.
    config: BTreeMap<String, Value>,
    /// `None` from a daemon's end until the next prompt, so that one which was stopped stays stopped.
    daemon: Option<Daemon>,
    state: ThreadState,
    modes: Modes,
    models: Vec<Model>,
    transcript: Transcript,
    running_turn: Option<String>,
    /// A turn that a slash command began. The editor shows the command, which stands for the turn's message.
    command_turn: Option<String>,
    prompts: Vec<Prompt>,
    asking: HashMap<u64, Asking>,
    questions_asked: u64,
    /// Forms that the next prompts answer.
    typed_answers: VecDeque<(RequestId, Form)>,
    tasks: JoinSet<Done>,
    output_due: Option<Instant>,
}

impl Session {
    pub async fn start(
        connector: Connector,
        editor: Editor,
        request: acp::NewSessionRequest,
        in_worktree: bool,
    ) -> Result<Self, Error> {
        let roots: Vec<PathBuf> =
            [request.cwd.clone()].into_iter().chain(request.additional_directories).collect();
        if !roots.iter().all(|root| root.is_absolute()) {
            return Err(invalid("a session's `cwd` and other directories must be absolute paths"));
        }
        let config = mcp_config(request.mcp_servers)?;
        let overrides = ThreadOverrides {
            cwd: Some(request.cwd),
            config: Some(config.clone()),
            runtime_workspace_roots: (roots.len() > 1).then_some(roots),
            ..Default::default()
        };
        let daemon = Client::connect(&connector, CLIENT_NAME).await.map_err(from_daemon)?;
        let params =
            ThreadStartParams { overrides, worktree: in_worktree.then_some(true), ..Default::default() };
        match daemon.0.call(params).await {
            Ok(started) => Ok(Self::new(connector, editor, config, daemon, started, true).await),
            Err(error) => Err(auth::could_not_start(&daemon.0, error).await),
        }
    }

    /// Joins a thread, and sends its history if the editor `wants_replay`. The editor's directories are not passed
    /// on: joining moves nothing.
    pub async fn join(
        connector: Connector,
        editor: Editor,
        id: SessionId,
        servers: Vec<acp::McpServer>,
        wants_replay: bool,
    ) -> Result<Self, Error> {
        let config = mcp_config(servers)?;
        let (daemon, joined) = join(&connector, &id, &config).await?;
        Ok(Self::new(connector, editor, config, daemon, joined, wants_replay).await)
    }

    async fn new(
        connector: Connector,
        editor: Editor,
        config: BTreeMap<String, Value>,
        daemon: Daemon,
        opened: ThreadStartResponse,
        wants_replay: bool,
    ) -> Self {
        let (state, turns) = ThreadState::new(opened);
        let mut session = Self {
            id: SessionId::new(state.id()),
            editor,
            connector,
            config,
            daemon: Some(daemon),
            modes: Modes::new(state.sandbox.clone(), state.approval_policy),
            state,
            models: Vec::new(),
            transcript: Transcript::default(),
            running_turn: None,
            command_turn: None,
            prompts: Vec::new(),
            asking: HashMap::new(),
            questions_asked: 0,
            typed_answers: VecDeque::new(),
            tasks: JoinSet::new(),
            output_due: None,
        };
        session.fetch_models();
        session.transcript.features = session.editor.features();
        session.replay(&turns);
        if !wants_replay {
            // The editor has the history, but perhaps not a call that it is about to be asked about.
            let is_open = |call: &acp::ToolCall| call.status == acp::ToolCallStatus::InProgress;
            session
                .transcript
                .updates
                .retain(|update| matches!(update, SessionUpdate::ToolCall(call) if is_open(call)));
        }
        session.flush();
        if let Ok(Some(Ok(Done::Models(models)))) = timeout(MODELS_TIMEOUT, session.tasks.join_next()).await {
            session.models = models;
        }
        session.fetch_commands();
        session
    }

    pub fn id(&self) -> SessionId {
        self.id.clone()
    }

    /// Replies to the editor go unchecked here: one fails only once it has gone, which ends the process.
    pub async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        self.show_title();
        loop {
            tokio::select! {
                command = commands.recv() => match command {
                    Some(Command::Prompt(blocks, responder)) => self.prompt(blocks, responder).await,
                    Some(Command::SetMode(id, responder)) => {
                        let set = self.set_mode(&id.0).await;
                        let _ = responder.respond_with_result(set.map(|()| acp::SetSessionModeResponse::new()));
                    }
                    Some(Command::SetOption(request, responder)) => {
                        let set = match &request.value {
                            acp::SessionConfigOptionValue::ValueId { value } => self.set_option(&request.config_id.0, &value.0).await,
                            _ => Err(invalid("every option takes one of its listed values")),
                        };
                        let _ = responder.respond_with_result(set.map(|()| acp::SetSessionConfigOptionResponse::new(self.options())));
                    }
                    Some(Command::Cancel) => self.cancel().await,
                    Some(Command::Close(responder)) => return self.close(responder).await,
                    None => {
                        self.withdraw_proposals();
                        return self.abandon_prompts("the session was opened again, or deleted");
                    }
                },
                event = next_event(&mut self.daemon, &self.editor) => self.take(event).await,
                Some(done) = self.tasks.join_next() => match done {
                    Ok(Done::Answered(number, answer)) => self.answered(number, answer).await,
                    Ok(Done::Models(models)) => {
                        self.models = models;
                        self.show_settings();
                    }
                    Ok(Done::Commands(commands)) => self.show_commands(commands),
                    // A question was withdrawn.
                    Err(_) => {}
                },
                () = sleep_until(self.output_due.unwrap_or_else(Instant::now)), if self.output_due.is_some() => {
                    self.output_due = None;
                    self.transcript.flush_output();
                }
            }
            self.flush();
        }
    }

    async fn take(&mut self, event: threadkeep_client::Result<Event>) {
        match event {
            Ok(Event::Notification(notification)) => self.observe(notification),
            Ok(Event::Request { id, request }) => self.ask(id, request).await,
            Err(error) => self.lose_daemon(error),
        }
    }

    /// Takes events up to the one that follows every change of this thread's settings.
    async fn await_settings(&mut self) {
        while let Some((_, events)) = &mut self.daemon {
            let event = events.next().await;
            let is_last = matches!(&event, Ok(Event::Notification(ServerNotification::ThreadSettingsUpdated(changed)))
                if changed.thread_id == self.state.thread.id);
            self.take(event).await;
            if is_last {
                return;
            }
        }
    }

    async fn client(&mut self) -> Result<Client, Error> {
        if let Some((client, _)) = &self.daemon {
            return Ok(client.clone());
        }
        let (daemon, joined) = join(&self.connector, &self.id, &self.config).await?;
        let (state, turns) = ThreadState::new(joined);
        self.state = state;
        self.replay(&turns);
        self.show_settings();
        Ok(self.daemon.insert(daemon).0.clone())
    }

    /// ACP has closing cancel the session's work. A turn that another frontend began is not that.
    async fn close(mut self, responder: Responder<acp::CloseSessionResponse>) {
        self.withdraw_proposals();
        if !self.prompts.is_empty() {
            self.cancel().await;
        }
        self.prompts.drain(..).for_each(|prompt| prompts::stop(prompt.responder, StopReason::Cancelled));
        let _ = responder.respond(acp::CloseSessionResponse::new());
    }

    fn replay(&mut self, turns: &[Turn]) {
        self.transcript.cwd.clone_from(&self.state.cwd);
        turns.iter().for_each(|turn| self.transcript.replay(turn));
        let running = turns.last().filter(|turn| turn.status == TurnStatus::InProgress);
        self.running_turn = running.map(|turn| turn.id.clone());
    }

    fn observe(&mut self, notification: ServerNotification) {
        use ServerNotification as N;
        // A sub-agent's question is closed under its own thread's id.
        if let N::ServerRequestResolved(event) = &notification {
            return self.withdraw(Some(&event.request_id));
        }
        if notification.thread_id().is_some_and(|thread| *thread != *self.id.0) {
            return;
        }
        let had_title = !self.state.thread.preview.is_empty();
        for notice in self.state.follow(&notification) {
            match notice {
                Notice::Setting(_) => {}
                Notice::Info(text) => self.transcript.remark(&format!("*{}*", escaped(text.trim()))),
                Notice::Warning(text) => self.warn(&text),
            }
        }
        if !had_title {
            self.show_title();
        }
        let transcript = &mut self.transcript;
        match notification {
            N::TurnStarted(event) => self.begin_turn(event.turn.id),
            N::TurnCompleted(event) => self.end_turn(event.turn),
            N::ItemStarted(event) => {
                let is_first = self.command_turn.take_if(|turn| *turn == event.turn_id).is_some();
                if is_first && matches!(event.item, ThreadItem::UserMessage(_)) {
                    transcript.skip(event.item.id().to_owned());
                }
                transcript.item(&event.item, false);
            }
            N::ItemCompleted(event) => transcript.item(&event.item, true),
            N::AgentMessageDelta(event) => transcript.delta(&event.item_id, Part::Answer, &event.delta),
            N::PlanDelta(event) => transcript.delta(&event.item_id, Part::Answer, &event.delta),
            N::ReasoningSummaryTextDelta(event) => {
                transcript.delta(&event.item_id, Part::Summary(event.summary_index), &event.delta);
            }
            N::ReasoningTextDelta(event) => {
                transcript.delta(&event.item_id, Part::Reasoning(event.content_index), &event.delta);
            }
            N::CommandExecutionOutputDelta(event) => {
                transcript.output(&event.item_id, &event.delta);
                self.output_due.get_or_insert_with(|| Instant::now() + OUTPUT_INTERVAL);
            }
            N::TurnPlanUpdated(event) => transcript.plan(event.plan),
            N::ThreadTokenUsageUpdated(event) => {
                if let Some(size) = event.token_usage.model_context_window {
                    let used = event.token_usage.last.total_tokens.unsigned_abs();
                    self.update(SessionUpdate::UsageUpdate(acp::UsageUpdate::new(used, size.unsigned_abs())));
                }
            }
            N::ThreadNameUpdated(_) => self.show_title(),
            N::ThreadSettingsUpdated(_) => {
                transcript.cwd.clone_from(&self.state.cwd);
                self.show_settings();
            }
            N::ThreadGoalUpdated(_) | N::ThreadGoalCleared(_) => self.check_goal(),
            N::ThreadStatusChanged(event) if event.waiting.is_some() => self.check_goal(),
            N::SkillsChanged(_) | N::McpServerStatusUpdated(_) => self.fetch_commands(),
            N::Error(event) if event.will_retry => self.warn(&event.error.message),
            // ACP cannot take back what the editor shows.
            N::ThreadReverted(_) => {
                self.withdraw_proposals();
                self.warn("Turns were undone or redone. Open the session again to see it as the model does.");
            }
            // The next prompt joins the thread again, or learns why it cannot.
            N::ThreadArchived(_) | N::ThreadDeleted(_) | N::ThreadClosed(_) => {
                self.disconnect("another client closed this thread");
            }
            _ => {}
        }
    }

    fn show_title(&mut self) {
        let thread = &self.state.thread;
        if thread.name.is_some() || !thread.preview.is_empty() {
            self.update(SessionUpdate::SessionInfoUpdate(
                acp::SessionInfoUpdate::new().title(describe::title(thread)),
            ));
        }
    }

    fn warn(&mut self, message: &str) {
        if self.editor.features().shows_notices {
            self.update(SessionUpdate::Notice(acp::Notice::new(
                acp::NoticeSeverity::Warning,
                printable(message),
            )));
        } else {
            self.transcript.remark(&format!("**Warning:** {}", escaped(message)));
        }
    }

    fn lose_daemon(&mut self, error: threadkeep_client::Error) {
        let message = format!("{error}. The thread is saved; send a message to go on.");
        if self.running_turn.is_some() && self.prompts.is_empty() {
            self.warn(&message);
        }
        self.disconnect(&message);
    }

    fn disconnect(&mut self, why: &str) {
        self.daemon = None;
        self.running_turn = None;
        // The next daemon numbers its requests afresh, so a late answer must not reach it.
        self.withdraw(None);
        self.abandon_prompts(why);
    }

    /// Sends an update, behind those of the transcript.
    fn update(&mut self, update: SessionUpdate) {
        self.flush();
        self.editor.update(&self.id, update);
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
        Err(error) if error.to_string().contains(crate::NO_THREAD) => Err(unknown_session(id)),
        Err(error) => Err(from_daemon(error)),
    }
}

async fn next_event(daemon: &mut Option<Daemon>, editor: &Editor) -> threadkeep_client::Result<Event> {
    let Some((_, events)) = daemon else { return std::future::pending().await };
    editor.caught_up().await;
    events.next().await
}
