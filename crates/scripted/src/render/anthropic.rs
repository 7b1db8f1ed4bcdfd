//! The events of the Messages API.

use std::io;

use serde_json::{Value, json};

use super::{Format, Stream, arguments_text};
use crate::step::Usage;

#[derive(Default)]
pub(super) struct Anthropic {
    /// How many blocks have been started.
    blocks: usize,
    /// The type of the last block, while it is open.
    open: Option<String>,
    has_calls: bool,
}

impl Format for Anthropic {
    fn start(&mut self, stream: &mut Stream, usage: Usage) -> io::Result<()> {
        let message = json!({
            "id": stream.id("msg", 0),
            "type": "message",
            "role": "assistant",
            "model": stream.request.body()["model"],
            "content": [],
            "usage": {
                "input_tokens": usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_write),
                "cache_read_input_tokens": usage.cached,
                "cache_creation_input_tokens": usage.cache_write,
                "output_tokens": 1,
            },
        });
        stream.event("message_start", json!({ "message": message }))
    }

    fn text(&mut self, stream: &mut Stream, text: &str) -> io::Result<()> {
        if self.open.as_deref() != Some("text") {
            self.item(stream, &json!({ "type": "text", "text": "" }))?;
        }
        self.delta(stream, json!({ "type": "text_delta", "text": text }))
    }

    fn reasoning(&mut self, stream: &mut Stream, summary: &str, encrypted: &str) -> io::Result<()> {
        self.item(stream, &json!({ "type": "thinking", "thinking": "", "signature": "" }))?;
        self.delta(stream, json!({ "type": "thinking_delta", "thinking": summary }))?;
        let signature = stream.seal(encrypted);
        self.delta(stream, json!({ "type": "signature_delta", "signature": signature }))
    }

    fn call(&mut self, stream: &mut Stream, name: &str, arguments: &Value) -> io::Result<()> {
        self.has_calls = true;
        let id = stream.id("toolu", self.blocks);
        self.item(stream, &json!({ "type": "tool_use", "id": id, "name": name, "input": {} }))?;
        self.delta(stream, json!({ "type": "input_json_delta", "partial_json": arguments_text(arguments) }))
    }

    fn item(&mut self, stream: &mut Stream, block: &Value) -> io::Result<()> {
        self.close_block(stream)?;
        stream.event("content_block_start", json!({ "index": self.blocks, "content_block": block }))?;
        self.blocks += 1;
        self.open = block["type"].as_str().map(str::to_owned);
        Ok(())
    }

    fn end(&mut self, stream: &mut Stream, usage: Usage, cut_short: Option<&str>) -> io::Result<()> {
        self.close_block(stream)?;
        let reason = match cut_short {
            Some("max_output_tokens") => "max_tokens",
            Some("content_filter") => "refusal",
            Some(reason) => reason,
            None if self.has_calls => "tool_use",
            None => "end_turn",
        };
        let usage = json!({ "output_tokens": usage.output, "output_tokens_details": { "thinking_tokens": usage.reasoning } });
        stream.event("message_delta", json!({ "delta": { "stop_reason": reason }, "usage": usage }))?;
        stream.event("message_stop", json!({}))
    }
}

impl Anthropic {
    fn delta(&self, stream: &mut Stream, delta: Value) -> io::Result<()> {
        stream.event("content_block_delta", json!({ "index": self.blocks - 1, "delta": delta }))
    }

    fn close_block(&mut self, stream: &mut Stream) -> io::Result<()> {
        if self.open.take().is_none() {
            return Ok(());
        }
        stream.event("content_block_stop", json!({ "index": self.blocks - 1 }))
    }
}
