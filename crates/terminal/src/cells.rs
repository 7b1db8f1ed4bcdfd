//! What each item looks like, finished and under way.

use std::path::Path;

use serde_json::Value;
use threadkeep_client::describe;
use threadkeep_protocol::{
    CommandExecutionItem, CommandExecutionSource, CommandExecutionStatus, DynamicToolCallOutputContentItem,
    FileChangeItem, McpToolCallItem, McpToolCallStatus, ReasoningItem, ThreadItem, TurnPlanStep,
    TurnPlanStepStatus,
};

use crate::line::{
    BOLD, Breaks, CYAN, DIM, GREEN, ITALIC, Line, PLAIN, RED, Style, YELLOW, block, last_rows,
};
use crate::{diff, markdown};

/// How many lines of each kind of text are shown. `threadkeep threads export` has the rest.
const MESSAGE_LINES: usize = 40;
const COMMAND_LINES: usize = 12;
const OUTPUT_LINES: usize = 10;
const USERS_OUTPUT_LINES: usize = 200;
const DIFF_LINES: usize = 60;
const LIVE_ROWS: usize = 5;
const LIVE_THOUGHT_BYTES: usize = 4000;
/// This is more than a row of any terminal holds.
const LONGEST_OUTPUT_LINE: usize = 1000;

/// Where items are shown.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub cwd: &'a Path,
    pub columns: usize,
}

/// An item: what it is about, and what came of it.
pub struct Cell {
    pub subject: Vec<Line>,
    pub outcome: Vec<Line>,
}

pub fn finished(item: &ThreadItem, place: Place) -> Cell {
    let subject = match item {
        ThreadItem::UserMessage(item) => {
            elide(block("› ", BOLD | CYAN, &describe::message(&item.content), BOLD), MESSAGE_LINES)
        }
        ThreadItem::AgentMessage(item) => markdown::render(&item.text, place.columns),
        ThreadItem::Reasoning(item) => thought(&item.summary.join("\n\n"), place),
        ThreadItem::CommandExecution(item) => return finished_command(item, place),
        ThreadItem::FileChange(item) => {
            let outcome = match item.status {
                CommandExecutionStatus::Completed => Vec::new(),
                CommandExecutionStatus::Declined => vec![ending("declined", YELLOW)],
                _ => vec![ending("not applied", RED)],
            };
            return Cell {
                subject: changes(item, place, if outcome.is_empty() { DIFF_LINES } else { 0 }),
                outcome,
            };
        }
        ThreadItem::McpToolCall(item) => {
            let blocks = item.result.iter().flat_map(|result| &result.content);
            let texts = blocks.filter_map(|block| block["text"].as_str().or(block["type"].as_str()));
            let texts = texts.chain(item.error.iter().map(|error| error.message.as_str()));
            return tool(&mcp_name(item), &item.arguments, texts, item.status, place);
        }
        ThreadItem::DynamicToolCall(item) => {
            let texts = item.content_items.iter().flatten().map(|part| match part {
                DynamicToolCallOutputContentItem::InputText { text } => text.as_str(),
                DynamicToolCallOutputContentItem::InputImage { .. } => "image",
            });
            return tool(&item.tool, &item.arguments, texts, item.status, place);
        }
        ThreadItem::WebSearch(item) => titled("Search the web ", &item.query),
        ThreadItem::ImageView(item) => titled("View ", &item.path.display().to_string()),
        ThreadItem::ContextCompaction(item) if item.failed => titled("Could not compact ", "the history"),
        ThreadItem::ContextCompaction(_) => titled("Compacted ", "the history"),
        ThreadItem::EnteredReviewMode(item) => titled("Review ", &item.review),
        // The findings repeat the last answer.
        ThreadItem::ExitedReviewMode(_) => Vec::new(),
    };
    Cell { subject, outcome: Vec::new() }
}

pub fn under_way(item: &ThreadItem, place: Place) -> Cell {
    let subject = match item {
        ThreadItem::Reasoning(ReasoningItem { summary, content, .. }) => {
            let text = summary.last().or(content.last()).map_or("", String::as_str);
            let recent = &text[text.floor_char_boundary(text.len().saturating_sub(LIVE_THOUGHT_BYTES))..];
            last_rows(&thought(recent, place), place.columns, LIVE_ROWS)
        }
        ThreadItem::CommandExecution(item) => {
            let outcome = output(item.aggregated_output.as_deref().unwrap_or_default(), 0, LIVE_ROWS, place);
            return Cell { subject: elide(command(&item.command, YELLOW), LIVE_ROWS), outcome };
        }
        ThreadItem::FileChange(item) => changes(item, place, 0),
        ThreadItem::ContextCompaction(_) => titled("Compacting ", "the history"),
        _ => finished(item, place).subject,
    };
    Cell { subject, outcome: Vec::new() }
}

fn titled(verb: &str, what: &str) -> Vec<Line> {
    vec![Line::new(verb, BOLD).and(what, PLAIN).marked("• ", DIM)]
}

fn thought(text: &str, place: Place) -> Vec<Line> {
    markdown::render(text, place.columns).into_iter().map(|line| line.styled(DIM | ITALIC)).collect()
}

pub fn command(script: &str, mark: Style) -> Vec<Line> {
    block("$ ", BOLD | mark, script, PLAIN)
}

fn finished_command(item: &CommandExecutionItem, place: Place) -> Cell {
    let max_rows =
        if item.source == CommandExecutionSource::UserShell { USERS_OUTPUT_LINES } else { OUTPUT_LINES };
    let mut outcome = output(
        item.aggregated_output.as_deref().unwrap_or_default(),
        max_rows / 3,
        max_rows - max_rows / 3,
        place,
    );
    let took = item.duration_ms.filter(|ms| *ms >= 1000).map(duration);
    let (style, verdict) = match (item.status, item.exit_code) {
        (CommandExecutionStatus::Declined, _) => (YELLOW, Some("declined".to_owned())),
        (_, Some(code)) if code != 0 => (RED, Some(format!("exit {code}"))),
        (CommandExecutionStatus::Completed, None) if item.process_id.is_some() => {
            (DIM, Some("in the background".to_owned()))
        }
        (CommandExecutionStatus::Completed, _) => (DIM, None),
        _ => (RED, Some("did not finish".to_owned())),
    };
    let words: Vec<_> = verdict.into_iter().chain(took).collect();
    if !words.is_empty() {
        outcome.push(ending(&words.join(" · "), style));
    }
    let mark = if style == DIM { GREEN } else { style };
    Cell { subject: elide(command(&item.command, mark), COMMAND_LINES), outcome }
}

pub fn ending(text: &str, style: Style) -> Line {
    Line::new(text, style).marked("  └ ", DIM)
}

/// The first and last lines of some output, each cut to a row. A progress bar's redraws count as lines.
fn output(text: &str, head: usize, tail: usize, place: Place) -> Vec<Line> {
    let lines =
        || text.trim_matches(['\n', '\r']).lines().flat_map(|line| line.trim_matches('\r').split('\r'));
    let row = |line: &str| {
        let line = &line[..line.floor_char_boundary(LONGEST_OUTPUT_LINE)];
        Line::new(line, DIM).marked("  │ ", DIM).clip(place.columns)
    };
    let count = lines().count();
    let hidden = match count.saturating_sub(head + tail) {
        1 if head > 0 => 0,
        hidden => hidden,
    };
    // No count, because the daemon may already have left some out.
    let gap = (hidden > 0 && head > 0).then(|| Line::new("  ┆ …", DIM));
    lines().take(head).map(row).chain(gap).chain(lines().skip(head + hidden).map(row)).collect()
}

/// Each file's name, and at most `max_rows` lines of its diff.
pub fn changes(item: &FileChangeItem, place: Place, max_rows: usize) -> Vec<Line> {
    let file = |change| {
        let (title, lines) = diff::change(change, place.cwd);
        std::iter::once(title.marked("• ", DIM)).chain(if max_rows == 0 {
            Vec::new()
        } else {
            elide(lines, max_rows)
        })
    };
    item.changes.iter().flat_map(file).collect()
}

fn mcp_name(item: &McpToolCallItem) -> String {
    format!("{}.{}", item.server, item.tool)
}

fn call(name: &str, arguments: &Value) -> Line {
    Line::new(name, BOLD).and(&format!(" {arguments}"), PLAIN).breaking(Breaks::Anywhere).marked("• ", DIM)
}

/// With all of its arguments.
pub fn mcp_call(item: &McpToolCallItem) -> Line {
    call(&mcp_name(item), &item.arguments)
}

fn tool<'a>(
    name: &str,
    arguments: &Value,
    texts: impl Iterator<Item = &'a str>,
    status: McpToolCallStatus,
    place: Place,
) -> Cell {
    let mut outcome =
        output(&texts.collect::<Vec<_>>().join("\n"), OUTPUT_LINES / 2, OUTPUT_LINES / 2, place);
    if status == McpToolCallStatus::Failed {
        outcome.push(ending("failed", RED));
    }
    Cell { subject: vec![call(name, arguments).clip(place.columns)], outcome }
}

pub fn plan(steps: &[TurnPlanStep]) -> Vec<Line> {
    let step = |step: &TurnPlanStep| {
        let (marker, mark, style) = match step.status {
            TurnPlanStepStatus::Completed => ("  ✓ ", GREEN, DIM),
            TurnPlanStepStatus::InProgress => ("  ▸ ", CYAN, BOLD),
            TurnPlanStepStatus::Pending => ("  ○ ", DIM, PLAIN),
        };
        Line::new(&step.step, style).marked(marker, mark)
    };
    let title = (!steps.is_empty()).then(|| Line::new("Plan", BOLD).marked("• ", DIM));
    title.into_iter().chain(steps.iter().map(step)).collect()
}

pub fn note(text: &str) -> Vec<Line> {
    block("· ", DIM, text, DIM)
}

pub fn warning(text: &str) -> Vec<Line> {
    block("! ", BOLD | YELLOW, text, YELLOW)
}

pub fn error(text: &str) -> Vec<Line> {
    block("✗ ", BOLD | RED, text, RED)
}

fn elide(mut lines: Vec<Line>, max_rows: usize) -> Vec<Line> {
    if lines.len().saturating_sub(max_rows) > 1 {
        let hidden = lines.len() - max_rows;
        lines.truncate(max_rows);
        lines.push(Line::new(&format!("  ┆ {hidden} more lines"), DIM | ITALIC));
    }
    lines
}

pub fn duration(ms: i64) -> String {
    match ms.max(0) / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::line::plain;

    #[test]
    fn long_output_keeps_its_start_and_its_end() {
        let output: String = (1..=100).map(|number| format!("{number}\n")).collect();
        let item = ThreadItem::CommandExecution(CommandExecutionItem {
            command: "make".into(),
            status: CommandExecutionStatus::Failed,
            aggregated_output: Some((output + "50%\r100%\r\n\x1b[31ma long last line\n").into()),
            exit_code: Some(2),
            duration_ms: Some(61_000),
            ..CommandExecutionItem::default()
        });
        let place = Place { cwd: Path::new("/"), columns: 20 };
        let end = "  │ 99\n  │ 100\n  │ 50%\n  │ 100%\n  │ ^[[31ma long la…";
        assert_eq!(plain(&under_way(&item, place).outcome), end);
        assert_eq!(
            plain(&finished(&item, place).outcome),
            format!("  │ 1\n  │ 2\n  │ 3\n  ┆ …\n  │ 97\n  │ 98\n{end}\n  └ exit 2 · 1m 01s")
        );
    }
}
