//! Reads the events of the Messages API.

use serde_json::Value;
use threadkeep_agent::conversation::Usage;

use crate::attempt::AttemptError;
use crate::rejection::Rejection;
use crate::wire::draft::{Draft, DraftItem, Field, ItemKind};
use crate::wire::json::string;

pub(crate) fn read_event(draft: &mut Draft, name: &[u8], data: &[u8]) -> Result<(), AttemptError> {
    let Ok(event) = serde_json::from_slice::<Value>(data) else {
        draft.damaged |= data.starts_with(b"{");
        return Ok(());
    };
    let index = event["index"].as_u64();
    match event["type"].as_str().map_or(name, str::as_bytes) {
        b"message_start" => {
            absorb_totals(draft, &event["message"]);
            Ok(())
        }
        b"content_block_start" => open_block(draft, &event["content_block"], index),
        b"content_block_delta" => absorb_delta(draft, &event["delta"], index),
        b"message_delta" => {
            absorb_totals(draft, &event);
            absorb_stop(draft, &event["delta"])
        }
        b"message_stop" => {
            let looks_whole = !draft.items.is_empty() && !draft.items.iter().any(DraftItem::is_cut_call);
            draft.end_of_data(looks_whole)
        }
        _ if !event["error"].is_null() => Err(Rejection::from_json(&event).into()),
        _ => Ok(()),
    }
}

/// Reads the answer of a server that does not stream.
pub(crate) fn read_message(draft: &mut Draft, message: &Value) -> Result<(), AttemptError> {
    if !message["error"].is_null() {
        return Err(Rejection::from_json(message).into());
    }
    for block in message["content"].as_array().ok_or_else(AttemptError::not_an_api)? {
        open_block(draft, block, None)?;
    }
    absorb_totals(draft, message);
    absorb_stop(draft, message)
}

/// Gives an item the form in which it goes back.
pub(crate) fn complete_item(item: &mut DraftItem, was_cut: bool) {
    let input = item.raw.get("input").map(Value::to_string);
    match item.kind {
        ItemKind::Message | ItemKind::Call => {
            // A call with no arguments has no deltas, and neither has one that was cut before its first.
            let may_be_cut = was_cut && input.as_deref() == Some("{}");
            if item.kind == ItemKind::Call && item.text.is_empty() && !may_be_cut {
                item.text = input.unwrap_or_default();
            }
            let standard = ["type", "text", "id", "name", "input"];
            item.raw.retain(|name, value| !standard.contains(&name.as_str()) && !value.is_null());
        }
        ItemKind::Reasoning if item.raw.get("type").is_some_and(|kind| kind == "thinking") => {
            item.raw.insert("thinking".into(), item.summary.concat().into());
        }
        _ => {
            if let Ok(input) = serde_json::from_str(&item.text) {
                item.raw.insert("input".into(), input);
            }
        }
    }
}

fn open_block(draft: &mut Draft, block: &Value, index: Option<u64>) -> Result<(), AttemptError> {
    let kind = match block["type"].as_str() {
        Some("text") => ItemKind::Message,
        Some("tool_use") => ItemKind::Call,
        Some("thinking" | "redacted_thinking") => ItemKind::Reasoning,
        Some(_) => ItemKind::Other,
        None => return Ok(()),
    };
    draft.charge(block.to_string().len())?;
    let slot = draft.open(DraftItem {
        kind,
        index,
        id: string(&block["id"]),
        name: string(&block["name"]).unwrap_or_default(),
        raw: block.as_object().cloned().unwrap_or_default(),
        ..DraftItem::default()
    })?;
    match kind {
        ItemKind::Message => draft.append(slot, Field::Text, block["text"].as_str().unwrap_or_default()),
        ItemKind::Reasoning => {
            draft.append(slot, Field::Summary(0), block["thinking"].as_str().unwrap_or_default())
        }
        _ => Ok(()),
    }
}

fn absorb_delta(draft: &mut Draft, delta: &Value, index: Option<u64>) -> Result<(), AttemptError> {
    let Some(slot) = draft.items.iter().rposition(|item| item.index == index) else {
        draft.damaged = true;
        return Ok(());
    };
    let text = |name| delta[name].as_str().unwrap_or_default();
    match (delta["type"].as_str().unwrap_or_default(), draft.items[slot].kind) {
        ("text_delta", ItemKind::Message) => draft.append(slot, Field::Text, text("text")),
        ("thinking_delta", ItemKind::Reasoning) => draft.append(slot, Field::Summary(0), text("thinking")),
        ("input_json_delta", ItemKind::Call | ItemKind::Other) => {
            draft.append(slot, Field::Arguments, text("partial_json"))
        }
        ("signature_delta", ItemKind::Reasoning) => {
            draft.charge(text("signature").len())?;
            match draft.items[slot].raw.entry("signature").or_insert(Value::Null) {
                Value::String(signature) => signature.push_str(text("signature")),
                missing => *missing = text("signature").into(),
            }
            Ok(())
        }
        ("citations_delta", ItemKind::Message) => {
            draft.charge(delta.to_string().len())?;
            match draft.items[slot].raw.entry("citations").or_insert(Value::Null) {
                Value::Array(citations) => citations.push(delta["citation"].clone()),
                missing => *missing = vec![delta["citation"].clone()].into(),
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn absorb_stop(draft: &mut Draft, message: &Value) -> Result<(), AttemptError> {
    let Some(reason) = string(&message["stop_reason"]) else { return Ok(()) };
    draft.stop(&reason)?;
    if let (Some(cut_short), Some(explanation)) =
        (&mut draft.cut_short, string(&message["stop_details"]["explanation"]))
    {
        *cut_short = format!("{cut_short}. {explanation}");
    }
    Ok(())
}

/// Takes the usage and the list of dropped thinking. A later count replaces an earlier one, if it is given.
fn absorb_totals(draft: &mut Draft, message: &Value) {
    let dropped = message["input_transformations"].as_array().into_iter().flatten();
    if let Some(last) = dropped.rev().find(|change| change["type"] == "thinking_dropped") {
        draft.withheld_reasoning =
            Some(format!("{} at {}", string(&last["reason"]).unwrap_or_default(), last["path"]));
    }
    if !message["usage"].is_object() {
        return;
    }
    let count = |pointer| message["usage"].pointer(pointer).and_then(Value::as_u64);
    let old = draft.usage.unwrap_or_default();
    // Some servers end with zeros for what they gave at the start.
    let of_input = |pointer, old| count(pointer).filter(|count| *count > 0).unwrap_or(old);
    let fresh =
        of_input("/input_tokens", old.input.saturating_sub(old.cached).saturating_sub(old.cache_write));
    let cached = of_input("/cache_read_input_tokens", old.cached);
    let cache_write = of_input("/cache_creation_input_tokens", old.cache_write);
    draft.usage = Some(Usage {
        input: fresh.saturating_add(cached).saturating_add(cache_write),
        cached,
        cache_write,
        output: count("/output_tokens").unwrap_or(old.output),
        reasoning: count("/output_tokens_details/thinking_tokens").unwrap_or(old.reasoning),
    });
}
