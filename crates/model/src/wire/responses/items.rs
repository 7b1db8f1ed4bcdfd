//! Reads the whole items of the Responses API.

use serde_json::{Value, json};
use threadkeep_agent::conversation::{OpaqueKind, Part, PromptItem, Role};

use crate::reply::{Detail, Output, Reply, SearchAction};
use crate::wire::draft::{DraftItem, ItemKind};
use crate::wire::json::{arguments, string, texts, usage};

/// Gives an item the form in which it goes back.
pub(crate) fn complete_item(item: &mut DraftItem, was_cut: bool) {
    item.raw.retain(|_, value| !value.is_null());
    let is_unfinished = item.raw.get("status").is_some_and(|status| status == "incomplete");
    if !item.done {
        item.raw.shift_remove("status");
    }
    match item.kind {
        ItemKind::Message => complete_message(item),
        ItemKind::Call => {
            if was_cut && is_unfinished {
                item.text.clear();
            } else if item.text.is_empty() && !was_cut {
                // Only the opening event had the arguments.
                item.text = arguments(&item.raw.clone().into());
            }
            item.raw.retain(|name, _| !["call_id", "name", "arguments", "input"].contains(&name.as_str()));
        }
        ItemKind::Reasoning => {
            item.raw.insert("type".into(), "reasoning".into());
            fill_in(item, "summary", "summary_text", item.summary.clone());
            if !item.thoughts.is_empty() {
                fill_in(item, "content", "reasoning_text", item.thoughts.clone());
            }
        }
        ItemKind::Search => item.detail = Some(search_detail(&item.raw.clone().into())),
        ItemKind::Compaction | ItemKind::Other => {}
    }
}

fn complete_message(item: &mut DraftItem) {
    let content = item.raw.entry("content").or_insert(Value::Null);
    if texts(content).concat() != item.text || !content.is_array() {
        // The text came only as deltas, so there is no item to send back.
        return item.raw.clear();
    }
    if let Some([only]) = content.as_array_mut().map(Vec::as_mut_slice)
        && let Some(text) = only.get_mut("text")
    {
        *text = Value::Null;
    }
    item.raw.retain(|name, _| !["type", "role", "phase"].contains(&name.as_str()));
}

/// Puts texts that came only as deltas in the list `member`. OpenAI requires a `summary`, even an empty one.
fn fill_in(item: &mut DraftItem, member: &str, part_type: &str, streamed: Vec<String>) {
    let parts = item.raw.entry(member).or_insert(Value::Null);
    if !parts.is_array() || texts(parts).concat() != streamed.concat() {
        *parts = streamed.into_iter().map(|text| json!({ "type": part_type, "text": text })).collect();
    }
}

fn search_detail(item: &Value) -> Detail {
    let field = |name| string(&item["action"][name]);
    let queries = Some(texts(&item["action"]["queries"])).filter(|queries| !queries.is_empty());
    let query = field("query").or_else(|| Some(queries.as_ref()?.join(", ")));
    let query = query.or_else(|| field("pattern")).or_else(|| field("url")).unwrap_or_default();
    let action = match item["action"]["type"].as_str() {
        Some("search") => SearchAction::Search { query: field("query"), queries },
        Some("open_page") => SearchAction::OpenPage { url: field("url") },
        Some("find_in_page") => SearchAction::FindInPage { url: field("url"), pattern: field("pattern") },
        _ => SearchAction::Other,
    };
    Detail::WebSearch { query, action }
}

/// Reads an answer of `/responses/compact`.
pub(crate) fn read_compaction(answer: &Value, provider: &str) -> Reply {
    let items =
        answer["output"].as_array().into_iter().flatten().filter_map(|item| compacted(item, provider));
    let outputs = items.enumerate().map(|(slot, item)| Output { slot, item, detail: None });
    Reply { outputs: outputs.collect(), usage: usage(&answer["usage"]), ..Reply::default() }
}

/// The whole list is to be sent back, so what is unknown stays opaque.
fn compacted(item: &Value, provider: &str) -> Option<PromptItem> {
    let opaque = |kind| PromptItem::Opaque { kind, provider: provider.to_owned(), json: item.to_string() };
    Some(match item["type"].as_str().or(item.get("role").map(|_| "message"))? {
        "message" => PromptItem::Message {
            role: match item["role"].as_str()? {
                "assistant" => Role::Assistant,
                "user" => Role::User,
                _ => Role::Developer,
            },
            parts: Some(parts(&item["content"])).filter(|parts| !parts.is_empty())?,
            phase: string(&item["phase"]),
            native: None,
        },
        "function_call" | "custom_tool_call" => PromptItem::Call {
            call_id: string(&item["call_id"])?,
            name: string(&item["name"]).unwrap_or_default(),
            arguments: arguments(item),
            native: None,
        },
        "function_call_output" | "custom_tool_call_output" => PromptItem::Output {
            call_id: string(&item["call_id"])?,
            parts: parts(&item["output"]),
            failed: false,
        },
        "reasoning" => opaque(OpaqueKind::Reasoning),
        "web_search_call" => opaque(OpaqueKind::WebSearch),
        _ => opaque(OpaqueKind::Compaction),
    })
}

fn parts(content: &Value) -> Vec<Part> {
    let listed = content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice);
    let part =
        |part| texts(part).pop().map(Part::text).or_else(|| string(&part["image_url"]).map(Part::ImageUrl));
    listed.iter().filter_map(part).collect()
}
