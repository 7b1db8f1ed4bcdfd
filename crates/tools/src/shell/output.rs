//! A command's output, from bytes in a pipe to a bounded text for the model.

use std::io;
use std::path::{Path, PathBuf};

use encoding_rs::{Decoder, UTF_8};
use threadkeep_sandbox::{Child, Exit};
use tokio::fs::{self, File};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::Receiver;

/// The most that is saved of one command's output.
const MAX_SPILL_BYTES: usize = 32 << 20;
/// A read starts small, as most commands say little and a thousand may run at once.
const FIRST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 64 << 10;
/// The most that a pipe can hold when its command exits.
const PIPE_CAPACITY: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct OutputLimit {
    /// How many bytes of output the model gets. A note of what was left out comes on top.
    pub budget: usize,
    /// Where output past the budget is saved for the model to read. Made, with its folder, if needed.
    pub spill: Option<PathBuf>,
}

pub(super) enum Event {
    /// Decoded text, and how many bytes it took.
    Text(String, usize),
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
        let (pipe, decoder) = (child.stdout.take(), Some(UTF_8.new_decoder_without_bom_handling()));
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
            (self.pipe, self.decoder) = (None, None);
        } else if count == self.buffer.len() {
            self.buffer.resize(LARGEST_READ, 0);
        }
        Event::Text(text, count)
    }
}

/// The start and the end of a text.
pub(super) struct Excerpt {
    budget: usize,
    head: String,
    /// May be over its share, so that it is not shifted at every push.
    tail: String,
    has_gap: bool,
    true_size: u64,
}

impl Excerpt {
    pub fn new(budget: usize) -> Self {
        Self { budget, head: String::new(), tail: String::new(), has_gap: false, true_size: 0 }
    }

    pub fn true_size(&self) -> u64 {
        self.true_size
    }

    pub fn is_empty(&self) -> bool {
        self.head.is_empty() && self.tail.is_empty() && !self.has_gap
    }

    pub fn push(&mut self, mut text: &str, bytes: usize) {
        self.true_size += bytes as u64;
        if self.tail.is_empty() && !self.has_gap {
            let (head, rest) = text.split_at(text.floor_char_boundary(self.budget / 2 - self.head.len()));
            self.head.push_str(head);
            text = rest;
        }
        self.tail.push_str(text);
        if self.tail.len() > 2 * self.budget {
            self.trim();
        }
    }

    fn trim(&mut self) {
        let excess = self.tail.len().saturating_sub(self.budget - self.head.len());
        self.tail.drain(..self.tail.ceil_char_boundary(excess));
        self.has_gap |= excess > 0;
    }

    /// Empties the excerpt into a text that says what is missing and, in `rest`, where to find it.
    pub fn take(&mut self, rest: &str) -> String {
        self.trim();
        let Self { head, tail, has_gap, true_size, budget } = std::mem::replace(self, Self::new(self.budget));
        if !has_gap {
            return head + &tail;
        }
        // Half a line misleads, so cut at line ends where that loses little.
        let slack = budget / 16;
        let head = head.rsplit_once('\n').filter(|(_, part)| part.len() <= slack).map_or(&*head, |it| it.0);
        let tail = tail.split_once('\n').filter(|(part, _)| part.len() <= slack).map_or(&*tail, |it| it.1);
        format!("{head}\n[The middle of {true_size} bytes of output is left out. {rest}]\n{tail}")
    }
}

/// Saves output to a file, from the moment that there is more of it than the budget.
pub(super) struct Spill {
    limit: OutputLimit,
    state: SpillState,
}

enum SpillState {
    Waiting(String),
    Writing { file: File, room: usize },
    Full,
    Failed(io::Error),
}

impl Spill {
    pub fn new(limit: OutputLimit) -> Self {
        Self { limit, state: SpillState::Waiting(String::new()) }
    }

    pub async fn push(&mut self, text: &str) {
        if let Err(error) = self.save(text).await {
            self.state = SpillState::Failed(error);
        }
    }

    async fn save(&mut self, text: &str) -> io::Result<()> {
        let Some(path) = &self.limit.spill else { return Ok(()) };
        if let SpillState::Waiting(held) = &mut self.state {
            if held.len() + text.len() <= self.limit.budget {
                held.push_str(text);
                return Ok(());
            }
            let mut file = create_private(path).await?;
            file.write_all(held.as_bytes()).await?;
            self.state = SpillState::Writing { file, room: MAX_SPILL_BYTES.saturating_sub(held.len()) };
        }
        if let SpillState::Writing { file, room } = &mut self.state {
            file.write_all(&text.as_bytes()[..text.floor_char_boundary(*room)]).await?;
            file.flush().await?;
            match room.checked_sub(text.len()) {
                Some(left) => *room = left,
                None => self.state = SpillState::Full,
            }
        }
        Ok(())
    }

    /// Tells the model how to read what an excerpt leaves out.
    pub fn directions(&self) -> String {
        const NARROW: &str = "Narrow the command, or send its output to a file.";
        match (&self.state, self.limit.spill.as_deref().map(Path::display)) {
            (SpillState::Writing { .. }, Some(path)) => format!("All of it is in {path}"),
            (SpillState::Full, Some(path)) => {
                format!("The first {} MiB are in {path}", MAX_SPILL_BYTES >> 20)
            }
            (SpillState::Failed(error), _) => format!("It could not be saved: {error}. {NARROW}"),
            _ => NARROW.into(),
        }
    }
}

async fn create_private(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).await?;
    }
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path).await
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_excerpt_is_the_whole_text_or_its_two_ends(
            pieces in prop::collection::vec("[a\n€😀]{0,30}", 0..12),
            budget in 0..200_usize,
        ) {
            let mut excerpt = Excerpt::new(budget);
            pieces.iter().for_each(|piece| excerpt.push(piece, piece.len()));
            let (whole, text) = (pieces.concat(), excerpt.take("REST"));
            if whole.len() <= budget {
                prop_assert_eq!(text, whole);
            } else {
                let note = format!("\n[The middle of {} bytes of output is left out. REST]\n", whole.len());
                let (head, tail) = text.split_once(&note).unwrap();
                prop_assert!(whole.starts_with(head) && whole.ends_with(tail));
                prop_assert!(head.len() + tail.len() <= budget);
                prop_assert!(head.len() + tail.len() + budget / 8 + 8 >= budget);
            }
            prop_assert!(excerpt.is_empty());
        }
    }
}
