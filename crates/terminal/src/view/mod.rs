//! The view model. It has no I/O and no clock: keys, events and the time go in, and actions and frames come
//! out.

mod agents;
mod commands;
mod completion;
mod keys;
mod layout;
mod questions;
mod replies;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use threadkeep_client::commands::{Proposal, Report};
use threadkeep_client::state::{Notice, ThreadState};
use threadkeep_client::{Event, describe};
use threadkeep_protocol::{
    QueuedSubmission, ServerNotification, ThreadGoalStatus, ThreadStartResponse, Turn, TurnStatus, VERSION,
};

use self::agents::Agents;
use self::completion::Completion;
pub use self::replies::thread_menu;
use super::action::{Action, Call, Fetch, Target};
use super::calls::typed_in;
use super::cells;
use super::composer::Composer;
use super::line::{BOLD, Breaks, DIM, Line, PLAIN};
use super::menu::Menu;
use super::question::Question;
use super::transcript::Transcript;

/// A user who has waited this long for a turn is probably in another window.
const LONG_TURN_MS: i64 = 15_000;

/// All that the terminal client knows and shows.
#[derive(Debug, Default)]
pub struct View {
    state: ThreadState,
    user_home: Option<PathBuf>,
    connection: ConnectionState,
    sandbox_level: String,
    transcript: Transcript,
    composer: Composer,
    completion: Completion,
    older_history: OlderHistory,
    menu: Option<Menu<Picked>>,
    questions: VecDeque<Question>,
    /// Sub-agents' questions, until it is known what they are about.
    agents_questions: Vec<Question>,
    agents: Agents,
    queue: Vec<QueuedSubmission>,
    running: Option<Running>,
    /// When the turns that have followed one another since the last pause began.
    busy_since: Option<i64>,
    has_turns: bool,
    last_turn_ms: Option<i64>,
    /// The diff of the latest turn that changed files.
    turn_diff: String,
    /// What to call the user back for, at the next frame.
    alert: Option<String>,
    actions: VecDeque<Action>,
}

/// What a menu's entry stands for.
#[derive(Clone, Debug)]
enum Picked {
    Action(Action),
    /// One of the files to undo.
    File(String),
}

/// How far Up has gone into other threads' messages.
#[derive(Debug, Default)]
struct OlderHistory {
    cursor: Option<String>,
    /// The draft at the time of a request that is on its way.
    asked_at: Option<String>,
    is_exhausted: bool,
}

/// How the view stands with the daemon.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ConnectionState {
    /// On the way to another thread.
    #[default]
    Joining,
    Online,
    Reconnecting,
    /// The daemon was stopped on purpose, so only the user starts it again.
    Stopped,
    /// The thread cannot be joined any more.
    Gone,
}

#[derive(Debug)]
struct Running {
    turn: String,
    /// Unix milliseconds.
    since: i64,
    is_stopping: bool,
    /// What a hook that is running says of itself.
    hook: Option<String>,
}

impl View {
    pub fn new(user_home: Option<PathBuf>, columns: usize) -> Self {
        let mut view = Self { user_home, ..Self::default() };
        view.transcript.columns = columns;
        view
    }

    pub fn state(&self) -> &ThreadState {
        &self.state
    }

    pub fn thread_id(&self) -> &str {
        &self.state.thread.id
    }

    fn cwd(&self) -> &Path {
        &self.state.cwd
    }

    fn is_sub_agent(&self) -> bool {
        self.state.thread.parent_thread_id.is_some()
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn call(&mut self, call: Call) {
        self.act(Action::Call(call));
    }

    pub fn note(&mut self, text: &str) {
        self.transcript.print(cells::note(text));
    }

    /// The terminal wraps the address, so that it can be copied whole.
    pub fn show_link(&mut self, text: &str, url: &str) {
        self.transcript
            .print([cells::note(text), vec![Line::new(url, PLAIN).breaking(Breaks::ByTerminal)]].concat());
    }

    pub fn complain(&mut self, text: &str) {
        self.transcript.print(cells::error(text));
    }

    pub fn warn_once(&mut self, text: &str) {
        self.transcript.warn_once(text);
    }

    /// A connection has joined a thread, which may be the one already shown.
    pub fn joined(&mut self, session: ThreadStartResponse, target: &Target, now: i64) {
        let (state, turns) = ThreadState::new(session);
        let left = std::mem::replace(&mut self.state, state).thread.id;
        self.transcript.cwd = self.state.cwd.clone();
        if matches!(target, Target::ForkOf(_)) {
            self.transcript.end_lost(&turns);
            let original = if self.running.is_some() {
                "The turn goes on in the original."
            } else {
                "/resume leads back."
            };
            self.note(&format!("This is now a copy. {original}\nThread {}", self.thread_id()));
        } else if left != self.thread_id() {
            self.transcript.leave_thread();
            if self.running.is_some() {
                self.note(&format!("The turn goes on in {left}."));
            }
            self.turn_diff.clear();
            self.queue.clear();
            self.transcript.print(self.banner());
            if !self.is_sub_agent() {
                turns.iter().flat_map(typed_in).for_each(|text| self.composer.remember(&text));
            }
        } else if self.connection != ConnectionState::Joining {
            self.transcript.end_lost(&turns);
            self.note("Reconnected.");
        }
        self.running = None;
        self.busy_since = None;
        self.last_turn_ms = None;
        self.has_turns = false;
        if let Some(turn) = turns.last() {
            self.follow(turn, turn.started_at.map_or(now, |at| at * 1000));
        }
        self.agents = Agents::of(&turns);
        self.transcript.load(turns);
        self.set_connection(ConnectionState::Online);
        if let Some(waiting) = self.state.thread.waiting.clone() {
            self.note(&waiting.message);
        }
        self.offer_plan();
        self.call(Call::Fetch(Fetch::SandboxLevel));
        self.call(Call::Fetch(Fetch::Queue));
    }

    fn banner(&self) -> Vec<Line> {
        let folder = |path| describe::folder(path, self.user_home.as_deref());
        let place = match &self.state.thread.worktree {
            Some(worktree) => format!("a worktree of {}", folder(&worktree.project)),
            None => folder(self.cwd()),
        };
        let agent = self.state.thread.agent_path().map(describe::agent);
        let name = agent.map_or(String::new(), |name| format!(", the sub-agent {name}"));
        let title = Line::new("Threadkeep", BOLD).and(&format!(" {VERSION} in {place}"), DIM);
        vec![title, Line::new(&format!("Thread {}{name}", self.thread_id()), DIM)]
    }

    /// Notes a change of the connection, and drops its questions. The daemon asks a new connection again.
    pub fn set_connection(&mut self, state: ConnectionState) {
        self.connection = state;
        if state != ConnectionState::Joining {
            self.questions.clear();
            self.agents_questions.clear();
        }
        if matches!(state, ConnectionState::Stopped | ConnectionState::Gone) {
            self.running = None;
            self.agents = Agents::default();
        }
    }

    /// A move to another thread failed, and the old connection still stands.
    pub fn stayed(&mut self) {
        self.connection = ConnectionState::Online;
    }

    fn follow(&mut self, turn: &Turn, since: i64) {
        let is_running = turn.status == TurnStatus::InProgress;
        self.running =
            is_running.then(|| Running { turn: turn.id.clone(), since, is_stopping: false, hook: None });
        if is_running {
            self.busy_since.get_or_insert(since);
        }
        self.last_turn_ms = turn.duration_ms;
        self.has_turns = true;
    }

    pub fn event(&mut self, event: Event, now: i64) {
        match event {
            // A sub-agent's question is closed under its own thread's id.
            Event::Notification(ServerNotification::ServerRequestResolved(event)) => {
                self.withdraw(&event.request_id)
            }
            Event::Notification(notification) => {
                self.agents.follow(&notification, &self.state.thread.id, &self.state.cwd);
                if notification.thread_id().is_none_or(|id| id == self.thread_id()) {
                    self.notified(notification, now);
                }
            }
            Event::Request { id, request } => self.asked(id, &request),
        }
    }

    fn notified(&mut self, notification: ServerNotification, now: i64) {
        use ServerNotification as N;
        for notice in self.state.follow(&notification) {
            match notice {
                Notice::Setting(text) | Notice::Info(text) => self.note(&text),
                Notice::Warning(text)
                    if self.running.is_some() && !matches!(notification, N::ConfigWarning(_)) =>
                {
                    self.transcript.print(cells::warning(&text));
                }
                Notice::Warning(text) => self.warn_once(&text),
            }
        }
        match notification {
            N::TurnStarted(event) => {
                self.follow(&event.turn, now);
                self.withdraw_proposals();
            }
            N::TurnCompleted(ref event) => {
                self.follow(&event.turn, now);
                self.alert_at_end(&event.turn, now);
                self.withdraw_proposals();
                self.transcript.notified(notification);
                self.offer_plan();
            }
            N::TurnDiffUpdated(event) => self.turn_diff = event.diff,
            N::ThreadSettingsUpdated(_) => self.transcript.cwd = self.state.cwd.clone(),
            N::ThreadQueueChanged(_) => self.call(Call::Fetch(Fetch::Queue)),
            N::HookStarted(event) => {
                self.running.iter_mut().for_each(|turn| turn.hook.clone_from(&event.run.status_message))
            }
            N::HookCompleted(_) => self.running.iter_mut().for_each(|turn| turn.hook = None),
            N::ThreadReverted(_) => {
                self.withdraw_proposals();
                self.turn_diff.clear();
                self.call(Call::Fetch(Fetch::LastTurn));
            }
            N::ThreadArchived(_) => {
                self.note("This thread was archived. `threadkeep threads unarchive` brings it back.")
            }
            N::ThreadDeleted(_) => {
                self.complain("This thread was deleted.");
                self.set_connection(ConnectionState::Gone);
            }
            other => {
                self.transcript.notified(other);
                if self.running.is_none() {
                    self.transcript.print_plan();
                }
            }
        }
    }

    fn offer_plan(&mut self) {
        if let (None, Some(proposal)) = (&self.running, Proposal::of_plan(&self.state)) {
            self.propose(proposal);
        }
    }

    /// A goal's turns, and those of queued messages, count as one.
    fn alert_at_end(&mut self, turn: &Turn, now: i64) {
        let has_goal = self.state.goal.as_ref().is_some_and(|goal| goal.status == ThreadGoalStatus::Active);
        if turn.status == TurnStatus::Completed && (has_goal || !self.queue.is_empty()) {
            return;
        }
        if self.busy_since.take().is_some_and(|since| now - since >= LONG_TURN_MS) {
            self.alert = match turn.status {
                TurnStatus::Completed => Some(format!("Done: {}", describe::title(&self.state.thread))),
                TurnStatus::Failed => Some(format!("Failed: {}", describe::title(&self.state.thread))),
                TurnStatus::Interrupted | TurnStatus::InProgress => None,
            };
        }
    }

    /// The last lines for the scrollback. `at_work` has the turns and jobs that go on.
    pub fn leave(&mut self, at_work: Vec<(String, String)>) -> Vec<Line> {
        self.transcript.leave_thread();
        if !at_work.is_empty() {
            let note = "`threadkeep ps` shows them, and stops any.".to_owned();
            let report = Report { title: "These go on".to_owned(), rows: at_work, note };
            self.transcript.print(cells::report(&report, self.transcript.columns));
        }
        if self.has_turns && self.connection != ConnectionState::Gone {
            let state = match (&self.running, self.questions.is_empty()) {
                (Some(_), true) => "The turn goes on. To come back:",
                (Some(_), false) => "The turn waits for your answer. To come back:",
                (None, _) => "To come back:",
            };
            let command = format!("threadkeep resume {}", self.thread_id());
            let command = Line::new(&command, BOLD).breaking(Breaks::ByTerminal);
            self.transcript.print(vec![Line::new(state, DIM), command]);
        }
        self.transcript.take_finished()
    }
}
