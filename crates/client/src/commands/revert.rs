//! `/undo`, `/redo` and `/merge`: a dry run, a question, and then the real thing.

use std::path::{Path, PathBuf};

use threadkeep_protocol::{
    PathProblem, ThreadReadParams, ThreadRevertParams, ThreadRevertResponse, ThreadRevertUndoParams,
    ThreadWorktreeMergeParams,
};

use super::proposal::StepKind;
use super::{Call, Outcome, Proposal};
use crate::state::ThreadState;
use crate::undo::{MAX_LISTED, describe_files, describe_problems, last_turns, only_files_fail};
use crate::{Client, Error, Result, describe};

/// A change to a thread's turns or files.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Revert {
    Turn {
        id: String,
        with_files: bool,
    },
    /// The turn itself stays.
    Files {
        turn: String,
        paths: Vec<PathBuf>,
    },
    Redo,
    Merge,
    Unmerge,
}

pub(super) async fn undo(call: Call) -> Result<Outcome> {
    let Call { client, state, words } = &call;
    let thread = client.call(ThreadReadParams { thread_id: state.id(), include_turns: None }).await?.thread;
    if words.is_empty() && thread.worktree.is_some_and(|worktree| worktree.merged_last) {
        return propose(&call, Revert::Unmerge, "Undo the merge", "Take the merge back?").await;
    }
    let Some(last) = last_turns(client, &state.id(), 1).await?.pop() else {
        return Ok(Outcome::Said("There is no turn to take back.".to_owned()));
    };
    let name = last.describe();
    let turn = last.first;
    if !words.is_empty() {
        let paths = shlex::split(words).ok_or_else(|| Error::Message("A quote is not closed.".to_owned()))?;
        let how = Revert::Files { turn: turn.id, paths: paths.into_iter().map(PathBuf::from).collect() };
        return propose(
            &call,
            how,
            &format!("Undo files of {name}"),
            "Take these files back, and keep the turn?",
        )
        .await;
    }
    let whole = Revert::Turn { id: turn.id.clone(), with_files: true };
    let mut proposal = match send(client, state, &whole, true).await {
        Ok(found) => preview(state, whole, found),
        Err(error) if only_files_fail(client, &state.id(), Some(&turn)).await => {
            Proposal { warnings: vec![error.to_string()], ..Proposal::default() }
        }
        Err(error) => return Err(error),
    };
    if proposal.choices.is_empty() || !proposal.files.is_empty() {
        let how = Revert::Turn { id: turn.id, with_files: false };
        proposal.offer('k', "yes, but keep the files as they are", StepKind::Revert(how, None));
    }
    let question = "Take this turn back?".to_owned();
    Ok(Outcome::Proposal(Proposal { title: format!("Undo {name}"), question, ..proposal }))
}

pub(super) async fn redo(call: Call) -> Result<Outcome> {
    propose(&call, Revert::Redo, "Redo", "Bring back what was undone?").await
}

pub(super) async fn merge(call: Call) -> Result<Outcome> {
    propose(&call, Revert::Merge, "Merge", "Bring these changes into the project?").await
}

async fn propose(call: &Call, how: Revert, title: &str, question: &str) -> Result<Outcome> {
    let found = send(&call.client, &call.state, &how, true).await?;
    let is_empty = found.files.is_empty() && found.conflicts.is_empty() && found.skipped.is_empty();
    if is_empty && matches!(how, Revert::Merge | Revert::Files { .. }) {
        return Ok(Outcome::Said("That would change no file.".to_owned()));
    }
    let (title, question) = (title.to_owned(), question.to_owned());
    Ok(Outcome::Proposal(Proposal { title, question, files: Vec::new(), ..preview(&call.state, how, found) }))
}

fn preview(state: &ThreadState, how: Revert, found: ThreadRevertResponse) -> Proposal {
    let mut proposal = Proposal {
        files: found.files.iter().map(|file| name(state, &file.path)).collect(),
        warnings: Vec::from_iter(problems(state, "These stay as they are:", &found.skipped)),
        ..Proposal::default()
    };
    if let Some(conflicts) = conflicts(state, &found) {
        proposal.warnings.push(conflicts);
        return proposal;
    }
    proposal.lines = describe_files(&found.files, |path| name(state, path));
    if found.files.is_empty() {
        proposal.lines.push("changes no file".to_owned());
    }
    if found.files.len() <= MAX_LISTED {
        proposal.diff.clone_from(&found.diff);
    }
    proposal.offer('y', "yes", StepKind::Revert(how, Some(found.diff)));
    proposal
}

pub(super) async fn carry_out(
    client: &Client,
    state: &ThreadState,
    how: Revert,
    shown: Option<String>,
) -> Result<Outcome> {
    // The question may have stood for long, and the answer is only to what was shown.
    if let Some(shown) = shown
        && send(client, state, &how, true).await?.diff != shown
    {
        return Err(Error::Message(
            "Nothing was changed, because the files have moved on. Ask again.".to_owned(),
        ));
    }
    let done = send(client, state, &how, false).await?;
    if let Some(conflicts) = conflicts(state, &done) {
        return Err(Error::Message(conflicts));
    }
    let said = match how {
        Revert::Turn { .. } | Revert::Files { .. } => "Undone. /redo takes that back.",
        Revert::Redo => "Redone.",
        Revert::Merge => "Merged. /undo takes that back.",
        Revert::Unmerge => "The merge was taken back.",
    };
    Ok(Outcome::Said(said.to_owned()))
}

async fn send(
    client: &Client,
    state: &ThreadState,
    how: &Revert,
    dry_run: bool,
) -> Result<ThreadRevertResponse> {
    let (thread_id, dry_run) = (state.id(), Some(dry_run));
    let params = match how.clone() {
        Revert::Redo | Revert::Unmerge => {
            return client.call(ThreadRevertUndoParams { thread_id, dry_run, force: None }).await;
        }
        Revert::Merge => return client.call(ThreadWorktreeMergeParams { thread_id, dry_run }).await,
        Revert::Turn { id, with_files } => {
            ThreadRevertParams { before_turn_id: id, restore_files: Some(with_files), ..Default::default() }
        }
        Revert::Files { turn, paths } => ThreadRevertParams {
            before_turn_id: turn,
            restore_files: Some(true),
            paths: Some(paths),
            keep_turns: Some(true),
            ..Default::default()
        },
    };
    client.call(ThreadRevertParams { thread_id, dry_run, ..params }).await
}

fn conflicts(state: &ThreadState, found: &ThreadRevertResponse) -> Option<String> {
    problems(state, "No file can be changed until these are settled:", &found.conflicts)
}

fn problems(state: &ThreadState, heading: &str, problems: &[PathProblem]) -> Option<String> {
    let lines = describe_problems(problems, |path| name(state, path));
    (!lines.is_empty()).then(|| format!("{heading}\n{}", lines.join("\n")))
}

fn name(state: &ThreadState, path: &Path) -> String {
    match &state.thread.worktree {
        // A merge changes files of the project, not of the worktree.
        Some(worktree) if !path.starts_with(&worktree.path) => describe::relative(path, &worktree.project),
        _ => describe::relative(path, &state.cwd),
    }
}
