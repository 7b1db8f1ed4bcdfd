//! The events of the Responses API.

use std::io;

use serde_json::{Value, json};

use super::{Format, Stream, arguments_text, openai_usage};
use crate::step::Usage;
use crate::strict::AFTER_REASONING;

#[derive(Default)]
pub(super) struct Responses {
    output: Vec<Value>,
    /// The text so far of a message that is still open.
    message: Option<String>,
}

impl Format for Responses {
    fn start(&mut self, stream: &mut Stream, _: Usage) -> io::Result<()> {
        let response = json!({ "id": stream.id("resp", 0), "status": "in_progress" });
        stream.event("response.created", json!({ "response": response }))
    }

    fn text(&mut self, stream: &mut Stream, delta: &str) -> io::Result<()> {
        let id = self.item_id(stream, "msg");
        if self.message.is_none() {
            self.added(stream, &json!({ "type": "message", "id": id, "role": "assistant", "content": [] }))?;
        }
        self.message.get_or_insert_default().push_str(delta);
        let fields = json!({ "item_id": id, "content_index": 0, "delta": delta });
        self.item_event(stream, "response.output_text.delta", fields)
    }

    fn reasoning(&mut self, stream: &mut Stream, summary: &str, encrypted: &str) -> io::Result<()> {
        self.close_message(stream)?;
        let mut item = json!({ "type": "reasoning", "id": self.item_id(stream, "rs"), "summary": [] });
        self.added(stream, &item)?;
        let fields = json!({ "item_id": item["id"], "summary_index": 0, "delta": summary });
        self.item_event(stream, "response.reasoning_summary_text.delta", fields)?;
        item["summary"] = json!([{ "type": "summary_text", "text": summary }]);
        item["encrypted_content"] = stream.seal(encrypted).into();
        self.done(stream, item)
    }

    fn call(&mut self, stream: &mut Stream, name: &str, arguments: &Value) -> io::Result<()> {
        self.close_message(stream)?;
        let is_custom = |tool: &Value| tool["type"] == "custom" && tool["name"] == name;
        let mut item = if arguments["input"].is_string()
            && stream.request.body()["tools"].as_array().is_some_and(|tools| tools.iter().any(is_custom))
        {
            json!({ "type": "custom_tool_call", "id": self.item_id(stream, "ctc"), "input": arguments["input"] })
        } else {
            json!({ "type": "function_call", "id": self.item_id(stream, "fc"), "arguments": arguments_text(arguments) })
        };
        item["call_id"] = stream.id("call", self.output.len()).into();
        item["name"] = name.into();
        self.item(stream, &item)
    }

    fn item(&mut self, stream: &mut Stream, item: &Value) -> io::Result<()> {
        self.close_message(stream)?;
        self.added(stream, item)?;
        self.done(stream, item.clone())
    }

    fn end(&mut self, stream: &mut Stream, usage: Usage, cut_short: Option<&str>) -> io::Result<()> {
        self.close_message(stream)?;
        let status = if cut_short.is_some() { "incomplete" } else { "completed" };
        let response = json!({
            "id": stream.id("resp", 0),
            "status": status,
            "incomplete_details": cut_short.map(|reason| json!({ "reason": reason })),
            "output": self.output,
            "usage": openai_usage(usage, "input", "output"),
        });
        stream.event(&format!("response.{status}"), json!({ "response": response }))
    }
}

impl Responses {
    fn close_message(&mut self, stream: &mut Stream) -> io::Result<()> {
        let Some(text) = self.message.take() else { return Ok(()) };
        let item = json!({
            "type": "message",
            "id": self.item_id(stream, "msg"),
            "role": "assistant",
            "status": "completed",
            "content": [{ "type": "output_text", "text": text, "annotations": [] }],
        });
        self.done(stream, item)
    }

    fn added(&self, stream: &mut Stream, item: &Value) -> io::Result<()> {
        self.item_event(stream, "response.output_item.added", json!({ "item": item }))
    }

    fn done(&mut self, stream: &mut Stream, item: Value) -> io::Result<()> {
        self.item_event(stream, "response.output_item.done", json!({ "item": item }))?;
        self.output.push(item);
        Ok(())
    }

    fn item_event(&self, stream: &mut Stream, kind: &str, mut fields: Value) -> io::Result<()> {
        fields["output_index"] = self.output.len().into();
        stream.event(kind, fields)
    }

    fn item_id(&self, stream: &Stream, prefix: &str) -> String {
        let mut id = stream.id(prefix, self.output.len());
        if stream.strict.is_some() && self.output.last().is_some_and(|last| last["type"] == "reasoning") {
            id.push_str(AFTER_REASONING);
        }
        id
    }
}
