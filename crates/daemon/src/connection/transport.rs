//! Whole messages over a socket, as JSON lines or as a WebSocket.

use std::io::{self, IoSlice};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use threadkeep_protocol::MAX_LINE_BYTES;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Join};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};

use super::pieces::Pieces;

const UPGRADE_PATIENCE: Duration = Duration::from_secs(30);

type WebSocket = WebSocketStream<Join<BufReader<OwnedReadHalf>, OwnedWriteHalf>>;

pub enum Received {
    Message(Bytes),
    TooLong,
    End,
}

/// A socket before its client has shown which transport it wants.
pub struct Socket {
    reader: BufReader<OwnedReadHalf>,
    writer: OwnedWriteHalf,
}

pub enum Reader {
    Lines(BufReader<OwnedReadHalf>),
    WebSocket(SplitStream<WebSocket>),
}

pub enum Writer {
    Lines(OwnedWriteHalf),
    WebSocket(SplitSink<WebSocket, Message>),
}

impl Socket {
    pub fn new(stream: UnixStream) -> Self {
        let (reader, writer) = stream.into_split();
        Self { reader: BufReader::new(reader), writer }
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
            tokio::time::timeout(UPGRADE_PATIENCE, upgrade).await?.map_err(io::Error::other)?.split();
        Ok((Reader::WebSocket(reader), Writer::WebSocket(writer)))
    }
}

impl Reader {
    pub async fn receive(&mut self) -> Received {
        match self {
            Self::Lines(reader) => read_line(reader).await.unwrap_or(Received::End),
            Self::WebSocket(reader) => loop {
                return match reader.next().await {
                    Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => {
                        Received::Message(message.into_data())
                    }
                    Some(Ok(Message::Ping(_) | Message::Pong(_) | Message::Frame(_))) => continue,
                    Some(Err(tungstenite::Error::Capacity(_))) => Received::TooLong,
                    _ => Received::End,
                };
            },
        }
    }
}

/// A line past the limit is read to its end and dropped, so the next one is served.
async fn read_line(reader: &mut BufReader<OwnedReadHalf>) -> io::Result<Received> {
    let mut line = Vec::new();
    (&mut *reader).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
    if line.len() <= MAX_LINE_BYTES || line.ends_with(b"\n") {
        return Ok(if line.is_empty() { Received::End } else { Received::Message(line.into()) });
    }
    while !line.is_empty() && !line.ends_with(b"\n") {
        line = Vec::new();
        (&mut *reader).take(1 << 16).read_until(b'\n', &mut line).await?;
    }
    Ok(Received::TooLong)
}

impl Writer {
    pub async fn send(&mut self, batch: Vec<Pieces>) -> io::Result<()> {
        match self {
            Self::Lines(writer) => {
                let mut lines: Vec<_> = batch
                    .iter()
                    .flat_map(|json| json.iter().map(|piece| &piece[..]).chain([&b"\n"[..]]))
                    .map(IoSlice::new)
                    .collect();
                let mut rest = &mut lines[..];
                while !rest.is_empty() {
                    let written = writer.write_vectored(rest).await?;
                    IoSlice::advance_slices(&mut rest, written);
                }
                Ok(())
            }
            Self::WebSocket(writer) => {
                for json in batch {
                    writer
                        .feed(Message::Text(json.concat().try_into().map_err(io::Error::other)?))
                        .await
                        .map_err(io::Error::other)?;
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
