//! The workspaces of which the store holds copies of files. One stays for as long as a thread uses it.

use std::collections::HashSet;

use blake3::Hash;
use rusqlite::{Connection, OptionalExtension, params};

use crate::log::Log;
use crate::writer::transaction;
use crate::{Result, Store, blobs, now_ms};

/// The time of use only orders workspaces for pruning, so it is not worth a write in each turn.
const USE_PRECISION_MS: i64 = 60 * 60 * 1000;
const DELETE_COPY: &str = "DELETE FROM copies WHERE workspace = ? AND blob = ?";

impl Store {
    /// Makes `thread` a user of the workspace named `key`, and returns that workspace's id. The id
    /// changes when the workspace's copies have been freed, and is never used again.
    pub fn use_workspace(&self, key: &str, thread: &str) -> Result<i64> {
        let known = self.db.read(|db| {
            let sql = "SELECT workspace FROM workspaces JOIN workspace_users ON workspace = workspaces.id
                JOIN logs ON logs.id = log WHERE root = ? AND thread = ? AND used_at > ?";
            let values = params![key, thread, now_ms() - USE_PRECISION_MS];
            Ok(db.prepare_cached(sql)?.query_row(values, |row| row.get(0)).optional()?)
        })?;
        if let Some(id) = known {
            return Ok(id);
        }
        let (key, thread) = (key.to_owned(), thread.to_owned());
        let add_user = move |db: &Connection| {
            let log = Log::require(db, &thread)?.id;
            let sql = "INSERT INTO workspaces (root, used_at) VALUES (?1, ?2)
                ON CONFLICT DO UPDATE SET used_at = ?2 RETURNING id";
            let id = db.query_row(sql, params![key, now_ms()], |row| row.get(0))?;
            db.execute("INSERT OR IGNORE INTO workspace_users VALUES (?, ?)", [log, id])?;
            Ok(id)
        };
        self.db.write(add_user).wait()
    }

    /// Whether the store still has a workspace named `key`.
    pub fn has_workspace(&self, key: &str) -> Result<bool> {
        self.db.read(|db| Ok(db.prepare_cached("SELECT 1 FROM workspaces WHERE root = ?")?.exists([key])?))
    }

    /// The content that a workspace holds.
    pub fn copies(&self, workspace: i64) -> Result<HashSet<Hash>> {
        Ok(self.db.read(|db| copies(db, workspace))?.into_iter().map(|(hash, _)| hash).collect())
    }

    /// Frees what a workspace holds besides `needed`.
    pub fn retain_copies(&self, workspace: i64, needed: &HashSet<Hash>) -> Result<()> {
        let mut unneeded = self.db.read(|db| copies(db, workspace))?;
        unneeded.retain(|(hash, _)| !needed.contains(hash));
        let mut free_some = move |db: &Connection| {
            let mut freed = 0;
            while freed < blobs::CHUNK_BYTES as i64
                && let Some((_, blob)) = unneeded.pop()
            {
                let sql = "UPDATE workspaces SET bytes = bytes - (SELECT size FROM blobs WHERE id = ?2)
                    WHERE id = ?1 AND EXISTS (SELECT 1 FROM copies WHERE workspace = ?1 AND blob = ?2)";
                db.prepare_cached(sql)?.execute([workspace, blob])?;
                db.prepare_cached(DELETE_COPY)?.execute([workspace, blob])?;
                freed += blobs::ROW_BYTES as i64 + blobs::free_if_unheld(db, blob)?;
            }
            Ok(unneeded.is_empty().then_some(()))
        };
        self.db.in_slices(move |db| transaction(db, || free_some(db))).wait()
    }

    /// Visits the paths and states of a manifest that format 1 kept for `thread`'s open turn, in the
    /// order of the paths' bytes.
    pub fn read_format_1_manifest(
        &self,
        thread: &str,
        workspace: i64,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<()> {
        self.db.read(|db| {
            let sql = "SELECT path, state FROM format_1_files WHERE log = ? AND workspace = ? ORDER BY path";
            let mut select = db.prepare(sql)?;
            let mut rows = select.query([Log::require(db, thread)?.id, workspace])?;
            while let Some(row) = rows.next()? {
                let (path, state) = (row.get_ref(0)?, row.get_ref(1)?);
                visit(path.as_bytes().unwrap_or_default(), state.as_bytes().unwrap_or_default());
            }
            Ok(())
        })
    }

    /// Ends `thread`'s use of a workspace of format 1.
    pub fn drop_format_1_manifest(&self, thread: &str, workspace: i64) -> Result<()> {
        let thread = thread.to_owned();
        let drop_manifest = move |db: &Connection| {
            let values = [Log::require(db, &thread)?.id, workspace];
            db.execute("DELETE FROM format_1_files WHERE log = ? AND workspace = ?", values)?;
            db.execute("DELETE FROM workspace_users WHERE log = ? AND workspace = ?", values)?;
            Ok(())
        };
        self.db.write(drop_manifest).wait()
    }
}

/// Each copy's hash and blob, oldest first.
fn copies(db: &Connection, workspace: i64) -> Result<Vec<(Hash, i64)>> {
    let sql = "SELECT hash, id FROM copies JOIN blobs ON id = blob WHERE workspace = ? ORDER BY blob";
    let mut select = db.prepare_cached(sql)?;
    let rows = select.query_map([workspace], |row| Ok((Hash::from_bytes(row.get(0)?), row.get(1)?)))?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// Whether a workspace still takes copies. Its last thread may be deleted while they are being made.
pub(crate) fn is_used(db: &Connection, workspace: i64) -> Result<bool> {
    Ok(db.prepare_cached("SELECT 1 FROM workspace_users WHERE workspace = ?")?.exists([workspace])?)
}

pub(crate) fn hold(db: &Connection, workspace: i64, blob: i64) -> Result<()> {
    if db.prepare_cached("INSERT OR IGNORE INTO copies VALUES (?, ?)")?.execute([workspace, blob])? > 0 {
        let sql = "UPDATE workspaces SET bytes = bytes + (SELECT size FROM blobs WHERE id = ?) WHERE id = ?";
        db.prepare_cached(sql)?.execute([blob, workspace])?;
    }
    Ok(())
}

/// Takes the least recently used workspace past `budget` from its threads, and says whether there was one.
pub(crate) fn evict_one(db: &Connection, budget: u64, in_use: &[String]) -> Result<bool> {
    let over = "SELECT id FROM
            (SELECT id, root, sum(bytes) OVER (ORDER BY used_at DESC, id DESC) AS total FROM workspaces)
        WHERE total > ? AND root NOT IN (SELECT value FROM json_each(?)) ORDER BY total DESC";
    let values = params![budget.min(i64::MAX as u64) as i64, format!("{in_use:?}")];
    let Some(oldest) = db.query_row(over, values, |row| row.get::<_, i64>(0)).optional()? else {
        return Ok(false);
    };
    Ok(db.execute("DELETE FROM workspace_users WHERE workspace = ?", [oldest])? > 0)
}

/// A workspace that no thread uses.
pub(crate) fn next_unused(db: &Connection) -> Result<Option<i64>> {
    let sql =
        "SELECT id FROM workspaces WHERE NOT EXISTS (SELECT 1 FROM workspace_users WHERE workspace = id)";
    Ok(db.prepare_cached(sql)?.query_row([], |row| row.get(0)).optional()?)
}

/// The size of the copies that [`free_some`] would free next.
pub(crate) fn unused_bytes(db: &Connection) -> Result<usize> {
    let Some(workspace) = next_unused(db)? else { return Ok(0) };
    let mut select = db.prepare_cached("SELECT bytes FROM workspaces WHERE id = ?")?;
    Ok(select.query_row([workspace], |row| row.get::<_, i64>(0))?.max(0) as usize)
}

/// Frees some copies of a workspace that no thread uses, and says whether there was anything to do.
pub(crate) fn free_some(db: &Connection, bytes: usize) -> Result<bool> {
    let Some(workspace) = next_unused(db)? else { return Ok(false) };
    // Without its name, no thread can take up a workspace that has lost some of its copies.
    db.prepare_cached("UPDATE workspaces SET root = NULL WHERE id = ? AND root IS NOT NULL")?
        .execute([workspace])?;
    // The newest lie at the end of the file, which can then be cut off without moving other pages.
    let newest = "SELECT blob, workspace, blob FROM copies WHERE workspace = ? ORDER BY blob DESC";
    if !blobs::release_up_to(db, bytes, newest, [workspace], DELETE_COPY)? {
        db.execute("DELETE FROM workspaces WHERE id = ?", [workspace])?;
    }
    Ok(true)
}
