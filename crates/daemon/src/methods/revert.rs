//! Taking turns back, merging a worktree, and taking either back in turn.

use std::sync::Arc;

use threadkeep_protocol::{
    ThreadRevertParams, ThreadRevertResponse, ThreadRevertUndoParams, ThreadWorktreeMergeParams,
};

use super::history::newest_cursors;
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::thread::{Locked, RevertRequest};

pub async fn revert(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadRevertParams,
) -> Result<ThreadRevertResponse> {
    let mut thread = daemon.threads.open(&params.thread_id).await?;
    let mut request = thread.revert_before(&params)?;
    if !thread.state().family.children.is_empty() && thread.state().active.is_none() {
        let (length, store) = (thread.state().turns.len(), thread.handle.store.clone());
        if params.dry_run == Some(true) {
            drop(thread);
        } else {
            daemon.threads.stop_children(thread, request.since).await?;
        }
        for descendant in store.descendants(&params.thread_id)? {
            request.add_child(daemon.threads.open(&descendant.id).await?.state());
        }
        thread = daemon.threads.open(&params.thread_id).await?;
        if thread.state().turns.len() != length {
            return Err(Error::refused("the thread went on while its sub-agents were stopping; try again"));
        }
    }
    carry_out(&caller, thread, request, params.dry_run == Some(true)).await
}

pub async fn undo(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadRevertUndoParams,
) -> Result<ThreadRevertResponse> {
    let thread = daemon.threads.open(&params.thread_id).await?;
    let request = thread.undo_of_last_revert(params.force == Some(true))?;
    carry_out(&caller, thread, request, params.dry_run == Some(true)).await
}

pub async fn merge(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadWorktreeMergeParams,
) -> Result<ThreadRevertResponse> {
    let mut thread = daemon.threads.open(&params.thread_id).await?;
    let response = thread.merge_worktree(&caller, params.dry_run == Some(true)).await?;
    Ok(ThreadRevertResponse { thread: thread.view(), ..response })
}

async fn carry_out(
    caller: &Caller,
    mut thread: Locked,
    request: RevertRequest,
    dry_run: bool,
) -> Result<ThreadRevertResponse> {
    let mut response = thread.revert(caller, request, dry_run).await?;
    (response.turns_backwards_cursor, response.items_backwards_cursor) = newest_cursors(thread.state());
    response.thread = thread.view();
    response.thread.turns = thread.turns().await;
    Ok(response)
}
