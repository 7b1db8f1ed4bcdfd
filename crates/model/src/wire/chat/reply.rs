//! The chunks of the Chat Completions API.

use serde::Deserialize;
use serde_json::Value;

use crate::attempt::AttemptError;
use crate::rejection::Rejection;
use crate::wire::draft::{Draft, DraftItem, Field, ItemKind, Progress};
use crate::wire::json::{Text, arguments, string, usage};

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Value>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    /// In place of `delta`, from a server that does not stream.
    #[serde(borrow)]
    message: Option<Delta<'a>>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<Text<'a>>,
    #[serde(borrow)]
    refusal: Option<Text<'a>>,
    #[serde(borrow)]
    reasoning_content: Option<Text<'a>>,
    #[serde(borrow)]
    reasoning: Option<Text<'a>>,
    tool_calls: Option<Vec<Value>>,
}

pub(crate) fn read_event(draft: &mut Draft, data: &[u8]) -> Result<(), AttemptError> {
    let Ok(chunk) = serde_json::from_slice::<Chunk>(data) else {
        if data == b"[DONE]" {
            // Some servers give no `finish_reason`, but a gateway also ends so when its own source has died.
            let is_partial = draft.items.iter().any(DraftItem::is_cut_call)
                || draft.items.iter().all(|item| item.kind == ItemKind::Reasoning);
            if draft.progress == Progress::Streaming && is_partial {
                return Err(AttemptError::ended_early());
            }
            draft.progress = Progress::Ended;
        }
        draft.damaged |= data.starts_with(b"{");
        return Ok(());
    };
    if let Some(error) = &chunk.error {
        return Err(Rejection::from_json(error).into());
    }
    draft.usage = chunk.usage.as_ref().and_then(usage).or(draft.usage);
    let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };
    if let Some(delta) = choice.delta.or(choice.message) {
        absorb(draft, delta)?;
    }
    match choice.finish_reason.as_deref() {
        None | Some("") => return Ok(()),
        Some("error") => return Err(AttemptError::unexplained()),
        Some("length" | "content_filter") => draft.cut_short = choice.finish_reason,
        Some(_) => {}
    }
    draft.progress = Progress::Finished;
    Ok(())
}

/// Reasoning goes back in the field that it came in, which is the item's name.
pub(crate) fn complete_item(item: &mut DraftItem) {
    if item.kind == ItemKind::Reasoning {
        item.raw.insert(item.name.clone(), item.thoughts.concat().into());
    }
}

fn absorb(draft: &mut Draft, delta: Delta) -> Result<(), AttemptError> {
    // A server that fills both fields puts the same text in each.
    let thoughts = [("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)];
    if let Some((name, text)) = thoughts.into_iter().find_map(|(name, text)| Some((name, filled(text)?))) {
        let slot = slot_of(draft, ItemKind::Reasoning)?;
        draft.items[slot].name = name.to_owned();
        draft.append(slot, Field::Thought(0), &text.0)?;
    }
    for text in [delta.content, delta.refusal].into_iter().filter_map(filled) {
        let slot = slot_of(draft, ItemKind::Message)?;
        draft.append(slot, Field::Text, &text.0)?;
    }
    delta.tool_calls.iter().flatten().try_for_each(|fragment| call(draft, fragment))
}

fn filled(text: Option<Text>) -> Option<Text> {
    text.filter(|text| !text.0.is_empty())
}

fn slot_of(draft: &mut Draft, kind: ItemKind) -> Result<usize, AttemptError> {
    let slot = draft.items.iter().position(|item| item.kind == kind);
    slot.map_or_else(|| draft.open(DraftItem { kind, ..DraftItem::default() }), Ok)
}

/// `index` should tell calls apart, but some servers omit it or always send 0. A new id and name do too.
fn call(draft: &mut Draft, fragment: &Value) -> Result<(), AttemptError> {
    let (index, id) = (fragment["index"].as_u64(), string(&fragment["id"]));
    let name = string(&fragment["function"]["name"]);
    let at_index = |item: &DraftItem| item.kind == ItemKind::Call && (index.is_none() || item.index == index);
    let same_id = draft.items.iter().rposition(|item| at_index(item) && id.is_some() && item.id == id);
    let latest = draft.items.iter().rposition(at_index).filter(|slot| {
        let is_another =
            name.is_some() && !draft.items[*slot].name.is_empty() && (id.is_some() || index.is_none());
        !is_another
    });
    let slot = match same_id.or(latest) {
        Some(slot) => slot,
        None => draft.open(DraftItem { kind: ItemKind::Call, id, index, ..DraftItem::default() })?,
    };
    if let Some(name) = name {
        draft.charge(name.len())?;
        draft.items[slot].name = name;
    }
    draft.append(slot, Field::Arguments, &arguments(&fragment["function"]))
}
