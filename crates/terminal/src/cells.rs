//! What each item looks like, finished and under way.

use std::path::Path;

use threadkeep_client::commands::Report;
use threadkeep_client::describe::{self, duration};
use threadkeep_client::item::{self, Activity, Description, Kind, State};
use threadkeep_protocol::{
    CommandExecutionSource, FileUpdateChange, ReasoningItem, ThreadItem, TurnPlanStep, TurnPlanStepStatus,
};

use crate::line::{
    BOLD, Breaks, CYAN, DIM, GREEN, ITALIC, Line, PLAIN, RED, Style, YELLOW, block, last_rows,
};
use crate::syntax::Highlighter;
use crate::{diff, markdown};

/// How many lines of each kind of text are shown. The pager has the rest.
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
    /// In the pager nothing is cut.
    pub is_whole: bool,
}

impl Place<'_> {
    fn limit(self, rows: usize) -> usize {
        if self.is_whole { usize::MAX } else { rows }
    }
}

/// An item: what it is about, and what came of it.
pub struct Cell {
    pub subject: Vec<Line>,
    pub outcome: Vec<Line>,
}

pub fn finished(item: &ThreadItem, place: Place) -> Cell {
    let subject = match item::describe(item, place.cwd) {
        Description::User(item) => elide(
            block("› ", BOLD | CYAN, &describe::message(&item.content), BOLD).into_iter(),
            place.limit(MESSAGE_LINES),
        ),
        Description::Answer(text) => markdown::render(text, place.columns),
        Description::Thought(item) if place.is_whole => {
            thought(&[&item.summary[..], &item.content].concat().join("\n\n"), place)
        }
        Description::Thought(item) => thought(&item.summary.join("\n\n"), place),
        Description::Activity(activity) if is_plain_wait(&activity) => Vec::new(),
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
        Description::Activity(activity) if is_plain_wait(&activity) => Vec::new(),
        Description::Activity(activity) => {
            let text = if activity.is_brief() { "" } else { &activity.output };
            let outcome = output(text, 0, LIVE_ROWS, place);
            return Cell { subject: subject(&activity, YELLOW, LIVE_ROWS, 0, place), outcome };
        }
        Description::User(_) | Description::Answer(_) | Description::Nothing => finished(item, place).subject,
    };
    Cell { subject, outcome: Vec::new() }
}

/// The rows of the agents at work say more than a wait for them would.
fn is_plain_wait(activity: &Activity) -> bool {
    activity.kind == Kind::Wait && activity.ending.is_none()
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
    let mut highlighter = Highlighter::new("sh");
    let row = |(index, text)| {
        let mut line = Line::default();
        highlighter.push(&mut line, text, None);
        line.marked(if index == 0 { "$ " } else { "  " }, BOLD | mark)
    };
    script.trim_end().lines().enumerate().map(row).collect()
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
    let script =
        if place.is_whole { activity.command.map(|run| run.command.as_str()) } else { activity.script() };
    match script {
        Some(script) => elide(command(script, mark).into_iter(), script_rows),
        None if !activity.changes.is_empty() => changes(activity.changes, place, diff_rows),
        None => vec![title(activity).clip(place.limit(place.columns))],
    }
}

fn finished_activity(activity: &Activity, place: Place) -> Cell {
    let is_users = activity.command.is_some_and(|item| item.source == CommandExecutionSource::UserShell);
    let max_rows = place.limit(if is_users { USERS_OUTPUT_LINES } else { OUTPUT_LINES });
    let (style, verdict) = match activity.state {
        None | Some(State::Completed) => (DIM, activity.ending.as_deref()),
        Some(State::Declined) => (YELLOW, activity.ending.as_deref()),
        Some(State::Failed) => (RED, activity.ending.as_deref()),
        Some(State::InProgress) => (RED, Some("did not finish")),
    };
    let mut outcome = Vec::new();
    if place.is_whole || !activity.is_brief() {
        outcome = output(&activity.output, max_rows / 3, max_rows - max_rows / 3, place);
        let took = activity.duration_ms.filter(|ms| *ms >= 1000).map(duration);
        let words: Vec<_> = verdict.map(str::to_owned).into_iter().chain(took).collect();
        if !words.is_empty() {
            outcome.push(ending(&words.join(" · "), style));
        }
    }
    let (mark, diff_rows) = if style == DIM { (GREEN, DIFF_LINES) } else { (style, 0) };
    let diff_rows = if place.is_whole { usize::MAX } else { diff_rows };
    Cell { subject: subject(activity, mark, place.limit(COMMAND_LINES), diff_rows, place), outcome }
}

pub fn ending(text: &str, style: Style) -> Line {
    Line::new(text, style).marked("  └ ", DIM)
}

/// The first and last lines of some output, each cut to a row. A progress bar's redraws count as lines.
fn output(text: &str, head: usize, tail: usize, place: Place) -> Vec<Line> {
    let lines =
        || text.trim_matches(['\n', '\r']).lines().flat_map(|line| line.trim_matches('\r').split('\r'));
    let rows = |skipped: usize, count: usize| {
        let mut style = PLAIN;
        let row = |line: &str| {
            let line = &line[..line.floor_char_boundary(place.limit(LONGEST_OUTPUT_LINE))];
            let line = Line::coloured(line, &mut style, DIM).breaking(Breaks::Anywhere);
            line.behind("  │ ", "  │ ", DIM).clip(place.limit(place.columns))
        };
        lines().skip(skipped).take(count).map(row).collect::<Vec<_>>()
    };
    let count = lines().count();
    let hidden = match count.saturating_sub(head + tail) {
        1 if head > 0 => 0,
        hidden => hidden,
    };
    // No count, because the daemon may already have left some out.
    let gap = (hidden > 0 && head > 0)
        .then(|| Line::new("  ┆ … Ctrl-O shows all", DIM | ITALIC).clip(place.columns));
    rows(0, head).into_iter().chain(gap).chain(rows(head + hidden, usize::MAX)).collect()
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

pub fn report(report: &Report, columns: usize) -> Vec<Line> {
    let name_width = |(name, _): &(String, String)| Line::new(name, PLAIN).width();
    let width = report.rows.iter().map(name_width).max().unwrap_or(0).min(columns / 2);
    let mut lines = vec![Line::new(&report.title, BOLD).marked("• ", DIM)];
    for (name, detail) in &report.rows {
        let name = Line::new(name, DIM).clip(width);
        let gap = " ".repeat(width - name.width() + 2);
        lines.push(name.and(&gap, PLAIN).and(detail, PLAIN).behind("  ", &" ".repeat(width + 4), PLAIN));
    }
    lines.extend(block("  ", DIM, &report.note, DIM | ITALIC));
    lines
}

/// Lines that are left out are never made, which for a large diff is most of the work.
fn elide(lines: impl ExactSizeIterator<Item = Line>, max_rows: usize) -> Vec<Line> {
    match lines.len().saturating_sub(max_rows) {
        0 | 1 => lines.collect(),
        hidden => {
            let gap = Line::new(&format!("  ┆ {hidden} more lines; Ctrl-O shows all"), DIM | ITALIC);
            lines.take(max_rows).chain([gap]).collect()
        }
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
        let place = Place { cwd: Path::new("/"), columns: 20, is_whole: false };
        let end = "  │ 99\n  │ 100\n  │ 50%\n  │ 100%\n  │ a long last line";
        assert_eq!(plain(&under_way(&item, place).outcome), end);
        assert_eq!(
            plain(&finished(&item, place).outcome),
            format!("  │ 1\n  │ 2\n  │ 3\n  ┆ … Ctrl-O shows …\n  │ 97\n  │ 98\n{end}\n  └ exit 2 · 1m 01s")
        );
    }
}
