//! Turns the body of a reply into events and a reply.

mod sse;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use threadkeep_config::WireApi;
use threadkeep_http::{Surrogates, root_cause};

use crate::attempt::AttemptError;
use crate::client::read_json;
use crate::dialect::Dialect;
use crate::rejection::Rejection;
use crate::reply::StreamEvent;
use crate::wire;
use crate::wire::draft::{Draft, Progress, Received};

const MAX_STREAM: usize = 1 << 30;
/// Deltas are handed over at the latest when this much of the stream has been read.
const MAX_BATCH: usize = 256 << 10;
/// How long a server may take over what follows a finished reply: its usage, and the end of the body.
const TRAILER_TIMEOUT: Duration = Duration::from_secs(2);

/// Reads a stream from its bytes, with no I/O.
struct Parser {
    wire: WireApi,
    decoder: sse::Decoder,
    surrogates: Surrogates,
    draft: Draft,
}

impl Parser {
    fn new(wire: WireApi) -> Self {
        Self {
            wire,
            decoder: sse::Decoder::default(),
            surrogates: Surrogates::across_strings(),
            draft: Draft::default(),
        }
    }

    /// Takes the next bytes, or `None` at the end of the body.
    fn feed(&mut self, chunk: Option<&[u8]>) -> Result<(), AttemptError> {
        let mut on_event = |name: &[u8], data: &[u8]| {
            if self.draft.progress == Progress::Ended {
                Ok(())
            } else if name == b"error" {
                Err(Rejection::from_bytes(data).into())
            } else if memchr::memchr_iter(b'\\', data).any(|at| data.get(at + 1) == Some(&b'u')) {
                wire::read_event(self.wire, &mut self.draft, name, &self.surrogates.mend(data))
            } else {
                wire::read_event(self.wire, &mut self.draft, name, data)
            }
        };
        match chunk {
            Some(chunk) => self.decoder.feed(chunk, &mut on_event),
            None => self.decoder.finish(&mut on_event),
        }
    }
}

/// Reads a stream that has arrived in these pieces, from the provider `p`.
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn parse_chunks<'a>(
    wire: WireApi,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Result<(Vec<StreamEvent>, crate::Reply), AttemptError> {
    let mut parser = Parser::new(wire);
    chunks.into_iter().map(Some).chain([None]).try_for_each(|chunk| parser.feed(chunk))?;
    Ok((std::mem::take(&mut parser.draft.events), wire::finish(wire, parser.draft, "p")?.reply))
}

pub(crate) async fn read(
    mut response: Response,
    dialect: &Dialect,
    idle: Duration,
    on_event: &mut (dyn FnMut(StreamEvent) + Send),
) -> Result<Received, AttemptError> {
    let mut parser = Parser::new(dialect.wire);
    let content_type = response.headers().get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    if content_type.starts_with(b"text/html") {
        return Err(AttemptError::not_an_api());
    }
    // Some gateways ignore `stream`.
    if content_type.starts_with(b"application/json") {
        let json = read_json(response, idle).await?;
        wire::read_whole(dialect.wire, &mut parser.draft, &json)?;
        return wire::finish(dialect.wire, parser.draft, &dialect.provider);
    }
    let outcome = pump(&mut response, &mut parser, idle, on_event).await;
    parser.draft.events.drain(..).for_each(on_event);
    match outcome {
        // Only the usage can be missing.
        Err(AttemptError::Broken(_)) if parser.draft.progress != Progress::Streaming => {}
        outcome => outcome?,
    }
    release(response).await;
    wire::finish(dialect.wire, parser.draft, &dialect.provider)
}

async fn pump(
    response: &mut Response,
    parser: &mut Parser,
    idle: Duration,
    on_event: &mut (dyn FnMut(StreamEvent) + Send),
) -> Result<(), AttemptError> {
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
                let timeout =
                    if parser.draft.progress == Progress::Streaming { idle } else { TRAILER_TIMEOUT };
                let chunk = tokio::time::timeout(timeout, response.chunk()).await;
                chunk.map_err(|_| AttemptError::Broken(format!("nothing came for {timeout:?}")))?
            }
        };
        let chunk = chunk.map_err(|error| AttemptError::Broken(root_cause(error)))?;
        parser.feed(chunk.as_deref())?;
        let Some(chunk) = chunk else { break };
        total += chunk.len();
        if total > MAX_STREAM {
            return Err(AttemptError::too_large("a stream", MAX_STREAM));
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
        tokio::spawn(tokio::time::timeout(TRAILER_TIMEOUT, drain));
    }
}
