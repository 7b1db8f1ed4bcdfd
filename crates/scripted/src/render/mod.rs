//! Writes the parts of a reply as the events of the format that was asked in, one HTTP chunk each.

mod anthropic;
mod chat;
mod responses;

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};

use crate::http::{STREAM_END, STREAM_HEAD, write_chunk};
use crate::request::{Request, Wire};
use crate::step::{Part, Usage};
use crate::strict::Service;

/// The reply that is being written, and what it answers.
pub(crate) struct Stream<'a> {
    pub out: &'a mut dyn Write,
    pub request: &'a Request,
    /// The request's number, which makes ids unique.
    pub number: usize,
    pub strict: Option<Service>,
}

/// One wire format's events.
trait Format {
    fn start(&mut self, stream: &mut Stream, usage: Usage) -> io::Result<()>;
    fn text(&mut self, stream: &mut Stream, delta: &str) -> io::Result<()>;
    fn reasoning(&mut self, stream: &mut Stream, summary: &str, encrypted: &str) -> io::Result<()>;
    fn call(&mut self, stream: &mut Stream, name: &str, arguments: &Value) -> io::Result<()>;
    fn item(&mut self, stream: &mut Stream, item: &Value) -> io::Result<()>;
    fn end(&mut self, stream: &mut Stream, usage: Usage, cut_short: Option<&str>) -> io::Result<()>;
}

impl Stream<'_> {
    /// An error means that the connection is to be dropped.
    pub fn write(mut self, parts: &[Part], usage: Usage, framed: bool) -> io::Result<()> {
        let mut format: Box<dyn Format> = match self.request.wire() {
            Some(Wire::Chat) => Box::<chat::Chat>::default(),
            Some(Wire::Anthropic) => Box::<anthropic::Anthropic>::default(),
            Some(Wire::Responses) | None => Box::<responses::Responses>::default(),
        };
        self.out.write_all(STREAM_HEAD)?;
        if framed {
            format.start(&mut self, usage)?;
        }
        let mut cut_short = None;
        for part in parts {
            match part {
                Part::Text(delta) => format.text(&mut self, delta)?,
                Part::Reasoning { summary, encrypted } => format.reasoning(&mut self, summary, encrypted)?,
                Part::Shell(command) => format.call(&mut self, "shell", &json!({ "command": command }))?,
                Part::Patch(patch) => {
                    format.call(&mut self, "apply_patch", &json!({ "input": enveloped(patch) }))?
                }
                Part::Call { name, arguments } => format.call(&mut self, name, arguments)?,
                Part::Item(item) => format.item(&mut self, item)?,
                Part::CutShort(reason) => {
                    cut_short = Some(reason.as_str());
                    break;
                }
                Part::Raw(bytes) => write_chunk(&mut self.out, bytes)?,
                Part::PauseMs(ms) => {
                    self.out.flush()?;
                    std::thread::sleep(Duration::from_millis(*ms));
                }
                Part::Wait(gate) => {
                    self.out.flush()?;
                    gate.wait();
                }
                Part::Disconnect => {
                    self.out.flush()?;
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
            }
        }
        if framed {
            format.end(&mut self, usage, cut_short)?;
        }
        self.out.write_all(STREAM_END)?;
        self.out.flush()
    }

    fn event(&mut self, kind: &str, mut fields: Value) -> io::Result<()> {
        fields["type"] = kind.into();
        write_chunk(&mut self.out, format!("event: {kind}\ndata: {fields}\n\n").as_bytes())
    }

    fn data(&mut self, data: &dyn std::fmt::Display) -> io::Result<()> {
        write_chunk(&mut self.out, format!("data: {data}\n\n").as_bytes())
    }

    fn id(&self, prefix: &str, index: usize) -> String {
        format!("{prefix}_{}_{index}", self.number)
    }

    /// In strict mode a seal also says what it was made for, so that it can be checked when it comes back.
    fn seal(&self, encrypted: &str) -> String {
        match self.strict {
            Some(service) => {
                format!("{encrypted}{}", service.stamp(self.request, self.request.input().len()))
            }
            None => encrypted.to_owned(),
        }
    }
}

/// A string as arguments is sent as it stands.
fn arguments_text(arguments: &Value) -> String {
    arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned)
}

/// Usage in either of OpenAI's formats, which differ in their words for `input` and `output`.
fn openai_usage(usage: Usage, input: &str, output: &str) -> Value {
    json!({
        format!("{input}_tokens"): usage.input,
        format!("{input}_tokens_details"): { "cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write },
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
