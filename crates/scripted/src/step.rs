//! What the endpoint answers.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::request::Request;

/// The answer to one request.
#[derive(Clone)]
pub struct Step(pub(crate) Answer);

#[derive(Clone)]
pub(crate) enum Answer {
    /// `framed` adds the events that open and end a reply.
    Stream {
        parts: Arc<[Part]>,
        usage: Usage,
        framed: bool,
    },
    Plain {
        status: u16,
        headers: BTreeMap<String, String>,
        body: Value,
    },
    Computed(Arc<dyn Fn(&Request) -> Step + Send + Sync>),
}

/// A piece of a streamed reply.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Part {
    /// One delta. Deltas with no other output between them make one message.
    Text(String),
    Reasoning {
        summary: String,
        #[serde(default)]
        encrypted: String,
    },
    /// A call of `shell` with this command.
    Shell(String),
    /// A call of `apply_patch`. `*** Begin Patch` and `*** End Patch` are added if they are missing.
    Patch(String),
    /// A string as `arguments` is sent as it stands, so that it can be broken.
    Call {
        name: String,
        arguments: Value,
    },
    /// Any output item of the Responses API, or any block of the Messages API.
    Item(Value),
    /// Ends the reply as incomplete, for this reason.
    CutShort(String),
    /// Bytes for the stream, as one HTTP chunk.
    Raw(#[serde(deserialize_with = "utf8")] Vec<u8>),
    PauseMs(u64),
    /// Sends what came before, and holds the rest until the gate opens.
    #[serde(skip)]
    Wait(Gate),
    /// Sends what came before, and drops the connection.
    Disconnect,
}

/// The tokens that a reply reports. By default 100 in and 10 out.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    pub output: u64,
    pub reasoning: u64,
}

/// Holds any number of streams until it is opened, and then stays open.
#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<OnceLock<()>>);

impl Step {
    pub fn reply(parts: impl IntoIterator<Item = Part>) -> Self {
        Self(Answer::Stream { parts: parts.into_iter().collect(), usage: Usage::default(), framed: true })
    }

    pub fn say(text: impl Into<String>) -> Self {
        Self::reply([Part::text(text)])
    }

    pub fn shell(command: impl Into<String>) -> Self {
        Self::reply([Part::shell(command)])
    }

    pub fn patch(patch: impl Into<String>) -> Self {
        Self::reply([Part::patch(patch)])
    }

    pub fn call(name: impl Into<String>, arguments: impl Into<Value>) -> Self {
        Self::reply([Part::call(name, arguments)])
    }

    /// A stream of only these parts, without the events that open and end a reply.
    pub fn unframed(parts: impl IntoIterator<Item = Part>) -> Self {
        Self(Answer::Stream { parts: parts.into_iter().collect(), usage: Usage::default(), framed: false })
    }

    /// A stream of exactly these bytes.
    pub fn raw(bytes: impl Into<Vec<u8>>) -> Self {
        Self::unframed([Part::raw(bytes)])
    }

    /// A plain HTTP reply. A string is sent as text, and anything else as JSON.
    pub fn http(status: u16, body: impl Into<Value>) -> Self {
        Self(Answer::Plain { status, headers: BTreeMap::new(), body: body.into() })
    }

    /// An HTTP error in OpenAI's shape.
    pub fn error(status: u16, message: &str) -> Self {
        Self::http(status, json!({ "error": { "message": message } }))
    }

    /// OpenAI's answer to input that does not fit.
    pub fn overflow() -> Self {
        let message = "The input is larger than the context window.";
        Self::http(400, json!({ "error": { "message": message, "code": "context_length_exceeded" } }))
    }

    /// An answer of `/responses/compact` that replaces the input by one opaque item.
    pub fn compacted(encrypted: &str) -> Self {
        let item = json!({ "type": "compaction", "id": "cmp_1", "encrypted_content": encrypted });
        Self::http(200, json!({ "object": "response.compaction", "output": [item] }))
    }

    /// A step that depends on the request. If `answer` panics, so does dropping the endpoint.
    pub fn with(answer: impl Fn(&Request) -> Step + Send + Sync + 'static) -> Self {
        Self(Answer::Computed(Arc::new(answer)))
    }

    /// Sets what a streamed reply reports.
    pub fn usage(mut self, reported: Usage) -> Self {
        let Answer::Stream { usage, .. } = &mut self.0 else { panic!("only a streamed reply has usage") };
        *usage = reported;
        self
    }

    /// Sets how many tokens of input a streamed reply reports.
    pub fn tokens(self, input: u64) -> Self {
        self.usage(Usage { input, ..Usage::default() })
    }

    /// Adds a header to a plain HTTP reply.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        let Answer::Plain { headers, .. } = &mut self.0 else { panic!("only a plain reply takes headers") };
        headers.insert(name.to_lowercase(), value.to_owned());
        self
    }
}

impl Part {
    pub fn text(delta: impl Into<String>) -> Self {
        Self::Text(delta.into())
    }

    pub fn reasoning(summary: impl Into<String>, encrypted: impl Into<String>) -> Self {
        Self::Reasoning { summary: summary.into(), encrypted: encrypted.into() }
    }

    pub fn shell(command: impl Into<String>) -> Self {
        Self::Shell(command.into())
    }

    pub fn patch(patch: impl Into<String>) -> Self {
        Self::Patch(patch.into())
    }

    pub fn call(name: impl Into<String>, arguments: impl Into<Value>) -> Self {
        Self::Call { name: name.into(), arguments: arguments.into() }
    }

    pub fn raw(bytes: impl Into<Vec<u8>>) -> Self {
        Self::Raw(bytes.into())
    }

    /// Any event, from its data.
    pub fn event(data: Value) -> Self {
        Self::raw(format!("data: {data}\n\n"))
    }

    pub fn wait(gate: &Gate) -> Self {
        Self::Wait(gate.clone())
    }
}

impl Default for Usage {
    fn default() -> Self {
        Self { input: 100, cached: 0, cache_write: 0, output: 10, reasoning: 0 }
    }
}

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        self.0.get_or_init(|| ());
    }

    /// Blocks until the gate is open.
    pub fn wait(&self) {
        self.0.wait();
    }
}

fn utf8<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    String::deserialize(deserializer).map(String::into_bytes)
}
