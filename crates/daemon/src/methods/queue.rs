//! A thread's queue of messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use threadkeep_agent::log::{Message, QueueChange};
use threadkeep_agent::machine::{Input, Rejection, TurnRequest};
use threadkeep_protocol::{
    AdditionalContextEntry, EmptyResponse, QueuedSubmission, ThreadQueueAddParams, ThreadQueueAddResponse,
    ThreadQueueDeleteParams, ThreadQueueDeleteResponse, ThreadQueueListParams, ThreadQueueListResponse,
    ThreadQueueReorderParams, ThreadQueueStartParams, ThreadQueueUpdateParams, ThreadQueueUpdateResponse,
    TurnStartResponse, UserInput,
};

use super::{page, turns};
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::settings::SettingsPatch;
use crate::thread::{Thread, TurnStart};
use crate::work::message;

/// A message that comes just after an interrupt is not among those that the interrupt holds.
pub async fn add(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadQueueAddParams,
) -> Result<ThreadQueueAddResponse> {
    let mut thread = turns::open_for_turn(&daemon, &params.thread_id).await?;
    let message =
        compose(&thread, &caller, params.input, params.additional_context, params.client_user_message_id)
            .await?;
    let queued_submission = view(&message);
    thread.leave_work(&caller, Input::Queue(QueueChange::Add(Box::new(message)))).await?;
    Ok(ThreadQueueAddResponse { queued_submission })
}

pub async fn list(
    daemon: Arc<Daemon>,
    _: Caller,
    params: ThreadQueueListParams,
) -> Result<ThreadQueueListResponse> {
    let thread = daemon.threads.open(&params.thread_id).await?;
    let queue = &thread.state().queue;
    let (messages, next_cursor) =
        page(queue.messages.iter().collect(), params.cursor.as_deref(), params.limit)?;
    Ok(ThreadQueueListResponse {
        data: messages.into_iter().map(view).collect(),
        next_cursor,
        held: queue.is_held,
    })
}

pub async fn update(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadQueueUpdateParams,
) -> Result<ThreadQueueUpdateResponse> {
    let mut thread = daemon.threads.open(&params.thread_id).await?;
    let id = params.queued_submission_id;
    let client_id = thread.state().queue.find(&id).and_then(|old| old.client_id.clone());
    let message = Message {
        id,
        ..compose(&thread, &caller, params.input, params.additional_context, client_id).await?
    };
    let queued_submission = view(&message);
    thread.feed(Some(&caller), [Input::Queue(QueueChange::Replace(Box::new(message)))]).await?;
    Ok(ThreadQueueUpdateResponse { queued_submission })
}

pub async fn delete(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadQueueDeleteParams,
) -> Result<ThreadQueueDeleteResponse> {
    let mut thread = daemon.threads.open(&params.thread_id).await?;
    let deleted = thread.state().queue.find(&params.queued_submission_id).is_some();
    if deleted {
        thread.feed(Some(&caller), [Input::Queue(QueueChange::Remove(params.queued_submission_id))]).await?;
    }
    Ok(ThreadQueueDeleteResponse { deleted })
}

pub async fn reorder(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadQueueReorderParams,
) -> Result<EmptyResponse> {
    let mut thread = daemon.threads.open(&params.thread_id).await?;
    thread.feed(Some(&caller), [Input::Queue(QueueChange::Reorder(params.queued_submission_ids))]).await?;
    Ok(EmptyResponse {})
}

pub async fn start(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadQueueStartParams,
) -> Result<TurnStartResponse> {
    let mut thread = turns::open_for_turn(&daemon, &params.thread_id).await?;
    if thread.state().active.is_some() {
        return Err(Rejection::Busy.into());
    }
    let queue = &thread.state().queue;
    let message = match params.queued_submission_id {
        Some(id) => queue.find(&id).ok_or(Rejection::NotQueued(id))?,
        None => queue.messages.first().ok_or_else(|| Error::refused("the queue is empty"))?,
    };
    let start = TurnStart { caller: Some(&caller), ..TurnStart::new(TurnRequest::Message(message.clone())) };
    Ok(TurnStartResponse { turn: thread.start_turn(start).await? })
}

/// Files are read now, so that a bad path is refused while its sender is there to hear it.
async fn compose(
    thread: &Thread,
    caller: &Caller,
    input: Vec<UserInput>,
    context: Option<BTreeMap<String, AdditionalContextEntry>>,
    client_id: Option<String>,
) -> Result<Message> {
    let turn_config = Arc::new(thread.resolve_for(&caller.connection, SettingsPatch::default())?);
    let mut message = message::compose(&turn_config, &thread.resources, input, context, client_id).await?;
    message.client_id.get_or_insert_with(|| message.id.clone());
    Ok(message)
}

fn view(message: &Message) -> QueuedSubmission {
    QueuedSubmission {
        id: message.id.clone(),
        input: message.input.clone(),
        client_user_message_id: message.client_id.clone().unwrap_or_default(),
    }
}
