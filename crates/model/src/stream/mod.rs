//! Turns the body of a reply into events and a [`Reply`].

mod chat;
mod draft;
mod responses;
mod sse;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use threadkeep_config::WireApi;
use threadkeep_http::root_cause;

use self::draft::{Draft, Progress};
use crate::link::{Failure, not_an_api, read_json, too_large};
use crate::rejection::Rejection;
use crate::reply::{Reply, StreamEvent};
use crate::transcript::Dialect;

const MAX_STREAM: usize = 1 << 30;
/// Deltas are handed over at the latest when this much of the stream has been read.
const MAX_BATCH: usize = 256 << 10;
/// How long a server may take over what follows a finished reply: its usage, and the end of the body.
const LINGER: Duration = Duration::from_secs(2);

/// A JSON string, borrowed unless it has escapes. Serde never borrows for a bare `Cow` in an `Option`.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Reads a stream from its bytes, with no I/O.
struct Parser {
    wire: WireApi,
    decoder: sse::Decoder,
    draft: Draft,
}

impl Parser {
    fn new(wire: WireApi) -> Self {
        Self { wire, decoder: sse::Decoder::default(), draft: Draft::default() }
    }

    /// Takes the next bytes, or `None` at the end of the body.
    fn feed(&mut self, chunk: Option<&[u8]>) -> Result<(), Failure> {
        let mut on_event = |name: &[u8], data: &[u8]| match self.wire {
            _ if self.draft.progress == Progress::Ended => Ok(()),
            _ if name == b"error" => Err(Rejection::from_bytes(data).into()),
            WireApi::Responses => responses::event(&mut self.draft, name, data),
            WireApi::Chat => chat::event(&mut self.draft, data),
        };
        match chunk {
            Some(chunk) => self.decoder.feed(chunk, &mut on_event),
            None => self.decoder.finish(&mut on_event),
        }
    }
}

pub(crate) async fn read(
    mut response: Response,
    dialect: &Dialect,
    idle: Duration,
    on_event: &mut (dyn FnMut(StreamEvent) + Send),
) -> Result<Reply, Failure> {
    let mut parser = Parser::new(dialect.wire);
    let content_type = response.headers().get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    if content_type.starts_with(b"text/html") {
        return Err(not_an_api());
    }
    // Some gateways ignore `stream`.
    if content_type.starts_with(b"application/json") {
        let json = read_json(response, idle).await?;
        match dialect.wire {
            WireApi::Responses => responses::conclude(&mut parser.draft, &json, "")?,
            WireApi::Chat => chat::event(&mut parser.draft, json.to_string().as_bytes())?,
        }
        return parser.draft.finish(&dialect.provider);
    }
    let outcome = pump(&mut response, &mut parser, idle, on_event).await;
    parser.draft.events.drain(..).for_each(on_event);
    match outcome {
        // Only the usage can be missing.
        Err(Failure::Broken(_)) if parser.draft.progress != Progress::Streaming => {}
        outcome => outcome?,
    }
    release(response).await;
    parser.draft.finish(&dialect.provider)
}

async fn pump(
    response: &mut Response,
    parser: &mut Parser,
    idle: Duration,
    on_event: &mut (dyn FnMut(StreamEvent) + Send),
) -> Result<(), Failure> {
    let (mut total, mut handed_over) = (0, 0);
    while parser.draft.progress != Progress::Ended {
        let arrived = arrived(response).await;
        if arrived.is_none() || total - handed_over >= MAX_BATCH {
            parser.draft.events.drain(..).for_each(&mut *on_event);
            handed_over = total;
        }
        let chunk = match arrived {
            Some(chunk) => chunk,
            None => {
                let patience = if parser.draft.progress == Progress::Streaming { idle } else { LINGER };
                let chunk = tokio::time::timeout(patience, response.chunk()).await;
                chunk.map_err(|_| Failure::Broken(format!("nothing came for {patience:?}")))?
            }
        };
        let chunk = chunk.map_err(|error| Failure::Broken(root_cause(error)))?;
        parser.feed(chunk.as_deref())?;
        let Some(chunk) = chunk else { break };
        total += chunk.len();
        if total > MAX_STREAM {
            return Err(too_large("a stream", MAX_STREAM));
        }
    }
    Ok(())
}

/// The next chunk if it has already reached this machine. The connection is a task of its own that
/// passes on one chunk at a time, so it gets one turn to run before we conclude that there is none.
async fn arrived(response: &mut Response) -> Option<reqwest::Result<Option<Bytes>>> {
    tokio::select! {
        biased;
        chunk = response.chunk() => Some(chunk),
        () = tokio::task::yield_now() => None,
    }
}

/// A connection is reused only if its body was read to the end, which a server may be slow to send.
async fn release(mut response: Response) {
    if !matches!(arrived(&mut response).await, Some(Ok(None) | Err(_))) {
        let drain = async move { while let Ok(Some(_)) = response.chunk().await {} };
        tokio::spawn(tokio::time::timeout(LINGER, drain));
    }
}
