//! The message being written: editing keys, history and layout.

use std::collections::VecDeque;
use std::ops::Range;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use unicode_segmentation::UnicodeSegmentation;

use crate::line::{BOLD, CYAN, DIM, Line, PLAIN};

pub const MAX_BYTES: usize = 1 << 20;
const MAX_HISTORY: usize = 200;
const PROMPT: &str = "› ";
const PROMPT_COLUMNS: usize = 2;

/// The message that the user is writing, and the ones written before it.
#[derive(Debug, Default)]
pub struct Composer {
    text: String,
    cursor: usize,
    killed: String,
    /// Newest first.
    history: VecDeque<String>,
    /// Which entry is shown, and the draft that it stands in for.
    recalled: Option<(usize, String)>,
    wants_older: bool,
    /// The room for text when it was last laid out.
    columns: usize,
}

impl Composer {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_recalling(&self) -> bool {
        self.recalled.as_ref().is_some_and(|(index, _)| self.history.get(*index) == Some(&self.text))
    }

    /// The word that ends at the cursor.
    pub fn word(&self) -> &str {
        self.text[..self.cursor].rsplit(char::is_whitespace).next().unwrap_or_default()
    }

    pub fn complete_word(&mut self, with: &str) {
        self.remove(self.cursor - self.word().len()..self.cursor);
        self.insert(with);
    }

    /// Whether Up has gone past the oldest message since this was last asked.
    pub fn take_wish_for_older(&mut self) -> bool {
        std::mem::take(&mut self.wants_older)
    }

    /// Adds messages, newest first, behind the oldest. Returns whether any was new.
    pub fn remember_older(&mut self, messages: Vec<String>) -> bool {
        let before = self.history.len();
        for text in messages {
            if !text.trim().is_empty() && !self.history.contains(&text) {
                self.history.push_back(text);
            }
        }
        self.history.len() > before
    }

    pub fn set(&mut self, text: String) {
        self.cursor = text.len();
        self.text = text;
    }

    /// Empties the composer. The text stays in the history.
    pub fn take(&mut self) -> String {
        let text = std::mem::take(&mut self.text);
        self.cursor = 0;
        if let Some((_, draft)) = self.recalled.take() {
            self.remember(&draft);
        }
        self.remember(&text);
        text
    }

    pub fn remember(&mut self, text: &str) {
        if !text.trim().is_empty() {
            self.history.retain(|entry| entry != text);
            self.history.push_front(text.to_owned());
            self.history.truncate(MAX_HISTORY);
        }
    }

    /// Inserts `text` at the cursor, or returns false if that would make the message too long.
    pub fn insert(&mut self, text: &str) -> bool {
        // Terminals paste a line's end as CR.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let fits = self.text.len() + text.len() <= MAX_BYTES;
        if fits {
            self.text.insert_str(self.cursor, &text);
            self.cursor += text.len();
        }
        fits
    }

    pub fn edit(&mut self, key: KeyEvent) {
        use KeyCode::{Backspace, Char, Delete, Down, End, Enter, Home, Left, Right, Up};
        let (control, alt) =
            (key.modifiers.contains(KeyModifiers::CONTROL), key.modifiers.contains(KeyModifiers::ALT));
        let (before, after) = self.text.split_at(self.cursor);
        let previous = self.cursor - before.graphemes(true).next_back().map_or(0, str::len);
        let next = self.cursor + after.graphemes(true).next().map_or(0, str::len);
        let Range { start, end } = self.line_around(self.cursor);
        match (key.code, control, alt) {
            (Enter, ..) | (Char('j'), true, _) => drop(self.insert("\n")),
            (Char(character), false, false) => drop(self.insert(character.encode_utf8(&mut [0; 4]))),
            (Left, false, false) | (Char('b'), true, _) => self.cursor = previous,
            (Right, false, false) | (Char('f'), true, _) => self.cursor = next,
            (Left, ..) | (Char('b'), _, true) => self.cursor = self.word_start(),
            (Right, ..) | (Char('f'), _, true) => self.cursor = self.word_end(),
            (Home, ..) | (Char('a'), true, _) => self.cursor = start,
            (End, ..) | (Char('e'), true, _) => self.cursor = end,
            (Up, ..) | (Char('p'), true, _) => self.move_vertically(true),
            (Down, ..) | (Char('n'), true, _) => self.move_vertically(false),
            (Backspace, false, false) | (Char('h'), true, _) => drop(self.remove(previous..self.cursor)),
            (Delete, ..) | (Char('d'), true, _) => drop(self.remove(self.cursor..next)),
            (Backspace, ..) | (Char('w'), true, _) => self.kill(self.word_start()..self.cursor),
            (Char('d'), _, true) => self.kill(self.cursor..self.word_end()),
            (Char('u'), true, _) => self.kill(start.min(previous)..self.cursor),
            (Char('k'), true, _) => self.kill(self.cursor..end.max(next)),
            (Char('y'), true, _) => drop(self.insert(&self.killed.clone())),
            _ => {}
        }
    }

    fn remove(&mut self, range: Range<usize>) -> String {
        self.cursor = range.start;
        self.text.drain(range).collect()
    }

    fn kill(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.killed = self.remove(range);
        }
    }

    fn word_start(&self) -> usize {
        self.text[..self.cursor].unicode_word_indices().next_back().map_or(0, |(start, _)| start)
    }

    fn word_end(&self) -> usize {
        let word = self.text[self.cursor..].unicode_word_indices().next();
        word.map_or(self.text.len(), |(start, word)| self.cursor + start + word.len())
    }

    fn line_around(&self, offset: usize) -> Range<usize> {
        let start = self.text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
        start..self.text[offset..].find('\n').map_or(self.text.len(), |newline| offset + newline)
    }

    /// Moves by a row, or through the history from the first and last rows.
    fn move_vertically(&mut self, up: bool) {
        let (rows, row) = self.rows_around_cursor(1);
        let target = if up { row.checked_sub(1) } else { Some(row + 1) };
        let is_browsing_history = self.is_recalling() && self.cursor == self.text.len();
        if is_browsing_history {
            return self.recall(up);
        }
        let Some(target) = target.and_then(|target| rows.get(target)) else { return self.recall(up) };
        let column = width(&self.text[rows[row].start..self.cursor]);
        let text = &self.text[target.clone()];
        // The end of a row that was wrapped is the start of the next.
        let end =
            self.text[target.end..].chars().next().is_none_or(|next| next == '\n').then_some(text.len());
        let stops = text.grapheme_indices(true).map(|(offset, _)| offset).chain(end);
        self.cursor =
            target.start + stops.take_while(|offset| width(&text[..*offset]) <= column).last().unwrap_or(0);
    }

    pub fn recall(&mut self, older: bool) {
        self.wants_older =
            older && self.recalled.as_ref().map_or(0, |(index, _)| index + 1) >= self.history.len();
        let (index, draft) = match (self.recalled.take(), older) {
            (None, true) if !self.history.is_empty() => (0, std::mem::take(&mut self.text)),
            (None, _) => return,
            (Some((0, draft)), false) => return self.set(draft),
            (Some((index, draft)), false) => (index - 1, draft),
            (Some((index, draft)), true) => ((index + 1).min(self.history.len() - 1), draft),
        };
        self.set(self.history[index].clone());
        self.recalled = Some((index, draft));
    }

    /// The rows of the cursor's line and of `reach` lines on each side, and which of them has the cursor.
    fn rows_around_cursor(&self, reach: usize) -> (Vec<Range<usize>>, usize) {
        let Range { mut start, mut end } = self.line_around(self.cursor);
        for _ in 0..reach {
            start = self.line_around(start.saturating_sub(1)).start;
            end = self.line_around(self.text.len().min(end + 1)).end;
        }
        let (mut rows, mut used, mut after_space) = (Vec::new(), 0, None);
        let base = start;
        for (offset, cell) in self.text[base..end].grapheme_indices(true) {
            let offset = base + offset;
            if cell == "\n" {
                rows.push(start..offset);
                start = offset + 1;
                used = 0;
                after_space = None;
                continue;
            }
            if used + width(cell) > self.columns && offset > start {
                let cut = after_space.take().unwrap_or(offset);
                rows.push(start..cut);
                start = cut;
                used = width(&self.text[cut..offset]);
            }
            used += width(cell);
            if cell == " " || width(cell) > 1 {
                after_space = Some(offset + cell.len());
            }
        }
        rows.push(start..end);
        let row = rows.iter().rposition(|row| row.start <= self.cursor).unwrap_or(0);
        (rows, row)
    }

    /// At most `max_rows` rows, and the cursor's place in them.
    pub fn layout(
        &mut self,
        columns: usize,
        max_rows: usize,
        placeholder: &str,
    ) -> (Vec<Line>, (usize, usize)) {
        // One column is left for the cursor at the end of a row.
        self.columns = columns - PROMPT_COLUMNS - 1;
        if self.text.is_empty() {
            return (
                vec![Line::new(PROMPT, BOLD | CYAN).and(placeholder, DIM).clip(columns)],
                (0, PROMPT_COLUMNS),
            );
        }
        let (rows, row) = self.rows_around_cursor(max_rows);
        let first = row.saturating_sub(max_rows / 2).min(rows.len().saturating_sub(max_rows));
        let shown = &rows[first..rows.len().min(first + max_rows)];
        let line = |(index, range): (usize, &Range<usize>)| {
            let (marker, style) = match index {
                0 if range.start == 0 => (PROMPT, BOLD | CYAN),
                0 => ("↑ ", DIM),
                _ if index + 1 == max_rows && range.end < self.text.len() => ("↓ ", DIM),
                _ => ("  ", PLAIN),
            };
            shown_as(&self.text[range.clone()]).marked(marker, style).clip(columns)
        };
        let column = PROMPT_COLUMNS + width(&self.text[rows[row].start..self.cursor]);
        (shown.iter().enumerate().map(line).collect(), (row - first, column.min(columns - 1)))
    }
}

/// A tab has one width wherever it stands, so that a row's width is the sum of its characters'.
fn shown_as(text: &str) -> Line {
    Line::new(&text.replace('\t', "    "), PLAIN)
}

fn width(text: &str) -> usize {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) { text.len() } else { shown_as(text).width() }
}

#[cfg(test)]
mod tests {
    use KeyCode::{Backspace, Char, Down, Left, Up};

    use super::*;
    use crate::line::plain;

    fn holding(text: &str) -> Composer {
        let mut composer = Composer { columns: 80, ..Composer::default() };
        assert!(composer.insert(text));
        composer
    }

    fn press(composer: &mut Composer, keys: &[KeyCode]) {
        keys.iter().for_each(|key| composer.edit((*key).into()));
    }

    #[test]
    fn a_character_is_what_the_user_sees_as_one() {
        let mut composer = holding("a👩‍💻e\u{301}");
        press(&mut composer, &[Left, Backspace, Char('大')]);
        assert_eq!(composer.text(), "a大e\u{301}");
        assert_eq!(composer.layout(20, 3, "").1, (0, 5));
    }

    #[test]
    fn a_killed_word_can_be_put_back_elsewhere() {
        let mut composer = holding("one two");
        "way".chars().for_each(|key| composer.edit(KeyEvent::new(Char(key), KeyModifiers::CONTROL)));
        assert_eq!(composer.text(), "twoone ");
    }

    #[test]
    fn the_history_keeps_the_draft() {
        let mut composer = holding("draft");
        composer.remember("old");
        composer.remember("two\nlines");
        press(&mut composer, &[Up, Up, Up]);
        assert_eq!(composer.text(), "old");
        press(&mut composer, &[Down, Down, Down]);
        assert_eq!(composer.text(), "draft");
    }

    #[test]
    fn a_long_paste_scrolls_with_the_cursor() {
        let mut composer = holding("1\r\n2\r3\nfour and five\x1b");
        let (rows, cursor) = composer.layout(12, 3, "");
        assert_eq!((plain(&rows).as_str(), cursor), ("↑ 3\n  four and\n  five^[", (2, 8)));
        press(&mut composer, &[Up, Up, Up, Up]);
        let (rows, cursor) = composer.layout(12, 3, "");
        assert_eq!((plain(&rows).as_str(), cursor), ("› 1\n  2\n↓ 3", (0, 3)));
        assert!(!composer.insert(&"x".repeat(MAX_BYTES)));
    }

    #[test]
    fn any_keys_leave_the_cursor_on_a_row() {
        use KeyCode::{Delete, End, Enter, Home, Right};
        let keys = [Up, Down, Left, Right, Home, End, Enter, Backspace, Delete];
        let keys: Vec<_> = keys.into_iter().chain("大 \t\u{301}kuwyd".chars().map(Char)).collect();
        let modifiers = [KeyModifiers::NONE, KeyModifiers::NONE, KeyModifiers::CONTROL, KeyModifiers::ALT];
        for seed in 0..100 {
            let (mut random, mut composer) = (fastrand::Rng::with_seed(seed), holding("some 日本語 words"));
            composer.remember("an older\nmessage");
            for _ in 0..100 {
                composer.edit(KeyEvent::new(keys[random.usize(..keys.len())], modifiers[random.usize(..4)]));
                let (columns, max_rows) = (random.usize(8..20), random.usize(1..5));
                let (rows, (row, column)) = composer.layout(columns, max_rows, "");
                assert!(
                    rows.len() <= max_rows && row < rows.len() && column <= rows[row].width(),
                    "seed {seed}"
                );
            }
        }
    }
}
