//! Items that an editor shows as tool calls.

use agent_client_protocol::v1::schema::{
    ContentBlock, Diff, ToolCall, ToolCallContent, ToolCallLocation, ToolCallStatus, ToolKind,
};
use serde_json::json;
use threadkeep_client::item::{Activity, Kind, State};
use threadkeep_client::text::{fenced, printable};
use threadkeep_protocol::{FileUpdateChange, PatchChangeKind};

/// `finished` serves activities with no status of their own.
pub fn tool_call(id: &str, activity: &Activity, finished: bool) -> ToolCall {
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
        Kind::Other => ToolKind::Other,
    };
    let mut call = ToolCall::new(id.to_owned(), printable(&activity.title())).kind(kind).status(status);
    call.locations.extend(activity.paths.iter().map(ToolCallLocation::new));
    call.raw_input = activity.arguments.cloned();
    if let Some(command) = activity.command {
        call.raw_input = Some(json!({ "command": command.command, "cwd": command.cwd }));
        call.raw_output = command.exit_code.map(|code| json!({ "exitCode": code }));
    }
    for (line, diff) in activity.changes.iter().cloned().flat_map(diffs) {
        call.locations.push(ToolCallLocation::new(&diff.path).line(line));
        call.content.push(diff.into());
    }
    if !activity.output.is_empty() {
        call.content.push(verbatim(&activity.output));
    }
    // ACP's content blocks are MCP's.
    let blocks =
        activity.attachments.iter().map(|&block| serde_json::from_value::<ContentBlock>(block.clone()));
    call.content.extend(blocks.flatten().map(ToolCallContent::from));
    call
}

/// Text from a command or a tool, shown as it is and not as Markdown.
pub fn verbatim(text: &str) -> ToolCallContent {
    fenced("", &printable(text)).into()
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
