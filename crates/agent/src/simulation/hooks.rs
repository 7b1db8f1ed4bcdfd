//! Hooks with random verdicts, and what must follow from those.

use std::collections::BTreeSet;

use fastrand::Rng;
use threadkeep_protocol::{HookEventName, HookOutputEntry, HookOutputEntryKind, HookRunSummary};

use crate::State;
use crate::hooks::{HookEntry, HookPoint, HookRequest, HookResult, HookVerdict};
use crate::log::{Entry, Record};

/// Half of all threads have none.
pub fn some_events(rng: &mut Rng) -> BTreeSet<HookEventName> {
    if rng.bool() {
        return BTreeSet::new();
    }
    HookEventName::ALL.iter().map(|(event, ..)| *event).filter(|_| rng.bool()).collect()
}

/// What the daemon might report of one hook. A calm one has no objection.
pub fn answer(request: &HookRequest, id: String, is_calm: bool, rng: &mut Rng) -> HookResult {
    use HookEventName::*;
    let verdict = match (if is_calm { u8::MAX } else { rng.u8(..10) }, request.event) {
        _ if request.is_cancelled => HookVerdict::Unknown,
        (0..2, PreToolUse | PermissionRequest | PostToolUse | UserPromptSubmit | Stop) => {
            HookVerdict::Block(id.clone())
        }
        (2..4, PreToolUse | PermissionRequest) => HookVerdict::Ask(id.clone()),
        (4..7, PermissionRequest) => HookVerdict::Allow,
        (7, PreToolUse | SessionStart | PostCompact | Stop) => HookVerdict::Stop,
        _ => HookVerdict::Proceed,
    };
    let mut run = HookRunSummary { id, event_name: request.event, ..HookRunSummary::default() };
    if request.event.takes_context() && rng.u8(..4) == 0 {
        run.entries.push(HookOutputEntry { kind: HookOutputEntryKind::Context, text: "context".into() });
    }
    HookResult { runs: vec![run], verdict, updated_input: None }
}

fn verdicts<'a>(log: &'a [Record], wanted: &'a HookPoint) -> impl Iterator<Item = &'a HookVerdict> {
    log.iter().filter_map(move |record| match &record.entry {
        Entry::Hook(HookEntry::Ended { point: Some(point), result }) if point == wanted => {
            Some(&result.verdict)
        }
        _ => None,
    })
}

pub fn call_of(request: &HookRequest) -> String {
    request.input["tool_use_id"].as_str().unwrap_or_default().to_owned()
}

pub fn sees_hooks(request: &HookRequest, state: &State, log: &[Record]) {
    assert!(state.settings.hooks.contains(&request.event), "a thread pays for hooks that it does not have");
    let point = match request.event {
        HookEventName::PreToolUse => HookPoint::BeforeCall(call_of(request)),
        HookEventName::PostToolUse => HookPoint::AfterCall(call_of(request)),
        _ => return,
    };
    assert_eq!(verdicts(log, &point).count(), 0, "a verdict is asked for twice");
}

/// Returns whether the call's guard has made a question of it.
pub fn sees_run(id: &str, state: &State, log: &[Record]) -> bool {
    if !state.settings.hooks.contains(&HookEventName::PreToolUse) {
        return false;
    }
    match verdicts(log, &HookPoint::BeforeCall(id.to_owned())).next() {
        Some(HookVerdict::Proceed) => false,
        Some(HookVerdict::Ask(_)) => true,
        other => panic!("{id} ran, and its guard said {other:?}"),
    }
}

/// No message reaches the model, and no result, that a hook should have seen and has not passed.
pub fn check(log: &[Record], new: usize, events: &BTreeSet<HookEventName>) {
    for (place, record) in log.iter().enumerate().skip(new) {
        match &record.entry {
            Entry::Message(message) if events.contains(&HookEventName::UserPromptSubmit) => {
                let is_held = |record: &Record| matches!(&record.entry, Entry::Hook(HookEntry::Held(held)) if held == message);
                let since = log[..place].iter().position(is_held).expect("a message was never held");
                let mut given = verdicts(&log[since..place], &HookPoint::Message);
                assert!(given.any(|verdict| *verdict == HookVerdict::Proceed), "a message went unjudged");
            }
            // Only a call that ran and reported has completed with a note of the simulation's own.
            Entry::CallFinished { id, outcome }
                if outcome.note.starts_with("id-") && !id.ends_with("-item") =>
            {
                let point = HookPoint::AfterCall(id.clone());
                let verdict = verdicts(&log[..place], &point).next();
                assert_eq!(verdict.is_some(), events.contains(&HookEventName::PostToolUse), "{id}");
                let is_passed = verdict.is_none_or(|verdict| *verdict == HookVerdict::Proceed);
                assert_eq!(outcome.told_instead.is_none(), is_passed, "{id}");
            }
            _ => {}
        }
    }
}
