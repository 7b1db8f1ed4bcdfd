//! Deleting a thread. It disappears in one commit; its rows are then freed in slices, which the next
//! `open` takes up again after a kill.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};

use crate::database::Pending;
use crate::log::Log;
use crate::schema::{key, key_end};
use crate::writer::transaction;
use crate::{Result, Store, blobs, index, search, usage};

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
            index::remove(db, log.id)?;
            usage::remove(db, log.id)?;
            Ok(true)
        };
        let existed = self.db.write(unlink).done().await?;
        self.reclaim().done().await?;
        Ok(existed)
    }

    pub(crate) fn resume_deletions(&self) {
        let mut reclaim = None;
        self.db.in_slices(move |db| match &mut reclaim {
            None if next_doomed(db)?.is_none() => Ok(Some(())),
            state => state.get_or_insert_with(Reclaim::default).slice(db),
        });
    }

    fn reclaim(&self) -> Pending<()> {
        let mut reclaim = Reclaim::default();
        self.db.in_slices(move |db| reclaim.slice(db))
    }
}

#[derive(Default)]
struct Reclaim {
    wal_tries: u32,
}

impl Reclaim {
    fn slice(&mut self, db: &Connection) -> Result<Option<()>> {
        if transaction(db, || Ok(free_some(db)? || shrink_some(db)?))? {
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
fn shrink_some(db: &Connection) -> Result<bool> {
    let mut vacuum = db.prepare("PRAGMA incremental_vacuum(256)")?;
    let (mut pages, mut any) = (vacuum.query([])?, false);
    while pages.next()?.is_some() {
        any = true;
    }
    Ok(any)
}
