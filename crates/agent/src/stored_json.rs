//! Pins the JSON of every entry, since users' stores hold it. Lines may be added to `stored_json.jsonl`, and
//! never changed.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::log::{Entry, Record};

const GOLDEN: &str = include_str!("stored_json.jsonl");

#[test]
fn every_stored_entry_is_written_back_as_it_was_read() {
    for line in GOLDEN.lines() {
        let record: Record = serde_json::from_str(line).unwrap_or_else(|error| panic!("{line}: {error}"));
        assert_eq!(serde_json::to_string(&record).unwrap(), line);
    }
}

#[test]
fn every_kind_of_entry_is_pinned() {
    let name = |line| match &serde_json::from_str::<Value>(line).unwrap()["entry"] {
        Value::Object(entry) => entry.keys().next().unwrap().clone(),
        name => name.as_str().unwrap().to_owned(),
    };
    let pinned: BTreeSet<_> = GOLDEN.lines().map(name).collect();
    // Serde lists the names that it knows, each in backticks, after the one that it does not.
    let error = serde_json::from_str::<Entry>(r#""?""#).unwrap_err().to_string();
    let known: BTreeSet<_> = error.split('`').skip(3).step_by(2).map(str::to_owned).collect();
    assert_eq!(pinned, known);
}

#[test]
fn a_turn_of_format_1_is_read_without_its_reviewer() {
    let entry = r#"{"turn_started":{"id":"u","kind":"chat","auto_review":true}}"#;
    assert!(matches!(serde_json::from_str(entry), Ok(Entry::TurnStarted { .. })));
}
