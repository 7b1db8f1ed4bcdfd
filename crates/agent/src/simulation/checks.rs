//! What must hold, as seen from outside the machine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use threadkeep_protocol::{ApprovalsReviewer, AskForApproval, ServerNotification, ThreadItem};

use super::access::Commands;
use super::work::assess;
use crate::approval::Subject;
use crate::conversation::{Encoding, PromptItem, RequestOptions};
use crate::log::{Entry, PromptPrefix, Record};
use crate::state::QuestionId;
use crate::tools::{Action, PreparedCall};
use crate::{Settings, State};

/// What clients and the model have seen.
#[derive(Clone, Default)]
pub struct Witness {
    started: BTreeSet<String>,
    completed: BTreeMap<String, (String, ThreadItem)>,
    pub ran: BTreeSet<String>,
    pub commands: Commands,
    /// The questions that were put under the rules in force, with their calls.
    asked: BTreeMap<QuestionId, String>,
    /// The calls that got a yes under those rules.
    accepted: BTreeSet<String>,
    last_request: Option<(Arc<PromptPrefix>, Vec<Arc<PromptItem>>)>,
    /// How the last request was written, and its options.
    last_frame: Option<(Encoding, RequestOptions)>,
    /// Those of the last request that was answered, and so cached.
    cached_frame: Option<(Encoding, RequestOptions)>,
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
                assert!(self.started.insert(event.item.id().to_owned()), "started twice: {:?}", event.item)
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
        self.last_frame = None;
        self.cached_frame = None;
    }

    pub fn sees_reply(&mut self) {
        self.cached_frame = self.last_frame.clone();
    }

    /// Reverted items are the only ones that may go.
    pub fn forgets(&mut self, state: &State) {
        // Mail that came before a reverted turn is unread again, and the next turn shows it.
        for (id, _) in self.completed.extract_if(.., |_, (turn, _)| state.find_turn(turn).is_none()) {
            self.started.remove(&id);
        }
    }

    pub fn sees_question(&mut self, id: QuestionId, reviewer: ApprovalsReviewer, state: &State) {
        let question = &state.questions[&id];
        if question.approval.subject.is_for_person() {
            return assert_eq!(reviewer, ApprovalsReviewer::User, "a model was asked in the user's place");
        }
        assert_eq!(reviewer, state.settings.reviewer, "the wrong reviewer was asked");
        match question.access() {
            Some(access) => self.commands.sees_question(id, &question.call, access),
            None => drop(self.asked.insert(id, question.call.clone())),
        }
    }

    pub fn sees_yes(&mut self, id: QuestionId) {
        if let Some(call) = self.asked.remove(&id) {
            self.accepted.insert(call);
        }
    }

    /// A hook's yes stands for the user's.
    pub fn sees_yes_of_hook(&mut self, call: String) {
        self.accepted.insert(call);
    }

    /// Nothing that was asked or answered under other rules counts any more.
    pub fn sees_settings(&mut self, old: &Settings, new: &Settings) {
        self.commands.sees_settings(old, new);
        if changes_rules(old, new) {
            self.asked.clear();
            self.accepted.clear();
        }
    }

    pub fn sees_run(&mut self, id: &str, call: &PreparedCall, state: &State, log: &[Record], synced: bool) {
        assert!(self.ran.insert(id.to_owned()), "{id} ran twice");
        assert!(
            log.iter().any(
                |record| matches!(&record.entry, Entry::CallStarted { id: started, .. } if started == id)
            ),
            "ran before its entry"
        );
        self.commands.running.insert(id.to_owned());
        let subject = call.subject();
        let has_grant = matches!(&subject, Subject::Command(command) if !command.permissions.is_empty());
        let leaves_sandbox = subject.leaves_sandbox() || has_grant;
        assert!(synced || !leaves_sandbox, "{id} left the sandbox before its start was synced");

        // The rules are written out again here, so that a fault in the machine's own cannot hide.
        let settings = &state.settings;
        let logged = state.call(id).unwrap();
        if logged.is_by_user() {
            return;
        }
        let action = Action::parse(&logged.name, &logged.arguments, &[]).unwrap();
        assert_eq!(*call, assess(id, &action, settings).call, "{id} was prepared under other settings");
        let is_doubted = super::hooks::sees_run(id, state, log);
        if leaves_sandbox
            || is_doubted
            || (settings.approvals == AskForApproval::Untrusted && !settings.planning)
        {
            assert!(!settings.planning, "{id} left the sandbox in plan mode");
            assert_ne!(settings.approvals, AskForApproval::Never, "{id} ran though nobody may approve it");
            assert!(self.accepted.contains(id), "{id} ran without a yes under the settings in force");
        }
    }

    pub fn sees_request(&mut self, state: &State) {
        let prefix = state.prompt.prefix().unwrap().clone();
        let input: Vec<_> = state.prompt.items().cloned().collect();
        let (calls, results) = calls_and_results(state);
        assert_eq!(calls, results, "every call has one result, in call order");
        assert!(state.quota_wait().is_none(), "a request while the turn waits for its quota");
        assert!(!state.jobs.need_listing, "a compaction has left the model unaware of its jobs");
        for message in &state.prompt.request {
            assert_eq!(
                input.iter().filter(|item| Arc::ptr_eq(item, message)).count(),
                1,
                "the request is there once, word for word"
            );
        }
        if let Some((last_prefix, last_input)) = &self.last_request {
            assert!(
                *last_prefix == prefix && input.starts_with(last_input),
                "the request does not extend the last"
            );
        }
        self.last_request = Some((prefix, input));
        self.last_frame =
            Some((state.prompt.encoding().unwrap().clone(), state.prompt.options().unwrap().clone()));
        assert!(
            self.cached_frame.is_none() || self.cached_frame == self.last_frame,
            "the cache was lost in silence"
        );
    }

    pub fn finds_all_in(&self, state: &State) {
        for (turn, item) in self.completed.values() {
            let turn = &state.turns[state.find_turn(turn).expect("a turn was lost")].turn;
            assert!(turn.items.contains(item), "an acknowledged item was lost or changed: {item:?}");
        }
    }
}

/// Whether consent depends on what has changed. It is written out here, so that a fault in the machine cannot hide.
pub fn changes_rules(old: &Settings, new: &Settings) -> bool {
    let rules = |it: &Settings| (it.sandbox.clone(), it.approvals, it.reviewer, it.planning, it.cwd.clone());
    rules(old) != rules(new)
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
