//! Reads the whole items of the Responses API. A field that is missing or of the wrong type counts as empty.

use serde_json::{Value, json};
use threadkeep_agent::conversation::{OpaqueKind, Part, PromptItem, Role, Usage};

use crate::reply::{Detail, SearchAction};

pub(crate) fn string(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// The texts of a list of parts, refusals included.
pub(crate) fn texts(parts: &Value) -> Vec<String> {
    let text = |part: &Value| [part, &part["text"], &part["refusal"]].into_iter().find_map(string);
    match parts {
        Value::Array(parts) => parts.iter().filter_map(text).collect(),
        single => text(single).into_iter().collect(),
    }
}

/// A call's arguments as text. Some servers send them parsed, and a `custom` call has plain input instead.
pub(crate) fn arguments(call: &Value) -> String {
    match (&call["arguments"], &call["input"]) {
        (Value::String(text), _) => text.clone(),
        (Value::Null, Value::Null) => String::new(),
        (Value::Null, input) => json!({ "input": input }).to_string(),
        (parsed, _) => parsed.to_string(),
    }
}

/// Token counts, under the names of either API.
pub(crate) fn usage(usage: &Value) -> Option<Usage> {
    let count = |pointers: [&str; 2]| pointers.iter().find_map(|pointer| usage.pointer(pointer)?.as_u64());
    let cached = ["/input_tokens_details/cached_tokens", "/prompt_tokens_details/cached_tokens"];
    let reasoning =
        ["/output_tokens_details/reasoning_tokens", "/completion_tokens_details/reasoning_tokens"];
    Some(Usage {
        input: count(["/input_tokens", "/prompt_tokens"])?,
        cached: count(cached).unwrap_or(0),
        output: count(["/output_tokens", "/completion_tokens"]).unwrap_or(0),
        reasoning: count(reasoning).unwrap_or(0),
    })
}

pub(crate) fn search_detail(item: &Value) -> Detail {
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

/// An item of `/responses/compact`. The whole list is to be sent back, so what is unknown stays opaque.
pub(crate) fn compacted(item: &Value, provider: &str) -> Option<PromptItem> {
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
        },
        "function_call" => PromptItem::Call {
            call_id: string(&item["call_id"])?,
            name: string(&item["name"]).unwrap_or_default(),
            arguments: arguments(item),
        },
        "function_call_output" => {
            PromptItem::Output { call_id: string(&item["call_id"])?, parts: parts(&item["output"]) }
        }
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
