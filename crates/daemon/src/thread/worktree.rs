//! A thread's worktree through its life: merging it, removing it and making it anew.

use std::path::PathBuf;

use threadkeep_agent::Worktree;
use threadkeep_agent::log::Notice;
use threadkeep_agent::machine::{Input, Rejection};
use threadkeep_protocol::ThreadRevertResponse;
use threadkeep_store::{ListQuery, MAX_PAGE};
use tokio_util::sync::CancellationToken;

use super::{Thread, index};
use crate::connection::Caller;
use crate::error::{Error, Result};
use crate::pools;
use crate::work::files::Changes;
use crate::work::plans;
use crate::work::worktree::{self, LeftBehind};

impl Thread {
    /// Brings the thread's changes into the original working tree. It is logged as a revert that hides no turn,
    /// so it is finished after a kill, and taken back, as one is. With any conflict, nothing is changed.
    pub async fn merge_worktree(&mut self, caller: &Caller, dry_run: bool) -> Result<ThreadRevertResponse> {
        let own = self.state().settings.worktree.clone();
        let own =
            own.ok_or_else(|| Error::refused("the thread has no worktree, so its changes are in place"))?;
        if self.state().active.is_some() {
            return Err(Rejection::Busy.into());
        }
        self.work_for(Some(&caller.connection));
        let turn_config = self.turn_config()?;
        let plan = worktree::plan_merge(self.services(), &turn_config, &own).await?;
        let response = plans::describe(&plan);
        if dry_run || !plan.conflicts.is_empty() {
            return Ok(response);
        }
        if plan.files.is_empty() {
            pools::WORKSPACES.run(move || plan.apply_without_files()).await;
        } else {
            self.apply_revert(self.state().next_seq, false, Some(plan), Changes::Merged).await?;
        }
        Ok(response)
    }

    /// The paths of the work that would be lost with this thread.
    pub async fn unmerged_work(&mut self) -> Result<Vec<PathBuf>> {
        let Some(own) = self.worktree_of_its_own().await? else { return Ok(Vec::new()) };
        if !own.path.exists() {
            return Ok(Vec::new());
        }
        let turn_config = self.turn_config()?;
        let Ok(plan) = worktree::plan_merge(self.services(), &turn_config, &own).await else {
            // Nothing is known to be safe elsewhere.
            return Ok(vec![own.path]);
        };
        let ThreadRevertResponse { files, conflicts, skipped, .. } = plans::describe(&plan);
        let problems = conflicts.into_iter().chain(skipped).map(|problem| problem.path);
        Ok(files.into_iter().map(|file| file.path).chain(problems).collect())
    }

    /// Removes the thread's worktree, unless another thread uses it or is to be merged into it. Without `discard`,
    /// work that has not been merged keeps it too, and the paths of that work are returned.
    pub async fn release_worktree(&mut self, discard: bool) -> Result<Vec<PathBuf>> {
        let Some(own) = self.worktree_of_its_own().await? else { return Ok(Vec::new()) };
        let unmerged = if discard { Vec::new() } else { Box::pin(self.unmerged_work()).await? };
        if unmerged.is_empty() && !self.awaits_a_childs_merge(&own)? {
            let turn_config = self.turn_config()?;
            worktree::remove(self.services(), &turn_config).await;
        }
        Ok(unmerged)
    }

    /// Its worktree, if no thread but itself and its descendants works there.
    async fn worktree_of_its_own(&self) -> Result<Option<Worktree>> {
        let Some(own) = self.state().settings.worktree.clone() else { return Ok(None) };
        let is_parents = self.state().lineage().is_some_and(|lineage| !lineage.has_worktree);
        if is_parents || self.shares_worktree(&own).await? {
            return Ok(None);
        }
        Ok(Some(own))
    }

    fn awaits_a_childs_merge(&self, own: &Worktree) -> Result<bool> {
        let descendants = self.handle.store.descendants(self.id())?;
        let mut worktrees = descendants.iter().filter_map(index::worktree_of);
        Ok(worktrees.any(|theirs| theirs.origin == own.path && theirs.path.exists()))
    }

    async fn shares_worktree(&self, own: &Worktree) -> Result<bool> {
        let cwds = vec![own.started_in.to_string_lossy().into_owned()];
        let mut query = ListQuery { cwds, limit: MAX_PAGE, ..ListQuery::default() };
        loop {
            let this_page = query.clone();
            let page = self.services().query(move |store| store.list(&this_page)).await?;
            let mut others = page
                .items
                .iter()
                .filter(|other| other.id != self.id() && !index::descends_from(other, self.id()));
            if others.any(|other| index::worktree_of(other).as_ref() == Some(own)) {
                return Ok(true);
            }
            if page.next_cursor.is_none() {
                return Ok(false);
            }
            query.cursor = page.next_cursor;
        }
    }

    /// Makes the thread's worktree anew if it has been removed, as by archiving.
    pub async fn restore_worktree(&mut self) -> Result<()> {
        if self.state().settings.worktree.as_ref().is_none_or(|own| own.path.exists()) {
            return Ok(());
        }
        let turn_config = self.turn_config()?;
        // Its sandbox would be made from paths that are not there yet.
        self.turn_config = None;
        let left_behind =
            worktree::check_out(self.services(), &turn_config, &CancellationToken::new()).await?;
        worktree::keep(self.services(), &turn_config).await?;
        self.handle
            .subscribers
            .warn("The thread's worktree was gone, so it has a new one, made from the project as it is now.");
        self.tell_of_left_behind(left_behind).await
    }

    /// Tells the user and the model, who would else take an empty folder for what the project has there.
    pub async fn tell_of_left_behind(&mut self, left_behind: LeftBehind) -> Result<()> {
        if left_behind.is_empty() {
            return Ok(());
        }
        let text = format!(
            "The worktree lacks these submodules and nested repositories, and no merge brings back what is put in their place: {}.",
            worktree::name_some(&Vec::from_iter(left_behind))
        );
        self.handle.subscribers.warn(&text);
        self.feed(None, [Input::Notice(Notice { key: None, text })]).await
    }
}
