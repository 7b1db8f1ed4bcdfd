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
    daemon.threads.end_session(&params.thread_id).await?;
    for thread_id in children_first(&daemon, &params.thread_id).await? {
        let mut thread = daemon.threads.open_and_stop(&thread_id).await?;
        let unmerged = Box::pin(thread.release_worktree(params.discard_worktree == Some(true))).await?;
        thread.feed(Some(&caller), [Input::Archive(true)]).await?;
        if !unmerged.is_empty() {
            let message =
                format!("The archived thread keeps its worktree. {}", describe_unmerged(&thread, &unmerged));
            caller.connection.notify(machine::warning(&params.thread_id, &message));
        }
        daemon.notify_everyone(ThreadArchivedNotification { thread_id });
    }
    Ok(EmptyResponse {})
}

pub async fn unarchive(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadUnarchiveParams,
) -> Result<ThreadUnarchiveResponse> {
    let mut view = Default::default();
    for thread_id in children_first(&daemon, &params.thread_id).await? {
        let mut thread = daemon.threads.open(&thread_id).await?;
        // The conversation is wanted even if the project has gone, and the next turn tries again.
        if thread_id == params.thread_id
            && let Err(error) = Box::pin(thread.restore_worktree()).await
        {
            caller.connection.notify(machine::warning(thread.id(), &error.message));
        }
        thread.feed(Some(&caller), [Input::Archive(false)]).await?;
        daemon.notify_everyone(ThreadUnarchivedNotification { thread_id });
        view = thread.view();
    }
    Ok(ThreadUnarchiveResponse { thread: view })
}

pub async fn delete(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadDeleteParams,
) -> Result<EmptyResponse> {
    daemon.threads.end_session(&params.thread_id).await?;
    let ids = children_first(&daemon, &params.thread_id).await?;
    let discard = params.discard_worktree == Some(true);
    // One thread's unmerged work must keep the worktrees of those before it, too.
    if !discard && ids.len() > 1 {
        for id in &ids {
            let mut thread = daemon.threads.open_and_stop(id).await?;
            let unmerged = Box::pin(thread.unmerged_work()).await?;
            refuse_to_lose(&thread, &unmerged)?;
        }
    }
    for id in &ids {
        let mut thread = daemon.threads.open_and_stop(id).await?;
        let unmerged = Box::pin(thread.release_worktree(discard)).await?;
        refuse_to_lose(&thread, &unmerged)?;
    }
    for id in ids.clone() {
        let thread = daemon.threads.open_and_stop(&id).await?;
        thread.handle.store.delete(&id).await?;
        daemon.threads.close(thread).await;
        let home = daemon.services.home.clone();
        pools::TURNS.run(move || work::tools::output_files::remove_all(&home, &id)).await;
    }
    daemon.services.workspaces.remove_deleted().await;
    caller.respond_here();
    for thread_id in ids {
        daemon.notify_everyone(ThreadDeletedNotification { thread_id });
    }
    Ok(EmptyResponse {})
}

/// The ids of a thread's descendants, and then its own. In this order a crash leaves no child without its parent.
async fn children_first(daemon: &Daemon, id: &str) -> Result<Vec<String>> {
    let descendants = daemon.threads.open(id).await?.handle.store.descendants(id)?;
    Ok(descendants.into_iter().rev().map(|summary| summary.id).chain([id.to_owned()]).collect())
}

fn refuse_to_lose(thread: &Thread, unmerged: &[PathBuf]) -> Result<()> {
    if unmerged.is_empty() {
        return Ok(());
    }
    let message = format!("Nothing was deleted. {}", describe_unmerged(thread, unmerged));
    Err(Error::refused(message).with_data(json!({"unmerged": unmerged.len()})))
}

fn describe_unmerged(thread: &Thread, paths: &[PathBuf]) -> String {
    format!(
        "The worktree holds work that has not been merged: {}. `threadkeep merge {}` brings it in or says why it cannot, and --discard-worktree (discardWorktree) gives it up.",
        work::worktree::name_some(paths),
        thread.id()
    )
}
