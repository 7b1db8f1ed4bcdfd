//! Writes the parts of a reply as the events of either API, one HTTP chunk each.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};

use crate::http::{STREAM_END, STREAM_HEAD, write_chunk};
use crate::step::{Part, Usage};

pub(crate) struct Renderer<'a, W> {
    out: &'a mut W,
    chat: bool,
    /// The request's number, which makes ids unique.
    number: usize,
    output: Vec<Value>,
    calls: usize,
    /// The text so far of a message that is still open.
    message: Option<String>,
}

impl<'a, W: Write> Renderer<'a, W> {
    pub fn new(out: &'a mut W, chat: bool, number: usize) -> Self {
        Self { out, chat, number, output: Vec::new(), calls: 0, message: None }
    }

    /// An error means that the connection is to be dropped.
    pub fn stream(mut self, parts: &[Part], usage: Usage, framed: bool) -> io::Result<()> {
        self.out.write_all(STREAM_HEAD)?;
        if framed {
            let response = json!({ "id": self.id("resp"), "status": "in_progress" });
            self.event("response.created", json!({ "response": response }))?;
        }
        let mut cut_short = None;
        for part in parts {
            match part {
                Part::Text(delta) => self.text(delta)?,
                Part::Reasoning { summary, encrypted } => self.reasoning(summary, encrypted)?,
                Part::Shell(command) => self.call("shell", &json!({ "command": command }))?,
                Part::Patch(patch) => self.call("apply_patch", &json!({ "input": enveloped(patch) }))?,
                Part::Call { name, arguments } => self.call(name, arguments)?,
                Part::Item(item) => self.whole(item.clone())?,
                Part::CutShort(reason) => {
                    cut_short = Some(reason.as_str());
                    break;
                }
                Part::Raw(bytes) => write_chunk(self.out, bytes)?,
                Part::PauseMs(ms) => {
                    self.out.flush().map(|()| std::thread::sleep(Duration::from_millis(*ms)))?
                }
                Part::Wait(gate) => self.out.flush().map(|()| gate.wait())?,
                Part::Disconnect => {
                    return self.out.flush().and(Err(io::ErrorKind::ConnectionAborted.into()));
                }
            }
        }
        if framed {
            self.close_message()?;
            if self.chat { self.end_chat(usage, cut_short) } else { self.end_response(usage, cut_short) }?;
        }
        self.out.write_all(STREAM_END)?;
        self.out.flush()
    }

    fn text(&mut self, delta: &str) -> io::Result<()> {
        if self.message.is_none() {
            self.added(&self.message_item(json!([])))?;
        }
        self.message.get_or_insert_default().push_str(delta);
        let fields = json!({ "item_id": self.id("msg"), "content_index": 0, "delta": delta });
        self.item_event("response.output_text.delta", fields)?;
        self.chat_delta(|| json!({ "content": delta }))
    }

    fn close_message(&mut self) -> io::Result<()> {
        let Some(text) = self.message.take() else { return Ok(()) };
        self.done(self.message_item(json!([{ "type": "output_text", "text": text }])))
    }

    fn message_item(&self, content: Value) -> Value {
        json!({ "type": "message", "id": self.id("msg"), "role": "assistant", "content": content })
    }

    fn reasoning(&mut self, summary: &str, encrypted: &str) -> io::Result<()> {
        self.close_message()?;
        let mut item = json!({ "type": "reasoning", "id": self.id("rs"), "summary": [] });
        self.added(&item)?;
        let fields = json!({ "item_id": item["id"], "summary_index": 0, "delta": summary });
        self.item_event("response.reasoning_summary_text.delta", fields)?;
        self.chat_delta(|| json!({ "reasoning_content": summary }))?;
        item["summary"] = json!([{ "type": "summary_text", "text": summary }]);
        item["encrypted_content"] = encrypted.into();
        self.done(item)
    }

    fn call(&mut self, name: &str, arguments: &Value) -> io::Result<()> {
        self.close_message()?;
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
        let (id, index) = (self.id("call"), self.calls);
        self.calls += 1;
        let function = json!({ "name": name, "arguments": arguments });
        let call = json!({ "index": index, "id": id, "type": "function", "function": function });
        self.chat_delta(|| json!({ "tool_calls": [call] }))?;
        let mut item = json!({ "type": "function_call", "id": self.id("fc"), "call_id": id, "name": name });
        item["arguments"] = arguments.into();
        self.whole(item)
    }

    fn whole(&mut self, item: Value) -> io::Result<()> {
        self.close_message()?;
        self.added(&item)?;
        self.done(item)
    }

    fn added(&mut self, item: &Value) -> io::Result<()> {
        self.item_event("response.output_item.added", json!({ "item": item }))
    }

    fn done(&mut self, item: Value) -> io::Result<()> {
        self.item_event("response.output_item.done", json!({ "item": item }))?;
        self.output.push(item);
        Ok(())
    }

    fn end_response(&mut self, usage: Usage, cut_short: Option<&str>) -> io::Result<()> {
        let status = if cut_short.is_some() { "incomplete" } else { "completed" };
        let response = json!({
            "id": format!("resp_{}_0", self.number),
            "status": status,
            "incomplete_details": cut_short.map(|reason| json!({ "reason": reason })),
            "output": self.output,
            "usage": usage_json(usage, "input", "output"),
        });
        self.event(&format!("response.{status}"), json!({ "response": response }))
    }

    fn end_chat(&mut self, usage: Usage, cut_short: Option<&str>) -> io::Result<()> {
        let reason = match cut_short {
            Some("content_filter") => "content_filter",
            Some(_) => "length",
            None if self.calls > 0 => "tool_calls",
            None => "stop",
        };
        self.data(&json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }] }))?;
        self.data(&json!({ "choices": [], "usage": usage_json(usage, "prompt", "completion") }))?;
        self.data(&"[DONE]")
    }

    fn item_event(&mut self, kind: &str, mut fields: Value) -> io::Result<()> {
        fields["output_index"] = self.output.len().into();
        self.event(kind, fields)
    }

    /// Written only for the Responses API.
    fn event(&mut self, kind: &str, mut fields: Value) -> io::Result<()> {
        if self.chat {
            return Ok(());
        }
        fields["type"] = kind.into();
        write_chunk(self.out, format!("event: {kind}\ndata: {fields}\n\n").as_bytes())
    }

    /// Written only for Chat Completions.
    fn chat_delta(&mut self, delta: impl FnOnce() -> Value) -> io::Result<()> {
        if self.chat { self.data(&json!({ "choices": [{ "index": 0, "delta": delta() }] })) } else { Ok(()) }
    }

    fn data(&mut self, data: &dyn std::fmt::Display) -> io::Result<()> {
        write_chunk(self.out, format!("data: {data}\n\n").as_bytes())
    }

    fn id(&self, prefix: &str) -> String {
        format!("{prefix}_{}_{}", self.number, self.output.len())
    }
}

fn usage_json(usage: Usage, input: &str, output: &str) -> Value {
    json!({
        format!("{input}_tokens"): usage.input,
        format!("{input}_tokens_details"): { "cached_tokens": usage.cached },
        format!("{output}_tokens"): usage.output,
        format!("{output}_tokens_details"): { "reasoning_tokens": usage.reasoning },
        "total_tokens": usage.input.saturating_add(usage.output),
    })
}

fn enveloped(patch: &str) -> String {
    if patch.contains("*** Begin Patch") {
        patch.to_owned()
    } else {
        format!("*** Begin Patch\n{}\n*** End Patch", patch.trim_end_matches('\n'))
    }
}
