//! Carrying out a step's calls: judged one by one in order, and run side by side where that is safe.

use serde_json::Value;
use threadkeep_protocol::{FileChangeItem, ThreadItem, TurnError, TurnStatus};

use super::{Activity, Assessment, Effect, Machine, TurnProgress};
use crate::approval::{Approval, Grant, Subject, Verdict};
use crate::log::{Entry, Outcome};
use crate::state::{Call, NOT_RUN, OUTCOME_UNKNOWN, Phase};
use crate::tools::{Action, PreparedCall};

const MAX_RUNNING_CALLS: usize = 8;
const CHANGED_WHILE_WAITING: &str =
    "What this call would do changed while it waited for approval, so nothing was done.";

/// How far a call has come on its way from the model's reply to its result. A call with no stage is next
/// assessed, so taking a stage away has the call judged again.
#[derive(Debug)]
pub(super) enum Stage {
    /// The daemon is finding out what it would do, with the yes that it has been given, if any.
    Assessing(Option<Consent>),
    /// It may not overlap the calls before it, and is assessed again when they have ended.
    WaitingForEarlierCalls(Option<Consent>),
    /// It needs a yes to this, which hooks may give in the place of its reviewer.
    AwaitingHooks(Subject),
    /// It has an open question.
    AwaitingAnswer,
    /// It has been given a yes. The world may have changed meanwhile, so it is assessed again.
    Approved(Consent),
    /// It may start, as soon as files are tracked.
    Cleared(Box<PreparedCall>, Option<Consent>),
    Running {
        is_exclusive: bool,
    },
}

/// A yes to one call.
#[derive(Debug)]
pub(super) struct Consent {
    /// What was asked about.
    pub subject: Subject,
    /// What to remember for later calls.
    pub grant: Option<Grant>,
}

/// Later calls expect a patch to have been applied, and what leaves the sandbox must not find what a
/// confined command has just planted. Nor may a command borrow a port that another was granted.
fn is_exclusive(subject: &Subject) -> bool {
    matches!(subject, Subject::Files { .. }) || subject.exceeds_sandbox()
}

impl Machine {
    /// Moves the first call that has not started through its stages, then the next, until one has to wait.
    pub(super) fn drive_calls(&mut self) {
        if self.is_ending() {
            self.close_agent_calls();
            return self.close_calls(&Phase::Queued, Outcome::declined(NOT_RUN));
        }
        while self.progress.activity.is_none() && self.has_room() {
            let Some(call) = self.next_call() else { return };
            let id = call.id.clone();
            match self.progress.stages.get(&id) {
                Some(Stage::AwaitingAnswer) => return,
                Some(Stage::WaitingForEarlierCalls(_)) if self.running() > 0 => return,
                _ => {}
            }
            match self.progress.stages.remove(&id) {
                Some(Stage::Cleared(call, consent)) => self.launch(id, call, consent),
                Some(Stage::Approved(consent)) => self.assess(id, Some(consent)),
                Some(Stage::WaitingForEarlierCalls(consent)) => self.assess(id, consent),
                _ => self.assess(id, None),
            }
        }
    }

    fn has_room(&self) -> bool {
        let mut stages = self.progress.stages.values();
        let one_runs_alone = stages.any(|stage| matches!(stage, Stage::Running { is_exclusive: true }));
        !one_runs_alone && self.running() < MAX_RUNNING_CALLS
    }

    fn next_call(&self) -> Option<&Call> {
        self.state.calls().iter().find(|call| call.phase == Phase::Queued)
    }

    /// How many calls are running. Some may be while a later one waits for approval.
    pub fn running(&self) -> usize {
        self.state.calls().iter().filter(|call| call.phase == Phase::Running).count()
    }

    fn assess(&mut self, id: String, consent: Option<Consent>) {
        if !self.passes_hooks(&id) {
            return;
        }
        match self.action(&id) {
            Err(problem) => self.finish(id, Outcome::failed(problem)),
            Ok(Action::Plan(plan)) => {
                self.finish(id, Outcome { plan: Some(plan), ..Outcome::completed("Plan updated.") })
            }
            Ok(Action::Ask(questions)) => {
                self.ask(id, Approval { subject: Subject::UserInput(questions), reason: None })
            }
            Ok(Action::EndGoal { status, reason }) => {
                let outcome = self.end_goal_as_asked(status, reason);
                self.finish(id, outcome);
            }
            Ok(action) => {
                self.progress.stages.insert(id.clone(), Stage::Assessing(consent));
                self.begin(Activity::Assessing(id.clone()), Effect::Assess { call: id, action });
            }
        }
    }

    pub(super) fn action(&self, id: &str) -> Result<Action, String> {
        let call = self.state.call(id).ok_or(NOT_RUN)?;
        let routes = self.state.prompt.prefix().map_or(&[][..], |prefix| &prefix.routes);
        let mut action =
            self.as_rewritten_by_hooks(id, Action::parse(&call.name, &call.arguments, routes)?)?;
        match &mut action {
            Action::Shell(shell) => shell.options.by_user = call.is_by_user(),
            Action::Merge { child } => *child = self.child_to_merge(child)?,
            Action::Recall(recall) => recall.history.clone_from(&self.state.compacted_history),
            _ => {}
        }
        Ok(action)
    }

    pub(super) fn assessed(&mut self, assessment: Result<Box<Assessment>, String>) {
        let Some(Activity::Assessing(id)) = self.progress.activity.take() else { return };
        // The call has no stage if the settings changed, or the turn began to end, during the assessment.
        let Some(Stage::Assessing(consent)) = self.progress.stages.remove(&id) else { return };
        let must_run_alone = match &assessment {
            Ok(assessment) => is_exclusive(&assessment.call.subject()),
            // A patch that does not apply yet may do so once the commands before it have run.
            Err(_) => true,
        };
        if must_run_alone && self.running() > 0 {
            self.progress.stages.insert(id, Stage::WaitingForEarlierCalls(consent));
            return;
        }
        match assessment.map(|assessment| *assessment) {
            Ok(Assessment { call: PreparedCall::Agent(call), item, .. }) => self.call_agents(id, call, item),
            Ok(assessment) => self.judge(id, assessment, consent),
            Err(problem) => {
                self.show_rejected_patch(&id);
                self.finish(id, Outcome::failed(problem));
            }
        }
    }

    /// A patch or a merge that does not apply has no changes to show, but the user should see that it was tried.
    fn show_rejected_patch(&mut self, id: &str) {
        let is_patch = match self.action(id) {
            Ok(Action::Patch(_) | Action::Merge { .. }) => true,
            Ok(Action::Shell(shell)) => shell.script.contains("*** Begin Patch"),
            _ => false,
        };
        if is_patch && self.state.item_of(id).is_none() {
            let item = ThreadItem::FileChange(FileChangeItem { id: id.to_owned(), ..Default::default() });
            self.show_call(id, item);
        }
    }

    /// The only way to [`Stage::Cleared`]. A yes answers a question, and never overrides a refusal.
    fn judge(&mut self, id: String, Assessment { item, call, rules }: Assessment, consent: Option<Consent>) {
        if self.state.item_of(&id).is_none() {
            self.show_call(&id, item);
        }
        let subject = call.subject();
        if consent.as_ref().is_some_and(|consent| !consent.subject.covers(&subject)) {
            return self.finish(id, Outcome::failed(CHANGED_WHILE_WAITING));
        }
        let verdict = if self.state.call(&id).is_some_and(Call::is_by_user) {
            Verdict::Run
        } else {
            subject.verdict(&self.state.settings, &self.state.grants, &rules)
        };
        match self.with_hooks_verdict(&id, &subject, verdict) {
            Verdict::Refuse(why) => self.finish(id, Outcome::declined(why)),
            Verdict::Ask(reason) if consent.is_none() => {
                self.ask_hooks_or_reviewer(id, Approval { subject, reason })
            }
            Verdict::Run | Verdict::Ask(_) => {
                self.progress.stages.insert(id, Stage::Cleared(Box::new(call), consent));
            }
        }
    }

    fn launch(&mut self, id: String, call: Box<PreparedCall>, consent: Option<Consent>) {
        let subject = call.subject();
        if !self.progress.files_are_tracked && subject.may_write(&self.state.settings) {
            self.progress.stages.insert(id, Stage::Cleared(call, consent));
            let settings = Box::new(self.state.settings.clone());
            return self.begin(Activity::BeginningFileTracking(settings), Effect::BeginFileTracking);
        }
        if subject.leaves_sandbox() {
            // What runs with the user's consent may set up hooks, so the guard starts anew after it.
            self.progress.files_are_tracked = false;
        }
        // If a power cut lost this start, the question would be asked again, or the model told that nothing ran.
        if consent.is_some() || subject.acts_outside_sandbox() {
            self.effects.push(Effect::Sync);
        }
        self.progress.stages.insert(id.clone(), Stage::Running { is_exclusive: is_exclusive(&subject) });
        self.append(Entry::CallStarted { id: id.clone(), grant: consent.and_then(|consent| consent.grant) });
        self.effects.push(Effect::Run { id, call: *call });
    }

    pub(super) fn file_tracking_began(&mut self, tracking: Option<Value>) {
        let Some(Activity::BeginningFileTracking(settings)) = self.progress.activity.take() else { return };
        self.progress.files_are_tracked = *settings == self.state.settings;
        if let Some(tracking) = tracking {
            self.append(Entry::FileTrackingBegan(tracking));
        }
    }

    pub(super) fn show_call(&mut self, id: &str, item: ThreadItem) {
        self.append(Entry::CallShown { id: id.to_owned(), item: Box::new(item) });
    }

    pub(super) fn finish(&mut self, id: String, mut outcome: Outcome) {
        self.progress.stages.remove(&id);
        if self.state.prompt.prefix().is_some_and(|prefix| prefix.is_lean) {
            crate::lean::label_output(&mut outcome);
        }
        if outcome.wakes {
            self.effects.extend(outcome.job.clone().map(Effect::WatchJob));
        }
        self.append(Entry::CallFinished { id, outcome: Box::new(outcome) });
    }

    fn close_calls(&mut self, phase: &Phase, outcome: Outcome) {
        while let Some(call) = self.state.calls().iter().find(|call| call.phase == *phase) {
            self.finish(call.id.clone(), outcome.clone());
        }
    }

    /// A turn that waited for a person, or for its quota, still waits. Any other ends, and nothing runs again.
    pub(super) fn recover(&mut self, error: Option<TurnError>) {
        self.progress = TurnProgress::default();
        self.abandon_hooks();
        self.close_questions(|open| open.access().is_some());
        self.effects.extend(self.state.jobs.waking.keys().cloned().map(Effect::WatchJob));
        // What is due would meet the same fault at once, again and again.
        self.stall = error.as_ref().map(|error| format!("{} Resume the thread to try again.", error.message));
        if self.state.active.is_none() {
            return;
        }
        let waits_for_quota = self.state.quota_wait().is_some() && self.state.calls().is_empty();
        self.close_agent_calls();
        self.close_calls(&Phase::Running, Outcome::failed(OUTCOME_UNKNOWN));
        match error {
            Some(error) => self.fail(error),
            None if self.state.awaits_person() => self.repeat_questions(),
            None if waits_for_quota => {}
            None => {
                // Nobody asked for this end, so a goal goes on after it.
                self.end_quota_wait();
                self.progress.is_cut_off = true;
                self.progress.ending = Some((TurnStatus::Interrupted, None));
            }
        }
    }
}
