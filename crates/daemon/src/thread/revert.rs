//! Taking turns back, with what they did to files, and taking that back in turn.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use threadkeep_agent::machine::{Input, Rejection};
use threadkeep_protocol::{
    ChangedBy, PathProblem, RevertAction, RevertedFile, ThreadRevertParams, ThreadRevertResponse,
    ThreadRevertedNotification,
};
use threadkeep_workspace::checkpoint::{
    ChangeKind, ChangeSet, CheckpointError, Origin, RevertPlan, Selection, Skipped,
};

use super::Thread;
use crate::connection::Caller;
use crate::error::{Error, Result};
use crate::pools;
use crate::work::files::{Changes, workspace_scope};
use crate::work::markers::{self, RecoveryMarker};

/// A revert, or the taking back of one.
pub struct RevertRequest {
    /// The first entry to hide.
    to: u64,
    undoes: bool,
    /// The changes to take back, as the log has them.
    files: Vec<Value>,
    selection: Selection,
}

impl Thread {
    /// Takes back this turn and all later ones.
    pub fn revert_before(&self, params: &ThreadRevertParams) -> Result<RevertRequest> {
        let (turn, restore_files) = (&params.before_turn_id, params.restore_files == Some(true));
        let keeps_turns = params.keep_turns == Some(true);
        if !restore_files && (params.paths.is_some() || params.exclude_paths.is_some() || keeps_turns) {
            return Err(Error::invalid("paths, excludePaths and keepTurns need restoreFiles"));
        }
        let first = self.state().find_turn(turn);
        let first = first.ok_or_else(|| Error::invalid(format!("the thread has no turn {turn}")))?;
        let turns = &self.state().turns[first..];
        let mut files = Vec::new();
        if restore_files {
            files.extend(turns.iter().flat_map(|turn| turn.files.clone()));
        }
        let selection = Selection {
            only: params.paths.clone(),
            except: params.exclude_paths.clone().unwrap_or_default(),
            force: params.force == Some(true),
        };
        let to = if keeps_turns { self.state().next_seq } else { turns[0].seq };
        Ok(RevertRequest { to, undoes: false, files, selection })
    }

    /// Takes back the latest revert.
    pub fn undo_of_last_revert(&self, force: bool) -> Result<RevertRequest> {
        let state = self.state();
        let latest =
            state.reverts.last().ok_or_else(|| Error::refused("the thread has no revert to take back"))?;
        // Once the conversation has gone another way, only the files can come back.
        let has_moved_on = state.turns.last().is_some_and(|turn| turn.seq > latest.seq);
        let to = if has_moved_on { state.next_seq } else { latest.seq };
        let selection = Selection { force, ..Selection::default() };
        Ok(RevertRequest { to, undoes: true, files: latest.files.iter().cloned().collect(), selection })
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
        let plan = self.plan_revert(caller, request.files, request.selection, &mut response).await?;
        if !dry_run {
            let unmoved = self.apply_revert(request.to, request.undoes, plan).await?;
            response.skipped.extend(unmoved.iter().map(describe_skipped));
            self.reload().await?;
            caller.respond_here();
            self.handle
                .subscribers
                .notify(&ThreadRevertedNotification { thread_id: self.id().to_owned() }.into());
        }
        Ok(response)
    }

    /// Returns what was to be moved back and could not be.
    async fn apply_revert(
        &mut self,
        to: u64,
        undoes: bool,
        plan: Option<RevertPlan>,
    ) -> Result<Vec<Skipped>> {
        let workspaces = self.services().workspaces.clone();
        let checkpoints = workspaces.checkpoints().clone();
        let id = self.id().to_owned();
        let stage = move || plan.map(|plan| checkpoints.stage(plan, &id)).transpose();
        let staged = pools::WORKSPACES.run(stage).await.map_err(Error::refused)?;
        let files = staged.as_ref().map(|staged| json!(Changes::Tracked(staged.changes.clone())));
        let apply = Box::pin(async move {
            let Some(staged) = staged else { return Ok(Vec::new()) };
            let (paths, checkpoints) = (staged.paths(), workspaces.checkpoints().clone());
            workspaces.writing(&paths, pools::WORKSPACES.run(move || checkpoints.apply(staged))).await
        });
        let entry = Input::Rewind { to, undoes, files };
        if undoes {
            // Repeating an undo that a crash cut short does no harm, so its entry can come last.
            let unmoved = apply.await.map_err(Error::refused)?;
            self.feed(None, [entry]).await?;
            return Ok(unmoved);
        }
        let seq = self.state().next_seq;
        let marker = RecoveryMarker::Revert.path(&self.services().home, self.id());
        markers::write(marker.clone(), seq.to_string().into()).await.map_err(Error::internal)?;
        let logged = self.feed(None, [entry]).await;
        let applied = if logged.is_ok() { apply.await } else { Ok(Vec::new()) };
        let _ = fs::remove_file(marker);
        logged?;
        let error = match applied {
            Ok(unmoved) => return Ok(unmoved),
            Err(error) => error,
        };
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
        selection: Selection,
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
        if sets.is_empty() && selection.only.is_none() {
            return Ok(None);
        }
        self.work_for(Some(&caller.connection));
        let checkpoints = self.services().workspaces.checkpoints().clone();
        let turn_config = self.turn_config()?;
        let plan = move || checkpoints.plan_revert(&sets, &workspace_scope(&turn_config), &selection);
        let plan = pools::WORKSPACES.run(plan).await.map_err(Error::refused)?;

        for file in &plan.files {
            let action = match file.kind {
                ChangeKind::Added => RevertAction::Create,
                ChangeKind::Modified => RevertAction::Modify,
                ChangeKind::Deleted => RevertAction::Delete,
            };
            let changed_by = match file.origin {
                Origin::Unknown => None,
                Origin::Patch => Some(ChangedBy::Patch),
                Origin::Command | Origin::Job | Origin::Shared => Some(ChangedBy::Command),
            };
            response.files.push(RevertedFile { path: shown(&file.path), action, changed_by });
        }
        for found in &plan.conflicts {
            response.conflicts.push(PathProblem { path: shown(&found.path), reason: found.kind.to_string() });
        }
        response.skipped.extend(plan.skipped.iter().map(describe_skipped));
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
            let checkpoints = self.services().workspaces.checkpoints().clone();
            let turn_config = self.turn_config();
            let finish = move || {
                checkpoints.finish_revert(changes, &workspace_scope(&*turn_config?)).map_err(Error::refused)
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

/// The protocol has only text for a path.
fn shown(path: &Path) -> PathBuf {
    path.to_string_lossy().into_owned().into()
}

fn describe_skipped(skipped: &Skipped) -> PathProblem {
    PathProblem { path: shown(&skipped.path), reason: skipped.explanation() }
}
