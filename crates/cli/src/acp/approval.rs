//! The daemon's requests for approval as permission requests, and the editor's answers as decisions.

use agent_client_protocol::v1::schema::{
    self as acp, PermissionOption, PermissionOptionKind as Kind, RequestPermissionOutcome, SessionId,
    ToolCall,
};
use serde_json::{Value, json};
use threadkeep_protocol::{CommandExecutionApprovalDecision as Decision, ServerRequest};

use super::tool_call::verbatim;
use super::transcript::Transcript;
use crate::text::printable;

pub struct Approval {
    call: ToolCall,
    /// Each option, and the daemon's answer if it is chosen.
    options: Vec<(PermissionOption, Value)>,
    on_cancel: Value,
}

impl Approval {
    /// `None` for a request that is not an approval, or whose action cannot be shown.
    pub fn new(request: ServerRequest, transcript: &Transcript) -> Option<Self> {
        let mut decisions = vec![Decision::Accept, Decision::AcceptForSession, Decision::Decline];
        let mut answer: fn(&Decision) -> Value = |decision| json!({ "decision": decision });
        let (item_id, reason) = match request {
            ServerRequest::CommandExecutionRequestApproval(request) => {
                decisions = request.available_decisions.unwrap_or(decisions);
                (request.item_id, request.reason)
            }
            ServerRequest::FileChangeRequestApproval(request) => (request.item_id, request.reason),
            ServerRequest::McpServerElicitationRequest(request) => {
                answer = elicitation_answer;
                (request.meta?.get("itemId")?.as_str()?.to_owned(), Some(request.message))
            }
            ServerRequest::DynamicToolCall(_) => return None,
        };
        let mut call = transcript.call(&item_id)?.clone().status(acp::ToolCallStatus::Pending);
        call.content.splice(0..0, reason.as_deref().map(verbatim));
        let options = decisions.iter().filter_map(|decision| Some((option(decision)?, answer(decision))));
        Some(Self { call, options: options.collect(), on_cancel: answer(&Decision::Cancel) })
    }

    pub fn question(&self, session: &SessionId) -> acp::RequestPermissionRequest {
        let options = self.options.iter().map(|(option, _)| option.clone()).collect();
        acp::RequestPermissionRequest::new(session.clone(), self.call.clone().into(), options)
    }

    /// `None` if the editor chose something that was not offered, which is no consent.
    pub fn answer(&self, outcome: &RequestPermissionOutcome) -> Option<&Value> {
        match outcome {
            RequestPermissionOutcome::Cancelled => Some(&self.on_cancel),
            RequestPermissionOutcome::Selected(chosen) => self
                .options
                .iter()
                .find(|(option, _)| option.option_id == chosen.option_id)
                .map(|(_, answer)| answer),
            _ => None,
        }
    }

    /// Takes the buttons away in an editor that does not know `$/cancel_request`.
    pub fn settled(self) -> acp::SessionUpdate {
        let fields = acp::ToolCallUpdateFields::new().status(acp::ToolCallStatus::InProgress);
        acp::SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(self.call.tool_call_id, fields))
    }
}

fn option(decision: &Decision) -> Option<PermissionOption> {
    Some(match decision {
        Decision::Accept => PermissionOption::new("allow", "Allow", Kind::AllowOnce),
        Decision::AcceptForSession => {
            PermissionOption::new("allow-session", "Allow in this thread", Kind::AllowAlways)
        }
        Decision::AcceptWithExecpolicyAmendment { execpolicy_amendment: prefix } => {
            let name = format!("Always allow commands that start with {}", printable(&prefix.join(" ")));
            PermissionOption::new("allow-prefix", name, Kind::AllowAlways)
        }
        Decision::Decline => PermissionOption::new("reject", "Reject", Kind::RejectOnce),
        // An editor has its own button to stop a turn.
        Decision::Cancel => return None,
    })
}

fn elicitation_answer(decision: &Decision) -> Value {
    match decision {
        Decision::Accept => json!({ "action": "accept", "content": {} }),
        Decision::AcceptForSession => {
            json!({ "action": "accept", "content": {}, "_meta": { "persist": "session" } })
        }
        Decision::Cancel => json!({ "action": "cancel" }),
        _ => json!({ "action": "decline" }),
    }
}
