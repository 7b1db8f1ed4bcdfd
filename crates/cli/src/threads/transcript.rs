//! A thread as Markdown.

use threadkeep_client::describe::{change, input, outcome, title};
use threadkeep_client::text::{code, fenced, one_line};
use threadkeep_protocol::{PatchChangeKind, Thread, ThreadItem, Turn, TurnStatus};

use crate::output::local_time;

/// How much of a thread a transcript shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Messages, and a line for each action.
    Brief,
    /// Also reasoning, whole commands, their output and diffs.
    Full,
}

pub fn markdown(thread: &Thread, detail: Detail) -> String {
    let mut blocks = vec![
        format!("# {}", title(thread)),
        format!(
            "- Thread: {}\n- Directory: {}\n- Model: {} ({})\n- Started: {}",
            thread.id,
            code(&thread.cwd.to_string_lossy()),
            thread.model.as_deref().unwrap_or("unknown"),
            thread.model_provider,
            local_time(thread.created_at),
        ),
    ];
    for turn in &thread.turns {
        let mut speaker = "";
        for item in &turn.items {
            let next = if matches!(item, ThreadItem::UserMessage(_)) { "## User" } else { "## Agent" };
            if std::mem::replace(&mut speaker, next) != next {
                blocks.push(next.to_owned());
            }
            blocks.extend(item_blocks(item, detail));
        }
        blocks.extend(ending(turn));
    }
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n")
}

fn item_blocks(item: &ThreadItem, detail: Detail) -> Vec<String> {
    let mut blocks = Vec::new();
    let mut details = Vec::new();
    match item {
        ThreadItem::UserMessage(message) => blocks.extend(message.content.iter().map(input)),
        ThreadItem::AgentMessage(message) => blocks.push(message.text.trim_end().to_owned()),
        ThreadItem::Reasoning(reasoning) => {
            let quote = |text: &String| format!("> {}", text.trim().replace('\n', "\n> "));
            details.extend(reasoning.summary.iter().chain(&reasoning.content).map(quote));
        }
        ThreadItem::CommandExecution(run) => {
            let exit = run.exit_code.filter(|code| *code != 0).map(|code| format!(" (exit {code})"));
            let outcome = exit.unwrap_or_else(|| outcome(run.status).to_owned());
            blocks.push(format!("Command: {}{outcome}", code(&one_line(&run.command, 100))));
            let output = run.aggregated_output.as_deref().unwrap_or_default();
            details.push(fenced("console", &format!("$ {}\n{output}", run.command)));
        }
        ThreadItem::FileChange(patch) => {
            let changes: Vec<_> = patch.changes.iter().map(|one| code(&change(one))).collect();
            blocks.push(format!("Patch: {}{}", changes.join(", "), outcome(patch.status)));
            details.extend(patch.changes.iter().map(|change| {
                fenced(
                    if matches!(change.kind, PatchChangeKind::Update { .. }) { "diff" } else { "" },
                    &change.diff,
                )
            }));
        }
        ThreadItem::McpToolCall(call) => {
            let failure = call.error.as_ref().map_or(String::new(), |error| format!(" ({})", error.message));
            blocks.push(format!("Tool: {}{failure}", code(&format!("{}.{}", call.server, call.tool))));
            let exchange = serde_json::json!({ "arguments": call.arguments, "result": call.result });
            details.push(fenced("json", &format!("{exchange:#}")));
        }
        ThreadItem::DynamicToolCall(call) => {
            blocks.push(format!("Tool: {}", code(&call.tool)));
            let exchange = serde_json::json!({ "arguments": call.arguments, "result": call.content_items });
            details.push(fenced("json", &format!("{exchange:#}")));
        }
        ThreadItem::WebSearch(search) => blocks.push(format!("Web search: {}", code(&search.query))),
        ThreadItem::ImageView(image) => {
            blocks.push(format!("Viewed {}", code(&image.path.to_string_lossy())))
        }
        ThreadItem::ContextCompaction(item) if item.failed => {
            blocks.push("*A compaction failed.*".to_owned())
        }
        ThreadItem::ContextCompaction(_) => blocks.push("*The context was compacted.*".to_owned()),
        ThreadItem::EnteredReviewMode(review) => blocks.push(format!("Review: {}", review.review)),
        ThreadItem::ExitedReviewMode(review) => details.push(review.review.clone()),
    }
    if detail == Detail::Full {
        blocks.extend(details);
    }
    blocks
}

fn ending(turn: &Turn) -> Option<String> {
    let state = match turn.status {
        TurnStatus::Completed => return None,
        TurnStatus::InProgress => "is running",
        TurnStatus::Interrupted => "was interrupted",
        TurnStatus::Failed => "failed",
    };
    let reason = turn.error.as_ref().map_or(String::new(), |error| format!(" {}", error.message));
    Some(format!("*The turn {state}.*{reason}"))
}

#[cfg(test)]
mod tests {
    use threadkeep_protocol::{CommandExecutionItem, CommandExecutionStatus};

    use super::*;

    #[test]
    fn backticks_in_a_command_or_its_output_stay_inside_the_code() {
        let item = ThreadItem::CommandExecution(CommandExecutionItem {
            command: "cat `ls`".to_owned(),
            aggregated_output: Some("```\n# not a heading\n".into()),
            status: CommandExecutionStatus::Failed,
            exit_code: Some(2),
            ..Default::default()
        });
        let line = "Command: `` cat `ls` `` (exit 2)";
        assert_eq!(item_blocks(&item, Detail::Brief), [line]);
        assert_eq!(
            item_blocks(&item, Detail::Full),
            [line, "````console\n$ cat `ls`\n```\n# not a heading\n````"]
        );
    }
}
