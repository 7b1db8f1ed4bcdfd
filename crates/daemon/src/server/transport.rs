//! Whole messages over a socket, as JSON lines or as a WebSocket.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use threadkeep_protocol::MAX_LINE_BYTES;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, Join, ReadBuf};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};

use crate::error::Error;
use crate::memory::{self, Reservation};

const UPGRADE_TIMEOUT: Duration = Duration::from_secs(30);
const SKIPPED_CHUNK_BYTES: u64 = 64 << 10;

type Input = BufReader<Metered>;
type WebSocket = WebSocketStream<Join<Input, OwnedWriteHalf>>;

/// What came next from a client.
pub enum Received {
    /// With the memory that the message counts for.
    Message(Bytes, Reservation),
    /// A message that was dropped unread.
    Refused(Error),
    End,
}

/// A socket before its client has shown which transport it wants.
pub struct Socket {
    reader: Input,
    writer: OwnedWriteHalf,
}

/// The half of a socket that yields messages.
pub enum Reader {
    Lines(Input),
    /// With the memory of the message that is being read.
    WebSocket(SplitStream<WebSocket>, Arc<Reservation>),
}

/// The half of a socket that takes messages.
pub enum Writer {
    Lines(OwnedWriteHalf),
    WebSocket(SplitSink<WebSocket, Message>),
}

/// Counts what is read as memory, until the message that it belongs to is complete.
pub struct Metered {
    socket: OwnedReadHalf,
    unfinished: Arc<Reservation>,
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if !self.unfinished.may_grow() {
            return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        self.unfinished.set(self.unfinished.bytes() + buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl Socket {
    pub fn new(stream: UnixStream) -> Self {
        let (socket, writer) = stream.into_split();
        Self { reader: BufReader::new(Metered { socket, unfinished: Arc::default() }), writer }
    }

    /// No JSON starts as `GET` does.
    async fn wants_websocket(&mut self) -> io::Result<bool> {
        Ok(self.reader.fill_buf().await?.starts_with(b"G"))
    }

    /// The first line, unless the client is opening a WebSocket.
    pub async fn first_line(&mut self) -> io::Result<Option<Received>> {
        if self.wants_websocket().await? { Ok(None) } else { read_line(&mut self.reader).await.map(Some) }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes).await
    }

    pub fn into_lines(self) -> (Reader, Writer) {
        (Reader::Lines(self.reader), Writer::Lines(self.writer))
    }

    pub async fn negotiate(mut self) -> io::Result<(Reader, Writer)> {
        if !self.wants_websocket().await? {
            return Ok(self.into_lines());
        }
        let unfinished = self.reader.get_ref().unfinished.clone();
        let limit = Some(MAX_LINE_BYTES);
        let config = WebSocketConfig::default()
            .max_message_size(limit)
            .max_frame_size(limit)
            .read_buffer_size(8 << 10);
        let upgrade = tokio_tungstenite::accept_async_with_config(
            tokio::io::join(self.reader, self.writer),
            Some(config),
        );
        let (writer, reader) =
            tokio::time::timeout(UPGRADE_TIMEOUT, upgrade).await?.map_err(io::Error::other)?.split();
        Ok((Reader::WebSocket(reader, unfinished), Writer::WebSocket(writer)))
    }
}

impl Reader {
    pub async fn receive(&mut self) -> Received {
        match self {
            Self::Lines(reader) => read_line(reader).await.unwrap_or(Received::End),
            Self::WebSocket(reader, unfinished) => read_frames(reader, unfinished).await,
        }
    }
}

fn too_long() -> Received {
    Received::Refused(Error::refused(format!("a message may have at most {} MiB", MAX_LINE_BYTES >> 20)))
}

/// After an error a WebSocket yields nothing more.
async fn read_frames(reader: &mut SplitStream<WebSocket>, unfinished: &Reservation) -> Received {
    loop {
        let next = tokio::select! {
            next = reader.next() => next,
            () = unfinished.hoarded() => None,
        };
        let memory = unfinished.take();
        return match next {
            Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => {
                Received::Message(message.into_data(), memory)
            }
            Some(Ok(Message::Ping(_) | Message::Pong(_) | Message::Frame(_))) => {
                // It may have come between the frames of a message.
                unfinished.set(memory.bytes());
                continue;
            }
            Some(Err(tungstenite::Error::Capacity(_))) => too_long(),
            Some(Err(tungstenite::Error::Io(error))) if error.kind() == io::ErrorKind::OutOfMemory => {
                Received::Refused(memory::shortage())
            }
            _ => Received::End,
        };
    }
}

/// A line that cannot be held is read to its end and dropped, so the next one is served.
async fn read_line(reader: &mut Input) -> io::Result<Received> {
    let unfinished = reader.get_ref().unfinished.clone();
    let mut line = Vec::new();
    let mut limited = (&mut *reader).take(MAX_LINE_BYTES as u64 + 1);
    let read = tokio::select! {
        read = limited.read_until(b'\n', &mut line) => read,
        () = unfinished.hoarded() => Err(io::ErrorKind::OutOfMemory.into()),
    };
    let refusal = match read {
        Ok(0) => return Ok(Received::End),
        Ok(length) if length <= MAX_LINE_BYTES || line.ends_with(b"\n") => {
            return Ok(Received::Message(line.into(), unfinished.take()));
        }
        Ok(_) => too_long(),
        Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Received::Refused(memory::shortage()),
        Err(error) => return Err(error),
    };
    loop {
        line = Vec::new();
        unfinished.set(0);
        let length = (&mut *reader).take(SKIPPED_CHUNK_BYTES).read_until(b'\n', &mut line).await?;
        if length == 0 || line.ends_with(b"\n") {
            return Ok(refusal);
        }
    }
}

impl Writer {
    pub async fn send(&mut self, batch: Vec<Bytes>) -> io::Result<()> {
        match self {
            Self::Lines(writer) => {
                let mut lines: Vec<_> =
                    batch.iter().flat_map(|json| [json, &b"\n"[..]]).map(IoSlice::new).collect();
                let mut rest = &mut lines[..];
                while !rest.is_empty() {
                    let written = writer.write_vectored(rest).await?;
                    IoSlice::advance_slices(&mut rest, written);
                }
                Ok(())
            }
            Self::WebSocket(writer) => {
                for json in batch {
                    let text = json.try_into().map_err(io::Error::other)?;
                    writer.feed(Message::Text(text)).await.map_err(io::Error::other)?;
                }
                writer.flush().await.map_err(io::Error::other)
            }
        }
    }

    pub async fn close(self) {
        if let Self::WebSocket(mut writer) = self {
            let _ = writer.close().await;
        }
    }
}
