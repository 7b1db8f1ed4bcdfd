//! A message that is sent without being joined.
//!
//! Most of a long thread is its commands' output, which is still JSON from the log. Copying that into a
//! response would cost more than writing all the rest.

use std::collections::VecDeque;
use std::io::{self, Write};

use bytes::{Bytes, BytesMut};
use threadkeep_protocol::{SharedText, ThreadItem};

/// Shorter text is cheaper to copy.
const LEAST_SHARED_BYTES: usize = 1 << 10;

/// What is copied goes into blocks, as one growing buffer would copy it again.
const BLOCK_BYTES: usize = 32 << 10;

pub type Pieces = Vec<Bytes>;

/// The stored outputs that a response will hold, in order.
#[derive(Default)]
pub struct Outputs(VecDeque<Bytes>);

struct Json(SharedText);

impl AsRef<[u8]> for Json {
    fn as_ref(&self) -> &[u8] {
        self.0.json().unwrap_or_default().as_bytes()
    }
}

impl Outputs {
    pub fn add(&mut self, items: &[ThreadItem]) {
        for item in items {
            if let ThreadItem::CommandExecution(command) = item
                && let Some(output) = &command.aggregated_output
                && output.json().is_some_and(|json| json.len() >= LEAST_SHARED_BYTES)
            {
                self.0.push_back(Bytes::from_owner(Json(output.clone())));
            }
        }
    }
}

/// Copies what is written to it, except the next of the outputs, which it knows by its address.
pub struct Writer {
    outputs: Outputs,
    pieces: Pieces,
    copied: BytesMut,
}

impl Writer {
    pub fn new(outputs: Outputs) -> Self {
        Self { outputs, pieces: Pieces::new(), copied: BytesMut::with_capacity(BLOCK_BYTES) }
    }

    pub fn finish(mut self) -> Pieces {
        self.pieces.push(self.copied.freeze());
        self.pieces
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.outputs.0.pop_front_if(|output| std::ptr::eq(&output[..], bytes)) {
            Some(output) => self.pieces.extend([self.copied.split().freeze(), output]),
            None => {
                if self.copied.len() + bytes.len() > self.copied.capacity() {
                    let next = BytesMut::with_capacity(BLOCK_BYTES.max(bytes.len()));
                    self.pieces.push(std::mem::replace(&mut self.copied, next).freeze());
                }
                self.copied.extend_from_slice(bytes);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn command(output: &str) -> ThreadItem {
        let item = json!({"type": "commandExecution", "id": "i", "command": "ls", "cwd": "/", "source": "agent",
            "status": "completed", "commandActions": []});
        let mut item = serde_json::from_value(item).unwrap();
        let ThreadItem::CommandExecution(command) = &mut item else { unreachable!() };
        let json = json!(output).to_string();
        command.aggregated_output =
            SharedText::deserialize_lazily(&mut serde_json::Deserializer::from_str(&json)).ok();
        item
    }

    #[test]
    fn long_outputs_are_shared_and_the_whole_is_the_same_json() {
        let items = ["é\n".repeat(900), "short".into(), "\"".repeat(900)].map(|output| command(&output));
        let mut outputs = Outputs::default();
        outputs.add(&items);
        let mut writer = Writer::new(outputs);
        serde_json::to_writer(&mut writer, &items).unwrap();
        let pieces = writer.finish();
        assert_eq!((pieces.len(), pieces.concat()), (5, serde_json::to_vec(&items).unwrap()));
    }
}
