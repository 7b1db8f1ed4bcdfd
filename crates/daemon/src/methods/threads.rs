//! Naming, archiving and deleting threads.

use std::sync::Arc;

use threadkeep_agent::machine::Input;
use threadkeep_protocol::{
    EmptyResponse, ThreadArchiveParams, ThreadArchivedNotification, ThreadDeleteParams,
    ThreadDeletedNotification, ThreadNameUpdatedNotification, ThreadSetNameParams, ThreadUnarchiveParams,
    ThreadUnarchiveResponse, ThreadUnarchivedNotification,
};

use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::thread::{Handle, Locked, open};
use crate::{blocking, work};

const MOST_NAME_BYTES: usize = 1_000;

pub async fn set_name(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadSetNameParams,
) -> Result<EmptyResponse> {
    let name = params.name.trim().to_owned();
    if name.is_empty() || name.len() > MOST_NAME_BYTES {
        return Err(Error::invalid(format!("a name has 1 to {MOST_NAME_BYTES} bytes")));
    }
    open(&daemon, &params.thread_id).await?.feed(Some(&caller), [Input::Name(name.clone())]).await?;
    daemon.tell_everyone(ThreadNameUpdatedNotification {
        thread_id: params.thread_id,
        thread_name: Some(name),
    });
    Ok(EmptyResponse {})
}

pub async fn archive(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadArchiveParams,
) -> Result<EmptyResponse> {
    let mut thread = open_and_stop(&daemon, &params.thread_id).await?;
    thread.feed(Some(&caller), [Input::Archive(true)]).await?;
    daemon.tell_everyone(ThreadArchivedNotification { thread_id: params.thread_id });
    Ok(EmptyResponse {})
}

pub async fn unarchive(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadUnarchiveParams,
) -> Result<ThreadUnarchiveResponse> {
    let mut thread = open(&daemon, &params.thread_id).await?;
    thread.feed(Some(&caller), [Input::Archive(false)]).await?;
    daemon.tell_everyone(ThreadUnarchivedNotification { thread_id: params.thread_id });
    Ok(ThreadUnarchiveResponse { thread: thread.view() })
}

pub async fn delete(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadDeleteParams,
) -> Result<EmptyResponse> {
    let thread = open_and_stop(&daemon, &params.thread_id).await?;
    thread.handle.store.delete(&params.thread_id).await?;
    daemon.threads.close(thread).await;
    let (home, id) = (daemon.home.clone(), params.thread_id.clone());
    blocking(move || work::remove_outputs(&home, &id)).await;
    caller.respond_here();
    daemon.tell_everyone(ThreadDeletedNotification { thread_id: params.thread_id });
    Ok(EmptyResponse {})
}

/// The thread with no turn and no job running.
async fn open_and_stop(daemon: &Arc<Daemon>, id: &str) -> Result<Locked> {
    loop {
        let mut thread = open(daemon, id).await?;
        if thread.state().active.is_none() {
            thread.bench.jobs.stop_all().await;
            return Ok(thread);
        }
        thread.interrupt().await;
        Handle::wait_for_end(thread).await;
    }
}
