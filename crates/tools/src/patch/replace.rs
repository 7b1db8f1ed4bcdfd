//! The `edit` tool's change to one file's bytes: a text that is found exactly once becomes another.

use std::ops::Range;
use std::time::Instant;

use memchr::memmem::Finder;
use threadkeep_diff::DiffTag;

use super::arrange::list_lines;
use super::hunk::{Hunk, Role};
use super::locate::Locator;
use super::rewrite::{Misfit, UNKNOWN_ENCODING, apply_hunks, line_end_near, split_lines};
use super::text::{Line, Text};
use super::{Budget, DIFF_TIMEOUT, MAX_FILE_BYTES, PatchError};

/// A call of the `edit` tool. An empty `old` creates the file.
#[derive(Clone, Copy, Debug)]
pub struct Replacement<'a> {
    pub path: &'a str,
    pub old: &'a str,
    pub new: &'a str,
    pub replace_all: bool,
}

/// A file's lines joined by `\n`, whatever they end with, which is how the model has seen them.
struct Joined<'a> {
    lines: &'a [Line<'a>],
    text: Vec<u8>,
    /// Where each line starts in `text`.
    line_starts: Vec<usize>,
}

impl Replacement<'_> {
    /// The new bytes of the file.
    pub(super) fn apply(&self, bytes: &[u8], budget: &Budget) -> Result<Vec<u8>, PatchError> {
        let text = Text::decode(self.path, bytes)?;
        let lines = split_lines(self.path, &text, budget)?;
        let body = self.new_body(&text, &lines, budget);
        budget.check()?;
        match body {
            Ok(body) => Ok(text.encode(&body)),
            Err(problem) => Err(PatchError::Misfit { path: self.path.to_owned(), problem }),
        }
    }

    fn new_body(&self, text: &Text, lines: &[Line], budget: &Budget) -> Result<Vec<u8>, String> {
        if self.old.is_empty() {
            if !text.body.trim_ascii().is_empty() {
                return Err(
                    "the file exists. To change it, give the text to replace as old_string.".to_owned()
                );
            }
            return Ok(self.new.into());
        }
        // Whoever quotes a carriage return knows the file's line ends, and means them as written.
        if self.old.contains('\r') && Finder::new(self.old).find(&text.body).is_some() {
            let whole = [Line { text: &text.body, end: b"" }];
            let joined = Joined::new(&whole);
            let found = joined.find(self.old, self.replace_all, budget);
            return self.replace_found(&joined, &found, self.old, self.new, text.is_utf8());
        }
        let old = self.old.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let new = self.new.replace("\r\n", "\n");
        let joined = Joined::new(lines);
        let found = joined.find(&old, self.replace_all, budget);
        if found.is_empty() {
            return self.replace_misquoted(lines, &old, &new, text.is_utf8(), budget);
        }
        self.replace_found(&joined, &found, &old, &new, text.is_utf8())
    }

    fn replace_found(
        &self,
        file: &Joined,
        found: &[usize],
        old: &str,
        new: &str,
        is_utf8: bool,
    ) -> Result<Vec<u8>, String> {
        if found.len() > 1 && !self.replace_all {
            let newlines: Vec<usize> = memchr::memchr_iter(b'\n', &file.text).collect();
            let lines: Vec<usize> =
                found.iter().map(|start| newlines.partition_point(|end| end < start)).collect();
            return Err(ambiguous(&lines));
        }
        if !is_utf8 && !new.is_ascii() {
            return Err(format!("new_string {UNKNOWN_ENCODING}"));
        }
        if found.len().saturating_mul(new.len()) > MAX_FILE_BYTES {
            return Err(format!("the result would be over {} MiB.", MAX_FILE_BYTES >> 20));
        }
        // What both texts start and end with is copied from the file, and so keeps its own line ends.
        let (old, new) = (old.as_bytes(), new.as_bytes());
        let same_start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let (old, new) = (&old[same_start..], &new[same_start..]);
        let same_end = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a == b).count();
        let (old, new) = (&old[..old.len() - same_end], &new[..new.len() - same_end]);

        let mut body = Vec::new();
        let mut next = 0;
        for start in found.iter().map(|start| start + same_start) {
            file.copy(&mut body, next..start);
            next = start + old.len();
            file.write_in_place_of(&mut body, new, start..next);
        }
        file.copy(&mut body, next..file.text.len());
        Ok(body)
    }

    /// Whole lines that differ from the file's only as a hunk's may, in spacing or typography, become one.
    fn replace_misquoted(
        &self,
        lines: &[Line],
        old: &str,
        new: &str,
        is_utf8: bool,
        budget: &Budget,
    ) -> Result<Vec<u8>, String> {
        let has_last_end = old.ends_with('\n');
        let (old_lines, new_lines): (Vec<&str>, Vec<&str>) = if has_last_end {
            (old.lines().collect(), new.lines().collect())
        } else {
            (old.split('\n').collect(), new.split('\n').collect())
        };
        let joins_next_line = has_last_end && !new.is_empty() && !new.ends_with('\n');
        if self.replace_all || joins_next_line || old.trim().is_empty() {
            let quoted: Vec<&[u8]> = old_lines.iter().map(|line| line.as_bytes()).collect();
            let nearest = Locator::new(lines, is_utf8, budget).nearest(&quoted);
            return Err(format!("old_string does not match the file.{nearest}"));
        }
        let hunk = hunk_between(&old_lines, &new_lines);
        apply_hunks(lines, is_utf8, &[hunk], budget).map_err(|misfit| match misfit {
            Misfit::Hunk(_, problem) => format!("old_string {problem}"),
            Misfit::Ambiguous(ambiguities) => ambiguous(&ambiguities[0].starts),
        })
    }
}

fn hunk_between<'a>(old: &[&'a str], new: &[&'a str]) -> Hunk<'a> {
    let [old_bytes, new_bytes] =
        [old, new].map(|lines| lines.iter().map(|line| line.as_bytes()).collect::<Vec<_>>());
    let mut hunk = Hunk::default();
    let mut push = |role, lines: &[&'a str]| hunk.lines.extend(lines.iter().map(|&line| (role, line)));
    for operation in threadkeep_diff::operations(&old_bytes, &new_bytes, Instant::now() + DIFF_TIMEOUT) {
        if operation.tag() == DiffTag::Equal {
            push(Role::Context, &old[operation.old_range()]);
        } else {
            push(Role::Removed, &old[operation.old_range()]);
            push(Role::Added, &new[operation.new_range()]);
        }
    }
    hunk
}

fn ambiguous(lines: &[usize]) -> String {
    format!(
        "old_string is at {}. Nothing was changed. Include more of the text around the one that you mean, or set replace_all.",
        list_lines(lines)
    )
}

impl<'a> Joined<'a> {
    fn new(lines: &'a [Line<'a>]) -> Self {
        let mut text = Vec::new();
        let mut line_starts = Vec::new();
        for line in lines {
            line_starts.push(text.len());
            text.extend(line.text);
            if !line.end.is_empty() {
                text.push(b'\n');
            }
        }
        Self { lines, text, line_starts }
    }

    /// Where `wanted` starts. To be the only one, a match must not even overlap another.
    fn find(&self, wanted: &str, skip_overlaps: bool, budget: &Budget) -> Vec<usize> {
        let finder = Finder::new(wanted);
        let step = if skip_overlaps { wanted.len() } else { 1 };
        let mut found = Vec::new();
        let mut from = 0;
        while !wanted.is_empty()
            && !budget.is_spent()
            && let Some(offset) = finder.find(&self.text[from..])
        {
            budget.spend(wanted.len());
            found.push(from + offset);
            from += offset + step;
        }
        found
    }

    fn line_at(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset).saturating_sub(1)
    }

    fn copy(&self, body: &mut Vec<u8>, range: Range<usize>) {
        self.write_in_place_of(body, &self.text[range.clone()], range);
    }

    /// Writes `text` with the line ends of the lines that it replaces.
    fn write_in_place_of(&self, body: &mut Vec<u8>, text: &[u8], replaced: Range<usize>) {
        let first = self.line_at(replaced.start);
        let last = self.line_at(replaced.end);
        for (index, piece) in text.split(|&byte| byte == b'\n').enumerate() {
            if index > 0 {
                body.extend(line_end_near(self.lines, last.min(first + index - 1)));
            }
            body.extend(piece);
        }
    }
}
