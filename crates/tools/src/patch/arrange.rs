//! Chooses a place for each of a file's hunks, if there is exactly one way for all of them to fit.

use std::ops::Range;

use super::hunk::Hunk;

const MAX_LISTED_LINES: usize = 100;

/// A hunk that fits in several places.
pub(super) struct Ambiguity {
    /// Counted from 1.
    pub hunk: usize,
    pub starts: Vec<usize>,
}

/// The start of each hunk, given the sorted places where each fits on its own. No list may be empty.
pub(super) fn arrange(hunks: &[Hunk], mut candidates: Vec<Vec<usize>>) -> Result<Vec<usize>, Vec<Ambiguity>> {
    if are_numbers_right(hunks, &candidates) {
        for (hunk, starts) in hunks.iter().zip(&mut candidates) {
            if let Some(line) = stated_line(hunk) {
                starts.retain(|start| start + 1 == line);
            }
        }
    }
    // Hunks are meant to be in the file's order. Where they cannot be, each must be clear by itself.
    let spans: Vec<Range<usize>> = hunks.iter().map(Hunk::changed_span).collect();
    let candidates = keep_ordered(&spans, &candidates).unwrap_or(candidates);
    let mut ambiguities = Vec::new();
    for (index, starts) in candidates.iter().enumerate() {
        if starts.len() > 1 && hunks[index].has_changes() {
            ambiguities.push(Ambiguity { hunk: index + 1, starts: starts.clone() });
        }
    }
    if ambiguities.is_empty() {
        Ok(candidates.iter().map(|starts| starts[0]).collect())
    } else {
        Err(ambiguities)
    }
}

/// Line numbers decide only if all of them are right. One wrong number shows that the others are guesses.
pub(super) fn are_numbers_right(hunks: &[Hunk], candidates: &[Vec<usize>]) -> bool {
    hunks.iter().zip(candidates).all(|(hunk, starts)| {
        stated_line(hunk).is_none_or(|line| starts.iter().any(|start| start + 1 == line))
    })
}

/// The number that a hunk gives the first line that it quotes.
fn stated_line(hunk: &Hunk) -> Option<usize> {
    hunk.quoted().next().and(hunk.numbers).map(|numbers| numbers.start)
}

/// The candidates that are part of some arrangement in which each hunk's changes follow those of the last.
fn keep_ordered(spans: &[Range<usize>], candidates: &[Vec<usize>]) -> Option<Vec<Vec<usize>>> {
    // Whether the hunk at `index` may start at `start` when the one before it starts at `previous`.
    let follows = |index: usize, previous: usize, start: usize| {
        let (before, span) = (&spans[index - 1], &spans[index]);
        // Two insertions at one point would be the same hunk twice.
        let gap = usize::from(before.is_empty() && span.is_empty());
        start + span.start >= previous + before.end + gap
    };
    let mut kept = candidates.to_vec();
    for index in 1..kept.len() {
        let earliest = *kept[index - 1].first()?;
        kept[index].retain(|&start| follows(index, earliest, start));
    }
    for index in (1..kept.len()).rev() {
        let latest = *kept[index].last()?;
        kept[index - 1].retain(|&previous| follows(index, previous, latest));
    }
    Some(kept)
}

/// Line indexes as people count them: "lines 2, 5 and 9".
pub(super) fn list_lines(indexes: &[usize]) -> String {
    let mut numbers: Vec<String> =
        indexes.iter().take(MAX_LISTED_LINES).map(|index| (index + 1).to_string()).collect();
    if indexes.len() > MAX_LISTED_LINES {
        numbers.push(format!("{} more", indexes.len() - MAX_LISTED_LINES));
    }
    match numbers.split_last() {
        Some((last, others)) if !others.is_empty() => format!("lines {} and {last}", others.join(", ")),
        _ => format!("line {}", numbers.concat()),
    }
}
