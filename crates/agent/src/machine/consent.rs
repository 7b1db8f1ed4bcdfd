//! Questions and their answers, which hold only under the settings that they were asked in.

use serde_json::Value;
use threadkeep_protocol::{ApprovalsReviewer, McpServerElicitationRequestParams, TurnStatus};

use super::calls::{Consent, Stage};
use super::{Effect, Machine};
use crate::approval::{Approval, Decision, Subject};
use crate::log::{Entry, Outcome};
use crate::state::{Phase, QuestionId};
use crate::{Settings, tools};

pub(super) const CANCELLED: &str = "The user declined this and stopped the turn.";
const FOLDER_CHANGED: &str = "Not done: the thread's directory changed before this could start.";

impl Machine {
    pub(super) fn ask(&mut self, call: String, approval: Approval) {
        let question = self.state.next_seq;
        self.append(Entry::CallAsked { id: call.clone(), approval: Box::new(approval) });
        self.pose(question, call);
    }

    pub(super) fn elicited(&mut self, call: String, question: Box<McpServerElicitationRequestParams>) {
        if !self.is_ending() && self.state.call(&call).is_some_and(|call| call.phase == Phase::Running) {
            self.ask(call, Approval { subject: Subject::Elicitation(question), reason: None });
        }
    }

    /// After a restart, nobody has been asked yet.
    pub(super) fn repeat_questions(&mut self) {
        let open: Vec<_> = self.state.questions.iter().map(|(id, open)| (*id, open.call.clone())).collect();
        for (question, call) in open {
            self.pose(question, call);
        }
    }

    fn pose(&mut self, question: QuestionId, call: String) {
        if self.state.call(&call).is_some_and(|call| call.phase == Phase::Queued) {
            self.progress.stages.insert(call, Stage::AwaitingAnswer);
        }
        let open = self.state.questions.get(&question);
        let is_for_person = open.is_some_and(|open| open.approval.subject.is_for_person());
        self.effects.push(match self.state.settings.reviewer {
            ApprovalsReviewer::AutoReview if !is_for_person => Effect::AutoReview(question),
            _ => Effect::AskClients(question),
        });
    }

    /// Only the first answer finds the question still open.
    pub(super) fn decided(&mut self, question: QuestionId, decision: Decision) {
        let Some(open) = self.state.questions.get(&question).cloned() else { return };
        if let Some(access) = open.access().cloned() {
            return self.access_decided(open.call, access, decision);
        }
        if let Subject::UserInput(questions) = &open.approval.subject {
            let response = if let Decision::Answer(response) = decision { response } else { Value::Null };
            return self.finish(open.call, Outcome::completed(tools::question::result(questions, response)));
        }
        if let Subject::Elicitation(_) = open.approval.subject {
            // The call goes on whatever the answer is. That may be private, so it is not logged.
            return self.append(Entry::QuestionClosed(question));
        }
        match decision {
            Decision::Answer(_) => {}
            Decision::Decline(why) => self.finish(open.call, Outcome::declined(why)),
            Decision::Cancel => {
                self.finish(open.call, Outcome::declined(CANCELLED));
                self.end(TurnStatus::Interrupted, None);
            }
            accepted => {
                let subject = open.approval.subject;
                let consent = Consent { grant: subject.grant(&accepted), subject };
                self.append(Entry::QuestionClosed(question));
                self.progress.stages.insert(open.call, Stage::Approved(consent));
            }
        }
    }

    /// Takes back every question, yes and clearance that `new` would not have led to in just the same way.
    /// Their calls, and the next connections of running commands, are then judged again.
    pub(super) fn withdraw_consent(&mut self, new: &Settings) {
        if self.state.settings.judges_like(new) {
            return;
        }
        self.close_questions(|open| !open.approval.subject.is_for_person());
        self.access_answers.clear();
        let is_still_asked = |call: &String| self.state.questions.values().any(|open| open.call == *call);
        self.progress
            .stages
            .retain(|call, stage| matches!(stage, Stage::Running { .. }) || is_still_asked(call));
        if new.cwd != self.state.settings.cwd {
            // Clients have been shown these calls with the old directory's paths.
            let waiting = self.state.calls().iter().filter(|call| call.phase == Phase::Queued);
            let shown: Vec<_> =
                waiting.map(|call| call.id.clone()).filter(|id| self.state.item_of(id).is_some()).collect();
            for call in shown {
                self.finish(call, Outcome::declined(FOLDER_CHANGED));
            }
        }
    }
}
