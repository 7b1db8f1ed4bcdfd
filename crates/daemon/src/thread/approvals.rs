//! A question as a request to clients, and their answer as a decision.

use serde_json::json;
use serde_json::value::RawValue;
use threadkeep_agent::State;
use threadkeep_agent::approval::{Decision, Subject};
use threadkeep_agent::state::QuestionId;
use threadkeep_protocol::{
    CommandAction, CommandExecutionApprovalDecision as CommandDecision,
    CommandExecutionRequestApprovalParams, CommandExecutionRequestApprovalResponse,
    FileChangeApprovalDecision, FileChangeRequestApprovalParams, FileChangeRequestApprovalResponse,
    McpServerElicitationAction, McpServerElicitationRequestParams, McpServerElicitationRequestResponse,
    ServerRequest, ThreadItem,
};

const DECLINED: &str =
    "The user declined this. Do not try to get the same effect another way; go on without it, or ask.";

/// `None` if the question is no longer open.
pub fn request(state: &State, id: QuestionId) -> Option<ServerRequest> {
    let question = state.questions.get(&id)?;
    let thread_id = state.origin.id.clone();
    let turn_id = state.active_turn()?.turn.id.clone();
    let item_id = question.call.clone();
    let started_at_ms = question.asked_at;
    let reason = question.approval.explain(&state.settings);
    Some(match &question.approval.subject {
        Subject::Command(command) => {
            let prefix = command.proposed_prefix();
            let mut decisions = vec![CommandDecision::Accept, CommandDecision::AcceptForSession];
            if let Some(words) = prefix.clone() {
                decisions
                    .push(CommandDecision::AcceptWithExecpolicyAmendment { execpolicy_amendment: words });
            }
            decisions.extend([CommandDecision::Decline, CommandDecision::Cancel]);
            CommandExecutionRequestApprovalParams {
                thread_id,
                turn_id,
                item_id,
                started_at_ms,
                command: Some(command.script.clone()),
                cwd: Some(command.cwd.clone()),
                command_actions: Some(vec![CommandAction::Unknown { command: command.script.clone() }]),
                reason: Some(reason),
                proposed_execpolicy_amendment: prefix,
                available_decisions: Some(decisions),
            }
            .into()
        }
        Subject::Files { .. } => FileChangeRequestApprovalParams {
            thread_id,
            turn_id,
            item_id,
            started_at_ms,
            reason: Some(reason),
        }
        .into(),
        Subject::Mcp { server, tool, .. } => {
            let arguments = match state.item_of(&question.call) {
                Some(ThreadItem::McpToolCall(item)) => Some(&item.arguments),
                _ => None,
            };
            let meta = json!({
                "codex_approval_kind": "mcp_tool_call",
                "persist": "session",
                "tool_params": arguments,
                "itemId": item_id,
            });
            McpServerElicitationRequestParams {
                thread_id,
                turn_id: Some(turn_id),
                server_name: server.clone(),
                mode: Default::default(),
                message: format!("Run {tool:?} on the MCP server {server:?}? {reason}"),
                requested_schema: json!({"type": "object", "properties": {}}),
                meta: Some(meta),
            }
            .into()
        }
        Subject::Harmless => return None,
    })
}

/// `None` for anything but a well-formed answer to this kind of request.
pub fn read_decision(request: &ServerRequest, answer: &RawValue) -> Option<Decision> {
    let answer = answer.get();
    // Serde would take an array for a struct's fields in order.
    if !answer.starts_with('{') {
        return None;
    }
    let declined = || Decision::Decline(DECLINED.to_owned());
    Some(match request {
        ServerRequest::CommandExecutionRequestApproval(_) => {
            match serde_json::from_str::<CommandExecutionRequestApprovalResponse>(answer).ok()?.decision {
                CommandDecision::Accept => Decision::Accept,
                CommandDecision::AcceptForSession => Decision::AcceptForSession,
                CommandDecision::AcceptWithExecpolicyAmendment { execpolicy_amendment } => {
                    Decision::AcceptPrefix(execpolicy_amendment)
                }
                CommandDecision::Decline => declined(),
                CommandDecision::Cancel => Decision::Cancel,
            }
        }
        ServerRequest::FileChangeRequestApproval(_) => {
            match serde_json::from_str::<FileChangeRequestApprovalResponse>(answer).ok()?.decision {
                FileChangeApprovalDecision::Accept => Decision::Accept,
                FileChangeApprovalDecision::AcceptForSession => Decision::AcceptForSession,
                FileChangeApprovalDecision::Decline => declined(),
                FileChangeApprovalDecision::Cancel => Decision::Cancel,
            }
        }
        ServerRequest::McpServerElicitationRequest(_) => {
            let McpServerElicitationRequestResponse { action, meta, .. } =
                serde_json::from_str(answer).ok()?;
            match action {
                McpServerElicitationAction::Accept
                    if meta.is_some_and(|meta| meta["persist"].is_string()) =>
                {
                    Decision::AcceptForSession
                }
                McpServerElicitationAction::Accept => Decision::Accept,
                McpServerElicitationAction::Decline => declined(),
                McpServerElicitationAction::Cancel => Decision::Cancel,
            }
        }
        ServerRequest::DynamicToolCall(_) => return None,
    })
}
