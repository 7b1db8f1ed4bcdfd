//! Questions that one key answers: approvals, and confirming an undo.

use std::path::Path;

use serde_json::{Value, json};
use threadkeep_protocol::{CommandExecutionApprovalDecision as Decision, RequestId, ServerRequest};

use super::action::Action;
use super::line::{BOLD, CYAN, DIM, Line, PLAIN, YELLOW, block};

/// Keys answer only after the question has been on the screen, with no typing, for this long.
pub const QUIET_MS: i64 = 750;

#[derive(Debug)]
pub struct Question {
    /// The daemon's request, if it is an approval.
    pub request: Option<RequestId>,
    title: String,
    details: Vec<String>,
    choices: Vec<Choice>,
    /// From when keys answer it. `None` until it is drawn.
    pub listens_from: Option<i64>,
    /// The user turned from a draft to the question.
    pub has_focus: bool,
}

#[derive(Debug)]
struct Choice {
    key: char,
    label: String,
    action: Option<Action>,
}

impl Question {
    pub fn new(title: &str) -> Self {
        let (details, choices) = (Vec::new(), Vec::new());
        Self {
            request: None,
            title: title.to_owned(),
            details,
            choices,
            listens_from: None,
            has_focus: false,
        }
    }

    pub fn choice(mut self, key: char, label: &str, action: Option<Action>) -> Self {
        self.choices.push(Choice { key, label: label.to_owned(), action });
        self
    }

    /// `None` for a request that is not for a person.
    pub fn approval(id: &RequestId, request: &ServerRequest, cwd: &Path) -> Option<Self> {
        let decision = |decision: Decision| json!({ "decision": decision });
        let because = |reason: &String| format!("Reason: {reason}");
        let mut answers: Vec<(char, String, Value)> = vec![
            ('y', "yes".into(), decision(Decision::Accept)),
            ('a', "always in this thread".into(), decision(Decision::AcceptForSession)),
            ('n', "no".into(), decision(Decision::Decline)),
        ];
        let (title, details) = match request {
            ServerRequest::CommandExecutionRequestApproval(asked) => {
                if let Some(words) = asked.proposed_execpolicy_amendment.clone() {
                    let label = format!("always for `{} …`", words.join(" "));
                    let amendment = Decision::AcceptWithExecpolicyAmendment { execpolicy_amendment: words };
                    answers.insert(2, ('p', label, decision(amendment)));
                }
                if let Some(available) = &asked.available_decisions {
                    let is_available =
                        |answer: &Value| available.iter().any(|one| decision(one.clone()) == *answer);
                    answers.retain(|(key, _, answer)| *key == 'n' || is_available(answer));
                }
                let elsewhere = asked.cwd.iter().filter(|path| *path != cwd);
                let details = asked
                    .reason
                    .iter()
                    .map(because)
                    .chain(elsewhere.map(|path| format!("In {}", path.display())));
                ("Run this command?", details.collect())
            }
            ServerRequest::FileChangeRequestApproval(asked) => {
                ("Make these changes?", asked.reason.iter().map(because).collect())
            }
            ServerRequest::McpServerElicitationRequest(asked) => {
                answers[0].2 = json!({ "action": "accept", "content": {} });
                answers[1].2 =
                    json!({ "action": "accept", "content": {}, "_meta": { "persist": "session" } });
                answers[2].2 = json!({ "action": "decline" });
                ("Call this tool?", vec![asked.message.clone()])
            }
            ServerRequest::DynamicToolCall(_) => return None,
        };
        let question = Self { request: Some(id.clone()), details, ..Self::new(title) };
        Some(answers.into_iter().fold(question, |question, (key, label, answer)| {
            question.choice(key, &label, Some(Action::Answer(id.clone(), answer)))
        }))
    }

    /// What the key does, if it is an answer.
    pub fn answer(&self, key: char) -> Option<Option<Action>> {
        self.choices.iter().find(|choice| choice.key == key).map(|choice| choice.action.clone())
    }

    /// At most `most` rows. The keys are dim while they would not answer.
    pub fn rows(&self, is_listening: bool, columns: usize, most: usize) -> Vec<Line> {
        let (key_style, style) = if is_listening { (BOLD | CYAN, PLAIN) } else { (DIM, DIM) };
        let mut keys: Vec<Line> = Vec::new();
        for Choice { key, label, .. } in &self.choices {
            let choice = Line::new(&format!("  [{key}] "), key_style).and(label, style);
            match keys.last_mut().filter(|row| row.width() + choice.width() <= columns) {
                Some(row) => row.append(&choice),
                None => keys.extend(choice.behind("", "      ", PLAIN).wrap(columns)),
            }
        }
        let title = block("? ", BOLD | YELLOW, &self.title, BOLD);
        let details = self.details.iter().flat_map(|detail| block("  ", PLAIN, detail, PLAIN));
        let text = title.into_iter().chain(details).flat_map(|line| line.wrap(columns));
        text.take(most.saturating_sub(keys.len()).max(1)).chain(keys).collect()
    }
}
