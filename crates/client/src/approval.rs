//! The daemon's three requests for approval, as one kind of question.

use serde_json::{Value, json};
pub use threadkeep_protocol::CommandExecutionApprovalDecision as Decision;
use threadkeep_protocol::ServerRequest;

/// The item that a request is about.
pub fn item_id(request: &ServerRequest) -> Option<&str> {
    match request {
        ServerRequest::CommandExecutionRequestApproval(asked) => Some(&asked.item_id),
        ServerRequest::FileChangeRequestApproval(asked) => Some(&asked.item_id),
        ServerRequest::McpServerElicitationRequest(asked) => asked.meta.as_ref()?.get("itemId")?.as_str(),
        ServerRequest::DynamicToolCall(_) => None,
    }
}

/// The decisions to offer a person.
pub fn decisions(request: &ServerRequest) -> Vec<Decision> {
    let named = match request {
        ServerRequest::CommandExecutionRequestApproval(asked) => asked.available_decisions.clone(),
        _ => None,
    };
    named.unwrap_or_else(|| vec![Decision::Accept, Decision::AcceptForSession, Decision::Decline])
}

/// The result that gives a decision in the form that this request takes.
pub fn answer(request: &ServerRequest, decision: &Decision) -> Value {
    if !matches!(request, ServerRequest::McpServerElicitationRequest(_)) {
        return json!({ "decision": decision });
    }
    match decision {
        Decision::Accept => json!({ "action": "accept", "content": {} }),
        Decision::AcceptForSession => {
            json!({ "action": "accept", "content": {}, "_meta": { "persist": "session" } })
        }
        Decision::Cancel => json!({ "action": "cancel" }),
        Decision::Decline | Decision::AcceptWithExecpolicyAmendment { .. } => json!({ "action": "decline" }),
    }
}
