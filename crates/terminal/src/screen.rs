//! Drawing inline. Finished lines are printed once and become the terminal's own scrollback; only the rows
//! below them are ever drawn again.

use std::io::{self, Write};

use crossterm::cursor::{Hide, MoveTo, MoveToColumn, MoveUp, Show};
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::style::Print;
use crossterm::terminal::{
    self, BeginSynchronizedUpdate, Clear, ClearType, DisableLineWrap, EnableLineWrap, EndSynchronizedUpdate,
};
use crossterm::{execute, queue};
use rustix::process::{Signal, kill_current_process_group};

use crate::line::{Breaks, Line};

/// The size of the terminal, in cells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

/// What one drawing adds to the scrollback, and what it shows below that.
#[derive(Debug, Default)]
pub struct Frame {
    /// New lines for the scrollback.
    pub finished: Vec<Line>,
    /// The rows below it, which fit the screen.
    pub live: Vec<Line>,
    /// A row of `live`, and a column.
    pub cursor: Option<(usize, usize)>,
}

/// The terminal in raw mode, until this is dropped.
pub struct Screen {
    colour: bool,
    live: Vec<Line>,
    cursor: (usize, usize),
    size: Size,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let screen = Self { colour, live: Vec::new(), cursor: (0, 0), size: size()? };
        Self::take()?;
        Ok(screen)
    }

    fn take() -> io::Result<()> {
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnableBracketedPaste)
    }

    fn give_back(&mut self) -> io::Result<()> {
        let erased = self.draw(|_| Frame::default());
        terminal::disable_raw_mode()?;
        execute!(io::stdout(), DisableBracketedPaste, Show).and(erased)
    }

    /// Stops the process as Ctrl-Z does outside raw mode, and returns when the shell continues it.
    pub fn suspend(&mut self) -> io::Result<()> {
        self.give_back()?;
        kill_current_process_group(Signal::TSTP)?;
        Self::take()
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.draw(|_| Frame::default())?;
        execute!(io::stdout(), Clear(ClearType::All), MoveTo(0, 0))
    }

    pub fn draw(&mut self, frame: impl FnOnce(Size) -> Frame) -> io::Result<()> {
        // Asked each time, because the signal for a resize may still be on its way.
        let size = size()?;
        let Frame { finished, live, cursor } = frame(size);
        let unchanged = self.live.iter().zip(&live).take_while(|(old, new)| old == new).count();
        let can_skip_rows = finished.is_empty() && size == self.size;
        let skipped =
            if can_skip_rows { unchanged.min(self.cursor.0).min(live.len().saturating_sub(1)) } else { 0 };
        let mut out = Vec::new();
        queue!(out, BeginSynchronizedUpdate, Hide)?;
        move_up(&mut out, self.rows_above_cursor(size.columns) - skipped)?;
        // Erasing from the screen's very first cell would make tmux copy the live rows to its history.
        queue!(
            out,
            MoveToColumn(1),
            Clear(ClearType::FromCursorDown),
            Print('\r'),
            Clear(ClearType::CurrentLine)
        )?;
        for line in finished {
            let rows = if line.breaks == Breaks::ByTerminal { vec![line] } else { line.wrap(size.columns) };
            rows.iter().try_for_each(|row| write!(out, "{}\r\n", row.painted(self.colour)))?;
        }
        // A terminal that finds an emoji wider than we do must not make two rows of one.
        let rows: Vec<_> = live[skipped..].iter().map(|row| row.painted(self.colour)).collect();
        queue!(out, DisableLineWrap, Print(rows.join("\r\n")), EnableLineWrap)?;

        let last = live.len().saturating_sub(1);
        let (row, column) = cursor.unwrap_or((last, 0));
        move_up(&mut out, last - row)?;
        queue!(out, MoveToColumn(column as u16))?;
        if cursor.is_some() {
            queue!(out, Show)?;
        }
        queue!(out, EndSynchronizedUpdate)?;
        self.live = live;
        self.cursor = (row, column);
        self.size = size;
        let mut stdout = io::stdout().lock();
        stdout.write_all(&out).and_then(|()| stdout.flush())
    }

    /// A terminal that was made narrower has rewrapped the live rows.
    fn rows_above_cursor(&self, columns: usize) -> usize {
        let (row, column) = self.cursor;
        let above: usize =
            self.live[..row].iter().map(|line| line.rows_when_rewrapped(usize::MAX, columns)).sum();
        above + self.live.get(row).map_or(0, |line| line.rows_when_rewrapped(column + 1, columns) - 1)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.give_back();
    }
}

pub fn size() -> io::Result<Size> {
    let (columns, rows) = terminal::size()?;
    Ok(Size { columns: usize::from(columns).max(8), rows: usize::from(rows).max(2) })
}

/// Moves the cursor up. Zero rows need care, since a terminal takes a move by zero as a move by one.
fn move_up(out: &mut Vec<u8>, rows: usize) -> io::Result<()> {
    if rows == 0 { Ok(()) } else { queue!(out, MoveUp(rows as u16)) }
}
