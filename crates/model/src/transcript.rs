//! A thread's input in one endpoint's dialect.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use threadkeep_agent::conversation::{OpaqueKind, Part, PromptItem, Role};
use threadkeep_config::{ProviderKind, WireApi};

use crate::endpoint::Endpoint;
use crate::ollama;
use crate::rope::Rope;

const MAX_NAME: usize = 64;
/// The longest call id that both of OpenAI's APIs take.
const MAX_OPENAI_CALL_ID: usize = 40;
const CANNOT_SEE: &str = "[An image was left out: this model cannot see images.]";
const IMAGE_LOST: &str = "[An image was left out: it is no longer stored.]";
const IMAGE_FOLLOWS: &str = "[The image is in the next message.]";

/// All that the encoding of an item depends on, besides the items before it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Dialect {
    pub provider: String,
    pub kind: ProviderKind,
    pub wire: WireApi,
    pub images: bool,
}

impl Dialect {
    pub fn is_local(&self) -> bool {
        matches!(self.kind, ProviderKind::Ollama | ProviderKind::LmStudio | ProviderKind::LlamaCpp)
    }

    pub fn is_openai(&self) -> bool {
        matches!(self.kind, ProviderKind::OpenAi | ProviderKind::ChatGpt | ProviderKind::Azure)
    }
}

/// A thread's input, encoded once and only appended to. A clone shares nearly all of its bytes.
///
/// The same items always give the same bytes, so a transcript rebuilt after a restart keeps the prefix.
#[derive(Clone)]
pub struct Transcript {
    dialect: Dialect,
    len: usize,
    has_images: bool,
    encoded: Rope,
    /// Whether there has been anything but developer messages.
    past_preamble: bool,
    /// Reasoning that awaits what it led to. OpenAI refuses it with nothing after it.
    reasoning: Vec<Map<String, Value>>,
    /// Chat Completions has a reply's text and calls in one message, which stays open until they end.
    assistant: Map<String, Value>,
    /// Images from tools, where a result can hold only text. They follow the last result of their step.
    tool_images: Vec<Value>,
    /// The same input for Ollama's own API, each message after a comma.
    for_ollama: Rope,
}

/// A part with its image resolved.
enum Piece<'a> {
    Text(&'a str),
    Image(Cow<'a, str>),
}

impl Transcript {
    pub fn new(endpoint: &Endpoint) -> Self {
        Self {
            dialect: endpoint.dialect.clone(),
            len: 0,
            has_images: false,
            encoded: Rope::default(),
            past_preamble: false,
            reasoning: Vec::new(),
            assistant: Map::new(),
            tool_images: Vec::new(),
            for_ollama: Rope::default(),
        }
    }

    /// How many items were pushed, including any that the dialect leaves out.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether this can be sent to `endpoint`. If not, build a new one from the same items.
    pub fn fits(&self, endpoint: &Endpoint) -> bool {
        self.dialect == endpoint.dialect
    }

    /// Appends `item`. `blob` gives the bytes of an image from its hash.
    pub fn push(&mut self, item: &PromptItem, mut blob: impl FnMut(&str) -> Option<Vec<u8>>) {
        self.len += 1;
        if matches!(item, PromptItem::Opaque { provider, .. } if *provider != self.dialect.provider) {
            return;
        }
        let pieces: Vec<_> = item.parts().iter().map(|part| self.resolve(part, &mut blob)).collect();
        self.has_images |= pieces.iter().any(|piece| piece.image().is_some());
        if self.dialect.kind == ProviderKind::Ollama {
            let images = pieces.iter().filter_map(|piece| Some(piece.image()?.split_once(";base64,")?.1));
            if let Some(message) = ollama::trial_message(item, images.collect()) {
                self.for_ollama.raw(",");
                self.for_ollama.json(&message);
            }
        }
        if !matches!(item, PromptItem::Output { .. }) {
            self.close_tool_images();
        }
        self.past_preamble |= !matches!(item, PromptItem::Message { role: Role::Developer, .. });
        match item {
            PromptItem::Message { role: Role::Assistant, phase, .. } => {
                self.answer(&pieces, phase.as_deref())
            }
            PromptItem::Message { role, .. } => self.message(*role, &pieces),
            PromptItem::Call { call_id, name, arguments } => self.call(call_id, name, arguments),
            PromptItem::Output { call_id, .. } => self.output(call_id, &pieces),
            PromptItem::Opaque { kind, json, .. } => self.opaque(*kind, json),
        }
    }

    pub(crate) fn has_images(&self) -> bool {
        self.has_images
    }

    /// The elements of the request's list, with commas between them.
    pub(crate) fn elements(&self) -> Rope {
        let mut closed = self.clone();
        closed.close_assistant();
        closed.close_tool_images();
        closed.encoded
    }

    pub(crate) fn for_ollama(&self) -> Rope {
        self.for_ollama.clone()
    }

    fn resolve<'a>(&self, part: &'a Part, blob: &mut dyn FnMut(&str) -> Option<Vec<u8>>) -> Piece<'a> {
        match part {
            Part::Text(text) => Piece::Text(text),
            _ if !self.dialect.images => Piece::Text(CANNOT_SEE),
            Part::ImageUrl(url) => Piece::Image(url.into()),
            Part::Image { mime, blob: hash } => blob(hash).map_or(Piece::Text(IMAGE_LOST), |bytes| {
                let mut url = format!("data:{mime};base64,");
                BASE64_STANDARD.encode_string(bytes, &mut url);
                Piece::Image(url.into())
            }),
        }
    }

    fn message(&mut self, role: Role, pieces: &[Piece]) {
        self.end_reply();
        // Chat templates drop `developer`, and variously drop, refuse or hoist a later `system` message.
        // `user` is the one role that every template keeps in its place.
        let role = match (role, self.dialect.wire) {
            (Role::Developer, _) if self.dialect.is_local() => "user",
            (Role::Developer, WireApi::Responses) => "developer",
            (Role::Developer, WireApi::Chat) if !self.past_preamble || self.dialect.is_openai() => "system",
            _ => "user",
        };
        let content = if self.dialect.wire == WireApi::Chat && pieces.iter().all(|p| p.image().is_none()) {
            text_of(pieces).into()
        } else {
            pieces.iter().map(|piece| self.part(piece)).collect()
        };
        self.write_message(role, content);
    }

    fn answer(&mut self, pieces: &[Piece], phase: Option<&str>) {
        let text = text_of(pieces);
        if self.dialect.wire == WireApi::Chat {
            if !self.assistant.contains_key("tool_calls") {
                self.close_assistant();
            }
            let earlier = self.assistant.get("content").and_then(Value::as_str);
            let text = earlier.map(|earlier| format!("{earlier}\n{text}")).unwrap_or(text);
            self.open_assistant().insert("content".into(), text.into());
            return;
        }
        let mut item = json!({ "type": "message", "role": "assistant" });
        item["content"] = json!([{ "type": "output_text", "text": text }]);
        if let Some(phase) = phase.filter(|_| !self.dialect.is_local()) {
            item["phase"] = phase.into();
        }
        self.write_after_reasoning(&item);
    }

    fn call(&mut self, call_id: &str, name: &str, arguments: &str) {
        let (id, name, arguments) = (self.call_id(call_id), legal_name(name), object_or_wrapped(arguments));
        match self.dialect.wire {
            WireApi::Responses => self.write_after_reasoning(
                &json!({ "type": "function_call", "call_id": id, "name": name, "arguments": arguments }),
            ),
            WireApi::Chat => {
                let function = json!({ "name": name, "arguments": arguments });
                if let Value::Array(calls) = self.open_assistant().entry("tool_calls").or_insert(json!([])) {
                    calls.push(json!({ "id": id, "type": "function", "function": function }));
                }
            }
        }
    }

    fn output(&mut self, call_id: &str, pieces: &[Piece]) {
        self.end_reply();
        let id = self.call_id(call_id);
        let images: Vec<_> = pieces.iter().filter(|p| p.image().is_some()).map(|p| self.part(p)).collect();
        let content = if images.is_empty() || self.dialect.wire == WireApi::Chat || self.dialect.is_local() {
            self.tool_images.extend(images);
            Value::from(text_of(pieces))
        } else {
            pieces.iter().map(|piece| self.part(piece)).collect()
        };
        self.encoded.element(&match self.dialect.wire {
            WireApi::Responses => json!({ "type": "function_call_output", "call_id": id, "output": content }),
            WireApi::Chat => json!({ "role": "tool", "tool_call_id": id, "content": content }),
        });
    }

    fn opaque(&mut self, kind: OpaqueKind, json: &str) {
        let Ok(item) = serde_json::from_str::<Map<String, Value>>(json) else { return };
        // A provider may have changed its wire_api. Only the items of the Responses API have a type.
        if item.contains_key("type") != (self.dialect.wire == WireApi::Responses) {
            return;
        }
        match kind {
            OpaqueKind::Reasoning if self.takes_back(&item) => self.reasoning.push(item),
            OpaqueKind::Reasoning => {}
            OpaqueKind::Compaction | OpaqueKind::WebSearch => self.write_after_reasoning(&item.into()),
        }
    }

    /// With `store: false` a server cannot look reasoning up by its id, so the item has to carry it.
    fn takes_back(&self, reasoning: &Map<String, Value>) -> bool {
        let encrypted =
            reasoning.get("encrypted_content").and_then(Value::as_str).is_some_and(|s| !s.is_empty());
        let plain = reasoning.get("content").and_then(Value::as_array).is_some_and(|parts| !parts.is_empty());
        match self.dialect.kind {
            _ if self.dialect.wire == WireApi::Chat => true,
            ProviderKind::LlamaCpp => plain,
            _ if self.dialect.is_openai() => encrypted,
            _ => encrypted || plain,
        }
    }

    fn call_id<'a>(&self, id: &'a str) -> Cow<'a, str> {
        if self.dialect.is_openai() && id.len() > MAX_OPENAI_CALL_ID {
            format!("call_{}", &blake3::hash(id.as_bytes()).to_hex()[..32]).into()
        } else {
            id.into()
        }
    }

    fn part(&self, piece: &Piece) -> Value {
        match (self.dialect.wire, piece) {
            (WireApi::Responses, Piece::Text(text)) => json!({ "type": "input_text", "text": text }),
            (WireApi::Responses, Piece::Image(url)) => {
                json!({ "type": "input_image", "image_url": url, "detail": "auto" })
            }
            (WireApi::Chat, Piece::Text(text)) => json!({ "type": "text", "text": text }),
            (WireApi::Chat, Piece::Image(url)) => json!({ "type": "image_url", "image_url": { "url": url } }),
        }
    }

    fn write_message(&mut self, role: &str, content: Value) {
        let mut message = match self.dialect.wire {
            WireApi::Responses => json!({ "type": "message", "role": role }),
            WireApi::Chat => json!({ "role": role }),
        };
        message["content"] = content;
        self.encoded.element(&message);
    }

    fn write_after_reasoning(&mut self, item: &Value) {
        for reasoning in self.reasoning.drain(..) {
            self.encoded.element(&reasoning);
        }
        self.encoded.element(item);
    }

    fn open_assistant(&mut self) -> &mut Map<String, Value> {
        if self.assistant.is_empty() {
            self.assistant.extend([("role".into(), "assistant".into()), ("content".into(), Value::Null)]);
        }
        self.assistant.extend(self.reasoning.drain(..).flatten());
        &mut self.assistant
    }

    fn close_assistant(&mut self) {
        if !self.assistant.is_empty() {
            self.encoded.element(&std::mem::take(&mut self.assistant));
        }
    }

    fn end_reply(&mut self) {
        self.close_assistant();
        self.reasoning.clear();
    }

    fn close_tool_images(&mut self) {
        if !self.tool_images.is_empty() {
            let images = std::mem::take(&mut self.tool_images);
            self.write_message("user", images.into());
        }
    }
}

impl Piece<'_> {
    fn image(&self) -> Option<&str> {
        match self {
            Self::Image(url) => Some(url),
            Self::Text(_) => None,
        }
    }
}

fn text_of(pieces: &[Piece]) -> String {
    let texts = pieces.iter().map(|piece| if let Piece::Text(text) = piece { *text } else { IMAGE_FOLLOWS });
    texts.collect::<Vec<_>>().join("\n")
}

/// Servers refuse a whole request for one name outside `[A-Za-z0-9_-]{1,64}`, even a name the model made up.
pub(crate) fn legal_name(name: &str) -> String {
    let legal = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    if name.is_empty() { "unnamed".to_owned() } else { name.chars().take(MAX_NAME).map(legal).collect() }
}

/// Servers also refuse arguments that are not a JSON object. The model still sees what it wrote.
pub(crate) fn object_or_wrapped(arguments: &str) -> Cow<'_, str> {
    if serde_json::from_str::<Map<String, Value>>(arguments).is_ok() {
        arguments.into()
    } else if arguments.trim().is_empty() {
        "{}".into()
    } else {
        json!({ "invalid_arguments": arguments }).to_string().into()
    }
}
