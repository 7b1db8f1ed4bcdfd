//! `apply_patch`.

use std::path::PathBuf;

use threadkeep_agent::log::Outcome;
use threadkeep_agent::tools::PreparedCall;
use threadkeep_agent::tools::patch::{NAME, PreparedPatch};
use threadkeep_protocol::{FileChangeItem, ThreadItem};
use threadkeep_tools::patch;

use super::{Prepared, ensure_allowed};
use crate::error::{Error, Result};
use crate::pools;
use crate::work::{TurnContext, files};

/// The patch's relative paths start at `folder`.
pub async fn prepare(turn: &TurnContext, id: String, text: String, folder: PathBuf) -> Result<Prepared> {
    ensure_allowed(turn, NAME)?;
    let turn_config = turn.turn_config.clone();
    let prepare = move || {
        let plan = patch::plan(&text, &folder, turn_config.policy()).map_err(Error::refused)?;
        let paths = plan.paths();
        if paths.iter().any(|path| path.to_str().is_none()) {
            return Err(Error::refused(
                "The patch leads to a path that is not UTF-8, so nothing was changed. Use the shell for that file.",
            ));
        }
        let item = FileChangeItem { id, changes: plan.changes(), ..Default::default() };
        let denied = plan.denied().map(ToString::to_string);
        Ok((PreparedCall::Patch(PreparedPatch { text, folder, paths, denied }), ThreadItem::FileChange(item)))
    };
    pools::TURNS.run(prepare).await
}

/// Plans again, because files may have changed since the patch was judged.
pub async fn run(turn: &TurnContext, prepared: PreparedPatch) -> Result<Outcome> {
    let paths = prepared.paths.clone();
    files::cover(turn, &paths).await;
    let turn_config = turn.turn_config.clone();
    let journal = files::patch_journal(turn);
    let apply = move || {
        let policy = turn_config.policy();
        let plan = patch::plan(&prepared.text, &prepared.folder, policy).map_err(Error::refused)?;
        if plan.paths() != prepared.paths {
            return Err(Error::refused(
                "The patch no longer leads to the same files, so nothing was changed.",
            ));
        }
        let approved = if prepared.denied.is_some() { &prepared.paths[..] } else { &[] };
        plan.apply(policy, approved, journal.as_deref()).map_err(Error::refused)
    };
    let summary = pools::TURNS.run(apply).await?;
    files::show_changes_at(turn, paths).await;
    Ok(Outcome::completed(summary))
}
