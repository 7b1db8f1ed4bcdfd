//! Deleting a thread. It disappears in one commit; its rows are then freed in slices, which the next
//! `open` takes up again after a kill.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};

use crate::log::Log;
use crate::schema::{key, key_end};
use crate::workspaces::{self, Leases};
use crate::writer::transaction;
use crate::{Result, Store, blobs, index, search, undo, usage};

/// Emptying the WAL has to wait for readers. It does so in short tries, with commits in between.
const WAL_TRY: Duration = Duration::from_millis(10);
const WAL_TRIES: u32 = 500;
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

impl Store {
    /// Deletes a thread, all but what its forks share, and gives the space back to the file system.
    /// Returns whether there was such a thread.
    pub async fn delete(&self, thread: &str) -> Result<bool> {
        let thread = thread.to_owned();
        let unlink = move |db: &Connection| {
            let Some(log) = Log::find(db, &thread)? else { return Ok(false) };
            db.execute("UPDATE logs SET thread = NULL, doomed = 1 WHERE id = ?", [log.id])?;
            db.execute("DELETE FROM cache WHERE log = ?", [log.id])?;
            db.execute("DELETE FROM workspace_users WHERE log = ?", [log.id])?;
            db.execute("DELETE FROM pins WHERE log = ?", [log.id])?;
            index::remove(db, log.id)?;
            usage::remove(db, log.id)?;
            Ok(true)
        };
        let existed = self.db.write(unlink).done().await?;
        let mut reclaim = Reclaim::new(self);
        self.db.in_slices(move |db| reclaim.slice(db)).done().await?;
        Ok(existed)
    }

    pub(crate) fn resume_deletions(&self) {
        let (mut reclaim, mut begun) = (Reclaim::new(self), false);
        self.db.in_slices(move |db| {
            begun = begun || next_doomed(db)?.is_some() || workspaces::next_doomed(db)?.is_some();
            if begun { reclaim.slice(db) } else { Ok(Some(())) }
        });
    }
}

struct Reclaim {
    leases: Leases,
    wal_tries: u32,
}

impl Reclaim {
    fn new(store: &Store) -> Self {
        Self { leases: store.leases.clone(), wal_tries: 0 }
    }

    fn slice(&mut self, db: &Connection) -> Result<Option<()>> {
        let step = || Ok(free_some(db)? || workspaces::free_some(db, &self.leases)? || shrink_some(db)?);
        if transaction(db, step)? {
            return Ok(None);
        }
        db.busy_timeout(WAL_TRY)?;
        let busy = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
        db.busy_timeout(BUSY_TIMEOUT)?;
        self.wal_tries += 1;
        Ok((!busy? || self.wal_tries >= WAL_TRIES).then_some(()))
    }
}

fn next_doomed(db: &Connection) -> Result<Option<i64>> {
    Ok(db.query_row("SELECT id FROM logs WHERE doomed LIMIT 1", [], |row| row.get(0)).optional()?)
}

/// Frees some rows of a deleted thread, and says whether there was anything to do.
fn free_some(db: &Connection) -> Result<bool> {
    let Some(log) = next_doomed(db)? else { return Ok(false) };
    let shared: u32 =
        db.query_row("SELECT coalesce(max(shared), 0) FROM logs WHERE parent = ?", [log], |row| row.get(0))?;
    let entries =
        "DELETE FROM entries WHERE id IN (SELECT id FROM entries WHERE id >= ? AND id < ? LIMIT 128)";
    let holds = "SELECT blob, log, blob FROM holds WHERE log = ? AND seq >= ?";
    if db.execute(entries, [key(log, shared.into()), key_end(log)])? > 0
        || undo::release_some(db, log, shared)?
        || search::remove_some(db, log, shared.into())?
        || blobs::release_some(db, holds, (log, shared), "DELETE FROM holds WHERE log = ? AND blob = ?")?
    {
        return Ok(true);
    }
    if shared > 0 {
        db.execute("UPDATE logs SET doomed = 0 WHERE id = ?", [log])?;
    } else {
        // A deleted parent may have been kept for this log alone.
        let parent = Log::get(db, log)?.parent;
        db.execute("UPDATE logs SET doomed = 1 WHERE id = ? AND thread IS NULL", [parent])?;
        db.execute("DELETE FROM logs WHERE id = ?", [log])?;
    }
    Ok(true)
}

/// Cuts some free pages off the file, and says whether there were any.
pub(crate) fn shrink_some(db: &Connection) -> Result<bool> {
    let mut vacuum = db.prepare("PRAGMA incremental_vacuum(256)")?;
    let (mut pages, mut any) = (vacuum.query([])?, false);
    while pages.next()?.is_some() {
        any = true;
    }
    Ok(any)
}
