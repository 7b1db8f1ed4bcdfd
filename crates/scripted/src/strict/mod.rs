//! Strict mode: the rules of real services, as their SDKs and guides state them.
//!
//! A request that breaks one gets a 400. So does one that the service would take at a silent cost, such as a
//! prompt that is never cached. Where clients learn from a service's wording, the message has its key phrase.

mod anthropic;
mod chat;
mod responses;

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;
use serde_json::Value;

use crate::request::{Request, Wire};

/// Ends the id of an item that directly followed reasoning.
pub(crate) const AFTER_REASONING: &str = "r";

/// A service whose rules the endpoint can enforce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    OpenAi,
    Anthropic,
    Gemini,
    OpenRouter,
    /// With Qwen's chat template.
    Vllm,
    DeepSeek,
    Mistral,
    Groq,
}

/// Why a request is refused.
type Verdict = Result<(), String>;

impl Service {
    pub(crate) fn check(self, request: &Request) -> Verdict {
        require(serde_json::from_slice::<Value>(&request.raw).is_ok(), "The body is not JSON.")?;
        let body = request.body();
        require(body["input"].is_array() || body["messages"].is_array(), "The request has no input.")?;
        request.check_calls_are_answered()?;
        for tool in list(&body["tools"]) {
            let schema = [&tool["parameters"], &tool["function"]["parameters"], &tool["input_schema"]];
            let has_alternatives =
                |schema: &&Value| ["anyOf", "oneOf", "allOf"].iter().any(|key| schema.get(key).is_some());
            require(!schema.iter().any(has_alternatives), "A tool's schema has alternatives at its root.")?;
        }
        match (self, request.wire()) {
            (Self::Anthropic, Some(Wire::Anthropic)) => anthropic::check(request),
            (Self::OpenAi, Some(Wire::Responses)) => responses::check(request),
            (Self::Anthropic, _) | (_, Some(Wire::Responses | Wire::Anthropic) | None) => {
                Err("This service is not spoken to in that format.".to_owned())
            }
            (_, Some(Wire::Chat)) => chat::check(self, request),
        }
    }

    /// What ends the seal of reasoning that follows the first `items` of the input. It names the model and,
    /// where the service binds reasoning to its prefix, all that came before.
    pub(crate) fn stamp(self, request: &Request, items: usize) -> String {
        let (body, mut hasher) = (request.body(), DefaultHasher::new());
        body["model"].hash(&mut hasher);
        if self != Self::Gemini {
            let head = ["instructions", "system", "tools"].map(|name| &body[name]);
            head.into_iter()
                .chain(&request.input()[..items])
                .for_each(|json| hash_unmarked(json, &mut hasher));
        }
        format!("{:016x}", hasher.finish())
    }

    /// Whether `seal` was made for this model and for what comes before item `index`.
    fn has_sealed(self, request: &Request, index: usize, seal: &Value) -> bool {
        seal.as_str().is_some_and(|seal| seal.ends_with(&self.stamp(request, index)))
    }
}

/// A cache mark may move without changing the prefix.
fn hash_unmarked(json: &Value, hasher: &mut DefaultHasher) {
    match json {
        Value::Array(elements) => elements.iter().for_each(|element| hash_unmarked(element, hasher)),
        Value::Object(members) => {
            for (name, value) in members.iter().filter(|(name, _)| *name != "cache_control") {
                name.hash(hasher);
                hash_unmarked(value, hasher);
            }
        }
        plain => plain.hash(hasher),
    }
}

fn require(holds: bool, complaint: &str) -> Verdict {
    if holds { Ok(()) } else { Err(complaint.to_owned()) }
}

fn list(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

fn text(json: &Value) -> &str {
    json.as_str().unwrap_or_default()
}

/// Whether `name` has only letters, digits, dashes and underscores, and from one to `max` of them.
fn is_plain(name: &Value, max: usize) -> bool {
    let name = text(name);
    (1..=max).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn check_openai_effort(effort: &Value) -> Verdict {
    let known = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
    require(effort.is_null() || known.contains(&text(effort)), "Invalid value for 'reasoning.effort'.")
}
