//! The daemon's three requests for approval, as one kind of question.

use serde_json::{Value, json};
pub use threadkeep_protocol::CommandExecutionApprovalDecision as Decision;
use threadkeep_protocol::{NetworkPolicyRuleAction, ServerRequest};

/// The item that a request is about.
pub fn item_id(request: &ServerRequest) -> Option<&str> {
    match request {
        ServerRequest::CommandExecutionRequestApproval(asked) => Some(&asked.item_id),
        ServerRequest::FileChangeRequestApproval(asked) => Some(&asked.item_id),
        ServerRequest::McpServerElicitationRequest(asked) => asked.meta.as_ref()?.get("itemId")?.as_str(),
        ServerRequest::DynamicToolCall(_) | ServerRequest::ToolRequestUserInput(_) => None,
    }
}

/// What a running command asks for, such as "connect to pypi.org". Such a request is about no item.
pub fn access(request: &ServerRequest) -> Option<String> {
    let ServerRequest::CommandExecutionRequestApproval(asked) = request else { return None };
    match (&asked.network_approval_context, asked.port) {
        (Some(context), _) => Some(format!("connect to {}", context.host)),
        (None, Some(port)) => Some(format!("open port {port} on this machine")),
        (None, None) => None,
    }
}

/// What a decision stores for the project, as it follows "always".
pub fn rule(request: &ServerRequest, decision: &Decision) -> Option<String> {
    let ServerRequest::CommandExecutionRequestApproval(asked) = request else { return None };
    match decision {
        Decision::AcceptWithExecpolicyAmendment { execpolicy_amendment: words } => {
            Some(match &asked.proposed_rules {
                Some(rules) => rules.join(", and "),
                None => format!("run `{} …`", words.join(" ")),
            })
        }
        Decision::ApplyNetworkPolicyAmendment { network_policy_amendment: amendment } => {
            let verb = if denies(decision) { "deny" } else { "allow" };
            Some(format!("{verb} {}", amendment.host))
        }
        _ => None,
    }
}

/// Whether a decision stores a rule that refuses.
pub fn denies(decision: &Decision) -> bool {
    matches!(decision, Decision::ApplyNetworkPolicyAmendment { network_policy_amendment: amendment }
        if amendment.action == NetworkPolicyRuleAction::Deny)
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
        Decision::Decline
        | Decision::AcceptWithExecpolicyAmendment { .. }
        | Decision::ApplyNetworkPolicyAmendment { .. } => json!({ "action": "decline" }),
    }
}
