//! Reads a patch's text. A slip with only one possible meaning is forgiven; any other is an error.

use super::hunk::{Hunk, PatchLine, is_no_newline_note, without_trailing_gap};
use super::{MAX_PATCH_BYTES, PatchError, unified};

const MAX_SECTIONS: usize = 1_000;

/// The part of a patch that concerns one file.
#[derive(Debug, PartialEq)]
pub(super) struct Section<'a> {
    pub path: String,
    pub action: Action<'a>,
}

/// What a section does to its file.
#[derive(Debug, PartialEq)]
pub(super) enum Action<'a> {
    Add(String),
    /// A unified diff quotes the file that it deletes, in hunks that must leave nothing of it.
    Delete {
        hunks: Option<Vec<Hunk<'a>>>,
    },
    Update {
        move_to: Option<String>,
        hunks: Vec<Hunk<'a>>,
    },
}

/// A line that starts with `***`.
#[derive(Clone, Copy, PartialEq)]
enum Marker<'a> {
    Begin,
    End,
    Add(&'a str),
    Delete(&'a str),
    Update(&'a str),
    MoveTo(&'a str),
    EndOfFile,
}

pub(super) fn parse(text: &str) -> Result<Vec<Section<'_>>, PatchError> {
    if text.len() > MAX_PATCH_BYTES {
        return Err(PatchError::TooLarge(format!("is over {} MiB", MAX_PATCH_BYTES >> 20)));
    }
    let mut lines = unwrapped_lines(text);
    remove_padding(&mut lines);
    let has_markers = lines.iter().any(|(_, line)| marker(line).is_some());
    let sections = if unified::starts_file(&lines) && !has_markers {
        unified::check_complete(&lines)?;
        unified::parse(&lines)?
    } else {
        check_envelope(&lines)?;
        read_sections(&lines)?
    };
    if sections.len() > MAX_SECTIONS {
        return Err(PatchError::TooLarge(format!("has over {MAX_SECTIONS} sections")));
    }
    Ok(sections)
}

/// Whether a text starts as a patch does, in either format.
pub(super) fn starts_like_patch(text: &str) -> bool {
    let lines: Vec<PatchLine> =
        (1..).zip(text.lines().map(str::trim)).skip_while(|(_, line)| is_fence(line)).take(3).collect();
    lines.first().is_some_and(|(_, line)| marker(line).is_some()) || unified::starts_file(&lines)
}

fn is_fence(line: &str) -> bool {
    line.trim_end().is_empty() || line.starts_with("```")
}

/// The patch's lines, without a code fence or a here-document around them.
fn unwrapped_lines(text: &str) -> Vec<PatchLine<'_>> {
    let mut lines: Vec<PatchLine> = (1..).zip(text.trim_start_matches('\u{feff}').split('\n')).collect();
    let is_wrapping = |line: &str| {
        is_fence(line)
            || line.trim_start_matches("apply_patch").trim_start().starts_with("<<")
            || line.trim_end().bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    };
    let opening = lines.iter().take_while(|(_, line)| is_wrapping(line.trim())).count();
    lines.drain(..opening);
    // The last lines of a unified diff may be context, which is blank or looks like wrapping after its space.
    let is_unified = unified::starts_file(&lines);
    while let Some(&(_, line)) = lines.last() {
        if is_unified && line.starts_with(' ') || !is_wrapping(line.trim()) {
            break;
        }
        lines.pop();
    }
    if lines.first().is_some_and(|(_, line)| line.ends_with('\r')) {
        for (_, line) in &mut lines {
            *line = line.strip_suffix('\r').unwrap_or(line);
        }
    }
    lines
}

/// Takes off the indentation of a whole patch, or of its markers.
fn remove_padding(lines: &mut [PatchLine]) {
    let Some(&(_, first)) = lines.first() else { return };
    let indent = &first[..first.len() - first.trim_start().len()];
    if lines.iter().all(|(_, line)| line.starts_with(indent) || line.trim().is_empty()) {
        for (_, line) in lines.iter_mut() {
            *line = line.strip_prefix(indent).unwrap_or_default();
        }
    }
    if unified::starts_file(lines) {
        return;
    }
    // Inside a hunk an indented marker is context, unless the patch indents its first header too.
    let names_file =
        |line: &str| !matches!(marker(line.trim_start()), None | Some(Marker::Begin | Marker::End));
    let pads_headers =
        lines.iter().find(|(_, line)| names_file(line)).is_some_and(|(_, line)| !line.starts_with('*'));
    let last = lines.len() - 1;
    for (index, (_, line)) in lines.iter_mut().enumerate() {
        if (pads_headers || index == 0 || index == last) && marker(line.trim_start()).is_some() {
            *line = line.trim_start();
        }
    }
}

fn check_envelope(lines: &[PatchLine]) -> Result<(), PatchError> {
    let (first_number, first) = lines.first().copied().unwrap_or((1, ""));
    if marker(first).is_none() && !unified::starts_file(lines) {
        return Err(PatchError::syntax(first_number, "a patch starts with the line `*** Begin Patch`"));
    }
    // Without its last line a patch may have been cut short, and half a hunk can still match.
    match lines.last() {
        Some(&(number, last)) if marker(last) != Some(Marker::End) => {
            Err(PatchError::syntax(number, "a patch ends with the line `*** End Patch`"))
        }
        _ => Ok(()),
    }
}

fn read_sections<'a>(mut lines: &[PatchLine<'a>]) -> Result<Vec<Section<'a>>, PatchError> {
    let mut sections = Vec::new();
    while let Some((&(number, line), after)) = lines.split_first() {
        // Models repeat the envelope, or give each file its own.
        if matches!(marker(line), Some(Marker::Begin | Marker::End)) || line.trim().is_empty() {
            lines = after;
            continue;
        }
        let is_content = |(_, line): &&PatchLine| {
            matches!(marker(line), None | Some(Marker::MoveTo(_) | Marker::EndOfFile))
        };
        let (content, rest) = after.split_at(after.iter().take_while(is_content).count());
        let has_move = content.iter().any(|(_, line)| matches!(marker(line), Some(Marker::MoveTo(_))));
        let (path, action) = match marker(line) {
            Some(Marker::Add(path)) => (path, Action::Add(added_text(unified::skip_header(content, path))?)),
            Some(Marker::Delete(path)) => (path, deletion(content)?),
            Some(Marker::Update(path)) => (path, update(number, unified::skip_header(content, path))?),
            None if unified::starts_file(lines) && !has_move => {
                sections.extend(unified::parse(&lines[..=content.len()])?);
                lines = rest;
                continue;
            }
            _ => {
                let problem =
                    "expected `*** Add File: PATH`, `*** Update File: PATH` or `*** Delete File: PATH`";
                return Err(PatchError::syntax(number, problem));
            }
        };
        if path.is_empty() {
            return Err(PatchError::syntax(number, "the header names no file"));
        }
        sections.push(Section { path: path.to_owned(), action });
        lines = rest;
    }
    Ok(sections)
}

fn marker(line: &str) -> Option<Marker<'_>> {
    let line = line.strip_prefix("***")?.trim();
    let line = line.strip_suffix("***").unwrap_or(line);
    let (name, path) = line.split_once(':').unwrap_or((line, ""));
    let path = path.trim();
    let unquoted = |quote: char| path.strip_prefix(quote)?.strip_suffix(quote);
    let path = ['"', '\'', '`'].into_iter().find_map(unquoted).unwrap_or(path);
    match name.trim_end().to_ascii_lowercase().as_str() {
        "begin patch" => Some(Marker::Begin),
        "end patch" | "end of patch" => Some(Marker::End),
        "add file" => Some(Marker::Add(path)),
        "delete file" => Some(Marker::Delete(path)),
        "update file" => Some(Marker::Update(path)),
        "move to" => Some(Marker::MoveTo(path)),
        "end of file" => Some(Marker::EndOfFile),
        _ => None,
    }
}

/// The content of a new file, from its `+` lines.
pub(super) fn added_text(lines: &[PatchLine]) -> Result<String, PatchError> {
    let mut lines = without_trailing_gap(lines);
    if let [(_, first), rest @ ..] = lines
        && first.starts_with("@@")
    {
        lines = rest;
    }
    let mut final_newline = true;
    if let [rest @ .., (_, last)] = lines
        && (is_no_newline_note(last) || marker(last) == Some(Marker::EndOfFile))
    {
        final_newline = !is_no_newline_note(last);
        lines = rest;
    }
    let mut text = String::new();
    for &(number, line) in lines {
        if !line.is_empty() && !line.starts_with('+') {
            return Err(PatchError::syntax(number, "every line of an added file starts with `+`"));
        }
        text.push_str(line.get(1..).unwrap_or_default());
        text.push('\n');
    }
    if !final_newline {
        text.pop();
    }
    Ok(text)
}

fn deletion<'a>(lines: &[PatchLine]) -> Result<Action<'a>, PatchError> {
    match lines.iter().find(|(_, line)| !line.trim().is_empty()) {
        Some(&(number, _)) => Err(PatchError::syntax(
            number,
            "`*** Delete File` removes the whole file and takes no lines; to remove lines use `*** Update File`",
        )),
        None => Ok(Action::Delete { hunks: None }),
    }
}

fn update<'a>(header_number: usize, lines: &[PatchLine<'a>]) -> Result<Action<'a>, PatchError> {
    let mut move_to = None;
    for &(number, line) in lines {
        if let Some(Marker::MoveTo(path)) = marker(line) {
            if path.is_empty() || move_to.is_some() {
                return Err(PatchError::syntax(
                    number,
                    "`*** Move to: PATH` names one new path for the file",
                ));
            }
            move_to = Some(path.to_owned());
        }
    }
    let hunks = read_hunks(lines)?;
    if hunks.is_empty() && move_to.is_none() {
        return Err(PatchError::syntax(
            header_number,
            "`*** Update File` needs a hunk or `*** Move to: PATH`",
        ));
    }
    Ok(Action::Update { move_to, hunks })
}

pub(super) fn read_hunks<'a>(lines: &[PatchLine<'a>]) -> Result<Vec<Hunk<'a>>, PatchError> {
    let mut hunks = Vec::new();
    let mut hunk = Hunk::default();
    let is_divider = |line: &str| line.starts_with("@@") || marker(line).is_some();
    for part in lines.chunk_by(|(_, before), (_, line)| !is_divider(before) && !is_divider(line)) {
        let (_, line) = part[0];
        if !is_divider(line) {
            hunk.read_lines(part)?;
            continue;
        }
        if !hunk.lines.is_empty() {
            hunk.at_end |= marker(line) == Some(Marker::EndOfFile);
            hunks.push(std::mem::take(&mut hunk));
        }
        if line.starts_with("@@") {
            hunk.read_header(line);
        }
    }
    if !hunk.lines.is_empty() {
        hunks.push(hunk);
    }
    Ok(hunks)
}
