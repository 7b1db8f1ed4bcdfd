//! The content that a thread keeps so that its turns can be taken back, and the pruning of it.

use std::time::SystemTime;

use blake3::Hash;
use rusqlite::Connection;

use crate::blobs::{self, Chunk};
use crate::log::Log;
use crate::workspaces::{self, Leases};
use crate::writer::transaction;
use crate::{Result, Store, delete};

const HOLDS_PER_COMMIT: usize = 512;

impl Store {
    /// Has `thread` hold stored blobs until they are pruned. Returns those that the store does not have.
    pub fn hold_for_undo(&self, thread: &str, hashes: &[Hash]) -> Result<Vec<Hash>> {
        let mut missing = Vec::new();
        for hashes in hashes.chunks(HOLDS_PER_COMMIT) {
            let (thread, hashes) = (thread.to_owned(), hashes.to_owned());
            let hold_all = move |db: &Connection| {
                let (log, mut missing) = (Log::require(db, &thread)?, Vec::new());
                let seq = log.length(db)?;
                for hash in &hashes {
                    match blobs::find_whole(db, hash)? {
                        Some(blob) => hold(db, log.id, seq, blob)?,
                        None => missing.push(*hash),
                    }
                }
                Ok(missing)
            };
            missing.extend(self.db.write(hold_all).wait()?);
        }
        Ok(missing)
    }

    /// Stores `bytes`, held by `thread` until they are pruned.
    pub fn put_for_undo(&self, thread: &str, bytes: &[u8]) -> Result<Hash> {
        let hash = blake3::hash(bytes);
        for chunk in Chunk::split(hash, bytes) {
            let thread = thread.to_owned();
            let put = move |db: &Connection| {
                let log = Log::require(db, &thread)?;
                hold(db, log.id, log.length(db)?, chunk.insert(db)?)
            };
            self.db.write(put).wait()?;
        }
        Ok(hash)
    }

    /// Frees the oldest undo content past `history_bytes`, the least recently used workspaces past
    /// `workspace_bytes`, and the manifest rows that nothing needs. Sizes are before compression.
    pub fn prune(&self, history_bytes: u64, workspace_bytes: u64) -> Result<()> {
        let cutoff = self.db.read(|db| history_cutoff(db, history_bytes))?;
        let (leases, mut freed) = (self.leases.clone(), false);
        let step = move |db: &Connection| {
            let old = "SELECT blob, log, blob FROM undo_holds WHERE at <= ?";
            let busy = transaction(db, || {
                Ok(blobs::release_some(db, old, [cutoff], DELETE_HOLD)?
                    || workspaces::free_some(db, &leases)?
                    || evict_workspace(db, &leases, workspace_bytes)?
                    || freed && delete::shrink_some(db)?)
            })?;
            freed |= busy;
            Ok((!busy).then_some(()))
        };
        self.db.in_slices(step).wait()
    }
}

const DELETE_HOLD: &str = "DELETE FROM undo_holds WHERE log = ? AND blob = ?";

pub(crate) fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

fn hold(db: &Connection, log: i64, seq: u64, blob: i64) -> Result<()> {
    let sql = "INSERT INTO undo_holds SELECT ?, id, ?, ?, size FROM blobs WHERE id = ?
        ON CONFLICT DO UPDATE SET at = excluded.at";
    db.prepare_cached(sql)?.execute([log, seq as i64, now_ms(), blob])?;
    Ok(())
}

/// Frees some of what a log took hold of from `first_seq` on, and says whether there was any.
pub(crate) fn release_some(db: &Connection, log: i64, first_seq: u32) -> Result<bool> {
    let holds = "SELECT blob, log, blob FROM undo_holds WHERE log = ? AND seq >= ?";
    blobs::release_some(db, holds, (log, first_seq), DELETE_HOLD)
}

/// The time of the newest hold that does not fit the budget.
fn history_cutoff(db: &Connection, budget: u64) -> Result<Option<i64>> {
    let mut select = db.prepare_cached("SELECT at, size FROM undo_holds ORDER BY at DESC")?;
    let (mut rows, mut total) = (select.query([])?, 0);
    while let Some(row) = rows.next()? {
        total += row.get::<_, i64>(1)? as u64;
        if total > budget {
            return Ok(Some(row.get(0)?));
        }
    }
    Ok(None)
}

fn evict_workspace(db: &Connection, leases: &Leases, budget: u64) -> Result<bool> {
    let over = "SELECT id FROM (SELECT id, sum(bytes) OVER (ORDER BY used_at DESC, id DESC) AS total FROM workspaces)
        WHERE total > ? ORDER BY total DESC";
    let mut select = db.prepare_cached(over)?;
    let oldest_first: Vec<i64> =
        select.query_map([budget as i64], |row| row.get(0))?.collect::<Result<_, _>>()?;
    leases.doom_one(db, &oldest_first)
}
