//! A thread's events as lines: those that are finished, each given out once, and those still changing.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use threadkeep_client::describe;
use threadkeep_client::item::{self, Description, Kind, State};
use threadkeep_protocol::{
    AgentMessageDeltaNotification, PlanDeltaNotification, ServerNotification, ThreadItem, Turn, TurnPlanStep,
    TurnPlanStepStatus, TurnStatus,
};

use crate::cells::{self, Cell, Place};
use crate::line::{DIM, Line};
use crate::markdown::Stream;

/// Joining a thread prints this many of its turns, and the pager has as many.
pub const MAX_TURNS: usize = 20;
/// How much of a running command's output is kept. Its last lines are all that is shown.
const LIVE_OUTPUT_BYTES: usize = 16 << 10;

/// Turns a thread's items into lines, and prints each item once.
#[derive(Debug, Default)]
pub struct Transcript {
    pub cwd: PathBuf,
    pub columns: usize,
    finished: Vec<Line>,
    /// Items not yet printed in full, in the order they began.
    open: Vec<OpenItem>,
    /// The items, and the ends of turns, that have been printed.
    printed: HashSet<String>,
    /// The item whose subject is the last thing printed, so that its outcome can follow directly.
    just_introduced: Option<String>,
    /// The last thing printed is the model's message, and the turn has done nothing since.
    ends_with_answer: bool,
    /// The last thing printed is a line for a read or a search, which the next such line follows with no gap.
    ends_with_brief: bool,
    pub last_answer: Option<String>,
    warnings: HashSet<String>,
    plan: Vec<TurnPlanStep>,
    plan_is_printed: bool,
}

#[derive(Debug)]
struct OpenItem {
    item: ThreadItem,
    /// The text, if it is the model's message.
    stream: Stream,
    is_complete: bool,
    /// Its subject was printed for an approval.
    is_introduced: bool,
    /// Paragraphs that wait for the end of this message.
    followed_by: Vec<Vec<Line>>,
}

impl Transcript {
    pub fn place(&self) -> Place<'_> {
        Place { cwd: &self.cwd, columns: self.columns, is_whole: false }
    }

    /// Adds a paragraph to the scrollback, after the message that is half in it.
    pub fn print(&mut self, lines: Vec<Line>) {
        if lines.is_empty() {
            return;
        }
        match self.open.iter_mut().find(|open| open.stream.has_begun()) {
            Some(message) => message.followed_by.push(lines),
            None => self.print_now(lines),
        }
    }

    /// Prints a warning unless it was printed before, since each connection repeats those about settings.
    pub fn warn_once(&mut self, text: &str) {
        if self.warnings.insert(text.to_owned()) {
            self.print(cells::warning(text));
        }
    }

    fn print_now(&mut self, lines: Vec<Line>) {
        if !lines.is_empty() {
            self.finished.push(Line::default());
            self.finished.extend(lines);
            self.just_introduced = None;
            self.ends_with_answer = false;
            self.ends_with_brief = false;
        }
    }

    /// Ends what is open, and forgets what was printed.
    pub fn leave_thread(&mut self) {
        self.open.retain(|open| open.is_complete || is_message(open));
        self.close_all();
        self.printed.clear();
        self.plan.clear();
        self.last_answer = None;
    }

    /// Ends the items that a snapshot lacks, which were streaming when the daemon died.
    pub fn end_lost(&mut self, turns: &[Turn]) {
        let known: HashSet<_> = turns.iter().flat_map(|turn| &turn.items).map(ThreadItem::id).collect();
        self.open.iter_mut().for_each(|open| open.is_complete |= !known.contains(open.item.id()));
        self.advance();
    }

    /// Takes a snapshot, of which any part may have been printed already.
    pub fn load(&mut self, turns: Vec<Turn>) {
        let (old, recent) = turns.split_at(turns.len().saturating_sub(MAX_TURNS));
        let skipped = old.iter().filter(|turn| self.printed.insert(end_of(turn))).count();
        if skipped > 0 {
            self.print(cells::note(&format!(
                "`threadkeep threads show` has the earlier turns: {skipped} more."
            )));
        }
        for (index, turn) in recent.iter().enumerate() {
            if self.printed.contains(&end_of(turn)) {
                continue;
            }
            let is_running = turn.status == TurnStatus::InProgress;
            // A message does not say whether it is whole. Only the latest can still be growing.
            let latest = turn.items.iter().rposition(|item| !matches!(item, ThreadItem::UserMessage(_)));
            for (position, item) in turn.items.iter().enumerate() {
                let may_grow = is_running && is_under_way(item).unwrap_or(Some(position) == latest);
                self.update(item.clone(), !may_grow);
            }
            if !is_running {
                self.end_turn(turn, index + 1 == recent.len());
            }
        }
    }

    pub fn notified(&mut self, notification: ServerNotification) {
        use ServerNotification as N;
        match notification {
            N::ItemStarted(event) => self.update(event.item, false),
            N::ItemCompleted(event) => self.update(event.item, true),
            N::AgentMessageDelta(AgentMessageDeltaNotification { item_id, delta, .. })
            | N::PlanDelta(PlanDeltaNotification { item_id, delta, .. }) => {
                if let Some(open) = self.find(&item_id) {
                    open.stream.push(&delta);
                }
            }
            N::ReasoningSummaryTextDelta(event) => {
                if let Some(OpenItem { item: ThreadItem::Reasoning(item), .. }) = self.find(&event.item_id) {
                    append(&mut item.summary, event.summary_index, &event.delta);
                }
            }
            N::ReasoningTextDelta(event) => {
                if let Some(OpenItem { item: ThreadItem::Reasoning(item), .. }) = self.find(&event.item_id) {
                    append(&mut item.content, event.content_index, &event.delta);
                }
            }
            N::CommandExecutionOutputDelta(event) => {
                if let Some(OpenItem { item: ThreadItem::CommandExecution(item), .. }) =
                    self.find(&event.item_id)
                {
                    let output =
                        [item.aggregated_output.as_deref().unwrap_or_default(), &event.delta].concat();
                    let start = output.floor_char_boundary(output.len().saturating_sub(LIVE_OUTPUT_BYTES));
                    item.aggregated_output = Some(output[start..].into());
                }
            }
            N::TurnPlanUpdated(event) if event.plan != self.plan => {
                self.ends_with_answer = false;
                // Joining brings the thread's last plan, however long ago it was carried out.
                let is_done = event.plan.iter().all(|step| step.status == TurnPlanStepStatus::Completed);
                self.plan_is_printed = is_done && self.plan.is_empty();
                self.plan = event.plan;
                // At the end of the turn it would stand between the answer and the composer.
                if is_done {
                    self.print_plan();
                }
            }
            N::TurnCompleted(event) => self.end_turn(&event.turn, true),
            // An error that is not retried comes again with the end of its turn.
            N::Error(event) if event.will_retry => {
                self.open.iter_mut().for_each(|open| open.is_complete |= is_under_way(&open.item).is_none());
                self.advance();
                let sequel = if self.ends_with_answer {
                    "\nThe answer above was cut off, and starts again."
                } else {
                    ""
                };
                self.print(cells::warning(&(describe::error(&event.error) + sequel)));
            }
            _ => {}
        }
    }

    fn find(&mut self, id: &str) -> Option<&mut OpenItem> {
        self.open.iter_mut().find(|open| open.item.id() == id)
    }

    fn update(&mut self, item: ThreadItem, is_complete: bool) {
        if self.printed.contains(item.id()) {
            return;
        }
        let index = self.open.iter().position(|open| open.item.id() == item.id()).unwrap_or_else(|| {
            // The model has stopped thinking when it does anything else, and stopped talking when a call runs.
            let is_the_models = !matches!(item, ThreadItem::UserMessage(_));
            for open in &mut self.open {
                open.is_complete |= match open.item {
                    ThreadItem::Reasoning(_) => is_the_models,
                    _ if is_message(open) => is_the_models && is_under_way(&item).is_some(),
                    _ => false,
                };
            }
            self.open.push(OpenItem {
                item: item.clone(),
                stream: Stream::default(),
                is_complete,
                is_introduced: false,
                followed_by: Vec::new(),
            });
            self.open.len() - 1
        });
        let open = &mut self.open[index];
        if let Description::Answer(text) = item::describe(&item, &self.cwd) {
            open.stream.replace(text);
            if !text.trim().is_empty() {
                self.last_answer = Some(text.trim().to_owned());
            }
        }
        open.item = item;
        open.is_complete = is_complete;
        self.advance();
    }

    /// Prints the complete items, except those that would land in the middle of a message.
    fn advance(&mut self) {
        while let Some(index) = self.open.iter().position(|open| self.is_next(open)) {
            if !self.open[index].is_complete {
                return;
            }
            let open = self.open.remove(index);
            self.close(open);
        }
    }

    /// A message from the user, such as the reason for a no, does not part a call from its outcome.
    fn is_next(&self, open: &OpenItem) -> bool {
        let awaits_outcome = |other: &OpenItem| self.just_introduced.as_deref() == Some(other.item.id());
        if matches!(open.item, ThreadItem::UserMessage(_)) && self.open.iter().any(awaits_outcome) {
            return false;
        }
        open.is_complete || is_message(open)
    }

    fn close_all(&mut self) {
        std::mem::take(&mut self.open).into_iter().for_each(|open| self.close(open));
    }

    fn close(&mut self, open: OpenItem) {
        self.printed.insert(open.item.id().to_owned());
        if is_message(&open) {
            self.print_part(open.stream.has_begun(), open.stream.rest(self.columns));
            open.followed_by.into_iter().for_each(|lines| self.print_now(lines));
            return self.ends_with_answer = true;
        }
        let Cell { subject, mut outcome } = cells::finished(&open.item, self.place());
        if open.is_introduced && outcome.is_empty() {
            outcome.push(cells::ending("done", DIM));
        }
        let is_brief = outcome.is_empty()
            && matches!(item::describe(&open.item, &self.cwd), Description::Activity(activity) if activity.is_brief());
        match &open.item {
            _ if is_brief && !self.open.iter().any(|open| open.stream.has_begun()) => {
                self.print_part(self.ends_with_brief, subject);
                self.ends_with_brief = true;
            }
            item if self.just_introduced.as_deref() == Some(item.id()) => self.finished.extend(outcome),
            ThreadItem::FileChange(item) if open.is_introduced => {
                self.print([cells::changes(&item.changes, self.place(), 0), outcome].concat());
            }
            _ => self.print([subject, outcome].concat()),
        }
    }

    fn print_part(&mut self, continues: bool, lines: Vec<Line>) {
        if continues { self.finished.extend(lines) } else { self.print_now(lines) }
    }

    fn end_turn(&mut self, turn: &Turn, is_latest: bool) {
        self.close_all();
        self.print_plan();
        self.ends_with_answer = false;
        if !self.printed.insert(end_of(turn)) {
            return;
        }
        let mut lines = match (&turn.error, turn.status) {
            (Some(error), _) => cells::error(&describe::error(error)),
            (None, TurnStatus::Interrupted) => cells::warning("Interrupted."),
            (None, _) => return,
        };
        if is_latest {
            lines.push(Line::new("/continue picks the turn up again.", DIM).marked("  ", DIM));
        }
        self.print(lines);
    }

    /// The plan stays in view until it is done or the turn ends, and then joins the scrollback.
    pub fn print_plan(&mut self) {
        if !std::mem::replace(&mut self.plan_is_printed, true) {
            self.print(cells::plan(&self.plan));
        }
    }

    /// Prints all of what an approval is for, however long, since the live rows may not hold it.
    pub fn introduce(&mut self, item_id: &str) {
        let Some(index) = self.open.iter().rposition(|open| open.item.id() == item_id) else { return };
        if std::mem::replace(&mut self.open[index].is_introduced, true) {
            return;
        }
        self.print(cells::proposed(&self.open[index].item, self.place()));
        self.just_introduced = Some(self.open[index].item.id().to_owned());
    }

    pub fn take_finished(&mut self) -> Vec<Line> {
        if let Some(open) = self.open.iter_mut().find(|open| is_message(open)) {
            let (continues, lines) = (open.stream.has_begun(), open.stream.take_settled(self.columns));
            self.print_part(continues, lines);
        }
        std::mem::take(&mut self.finished)
    }

    pub fn live(&self) -> Vec<Line> {
        let mut lines = Vec::new();
        for open in &self.open {
            let (continues, part) = match &open.item {
                _ if is_message(open) => (open.stream.has_begun(), open.stream.rest(self.columns)),
                item if self.just_introduced.as_deref() == Some(item.id()) => {
                    (true, cells::under_way(item, self.place()).outcome)
                }
                item => {
                    let Cell { subject, outcome } = cells::under_way(item, self.place());
                    (false, [subject, outcome].concat())
                }
            };
            lines.extend((!continues && !part.is_empty()).then(Line::default));
            lines.extend(part);
            lines.extend(open.followed_by.iter().flat_map(|part| [&[Line::default()], &part[..]].concat()));
        }
        lines
    }

    /// These turns for the pager, with nothing cut.
    pub fn whole(&self, turns: &[Turn]) -> Vec<Line> {
        let place = Place { is_whole: true, ..self.place() };
        let mut paragraphs = Vec::new();
        for turn in turns {
            let cells = turn.items.iter().map(|item| cells::finished(item, place));
            paragraphs.extend(cells.map(|Cell { subject, outcome }| [subject, outcome].concat()));
            paragraphs.extend(turn.error.iter().map(|error| cells::error(&describe::error(error))));
        }
        paragraphs.retain(|lines| !lines.is_empty());
        paragraphs.join(&Line::default())
    }

    pub fn live_plan(&self) -> &[TurnPlanStep] {
        if self.plan_is_printed { &[] } else { &self.plan }
    }
}

fn is_message(open: &OpenItem) -> bool {
    matches!(item::describe(&open.item, Path::new("")), Description::Answer(_))
}

/// `None` for the model's own text, which has no status.
fn is_under_way(item: &ThreadItem) -> Option<bool> {
    match item::describe(item, Path::new("")) {
        Description::Answer(_) | Description::Thought(_) => None,
        // The endpoint searches while the model's reply streams.
        Description::Activity(activity) if activity.kind == Kind::Fetch && activity.state.is_none() => None,
        Description::Activity(activity) => Some(activity.state == Some(State::InProgress)),
        Description::User(_) | Description::Nothing => Some(false),
    }
}

fn end_of(turn: &Turn) -> String {
    format!("end of {}", turn.id)
}

fn append(parts: &mut Vec<String>, index: i64, delta: &str) {
    match usize::try_from(index).ok().and_then(|index| parts.get_mut(index)) {
        Some(part) => part.push_str(delta),
        None => parts.push(delta.to_owned()),
    }
}
