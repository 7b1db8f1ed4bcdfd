//! What a compaction replaces, what it keeps, and the words that ask for a summary.

use std::fmt::Write;
use std::sync::Arc;

use threadkeep_protocol::TurnPlanStepStatus;

use crate::conversation::{OpaqueKind, PromptItem, Role};
use crate::log::Plan;
use crate::{Prompt, tokens};

pub const SUMMARY_REQUEST: &str = include_str!("prompts/summarize.md");
/// The instructions for a summary in pieces, which has no room for the thread's own.
pub const NOTE_TAKER: &str = "You are a coding agent, taking notes on a transcript of your own work.";
const MAX_KEPT_TOKENS: u64 = 12_000;

/// A compaction for the daemon to carry out.
#[derive(Clone, Debug, PartialEq)]
pub struct CompactionRequest {
    /// The input before this index is summarized. The endpoint's own compaction takes all of it.
    pub cut: usize,
    /// The most tokens that one request may hold.
    pub window: u64,
    /// Whether the input is known not to fit in one request.
    pub overflowing: bool,
}

/// What stands in for the history that a compaction replaces.
#[derive(Clone, Debug, PartialEq)]
pub enum CompactionResult {
    Summary(String),
    /// A summary of [`render`]ed text, which lacks what the endpoint compacted earlier.
    Notes(String),
    /// The output of `/responses/compact`.
    Items(Vec<PromptItem>),
}

/// Where to cut so that the latest exchanges stay, or `None` if there is nothing to replace.
pub(crate) fn cut(prompt: &Prompt, limit: u64, keep_latest: bool) -> Option<usize> {
    let slots = &prompt.input;
    let first = slots.iter().position(|slot| !slot.is_context && !prompt.is_request(&slot.item))?;
    if !keep_latest {
        return Some(slots.len());
    }
    let size: u64 = prompt.items().map(|item| tokens::of_item(item)).sum();
    let room = limit.saturating_sub(prompt.prefix_tokens());
    let budget = (room / 4).min(size / 3).min(MAX_KEPT_TOKENS);
    let mut cut = slots.len();
    let mut kept = 0;
    for index in (first + 1..slots.len()).rev() {
        kept += tokens::of_item(&slots[index].item);
        // The very last exchange is what the model is working on, so it may take more.
        let allowed = if cut == slots.len() { room.min(size) / 2 } else { budget };
        if kept > allowed {
            break;
        }
        if starts_exchange(&slots[index - 1].item, &slots[index].item) {
            cut = index;
        }
    }
    Some(cut)
}

/// A reply's reasoning, text, calls and their results belong together.
fn starts_exchange(before: &PromptItem, item: &PromptItem) -> bool {
    let is_input =
        |item: &PromptItem| matches!(item, PromptItem::Message { role: Role::User | Role::Developer, .. });
    let is_result = |item: &PromptItem| matches!(item, PromptItem::Output { .. });
    is_input(item) || (!is_result(item) && (is_input(before) || is_result(before)))
}

/// The replacement for the input before `cut`, and how many items after it stay.
pub(crate) fn replacement(
    prompt: &Prompt,
    result: CompactionResult,
    request: &CompactionRequest,
    plan: Option<&Plan>,
) -> (Vec<PromptItem>, usize) {
    let is_unread = |item: &&Arc<PromptItem>| {
        matches!(
            (&result, &***item),
            (CompactionResult::Notes(_), PromptItem::Opaque { kind: OpaqueKind::Compaction, .. })
        )
    };
    let mut unread: Vec<_> =
        prompt.items().take(request.cut).filter(is_unread).map(|item| (**item).clone()).collect();
    let (mut items, keep) = match result {
        CompactionResult::Summary(summary) | CompactionResult::Notes(summary) => {
            let summary = tokens::clip(&summary, request.window / 6);
            let text = format!(
                "Earlier parts of this conversation were replaced by your own notes on them:\n\n{summary}"
            );
            unread.push(PromptItem::text(Role::User, text));
            (unread, prompt.input.len() - request.cut)
        }
        CompactionResult::Items(mut items) => {
            // The endpoint hands messages back. Context and the request are put back from the log.
            let ours = prompt.input.iter().filter(|slot| slot.is_context || prompt.is_request(&slot.item));
            let ours: Vec<_> = ours.map(|slot| slot.item.parts().first()).collect();
            items.retain(|item| {
                !matches!(item, PromptItem::Message { .. }) || !ours.contains(&item.parts().first())
            });
            (items, 0)
        }
    };
    items.extend(plan.filter(|plan| !plan.steps.is_empty()).map(describe));
    (items, keep)
}

fn describe(plan: &Plan) -> PromptItem {
    let mut text = "Your current plan:".to_owned();
    for step in &plan.steps {
        let status = match step.status {
            TurnPlanStepStatus::Pending => "pending",
            TurnPlanStepStatus::InProgress => "in_progress",
            TurnPlanStepStatus::Completed => "completed",
        };
        let _ = write!(text, "\n- ({status}) {}", step.step);
    }
    PromptItem::text(Role::User, text)
}

/// The input before `cut` as plain text, for a history that has to be summarized in pieces.
pub fn render(prompt: &Prompt, cut: usize) -> String {
    let mut text = String::new();
    for item in prompt.input.iter().take(cut).filter(|slot| !slot.is_context).map(|slot| &slot.item) {
        let _ = match &**item {
            PromptItem::Message { role: Role::Assistant, .. } => writeln!(text, "[you]"),
            PromptItem::Message { .. } => writeln!(text, "[user]"),
            PromptItem::Call { name, arguments, .. } => writeln!(text, "[you call {name}] {arguments}"),
            PromptItem::Output { .. } => writeln!(text, "[result]"),
            PromptItem::Opaque { .. } => Ok(()),
        };
        for part in item.parts() {
            text.push_str(part.as_text().unwrap_or("[image]"));
            text.push('\n');
        }
    }
    text
}

/// Asks for notes on one more piece of a transcript.
pub fn piece_request(notes: &str, piece: &str) -> PromptItem {
    let notes = if notes.is_empty() {
        String::new()
    } else {
        format!("Your notes on what came before:\n{notes}\n\n")
    };
    let piece = piece.replace("</transcript", "&lt;/transcript");
    PromptItem::text(Role::User, format!("{notes}<transcript>\n{piece}\n</transcript>\n\n{SUMMARY_REQUEST}"))
}
