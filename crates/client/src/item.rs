//! What each kind of item is to a person. Frontends draw these descriptions, so a new kind of item is added here
//! and nowhere else.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use serde_json::Value;
use threadkeep_protocol::{
    CollabAgentTool, CollabAgentToolCallItem, CollabAgentToolCallStatus, CommandAction, CommandExecutionItem,
    CommandExecutionSource, CommandExecutionStatus, DynamicToolCallItem, DynamicToolCallOutputContentItem,
    FileChangeItem, FileUpdateChange, McpToolCallItem, McpToolCallStatus, ReasoningItem,
    SubAgentActivityKind, ThreadItem, UserMessageItem,
};

use crate::describe::{agent, change, relative};

/// An item, as one of the few things that a frontend knows how to draw.
pub enum Description<'a> {
    User(&'a UserMessageItem),
    /// Markdown from the model, which may come in deltas.
    Answer(&'a str),
    Thought(&'a ReasoningItem),
    Activity(Box<Activity<'a>>),
    /// It would only repeat another item.
    Nothing,
}

/// Something that was done: a title, and whichever details it has. No text here is escaped yet.
#[derive(Default)]
pub struct Activity<'a> {
    pub kind: Kind,
    /// The title's first words, such as "Read". A command that has no summary has none.
    pub verb: String,
    /// The rest of the title.
    pub object: String,
    /// `None` if the item has no status of its own, and so ends when it is completed.
    pub state: Option<State>,
    /// How it ended, unless it simply succeeded.
    pub ending: Option<String>,
    pub duration_ms: Option<i64>,
    pub command: Option<&'a CommandExecutionItem>,
    pub arguments: Option<&'a Value>,
    pub changes: &'a [FileUpdateChange],
    /// Plain text, which may have a command's own colours.
    pub output: Cow<'a, str>,
    /// The MCP content blocks of its result that are not text.
    pub attachments: Vec<&'a Value>,
    /// The files that it looked at.
    pub paths: Vec<PathBuf>,
}

/// What sort of thing an activity is, which picks its icon.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    Execute,
    Read,
    Search,
    Edit,
    Fetch,
    Think,
    /// Something that happened between this thread and another agent.
    Agent,
    /// A wait for other agents.
    Wait,
    #[default]
    Other,
}

/// How far an activity has come.
pub type State = CommandExecutionStatus;

/// Describes an item. Paths within `cwd` are named relative to it.
pub fn describe<'a>(item: &'a ThreadItem, cwd: &Path) -> Description<'a> {
    let activity = match item {
        ThreadItem::UserMessage(message) => return Description::User(message),
        ThreadItem::AgentMessage(message) => return Description::Answer(&message.text),
        ThreadItem::Plan(plan) => return Description::Answer(&plan.text),
        ThreadItem::Reasoning(reasoning) => return Description::Thought(reasoning),
        // The findings are also the turn's last answer.
        ThreadItem::ExitedReviewMode(_) => return Description::Nothing,
        ThreadItem::CommandExecution(item) => command(item, cwd),
        ThreadItem::FileChange(item) => patch(item, cwd),
        ThreadItem::McpToolCall(item) => mcp_call(item),
        ThreadItem::DynamicToolCall(item) => client_call(item),
        ThreadItem::HookPrompt(item) => {
            let texts: Vec<_> = item.fragments.iter().map(|fragment| fragment.text.as_str()).collect();
            Activity {
                output: texts.join("\n").into(),
                ..Activity::new(Kind::Other, "Go on", "as a hook asks")
            }
        }
        ThreadItem::WebSearch(item) => Activity::new(Kind::Fetch, "Search the web for", &item.query),
        ThreadItem::ImageView(item) => Activity {
            paths: vec![item.path.clone()],
            ..Activity::new(Kind::Read, "View", relative(&item.path, cwd))
        },
        ThreadItem::ContextCompaction(item) => {
            let compaction = Activity::new(Kind::Think, "Compact", "the history");
            if item.failed { compaction.in_state(State::Failed) } else { compaction }
        }
        ThreadItem::SubAgentActivity(item) => {
            let (verb, news) = match item.kind {
                SubAgentActivityKind::Started => ("Start agent", ""),
                SubAgentActivityKind::Interacted => ("Talk with agent", ""),
                SubAgentActivityKind::Interrupted => ("Agent", " has stopped"),
                SubAgentActivityKind::Completed => ("Agent", " has finished"),
            };
            Activity::new(Kind::Agent, verb, format!("{}{news}", agent(&item.agent_path)))
        }
        ThreadItem::CollabAgentToolCall(item) => agent_call(item),
        ThreadItem::EnteredReviewMode(item) => Activity::new(Kind::Think, "Review", &item.review),
    };
    Description::Activity(Box::new(activity))
}

impl Activity<'_> {
    fn new(kind: Kind, verb: impl Into<String>, object: impl Into<String>) -> Self {
        Self { kind, verb: verb.into(), object: object.into(), ..Self::default() }
    }

    fn in_state(self, state: State) -> Self {
        let ending = match state {
            State::InProgress | State::Completed => None,
            State::Failed => Some("failed".to_owned()),
            State::Declined => Some("declined".to_owned()),
        };
        Self { state: Some(state), ending, ..self }
    }

    pub fn title(&self) -> String {
        let gap = if self.verb.is_empty() || self.object.is_empty() { "" } else { " " };
        format!("{}{gap}{}", self.verb, self.object)
    }

    /// Whether the title says enough, as for a file that was read.
    pub fn is_brief(&self) -> bool {
        matches!(self.kind, Kind::Read | Kind::Search | Kind::Agent) && self.ending.is_none()
    }

    /// The script, if it is shown as one.
    pub fn script(&self) -> Option<&str> {
        self.command.filter(|_| !self.is_brief()).map(|command| command.command.as_str())
    }
}

fn command<'a>(item: &'a CommandExecutionItem, cwd: &Path) -> Activity<'a> {
    // The user who typed a command wants to see what it printed.
    let is_users = item.source == CommandExecutionSource::UserShell;
    let summary = if is_users { None } else { summary(&item.command_actions, cwd) };
    let mut activity =
        summary.unwrap_or_else(|| Activity::new(Kind::Execute, "", &item.command)).in_state(item.status);
    let mut output = item.aggregated_output.as_deref().unwrap_or_default();
    let is_search = matches!(item.command_actions[..], [CommandAction::Search { .. }]);
    match (item.status, item.exit_code) {
        // This is how grep and its like say that they have found nothing.
        (State::Failed, Some(1)) if is_search && output.is_empty() => {
            activity.state = Some(State::Completed);
            activity.ending = Some("no match".to_owned());
        }
        (State::Failed, Some(code)) if code != 0 => activity.ending = Some(format!("exit {code}")),
        (State::Completed, None) if item.process_id.is_some() => {
            activity.ending = Some("in the background".to_owned());
        }
        _ => {}
    }
    // For a command that never ran, the output is what the model was told.
    if item.status == State::Declined || item.failure.as_ref().is_some_and(|why| output.starts_with(why)) {
        output = "";
    }
    Activity {
        ending: item.failure.clone().or(activity.ending),
        command: Some(item),
        output: output.into(),
        duration_ms: item.duration_ms,
        ..activity
    }
}

/// A title for a script that only looks at files, such as "Read a.rs, b.rs; list src".
fn summary<'a>(actions: &[CommandAction], cwd: &Path) -> Option<Activity<'a>> {
    let mut activity = Activity { kind: Kind::Read, ..Activity::default() };
    let mut last_verb = None;
    for action in actions {
        let (verb, object) = match action {
            CommandAction::Read { path, .. } if activity.paths.contains(path) => continue,
            CommandAction::Read { path, .. } => {
                activity.paths.push(path.clone());
                ("Read", relative(path, cwd))
            }
            CommandAction::ListFiles { path, .. } => ("List", path.as_deref().unwrap_or(".").to_owned()),
            CommandAction::Search { query, path, .. } => {
                let place = path.as_ref().map_or(String::new(), |path| format!(" in {path}"));
                ("Search", format!("for “{}”{place}", query.as_deref().unwrap_or_default()))
            }
            CommandAction::Unknown { .. } => return None,
        };
        match last_verb.replace(verb) {
            None => {
                activity.verb = verb.to_owned();
                activity.object = object;
            }
            Some(last) if last == verb => activity.object += &format!(", {object}"),
            Some(_) => activity.object += &format!("; {} {object}", verb.to_lowercase()),
        }
    }
    if activity.paths.is_empty() {
        activity.kind = Kind::Search;
    }
    last_verb.map(|_| activity)
}

fn patch<'a>(item: &'a FileChangeItem, cwd: &Path) -> Activity<'a> {
    let mut changes = item.changes.iter().map(|one| change(one, cwd));
    let (verb, mut object) = changes.next().unwrap_or(("Edit", "files".to_owned()));
    for (verb, path) in changes {
        object += &format!(", {} {path}", verb.to_lowercase());
    }
    let mut activity = Activity::new(Kind::Edit, verb, object).in_state(item.status);
    match (&item.failure, item.status) {
        (Some(why), State::Failed) => activity.ending = Some(format!("not applied: {why}")),
        (Some(why), _) => activity.ending = Some(why.clone()),
        (None, State::Failed) => activity.ending = Some("not applied".to_owned()),
        (None, _) => {}
    }
    Activity { changes: &item.changes, ..activity }
}

fn agent_call<'a>(item: &CollabAgentToolCallItem) -> Activity<'a> {
    let (verb, object) = match item.tool {
        CollabAgentTool::SpawnAgent => ("Start", "an agent"),
        CollabAgentTool::SendMessage | CollabAgentTool::FollowupTask => ("Write to", "an agent"),
        CollabAgentTool::Wait => ("Wait for", "agents"),
        CollabAgentTool::InterruptAgent => ("Stop", "an agent"),
        CollabAgentTool::ListAgents => ("List", "the agents"),
    };
    let kind = if item.tool == CollabAgentTool::Wait { Kind::Wait } else { Kind::Agent };
    Activity::new(kind, verb, object).in_state(match item.status {
        CollabAgentToolCallStatus::InProgress => State::InProgress,
        CollabAgentToolCallStatus::Completed | CollabAgentToolCallStatus::Interrupted => State::Completed,
        CollabAgentToolCallStatus::Failed => State::Failed,
    })
}

fn mcp_call(item: &McpToolCallItem) -> Activity<'_> {
    let blocks = item.result.iter().flat_map(|result| &result.content);
    let (texts, attachments): (Vec<_>, Vec<_>) = blocks.partition(|block| block["text"].is_string());
    let mut texts: Vec<_> = texts.iter().filter_map(|block| block["text"].as_str()).collect();
    let error = item.error.as_ref().map(|error| error.message.as_str());
    // MCP items have no status for this.
    let is_declined = error.is_some_and(|error| error.starts_with("The user declined"));
    if texts.is_empty() && !is_declined {
        texts.extend(error);
    }
    let name = format!("{}.{}", item.server, item.tool);
    let call = tool(name, item.status, &item.arguments, &texts);
    let call = if is_declined { call.in_state(State::Declined) } else { call };
    Activity { attachments, duration_ms: item.duration_ms, ..call }
}

fn client_call(item: &DynamicToolCallItem) -> Activity<'_> {
    let texts = item.content_items.iter().flatten().map(|part| match part {
        DynamicToolCallOutputContentItem::InputText { text } => text.as_str(),
        DynamicToolCallOutputContentItem::InputImage { .. } => "[image]",
    });
    let texts: Vec<_> = texts.collect();
    Activity {
        duration_ms: item.duration_ms,
        ..tool(item.tool.clone(), item.status, &item.arguments, &texts)
    }
}

fn tool<'a>(name: String, status: McpToolCallStatus, arguments: &'a Value, texts: &[&str]) -> Activity<'a> {
    let state = match status {
        McpToolCallStatus::InProgress => State::InProgress,
        McpToolCallStatus::Completed => State::Completed,
        McpToolCallStatus::Failed => State::Failed,
    };
    Activity {
        arguments: Some(arguments),
        output: texts.join("\n").into(),
        ..Activity::new(Kind::Other, name, "").in_state(state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_are_one_line_until_they_fail() {
        let read =
            |path: &str| CommandAction::Read { command: "".into(), name: "".into(), path: path.into() };
        let search = CommandAction::Search { command: "".into(), query: Some("x".into()), path: None };
        let mut item = CommandExecutionItem {
            command: "the script".into(),
            command_actions: vec![read("/w/a"), read("/w/a"), read("/etc/b"), search],
            status: State::Completed,
            ..Default::default()
        };
        let activity = command(&item, Path::new("/w"));
        assert_eq!(activity.title(), "Read a, /etc/b; search for “x”");
        assert_eq!(activity.script(), None);

        item.status = State::Failed;
        item.exit_code = Some(1);
        let activity = command(&item, Path::new("/w"));
        assert_eq!((activity.script(), activity.ending.as_deref()), (Some("the script"), Some("exit 1")));
    }

    #[test]
    fn a_search_that_finds_nothing_has_not_failed() {
        let search = CommandAction::Search { command: "".into(), query: Some("x".into()), path: None };
        for (code, state, ending) in [(1, State::Completed, "no match"), (2, State::Failed, "exit 2")] {
            let item = CommandExecutionItem {
                command_actions: vec![search.clone()],
                status: State::Failed,
                exit_code: Some(code),
                ..Default::default()
            };
            let activity = command(&item, Path::new("/w"));
            assert_eq!((activity.state, activity.ending.as_deref()), (Some(state), Some(ending)));
        }
    }
}
