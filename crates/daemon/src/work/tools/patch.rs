//! `apply_patch` and `edit`, and `apply_patch` inside a running script.

use std::path::{Path, PathBuf};

use threadkeep_agent::log::Outcome;
use threadkeep_agent::machine::Input;
use threadkeep_agent::tools::PreparedCall;
use threadkeep_agent::tools::patch::{FileChange, NAME, PreparedPatch};
use threadkeep_protocol::{FileChangeItem, PatchApplyStatus, ThreadItem};
use threadkeep_sandbox::Policy;
use threadkeep_tools::patch::{self, Plan, Replacement};
use threadkeep_tools::shell::{Invocation, PatchChannel, PatchRequest, install_apply_patch};
use tokio_util::sync::CancellationToken;

use super::{Prepared, ensure_allowed, ensure_no_mask};
use crate::error::{Error, Result};
use crate::work::{TurnContext, files};
use crate::{new_id, pools};

/// The change's relative paths start at `folder`.
pub async fn prepare(
    turn: &TurnContext,
    id: String,
    change: FileChange,
    folder: PathBuf,
) -> Result<Prepared> {
    let (prepared, item) = plan_and_describe(turn, id, change, folder).await?;
    Ok((PreparedCall::Patch(prepared), ThreadItem::FileChange(item)))
}

async fn plan_and_describe(
    turn: &TurnContext,
    id: String,
    change: FileChange,
    folder: PathBuf,
) -> Result<(PreparedPatch, FileChangeItem)> {
    ensure_allowed(turn, NAME)?;
    let secrets = turn.secrets().await;
    match &change {
        FileChange::Patch(text) => ensure_no_mask(&secrets, text)?,
        FileChange::Edit(edit) => {
            ensure_no_mask(&secrets, &edit.old)?;
            ensure_no_mask(&secrets, &edit.new)?;
        }
    }
    let turn_config = turn.turn_config.clone();
    let prepare = move || {
        let plan = plan(&change, &folder, turn_config.policy())?;
        let paths = plan.paths();
        if paths.iter().any(|path| path.to_str().is_none()) {
            return Err(Error::refused(
                "The change leads to a path that is not UTF-8, so nothing was changed. Use the shell for that file.",
            ));
        }
        let changes = plan.changes(&secrets);
        let denied = plan.denied().map(ToString::to_string);
        Ok((
            PreparedPatch { change, folder, paths, denied },
            FileChangeItem { id, changes, ..Default::default() },
        ))
    };
    pools::TURNS.run(prepare).await
}

fn plan(change: &FileChange, folder: &Path, policy: &Policy) -> Result<Plan> {
    let planned = match change {
        FileChange::Patch(text) => patch::plan(text, folder, policy),
        FileChange::Edit(edit) => {
            let replacement = Replacement {
                path: &edit.path,
                old: &edit.old,
                new: &edit.new,
                replace_all: edit.replace_all,
            };
            patch::plan_replacement(&replacement, folder, policy)
        }
    };
    planned.map_err(|error| match change {
        // The error names one file, and a model may take the others for done.
        FileChange::Patch(text) if text.matches(" File: ").count() > 1 => {
            Error::refused(format!("{error}\nNo file was changed, so send the whole patch again."))
        }
        _ => Error::refused(error),
    })
}

/// Plans again, because files may have changed since the change was judged.
pub async fn run(turn: &TurnContext, prepared: PreparedPatch) -> Result<Outcome> {
    let paths = prepared.paths.clone();
    let turn_config = turn.turn_config.clone();
    let journal = files::patch_journal(turn);
    let store = turn.resources.store.clone();
    let apply = move || {
        let policy = turn_config.policy();
        let plan = plan(&prepared.change, &prepared.folder, policy)?;
        if plan.paths() != prepared.paths {
            return Err(Error::refused(
                "The change no longer leads to the same files, so nothing was changed.",
            ));
        }
        let approved = if prepared.denied.is_some() { &prepared.paths[..] } else { &[] };
        // The store has the only copy of what the patch replaces, and the turn that is to tidy up after it.
        store.sync()?;
        plan.apply(policy, approved, journal.as_deref()).map_err(Error::refused)
    };
    let summary = files::patch(turn, &paths, pools::TURNS.run(apply)).await?;
    Ok(Outcome::completed(summary))
}

/// Puts `apply_patch` on a script's `PATH`. It is kept with the long outputs, which every sandbox can read.
pub(super) async fn offer_to_script(
    turn: &TurnContext,
    invocation: &mut Invocation,
) -> std::io::Result<PatchChannel> {
    let folder = turn.services().home.outputs().join("bin");
    let folder = pools::TURNS.run(move || install_apply_patch(&folder).map(|()| folder)).await?;
    invocation.offer_apply_patch(&folder)
}

/// Applies the patches that a script sends until `call_ended`, and returns the error of each that failed.
/// A script that `is_unconfined` could write anywhere itself, so its patches may too.
pub(super) async fn serve_script(
    turn: &TurnContext,
    mut channel: PatchChannel,
    is_unconfined: bool,
    call_ended: &CancellationToken,
) -> Vec<String> {
    const MAX_REPORTED: usize = 10;
    let mut failures = Vec::new();
    loop {
        let request = match call_ended.run_until_cancelled(channel.next_request()).await {
            None | Some(Ok(None)) => break,
            Some(Ok(Some(request))) => request,
            Some(Err(error)) => {
                failures.push(error.to_string());
                break;
            }
        };
        let applied = apply_for_script(turn, request, is_unconfined).await;
        let succeeded = applied.is_ok();
        let mut text = applied.unwrap_or_else(|error| error.message);
        // A miss quotes the file, which the script might then print in a form that no mask finds.
        turn.resources.known_secrets().mask_in_place(&mut text);
        if !succeeded && failures.len() < MAX_REPORTED {
            failures.push(text.lines().next().unwrap_or_default().to_owned());
        }
        // A script that has gone needs no answer.
        let _ = call_ended.run_until_cancelled(channel.reply(succeeded, &text)).await;
    }
    failures
}

async fn apply_for_script(turn: &TurnContext, request: PatchRequest, is_unconfined: bool) -> Result<String> {
    let change = FileChange::Patch(request.text);
    let (prepared, mut item) = plan_and_describe(turn, new_id(), change, request.folder).await?;
    if !is_unconfined && let Some(reason) = &prepared.denied {
        return Err(Error::refused(format!(
            "The patch was refused: {reason}. Approval can be asked for only if it is sent by itself, with no other command."
        )));
    }
    let summary = run(turn, prepared).await?.note;
    item.status = PatchApplyStatus::Completed;
    turn.reporter.report(vec![Input::Shown(vec![ThreadItem::FileChange(item)])]).await;
    Ok(summary)
}
