//! Writes a request of the Responses API.

use serde_json::{Map, Value, json};
use threadkeep_agent::conversation::{AnswerFormat, OpaqueKind, PromptItem, Role, ToolSpec};

use crate::capabilities::Thinking;
use crate::dialect::{Dialect, Quirk};
use crate::fields::{Fields, OptionalField, Outgoing};
use crate::rope::Rope;
use crate::wire::call_ids::CallIds;
use crate::wire::content::{Content, legal_arguments, legal_name, server_fields, text_of};
use crate::wire::envelope::{Envelope, Function, named_schema};

/// The function that becomes a `custom` tool, whose input is the function's one argument with no JSON around it.
const FREEFORM_TOOL: &str = "apply_patch";
const FREEFORM_NOTE: &str = "Write the patch as it is, not inside JSON.";
const PATCH_GRAMMAR: &str = include_str!("patch.lark");

/// The elements of `input` so far.
#[derive(Clone, Default)]
pub(crate) struct Encoder {
    items: Rope,
    call_ids: CallIds,
    /// The `custom` calls that have no result yet.
    custom_calls: Vec<String>,
    /// Reasoning that awaits what it led to. OpenAI refuses it with nothing after it.
    reasoning: Vec<Map<String, Value>>,
    /// Whether some reasoning of this reply cannot go back. OpenAI then refuses the ids of what it led to.
    lacks_reasoning: bool,
    /// A `configuration_update` that may still be merged with the next, as two may not be neighbours.
    update: Option<Value>,
    has_updates: bool,
    /// Images from tools, where a result can hold only text. They follow the last result of their step.
    tool_images: Vec<Value>,
}

impl Encoder {
    pub fn push(&mut self, dialect: &Dialect, item: &PromptItem, content: &[Content]) {
        if !matches!(item, PromptItem::Output { .. }) {
            self.write_tool_images();
        }
        if !matches!(item, PromptItem::Update { .. }) {
            self.write_update();
        }
        match item {
            PromptItem::Message { role: Role::Assistant, phase, native, .. } => {
                self.push_answer(dialect, text_of(content), phase.as_deref(), native.as_deref());
            }
            PromptItem::Message { role, .. } => {
                self.end_reply();
                self.items.element(&message(role_name(dialect, *role), content.iter().map(part).collect()));
            }
            PromptItem::Call { call_id, name, arguments, native } => {
                self.push_call(dialect, call_id, name, arguments, native.as_deref());
            }
            PromptItem::Output { call_id, .. } => self.push_result(dialect, call_id, content),
            PromptItem::Opaque { kind, json, .. } => self.push_opaque(dialect, *kind, json),
            PromptItem::Update { .. } if dialect.has(Quirk::NoConfigurationUpdates) => {}
            PromptItem::Update { effort, format } => self.push_update(effort.as_deref(), format.as_ref()),
        }
    }

    /// `/responses/compact` refuses an input that has a `configuration_update`.
    pub fn has_updates(&self) -> bool {
        self.has_updates
    }

    pub fn request(&self, envelope: &Envelope) -> Outgoing {
        self.clone().finish("responses", reply_fields(envelope), envelope)
    }

    /// A request whose reply is a compaction of the input.
    pub fn triggered_compaction(&self, envelope: &Envelope) -> Outgoing {
        let mut triggered = self.clone();
        triggered.write_tool_images();
        triggered.write_update();
        triggered.items.element(&json!({ "type": "compaction_trigger" }));
        triggered.finish("responses", reply_fields(envelope), envelope)
    }

    pub fn compaction(&self, envelope: &Envelope) -> Outgoing {
        self.clone().finish("responses/compact", Fields::new(envelope.model, envelope.refused), envelope)
    }

    fn finish(mut self, route: &'static str, mut fields: Fields, envelope: &Envelope) -> Outgoing {
        self.write_tool_images();
        self.write_update();
        let dialect = &envelope.capabilities.dialect;
        fields.offer("prompt_cache_key", envelope.cache_key);
        let mut first = None;
        if dialect.has(Quirk::InstructionsInInput) {
            let instructions = part(&Content::Text(envelope.instructions));
            first = Some(message(role_name(dialect, Role::Developer), vec![instructions]));
        } else {
            fields.set("instructions", envelope.instructions);
        }
        let tools: Value =
            envelope.tools.iter().filter_map(|spec| tool(envelope, &mut fields, spec)).collect();
        fields.set("tools", tools);
        fields.finish(route, "input", first, self.items)
    }

    fn push_answer(&mut self, dialect: &Dialect, text: String, phase: Option<&str>, native: Option<&str>) {
        let mut item = Value::from(self.server_fields(dialect, native));
        item["type"] = "message".into();
        item["role"] = "assistant".into();
        match item["content"].as_array_mut().map(Vec::as_mut_slice) {
            // The text of an only part is not stored twice.
            Some([only]) if only.get("text") == Some(&Value::Null) => only["text"] = text.into(),
            Some(_) => {}
            None if dialect.has(Quirk::AnswersNeedIds) => item["content"] = text.into(),
            None => item["content"] = json!([{ "type": "output_text", "text": text }]),
        }
        if let Some(phase) = phase
            && !dialect.has(Quirk::NoServerFields)
        {
            item["phase"] = phase.into();
        }
        self.write_after_reasoning(&item);
    }

    fn push_call(&mut self, dialect: &Dialect, id: &str, name: &str, arguments: &str, native: Option<&str>) {
        let id = self.call_ids.for_call(dialect, id);
        let mut item = Value::from(self.server_fields(dialect, native));
        let is_freeform = !dialect.has(Quirk::FunctionToolsOnly)
            && item["type"].as_str().map_or(name == FREEFORM_TOOL, |kind| kind == "custom_tool_call");
        let input = if is_freeform { only_input(arguments) } else { None };
        let kind = if input.is_some() { "custom_tool_call" } else { "function_call" };
        if item["type"] != kind {
            // An id says which kind of call it belongs to.
            item = json!({ "type": kind });
        }
        item["call_id"] = id.as_str().into();
        item["name"] = legal_name(name).into();
        match input {
            Some(input) => {
                item["input"] = input;
                self.custom_calls.push(id);
            }
            None => item["arguments"] = legal_arguments(arguments).into(),
        }
        self.write_after_reasoning(&item);
    }

    fn push_result(&mut self, dialect: &Dialect, call_id: &str, content: &[Content]) {
        self.end_reply();
        let id = self.call_ids.for_result(call_id);
        let is_custom = self.custom_calls.contains(&id);
        self.custom_calls.retain(|open| *open != id);
        let kind = if is_custom { "custom_tool_call_output" } else { "function_call_output" };
        let mut item = json!({ "type": kind, "call_id": id });
        if content.iter().any(Content::is_image) && !dialect.has(Quirk::TextResults) {
            item["output"] = content.iter().map(part).collect();
        } else {
            self.tool_images.extend(content.iter().filter(|part| part.is_image()).map(part));
            item["output"] = text_of(content).into();
        }
        self.items.element(&item);
    }

    fn push_opaque(&mut self, dialect: &Dialect, kind: OpaqueKind, json: &str) {
        let Ok(mut item) = serde_json::from_str::<Map<String, Value>>(json) else { return };
        // In an old log a provider may have changed its wire_api. The items of Chat Completions have no type.
        if !item.contains_key("type") {
            return;
        }
        match kind {
            OpaqueKind::Reasoning if takes_back(dialect, &item) => {
                if dialect.has(Quirk::NoServerFields) {
                    let essential = ["type", "id", "summary", "content", "encrypted_content"];
                    item.retain(|name, _| essential.contains(&name.as_str()));
                }
                self.reasoning.push(item);
            }
            OpaqueKind::Reasoning => self.lacks_reasoning |= dialect.has(Quirk::SealedReasoningOnly),
            OpaqueKind::Other if dialect.has(Quirk::NoServerFields) => {}
            _ => self.write_after_reasoning(&item.into()),
        }
    }

    fn push_update(&mut self, effort: Option<&str>, format: Option<&AnswerFormat>) {
        self.end_reply();
        self.has_updates = true;
        let update = self.update.get_or_insert_with(|| json!({ "type": "configuration_update" }));
        if let Some(effort) = effort {
            update["reasoning"]["effort"] = effort.into();
        }
        match format {
            Some(AnswerFormat::Text) => update["text"]["format"] = json!({ "type": "text" }),
            Some(AnswerFormat::Schema(schema)) => update["text"]["format"] = text_format(schema),
            None => {}
        }
    }

    fn server_fields(&self, dialect: &Dialect, native: Option<&str>) -> Map<String, Value> {
        if self.lacks_reasoning { Map::new() } else { server_fields(dialect, native) }
    }

    fn end_reply(&mut self) {
        self.reasoning.clear();
        self.lacks_reasoning = false;
    }

    fn write_after_reasoning(&mut self, item: &Value) {
        for reasoning in self.reasoning.drain(..) {
            self.items.element(&reasoning);
        }
        self.items.element(item);
    }

    fn write_update(&mut self) {
        if let Some(update) = self.update.take() {
            self.items.element(&update);
        }
    }

    fn write_tool_images(&mut self) {
        if !self.tool_images.is_empty() {
            let images = std::mem::take(&mut self.tool_images);
            self.items.element(&message("user", images));
        }
    }
}

fn reply_fields<'a>(envelope: &Envelope<'a>) -> Fields<'a> {
    let capabilities = envelope.capabilities;
    let mut fields = envelope.streaming_fields();
    fields.offer("store", false);
    fields.offer("tool_choice", envelope.tool_choice());
    fields.offer("parallel_tool_calls", true);
    fields.offer_choice("reasoning.effort", envelope.effort);
    if capabilities.thinking != Thinking::Never {
        fields.offer("include", ["reasoning.encrypted_content"]);
        fields.offer_choice("reasoning.summary", envelope.summary.filter(|summary| *summary != "none"));
    }
    if let Some(schema) = envelope.output_schema {
        fields.set("text.format", text_format(schema));
        if capabilities.schema_in_response_format {
            fields.set("response_format", envelope.response_format());
        }
    }
    fields.offer_choice("text.verbosity", envelope.verbosity);
    fields.offer_choice("service_tier", envelope.openai_tier());
    envelope.offer_cache_mark(&mut fields);
    fields
}

fn tool(envelope: &Envelope, fields: &mut Fields, spec: &ToolSpec) -> Option<Value> {
    if let ToolSpec::WebSearch { live } = spec
        && envelope.capabilities.web_search
    {
        // Without `external_web_access` a search would be live, so the tool goes whole or not at all.
        let choice = Some(if *live { "live" } else { "cached" }.to_owned());
        let is_allowed = fields.allows(OptionalField { path: "web_search", choice });
        return is_allowed.then(|| json!({ "type": "web_search", "external_web_access": live }));
    }
    let Function { name, description, parameters } = Function::of(spec)?;
    Some(if name == FREEFORM_TOOL && !envelope.capabilities.dialect.has(Quirk::FunctionToolsOnly) {
        let format = json!({ "type": "grammar", "syntax": "lark", "definition": PATCH_GRAMMAR });
        let description = format!("{description}\n{FREEFORM_NOTE}");
        json!({ "type": "custom", "name": name, "description": description, "format": format })
    } else {
        json!({ "type": "function", "name": name, "description": description, "parameters": parameters, "strict": false })
    })
}

/// The text of arguments that are `{"input": TEXT}`.
fn only_input(arguments: &str) -> Option<Value> {
    let mut arguments: Map<String, Value> = serde_json::from_str(arguments).ok()?;
    let input = arguments.shift_remove("input")?;
    (input.is_string() && arguments.is_empty()).then_some(input)
}

/// With `store: false` a server cannot look reasoning up by its id, so the item has to carry it.
fn takes_back(dialect: &Dialect, reasoning: &Map<String, Value>) -> bool {
    let is_sealed = reasoning.get("encrypted_content").and_then(Value::as_str).is_some_and(|s| !s.is_empty());
    let has_text = reasoning.get("content").and_then(Value::as_array).is_some_and(|parts| !parts.is_empty());
    let is_signed = reasoning.contains_key("signature");
    ((is_sealed || is_signed) && !dialect.has(Quirk::PlainReasoningOnly))
        || (has_text && !dialect.has(Quirk::SealedReasoningOnly))
}

fn text_format(schema: &Value) -> Value {
    let mut format = named_schema(schema);
    format["type"] = "json_schema".into();
    format
}

fn role_name(dialect: &Dialect, role: Role) -> &'static str {
    if role == Role::Developer && !dialect.has(Quirk::NoDeveloperRole) { "developer" } else { "user" }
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
