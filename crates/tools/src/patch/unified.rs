//! Reads unified diffs, as `git diff` and `diff -u` write them. Models miscount, so a hunk ends where the
//! next one starts, whatever its header says.

use super::PatchError;
use super::hunk::{Hunk, PatchLine, Role};
use super::parse::{Action, Section, added_text, read_hunks};

const NO_FILE: &str = "/dev/null";
/// What git puts before a path: `a` and `b`, or with `diff.mnemonicPrefix` a sign for where that side is from.
const PREFIXES: [&str; 8] = ["a", "b", "c", "i", "o", "w", "1", "2"];
/// The lines above a file's hunks that change nothing by themselves.
const IGNORED_HEADERS: [&str; 9] = [
    "diff -",
    "index ",
    "Index: ",
    "======",
    "similarity index ",
    "dissimilarity index ",
    "new file mode 100644",
    "deleted file mode 100644",
    "deleted file mode 100755",
];
/// The lines that ask for more than a patch can do.
const REFUSED_HEADERS: [&str; 7] = [
    "old mode ",
    "new mode ",
    "new file mode ",
    "deleted file mode ",
    "copy from ",
    "Binary files ",
    "GIT binary",
];

/// What the lines above a file's hunks say.
#[derive(Default)]
struct Header {
    old_path: Option<String>,
    new_path: Option<String>,
    is_rename: bool,
    /// How many lines of the patch it takes.
    length: usize,
}

/// Whether these lines start with the header of a file.
pub(super) fn starts_file(lines: &[PatchLine]) -> bool {
    match lines {
        [(_, first), ..] if first.starts_with("diff --git ") || first.starts_with("Index: ") => true,
        [(_, first), rest @ ..] if first.starts_with("diff -") || first.starts_with("index ") => {
            starts_with_names(rest)
        }
        _ => starts_with_names(lines),
    }
}

fn starts_with_names(lines: &[PatchLine]) -> bool {
    matches!(lines, [(_, old), (_, new), (_, hunk), ..]
        if old.starts_with("--- ") && new.starts_with("+++ ") && hunk.starts_with("@@"))
}

/// Leaves out a diff's header that only repeats the `*** Update File` or `*** Add File` above it.
pub(super) fn skip_header<'a, 'b>(lines: &'b [PatchLine<'a>], path: &str) -> &'b [PatchLine<'a>] {
    match Header::read(lines) {
        Ok(Header { new_path: Some(named), is_rename: false, length, .. })
            if named.ends_with(path) || path.ends_with(&named) =>
        {
            &lines[length..]
        }
        _ => lines,
    }
}

pub(super) fn parse<'a>(mut lines: &[PatchLine<'a>]) -> Result<Vec<Section<'a>>, PatchError> {
    let mut sections = Vec::new();
    while let Some(&(number, _)) = lines.first() {
        let header = Header::read(lines)?;
        let rest = &lines[header.length..];
        let (content, rest) = rest.split_at(content_length(rest));
        sections.push(section(number, header, content)?);
        lines = rest;
    }
    Ok(sections)
}

/// A diff has no last line, so only its last hunk's numbers can show that it was cut short.
pub(super) fn check_complete(lines: &[PatchLine]) -> Result<(), PatchError> {
    let Some(header) = lines.iter().rposition(|(_, line)| line.starts_with("@@")) else { return Ok(()) };
    let content = &lines[header + 1..];
    let mut last = Hunk::default();
    last.read_header(lines[header].1);
    last.read_lines(&content[..content_length(content)])?;
    let Some(numbers) = last.numbers else { return Ok(()) };
    let count_without = |left_out: Role| last.lines.iter().filter(|(role, _)| *role != left_out).count();
    let missing_old = numbers.old_count.saturating_sub(count_without(Role::Added));
    let missing_new = numbers.new_count.saturating_sub(count_without(Role::Removed));
    // Where as many old lines as new ones are missing, they are context.
    if missing_old != missing_new || !last.has_changes() && missing_old > 0 {
        let problem = "this hunk has fewer lines than its header counts, so the diff may have been cut short. \
                       If it is whole, correct the numbers or write only `@@`";
        return Err(PatchError::syntax(lines[header].0, problem));
    }
    Ok(())
}

/// How many lines come before the next file's header.
fn content_length(lines: &[PatchLine]) -> usize {
    let mut hunk_start = 0;
    for (index, (_, line)) in lines.iter().enumerate() {
        if line.starts_with("@@") {
            hunk_start = index;
        } else if starts_file(&lines[index..]) && !ends_hunk(lines.get(hunk_start..index + 2)) {
            return index;
        }
    }
    lines.len()
}

/// Whether these lines are exactly one hunk. Replacing `-- a` with `++ b` looks like a header, but is counted.
fn ends_hunk(lines: Option<&[PatchLine]>) -> bool {
    let Some([(_, header), content @ ..]) = lines else { return false };
    let mut hunk = Hunk::default();
    if !header.starts_with("@@") || hunk.read_lines(content).is_err() {
        return false;
    }
    hunk.read_header(header);
    let new_count = hunk.lines.iter().filter(|(role, _)| *role != Role::Removed).count();
    hunk.numbers.is_some_and(|it| it.old_count == hunk.quoted().count() && it.new_count == new_count)
}

fn section<'a>(number: usize, header: Header, content: &[PatchLine<'a>]) -> Result<Section<'a>, PatchError> {
    let (Some(old), Some(new)) = (header.old_path, header.new_path) else {
        return Err(PatchError::syntax(
            number,
            "a diff names its file in the lines `--- PATH` and `+++ PATH`",
        ));
    };
    if old == NO_FILE {
        return Ok(Section { path: new, action: Action::Add(added_text(content)?) });
    }
    let hunks = read_hunks(content)?;
    if new == NO_FILE {
        return Ok(Section { path: old, action: Action::Delete { hunks: Some(hunks) } });
    }
    if header.is_rename {
        return Ok(Section { path: old, action: Action::Update { move_to: Some(new), hunks } });
    }
    let is_backup = old.strip_prefix(&new).is_some_and(|end| [".orig", ".bak", ".old", "~"].contains(&end));
    if old != new && !is_backup {
        let problem =
            "`---` and `+++` name different files. Name one, or add `rename from` and `rename to` lines";
        return Err(PatchError::syntax(number, problem));
    }
    if hunks.is_empty() {
        return Err(PatchError::syntax(number, "this file has no hunk"));
    }
    Ok(Section { path: new, action: Action::Update { move_to: None, hunks } })
}

impl Header {
    fn read(lines: &[PatchLine]) -> Result<Self, PatchError> {
        let mut header = Self::default();
        // An empty file that git adds or deletes is named only in the first line.
        let mut git_path: Option<String> = None;
        for (index, &(number, line)) in lines.iter().enumerate() {
            if let Some(old) = line.strip_prefix("--- ")
                && let Some(new) = lines.get(index + 1).and_then(|(_, next)| next.strip_prefix("+++ "))
            {
                if !header.is_rename {
                    header.set_paths(file_name(old), file_name(new), git_path);
                }
                header.length += 2;
                break;
            }
            if let Some(names) = line.strip_prefix("diff --git ") {
                if index > 0 {
                    break;
                }
                // Unless the file is renamed, the two names are equally long.
                let halves = names.split_at_checked(names.trim_end().len() / 2);
                git_path = halves.and_then(|(old, new)| shared_path(&file_name(old), &file_name(new)));
            } else if let Some(path) = line.strip_prefix("rename from ") {
                header.old_path = Some(file_name(path));
                header.is_rename = true;
            } else if let Some(path) = line.strip_prefix("rename to ") {
                header.new_path = Some(file_name(path));
            } else if IGNORED_HEADERS.iter().any(|start| line.starts_with(start)) {
                if line.starts_with("new file") {
                    header.old_path = Some(NO_FILE.to_owned());
                    header.new_path = git_path.clone();
                } else if line.starts_with("deleted file") {
                    header.old_path = git_path.clone();
                    header.new_path = Some(NO_FILE.to_owned());
                }
            } else if REFUSED_HEADERS.iter().any(|start| line.starts_with(start)) {
                let problem = "a patch cannot set modes, make links, copy files or hold binary data. \
                               Leave this out, and use a command for it";
                return Err(PatchError::syntax(number, problem));
            } else {
                break;
            }
            header.length += 1;
        }
        Ok(header)
    }

    /// Takes off git's prefixes, which are real folders unless both sides have theirs. Beside `/dev/null`, one
    /// other than `a/` and `b/` is known only by `git_path`, which is from the line `diff --git`.
    fn set_paths(&mut self, old: String, new: String, git_path: Option<String>) {
        let shared = shared_path(&old, &new).or(git_path);
        let without = |path: &str, usual: &str| {
            if path == NO_FILE {
                return Some(NO_FILE.to_owned());
            }
            let (prefix, rest) = split_prefix(path)?;
            (prefix == usual || shared.as_deref() == Some(rest)).then(|| rest.to_owned())
        };
        let (old, new) = without(&old, "a").zip(without(&new, "b")).unwrap_or((old, new));
        self.old_path = Some(old);
        self.new_path = Some(new);
    }
}

fn split_prefix(path: &str) -> Option<(&str, &str)> {
    path.split_once('/').filter(|(prefix, _)| PREFIXES.contains(prefix))
}

/// The path in two names that differ only in git's prefixes.
fn shared_path(old: &str, new: &str) -> Option<String> {
    let ((old_prefix, old), (new_prefix, new)) = (split_prefix(old)?, split_prefix(new)?);
    (old_prefix != new_prefix && old == new).then(|| new.to_owned())
}

/// A path without the time that `diff` puts after a tab, and without the quoting that git gives unusual names.
fn file_name(text: &str) -> String {
    let text = text.split('\t').next().unwrap_or_default().trim();
    let Some(quoted) = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) else {
        return text.to_owned();
    };
    let mut name = Vec::new();
    let mut rest = quoted.as_bytes();
    loop {
        let (byte, length) = match rest {
            [] => return String::from_utf8_lossy(&name).into_owned(),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') * 64 + (b - b'0') * 8 + (c - b'0'), 4)
            }
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', escaped, ..] => (*escaped, 2),
            [byte, ..] => (*byte, 1),
        };
        name.push(byte);
        rest = &rest[length..];
    }
}
