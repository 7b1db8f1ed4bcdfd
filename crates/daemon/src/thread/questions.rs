//! Putting the pending approval to clients, and taking the first answer.

use std::sync::Arc;

use serde_json::json;
use serde_json::value::RawValue;
use threadkeep_agent::approval::{Decision, Subject};
use threadkeep_agent::machine::Input;
use threadkeep_protocol::{
    CommandAction, CommandExecutionApprovalDecision as CommandDecision,
    CommandExecutionRequestApprovalParams, CommandExecutionRequestApprovalResponse,
    FileChangeApprovalDecision, FileChangeRequestApprovalParams, FileChangeRequestApprovalResponse,
    McpServerElicitationAction, McpServerElicitationRequestParams, McpServerElicitationRequestResponse,
    ServerRequest, ThreadItem,
};

use super::Thread;
use crate::connection::{Answer, Connection};
use crate::lock;

const DECLINED: &str =
    "The user declined this. Do not try to get the same effect another way; go on without it, or ask.";
const UNANSWERED: &str = "No client could ask the user, so this was not done.";

pub struct Question {
    pub call: String,
    request: ServerRequest,
    /// Who has been asked and has not withdrawn, with the id of their request.
    asked: Vec<(Arc<Connection>, u64)>,
}

impl Thread {
    pub(super) fn open_question(&mut self) {
        self.close_question();
        self.question =
            self.pending_request().map(|(call, request)| Question { call, request, asked: Vec::new() });
        self.handle.audience.reviewers().iter().for_each(|connection| self.ask(connection));
    }

    pub(super) fn close_question(&mut self) {
        for (connection, id) in self.question.take().map(|question| question.asked).unwrap_or_default() {
            connection.withdraw(self.id(), id);
        }
    }

    /// Asks a client that has just joined, unless it is one that accepts everything.
    pub fn ask_newcomer(&mut self, connection: &Arc<Connection>) {
        self.stop_asking(connection);
        if self.handle.audience.reviewers().iter().any(|reviewer| reviewer.id == connection.id) {
            self.ask(connection);
        }
    }

    pub fn stop_asking(&mut self, connection: &Connection) {
        let Some(question) = &mut self.question else { return };
        for (asked, id) in
            question.asked.extract_if(.., |(asked, _)| asked.id == connection.id || !asked.is_open())
        {
            asked.withdraw(&self.handle.id, id);
        }
    }

    fn ask(&mut self, connection: &Arc<Connection>) {
        let reporter = self.reporter();
        let Some(question) = &mut self.question else { return };
        let (id, answer) = connection.ask(&question.request);
        question.asked.push((connection.clone(), id));
        tokio::spawn(async move {
            // A client that leaves has not withdrawn: the question waits for whoever comes.
            if let Ok(answer) = answer.await
                && let Some(mut thread) = reporter.thread().await
            {
                thread.answered(id, answer).await;
            }
        });
    }

    async fn answered(&mut self, id: u64, answer: Answer) {
        let Some(question) = &mut self.question else { return };
        let Some(place) = question.asked.iter().position(|(_, asked)| *asked == id) else { return };
        let (call, connection) = (question.call.clone(), question.asked[place].0.clone());
        let decision = match answer.and_then(|answer| read_decision(&question.request, &answer)) {
            Some(decision) => decision,
            None => {
                question.asked.remove(place);
                if question.asked.iter().any(|(other, _)| other.is_open()) {
                    return;
                }
                Decision::Decline(UNANSWERED.to_owned())
            }
        };
        self.close_question();
        if lock(&self.handle.front).is_none() {
            self.adopt(&connection, None);
        }
        let _ = self.feed(None, [Input::Decided { call, decision }]).await;
    }

    fn pending_request(&self) -> Option<(String, ServerRequest)> {
        let (call, approval) = self.state().pending_approval()?;
        let (thread_id, turn_id) = (self.id().to_owned(), self.state().active_turn()?.turn.id.clone());
        let (item_id, started_at_ms, reason) = (call.id.clone(), call.since, approval.reason.clone());
        let request = match &approval.subject {
            Subject::Command(command) => {
                let prefix = command.proposed_prefix();
                let remember = prefix.clone().map(|words| CommandDecision::AcceptWithExecpolicyAmendment {
                    execpolicy_amendment: words,
                });
                let decisions =
                    [Some(CommandDecision::Accept), Some(CommandDecision::AcceptForSession), remember];
                CommandExecutionRequestApprovalParams {
                    thread_id,
                    turn_id,
                    item_id,
                    started_at_ms,
                    command: Some(command.script.clone()),
                    cwd: Some(command.cwd.clone()),
                    command_actions: Some(vec![CommandAction::Unknown { command: command.script.clone() }]),
                    reason,
                    proposed_execpolicy_amendment: prefix,
                    available_decisions: Some(
                        decisions
                            .into_iter()
                            .flatten()
                            .chain([CommandDecision::Decline, CommandDecision::Cancel])
                            .collect(),
                    ),
                }
                .into()
            }
            Subject::Files { .. } => {
                FileChangeRequestApprovalParams { thread_id, turn_id, item_id, started_at_ms, reason }.into()
            }
            Subject::Mcp { server, tool, .. } => {
                let arguments = match self.state().item_of(call) {
                    Some(ThreadItem::McpToolCall(item)) => Some(&item.arguments),
                    _ => None,
                };
                McpServerElicitationRequestParams {
                    thread_id,
                    turn_id: Some(turn_id),
                    server_name: server.clone(),
                    mode: Default::default(),
                    message: format!("Run {tool:?} on the MCP server {server:?}? It runs outside the sandbox."),
                    requested_schema: json!({"type": "object", "properties": {}}),
                    meta: Some(json!({"codex_approval_kind": "mcp_tool_call", "persist": "session", "tool_params": arguments, "itemId": item_id})),
                }
                .into()
            }
            Subject::Harmless => return None,
        };
        Some((call.id.clone(), request))
    }
}

/// `None` for anything but a well-formed answer to this kind of request.
fn read_decision(request: &ServerRequest, answer: &RawValue) -> Option<Decision> {
    let answer = Some(answer.get()).filter(|answer| answer.starts_with('{'))?;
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
