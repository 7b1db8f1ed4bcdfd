//! What a model's server sends, read as each wire format. A reply does not depend on how it was cut into chunks,
//! and can be sent back.

use std::collections::HashSet;

use serde_json::Value;
use threadkeep_agent::conversation::{Part, PromptItem, Role};
use threadkeep_config::WireApi;
use threadkeep_model::Reply;
use threadkeep_model::fuzzing::{read_refusal, read_stream, write_request};

use super::list;

pub fn run(input: &[u8]) {
    read_refusal(input);
    for (wire, model) in [
        (WireApi::Responses, "gpt-6.2"),
        (WireApi::Chat, "gemini-4"),
        (WireApi::Anthropic, "claude-opus-5-6"),
    ] {
        let Some((events, reply)) = read_stream(wire, [input]) else { continue };
        let (chunked_events, chunked) = read_stream(wire, input.chunks(1 + input.len() % 40)).unwrap();
        assert_eq!((events, without_ids(&reply)), (chunked_events, without_ids(&chunked)));
        check_request(&write_request(wire, model, &conversation(reply)));
    }
}

/// A call that came with no id is given a random one.
fn without_ids(reply: &Reply) -> Reply {
    let mut reply = reply.clone();
    for output in &mut reply.outputs {
        if let PromptItem::Call { call_id, .. } = &mut output.item {
            call_id.clear();
        }
    }
    reply
}

fn conversation(reply: Reply) -> Vec<PromptItem> {
    let mut items = vec![PromptItem::text(Role::User, "go")];
    let mut results = Vec::new();
    let mut ids = HashSet::new();
    for output in reply.outputs {
        if let PromptItem::Call { call_id, .. } = &output.item {
            assert!(!call_id.is_empty() && ids.insert(call_id.clone()), "a call has no id of its own");
            results.push(PromptItem::Output {
                call_id: call_id.clone(),
                parts: vec![Part::text("ok")],
                failed: false,
            });
        }
        items.push(output.item);
    }
    [items, results, vec![PromptItem::text(Role::User, "go on")]].concat()
}

fn check_request(body: &[u8]) {
    let request: Value = match serde_json::from_slice(body) {
        // An item that was nested to the reader's limit is deeper inside a request.
        Err(error) if error.to_string().starts_with("recursion limit") => return,
        request => request.unwrap(),
    };
    let items = request["input"].as_array().or(request["messages"].as_array()).unwrap();
    let (mut calls, mut results) = (Vec::new(), Vec::new());
    for item in items {
        let blocks = list(&item["content"]);
        if request["max_tokens"].is_u64() {
            let last = blocks.last().expect("a message is empty");
            assert_ne!(last["type"], "thinking", "a message ends with thinking");
            calls.extend(blocks.iter().filter(|block| block["type"] == "tool_use").map(|block| &block["id"]));
            if item["role"] == "user" {
                results.extend(blocks.iter().filter_map(|block| block.get("tool_use_id")));
            }
        } else if request["input"].is_array() {
            match item["type"].as_str() {
                Some("function_call" | "custom_tool_call") => calls.push(&item["call_id"]),
                Some("function_call_output" | "custom_tool_call_output") => results.push(&item["call_id"]),
                _ => {}
            }
        } else if item["role"] == "tool" {
            results.push(&item["tool_call_id"]);
        } else {
            calls.extend(list(&item["tool_calls"]).iter().map(|call| &call["id"]));
        }
    }
    assert_eq!(calls, results, "calls and results do not pair up");
}
