//! Reasoning that a server leaves at the start of `content`, between `<think>` and `</think>`.
//!
//! Such a model expects it back in that place, so the reasoning item keeps all that precedes the answer as its
//! own `content`.

use serde_json::Value;

use super::reply::{THOUGHT_MEMBERS, slot_of};
use crate::attempt::AttemptError;
use crate::wire::draft::{Draft, Field, ItemKind};

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";
/// Text that begins with more blank space than this is an answer.
const MAX_HELD: usize = 64;

/// How far the content has come.
#[derive(Default)]
pub(crate) struct ThinkTags {
    stage: Stage,
    /// The end of the content so far, if it may be the start of a tag.
    held: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Start,
    Thinking,
    Closed,
    Answering,
}

/// Takes the next piece of the content.
pub(super) fn absorb(draft: &mut Draft, text: &str) -> Result<(), AttemptError> {
    divide(draft, text, true)
}

/// Gives up on a tag that has only begun, since something other than content has come.
pub(super) fn flush(draft: &mut Draft) -> Result<(), AttemptError> {
    divide(draft, "", false)
}

fn divide(draft: &mut Draft, text: &str, may_hold: bool) -> Result<(), AttemptError> {
    let joined = std::mem::take(&mut draft.think_tags.held) + text;
    let mut rest = joined.as_str();
    if draft.think_tags.stage == Stage::Start {
        if let Some(inner) = rest.trim_start().strip_prefix(OPEN) {
            keep(draft, &rest[..rest.len() - inner.len()], "")?;
            draft.think_tags.stage = Stage::Thinking;
            rest = inner;
        } else if may_hold && rest.len() <= MAX_HELD && OPEN.starts_with(rest.trim_start()) {
            draft.think_tags.held.push_str(rest);
            return Ok(());
        }
    }
    if draft.think_tags.stage == Stage::Thinking {
        let Some((thought, after)) = rest.split_once(CLOSE) else {
            let tag = rest.rfind('<').filter(|at| may_hold && CLOSE.starts_with(&rest[*at..]));
            let (thought, held) = rest.split_at(tag.unwrap_or(rest.len()));
            draft.think_tags.held.push_str(held);
            return keep(draft, thought, thought);
        };
        keep(draft, &rest[..rest.len() - after.len()], thought)?;
        draft.think_tags.stage = Stage::Closed;
        rest = after;
    }
    if draft.think_tags.stage == Stage::Closed {
        let answer = rest.trim_start();
        keep(draft, &rest[..rest.len() - answer.len()], "")?;
        rest = answer;
    }
    if rest.is_empty() {
        return Ok(());
    }
    draft.think_tags.stage = Stage::Answering;
    let slot = slot_of(draft, ItemKind::Message)?;
    draft.append(slot, Field::Text, rest)
}

/// Keeps `content` to send back, and shows `thought`, which is a part of it.
fn keep(draft: &mut Draft, content: &str, thought: &str) -> Result<(), AttemptError> {
    let slot = slot_of(draft, ItemKind::Reasoning)?;
    draft.charge(content.len())?;
    let item = &mut draft.items[slot];
    if let Value::String(kept) = item.raw.entry("content").or_insert(String::new().into()) {
        kept.push_str(content);
    }
    // MiniMax may send the same text in a member for reasoning too.
    if THOUGHT_MEMBERS.iter().any(|name| item.raw.contains_key(*name)) {
        return Ok(());
    }
    let thought = if item.thoughts.is_empty() { thought.trim_start() } else { thought };
    draft.append(slot, Field::Thought(0), thought)
}
