//! Starting what the command line asks for, and knowing when that is over.
//!
//! It may take several turns: those of a goal, and those that a job's exit begins.

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use threadkeep_client::{Client, describe};
use threadkeep_protocol::*;

use super::Args;

/// What `exec` has started, as the thread's notifications have left it.
#[derive(Default)]
pub struct Work {
    /// The turn that is being shown.
    turn: Option<String>,
    last_turn: Option<Turn>,
    goal: Option<ThreadGoal>,
    /// Until the goal is announced as it was set, notifications are from before.
    awaits_goal: bool,
    waiting: Option<ThreadWaiting>,
    /// The last turn ended in order to wait, and so its answer is not the task's.
    expects_wake: bool,
}

/// What the first turn starts with.
pub struct Task {
    pub input: Vec<UserInput>,
    pub output_schema: Option<Value>,
    pub review: Option<ReviewTarget>,
}

impl Work {
    pub async fn start(client: &Client, args: &Args, thread: &Thread, task: Task) -> Result<Self> {
        let thread_id = thread.id.clone();
        let Task { input, output_schema, review } = task;
        if args.goal {
            let params = ThreadGoalSetParams {
                thread_id,
                objective: input.iter().find_map(UserInput::as_text).map(str::to_owned),
                status: Some(ThreadGoalStatus::Active),
                token_budget: args.goal_budget.map(Some),
            };
            return Ok(Self {
                goal: Some(client.call(params).await?.goal),
                awaits_goal: true,
                waiting: thread.waiting.clone(),
                ..Self::default()
            });
        }
        if let Some(target) = review {
            let started = client.call(ReviewStartParams { thread_id, target, delivery: None }).await?;
            return Ok(Self { turn: Some(started.turn.id), ..Self::default() });
        }
        let started = if input.is_empty() {
            ensure!(output_schema.is_none(), "--output-schema needs a new turn; give a prompt too");
            client.call(TurnContinueParams { thread_id }).await?
        } else {
            client.call(TurnStartParams { thread_id, input, output_schema, ..Default::default() }).await?
        };
        Ok(Self { turn: Some(started.turn.id), ..Self::default() })
    }

    /// Whether the notification, which is about this thread, is about this work.
    pub fn takes(&mut self, notification: &ServerNotification) -> bool {
        if let ServerNotification::ThreadStatusChanged(event) = notification {
            self.waiting.clone_from(&event.waiting);
        }
        if self.awaits_goal {
            let ServerNotification::ThreadGoalUpdated(event) = notification else {
                return turn_of(notification).is_none();
            };
            self.awaits_goal = Some(&event.goal) != self.goal.as_ref();
            self.turn.clone_from(&event.turn_id);
            return false;
        }
        // What sub-agents use between turns is announced under the last one.
        if self.last_turn.as_ref().is_some_and(|turn| turn_of(notification) == Some(turn.id.as_str())) {
            return false;
        }
        if let Some(id) = turn_of(notification)
            && self.turn.get_or_insert_with(|| id.to_owned()) != id
        {
            return false;
        }
        match notification {
            ServerNotification::TurnCompleted(event) => {
                self.turn = None;
                self.last_turn = Some(event.turn.clone());
                self.expects_wake = self.waiting.as_ref().is_some_and(|it| it.reason == WaitReason::Job);
            }
            ServerNotification::ThreadGoalUpdated(event) if self.goal.is_some() => {
                self.goal = Some(event.goal.clone());
            }
            ServerNotification::ThreadGoalCleared(_) => {
                if let Some(goal) = &mut self.goal {
                    goal.status = ThreadGoalStatus::Paused;
                    goal.reason = Some("Another client cleared it.".to_owned());
                }
            }
            _ => {}
        }
        true
    }

    pub fn is_over(&self) -> bool {
        if self.turn.is_some() || self.awaits_goal {
            return false;
        }
        if self.last_turn.as_ref().is_some_and(|turn| turn.status != TurnStatus::Completed) {
            return true;
        }
        let reason = self.waiting.as_ref().map(|waiting| waiting.reason);
        match &self.goal {
            Some(goal) => {
                goal.status != ThreadGoalStatus::Active || !matches!(reason, None | Some(WaitReason::Job))
            }
            None => reason != Some(WaitReason::Job),
        }
    }

    /// Fails unless the work, which is over, was done.
    pub fn check(&self, how_to_go_on: &str) -> Result<()> {
        if let Some(turn) = &self.last_turn {
            match (turn.status, &turn.error) {
                (TurnStatus::Completed, _) => {}
                (_, Some(error)) => bail!(describe::error(error)),
                (TurnStatus::Failed, None) => bail!("the turn failed{how_to_go_on}"),
                (_, None) => bail!("the turn was interrupted{how_to_go_on}"),
            }
        }
        let Some(goal) = &self.goal else {
            ensure!(!self.expects_wake, "the wait for a job or a sub-agent was stopped");
            return Ok(());
        };
        let how = match goal.status {
            ThreadGoalStatus::Complete => return Ok(()),
            ThreadGoalStatus::Active => "cannot go on",
            ThreadGoalStatus::Paused => "was stopped",
            ThreadGoalStatus::Blocked => "is blocked",
            ThreadGoalStatus::UsageLimited => "has run out of quota",
            ThreadGoalStatus::BudgetLimited => "has reached its budget",
        };
        let why = goal.reason.as_ref().or(self.waiting.as_ref().map(|waiting| &waiting.message));
        let why = why.map(|why| format!(" ({})", why.trim_end_matches('.'))).unwrap_or_default();
        bail!("the goal {how}{why}{how_to_go_on}")
    }
}

/// The turn of each notification that a view shows.
fn turn_of(notification: &ServerNotification) -> Option<&str> {
    Some(match notification {
        ServerNotification::TurnStarted(event) => &event.turn.id,
        ServerNotification::TurnCompleted(event) => &event.turn.id,
        ServerNotification::ItemStarted(event) => &event.turn_id,
        ServerNotification::ItemCompleted(event) => &event.turn_id,
        ServerNotification::AgentMessageDelta(event) => &event.turn_id,
        ServerNotification::TurnPlanUpdated(event) => &event.turn_id,
        ServerNotification::ThreadTokenUsageUpdated(event) => &event.turn_id,
        ServerNotification::Error(event) => &event.turn_id,
        _ => return None,
    })
}
