//! A turn for a program: the JSON lines that Codex's TypeScript SDK reads.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Value, json};
use threadkeep_client::text::printable_json;
use threadkeep_protocol::{
    CommandExecutionStatus, McpToolCallStatus, PatchChangeKind, ServerNotification, ThreadItem,
    ThreadStartResponse, TurnPlanStep, TurnPlanStepStatus,
};

use super::{Outcome, View};

/// Shows a turn as the JSON lines that Codex's SDK reads.
#[derive(Default)]
pub struct Json {
    /// The plan is one item, open from its first version to the turn's end.
    plan: Option<Value>,
    warnings: usize,
}

fn event(event: Value) -> Result<()> {
    Ok(io::stdout().write_all(printable_json(&format!("{event}\n")).as_bytes())?)
}

fn item_event(kind: &str, item: Option<Value>) -> Result<()> {
    item.map_or(Ok(()), |item| event(json!({ "type": kind, "item": item })))
}

impl View for Json {
    fn thread_opened(&mut self, session: &ThreadStartResponse) -> Result<()> {
        event(json!({ "type": "thread.started", "thread_id": session.thread.id }))
    }

    fn turn_started(&mut self) -> Result<()> {
        event(json!({ "type": "turn.started" }))
    }

    /// `thread.started` has named the thread.
    fn detached(&mut self, _: &str) -> Result<()> {
        Ok(())
    }

    fn notify(&mut self, notification: &ServerNotification) -> Result<()> {
        match notification {
            ServerNotification::ItemStarted(event) => match &event.item {
                // The SDK knows these only in their final form.
                ThreadItem::AgentMessage(_)
                | ThreadItem::Plan(_)
                | ThreadItem::Reasoning(_)
                | ThreadItem::FileChange(_) => Ok(()),
                started => item_event("item.started", item(started)),
            },
            ServerNotification::ItemCompleted(event) => item_event("item.completed", item(&event.item)),
            ServerNotification::TurnPlanUpdated(event) => {
                let todo = |step: &TurnPlanStep| json!({ "text": step.step, "completed": step.status == TurnPlanStepStatus::Completed });
                let items: Value = event.plan.iter().map(todo).collect();
                let plan =
                    json!({ "id": format!("plan-{}", event.turn_id), "type": "todo_list", "items": items });
                let kind =
                    if self.plan.replace(plan.clone()).is_some() { "item.updated" } else { "item.started" };
                item_event(kind, Some(plan))
            }
            ServerNotification::TurnCompleted(_) => item_event("item.completed", self.plan.take()),
            _ => Ok(()),
        }
    }

    fn warn(&mut self, message: &str) -> Result<()> {
        self.warnings += 1;
        let item = json!({ "id": format!("warning-{}", self.warnings), "type": "error", "message": message });
        item_event("item.completed", Some(item))
    }

    fn completed(&mut self, Outcome { usage, .. }: &Outcome) -> Result<()> {
        event(json!({ "type": "turn.completed", "usage": {
            "input_tokens": usage.input_tokens,
            "cached_input_tokens": usage.cached_input_tokens,
            "cache_write_input_tokens": usage.cache_write_input_tokens,
            "output_tokens": usage.output_tokens,
            "reasoning_output_tokens": usage.reasoning_output_tokens,
        }}))
    }

    fn failed(&mut self, message: &str) {
        // The message goes to standard error as well, so nothing is lost if this fails.
        let _ = event(json!({ "type": "error", "message": message }));
        let _ = event(json!({ "type": "turn.failed", "error": { "message": message } }));
    }
}

/// `None` for an item that the SDK has no type for.
fn item(item: &ThreadItem) -> Option<Value> {
    let mut converted = match item {
        ThreadItem::AgentMessage(message) => json!({ "type": "agent_message", "text": message.text }),
        ThreadItem::Plan(plan) => json!({ "type": "agent_message", "text": plan.text }),
        ThreadItem::Reasoning(reasoning) => {
            let parts =
                [&reasoning.summary, &reasoning.content].into_iter().find(|parts| !parts.is_empty())?;
            json!({ "type": "reasoning", "text": parts.join("\n\n") })
        }
        ThreadItem::CommandExecution(run) => json!({
            "type": "command_execution",
            "command": run.command,
            "aggregated_output": run.aggregated_output.as_deref().unwrap_or_default(),
            "exit_code": run.exit_code,
            "status": status(run.status),
        }),
        ThreadItem::FileChange(patch) => {
            let changes = patch.changes.iter().flat_map(|change| match &change.kind {
                PatchChangeKind::Add => vec![(&change.path, "add")],
                PatchChangeKind::Delete => vec![(&change.path, "delete")],
                PatchChangeKind::Update { move_path: None } => vec![(&change.path, "update")],
                PatchChangeKind::Update { move_path: Some(to) } => {
                    vec![(&change.path, "delete"), (to, "add")]
                }
            });
            let changes: Value = changes.map(|(path, kind)| json!({ "path": path, "kind": kind })).collect();
            json!({ "type": "file_change", "changes": changes, "status": status(patch.status) })
        }
        ThreadItem::McpToolCall(call) => json!({
            "type": "mcp_tool_call",
            "server": call.server,
            "tool": call.tool,
            "arguments": call.arguments,
            "result": call.result.as_ref().map(|result| {
                json!({ "content": result.content, "structured_content": result.structured_content })
            }),
            "error": call.error,
            "status": match call.status {
                McpToolCallStatus::InProgress => "in_progress",
                McpToolCallStatus::Completed => "completed",
                McpToolCallStatus::Failed => "failed",
            },
        }),
        ThreadItem::WebSearch(search) => json!({ "type": "web_search", "query": search.query }),
        // The SDK's types are fixed, so a new kind of item has no place here.
        _ => return None,
    };
    converted["id"] = item.id().into();
    // The SDK's typings allow these to be absent, and not to be null.
    let is_optional = |name: &str| ["exit_code", "result", "error"].contains(&name);
    converted.as_object_mut()?.retain(|name, value| !(value.is_null() && is_optional(name)));
    Some(converted)
}

fn status(status: CommandExecutionStatus) -> &'static str {
    match status {
        CommandExecutionStatus::InProgress => "in_progress",
        CommandExecutionStatus::Completed => "completed",
        CommandExecutionStatus::Failed | CommandExecutionStatus::Declined => "failed",
    }
}
