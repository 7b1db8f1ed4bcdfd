//! Styled lines, and how they break into rows.
//!
//! Text reaches the terminal only through [`Line::push`], which makes it printable.

use threadkeep_client::colours::{self, Piece};
use threadkeep_client::text::printable;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

pub use crate::style::*;

const TAB_STOP: usize = 4;

/// Where a line that is too long breaks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Breaks {
    #[default]
    BetweenWords,
    Anywhere,
    /// In the scrollback the terminal wraps it, so that it is copied as one line.
    ByTerminal,
}

/// A line of styled text that holds nothing a terminal would obey.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    spans: Vec<(String, Style)>,
    width: usize,
    /// What each row after the first starts with.
    hang: Vec<(String, Style)>,
    pub breaks: Breaks,
}

impl Line {
    pub fn new(text: &str, style: Style) -> Self {
        Self::default().and(text, style)
    }

    /// A line of a command's output in its own colours, and otherwise in `plain`. `style` carries them to the next line.
    pub fn coloured(output: &str, style: &mut Style, plain: Style) -> Self {
        let mut line = Self::default();
        for piece in colours::pieces(output) {
            match piece {
                Piece::Text(text) => line.push(text, if *style == PLAIN { plain } else { *style }),
                Piece::Colour(parameters) => style.select(parameters),
            }
        }
        line
    }

    pub fn and(mut self, text: &str, style: Style) -> Self {
        self.push(text, style);
        self
    }

    pub fn push(&mut self, text: &str, style: Style) {
        for (index, piece) in printable(text).replace('\n', "↵").split('\t').enumerate() {
            if index > 0 {
                self.push_printable(&" ".repeat(TAB_STOP - self.width % TAB_STOP), style);
            }
            self.push_printable(piece, style);
        }
    }

    fn push_printable(&mut self, text: &str, style: Style) {
        self.width += text.graphemes(true).map(UnicodeWidthStr::width).sum::<usize>();
        match self.spans.last_mut() {
            Some((last, same)) if *same == style => last.push_str(text),
            _ if text.is_empty() => {}
            _ => self.spans.push((text.to_owned(), style)),
        }
    }

    pub fn append(&mut self, other: &Self) {
        other.spans.iter().for_each(|(text, style)| self.push_printable(text, *style));
    }

    pub fn breaking(self, breaks: Breaks) -> Self {
        Self { breaks, ..self }
    }

    /// Puts `first` before the line, and `rest` before each further row of it.
    pub fn behind(self, first: &str, rest: &str, style: Style) -> Self {
        let mut line = Self::new(first, style).breaking(self.breaks);
        line.append(&self);
        line.hang = [Self::new(rest, style).spans, self.hang].concat();
        line
    }

    /// Puts a marker before the line, and indents its further rows to match.
    pub fn marked(self, marker: &str, style: Style) -> Self {
        self.behind(marker, &" ".repeat(marker.width()), style)
    }

    pub fn styled(mut self, extra: Style) -> Self {
        self.spans.iter_mut().for_each(|(_, style)| *style = *style | extra);
        self
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    fn cells(&self) -> impl Iterator<Item = (&str, Style)> {
        self.spans.iter().flat_map(|(text, style)| text.graphemes(true).map(|cell| (cell, *style)))
    }

    /// The rows that the line takes in this many columns.
    pub fn wrap(&self, columns: usize) -> Vec<Self> {
        if self.width <= columns {
            return vec![self.clone()];
        }
        let mut hang = Self::default();
        if self.breaks != Breaks::ByTerminal {
            self.hang.iter().for_each(|(text, style)| hang.push_printable(text, *style));
        }
        if hang.width * 2 > columns {
            hang = Self::default();
        }
        let cells: Vec<_> = self.cells().collect();
        let (mut rows, mut rest) = (Vec::new(), &cells[..]);
        while !rest.is_empty() {
            let mut row = if rows.is_empty() { Self::default() } else { hang.clone() };
            let margin = if rows.is_empty() { hang.width } else { 0 };
            let mut used = row.width;
            let fitting = rest.iter().take_while(|(cell, _)| {
                used += cell.width();
                used <= columns
            });
            let mut end = fitting.count().max(1);
            let by_words = self.breaks == Breaks::BetweenWords;
            if by_words && end < rest.len() {
                // Chinese and Japanese have no spaces, and may break beside any wide character.
                let may_break = |&at: &usize| rest[at].0 == " " || rest[at - 1].0.width() > 1;
                end = (margin + 1..=end).rfind(may_break).unwrap_or(end);
            }
            rest[..end].iter().for_each(|(cell, style)| row.push_printable(cell, *style));
            rows.push(row);
            let spaces = rest[end..].iter().take_while(|(cell, _)| by_words && *cell == " ").count();
            rest = &rest[end + spaces..];
        }
        rows
    }

    /// The line cut to one row.
    pub fn clip(self, columns: usize) -> Self {
        if self.width <= columns {
            return self;
        }
        let mut row = Self::default();
        for (cell, style) in self.cells() {
            if row.width + cell.width() >= columns {
                break;
            }
            row.push_printable(cell, style);
        }
        row.and("…", DIM)
    }

    /// How many rows a terminal makes of the line's first `until` columns when it rewraps them itself.
    pub fn rows_when_rewrapped(&self, until: usize, columns: usize) -> usize {
        let (mut rows, mut used, mut seen) = (1, 0, 0);
        for width in self.cells().map(|(cell, _)| cell.width()) {
            if seen >= until {
                break;
            }
            if used + width > columns {
                rows += 1;
                used = 0;
            }
            used += width;
            seen += width;
        }
        rows
    }

    /// The rows that it takes in the scrollback.
    pub fn into_rows(self, columns: usize) -> Vec<Self> {
        if self.breaks == Breaks::ByTerminal { vec![self] } else { self.wrap(columns) }
    }

    /// The line with the escape sequences for its styles.
    pub fn painted(&self, colour: bool) -> String {
        let paint = |(text, style): &(String, Style)| match style.parameters(colour) {
            codes if codes.is_empty() => text.clone(),
            codes => format!("\x1b[{codes}m{text}\x1b[m"),
        };
        self.spans.iter().map(paint).collect()
    }
}

/// Text of several lines, with a marker before the first.
pub fn block(marker: &str, marker_style: Style, text: &str, style: Style) -> Vec<Line> {
    let indent = " ".repeat(marker.width());
    let markers = std::iter::once(marker).chain(std::iter::repeat(indent.as_str()));
    let lines = text.trim_end().lines().zip(markers);
    lines.map(|(line, marker)| Line::new(line, style).marked(marker, marker_style)).collect()
}

/// The last `max_rows` rows of these lines.
pub fn last_rows(lines: &[Line], columns: usize, max_rows: usize) -> Vec<Line> {
    let mut rows: Vec<_> =
        lines.iter().rev().flat_map(|line| line.wrap(columns).into_iter().rev()).take(max_rows).collect();
    rows.reverse();
    rows
}

/// The lines without their styles.
#[cfg(test)]
pub fn plain(lines: &[Line]) -> String {
    let text = |line: &Line| line.cells().map(|(cell, _)| cell).collect::<String>().trim_end().to_owned();
    lines.iter().map(text).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_wrap_under_their_marker() {
        let line = Line::new("one two three abcdefghijklmno", PLAIN).marked("- ", DIM);
        assert_eq!(plain(&line.wrap(10)), "- one two\n  three\n  abcdefgh\n  ijklmno");
    }

    #[test]
    fn wide_characters_are_never_cut() {
        assert_eq!(plain(&Line::new("a 日本語のテキスト", PLAIN).wrap(7)), "a 日本\n語のテ\nキスト");
        assert_eq!(plain(&[Line::new("日本語のテキスト", PLAIN).clip(6)]), "日本…");
        assert_eq!(Line::new("日本語のテ", PLAIN).rows_when_rewrapped(usize::MAX, 5), 3);
    }

    #[test]
    fn no_row_is_too_wide_and_nothing_is_lost() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["a", "word", " ", "  ", "大", "👩‍💻", "e\u{301}", "\t", "\x1b"];
        for _ in 0..500 {
            let text: String =
                (0..random.usize(..40)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let (line, columns) = (Line::new(&text, PLAIN).marked("> ", DIM), random.usize(2..30));
            let rows = line.wrap(columns);
            assert!(rows.iter().all(|row| row.width() <= columns), "{text:?} in {columns}");
            assert_eq!(plain(&rows).replace([' ', '\n'], ""), plain(&[line]).replace(' ', ""));
        }
    }

    #[test]
    fn only_styles_become_escape_sequences() {
        let line = Line::new("\x1b[2J\n", BOLD | RED).and("\tx", GREEN);
        assert_eq!(line.painted(true), "\x1b[1;31m^[[2J↵\x1b[m\x1b[32m  x\x1b[m");
        assert_eq!(line.painted(false), "\x1b[1m^[[2J↵\x1b[m  x");
    }
}
