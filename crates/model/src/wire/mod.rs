//! The wire formats. Each has a module that writes its requests and reads its replies, and knows no other.
//!
//! This file is the only one that chooses among them. The files beside it hold what they share.

pub mod chat;
pub mod content;
pub mod draft;
pub mod envelope;
mod json;
pub mod responses;

use serde_json::Value;
use threadkeep_agent::conversation::PromptItem;
use threadkeep_config::WireApi;

use self::content::Content;
use self::draft::Draft;
use self::envelope::Envelope;
use crate::attempt::AttemptError;
use crate::capabilities::Dialect;
use crate::reply::Reply;
use crate::rope::Rope;

/// A thread's input so far, in one format.
#[derive(Clone)]
pub(crate) enum Encoder {
    Responses(responses::Encoder),
    Chat(chat::Encoder),
}

impl Encoder {
    pub fn new(wire: WireApi) -> Self {
        match wire {
            WireApi::Responses => Self::Responses(Default::default()),
            WireApi::Chat | WireApi::Anthropic => Self::Chat(Default::default()),
        }
    }

    /// Appends `item`, whose parts are given as `content`.
    pub fn push(&mut self, dialect: &Dialect, item: &PromptItem, content: &[Content]) {
        match self {
            Self::Responses(encoder) => encoder.push(dialect, item, content),
            Self::Chat(encoder) => encoder.push(dialect, item, content),
        }
    }

    /// The route and the body of a request for a streamed reply.
    pub fn request(&self, envelope: &Envelope) -> (&'static str, Rope) {
        match self {
            Self::Responses(encoder) => (responses::ROUTE, encoder.body(envelope)),
            Self::Chat(encoder) => (chat::ROUTE, encoder.body(envelope)),
        }
    }
}

/// Adds one event of a stream to `draft`.
pub(crate) fn read_event(
    wire: WireApi,
    draft: &mut Draft,
    name: &[u8],
    data: &[u8],
) -> Result<(), AttemptError> {
    match wire {
        WireApi::Responses => responses::read_event(draft, name, data),
        WireApi::Chat | WireApi::Anthropic => chat::read_event(draft, data),
    }
}

/// Adds a reply that was not streamed to `draft`.
pub(crate) fn read_whole(wire: WireApi, draft: &mut Draft, json: &Value) -> Result<(), AttemptError> {
    match wire {
        WireApi::Responses => responses::read_response(draft, json, ""),
        WireApi::Chat | WireApi::Anthropic => chat::read_event(draft, json.to_string().as_bytes()),
    }
}

/// Turns a draft into a reply, with its items as they are to go back to `provider`.
pub(crate) fn finish(wire: WireApi, mut draft: Draft, provider: &str) -> Result<Reply, AttemptError> {
    let complete_item = match wire {
        WireApi::Responses => responses::complete_item,
        WireApi::Chat | WireApi::Anthropic => chat::complete_item,
    };
    draft.items.iter_mut().for_each(complete_item);
    draft.finish(provider)
}
