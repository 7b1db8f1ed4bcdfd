//! Naming, archiving and deleting threads.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use threadkeep_agent::machine::{self, Input};
use threadkeep_protocol::{
    EmptyResponse, ThreadArchiveParams, ThreadArchivedNotification, ThreadDeleteParams,
    ThreadDeletedNotification, ThreadMetadataUpdateParams, ThreadNameUpdatedNotification, ThreadReadResponse,
    ThreadSetNameParams, ThreadUnarchiveParams, ThreadUnarchiveResponse, ThreadUnarchivedNotification,
};

use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::thread::Thread;
use crate::{pools, work};

const MAX_NAME_BYTES: usize = 1_000;
const NAMED_UNMERGED: usize = 5;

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

pub async fn update_metadata(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadMetadataUpdateParams,
) -> Result<ThreadReadResponse> {
    let mut thread = daemon.threads.open(&params.thread_id).await?;
    if let Some(mut changes) = params.git_info {
        let mut git = thread.state().git_info.clone().unwrap_or_default();
        for (name, field) in
            [("sha", &mut git.sha), ("branch", &mut git.branch), ("originUrl", &mut git.origin_url)]
        {
            let Some(value) = changes.remove(name) else { continue };
            if value.as_ref().is_some_and(|text| text.trim().is_empty() || text.len() > MAX_NAME_BYTES) {
                return Err(Error::invalid(format!(
                    "gitInfo.{name} is null, or has 1 to {MAX_NAME_BYTES} bytes"
                )));
            }
            *field = value;
        }
        thread.feed(Some(&caller), [Input::GitInfo(git)]).await?;
    }
    Ok(ThreadReadResponse { thread: thread.view() })
}

pub async fn archive(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadArchiveParams,
) -> Result<EmptyResponse> {
    let mut thread = daemon.threads.open_and_stop(&params.thread_id).await?;
    let unmerged = Box::pin(thread.release_worktree(params.discard_worktree == Some(true))).await?;
    thread.feed(Some(&caller), [Input::Archive(true)]).await?;
    if !unmerged.is_empty() {
        let message =
            format!("The archived thread keeps its worktree. {}", describe_unmerged(&thread, &unmerged));
        caller.connection.notify(machine::warning(thread.id(), &message));
    }
    daemon.notify_everyone(ThreadArchivedNotification { thread_id: params.thread_id });
    Ok(EmptyResponse {})
}

pub async fn unarchive(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadUnarchiveParams,
) -> Result<ThreadUnarchiveResponse> {
    let mut thread = daemon.threads.open(&params.thread_id).await?;
    // The conversation is wanted even if the project has gone, and the next turn tries again.
    if let Err(error) = Box::pin(thread.restore_worktree()).await {
        caller.connection.notify(machine::warning(thread.id(), &error.message));
    }
    thread.feed(Some(&caller), [Input::Archive(false)]).await?;
    daemon.notify_everyone(ThreadUnarchivedNotification { thread_id: params.thread_id });
    Ok(ThreadUnarchiveResponse { thread: thread.view() })
}

pub async fn delete(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadDeleteParams,
) -> Result<EmptyResponse> {
    let mut thread = daemon.threads.open_and_stop(&params.thread_id).await?;
    let unmerged = Box::pin(thread.release_worktree(params.discard_worktree == Some(true))).await?;
    if !unmerged.is_empty() {
        let message = format!("Nothing was deleted. {}", describe_unmerged(&thread, &unmerged));
        return Err(Error::refused(message).with_data(json!({"unmerged": unmerged.len()})));
    }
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

fn describe_unmerged(thread: &Thread, paths: &[PathBuf]) -> String {
    let mut names: Vec<_> = paths.iter().take(NAMED_UNMERGED).map(|path| format!("{path:?}")).collect();
    if paths.len() > names.len() {
        names.push(format!("and {} more", paths.len() - names.len()));
    }
    format!(
        "The worktree holds work that has not been merged: {}. `threadkeep merge {}` brings it in, and --discard-worktree (discardWorktree) gives it up.",
        names.join(", "),
        thread.id()
    )
}
