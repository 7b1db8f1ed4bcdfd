//! All of a request but its input.

use serde::Serialize;
use serde_json::{Value, json};
use threadkeep_agent::conversation::ToolSpec;

use crate::capabilities::ServerCapabilities;
use crate::rejection::OptionalField;
use crate::rope::Rope;

/// What a wire format puts around the encoded input.
pub(crate) struct Envelope<'a> {
    pub capabilities: &'a ServerCapabilities,
    pub model: &'a str,
    pub instructions: &'a str,
    pub tools: &'a [ToolSpec],
    pub cache_key: &'a str,
    pub output_schema: Option<&'a Value>,
    pub forbid_tools: bool,
    /// The optional fields that are to be sent, with their values.
    pub optional: &'a [(OptionalField, &'a str)],
}

/// A function tool, in the members that OpenAI's two formats share.
#[derive(Serialize)]
pub(super) struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
}

impl<'a> Function<'a> {
    pub fn of(tool: &'a ToolSpec) -> Option<Self> {
        match tool {
            ToolSpec::Function { name, description, parameters } => {
                Some(Self { name, description, parameters })
            }
            ToolSpec::WebSearch { .. } => None,
        }
    }
}

impl Envelope<'_> {
    /// The start of a body, to which members can be added.
    pub(super) fn open_body(&self) -> Rope {
        let mut body = Rope::default();
        body.raw(r#"{"model":"#);
        body.json(&self.model);
        body
    }

    pub(super) fn value_of(&self, wanted: OptionalField) -> Option<&str> {
        self.optional.iter().find(|(field, _)| *field == wanted).map(|(_, value)| *value)
    }

    pub(super) fn tool_choice(&self) -> &'static str {
        if self.forbid_tools { "none" } else { "auto" }
    }

    pub(super) fn named_schema(&self) -> Option<Value> {
        self.output_schema.map(|schema| json!({ "name": "answer", "strict": true, "schema": schema }))
    }

    pub(super) fn response_format(&self) -> Option<Value> {
        self.named_schema().map(|schema| json!({ "type": "json_schema", "json_schema": schema }))
    }
}
