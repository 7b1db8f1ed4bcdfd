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
use crate::{pools, work};

const MAX_NAME_BYTES: usize = 1_000;

pub async fn set_name(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadSetNameParams,
) -> Result<EmptyResponse> {
    let name = params.name.trim().to_owned();
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(Error::invalid(format!("a name has 1 to {MAX_NAME_BYTES} bytes")));
    }
    daemon.threads.open(&params.thread_id).await?.feed(Some(&caller), [Input::Name(name.clone())]).await?;
    daemon.notify_everyone(ThreadNameUpdatedNotification {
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
    let mut thread = daemon.threads.open_and_stop(&params.thread_id).await?;
    thread.feed(Some(&caller), [Input::Archive(true)]).await?;
    daemon.notify_everyone(ThreadArchivedNotification { thread_id: params.thread_id });
    Ok(EmptyResponse {})
}

pub async fn unarchive(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadUnarchiveParams,
) -> Result<ThreadUnarchiveResponse> {
    let mut thread = daemon.threads.open(&params.thread_id).await?;
    thread.feed(Some(&caller), [Input::Archive(false)]).await?;
    daemon.notify_everyone(ThreadUnarchivedNotification { thread_id: params.thread_id });
    Ok(ThreadUnarchiveResponse { thread: thread.view() })
}

pub async fn delete(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadDeleteParams,
) -> Result<EmptyResponse> {
    let thread = daemon.threads.open_and_stop(&params.thread_id).await?;
    thread.handle.store.delete(&params.thread_id).await?;
    daemon.threads.close(thread).await;
    daemon.services.workspaces.remove_deleted().await;
    let home = daemon.services.home.clone();
    let id = params.thread_id.clone();
    pools::TURNS.run(move || work::tools::output_files::remove_all(&home, &id)).await;
    caller.respond_here();
    daemon.notify_everyone(ThreadDeletedNotification { thread_id: params.thread_id });
    Ok(EmptyResponse {})
}
