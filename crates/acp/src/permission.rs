//! Questions as permission requests, which are the only buttons that every editor has.

use std::path::Path;

use agent_client_protocol::v1::schema::{
    PermissionOption, PermissionOptionKind as Kind, ToolCall, ToolCallLocation, ToolCallStatus,
    ToolCallUpdate, ToolCallUpdateFields, ToolKind,
};
use threadkeep_client::approval::{Approval, ChoiceKind};
use threadkeep_client::commands::Proposal;
use threadkeep_client::form::Form;
use threadkeep_client::item::{Description, describe};
use threadkeep_client::text::{escaped, fenced, printable};
use threadkeep_protocol::ThreadItem;

use crate::diffs;
use crate::editor::Features;
use crate::tool_call::tool_call;

pub const REJECT: &str = "reject";
/// The option of a field that leads to a typed answer.
pub const OTHER: &str = "other";
/// An editor may cut a longer title.
const TITLE_BYTES: usize = 50;

/// A question, as the editor is asked it.
pub struct Permission {
    pub call: ToolCall,
    /// The call stands for the question alone, so the editor has not heard of it.
    pub is_new: bool,
    pub options: Vec<PermissionOption>,
    /// What the call becomes once the question is closed.
    pub settled: ToolCallUpdate,
}

impl Permission {
    fn of_own_call(mut call: ToolCall, options: Vec<PermissionOption>) -> Self {
        call.tool_call_id = format!("question-{}", uuid::Uuid::now_v7()).into();
        call.status = ToolCallStatus::Pending;
        let done = ToolCallUpdateFields::new().status(ToolCallStatus::Completed);
        Self { settled: ToolCallUpdate::new(call.tool_call_id.clone(), done), call, is_new: true, options }
    }
}

/// `agent` names the sub-agent that asks, if one does.
pub fn of_approval(
    approval: &Approval,
    subject: Option<&ThreadItem>,
    agent: Option<&str>,
    cwd: &Path,
    features: Features,
) -> Permission {
    let mut options = Vec::new();
    for kind in approval.choices.iter().map(|choice| &choice.kind) {
        let (name, meaning) = match kind {
            ChoiceKind::Once => ("Allow".to_owned(), Kind::AllowOnce),
            ChoiceKind::InThread => ("Allow in this thread".to_owned(), Kind::AllowAlways),
            // Such an editor would store the rule under its own word for the option above.
            ChoiceKind::AllowRule(_) | ChoiceKind::DenyRule(_) if features.abridges_questions => continue,
            ChoiceKind::AllowRule(rule) => (format!("In this project, always {rule}"), Kind::AllowAlways),
            ChoiceKind::DenyRule(rule) => (format!("In this project, always {rule}"), Kind::RejectAlways),
            ChoiceKind::No => ("Reject".to_owned(), Kind::RejectOnce),
        };
        options.push(PermissionOption::new(option_id(kind), printable(&name), meaning));
    }
    // Editors drop the reason, so the title says what a yes grants. It comes first, where no long command hides it.
    let asker = agent.map_or(String::new(), |name| format!("{name} asks. "));
    let grants = printable(&format!("{asker}{}", approval.grants.as_deref().unwrap_or_default()));
    let why = approval.reason.as_deref().unwrap_or_default();
    let why = why.strip_prefix(approval.grants.as_deref().unwrap_or_default()).unwrap_or(why).trim();
    let why = (!why.is_empty()).then(|| printable(&escaped(why)).into());

    let described = subject.map(|item| (item.id(), describe(item, cwd)));
    let Some((id, Description::Activity(activity))) = described else {
        let title = format!("{} {grants}", printable(&approval.question));
        let call = ToolCall::new("", title.trim_end()).content(Vec::from_iter(why));
        return Permission::of_own_call(call, options);
    };
    let plain = tool_call(id, &activity, false, cwd, features);
    let mut call = tool_call(id, &activity, false, cwd, Features { shows_terminals: false, ..features });
    call.status = ToolCallStatus::Pending;
    let action = activity.command.map_or(call.title, |run| printable(&format!("$ {}", run.command)));
    call.title = format!("{grants} {action}").trim_start().to_owned();
    if let Some(run) = activity.command.filter(|run| run.cwd != cwd) {
        call.content.push(printable(&format!("In {}", escaped(&run.cwd.to_string_lossy()))).into());
    }
    call.content
        .extend(activity.arguments.map(|json| printable(&fenced("json", &format!("{json:#}"))).into()));
    if features.abridges_questions && !activity.changes.is_empty() {
        let diff = diffs::as_one(&grants, activity.changes, cwd);
        call.locations = vec![ToolCallLocation::new(&diff.path)];
        call.content = vec![diff.into()];
    }
    call.content.extend(why);
    if agent.is_some() {
        return Permission::of_own_call(call, options);
    }
    Permission { call, is_new: false, options, settled: ToolCallUpdate::from(plain).meta(None) }
}

pub fn option_id(kind: &ChoiceKind) -> &'static str {
    match kind {
        ChoiceKind::Once => "allow",
        ChoiceKind::InThread => "allow-session",
        ChoiceKind::AllowRule(_) => "allow-project",
        ChoiceKind::DenyRule(_) => "reject-project",
        ChoiceKind::No => REJECT,
    }
}

pub fn of_proposal(proposal: &Proposal, features: Features) -> Permission {
    let mut title = proposal.question.clone();
    let mut choices = &proposal.choices[..];
    if features.abridges_questions
        && let Some(first) = choices.first()
    {
        title += &format!(" ({})", first.label);
        choices = &choices[..1];
    }
    let mut options = Vec::new();
    for choice in choices {
        let name = choice.label[..1].to_uppercase() + &choice.label[1..];
        options.push(PermissionOption::new(choice.key.to_string(), name, Kind::AllowOnce));
    }
    options.push(PermissionOption::new(REJECT, "No", Kind::RejectOnce));
    Permission::of_own_call(ToolCall::new("", title), options)
}

/// The form's current field, if buttons can answer it.
pub fn of_field(form: &Form) -> Option<Permission> {
    let field = form.current().filter(|field| !field.options.is_empty() && !field.is_list)?;
    let mut text = form.heading.iter().map(|heading| escaped(heading) + "\n\n").collect::<String>();
    if field.question.len() > TITLE_BYTES {
        text += &format!("{}\n\n", escaped(&field.question));
    }
    let mut options = Vec::new();
    for (index, option) in field.options.iter().enumerate() {
        options.push(PermissionOption::new(index.to_string(), printable(&option.label), Kind::AllowOnce));
        if !option.detail.is_empty() {
            text += &format!("- **{}**: {}\n", escaped(&option.label), escaped(&option.detail));
        }
    }
    if field.takes_text {
        options.push(PermissionOption::new(OTHER, "Something else…", Kind::AllowOnce));
    }
    options.push(PermissionOption::new(REJECT, "No answer", Kind::RejectOnce));
    let title = printable(&format!("{}{}", field.question, form.progress()));
    let call = ToolCall::new("", title).kind(ToolKind::Think).content(vec![printable(&text).into()]);
    Some(Permission::of_own_call(call, options))
}

/// The label of the current field's option with this id. It is empty if there is none.
pub fn label_of(form: &Form, option_id: &str) -> String {
    let option = option_id.parse().ok().and_then(|index: usize| form.current()?.options.get(index));
    option.map_or(String::new(), |option| option.label.clone())
}
