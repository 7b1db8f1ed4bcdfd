//! The events of the Responses API.
//!
//! Servers leave out opening events, closing events, ids or indexes, and some change an item's id between
//! events. So an event goes to the open item that it fits best, and the last event only fills gaps.

use serde::Deserialize;
use serde_json::Value;

use crate::attempt::AttemptError;
use crate::rejection::Rejection;
use crate::wire::draft::{Draft, DraftItem, Field, ItemKind, MAX_OUTPUTS, Progress};
use crate::wire::json::{Text, arguments, string, texts, usage};

/// All that is needed of a delta, which nearly every event is.
#[derive(Deserialize)]
struct DeltaHeader<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Text<'a>>,
    #[serde(borrow)]
    delta: Option<Text<'a>>,
    #[serde(borrow)]
    item_id: Option<Text<'a>>,
    output_index: Option<u64>,
    summary_index: Option<usize>,
    content_index: Option<usize>,
}

/// What an event says of the item that it is about.
#[derive(Clone, Copy)]
struct Key<'a> {
    kind: ItemKind,
    id: Option<&'a str>,
    call_id: Option<&'a str>,
    index: Option<u64>,
}

pub(crate) fn read_event(draft: &mut Draft, name: &[u8], data: &[u8]) -> Result<(), AttemptError> {
    if let Ok(header) = serde_json::from_slice::<DeltaHeader>(data)
        && let Some(Text(delta)) = &header.delta
        && let Some(field) = field(header.kind.as_ref().map_or(name, |kind| kind.0.as_bytes()), &header)
    {
        let id = header.item_id.as_ref().map(|id| &*id.0).filter(|id| !id.is_empty());
        let key = Key { kind: field.kind(), id, call_id: None, index: header.output_index };
        let slot = match find_open(draft, key) {
            Some(slot) => slot,
            // It comes after its item was sent whole.
            None if draft.items.iter().any(|item| key.names(item)) => return Ok(()),
            None => draft.open(key.item())?,
        };
        return draft.append(slot, field, delta);
    }
    let Ok(event) = serde_json::from_slice::<Value>(data) else {
        if data == b"[DONE]" {
            // In place of the last event.
            let looks_whole = !draft.items.is_empty() && draft.items.iter().all(|item| item.done);
            return draft.end_of_data(looks_whole);
        }
        draft.damaged |= data.starts_with(b"{");
        return Ok(());
    };
    let index = event["output_index"].as_u64();
    match event["type"].as_str().map_or(name, str::as_bytes) {
        b"response.output_item.added" => added(draft, &event["item"], index),
        b"response.output_item.done" => done(draft, &event["item"], index),
        b"response.output_text.done" => whole_text(draft, ItemKind::Message, &event, "text"),
        b"response.function_call_arguments.done" => whole_text(draft, ItemKind::Call, &event, "arguments"),
        b"response.completed" | b"response.done" => read_response(draft, &event["response"], "completed"),
        b"response.incomplete" => read_response(draft, &event["response"], "incomplete"),
        b"response.failed" => read_response(draft, &event["response"], "failed"),
        b"error" | b"response.error" => Err(Rejection::from_json(&event).into()),
        b"" if !event["error"].is_null() => Err(Rejection::from_json(&event).into()),
        _ => Ok(()),
    }
}

/// Takes the final `response` object. `implied` is the status that its event stands for, if it came in one.
pub(crate) fn read_response(draft: &mut Draft, response: &Value, implied: &str) -> Result<(), AttemptError> {
    let is = |status| implied == status || response["status"] == status;
    if !response["error"].is_null() {
        return Err(Rejection::from_json(response).into());
    } else if is("failed") || is("cancelled") {
        return Err(AttemptError::unexplained());
    } else if implied.is_empty() && response.get("output").is_none() {
        return Err(AttemptError::not_an_api());
    } else if is("incomplete") {
        let reason = string(&response["incomplete_details"]["reason"]);
        draft.cut_short = Some(reason.unwrap_or_else(|| "the server gave no reason".into()));
    } else if let Some(status) = string(&response["status"]).filter(|status| status != "completed") {
        return Err(AttemptError::Broken(format!("it ended with the status `{status}`")));
    }
    draft.goes_on = response["end_turn"] == false;
    // Some models are not shown the reasoning of earlier turns, by design.
    let withheld = response["input_transformations"].as_array().into_iter().flatten();
    if let Some(last) = withheld.rev().find(|change| change["reason"] != "turn_boundary") {
        draft.withheld_reasoning =
            Some(format!("{} at {}", string(&last["reason"]).unwrap_or_default(), last["id"]));
    }
    reconcile(draft, response["output"].as_array().map_or(&[], Vec::as_slice))?;
    draft.usage = usage(&response["usage"]);
    draft.progress = Progress::Ended;
    Ok(())
}

fn field(kind: &[u8], header: &DeltaHeader) -> Option<Field> {
    Some(match kind {
        b"response.output_text.delta" | b"response.refusal.delta" => Field::Text,
        b"response.function_call_arguments.delta" => Field::Arguments,
        b"response.reasoning_summary_text.delta" => Field::Summary(header.summary_index.unwrap_or(0)),
        b"response.reasoning_text.delta" | b"response.reasoning.delta" => {
            Field::Thought(header.content_index.unwrap_or(0))
        }
        _ => return None,
    })
}

fn added(draft: &mut Draft, json: &Value, index: Option<u64>) -> Result<(), AttemptError> {
    let Some(key) = Key::of(json, index) else { return Ok(()) };
    let is_open = |item: &DraftItem| !item.done && key.names(item) && !differ(index, item.index);
    let slot = draft.items.iter().position(is_open).map_or_else(|| draft.open(key.item()), Ok)?;
    absorb(draft, slot, json, false)
}

fn done(draft: &mut Draft, json: &Value, index: Option<u64>) -> Result<(), AttemptError> {
    let Some(key) = Key::of(json, index) else { return Ok(()) };
    let named = |item: &DraftItem| key.names(item);
    let is_repeat = draft.items.iter().any(|item| item.done && named(item) && says_the_same(item, json))
        && !draft.items.iter().any(|item| !item.done && named(item));
    if is_repeat {
        return Ok(());
    }
    let slot = find_open(draft, key).map_or_else(|| draft.open(key.item()), Ok)?;
    absorb(draft, slot, json, true)
}

/// The end of one part. It matters only from a server that sends no deltas and no whole items.
fn whole_text(draft: &mut Draft, kind: ItemKind, event: &Value, field: &str) -> Result<(), AttemptError> {
    let key =
        Key { kind, id: event["item_id"].as_str(), call_id: None, index: event["output_index"].as_u64() };
    if let (Some(slot), Some(text)) = (find_open(draft, key), event[field].as_str())
        && draft.items[slot].text.is_empty()
    {
        draft.charge(text.len())?;
        draft.items[slot].text = text.to_owned();
    }
    Ok(())
}

/// Adds what only the final list has. A call that was streamed must not be added again, whatever its id now.
fn reconcile(draft: &mut Draft, output: &[Value]) -> Result<(), AttemptError> {
    let listed = output.iter().filter_map(|json| Some((Key::of(json, None)?, json)));
    let listed: Vec<_> = listed.take(MAX_OUTPUTS + 1).collect();
    let mut slots = vec![None; listed.len()];
    let mut claimed = vec![false; draft.items.len()];
    let tests: [fn(Key, &Value, &DraftItem) -> bool; 3] = [
        |key, _, item| key.names(item),
        |_, json, item| says_the_same(item, json),
        |key, _, item| key.kind != ItemKind::Call || !item.done,
    ];
    for test in tests {
        for (&(key, json), slot) in listed.iter().zip(&mut slots).filter(|(_, slot)| slot.is_none()) {
            let mut items = draft.items.iter().zip(&claimed);
            *slot =
                items.position(|(item, claimed)| !claimed && item.kind == key.kind && test(key, json, item));
            if let Some(slot) = *slot {
                claimed[slot] = true;
            }
        }
    }
    let lists_everything = claimed.iter().all(|claimed| *claimed);
    for (rank, ((key, json), slot)) in listed.into_iter().zip(slots).enumerate() {
        let slot = slot.map_or_else(|| draft.open(key.item()), Ok)?;
        let item = &draft.items[slot];
        let lacks_seal =
            item.kind == ItemKind::Reasoning && item.raw.get("encrypted_content").and_then(string).is_none();
        if !item.done || lacks_seal {
            absorb(draft, slot, json, true)?;
        }
        if lists_everything {
            draft.items[slot].rank = rank;
        }
    }
    Ok(())
}

fn says_the_same(item: &DraftItem, json: &Value) -> bool {
    let parsed = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_else(|_| text.into());
    match item.kind {
        ItemKind::Call => json["name"] == item.name && parsed(&arguments(json)) == parsed(&item.text),
        ItemKind::Message => texts(&json["content"]).concat() == item.text,
        _ => json.as_object() == Some(&item.raw),
    }
}

/// Copies what `json` says into an item. Its texts count only once it is `done`, as deltas repeat them.
fn absorb(draft: &mut Draft, slot: usize, json: &Value, done: bool) -> Result<(), AttemptError> {
    draft.charge(json.to_string().len())?;
    let item = &mut draft.items[slot];
    item.done = done;
    item.call_id = string(&json["call_id"]).or(item.call_id.take());
    item.phase = string(&json["phase"]).or(item.phase.take());
    if let Some(name) = string(&json["name"]) {
        item.name = name;
    }
    item.raw = json.as_object().cloned().unwrap_or_default();
    if !done {
        return Ok(());
    }
    match item.kind {
        ItemKind::Message => replace_unless_empty(&mut item.text, texts(&json["content"]).concat()),
        ItemKind::Call => replace_unless_empty(&mut item.text, arguments(json)),
        ItemKind::Reasoning => {
            replace_unless_empty(&mut item.summary, texts(&json["summary"]));
            replace_unless_empty(&mut item.thoughts, texts(&json["content"]));
        }
        ItemKind::Search | ItemKind::Compaction | ItemKind::Other => {}
    }
    Ok(())
}

fn replace_unless_empty<T: Default + PartialEq>(streamed: &mut T, whole: T) {
    if whole != T::default() {
        *streamed = whole;
    }
}

fn find_open(draft: &Draft, key: Key) -> Option<usize> {
    let last = |test: &dyn Fn(&DraftItem) -> bool| {
        draft.items.iter().rposition(|item| !item.done && item.kind == key.kind && test(item))
    };
    let same_index = |item: &DraftItem| key.index.is_some() && key.index == item.index;
    let other_call = |item: &DraftItem| differ(key.call_id, item.call_id.as_deref());
    last(&|item| key.names(item) && !differ(key.index, item.index))
        .or_else(|| last(&|item| key.names(item)))
        .or_else(|| last(&|item| same_index(item) && !other_call(item)))
        .or_else(|| {
            last(&|item| {
                !differ(key.id, item.id.as_deref()) && !differ(key.index, item.index) && !other_call(item)
            })
        })
}

fn differ<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a != b)
}

impl<'a> Key<'a> {
    /// `None` for a call of an unknown type, which could not go back without a result.
    fn of(item: &'a Value, index: Option<u64>) -> Option<Self> {
        let kind = match item["type"].as_str()? {
            "message" => ItemKind::Message,
            "function_call" | "custom_tool_call" => ItemKind::Call,
            "reasoning" => ItemKind::Reasoning,
            "web_search_call" => ItemKind::Search,
            "compaction" | "compaction_summary" => ItemKind::Compaction,
            _ if item["call_id"].is_null() => ItemKind::Other,
            _ => return None,
        };
        let text = |name| item[name].as_str().filter(|text| !text.is_empty());
        Some(Self { kind, id: text("id"), call_id: text("call_id"), index })
    }

    fn item(self) -> DraftItem {
        DraftItem {
            kind: self.kind,
            id: self.id.map(str::to_owned),
            index: self.index,
            ..DraftItem::default()
        }
    }

    /// Whether the ids say that this is `item`. llama.cpp's calls have no id, and its deltas give the call id.
    fn names(self, item: &DraftItem) -> bool {
        let (ours, theirs) = (self.id.or(self.call_id), item.id.as_deref().or(item.call_id.as_deref()));
        let same_call = self.call_id.is_some() && self.call_id == item.call_id.as_deref();
        self.kind == item.kind
            && !differ(self.call_id, item.call_id.as_deref())
            && (ours.is_some() && ours == theirs || same_call && !differ(self.id, item.id.as_deref()))
    }
}
