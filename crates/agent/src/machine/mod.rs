//! The thread's state machine. It has no I/O, clock or randomness: ids and the time come with each input.

mod access;
mod agent_calls;
mod announce;
mod calls;
mod consent;
mod family;
mod goal;
mod hooks;
mod io;
mod jobs;
mod model;
mod remedies;
mod unattended;

use std::collections::{BTreeMap, VecDeque};

use serde_json::json;
use threadkeep_protocol::{HookEventName, ReviewModeItem, ThreadItem, TurnError, TurnStatus};

pub use self::access::AccessVerdict;
pub use self::announce::warning;
use self::calls::Stage;
pub use self::goal::GoalChange;
use self::hooks::{DueHooks, RunningHooks};
pub use self::io::*;
use self::model::CompactionReason;
use self::remedies::ImageSearch;
use crate::approval::Access;
use crate::compaction::CompactionRequest;
use crate::conversation::RequestOptions;
use crate::hooks::{HookEntry, HookRequest};
use crate::log::{Entry, Notice, Record, TurnKind};
use crate::{Settings, State, context};

const MAX_WAITING_MESSAGES: usize = 100;
const MAX_WAITING_BYTES: usize = 32 << 20;

/// Decides what a thread does next. The daemon owns one for each loaded thread, and feeds it every input.
#[derive(Debug, Default)]
pub struct Machine {
    state: State,
    progress: TurnProgress,
    /// The answers that hold for one running command, by its call. An error is what the model is told.
    access_answers: BTreeMap<String, BTreeMap<Access, Result<(), String>>>,
    /// The smallest window that the endpoint has named in an overflow error.
    learnt_window: Option<u64>,
    /// Why what is due cannot start until a client comes.
    stall: Option<String>,
    /// These outlast their turn: its budget still binds its children, and clients get its window with their usage.
    limits: Limits,
    /// The model has been at work since the thread was loaded. Until then, a crash may have cut its children off.
    has_worked: bool,
    now: i64,
    effects: Vec<Effect>,
}

/// What is known of the running turn that is not in the log, and that a crash may forget.
#[derive(Debug, Default)]
struct TurnProgress {
    activity: Option<Activity>,
    /// The stages of the step's calls, by id.
    stages: BTreeMap<String, Stage>,
    options: RequestOptions,
    /// The model has been told of the world as the present settings have it.
    context_is_current: bool,
    /// The daemon has been asked about the jobs since the last reply or compaction.
    jobs_are_current: bool,
    /// File tracking has begun under the present settings.
    files_are_tracked: bool,
    /// How the turn will end once everything running has reported.
    ending: Option<(TurnStatus, Option<TurnError>)>,
    /// The turn ends because the daemon did, so its parent and its children hear nothing of that.
    is_cut_off: bool,
    wants_compaction: Option<CompactionReason>,
    /// Compactions since the last reply.
    rounds: u32,
    /// Compactions in a row that left the prompt past its limit.
    fruitless_rounds: u32,
    /// Replies since the last call that were empty, or wrote a call as text.
    failed_replies: u32,
    has_called: bool,
    /// Replies in a row that made no call and said that the model has more to do.
    unfinished_replies: u32,
    due_hooks: VecDeque<DueHooks>,
    /// A message has come in this turn that waits for hooks.
    has_held_message: bool,
    image_search: Option<ImageSearch>,
    /// The endpoint's refusal of a request for its bytes, until a request gets through.
    too_large: Option<TurnError>,
}

/// The one piece of work, besides running calls, that the machine is waiting for. Work that holds settings is
/// of no use once they have changed.
#[derive(Debug, PartialEq)]
enum Activity {
    PreparingContext(Box<Settings>),
    CheckingJobs,
    Requesting,
    Compacting(CompactionRequest, CompactionReason),
    /// With the call's id.
    Assessing(String),
    BeginningFileTracking(Box<Settings>),
    EndingFileTracking,
    RunningHooks(Box<RunningHooks>),
}

impl Machine {
    /// A state with a turn in it needs [`Input::Recovered`] first.
    pub fn new(state: State) -> Self {
        Self { state, ..Self::default() }
    }

    /// The machine for this thread's log, read again by the same daemon. Its children have run on meanwhile.
    pub fn reloaded(&self, state: State) -> Self {
        Self { limits: self.limits.clone(), has_worked: self.has_worked, ..Self::new(state) }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// A rejected input changes nothing.
    pub fn step(&mut self, input: Input, now: i64) -> Result<Vec<Effect>, Rejection> {
        self.now = now;
        let before = self.announced();
        self.take(input)?;
        self.stop_goal_at_its_budget();
        self.report_spending();
        self.advance();
        if self.due_unless_stalled().is_none() {
            self.stall = None;
        }
        self.announce_status(before);
        Ok(std::mem::take(&mut self.effects))
    }

    /// Whether the turn takes no more input, and only waits for its work to report.
    pub fn is_ending(&self) -> bool {
        self.progress.ending.is_some()
    }

    /// Whether [`Input::Start`] would be taken.
    pub fn admits(&self, request: &TurnRequest) -> Result<(), Rejection> {
        if self.state.archived {
            return Err(Rejection::Archived);
        }
        if !matches!(request, TurnRequest::Due) {
            self.takes_direct_input()?;
        }
        if self.is_ending() {
            return Err(Rejection::Ending);
        }
        let is_in_turn = self.state.active.is_some();
        match request {
            TurnRequest::Message(_) | TurnRequest::Command { .. } if is_in_turn => self.has_room_to_wait(),
            TurnRequest::Due if self.due().is_none() => Err(Rejection::NothingToContinue),
            TurnRequest::Continue | TurnRequest::Due if self.state.quota_wait().is_some() => Ok(()),
            TurnRequest::Continue if self.may_have_gone_on_by_itself() => Ok(()),
            _ if is_in_turn => Err(Rejection::Busy),
            TurnRequest::Continue if !self.state.can_continue() && !self.has_children_to_continue() => {
                Err(Rejection::NothingToContinue)
            }
            _ => Ok(()),
        }
    }

    /// A sub-agent has its tasks and its settings from its parent alone.
    pub fn takes_direct_input(&self) -> Result<(), Rejection> {
        match self.state.lineage() {
            Some(lineage) => Err(Rejection::SubAgent { parent: lineage.parent().id }),
            None => Ok(()),
        }
    }

    /// The user's messages and commands wait in memory until the model's reply has come.
    fn has_room_to_wait(&self) -> Result<(), Rejection> {
        let (mut count, mut bytes) = self.state.prompt.waiting();
        for command in self.state.calls().iter().filter(|call| call.is_by_user()) {
            count += 1;
            bytes += command.arguments.len();
        }
        for message in &self.state.hooks.held {
            count += 1;
            bytes += message.bytes();
        }
        if count >= MAX_WAITING_MESSAGES || bytes >= MAX_WAITING_BYTES {
            return Err(Rejection::TooManyWaiting);
        }
        Ok(())
    }

    fn take(&mut self, input: Input) -> Result<(), Rejection> {
        match input {
            Input::Create(origin, settings) => {
                self.append(Entry::Created(origin));
                self.append(Entry::Settings(Box::new(settings)));
            }
            Input::Configure(settings) if settings == self.state.settings => {}
            Input::Configure(settings) => {
                self.takes_direct_input()?;
                self.configure(settings);
            }
            Input::GitInfo(git) => self.append(Entry::GitInfo(git)),
            Input::Name(name) => self.append(Entry::Named(name)),
            Input::Archive(true) | Input::Rewind { .. } if self.state.active.is_some() => {
                return Err(Rejection::Busy);
            }
            Input::Archive(archived) => {
                if archived {
                    self.pause_unattended_work("The thread was archived.");
                }
                self.append(Entry::Archived(archived));
            }
            Input::Rewind { to, undoes, files } => {
                self.stop_children(to);
                self.append(Entry::Rewound { to, undoes, files });
                self.pause_goal("Turns were taken back.");
            }
            Input::Queue(change) => self.change_queue(change)?,
            Input::SetGoal(change) => self.set_goal(change)?,
            Input::ClearGoal => self.change_goal(None),
            Input::Detach => self.detach(),
            Input::Pause => self.pause(),
            Input::Stall(why) => self.stall = why,
            Input::Setup(setup) => self.append(Entry::Setup(setup)),
            Input::JobExited { id, wakes } => self.job_exited(id, wakes),
            Input::Start { turn, request } => {
                self.admits(&request)?;
                self.start(turn, request);
            }
            Input::Steer { turn, message } => {
                self.takes_direct_input()?;
                self.expect_turn(turn, "steer")?;
                if self.is_ending() {
                    return Err(Rejection::NoTurnTo("steer"));
                }
                self.has_room_to_wait()?;
                self.end_quota_wait();
                self.add_message(message);
            }
            Input::Interrupt { turn } => {
                self.expect_turn(turn, "interrupt")?;
                if !self.is_ending() {
                    self.owe_hooks(HookRequest::new(HookEventName::Interrupt, json!({})));
                }
                self.end(TurnStatus::Interrupted, None);
            }
            Input::StopChildren { since } => self.stop_children(since),
            Input::Mail { mail, turn } => self.receive(mail, turn)?,
            Input::MailDelivered { to, through } => self.mail_delivered(to, through),
            Input::MailReturned { number, why } => self.mail_returned(number, why),
            Input::WaitTimedOut { call } => self.wait_timed_out(&call),
            Input::CutOff => self.cut_off(),
            Input::Decided { question, decision } => self.decided(question, decision),
            Input::ContextPrepared(context) => self.context_prepared(context),
            Input::JobsChecked(ended) => self.jobs_checked(ended),
            Input::Replied(reply) => self.replied(reply),
            Input::Compacted(result) => self.compacted(result),
            Input::Assessed(assessment) => self.assessed(assessment),
            Input::FileTrackingBegan(tracking) => self.file_tracking_began(tracking),
            Input::Finished { call, outcome } => self.call_ended(call, outcome),
            Input::HooksEnded(result) => self.hooks_ended(result),
            Input::Resumed => self.resumed(),
            Input::HooksStarted(runs) => self.append(Entry::Hook(HookEntry::Started(runs))),
            Input::HooksReported(result) => self.hooks_reported(result),
            Input::OweHooks(request) => self.owe_hooks(request),
            Input::FileTrackingEnded { files, paths } => {
                self.progress.activity = None;
                self.progress.files_are_tracked = false;
                self.append(Entry::FileTrackingEnded { files, paths });
            }
            Input::Shown(items) => {
                for item in items {
                    self.append(Entry::Shown(Box::new(item)));
                }
            }
            Input::Notice(notice) => self.give_notice(notice),
            Input::Spent(usage) => self.append(Entry::Spent(usage)),
            Input::AccessRequested { call, request } => self.access_requested(call, request),
            Input::CommandEnded { call } => self.command_ended(&call),
            Input::Elicited { call, question } => self.elicited(call, question),
            Input::ContextOutdated => self.progress.context_is_current = false,
            Input::Recovered(error) => self.recover(error),
        }
        Ok(())
    }

    fn configure(&mut self, mut settings: Settings) {
        let old = &self.state.settings;
        if self.state.active.is_some() {
            // A client that joins the turn must not switch off the hooks that it began with.
            settings.hooks.extend(&old.hooks);
        }
        if settings == *old {
            return;
        }
        if settings.model != old.model || settings.provider != old.provider {
            self.learnt_window = None;
            self.end_quota_wait();
        }
        self.progress.context_is_current = false;
        self.progress.files_are_tracked = false;
        let changes_rights =
            !self.state.settings.judges_like(&settings) || self.state.settings.hooks != settings.hooks;
        self.withdraw_consent(&settings);
        self.append(Entry::Settings(Box::new(settings)));
        if changes_rights {
            self.pass_on_settings();
        }
    }

    fn start(&mut self, turn: String, request: TurnRequest) {
        let kind = match request {
            TurnRequest::Message(_) => TurnKind::Chat,
            TurnRequest::Due => return self.proceed(turn),
            TurnRequest::Continue => TurnKind::Continuation,
            TurnRequest::Review { .. } => TurnKind::Review,
            TurnRequest::Compact => TurnKind::Compaction,
            TurnRequest::Command { .. } => TurnKind::UserCommand,
        };
        if self.state.active.is_none() {
            self.append(Entry::TurnStarted { id: turn, kind });
        } else if kind != TurnKind::UserCommand {
            self.end_quota_wait();
        }
        match request {
            TurnRequest::Message(message) => self.add_message(message),
            TurnRequest::Continue | TurnRequest::Due => {}
            TurnRequest::Review { item, target } => {
                let (review, task) = context::review(&target);
                self.append(Entry::Shown(Box::new(ThreadItem::EnteredReviewMode(ReviewModeItem {
                    id: item,
                    review,
                }))));
                self.append(Entry::Task(task));
            }
            TurnRequest::Compact => self.progress.wants_compaction = Some(CompactionReason::Asked),
            TurnRequest::Command { item, script, timeout_ms } => {
                let arguments = json!({"command": script, "timeout_ms": timeout_ms}).to_string();
                self.append(Entry::UserCommand { id: item, arguments });
            }
        }
    }

    fn give_notice(&mut self, notice: Notice) {
        let is_known =
            notice.key.as_ref().is_some_and(|key| self.state.notices.get(key) == Some(&notice.text));
        if !is_known {
            self.append(Entry::Notice(notice));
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
        self.resume_children();
        self.end_waits_with_news();
        self.run_due_hooks();
        self.drive_calls();
        let Some(active) = &self.state.active else { return };
        if self.progress.activity.is_some() || !active.calls.is_empty() || active.quota_wait.is_some() {
            return;
        }
        let wants_answer = active.wants_answer
            || self.progress.unfinished_replies > 0
            || (active.has_message && self.state.is_woken());
        if self.has_hooks_before_request(wants_answer) {
            self.run_hooks_before_request();
            return self.advance();
        }
        if !self.is_ending() && (wants_answer || self.progress.wants_compaction.is_some()) {
            self.ask_model();
            return self.advance();
        }
        // A child answers only once, so its answer has to cover what it waits for.
        if !self.is_ending() && self.state.lineage().is_some() && self.state.awaited().is_some() {
            return;
        }
        if self.has_stop_hooks() {
            return self.run_stop_hooks();
        }
        if active.file_tracking.is_some() {
            return self.begin(Activity::EndingFileTracking, Effect::EndFileTracking);
        }
        let progress = std::mem::take(&mut self.progress);
        let (status, error) = progress.ending.unwrap_or((TurnStatus::Completed, None));
        if !progress.is_cut_off {
            self.report_to_parent(status, error.as_ref());
        }
        self.leave_review();
        self.stop_goal_without_progress();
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
        if !self.is_ending() {
            if self.state.pick_ups() > 0 {
                self.append(Entry::Detached(0));
            }
            self.stop_goal_with_turn(status, error.as_ref());
            self.end_quota_wait();
            self.stop_children_with_turn(status, error.as_ref());
            self.progress.ending = Some((status, error));
            self.effects.push(Effect::Cancel);
        }
    }

    fn fail(&mut self, error: TurnError) {
        self.end(TurnStatus::Failed, Some(error));
    }

    fn begin(&mut self, activity: Activity, effect: Effect) {
        self.progress.activity = Some(activity);
        self.effects.push(effect);
    }

    fn append(&mut self, entry: Entry) {
        let record = Record { at: self.now, entry };
        self.effects.push(Effect::Append(record.clone()));
        let mut changes = Vec::new();
        self.state.apply(record, &mut changes);
        for change in changes {
            self.announce(change);
        }
    }
}
