//! The commands that start, line up and stop the thread's work.

use threadkeep_protocol::{
    ReviewStartParams, ReviewTarget, ThreadBackgroundTerminalsTerminateParams, ThreadCompactStartParams,
    ThreadGoalClearParams, ThreadGoalGetParams, ThreadGoalSetParams, ThreadGoalStatus, ThreadQueueAddParams,
    ThreadQueueDeleteParams, ThreadQueueListParams, ThreadQueueStartParams, ThreadSetNameParams,
    ThreadSettingsUpdateParams, ThreadStopParams, TurnContinueParams, TurnStartParams, UserInput,
};

use super::{Call, Outcome, Report};
use crate::text::one_line;
use crate::{Error, Result, describe, message};

const INIT: &str = "Write an AGENTS.md at the root of this project, for a coding agent that is new to it. Read the \
    project first. Give the commands that build, test and lint it, the layout, and the conventions that the code \
    follows and a newcomer would miss. Leave out whatever is plain from the files, and keep it under 60 lines. If \
    there is one already, correct and complete it, and keep what is still true.";

pub(super) async fn plan(call: Call) -> Result<Outcome> {
    let Call { client, state, words } = &call;
    if words.is_empty() {
        let collaboration_mode = Some(state.planning(!state.is_planning));
        client
            .call(ThreadSettingsUpdateParams {
                thread_id: state.id(),
                collaboration_mode,
                ..Default::default()
            })
            .await?;
        return Ok(Outcome::Quiet);
    }
    let params = TurnStartParams {
        thread_id: state.id(),
        input: message::input(client, &state.cwd, words).await?,
        collaboration_mode: Some(state.planning(true)),
        ..Default::default()
    };
    Ok(Outcome::Turn(Some(client.call(params).await?.turn.id)))
}

pub(super) async fn review(call: Call) -> Result<Outcome> {
    let is_one_word = |text: &str| !text.is_empty() && !text.contains(char::is_whitespace);
    let target = match call.split() {
        ("", _) => ReviewTarget::UncommittedChanges,
        ("branch", name) if is_one_word(name) => ReviewTarget::BaseBranch { branch: name.to_owned() },
        ("commit", sha) if is_one_word(sha) => ReviewTarget::Commit { sha: sha.to_owned(), title: None },
        _ => ReviewTarget::Custom { instructions: call.words.clone() },
    };
    let params = ReviewStartParams { thread_id: call.thread_id(), target, delivery: None };
    Ok(Outcome::Turn(Some(call.client.call(params).await?.turn.id)))
}

pub(super) async fn goal(call: Call) -> Result<Outcome> {
    let (client, thread_id) = (&call.client, call.thread_id());
    let mut params = ThreadGoalSetParams { thread_id: thread_id.clone(), ..Default::default() };
    match call.split() {
        ("", _) => {
            let goal = client.call(ThreadGoalGetParams { thread_id }).await?.goal;
            let none = "There is no goal. /goal OBJECTIVE sets one.";
            return Ok(Outcome::Said(goal.as_ref().map_or(none.to_owned(), describe::goal)));
        }
        ("clear", "") => {
            let was_set = client.call(ThreadGoalClearParams { thread_id }).await?.cleared;
            return Ok(if was_set { Outcome::Quiet } else { Outcome::Said("There is no goal.".to_owned()) });
        }
        ("pause", "") => params.status = Some(ThreadGoalStatus::Paused),
        ("resume", "") => params.status = Some(ThreadGoalStatus::Active),
        ("budget", tokens) if !tokens.contains(char::is_whitespace) => {
            let usage = "A budget is a number of tokens, such as /goal budget 200000.";
            params.token_budget = Some(Some(tokens.parse().map_err(|_| Error::Message(usage.to_owned()))?));
            return Ok(Outcome::Said(describe::goal(&client.call(params).await?.goal)));
        }
        _ => {
            params.objective = Some(call.words.clone());
            params.status = Some(ThreadGoalStatus::Active);
        }
    }
    let is_active = client.call(params).await?.goal.status == ThreadGoalStatus::Active;
    Ok(if is_active { Outcome::Turn(None) } else { Outcome::Quiet })
}

pub(super) async fn queue(call: Call) -> Result<Outcome> {
    let (client, thread_id) = (&call.client, call.thread_id());
    let list = ThreadQueueListParams { thread_id: thread_id.clone(), limit: Some(100), ..Default::default() };
    match call.words.as_str() {
        "" => {
            let queue = client.call(list).await?;
            let note = if queue.held { "They are held. /queue start sends the first." } else { "" };
            let mut report = Report::new("Queued messages", note);
            for (number, entry) in (1..).zip(&queue.data) {
                report.row(format!("{number}."), one_line(&describe::message(&entry.input), 200));
            }
            report.or("No message is queued.")
        }
        "start" => {
            let started =
                client.call(ThreadQueueStartParams { thread_id, queued_submission_id: None }).await?;
            Ok(Outcome::Turn(Some(started.turn.id)))
        }
        "clear" => {
            for entry in client.call(list).await?.data {
                let thread_id = thread_id.clone();
                client.call(ThreadQueueDeleteParams { thread_id, queued_submission_id: entry.id }).await?;
            }
            Ok(Outcome::Said("No message is queued.".to_owned()))
        }
        text => {
            let input = message::input(client, &call.state.cwd, text).await?;
            client.call(ThreadQueueAddParams { thread_id, input, ..Default::default() }).await?;
            Ok(Outcome::Quiet)
        }
    }
}

pub(super) async fn resume(call: Call) -> Result<Outcome> {
    Ok(Outcome::Turn(Some(
        call.client.call(TurnContinueParams { thread_id: call.thread_id() }).await?.turn.id,
    )))
}

pub(super) async fn compact(call: Call) -> Result<Outcome> {
    call.client.call(ThreadCompactStartParams { thread_id: call.thread_id() }).await?;
    Ok(Outcome::Turn(None))
}

pub(super) async fn stop(call: Call) -> Result<Outcome> {
    let (thread_id, process_id) = (call.thread_id(), call.words.clone());
    if process_id.is_empty() {
        call.client.call(ThreadStopParams { thread_id }).await?;
        return Ok(Outcome::Said("Nothing runs in this thread now.".to_owned()));
    }
    if call.client.call(ThreadBackgroundTerminalsTerminateParams { thread_id, process_id }).await?.terminated
    {
        return Ok(Outcome::Said(format!("Job {} was stopped.", call.words)));
    }
    Err(Error::Message(format!("This thread has no job {}; /ps lists them.", call.words)))
}

pub(super) async fn init(call: Call) -> Result<Outcome> {
    call.send(vec![UserInput::text(INIT)]).await
}

pub(super) async fn rename(call: Call) -> Result<Outcome> {
    if call.words.is_empty() {
        return Err(Error::Message("The command is /rename NAME".to_owned()));
    }
    call.client.call(ThreadSetNameParams { thread_id: call.thread_id(), name: call.words.clone() }).await?;
    Ok(Outcome::Said(format!("The thread is now named “{}”.", call.words)))
}
