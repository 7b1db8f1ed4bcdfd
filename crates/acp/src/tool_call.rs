//! Items that an editor shows as tool calls.

use std::path::Path;

use agent_client_protocol::v1::schema::{
    ContentBlock, Terminal, ToolCall, ToolCallContent, ToolCallLocation, ToolCallStatus, ToolKind,
};
use serde_json::json;
use threadkeep_client::colours::without_colours;
use threadkeep_client::item::{Activity, Kind, State};
use threadkeep_client::text::{escaped, fenced, printable};

use crate::editor::Features;
use crate::{diffs, meta};

/// `finished` serves activities with no status of their own.
pub fn tool_call(id: &str, activity: &Activity, finished: bool, cwd: &Path, features: Features) -> ToolCall {
    let status = match activity.state {
        Some(State::InProgress) => ToolCallStatus::InProgress,
        Some(State::Failed | State::Declined) => ToolCallStatus::Failed,
        None if !finished => ToolCallStatus::InProgress,
        Some(State::Completed) | None => ToolCallStatus::Completed,
    };
    let kind = match activity.kind {
        Kind::Execute => ToolKind::Execute,
        Kind::Read => ToolKind::Read,
        Kind::Search => ToolKind::Search,
        Kind::Edit => ToolKind::Edit,
        Kind::Fetch => ToolKind::Fetch,
        Kind::Think => ToolKind::Think,
        Kind::Agent | Kind::Wait | Kind::Other => ToolKind::Other,
    };
    let mut call = ToolCall::new(id.to_owned(), printable(&activity.title())).kind(kind).status(status);
    call.locations.extend(activity.paths.iter().map(ToolCallLocation::new));
    call.raw_input = activity.arguments.cloned();
    if let Some(command) = activity.command {
        call.raw_input = Some(json!({ "command": command.command, "cwd": command.cwd }));
        call.raw_output = command.exit_code.map(|code| json!({ "exitCode": code }));
    }
    if let Some(command) = activity.command.filter(|_| is_in_terminal(activity, features)) {
        call.content.push(ToolCallContent::Terminal(Terminal::new(id.to_owned())));
        return call.meta(meta("terminal_info", json!({ "terminal_id": id, "cwd": command.cwd })));
    }
    diffs::add_each(&mut call, activity.changes, cwd);
    if !activity.output.is_empty() {
        call.content.push(verbatim(&activity.output));
    }
    call.content
        .extend(activity.ending.iter().map(|ending| printable(&format!("*{}*", escaped(ending))).into()));
    // ACP's content blocks are MCP's.
    let blocks =
        activity.attachments.iter().map(|&block| serde_json::from_value::<ContentBlock>(block.clone()));
    call.content.extend(blocks.flatten().map(ToolCallContent::from));
    call
}

/// Whether its output goes to one of the editor's terminals, which only displays it.
pub fn is_in_terminal(activity: &Activity, features: Features) -> bool {
    features.shows_terminals && activity.kind == Kind::Execute
}

/// Text from a command or a tool, shown as it is and not as Markdown.
pub fn verbatim(text: &str) -> ToolCallContent {
    fenced("", &without_colours(text)).into()
}
