//! A thread as Markdown.

use std::path::Path;

use threadkeep_client::colours::without_colours;
use threadkeep_client::describe::{input, title};
use threadkeep_client::item::{Activity, Description, describe};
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
            blocks.extend(item_blocks(item, &thread.cwd, detail));
        }
        blocks.extend(ending(turn));
    }
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n")
}

fn item_blocks(item: &ThreadItem, cwd: &Path, detail: Detail) -> Vec<String> {
    match describe(item, cwd) {
        Description::User(message) => message.content.iter().map(input).collect(),
        Description::Answer(text) => vec![text.trim_end().to_owned()],
        Description::Thought(reasoning) if detail == Detail::Full => {
            let quote = |text: &String| format!("> {}", text.trim().replace('\n', "\n> "));
            reasoning.summary.iter().chain(&reasoning.content).map(quote).collect()
        }
        Description::Activity(activity) => {
            let ending = activity.ending.as_ref().map_or(String::new(), |ending| format!(" ({ending})"));
            let mut blocks = vec![match activity.command {
                Some(run) => format!("Command: {}{ending}", code(&one_line(&run.command, 100))),
                None => format!("{}{ending}", code(&one_line(&activity.title(), 1000))),
            }];
            if detail == Detail::Full {
                blocks.extend(details(&activity));
            }
            blocks
        }
        Description::Thought(_) | Description::Nothing => Vec::new(),
    }
}

fn details(activity: &Activity) -> Vec<String> {
    if let Some(run) = activity.command {
        return vec![fenced("console", &format!("$ {}\n{}", run.command, without_colours(&activity.output)))];
    }
    let mut blocks = Vec::new();
    for value in activity.arguments.iter().chain(&activity.attachments) {
        blocks.push(fenced("json", &format!("{value:#}")));
    }
    for change in activity.changes {
        let is_update = matches!(change.kind, PatchChangeKind::Update { .. });
        blocks.push(fenced(if is_update { "diff" } else { "" }, &change.diff));
    }
    if !activity.output.is_empty() {
        blocks.push(fenced("", &activity.output));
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
        assert_eq!(item_blocks(&item, Path::new("/"), Detail::Brief), [line]);
        assert_eq!(
            item_blocks(&item, Path::new("/"), Detail::Full),
            [line, "````console\n$ cat `ls`\n```\n# not a heading\n````"]
        );
    }
}
