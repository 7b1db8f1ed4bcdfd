//! What `threadkeep doctor` reports of the store.

use rusqlite::Connection;

use crate::database::{Database, wal_path};
use crate::{Result, Store};

/// A larger store takes too long to check whole for somebody who only wants to see their settings.
const MAX_CHECKED_BYTES: u64 = 64 << 20;

/// What a check of the store found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    /// With the WAL.
    pub bytes: u64,
    pub threads: u64,
    /// If not, only the tables that lead to the threads were checked.
    pub is_checked_whole: bool,
    pub problems: Vec<String>,
}

/// How much the store holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    pub file_bytes: u64,
    pub wal_bytes: u64,
    pub threads: u64,
    pub entries: u64,
    pub blobs: u64,
    /// After compression.
    pub blob_bytes: u64,
    /// Workspaces of which the store has copies of files, for checkpoints.
    pub workspaces: u64,
}

impl Store {
    /// Moves what the WAL holds into the database, which is then the whole store.
    pub async fn empty_wal(&self) -> Result<()> {
        self.db
            .in_slices(|db| Ok(Some(db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)))
            .done()
            .await
    }

    /// SQLite's own check of every page and index. Returns the problems, so none means sound.
    pub fn integrity_check(&self) -> Result<Vec<String>> {
        self.db.read(|db| problems(db, "PRAGMA integrity_check"))
    }

    /// Checks all of a small store, and all of a large one only if `is_thorough`.
    pub fn health(&self, is_thorough: bool) -> Result<Health> {
        let bytes = self.db.read(file_bytes)? + self.wal_bytes()?;
        let is_checked_whole = is_thorough || bytes <= MAX_CHECKED_BYTES;
        let mut found = Vec::new();
        if is_checked_whole {
            found = self.integrity_check()?;
        } else {
            for check in ["PRAGMA quick_check(logs)", "PRAGMA quick_check(threads)"] {
                found.extend(self.db.read(|db| problems(db, check))?);
            }
        }
        let threads = self.db.read(|db| count(db, "SELECT count(*) FROM threads"))?;
        Ok(Health { bytes, threads, is_checked_whole, problems: found })
    }

    /// This reads every table.
    pub fn sizes(&self) -> Result<Sizes> {
        let wal_bytes = self.wal_bytes()?;
        self.db.read(|db| {
            Ok(Sizes {
                file_bytes: file_bytes(db)?,
                wal_bytes,
                threads: count(db, "SELECT count(*) FROM threads")?,
                entries: count(db, "SELECT count(*) FROM entries")?,
                workspaces: count(db, "SELECT count(*) FROM workspaces")?,
                blobs: count(db, "SELECT count(*) FROM blobs")?,
                blob_bytes: count(db, "SELECT coalesce(sum(length(data)), 0) FROM chunks")?,
            })
        })
    }

    fn wal_bytes(&self) -> Result<u64> {
        match &*self.db {
            Database::File { path, .. } => Ok(wal_path(path).metadata()?.len()),
            Database::Memory(_) => Ok(0),
        }
    }
}

fn problems(db: &Connection, pragma: &str) -> Result<Vec<String>> {
    let mut check = db.prepare(pragma)?;
    let lines = check.query_map([], |row| row.get::<_, String>(0))?;
    let lines = lines.map(|line| line.unwrap_or_else(|error| error.to_string()));
    Ok(lines.filter(|line| line != "ok").collect())
}

fn file_bytes(db: &Connection) -> Result<u64> {
    Ok(count(db, "PRAGMA page_count")? * count(db, "PRAGMA page_size")?)
}

fn count(db: &Connection, sql: &str) -> Result<u64> {
    Ok(db.query_row(sql, [], |row| row.get::<_, i64>(0))? as u64)
}
