//! Indentation that a model got wrong: corrected where the quoted lines show how, and otherwise reported.

use std::collections::HashMap;

use super::hunk::{Hunk, Role};
use super::text::{Line, split_indent};

/// How to turn the indentation of a hunk's added lines into the file's.
pub(super) enum Reindent<'a> {
    /// The hunk indents as the file does.
    Unneeded,
    /// The quoted lines show what each indentation of the added lines stands for.
    AsQuoted(HashMap<&'a [u8], &'a [u8]>),
    /// One side has a tab wherever the other has `tab_width` spaces.
    Convert { tab_width: usize, to_tabs: bool },
}

impl<'a> Reindent<'a> {
    /// Compares a hunk with the lines that it matched. `None` if they leave its added lines in doubt.
    pub fn infer(hunk: &Hunk<'a>, matched: &[Line<'a>]) -> Option<Self> {
        let mut pairs = Vec::new();
        let mut is_misquoted = false;
        let quoted_lines = hunk.lines.iter().filter(|(role, _)| *role != Role::Added);
        for ((role, text), line) in quoted_lines.zip(matched) {
            let (quoted, rest) = split_indent(text.as_bytes());
            let (actual, _) = split_indent(line.text);
            // A context line that lacks its leading space has lost one of its indentation in its place.
            let lacks_prefix = *role == Role::Context && actual.strip_prefix(b" ") == Some(quoted);
            if !rest.is_empty() {
                pairs.push((quoted, actual));
                is_misquoted |= quoted != actual && !lacks_prefix;
            }
        }
        let added: Vec<&[u8]> =
            hunk.added().map(split_indent).filter(|(_, rest)| !rest.is_empty()).map(|it| it.0).collect();
        if added.is_empty() || pairs.iter().all(|(quoted, actual)| quoted == actual) {
            return Some(Self::Unneeded);
        }
        let known: HashMap<&[u8], &[u8]> = pairs.iter().copied().collect();
        let is_consistent = pairs.iter().all(|(quoted, actual)| known[quoted] == *actual);
        if is_consistent && added.iter().all(|indent| known.contains_key(indent)) {
            return Some(Self::AsQuoted(known));
        }
        if !is_misquoted {
            return Some(Self::Unneeded);
        }
        let explains = |tab_width: &usize| {
            pairs.iter().all(|(quoted, actual)| columns(quoted, *tab_width) == columns(actual, *tab_width))
        };
        let tab_width = (2..=8).find(explains)?;
        Some(Self::Convert { tab_width, to_tabs: pairs.iter().any(|(_, actual)| actual.contains(&b'\t')) })
    }

    pub fn apply(&self, line: &[u8]) -> Vec<u8> {
        let (indent, rest) = split_indent(line);
        let mut result = match self {
            _ if rest.is_empty() => indent.to_vec(),
            Self::Unneeded => indent.to_vec(),
            Self::AsQuoted(known) => known.get(indent).unwrap_or(&indent).to_vec(),
            Self::Convert { tab_width, to_tabs: false } => b" ".repeat(columns(indent, *tab_width)),
            Self::Convert { tab_width, to_tabs: true } => {
                let columns = columns(indent, *tab_width);
                [b"\t".repeat(columns / tab_width), b" ".repeat(columns % tab_width)].concat()
            }
        };
        result.extend(rest);
        result
    }
}

fn columns(indent: &[u8], tab_width: usize) -> usize {
    indent.iter().map(|&byte| if byte == b'\t' { tab_width } else { 1 }).sum()
}

/// A warning if a file that was indented one way has new lines indented the other way. That may be meant, as in a
/// multi-line string, so it is not corrected.
pub(super) fn mixing_warning(name: &str, before: &[u8], after: &[u8]) -> Option<String> {
    let count = |text: &[u8], indent: &[u8]| memchr::memmem::find_iter(text, indent).count();
    // A single space is how the lines of a block comment start.
    let (tabs, spaces) = (b"\n\t".as_slice(), b"\n  ".as_slice());
    for (usual, other, usual_name, other_name) in
        [(tabs, spaces, "tabs", "spaces"), (spaces, tabs, "spaces", "tabs")]
    {
        let was_uniform = count(before, usual) > 10 * count(before, other);
        if was_uniform && count(after, other) > count(before, other) {
            return Some(format!(
                "{name} is indented with {usual_name}, but new lines have {other_name}. Correct them unless you meant that."
            ));
        }
    }
    None
}
