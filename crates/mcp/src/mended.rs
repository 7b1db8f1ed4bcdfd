//! Takes halves of surrogate pairs out of what a server sends.
//!
//! `rmcp` passes over a message that it cannot parse, and the call then waits out its timeout.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::ClientJsonRpcMessage;
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use threadkeep_http::Surrogates;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::unix::pipe;

/// The output of a stdio server.
pub(super) struct MendedPipe {
    pipe: pipe::Receiver,
    surrogates: Surrogates,
    unread: Vec<u8>,
}

impl MendedPipe {
    pub fn new(pipe: pipe::Receiver) -> Self {
        Self { pipe, surrogates: Surrogates::default(), unread: Vec::new() }
    }
}

impl AsyncRead for MendedPipe {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.unread.is_empty() {
            let mut bytes = [0; 4096];
            let mut read = ReadBuf::new(&mut bytes);
            ready!(Pin::new(&mut this.pipe).poll_read(context, &mut read))?;
            if read.filled().is_empty() {
                break;
            }
            this.unread = this.surrogates.mend(read.filled());
        }
        let count = this.unread.len().min(into.remaining());
        into.put_slice(&this.unread[..count]);
        this.unread.drain(..count);
        Poll::Ready(Ok(()))
    }
}

/// An HTTP client whose event streams are mended. `rmcp` parses a plain JSON body before we could see it.
#[derive(Clone)]
pub(super) struct MendedClient(pub reqwest::Client);

impl StreamableHttpClient for MendedClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: HashMap<HeaderName, HeaderValue>,
    ) -> Result<StreamableHttpPostResponse, StreamableHttpError<Self::Error>> {
        Ok(match Box::pin(self.0.post_message(uri, message, session, token, headers)).await? {
            StreamableHttpPostResponse::Sse(events, session) => {
                StreamableHttpPostResponse::Sse(mend_events(events), session)
            }
            other => other,
        })
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: HashMap<HeaderName, HeaderValue>,
    ) -> Result<BoxedSseResponse, StreamableHttpError<Self::Error>> {
        self.0.get_stream(uri, session, last_event, token, headers).await.map(mend_events)
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: HashMap<HeaderName, HeaderValue>,
    ) -> Result<(), StreamableHttpError<Self::Error>> {
        self.0.delete_session(uri, session, token, headers).await
    }
}

fn mend_events(events: BoxedSseResponse) -> BoxedSseResponse {
    let mended = events.map_ok(|mut event| {
        if let Some(data) = &mut event.data {
            *data = String::from_utf8_lossy(&Surrogates::default().mend(data.as_bytes())).into_owned();
        }
        event
    });
    mended.boxed()
}
