//! Writes a request of the Messages API.

use serde_json::{Value, json};
use threadkeep_agent::conversation::{OpaqueKind, PromptItem, Role};

use crate::capabilities::Thinking;
use crate::dialect::{Dialect, Quirk};
use crate::fields::{Fields, OptionalField, Outgoing};
use crate::rope::Rope;
use crate::wire::call_ids::CallIds;
use crate::wire::content::{Content, legal_arguments, legal_name, server_fields, text_of};
use crate::wire::envelope::{DEFAULT_MAX_OUTPUT, Envelope, Function, cache_mark};

const MIN_THINKING_BUDGET: u64 = 1024;
const BLOCK_BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";
/// A message may not be empty.
const NO_TEXT: &str = "[empty]";

/// The elements of `messages` so far.
#[derive(Clone, Default)]
pub(crate) struct Encoder {
    /// The opening developer messages, which join the instructions in `system`.
    preamble: Vec<Value>,
    messages: Rope,
    call_ids: CallIds,
    /// The last message, which more blocks may still join.
    open: Option<(Speaker, Vec<Value>)>,
    /// Thinking that awaits what it led to. The API refuses a message that ends with it.
    thinking: Vec<Value>,
    /// Images that their results cannot hold. They follow the last result of their step.
    tool_images: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq)]
enum Speaker {
    User,
    Assistant,
    /// All results of a step are one user message.
    Tools,
}

impl Encoder {
    pub fn push(&mut self, dialect: &Dialect, item: &PromptItem, content: &[Content]) {
        match item {
            PromptItem::Message { role: Role::Assistant, native, .. } => {
                for mut block in blocks(content) {
                    for (name, value) in server_fields(dialect, native.as_deref()) {
                        block[name] = value;
                    }
                    self.add(Speaker::Assistant, block);
                }
            }
            PromptItem::Message { role: Role::Developer, .. }
                if self.open.is_none() && !dialect.has(Quirk::NoDeveloperRole) =>
            {
                self.preamble.extend(text_block(&text_of(content)));
            }
            PromptItem::Message { .. } => {
                self.thinking.clear();
                self.write_open();
                let mut blocks = blocks(content);
                if blocks.is_empty() {
                    blocks.extend(text_block(NO_TEXT));
                }
                self.open = Some((Speaker::User, blocks));
            }
            PromptItem::Call { call_id, name, arguments, native } => {
                let id = self.call_ids.for_call(dialect, call_id);
                let mut block = json!({ "type": "tool_use", "id": id, "name": legal_name(name) });
                block["input"] = serde_json::from_str(&legal_arguments(arguments)).unwrap_or_default();
                for (name, value) in server_fields(dialect, native.as_deref()) {
                    block[name] = value;
                }
                self.add(Speaker::Assistant, block);
            }
            PromptItem::Output { call_id, failed, .. } => {
                self.push_result(dialect, call_id, *failed, content)
            }
            PromptItem::Opaque { kind: OpaqueKind::Reasoning, json, .. } => {
                self.thinking.extend(serde_json::from_str::<Value>(json).ok());
            }
            PromptItem::Opaque { json, .. } => {
                if let Ok(block) = serde_json::from_str(json) {
                    self.add(Speaker::Assistant, block);
                }
            }
            PromptItem::Update { .. } => {}
        }
    }

    pub fn request(&self, envelope: &Envelope) -> Outgoing {
        let mut fields = envelope.streaming_fields();
        let max_output = offer_max_output(&mut fields, envelope.max_output.unwrap_or(DEFAULT_MAX_OUTPUT));
        fields.set("max_tokens", max_output);
        let binds_blocks = offer_thinking(&mut fields, envelope, max_output);
        if let Some(schema) = envelope.output_schema {
            fields.set("output_config.format", json!({ "type": "json_schema", "schema": schema }));
        }
        // The other tiers are OpenAI's.
        let tier = envelope.service_tier.filter(|tier| matches!(*tier, "auto" | "standard_only"));
        fields.offer_choice("service_tier", tier);

        let tool = |Function { name, description, parameters }| json!({ "name": name, "description": description, "input_schema": parameters });
        let tools: Vec<_> = envelope.tools.iter().filter_map(Function::of).map(tool).collect();
        if !tools.is_empty() {
            if envelope.forbid_tools {
                fields.offer("tool_choice", json!({ "type": "none" }));
            }
            fields.set("tools", tools);
        }

        let mut system: Vec<_> =
            text_block(envelope.instructions).into_iter().chain(self.preamble.clone()).collect();
        let mut closed = self.clone();
        let marks_the_end = envelope.offer_cache_mark(&mut fields);
        if envelope.allows_block_marks(&mut fields) {
            mark_last(&mut system);
            if !marks_the_end && let Some((Speaker::User | Speaker::Tools, blocks)) = &mut closed.open {
                mark_last(blocks);
            }
        }
        if !system.is_empty() {
            fields.set("system", system);
        }
        closed.write_open();
        let mut outgoing = fields.finish("messages", "messages", None, closed.messages);
        if binds_blocks {
            outgoing.headers.push(("anthropic-beta", BLOCK_BINDING_BETA));
        }
        outgoing
    }

    fn push_result(&mut self, dialect: &Dialect, call_id: &str, failed: bool, content: &[Content]) {
        let mut block = json!({ "type": "tool_result", "tool_use_id": self.call_ids.for_result(call_id) });
        let holds_images = !failed && !dialect.has(Quirk::TextResults);
        let mut images = Vec::new();
        if holds_images && content.iter().any(Content::is_image) {
            block["content"] = blocks(content).into();
        } else {
            images.extend(content.iter().filter(|part| part.is_image()).map(image_block));
            let text = text_of(content);
            block["content"] = if text.trim().is_empty() { NO_TEXT.into() } else { text.into() };
        }
        if failed {
            block["is_error"] = true.into();
        }
        self.add(Speaker::Tools, block);
        self.tool_images.extend(images);
    }

    fn add(&mut self, speaker: Speaker, block: Value) {
        if self.open.as_ref().is_some_and(|(open, _)| *open != speaker) {
            self.write_open();
        }
        let thinking = std::mem::take(&mut self.thinking);
        let (_, blocks) = self.open.get_or_insert((speaker, Vec::new()));
        if speaker == Speaker::Assistant {
            blocks.extend(thinking);
        }
        blocks.push(block);
    }

    fn write_open(&mut self) {
        let Some((speaker, mut blocks)) = self.open.take() else { return };
        blocks.append(&mut self.tool_images);
        let mut message = json!({ "role": if speaker == Speaker::Assistant { "assistant" } else { "user" } });
        message["content"] = blocks.into();
        self.messages.element(&message);
    }
}

/// The field cannot be left out, so a limit that was refused gives way to a lower one.
fn offer_max_output(fields: &mut Fields, wanted: u64) -> u64 {
    let is_allowed =
        |limit: &u64| fields.allows(OptionalField { path: "max_tokens", choice: Some(limit.to_string()) });
    [wanted, wanted.min(8192), wanted.min(4096)].into_iter().find(is_allowed).unwrap_or(wanted)
}

/// Says whether the request needs the beta header of block binding.
fn offer_thinking(fields: &mut Fields, envelope: &Envelope, max_output: u64) -> bool {
    if envelope.effort == Some("none") {
        return false;
    }
    match envelope.capabilities.thinking {
        Thinking::Never => false,
        Thinking::Budgeted => {
            let budget = envelope.effort.map(|effort| thinking_budget(effort).min(max_output / 2));
            if let Some(budget) = budget.filter(|budget| *budget >= MIN_THINKING_BUDGET) {
                fields.offer("thinking", json!({ "type": "enabled", "budget_tokens": budget }));
            }
            false
        }
        Thinking::Adaptive => {
            fields.offer_choice("output_config.effort", envelope.effort);
            if !fields.offer("thinking", json!({ "type": "adaptive" })) {
                return false;
            }
            let display = if envelope.summary == Some("none") { "omitted" } else { "summarized" };
            fields.offer("thinking.display", display);
            // Thinking is dropped whenever the prefix changes, so this only matters if that was missed.
            envelope.capabilities.drops_unbound_thinking
                && fields.offer("thinking.block_binding", json!({ "prefix_mismatch_behavior": "drop_block" }))
        }
    }
}

fn thinking_budget(effort: &str) -> u64 {
    match effort {
        "minimal" => MIN_THINKING_BUDGET,
        "low" => 2048,
        "medium" => 8192,
        "high" => 16_384,
        _ => 32_000,
    }
}

fn mark_last(blocks: &mut [Value]) {
    if let Some(last) = blocks.last_mut() {
        last["cache_control"] = cache_mark();
    }
}

fn blocks(content: &[Content]) -> Vec<Value> {
    let block = |part: &Content| match part {
        Content::Text(text) => text_block(text),
        Content::Image(_) => Some(image_block(part)),
    };
    content.iter().filter_map(block).collect()
}

/// The API refuses a block of only white space.
fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({ "type": "text", "text": text }))
}

fn image_block(image: &Content) -> Value {
    let mut block = json!({ "type": "image" });
    block["source"] = match (image.inline_image(), image) {
        (Some((mime, data)), _) => json!({ "type": "base64", "media_type": mime, "data": data }),
        (None, Content::Image(url)) => json!({ "type": "url", "url": url }),
        (None, Content::Text(_)) => Value::Null,
    };
    block
}
