//! What each item looks like, finished and under way.

use std::path::Path;

use threadkeep_client::describe;
use threadkeep_client::item::{self, Activity, Description, State};
use threadkeep_protocol::{
    CommandExecutionSource, FileUpdateChange, ReasoningItem, ThreadItem, TurnPlanStep, TurnPlanStepStatus,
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
    let subject = match item::describe(item, place.cwd) {
        Description::User(item) => {
            elide(block("› ", BOLD | CYAN, &describe::message(&item.content), BOLD), MESSAGE_LINES)
        }
        Description::Answer(text) => markdown::render(text, place.columns),
        Description::Thought(item) => thought(&item.summary.join("\n\n"), place),
        Description::Activity(activity) => return finished_activity(&activity, place),
        Description::Nothing => Vec::new(),
    };
    Cell { subject, outcome: Vec::new() }
}

pub fn under_way(item: &ThreadItem, place: Place) -> Cell {
    let subject = match item::describe(item, place.cwd) {
        Description::Thought(ReasoningItem { summary, content, .. }) => {
            let text = summary.last().or(content.last()).map_or("", String::as_str);
            let recent = &text[text.floor_char_boundary(text.len().saturating_sub(LIVE_THOUGHT_BYTES))..];
            last_rows(&thought(recent, place), place.columns, LIVE_ROWS)
        }
        Description::Activity(activity) => {
            let text = if activity.is_brief() { "" } else { &activity.output };
            let outcome = output(text, 0, LIVE_ROWS, place);
            return Cell { subject: subject(&activity, YELLOW, LIVE_ROWS, 0, place), outcome };
        }
        Description::User(_) | Description::Answer(_) | Description::Nothing => finished(item, place).subject,
    };
    Cell { subject, outcome: Vec::new() }
}

/// All of what an approval is for, however long.
pub fn proposed(item: &ThreadItem, place: Place) -> Vec<Line> {
    let Description::Activity(activity) = item::describe(item, place.cwd) else { return Vec::new() };
    match activity.command {
        Some(item) => command(&item.command, YELLOW),
        None if activity.changes.is_empty() => vec![title(&activity)],
        None => changes(activity.changes, place, usize::MAX),
    }
}

fn thought(text: &str, place: Place) -> Vec<Line> {
    markdown::render(text, place.columns).into_iter().map(|line| line.styled(DIM | ITALIC)).collect()
}

fn command(script: &str, mark: Style) -> Vec<Line> {
    block("$ ", BOLD | mark, script, PLAIN)
}

fn title(activity: &Activity) -> Line {
    let arguments = activity.arguments.map(ToString::to_string);
    let rest = arguments.as_ref().unwrap_or(&activity.object);
    Line::new(&activity.verb, BOLD)
        .and(&format!(" {rest}"), PLAIN)
        .breaking(Breaks::Anywhere)
        .marked("• ", DIM)
}

fn subject(
    activity: &Activity,
    mark: Style,
    script_rows: usize,
    diff_rows: usize,
    place: Place,
) -> Vec<Line> {
    match activity.script() {
        Some(script) => elide(command(script, mark), script_rows),
        None if activity.changes.is_empty() => vec![title(activity).clip(place.columns)],
        None => changes(activity.changes, place, diff_rows),
    }
}

fn finished_activity(activity: &Activity, place: Place) -> Cell {
    let is_users = activity.command.is_some_and(|item| item.source == CommandExecutionSource::UserShell);
    let max_rows = if is_users { USERS_OUTPUT_LINES } else { OUTPUT_LINES };
    let (style, verdict) = match activity.state {
        None | Some(State::Completed) => (DIM, activity.ending.as_deref()),
        Some(State::Declined) => (YELLOW, activity.ending.as_deref()),
        Some(State::Failed) => (RED, activity.ending.as_deref()),
        Some(State::InProgress) => (RED, Some("did not finish")),
    };
    let mut outcome = Vec::new();
    if !activity.is_brief() {
        outcome = output(&activity.output, max_rows / 3, max_rows - max_rows / 3, place);
        let took = activity.duration_ms.filter(|ms| *ms >= 1000).map(duration);
        let words: Vec<_> = verdict.map(str::to_owned).into_iter().chain(took).collect();
        if !words.is_empty() {
            outcome.push(ending(&words.join(" · "), style));
        }
    }
    let (mark, diff_rows) = if style == DIM { (GREEN, DIFF_LINES) } else { (style, 0) };
    Cell { subject: subject(activity, mark, COMMAND_LINES, diff_rows, place), outcome }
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
pub fn changes(changes: &[FileUpdateChange], place: Place, max_rows: usize) -> Vec<Line> {
    let file = |change| {
        let (title, lines) = diff::change(change, place.cwd);
        std::iter::once(title.marked("• ", DIM)).chain(if max_rows == 0 {
            Vec::new()
        } else {
            elide(lines, max_rows)
        })
    };
    changes.iter().flat_map(file).collect()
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
    use threadkeep_protocol::{CommandExecutionItem, CommandExecutionStatus};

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
