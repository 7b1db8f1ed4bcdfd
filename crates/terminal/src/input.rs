//! The keyboard, and the signals that end the client.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use crossterm::event::{Event, EventStream, KeyCode, KeyEvent, KeyModifiers};
use futures_util::StreamExt;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep_until};

/// Keys that follow each other this closely were not typed.
const BURST_GAP: Duration = Duration::from_millis(1);
/// Around Enter and Tab a mistake costs more, and a slow link may part a paste.
const BURST_GAP_AT_LINE_END: Duration = Duration::from_millis(25);

/// One thing that the user or the terminal did.
#[derive(Debug, PartialEq)]
pub enum Input {
    Key(KeyEvent),
    Paste(String),
    Resize,
    End,
}

/// The source of every [`Input`].
pub struct Inputs {
    /// `None` while another program has the terminal.
    terminal: Option<EventStream>,
    /// These signals are caught so that the terminal can be put back in order.
    terminate: Signal,
    interrupt: Signal,
    burst: Burst,
    burst_ends: Instant,
    ready: VecDeque<Input>,
}

impl Inputs {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            terminal: None,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            burst: Burst::default(),
            burst_ends: Instant::now(),
            ready: VecDeque::new(),
        })
    }

    /// Runs `program` with the keyboard left to it, Ctrl-C included.
    pub async fn lend<T>(&mut self, program: impl Future<Output = T>) -> io::Result<T> {
        self.terminal = None;
        let outcome = program.await;
        self.interrupt = signal(SignalKind::interrupt())?;
        Ok(outcome)
    }

    /// Waits for the next one. Dropping the future loses nothing.
    pub async fn next(&mut self) -> io::Result<Input> {
        loop {
            if let Some(input) = self.ready.pop_front() {
                return Ok(input);
            }
            let event = tokio::select! {
                biased;
                _ = self.terminate.recv() => None,
                _ = self.interrupt.recv() => None,
                event = self.terminal.get_or_insert_with(EventStream::new).next() => event.transpose()?,
                () = sleep_until(self.burst_ends), if !self.burst.text.is_empty() => {
                    self.ready.extend(self.burst.take());
                    continue;
                }
            };
            let input = match event {
                Some(Event::Key(key)) if self.burst.add(key) => {
                    self.burst_ends = Instant::now() + self.burst.gap();
                    continue;
                }
                Some(Event::Key(key)) => Input::Key(key),
                Some(Event::Paste(text)) => Input::Paste(text),
                Some(Event::Resize(..)) => Input::Resize,
                Some(_) => continue,
                None => Input::End,
            };
            self.ready.extend(self.burst.take().into_iter().chain([input]));
        }
    }
}

/// Keys that came faster than anybody types, as a paste does from a terminal that puts no brackets around it.
#[derive(Default)]
struct Burst {
    text: String,
    /// An Enter or a Tab had more behind it.
    has_inner_break: bool,
}

impl Burst {
    /// Returns whether the key is one that a paste could hold.
    fn add(&mut self, key: KeyEvent) -> bool {
        let character = match (key.code, key.modifiers) {
            (KeyCode::Char(character), KeyModifiers::NONE | KeyModifiers::SHIFT) => character,
            (KeyCode::Char('j'), KeyModifiers::CONTROL) => '\n',
            (KeyCode::Enter, KeyModifiers::NONE) => '\r',
            (KeyCode::Tab, KeyModifiers::NONE) => '\t',
            _ => return false,
        };
        self.has_inner_break |= self.text.ends_with(['\r', '\t']);
        self.text.push(character);
        true
    }

    fn gap(&self) -> Duration {
        if self.has_inner_break || self.text.ends_with(['\r', '\t']) {
            BURST_GAP_AT_LINE_END
        } else {
            BURST_GAP
        }
    }

    /// One line with Enter behind it is still sent, since that is how a script types.
    fn take(&mut self) -> Vec<Input> {
        let Self { mut text, has_inner_break } = std::mem::take(self);
        let last = match text.chars().next_back() {
            Some('\r') if !has_inner_break => Some(KeyCode::Enter),
            Some('\t') if !has_inner_break => Some(KeyCode::Tab),
            _ => None,
        };
        if last.is_some() {
            text.pop();
        }
        let mut characters = text.chars();
        let first = match (characters.next(), characters.next()) {
            (None, _) => None,
            (Some(only), None) if only != '\n' => Some(Input::Key(KeyCode::Char(only).into())),
            _ => Some(Input::Paste(text)),
        };
        first.into_iter().chain(last.map(|code| Input::Key(code.into()))).collect()
    }
}
