//! What a compaction replaces, what it keeps, and the words that ask for a summary.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use threadkeep_protocol::TurnPlanStepStatus;

use crate::conversation::{OpaqueKind, Part, PromptItem, Role};
use crate::log::Plan;
use crate::{Prompt, State, tokens};

pub const SUMMARY_REQUEST: &str = include_str!("prompts/summarize.md");
/// The instructions for a summary in pieces, which has no room for the thread's own.
pub const NOTE_TAKER: &str = "You are a coding agent, taking notes on a transcript of your own work.";
const MAX_KEPT_TOKENS: u64 = 12_000;
pub(crate) const MAX_EARLIER_MESSAGE_TOKENS: u64 = 20_000;
const MESSAGE_FRAME_TOKENS: u64 = 12;
const EARLIER_MESSAGES: &str = "The user's earlier messages, word for word and oldest first. Their rules still hold, and their tasks may be done.";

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
    state: &State,
    result: CompactionResult,
    request: &CompactionRequest,
    message_tokens: u64,
) -> (Vec<PromptItem>, usize) {
    let prompt = &state.prompt;
    let mut items = Vec::new();
    if matches!(result, CompactionResult::Notes(_)) {
        let replaced = prompt.items().take(request.cut);
        let unread = replaced
            .filter(|item| matches!(***item, PromptItem::Opaque { kind: OpaqueKind::Compaction, .. }));
        items.extend(unread.map(|item| (**item).clone()));
    }
    let keep = match result {
        CompactionResult::Summary(summary) | CompactionResult::Notes(summary) => {
            let summary = tokens::clip(&summary, request.window / 6);
            let text = format!(
                "Earlier parts of this conversation were replaced by your own notes on them. The recall tool has the details.\n\n{summary}"
            );
            items.push(PromptItem::text(Role::User, text));
            prompt.input.len() - request.cut
        }
        CompactionResult::Items(returned) => {
            // The endpoint hands messages back. Ours are put back from the log.
            let ours = prompt.input.iter().filter(|slot| slot.is_context || prompt.is_request(&slot.item));
            let ours: Vec<_> = ours.map(|slot| slot.item.parts().first()).collect();
            let is_ours = |item: &PromptItem| {
                matches!(item, PromptItem::Message { .. })
                    && (ours.contains(&item.parts().first()) || lists_messages(item))
            };
            items.extend(returned.into_iter().filter(|item| !is_ours(item)));
            0
        }
    };
    let kept = prompt.items().skip(prompt.input.len() - keep).chain(&prompt.request).map(|item| &**item);
    let earlier = earlier_messages(state, kept.chain(&items), message_tokens);
    items.extend(earlier);
    items.extend(state.plan.as_ref().filter(|plan| !plan.steps.is_empty()).map(describe));
    (items, keep)
}

/// The user's messages that are not among `kept`, word for word, since a summary drops rules. The first comes
/// first, as it often sets the task, then the newest. One that does not fit leaves its room to shorter ones.
fn earlier_messages<'a>(
    state: &'a State,
    kept: impl Iterator<Item = &'a PromptItem>,
    mut room: u64,
) -> Option<PromptItem> {
    let kept = kept.filter(|item| matches!(item, PromptItem::Message { role: Role::User, .. }));
    let mut seen: HashSet<_> = kept.flat_map(PromptItem::parts).filter_map(Part::as_text).collect();
    let messages = state.user_texts();
    let mut chosen = BTreeMap::new();
    let mut left_out = 0;
    for (place, message) in messages.iter().enumerate().take(1).chain(messages.iter().enumerate().rev()) {
        if !seen.insert(message) {
            continue;
        }
        let cost = tokens::estimate(message) + MESSAGE_FRAME_TOKENS;
        if cost <= room {
            room -= cost;
            chosen.insert(place, message.replace("</user_message", "&lt;/user_message"));
        } else {
            left_out += 1;
        }
    }
    if chosen.is_empty() {
        return None;
    }
    let mut text = EARLIER_MESSAGES.to_owned();
    if left_out > 0 {
        let _ = write!(text, " {left_out} more did not fit.");
    }
    for message in chosen.values() {
        let _ = write!(text, "\n<user_message>\n{message}\n</user_message>");
    }
    Some(PromptItem::text(Role::User, text))
}

/// Whether an earlier compaction made this item with [`earlier_messages`].
fn lists_messages(item: &PromptItem) -> bool {
    matches!(item, PromptItem::Message { role: Role::User, .. })
        && item.parts().first().and_then(Part::as_text).is_some_and(|text| text.starts_with(EARLIER_MESSAGES))
}

/// What a compaction that keeps the last `keep` items takes out of the prompt, and `recall` can read.
pub(crate) fn replaced_items(prompt: &Prompt, keep: usize) -> impl Iterator<Item = Arc<PromptItem>> {
    let replaced = &prompt.input[..prompt.input.len().saturating_sub(keep)];
    let items = replaced.iter().filter(|slot| !slot.is_context).map(|slot| &slot.item);
    items.filter(|item| label(item).is_some() && !prompt.is_request(item) && !lists_messages(item)).cloned()
}

fn label(item: &PromptItem) -> Option<String> {
    match item {
        PromptItem::Message { role: Role::Assistant, .. } => Some("you".to_owned()),
        PromptItem::Message { .. } => Some("user".to_owned()),
        PromptItem::Call { name, .. } => Some(format!("you call {name}")),
        PromptItem::Output { .. } => Some("result".to_owned()),
        _ => None,
    }
}

/// What an item is, and its words. A provider's own items have neither.
pub(crate) fn describe_item(item: &PromptItem) -> Option<(String, String)> {
    let mut text = String::new();
    if let PromptItem::Call { arguments, .. } = item {
        let _ = writeln!(text, "{arguments}");
    }
    for part in item.parts() {
        let _ = writeln!(text, "{}", part.as_text().unwrap_or("[image]"));
    }
    Some((label(item)?, text))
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
    for slot in prompt.input.iter().take(cut).filter(|slot| !slot.is_context) {
        if let Some((label, words)) = describe_item(&slot.item) {
            let _ = write!(text, "[{label}]\n{words}");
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
