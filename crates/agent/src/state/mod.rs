//! Everything that is known of a thread, as a fold of its log.
//!
//! The fold is total: an entry that makes no sense because another was damaged is passed over, and what
//! a lost entry left open is closed.

mod calls;
mod family;
mod goal;
mod hooks;
mod jobs;
mod questions;
mod queue;
mod turns;
mod unattended;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use threadkeep_protocol::{ApprovalsReviewer, HookRunSummary, ThreadItem, Turn, TurnStatus, UserInput};

pub use self::calls::{Call, Phase};
pub(crate) use self::calls::{NOT_RUN, OUTCOME_UNKNOWN};
pub(crate) use self::family::activity;
pub use self::family::{Child, Family};
pub use self::goal::GoalState;
pub use self::hooks::HookState;
pub use self::jobs::KnownJobs;
pub use self::questions::{Question, QuestionId};
pub use self::queue::Queue;
pub use self::unattended::Due;
use self::unattended::Wakes;
use crate::approval::Grant;
use crate::conversation::{PromptItem, Usage};
use crate::log::{Entry, Origin, Plan, QuotaWait, Record, TurnKind};
use crate::{Prompt, Settings};

const PREVIEW_BYTES: usize = 200;

/// A thread as its log leaves it. The machine owns it, and changes it only by applying an entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub origin: Origin,
    /// The id of the thread that all forks and sub-agents of this one descend from. It is their shared cache key.
    pub root: String,
    pub name: Option<String>,
    pub git_info: Option<threadkeep_protocol::GitInfo>,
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
    /// What compactions have taken out of the prompt, oldest first.
    pub compacted_history: Vec<Arc<PromptItem>>,
    /// The last notice of each key since the last compaction.
    pub notices: BTreeMap<String, String>,
    pub plan: Option<Plan>,
    pub jobs: KnownJobs,
    pub queue: Queue,
    pub goal: GoalState,
    wakes: Wakes,
    /// What the last [`Entry::Setup`] says.
    pub setup: Option<String>,
    pub family: Family,
    pub hooks: HookState,
    pub turns: Vec<TurnRecord>,
    /// When each of the turns began that reverts have hidden.
    pub hidden_turn_starts: Vec<i64>,
    /// The rest of the last turn's state, while it runs.
    pub active: Option<ActiveTurn>,
    /// The questions that wait for an answer.
    pub questions: BTreeMap<QuestionId, Question>,
    /// The reverts that can still be taken back, oldest first.
    pub reverts: Vec<Revert>,
    pub total_usage: Usage,
    pub last_usage: Usage,
    pub next_seq: u64,
}

/// A turn as clients see it, with what the daemon needs to know besides.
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

/// What is known of a turn only while it runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ActiveTurn {
    /// The model has something that it has not answered.
    pub wants_answer: bool,
    pub has_message: bool,
    /// The thread's plan is from this turn.
    pub has_plan: bool,
    /// The calls of the current step, until all have finished.
    pub calls: Vec<Call>,
    /// What the daemon logged when it began to track files, until it has ended that.
    pub file_tracking: Option<Value>,
    pub tokens: u64,
    pub failing: FailingSteps,
    pub quota_wait: Option<QuotaWait>,
    /// How often it has waited for its quota since the model or the user last spoke.
    pub quota_waits: u32,
}

/// Steps in a row that made the very same calls, of which one failed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FailingSteps {
    /// The name and the arguments of each call.
    calls: Vec<(String, Value)>,
    pub count: u32,
}

/// A revert that can be taken back: its entry's number, and what it did to files.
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
    /// A child has used tokens, for which its own log has the rows in the index.
    ChildSpent,
    QuestionClosed(QuestionId),
    HookStarted(Box<HookRunSummary>),
    HookEnded(Box<HookRunSummary>),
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
            if *is_visible && let Entry::Rewound { to, .. } = &record.entry {
                below = *to;
            }
        }
        let mut state = Self::default();
        let mut changes = Vec::new();
        for ((seq, record), is_visible) in records.into_iter().zip(visible) {
            state.next_seq = seq;
            if is_visible {
                state.apply(record, &mut changes);
                changes.clear();
            } else {
                state.apply_lasting(&record);
                if matches!(record.entry, Entry::TurnStarted { .. }) {
                    state.hidden_turn_starts.push(record.at);
                }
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
        self.queue.apply(entry);
        self.goal.apply(*at, entry);
        self.apply_to_family(entry);
        match entry {
            Entry::Created(origin) => {
                if self.root.is_empty() {
                    let first_ancestor =
                        origin.lineage.as_ref().and_then(|lineage| lineage.ancestors.first());
                    self.root.clone_from(first_ancestor.unwrap_or(&origin.id));
                }
                self.origin = origin.clone();
                self.name = None;
                self.archived = false;
                self.created_at = *at;
                self.updated_at = *at;
                self.grants.clear();
                self.reverts.clear();
            }
            Entry::Settings(settings) => {
                if settings.sandbox_in_force() != self.settings.sandbox_in_force()
                    || settings.approvals != self.settings.approvals
                {
                    self.grants.clear();
                }
                self.settings.clone_from(settings);
            }
            Entry::GitInfo(git) => self.git_info = Some(git.clone()),
            Entry::Named(name) => self.name = Some(name.clone()),
            Entry::Message(message) if self.preview.is_empty() => {
                self.set_preview(message.input.iter().find_map(UserInput::as_text).unwrap_or_default());
            }
            Entry::Shown(item)
                if self.preview.is_empty()
                    && let ThreadItem::UserMessage(message) = &**item =>
            {
                self.set_preview(message.content.iter().find_map(UserInput::as_text).unwrap_or_default());
            }
            Entry::Goal(Some(goal)) if self.preview.is_empty() => self.set_preview(&goal.objective),
            Entry::Setup(setup) => self.setup = Some(setup.clone()),
            Entry::Archived(archived) => self.archived = *archived,
            Entry::TurnStarted { .. } | Entry::TurnEnded { .. } => self.updated_at = *at,
            Entry::Reply { usage: Some(usage), .. } | Entry::Spent(usage) => self.total_usage.add(usage),
            Entry::Rewound { undoes: true, .. } => {
                self.reverts.pop();
            }
            Entry::Rewound { files, .. } => {
                self.reverts.push(Revert { seq: self.next_seq, files: files.clone() })
            }
            _ => {}
        }
    }

    fn set_preview(&mut self, text: &str) {
        let text = text.trim();
        text[..text.floor_char_boundary(PREVIEW_BYTES)].clone_into(&mut self.preview);
    }

    pub fn active_turn(&self) -> Option<&TurnRecord> {
        if self.active.is_some() { self.turns.last() } else { None }
    }

    pub fn find_turn(&self, id: &str) -> Option<usize> {
        self.turns.iter().rposition(|record| record.turn.id == id)
    }

    /// The texts of the user's messages, oldest first.
    pub(crate) fn user_texts(&self) -> Vec<&str> {
        let mut texts = Vec::new();
        for item in self.turns.iter().flat_map(|record| &record.turn.items) {
            if let ThreadItem::UserMessage(message) = item {
                texts.extend(message.content.iter().filter_map(UserInput::as_text));
            }
        }
        texts
    }

    pub fn calls(&self) -> &[Call] {
        self.active.as_ref().map_or(&[], |active| &active.calls)
    }

    /// A call of the current step.
    pub fn call(&self, id: &str) -> Option<&Call> {
        self.calls().iter().find(|call| call.id == id)
    }

    /// The item that clients have been shown for a call of the current step.
    pub fn item_of(&self, call: &str) -> Option<&ThreadItem> {
        self.turns.last()?.turn.items.get(self.call(call)?.item?)
    }

    /// Whether the turn waits for a person's answer. It does not wait for an answer to a job's question.
    pub fn awaits_person(&self) -> bool {
        let holds_up_call = |question: &Question| self.call(&question.call).is_some_and(Call::is_open);
        self.awaits_input()
            || (self.questions.values().any(holds_up_call)
                && self.settings.reviewer == ApprovalsReviewer::User)
    }

    /// Whether the turn waits for an answer that is more than consent.
    pub fn awaits_input(&self) -> bool {
        self.questions.values().any(|question| question.approval.subject.is_for_person())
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
