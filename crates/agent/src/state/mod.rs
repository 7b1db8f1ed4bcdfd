//! Everything that is known of a thread, as a fold of its log.
//!
//! The fold is total: an entry that makes no sense because another was damaged is passed over, and what
//! a lost entry left open is closed.

mod calls;
mod turns;

use serde_json::Value;
use threadkeep_protocol::{ThreadItem, Turn, TurnStatus, UserInput};

pub use self::calls::{Call, Phase};
pub(crate) use self::calls::{NOT_RUN, OUTCOME_UNKNOWN};
use crate::approval::{Approval, Grant};
use crate::conversation::Usage;
use crate::log::{Entry, Origin, Plan, Record, TurnKind};
use crate::{Prompt, Settings};

const PREVIEW_BYTES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub origin: Origin,
    /// The id of the thread that all forks of this one descend from. It is their shared cache key.
    pub root: String,
    pub name: Option<String>,
    pub preview: String,
    pub archived: bool,
    pub created_at: i64,
    /// When a turn last started or ended.
    pub updated_at: i64,
    /// When the last entry was written.
    pub written_at: i64,
    pub settings: Settings,
    pub grants: Vec<Grant>,
    pub prompt: Prompt,
    pub plan: Option<Plan>,
    pub turns: Vec<TurnRecord>,
    /// The rest of the last turn's state, while it runs.
    pub active: Option<Active>,
    /// The reverts that can still be taken back, oldest first.
    pub reverts: Vec<Revert>,
    pub total_usage: Usage,
    pub last_usage: Usage,
    pub next_seq: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TurnRecord {
    pub turn: Turn,
    pub kind: TurnKind,
    /// Where it starts in the log.
    pub seq: u64,
    pub started_at: i64,
    pub output_schema: Option<Value>,
    /// What it did to files, oldest first.
    pub files: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Active {
    pub auto_review: bool,
    /// The model has something that it has not answered.
    pub wants_answer: bool,
    pub has_message: bool,
    /// The thread's plan is from this turn.
    pub has_plan: bool,
    /// The calls of the current step, until all have finished.
    pub calls: Vec<Call>,
    pub safeguard: Option<Value>,
    pub tokens: u64,
    /// The calls of the last step, if one failed, and how many steps in a row made just these.
    pub failing: (Vec<(String, String)>, u32),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Revert {
    pub seq: u64,
    pub files: Option<Value>,
}

/// What applying an entry did that clients hear of. Items are indexes into the last turn.
#[derive(Debug, PartialEq)]
pub(crate) enum Change {
    TurnStarted,
    TurnEnded,
    ItemStarted(usize),
    ItemCompleted(usize),
    Plan,
    Spent(Usage),
    Resolved(String),
    /// Changed paths, one a line.
    Touched(String),
    PrefixBroke {
        cause: &'static str,
        warn: bool,
    },
}

impl State {
    /// Folds a log whose entries may have gaps. `next_seq` is its length.
    pub fn replay(records: Vec<(u64, Record)>, next_seq: u64) -> Self {
        let mut visible = vec![false; records.len()];
        let mut below = u64::MAX;
        for ((seq, record), is_visible) in records.iter().zip(&mut visible).rev() {
            *is_visible = *seq < below;
            if let (true, Entry::Rewound { to, .. }) = (*is_visible, &record.entry) {
                below = *to;
            }
        }
        let (mut state, mut changes) = (Self::default(), Vec::new());
        for ((seq, record), is_visible) in records.into_iter().zip(visible) {
            state.next_seq = seq;
            if is_visible {
                state.apply(record, &mut changes);
                changes.clear();
            } else {
                state.apply_lasting(&record);
            }
        }
        state.next_seq = next_seq;
        state
    }

    pub(crate) fn apply(&mut self, record: Record, changes: &mut Vec<Change>) {
        self.apply_lasting(&record);
        self.apply_to_conversation(record, changes);
        self.next_seq += 1;
    }

    /// The part of an entry that no revert takes back: a revert must not rename a thread, widen its
    /// policy or unspend tokens.
    fn apply_lasting(&mut self, Record { at, entry }: &Record) {
        self.written_at = *at;
        match entry {
            Entry::Created(origin) => {
                if self.root.is_empty() {
                    self.root.clone_from(&origin.id);
                }
                (self.origin, self.name, self.archived) = (origin.clone(), None, false);
                (self.created_at, self.updated_at) = (*at, *at);
                self.grants.clear();
                self.reverts.clear();
            }
            Entry::Settings(settings) => {
                if (settings.sandbox_in_force(), settings.approvals)
                    != (self.settings.sandbox_in_force(), self.settings.approvals)
                {
                    self.grants.clear();
                }
                self.settings.clone_from(settings);
            }
            Entry::Named(name) => self.name = Some(name.clone()),
            Entry::Message(message) if self.preview.is_empty() => {
                let text = message.input.iter().find_map(|input| match input {
                    UserInput::Text { text, .. } => Some(text.trim()),
                    _ => None,
                });
                let text = text.unwrap_or_default();
                text[..text.floor_char_boundary(PREVIEW_BYTES)].clone_into(&mut self.preview);
            }
            Entry::Archived(archived) => self.archived = *archived,
            Entry::TurnStarted { .. } | Entry::TurnEnded { .. } => self.updated_at = *at,
            Entry::Reply { usage: Some(usage), .. } | Entry::Spent(usage) => {
                let total = &mut self.total_usage;
                total.input = total.input.saturating_add(usage.input);
                total.cached = total.cached.saturating_add(usage.cached);
                total.output = total.output.saturating_add(usage.output);
                total.reasoning = total.reasoning.saturating_add(usage.reasoning);
            }
            Entry::Rewound { undoes: true, .. } => drop(self.reverts.pop()),
            Entry::Rewound { files, .. } => {
                self.reverts.push(Revert { seq: self.next_seq, files: files.clone() })
            }
            _ => {}
        }
    }

    pub fn active_turn(&self) -> Option<&TurnRecord> {
        self.active.as_ref().and(self.turns.last())
    }

    pub fn find_turn(&self, id: &str) -> Option<usize> {
        self.turns.iter().rposition(|record| record.turn.id == id)
    }

    pub fn calls(&self) -> &[Call] {
        self.active.as_ref().map_or(&[], |active| &active.calls)
    }

    /// The call that waits for approval. There is at most one at a time.
    pub fn pending_approval(&self) -> Option<(&Call, &Approval)> {
        self.calls().iter().find_map(|call| match &call.phase {
            Phase::Asking(approval) => Some((call, &**approval)),
            _ => None,
        })
    }

    pub fn item_of(&self, call: &Call) -> Option<&ThreadItem> {
        self.turns.last()?.turn.items.get(call.item?)
    }

    /// Whether `turn/continue` has anything to pick up.
    pub fn can_continue(&self) -> bool {
        self.turns.last().is_some_and(|last| {
            matches!(last.turn.status, TurnStatus::Interrupted | TurnStatus::Failed) && last.is_conversation()
        })
    }
}

impl TurnRecord {
    fn is_conversation(&self) -> bool {
        !matches!(self.kind, TurnKind::Compaction | TurnKind::UserCommand)
            || self.turn.items.iter().any(|item| matches!(item, ThreadItem::UserMessage(_)))
    }

    pub fn last_answer(&self) -> Option<&ThreadItem> {
        self.turn.items.iter().rfind(|item| matches!(item, ThreadItem::AgentMessage(_)))
    }
}
