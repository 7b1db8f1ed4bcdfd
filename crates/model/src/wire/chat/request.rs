//! Writes a request of the Chat Completions API.

use serde::Serialize;
use serde_json::{Map, Value, json};
use threadkeep_agent::conversation::{OpaqueKind, PromptItem, Role, ToolSpec};

use crate::capabilities::{Dialect, Quirk};
use crate::rejection::OptionalField;
use crate::rope::Rope;
use crate::wire::content::{Content, legal_arguments, legal_call_id, legal_name, text_of};
use crate::wire::envelope::{Envelope, Function};

/// The elements of `messages` so far.
#[derive(Clone, Default)]
pub(crate) struct Encoder {
    messages: Rope,
    /// Whether there has been anything but developer messages.
    past_preamble: bool,
    /// The members that carry reasoning, which await the message that it led to.
    reasoning: Map<String, Value>,
    /// A reply's text and calls are one message, which stays open until they end.
    assistant: Map<String, Value>,
    /// A result can hold only text, so images from tools follow the last result of their step.
    tool_images: Vec<Value>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
pub(crate) struct Tool<'a> {
    function: Function<'a>,
}

pub(crate) fn tools(tools: &[ToolSpec]) -> Vec<Tool<'_>> {
    tools.iter().filter_map(Function::of).map(|function| Tool { function }).collect()
}

impl Encoder {
    pub fn push(&mut self, dialect: &Dialect, item: &PromptItem, content: &[Content]) {
        if !matches!(item, PromptItem::Output { .. }) {
            self.write_tool_images();
        }
        self.past_preamble |= !matches!(item, PromptItem::Message { role: Role::Developer, .. });
        match item {
            PromptItem::Message { role: Role::Assistant, .. } => self.push_answer(text_of(content)),
            PromptItem::Message { role, .. } => self.push_message(dialect, *role, content),
            PromptItem::Call { call_id, name, arguments } => {
                let function = json!({ "name": legal_name(name), "arguments": legal_arguments(arguments) });
                let id = legal_call_id(dialect, call_id);
                if let Value::Array(calls) = self.open_assistant().entry("tool_calls").or_insert(json!([])) {
                    calls.push(json!({ "id": id, "type": "function", "function": function }));
                }
            }
            PromptItem::Output { call_id, .. } => {
                self.end_reply();
                self.tool_images.extend(content.iter().filter(|part| part.is_image()).map(part));
                let id = legal_call_id(dialect, call_id);
                self.messages
                    .element(&json!({ "role": "tool", "tool_call_id": id, "content": text_of(content) }));
            }
            PromptItem::Opaque { kind: OpaqueKind::Reasoning, json, .. } => {
                let members: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
                // A provider may have changed its wire_api. The items of other formats have a type.
                if !members.contains_key("type") {
                    self.reasoning.extend(members);
                }
            }
            PromptItem::Opaque { .. } => {}
        }
    }

    pub fn body(&self, envelope: &Envelope) -> Rope {
        let mut body = envelope.open_body();
        body.field("stream", &true);
        if let Some(format) = envelope.response_format() {
            body.field("response_format", &format);
        }
        body.field("stream_options", &json!({ "include_usage": true }));
        if envelope.capabilities.chat_cache_key {
            body.field("store", &false);
            body.field("prompt_cache_key", &envelope.cache_key);
        }
        if let Some(effort) = envelope.value_of(OptionalField::Effort) {
            body.field("reasoning_effort", &effort);
        }
        let tools = tools(envelope.tools);
        if !tools.is_empty() {
            body.field("tool_choice", &envelope.tool_choice());
            body.field("tools", &tools);
        }
        let mut closed = self.clone();
        closed.write_assistant();
        closed.write_tool_images();
        body.raw(r#","messages":["#);
        body.json(&json!({ "role": "system", "content": envelope.instructions }));
        if !closed.messages.is_empty() {
            body.raw(",");
        }
        body.append(closed.messages);
        body.raw("]}");
        body
    }

    fn push_message(&mut self, dialect: &Dialect, role: Role, content: &[Content]) {
        self.end_reply();
        let is_system = role == Role::Developer
            && !dialect.has(Quirk::NoDeveloperRole)
            && (!self.past_preamble || dialect.has(Quirk::LateSystemMessages));
        let mut message = json!({ "role": if is_system { "system" } else { "user" } });
        message["content"] = if content.iter().any(Content::is_image) {
            content.iter().map(part).collect()
        } else {
            text_of(content).into()
        };
        self.messages.element(&message);
    }

    fn push_answer(&mut self, mut text: String) {
        if !self.assistant.contains_key("tool_calls") {
            self.write_assistant();
        }
        if let Some(earlier) = self.assistant.get("content").and_then(Value::as_str) {
            text = format!("{earlier}\n{text}");
        }
        self.open_assistant().insert("content".into(), text.into());
    }

    fn open_assistant(&mut self) -> &mut Map<String, Value> {
        if self.assistant.is_empty() {
            self.assistant.insert("role".into(), "assistant".into());
            self.assistant.insert("content".into(), Value::Null);
        }
        self.assistant.append(&mut self.reasoning);
        &mut self.assistant
    }

    fn write_assistant(&mut self) {
        if !self.assistant.is_empty() {
            self.messages.element(&std::mem::take(&mut self.assistant));
        }
    }

    fn end_reply(&mut self) {
        self.write_assistant();
        self.reasoning.clear();
    }

    fn write_tool_images(&mut self) {
        if !self.tool_images.is_empty() {
            let mut message = json!({ "role": "user" });
            message["content"] = std::mem::take(&mut self.tool_images).into();
            self.messages.element(&message);
        }
    }
}

fn part(content: &Content) -> Value {
    match content {
        Content::Text(text) => json!({ "type": "text", "text": text }),
        Content::Image(url) => json!({ "type": "image_url", "image_url": { "url": url } }),
    }
}
