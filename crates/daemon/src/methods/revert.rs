//! Taking turns back, merging a worktree, and taking either back in turn.

use std::sync::Arc;

use threadkeep_agent::context;
use threadkeep_agent::log::Notice;
use threadkeep_agent::machine::Input;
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
    let dry_run = params.dry_run == Some(true);
    let mut undone_children = Vec::new();
    if !thread.state().family.children.is_empty() && thread.state().active.is_none() {
        let (length, store) = (thread.state().turns.len(), thread.handle.store.clone());
        if dry_run {
            drop(thread);
        } else {
            daemon.threads.stop_children(thread, request.since).await?;
        }
        for descendant in store.descendants(&params.thread_id)? {
            let child = daemon.threads.open(&descendant.id).await?;
            if request.add_child(child.state()) && !dry_run {
                undone_children.push(descendant.id);
            }
        }
        thread = daemon.threads.open(&params.thread_id).await?;
        if thread.state().turns.len() != length {
            return Err(Error::refused("the thread went on while its sub-agents were stopping; try again"));
        }
    }
    let response = Box::pin(carry_out(&caller, thread, request, dry_run)).await?;
    for id in undone_children {
        // The revert is done, whatever has become of the child.
        if let Ok(mut child) = daemon.threads.open(&id).await {
            let notice = Notice { key: None, text: context::work_undone() };
            let _ = child.feed(None, [Input::Notice(notice)]).await;
        }
    }
    Ok(response)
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
