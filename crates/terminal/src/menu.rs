//! A list to pick from, narrowed by typing.

use std::collections::BTreeSet;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::line::{BOLD, CYAN, DIM, Line, PLAIN};

const MAX_ROWS: usize = 10;

/// A list from which the user picks a `T`.
#[derive(Debug)]
pub struct Menu<T> {
    title: &'static str,
    entries: Vec<Entry<T>>,
    filter: String,
    /// An index among the entries that match the filter.
    selected: usize,
    /// Which entries are ticked, by their labels, if several can be picked.
    ticked: Option<BTreeSet<String>>,
}

/// One row of a menu, and the value that picking it gives.
#[derive(Debug)]
pub struct Entry<T> {
    pub label: String,
    pub detail: String,
    pub value: T,
}

/// Where a key has left a menu.
pub enum Outcome<T> {
    Open,
    Dismissed,
    Picked(T),
}

impl<T: Clone> Menu<T> {
    pub fn new(title: &'static str, entries: Vec<Entry<T>>, selected: usize) -> Self {
        Self { title, entries, filter: String::new(), selected, ticked: None }
    }

    /// A menu in which Space ticks entries.
    pub fn of_several(title: &'static str, entries: Vec<Entry<T>>) -> Self {
        Self { ticked: Some(BTreeSet::new()), ..Self::new(title, entries, 0) }
    }

    /// The values of the entries that are ticked.
    pub fn ticked(&self) -> Vec<T> {
        self.entries.iter().filter(|entry| self.is_ticked(entry)).map(|entry| entry.value.clone()).collect()
    }

    fn is_ticked(&self, entry: &Entry<T>) -> bool {
        self.ticked.as_ref().is_some_and(|ticked| ticked.contains(&entry.label))
    }

    /// The entries that match the filter. Those whose label holds it come first.
    fn matching(&self) -> Vec<&Entry<T>> {
        let filter = self.filter.to_lowercase();
        let matches = |entry: &&Entry<T>| {
            let text = format!("{} {}", entry.label, entry.detail).to_lowercase();
            filter.split_whitespace().all(|word| text.contains(word))
        };
        let mut matching: Vec<_> = self.entries.iter().filter(matches).collect();
        matching.sort_by_key(|entry| !entry.label.to_lowercase().contains(filter.trim()));
        matching
    }

    pub fn narrow(&mut self, text: &str) {
        self.filter.extend(text.chars().take(200_usize.saturating_sub(self.filter.len())));
        self.selected = 0;
    }

    pub fn key(&mut self, key: KeyEvent) -> Outcome<T> {
        let last = self.matching().len().saturating_sub(1);
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Esc, _) | (KeyCode::Char('c' | 'd'), true) => return Outcome::Dismissed,
            (KeyCode::Char(' '), false) if self.ticked.is_some() => {
                let label = self.matching().get(self.selected).map(|entry| entry.label.clone());
                if let (Some(label), Some(ticked)) = (label, &mut self.ticked)
                    && !ticked.remove(&label)
                {
                    ticked.insert(label);
                }
            }
            (KeyCode::Enter, _) => {
                let picked = self.matching().get(self.selected).map(|entry| entry.value.clone());
                return picked.map_or(Outcome::Open, Outcome::Picked);
            }
            (KeyCode::Up, _) | (KeyCode::Char('p'), true) => self.selected = self.selected.saturating_sub(1),
            (KeyCode::Down, _) | (KeyCode::Char('n'), true) => self.selected = last.min(self.selected + 1),
            (KeyCode::PageUp, _) => self.selected = self.selected.saturating_sub(MAX_ROWS),
            (KeyCode::PageDown, _) => self.selected = last.min(self.selected + MAX_ROWS),
            (KeyCode::Backspace, _) => {
                self.filter.pop();
                self.selected = 0;
            }
            (KeyCode::Char(character), false) => self.narrow(character.encode_utf8(&mut [0; 4])),
            _ => {}
        }
        Outcome::Open
    }

    /// At most `max_rows` rows, of which the first has the cursor at its end.
    pub fn rows(&self, columns: usize, max_rows: usize) -> Vec<Line> {
        let matching = self.matching();
        let room = max_rows.saturating_sub(2).clamp(1, MAX_ROWS);
        let first = self.selected.saturating_sub(room / 2).min(matching.len().saturating_sub(room));
        let title = Line::new(self.title, BOLD).and(": ", DIM).and(&self.filter, PLAIN);
        let label = |entry: &Entry<T>| match &self.ticked {
            Some(_) => format!("[{}] {}", if self.is_ticked(entry) { 'x' } else { ' ' }, entry.label),
            None => entry.label.clone(),
        };
        let shown: Vec<_> =
            matching.iter().skip(first).take(room).map(|entry| (label(entry), &*entry.detail)).collect();
        let pairs: Vec<_> = shown.iter().map(|(label, detail)| (label.as_str(), *detail)).collect();
        let hint = match matching.len() {
            0 => "Nothing matches · Esc cancels".to_owned(),
            count if self.ticked.is_some() => {
                format!("{}/{count} · Space ticks · Enter goes on · Esc cancels", self.selected + 1)
            }
            count => format!("{}/{count} · Enter picks · Esc cancels · type to narrow", self.selected + 1),
        };
        let list = list(&pairs, Some(self.selected - first), columns);
        let rows = [title].into_iter().chain(list).chain([Line::new("  ", DIM).and(&hint, DIM)]);
        rows.take(max_rows).map(|row| row.clip(columns - 1)).collect()
    }
}

/// Labels with their details in a second column.
pub fn list(pairs: &[(&str, &str)], selected: Option<usize>, columns: usize) -> Vec<Line> {
    let widest = pairs.iter().map(|(label, _)| Line::new(label, PLAIN).width()).max().unwrap_or(0);
    // A label with no detail beside it, such as a path, may take the whole row.
    let has_details = pairs.iter().any(|(_, detail)| !detail.is_empty());
    let width = widest.min(if has_details { columns / 2 } else { columns - 4 });
    let row = |(index, (label, detail)): (usize, &(&str, &str))| {
        let (marker, style) = if Some(index) == selected { ("▸ ", BOLD | CYAN) } else { ("  ", PLAIN) };
        let label = Line::new(label, style).clip(width);
        let gap = " ".repeat(width - label.width() + 2);
        label.and(&gap, PLAIN).and(detail, DIM).behind(marker, &" ".repeat(width + 4), style)
    };
    pairs.iter().enumerate().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::line::plain;

    #[test]
    fn typing_narrows_the_list_and_enter_picks() {
        let entry = |value| Entry { label: format!("Thread {value}"), detail: "today".to_owned(), value };
        let mut menu = Menu::new("Resume", (0..30).map(entry).collect(), 0);
        menu.narrow("THREAD 9");
        menu.key(KeyCode::Down.into());
        assert!(
            plain(&menu.rows(60, 4))
                .starts_with("Resume: THREAD 9\n  Thread 9   today\n▸ Thread 19  today\n  2/3")
        );
        assert!(matches!(menu.key(KeyCode::Enter.into()), Outcome::Picked(19)));
        menu.narrow("x");
        assert!(matches!(menu.key(KeyCode::Enter.into()), Outcome::Open));
    }

    #[test]
    fn a_label_counts_for_more_than_a_detail() {
        let entry = |(label, detail): (&str, &str)| Entry {
            label: label.into(),
            detail: detail.into(),
            value: label.to_owned(),
        };
        let mut menu = Menu::new("", [("full access", "never asks"), ("ask first", "")].map(entry).into(), 0);
        menu.narrow("ask");
        assert!(matches!(menu.key(KeyCode::Enter.into()), Outcome::Picked(label) if label == "ask first"));
    }
}
