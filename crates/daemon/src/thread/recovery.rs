//! What happens to threads when the daemon starts and stops.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use threadkeep_agent::State;
use threadkeep_agent::machine::Input;
use threadkeep_store::{Derived, ListQuery, SortKey, Store, StoreError};
use threadkeep_tools::patch;

use super::index::{self, Rows};
use super::journal::Log;
use super::{Handle, Threads};
use crate::pools;
use crate::work::markers::{self, RecoveryMarker};
use crate::work::worktree;

impl Threads {
    /// A command may have planted a hook just before the crash, so this does not wait for a client.
    pub async fn recover_unfinished(self: Arc<Self>) {
        self.act_on_markers().await;
        self.clone().resume_unattended().await;
        let mut query = ListQuery { sort: SortKey::UpdatedAt, limit: 50, ..ListQuery::default() };
        loop {
            let this_page = query.clone();
            let Ok(page) = self.services.query(move |store| store.list(&this_page)).await else { return };
            let unfinished: Vec<_> = page.items.into_iter().filter(index::is_in_turn).collect();
            for summary in &unfinished {
                if let Err(error) = self.open(&summary.id).await {
                    tracing::warn!(thread = summary.id, %error, "cannot recover");
                }
            }
            query.cursor = page.next_cursor;
            // Turns that were running began recently. Any others are recovered when they are opened.
            if unfinished.is_empty() || query.cursor.is_none() {
                return;
            }
        }
    }

    /// Finishes or takes back what a daemon that died was doing to files.
    async fn act_on_markers(self: &Arc<Self>) {
        let home = &self.services.home;
        // Listed at once, before this daemon writes any.
        let mut markers = markers::list(home);
        markers.retain(|path| !RecoveryMarker::Worktree.is_at(home, path));
        self.services.workspaces.recover().await;
        for path in markers {
            let id = path.file_stem().unwrap_or_default().to_string_lossy();
            // Opening a thread finishes its revert and ends its turn, which deals with its markers.
            match self.open(&id).await {
                Ok(thread) if thread.state().active.is_some() => {}
                // The log has lost the turn. If the thread remains, its lock keeps the next one from starting.
                _thread => {
                    if RecoveryMarker::Patch.is_at(home, &path) {
                        let journal = path.clone();
                        if let Some(taken_back) = pools::TURNS.run(move || patch::recover(&journal)).await {
                            tracing::warn!("{taken_back}");
                        }
                    }
                    let _ = markers::remove(path.clone()).await;
                }
            }
        }
        worktree::tidy(&self.services).await;
    }

    /// Ends every turn that waits for neither a person nor its quota, and every command, and waits until those ends
    /// are stored.
    pub async fn interrupt_all(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let interrupt = |handle: Arc<Handle>| async move {
            if let Some(mut thread) = handle.lock().await
                && handle.is_running()
                && thread.state().quota_wait().is_none()
            {
                if thread.state().lineage().is_some() {
                    // It goes on when its parent does.
                    let _ = thread.feed(None, [Input::CutOff]).await;
                } else {
                    thread.interrupt().await;
                }
                Handle::wait_for_end(thread).await;
            }
            handle.clone().end_session().await;
            // Left armed, the guard would undo at the next start what the user has changed by then.
            handle.unload().await;
        };
        futures_util::future::join_all(self.all().into_iter().map(interrupt)).await;
    }
}

pub async fn rebuild_indexes(store: &Store) -> Result<(), StoreError> {
    for thread in store.thread_ids()? {
        let Ok(Log { records, length }) = Log::read(store, &thread) else { continue };
        let mut rows = Rows::default();
        for (seq, at, update) in threadkeep_agent::index::of_log(records.iter().cloned()) {
            rows.add(seq, at, update);
        }
        let is_damaged = (records.len() as u64) < length;
        let mut state = State::replay(records, length);
        if is_damaged {
            index::restore(&mut state, &thread, store.summary(&thread)?);
        }
        let Rows { search, usage, breaks } = rows;
        let derived = Derived { summary: Some(index::summary(&state)), search, usage, breaks };
        store.replace_derived(&thread, derived).await?;
    }
    Ok(())
}
