//! The verdicts that hooks have given, and what still waits for one.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;
use threadkeep_protocol::{HookOutputEntryKind, HookRunSummary};

use super::{Change, State};
use crate::conversation::{PromptItem, Role};
use crate::hooks::{HookEntry, HookPoint, HookResult, HookVerdict};
use crate::log::{Entry, Message};

/// What the log says of a thread's hooks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HookState {
    /// Oldest first. They outlast their turn, so that no message is lost and none goes unjudged.
    pub held: VecDeque<Message>,
    /// The oldest of those has been passed.
    pub first_is_passed: bool,
    pub running: Vec<HookRunSummary>,
    /// The `source` for the `SessionStart` hooks, until they have run.
    pub session_source: Option<&'static str>,
    /// By the ids of the step's calls.
    pub calls: BTreeMap<String, CallVerdicts>,
    /// The model has replied since the `Stop` hooks last ran.
    pub has_new_reply: bool,
    /// How often those have made the turn go on, in all and since it last made a call.
    pub extensions: u32,
    pub idle_extensions: u32,
}

/// What hooks have said of a call that has not started.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallVerdicts {
    pub before: HookVerdict,
    pub updated_input: Option<Value>,
    /// Its `PermissionRequest` hooks have left the question to the reviewer.
    pub is_left_to_reviewer: bool,
}

impl HookState {
    /// Follows the entries that are not about hooks.
    pub(super) fn note(&mut self, entry: &Entry) {
        match entry {
            Entry::Created(origin) => {
                self.running.clear();
                if origin.lineage.is_some() {
                    self.held.clear();
                    self.first_is_passed = false;
                }
                self.session_source = Some(if origin.forked_from.is_some() { "fork" } else { "startup" });
            }
            // The turns that were taken back may have sent these, and must not come back with the next.
            Entry::Rewound { undoes: false, .. } => {
                self.held.clear();
                self.first_is_passed = false;
            }
            Entry::Compacted { .. } => self.session_source = Some("compact"),
            Entry::TurnStarted { .. } => {
                self.has_new_reply = false;
                self.extensions = 0;
                self.idle_extensions = 0;
            }
            Entry::Reply { .. } => {
                self.has_new_reply = true;
                self.calls.clear();
            }
            Entry::CallStarted { .. } => self.idle_extensions = 0,
            Entry::Message(message) if self.held.front().is_some_and(|held| held.id == message.id) => {
                self.held.pop_front();
                self.first_is_passed = false;
            }
            _ => {}
        }
    }

    fn take_verdict(&mut self, point: HookPoint, verdict: HookVerdict, updated_input: Option<Value>) {
        let refuses = matches!(verdict, HookVerdict::Block(_) | HookVerdict::Stop);
        match point {
            HookPoint::SessionStart if refuses => {}
            HookPoint::SessionStart => self.session_source = None,
            HookPoint::Message if refuses => drop(self.held.pop_front()),
            HookPoint::Message => self.first_is_passed = !self.held.is_empty(),
            HookPoint::BeforeCall(call) => {
                self.calls.insert(
                    call,
                    CallVerdicts { before: verdict, updated_input, is_left_to_reviewer: false },
                );
            }
            HookPoint::Question(call) if !refuses && verdict != HookVerdict::Allow => {
                self.calls.entry(call).or_default().is_left_to_reviewer = true;
            }
            HookPoint::Question(_) | HookPoint::AfterCall(_) => {}
            HookPoint::Stop => {
                self.has_new_reply = false;
                if matches!(verdict, HookVerdict::Block(_)) {
                    self.extensions += 1;
                    self.idle_extensions += 1;
                }
            }
        }
    }
}

impl State {
    pub(super) fn apply_hook_entry(&mut self, entry: HookEntry, changes: &mut Vec<Change>) {
        match entry {
            HookEntry::Held(message) => self.hooks.held.push_back(*message),
            HookEntry::Resumed => self.hooks.session_source = Some("resume"),
            HookEntry::Started(runs) => {
                self.hooks.running.extend_from_slice(&runs);
                changes.extend(runs.into_iter().map(|run| Change::HookStarted(Box::new(run))));
            }
            HookEntry::Ended { point, result } => {
                let HookResult { runs, verdict, updated_input } = *result;
                self.hooks.running.retain(|running| runs.iter().all(|run| run.id != running.id));
                // A message that is held back takes its context with it, and hooks that were cut off run again.
                let is_void = verdict == HookVerdict::Unknown
                    || (point == Some(HookPoint::Message) && verdict != HookVerdict::Proceed);
                if !is_void {
                    for text in runs.iter().flat_map(|run| run.texts(HookOutputEntryKind::Context)) {
                        self.prompt.queue(PromptItem::text(Role::Developer, text));
                    }
                }
                if let Some(point) = point
                    && verdict != HookVerdict::Unknown
                {
                    self.hooks.take_verdict(point, verdict, updated_input);
                }
                changes.extend(runs.into_iter().map(|run| Change::HookEnded(Box::new(run))));
            }
        }
    }
}
