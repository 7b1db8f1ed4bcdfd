//! The lines of one of Codex's sessions. Imported, its turns have ended and its calls have results, and its
//! entries can be stored.

use std::collections::HashSet;

use threadkeep_agent::State;
use threadkeep_agent::conversation::PromptItem;
use threadkeep_agent::log::Record;
use threadkeep_import::CodexHome;

use crate::scratch;

const FILE: &str = "sessions/rollout-2026-01-01T00-00-00-0199aaaa-0000-7000-8000-000000000001.jsonl";
const FIRST_LINE: &[u8] = b"{\"type\":\"session_meta\",\"payload\":{}}\n";

pub fn run(input: &[u8]) {
    scratch::write(FILE, [FIRST_LINE, input].concat());
    let home = CodexHome::scan(scratch::folder());
    let Ok(Some(session)) = home.read(&home.sessions[0]) else { return };
    let records: Vec<(u64, Record)> =
        (0..).zip(session.turns.into_iter().flat_map(|turn| turn.records)).collect();
    for (_, record) in &records {
        let stored = serde_json::to_vec(record).unwrap();
        serde_json::from_slice::<Record>(&stored).expect("an entry cannot be read again");
    }

    let length = records.len() as u64;
    let state = State::replay(records, length);
    assert!(state.active.is_none(), "a turn is still running");
    let mut open = HashSet::new();
    for item in state.prompt.items() {
        match &**item {
            PromptItem::Call { call_id, .. } => assert!(open.insert(call_id), "two open calls share an id"),
            PromptItem::Output { call_id, .. } => assert!(open.remove(call_id), "a result has no call"),
            _ => assert!(open.is_empty(), "a call has no result"),
        }
    }
    assert!(open.is_empty(), "a call has no result");
}
