//! What a model reads and writes, in no provider's dialect.

use serde::{Deserialize, Serialize};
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
    },
    /// `name` and `arguments` are as the model wrote them, even when they make no sense.
    Call {
        call_id: String,
        name: String,
        arguments: String,
    },
    Output {
        call_id: String,
        parts: Vec<Part>,
    },
    /// An item that only the provider that made it can read, as the JSON to send back.
    Opaque {
        kind: OpaqueKind,
        provider: String,
        json: String,
    },
}

impl PromptItem {
    pub fn text(role: Role, text: impl Into<String>) -> Self {
        Self::Message { role, parts: vec![Part::text(text)], phase: None }
    }

    pub fn parts(&self) -> &[Part] {
        match self {
            Self::Message { parts, .. } | Self::Output { parts, .. } => parts,
            Self::Call { .. } | Self::Opaque { .. } => &[],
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
}

/// A tool as it is offered to the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolSpec {
    Function {
        name: String,
        description: String,
        parameters: serde_json::Value,
    },
    /// The endpoint's own search: of the live web, or of its cache.
    WebSearch {
        live: bool,
    },
}

/// The tokens of one request. `input` includes `cached`, and `output` includes `reasoning`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub input: u64,
    pub cached: u64,
    pub output: u64,
    pub reasoning: u64,
}
