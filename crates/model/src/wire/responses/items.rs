//! Reads the whole items of the Responses API.

use serde_json::Value;
use threadkeep_agent::conversation::{OpaqueKind, Part, PromptItem, Role, Usage};

use crate::reply::{Detail, SearchAction};
use crate::wire::json::{arguments, string, texts, usage};

pub(super) fn search_detail(item: &Value) -> Detail {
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

/// The items and the usage in an answer of `/responses/compact`.
pub(crate) fn read_compaction(answer: &Value, provider: &str) -> (Vec<PromptItem>, Option<Usage>) {
    let output = answer["output"].as_array().into_iter().flatten();
    (output.filter_map(|item| compacted(item, provider)).collect(), usage(&answer["usage"]))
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
