//! The questions that wait for an answer.

use super::{Call, Change, State};
use crate::approval::{Access, Approval, Subject};

/// The number of the entry that opened a question. A question that is asked again gets a new one, so a late
/// answer to the old cannot count.
pub type QuestionId = u64;

/// An open question about a call of the current step, or from a command that some call has started.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub call: String,
    pub approval: Approval,
    pub asked_at: i64,
}

impl Question {
    /// What a running command wants, if that is what the question is about.
    pub fn access(&self) -> Option<&Access> {
        match &self.approval.subject {
            Subject::Access(request) => Some(&request.access),
            _ => None,
        }
    }
}

impl State {
    pub(super) fn open_question(&mut self, question: Question) {
        if question.access().is_some() || self.call(&question.call).is_some_and(Call::is_open) {
            self.questions.insert(self.next_seq, question);
        }
    }

    pub(super) fn close_question(&mut self, id: QuestionId, changes: &mut Vec<Change>) {
        if self.questions.remove(&id).is_some() {
            changes.push(Change::QuestionClosed(id));
        }
    }

    /// A job's questions outlast the call that started it.
    pub(super) fn close_questions_about(&mut self, call: &str, changes: &mut Vec<Change>) {
        let closed = self.questions.extract_if(.., |_, open| open.call == call && open.access().is_none());
        changes.extend(closed.map(|(id, _)| Change::QuestionClosed(id)));
    }

    /// A fork has none of its parent's jobs, and a revert may hide the entry that closed a question.
    pub(super) fn close_all_questions(&mut self, changes: &mut Vec<Change>) {
        changes.extend(std::mem::take(&mut self.questions).into_keys().map(Change::QuestionClosed));
    }
}
