//! Applies hunks to one file's bytes. Lines that a hunk does not remove are copied as they are.

use std::ops::Range;

use super::arrange::{Ambiguity, are_numbers_right, arrange, list_lines};
use super::hunk::{Hunk, Role};
use super::indent::Reindent;
use super::locate::{Locator, WRONG_NUMBERS};
use super::text::{ForeignBytes, Line, Text};
use super::{Budget, PatchError};

const MAX_LINES: usize = 2_000_000;
const MAX_LISTED_HUNKS: usize = 10;

pub(super) const UNKNOWN_ENCODING: &str = "adds characters beyond ASCII to a file that is not UTF-8, so their bytes \
    are unknown. Keep to ASCII, or make the change with a command that knows the file's encoding.";
const UNKNOWN_INDENTATION: &str = "is indented otherwise than the file, so the indentation of its new lines is \
    unknown. Copy the file's tabs and spaces exactly.";

/// Why hunks do not fit a file.
pub(super) enum Misfit {
    /// A hunk's number, and the rest of a sentence about it.
    Hunk(usize, String),
    Ambiguous(Vec<Ambiguity>),
}

/// One run of removed and added lines.
struct LineChange {
    hunk: usize,
    removed: Range<usize>,
    added: Vec<Vec<u8>>,
}

/// The new bytes of the file called `name`.
pub(super) fn patched(
    name: &str,
    bytes: &[u8],
    hunks: &[Hunk],
    budget: &Budget,
) -> Result<Vec<u8>, PatchError> {
    let text = Text::decode(name, bytes)?;
    let lines = split_lines(name, &text, budget)?;
    let body = apply_hunks(&lines, text.is_utf8(), hunks, budget);
    budget.check()?;
    let problem = match body {
        Ok(body) => return Ok(text.encode(&body)),
        Err(Misfit::Hunk(number, problem)) => format!("hunk {number} {problem}"),
        Err(Misfit::Ambiguous(ambiguities)) => {
            let describe = |it: &Ambiguity| format!("hunk {} fits at {}", it.hunk, list_lines(&it.starts));
            let places: Vec<_> = ambiguities.iter().take(MAX_LISTED_HUNKS).map(describe).collect();
            format!(
                "{}. Nothing was changed. Add context lines or an `@@` header to say which.",
                places.join("; ")
            )
        }
    };
    Err(PatchError::Misfit { path: name.to_owned(), problem })
}

pub(super) fn split_lines<'a>(
    name: &str,
    text: &'a Text,
    budget: &Budget,
) -> Result<Vec<Line<'a>>, PatchError> {
    let lines: Vec<Line> = text.lines().take(MAX_LINES + 1).collect();
    if lines.len() > MAX_LINES {
        return Err(PatchError::file(name, format!("has over {MAX_LINES} lines; change it with a command")));
    }
    for line in &lines {
        budget.spend(line.text.len());
    }
    Ok(lines)
}

/// The file's new body. The result means nothing if the budget has run out.
pub(super) fn apply_hunks(
    lines: &[Line],
    is_utf8: bool,
    hunks: &[Hunk],
    budget: &Budget,
) -> Result<Vec<u8>, Misfit> {
    let locator = Locator::new(lines, is_utf8, budget);
    let mut candidates = Vec::new();
    for (hunk, number) in hunks.iter().zip(1..) {
        candidates.push(locator.candidates(hunk).map_err(|problem| Misfit::Hunk(number, problem))?);
    }
    if !are_numbers_right(hunks, &candidates)
        && let Some(index) = hunks.iter().position(|hunk| hunk.numbered_insertion().is_some())
    {
        return Err(Misfit::Hunk(index + 1, WRONG_NUMBERS.to_owned()));
    }
    let starts = arrange(hunks, candidates).map_err(Misfit::Ambiguous)?;

    let mut changes = Vec::new();
    for ((hunk, start), number) in hunks.iter().zip(starts).zip(1..) {
        let found = line_changes(hunk, number, start, lines, is_utf8);
        changes.extend(found.map_err(|problem| Misfit::Hunk(number, problem.to_owned()))?);
    }
    changes.sort_by_key(|change| (change.removed.start, change.removed.end));
    for [first, second] in changes.array_windows() {
        if second.removed.start < first.removed.end || second.removed == first.removed {
            let problem = format!("changes the same lines as hunk {}. Merge them.", first.hunk);
            return Err(Misfit::Hunk(second.hunk, problem));
        }
    }
    let had_final_newline = lines.last().is_none_or(|line| !line.end.is_empty());
    let final_newline = hunks.iter().rev().find_map(|hunk| hunk.final_newline).unwrap_or(had_final_newline);
    Ok(splice(lines, &changes, final_newline))
}

/// The changes of a hunk that starts at the line `start`.
fn line_changes(
    hunk: &Hunk,
    number: usize,
    start: usize,
    lines: &[Line],
    is_utf8: bool,
) -> Result<Vec<LineChange>, &'static str> {
    let reindent = Reindent::infer(hunk, &lines[start..]).ok_or(UNKNOWN_INDENTATION)?;
    let mut foreign_bytes = ForeignBytes::default();
    if !is_utf8 {
        for (quoted, line) in hunk.quoted().zip(&lines[start..]) {
            foreign_bytes.learn(quoted, line.text);
        }
    }
    let mut changes = Vec::new();
    let mut position = start;
    for run in hunk.lines.chunk_by(|a, b| (a.0 == Role::Context) == (b.0 == Role::Context)) {
        if run[0].0 == Role::Context {
            position += run.len();
            continue;
        }
        let mut change = LineChange { hunk: number, removed: position..position, added: Vec::new() };
        for &(role, text) in run {
            if role == Role::Removed {
                change.removed.end += 1;
                continue;
            }
            let line = reindent.apply(text.as_bytes());
            change.added.push(if is_utf8 {
                line
            } else {
                foreign_bytes.encode(&line).ok_or(UNKNOWN_ENCODING)?
            });
        }
        position = change.removed.end;
        changes.push(change);
    }
    Ok(changes)
}

/// An added line ends like the line that it replaces, or else like the one before it.
fn splice(lines: &[Line], changes: &[LineChange], final_newline: bool) -> Vec<u8> {
    let mut body = Vec::new();
    let mut last_end_length = 0;
    let mut push = |text: &[u8], like: usize| {
        let end = line_end_near(lines, like);
        body.extend_from_slice(text);
        body.extend_from_slice(end);
        last_end_length = end.len();
    };
    let mut next = 0;
    for LineChange { removed, added, .. } in changes {
        for (line, index) in lines[next..removed.start].iter().zip(next..) {
            push(line.text, index);
        }
        for (text, index) in added.iter().zip(removed.start..) {
            push(text, index.min(removed.end.saturating_sub(1)));
        }
        next = removed.end;
    }
    for (line, index) in lines[next..].iter().zip(next..) {
        push(line.text, index);
    }
    if !final_newline {
        body.truncate(body.len() - last_end_length);
    }
    body
}

/// How the line at `index` ends, or the one before it if that is the last line and has no end.
pub(super) fn line_end_near<'a>(lines: &[Line<'a>], index: usize) -> &'a [u8] {
    let up_to_it = lines.iter().take(index + 1);
    up_to_it.rev().map(|line| line.end).find(|end| !end.is_empty()).unwrap_or(b"\n")
}
