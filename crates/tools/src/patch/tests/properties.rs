//! Seeded properties. `PROPTEST_CASES` raises the number of cases.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::{World, edited, tree};
use crate::patch::hunk::{Hunk, Role};
use crate::patch::parse::{Action, Section, parse};
use crate::patch::{PatchError, ScriptKind, classify_script};

/// Text that looks like the format's own syntax, or is hard on byte offsets.
const PIECES: &[&str] = &[
    "",
    " ",
    "\t",
    "x",
    "é",
    "🦀",
    "+",
    "-",
    "@@",
    "@@ -1,2 +1 @@",
    "***",
    "*** End Patch",
    "*** End of File",
    "*** Move to: b",
    "*** Delete File: a",
    "\\ No newline at end of file",
    "'",
    "<<",
    "EOF",
];

fn line() -> impl Strategy<Value = String> {
    vec(select(PIECES), 0..3).prop_map(|pieces| pieces.concat())
}

fn hunk_lines() -> impl Strategy<Value = Vec<(Role, String)>> {
    vec((select(&[Role::Context, Role::Context, Role::Removed, Role::Added][..]), line()), 1..30)
}

fn render((role, text): &(Role, String)) -> String {
    let prefix = match role {
        Role::Context => ' ',
        Role::Removed => '-',
        Role::Added => '+',
    };
    format!("{prefix}{text}\n")
}

pub fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_parser_returns_what_was_written(
        added in vec(line(), 0..4),
        hunks in vec((vec("[a-z]{1,3}", 0..3), hunk_lines(), any::<bool>()), 1..4),
        crlf: bool,
    ) {
        let mut text = "*** Begin Patch\n*** Add File: a b\n".to_owned();
        text.extend(added.iter().map(|line| format!("+{line}\n")));
        text += "*** Update File: c\n*** Move to: d\n";
        for (headers, lines, at_end) in &hunks {
            text += "@@\n";
            text.extend(headers.iter().map(|header| format!("@@ {header}\n")));
            text.extend(lines.iter().map(render));
            text += if *at_end { "*** End of File\n" } else { "" };
        }
        text += "*** Delete File: e\n*** End Patch\n";
        let text = text.replace('\n', if crlf { "\r\n" } else { "\n" });

        let hunks = hunks.iter().map(|(headers, lines, at_end)| Hunk {
            headers: headers.iter().map(String::as_str).collect(),
            lines: lines.iter().map(|(role, text)| (*role, text.as_str())).collect(),
            at_end: *at_end,
            ..Hunk::default()
        });
        prop_assert_eq!(parse(&text)?, [
            Section { path: "a b".into(), action: Action::Add(added.iter().map(|line| format!("{line}\n")).collect()) },
            Section { path: "c".into(), action: Action::Update { move_to: Some("d".into()), hunks: hunks.collect() } },
            Section { path: "e".into(), action: Action::Delete { hunks: None } },
        ]);
    }

    #[test]
    fn a_diff_of_two_files_turns_one_into_the_other(
        lines in hunk_lines(),
        end in select(&["\n", "\r\n"][..]),
        final_newline: bool,
        encoding in 0..4,
    ) {
        let mut lines: Vec<_> = lines.into_iter().zip(0..).map(|((role, text), n)| (role, format!("{text}{n}"))).collect();
        lines.splice(0..0, ["first", "second"].map(|text| (Role::Context, text.to_owned())));
        let file = |without: Role| {
            let kept: Vec<_> = lines.iter().filter(|(role, _)| *role != without).map(|(_, text)| &**text).collect();
            let text = kept.join(end) + if final_newline { end } else { "" };
            let marked = format!("\u{feff}{text}");
            match encoding {
                0 => text.into_bytes(),
                1 => marked.into_bytes(),
                2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            }
        };
        // One hunk for each run of changes, with the line before it as context.
        let hunks = lines.chunk_by(|_, (role, _)| *role != Role::Context).filter(|hunk| hunk.len() > 1);
        let hunks: String = hunks.flat_map(|hunk| ["@@\n".to_owned()].into_iter().chain(hunk.iter().map(render))).collect();
        prop_assert_eq!(edited(&file(Role::Added), &format!("@@\n first\n{hunks}"))?, file(Role::Removed));
    }

    #[test]
    fn every_byte_outside_the_change_is_kept(before in vec(any::<u8>(), 0..200), after in vec(any::<u8>(), 0..200)) {
        let file = |line: &[u8]| [b"#", &*before, b"\n", line, b"\r\n", &after].concat();
        prop_assert_eq!(edited(&file(b"the old line"), "-the old line\n+new")?, file(b"new"));
    }

    #[test]
    fn sections_act_on_the_disk_as_on_a_map_or_not_at_all(
        sections in vec((0..4, select(&["a", "b", "c", "d"][..]), select(&["a", "b", "c", "d"][..])), 1..6),
    ) {
        let world = World::new(&[("a", "a\n"), ("b", "b\n")]);
        let before = tree(&world.work);
        let mut files = before.clone();
        let mut valid = true;
        let mut body = String::new();
        for ((kind, name, other), n) in sections.into_iter().zip(0..) {
            let old = files.remove(name);
            valid &= old.is_some() == (kind != 0);
            let old = old.unwrap_or_default();
            let (section, new) = match kind {
                0 => (format!("*** Add File: {name}\n+{n}\n"), Some((name, format!("{n}\n")))),
                1 => (format!("*** Delete File: {name}\n"), None),
                2 => (format!("*** Update File: {name}\n+{n}\n*** End of File\n"), Some((name, format!("{old}{n}\n")))),
                _ => (format!("*** Update File: {name}\n*** Move to: {other}\n"), Some((other, old))),
            };
            valid &= new.is_none_or(|(name, text)| files.insert(name.to_owned(), text).is_none());
            body += &section;
        }
        let result = world.apply(&body);
        prop_assert_eq!(matches!(result, Ok(_) | Err(PatchError::NoChange)), valid, "{:?}", result);
        prop_assert_eq!(tree(&world.work), if valid { files } else { before });
    }

    #[test]
    fn a_mutated_patch_applies_inside_the_workspace_or_changes_nothing(
        mutations in vec((any::<Index>(), 0..4usize, prop_oneof![line(), "[\n\r.a-d0-9]{0,2}"]), 1..4),
    ) {
        let world = World::new(&[("a", "f\r\n  x\r\n\r\né"), ("c", "1\n2\n1\n"), ("d", "")]);
        let mut body: Vec<char> = "*** Update File: a\n*** Move to: b\n@@ f\n-  x\n+  y\n \n é\n*** End of File\n\
            *** Update File: c\n@@ -3,1 +3,2 @@\n 1\n+3\n@@ 2\n+4\n*** Delete File: d\n*** Add File: ./d/e\n+z"
            .chars()
            .collect();
        for (at, removed, inserted) in mutations {
            let at = at.index(body.len());
            body.splice(at..(at + removed).min(body.len()), inserted.chars());
        }
        let body: String = body.into_iter().collect();
        let script = format!("apply_patch <<'END'\n{body}\nEND");
        prop_assert_eq!(classify_script(&script), ScriptKind::Patch { folder: "".into(), text: format!("{body}\n") });

        let before = tree(&world.home);
        let applied = world.plan(&body).and_then(|plan| {
            assert!(!plan.changes(&Default::default()).is_empty());
            plan.apply(&world.policy, &[], None)
        });
        let after = tree(&world.home);
        let fixed = |tree: &BTreeMap<String, String>| -> Vec<(String, String)> {
            tree.clone().into_iter().filter(|(name, _)| applied.is_err() || !name.starts_with("work/")).collect()
        };
        prop_assert_eq!(fixed(&after), fixed(&before));
        prop_assert!(!after.keys().any(|name| name.ends_with(".tmp")));
    }
}
