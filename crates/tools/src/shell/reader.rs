//! Reads a command's pipe as text.

use encoding_rs::{Decoder, UTF_8};
use threadkeep_sandbox::{Child, Exit};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// A read starts small, as most commands say little and a thousand may run at once.
const FIRST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 64 << 10;
/// The most that a pipe can hold when its command exits.
const PIPE_CAPACITY: usize = 1 << 20;

/// What a child does next.
pub(super) enum Event {
    Text(String),
    Exited(Exit),
}

/// Reads a child's output as text, and then its exit.
pub(super) struct Reader {
    pub child: Child,
    pipe: Option<Receiver>,
    buffer: Vec<u8>,
    /// Holds the first bytes of a split character. Gone after the end.
    decoder: Option<Decoder>,
    exit: Option<Exit>,
    read_after_exit: usize,
}

impl Reader {
    pub fn new(mut child: Child) -> Self {
        let pipe = child.stdout.take();
        let decoder = Some(UTF_8.new_decoder_without_bom_handling());
        Self { child, pipe, buffer: vec![0; FIRST_READ], decoder, exit: None, read_after_exit: 0 }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Event {
        let count = loop {
            let Some(pipe) = &mut self.pipe else { return Event::Exited(self.child.wait().await) };
            if self.exit.is_some() {
                // Whoever still holds the pipe is outside the tree, so take only what is there.
                let count = rustix::io::read(pipe, &mut self.buffer[..]).unwrap_or(0);
                self.read_after_exit += count;
                break if self.read_after_exit > PIPE_CAPACITY { 0 } else { count };
            }
            tokio::select! {
                count = pipe.read(&mut self.buffer) => break count.unwrap_or(0),
                exit = self.child.wait() => self.exit = Some(exit),
            }
        };
        let is_end = count == 0;
        let mut text = String::new();
        if let Some(decoder) = &mut self.decoder {
            text.reserve(decoder.max_utf8_buffer_length(count).unwrap_or(0));
            let _ = decoder.decode_to_string(&self.buffer[..count], &mut text, is_end);
        }
        if is_end {
            self.pipe = None;
            self.decoder = None;
        } else if count == self.buffer.len() {
            self.buffer.resize(LARGEST_READ, 0);
        }
        Event::Text(text)
    }
}
