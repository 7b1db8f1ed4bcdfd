//! Which files may differ from their blobs, by gitattributes(5). Every doubt is settled for "may".

use std::path::Path;

use super::Patterns;

/// These can change a file's bytes and keep its length.
const REWRITING: [&str; 3] = ["filter", "ident", "working-tree-encoding"];
/// These change a file's length whenever they change it.
const LINE_ENDS: [&str; 3] = ["text", "eol", "crlf"];

/// What one attributes file says of conversions. A line that turns one off again is passed over.
pub(crate) struct Attributes {
    pub converts_line_ends: bool,
    rewritten: Patterns,
}

impl Attributes {
    pub fn parse(dir: &Path, bytes: &[u8]) -> Self {
        let (mut converts_line_ends, mut rewritten) = (false, Vec::new());
        for line in String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').lines() {
            let mut words = line.split_whitespace();
            let Some(pattern) = words.next().filter(|pattern| !pattern.starts_with('#')) else { continue };
            for name in words.map(|word| word.split_once('=').map_or(word, |(name, _)| name)) {
                converts_line_ends |= LINE_ENDS.contains(&name);
                if REWRITING.contains(&name) {
                    // A macro may be used on any file, and a quoted pattern has escapes of its own.
                    let is_plain = !pattern.starts_with("[attr]") && !pattern.starts_with('"');
                    rewritten.push(if is_plain { pattern } else { "*" }.to_owned());
                }
            }
        }
        let rewritten = Patterns::parse(dir, rewritten.join("\n").as_bytes()).in_any_case();
        Self { converts_line_ends, rewritten }
    }

    /// Whether a filter or the like may stand between this file and its blob.
    pub fn may_rewrite(&self, path: &Path) -> bool {
        self.rewritten.verdict(path, false).is_some()
    }
}
