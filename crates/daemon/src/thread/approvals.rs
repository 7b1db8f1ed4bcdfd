//! A question as a request to clients, and their answer as a decision.

use serde_json::json;
use serde_json::value::RawValue;
use threadkeep_agent::State;
use threadkeep_agent::approval::{Access, AccessRequest, Decision, Rule, Subject};
use threadkeep_agent::state::QuestionId;
use threadkeep_protocol::{
    CommandAction, CommandExecutionApprovalDecision as CommandDecision,
    CommandExecutionRequestApprovalParams, CommandExecutionRequestApprovalResponse,
    FileChangeApprovalDecision, FileChangeRequestApprovalParams, FileChangeRequestApprovalResponse,
    McpServerElicitationAction, McpServerElicitationRequestParams, McpServerElicitationRequestResponse,
    NetworkApprovalContext, NetworkApprovalProtocol, NetworkPolicyAmendment, NetworkPolicyRuleAction,
    ServerRequest, ThreadItem, ToolRequestUserInputParams, ToolRequestUserInputResponse,
};

const DECLINED: &str =
    "The user declined this. Do not try to get the same effect another way; go on without it, or ask.";
const UNANSWERED: &str = "No client could ask the user, so this was not done.";

/// A client's answer that makes sense.
pub enum Choice {
    Decide(Decision),
    /// It also makes rules for the project.
    Remember {
        rules: Vec<Rule>,
        decision: Decision,
    },
}

/// `None` if the question is no longer open.
pub fn request(state: &State, id: QuestionId) -> Option<ServerRequest> {
    let question = state.questions.get(&id)?;
    let subject = &question.approval.subject;
    let thread_id = state.origin.id.clone();
    // A job may ask after its turn has ended.
    let turn_id = state.turns.last()?.turn.id.clone();
    let item_id = question.call.clone();
    let started_at_ms = question.asked_at;
    let reason = question.approval.explain(&state.settings);
    let grants = subject.what_a_yes_grants(&state.settings);
    let about_command = |item_id| CommandExecutionRequestApprovalParams {
        thread_id: thread_id.clone(),
        turn_id: turn_id.clone(),
        item_id,
        started_at_ms,
        reason: Some(reason.clone()),
        grants: Some(grants.clone()),
        ..Default::default()
    };
    Some(match subject {
        Subject::Command(command) => {
            let params = CommandExecutionRequestApprovalParams {
                cwd: Some(command.cwd.clone()),
                ..about_command(item_id)
            };
            for_script(params, command.script.clone(), &subject.proposed_rules(&state.settings)).into()
        }
        // These have an id of their own, as in Codex, so that no client takes a no for the command's end.
        Subject::Access(AccessRequest { access: Access::Port(port), .. }) => {
            let params = CommandExecutionRequestApprovalParams {
                port: Some(*port),
                cwd: Some(state.settings.cwd.clone()),
                ..about_command(format!("{item_id}-{id}"))
            };
            for_script(params, Rule::Port(*port).to_string(), &subject.proposed_rules(&state.settings)).into()
        }
        Subject::Access(AccessRequest { access: Access::Host(host), protocol, .. }) => {
            let protocol = protocol.unwrap_or(NetworkApprovalProtocol::Https);
            let context = NetworkApprovalContext { host: host.clone(), protocol };
            for_host(about_command(format!("{item_id}-{id}")), context).into()
        }
        Subject::Files { .. } => FileChangeRequestApprovalParams {
            thread_id,
            turn_id,
            item_id,
            started_at_ms,
            reason: Some(reason),
            grants: Some(grants),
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
                "grants": grants,
            });
            McpServerElicitationRequestParams {
                thread_id,
                turn_id: Some(turn_id),
                server_name: server.clone(),
                mode: Default::default(),
                message: format!("Run {tool:?} on the MCP server {server:?}? {reason}"),
                requested_schema: json!({"type": "object", "properties": {}}),
                meta: Some(meta),
                ..Default::default()
            }
            .into()
        }
        Subject::UserInput(questions) => ToolRequestUserInputParams {
            thread_id,
            turn_id,
            item_id,
            is_blocking: state.settings.planning,
            questions: questions.clone(),
        }
        .into(),
        Subject::Elicitation(question) => McpServerElicitationRequestParams {
            thread_id,
            turn_id: Some(turn_id),
            meta: Some(json!({"itemId": item_id})),
            ..(**question).clone()
        }
        .into(),
        Subject::Harmless => return None,
    })
}

fn for_script(
    mut params: CommandExecutionRequestApprovalParams,
    script: String,
    rules: &[Rule],
) -> CommandExecutionRequestApprovalParams {
    let mut lasting = Vec::new();
    if !rules.is_empty() {
        let words = Rule::as_words(rules);
        lasting.push(CommandDecision::AcceptWithExecpolicyAmendment { execpolicy_amendment: words.clone() });
        params.proposed_execpolicy_amendment = Some(words);
        params.proposed_rules = Some(rules.iter().map(Rule::to_string).collect());
    }
    params.available_decisions = Some(decisions_with(lasting));
    params.command_actions = Some(vec![CommandAction::Unknown { command: script.clone() }]);
    params.command = Some(script);
    params
}

fn for_host(
    mut params: CommandExecutionRequestApprovalParams,
    context: NetworkApprovalContext,
) -> CommandExecutionRequestApprovalParams {
    let amendments = [NetworkPolicyRuleAction::Allow, NetworkPolicyRuleAction::Deny]
        .map(|action| NetworkPolicyAmendment { host: context.host.clone(), action });
    let apply =
        |network_policy_amendment| CommandDecision::ApplyNetworkPolicyAmendment { network_policy_amendment };
    params.available_decisions = Some(decisions_with(amendments.clone().map(apply)));
    params.proposed_network_policy_amendments = Some(amendments.into());
    params.network_approval_context = Some(context);
    params
}

fn decisions_with(lasting: impl IntoIterator<Item = CommandDecision>) -> Vec<CommandDecision> {
    let mut decisions = vec![CommandDecision::Accept, CommandDecision::AcceptForSession];
    decisions.extend(lasting);
    decisions.extend([CommandDecision::Decline, CommandDecision::Cancel]);
    decisions
}

/// What takes the place of an answer when no client can give one.
pub fn unanswered(state: &State, id: QuestionId) -> Decision {
    let access = state.questions.get(&id).and_then(|question| question.access());
    Decision::Decline(access.map_or_else(|| UNANSWERED.to_owned(), Access::nobody_to_ask))
}

fn declined() -> Decision {
    Decision::Decline(DECLINED.to_owned())
}

/// `None` for anything but a well-formed answer to this question.
pub fn read_choice(state: &State, id: QuestionId, answer: &RawValue) -> Option<Choice> {
    let subject = &state.questions.get(&id)?.approval.subject;
    let answer = answer.get();
    // Serde would take an array for a struct's fields in order.
    if !answer.starts_with('{') {
        return None;
    }
    Some(Choice::Decide(match subject {
        Subject::Command(_) | Subject::Access(_) => {
            match serde_json::from_str::<CommandExecutionRequestApprovalResponse>(answer).ok()?.decision {
                CommandDecision::Accept => Decision::Accept,
                CommandDecision::AcceptForSession => Decision::AcceptForSession,
                CommandDecision::AcceptWithExecpolicyAmendment { execpolicy_amendment: words } => {
                    let rules = subject.rules_meant_by(&words, &state.settings);
                    if !rules.is_empty() {
                        return Some(Choice::Remember { rules, decision: Decision::Accept });
                    }
                    Decision::Accept
                }
                CommandDecision::ApplyNetworkPolicyAmendment { network_policy_amendment: amendment } => {
                    return remember_host(subject, amendment);
                }
                CommandDecision::Decline => declined(),
                CommandDecision::Cancel => Decision::Cancel,
            }
        }
        Subject::Files { .. } => {
            match serde_json::from_str::<FileChangeRequestApprovalResponse>(answer).ok()?.decision {
                FileChangeApprovalDecision::Accept => Decision::Accept,
                FileChangeApprovalDecision::AcceptForSession => Decision::AcceptForSession,
                FileChangeApprovalDecision::Decline => declined(),
                FileChangeApprovalDecision::Cancel => Decision::Cancel,
            }
        }
        Subject::Mcp { .. } => {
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
        Subject::UserInput(_) => {
            Decision::Answer(json!(serde_json::from_str::<ToolRequestUserInputResponse>(answer).ok()?))
        }
        Subject::Elicitation(_) => {
            Decision::Answer(json!(serde_json::from_str::<McpServerElicitationRequestResponse>(answer).ok()?))
        }
        Subject::Harmless => return None,
    }))
}

/// `None` unless the rule is for the host that was asked about.
fn remember_host(
    subject: &Subject,
    NetworkPolicyAmendment { host, action }: NetworkPolicyAmendment,
) -> Option<Choice> {
    if !matches!(subject, Subject::Access(AccessRequest { access: Access::Host(asked), .. }) if *asked == host)
    {
        return None;
    }
    let (rule, decision) = match action {
        NetworkPolicyRuleAction::Allow => (Rule::AllowHost(host), Decision::Accept),
        NetworkPolicyRuleAction::Deny => (Rule::DenyHost(host), declined()),
    };
    Some(Choice::Remember { rules: vec![rule], decision })
}
