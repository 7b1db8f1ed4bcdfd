//! Changes as a unified diff in git's format.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::Result;
use super::change::{Change, Content, Version};

const MAX_DIFF_BYTES: usize = 1 << 20;
const MAX_FILE_DIFF_BYTES: usize = 256 << 10;
const MAX_READ_BYTES: usize = 64 << 20;
/// Past this, diffs are still right but no longer the shortest.
const DIFF_TIME: Duration = Duration::from_secs(1);

/// Paths are relative to `cwd`. A binary file or a very long diff is only named, and a last line counts the
/// files that did not fit.
pub(super) fn render(
    cwd: &Path,
    changes: &[Change],
    mut content: impl FnMut(&Path, Content) -> Result<Vec<u8>>,
) -> Result<String> {
    let (mut diff, mut read, deadline) = (String::new(), 0, Instant::now() + DIFF_TIME);
    let mut files = changes.iter().filter(|change| change.contents().next().is_some());
    while diff.len() < MAX_DIFF_BYTES
        && read < MAX_READ_BYTES
        && let Some(change) = files.next()
    {
        let mut side = |version: Version| -> Result<Option<Side>> {
            let Some(hash) = version.content() else { return Ok(None) };
            let bytes = content(&change.path, hash)?;
            read += bytes.len();
            let mode = if let Version::File(mode, _) = version { 0o100000 | u32::from(mode) } else { LINK };
            Ok(Some(Side { mode, bytes }))
        };
        let path = change.path.strip_prefix(cwd).unwrap_or(&change.path);
        match (side(change.before)?, side(change.after)?) {
            (Some(old), Some(new)) if (old.mode == LINK) != (new.mode == LINK) => {
                diff += &file_diff(path, Some(&old), None, deadline);
                diff += &file_diff(path, None, Some(&new), deadline);
            }
            (old, new) => diff += &file_diff(path, old.as_ref(), new.as_ref(), deadline),
        }
    }
    let left = files.count();
    Ok(if left > 0 { format!("{diff}… and {left} more files\n") } else { diff })
}

const LINK: u32 = 0o120000;

struct Side {
    mode: u32,
    bytes: Vec<u8>,
}

fn file_diff(path: &Path, old: Option<&Side>, new: Option<&Side>, deadline: Instant) -> String {
    let (a, b) = (quoted("a", path), quoted("b", path));
    let mut diff = format!("diff --git {a} {b}\n");
    diff += &match (old, new) {
        (None, Some(new)) => format!("new file mode {:o}\n", new.mode),
        (Some(old), None) => format!("deleted file mode {:o}\n", old.mode),
        (Some(old), Some(new)) if old.mode != new.mode => {
            format!("old mode {:o}\nnew mode {:o}\n", old.mode, new.mode)
        }
        _ => String::new(),
    };
    let (a, b) = (old.map_or("/dev/null", |_| &a), new.map_or("/dev/null", |_| &b));
    let [old, new] = [old, new].map(|side| side.map_or(&[][..], |side| &side.bytes));
    if old == new {
        return diff;
    }
    if old.contains(&0) || new.contains(&0) {
        return format!("{diff}Binary files {a} and {b} differ\n");
    }
    let hunks = (old.len().abs_diff(new.len()) <= MAX_FILE_DIFF_BYTES).then(|| {
        let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
        threadkeep_diff::hunks(&old, &new, deadline)
    });
    match hunks.filter(|hunks| (1..=MAX_FILE_DIFF_BYTES).contains(&hunks.len())) {
        Some(hunks) => format!("{diff}--- {a}\n+++ {b}\n{hunks}"),
        None => format!("{diff}Files {a} and {b} differ\n"),
    }
}

/// As git writes a path: in quotes, with octal escapes, if it could be misread.
fn quoted(side: &str, path: &Path) -> String {
    let path = Path::new(side).join(path.strip_prefix("/").unwrap_or(path));
    let is_plain = |c: char| !c.is_control() && c != '"' && c != '\\';
    if let Some(plain) = path.to_str().filter(|text| text.chars().all(is_plain)) {
        return plain.to_owned();
    }
    let mut text = String::from('"');
    for &byte in path.as_os_str().as_bytes() {
        if byte.is_ascii() && is_plain(byte.into()) {
            text.push(byte.into());
        } else {
            write!(text, "\\{byte:03o}").ok();
        }
    }
    text + "\""
}
