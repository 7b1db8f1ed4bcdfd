//! The life of a tool call, from the model's asking to its one result.

use serde_json::json;
use threadkeep_protocol::{
    CommandExecutionStatus, DynamicToolCallOutputContentItem, McpToolCallError, McpToolCallResult,
    McpToolCallStatus, ThreadItem,
};

use super::{Change, State};
use crate::approval::{Approval, Grant};
use crate::conversation::{Part, PromptItem, Role};
use crate::log::{CallStatus, Outcome};

// A fork of a running turn folds these into its prompt, so changing them costs such threads their cache.
pub(crate) const OUTCOME_UNKNOWN: &str = "The agent stopped while this was running, so its outcome is unknown. Check what it did before you repeat it.";
pub(crate) const NOT_RUN: &str = "Not run: the turn ended first.";

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub id: String,
    /// The model's name for the call. The user's own command has none.
    pub call_id: Option<String>,
    pub name: String,
    pub arguments: String,
    pub phase: Phase,
    /// When it entered its phase.
    pub since: i64,
    pub(super) item: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Queued,
    Asking(Box<Approval>),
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
            name: "shell".to_owned(),
            arguments,
            phase: Phase::Queued,
            since: 0,
            item: None,
        }
    }

    /// The user's own command, given while the model was at work, runs when the reply has come.
    pub(super) fn awaits_its_turn(&self) -> bool {
        self.call_id.is_none() && self.phase == Phase::Queued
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

    pub(super) fn ask_for_call(&mut self, id: &str, approval: Box<Approval>, at: i64) {
        if let Some(call) = self.open_call_mut(id) {
            (call.phase, call.since) = (Phase::Asking(approval), at);
        }
    }

    pub(super) fn start_call(&mut self, id: &str, grant: Option<Grant>, at: i64, changes: &mut Vec<Change>) {
        self.grants.extend(grant);
        let Some(call) = self.open_call_mut(id) else { return };
        call.since = at;
        if let Phase::Asking(_) = std::mem::replace(&mut call.phase, Phase::Running) {
            changes.push(Change::Resolved(id.to_owned()));
        }
    }

    pub(super) fn finish_call(&mut self, id: &str, mut outcome: Outcome, at: i64, changes: &mut Vec<Change>) {
        let Some(call) = self.open_call_mut(id) else { return };
        let parts =
            [Part::Text(outcome.text())].into_iter().chain(std::mem::take(&mut outcome.images)).collect();
        let finished = Phase::Finished { parts, failed: outcome.status != CallStatus::Completed };
        let duration = match std::mem::replace(&mut call.phase, finished) {
            Phase::Running => Some((at - call.since).max(0)),
            Phase::Asking(_) => {
                changes.push(Change::Resolved(id.to_owned()));
                None
            }
            _ => None,
        };
        let index = call.item;
        if let Some(plan) = outcome.plan.take() {
            self.plan = Some(plan);
            if let Some(active) = &mut self.active {
                active.has_plan = true;
            }
            changes.push(Change::Plan);
        }
        if let (Some(index), Some(last)) = (index, self.turns.last_mut()) {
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
        let (mut step, mut any_failed) = (Vec::new(), false);
        for call in std::mem::take(&mut active.calls) {
            let Phase::Finished { mut parts, failed } = call.phase else { continue };
            any_failed |= failed;
            match call.call_id {
                Some(call_id) => self.prompt.push(PromptItem::Output { call_id, parts }),
                None => {
                    parts.insert(0, Part::text(format!("I ran this myself: {}\n", call.arguments)));
                    self.prompt.queue(PromptItem::Message { role: Role::User, parts, phase: None });
                }
            }
            step.push((call.name, call.arguments));
        }
        let (last, count) = &active.failing;
        active.failing = match any_failed {
            true if *last == step => (step, count + 1),
            true => (step, 1),
            false => Default::default(),
        };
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
            // With no exit code and no output, only the note tells the user what happened.
            let unexplained = !succeeded && outcome.exit_code.is_none() && outcome.output.is_empty();
            command.aggregated_output = Some(if unexplained { outcome.note.into() } else { outcome.output });
            (command.status, command.exit_code, command.duration_ms) =
                (status, outcome.exit_code, duration_ms);
            command.process_id = outcome.job.or(command.process_id.take());
        }
        ThreadItem::FileChange(change) => change.status = status,
        ThreadItem::McpToolCall(call) => {
            (call.status, call.duration_ms) = (tool_status, duration_ms);
            call.error = (!succeeded).then(|| McpToolCallError { message: outcome.text().to_string() });
            let plain = || McpToolCallResult {
                content: vec![json!({"type": "text", "text": outcome.output})],
                structured_content: None,
            };
            call.result = outcome.mcp_result.clone().or_else(|| succeeded.then(plain));
        }
        ThreadItem::DynamicToolCall(call) => {
            (call.status, call.success, call.duration_ms) = (tool_status, Some(succeeded), duration_ms);
            call.content_items =
                Some(vec![DynamicToolCallOutputContentItem::InputText { text: outcome.text().to_string() }]);
        }
        _ => {}
    }
}
