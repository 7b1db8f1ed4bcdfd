//! Lenient readers of a server's JSON. A field that is missing or of the wrong type counts as empty.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, json};
use threadkeep_agent::conversation::Usage;

/// A JSON string, borrowed unless it has escapes. Serde never borrows for a bare `Cow` in an `Option`.
#[derive(Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

pub(super) fn string(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// The texts of a list of parts, refusals included.
pub(super) fn texts(parts: &Value) -> Vec<String> {
    let text = |part: &Value| [part, &part["text"], &part["refusal"]].into_iter().find_map(string);
    match parts {
        Value::Array(parts) => parts.iter().filter_map(text).collect(),
        single => text(single).into_iter().collect(),
    }
}

/// A call's arguments as text. Some servers send them parsed, and a `custom` call has plain input instead.
pub(super) fn arguments(call: &Value) -> String {
    match (&call["arguments"], &call["input"]) {
        (Value::String(text), _) => text.clone(),
        (Value::Null, Value::Null) => String::new(),
        (Value::Null, input) => json!({ "input": input }).to_string(),
        (parsed, _) => parsed.to_string(),
    }
}

/// Token counts, under the names of either of OpenAI's APIs.
pub(super) fn usage(usage: &Value) -> Option<Usage> {
    let count =
        |pointers: &[&str]| pointers.iter().filter_map(|pointer| usage.pointer(pointer)?.as_u64()).max();
    let input = count(&["/input_tokens", "/prompt_tokens"])?;
    let output = count(&["/output_tokens", "/completion_tokens"]).unwrap_or(0);
    // Gemini and xAI count reasoning only in the total.
    let uncounted = count(&["/total_tokens"]).unwrap_or(0).saturating_sub(input).saturating_sub(output);
    let cached = count(&[
        "/input_tokens_details/cached_tokens",
        "/prompt_tokens_details/cached_tokens",
        "/cached_tokens",
        "/prompt_cache_hit_tokens",
        "/cache_read_input_tokens",
    ]);
    let cache_write = count(&[
        "/input_tokens_details/cache_write_tokens",
        "/prompt_tokens_details/cache_write_tokens",
        "/cache_creation_input_tokens",
    ]);
    let reasoning =
        count(&["/output_tokens_details/reasoning_tokens", "/completion_tokens_details/reasoning_tokens"]);
    Some(Usage {
        input,
        cached: cached.unwrap_or(0),
        cache_write: cache_write.unwrap_or(0),
        output: output + uncounted,
        reasoning: reasoning.unwrap_or(0).max(uncounted),
    })
}
