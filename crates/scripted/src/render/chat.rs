//! The chunks of the Chat Completions API.

use std::io;

use serde_json::{Value, json};

use super::{Format, Stream, arguments_text, openai_usage};
use crate::step::Usage;
use crate::strict::Service;

#[derive(Default)]
pub(super) struct Chat {
    calls: usize,
}

impl Format for Chat {
    fn start(&mut self, _: &mut Stream, _: Usage) -> io::Result<()> {
        Ok(())
    }

    fn text(&mut self, stream: &mut Stream, text: &str) -> io::Result<()> {
        delta(stream, json!({ "content": text }))
    }

    fn reasoning(&mut self, stream: &mut Stream, summary: &str, encrypted: &str) -> io::Result<()> {
        match stream.strict {
            // Neither shows its reasoning in this format.
            Some(Service::OpenAi | Service::Gemini) => Ok(()),
            Some(Service::OpenRouter) => {
                let text = json!({ "type": "reasoning.text", "index": 0, "text": summary });
                delta(stream, json!({ "reasoning": summary, "reasoning_details": [text] }))?;
                let signature =
                    json!({ "type": "reasoning.text", "index": 0, "signature": stream.seal(encrypted) });
                delta(stream, json!({ "reasoning_details": [signature] }))
            }
            Some(Service::Mistral) => {
                let chunk = json!({ "type": "thinking", "thinking": [{ "type": "text", "text": summary }] });
                delta(stream, json!({ "content": [chunk] }))
            }
            _ => delta(stream, json!({ "reasoning_content": summary })),
        }
    }

    fn call(&mut self, stream: &mut Stream, name: &str, arguments: &Value) -> io::Result<()> {
        let function = json!({ "name": name, "arguments": arguments_text(arguments) });
        let id = stream.id("call", self.calls);
        let mut call = json!({ "index": self.calls, "id": id, "type": "function", "function": function });
        if stream.strict == Some(Service::Gemini) && self.calls == 0 {
            call["extra_content"] = json!({ "google": { "thought_signature": stream.seal("") } });
        }
        self.calls += 1;
        delta(stream, json!({ "tool_calls": [call] }))
    }

    fn item(&mut self, _: &mut Stream, _: &Value) -> io::Result<()> {
        Ok(())
    }

    fn end(&mut self, stream: &mut Stream, usage: Usage, cut_short: Option<&str>) -> io::Result<()> {
        let reason = match cut_short {
            Some("max_output_tokens") => "length",
            Some(reason) => reason,
            None if self.calls > 0 => "tool_calls",
            None => "stop",
        };
        stream.data(&json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }] }))?;
        stream.data(&json!({ "choices": [], "usage": openai_usage(usage, "prompt", "completion") }))?;
        stream.data(&"[DONE]")
    }
}

fn delta(stream: &mut Stream, delta: Value) -> io::Result<()> {
    stream.data(&json!({ "choices": [{ "index": 0, "delta": delta }] }))
}
