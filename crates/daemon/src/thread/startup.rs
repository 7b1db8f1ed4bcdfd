//! What happens to threads when the daemon starts and stops.

use std::sync::Arc;

use threadkeep_agent::{State, facts};
use threadkeep_store::{Derived, ListQuery, SortKey, Store, StoreError};

use super::index::{self, Rows};
use super::journal::Log;
use super::{Handle, open};
use crate::daemon::Daemon;
use crate::error::Result;
use crate::{blocking, work};

/// A command may have planted a hook just before the crash, so this does not wait for a client.
pub async fn recover_unfinished(daemon: Arc<Daemon>) {
    work::recovery::recover(&daemon).await;
    let mut query = ListQuery { sort: SortKey::UpdatedAt, limit: 50, ..ListQuery::default() };
    loop {
        let (store, page) = (daemon.store.clone(), query.clone());
        let Ok(page) = blocking(move || store.list(&page)).await else { return };
        let unfinished: Vec<_> = page.items.into_iter().filter(index::is_in_turn).collect();
        for summary in &unfinished {
            if let Err(error) = open(&daemon, &summary.id).await {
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

/// Ends every turn that does not wait for a person, and every command, and waits until those ends are stored.
pub async fn interrupt_all(daemon: &Arc<Daemon>) {
    let interrupt = |handle: Arc<Handle>| async move {
        if let Some(mut thread) = handle.lock().await.filter(|_| handle.is_running()) {
            thread.interrupt().await;
            Handle::wait_for_end(thread).await;
        }
        // Left up, the guard would undo at the next start what the user has changed by then.
        handle.unload().await;
    };
    futures_util::future::join_all(daemon.threads.all().into_iter().map(interrupt)).await;
}

pub async fn rebuild_indexes(store: &Store) -> Result<(), StoreError> {
    for thread in store.thread_ids()? {
        let Ok(Log { records, length }) = Log::read(store, &thread) else { continue };
        let mut rows = Rows::default();
        facts::of_log(records.iter().cloned())
            .into_iter()
            .for_each(|(seq, at, fact)| rows.add(seq, at, fact));
        let is_damaged = (records.len() as u64) < length;
        let mut state = State::replay(records, length);
        if is_damaged {
            index::restore(&mut state, &thread, store.summary(&thread)?);
        }
        let Rows { search, usage, breaks } = rows;
        store
            .replace_derived(
                &thread,
                Derived { summary: Some(index::summary(&state)), search, usage, breaks },
            )
            .await?;
    }
    Ok(())
}
