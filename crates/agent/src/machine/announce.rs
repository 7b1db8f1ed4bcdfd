//! Notifications. They are read from the state after each entry, so live items equal replayed ones.

use threadkeep_protocol::{
    ErrorNotification, HookCompletedNotification, HookStartedNotification, ItemCompletedNotification,
    ItemStartedNotification, ServerNotification, ThreadActiveFlag, ThreadGoalClearedNotification,
    ThreadGoalUpdatedNotification, ThreadQueueChangedNotification, ThreadStatus,
    ThreadStatusChangedNotification, ThreadTokenUsage, ThreadTokenUsageUpdatedNotification, ThreadWaiting,
    TokenUsageBreakdown, Turn, TurnCompletedNotification, TurnItemsView, TurnPlanUpdatedNotification,
    TurnStartedNotification, WarningNotification,
};

use super::{Effect, Machine};
use crate::conversation::Usage;
use crate::index;
use crate::state::{Change, TurnRecord};

/// What clients know of the thread as a whole. They are told what a step has changed of it.
pub(super) struct Announced {
    status: ThreadStatus,
    waiting: Option<ThreadWaiting>,
    queue_version: u64,
    goal_version: u64,
}

impl Machine {
    pub fn status(&self) -> ThreadStatus {
        if self.state.active.is_none() {
            ThreadStatus::Idle
        } else if self.state.awaits_input() {
            ThreadStatus::Active { active_flags: vec![ThreadActiveFlag::WaitingOnUserInput] }
        } else if self.state.awaits_person() {
            ThreadStatus::Active { active_flags: vec![ThreadActiveFlag::WaitingOnApproval] }
        } else {
            ThreadStatus::Active { active_flags: Vec::new() }
        }
    }

    pub fn token_usage(&self) -> ThreadTokenUsage {
        let number = |tokens: u64| i64::try_from(tokens).unwrap_or(i64::MAX);
        let breakdown = |usage: Usage| TokenUsageBreakdown {
            total_tokens: number(usage.total()),
            input_tokens: number(usage.input),
            cached_input_tokens: number(usage.cached),
            cache_write_input_tokens: number(usage.cache_write),
            output_tokens: number(usage.output),
            reasoning_output_tokens: number(usage.reasoning),
        };
        ThreadTokenUsage {
            total: breakdown(self.state.total_usage),
            last: breakdown(self.state.last_usage),
            model_context_window: self.window().map(number),
        }
    }

    pub(super) fn announced(&self) -> Announced {
        Announced {
            status: self.status(),
            waiting: self.waiting(),
            queue_version: self.state.queue.version,
            goal_version: self.state.goal.version,
        }
    }

    /// These go before `turn/completed`, after which many clients stop reading.
    pub(super) fn announce_status(&mut self, before: Announced) {
        let Announced { status, waiting, queue_version, goal_version } = self.announced();
        let thread_id = || self.state.origin.id.clone();
        let ends = matches!(self.effects.last(), Some(Effect::Notify(ServerNotification::TurnCompleted(_))));
        let mut news = Vec::new();
        if queue_version != before.queue_version {
            news.push(ThreadQueueChangedNotification { thread_id: thread_id() }.into());
        }
        if goal_version != before.goal_version {
            news.push(self.goal_notification(ends || self.state.active.is_some()));
        }
        if status != before.status || waiting != before.waiting {
            news.push(ThreadStatusChangedNotification { thread_id: thread_id(), status, waiting }.into());
        }
        let place = if ends { self.effects.len() - 1 } else { self.effects.len() };
        self.effects.splice(place..place, news.into_iter().map(Effect::Notify));
    }

    /// The goal as it stands, or that there is none.
    pub fn goal_notification(&self, names_turn: bool) -> ServerNotification {
        let thread_id = self.state.origin.id.clone();
        let turn = if names_turn { self.state.turns.last() } else { None };
        let turn_id = turn.map(|record| record.turn.id.clone());
        match self.state.goal.view(&thread_id) {
            Some(goal) => ThreadGoalUpdatedNotification { thread_id, turn_id, goal }.into(),
            None => ThreadGoalClearedNotification { thread_id }.into(),
        }
    }

    pub(super) fn warn(&mut self, message: &str) {
        self.effects.push(Effect::Notify(warning(&self.state.origin.id, message)));
    }

    pub(super) fn announce(&mut self, change: Change) {
        self.effects.extend(index::of_change(&self.state, &change).map(Effect::Index));
        // A revert may have left no turn.
        if let Change::QuestionClosed(question) = change {
            return self.effects.push(Effect::CloseQuestion(question));
        }
        let Some(record) = self.state.turns.last() else { return };
        let thread_id = self.state.origin.id.clone();
        let turn_id = record.turn.id.clone();
        let notification = match change {
            Change::TurnStarted => {
                TurnStartedNotification { thread_id, turn: record.view(TurnItemsView::NotLoaded) }.into()
            }
            Change::TurnEnded => {
                if let Some(error) = record.turn.error.clone() {
                    let failed =
                        ErrorNotification { thread_id: thread_id.clone(), turn_id, error, will_retry: false };
                    self.effects.push(Effect::Notify(failed.into()));
                }
                TurnCompletedNotification { thread_id, turn: record.view(TurnItemsView::NotLoaded) }.into()
            }
            Change::ItemStarted(index) => ItemStartedNotification {
                thread_id,
                turn_id,
                item: record.turn.items[index].clone(),
                started_at_ms: self.now,
            }
            .into(),
            Change::ItemCompleted(index) => {
                let item = record.turn.items[index].clone();
                ItemCompletedNotification { thread_id, turn_id, item, completed_at_ms: self.now }.into()
            }
            Change::Plan => {
                let Some(plan) = self.state.plan.clone() else { return };
                TurnPlanUpdatedNotification {
                    thread_id,
                    turn_id,
                    explanation: plan.explanation,
                    plan: plan.steps,
                }
                .into()
            }
            Change::Spent(_) | Change::ChildSpent => {
                ThreadTokenUsageUpdatedNotification { thread_id, turn_id, token_usage: self.token_usage() }
                    .into()
            }
            Change::HookStarted(run) => {
                HookStartedNotification { thread_id, turn_id: Some(turn_id), run: *run }.into()
            }
            Change::HookEnded(run) => {
                HookCompletedNotification { thread_id, turn_id: Some(turn_id), run: *run }.into()
            }
            Change::Touched(_) | Change::QuestionClosed(_) => return,
            Change::PrefixBroke { cause, warn: true } => {
                warning(&thread_id, &format!("The prompt cache starts anew, because {cause}."))
            }
            // The compaction's item, or the revert's notification, says why.
            Change::PrefixBroke { warn: false, .. } => return,
        };
        self.effects.push(Effect::Notify(notification));
    }
}

impl TurnRecord {
    pub fn view(&self, items_view: TurnItemsView) -> Turn {
        let Turn {
            ref id, ref items, status, ref error, started_at, completed_at, duration_ms, woken, ..
        } = self.turn;
        let items = match items_view {
            TurnItemsView::NotLoaded => Vec::new(),
            TurnItemsView::Summary => {
                let message =
                    items.iter().find(|item| matches!(item, threadkeep_protocol::ThreadItem::UserMessage(_)));
                message.into_iter().chain(self.last_answer()).cloned().collect()
            }
            TurnItemsView::Full => items.clone(),
        };
        Turn {
            id: id.clone(),
            items,
            items_view,
            status,
            error: error.clone(),
            started_at,
            completed_at,
            duration_ms,
            woken,
        }
    }
}

pub fn warning(thread: &str, message: &str) -> ServerNotification {
    WarningNotification { thread_id: Some(thread.to_owned()), message: message.to_owned() }.into()
}
