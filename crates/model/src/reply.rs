//! What comes back from a model.

use std::time::Duration;

use threadkeep_agent::conversation::{PromptItem, Usage};

/// Progress of a request. A `slot` identifies one output of the reply.
#[derive(Clone, Debug, PartialEq)]
pub enum StreamEvent {
    Text {
        slot: usize,
        delta: String,
    },
    ReasoningSummary {
        slot: usize,
        index: usize,
        delta: String,
    },
    ReasoningText {
        slot: usize,
        index: usize,
        delta: String,
    },
    /// The endpoint has begun a search.
    WebSearch {
        slot: usize,
    },
    /// The request will be sent again after `wait`. Every slot so far is void, and numbering restarts.
    Retrying {
        attempt: u32,
        max: u32,
        wait: Duration,
        reason: String,
    },
    Warning(String),
    /// The tokens of a reply that was discarded.
    Spent(Usage),
}

/// A model's whole answer to one request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    /// In the model's order. It may be empty, and may have slots that no event named.
    /// Call ids are never empty and never repeat.
    pub outputs: Vec<Output>,
    pub usage: Option<Usage>,
    /// Why the model was stopped before it had finished.
    pub cut_short: Option<String>,
    /// The model has more to do, even if it made no call.
    pub goes_on: bool,
}

/// One item of a reply, with the slot that its events named.
#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub slot: usize,
    pub item: PromptItem,
    /// Set for the opaque items that a client can show.
    pub detail: Option<Detail>,
}

/// What a client may show of an opaque item.
#[derive(Clone, Debug, PartialEq)]
pub enum Detail {
    Reasoning { summary: Vec<String>, content: Vec<String> },
    WebSearch { query: String, action: SearchAction },
}

/// What the endpoint's own search tool did.
#[derive(Clone, Debug, PartialEq)]
pub enum SearchAction {
    Search { query: Option<String>, queries: Option<Vec<String>> },
    OpenPage { url: Option<String> },
    FindInPage { url: Option<String>, pattern: Option<String> },
    Other,
}

impl Reply {
    pub(crate) fn has_calls(&self) -> bool {
        self.outputs.iter().any(|output| matches!(output.item, PromptItem::Call { .. }))
    }

    pub(crate) fn has_text(&self) -> bool {
        self.outputs.iter().any(|output| matches!(output.item, PromptItem::Message { .. }))
    }
}
