//! Finds every place in a file where a hunk fits.

use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;

use super::Budget;
use super::hunk::{Hunk, Role};
use super::text::{Line, loose_form, split_indent};

pub(super) const WRONG_NUMBERS: &str = "has only its line number to say where it goes, and the patch's numbers \
    do not fit the file. Quote the line before or after the new ones.";

/// How closely lines must agree. A stricter match anywhere beats a looser one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strictness {
    Exact,
    IgnoreTrailingSpace,
    Loose,
}

/// A file's lines, indexed so that a hunk is compared only where its rarest line occurs.
pub(super) struct Locator<'a> {
    pub lines: &'a [Line<'a>],
    is_utf8: bool,
    hasher: RandomState,
    /// The hash of each line's loose form, with the line's index. Sorted.
    index: Vec<(u64, usize)>,
    budget: &'a Budget,
}

impl<'a> Locator<'a> {
    pub fn new(lines: &'a [Line<'a>], is_utf8: bool, budget: &'a Budget) -> Self {
        let hasher = RandomState::new();
        let hashes = lines.iter().map(|line| hasher.hash_one(loose_form(line.text, is_utf8)));
        let mut index: Vec<_> = hashes.zip(0..).collect();
        index.sort_unstable();
        Self { lines, is_utf8, hasher, index, budget }
    }

    /// The index of each line at which the hunk may start, in order. The error says why there is none.
    pub fn candidates(&self, hunk: &Hunk) -> Result<Vec<usize>, String> {
        let quoted: Vec<&[u8]> = hunk.quoted().collect();
        if quoted.is_empty() {
            return self.insertion_points(hunk);
        }
        // Beside line numbers a header's text is a courtesy, which git may have cut anywhere.
        let headers = match self.header_lines(&hunk.headers) {
            Err(_) if hunk.numbers.is_some() => Vec::new(),
            found => found?,
        };
        for strictness in [Strictness::Exact, Strictness::IgnoreTrailingSpace, Strictness::Loose] {
            let mut starts = self.matches(hunk, &quoted, strictness);
            let is_where_stated =
                hunk.numbers.is_some_and(|it| starts.iter().any(|start| start + 1 == it.start));
            if !is_where_stated {
                starts = self.below(&headers, starts);
            }
            if !starts.is_empty() {
                return Ok(starts);
            }
        }
        let scope = match headers.first() {
            _ if hunk.at_end => "the end of the file".to_owned(),
            Some(header) => format!("the file below its `@@` header (line {})", header + 1),
            None => "the file".to_owned(),
        };
        Err(format!("does not match {scope}.{}", self.nearest(&quoted)))
    }

    /// Where a hunk goes that only adds, and so quotes nothing.
    fn insertion_points(&self, hunk: &Hunk) -> Result<Vec<usize>, String> {
        let end = self.lines.len();
        if hunk.at_end || end == 0 {
            return Ok(vec![end]);
        }
        if let Some(line) = hunk.numbered_insertion() {
            return if line <= end { Ok(vec![line]) } else { Err(WRONG_NUMBERS.to_owned()) };
        }
        if hunk.headers.is_empty() {
            return Err("does not say where its lines go. Quote the line before or after them, \
                        or follow them with `*** End of File` to append them."
                .to_owned());
        }
        Ok(self.header_lines(&hunk.headers)?.into_iter().map(|line| line + 1).collect())
    }

    fn matches(&self, hunk: &Hunk, quoted: &[&[u8]], strictness: Strictness) -> Vec<usize> {
        let mut starts = Vec::new();
        let occurrences = quoted.iter().map(|line| self.occurrences(line)).enumerate();
        let (offset, rarest) = occurrences.min_by_key(|(_, found)| found.len()).unwrap_or_default();
        for start in rarest.iter().filter_map(|(_, line)| line.checked_sub(offset)) {
            if self.budget.is_spent() {
                break;
            }
            let is_placed = !hunk.at_end || start + quoted.len() == self.lines.len();
            if self.fits(quoted, start, strictness) && is_placed {
                starts.push(start);
            }
        }
        // Models take a file's final newline for one more, empty, line.
        if let [rest @ .., b""] = quoted
            && hunk.lines.last().is_some_and(|(role, _)| *role == Role::Context)
            && !rest.is_empty()
            && let Some(start) = self.lines.len().checked_sub(rest.len())
            && self.fits(rest, start, strictness)
        {
            starts.push(start);
        }
        starts
    }

    /// The lines that the last of these nested headers may mean.
    fn header_lines(&self, headers: &[&str]) -> Result<Vec<usize>, String> {
        let mut outer: Vec<usize> = Vec::new();
        for header in headers {
            let mut lines: Vec<usize> = self.occurrences(header.as_bytes()).iter().map(|it| it.1).collect();
            if lines.is_empty() {
                lines = self.lines_containing(header);
            }
            lines.retain(|line| outer.binary_search(line).is_err());
            outer = self.below(&outer, lines);
            if outer.is_empty() {
                let nearest = self.nearest(&[header.as_bytes()]);
                return Err(format!("has an `@@` header that is not in the file.{nearest}"));
            }
        }
        Ok(outer)
    }

    /// Headers are often cut short: `@@ def load` for `def load(path):`.
    fn lines_containing(&self, header: &str) -> Vec<usize> {
        let part = loose_form(header.as_bytes(), self.is_utf8);
        let mut found = Vec::new();
        for (index, line) in self.lines.iter().enumerate() {
            self.budget.spend(line.text.len());
            if self.budget.is_spent() {
                break;
            }
            if loose_form(line.text, self.is_utf8).contains(&part) {
                found.push(index);
            }
        }
        found
    }

    /// Those of `starts` that are in a block which one of `headers` opens, or failing that below the first.
    fn below(&self, headers: &[usize], mut starts: Vec<usize>) -> Vec<usize> {
        let Some(&first) = headers.first() else { return starts };
        starts.retain(|&start| start >= first);
        let mut inside = Vec::new();
        let mut ahead = starts.iter().copied().peekable();
        for &header in headers {
            let block = self.block(header);
            while let Some(start) = ahead.next_if(|start| start <= block.end()) {
                if block.contains(&start) {
                    inside.push(start);
                }
            }
        }
        if inside.is_empty() { starts } else { inside }
    }

    /// From a header to the next line of its kind: one that is indented no deeper, and that starts with a
    /// word if the header does, or else with the same sign, as `[section]` and `# Title` do.
    fn block(&self, header: usize) -> RangeInclusive<usize> {
        let kind = |text: &[u8]| match text.first() {
            Some(byte) if byte.is_ascii_alphabetic() || b"_$".contains(byte) => Some(b'a'),
            other => other.copied(),
        };
        let (indent, text) = split_indent(self.lines[header].text);
        for (index, line) in self.lines.iter().enumerate().skip(header + 1) {
            let (other_indent, other_text) = split_indent(line.text);
            self.budget.spend(other_indent.len());
            if self.budget.is_spent() || other_indent.len() <= indent.len() && kind(other_text) == kind(text)
            {
                return header..=index;
            }
        }
        header..=self.lines.len()
    }

    /// The index entries of the lines that loosely equal `line`.
    pub fn occurrences(&self, line: &[u8]) -> &[(u64, usize)] {
        let hash = self.hasher.hash_one(loose_form(line, self.is_utf8));
        let rest = &self.index[self.index.partition_point(|&(other, _)| other < hash)..];
        &rest[..rest.partition_point(|&(other, _)| other == hash)]
    }

    pub fn fits(&self, quoted: &[&[u8]], start: usize, strictness: Strictness) -> bool {
        let lines = self.lines.get(start..).unwrap_or_default();
        let agrees = |(&quoted, line): (&&[u8], &Line)| {
            self.budget.spend(line.text.len() + quoted.len());
            match strictness {
                Strictness::Exact => quoted == line.text,
                Strictness::IgnoreTrailingSpace => quoted.trim_ascii_end() == line.text.trim_ascii_end(),
                Strictness::Loose => loose_form(quoted, self.is_utf8) == loose_form(line.text, self.is_utf8),
            }
        };
        lines.len() >= quoted.len() && quoted.iter().zip(lines).all(agrees)
    }
}
