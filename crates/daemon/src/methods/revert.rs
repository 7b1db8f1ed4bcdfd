//! Taking turns back, with what they did to files, and taking that back in turn.

use std::fs;
use std::sync::Arc;

use serde_json::{Value, json};
use threadkeep_agent::machine::{Input, Rejection};
use threadkeep_protocol::{
    PathProblem, RevertAction, RevertedFile, ThreadRevertParams, ThreadRevertResponse,
    ThreadRevertUndoParams, ThreadRevertedNotification,
};
use threadkeep_workspace::checkpoint::{ChangeKind, ChangeSet, CheckpointError, RevertPlan};

use super::history::newest_cursors;
use crate::blocking;
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::thread::{Locked, open};
use crate::work::files::Changes;
use crate::work::recovery::{self, Note};

struct Rewind {
    to: u64,
    undoes: bool,
    files: Vec<Value>,
    dry_run: bool,
}

pub async fn revert(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadRevertParams,
) -> Result<ThreadRevertResponse> {
    let thread = open(&daemon, &params.thread_id).await?;
    let first = thread.state().find_turn(&params.before_turn_id);
    let turns = &thread.state().turns[first
        .ok_or_else(|| Error::invalid(format!("the thread has no turn {}", params.before_turn_id)))?..];
    let files = turns
        .iter()
        .filter(|_| params.restore_files == Some(true))
        .flat_map(|turn| turn.files.clone())
        .collect();
    let rewind = Rewind { to: turns[0].seq, undoes: false, files, dry_run: params.dry_run == Some(true) };
    carry_out(&daemon, &caller, thread, rewind).await
}

pub async fn undo(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadRevertUndoParams,
) -> Result<ThreadRevertResponse> {
    let thread = open(&daemon, &params.thread_id).await?;
    let state = thread.state();
    let latest =
        state.reverts.last().ok_or_else(|| Error::refused("the thread has no revert to take back"))?;
    // Once the conversation has gone another way, only the files can come back.
    let has_moved_on = state.turns.last().is_some_and(|turn| turn.seq > latest.seq);
    let to = if has_moved_on { state.next_seq } else { latest.seq };
    let rewind = Rewind {
        to,
        undoes: true,
        files: latest.files.iter().cloned().collect(),
        dry_run: params.dry_run == Some(true),
    };
    carry_out(&daemon, &caller, thread, rewind).await
}

async fn carry_out(
    daemon: &Daemon,
    caller: &Caller,
    mut thread: Locked,
    rewind: Rewind,
) -> Result<ThreadRevertResponse> {
    if thread.state().active.is_some() {
        return Err(Rejection::Busy.into());
    }
    let mut response = ThreadRevertResponse::default();
    let plan = plan(daemon, caller, &mut thread, rewind.files, &mut response).await?;
    if !rewind.dry_run {
        let (checkpoints, id) = (daemon.checkpoints.clone(), thread.id().to_owned());
        let staged = blocking(move || plan.map(|plan| checkpoints.stage(plan, &id)).transpose())
            .await
            .map_err(Error::refused)?;
        let (files, seq) = (
            staged.as_ref().map(|staged| json!(Changes::Tracked(staged.changes.clone()))),
            thread.state().next_seq,
        );
        let checkpoints = daemon.checkpoints.clone();
        let apply = blocking(move || staged.map(|staged| checkpoints.apply(staged)).transpose());
        let entry = Input::Rewind { to: rewind.to, undoes: rewind.undoes, files };
        if rewind.undoes {
            // Repeating an undo that a crash cut short does no harm, so its entry can come last.
            apply.await.map_err(Error::refused)?;
            thread.feed(None, [entry]).await?;
        } else {
            let note = Note::Revert.path(&daemon.home, thread.id());
            recovery::write(note.clone(), seq.to_string().into()).await.map_err(Error::internal)?;
            let logged = thread.feed(None, [entry]).await;
            let applied = if logged.is_ok() { apply.await } else { Ok(None) };
            let _ = fs::remove_file(note);
            logged?;
            if let Err(error) = applied {
                if !matches!(error, CheckpointError::HalfApplied(_)) {
                    thread.feed(None, [Input::Rewind { to: seq, undoes: true, files: None }]).await?;
                }
                thread.reload().await?;
                return Err(Error::refused(error));
            }
        }
        thread.reload().await?;
        caller.respond_here();
        thread.handle.audience.tell(&ThreadRevertedNotification { thread_id: thread.id().to_owned() }.into());
    }
    (response.turns_backwards_cursor, response.items_backwards_cursor) = newest_cursors(thread.state());
    response.thread = thread.view();
    response.thread.turns = thread.turns_if(true, caller).await;
    Ok(response)
}

async fn plan(
    daemon: &Daemon,
    caller: &Caller,
    thread: &mut Locked,
    files: Vec<Value>,
    response: &mut ThreadRevertResponse,
) -> Result<Option<RevertPlan>> {
    let mut sets: Vec<ChangeSet> = Vec::new();
    for changes in files {
        match serde_json::from_value(changes)? {
            Changes::Tracked(set) => sets.push(set),
            Changes::Untracked => {
                let reason = "a turn had no checkpoint, so whatever it changed stays".to_owned();
                response.skipped = vec![PathProblem { path: thread.state().settings.cwd.clone(), reason }];
            }
        }
    }
    if sets.is_empty() {
        return Ok(None);
    }
    thread.adopt(&caller.connection, None);
    let (checkpoints, site) = (daemon.checkpoints.clone(), thread.site()?);
    let plan = blocking(move || checkpoints.plan_revert(&sets, &site.checkpoint_scope()))
        .await
        .map_err(Error::refused)?;
    let shown = |path: &std::path::Path| path.to_string_lossy().into_owned().into();
    let action = |kind| match kind {
        ChangeKind::Added => RevertAction::Create,
        ChangeKind::Modified => RevertAction::Modify,
        ChangeKind::Deleted => RevertAction::Delete,
    };
    response.files = plan
        .files
        .iter()
        .map(|file| RevertedFile { path: shown(&file.path), action: action(file.kind) })
        .collect();
    response.conflicts = plan
        .conflicts
        .iter()
        .map(|found| PathProblem { path: shown(&found.path), reason: found.kind.to_string() })
        .collect();
    response.skipped.extend(
        plan.skipped
            .iter()
            .map(|found| PathProblem { path: shown(&found.path), reason: found.reason.to_string() }),
    );
    response.diff.clone_from(&plan.diff);
    Ok(Some(plan))
}
