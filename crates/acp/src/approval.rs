//! The daemon's requests for approval as permission requests, and the editor's answers as decisions.

use agent_client_protocol::v1::schema::{
    self as acp, PermissionOption, PermissionOptionKind as Kind, RequestPermissionOutcome, SessionId,
    ToolCall,
};
use serde_json::Value;
use threadkeep_client::approval::{Decision, access, answer, decisions, denies, item_id, rule};
use threadkeep_client::text::printable;
use threadkeep_protocol::ServerRequest;

use crate::tool_call::verbatim;
use crate::transcript::Transcript;

/// A request for approval, as the editor is asked it.
pub struct Approval {
    call: ToolCall,
    /// The call stands for the question alone, and no item will complete it.
    is_own_call: bool,
    /// Each option, and the daemon's answer if it is chosen.
    options: Vec<(PermissionOption, Value)>,
    on_cancel: Value,
}

impl Approval {
    /// `None` for a request that is not an approval, or whose action cannot be shown.
    pub fn new(request: ServerRequest, transcript: &Transcript) -> Option<Self> {
        let reason = match &request {
            ServerRequest::CommandExecutionRequestApproval(asked) => asked.reason.as_deref(),
            ServerRequest::FileChangeRequestApproval(asked) => asked.reason.as_deref(),
            ServerRequest::McpServerElicitationRequest(asked) => Some(asked.message.as_str()),
            ServerRequest::DynamicToolCall(_) | ServerRequest::ToolRequestUserInput(_) => return None,
        };
        let id = item_id(&request)?;
        let access = access(&request);
        let call = match &access {
            Some(access) => {
                ToolCall::new(id.to_owned(), format!("Let the command {access}")).kind(acp::ToolKind::Fetch)
            }
            None => transcript.call(id)?.clone(),
        };
        let mut call = call.status(acp::ToolCallStatus::Pending);
        call.content.splice(0..0, reason.map(verbatim));
        let offer = |decision| Some((option(&request, &decision)?, answer(&request, &decision)));
        let options = decisions(&request).into_iter().filter_map(offer).collect();
        Some(Self {
            call,
            is_own_call: access.is_some(),
            options,
            on_cancel: answer(&request, &Decision::Cancel),
        })
    }

    /// Shows the editor a call that it has not heard of, before it is asked about it.
    pub fn introduction(&self) -> Option<acp::SessionUpdate> {
        self.is_own_call.then(|| acp::SessionUpdate::ToolCall(self.call.clone()))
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
        let status =
            if self.is_own_call { acp::ToolCallStatus::Completed } else { acp::ToolCallStatus::InProgress };
        let fields = acp::ToolCallUpdateFields::new().status(status);
        acp::SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(self.call.tool_call_id, fields))
    }
}

fn option(request: &ServerRequest, decision: &Decision) -> Option<PermissionOption> {
    Some(match decision {
        Decision::Accept => PermissionOption::new("allow", "Allow", Kind::AllowOnce),
        Decision::AcceptForSession => {
            PermissionOption::new("allow-session", "Allow in this thread", Kind::AllowAlways)
        }
        Decision::AcceptWithExecpolicyAmendment { .. } | Decision::ApplyNetworkPolicyAmendment { .. } => {
            let name = format!("In this project, always {}", printable(&rule(request, decision)?));
            if denies(decision) {
                PermissionOption::new("reject-project", name, Kind::RejectAlways)
            } else {
                PermissionOption::new("allow-project", name, Kind::AllowAlways)
            }
        }
        Decision::Decline => PermissionOption::new("reject", "Reject", Kind::RejectOnce),
        // An editor has its own button to stop a turn.
        Decision::Cancel => return None,
    })
}
