//! Explains a miss by showing the lines that are most like those that were quoted.

use std::collections::HashMap;

use super::locate::{Locator, Strictness};

/// How many of the file's lines a miss shows, and how many characters of each.
const SHOWN_LINES: usize = 12;
const SHOWN_WIDTH: usize = 200;

impl Locator<'_> {
    /// Shows the part of the file that is most like `old`, around the first line that differs.
    pub fn nearest(&self, old: &[&[u8]]) -> String {
        let Some(start) = self.most_shared(old).or_else(|| self.most_similar(old)) else {
            return " The file is empty.".to_owned();
        };
        let differs = (0..old.len()).find(|&at| !self.fits(&old[at..=at], start + at, Strictness::Loose));
        let mut message = match differs {
            Some(at) => format!(" It expects `{}` at line {}.", shown(old[at]), start + at + 1),
            None => String::new(),
        };
        message.push_str(" The nearest lines are:");
        let focus = (start + differs.unwrap_or(0)).min(self.lines.len());
        let lines = self.lines.iter().zip(1..).skip(focus.saturating_sub(SHOWN_LINES / 2));
        for (line, number) in lines.take(SHOWN_LINES) {
            message.push_str(&format!("\n{number:>6}| {}", shown(line.text)));
        }
        message
    }

    /// The start at which most of `old` is in place. A rare line counts for more than a common one.
    fn most_shared(&self, old: &[&[u8]]) -> Option<usize> {
        const COMMON: usize = 100;
        let mut votes = HashMap::<usize, usize>::new();
        for (offset, line) in old.iter().enumerate().filter(|(_, line)| !line.trim_ascii().is_empty()) {
            let occurrences = self.occurrences(line);
            for (_, line) in occurrences.iter().take(COMMON) {
                *votes.entry(line.saturating_sub(offset)).or_default() += COMMON / occurrences.len();
            }
        }
        votes
            .into_iter()
            .max_by_key(|&(start, votes)| (votes, std::cmp::Reverse(start)))
            .map(|(start, _)| start)
    }

    /// The start that puts the longest line of `old` on the line most like it.
    fn most_similar(&self, old: &[&[u8]]) -> Option<usize> {
        let (offset, wanted) = old.iter().enumerate().max_by_key(|(_, line)| line.len())?;
        // Counting shared pairs of bytes is linear, which an edit distance is not.
        let pair = |bytes: &[u8]| usize::from(bytes[0]) << 8 | usize::from(bytes[1]);
        let mut wanted_pairs = vec![false; 1 << 16];
        for bytes in wanted.trim_ascii().windows(2) {
            wanted_pairs[pair(bytes)] = true;
        }
        let likeness = |line: &[u8]| {
            let shared = line.windows(2).filter(|bytes| wanted_pairs[pair(bytes)]).count();
            1000 * shared.min(wanted.len()) / (line.len() + wanted.len() + 1)
        };
        let best = self.lines.iter().enumerate().rev().max_by_key(|(_, line)| likeness(line.text));
        best.map(|(index, _)| index.saturating_sub(offset))
    }
}

fn shown(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line);
    let Some((cut, _)) = text.char_indices().nth(SHOWN_WIDTH) else { return text.into_owned() };
    // Half of a secret would escape its mask, so the last word goes whole, but for a `NAME=` at its start.
    let word = text[..cut].trim_end_matches(|character: char| !character.is_whitespace()).len();
    let name = text[word..cut].find('=').map_or(0, |sign| sign + 1);
    format!("{}…", &text[..word + name])
}
