//! The rules of Anthropic's Messages API.

use std::collections::HashSet;

use serde_json::Value;

use super::{Service, Verdict, is_plain, list, require, text};
use crate::request::Request;

const MAX_CACHE_MARKS: usize = 4;
const MAX_IMAGE_BASE64: usize = 5 << 20;

pub(super) fn check(request: &Request) -> Verdict {
    let (body, messages) = (request.body(), request.input());
    require(request.header("anthropic-version").is_some(), "The header anthropic-version is required.")?;
    require(body["max_tokens"].is_u64(), "max_tokens: Field required")?;
    for name in
        ["temperature", "top_p", "top_k", "prompt_cache_key", "store", "reasoning_effort", "instructions"]
    {
        require(body.get(name).is_none(), &format!("{name}: Extra inputs are not permitted"))?;
    }
    let has_beta =
        request.header("anthropic-beta").is_some_and(|betas| betas.contains("thinking-binding-controls"));
    require(has_beta || body["thinking"]["block_binding"].is_null(), "block_binding needs its beta header.")?;

    let blocks = || messages.iter().flat_map(|message| list(&message["content"]));
    let is_marked = |block: &&Value| !block["cache_control"].is_null();
    let marks_of_messages = blocks().chain([body]).filter(is_marked).count();
    let other_marks = list(&body["system"]).iter().chain(list(&body["tools"])).filter(is_marked).count();
    require(marks_of_messages > 0, "The conversation has no cache mark, so it would be billed in full.")?;
    require(marks_of_messages + other_marks <= MAX_CACHE_MARKS, "There are more than four cache marks.")?;

    require(
        messages.last().is_some_and(|last| last["role"] == "user"),
        "The last message must be the user's.",
    )?;
    let mut call_ids = HashSet::new();
    for (index, message) in messages.iter().enumerate() {
        let content = list(&message["content"]);
        require(message["content"].is_string() || !content.is_empty(), "A message is empty.")?;
        require(
            content.last().is_none_or(|last| !text(&last["type"]).ends_with("thinking")),
            "A message may not end with thinking.",
        )?;
        for block in content {
            check_block(request, index, block)?;
            require(
                block["type"] != "tool_use" || call_ids.insert(&block["id"]),
                "`tool_use` ids must be unique",
            )?;
        }
        let calls = content.iter().filter(|block| block["type"] == "tool_use").count();
        let next = messages.get(index + 1).map_or(&[][..], |next| list(&next["content"]));
        let results = next.iter().take_while(|block| block["type"] == "tool_result").count();
        require(calls == results, "All results of a step must come first in the next message.")?;
    }
    Ok(())
}

fn check_block(request: &Request, message: usize, block: &Value) -> Verdict {
    match text(&block["type"]) {
        "text" => require(!text(&block["text"]).trim().is_empty(), "A text block is empty."),
        "image" => {
            require(text(&block["source"]["data"]).len() <= MAX_IMAGE_BASE64, "An image exceeds 5 MB.")
        }
        "tool_use" => {
            require(is_plain(&block["id"], 64), "tool_use.id: String should match its pattern")?;
            require(
                is_plain(&block["name"], 128) && block["input"].is_object(),
                "A call's name or input is not valid.",
            )
        }
        "tool_result" => list(&block["content"]).iter().try_for_each(|inner| {
            require(
                block["is_error"] != true || inner["type"] == "text",
                "A result with is_error holds only text.",
            )?;
            check_block(request, message, inner)
        }),
        "thinking" => require(
            Service::Anthropic.has_sealed(request, message, &block["signature"]),
            "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
        ),
        "redacted_thinking" => Ok(()),
        other => Err(format!("There is no block of the type {other:?}.")),
    }
}
