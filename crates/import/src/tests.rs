//! What the Codex of today does not write. `tests/clients/test_import.py` has what it does.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use threadkeep_agent::State;
use threadkeep_agent::conversation::{Part, PromptItem};
use threadkeep_protocol::{ThreadItem, TurnStatus};

use super::*;

const ID: &str = "0199aaaa-0000-7000-8000-000000000001";
const OTHER: &str = "0199aaaa-0000-7000-8000-000000000002";

fn line(kind: &str, payload: Value) -> String {
    format!("{}\n", json!({"timestamp": "2025-10-01T10:00:00Z", "type": kind, "payload": payload}))
}

fn meta() -> String {
    line("session_meta", json!({"id": ID, "cwd": "/work"}))
}

fn input(role: &str, text: &str) -> String {
    line(
        "response_item",
        json!({"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}),
    )
}

fn event(kind: &str, message: &str) -> String {
    line("event_msg", json!({"type": kind, "message": message}))
}

fn exchange(question: &str) -> String {
    let answer = format!("{question}!");
    [
        input("user", question),
        event("user_message", question),
        event("agent_message", &answer),
        input("assistant", &answer),
    ]
    .concat()
}

fn call(id: u8) -> String {
    let arguments = json!({"command": ["bash", "-lc", "ls -l"]}).to_string();
    line(
        "response_item",
        json!({"type": "function_call", "name": "shell", "call_id": id.to_string(), "arguments": arguments}),
    )
}

fn output(id: u8) -> String {
    let payload = json!({"type": "function_call_output", "call_id": id.to_string(), "output": "Exit code: 2\nOutput:\nplum"});
    line("response_item", payload)
}

fn read(content: &str) -> Result<State, String> {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("sessions")).unwrap();
    fs::write(home.path().join(format!("sessions/rollout-2025-10-01T10-00-00-{ID}.jsonl")), content).unwrap();
    let found = CodexHome::scan(home.path());
    let turns = found.read(&found.sessions[0])?.map(|session| session.turns).unwrap_or_default();
    let records: Vec<_> = (0..).zip(turns.into_iter().flat_map(|turn| turn.records)).collect();
    let length = records.len() as u64;
    Ok(State::replay(records, length))
}

fn texts(state: &State) -> Vec<&str> {
    state.prompt.items().flat_map(|item| item.parts()).filter_map(Part::as_text).collect()
}

#[test]
fn a_file_that_marks_no_turns_is_parted_at_the_users_messages() {
    let rollback = line("event_msg", json!({"type": "thread_rolled_back", "num_turns": 1}));
    let context = input("user", "<environment_context>x") + &input("developer", "rules");
    let content =
        [meta(), context, exchange("one"), call(1), output(1), exchange("two"), rollback, exchange("three")];
    let state = read(&content.concat()).unwrap();
    assert_eq!(texts(&state), ["one", "one!", "Exit code: 2\nOutput:\nplum", "three", "three!"]);
    assert!(
        state.turns.len() == 2
            && state.turns.iter().all(|record| record.turn.status == TurnStatus::Completed)
    );
    let ThreadItem::CommandExecution(command) = &state.turns[0].turn.items[2] else { panic!() };
    assert_eq!((command.command.as_str(), command.exit_code), ("ls -l", Some(2)));
}

#[test]
fn an_id_that_is_used_again_is_not_open_twice() {
    let content = [meta(), exchange("one"), call(1), call(2), output(1), call(1), output(1)];
    let state = read(&content.concat()).unwrap();
    let is_call = state.prompt.items().skip(2).map(|item| matches!(**item, PromptItem::Call { .. }));
    assert_eq!(is_call.collect::<Vec<_>>(), [true, true, false, false, true, false]);
}

#[test]
fn a_summary_that_only_its_provider_reads_replaces_the_history_until_that_is_dropped() {
    let history = json!([{"type": "compaction", "encrypted_content": "sealed", "id": "x"}]);
    let compacted = line("compacted", json!({"message": "", "replacement_history": history}));
    let mut state = read(&[meta(), exchange("one"), compacted, exchange("two")].concat()).unwrap();
    assert!(
        matches!(&**state.prompt.items().next().unwrap(), PromptItem::Opaque { json, .. } if json.contains("sealed"))
    );
    state.prompt.repair(&threadkeep_agent::log::Repair::Encrypted);
    assert_eq!(texts(&state), ["one", "one!", "two", "two!"]);
}

#[test]
fn a_file_is_read_as_people_save_it_or_refused_with_its_fault() {
    let whole = meta() + &exchange("one");
    for same in [format!("\u{feff}{}\r\n", whole.replace('\n', "\r\n")), format!("{whole}{{\"type\": \"ev")] {
        assert_eq!(read(&same), read(&whole));
    }
    let continuing =
        |base| line("session_meta", json!({"history_base": {"thread_id": base, "end_ordinal_exclusive": 1}}));
    for (content, reason) in [
        (meta() + "{broken\n" + &exchange("one"), "line 2 is not valid"),
        (exchange("one"), "does not describe a session"),
        (String::new(), "no whole line"),
        (continuing(OTHER), "whose file is missing"),
        (continuing(ID), "in a circle"),
    ] {
        assert!(read(&content).unwrap_err().contains(reason), "{reason}");
    }
}

fn any_line() -> impl Strategy<Value = String> {
    let events = ["task_started", "task_complete", "turn_aborted", "user_message", "agent_message"];
    prop_oneof![
        (0..3u8).prop_map(call),
        (0..3u8).prop_map(output),
        Just(input("user", "a")),
        Just(input("assistant", "b")),
        Just(line("compacted", json!({"message": "summary"}))),
        Just(line("event_msg", json!({"type": "thread_rolled_back", "num_turns": 1}))),
        prop::sample::select(events.to_vec()).prop_map(|kind| event(kind, "c")),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn lines_in_any_order_give_ended_turns_and_answered_calls(lines in prop::collection::vec(any_line(), 0..30)) {
        let state = read(&(meta() + &lines.concat())).unwrap();
        prop_assert!(state.active.is_none());
        let mut open = Vec::new();
        for item in state.prompt.items() {
            match &**item {
                PromptItem::Call { call_id, .. } => open.push(call_id),
                PromptItem::Output { call_id, .. } => {
prop_assert!(open.contains(&call_id));
open.retain(|id| *id != call_id);
}
                _ => prop_assert!(open.is_empty()),
            }
        }
        prop_assert!(open.is_empty());
        let mut ids: Vec<_> = state.turns.iter().flat_map(|record| &record.turn.items).map(ThreadItem::id).collect();
        ids.sort();
        prop_assert!(ids.windows(2).all(|pair| pair[0] != pair[1]));
    }
}
