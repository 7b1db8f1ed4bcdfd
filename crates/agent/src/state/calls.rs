//! The life of a tool call, from the model's asking to its one result.

use serde_json::{Value, json};
use threadkeep_protocol::{
    CommandExecutionStatus, DynamicToolCallOutputContentItem, McpToolCallError, McpToolCallResult,
    McpToolCallStatus, ThreadItem,
};

use super::{Change, FailingSteps, State};
use crate::approval::Grant;
use crate::conversation::{Part, PromptItem, Role};
use crate::log::{CallStatus, Outcome};
use crate::tools::shell;

// A fork of a running turn folds these into its prompt, so changing them costs such threads their cache.
pub(crate) const OUTCOME_UNKNOWN: &str = "The agent stopped while this was running, so its outcome is unknown. Check what it did before you repeat it.";
pub(crate) const NOT_RUN: &str = "Not run: the turn ended first.";

/// A call of the current step.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub id: String,
    /// The model's name for the call. The user's own command has none.
    pub call_id: Option<String>,
    pub name: String,
    pub arguments: String,
    pub phase: Phase,
    started_at: Option<i64>,
    /// Its place among the turn's items, once it is shown.
    pub(super) item: Option<usize>,
}

/// How far a call has come, as far as the log says.
#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Queued,
    Running,
    Finished { parts: Vec<Part>, failed: bool },
}

impl Call {
    pub(super) fn by_model(id: String, call_id: &str, name: &str, arguments: &str) -> Self {
        Self {
            call_id: Some(call_id.to_owned()),
            name: name.to_owned(),
            ..Self::by_user(id, arguments.to_owned())
        }
    }

    pub(super) fn by_user(id: String, arguments: String) -> Self {
        Self {
            id,
            call_id: None,
            name: shell::NAME.to_owned(),
            arguments,
            phase: Phase::Queued,
            started_at: None,
            item: None,
        }
    }

    /// The user's own command, given while the model was at work, runs when the reply has come.
    pub(super) fn awaits_its_turn(&self) -> bool {
        self.is_by_user() && self.phase == Phase::Queued
    }

    pub fn is_by_user(&self) -> bool {
        self.call_id.is_none()
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.phase, Phase::Finished { .. })
    }
}

impl State {
    pub(super) fn open_call(&mut self, call: Call) {
        if let Some(active) = &mut self.active {
            active.calls.push(call);
        }
    }

    fn open_call_mut(&mut self, id: &str) -> Option<&mut Call> {
        self.active.as_mut()?.calls.iter_mut().find(|call| call.id == id && call.is_open())
    }

    pub(super) fn show_call(&mut self, id: &str, item: ThreadItem, changes: &mut Vec<Change>) {
        if self.open_call_mut(id).is_some() {
            let index = self.show(item, changes);
            if let Some(call) = self.open_call_mut(id) {
                call.item = index;
            }
        }
    }

    pub(super) fn start_call(&mut self, id: &str, grant: Option<Grant>, at: i64, changes: &mut Vec<Change>) {
        self.grants.extend(grant);
        self.close_questions_about(id, changes);
        if let Some(call) = self.open_call_mut(id) {
            call.phase = Phase::Running;
            call.started_at = Some(at);
        }
    }

    pub(super) fn finish_call(&mut self, id: &str, mut outcome: Outcome, at: i64, changes: &mut Vec<Change>) {
        self.close_questions_about(id, changes);
        let Some(call) = self.open_call_mut(id) else { return };
        let mut parts = vec![Part::Text(outcome.text())];
        parts.append(&mut outcome.images);
        if let Some(text) = outcome.told_instead.take() {
            parts = vec![Part::text(text)];
        }
        call.phase = Phase::Finished { parts, failed: outcome.status != CallStatus::Completed };
        let duration = call.started_at.map(|started_at| (at - started_at).max(0));
        let index = call.item;
        if let Some(plan) = outcome.plan.take() {
            self.plan = Some(plan);
            if let Some(active) = &mut self.active {
                active.has_plan = true;
            }
            changes.push(Change::Plan);
        }
        if let (Some(index), Some(last)) = (index, self.turns.last_mut()) {
            self.jobs.note_result(&last.turn.items[index], &outcome);
            self.family.complete(&mut last.turn.items[index], outcome.status);
            complete(&mut last.turn.items[index], outcome, duration);
            changes.push(Change::ItemCompleted(index));
        }
        if !self.calls().iter().any(Call::is_open) {
            self.answer_calls();
        }
    }

    /// Results reach the prompt in call order, whichever finished first.
    fn answer_calls(&mut self) {
        let Some(active) = &mut self.active else { return };
        let mut step = Vec::new();
        let mut any_failed = false;
        for call in std::mem::take(&mut active.calls) {
            let Phase::Finished { mut parts, failed } = call.phase else { continue };
            any_failed |= failed;
            if !failed {
                self.goal.note_success(&call.name, &call.arguments);
            }
            match call.call_id {
                Some(call_id) => self.prompt.push(PromptItem::Output { call_id, parts, failed }),
                None => {
                    parts.insert(0, Part::text(format!("I ran this myself: {}\n", call.arguments)));
                    self.prompt.queue(PromptItem::Message {
                        role: Role::User,
                        parts,
                        phase: None,
                        native: None,
                    });
                }
            }
            step.push((call.name, call.arguments));
        }
        if !any_failed {
            active.failing = FailingSteps::default();
            return;
        }
        // Ollama writes the same arguments in another order from one call to the next.
        let parse = |text: String| serde_json::from_str(&text).unwrap_or(Value::String(text));
        let step: Vec<_> = step.into_iter().map(|(name, arguments)| (name, parse(arguments))).collect();
        if active.failing.calls == step {
            active.failing.count += 1;
        } else {
            active.failing = FailingSteps { calls: step, count: 1 };
        }
    }

    /// Closes calls whose results the log does not have.
    pub(super) fn abandon_calls(&mut self, at: i64, changes: &mut Vec<Change>) {
        while let Some(call) = self.calls().iter().find(|call| call.is_open()) {
            self.finish_call(&call.id.clone(), Outcome::failed(OUTCOME_UNKNOWN), at, changes);
        }
    }
}

fn complete(item: &mut ThreadItem, outcome: Outcome, duration_ms: Option<i64>) {
    let succeeded = outcome.status == CallStatus::Completed;
    let tool_status = if succeeded { McpToolCallStatus::Completed } else { McpToolCallStatus::Failed };
    let status = match outcome.status {
        CallStatus::Completed => CommandExecutionStatus::Completed,
        CallStatus::Failed => CommandExecutionStatus::Failed,
        CallStatus::Declined => CommandExecutionStatus::Declined,
    };
    match item {
        ThreadItem::CommandExecution(command) => {
            command.failure = outcome.failure();
            // With no exit code and no output, only the note tells the user what happened.
            let unexplained = !succeeded && outcome.exit_code.is_none() && outcome.output.is_empty();
            command.aggregated_output = Some(if unexplained {
                outcome.note.into()
            } else {
                outcome.coloured_output.unwrap_or(outcome.output)
            });
            command.status = status;
            command.exit_code = outcome.exit_code;
            command.duration_ms = duration_ms;
            command.process_id = outcome.job.or(command.process_id.take());
        }
        ThreadItem::FileChange(change) => {
            change.status = status;
            change.failure = outcome.failure();
        }
        ThreadItem::McpToolCall(call) => {
            call.status = tool_status;
            call.duration_ms = duration_ms;
            call.error = (!succeeded).then(|| McpToolCallError { message: outcome.text().to_string() });
            let plain = || McpToolCallResult {
                content: vec![json!({"type": "text", "text": outcome.output})],
                structured_content: None,
            };
            call.result = outcome.mcp_result.clone().or_else(|| succeeded.then(plain));
        }
        ThreadItem::DynamicToolCall(call) => {
            call.status = tool_status;
            call.success = Some(succeeded);
            call.duration_ms = duration_ms;
            call.content_items =
                Some(vec![DynamicToolCallOutputContentItem::InputText { text: outcome.text().to_string() }]);
        }
        _ => {}
    }
}
