//! A hunk and its lines, which both formats of patch write alike.

use std::ops::Range;

use super::PatchError;

/// A line of a patch, with its number.
pub(super) type PatchLine<'a> = (usize, &'a str);

/// Changes to neighbouring lines of a file, with what the patch says about their place.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Hunk<'a> {
    /// The text of each `@@` header, outermost first.
    pub headers: Vec<&'a str>,
    /// The numbers of a header like `@@ -12,3 +12,4 @@`.
    pub numbers: Option<LineNumbers>,
    pub lines: Vec<(Role, &'a str)>,
    pub at_end: bool,
    /// Set by `\ No newline at end of file`. Otherwise the file stays as it is in this respect.
    pub final_newline: Option<bool>,
}

/// Where a unified diff says that a hunk starts, and how many lines it has before and after.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct LineNumbers {
    pub start: usize,
    pub old_count: usize,
    pub new_count: usize,
}

/// What a hunk does with one of its lines.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Context,
    Removed,
    Added,
}

impl<'a> Hunk<'a> {
    /// The lines that must be in the file already.
    pub fn quoted(&self) -> impl Iterator<Item = &'a [u8]> {
        self.lines.iter().filter(|(role, _)| *role != Role::Added).map(|(_, text)| text.as_bytes())
    }

    pub fn added(&self) -> impl Iterator<Item = &'a [u8]> {
        self.lines.iter().filter(|(role, _)| *role == Role::Added).map(|(_, text)| text.as_bytes())
    }

    /// False for a hunk of nothing but context, which only says where the next one goes.
    pub fn has_changes(&self) -> bool {
        self.lines.iter().any(|(role, _)| *role != Role::Context)
    }

    /// The line after which a hunk goes that has nothing but that number to place it.
    pub fn numbered_insertion(&self) -> Option<usize> {
        let numbers = self.numbers?;
        let only_adds = numbers.old_count == 0 && self.quoted().next().is_none();
        if only_adds && !self.at_end { Some(numbers.start) } else { None }
    }

    /// The quoted lines from the first change to the last, or all of them if there is no change.
    pub fn changed_span(&self) -> Range<usize> {
        let quoted = self.quoted().count();
        if !self.has_changes() {
            return 0..quoted;
        }
        let is_context = |(role, _): &&(Role, &str)| *role == Role::Context;
        let before = self.lines.iter().take_while(is_context).count();
        let after = self.lines.iter().rev().take_while(is_context).count();
        before..quoted - after
    }

    /// Takes in a line that starts with `@@`.
    pub fn read_header(&mut self, line: &'a str) {
        let mut text = line[2..].trim();
        let (ranges, after) = text.split_once("@@").unwrap_or((text, ""));
        if let Some(numbers) = LineNumbers::parse(ranges) {
            self.numbers = Some(numbers);
            text = after;
        }
        let text = text.trim_end_matches("@@").trim();
        if !matches!(text, "" | "...") {
            self.headers.push(text);
        }
    }

    pub fn read_lines(&mut self, lines: &[PatchLine<'a>]) -> Result<(), PatchError> {
        for &(number, line) in without_trailing_gap(lines) {
            // The file decides how its lines end.
            let line = line.strip_suffix('\r').unwrap_or(line);
            if is_no_newline_note(line) {
                self.final_newline = self.lines.last().map(|&(role, _)| role == Role::Removed);
                self.at_end = true;
                continue;
            }
            let role = match line.bytes().next() {
                None | Some(b' ') => Role::Context,
                Some(b'-') => Role::Removed,
                Some(b'+') => Role::Added,
                Some(_) => {
                    let problem = "a line of a hunk starts with a space (context), `-` or `+`";
                    return Err(PatchError::syntax(number, problem));
                }
            };
            self.lines.push((role, line.get(1..).unwrap_or_default()));
        }
        Ok(())
    }
}

impl LineNumbers {
    fn parse(ranges: &str) -> Option<Self> {
        let range = |text: &str| -> Option<(usize, usize)> {
            let (start, count) = text.split_once(',').unwrap_or((text, "1"));
            Some((start.parse().ok()?, count.parse().ok()?))
        };
        let (old, new) = ranges.trim().split_once(' ')?;
        let (start, old_count) = range(old.strip_prefix('-')?)?;
        let (_, new_count) = range(new.trim_start().strip_prefix('+')?)?;
        Some(Self { start, old_count, new_count })
    }
}

pub(super) fn is_no_newline_note(line: &str) -> bool {
    line.starts_with("\\ No newline")
}

/// An empty line is content that lost its prefix, unless it only sets two parts of the patch apart.
pub(super) fn without_trailing_gap<'a, 'b>(mut lines: &'b [PatchLine<'a>]) -> &'b [PatchLine<'a>] {
    while let [rest @ .., (_, "")] = lines {
        lines = rest;
    }
    lines
}
