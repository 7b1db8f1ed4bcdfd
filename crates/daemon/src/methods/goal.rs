//! A thread's goal.

use std::sync::Arc;

use threadkeep_agent::machine::{GoalChange, Input, Rejection};
use threadkeep_protocol::{
    ThreadGoalClearParams, ThreadGoalClearResponse, ThreadGoalGetParams, ThreadGoalGetResponse,
    ThreadGoalSetParams, ThreadGoalSetResponse,
};

use super::turns;
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};

const MAX_OBJECTIVE_CHARS: usize = 4_000;

pub async fn set(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadGoalSetParams,
) -> Result<ThreadGoalSetResponse> {
    let objective = params.objective.map(|text| text.trim().to_owned());
    if objective.as_ref().is_some_and(|text| text.is_empty() || text.chars().count() > MAX_OBJECTIVE_CHARS) {
        return Err(Error::invalid(format!(
            "an objective has 1 to {MAX_OBJECTIVE_CHARS} characters; put a longer one in a file, and name the file"
        )));
    }
    if params.token_budget.flatten().is_some_and(|budget| budget <= 0) {
        return Err(Error::invalid("a token budget must be above 0; null sets none"));
    }
    let token_budget = params.token_budget.map(|budget| budget.map(i64::unsigned_abs));
    let change = GoalChange { objective, status: params.status, token_budget };
    let mut thread = turns::open_for_turn(&daemon, &params.thread_id).await?;
    thread.leave_work(&caller, Input::SetGoal(change)).await?;
    Ok(ThreadGoalSetResponse { goal: thread.state().goal.view(thread.id()).ok_or(Rejection::NoGoal)? })
}

pub async fn get(
    daemon: Arc<Daemon>,
    _: Caller,
    params: ThreadGoalGetParams,
) -> Result<ThreadGoalGetResponse> {
    let thread = daemon.threads.open(&params.thread_id).await?;
    Ok(ThreadGoalGetResponse { goal: thread.state().goal.view(thread.id()) })
}

pub async fn clear(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadGoalClearParams,
) -> Result<ThreadGoalClearResponse> {
    let mut thread = daemon.threads.open(&params.thread_id).await?;
    let cleared = thread.state().goal.current.is_some();
    if cleared {
        thread.feed(Some(&caller), [Input::ClearGoal]).await?;
    }
    Ok(ThreadGoalClearResponse { cleared })
}
