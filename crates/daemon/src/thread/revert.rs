//! Taking turns back, with what they did to files, and taking that back in turn.

use std::collections::{BTreeMap, HashMap};
use std::fs;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use threadkeep_agent::State;
use threadkeep_agent::machine::{Input, Rejection};
use threadkeep_agent::state::{Revert, TurnRecord};
use threadkeep_protocol::{
    PathProblem, ThreadRevertParams, ThreadRevertResponse, ThreadRevertedNotification,
};
use threadkeep_workspace::checkpoint::{ChangeSet, CheckpointError, RevertPlan, Selection, Skipped};

use super::Thread;
use crate::connection::Caller;
use crate::error::{Error, Result};
use crate::pools;
use crate::work::files::{Changes, workspace_scope};
use crate::work::markers::{self, RecoveryMarker};
use crate::work::plans::{self, describe_skipped};

/// A revert, or the taking back of one.
#[derive(Default)]
pub struct RevertRequest {
    /// The first entry to hide.
    to: u64,
    undoes: bool,
    /// The changes to take back, as the log has them.
    files: Vec<Value>,
    selection: Selection,
    /// The first entry of the first turn.
    pub since: u64,
    /// Those of the threads whose files are taken back, by their ids.
    timelines: HashMap<String, Timeline>,
    thread: String,
    /// What is known beforehand to stay as it is.
    left_out: Vec<PathProblem>,
}

/// When each turn of a thread began, and whether it is now taken back. One that is hidden already is not.
struct Timeline(BTreeMap<i64, bool>);

impl Timeline {
    fn new(state: &State, taken_back: &[&TurnRecord]) -> Self {
        let starts = state.turns.iter().map(|turn| &turn.started_at).chain(&state.hidden_turn_starts);
        let mut turns: BTreeMap<_, _> = starts.map(|&start| (start, false)).collect();
        turns.extend(taken_back.iter().map(|turn| (turn.started_at, true)));
        Self(turns)
    }

    /// Whether the turn that had last begun at this time is taken back.
    fn takes_back(&self, time: i64) -> bool {
        self.0.range(..=time).next_back().is_some_and(|(_, is_taken_back)| *is_taken_back)
    }
}

impl RevertRequest {
    /// Takes back what a descendant did to files for these turns, and returns whether there is any of that. A
    /// parent must be added before its children.
    pub fn add_child(&mut self, child: &State) -> bool {
        let Some(lineage) = child.lineage() else { return false };
        let Some(parent) = self.timelines.get(&lineage.parent().id) else { return false };
        // The model forgets a child that these turns spawned, and so can never merge what its worktree holds.
        let is_there = child.settings.worktree.as_ref().is_some_and(|own| own.path.exists());
        let can_be_merged = is_there && !parent.takes_back(child.created_at);
        // Only a turn of its parent starts one of a child.
        let turns: Vec<_> = child.turns.iter().filter(|turn| parent.takes_back(turn.started_at)).collect();
        if turns.is_empty() || (lineage.has_worktree && !can_be_merged) {
            return false;
        }
        self.timelines.insert(child.origin.id.clone(), Timeline::new(child, &turns));
        self.files.extend(turns.iter().flat_map(|turn| turn.files.clone()));
        if self.selection.threads.is_empty() {
            self.selection.threads.push(self.thread.clone());
        }
        self.selection.threads.push(child.origin.id.clone());
        turns.iter().any(|turn| !turn.files.is_empty())
    }
}

/// What the marker of a revert holds while its files are being changed.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Unfinished {
    /// The number of its entry, which is logged first.
    Revert(u64),
    /// The entry that is to follow. It takes a revert off the list for good, so it waits until the files are done.
    Redo { seq: u64, to: u64, files: Value },
}

/// The thread's latest revert, if that is the merge of its worktree.
pub(super) fn last_merge(state: &State) -> Option<&Revert> {
    let is_merge = |files: &Value| matches!(Changes::deserialize(files), Ok(Changes::Merged(_)));
    state.reverts.last().filter(|revert| revert.files.as_ref().is_some_and(is_merge))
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
        let since = turns[0].seq;
        let (mut files, mut timelines, mut left_out) = (Vec::new(), HashMap::new(), Vec::new());
        if restore_files {
            left_out = self.work_of_deleted_children(since)?;
            files.extend(turns.iter().flat_map(|turn| turn.files.clone()));
            timelines.insert(self.id().to_owned(), Timeline::new(self.state(), &Vec::from_iter(turns)));
        }
        let selection = Selection {
            only: params.paths.clone(),
            except: params.exclude_paths.clone().unwrap_or_default(),
            force: params.force == Some(true),
            threads: Vec::new(),
        };
        let to = if keeps_turns { self.state().next_seq } else { since };
        let thread = self.id().to_owned();
        Ok(RevertRequest { to, undoes: false, files, selection, since, timelines, thread, left_out })
    }

    /// A child's record of its changes is deleted with it.
    fn work_of_deleted_children(&self, since: u64) -> Result<Vec<PathProblem>> {
        let mut problems = Vec::new();
        for child in self.state().family.known_children() {
            let has_worked_here = child.set_to_work >= since && !child.has_worktree;
            if has_worked_here && self.handle.store.summary(&child.address.id)?.is_none() {
                let reason = format!("{} has been deleted, so whatever it changed stays", child.address.path);
                problems.push(PathProblem { path: self.state().settings.cwd.clone(), reason });
            }
        }
        Ok(problems)
    }

    /// Takes back the latest revert.
    pub fn undo_of_last_revert(&self, force: bool) -> Result<RevertRequest> {
        let state = self.state();
        let latest =
            state.reverts.last().ok_or_else(|| Error::refused("the thread has no revert to take back"))?;
        // Once the conversation has gone another way, only the files can come back.
        let has_moved_on = state.turns.last().is_some_and(|turn| turn.seq > latest.seq);
        let to = if has_moved_on || last_merge(state).is_some() { state.next_seq } else { latest.seq };
        let selection = Selection { force, ..Selection::default() };
        let files = latest.files.iter().cloned().collect();
        Ok(RevertRequest { to, undoes: true, files, selection, ..RevertRequest::default() })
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
        // Nothing takes an undo back, so the worktree has to hold the work.
        let needs_worktree = request.undoes && !request.selection.force && last_merge(self.state()).is_some();
        let plan = self.plan_revert(caller, request.files, request.selection, &mut response).await?;
        if needs_worktree && plan.as_ref().is_some_and(RevertPlan::has_lost_its_worktree) {
            return Err(Error::refused(
                "the worktree has been removed since the merge, so taking that back would delete the last copy of its work; --force (force) does so",
            ));
        }
        response.skipped.extend(request.left_out);
        if !dry_run {
            let unmoved = self.apply_revert(request.to, request.undoes, plan, Changes::Tracked).await?;
            response.skipped.extend(unmoved.iter().map(describe_skipped));
            self.reload().await?;
            caller.respond_here();
            self.handle
                .subscribers
                .notify(&ThreadRevertedNotification { thread_id: self.id().to_owned() }.into());
        }
        Ok(response)
    }

    /// Returns what was to be moved back and could not be. `logged` says what kind of change the plan is.
    pub(super) async fn apply_revert(
        &mut self,
        to: u64,
        undoes: bool,
        plan: Option<RevertPlan>,
        logged: fn(ChangeSet) -> Changes,
    ) -> Result<Vec<Skipped>> {
        let workspaces = self.services().workspaces.clone();
        let checkpoints = workspaces.checkpoints().clone();
        let id = self.id().to_owned();
        let stage = move || plan.map(|plan| checkpoints.stage(plan, &id)).transpose();
        let staged = pools::WORKSPACES.run(stage).await.map_err(Error::refused)?;
        let files = staged.as_ref().map(|staged| json!(logged(staged.changes.clone())));
        let apply = Box::pin(async move {
            let Some(staged) = staged else { return Ok(Vec::new()) };
            let (paths, checkpoints) = (staged.paths(), workspaces.checkpoints().clone());
            workspaces.writing(&paths, pools::WORKSPACES.run(move || checkpoints.apply(staged))).await
        });
        let seq = self.state().next_seq;
        let marker = RecoveryMarker::Revert.path(&self.services().home, self.id());
        if let Some(files) = files.clone() {
            let unfinished =
                if undoes { Unfinished::Redo { seq, to, files } } else { Unfinished::Revert(seq) };
            let bytes = serde_json::to_vec(&unfinished)?;
            markers::write(marker.clone(), bytes).await.map_err(Error::internal)?;
        }
        let entry = Input::Rewind { to, undoes, files };
        if undoes {
            let applied = apply.await;
            let logged = if applied.is_ok() { self.feed(None, [entry]).await } else { Ok(()) };
            let _ = markers::remove(marker).await;
            logged?;
            return applied.map_err(Error::refused);
        }
        let logged = self.feed(None, [entry]).await;
        let applied = if logged.is_ok() { apply.await } else { Ok(Vec::new()) };
        let _ = markers::remove(marker).await;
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
                Changes::Tracked(set) | Changes::Merged(set) => sets.push(set),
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
        let untracked = std::mem::replace(response, plans::describe(&plan)).skipped;
        response.skipped.splice(..0, untracked);
        Ok(Some(plan))
    }

    /// Does the rest of a revert, a merge or a redo whose marker a crash has left behind. It is a part of loading
    /// the thread, so that nobody sees the thread or gives it a turn while its files are half restored.
    pub(super) async fn finish_revert(&mut self) -> Result<()> {
        let marker = RecoveryMarker::Revert.path(&self.services().home, self.id());
        let Ok(bytes) = fs::read(&marker) else { return Ok(()) };
        match serde_json::from_slice(&bytes) {
            Ok(Unfinished::Revert(seq)) if self.state().active.is_none() => {
                let revert = self.state().reverts.last().filter(|revert| revert.seq == seq);
                if let Some(files) = revert.and_then(|revert| revert.files.clone()) {
                    let what = if last_merge(self.state()).is_some() { "merge" } else { "revert" };
                    self.finish_files(files, what, "`threadkeep undo --redo` takes it back.").await;
                }
            }
            Ok(Unfinished::Redo { seq, to, files }) if seq == self.loaded_at => {
                let is_done = self.finish_files(files.clone(), "redo", "Run it again.").await;
                if is_done {
                    self.feed(None, [Input::Rewind { to, undoes: true, files: Some(files) }]).await?;
                    self.reload().await?;
                }
            }
            _ => {}
        }
        let _ = markers::remove(marker).await;
        Ok(())
    }

    /// Tells the thread's clients how it went, and returns whether it was done.
    async fn finish_files(&mut self, files: Value, what: &str, remedy: &str) -> bool {
        let Ok(Changes::Tracked(changes) | Changes::Merged(changes)) = serde_json::from_value(files) else {
            return false;
        };
        let workspaces = self.services().workspaces.clone();
        // Commands that died with the daemon are judged by the files as it left them.
        workspaces.recover().await;
        let turn_config = self.turn_config();
        let finish = move || {
            let scope = workspace_scope(&*turn_config?);
            workspaces.checkpoints().finish_revert(changes, &scope).map_err(Error::refused)
        };
        let finished = pools::WORKSPACES.run(finish).await;
        let is_done = finished.is_ok();
        let outcome = plans::describe_finish(finished);
        let remedy = if is_done { "" } else { remedy };
        let message = format!("The daemon died in the middle of a {what}, which {outcome}. {remedy}");
        self.handle.subscribers.warn(message.trim_end());
        is_done
    }
}
