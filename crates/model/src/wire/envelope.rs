//! All of a request but its input.

use std::borrow::Cow;

use serde_json::{Value, json};
use threadkeep_agent::conversation::ToolSpec;

use crate::capabilities::ServerCapabilities;
use crate::fields::{Fields, OptionalField};

/// The Messages API requires a limit. This one is for a model whose own is not known.
pub(crate) const DEFAULT_MAX_OUTPUT: u64 = 32_000;

/// How a model picks its tokens. What is unset is left to the server.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sampling {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
}

/// What a wire format puts around the encoded input.
pub(crate) struct Envelope<'a> {
    pub capabilities: &'a ServerCapabilities,
    pub model: &'a str,
    pub instructions: &'a str,
    pub tools: &'a [ToolSpec],
    pub cache_key: &'a str,
    pub effort: Option<&'a str>,
    pub summary: Option<&'a str>,
    pub verbosity: Option<&'a str>,
    pub service_tier: Option<&'a str>,
    pub sampling: Sampling,
    pub max_output: Option<u64>,
    pub output_schema: Option<&'a Value>,
    pub forbid_tools: bool,
    /// The optional fields that are to be left out.
    pub refused: &'a [OptionalField],
}

/// A tool that the model calls with JSON.
pub(super) struct Function<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub parameters: Cow<'a, Value>,
}

impl<'a> Function<'a> {
    pub fn of(tool: &'a ToolSpec) -> Option<Self> {
        match tool {
            ToolSpec::Function { name, description, parameters } => {
                Some(Self { name, description, parameters: plain_object(parameters) })
            }
            ToolSpec::WebSearch { .. } => None,
        }
    }
}

impl<'a> Envelope<'a> {
    /// The fields that a request for a streamed reply has in every format.
    pub(super) fn streaming_fields(&self) -> Fields<'a> {
        let mut fields = Fields::new(self.model, self.refused);
        fields.set("stream", true);
        for (name, value) in [("temperature", self.sampling.temperature), ("top_p", self.sampling.top_p)] {
            if let Some(value) = value {
                fields.offer(name, value);
            }
        }
        fields
    }

    /// Asks for everything up to the last block to be cached, and says whether it did.
    pub(super) fn offer_cache_mark(&self, fields: &mut Fields) -> bool {
        self.capabilities.cache_marks && fields.offer("cache_control", cache_mark())
    }

    /// Whether single blocks may carry a cache mark, which some servers take that refuse the top-level one.
    pub(super) fn allows_block_marks(&self, fields: &mut Fields) -> bool {
        self.capabilities.cache_marks
            && fields.allows(OptionalField { path: "content.cache_control", choice: None })
    }

    pub(super) fn tool_choice(&self) -> &'static str {
        if self.forbid_tools { "none" } else { "auto" }
    }

    /// `fast` is Codex's word, and older servers know that tier only as `priority`.
    pub(super) fn openai_tier(&self) -> Option<&str> {
        self.service_tier.map(|tier| if tier == "fast" { "priority" } else { tier })
    }

    pub(super) fn response_format(&self) -> Option<Value> {
        self.output_schema.map(|schema| json!({ "type": "json_schema", "json_schema": named_schema(schema) }))
    }
}

pub(super) fn named_schema(schema: &Value) -> Value {
    json!({ "name": "answer", "strict": true, "schema": schema })
}

pub(super) fn cache_mark() -> Value {
    json!({ "type": "ephemeral" })
}

/// OpenAI and Anthropic refuse a whole request for one tool whose schema has alternatives at its root, as some
/// MCP tools do. Their properties are offered side by side, and the tool itself checks the combination.
fn plain_object(schema: &Value) -> Cow<'_, Value> {
    const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
    if schema["type"] == "object" && COMBINATORS.iter().all(|name| schema.get(name).is_none()) {
        return Cow::Borrowed(schema);
    }
    let mut root = schema.as_object().cloned().unwrap_or_default();
    let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
    for combinator in COMBINATORS {
        root.shift_remove(combinator);
        for branch in schema[combinator].as_array().into_iter().flatten() {
            let target = branch["$ref"].as_str().and_then(|target| schema.pointer(target.strip_prefix('#')?));
            for (name, property) in target.unwrap_or(branch)["properties"].as_object().into_iter().flatten() {
                let merged = match properties.get(name) {
                    Some(earlier) if earlier != property => json!({ "anyOf": [earlier, property] }),
                    _ => property.clone(),
                };
                properties.insert(name.clone(), merged);
            }
        }
    }
    root.insert("type".into(), "object".into());
    root.insert("properties".into(), properties.into());
    Cow::Owned(root.into())
}
