//! Reads a patch's text. A slip with only one possible meaning is forgiven; any other is an error.

use super::PatchError;

const MAX_BYTES: usize = 4 << 20;
const MAX_SECTIONS: usize = 1_000;

#[derive(Debug, PartialEq)]
pub(super) struct Section<'a> {
    pub path: &'a str,
    pub action: Action<'a>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action<'a> {
    Add(String),
    Delete,
    Update { move_to: Option<&'a str>, hunks: Vec<Hunk<'a>> },
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Hunk<'a> {
    /// The text of each `@@` header, outermost first.
    pub anchors: Vec<&'a str>,
    /// The first number of a header written as in a unified diff, `@@ -12,3 +12,4 @@`.
    pub line_number: Option<usize>,
    pub lines: Vec<(Role, &'a str)>,
    pub at_end: bool,
    /// Set by `\ No newline at end of file`. Otherwise the file stays as it is in this respect.
    pub final_newline: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Context,
    Removed,
    Added,
}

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

/// A line of the patch and its number.
type Line<'a> = (usize, &'a str);

pub(super) fn parse(text: &str) -> Result<Vec<Section<'_>>, PatchError> {
    if text.len() > MAX_BYTES {
        return Err(PatchError::TooLarge(format!("is over {} MiB", MAX_BYTES >> 20)));
    }
    let lines = body(text)?;
    let mut rest = lines.as_slice();
    let mut sections = Vec::new();
    while let Some((&(number, line), after)) = rest.split_first() {
        let inside =
            |(_, line): &&Line| matches!(marker(line), None | Some(Marker::MoveTo(_) | Marker::EndOfFile));
        let (content, next) = after.split_at(after.iter().take_while(inside).count());
        let (path, action) = match marker(line) {
            Some(Marker::Add(path)) => (path, Action::Add(added_text(content)?)),
            Some(Marker::Delete(path)) => (path, deletion(content)?),
            Some(Marker::Update(path)) => (path, update(number, content)?),
            // Models repeat the envelope, or give each file its own.
            found if matches!(found, Some(Marker::Begin | Marker::End)) || line.trim().is_empty() => {
                rest = after;
                continue;
            }
            _ => {
                let expected =
                    "expected `*** Add File: PATH`, `*** Update File: PATH` or `*** Delete File: PATH`";
                return Err(syntax(number, expected));
            }
        };
        if path.is_empty() {
            return Err(syntax(number, "the header names no file"));
        }
        if sections.len() == MAX_SECTIONS {
            return Err(PatchError::TooLarge(format!("has over {MAX_SECTIONS} sections")));
        }
        sections.push(Section { path, action });
        rest = next;
    }
    Ok(sections)
}

/// The lines inside the envelope, which may itself be in a code fence or a here-document.
fn body(text: &str) -> Result<Vec<Line<'_>>, PatchError> {
    let mut lines: Vec<Line> = (1..).zip(text.trim_start_matches('\u{feff}').split('\n')).collect();
    let is_wrapping = |line: &str| {
        let line = line.trim();
        line.is_empty()
            || line.starts_with("```")
            || line.trim_start_matches("apply_patch").trim_start().starts_with("<<")
            || line.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    };
    let first = lines.iter().position(|(_, line)| !is_wrapping(line)).unwrap_or(0);
    let last = lines.iter().rposition(|(_, line)| !is_wrapping(line)).unwrap_or(0);
    if marker(lines[first].1.trim()) != Some(Marker::Begin) {
        return Err(syntax(first + 1, "a patch starts with the line `*** Begin Patch`"));
    }
    // Without its last line a patch may have been cut short, and half a hunk can still match.
    if marker(lines[last].1.trim()) != Some(Marker::End) {
        return Err(syntax(last + 1, "a patch ends with the line `*** End Patch`"));
    }
    if lines[first].1.ends_with('\r') {
        for (_, line) in &mut lines {
            *line = line.strip_suffix('\r').unwrap_or(line);
        }
    }
    lines.truncate(last);
    Ok(lines.split_off(first + 1))
}

fn marker(line: &str) -> Option<Marker<'_>> {
    let line = line.strip_prefix("***")?.trim();
    let line = line.strip_suffix(" ***").unwrap_or(line);
    let (name, path) = line.split_once(':').map_or((line, ""), |(name, path)| (name, path.trim()));
    Some(match name.trim_end().to_ascii_lowercase().as_str() {
        "begin patch" => Marker::Begin,
        "end patch" => Marker::End,
        "add file" => Marker::Add(path),
        "delete file" => Marker::Delete(path),
        "update file" => Marker::Update(path),
        "move to" => Marker::MoveTo(path),
        "end of file" => Marker::EndOfFile,
        _ => return None,
    })
}

fn is_no_newline_note(line: &str) -> bool {
    line.starts_with("\\ No newline")
}

/// An empty line is content that lost its prefix, unless it only sets two parts of the patch apart.
fn without_trailing_gap<'a, 'b>(lines: &'b [Line<'a>]) -> &'b [Line<'a>] {
    &lines[..lines.iter().rposition(|(_, line)| !line.is_empty()).map_or(0, |last| last + 1)]
}

fn added_text(lines: &[Line]) -> Result<String, PatchError> {
    let lines = without_trailing_gap(lines);
    let mut text = String::new();
    for (index, &(number, line)) in lines.iter().enumerate() {
        let is_last = index + 1 == lines.len();
        if let Some(content) = line.strip_prefix('+').or(line.is_empty().then_some("")) {
            text.extend([content, "\n"]);
        } else if is_last && is_no_newline_note(line) {
            text.pop();
        } else if !(index == 0 && line.starts_with("@@")
            || is_last && marker(line) == Some(Marker::EndOfFile))
        {
            return Err(syntax(number, "every line of an added file starts with `+`"));
        }
    }
    Ok(text)
}

fn deletion<'a>(lines: &[Line]) -> Result<Action<'a>, PatchError> {
    match lines.iter().find(|(_, line)| !line.trim().is_empty()) {
        Some(&(number, _)) => Err(syntax(
            number,
            "`*** Delete File` removes the whole file and takes no lines; to remove lines use `*** Update File`",
        )),
        None => Ok(Action::Delete),
    }
}

fn update<'a>(header: usize, lines: &[Line<'a>]) -> Result<Action<'a>, PatchError> {
    let mut move_to = None;
    let mut hunks = Vec::new();
    let mut hunk = Hunk::default();
    let starts_part = |line: &str| line.starts_with("@@") || marker(line).is_some();
    for part in lines.chunk_by(|(_, before), (_, line)| !starts_part(before) && !starts_part(line)) {
        let (number, line) = part[0];
        if !starts_part(line) {
            read_lines(without_trailing_gap(part), &mut hunk)?;
            continue;
        }
        hunk.at_end |= marker(line) == Some(Marker::EndOfFile) && !hunk.lines.is_empty();
        if !hunk.lines.is_empty() {
            hunks.push(std::mem::take(&mut hunk));
        }
        match marker(line) {
            Some(Marker::MoveTo(path)) if path.is_empty() || move_to.is_some() => {
                return Err(syntax(number, "`*** Move to: PATH` names one new path for the file"));
            }
            Some(Marker::MoveTo(path)) => move_to = Some(path),
            Some(_) => {}
            None => read_header(line, &mut hunk),
        }
    }
    if !hunk.lines.is_empty() {
        hunks.push(hunk);
    }
    if hunks.is_empty() && move_to.is_none() {
        return Err(syntax(header, "`*** Update File` needs a hunk or `*** Move to: PATH`"));
    }
    Ok(Action::Update { move_to, hunks })
}

fn read_header<'a>(line: &'a str, hunk: &mut Hunk<'a>) {
    let mut anchor = line[2..].trim();
    if let Some((ranges, after)) = anchor.split_once("@@")
        && let Some(old_range) = ranges.strip_prefix('-')
        && let Some(Ok(number)) = old_range.split([',', ' ']).next().map(str::parse)
    {
        hunk.line_number = Some(number);
        anchor = after;
    }
    let anchor = anchor.trim_end_matches("@@").trim();
    if !matches!(anchor, "" | "...") {
        hunk.anchors.push(anchor);
    }
}

fn read_lines<'a>(lines: &[Line<'a>], hunk: &mut Hunk<'a>) -> Result<(), PatchError> {
    for &(number, line) in lines {
        // The file decides how its lines end.
        let line = line.strip_suffix('\r').unwrap_or(line);
        let role = match line.bytes().next() {
            None | Some(b' ') => Role::Context,
            Some(b'-') => Role::Removed,
            Some(b'+') => Role::Added,
            _ if is_no_newline_note(line) => {
                hunk.final_newline = hunk.lines.last().map(|&(role, _)| role == Role::Removed);
                hunk.at_end = true;
                continue;
            }
            _ => return Err(syntax(number, "a line of a hunk starts with a space (context), `-` or `+`")),
        };
        hunk.lines.push((role, line.get(1..).unwrap_or_default()));
    }
    Ok(())
}

fn syntax(line: usize, problem: &'static str) -> PatchError {
    PatchError::Syntax { line, problem }
}
