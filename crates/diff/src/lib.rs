//! Differences between two texts, by lines. Past its deadline a diff is still right, but no longer the shortest.

use std::time::Instant;

use similar::algorithms::{Capture, Compact, Replace, myers};
use similar::udiff::UnifiedHunkHeader;
pub use similar::{DiffOp, DiffTag};

const CONTEXT_LINES: usize = 3;

/// The runs of kept, removed and added lines that turn `old` into `new`.
pub fn operations(old: &[&[u8]], new: &[&[u8]], deadline: Instant) -> Vec<DiffOp> {
    // The library's `TextDiff` picks its algorithm at run time, which links all six: 700 kB of code.
    let mut found = Compact::new(Replace::new(Capture::new()), old, new);
    let Ok(()) = myers::diff_deadline(&mut found, old, 0..old.len(), new, 0..new.len(), Some(deadline));
    found.into_inner().into_inner().into_ops()
}

/// The hunks of a unified diff, with no file names. As in git, only `\n` ends a line.
pub fn hunks(old: &str, new: &str, deadline: Instant) -> String {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let [old_bytes, new_bytes] =
        [&old, &new].map(|lines| lines.iter().map(|line| line.as_bytes()).collect::<Vec<_>>());
    let mut text = String::new();
    for hunk in similar::group_diff_ops(operations(&old_bytes, &new_bytes, deadline), CONTEXT_LINES) {
        text += &format!("{}\n", UnifiedHunkHeader::new(&hunk));
        for operation in hunk {
            if operation.tag() == DiffTag::Equal {
                push_lines(&mut text, ' ', &old[operation.old_range()]);
            } else {
                push_lines(&mut text, '-', &old[operation.old_range()]);
                push_lines(&mut text, '+', &new[operation.new_range()]);
            }
        }
    }
    text
}

fn push_lines(text: &mut String, mark: char, lines: &[&str]) {
    for line in lines {
        text.push(mark);
        text.push_str(line);
        if !line.ends_with('\n') {
            text.push_str("\n\\ No newline at end of file\n");
        }
    }
}
