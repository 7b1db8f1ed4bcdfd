//! Two versions of a file. A diff, a patch or an edit made from them gives the second or is refused, never a third.

use std::fs;

use similar::TextDiff;
use threadkeep_tools::patch::{PatchError, Plan, Replacement, plan, plan_replacement};

use crate::scratch::{self, POLICY};

pub fn run(input: &[u8]) {
    let [first, second] = super::texts(input);
    let [bytes, _] = super::parts(input);
    // Any bytes must survive an edit that misses or that quotes them badly.
    let _ = applied(bytes, || edit(&first, &second));

    // A file keeps its own line ends and mark, so a change cannot be about those.
    if first == second || [&first, &second].iter().any(|text| text.contains(['\r', '\u{feff}'])) {
        return;
    }
    let lines = TextDiff::from_lines(&first, &second);
    let hunks = lines.unified_diff().context_radius(input.len() % 4).to_string();
    let patch = |text: String| applied(first.as_bytes(), || plan(&text, scratch::folder(), &POLICY));
    assert_eq!(patch(format!("--- a/f\n+++ b/f\n{hunks}")).unwrap(), second, "{hunks}");

    let without_numbers = |line| if str::starts_with(line, "@@") { "@@\n" } else { line };
    let hunks: String = hunks.split_inclusive('\n').map(without_numbers).collect();
    if let Ok(result) = patch(format!("*** Begin Patch\n*** Update File: f\n{hunks}*** End Patch")) {
        assert_eq!(result, second, "{hunks}");
    }

    let same_start = first.bytes().zip(second.bytes()).take_while(|(a, b)| a == b).count();
    let start = first.floor_char_boundary(same_start.saturating_sub(input.len() % 7));
    if start < first.len()
        && let Ok(result) = applied(first.as_bytes(), || edit(&first[start..], &second[start..]))
    {
        assert_eq!(result, second);
    }
}

fn edit(old: &str, new: &str) -> Result<Plan, PatchError> {
    plan_replacement(&Replacement { path: "f", old, new, replace_all: false }, scratch::folder(), &POLICY)
}

fn applied(before: &[u8], plan: impl Fn() -> Result<Plan, PatchError>) -> Result<String, PatchError> {
    let path = scratch::write("f", before);
    plan()?.apply(&POLICY, &[], None)?;
    Ok(String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned())
}
