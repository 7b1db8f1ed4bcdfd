//! Turns what a program prints for a terminal into the text that a person would be left looking at.

use std::collections::VecDeque;

use vte::{Params, Parser, Perform};

const ESCAPE: u8 = 0x1b;
const BACKSPACE: u8 = 0x08;
/// How far up a progress display can reach to redraw itself.
const MAX_OPEN_LINES: usize = 64;
/// A longer line is no progress bar, and is passed on unfinished.
const MAX_OPEN_LINE_BYTES: usize = 16 << 10;

/// Drops escape sequences, and of a line that is redrawn keeps only the last version.
///
/// Unlike a terminal's, its lines neither wrap nor scroll away.
#[derive(Default)]
pub(super) struct Screen {
    /// Present from a line's first control character to its end, so binary data hides no more than that.
    parser: Option<Box<Parser>>,
    lines: OpenLines,
}

#[derive(Default)]
struct OpenLines {
    /// Text that can no longer change.
    settled: String,
    /// The finished lines above `last`, without their ends.
    above: VecDeque<String>,
    last: String,
    /// How many lines above the last one the cursor is.
    height: usize,
    /// The cursor is at the start of its line, so what comes next replaces that line.
    is_at_start: bool,
    has_overwritten: bool,
}

impl Screen {
    /// Takes more output, and returns the text that has become final.
    pub fn push(&mut self, mut text: &str) -> String {
        while !text.is_empty() {
            if let Some(parser) = &mut self.parser {
                let line_length = text.find('\n').unwrap_or(text.len());
                parser.advance(&mut self.lines, &text.as_bytes()[..line_length]);
                text = &text[line_length..];
                if !text.is_empty() {
                    self.parser = None;
                }
            } else {
                let control = memchr::memchr3(ESCAPE, b'\r', BACKSPACE, text.as_bytes());
                let (plain, rest) = text.split_at(control.unwrap_or(text.len()));
                self.lines.write_plain(plain);
                // The end of a line from a terminal or a Windows file needs no parser.
                text = if rest.starts_with("\r\n") { &rest[1..] } else { rest };
                if !text.is_empty() && !text.starts_with('\n') {
                    self.parser = Some(Box::default());
                }
            }
        }
        if self.lines.last.len() > MAX_OPEN_LINE_BYTES {
            self.lines.settle_all();
        }
        std::mem::take(&mut self.lines.settled)
    }

    /// Returns the text that could still have changed.
    pub fn flush(&mut self) -> String {
        self.lines.settle_all();
        std::mem::take(&mut self.lines.settled)
    }

    /// The same text, which stays open to change.
    pub fn peek(&self) -> String {
        self.lines.above.iter().flat_map(|line| [line, "\n"]).chain([self.lines.last.as_str()]).collect()
    }

    /// Whether any text has been lost to a later version of its line.
    pub fn has_overwritten(&self) -> bool {
        self.lines.has_overwritten
    }
}

impl OpenLines {
    fn write_plain(&mut self, mut text: &str) {
        // Most output has no control characters, and all but its last lines can pass in one piece.
        if self.height == 0
            && !self.is_at_start
            && let Some(end) = memchr::memrchr_iter(b'\n', text.as_bytes()).nth(MAX_OPEN_LINES)
        {
            self.settle_all();
            self.settled.push_str(&text[..=end]);
            text = &text[end + 1..];
        }
        for (index, piece) in text.split('\n').enumerate() {
            if index > 0 {
                self.line_feed();
            }
            if !piece.is_empty() {
                self.write(piece);
            }
        }
    }

    fn write(&mut self, text: &str) {
        if self.is_at_start {
            self.erase_line();
            self.is_at_start = false;
        }
        self.current().push_str(text);
        if self.current().len() > MAX_OPEN_LINE_BYTES && self.height > 0 {
            self.settle_all();
        }
    }

    fn line_feed(&mut self) {
        if self.height > 0 {
            self.height -= 1;
            self.is_at_start = true;
            return;
        }
        self.is_at_start = false;
        self.above.push_back(std::mem::take(&mut self.last));
        if self.above.len() > MAX_OPEN_LINES
            && let Some(oldest) = self.above.pop_front()
        {
            self.settled.extend([&oldest, "\n"]);
        }
    }

    fn current(&mut self) -> &mut String {
        let index = self.above.len() - self.height;
        self.above.get_mut(index).unwrap_or(&mut self.last)
    }

    fn erase_line(&mut self) {
        self.has_overwritten |= !self.current().is_empty();
        self.current().clear();
    }

    fn erase_below(&mut self) {
        while self.height > 0 {
            self.last = self.above.pop_back().unwrap_or_default();
            self.height -= 1;
        }
        if self.is_at_start {
            self.erase_line();
        }
    }

    fn settle_all(&mut self) {
        for line in self.above.drain(..) {
            self.settled.extend([&line, "\n"]);
        }
        self.settled.push_str(&std::mem::take(&mut self.last));
        self.height = 0;
    }
}

impl Perform for OpenLines {
    fn print(&mut self, character: char) {
        self.write(character.encode_utf8(&mut [0; 4]));
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\t' => self.write("\t"),
            b'\r' => self.is_at_start = true,
            BACKSPACE if !self.is_at_start => drop(self.current().pop()),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, _intermediates: &[u8], _ignore: bool, action: char) {
        let number = params.iter().flatten().next().map_or(0, |&number| usize::from(number));
        let count = number.max(1);
        match action {
            // Cursor up, and previous line.
            'A' | 'F' => {
                self.height = self.above.len().min(self.height + count);
                self.is_at_start = true;
            }
            // Cursor down, and next line.
            'B' | 'E' => {
                self.height = self.height.saturating_sub(count);
                self.is_at_start = true;
            }
            // To the first column, or left by at least the line's length.
            'G' if count == 1 => self.is_at_start = true,
            'D' if count >= self.current().len() => self.is_at_start = true,
            'K' if number > 0 || self.is_at_start => self.erase_line(),
            'J' if number == 0 => self.erase_below(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn render<'a>(pieces: impl IntoIterator<Item = &'a str>) -> String {
        let mut screen = Screen::default();
        pieces.into_iter().map(|piece| screen.push(piece)).collect::<String>() + &screen.flush()
    }

    #[test]
    fn only_what_stays_on_the_screen_is_left() {
        for (printed, left) in [
            ("\x1b[1;31mFAILED\x1b(B\x1b[m\ta\x1b[K\n", "FAILED\ta\n"),
            ("\x1b]8;;https://a.example\x1b\\link\x1b]8;;\x07\n", "link\n"),
            ("start\n\r1 of 30\r30 of 30\rok\nend", "start\nok\nend"),
            ("a\r\nb\r\r\nc\r", "a\nb\nc"),
            ("wait |\x08/\x08done\n", "wait done\n"),
            ("building\x1b[2K\x1b[1Gbuilt\n", "built\n"),
            ("log\na 1%\nb 1%\n\x1b[2Aa 99%\nb 99%\nend\n", "log\na 99%\nb 99%\nend\n"),
            ("a 1%\nb 1%\n\x1b[2A\x1b[2K\ra done\r\x1b[2Bend\n", "a done\nb 1%\nend\n"),
            ("log\na\nb\n\x1b[2A\x1b[Jend\n", "log\nend\n"),
            ("\x1b]never closed\nstill shown\n", "\nstill shown\n"),
        ] {
            assert_eq!(render([printed]), left, "{printed:?}");
            assert_eq!(render(printed.split_inclusive(|_| true)), left, "{printed:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn plain_text_is_unchanged(pieces in prop::collection::vec("[a é\t\n\n]{0,400}", 0..5)) {
            prop_assert_eq!(render(pieces.iter().map(String::as_str)), pieces.concat());
        }

        #[test]
        fn no_control_sequence_gets_through(pieces in prop::collection::vec("(\x1b\\[[0-9]?[ABDGJKm]|[\x1b\r\n\x08aé\\]]){0,40}", 0..5)) {
            prop_assert!(!render(pieces.iter().map(String::as_str)).contains(['\x1b', '\r', '\x08']), "{:?}", pieces);
        }
    }
}
