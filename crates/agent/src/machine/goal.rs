//! Setting a goal, and the ways that it stops.

use threadkeep_protocol::{CodexErrorInfo, ThreadGoalStatus, TurnError, TurnStatus};

use super::{Machine, Rejection};
use crate::context;
use crate::log::{Entry, Goal, Notice, Outcome};

const MAX_TURNS_WITHOUT_PROGRESS: u32 = 3;
const MAX_REASON_BYTES: usize = 1_000;

/// What a client says of the goal. Whatever it leaves out stays as it is.
#[derive(Debug, Default)]
pub struct GoalChange {
    pub objective: Option<String>,
    pub status: Option<ThreadGoalStatus>,
    pub token_budget: Option<Option<u64>>,
}

impl Machine {
    pub(super) fn set_goal(&mut self, change: GoalChange) -> Result<(), Rejection> {
        self.takes_direct_input()?;
        if self.state.archived {
            return Err(Rejection::Archived);
        }
        let goes_on = |old: &Goal, objective: &str| {
            old.objective == objective && old.status != ThreadGoalStatus::Complete
        };
        let mut goal = match (self.state.goal.current.clone(), change.objective) {
            (None, None) => return Err(Rejection::NoGoal),
            (Some(old), None) => old,
            (Some(old), Some(objective)) if goes_on(&old, &objective) => old,
            (_, Some(objective)) => Goal { objective, created_at: self.now, ..Goal::default() },
        };
        if let Some(status) = change.status {
            goal.status = status;
            goal.reason = None;
        }
        goal.token_budget = change.token_budget.unwrap_or(goal.token_budget);
        goal.updated_at = self.now;
        self.change_goal(Some(goal));
        Ok(())
    }

    /// A running turn is told, or it might complete one goal in the belief that it was another.
    pub(super) fn change_goal(&mut self, goal: Option<Goal>) {
        let pursued = |goal: &Option<Goal>| match goal {
            Some(goal) if goal.status == ThreadGoalStatus::Active => Some(goal.objective.clone()),
            _ => None,
        };
        let is_news = pursued(&goal) != pursued(&self.state.goal.current);
        self.append(Entry::Goal(goal.map(Box::new)));
        if is_news && self.state.active.as_ref().is_some_and(|turn| turn.wants_answer) && !self.is_ending() {
            let text = match &self.state.goal.current {
                Some(goal) if self.state.goal.is_active() => context::goal(goal),
                _ => "The user has stopped the goal. Do no more for it, and say where it stands.".to_owned(),
            };
            self.give_notice(Notice { key: None, text });
        }
    }

    /// The reply that passes the budget may be the very one that completes the goal.
    pub(super) fn end_goal_as_asked(&mut self, status: ThreadGoalStatus, reason: Option<String>) -> Outcome {
        if !self.state.goal.is_charged || self.state.goal.status().is_none() {
            return Outcome::failed("There is no goal to end.");
        }
        self.stop_goal(status, reason);
        Outcome::completed("The goal has ended. Tell the user where things stand.")
    }

    pub(super) fn pause_goal(&mut self, reason: &str) {
        if self.state.goal.is_active() {
            self.stop_goal(ThreadGoalStatus::Paused, Some(reason.to_owned()));
        }
    }

    /// A goal would otherwise start another turn at once, against the user's wish or into the same error.
    pub(super) fn stop_goal_with_turn(&mut self, status: TurnStatus, error: Option<&TurnError>) {
        if status == TurnStatus::Interrupted {
            self.pause_goal("Its turn was interrupted.");
        } else if let Some(error) = error
            && self.state.goal.is_active()
        {
            let status = match error.codex_error_info {
                Some(CodexErrorInfo::UsageLimitExceeded) => ThreadGoalStatus::UsageLimited,
                _ => ThreadGoalStatus::Blocked,
            };
            self.stop_goal(status, Some(error.message.clone()));
        }
    }

    pub(super) fn stop_goal_at_its_budget(&mut self) {
        if let Some(Goal { token_budget: Some(budget), tokens_used, .. }) = self.state.goal.current
            && tokens_used >= budget
            && self.state.goal.is_active()
        {
            let reason = format!("It has used {tokens_used} tokens of its budget of {budget}.");
            self.stop_goal(ThreadGoalStatus::BudgetLimited, Some(reason));
            self.stop_children(0);
        }
    }

    /// Ends the turn in place of a request that the goal cannot pay for. Returns whether it did.
    pub(super) fn end_turn_at_goals_budget(&mut self) -> bool {
        let is_over = self.state.goal.is_charged && self.state.goal.is_out_of_budget();
        if is_over {
            self.warn("The turn ends here, because its goal has used up its budget.");
            self.end(TurnStatus::Completed, None);
        }
        is_over
    }

    pub(super) fn stop_goal_without_progress(&mut self) {
        let goal = &self.state.goal;
        if goal.is_active() && goal.turns_without_progress >= MAX_TURNS_WITHOUT_PROGRESS {
            let reason = format!(
                "{MAX_TURNS_WITHOUT_PROGRESS} turns in a row made no progress: they changed no file, and no new call succeeded."
            );
            self.stop_goal(ThreadGoalStatus::Blocked, Some(reason));
        }
    }

    fn stop_goal(&mut self, status: ThreadGoalStatus, mut reason: Option<String>) {
        let Some(goal) = self.state.goal.current.clone() else { return };
        if let Some(reason) = &mut reason {
            reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        }
        self.append(Entry::Goal(Some(Box::new(Goal { status, reason, updated_at: self.now, ..goal }))));
    }
}
