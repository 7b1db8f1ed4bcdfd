//! Reads the chunks of the Chat Completions API.
//!
//! Servers put reasoning and signatures in members of their own. All members of a message that are not its text
//! or calls are gathered in one opaque item, and those of a call stay with that call.

use serde_json::{Map, Value, json};

use super::think_tags;
use crate::attempt::AttemptError;
use crate::rejection::Rejection;
use crate::wire::draft::{Draft, DraftItem, Field, ItemKind};
use crate::wire::json::{arguments, string, texts, usage};

/// The members that hold reasoning as text. A server that fills several puts the same text in each.
pub(super) const THOUGHT_MEMBERS: [&str; 3] = ["reasoning_content", "reasoning", "reasoning_text"];
/// The members of a reasoning block that arrive in pieces.
const STREAMED_MEMBERS: [&str; 3] = ["text", "summary", "thinking"];

pub(crate) fn read_event(draft: &mut Draft, data: &[u8]) -> Result<(), AttemptError> {
    if let Ok(chunk) = serde_json::from_slice(data) {
        return read_chunk(draft, &chunk);
    }
    if data == b"[DONE]" {
        think_tags::flush(draft)?;
        let looks_whole = !draft.items.iter().any(DraftItem::is_cut_call)
            && draft.items.iter().any(|item| item.kind != ItemKind::Reasoning);
        return draft.end_of_data(looks_whole);
    }
    draft.damaged |= data.starts_with(b"{");
    Ok(())
}

/// Reads a chunk, or the whole answer of a server that does not stream.
pub(crate) fn read_chunk(draft: &mut Draft, chunk: &Value) -> Result<(), AttemptError> {
    let choice = &chunk["choices"][0];
    let is_error = |json: &&Value| !json["error"].is_null() || json["object"] == "error";
    if let Some(failed) = [chunk, &chunk[0], choice].into_iter().find(is_error) {
        return Err(Rejection::from_json(failed).into());
    }
    draft.usage = usage(&chunk["usage"]).or_else(|| usage(&choice["usage"])).or(draft.usage);
    if let Some(delta) = choice["delta"].as_object() {
        let filled = delta.iter().filter(|(_, value)| !is_empty(value));
        draft.streamed_members.extend(filled.map(|(name, _)| name.clone()));
        absorb_members(draft, delta)?;
    } else if let Some(mut message) = choice["message"].as_object().cloned() {
        // Some servers end a stream with the whole message.
        message.retain(|name, _| !draft.streamed_members.contains(name));
        absorb_members(draft, &message)?;
    }
    let Some(reason) = string(&choice["finish_reason"]) else { return Ok(()) };
    think_tags::flush(draft)?;
    draft.stop(&reason)
}

fn absorb_members(draft: &mut Draft, delta: &Map<String, Value>) -> Result<(), AttemptError> {
    absorb_thoughts(draft, delta)?;
    absorb_content(draft, delta)?;
    for fragment in delta.get("tool_calls").and_then(Value::as_array).into_iter().flatten() {
        think_tags::flush(draft)?;
        absorb_call(draft, fragment)?;
    }
    Ok(())
}

fn absorb_thoughts(draft: &mut Draft, delta: &Map<String, Value>) -> Result<(), AttemptError> {
    for (name, value) in delta {
        // LiteLLM repeats the other members in `provider_specific_fields`.
        let is_repeat = name == "provider_specific_fields"
            && value.as_object().is_some_and(|inner| inner.keys().all(|name| delta.contains_key(name)));
        let is_standard = ["role", "content", "refusal", "tool_calls", "index"].contains(&name.as_str());
        if is_standard || is_repeat || is_empty(value) {
            continue;
        }
        let slot = slot_of(draft, ItemKind::Reasoning)?;
        draft.charge(name.len() + value.to_string().len())?;
        merge_member(&mut draft.items[slot].raw, name, value);
    }
    if let Some(text) = THOUGHT_MEMBERS.iter().find_map(|name| string(delta.get(*name)?)) {
        let slot = slot_of(draft, ItemKind::Reasoning)?;
        draft.append(slot, Field::Thought(0), &text)?;
    }
    Ok(())
}

fn absorb_content(draft: &mut Draft, delta: &Map<String, Value>) -> Result<(), AttemptError> {
    // Mistral sends a list of chunks in place of a string.
    let members = ["content", "refusal"].into_iter().filter_map(|name| delta.get(name));
    for chunk in members.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
    {
        if chunk["type"] == "thinking" {
            let slot = slot_of(draft, ItemKind::Reasoning)?;
            draft.charge(chunk.to_string().len())?;
            merge_member(&mut draft.items[slot].raw, "content", &json!([chunk]));
            draft.append(slot, Field::Thought(0), &texts(&chunk["thinking"]).concat())?;
        } else if let Some(text) = texts(chunk).pop() {
            think_tags::absorb(draft, &text)?;
        }
    }
    Ok(())
}

/// `index` should tell calls apart, but some servers omit it or always send 0. A new id and name do too.
fn absorb_call(draft: &mut Draft, fragment: &Value) -> Result<(), AttemptError> {
    let (index, id) = (fragment["index"].as_u64(), string(&fragment["id"]));
    let name = string(&fragment["function"]["name"]);
    let at_index = |item: &DraftItem| item.kind == ItemKind::Call && (index.is_none() || item.index == index);
    let same_id = draft.items.iter().rposition(|item| at_index(item) && id.is_some() && item.id == id);
    let latest = draft.items.iter().rposition(at_index).filter(|slot| {
        let is_another =
            name.is_some() && !draft.items[*slot].name.is_empty() && (id.is_some() || index.is_none());
        !is_another
    });
    let mut more = arguments(&fragment["function"]);
    // Others give each fragment a new index, or a new id and the name again. Then only its text can tell.
    let mut known = same_id.or(latest).or_else(|| {
        let slot = draft.items.iter().rposition(|item| item.kind == ItemKind::Call)?;
        let last = &draft.items[slot];
        let is_another = name.as_ref().is_some_and(|name| *name != last.name)
            || (!at_index(last) && id.is_some() && id != last.id);
        (!is_another && continues_object(&last.text, &more)).then_some(slot)
    });
    // Whole arguments may be followed by more: the real ones after a placeholder, a repeat, or the next call's.
    if let Some(item) = known.and_then(|slot| draft.items.get_mut(slot))
        && more.starts_with('{')
        && item.text.ends_with('}')
        && let Ok(earlier) = serde_json::from_str::<Value>(&item.text)
    {
        if name.as_ref().is_some_and(|name| *name != item.name) {
            known = None;
        } else if earlier == json!({}) {
            item.text.clear();
        } else if more == "{}" || serde_json::from_str::<Value>(&more).is_ok_and(|later| later == earlier) {
            more.clear();
        } else if name.is_some() && same_id.is_none() {
            known = None;
        }
    }
    let slot = match known {
        Some(slot) => slot,
        None => draft.open(DraftItem { kind: ItemKind::Call, id, index, ..DraftItem::default() })?,
    };
    if let Some(name) = name {
        draft.charge(name.len())?;
        draft.items[slot].name = name;
    }
    for (name, value) in fragment.as_object().into_iter().flatten() {
        if !["index", "id", "type", "function"].contains(&name.as_str()) && !is_empty(value) {
            draft.charge(name.len() + value.to_string().len())?;
            merge_member(&mut draft.items[slot].raw, name, value);
        }
    }
    draft.append(slot, Field::Arguments, &more)
}

/// Whether `earlier` and then `more` are a JSON object, or the start of one.
fn continues_object(earlier: &str, more: &str) -> bool {
    let joined = [earlier, more].concat();
    !more.is_empty()
        && joined.trim_start().starts_with('{')
        && serde_json::from_str::<Value>(&joined).err().is_none_or(|error| error.is_eof())
}

/// A reply has at most one item of text and one of reasoning, which comes first however late it arrives.
pub(super) fn slot_of(draft: &mut Draft, kind: ItemKind) -> Result<usize, AttemptError> {
    if let Some(slot) = draft.items.iter().position(|item| item.kind == kind) {
        return Ok(slot);
    }
    let slot = draft.open(DraftItem { kind, ..DraftItem::default() })?;
    if kind == ItemKind::Reasoning {
        draft.items.iter_mut().for_each(|item| item.rank += 1);
        draft.items[slot].rank = 0;
    }
    Ok(slot)
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

/// Adds a piece of the member `name` to what came of it before.
fn merge_member(members: &mut Map<String, Value>, name: &str, piece: &Value) {
    let is_streamed = THOUGHT_MEMBERS.contains(&name) || STREAMED_MEMBERS.contains(&name);
    match (members.get_mut(name), piece) {
        (Some(_), _) if is_empty(piece) => {}
        (Some(Value::String(text)), Value::String(more)) if is_streamed => text.push_str(more),
        (Some(Value::Object(inner)), Value::Object(more)) => {
            more.iter().for_each(|(name, piece)| merge_member(inner, name, piece));
        }
        (Some(Value::Array(blocks)), Value::Array(more)) => {
            more.iter().for_each(|block| merge_block(blocks, block))
        }
        _ => drop(members.insert(name.to_owned(), piece.clone())),
    }
}

/// Text arrives in pieces and its signature last. A block with neither, such as an encrypted one, arrives whole.
fn merge_block(blocks: &mut Vec<Value>, piece: &Value) {
    let has_text = STREAMED_MEMBERS.iter().any(|name| !is_empty(&piece[name]));
    let continues = |last: &Value| {
        let is_same = last["type"] == piece["type"] && last["index"] == piece["index"];
        let is_closed = !is_empty(&last["signature"]) && piece["index"].is_null();
        is_same && !is_closed && (has_text || piece.get("signature").is_some())
    };
    match (blocks.last_mut().filter(|last| continues(last)), piece) {
        (Some(Value::Object(last)), Value::Object(more)) => {
            more.iter().for_each(|(name, piece)| merge_member(last, name, piece));
        }
        _ => blocks.push(piece.clone()),
    }
}
