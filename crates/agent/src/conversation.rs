//! What a model reads and writes, in no provider's dialect.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use threadkeep_protocol::SharedText;

/// One element of the model's input or output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PromptItem {
    Message {
        role: Role,
        parts: Vec<Part>,
        /// OpenAI's `commentary` or `final_answer`, which its models expect to get back.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        phase: Option<String>,
        /// What else the server had in this item, such as an id or a signature, as a JSON object. It goes back.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<String>,
    },
    /// `name` and `arguments` are as the model wrote them, even when they make no sense.
    Call {
        call_id: String,
        name: String,
        arguments: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<String>,
    },
    Output {
        call_id: String,
        parts: Vec<Part>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        failed: bool,
    },
    /// Changes settings from here on, where a provider can do so without losing its cache. `None` is no change.
    Update { effort: Option<String>, format: Option<AnswerFormat> },
    /// An item that only the model that made it can read, as the JSON to send back.
    Opaque { kind: OpaqueKind, provider: String, json: String },
}

impl PromptItem {
    pub fn text(role: Role, text: impl Into<String>) -> Self {
        Self::Message { role, parts: vec![Part::text(text)], phase: None, native: None }
    }

    /// Whether any of this means something only to the model that made it.
    pub fn is_provider_specific(&self) -> bool {
        matches!(
            self,
            Self::Opaque { .. } | Self::Message { native: Some(_), .. } | Self::Call { native: Some(_), .. }
        )
    }

    pub fn parts(&self) -> &[Part] {
        match self {
            Self::Message { parts, .. } | Self::Output { parts, .. } => parts,
            Self::Call { .. } | Self::Opaque { .. } | Self::Update { .. } => &[],
        }
    }
}

/// Who speaks in a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Developer,
    User,
    Assistant,
}

/// A piece of a message or of a call's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(SharedText),
    /// `blob` is the hash, in hex, under which the store keeps the bytes.
    Image {
        mime: String,
        blob: String,
    },
    /// An `http(s)` address that the provider fetches.
    ImageUrl(String),
}

impl Part {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into().into())
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// What a provider's own item holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OpaqueKind {
    Reasoning,
    Compaction,
    WebSearch,
    /// An item of a type that we do not know.
    Other,
}

/// What a final answer has to be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerFormat {
    Text,
    /// JSON that fits this schema.
    Schema(Value),
}

/// The rules by which an endpoint writes a prompt. If they change, so do the bytes of the same items.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Encoding {
    pub wire: String,
    /// The names of the ways in which this server and model depart from the plain format.
    pub quirks: BTreeSet<String>,
    /// Whether reasoning stays valid when what came before it changes.
    pub keeps_reasoning: bool,
    /// Whether the endpoint understands [`PromptItem::Update`].
    pub appends_updates: bool,
}

/// The settings of a request that are part of what a provider caches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestOptions {
    pub effort: Option<String>,
    pub output_schema: Option<Value>,
    pub verbosity: Option<String>,
    pub service_tier: Option<String>,
}

/// A tool as it is offered to the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolSpec {
    Function {
        name: String,
        description: String,
        /// Threads share it, since a schema takes ten times its text in memory.
        parameters: Arc<Value>,
    },
    /// The endpoint's own search: of the live web, or of its cache.
    WebSearch { live: bool },
}

/// The tokens of one request. `input` includes `cached` and `cache_write`, and `output` includes `reasoning`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub input: u64,
    pub cached: u64,
    /// Tokens that were written to the cache, which some providers bill above the input price.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write: u64,
    pub output: u64,
    pub reasoning: u64,
}

impl Usage {
    pub(crate) fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        *self = self.combine(other, u64::saturating_add);
    }

    pub(crate) fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            input: operation(self.input, other.input),
            cached: operation(self.cached, other.cached),
            cache_write: operation(self.cache_write, other.cache_write),
            output: operation(self.output, other.output),
            reasoning: operation(self.reasoning, other.reasoning),
        }
    }
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}
