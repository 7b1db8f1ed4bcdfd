//! The wire formats. Each has a module that writes its requests and reads its replies, and knows no other.
//!
//! This file is the only one that chooses among them. The files beside it hold what they share.

pub mod anthropic;
mod call_ids;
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
use self::draft::{Draft, Received};
use self::envelope::Envelope;
use crate::attempt::AttemptError;
use crate::dialect::Dialect;
use crate::fields::Outgoing;
use crate::rejection::Rejection;

/// A thread's input so far, in one format.
#[derive(Clone)]
pub(crate) enum Encoder {
    Responses(responses::Encoder),
    Chat(chat::Encoder),
    Anthropic(anthropic::Encoder),
}

impl Encoder {
    pub fn new(wire: WireApi) -> Self {
        match wire {
            WireApi::Responses => Self::Responses(Default::default()),
            WireApi::Chat => Self::Chat(Default::default()),
            WireApi::Anthropic => Self::Anthropic(Default::default()),
        }
    }

    /// Appends `item`, whose parts are given as `content`.
    pub fn push(&mut self, dialect: &Dialect, item: &PromptItem, content: &[Content]) {
        match self {
            Self::Responses(encoder) => encoder.push(dialect, item, content),
            Self::Chat(encoder) => encoder.push(dialect, item, content),
            Self::Anthropic(encoder) => encoder.push(dialect, item, content),
        }
    }

    /// A request for a streamed reply.
    pub fn request(&self, envelope: &Envelope) -> Outgoing {
        match self {
            Self::Responses(encoder) => encoder.request(envelope),
            Self::Chat(encoder) => encoder.request(envelope),
            Self::Anthropic(encoder) => encoder.request(envelope),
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
        WireApi::Chat => chat::read_event(draft, data),
        WireApi::Anthropic => anthropic::read_event(draft, name, data),
    }
}

/// Adds a reply that was not streamed to `draft`.
pub(crate) fn read_whole(wire: WireApi, draft: &mut Draft, json: &Value) -> Result<(), AttemptError> {
    match wire {
        WireApi::Responses => responses::read_response(draft, json, ""),
        // Some services refuse with status 200, in a form of their own.
        WireApi::Chat if json["choices"].is_null() => Err(Rejection::from_json(json).into()),
        WireApi::Chat => chat::read_chunk(draft, json),
        WireApi::Anthropic => anthropic::read_message(draft, json),
    }
}

/// Turns a draft into a reply, with its items as they are to go back to `provider`.
pub(crate) fn finish(wire: WireApi, mut draft: Draft, provider: &str) -> Result<Received, AttemptError> {
    let was_cut = draft.cut_short.is_some();
    for item in &mut draft.items {
        match wire {
            WireApi::Responses => responses::complete_item(item, was_cut),
            WireApi::Anthropic => anthropic::complete_item(item, was_cut),
            WireApi::Chat => {}
        }
    }
    draft.finish(provider)
}
