//! Drawing inline. Finished lines are printed once and become the terminal's own scrollback; only the rows
//! below them are ever drawn again.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use crossterm::cursor::{Hide, MoveTo, MoveToColumn, MoveUp, Show};
use crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, KeyboardEnhancementFlags, PopKeyboardEnhancementFlags,
    PushKeyboardEnhancementFlags,
};
use crossterm::style::Print;
use crossterm::terminal::{
    self, BeginSynchronizedUpdate, Clear, ClearType, DisableLineWrap, EnableLineWrap, EndSynchronizedUpdate,
    SetTitle,
};
use crossterm::{execute, queue};
use rustix::process::{Signal, kill_current_process_group};
use threadkeep_client::text::one_line;

use crate::line::Line;

/// Terminals keep a stack of titles, so the shell gets its own back.
const SAVE_TITLE: &str = "\x1b[22;2t";
const RESTORE_TITLE: &str = "\x1b[23;2t";
const MAX_TITLE_COLUMNS: usize = 120;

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
    /// The window's title. An empty one leaves that as it is.
    pub title: String,
    /// Why the user, who may be in another window, should come back.
    pub alert: Option<String>,
}

/// How the user is called back.
#[derive(Clone, Copy)]
enum Alerts {
    Off,
    Bell,
    Desktop,
}

impl Alerts {
    fn from_env() -> Self {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let has_notifications = ["iTerm.app", "WezTerm", "ghostty"]
            .contains(&variable("TERM_PROGRAM").as_str())
            || variable("TERM") == "xterm-kitty";
        match variable("THREADKEEP_ALERTS").as_str() {
            "off" => Self::Off,
            "bell" => Self::Bell,
            "desktop" => Self::Desktop,
            _ if has_notifications => Self::Desktop,
            _ => Self::Bell,
        }
    }
}

/// The terminal in raw mode, until this is dropped.
pub struct Screen {
    colour: bool,
    alerts: Alerts,
    title: String,
    live: Vec<Line>,
    cursor: (usize, usize),
    size: Size,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let screen = Self {
            colour,
            alerts: Alerts::from_env(),
            title: String::new(),
            live: Vec::new(),
            cursor: (0, 0),
            size: size()?,
        };
        Self::take()?;
        Ok(screen)
    }

    pub fn take() -> io::Result<()> {
        terminal::enable_raw_mode()?;
        // Without this, most terminals send the same for Shift-Enter as for Enter.
        let keys = PushKeyboardEnhancementFlags(KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES);
        execute!(io::stdout(), EnableBracketedPaste, keys, Print(SAVE_TITLE))
    }

    /// Leaves the terminal to another program, until [`Self::take`].
    pub fn give_back(&mut self) -> io::Result<()> {
        let erased = self.draw(|_| Frame::default());
        terminal::disable_raw_mode()?;
        self.title.clear();
        execute!(io::stdout(), DisableBracketedPaste, PopKeyboardEnhancementFlags, Print(RESTORE_TITLE), Show)
            .and(erased)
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

    /// Asks the terminal to put `text` on the clipboard, which also works over ssh.
    pub fn copy(&self, text: &str) -> io::Result<()> {
        execute!(io::stdout(), Print(format_args!("\x1b]52;c;{}\x07", BASE64_STANDARD.encode(text))))
    }

    /// These lines as text with its colours, for a pager.
    pub fn paint(&self, lines: Vec<Line>) -> String {
        let rows = lines.into_iter().flat_map(|line| line.into_rows(self.size.columns));
        rows.map(|row| row.painted(self.colour) + "\n").collect()
    }

    pub fn draw(&mut self, frame: impl FnOnce(Size) -> Frame) -> io::Result<()> {
        // Asked each time, because the signal for a resize may still be on its way.
        let size = size()?;
        let Frame { finished, live, cursor, title, alert } = frame(size);
        let unchanged = self.live.iter().zip(&live).take_while(|(old, new)| old == new).count();
        let can_skip_rows = finished.is_empty() && size == self.size;
        let skipped =
            if can_skip_rows { unchanged.min(self.cursor.0).min(live.len().saturating_sub(1)) } else { 0 };
        let mut out = Vec::new();
        queue!(out, BeginSynchronizedUpdate, Hide)?;
        if !title.is_empty() && title != self.title {
            queue!(out, SetTitle(one_line(&title, MAX_TITLE_COLUMNS)))?;
            self.title = title;
        }
        match (alert, self.alerts) {
            (Some(_), Alerts::Bell) => write!(out, "\x07")?,
            // A number after the semicolon would be a command to some terminals, so our name goes first.
            (Some(text), Alerts::Desktop) => {
                write!(out, "\x1b]9;Threadkeep: {}\x07", one_line(&text, MAX_TITLE_COLUMNS))?
            }
            (None, _) | (_, Alerts::Off) => {}
        }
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
            let rows = line.into_rows(size.columns);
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
