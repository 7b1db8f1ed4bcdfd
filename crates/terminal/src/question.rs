//! A question on the screen: an approval, a field of a form, or what a command proposes.

use serde_json::Value;
use threadkeep_client::approval::{Approval, ChoiceKind};
use threadkeep_client::commands::Proposal;
use threadkeep_client::form::Form;
use threadkeep_protocol::RequestId;

use crate::action::{Action, Call};
use crate::line::{BOLD, CYAN, DIM, Line, PLAIN, YELLOW, block};

/// Keys answer only after the question has been on the screen, with no typing, for this long.
pub const QUIET_MS: i64 = 750;

/// A question, and the keys that answer it.
#[derive(Debug, Default)]
pub struct Question {
    /// The daemon's request, if it comes from one.
    pub request: Option<RequestId>,
    pub title: String,
    pub details: Vec<String>,
    choices: Vec<Choice>,
    /// What a line in the composer is for, if it is for this question.
    pub typed: Option<Typed>,
    /// The composer has been empty under this question, so what it holds now is no earlier draft.
    pub owns_draft: bool,
    /// From when keys answer it. `None` until it is drawn.
    pub listens_from: Option<i64>,
    /// The user turned from a draft to the question.
    pub has_focus: bool,
}

#[derive(Debug)]
struct Choice {
    key: char,
    label: String,
    detail: String,
    answer: Answer,
}

/// What a key does.
#[derive(Clone, Debug)]
pub enum Answer {
    Act(Vec<Action>),
    /// Goes on to ask why, and then refuses with this.
    AskReason(Value),
    /// Fills in the form's field with this option.
    Fill(String),
    ChooseFiles(Vec<String>),
    Dismiss,
}

/// An answer that is typed.
#[derive(Debug)]
pub enum Typed {
    Reason { refusal: Value },
    Field(Form),
}

impl Question {
    fn offer(&mut self, key: char, label: impl Into<String>, answer: Answer) {
        self.choices.push(Choice { key, label: label.into(), detail: String::new(), answer });
    }

    /// A sub-agent takes no messages, so it cannot be given a reason.
    pub fn approval(id: &RequestId, approval: Approval, takes_reason: bool) -> Self {
        let details = Vec::from_iter(approval.reason);
        let mut question =
            Self { request: Some(id.clone()), title: approval.question, details, ..Self::default() };
        for choice in approval.choices {
            let mut actions = vec![Action::Answer(id.clone(), choice.answer.clone())];
            let (key, label) = match &choice.kind {
                ChoiceKind::Once => {
                    actions.extend(approval.opens.clone().map(Action::OpenBrowser));
                    ('y', "yes".to_owned())
                }
                ChoiceKind::InThread => ('a', "always in this thread".to_owned()),
                ChoiceKind::AllowRule(rule) => ('p', format!("in this project, always {rule}")),
                ChoiceKind::DenyRule(rule) => ('d', format!("in this project, always {rule}")),
                ChoiceKind::No => ('n', "no".to_owned()),
            };
            question.offer(key, label, Answer::Act(actions));
            if choice.kind == ChoiceKind::No && takes_reason {
                question.offer('r', "no, and say why", Answer::AskReason(choice.answer));
            }
        }
        question
    }

    /// The form's current field.
    pub fn field(id: &RequestId, form: Form) -> Self {
        let mut question = Self { request: Some(id.clone()), ..Self::default() };
        if let Some(field) = form.current() {
            question.title = format!("{}{}", field.question, form.progress());
            question.details.extend(form.heading.clone());
            let has_keys = field.options.len() <= 9 && !field.is_list;
            for (number, option) in (1..).zip(&field.options) {
                match char::from_digit(number, 10).filter(|_| has_keys) {
                    Some(key) => {
                        let (label, detail) = (option.label.clone(), option.detail.clone());
                        question.choices.push(Choice {
                            key,
                            answer: Answer::Fill(label.clone()),
                            label,
                            detail,
                        });
                    }
                    None => question.details.push(format!("{number}. {}  {}", option.label, option.detail)),
                }
            }
        }
        Self { typed: Some(Typed::Field(form)), ..question }
    }

    pub fn proposal(proposal: Proposal) -> Self {
        let mut question = Self { title: proposal.question, ..Self::default() };
        for choice in proposal.choices {
            question.offer(
                choice.key,
                choice.label,
                Answer::Act(vec![Action::Call(Call::Take(choice.step))]),
            );
        }
        if proposal.files.len() > 1 {
            question.offer('c', "choose files", Answer::ChooseFiles(proposal.files));
        }
        question.offer('n', "no", Answer::Dismiss);
        question
    }

    /// What the key does, if it is an answer.
    pub fn answer(&self, key: char) -> Option<Answer> {
        self.choices.iter().find(|choice| choice.key == key).map(|choice| choice.answer.clone())
    }

    pub fn has_keys(&self) -> bool {
        !self.choices.is_empty() && !matches!(self.typed, Some(Typed::Reason { .. }))
    }

    /// What the empty composer says, if it is for this question.
    pub fn placeholder(&self) -> Option<&'static str> {
        Some(match self.typed.as_ref()? {
            Typed::Reason { .. } => "Say why not, or what to do instead · Esc goes back",
            Typed::Field(form) => match form.current()? {
                field if field.is_list => "Type numbers, with commas between them · Esc gives no answer",
                _ if !self.has_keys() => "Type your answer · Esc gives none",
                field if field.takes_text => "Press a number, or type your own answer · Esc gives none",
                _ => "Press a number · Esc gives no answer",
            },
        })
    }

    /// At most `max_rows` rows. The keys are dim while they would not answer.
    pub fn rows(&self, is_listening: bool, columns: usize, max_rows: usize) -> Vec<Line> {
        let (key_style, style) = if is_listening { (BOLD | CYAN, PLAIN) } else { (DIM, DIM) };
        let mut keys: Vec<Line> = Vec::new();
        let choices = if self.has_keys() { &self.choices[..] } else { &[] };
        for Choice { key, label, detail, .. } in choices {
            let mut choice = Line::new(&format!("  [{key}] "), key_style).and(label, style);
            if !detail.is_empty() {
                choice.push(&format!("  {detail}"), DIM);
            }
            match keys.last_mut() {
                Some(row) if self.typed.is_none() && row.width() + choice.width() <= columns => {
                    row.append(&choice)
                }
                _ => keys.extend(choice.behind("", "      ", PLAIN).wrap(columns)),
            }
        }
        let title = block("? ", BOLD | YELLOW, &self.title, BOLD);
        let details = self.details.iter().flat_map(|detail| block("  ", PLAIN, detail, PLAIN));
        let text = title.into_iter().chain(details).flat_map(|line| line.wrap(columns));
        text.take(max_rows.saturating_sub(keys.len()).max(1)).chain(keys).collect()
    }
}
