//! The view model. It has no I/O and no clock: keys, events and the time go in, and actions and frames come
//! out.

mod commands;
mod keys;
mod layout;
mod replies;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use threadkeep_client::{Event, describe};
use threadkeep_protocol::{
    ServerNotification, ThreadItem, ThreadStartResponse, ThreadTokenUsage, Turn, TurnStatus, VERSION,
};

pub use self::replies::thread_menu;
use super::action::{Action, Call, Target};
use super::cells;
use super::composer::Composer;
use super::line::{BOLD, Breaks, DIM, Line};
use super::menu::Menu;
use super::question::Question;
use super::transcript::Transcript;

/// All that the terminal client knows and shows.
#[derive(Debug, Default)]
pub struct View {
    /// The thread, without its turns, and its settings.
    session: ThreadStartResponse,
    user_home: Option<PathBuf>,
    connection: ConnectionState,
    transcript: Transcript,
    composer: Composer,
    /// Which of the commands that fit the draft is highlighted.
    suggestion: usize,
    menu: Option<Menu<Action>>,
    questions: VecDeque<Question>,
    running: Option<Running>,
    has_turns: bool,
    last_turn_ms: Option<i64>,
    usage: Option<ThreadTokenUsage>,
    /// The diff of the latest turn that changed files.
    turn_diff: String,
    actions: Vec<Action>,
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
}

impl View {
    pub fn new(user_home: Option<PathBuf>, columns: usize) -> Self {
        let mut view = Self { user_home, ..Self::default() };
        view.transcript.columns = columns;
        view
    }

    pub fn thread_id(&self) -> &str {
        &self.session.thread.id
    }

    pub fn cwd(&self) -> &Path {
        &self.session.cwd
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub fn call(&mut self, call: Call) {
        self.actions.push(Action::Call(call));
    }

    fn note(&mut self, text: &str) {
        self.transcript.print(cells::note(text));
    }

    pub fn complain(&mut self, text: &str) {
        self.transcript.print(cells::error(text));
    }

    pub fn warn_once(&mut self, text: &str) {
        self.transcript.warn_once(text);
    }

    /// A connection has joined a thread, which may be the one already shown.
    pub fn joined(&mut self, mut session: ThreadStartResponse, target: &Target, now: i64) {
        let turns = std::mem::take(&mut session.thread.turns);
        let left = std::mem::replace(&mut self.session, session).thread.id;
        self.transcript.cwd = self.session.cwd.clone();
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
            if !left.is_empty() {
                self.usage = None;
                self.turn_diff.clear();
            }
            self.transcript.print(self.banner());
            for item in turns.iter().flat_map(|turn| &turn.items) {
                if let ThreadItem::UserMessage(message) = item {
                    self.composer.remember(&describe::message(&message.content));
                }
            }
        } else if self.connection != ConnectionState::Joining {
            self.transcript.end_lost(&turns);
            self.note("Reconnected.");
        }
        self.running = None;
        self.last_turn_ms = None;
        self.has_turns = false;
        if let Some(turn) = turns.last() {
            self.follow(turn, turn.started_at.map_or(now, |at| at * 1000));
        }
        self.transcript.load(turns);
        self.set_connection(ConnectionState::Online);
    }

    fn banner(&self) -> Vec<Line> {
        let cwd = describe::folder(self.cwd(), self.user_home.as_deref());
        let title = Line::new("Threadkeep", BOLD).and(&format!(" {VERSION} in {cwd}"), DIM);
        vec![title, Line::new(&format!("Thread {}", self.thread_id()), DIM)]
    }

    /// Notes a change of the connection, and drops its questions. The daemon asks a new connection again.
    pub fn set_connection(&mut self, state: ConnectionState) {
        self.connection = state;
        if state != ConnectionState::Joining {
            self.questions.clear();
        }
        if matches!(state, ConnectionState::Stopped | ConnectionState::Gone) {
            self.running = None;
        }
    }

    /// A move to another thread failed, and the old connection still stands.
    pub fn stayed(&mut self) {
        self.connection = ConnectionState::Online;
    }

    fn follow(&mut self, turn: &Turn, since: i64) {
        let is_running = turn.status == TurnStatus::InProgress;
        self.running = is_running.then(|| Running { turn: turn.id.clone(), since, is_stopping: false });
        self.last_turn_ms = turn.duration_ms;
        self.has_turns = true;
    }

    pub fn event(&mut self, event: Event, now: i64) {
        match event {
            Event::Notification(notification) => {
                if notification.thread_id().is_none_or(|id| id == self.thread_id()) {
                    self.notified(notification, now);
                }
            }
            Event::Request { id, request } => match Question::approval(&id, &request, self.cwd()) {
                Some(_) if self.questions.iter().any(|asked| asked.request.as_ref() == Some(&id)) => {}
                Some(question) => {
                    self.transcript.introduce(&request);
                    self.questions.push_back(question);
                }
                None => self.actions.push(Action::Withdraw(id)),
            },
        }
    }

    fn notified(&mut self, notification: ServerNotification, now: i64) {
        use ServerNotification as N;
        match notification {
            N::TurnStarted(event) => {
                self.follow(&event.turn, now);
                // An undo was previewed for a thread that has moved on.
                self.questions.clear();
            }
            N::TurnCompleted(ref event) => {
                self.follow(&event.turn, now);
                self.questions.clear();
                self.transcript.notified(notification);
            }
            N::ServerRequestResolved(event) => {
                self.questions.retain(|question| question.request.as_ref() != Some(&event.request_id));
            }
            N::ThreadTokenUsageUpdated(event) => self.usage = Some(event.token_usage),
            N::TurnDiffUpdated(event) => self.turn_diff = event.diff,
            N::ThreadSettingsUpdated(event) => self.configured(event.thread_settings),
            N::Warning(event) if self.running.is_some() => {
                self.transcript.print(cells::warning(&event.message))
            }
            N::Warning(event) => self.warn_once(&event.message),
            N::ConfigWarning(event) => self.warn_once(&describe::config_warning(&event)),
            N::ThreadReverted(_) => {
                self.questions.clear();
                self.turn_diff.clear();
                self.call(Call::DescribeRewind);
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

    /// The last lines for the scrollback.
    pub fn leave(&mut self) -> Vec<Line> {
        self.transcript.leave_thread();
        if self.has_turns && self.connection != ConnectionState::Gone {
            let state = match (&self.running, self.questions.is_empty()) {
                (Some(_), true) => "The turn goes on. To come back:",
                (Some(_), false) => "The turn waits for an approval. To come back:",
                (None, _) => "To come back:",
            };
            let command = format!("threadkeep resume {}", self.thread_id());
            let command = Line::new(&command, BOLD).breaking(Breaks::ByTerminal);
            self.transcript.print(vec![Line::new(state, DIM), command]);
        }
        self.transcript.take_finished()
    }
}
