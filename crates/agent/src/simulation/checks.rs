//! What must hold, as seen from outside the machine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use threadkeep_protocol::{ServerNotification, ThreadItem};

use crate::State;
use crate::approval::Subject;
use crate::conversation::PromptItem;
use crate::log::{Entry, Head, Record};

/// What clients and the model have seen.
#[derive(Clone, Default)]
pub struct Witness {
    started: BTreeSet<String>,
    completed: BTreeMap<String, (String, ThreadItem)>,
    pub ran: BTreeSet<String>,
    pub accepted: BTreeSet<String>,
    last_request: Option<(Arc<Head>, Vec<Arc<PromptItem>>)>,
}

impl Witness {
    /// A client that joins gets the items that have started from the snapshot.
    pub fn joins(&mut self, state: &State) {
        self.started.extend(
            state.turns.iter().flat_map(|record| &record.turn.items).map(|item| item.id().to_owned()),
        );
    }

    pub fn hears(&mut self, notification: ServerNotification) {
        match notification {
            ServerNotification::ItemStarted(event) => {
                assert!(self.started.insert(event.item.id().to_owned()), "started twice")
            }
            ServerNotification::ItemCompleted(event) => {
                assert!(self.started.contains(event.item.id()), "completed before it started");
                assert!(
                    self.completed.insert(event.item.id().to_owned(), (event.turn_id, event.item)).is_none(),
                    "completed twice"
                );
            }
            _ => {}
        }
    }

    pub fn sees_prefix_break(&mut self) {
        self.last_request = None;
    }

    /// Reverted items are the only ones that may go.
    pub fn forgets(&mut self, state: &State) {
        self.completed.retain(|_, (turn, _)| state.find_turn(turn).is_some());
    }

    pub fn sees_run(&mut self, call: &str, subject: &Subject, log: &[Record]) {
        assert!(self.ran.insert(call.to_owned()), "{call} ran twice");
        assert!(
            log.iter().any(|record| matches!(&record.entry, Entry::CallStarted { id, .. } if id == call)),
            "ran before its entry"
        );
        assert!(
            !subject.leaves_sandbox() || self.accepted.contains(call),
            "{call} left the sandbox unapproved"
        );
    }

    pub fn sees_request(&mut self, state: &State) {
        let (head, input) =
            (state.prompt.head().unwrap().clone(), state.prompt.items().cloned().collect::<Vec<_>>());
        let (calls, results) = calls_and_results(state);
        assert_eq!(calls, results, "every call has one result, in call order");
        for message in &state.prompt.request {
            assert_eq!(
                input.iter().filter(|item| Arc::ptr_eq(item, message)).count(),
                1,
                "the request is there once, word for word"
            );
        }
        if let Some((last_head, last_input)) = &self.last_request {
            assert!(
                *last_head == head && input.starts_with(last_input),
                "the request does not extend the last"
            );
        }
        self.last_request = Some((head, input));
    }

    pub fn finds_all_in(&self, state: &State) {
        for (turn, item) in self.completed.values() {
            let turn = &state.turns[state.find_turn(turn).expect("a turn was lost")].turn;
            assert!(turn.items.contains(item), "an acknowledged item was lost or changed: {item:?}");
        }
    }
}

pub fn calls_and_results(state: &State) -> (Vec<&str>, Vec<&str>) {
    let (mut calls, mut results) = (Vec::new(), Vec::new());
    for item in state.prompt.items() {
        match &**item {
            PromptItem::Call { call_id, .. } => calls.push(call_id.as_str()),
            PromptItem::Output { call_id, .. } => results.push(call_id.as_str()),
            _ => {}
        }
    }
    (calls, results)
}

pub fn calls_are_answered(state: &State, seed: u64) {
    let (calls, results) = calls_and_results(state);
    assert_eq!(calls, results, "seed {seed}");
}
