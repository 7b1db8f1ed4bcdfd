//! Deleting a thread. It disappears in one commit; its rows are then freed in slices, which the next
//! `open` takes up again after a kill.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};

use crate::log::Log;
use crate::schema::{key, key_end};
use crate::space::Space;
use crate::writer::transaction;
use crate::{Result, Store, blobs, index, search, space, undo, usage, workspaces};

/// Emptying the WAL has to wait for readers. It does so in short tries, with commits in between.
const WAL_TRY: Duration = Duration::from_millis(10);
const WAL_TRIES: u32 = 500;
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const SLICES_OF_A_WORKSPACE: usize = 24;
const MAX_SLICE_BYTES: usize = 8 << 20;

impl Store {
    /// Deletes a thread, all but what its forks share, and gives the space back to the file system.
    /// Returns whether there was such a thread.
    pub async fn delete(&self, thread: &str) -> Result<bool> {
        let (thread, path) = (thread.to_owned(), self.db.path().map(Path::to_owned));
        if let Some(path) = &path {
            space::make_room(path);
        }
        let unlink = move |db: &Connection| {
            let Some(log) = Log::find(db, &thread)? else { return Ok(false) };
            db.execute("UPDATE logs SET thread = NULL, doomed = 1 WHERE id = ?", [log.id])?;
            db.execute("DELETE FROM cache WHERE log = ?", [log.id])?;
            db.execute("DELETE FROM workspace_users WHERE log = ?", [log.id])?;
            db.execute("DELETE FROM format_1_files WHERE log = ?", [log.id])?;
            db.execute("DELETE FROM pins WHERE log = ?", [log.id])?;
            index::remove(db, log.id)?;
            usage::remove(db, log.id)?;
            Ok(true)
        };
        let existed = self.db.write(unlink).done().await?;
        let mut reclaim = Reclaim::new(path);
        self.db.in_slices(move |db| reclaim.slice(db)).done().await?;
        Ok(existed)
    }

    pub(crate) fn resume_deletions(&self) {
        let mut reclaim = Reclaim::new(self.db.path().map(Path::to_owned));
        let mut begun = false;
        self.db.in_slices(move |db| {
            begun = begun || next_doomed(db)?.is_some() || workspaces::next_unused(db)?.is_some();
            if begun { reclaim.slice(db) } else { Ok(Some(())) }
        });
    }
}

/// Frees what deleted threads held, and gives the space back.
struct Reclaim {
    path: Option<PathBuf>,
    /// The log whose rows are being freed.
    current: Option<i64>,
    wal_tries: u32,
}

impl Reclaim {
    fn new(path: Option<PathBuf>) -> Self {
        Self { path, current: None, wal_tries: 0 }
    }

    fn slice(&mut self, db: &Connection) -> Result<Option<()>> {
        let step = |bytes| {
            let has_freed = free_some(db, &mut self.current)? || workspaces::free_some(db, bytes)?;
            // SQLite searches its list of free pages for each page that it cuts off, so that list is
            // kept short.
            Ok(shrink_some(db, bytes)? || has_freed)
        };
        if free_slice(db, step)? {
            return Ok(None);
        }
        db.busy_timeout(WAL_TRY)?;
        let busy = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
        db.busy_timeout(BUSY_TIMEOUT)?;
        self.wal_tries += 1;
        if busy? && self.wal_tries < WAL_TRIES {
            return Ok(None);
        }
        if let Some(path) = &self.path {
            space::keep_ballast(path);
        }
        Ok(Some(()))
    }
}

/// Runs `free` in a transaction, with the number of bytes that it may free.
///
/// Hashes have no order, so each slice rewrites pages all over their index. A large workspace therefore goes
/// in larger slices, with a cache that holds one, if the disk has room for that in the WAL.
pub(crate) fn free_slice<T>(db: &Connection, free: impl FnOnce(usize) -> Result<T>) -> Result<T> {
    let bytes = (workspaces::unused_bytes(db)? / SLICES_OF_A_WORKSPACE).min(MAX_SLICE_BYTES);
    let has_room = || {
        db.path().and_then(|path| Space::at(path.as_ref())).is_some_and(|space| space.free > 8 * bytes as u64)
    };
    if bytes <= blobs::CHUNK_BYTES || !has_room() {
        return transaction(db, || free(blobs::CHUNK_BYTES));
    }
    let usual: i64 = db.pragma_query_value(None, "cache_size", |row| row.get(0))?;
    db.pragma_update(None, "cache_size", -(2 * bytes as i64 / 1024))?;
    let outcome = transaction(db, || free(bytes));
    db.pragma_update(None, "cache_size", usual)?;
    outcome
}

fn next_doomed(db: &Connection) -> Result<Option<i64>> {
    Ok(db.query_row("SELECT id FROM logs WHERE doomed LIMIT 1", [], |row| row.get(0)).optional()?)
}

/// Frees some rows of a deleted thread, and says whether there was anything to do.
fn free_some(db: &Connection, current: &mut Option<i64>) -> Result<bool> {
    let Some(log) = next_doomed(db)? else { return Ok(false) };
    let shared: u32 =
        db.query_row("SELECT coalesce(max(shared), 0) FROM logs WHERE parent = ?", [log], |row| row.get(0))?;
    if current.replace(log) != Some(log) {
        search::plan_removal(db, log, shared.into())?;
    }
    let entries =
        "DELETE FROM entries WHERE id IN (SELECT id FROM entries WHERE id >= ? AND id < ? LIMIT 128)";
    let holds = "SELECT blob, log, blob FROM holds WHERE log = ? AND seq >= ?";
    if db.execute(entries, [key(log, shared.into()), key_end(log)])? > 0
        || undo::release_some(db, log, shared)?
        || search::remove_some(db, log, shared.into())?
        || search::rewrite_some(db)?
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

/// Cuts the pages that a slice of `bytes` may have freed off the file, and says whether there were any.
pub(crate) fn shrink_some(db: &Connection, bytes: usize) -> Result<bool> {
    let mut vacuum = db.prepare(&format!("PRAGMA incremental_vacuum({})", (bytes / 1024).max(1024)))?;
    let (mut pages, mut any) = (vacuum.query([])?, false);
    while pages.next()?.is_some() {
        any = true;
    }
    Ok(any)
}
