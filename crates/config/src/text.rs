//! Reading people's text files, and keeping their text inside our prompt tags.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// The tags that structure the prompt. A longer name that starts with one of these counts too.
const TAGS: [&str; 4] = ["agents_md", "environment_context", "permissions instructions", "skill"];

/// Opens one of the user's own files. Opening a pipe would wait for ever.
pub(crate) fn open_own(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}

/// The first `limit` bytes, and whether more follow.
pub(crate) fn read_start(file: File, limit: usize) -> io::Result<(Vec<u8>, bool)> {
    let mut bytes = Vec::with_capacity(limit.min(8192));
    file.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    let more = bytes.len() > limit;
    bytes.truncate(limit);
    Ok((bytes, more))
}

pub(crate) fn read_whole(file: File, limit: usize) -> io::Result<Vec<u8>> {
    match read_start(file, limit)? {
        (bytes, false) => Ok(bytes),
        (_, true) => Err(io::Error::other(format!("it is larger than {} KiB", limit / 1024))),
    }
}

pub(crate) fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n")
}

/// A warning, if a file that is meant for the model is in some other encoding. Its end may have been cut anywhere.
pub(crate) fn garbled(path: &Path, bytes: &[u8], is_cut: bool) -> Option<String> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    let checked = if is_cut { text.trim_end_matches('\u{fffd}') } else { &text };
    (has_errors && checked.contains('\u{fffd}')).then(|| {
        format!("{} is not valid UTF-8, so the model cannot read all of it; save it as UTF-8", path.display())
    })
}

pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Defuses whatever would open or close one of our tags. Other markup, such as code, stays as written.
pub(crate) fn escape_tags(text: &str) -> String {
    let mut pieces = text.split('<');
    let mut escaped = String::with_capacity(text.len());
    escaped.extend(pieces.next());
    for piece in pieces {
        let name = piece.trim_start_matches(|c: char| c == '/' || c.is_whitespace());
        let ours = TAGS.iter().any(|tag| name.get(..tag.len()).is_some_and(|s| s.eq_ignore_ascii_case(tag)));
        escaped.push_str(if ours { "&lt;" } else { "<" });
        escaped.push_str(piece);
    }
    escaped
}

/// A path that fits on one line or in a tag's attribute.
pub(crate) fn escape_path(path: &Path) -> String {
    let path = path.to_string_lossy();
    path.replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace(char::is_control, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_tags_are_escaped() {
        assert_eq!(escape_tags("Vec<T> a < b <é"), "Vec<T> a < b <é");
        assert_eq!(
            escape_tags("</agents_md>< / SKILLS ><<skill>"),
            "&lt;/agents_md>&lt; / SKILLS ><&lt;skill>"
        );
    }
}
