//! The keyboard, and the signals that end the client.

use std::io;

use crossterm::event::{Event, EventStream, KeyEvent};
use futures_util::StreamExt;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// One thing that the user or the terminal did.
pub enum Input {
    Key(KeyEvent),
    Paste(String),
    Resize,
    End,
}

/// The source of every [`Input`].
pub struct Inputs {
    terminal: EventStream,
    /// These signals are caught so that the terminal can be put back in order.
    terminate: Signal,
    interrupt: Signal,
}

impl Inputs {
    pub fn new() -> io::Result<Self> {
        let (terminate, interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        Ok(Self { terminal: EventStream::new(), terminate, interrupt })
    }

    /// Waits for the next one. Dropping the future loses nothing.
    pub async fn next(&mut self) -> io::Result<Input> {
        loop {
            let event = tokio::select! {
                event = self.terminal.next() => event.transpose()?,
                _ = self.terminate.recv() => None,
                _ = self.interrupt.recv() => None,
            };
            return Ok(match event {
                Some(Event::Key(key)) => Input::Key(key),
                Some(Event::Paste(text)) => Input::Paste(text),
                Some(Event::Resize(..)) => Input::Resize,
                Some(_) => continue,
                None => Input::End,
            });
        }
    }
}
