//! A patch or an edit that is made from two versions of a file gives the second or is refused, never a third.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use similar::TextDiff;

use super::properties::config;
use super::replacements::replaced;
use super::*;

/// Few and alike, so that most hunks fit in several places, exactly or nearly.
const LINES: &[&str] =
    &["def a():", "def b():", "\tx", "\tx", "\t\tx", "\ty", "\ty ", "", "}", "-- a", "++ b"];

/// Two versions of a file, as a model reads them, and how the file really ends its lines.
#[derive(Debug)]
struct Versions {
    first: String,
    second: String,
    line_end: &'static str,
}

fn versions() -> impl Strategy<Value = Versions> {
    let lines = vec((select(LINES), 0..12usize), 0..25);
    (lines, select(&["\n", "\r\n"][..]), any::<[bool; 2]>()).prop_map(
        |(lines, line_end, has_final_newline)| {
            // A line whose number is 0 is only in the second version, and one with 1 only in the first.
            let [first, second] = [0, 1].map(|version| {
                let kept = lines.iter().filter(|(_, number)| *number != version);
                let text: String = kept.map(|(line, _)| format!("{line}\n")).collect();
                let text = format!("start\n{text}");
                if has_final_newline[version] { text } else { format!("{text}end") }
            });
            Versions { first, second, line_end }
        },
    )
}

impl Versions {
    fn on_disk(&self, text: &str) -> String {
        text.replace('\n', self.line_end)
    }

    /// Returns whether the change was made.
    fn judge(&self, change: impl Fn(&[u8]) -> Result<Vec<u8>, PatchError>) -> Result<bool, TestCaseError> {
        let Ok(result) = change(self.on_disk(&self.first).as_bytes()) else { return Ok(false) };
        prop_assert_eq!(String::from_utf8_lossy(&result), self.on_disk(&self.second));
        Ok(true)
    }

    fn diff(&self, context: usize) -> String {
        TextDiff::from_lines(&self.first, &self.second).unified_diff().context_radius(context).to_string()
    }

    /// The text that differs, with `margin` bytes on each side.
    fn strings(&self, margin: usize) -> (&str, &str) {
        let (first, second) = (self.first.as_bytes(), self.second.as_bytes());
        let start = first.iter().zip(second).take_while(|(a, b)| a == b).count();
        let end =
            first[start..].iter().rev().zip(second[start..].iter().rev()).take_while(|(a, b)| a == b).count();
        let (start, end) = (start.saturating_sub(margin), end.saturating_sub(margin));
        (&self.first[start..first.len() - end], &self.second[start..second.len() - end])
    }
}

fn without_numbers(diff: &str) -> String {
    diff.lines()
        .map(|line| if line.starts_with("@@") { "@@\n".to_owned() } else { format!("{line}\n") })
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: config().cases.max(2000), ..config() })]

    #[test]
    fn a_patch_gives_the_second_version_or_is_refused(versions in versions(), context in 0..4usize) {
        let hunks = without_numbers(&versions.diff(context));
        versions.judge(|before| edited(before, &hunks))?;
    }

    #[test]
    fn a_patch_that_quotes_the_whole_file_or_has_line_numbers_applies(versions in versions(), context in 0..4usize) {
        if versions.first == versions.second {
            return Ok(());
        }
        let whole = without_numbers(&versions.diff(100));
        prop_assert!(versions.judge(|before| edited(before, &whole))?);
        let diff = format!("--- a/f\n+++ b/f\n{}", versions.diff(context));
        let apply = |before: &[u8]| match &parse::parse(&diff)?[..] {
            [parse::Section { action: parse::Action::Update { hunks, .. }, .. }] => {
                rewrite::patched("f", before, hunks, &Budget::default())
            }
            other => panic!("{other:?}"),
        };
        prop_assert!(versions.judge(apply)?, "{:?}", apply(versions.first.as_bytes()));
    }

    #[test]
    fn spaces_for_tabs_give_the_second_version_or_a_refusal_or_a_warning(versions in versions(), context in 1..4usize) {
        let hunks = without_numbers(&versions.diff(context)).replace('\t', "    ");
        versions.judge(|before| {
            let after = edited(before, &hunks)?;
            // Only a file that shows no way of indenting takes the spaces as they are.
            let shows_none = |text: &[u8]| !text.contains(&b'\t');
            let is_excused = indent::mixing_warning("f", before, &after).is_some() || shows_none(before);
            if is_excused { Err(PatchError::NoChange) } else { Ok(after) }
        })?;
    }

    #[test]
    fn an_edit_gives_the_second_version_or_is_refused(versions in versions(), margin in 0..30usize) {
        let (old, new) = versions.strings(margin);
        let is_made = versions.judge(|before| replaced(before, old, new, false))?;
        let places = (0..versions.first.len()).filter(|&start| versions.first[start..].starts_with(old)).count();
        prop_assert_eq!(is_made, places == 1);
    }
}
