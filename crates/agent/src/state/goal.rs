//! A thread's goal: what it has cost, and whether its turns get anywhere.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use threadkeep_protocol::{ThreadGoal, ThreadGoalStatus};

use crate::log::{Entry, Goal, TurnKind};
use crate::tools::{goal, plan, question};

const MAX_REMEMBERED_CALLS: usize = 256;

/// A thread's goal, as a fold of its log. No revert takes it back, or unspends its tokens.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GoalState {
    pub current: Option<Goal>,
    /// Changes whenever `current` does.
    pub(crate) version: u64,
    /// Tokens count toward the goal: it is active, or has been in the running turn.
    pub(crate) is_charged: bool,
    /// The goal's turns that have begun since the last sign of progress.
    pub(crate) turns_without_progress: u32,
    /// During a turn, the time up to which `time_used` has been counted.
    clock: Option<i64>,
    /// Hashes of the latest calls that succeeded.
    calls: VecDeque<u64>,
}

impl GoalState {
    pub fn status(&self) -> Option<ThreadGoalStatus> {
        self.current.as_ref().map(|goal| goal.status)
    }

    pub fn is_active(&self) -> bool {
        self.status() == Some(ThreadGoalStatus::Active)
    }

    pub fn is_out_of_budget(&self) -> bool {
        self.status() == Some(ThreadGoalStatus::BudgetLimited)
    }

    pub fn view(&self, thread: &str) -> Option<ThreadGoal> {
        let goal = self.current.as_ref()?;
        let number = |tokens: u64| i64::try_from(tokens).unwrap_or(i64::MAX);
        Some(ThreadGoal {
            thread_id: thread.to_owned(),
            objective: goal.objective.clone(),
            status: goal.status,
            token_budget: goal.token_budget.map(number),
            tokens_used: number(goal.tokens_used),
            time_used_seconds: goal.time_used / 1000,
            created_at: goal.created_at / 1000,
            updated_at: goal.updated_at / 1000,
            reason: goal.reason.clone(),
        })
    }

    pub(super) fn apply(&mut self, at: i64, entry: &Entry) {
        match entry {
            Entry::Created(_) => *self = Self::default(),
            Entry::Goal(goal) => self.set(goal.as_deref().cloned(), at),
            Entry::TurnStarted { kind, .. } => {
                self.clock = Some(at);
                if *kind == TurnKind::Goal {
                    self.turns_without_progress += 1;
                }
            }
            Entry::TurnEnded { .. } => {
                self.clock = None;
                self.is_charged = self.is_active();
            }
            Entry::Message(_) => {
                self.turns_without_progress = 0;
                self.is_charged = self.is_active();
            }
            Entry::FileTrackingEnded { paths, .. } if !paths.is_empty() => self.turns_without_progress = 0,
            Entry::QuotaWait(_) => self.clock = Some(at),
            Entry::Reply { usage, .. } => {
                self.count_time(at);
                self.charge(usage.map_or(0, |usage| usage.total()));
            }
            Entry::Spent(usage) => self.charge(usage.total()),
            _ => {}
        }
    }

    fn set(&mut self, goal: Option<Goal>, at: i64) {
        if !self.is_charged && self.clock.is_some() {
            self.clock = Some(at);
        }
        self.current = goal;
        self.version += 1;
        self.is_charged = self.is_active() || (self.is_charged && self.clock.is_some());
        self.turns_without_progress = 0;
        self.calls.clear();
    }

    pub(super) fn charge(&mut self, tokens: u64) {
        if self.is_charged
            && let Some(goal) = &mut self.current
        {
            goal.tokens_used = goal.tokens_used.saturating_add(tokens);
            self.version += 1;
        }
    }

    /// Time is counted up to each reply, so that none passes while the daemon is down.
    fn count_time(&mut self, at: i64) {
        if self.is_charged
            && let (Some(goal), Some(since)) = (&mut self.current, self.clock)
        {
            goal.time_used += (at - since).max(0);
            goal.updated_at = at;
            self.clock = Some(at);
        }
    }

    /// A call is progress if it does or looks at something, and was not made before.
    pub(super) fn note_success(&mut self, tool: &str, arguments: &str) {
        if !self.is_active() || [plan::NAME, goal::NAME, question::NAME].contains(&tool) {
            return;
        }
        let mut hasher = DefaultHasher::new();
        (tool, arguments).hash(&mut hasher);
        let call = hasher.finish();
        if !self.calls.contains(&call) {
            self.calls.push_front(call);
            self.calls.truncate(MAX_REMEMBERED_CALLS);
            self.turns_without_progress = 0;
        }
    }
}
