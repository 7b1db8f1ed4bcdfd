//! The questions that wait for an answer.

use super::{Call, Change, State};
use crate::approval::Approval;

/// The number of the entry that opened a question. A question that is asked again gets a new one, so a late
/// answer to the old cannot count.
pub type QuestionId = u64;

/// An open question about a call of the current step, whether or not that call has started.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub call: String,
    pub approval: Approval,
    pub asked_at: i64,
}

impl State {
    pub(super) fn open_question(&mut self, question: Question) {
        if self.call(&question.call).is_some_and(Call::is_open) {
            self.questions.insert(self.next_seq, question);
        }
    }

    pub(super) fn close_question(&mut self, id: QuestionId, changes: &mut Vec<Change>) {
        if self.questions.remove(&id).is_some() {
            changes.push(Change::QuestionClosed(id));
        }
    }

    pub(super) fn close_questions_about(&mut self, call: &str, changes: &mut Vec<Change>) {
        let closed = self.questions.extract_if(.., |_, question| question.call == call);
        changes.extend(closed.map(|(id, _)| Change::QuestionClosed(id)));
    }
}
