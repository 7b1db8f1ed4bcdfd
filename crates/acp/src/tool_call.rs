//! Items that an editor shows as tool calls.

use agent_client_protocol::v1::schema::{
    ContentBlock, Diff, ToolCall, ToolCallContent, ToolCallLocation, ToolCallStatus, ToolKind,
};
use serde_json::json;
use threadkeep_client::describe;
use threadkeep_client::text::{fenced, printable};
use threadkeep_protocol::{
    CommandAction, CommandExecutionItem, CommandExecutionStatus, FileChangeItem, FileUpdateChange,
    McpToolCallItem, McpToolCallStatus, PatchChangeKind, ThreadItem,
};

/// `None` for an item that is conversation. `finished` serves items with no status of their own.
pub fn describe(item: ThreadItem, finished: bool) -> Option<ToolCall> {
    let status = if finished { ToolCallStatus::Completed } else { ToolCallStatus::InProgress };
    let call = |id: String, title: String, kind| ToolCall::new(id, title).kind(kind).status(status);
    let mut call = match item {
        ThreadItem::CommandExecution(item) => command(item),
        ThreadItem::FileChange(item) => file_change(item),
        ThreadItem::McpToolCall(item) => mcp_call(item),
        ThreadItem::DynamicToolCall(item) => call(item.id, item.tool, ToolKind::Other)
            .status(call_status(item.status))
            .raw_input(item.arguments),
        ThreadItem::WebSearch(item) => {
            call(item.id, format!("Search the web: {}", item.query), ToolKind::Fetch)
        }
        ThreadItem::ImageView(item) => call(item.id, format!("View {}", item.path.display()), ToolKind::Read)
            .locations(vec![ToolCallLocation::new(item.path)]),
        ThreadItem::ContextCompaction(item) => {
            let call = call(item.id, "Compact the conversation".into(), ToolKind::Think);
            if item.failed { call.status(ToolCallStatus::Failed) } else { call }
        }
        ThreadItem::EnteredReviewMode(item) => {
            call(item.id, format!("Review {}", item.review), ToolKind::Think)
        }
        ThreadItem::UserMessage(_)
        | ThreadItem::AgentMessage(_)
        | ThreadItem::Reasoning(_)
        | ThreadItem::ExitedReviewMode(_) => return None,
    };
    call.title = printable(&call.title);
    Some(call)
}

/// Text from a command or a tool, shown as it is and not as Markdown.
pub fn verbatim(text: &str) -> ToolCallContent {
    fenced("", &printable(text)).into()
}

fn command(item: CommandExecutionItem) -> ToolCall {
    let (kind, locations) = match item.command_actions.as_slice() {
        [CommandAction::Read { path, .. }] => {
            (ToolKind::Read, vec![ToolCallLocation::new(item.cwd.join(path))])
        }
        [CommandAction::Search { .. } | CommandAction::ListFiles { .. }] => (ToolKind::Search, vec![]),
        _ => (ToolKind::Execute, vec![]),
    };
    let output = item.aggregated_output.as_deref().filter(|output| !output.is_empty());
    ToolCall::new(item.id, &item.command)
        .kind(kind)
        .status(action_status(item.status))
        .locations(locations)
        .content(output.map(verbatim).into_iter().collect())
        .raw_input(json!({ "command": item.command, "cwd": item.cwd }))
        .raw_output(item.exit_code.map(|code| json!({ "exitCode": code })))
}

fn file_change(item: FileChangeItem) -> ToolCall {
    let title = |change: &FileUpdateChange| {
        let mut title = describe::change(change);
        // It starts with an English verb.
        title[..1].make_ascii_uppercase();
        title
    };
    let titles: Vec<_> = item.changes.iter().map(title).collect();
    let title = if titles.is_empty() { "Edit files".to_owned() } else { titles.join(", ") };
    let mut call = ToolCall::new(item.id, title).kind(ToolKind::Edit).status(action_status(item.status));
    for (line, diff) in item.changes.into_iter().flat_map(diffs) {
        call.locations.push(ToolCallLocation::new(&diff.path).line(line));
        call.content.push(diff.into());
    }
    call
}

/// The old and new text of each hunk, and the line where it starts. The file itself is not read: by
/// the time a session is loaded it has moved on.
fn diffs(change: FileUpdateChange) -> Vec<(Option<u32>, Diff)> {
    let path = match change.kind {
        PatchChangeKind::Add => return vec![(None, Diff::new(change.path, change.diff))],
        PatchChangeKind::Delete => return vec![(None, Diff::new(change.path, "").old_text(change.diff))],
        PatchChangeKind::Update { move_path } => move_path.unwrap_or(change.path),
    };
    let lines: Vec<_> = change.diff.split_inclusive('\n').collect();
    let hunks = lines.chunk_by(|_, line| !line.starts_with("@@")).filter(|hunk| hunk[0].starts_with("@@"));
    let side = |hunk: &[&str], sign: char| {
        let mut text = String::new();
        for (index, line) in hunk.iter().enumerate() {
            let unterminated = hunk.get(index + 1).is_some_and(|next| next.starts_with('\\'));
            let line = line.strip_prefix([' ', sign]).unwrap_or_default();
            text += if unterminated { line.strip_suffix('\n').unwrap_or(line) } else { line };
        }
        text
    };
    let start = |header: &str| header.split_once('+')?.1.split([',', ' ']).next()?.parse().ok();
    hunks.map(|hunk| (start(hunk[0]), Diff::new(&path, side(hunk, '+')).old_text(side(hunk, '-')))).collect()
}

fn mcp_call(item: McpToolCallItem) -> ToolCall {
    // ACP's content blocks are MCP's.
    let blocks = item.result.into_iter().flat_map(|result| result.content);
    let content = blocks.filter_map(|block| match serde_json::from_value(block).ok()? {
        ContentBlock::Text(text) => Some(verbatim(&text.text)),
        block => Some(block.into()),
    });
    ToolCall::new(item.id, format!("{}: {}", item.server, item.tool))
        .status(call_status(item.status))
        .content(content.chain(item.error.map(|error| verbatim(&error.message))).collect())
        .raw_input(item.arguments)
}

fn action_status(status: CommandExecutionStatus) -> ToolCallStatus {
    match status {
        CommandExecutionStatus::InProgress => ToolCallStatus::InProgress,
        CommandExecutionStatus::Completed => ToolCallStatus::Completed,
        CommandExecutionStatus::Failed | CommandExecutionStatus::Declined => ToolCallStatus::Failed,
    }
}

fn call_status(status: McpToolCallStatus) -> ToolCallStatus {
    match status {
        McpToolCallStatus::InProgress => ToolCallStatus::InProgress,
        McpToolCallStatus::Completed => ToolCallStatus::Completed,
        McpToolCallStatus::Failed => ToolCallStatus::Failed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hunk_becomes_old_and_new_text() {
        let diff = "@@ -1,2 +1,2 @@\n a\r\n-b\r\n+@@\r\n@@ -9 +10 @@\n-y\n\\ No newline at end of file\n+z\n\n\nMoved to: /new";
        let kind = PatchChangeKind::Update { move_path: Some("/new".into()) };
        let expected = [
            (Some(1), Diff::new("/new", "a\r\n@@\r\n").old_text("a\r\nb\r\n")),
            (Some(10), Diff::new("/new", "z\n").old_text("y")),
        ];
        assert_eq!(diffs(FileUpdateChange { path: "/old".into(), kind, diff: diff.into() }), expected);
    }
}
