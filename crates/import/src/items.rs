//! What Codex's user saw, as our items.

use std::path::PathBuf;

use serde_json::Value;
use threadkeep_agent::conversation::{Part, PromptItem};
use threadkeep_protocol::{
    AgentMessageItem, CommandAction, CommandExecutionItem, CommandExecutionSource, CommandExecutionStatus,
    FileChangeItem, FileUpdateChange, ImageViewItem, McpToolCallError, McpToolCallItem, McpToolCallResult,
    McpToolCallStatus, PatchChangeKind, ReasoningItem, ThreadItem, UserInput, UserMessageItem, WebSearchItem,
};

use crate::{list, text};

/// What comes before the exit code in a command's result, in one version of Codex or another.
const BEFORE_EXIT_CODE: [&str; 3] = ["Process exited with code ", "Exit code: ", "\"exit_code\":"];

/// From a file in `paginated` mode.
pub(crate) fn from_item(id: String, item: &Value) -> Option<ThreadItem> {
    let texts = |value: &Value| list(value).iter().map(text).collect();
    Some(match item["type"].as_str()? {
        "UserMessage" => user_message(id, list(&item["content"]).iter().filter_map(user_input).collect()),
        "AgentMessage" => agent_message(
            id,
            list(&item["content"]).iter().map(|part| text(&part["text"])).collect(),
            &item["phase"],
        ),
        "Plan" => agent_message(id, text(&item["text"]), &Value::Null),
        "Reasoning" => reasoning(id, texts(&item["summary_text"]), texts(&item["raw_content"]))?,
        "CommandExecution" => ThreadItem::CommandExecution(CommandExecutionItem {
            source: match item["source"].as_str() {
                Some("user_shell") => CommandExecutionSource::UserShell,
                _ => CommandExecutionSource::Agent,
            },
            status: status(item),
            exit_code: item["exit_code"].as_i64().and_then(|code| code.try_into().ok()),
            duration_ms: milliseconds(&item["duration"]),
            ..command(id, script(&item["command"]), path(&item["cwd"]), text(&item["aggregated_output"]))
        }),
        "FileChange" => file_change(id, item),
        "McpToolCall" => mcp_call(id, item, &item["result"], &item["error"]["message"]),
        "WebSearch" => web_search(id, item),
        "ImageView" => ThreadItem::ImageView(ImageViewItem { id, path: path(&item["path"]) }),
        _ => return None,
    })
}

/// From a file in `legacy` mode.
pub(crate) fn from_event(id: String, event: &Value) -> Option<ThreadItem> {
    Some(match event["type"].as_str()? {
        // The earliest files tell of Codex's context in this way too.
        "user_message" if event["kind"].as_str().is_none_or(|kind| kind == "plain") => {
            let mut content = vec![UserInput::text(text(&event["message"]))];
            content.extend(list(&event["images"]).iter().map(|url| UserInput::Image { url: text(url) }));
            content.extend(
                list(&event["local_images"]).iter().map(|file| UserInput::LocalImage { path: path(file) }),
            );
            user_message(id, content)
        }
        "agent_message" => agent_message(id, text(&event["message"]), &event["phase"]),
        "agent_reasoning" => reasoning(id, vec![text(&event["text"])], Vec::new())?,
        "agent_reasoning_raw_content" => reasoning(id, Vec::new(), vec![text(&event["text"])])?,
        "patch_apply_end" => file_change(id, event),
        "mcp_tool_call_end" => {
            mcp_call(id, &event["invocation"], &event["result"]["Ok"], &event["result"]["Err"])
        }
        "web_search_end" => web_search(id, event),
        _ => return None,
    })
}

/// A command of a `legacy` file, which is only in the model's input.
pub(crate) fn from_call(id: String, script: String, cwd: PathBuf, result: &PromptItem) -> ThreadItem {
    let whole: String = result.parts().iter().filter_map(Part::as_text).collect();
    let (header, output) = whole.split_once("\nOutput:\n").unwrap_or((&whole, &whole));
    let exit_code = BEFORE_EXIT_CODE.iter().find_map(|lead| {
        let (_, rest) = header.rsplit_once(lead)?;
        rest.split(|c: char| !c.is_ascii_digit() && c != '-').next()?.parse::<i32>().ok()
    });
    let status = match exit_code {
        Some(0) | None => CommandExecutionStatus::Completed,
        Some(_) => CommandExecutionStatus::Failed,
    };
    ThreadItem::CommandExecution(CommandExecutionItem {
        status,
        exit_code,
        ..command(id, script, cwd, output.to_owned())
    })
}

/// The script of a text, or of a list of words that may hand one to a shell.
pub(crate) fn script(command: &Value) -> String {
    let words: Vec<_> = list(command).iter().filter_map(Value::as_str).collect();
    match words[..] {
        [] => text(command),
        [shell, "-c" | "-lc", script] if shell.ends_with("sh") => script.to_owned(),
        _ => shlex::try_join(words.iter().copied()).unwrap_or_else(|_| words.join(" ")),
    }
}

fn command(id: String, script: String, cwd: PathBuf, output: String) -> CommandExecutionItem {
    CommandExecutionItem {
        id,
        command_actions: vec![CommandAction::Unknown { command: script.clone() }],
        command: script,
        cwd,
        aggregated_output: Some(output.into()),
        ..Default::default()
    }
}

fn user_message(id: String, content: Vec<UserInput>) -> ThreadItem {
    ThreadItem::UserMessage(UserMessageItem { id, client_id: None, content })
}

fn user_input(part: &Value) -> Option<UserInput> {
    let (name, path) = (text(&part["name"]), path(&part["path"]));
    Some(match part["type"].as_str()? {
        "text" => UserInput::text(text(&part["text"])),
        "image" => UserInput::Image { url: part["image_url"].as_str()?.to_owned() },
        "local_image" => UserInput::LocalImage { path },
        "skill" => UserInput::Skill { name, path },
        "mention" => UserInput::Mention { name, path },
        _ => return None,
    })
}

fn agent_message(id: String, text: String, phase: &Value) -> ThreadItem {
    ThreadItem::AgentMessage(AgentMessageItem { id, text, phase: serde_json::from_value(phase.clone()).ok() })
}

fn reasoning(id: String, summary: Vec<String>, content: Vec<String>) -> Option<ThreadItem> {
    let has_text = summary.iter().chain(&content).any(|text| !text.is_empty());
    has_text.then_some(ThreadItem::Reasoning(ReasoningItem { id, summary, content }))
}

fn file_change(id: String, item: &Value) -> ThreadItem {
    let read = |(file, change): (&String, &Value)| {
        let (kind, diff) = match change["type"].as_str() {
            Some("add") => (PatchChangeKind::Add, &change["content"]),
            Some("delete") => (PatchChangeKind::Delete, &change["content"]),
            _ => {
                let move_path = change["move_path"].as_str().map(Into::into);
                (PatchChangeKind::Update { move_path }, &change["unified_diff"])
            }
        };
        FileUpdateChange { path: file.into(), kind, diff: text(diff) }
    };
    let changes = item["changes"].as_object().into_iter().flatten().map(read).collect();
    ThreadItem::FileChange(FileChangeItem { id, changes, status: status(item), ..Default::default() })
}

fn mcp_call(id: String, call: &Value, result: &Value, error: &Value) -> ThreadItem {
    let has_failed = result.is_null() || result["isError"] == true;
    ThreadItem::McpToolCall(McpToolCallItem {
        id,
        server: text(&call["server"]),
        tool: text(&call["tool"]),
        arguments: call["arguments"].clone(),
        status: if has_failed { McpToolCallStatus::Failed } else { McpToolCallStatus::Completed },
        result: result.is_object().then(|| McpToolCallResult {
            content: list(&result["content"]).to_vec(),
            structured_content: result.get("structuredContent").cloned(),
        }),
        error: error.is_string().then(|| McpToolCallError { message: text(error) }),
        duration_ms: milliseconds(&call["duration"]),
    })
}

fn web_search(id: String, item: &Value) -> ThreadItem {
    ThreadItem::WebSearch(WebSearchItem { id, query: text(&item["query"]), action: None })
}

fn status(item: &Value) -> CommandExecutionStatus {
    match item["status"].as_str() {
        Some("declined") => CommandExecutionStatus::Declined,
        Some("failed") => CommandExecutionStatus::Failed,
        _ if item["success"] == false => CommandExecutionStatus::Failed,
        _ => CommandExecutionStatus::Completed,
    }
}

/// From a path or a `file:` URL.
fn path(value: &Value) -> PathBuf {
    let text = text(value);
    url::Url::parse(&text).ok().and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| text.into())
}

fn milliseconds(duration: &Value) -> Option<i64> {
    duration["secs"].as_i64()?.checked_mul(1000)?.checked_add(duration["nanos"].as_i64()? / 1_000_000)
}
