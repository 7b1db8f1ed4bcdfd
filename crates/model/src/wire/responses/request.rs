//! Writes a request of the Responses API.

use serde::Serialize;
use serde_json::{Map, Value, json};
use threadkeep_agent::conversation::{OpaqueKind, PromptItem, Role, ToolSpec};

use crate::capabilities::{Dialect, Quirk};
use crate::rejection::OptionalField;
use crate::rope::Rope;
use crate::wire::content::{Content, legal_arguments, legal_call_id, legal_name, text_of};
use crate::wire::envelope::{Envelope, Function};

/// The elements of `input` so far.
#[derive(Clone, Default)]
pub(crate) struct Encoder {
    items: Rope,
    /// Reasoning that awaits what it led to. OpenAI refuses it with nothing after it.
    reasoning: Vec<Map<String, Value>>,
    /// Images from tools, where a result can hold only text. They follow the last result of their step.
    tool_images: Vec<Value>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Tool<'a> {
    Function {
        #[serde(flatten)]
        function: Function<'a>,
        strict: bool,
    },
    WebSearch {
        external_web_access: bool,
    },
}

impl Encoder {
    pub fn push(&mut self, dialect: &Dialect, item: &PromptItem, content: &[Content]) {
        if !matches!(item, PromptItem::Output { .. }) {
            self.write_tool_images();
        }
        match item {
            PromptItem::Message { role: Role::Assistant, phase, .. } => {
                let mut item = json!({ "type": "message", "role": "assistant" });
                item["content"] = json!([{ "type": "output_text", "text": text_of(content) }]);
                if let Some(phase) = phase
                    && !dialect.has(Quirk::PlainAnswers)
                {
                    item["phase"] = phase.as_str().into();
                }
                self.write_after_reasoning(&item);
            }
            PromptItem::Message { role, .. } => {
                let is_developer = *role == Role::Developer && !dialect.has(Quirk::NoDeveloperRole);
                let role = if is_developer { "developer" } else { "user" };
                self.reasoning.clear();
                self.items.element(&message(role, content.iter().map(part).collect()));
            }
            PromptItem::Call { call_id, name, arguments } => self.write_after_reasoning(&json!({
                "type": "function_call",
                "call_id": legal_call_id(dialect, call_id),
                "name": legal_name(name),
                "arguments": legal_arguments(arguments),
            })),
            PromptItem::Output { call_id, .. } => self.push_result(dialect, call_id, content),
            PromptItem::Opaque { kind, json, .. } => self.push_opaque(dialect, *kind, json),
        }
    }

    pub fn body(&self, envelope: &Envelope) -> Rope {
        let mut body = envelope.open_body();
        body.field("stream", &true);
        if envelope.capabilities.schema_in_response_format
            && let Some(format) = envelope.response_format()
        {
            body.field("response_format", &format);
        }
        body.field("store", &false);
        body.field("tool_choice", &envelope.tool_choice());
        body.field("parallel_tool_calls", &true);
        if let Some(include) = envelope.value_of(OptionalField::EncryptedReasoning) {
            body.field("include", &[include]);
        }
        let mut reasoning = Map::new();
        for (name, field) in [("effort", OptionalField::Effort), ("summary", OptionalField::Summary)] {
            if let Some(value) = envelope.value_of(field) {
                reasoning.insert(name.into(), value.into());
            }
        }
        if !reasoning.is_empty() {
            body.field("reasoning", &reasoning);
        }
        if let Some(mut format) = envelope.named_schema() {
            format["type"] = "json_schema".into();
            body.field("text", &json!({ "format": format }));
        }
        self.with_prompt(body, envelope)
    }

    /// The body for `/responses/compact`.
    pub fn compaction_body(&self, envelope: &Envelope) -> Rope {
        self.with_prompt(envelope.open_body(), envelope)
    }

    fn with_prompt(&self, mut body: Rope, envelope: &Envelope) -> Rope {
        let tools = envelope.tools.iter().filter_map(|tool| match tool {
            ToolSpec::WebSearch { live } if envelope.capabilities.web_search => {
                Some(Tool::WebSearch { external_web_access: *live })
            }
            _ => Some(Tool::Function { function: Function::of(tool)?, strict: false }),
        });
        let mut closed = self.clone();
        closed.write_tool_images();
        body.field("prompt_cache_key", &envelope.cache_key);
        body.field("instructions", &envelope.instructions);
        body.field("tools", &tools.collect::<Vec<_>>());
        body.raw(r#","input":["#);
        body.append(closed.items);
        body.raw("]}");
        body
    }

    fn push_result(&mut self, dialect: &Dialect, call_id: &str, content: &[Content]) {
        self.reasoning.clear();
        let output = if content.iter().any(Content::is_image) && !dialect.has(Quirk::TextResults) {
            content.iter().map(part).collect()
        } else {
            self.tool_images.extend(content.iter().filter(|part| part.is_image()).map(part));
            Value::from(text_of(content))
        };
        let call_id = legal_call_id(dialect, call_id);
        self.items.element(&json!({ "type": "function_call_output", "call_id": call_id, "output": output }));
    }

    fn push_opaque(&mut self, dialect: &Dialect, kind: OpaqueKind, json: &str) {
        let Ok(item) = serde_json::from_str::<Map<String, Value>>(json) else { return };
        // A provider may have changed its wire_api. The items of Chat Completions have no type.
        if !item.contains_key("type") {
            return;
        }
        if kind != OpaqueKind::Reasoning {
            self.write_after_reasoning(&item.into());
        } else if takes_back(dialect, &item) {
            self.reasoning.push(item);
        }
    }

    fn write_after_reasoning(&mut self, item: &Value) {
        for reasoning in self.reasoning.drain(..) {
            self.items.element(&reasoning);
        }
        self.items.element(item);
    }

    fn write_tool_images(&mut self) {
        if !self.tool_images.is_empty() {
            let images = std::mem::take(&mut self.tool_images);
            self.items.element(&message("user", images));
        }
    }
}

/// With `store: false` a server cannot look reasoning up by its id, so the item has to carry it.
fn takes_back(dialect: &Dialect, reasoning: &Map<String, Value>) -> bool {
    let is_sealed = reasoning.get("encrypted_content").and_then(Value::as_str).is_some_and(|s| !s.is_empty());
    let has_text = reasoning.get("content").and_then(Value::as_array).is_some_and(|parts| !parts.is_empty());
    (is_sealed && !dialect.has(Quirk::PlainReasoningOnly))
        || (has_text && !dialect.has(Quirk::SealedReasoningOnly))
}

fn message(role: &str, content: Vec<Value>) -> Value {
    let mut message = json!({ "type": "message", "role": role });
    message["content"] = content.into();
    message
}

fn part(content: &Content) -> Value {
    match content {
        Content::Text(text) => json!({ "type": "input_text", "text": text }),
        Content::Image(url) => json!({ "type": "input_image", "image_url": url, "detail": "auto" }),
    }
}
