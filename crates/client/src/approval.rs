//! The daemon's requests for a person, as two kinds of question: an approval, or a form to fill in.

use serde_json::{Value, json};
use threadkeep_protocol::{
    CommandExecutionApprovalDecision as Decision, CommandExecutionRequestApprovalParams,
    McpServerElicitationRequestParams, NetworkPolicyRuleAction, ServerRequest, SortDirection, ThreadItem,
    ThreadItemsListParams, ThreadReadParams,
};

use crate::form::Form;
use crate::{Client, Result};

/// More calls than this are never open in one step.
const RECENT_ITEMS: u32 = 100;

/// What a request asks of a person.
pub enum Asked {
    Approval(Approval),
    Form(Form),
}

/// A question that is answered with some kind of yes or no. No text here is escaped yet.
#[derive(Clone, Debug, Default)]
pub struct Approval {
    /// The item that it is about, if it is about one.
    pub item_id: Option<String>,
    /// Such as "Run this command?"
    pub question: String,
    /// What a yes grants, in the daemon's words.
    pub grants: Option<String>,
    /// The same, followed by why it is asked.
    pub reason: Option<String>,
    /// An address to open after a yes.
    pub opens: Option<String>,
    pub choices: Vec<Choice>,
    /// The answer that also ends the turn.
    pub on_cancel: Value,
}

/// One answer to an approval.
#[derive(Clone, Debug)]
pub struct Choice {
    pub kind: ChoiceKind,
    pub answer: Value,
}

/// What an answer means. A rule is worded to follow "always".
#[derive(Clone, Debug, PartialEq)]
pub enum ChoiceKind {
    Once,
    InThread,
    AllowRule(String),
    DenyRule(String),
    No,
}

/// `None` for a request that is not for a person.
pub fn asked(request: &ServerRequest) -> Option<Asked> {
    Some(Asked::Approval(match request {
        ServerRequest::CommandExecutionRequestApproval(asked) => command(asked),
        ServerRequest::FileChangeRequestApproval(asked) => Approval {
            item_id: Some(asked.item_id.clone()),
            grants: asked.grants.clone(),
            reason: asked.reason.clone(),
            ..decide("Make these changes?".to_owned(), None, &[])
        },
        ServerRequest::McpServerElicitationRequest(asked) => return Some(elicitation(asked)),
        ServerRequest::ToolRequestUserInput(asked) => return Some(Asked::Form(Form::of_model(asked))),
        ServerRequest::DynamicToolCall(_) => return None,
    }))
}

fn command(asked: &CommandExecutionRequestApprovalParams) -> Approval {
    let (question, item_id) = match access_for(asked) {
        Some(access) => (format!("May the command {access}?"), None),
        None => ("Run this command?".to_owned(), Some(asked.item_id.clone())),
    };
    let rules = asked.proposed_rules.as_deref().unwrap_or_default();
    Approval {
        item_id,
        grants: asked.grants.clone(),
        reason: asked.reason.clone(),
        ..decide(question, asked.available_decisions.as_deref(), rules)
    }
}

fn decide(question: String, offered: Option<&[Decision]>, rules: &[String]) -> Approval {
    let choice = |decision: &Decision| {
        let kind = match decision {
            Decision::Accept => ChoiceKind::Once,
            Decision::AcceptForSession => ChoiceKind::InThread,
            Decision::AcceptWithExecpolicyAmendment { execpolicy_amendment: words } if rules.is_empty() => {
                ChoiceKind::AllowRule(format!("run `{} …`", words.join(" ")))
            }
            Decision::AcceptWithExecpolicyAmendment { .. } => ChoiceKind::AllowRule(rules.join(", and ")),
            Decision::ApplyNetworkPolicyAmendment { network_policy_amendment: rule } => match rule.action {
                NetworkPolicyRuleAction::Allow => ChoiceKind::AllowRule(format!("allow {}", rule.host)),
                NetworkPolicyRuleAction::Deny => ChoiceKind::DenyRule(format!("deny {}", rule.host)),
            },
            Decision::Decline => ChoiceKind::No,
            // Each frontend has its own way to stop a turn.
            Decision::Cancel => return None,
        };
        Some(Choice { kind, answer: json!({ "decision": decision }) })
    };
    let usual = [Decision::Accept, Decision::AcceptForSession, Decision::Decline];
    let choices = offered.unwrap_or(&usual).iter().filter_map(choice).collect();
    Approval { question, choices, on_cancel: json!({ "decision": Decision::Cancel }), ..Approval::default() }
}

fn elicitation(asked: &McpServerElicitationRequestParams) -> Asked {
    let meta = |name: &str| Some(asked.meta.as_ref()?.get(name)?.as_str()?.to_owned());
    let mut approval = Approval {
        reason: Some(asked.message.clone()),
        choices: vec![
            Choice { kind: ChoiceKind::Once, answer: json!({ "action": "accept", "content": {} }) },
            Choice { kind: ChoiceKind::No, answer: json!({ "action": "decline" }) },
        ],
        on_cancel: json!({ "action": "cancel" }),
        ..Approval::default()
    };
    let server = &asked.server_name;
    if asked.is_approval() {
        let answer = json!({ "action": "accept", "content": {}, "_meta": { "persist": "session" } });
        approval.choices.insert(1, Choice { kind: ChoiceKind::InThread, answer });
        approval.question = "Call this tool?".to_owned();
        approval.item_id = meta("itemId");
        approval.grants = meta("grants");
    } else if let Some(url) = &asked.url {
        approval.question = format!("Open {url} for the MCP server {server}?");
        approval.opens = Some(url.clone());
    } else if let Some(form) = Form::of_server(asked) {
        return Asked::Form(form);
    } else {
        approval.question = format!("The MCP server {server} asks: {}", asked.message);
        approval.reason = None;
    }
    Asked::Approval(approval)
}

/// Who asks a question that comes from a sub-agent, and about what.
#[derive(Debug)]
pub struct SubAgent {
    pub name: String,
    pub item: Option<ThreadItem>,
}

/// Looks into a sub-agent's thread, whose items a frontend of its parent does not keep.
pub async fn sub_agent(client: &Client, thread_id: &str, item_id: Option<&str>) -> Result<SubAgent> {
    let thread_id = thread_id.to_owned();
    let thread =
        client.call(ThreadReadParams { thread_id: thread_id.clone(), include_turns: None }).await?.thread;
    let mut item = None;
    if let Some(id) = item_id {
        let sort_direction = Some(SortDirection::Desc);
        let params = ThreadItemsListParams {
            thread_id,
            sort_direction,
            limit: Some(RECENT_ITEMS),
            ..Default::default()
        };
        item =
            client.call(params).await?.data.into_iter().map(|entry| entry.item).find(|item| item.id() == id);
    }
    Ok(SubAgent { name: crate::describe::name(&thread), item })
}

/// What a running command asks for, such as "connect to pypi.org". Such a request is about no item.
pub fn access(request: &ServerRequest) -> Option<String> {
    let ServerRequest::CommandExecutionRequestApproval(asked) = request else { return None };
    access_for(asked)
}

fn access_for(asked: &CommandExecutionRequestApprovalParams) -> Option<String> {
    match (&asked.network_approval_context, asked.port) {
        (Some(context), _) => Some(format!("connect to {}", context.host)),
        (None, Some(port)) => Some(format!("open port {port} on this machine")),
        (None, None) => None,
    }
}

/// The item that a request for approval is about.
pub fn item_id(request: &ServerRequest) -> Option<&str> {
    match request {
        ServerRequest::CommandExecutionRequestApproval(asked) => Some(&asked.item_id),
        ServerRequest::FileChangeRequestApproval(asked) => Some(&asked.item_id),
        ServerRequest::McpServerElicitationRequest(asked) => asked.meta.as_ref()?.get("itemId")?.as_str(),
        ServerRequest::DynamicToolCall(_) | ServerRequest::ToolRequestUserInput(_) => None,
    }
}
