//! Taking turns back, with what they did to files, and taking that back in turn.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use threadkeep_agent::machine::{Input, Rejection};
use threadkeep_protocol::{
    PathProblem, RevertAction, RevertedFile, ThreadRevertResponse, ThreadRevertedNotification,
};
use threadkeep_workspace::checkpoint::{ChangeKind, ChangeSet, CheckpointError, RevertPlan};

use super::Thread;
use crate::connection::Caller;
use crate::error::{Error, Result};
use crate::pools;
use crate::work::files::{Changes, checkpoint_scope};
use crate::work::markers::{self, RecoveryMarker};

/// A revert, or the taking back of one.
pub struct RevertRequest {
    /// The first entry to hide.
    to: u64,
    undoes: bool,
    /// The changes to take back, as the log has them.
    files: Vec<Value>,
}

impl Thread {
    /// Takes back this turn and all later ones.
    pub fn revert_before(&self, turn: &str, restore_files: bool) -> Result<RevertRequest> {
        let first = self.state().find_turn(turn);
        let first = first.ok_or_else(|| Error::invalid(format!("the thread has no turn {turn}")))?;
        let turns = &self.state().turns[first..];
        let mut files = Vec::new();
        if restore_files {
            files.extend(turns.iter().flat_map(|turn| turn.files.clone()));
        }
        Ok(RevertRequest { to: turns[0].seq, undoes: false, files })
    }

    /// Takes back the latest revert.
    pub fn undo_of_last_revert(&self) -> Result<RevertRequest> {
        let state = self.state();
        let latest =
            state.reverts.last().ok_or_else(|| Error::refused("the thread has no revert to take back"))?;
        // Once the conversation has gone another way, only the files can come back.
        let has_moved_on = state.turns.last().is_some_and(|turn| turn.seq > latest.seq);
        let to = if has_moved_on { state.next_seq } else { latest.seq };
        Ok(RevertRequest { to, undoes: true, files: latest.files.iter().cloned().collect() })
    }

    /// The response says what is done to files, and nothing of the thread.
    pub async fn revert(
        &mut self,
        caller: &Caller,
        request: RevertRequest,
        dry_run: bool,
    ) -> Result<ThreadRevertResponse> {
        if self.state().active.is_some() {
            return Err(Rejection::Busy.into());
        }
        let mut response = ThreadRevertResponse::default();
        let plan = self.plan_revert(caller, request.files, &mut response).await?;
        if !dry_run {
            self.apply_revert(request.to, request.undoes, plan).await?;
            self.reload().await?;
            caller.respond_here();
            self.handle
                .subscribers
                .notify(&ThreadRevertedNotification { thread_id: self.id().to_owned() }.into());
        }
        Ok(response)
    }

    async fn apply_revert(&mut self, to: u64, undoes: bool, plan: Option<RevertPlan>) -> Result<()> {
        let checkpoints = self.services().checkpoints.clone();
        let id = self.id().to_owned();
        let stage = move || plan.map(|plan| checkpoints.stage(plan, &id)).transpose();
        let staged = pools::WORKSPACES.run(stage).await.map_err(Error::refused)?;
        let files = staged.as_ref().map(|staged| json!(Changes::Tracked(staged.changes.clone())));
        let checkpoints = self.services().checkpoints.clone();
        let apply = pools::WORKSPACES.run(move || staged.map(|staged| checkpoints.apply(staged)).transpose());
        let entry = Input::Rewind { to, undoes, files };
        if undoes {
            // Repeating an undo that a crash cut short does no harm, so its entry can come last.
            apply.await.map_err(Error::refused)?;
            return self.feed(None, [entry]).await;
        }
        let seq = self.state().next_seq;
        let marker = RecoveryMarker::Revert.path(&self.services().home, self.id());
        markers::write(marker.clone(), seq.to_string().into()).await.map_err(Error::internal)?;
        let logged = self.feed(None, [entry]).await;
        let applied = if logged.is_ok() { apply.await } else { Ok(None) };
        let _ = fs::remove_file(marker);
        logged?;
        let Err(error) = applied else { return Ok(()) };
        if !matches!(error, CheckpointError::HalfApplied(_)) {
            self.feed(None, [Input::Rewind { to: seq, undoes: true, files: None }]).await?;
        }
        self.reload().await?;
        Err(Error::refused(error))
    }

    async fn plan_revert(
        &mut self,
        caller: &Caller,
        files: Vec<Value>,
        response: &mut ThreadRevertResponse,
    ) -> Result<Option<RevertPlan>> {
        let mut sets: Vec<ChangeSet> = Vec::new();
        for changes in files {
            match serde_json::from_value(changes)? {
                Changes::Tracked(set) => sets.push(set),
                Changes::Untracked => {
                    let reason = "a turn had no checkpoint, so whatever it changed stays".to_owned();
                    response.skipped = vec![PathProblem { path: self.state().settings.cwd.clone(), reason }];
                }
            }
        }
        if sets.is_empty() {
            return Ok(None);
        }
        self.work_for(Some(&caller.connection));
        let checkpoints = self.services().checkpoints.clone();
        let turn_config = self.turn_config()?;
        let plan = move || checkpoints.plan_revert(&sets, &checkpoint_scope(&turn_config));
        let plan = pools::WORKSPACES.run(plan).await.map_err(Error::refused)?;

        let shown = |path: &Path| path.to_string_lossy().into_owned().into();
        for file in &plan.files {
            let action = match file.kind {
                ChangeKind::Added => RevertAction::Create,
                ChangeKind::Modified => RevertAction::Modify,
                ChangeKind::Deleted => RevertAction::Delete,
            };
            response.files.push(RevertedFile { path: shown(&file.path), action });
        }
        for found in &plan.conflicts {
            response.conflicts.push(PathProblem { path: shown(&found.path), reason: found.kind.to_string() });
        }
        for found in &plan.skipped {
            response.skipped.push(PathProblem { path: shown(&found.path), reason: found.reason.to_string() });
        }
        response.diff.clone_from(&plan.diff);
        Ok(Some(plan))
    }

    /// Restores the remaining files of a revert that is in the log, if a kill left its marker behind.
    pub(super) async fn finish_revert(&mut self, marker: &Path) {
        let seq: Option<u64> = fs::read_to_string(marker).ok().and_then(|text| text.parse().ok());
        let state = self.state();
        let revert = state.reverts.last().filter(|revert| Some(revert.seq) == seq && state.active.is_none());
        let files = revert.and_then(|revert| serde_json::from_value(revert.files.clone()?).ok());
        if let Some(Changes::Tracked(changes)) = files {
            let checkpoints = self.services().checkpoints.clone();
            let turn_config = self.turn_config();
            let finish = move || {
                checkpoints.finish_revert(changes, &checkpoint_scope(&*turn_config?)).map_err(Error::refused)
            };
            let outcome = match pools::WORKSPACES.run(finish).await {
                Ok(left) if left.is_empty() => "has been finished.".to_owned(),
                Ok(left) => format!("has been finished, except for what has changed since: {left:?}"),
                Err(error) => format!("cannot be finished: {error}. `threadkeep undo --redo` takes it back."),
            };
            self.handle
                .subscribers
                .warn(&format!("The daemon died in the middle of a revert, which {outcome}"));
        }
        let _ = fs::remove_file(marker);
    }
}
