//! Carrying out a step's calls: judged one by one in order, and run side by side where that is safe.

use serde_json::Value;
use threadkeep_protocol::{TurnError, TurnStatus};

use super::{Activity, Assessment, Effect, Machine, Run};
use crate::approval::{Approval, Decision, Grant, Subject, Verdict};
use crate::log::{Entry, Head, Outcome};
use crate::state::{Call, NOT_RUN, OUTCOME_UNKNOWN, Phase};
use crate::tools::{Action, Shell};

const MOST_AT_ONCE: usize = 8;

/// A call that may run.
#[derive(Debug)]
pub(super) struct Cleared {
    call: String,
    subject: Subject,
    grant: Option<Grant>,
}

/// Later calls expect a patch to have been applied, and what leaves the sandbox must not find what a
/// confined command has just planted.
fn is_exclusive(subject: &Subject) -> bool {
    matches!(subject, Subject::Files { .. }) || subject.leaves_sandbox()
}

impl Machine {
    pub(super) fn drive_calls(&mut self) {
        if self.run.ending.is_some() {
            self.run.cleared = None;
            return self.close_calls(|phase| matches!(phase, Phase::Queued | Phase::Asking(_)), NOT_RUN);
        }
        while self.run.busy.is_none() {
            if let Some(cleared) = self.run.cleared.take() {
                self.launch(cleared);
                continue;
            }
            let room = if self.run.exclusive || self.run.held { 1 } else { MOST_AT_ONCE };
            let next =
                self.next_call().filter(|_| self.running() < room && self.state.pending_approval().is_none());
            let Some(call) = next else { return };
            let id = call.id.clone();
            match self.action(call) {
                Err(problem) => self.finish(id, Outcome::failed(problem)),
                Ok(Action::Plan(plan)) => {
                    self.finish(id, Outcome { plan: Some(plan), ..Outcome::completed("Plan updated.") })
                }
                Ok(action) => {
                    let activity = Activity::Assessing(Box::new(self.state.settings.clone()));
                    self.begin(activity, Effect::Assess { call: id, action });
                }
            }
        }
    }

    fn next_call(&self) -> Option<&Call> {
        self.state.calls().iter().find(|call| call.phase == Phase::Queued)
    }

    /// How many calls are running. Some may be while a later one waits for approval.
    pub fn running(&self) -> usize {
        self.state.calls().iter().filter(|call| call.phase == Phase::Running).count()
    }

    fn action(&self, call: &Call) -> Result<Action, String> {
        let no_head = Head::default();
        match Action::parse(
            &call.name,
            &call.arguments,
            self.state.prompt.head().map_or(&no_head, |head| head),
        )? {
            Action::Shell(shell) => Ok(Action::Shell(Shell { by_user: call.call_id.is_none(), ..shell })),
            action => Ok(action),
        }
    }

    pub(super) fn assessed(&mut self, assessment: Result<Assessment, String>) {
        let Some(Activity::Assessing(settings)) = self.run.busy.take() else { return };
        let Some(call) = self.next_call().filter(|_| *settings == self.state.settings) else { return };
        let (id, by_user, is_shown) =
            (call.id.clone(), call.call_id.is_none(), self.state.item_of(call).is_some());
        // A patch that does not apply yet may do so once the commands before it have run.
        self.run.held =
            self.running() > 0 && assessment.as_ref().map_or(true, |found| is_exclusive(&found.subject));
        if self.run.held {
            return;
        }
        let Assessment { item, subject, rules } = match assessment {
            Ok(assessment) => assessment,
            Err(problem) => return self.finish(id, Outcome::failed(problem)),
        };
        if !is_shown {
            self.append(Entry::CallShown { id: id.clone(), item: Box::new(item) });
        }
        match if by_user {
            Verdict::Run
        } else {
            subject.judge(&self.state.settings, &self.state.grants, &rules)
        } {
            Verdict::Run => self.run.cleared = Some(Cleared { call: id, subject, grant: None }),
            Verdict::Refuse(why) => self.finish(id, Outcome::declined(why)),
            Verdict::Ask(reason) => {
                self.append(Entry::CallAsked { id, approval: Box::new(Approval { subject, reason }) });
                self.effects.push(if self.reviews_automatically() { Effect::Judge } else { Effect::Ask });
            }
        }
    }

    pub(super) fn reviews_automatically(&self) -> bool {
        self.state.active.as_ref().is_some_and(|active| active.auto_review)
    }

    /// Only the first answer finds the approval still pending.
    pub(super) fn decided(&mut self, id: &str, decision: Decision) {
        let Some((call, approval)) = self.state.pending_approval() else { return };
        if call.id != id || self.run.cleared.is_some() {
            return;
        }
        let (call, subject) = (id.to_owned(), approval.subject.clone());
        match decision {
            Decision::Decline(why) => self.finish(call, Outcome::declined(why)),
            Decision::Cancel => {
                self.finish(call, Outcome::declined("The user declined this and stopped the turn."));
                self.end(TurnStatus::Interrupted, None);
            }
            accepted => self.run.cleared = Some(Cleared { call, grant: subject.grant(&accepted), subject }),
        }
    }

    fn launch(&mut self, cleared: Cleared) {
        if !self.run.guarded && cleared.subject.may_write(&self.state.settings) {
            self.run.cleared = Some(cleared);
            return self.begin(Activity::Safeguarding, Effect::Safeguard);
        }
        let Cleared { call: id, subject, grant } = cleared;
        let Some(Ok(action)) =
            self.state.calls().iter().find(|call| call.id == id).map(|call| self.action(call))
        else {
            return self.finish(id, Outcome::failed(NOT_RUN));
        };
        self.run.exclusive = is_exclusive(&subject);
        // What runs with the user's consent may set up hooks, so the guard starts anew after it.
        self.run.guarded &= !subject.leaves_sandbox();
        self.append(Entry::CallStarted { id: id.clone(), grant });
        self.effects.push(Effect::Run { call: id, action, subject });
    }

    pub(super) fn safeguarded(&mut self, safeguard: Option<Value>) {
        (self.run.busy, self.run.guarded) = (None, true);
        if let Some(safeguard) = safeguard {
            self.append(Entry::Safeguarded(safeguard));
        }
    }

    pub(super) fn finished(&mut self, call: String, outcome: Outcome) {
        self.run.exclusive = false;
        self.finish(call, outcome);
    }

    fn finish(&mut self, id: String, outcome: Outcome) {
        self.append(Entry::CallFinished { id, outcome: Box::new(outcome) });
    }

    fn close_calls(&mut self, chosen: impl Fn(&Phase) -> bool, note: &str) {
        while let Some(call) = self.state.calls().iter().find(|call| chosen(&call.phase)) {
            let outcome =
                if call.phase == Phase::Running { Outcome::failed(note) } else { Outcome::declined(note) };
            self.finish(call.id.clone(), outcome);
        }
    }

    /// A turn that waited for a person still waits. Any other ends, and nothing runs again.
    pub(super) fn recover(&mut self, error: Option<TurnError>) {
        self.run = Run::default();
        if self.state.active.is_none() {
            return;
        }
        self.close_calls(|phase| *phase == Phase::Running, OUTCOME_UNKNOWN);
        match error {
            Some(error) => self.fail(error),
            None if self.state.pending_approval().is_some() && !self.reviews_automatically() => {
                self.effects.push(Effect::Ask)
            }
            None => self.end(TurnStatus::Interrupted, None),
        }
    }
}
