//! Simple questions outside a conversation: a menu, or a line of text.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use crossterm::event::{KeyCode, KeyModifiers};
use threadkeep_client::text::printable;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Lines, Stdin, Take};

use crate::input::{Input, Inputs};
use crate::line::{BOLD, Breaks, DIM, Line, PLAIN};
use crate::menu::{Menu, Outcome};
use crate::screen::{Frame, Screen};

/// This is far more than a key or an address needs.
const MAX_INPUT_BYTES: usize = 64 << 10;

/// Where questions are asked: on the terminal if there is one, and otherwise on standard error and input.
pub enum Console {
    Terminal {
        screen: Screen,
        inputs: Inputs,
        /// What has been typed of a line, which outlasts a read that is dropped.
        typed: String,
    },
    Pipes(Lines<BufReader<Take<Stdin>>>),
}

/// Whether standard input and output are a terminal that can be drawn on.
pub fn has_terminal() -> bool {
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    io::stdin().is_terminal() && io::stdout().is_terminal() && !is_dumb
}

impl Console {
    pub fn open() -> io::Result<Self> {
        if has_terminal() {
            return Ok(Self::Terminal {
                screen: Screen::open()?,
                inputs: Inputs::new()?,
                typed: String::new(),
            });
        }
        Ok(Self::Pipes(BufReader::new(tokio::io::stdin().take(MAX_INPUT_BYTES as u64)).lines()))
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Terminal { .. })
    }

    /// Prints `text`. Long lines are left for the terminal to wrap, so that an address can be copied whole.
    pub fn say(&mut self, text: &str) -> io::Result<()> {
        match self {
            Self::Terminal { screen, .. } => {
                let lines = text.split('\n').map(|line| Line::new(line, PLAIN).breaking(Breaks::ByTerminal));
                screen.draw(|_| Frame { finished: lines.collect(), ..Frame::default() })
            }
            Self::Pipes(_) => writeln!(io::stderr(), "{}", printable(text)),
        }
    }

    /// What the user picks, or `None` if they leave the menu.
    pub async fn pick<T: Clone>(&mut self, mut menu: Menu<T>) -> Result<Option<T>> {
        let Self::Terminal { screen, inputs, .. } = self else { anyhow::bail!("a menu needs a terminal") };
        loop {
            screen.draw(|size| {
                let live = menu.rows(size.columns, size.rows - 1);
                Frame { cursor: Some((0, live[0].width())), live, ..Frame::default() }
            })?;
            match inputs.next().await? {
                Input::Key(key) => match menu.key(key) {
                    Outcome::Open => {}
                    Outcome::Dismissed => return Ok(None),
                    Outcome::Picked(value) => return Ok(Some(value)),
                },
                Input::Paste(text) => menu.narrow(&text),
                Input::Resize => {}
                Input::End => return Ok(None),
            }
        }
    }

    /// Reads a line that is not blank, and shows only its length. It gives `None` if the user gives up, or at the
    /// end of a pipe. Dropping the future loses nothing.
    pub async fn read_secret(&mut self, label: &str) -> Result<Option<String>> {
        let (screen, inputs, typed) = match self {
            Self::Terminal { screen, inputs, typed } => (screen, inputs, typed),
            Self::Pipes(lines) => loop {
                match lines.next_line().await? {
                    Some(line) if line.trim().is_empty() => {}
                    line => return Ok(line),
                }
            },
        };
        loop {
            ensure!(typed.len() <= MAX_INPUT_BYTES, "that is over {} KiB", MAX_INPUT_BYTES >> 10);
            screen.draw(|size| {
                let shown = match typed.chars().count() {
                    0 => String::new(),
                    count => format!("{} ({count})", "•".repeat(count.min(12))),
                };
                let row = Line::new(label, BOLD).and(": ", DIM).and(&shown, PLAIN).clip(size.columns - 1);
                Frame { cursor: Some((0, row.width())), live: vec![row], ..Frame::default() }
            })?;
            match inputs.next().await? {
                Input::Key(key) => match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                    (KeyCode::Esc, _) | (KeyCode::Char('c' | 'd'), true) => return Ok(None),
                    (KeyCode::Enter, _) | (KeyCode::Char('j'), true) if !typed.trim().is_empty() => {
                        return Ok(Some(std::mem::take(typed)));
                    }
                    (KeyCode::Backspace, _) => drop(typed.pop()),
                    (KeyCode::Char('u'), true) => typed.clear(),
                    (KeyCode::Char(character), false) => typed.push(character),
                    _ => {}
                },
                Input::Paste(text) => typed.push_str(text.trim()),
                Input::Resize => {}
                Input::End => return Ok(None),
            }
        }
    }
}
