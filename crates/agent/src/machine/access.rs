//! Questions from commands that are running. A job's may stay open after its call and its turn have ended.
//!
//! The daemon consults [`Machine::judge_access`] before each connection, and again whenever the question
//! that it waits on closes. So whatever closes a question has the request judged under the settings then in force.

use threadkeep_protocol::TurnStatus;

use super::Machine;
use crate::approval::{Access, AccessRequest, Approval, Decision, Grant, Listing, Subject, Verdict};
use crate::log::Entry;
use crate::state::{Question, QuestionId};

const MAX_OPEN_QUESTIONS: usize = 16;
const MAX_ANSWERS_FOR_A_COMMAND: usize = 64;

/// Where a running command's request stands.
#[derive(Clone, Debug, PartialEq)]
pub enum AccessVerdict {
    Allow,
    /// With what the model is told.
    Refuse(String),
    /// It needs a question, which [`super::Input::AccessRequested`] opens.
    Ask,
    Wait(QuestionId),
}

impl Machine {
    /// `call` is the one that started the command.
    pub fn judge_access(&self, call: &str, access: &Access, listing: Listing) -> AccessVerdict {
        match access.verdict(&self.state.settings, &self.state.grants, listing) {
            Verdict::Run => return AccessVerdict::Allow,
            Verdict::Refuse(why) => return AccessVerdict::Refuse(why),
            Verdict::Ask(_) => {}
        }
        let answers = self.access_answers.get(call);
        match answers.and_then(|answers| answers.get(access)) {
            Some(Ok(())) => return AccessVerdict::Allow,
            Some(Err(why)) => return AccessVerdict::Refuse(why.clone()),
            None => {}
        }
        let mut questions = self.state.questions.iter();
        if let Some((id, _)) = questions.find(|(_, open)| open.call == call && open.access() == Some(access))
        {
            return AccessVerdict::Wait(*id);
        }
        if self.state.questions.len() >= MAX_OPEN_QUESTIONS {
            return AccessVerdict::Refuse(format!("{MAX_OPEN_QUESTIONS} questions are waiting already."));
        }
        if answers.is_some_and(|answers| answers.len() >= MAX_ANSWERS_FOR_A_COMMAND) {
            return AccessVerdict::Refuse(format!(
                "This command has asked {MAX_ANSWERS_FOR_A_COMMAND} times."
            ));
        }
        AccessVerdict::Ask
    }

    pub(super) fn access_requested(&mut self, call: String, request: AccessRequest) {
        if self.judge_access(&call, &request.access, Listing::Unlisted) == AccessVerdict::Ask {
            self.ask(call, Approval { subject: Subject::Access(request), reason: None });
        }
    }

    /// An answer holds until the command ends, since a tool opens many connections to do one thing.
    pub(super) fn access_decided(&mut self, call: String, access: Access, decision: Decision) {
        // The answer may have made a grant or a rule, so other commands that want the same are judged again.
        self.close_questions(|open| open.access() == Some(&access));
        let answer = match decision {
            Decision::Accept => Ok(()),
            Decision::AcceptForSession => return self.append(Entry::Granted(Grant::Access(access))),
            Decision::Decline(why) => Err(why),
            Decision::Answer(_) => return,
            Decision::Cancel => {
                if self.state.active.is_some() {
                    self.end(TurnStatus::Interrupted, None);
                }
                Err(super::consent::CANCELLED.to_owned())
            }
        };
        self.access_answers.entry(call).or_default().insert(access, answer);
    }

    pub(super) fn command_ended(&mut self, call: &str) {
        self.access_answers.remove(call);
        self.close_questions(|open| open.call == call && open.access().is_some());
    }

    pub(super) fn close_questions(&mut self, is_meant: impl Fn(&Question) -> bool) {
        let meant = self.state.questions.iter().filter(|(_, open)| is_meant(open));
        for id in meant.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.append(Entry::QuestionClosed(id));
        }
    }
}
