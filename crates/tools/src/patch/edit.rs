//! Applies hunks to one file's bytes. Lines that a hunk does not remove are copied as they are.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::locate::Locator;
use super::parse::{Hunk, Role};
use super::text::{Line, Spellings, Text};
use super::{Budget, PatchError};

const MAX_LINES: usize = 2_000_000;

/// One run of removed and added lines.
struct Edit {
    hunk: usize,
    removed: Range<usize>,
    added: Vec<Vec<u8>>,
}

/// The new bytes of the file called `name`. What the model should check is added to `notes`.
pub(super) fn edit(
    name: &str,
    bytes: &[u8],
    hunks: &[Hunk],
    budget: &Budget,
    notes: &mut Vec<String>,
) -> Result<Vec<u8>, PatchError> {
    let text = Text::decode(bytes).ok_or_else(|| PatchError::file(name, "is not valid UTF-16"))?;
    let lines: Vec<Line> = text.lines().take(MAX_LINES + 1).collect();
    if lines.len() > MAX_LINES {
        return Err(PatchError::file(name, format!("has over {MAX_LINES} lines; change it with a command")));
    }
    lines.iter().for_each(|line| budget.spend(line.text.len()));
    let legacy = str::from_utf8(&text.body).is_err();
    let locator = Locator::new(&lines, legacy, budget);
    let refuse = |hunk, problem| PatchError::Hunk { path: name.to_owned(), hunk, problem };

    let mut edits = Vec::new();
    let mut starts = HashSet::new();
    let mut rivals = Vec::new();
    let mut cursor = 0;
    for (hunk, number) in hunks.iter().zip(1..) {
        let place = locator.place(hunk, cursor);
        budget.check()?;
        let place = place.map_err(|problem| refuse(number, problem))?;
        let quoted = hunk.lines.iter().filter(|(role, _)| *role != Role::Added).count();
        let changes = hunk.lines.iter().any(|(role, _)| *role != Role::Context);
        if changes && quoted > 0 && !starts.insert(place.start) {
            return Err(refuse(number, "starts on the same line as an earlier hunk. Merge them.".to_owned()));
        }
        rivals.extend(place.rival.filter(|_| changes).map(|rival| (number, place.start, rival)));
        edits.extend(runs(hunk, number, place.start, &lines, legacy).ok_or_else(|| {
            let problem = "adds characters beyond ASCII to a file that is not UTF-8, so their bytes are unknown. \
                           Keep to ASCII, or make the change with a command that knows the file's encoding.";
            refuse(number, problem.to_owned())
        })?);
        if quoted > 0 {
            cursor = place.start + quoted;
        }
    }
    for (number, start, rival) in rivals.into_iter().filter(|(.., rival)| !starts.contains(rival)) {
        notes.push(format!(
            "{name}: hunk {number} went to line {}; it also fits line {}.",
            start + 1,
            rival + 1
        ));
    }

    edits.sort_by_key(|edit| (edit.removed.start, edit.removed.end));
    if let Some([first, second]) = edits.array_windows().find(|[a, b]| b.removed.start < a.removed.end) {
        return Err(refuse(
            second.hunk,
            format!("changes the same lines as hunk {}. Merge them.", first.hunk),
        ));
    }
    let had_final_newline = lines.last().is_none_or(|line| !line.end.is_empty());
    let final_newline = hunks.iter().rev().find_map(|hunk| hunk.final_newline).unwrap_or(had_final_newline);
    Ok(text.encode(&splice(&lines, &edits, final_newline)))
}

/// The edits of a hunk placed at `start`, or `None` if an added line cannot be encoded.
fn runs(hunk: &Hunk, number: usize, start: usize, lines: &[Line], legacy: bool) -> Option<Vec<Edit>> {
    let with_role = |added: bool| {
        hunk.lines
            .iter()
            .filter(move |(role, _)| (*role == Role::Added) == added)
            .map(|(_, text)| text.as_bytes())
    };
    let matched = || with_role(false).zip(lines[start..].iter().map(|line| line.text));
    let indents = indents(matched(), with_role(true));
    let mut spellings = Spellings::default();
    if legacy {
        matched().for_each(|(quoted, actual)| spellings.learn(quoted, actual));
    }

    let mut edits = Vec::new();
    let mut at = start;
    for run in hunk.lines.chunk_by(|a, b| (a.0 == Role::Context) == (b.0 == Role::Context)) {
        let mut edit = Edit { hunk: number, removed: at..at, added: Vec::new() };
        for &(role, text) in run {
            if role == Role::Added {
                let (indent, rest) = split_indent(text.as_bytes());
                let indent = indents.get(indent).filter(|_| !rest.is_empty()).unwrap_or(&indent);
                let line = [indent, rest].concat();
                edit.added.push(if legacy { spellings.spell(&line)? } else { line });
            } else {
                at += 1;
            }
        }
        if run[0].0 != Role::Context {
            edit.removed.end = at;
            edits.push(edit);
        }
    }
    Some(edits)
}

/// The file's indentation for each one in a hunk. A hunk that misquotes indentation, say with spaces
/// for tabs, gets its added lines wrong in the same way. Empty unless it settles every added line.
fn indents<'a>(
    matched: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    added: impl Iterator<Item = &'a [u8]>,
) -> HashMap<&'a [u8], &'a [u8]> {
    let mut indents = HashMap::new();
    let consistent = matched.filter(|(quoted, _)| !quoted.trim_ascii().is_empty()).all(|(quoted, actual)| {
        let actual = split_indent(actual).0;
        *indents.entry(split_indent(quoted).0).or_insert(actual) == actual
    });
    let complete =
        added.map(split_indent).all(|(indent, rest)| rest.is_empty() || indents.contains_key(indent));
    if consistent && complete { indents } else { HashMap::new() }
}

fn split_indent(line: &[u8]) -> (&[u8], &[u8]) {
    line.split_at(line.len() - line.trim_ascii_start().len())
}

/// An added line ends like the line that it replaces, or else like the one before it.
fn splice(lines: &[Line], edits: &[Edit], final_newline: bool) -> Vec<u8> {
    let end_near = |index: usize| {
        let before = lines.iter().take(index + 1).rev();
        before.map(|line| line.end).find(|end| !end.is_empty()).unwrap_or(b"\n")
    };
    let mut body = Vec::new();
    let mut last_end = 0;
    let mut push = |text: &[u8], like: usize| {
        let end = end_near(like);
        body.extend_from_slice(text);
        body.extend_from_slice(end);
        last_end = end.len();
    };
    let mut next = 0;
    for Edit { removed, added, .. } in edits {
        (next..removed.start).for_each(|index| push(lines[index].text, index));
        for (text, index) in added.iter().zip(removed.start..) {
            push(text, index.min(removed.end.saturating_sub(1)));
        }
        next = removed.end;
    }
    (next..lines.len()).for_each(|index| push(lines[index].text, index));
    if !final_newline {
        body.truncate(body.len() - last_end);
    }
    body
}
