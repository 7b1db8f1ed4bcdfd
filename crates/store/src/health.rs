//! What `threadkeep doctor` reports of the store.

use crate::database::{Database, wal_path};
use crate::{Result, Store};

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
        self.db.read(|db| {
            let mut check = db.prepare("PRAGMA integrity_check")?;
            let lines = check.query_map([], |row| row.get::<_, String>(0))?;
            let lines = lines.map(|line| line.unwrap_or_else(|error| error.to_string()));
            Ok(lines.filter(|line| line != "ok").collect())
        })
    }

    pub fn sizes(&self) -> Result<Sizes> {
        let wal_bytes = match &*self.db {
            Database::File { path, .. } => wal_path(path).metadata()?.len(),
            Database::Memory(_) => 0,
        };
        self.db.read(|db| {
            let count = |sql| db.query_row(sql, [], |row| row.get::<_, i64>(0)).map(|count| count as u64);
            Ok(Sizes {
                file_bytes: count("PRAGMA page_count")? * count("PRAGMA page_size")?,
                wal_bytes,
                threads: count("SELECT count(*) FROM threads")?,
                entries: count("SELECT count(*) FROM entries")?,
                workspaces: count("SELECT count(*) FROM workspaces")?,
                blobs: count("SELECT count(*) FROM blobs")?,
                blob_bytes: count("SELECT coalesce(sum(length(data)), 0) FROM chunks")?,
            })
        })
    }
}
