//! Starting, steering and interrupting turns.

use std::sync::Arc;

use threadkeep_agent::log::Message;
use threadkeep_agent::machine::{Input, Rejection, Work};
use threadkeep_protocol::{
    ApprovalsReviewer, EmptyResponse, ReviewStartParams, ReviewStartResponse, ThreadCompactStartParams,
    ThreadShellCommandParams, Turn, TurnContinueParams, TurnInterruptParams, TurnItemsView, TurnStartParams,
    TurnStartResponse, TurnSteerParams, TurnSteerResponse,
};

use super::sessions::configure;
use super::settings::announce_change;
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::new_id;
use crate::thread::{Handle, Locked, open};
use crate::wishes::Wishes;
use crate::work::{Site, message};

/// During a turn, the message joins that turn.
pub async fn start(
    daemon: Arc<Daemon>,
    caller: Caller,
    mut params: TurnStartParams,
) -> Result<TurnStartResponse> {
    if params.tool_output.is_some() {
        return Err(Error::invalid(
            "a turn cannot start from toolOutput; send its text in additionalContext",
        ));
    }
    let mut thread = open_for_work(&daemon, &params.thread_id).await?;
    let config = thread.config(&caller.connection)?;
    let (wishes, current) = (Wishes::of_turn(&mut params), thread.state().settings.clone());
    let reviewer = wishes.reviewer;
    let settings = wishes.applied_to(&current, &config, &current.cwd)?;
    let site = Arc::new(Site::new(config, settings.clone()));
    let (context, client_id) = (params.additional_context, params.client_user_message_id);
    let message = message::compose(&site, &thread.handle, params.input, context, client_id).await?;
    let work = Work::Message(Message { output_schema: params.output_schema, ..message });
    let turn = begin(&caller, &mut thread, work, Some(site.clone()), reviewer).await?;
    announce_change(&thread, &current, &site.config);
    Ok(TurnStartResponse { turn })
}

pub async fn resume(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: TurnContinueParams,
) -> Result<TurnStartResponse> {
    Ok(TurnStartResponse { turn: run(&daemon, &caller, &params.thread_id, Work::Continue).await? })
}

pub async fn review(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ReviewStartParams,
) -> Result<ReviewStartResponse> {
    let turn =
        run(&daemon, &caller, &params.thread_id, Work::Review { item: new_id(), target: params.target })
            .await?;
    Ok(ReviewStartResponse { turn, review_thread_id: params.thread_id })
}

pub async fn compact(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadCompactStartParams,
) -> Result<EmptyResponse> {
    run(&daemon, &caller, &params.thread_id, Work::Compact).await.map(|_| EmptyResponse {})
}

pub async fn shell_command(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadShellCommandParams,
) -> Result<EmptyResponse> {
    if params.command.trim().is_empty() {
        return Err(Error::invalid("the command is empty"));
    }
    let timeout_ms = params.timeout_ms.map(|timeout| timeout.max(1));
    let work = Work::Command { item: new_id(), script: params.command, timeout_ms };
    run(&daemon, &caller, &params.thread_id, work).await.map(|_| EmptyResponse {})
}

pub async fn steer(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: TurnSteerParams,
) -> Result<TurnSteerResponse> {
    let mut thread = open(&daemon, &params.thread_id).await?;
    let (context, client_id) = (params.additional_context, params.client_user_message_id);
    let message = message::compose(&thread.site()?, &thread.handle, params.input, context, client_id).await?;
    thread.feed(Some(&caller), [Input::Steer { turn: params.expected_turn_id.clone(), message }]).await?;
    Ok(TurnSteerResponse { turn_id: params.expected_turn_id })
}

pub async fn interrupt(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: TurnInterruptParams,
) -> Result<EmptyResponse> {
    let mut thread = open(&daemon, &params.thread_id).await?;
    thread.feed(Some(&caller), [Input::Interrupt { turn: params.turn_id }]).await?;
    Ok(EmptyResponse {})
}

/// Waits out a turn that is ending, so that a message just after an interrupt starts the next.
async fn open_for_work(daemon: &Arc<Daemon>, id: &str) -> Result<Locked> {
    loop {
        let thread = open(daemon, id).await?;
        if daemon.stopping.is_cancelled() {
            return Err(Error::refused("the daemon is stopping; connect again"));
        }
        if thread.machine.admits(&Work::Compact) != Err(Rejection::Ending) {
            return Ok(thread);
        }
        Handle::wait_for_end(thread).await;
    }
}

async fn run(daemon: &Arc<Daemon>, caller: &Caller, id: &str, work: Work) -> Result<Turn> {
    begin(caller, &mut open_for_work(daemon, id).await?, work, None, None).await
}

async fn begin(
    caller: &Caller,
    thread: &mut Locked,
    work: Work,
    site: Option<Arc<Site>>,
    reviewer: Option<ApprovalsReviewer>,
) -> Result<Turn> {
    thread.machine.admits(&work)?;
    let settings = site.as_ref().map_or(&thread.state().settings, |site| &site.settings).clone();
    let is_new = thread.handle.audience.connections().iter().all(|other| other.id != caller.connection.id);
    let was_waiting = thread.machine.awaits_person();
    let wants_auto_review = thread.handle.audience.subscribe(&caller.connection, reviewer);
    let auto_review = wants_auto_review || settings.reviewer == ApprovalsReviewer::AutoReview;
    if thread.state().active.is_none() {
        thread.adopt(&caller.connection, site);
    }
    let inputs = [configure(thread, settings).await, Input::Start { turn: new_id(), auto_review, work }];
    thread.feed(Some(caller), inputs).await?;
    if is_new && was_waiting {
        thread.ask_newcomer(&caller.connection);
    }
    let turn = thread.state().turns.last().ok_or_else(|| Error::internal("the turn did not start"))?;
    Ok(turn.view(TurnItemsView::NotLoaded))
}
