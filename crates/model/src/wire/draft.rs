//! A reply while it arrives, in any wire format.

use std::collections::HashSet;

use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use threadkeep_agent::conversation::{OpaqueKind, Part, PromptItem, Role, Usage};

use crate::attempt::AttemptError;
use crate::error::{ErrorKind, ModelError};
use crate::reply::{Detail, Output, Reply, StreamEvent};
use crate::wire::chat::ThinkTags;

const MAX_REPLY: usize = 32 << 20;
pub(crate) const MAX_OUTPUTS: usize = 2048;
const MAX_PARTS: usize = 1024;

/// The outputs so far, and what the server has said of the reply as a whole.
#[derive(Default)]
pub(crate) struct Draft {
    /// Indexed by slot.
    pub items: Vec<DraftItem>,
    /// Events not yet handed over, with neighbouring deltas merged.
    pub events: Vec<StreamEvent>,
    pub progress: Progress,
    pub usage: Option<Usage>,
    pub cut_short: Option<String>,
    /// Whether an event was unreadable, so that what was put together from deltas may have a hole.
    pub damaged: bool,
    pub goes_on: bool,
    /// Why the server kept earlier reasoning from the model, if it did.
    pub withheld_reasoning: Option<String>,
    /// The members of a Chat Completions message that have come in deltas.
    pub streamed_members: HashSet<String>,
    pub think_tags: ThinkTags,
    is_unconfirmed: bool,
    bytes: usize,
}

/// A reply, with what the server said around it.
#[derive(Debug, Default)]
pub(crate) struct Received {
    pub reply: Reply,
    /// The stream ended in good order and looks whole, but never said that the model had finished.
    pub is_unconfirmed: bool,
    pub withheld_reasoning: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Progress {
    #[default]
    Streaming,
    /// The outputs are complete, and the usage may follow.
    Finished,
    Ended,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum ItemKind {
    #[default]
    Message,
    Call,
    Reasoning,
    Search,
    Compaction,
    /// A type that we do not know, which only goes back.
    Other,
}

/// Where a delta goes.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    Text,
    Arguments,
    Summary(usize),
    Thought(usize),
}

/// One output while it arrives.
#[derive(Default)]
pub(crate) struct DraftItem {
    pub kind: ItemKind,
    pub id: Option<String>,
    pub call_id: Option<String>,
    /// The server's number for it.
    pub index: Option<u64>,
    /// Its place in the reply.
    pub rank: usize,
    /// Whether the server has sent it whole.
    pub done: bool,
    pub name: String,
    /// A message's text, or a call's arguments.
    pub text: String,
    pub phase: Option<String>,
    pub summary: Vec<String>,
    pub thoughts: Vec<String>,
    /// The item as the server last sent it. In the end it is what goes back, less a text or a call's own members.
    pub raw: Map<String, Value>,
    /// What a client may show of an item that is neither text, a call nor reasoning.
    pub detail: Option<Detail>,
}

impl Field {
    pub fn kind(self) -> ItemKind {
        match self {
            Self::Text => ItemKind::Message,
            Self::Arguments => ItemKind::Call,
            Self::Summary(_) | Self::Thought(_) => ItemKind::Reasoning,
        }
    }
}

impl Draft {
    /// Adds an item and gives its slot.
    pub fn open(&mut self, item: DraftItem) -> Result<usize, AttemptError> {
        let slot = self.items.len();
        if slot == MAX_OUTPUTS {
            let message = format!("The server sent a reply of more than {MAX_OUTPUTS} items.");
            return Err(AttemptError::Final(ModelError::other(message)));
        }
        self.charge(item.id.as_ref().map_or(0, String::len))?;
        if item.kind == ItemKind::Search {
            self.events.push(StreamEvent::WebSearch { slot });
        }
        self.items.push(DraftItem { rank: slot, ..item });
        Ok(slot)
    }

    /// Counts `bytes` that the reply keeps.
    pub fn charge(&mut self, bytes: usize) -> Result<(), AttemptError> {
        self.bytes += bytes;
        if self.bytes > MAX_REPLY { Err(AttemptError::too_large("a reply", MAX_REPLY)) } else { Ok(()) }
    }

    pub fn append(&mut self, slot: usize, field: Field, text: &str) -> Result<(), AttemptError> {
        if text.is_empty() {
            return Ok(());
        }
        self.charge(text.len())?;
        let item = &mut self.items[slot];
        let (target, index) = match field {
            Field::Text | Field::Arguments => (&mut item.text, 0),
            Field::Summary(index) => part(&mut item.summary, index),
            Field::Thought(index) => part(&mut item.thoughts, index),
        };
        target.push_str(text);
        match (field, self.events.last_mut()) {
            (Field::Arguments, _) => {}
            (Field::Text, Some(StreamEvent::Text { slot: last, delta })) if *last == slot => {
                delta.push_str(text)
            }
            (Field::Summary(_), Some(StreamEvent::ReasoningSummary { slot: last, index: at, delta }))
            | (Field::Thought(_), Some(StreamEvent::ReasoningText { slot: last, index: at, delta }))
                if (*last, *at) == (slot, index) =>
            {
                delta.push_str(text);
            }
            (Field::Text, _) => self.events.push(StreamEvent::Text { slot, delta: text.into() }),
            (Field::Summary(_), _) => {
                self.events.push(StreamEvent::ReasoningSummary { slot, index, delta: text.into() });
            }
            (Field::Thought(_), _) => {
                self.events.push(StreamEvent::ReasoningText { slot, index, delta: text.into() });
            }
        }
        Ok(())
    }

    /// Takes the `finish_reason` or `stop_reason`. Gateways pass on their upstream's words, so there is one list.
    pub fn stop(&mut self, reason: &str) -> Result<(), AttemptError> {
        match reason.to_lowercase().as_str() {
            "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" | "tool_calls" | "tool_use"
            | "function_call" | "end" | "complete" | "normal" | "tool_call" => {}
            "pause_turn" => self.goes_on = true,
            "length" | "max_tokens" | "model_length" | "content_filter" | "refusal" | "safety"
            | "sensitive" => {
                self.cut_short = Some(reason.to_owned());
            }
            "model_context_window_exceeded" => {
                let message = "The conversation and the answer do not fit the model's window.";
                return Err(AttemptError::Final(ModelError::new(
                    ErrorKind::Overflow { window: None },
                    message,
                )));
            }
            _ => {
                self.progress = Progress::Streaming;
                return Err(AttemptError::Broken(format!("it ended with the reason `{reason}`")));
            }
        }
        self.progress = Progress::Finished;
        Ok(())
    }

    /// Takes the marker that ends a stream, which a gateway also sends when its own source has died.
    pub fn end_of_data(&mut self, looks_whole: bool) -> Result<(), AttemptError> {
        if self.progress == Progress::Streaming {
            if !looks_whole {
                return Err(AttemptError::ended_early());
            }
            self.is_unconfirmed = true;
        }
        self.progress = Progress::Ended;
        Ok(())
    }

    pub fn finish(self, provider: &str) -> Result<Received, AttemptError> {
        if self.progress == Progress::Streaming {
            return Err(AttemptError::ended_early());
        }
        if self.damaged && (self.items.is_empty() || self.items.iter().any(|item| !item.done)) {
            return Err(AttemptError::Broken("an event was not valid JSON".into()));
        }
        let mut items: Vec<_> = self.items.into_iter().enumerate().collect();
        items.sort_by_key(|(_, item)| item.rank);
        if self.cut_short.is_some() {
            items.retain(|(_, item)| !item.is_cut_call());
        }
        // LocalAI sends one call under several indexes. Its id alone cannot tell, since different calls share that.
        let mut calls = HashSet::new();
        items.retain(|(_, item)| item.identity().is_none_or(|identity| calls.insert(identity)));
        let mut call_ids = HashSet::new();
        let outputs = items.into_iter().filter_map(|(slot, item)| item.output(slot, provider, &mut call_ids));
        let reply = Reply {
            outputs: outputs.collect(),
            usage: self.usage,
            cut_short: self.cut_short,
            goes_on: self.goes_on,
        };
        Ok(Received {
            reply,
            is_unconfirmed: self.is_unconfirmed,
            withheld_reasoning: self.withheld_reasoning,
        })
    }
}

impl DraftItem {
    /// For a reply that was stopped. Cut before its first byte, a call would pass for one with no arguments.
    pub fn is_cut_call(&self) -> bool {
        self.kind == ItemKind::Call && serde_json::from_str::<IgnoredAny>(&self.text).is_err()
    }

    /// The id, name and arguments of a call that has them all.
    fn identity(&self) -> Option<(String, String, Value)> {
        if self.kind != ItemKind::Call {
            return None;
        }
        Some((self.id.clone()?, self.name.clone(), serde_json::from_str(&self.text).ok()?))
    }

    fn output(self, slot: usize, provider: &str, call_ids: &mut HashSet<String>) -> Option<Output> {
        let opaque = |kind, json: Value| PromptItem::Opaque {
            kind,
            provider: provider.to_owned(),
            json: json.to_string(),
        };
        let native = |raw: Map<String, Value>| (!raw.is_empty()).then(|| Value::from(raw).to_string());
        let (item, detail) = match self.kind {
            ItemKind::Message if self.text.is_empty() => return None,
            ItemKind::Message => {
                let parts = vec![Part::text(self.text)];
                (
                    PromptItem::Message {
                        role: Role::Assistant,
                        parts,
                        phase: self.phase,
                        native: native(self.raw),
                    },
                    None,
                )
            }
            ItemKind::Call => {
                let given = self.call_id.or(self.id).filter(|id| call_ids.insert(id.clone()));
                let call_id = given.unwrap_or_else(|| format!("call_{}", uuid::Uuid::now_v7().simple()));
                (
                    PromptItem::Call {
                        call_id,
                        name: self.name,
                        arguments: self.text,
                        native: native(self.raw),
                    },
                    None,
                )
            }
            ItemKind::Reasoning => {
                let detail = Detail::Reasoning { summary: self.summary, content: self.thoughts };
                (opaque(OpaqueKind::Reasoning, self.raw.into()), Some(detail))
            }
            ItemKind::Search => (opaque(OpaqueKind::WebSearch, self.raw.into()), self.detail),
            ItemKind::Compaction => (opaque(OpaqueKind::Compaction, self.raw.into()), None),
            ItemKind::Other => (opaque(OpaqueKind::Other, self.raw.into()), None),
        };
        Some(Output { slot, item, detail })
    }
}

/// The part that the server calls `index`, and our index for it: ours have no gaps.
fn part(parts: &mut Vec<String>, index: usize) -> (&mut String, usize) {
    let index = index.min(parts.len()).min(MAX_PARTS);
    if index == parts.len() {
        parts.push(String::new());
    }
    (&mut parts[index], index)
}
