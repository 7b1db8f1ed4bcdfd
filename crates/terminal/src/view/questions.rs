//! Showing questions, and taking their answers.

use crossterm::event::{KeyCode, KeyEvent};
use threadkeep_client::approval::{self, Asked, SubAgent};
use threadkeep_client::commands::Proposal;
use threadkeep_client::describe;
use threadkeep_protocol::{RequestId, ServerRequest};

use super::{Picked, View};
use crate::action::{Action, Call};
use crate::line::{BOLD, DIM, Line, PLAIN, block};
use crate::menu::{Entry, Menu};
use crate::question::{Answer, Question, Typed};
use crate::{cells, diff};

impl View {
    pub(super) fn asked(&mut self, id: RequestId, request: &ServerRequest) {
        if self
            .questions
            .iter()
            .chain(&self.agents_questions)
            .any(|asked| asked.request.as_ref() == Some(&id))
        {
            return;
        }
        let is_own = request.thread_id() == self.thread_id();
        let (mut question, item) = match approval::asked(request) {
            Some(Asked::Approval(approval)) => {
                let item = approval.item_id.clone();
                (Question::approval(&id, approval, is_own && !self.is_sub_agent()), item)
            }
            Some(Asked::Form(form)) => (Question::field(&id, form), None),
            None => return self.act(Action::Withdraw(id)),
        };
        if let ServerRequest::CommandExecutionRequestApproval(asked) = request {
            let elsewhere = asked.cwd.iter().filter(|path| **path != self.state.cwd);
            let folders = elsewhere.map(|path| describe::folder(path, self.user_home.as_deref()));
            question.details.extend(folders.map(|folder| format!("In {folder}")));
        }
        if is_own {
            item.iter().for_each(|item| self.transcript.introduce(item));
            self.pose(question);
        } else {
            self.agents_questions.push(question);
            self.call(Call::LookUpAgent { id, thread: request.thread_id().to_owned(), item });
        }
    }

    /// A sub-agent's question can be shown, now that its subject is known.
    pub(super) fn agent_asks(&mut self, id: &RequestId, agent: SubAgent) {
        let is_its = |question: &mut Question| question.request.as_ref() == Some(id);
        let Some(mut question) = self.agents_questions.extract_if(.., is_its).next() else { return };
        question.title = format!("{} asks: {}", agent.name, question.title);
        if let Some(item) = &agent.item {
            // It stays in the scrollback, where it must not look like a call of this thread.
            let heading =
                Line::new("Agent", BOLD).and(&format!(" {} proposes", agent.name), PLAIN).marked("• ", DIM);
            self.transcript.print([vec![heading], cells::proposed(item, self.transcript.place())].concat());
        }
        self.pose(question);
    }

    pub(super) fn withdraw(&mut self, id: &RequestId) {
        self.questions.retain(|question| question.request.as_ref() != Some(id));
        self.agents_questions.retain(|question| question.request.as_ref() != Some(id));
    }

    /// A preview is of a thread that has not moved on.
    pub(super) fn withdraw_proposals(&mut self) {
        self.questions.retain(|question| question.request.is_some());
    }

    fn pose(&mut self, question: Question) {
        self.alert = Some(question.title.clone());
        self.questions.push_back(question);
    }

    pub(super) fn propose(&mut self, proposal: Proposal) {
        if !proposal.title.is_empty() {
            let mut lines = vec![Line::new(&proposal.title, BOLD).marked("• ", DIM)];
            lines.extend(diff::unified(&proposal.diff));
            lines.extend(proposal.lines.iter().map(|line| cells::ending(line, PLAIN)));
            self.transcript.print(lines);
        }
        proposal.warnings.iter().for_each(|warning| self.transcript.print(cells::warning(warning)));
        if !proposal.choices.is_empty() {
            self.withdraw_proposals();
            // It goes first, since the user has just been shown what it is about.
            self.questions.iter_mut().for_each(|question| question.listens_from = None);
            self.questions.push_front(Question::proposal(proposal));
        }
    }

    pub(super) fn is_listening(&self, now: i64) -> bool {
        self.questions.front().is_some_and(|question| {
            let is_quiet = question.listens_from.is_some_and(|from| now >= from);
            is_quiet && question.has_keys() && (question.has_focus || self.composer.text().is_empty())
        })
    }

    /// Whether Enter gives the draft to the question.
    pub(super) fn is_answering(&self) -> bool {
        self.questions
            .front()
            .is_some_and(|question| question.typed.is_some() && (question.owns_draft || question.has_focus))
    }

    /// Whether the key was for the question.
    pub(super) fn answer(&mut self, key: KeyEvent, now: i64) -> bool {
        let (is_listening, is_answering) = (self.is_listening(now), self.is_answering());
        let is_completing = !self.suggestions().is_empty();
        let Some(question) = self.questions.front_mut() else { return false };
        let answer = match (key.code, &question.typed) {
            (KeyCode::Tab | KeyCode::Esc | KeyCode::Enter, _) if is_completing => return false,
            (KeyCode::Tab, _) => {
                question.has_focus = !question.has_focus;
                return true;
            }
            (KeyCode::Enter, Some(_)) if is_answering && key.modifiers.is_empty() => {
                self.take_typed_answer();
                return true;
            }
            (KeyCode::Esc, Some(Typed::Reason { .. })) => {
                question.typed = None;
                return true;
            }
            (KeyCode::Esc, Some(Typed::Field(form))) => Answer::Act(
                question.request.iter().map(|id| Action::Answer(id.clone(), form.refusal())).collect(),
            ),
            (KeyCode::Esc, None) if question.request.is_none() => Answer::Dismiss,
            (KeyCode::Char(letter), _) if is_listening && key.modifiers.is_empty() => {
                match question.answer(letter) {
                    Some(answer) => answer,
                    None => return false,
                }
            }
            _ => return false,
        };
        match answer {
            Answer::AskReason(refusal) => {
                question.typed = Some(Typed::Reason { refusal });
                question.owns_draft = true;
            }
            Answer::Fill(text) => drop(self.fill(&text)),
            Answer::Act(actions) => {
                self.questions.pop_front();
                actions.into_iter().for_each(|action| self.act(action));
            }
            Answer::ChooseFiles(files) => {
                self.questions.pop_front();
                let entry = |file: String| Entry {
                    label: file.clone(),
                    detail: String::new(),
                    value: Picked::File(file),
                };
                self.menu = Some(Menu::of_several("Undo", files.into_iter().map(entry).collect()));
            }
            Answer::Dismiss => {
                self.questions.pop_front();
                self.note("Nothing was changed.");
            }
        }
        true
    }

    fn take_typed_answer(&mut self) {
        let text = self.composer.text().to_owned();
        let Some(Question { request: Some(id), typed: Some(typed), .. }) = self.questions.front() else {
            return;
        };
        if let Typed::Reason { refusal } = typed {
            let (id, refusal) = (id.clone(), refusal.clone());
            self.questions.pop_front();
            self.composer.take();
            self.call(Call::Decline { id, refusal, reason: text });
        } else if self.fill(&text) {
            self.composer.take();
        }
    }

    /// Answers the current field of the form that is shown, and returns whether the answer will do.
    fn fill(&mut self, text: &str) -> bool {
        let Some(Question { request: Some(id), title, typed: Some(Typed::Field(form)), .. }) =
            self.questions.front_mut()
        else {
            return false;
        };
        let said = match form.fill(text) {
            Ok(said) => said,
            Err(problem) => {
                self.complain(problem);
                return false;
            }
        };
        let (id, form) = (id.clone(), form.clone());
        let lines = [block("? ", DIM, title, PLAIN), block("  └ ", DIM, &said, BOLD)].concat();
        self.transcript.print(lines);
        self.questions.pop_front();
        match form.current() {
            // The user is looking at it already, so its keys need no wait.
            Some(_) => {
                let mut next = Question::field(&id, form);
                next.listens_from = Some(0);
                self.questions.push_front(next);
            }
            None => self.act(Action::Answer(id, form.answer())),
        }
        true
    }
}
