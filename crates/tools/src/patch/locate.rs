//! Finds where in a file a hunk belongs, and explains a miss.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::Budget;
use super::parse::{Hunk, Role};
use super::text::{Line, loosely};

/// How many of the file's lines a miss shows, and how many characters of each.
const SHOWN_LINES: usize = 12;
const SHOWN_WIDTH: usize = 200;

/// How closely lines must agree. A stricter match anywhere beats a looser one.
#[derive(Clone, Copy, PartialEq)]
enum Likeness {
    Exact,
    TrailingSpace,
    Loose,
}

pub(super) struct Place {
    pub start: usize,
    /// A later line where the hunk fits as well, with no header to tell them apart.
    pub rival: Option<usize>,
}

/// A file's lines, indexed so that a hunk is compared only where its rarest line occurs.
pub(super) struct Locator<'a> {
    lines: &'a [Line<'a>],
    legacy: bool,
    hasher: RandomState,
    /// The hash of each line's loose form, with the line's index. Sorted.
    index: Vec<(u64, usize)>,
    budget: &'a Budget,
}

impl<'a> Locator<'a> {
    pub fn new(lines: &'a [Line<'a>], legacy: bool, budget: &'a Budget) -> Self {
        let hasher = RandomState::new();
        let mut index: Vec<_> =
            lines.iter().map(|line| hasher.hash_one(loosely(line.text, legacy))).zip(0..).collect();
        index.sort_unstable();
        Self { lines, legacy, hasher, index, budget }
    }

    /// Places a hunk that follows one which ended at `cursor`. The error is a message for the model.
    pub fn place(&self, hunk: &Hunk, cursor: usize) -> Result<Place, String> {
        let old: Vec<&[u8]> = hunk
            .lines
            .iter()
            .filter(|(role, _)| *role != Role::Added)
            .map(|(_, text)| text.as_bytes())
            .collect();
        let earliest = self.follow(&hunk.anchors, 0).map_err(|anchor| {
            format!("has an `@@` header that is not in the file.{}", self.nearest(&[anchor.as_bytes()]))
        })?;
        let onward = self.follow(&hunk.anchors, cursor).ok();
        if old.is_empty() {
            let end = self.lines.len();
            let start = match hunk.line_number {
                _ if hunk.at_end => end,
                Some(number) => number.min(end),
                None if hunk.anchors.is_empty() => end,
                None => onward.unwrap_or(earliest) + 1,
            };
            return Ok(Place { start, rival: None });
        }
        if let Some(place) = self.search(hunk, &old, earliest, onward)? {
            return Ok(place);
        }
        // Models take a file's final newline for one more, empty, line.
        if let [rest @ .., b""] = old.as_slice()
            && hunk.lines.last().is_some_and(|(role, _)| *role == Role::Context)
            && !rest.is_empty()
            && let Some(start) = self.lines.len().checked_sub(rest.len()).filter(|&start| start >= earliest)
            && self.fits(rest, start, Likeness::Loose)
        {
            return Ok(Place { start, rival: None });
        }
        let scope = match (hunk.at_end, hunk.anchors.is_empty()) {
            (true, _) => "the end of the file".to_owned(),
            (false, true) => "the file".to_owned(),
            (false, false) => format!("the file below its `@@` header (line {})", earliest + 1),
        };
        Err(format!("does not match {scope}.{}", self.nearest(&old)))
    }

    fn search(
        &self,
        hunk: &Hunk,
        old: &[&[u8]],
        earliest: usize,
        onward: Option<usize>,
    ) -> Result<Option<Place>, String> {
        let earliest =
            if hunk.at_end { earliest.max(self.lines.len().saturating_sub(old.len())) } else { earliest };
        let (offset, occurrences) = (old.iter().map(|line| self.occurrences(line)).enumerate())
            .min_by_key(|(_, occurrences)| occurrences.len())
            .unwrap_or_default();
        for likeness in [Likeness::Exact, Likeness::TrailingSpace, Likeness::Loose] {
            if let Some(start) = hunk.line_number.and_then(|number| number.checked_sub(1))
                && start >= earliest
                && self.fits(old, start, likeness)
            {
                return Ok(Some(Place { start, rival: None }));
            }
            // The format means the first match after the hunk before. A hunk that is out of order,
            // or only roughly quoted, is taken where there is no doubt.
            for (from, in_order) in
                onward.map(|from| (from.max(earliest), true)).into_iter().chain([(earliest, false)])
            {
                let candidates =
                    &occurrences[occurrences.partition_point(|&(_, line)| line < from + offset)..];
                let mut starts = (candidates.iter().map(|&(_, line)| line - offset))
                    .take_while(|_| !self.budget.is_spent())
                    .filter(|&start| self.fits(old, start, likeness));
                let Some(start) = starts.next() else { continue };
                let rival = if in_order && !hunk.anchors.is_empty() { None } else { starts.next() };
                return match rival {
                    Some(rival) if !in_order || likeness == Likeness::Loose => Err(format!(
                        "could mean line {} or line {}. Keep hunks in the file's order, quote lines exactly, \
                         and add context or an `@@` header.",
                        start + 1,
                        rival + 1
                    )),
                    _ => Ok(Some(Place { start, rival })),
                };
            }
        }
        Ok(None)
    }

    /// The line of the last of these nested headers, or the first header that is missing.
    fn follow<'h>(&self, anchors: &[&'h str], from: usize) -> Result<usize, &'h str> {
        let (mut found, mut from) = (from, from);
        for &anchor in anchors {
            let whole = self.occurrences(anchor.as_bytes());
            let line = if whole.is_empty() {
                // Headers are often cut short: `@@ def load` for `def load(path):`.
                let part = loosely(anchor.as_bytes(), self.legacy);
                (from..self.lines.len()).take_while(|_| !self.budget.is_spent()).find(|&line| {
                    self.budget.spend(self.lines[line].text.len());
                    loosely(self.lines[line].text, self.legacy).contains(&part)
                })
            } else {
                whole.get(whole.partition_point(|&(_, line)| line < from)).map(|&(_, line)| line)
            };
            found = line.ok_or(anchor)?;
            from = found + 1;
        }
        Ok(found)
    }

    fn occurrences(&self, line: &[u8]) -> &[(u64, usize)] {
        let hash = self.hasher.hash_one(loosely(line, self.legacy));
        let rest = &self.index[self.index.partition_point(|&(other, _)| other < hash)..];
        &rest[..rest.partition_point(|&(other, _)| other == hash)]
    }

    fn fits(&self, old: &[&[u8]], start: usize, likeness: Likeness) -> bool {
        let lines = self.lines.get(start..).unwrap_or_default();
        lines.len() >= old.len()
            && old.iter().zip(lines).all(|(&quoted, line)| {
                self.budget.spend(line.text.len() + quoted.len());
                match likeness {
                    Likeness::Exact => quoted == line.text,
                    Likeness::TrailingSpace => quoted.trim_ascii_end() == line.text.trim_ascii_end(),
                    Likeness::Loose => loosely(quoted, self.legacy) == loosely(line.text, self.legacy),
                }
            })
    }

    /// Shows the part of the file that is most like `old`, around the first line that differs.
    fn nearest(&self, old: &[&[u8]]) -> String {
        let Some(start) = self.most_shared(old).or_else(|| self.most_similar(old)) else {
            return " The file is empty.".to_owned();
        };
        let differs = (0..old.len()).find(|&at| !self.fits(&old[at..=at], start + at, Likeness::Loose));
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
        wanted.trim_ascii().windows(2).for_each(|bytes| wanted_pairs[pair(bytes)] = true);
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
    match text.char_indices().nth(SHOWN_WIDTH) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.into_owned(),
    }
}
