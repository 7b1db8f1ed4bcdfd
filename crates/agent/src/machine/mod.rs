//! The thread's state machine. It has no I/O, clock or randomness: ids and the time come with each input.

mod announce;
mod calls;
mod io;
mod model;

use serde_json::json;
use threadkeep_protocol::{ReviewModeItem, ThreadItem, TurnError, TurnStatus};

pub use self::announce::warning;
pub use self::io::*;
use crate::compaction::Job;
use crate::log::{Entry, Record, TurnKind};
use crate::{Settings, State, briefing};

#[derive(Debug, Default)]
pub struct Machine {
    state: State,
    run: Run,
    /// The smallest window that the endpoint has named in an overflow error.
    learnt_window: Option<u64>,
    now: i64,
    effects: Vec<Effect>,
}

/// What is known of the running turn that is not in the log, and that a crash may forget.
#[derive(Debug, Default)]
struct Run {
    busy: Option<Activity>,
    limits: Limits,
    briefed: bool,
    /// How the turn will end once everything running has reported.
    ending: Option<(TurnStatus, Option<TurnError>)>,
    guarded: bool,
    /// A call is running that no other may overlap.
    exclusive: bool,
    /// The next call is of that kind, and waits for those before it.
    held: bool,
    /// An assessed call that waits for the safeguard.
    cleared: Option<calls::Cleared>,
    wants_compaction: Option<model::Pressure>,
    /// Compactions since the last reply, and compactions in a row that left the prompt past its limit.
    rounds: u32,
    fruitless_rounds: u32,
}

#[derive(Debug, PartialEq)]
enum Activity {
    /// With the settings that the briefing is for.
    Briefing(Box<Settings>),
    Requesting,
    Compacting(Job, model::Pressure),
    Assessing(Box<Settings>),
    Safeguarding,
    Settling,
}

impl Machine {
    /// A state with a turn in it needs [`Input::Recovered`] first.
    pub fn new(state: State) -> Self {
        Self { state, ..Self::default() }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// A rejected input changes nothing.
    pub fn step(&mut self, input: Input, now: i64) -> Result<Vec<Effect>, Rejection> {
        self.now = now;
        let before = self.status();
        self.take(input)?;
        self.advance();
        self.announce_status(before);
        Ok(std::mem::take(&mut self.effects))
    }

    /// Whether [`Input::Start`] would be taken.
    pub fn admits(&self, work: &Work) -> Result<(), Rejection> {
        match work {
            _ if self.state.archived => Err(Rejection::Archived),
            _ if self.run.ending.is_some() => Err(Rejection::Ending),
            Work::Message(_) | Work::Command { .. } => Ok(()),
            _ if self.state.active.is_some() => Err(Rejection::Busy),
            Work::Continue if !self.state.can_continue() => Err(Rejection::NothingToContinue),
            _ => Ok(()),
        }
    }

    fn take(&mut self, input: Input) -> Result<(), Rejection> {
        match input {
            Input::Create(origin, settings) => {
                self.append(Entry::Created(origin));
                self.append(Entry::Settings(Box::new(settings)));
            }
            Input::Configure(settings) if settings == self.state.settings => {}
            Input::Configure(settings) => {
                if (&settings.model, &settings.provider)
                    != (&self.state.settings.model, &self.state.settings.provider)
                {
                    self.learnt_window = None;
                }
                (self.run.briefed, self.run.guarded) = (false, false);
                // A call that only the old settings cleared is judged again.
                self.run.cleared.take_if(|_| self.state.pending_approval().is_none());
                self.append(Entry::Settings(Box::new(settings)));
            }
            Input::Name(name) => self.append(Entry::Named(name)),
            Input::Archive(true) | Input::Rewind { .. } if self.state.active.is_some() => {
                return Err(Rejection::Busy);
            }
            Input::Archive(archived) => self.append(Entry::Archived(archived)),
            Input::Rewind { to, undoes, files } => self.append(Entry::Rewound { to, undoes, files }),
            Input::Start { turn, auto_review, work } => {
                self.admits(&work)?;
                self.start(turn, auto_review, work);
            }
            Input::Steer { turn, message } => {
                self.expect_turn(turn, "steer")?;
                if self.run.ending.is_some() {
                    return Err(Rejection::NoTurnTo("steer"));
                }
                self.append(Entry::Message(Box::new(message)));
            }
            Input::Interrupt { turn } => {
                self.expect_turn(turn, "interrupt")?;
                self.end(TurnStatus::Interrupted, None);
            }
            Input::Decided { call, decision } => self.decided(&call, decision),
            Input::Briefed(briefing) => self.briefed(briefing),
            Input::Replied(reply) => self.replied(reply),
            Input::Compacted(product) => self.compacted(product),
            Input::Assessed(assessment) => self.assessed(assessment),
            Input::Safeguarded(safeguard) => self.safeguarded(safeguard),
            Input::Finished { call, outcome } => self.finished(call, outcome),
            Input::Settled { files, paths } => {
                (self.run.busy, self.run.guarded) = (None, false);
                self.append(Entry::Settled { files, paths });
            }
            Input::Shown(items) => {
                items.into_iter().for_each(|item| self.append(Entry::Shown(Box::new(item))))
            }
            Input::Spent(usage) => self.append(Entry::Spent(usage)),
            Input::Recovered(error) => self.recover(error),
        }
        Ok(())
    }

    fn start(&mut self, turn: String, auto_review: bool, work: Work) {
        let kind = match work {
            Work::Message(_) => TurnKind::Chat,
            Work::Continue => TurnKind::Continuation,
            Work::Review { .. } => TurnKind::Review,
            Work::Compact => TurnKind::Compaction,
            Work::Command { .. } => TurnKind::UserCommand,
        };
        if self.state.active.is_none() {
            self.append(Entry::TurnStarted { id: turn, kind, auto_review });
        }
        match work {
            Work::Message(message) => self.append(Entry::Message(Box::new(message))),
            Work::Continue => {}
            Work::Review { item, target } => {
                let (review, task) = briefing::review(&target);
                self.append(Entry::Shown(Box::new(ThreadItem::EnteredReviewMode(ReviewModeItem {
                    id: item,
                    review,
                }))));
                self.append(Entry::Task(task));
            }
            Work::Compact => self.run.wants_compaction = Some(model::Pressure::Asked),
            Work::Command { item, script, timeout_ms } => {
                let arguments = json!({"command": script, "timeout_ms": timeout_ms}).to_string();
                self.append(Entry::UserCommand { id: item, arguments });
            }
        }
    }

    fn expect_turn(&self, expected: String, verb: &'static str) -> Result<(), Rejection> {
        match self.state.active_turn() {
            None => Err(Rejection::NoTurnTo(verb)),
            Some(active) if active.turn.id == expected => Ok(()),
            Some(active) => Err(Rejection::OtherTurn { expected, found: active.turn.id.clone() }),
        }
    }

    /// The agent loop: starts whatever the turn needs next.
    fn advance(&mut self) {
        self.drive_calls();
        let Some(active) = &self.state.active else { return };
        if self.run.busy.is_some() || !active.calls.is_empty() {
            return;
        }
        if self.run.ending.is_none() && (active.wants_answer || self.run.wants_compaction.is_some()) {
            self.ask_model();
            return self.advance();
        }
        if active.safeguard.is_some() {
            return self.begin(Activity::Settling, Effect::Settle);
        }
        let (status, error) = std::mem::take(&mut self.run).ending.unwrap_or((TurnStatus::Completed, None));
        self.leave_review();
        self.append(Entry::TurnEnded { status, error });
    }

    fn leave_review(&mut self) {
        let Some(record) = self.state.active_turn().filter(|record| record.kind == TurnKind::Review) else {
            return;
        };
        let review = match record.last_answer() {
            Some(ThreadItem::AgentMessage(answer)) => answer.text.clone(),
            _ => "The review ended without findings being given.".to_owned(),
        };
        let item = ReviewModeItem { id: format!("{}-findings", record.turn.id), review };
        if !matches!(record.turn.items.last(), Some(ThreadItem::ExitedReviewMode(_))) {
            self.append(Entry::Shown(Box::new(ThreadItem::ExitedReviewMode(item))));
        }
    }

    /// The first reason to end stands.
    fn end(&mut self, status: TurnStatus, error: Option<TurnError>) {
        if self.run.ending.is_none() {
            self.run.ending = Some((status, error));
            self.effects.push(Effect::Cancel);
        }
    }

    fn fail(&mut self, error: TurnError) {
        self.end(TurnStatus::Failed, Some(error));
    }

    fn begin(&mut self, activity: Activity, effect: Effect) {
        self.run.busy = Some(activity);
        self.effects.push(effect);
    }

    fn append(&mut self, entry: Entry) {
        let record = Record { at: self.now, entry };
        self.effects.push(Effect::Append(record.clone()));
        let mut changes = Vec::new();
        self.state.apply(record, &mut changes);
        changes.into_iter().for_each(|change| self.announce(change));
    }
}
