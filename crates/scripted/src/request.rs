//! A recorded request, and what tests ask of one.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wire {
    Responses,
    Chat,
    Anthropic,
}

/// A request as it arrived. The helpers read any of the formats, and panic if the request lacks what they are asked for.
#[derive(Debug)]
pub struct Request {
    pub method: String,
    /// With its query string.
    pub path: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub raw: Vec<u8>,
    /// When its last byte arrived.
    pub at: Instant,
    pub(crate) parsed: OnceLock<Value>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
    }

    pub fn body(&self) -> &Value {
        self.parsed.get_or_init(|| serde_json::from_slice(&self.raw).expect("the request's body is JSON"))
    }

    /// Whether `text` is anywhere in the body, as JSON writes it.
    pub fn contains(&self, text: &str) -> bool {
        let quoted = Value::from(text).to_string();
        String::from_utf8_lossy(&self.raw).contains(&quoted[1..quoted.len() - 1])
    }

    /// The items of `input`, or of `messages`.
    pub fn input(&self) -> &[Value] {
        let body = self.body();
        body["input"].as_array().or(body["messages"].as_array()).expect("the request has input")
    }

    /// The names of the tools on offer, or for the endpoint's own their types.
    pub fn tools(&self) -> Vec<&str> {
        let tools = self.body()["tools"].as_array().into_iter().flatten();
        tools
            .filter_map(|t| t["name"].as_str().or(t["function"]["name"].as_str()).or(t["type"].as_str()))
            .collect()
    }

    /// The role and the text of each message, without the results of tools.
    pub fn texts(&self) -> Vec<(&str, String)> {
        let messages = self.input().iter().filter(|item| results_in(item).is_empty());
        messages.filter_map(|item| Some((item["role"].as_str()?, text_of(&item["content"])))).collect()
    }

    /// The text of all messages, one after another.
    pub fn all_text(&self) -> String {
        self.texts().into_iter().map(|(_, text)| text).collect::<Vec<_>>().join("\n")
    }

    /// The text of each tool result, oldest first.
    pub fn outputs(&self) -> Vec<String> {
        let results = self.input().iter().flat_map(results_in);
        results.map(|(_, item)| text_of(item.get("output").unwrap_or(&item["content"]))).collect()
    }

    #[track_caller]
    pub fn last_output(&self) -> String {
        self.outputs().pop().expect("the request has a tool result")
    }

    /// Asserts that each call has one result, after it, and that each result has a call.
    #[track_caller]
    pub fn assert_calls_are_answered(&self) {
        if let Err(complaint) = self.check_calls_are_answered() {
            panic!("{complaint}");
        }
    }

    pub(crate) fn check_calls_are_answered(&self) -> Result<(), String> {
        let mut open = Vec::new();
        for item in self.input() {
            open.extend(calls_in(item));
            for (id, _) in results_in(item) {
                let at = open.iter().position(|call| *call == id);
                open.remove(at.ok_or_else(|| format!("The result for {id} answers no open call."))?);
            }
        }
        if open.is_empty() { Ok(()) } else { Err(format!("These calls have no result: {open:?}")) }
    }

    pub(crate) fn is_for(&self, route: &str) -> bool {
        self.path.split('?').next().is_some_and(|path| path.ends_with(route))
    }

    /// The format of a request to the model, or `None` for any other request.
    pub(crate) fn wire(&self) -> Option<Wire> {
        let routes = [
            ("/responses", Wire::Responses),
            ("/chat/completions", Wire::Chat),
            ("/messages", Wire::Anthropic),
        ];
        routes
            .into_iter()
            .find(|(route, _)| self.method == "POST" && self.is_for(route))
            .map(|(_, wire)| wire)
    }

    pub(crate) fn without_body(&self) -> Self {
        let (method, path, headers) = (self.method.clone(), self.path.clone(), self.headers.clone());
        Self { method, path, headers, raw: Vec::new(), at: self.at, parsed: OnceLock::new() }
    }
}

/// Asserts that each request has the one before as its exact prefix, as a prompt cache needs.
#[track_caller]
pub fn assert_each_extends_the_last(requests: &[Arc<Request>]) {
    assert!(requests.len() > 1, "there are fewer than two requests to compare");
    for (pair, number) in requests.windows(2).zip(2..) {
        let (old, new) = (&pair[0], &pair[1]);
        // As text, because the order of keys matters to a cache.
        for key in ["model", "instructions", "system", "tools", "prompt_cache_key"] {
            assert_eq!(
                old.body()[key].to_string(),
                new.body()[key].to_string(),
                "request {number} changed {key}"
            );
        }
        for (at, item) in old.input().iter().enumerate() {
            let now = new.input().get(at).unwrap_or(&Value::Null);
            assert_eq!(item.to_string(), now.to_string(), "request {number} changed input {at}");
        }
    }
}

/// The ids of the calls that an item or a message makes.
fn calls_in(item: &Value) -> Vec<&Value> {
    if item["type"] == "function_call" || item["type"] == "custom_tool_call" {
        return vec![&item["call_id"]];
    }
    let calls = item["tool_calls"].as_array().into_iter().flatten().chain(blocks_of(item, "tool_use"));
    calls.map(|call| &call["id"]).collect()
}

/// The results that an item or a message holds, each after the id of its call.
fn results_in(item: &Value) -> Vec<(&Value, &Value)> {
    if item["type"] == "function_call_output" || item["type"] == "custom_tool_call_output" {
        vec![(&item["call_id"], item)]
    } else if item["role"] == "tool" {
        vec![(&item["tool_call_id"], item)]
    } else {
        blocks_of(item, "tool_result").map(|block| (&block["tool_use_id"], block)).collect()
    }
}

fn blocks_of<'a>(message: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    message["content"].as_array().into_iter().flatten().filter(move |block| block["type"] == kind)
}

fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => {
            parts.iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n")
        }
        text => text.as_str().unwrap_or_default().to_owned(),
    }
}
