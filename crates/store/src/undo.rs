//! The content that is kept so that turns can be taken back, and the pruning of it.

use std::fs::File;

use blake3::Hash;
use rusqlite::{Connection, OptionalExtension, params};

use crate::blobs::{self, CHUNK_BYTES, Chunk, ROW_BYTES};
use crate::database::{Pending, wal_path};
use crate::log::Log;
use crate::{Result, Store, StoreError, codec, delete, now_ms, workspaces};

const DELETE_HOLD: &str = "DELETE FROM undo_holds WHERE log = ? AND blob = ?";

/// Who keeps the content that a [`ContentWriter`] stores.
#[derive(Clone, Debug)]
pub enum Holder {
    /// A thread, until it is deleted or the content is pruned.
    Thread(String),
    /// A workspace, by the id from [`Store::use_workspace`].
    Workspace(i64),
}

/// Stores file versions in small commits, each of which is written while the caller reads on.
pub struct ContentWriter<'a> {
    store: &'a Store,
    holder: Holder,
    batch: Vec<Write>,
    batch_bytes: usize,
    writing: Option<Pending<()>>,
}

enum Write {
    Chunk(Chunk),
    Hold(Hash),
    OpenTurn(Vec<u8>),
}

impl ContentWriter<'_> {
    /// Stores `bytes`, whose hash is `hash`.
    pub fn put(&mut self, hash: Hash, bytes: &[u8]) -> Result<()> {
        for chunk in Chunk::split(hash, bytes) {
            self.batch_bytes += chunk.packed.len();
            self.push(Write::Chunk(chunk))?;
        }
        Ok(())
    }

    /// Takes hold of content that the store has already. If it has not, nothing happens.
    pub fn hold(&mut self, hash: Hash) -> Result<()> {
        self.push(Write::Hold(hash))
    }

    /// Replaces what [`Store::open_turn`] returns for the thread that is the holder.
    pub fn set_open_turn(&mut self, state: &[u8]) -> Result<()> {
        self.push(Write::OpenTurn(codec::pack(state)))
    }

    /// Returns once everything is committed.
    pub fn finish(mut self) -> Result<()> {
        if !self.batch.is_empty() {
            self.flush()?;
        }
        self.writing.take().map_or(Ok(()), Pending::wait)
    }

    fn push(&mut self, write: Write) -> Result<()> {
        self.batch_bytes += ROW_BYTES;
        self.batch.push(write);
        if self.batch_bytes >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.writing.take().map_or(Ok(()), Pending::wait)?;
        let (batch, holder) = (std::mem::take(&mut self.batch), self.holder.clone());
        self.batch_bytes = 0;
        self.writing = Some(self.store.db.write(move |db| write_batch(db, &holder, &batch)));
        Ok(())
    }
}

fn write_batch(db: &Connection, holder: &Holder, batch: &[Write]) -> Result<()> {
    let (id, seq) = match holder {
        Holder::Thread(thread) => {
            let log = Log::require(db, thread)?;
            (log.id, log.length(db)? as i64)
        }
        Holder::Workspace(id) if workspaces::is_used(db, *id)? => (*id, 0),
        Holder::Workspace(_) => return Err(StoreError::NoWorkspace),
    };
    for write in batch {
        let blob = match write {
            Write::Chunk(chunk) => Some(chunk.insert(db)?),
            Write::Hold(hash) => blobs::find_whole(db, hash)?,
            Write::OpenTurn(state) => {
                db.prepare_cached("REPLACE INTO pins VALUES (?, ?)")?.execute(params![id, state])?;
                None
            }
        };
        let Some(blob) = blob else { continue };
        if let Holder::Workspace(_) = holder {
            workspaces::hold(db, id, blob)?;
        } else {
            let sql = "INSERT INTO undo_holds SELECT ?, id, ?, ?, size FROM blobs WHERE id = ?
                ON CONFLICT DO UPDATE SET at = excluded.at";
            db.prepare_cached(sql)?.execute([id, seq, now_ms(), blob])?;
        }
    }
    Ok(())
}

impl Store {
    pub fn content_writer(&self, holder: Holder) -> ContentWriter<'_> {
        ContentWriter { store: self, holder, batch: Vec::new(), batch_bytes: 0, writing: None }
    }

    /// Makes all that has been committed outlast a power cut, as a change to files that relies on it must
    /// first. It blocks.
    pub fn sync(&self) -> Result<()> {
        if let Some(path) = self.db.path() {
            // A commit is in the WAL, or else in a checkpoint, which SQLite has synced.
            File::open(wal_path(path))?.sync_data()?;
        }
        Ok(())
    }

    /// What was last stored of the changes of a thread's turn, for the daemon that follows a crash.
    pub fn open_turn(&self, thread: &str) -> Result<Option<Vec<u8>>> {
        self.db.read(|db| {
            let sql = "SELECT state FROM pins JOIN logs ON id = log WHERE thread = ?";
            let state: Option<Vec<u8>> = db.query_row(sql, [thread], |row| row.get(0)).optional()?;
            Ok(state.as_deref().and_then(codec::unpack))
        })
    }

    /// Frees the oldest undo content past `history_bytes`, and the least recently used workspaces past
    /// `workspace_bytes` whose keys are not `in_use`. Sizes are before compression.
    pub fn prune(&self, history_bytes: u64, workspace_bytes: u64, in_use: Vec<String>) -> Result<()> {
        let cutoff = self.db.read(|db| history_cutoff(db, history_bytes))?;
        let step = move |db: &Connection, bytes| {
            let old = "SELECT blob, log, blob FROM undo_holds WHERE at <= ?";
            let is_busy = blobs::release_some(db, old, [cutoff], DELETE_HOLD)?
                || workspaces::free_some(db, bytes)?
                || workspaces::evict_one(db, workspace_bytes, &in_use)?;
            if is_busy {
                delete::shrink_some(db, bytes)?;
            }
            Ok((!is_busy).then_some(()))
        };
        self.db.in_slices(move |db| delete::free_slice(db, |bytes| step(db, bytes))).wait()
    }
}

/// Frees some of what a log took hold of from `first_seq` on, and says whether there was any.
pub(crate) fn release_some(db: &Connection, log: i64, first_seq: u32) -> Result<bool> {
    let holds = "SELECT blob, log, blob FROM undo_holds WHERE log = ? AND seq >= ? ORDER BY blob DESC";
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
