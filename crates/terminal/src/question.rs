//! Questions that one key answers: approvals, and confirming an undo.

use std::path::Path;

use threadkeep_client::approval::{self, Decision};
use threadkeep_protocol::{RequestId, ServerRequest};

use crate::action::Action;
use crate::line::{BOLD, CYAN, DIM, Line, PLAIN, YELLOW, block};

/// Keys answer only after the question has been on the screen, with no typing, for this long.
pub const QUIET_MS: i64 = 750;

/// A question on the screen, and the keys that answer it.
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

    /// The question that `request` asks, or `None` if it is not for a person.
    pub fn approval(id: &RequestId, request: &ServerRequest, cwd: &Path) -> Option<Self> {
        let access = approval::access(request).map(|access| format!("May the command {access}?"));
        let (title, details) = match request {
            ServerRequest::CommandExecutionRequestApproval(asked) => {
                let elsewhere = asked.cwd.iter().filter(|path| *path != cwd);
                let details = asked
                    .reason
                    .iter()
                    .cloned()
                    .chain(elsewhere.map(|path| format!("In {}", path.display())));
                (access.as_deref().unwrap_or("Run this command?"), details.collect())
            }
            ServerRequest::FileChangeRequestApproval(asked) => {
                ("Make these changes?", asked.reason.iter().cloned().collect())
            }
            ServerRequest::McpServerElicitationRequest(asked) => {
                ("Call this tool?", vec![asked.message.clone()])
            }
            ServerRequest::DynamicToolCall(_) | ServerRequest::ToolRequestUserInput(_) => return None,
        };
        let mut question = Self { request: Some(id.clone()), details, ..Self::new(title) };
        for decision in approval::decisions(request) {
            let (key, label) = match &decision {
                Decision::Accept => ('y', "yes".to_owned()),
                Decision::AcceptForSession => ('a', "always in this thread".to_owned()),
                Decision::AcceptWithExecpolicyAmendment { .. }
                | Decision::ApplyNetworkPolicyAmendment { .. } => {
                    let key = if approval::denies(&decision) { 'd' } else { 'p' };
                    (key, format!("in this project, always {}", approval::rule(request, &decision)?))
                }
                Decision::Decline => ('n', "no".to_owned()),
                // Esc cancels, so this choice needs no letter.
                Decision::Cancel => continue,
            };
            let answer = Action::Answer(id.clone(), approval::answer(request, &decision));
            question = question.choice(key, &label, Some(answer));
        }
        Some(question)
    }

    /// What the key does, if it is an answer.
    pub fn answer(&self, key: char) -> Option<Option<Action>> {
        self.choices.iter().find(|choice| choice.key == key).map(|choice| choice.action.clone())
    }

    /// At most `max_rows` rows. The keys are dim while they would not answer.
    pub fn rows(&self, is_listening: bool, columns: usize, max_rows: usize) -> Vec<Line> {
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
        text.take(max_rows.saturating_sub(keys.len()).max(1)).chain(keys).collect()
    }
}
