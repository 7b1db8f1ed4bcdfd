//! Starting, steering and interrupting turns.

use std::sync::Arc;

use threadkeep_agent::log::Message;
use threadkeep_agent::machine::{Input, TurnRequest};
use threadkeep_protocol::{
    CollaborationModeListParams, CollaborationModeListResponse, CollaborationModeMask, EmptyResponse,
    ModeKind, ReviewStartParams, ReviewStartResponse, ThreadCompactStartParams, ThreadPauseParams,
    ThreadShellCommandParams, Turn, TurnContinueParams, TurnDetachParams, TurnInterruptParams,
    TurnStartParams, TurnStartResponse, TurnSteerParams, TurnSteerResponse,
};

use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::new_id;
use crate::settings::SettingsPatch;
use crate::thread::{Locked, TurnStart};
use crate::work::message;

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
    let mut thread = open_for_turn(&daemon, &params.thread_id).await?;
    let patch = SettingsPatch::of_turn(&mut params);
    let named_reviewer = patch.reviewer;
    let turn_config = Arc::new(thread.resolve_for(&caller.connection, patch)?);
    let message = message::compose(
        &turn_config,
        &thread.resources,
        params.input,
        params.additional_context,
        params.client_user_message_id,
    )
    .await?;
    let request = TurnRequest::Message(Message { output_schema: params.output_schema, ..message });
    let start = TurnStart { request, caller: Some(&caller), named_reviewer, turn_config: Some(turn_config) };
    Ok(TurnStartResponse { turn: thread.start_turn(start).await? })
}

pub async fn resume(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: TurnContinueParams,
) -> Result<TurnStartResponse> {
    Ok(TurnStartResponse { turn: run(&daemon, &caller, &params.thread_id, TurnRequest::Continue).await? })
}

pub async fn review(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ReviewStartParams,
) -> Result<ReviewStartResponse> {
    let turn = run(
        &daemon,
        &caller,
        &params.thread_id,
        TurnRequest::Review { item: new_id(), target: params.target },
    )
    .await?;
    Ok(ReviewStartResponse { turn, review_thread_id: params.thread_id })
}

pub async fn compact(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadCompactStartParams,
) -> Result<EmptyResponse> {
    run(&daemon, &caller, &params.thread_id, TurnRequest::Compact).await.map(|_| EmptyResponse {})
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
    let request = TurnRequest::Command { item: new_id(), script: params.command, timeout_ms };
    run(&daemon, &caller, &params.thread_id, request).await.map(|_| EmptyResponse {})
}

pub async fn steer(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: TurnSteerParams,
) -> Result<TurnSteerResponse> {
    let mut thread = daemon.threads.open(&params.thread_id).await?;
    let turn_config = thread.turn_config()?;
    let message = message::compose(
        &turn_config,
        &thread.resources,
        params.input,
        params.additional_context,
        params.client_user_message_id,
    )
    .await?;
    thread.feed(Some(&caller), [Input::Steer { turn: params.expected_turn_id.clone(), message }]).await?;
    Ok(TurnSteerResponse { turn_id: params.expected_turn_id })
}

pub async fn interrupt(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: TurnInterruptParams,
) -> Result<EmptyResponse> {
    let mut thread = daemon.threads.open(&params.thread_id).await?;
    thread.feed(Some(&caller), [Input::Interrupt { turn: params.turn_id }]).await?;
    Ok(EmptyResponse {})
}

pub async fn detach(daemon: Arc<Daemon>, caller: Caller, params: TurnDetachParams) -> Result<EmptyResponse> {
    daemon.threads.open(&params.thread_id).await?.feed(Some(&caller), [Input::Detach]).await?;
    Ok(EmptyResponse {})
}

pub async fn pause(daemon: Arc<Daemon>, caller: Caller, params: ThreadPauseParams) -> Result<EmptyResponse> {
    daemon.threads.open(&params.thread_id).await?.feed(Some(&caller), [Input::Pause]).await?;
    Ok(EmptyResponse {})
}

pub async fn list_modes(
    _: Arc<Daemon>,
    _: Caller,
    _: CollaborationModeListParams,
) -> Result<CollaborationModeListResponse> {
    let mask = |name: &str, mode| CollaborationModeMask {
        name: name.into(),
        mode: Some(mode),
        ..Default::default()
    };
    Ok(CollaborationModeListResponse {
        data: vec![mask("Plan", ModeKind::Plan), mask("Default", ModeKind::Default)],
    })
}

pub(super) async fn open_for_turn(daemon: &Daemon, id: &str) -> Result<Locked> {
    let thread = daemon.threads.open_for_turn(id).await?;
    if daemon.stopping.is_cancelled() {
        return Err(Error::refused("the daemon is stopping; connect again"));
    }
    Ok(thread)
}

/// Starts a turn that brings no settings.
async fn run(daemon: &Daemon, caller: &Caller, id: &str, request: TurnRequest) -> Result<Turn> {
    let mut thread = open_for_turn(daemon, id).await?;
    thread.start_turn(TurnStart { caller: Some(caller), ..TurnStart::new(request) }).await
}
