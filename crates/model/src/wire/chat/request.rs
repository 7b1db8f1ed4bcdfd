//! Writes a request of the Chat Completions API.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use threadkeep_agent::conversation::{OpaqueKind, PromptItem, Role, ToolSpec};

use crate::dialect::{Dialect, Quirk};
use crate::fields::Outgoing;
use crate::rope::Rope;
use crate::wire::call_ids::CallIds;
use crate::wire::content::{Content, legal_arguments, legal_name, server_fields, text_of};
use crate::wire::envelope::{Envelope, Function, cache_mark};

/// What Gemini takes, in base64, as the signature of a call that it did not make.
const UNSIGNED_CALL: &str = "skip_thought_signature_validator";
/// Stands between a result and a user's message, where they may not be neighbours.
const RESULTS_SEEN: &str = "I have the results.";

/// The elements of `messages` so far.
#[derive(Clone, Default)]
pub(crate) struct Encoder {
    /// The opening developer messages. They join the instructions, as many templates allow one system message.
    preamble: Vec<String>,
    messages: Rope,
    call_ids: CallIds,
    /// The members that carry reasoning, which await the message that it led to.
    reasoning: Map<String, Value>,
    /// A reply's text and calls are one message, which stays open until they end.
    assistant: Map<String, Value>,
    /// A result can hold only text, so images from tools follow the last result of their step.
    tool_images: Vec<Value>,
    ends_with_result: bool,
}

pub(crate) fn tools(tools: &[ToolSpec]) -> Vec<Value> {
    let tool = |Function { name, description, parameters }| {
        let function = json!({ "name": name, "description": description, "parameters": parameters });
        json!({ "type": "function", "function": function })
    };
    tools.iter().filter_map(Function::of).map(tool).collect()
}

impl Encoder {
    pub fn push(&mut self, dialect: &Dialect, item: &PromptItem, content: &[Content]) {
        if !matches!(item, PromptItem::Output { .. }) {
            self.write_tool_images(dialect);
        }
        match item {
            PromptItem::Message { role: Role::Assistant, .. } => self.push_answer(dialect, text_of(content)),
            PromptItem::Message { role, .. } => self.push_message(dialect, *role, content),
            PromptItem::Call { call_id, name, arguments, native } => {
                let mut call = json!({ "id": self.call_ids.for_call(dialect, call_id), "type": "function" });
                call["function"] =
                    json!({ "name": legal_name(name), "arguments": legal_arguments(arguments) });
                for (name, value) in server_fields(dialect, native.as_deref()) {
                    call[name] = value;
                }
                if let Value::Array(calls) = self.open_assistant().entry("tool_calls").or_insert(json!([])) {
                    calls.push(call);
                }
            }
            PromptItem::Output { call_id, .. } => {
                self.end_reply(dialect);
                self.tool_images.extend(content.iter().filter(|part| part.is_image()).map(part));
                let id = self.call_ids.for_result(call_id);
                self.messages
                    .element(&json!({ "role": "tool", "tool_call_id": id, "content": text_of(content) }));
                self.ends_with_result = true;
            }
            PromptItem::Opaque { kind: OpaqueKind::Reasoning, json, .. } => {
                let members = server_fields(dialect, Some(json));
                // In an old log a provider may have changed its wire_api. The items of other formats have a type.
                if !members.contains_key("type") {
                    self.write_assistant(dialect);
                    self.reasoning.extend(members);
                }
            }
            PromptItem::Opaque { .. } | PromptItem::Update { .. } => {}
        }
    }

    pub fn request(&self, envelope: &Envelope) -> Outgoing {
        let capabilities = envelope.capabilities;
        let mut fields = envelope.streaming_fields();
        if let Some(format) = envelope.response_format() {
            fields.set("response_format", format);
        }
        fields.offer("stream_options", json!({ "include_usage": true }));
        if capabilities.chat_cache_key {
            fields.offer("store", false);
            fields.offer("prompt_cache_key", envelope.cache_key);
        }
        fields.offer_choice("reasoning_effort", envelope.effort);
        fields.offer_choice("verbosity", envelope.verbosity);
        fields.offer_choice("service_tier", envelope.openai_tier());
        let tools = tools(envelope.tools);
        if !tools.is_empty() {
            fields.offer("tool_choice", envelope.tool_choice());
            fields.set("tools", tools);
        }
        envelope.offer_cache_mark(&mut fields);

        let preamble = self.preamble.iter().map(String::as_str);
        let text = [envelope.instructions].into_iter().chain(preamble).collect::<Vec<_>>().join("\n\n");
        let mut system = json!({ "role": "system", "content": text });
        if envelope.allows_block_marks(&mut fields) {
            system["content"] = json!([{ "type": "text", "text": text, "cache_control": cache_mark() }]);
        }
        let mut closed = self.clone();
        closed.write_assistant(&capabilities.dialect);
        closed.write_tool_images(&capabilities.dialect);
        fields.finish("chat/completions", "messages", Some(system), closed.messages)
    }

    fn push_message(&mut self, dialect: &Dialect, role: Role, content: &[Content]) {
        self.end_reply(dialect);
        let is_developer = role == Role::Developer && !dialect.has(Quirk::NoDeveloperRole);
        if is_developer && self.messages.is_empty() {
            return self.preamble.push(text_of(content));
        }
        let role = if is_developer && dialect.has(Quirk::LateSystemMessages) { "system" } else { "user" };
        if content.iter().any(Content::is_image) {
            self.write_input(dialect, role, content.iter().map(part).collect());
        } else {
            self.write_input(dialect, role, text_of(content).into());
        }
    }

    fn push_answer(&mut self, dialect: &Dialect, text: String) {
        let has_text = self.assistant.get("content").is_some_and(|content| !content.is_null());
        if has_text && !self.assistant.contains_key("tool_calls") {
            self.write_assistant(dialect);
        }
        match &mut self.open_assistant()["content"] {
            // Mistral has its thinking there, as chunks.
            Value::Array(chunks) => chunks.push(json!({ "type": "text", "text": text })),
            Value::String(earlier) if has_text => *earlier = format!("{earlier}\n{text}"),
            // This is reasoning in tags, with the space that followed it.
            Value::String(reasoning) => reasoning.push_str(&text),
            empty => *empty = text.into(),
        }
    }

    fn open_assistant(&mut self) -> &mut Map<String, Value> {
        if self.assistant.is_empty() {
            self.assistant.insert("role".into(), "assistant".into());
            self.assistant.insert("content".into(), Value::Null);
        }
        self.assistant.append(&mut self.reasoning);
        &mut self.assistant
    }

    fn write_assistant(&mut self, dialect: &Dialect) {
        if self.assistant.is_empty() {
            return;
        }
        let mut message = Value::from(std::mem::take(&mut self.assistant));
        if message.get("tool_calls").is_some() {
            if dialect.has(Quirk::ReasoningWithCalls) && message.get("reasoning_content").is_none() {
                message["reasoning_content"] = "".into();
            }
            if dialect.has(Quirk::SignedCalls) && !is_signed(&message) {
                let signature = BASE64_STANDARD.encode(UNSIGNED_CALL);
                message["tool_calls"][0]["extra_content"] =
                    json!({ "google": { "thought_signature": signature } });
            }
        }
        self.messages.element(&message);
        self.ends_with_result = false;
    }

    fn end_reply(&mut self, dialect: &Dialect) {
        self.write_assistant(dialect);
        self.reasoning.clear();
    }

    fn write_input(&mut self, dialect: &Dialect, role: &str, content: Value) {
        if self.ends_with_result && dialect.has(Quirk::AnswerAfterResults) {
            self.messages.element(&json!({ "role": "assistant", "content": RESULTS_SEEN }));
        }
        let mut message = json!({ "role": role });
        message["content"] = content;
        self.messages.element(&message);
        self.ends_with_result = false;
    }

    fn write_tool_images(&mut self, dialect: &Dialect) {
        if !self.tool_images.is_empty() {
            let images = std::mem::take(&mut self.tool_images);
            self.write_input(dialect, "user", images.into());
        }
    }
}

/// Gemini itself, LiteLLM and OpenRouter each carry the signature in a place of their own.
fn is_signed(message: &Value) -> bool {
    let first = &message["tool_calls"][0];
    [&first["extra_content"], &first["provider_specific_fields"], &message["reasoning_details"]]
        .iter()
        .any(|place| !place.is_null())
}

fn part(content: &Content) -> Value {
    match content {
        Content::Text(text) => json!({ "type": "text", "text": text }),
        Content::Image(url) => json!({ "type": "image_url", "image_url": { "url": url } }),
    }
}
