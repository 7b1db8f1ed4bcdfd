//! Three-way merge by lines, on bytes. Unlike git's, it lets edits to neighbouring lines through.

use std::ops::Range;
use std::time::{Duration, Instant};

use threadkeep_diff::DiffTag;

/// Past this the diff gets coarser, which can only turn a merge into a conflict.
const DIFF_TIME: Duration = Duration::from_secs(2);

/// Lines of the base, and what one side has in their place.
type Edit<'a> = (Range<usize>, &'a [&'a [u8]]);

/// Both sides' edits to `base`, or the first line, counted from 1 in `base`, that both touched.
pub(super) fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Result<Vec<u8>, usize> {
    let [base, ours, theirs] =
        [base, ours, theirs].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let mut all = [edits(&base, &ours), edits(&base, &theirs)].concat();
    all.sort_by_key(|(lines, _)| (lines.start, lines.end));
    all.dedup();

    let (mut merged, mut done): (Vec<u8>, Option<Range<usize>>) = (Vec::new(), None);
    for (lines, replacement) in all {
        let next = done.as_ref().map_or(0, |done| done.end);
        // Two insertions at one place have no order.
        if lines.start < next || done.as_ref() == Some(&lines) {
            return Err(lines.start + 1);
        }
        for line in base[next..lines.start].iter().chain(replacement) {
            // One side's last line has no line end, and the other side adds a line after it.
            if merged.last().is_some_and(|&byte| byte != b'\n') {
                return Err(lines.start + 1);
            }
            merged.extend_from_slice(line);
        }
        done = Some(lines);
    }
    merged.extend(base[done.map_or(0, |done| done.end)..].concat());
    Ok(merged)
}

fn edits<'a>(base: &[&'a [u8]], side: &'a [&'a [u8]]) -> Vec<Edit<'a>> {
    let mut edits: Vec<(Range<usize>, Range<usize>)> = Vec::new();
    let (mut old, mut new) = (0, 0);
    for op in threadkeep_diff::operations(base, side, Instant::now() + DIFF_TIME) {
        let (old_end, new_end) = (old + op.old_range().len(), new + op.new_range().len());
        match edits.last_mut() {
            _ if op.tag() == DiffTag::Equal => {}
            Some((lines, with)) if lines.end == old => {
                lines.end = old_end;
                with.end = new_end;
            }
            _ => edits.push((old..old_end, new..new_end)),
        }
        old = old_end;
        new = new_end;
    }
    edits.into_iter().map(|(lines, with)| (lines, &side[with])).collect()
}

#[cfg(test)]
mod tests {
    use super::merge;

    #[test]
    fn edits_merge_unless_they_touch_the_same_lines() {
        let check = |base: &str, ours: &str, theirs: &str, expected: Result<&str, usize>| {
            for (ours, theirs) in [(ours, theirs), (theirs, ours)] {
                let merged = merge(base.as_bytes(), ours.as_bytes(), theirs.as_bytes());
                assert_eq!(merged, expected.map(Vec::from), "{ours:?} and {theirs:?}");
            }
        };
        check("a\nb\n", "A\nb\n", "a\nB\n", Ok("A\nB\n"));
        check("a\r\nb\r\nc", "b\r\nc", "a\r\nb\r\nC", Ok("b\r\nC"));
        check("a\n", "A\n", "a\nb\n", Ok("A\nb\n"));
        check("a\nb\nc\n", "A\nb\nc\n", "A\nb\nC\n", Ok("A\nb\nC\n"));
        check("a\nb\n", "a\nx\n", "a\ny\n", Err(2));
        check("a\nb\n", "a\nx\nb\n", "a\ny\nb\n", Err(2));
        check("a\nb\nc\n", "c\n", "a\nx\nb\nc\n", Err(2));
        check("a\n", "A", "a\nb\n", Err(2));
    }
}
