//! The append-only log of each thread. A fork stores only what it adds to its parent's.

use std::ops::Range;

use rusqlite::{Connection, ErrorCode, OptionalExtension, params};
use tokio::sync::oneshot;

use crate::database::Pending;
use crate::schema::{key, key_end, next_key};
use crate::writer::{Bulk, Commit, Job, transaction};
use crate::{PrefixBreak, Result, Store, StoreError, ThreadSummary, UsageRecord};
use crate::{blobs, codec, index, search, usage};

/// Entries for one thread and what follows from them, committed whole or not at all.
#[derive(Clone, Debug, Default)]
pub struct Append {
    pub thread: String,
    /// In a fork's first append: the thread that it comes from, and how many of its entries it shares.
    pub parent: Option<(String, u64)>,
    /// The length of the log so far, shared entries included. Sequence numbers start at 0.
    pub first_seq: u64,
    pub entries: Vec<Vec<u8>>,
    /// Whether to wait for the disk. Without it the entries survive a kill but not a power cut.
    pub sync: bool,
    pub summary: Option<ThreadSummary>,
    /// Texts by which a search finds this thread.
    pub search: Vec<String>,
    pub usage: Vec<UsageRecord>,
    pub breaks: Vec<PrefixBreak>,
    /// Hashes of stored blobs that this thread now holds.
    pub blobs: Vec<String>,
}

/// All the index rows of one thread, each with the sequence number of the entry that it comes from.
/// The store leaves out those that a fork shares with its parent.
#[derive(Clone, Debug, Default)]
pub struct Derived {
    pub summary: Option<ThreadSummary>,
    pub search: Vec<(u64, String)>,
    pub usage: Vec<(u64, UsageRecord)>,
    pub breaks: Vec<(u64, PrefixBreak)>,
}

/// Why an entry of a log cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damaged {
    #[error("the entry is missing from the store")]
    Missing,
    #[error("the entry's stored bytes are damaged")]
    Corrupt,
}

impl Store {
    pub async fn append(&self, mut append: Append) -> Result<()> {
        for entry in &mut append.entries {
            *entry = codec::pack(entry);
        }
        let (reply, pending) = Pending::new();
        self.db.submit(Job::Commit(Box::new(PackedAppend { append, reply, index_is_due: false })));
        pending.done().await
    }

    /// Visits a thread's entries in order, and returns the next sequence number, or `None` if there is
    /// no such thread. `visit` must not call the store.
    pub fn read_log(
        &self,
        thread: &str,
        mut visit: impl FnMut(u64, Result<&[u8], Damaged>),
    ) -> Result<Option<u64>> {
        self.db.read(|db| {
            let Some(log) = Log::find(db, thread)? else { return Ok(None) };
            let length = log.length(db)?;
            for (owner, seqs) in log.lineage(db, length)? {
                read_entries(db, owner, seqs, &mut visit)?;
            }
            Ok((length > 0).then_some(length))
        })
    }

    /// Every thread that has a log, whether or not it is in the index, oldest first.
    pub fn thread_ids(&self) -> Result<Vec<String>> {
        self.db.read(|db| {
            let mut ids = db.prepare("SELECT thread FROM logs WHERE thread IS NOT NULL ORDER BY id")?;
            Ok(ids.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
    }

    /// Replaces a thread's rows in the thread, search and usage indexes.
    pub async fn replace_derived(&self, thread: &str, derived: Derived) -> Result<()> {
        let thread = thread.to_owned();
        let replace = move |db: &Connection| {
            let log = Log::require(db, &thread)?;
            if search::remove_some(db, log.id, 0)? {
                return Ok(None);
            }
            index::remove(db, log.id)?;
            usage::remove(db, log.id)?;
            if let Some(summary) = &derived.summary {
                index::put(db, log.id, summary)?;
            }
            for (seq, text) in derived.search.iter().filter(|(seq, _)| *seq >= log.shared) {
                search::add(db, log.id, *seq, text)?;
            }
            for (_, record) in derived.usage.iter().filter(|(seq, _)| *seq >= log.shared) {
                usage::add(db, log.id, record)?;
            }
            for (_, record) in derived.breaks.iter().filter(|(seq, _)| *seq >= log.shared) {
                usage::add_break(db, log.id, record)?;
            }
            Ok(Some(()))
        };
        self.db.in_slices(move |db| transaction(db, || replace(db))).done().await?;
        self.db.submit(Job::Bulk(search::indexer()));
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Log {
    pub(crate) id: i64,
    pub(crate) parent: Option<i64>,
    pub(crate) shared: u64,
}

impl Log {
    fn from_row(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        Ok(Self { id: row.get(0)?, parent: row.get(1)?, shared: row.get::<_, u32>(2)?.into() })
    }

    pub(crate) fn get(db: &Connection, id: i64) -> Result<Self> {
        let mut select = db.prepare_cached("SELECT id, parent, shared FROM logs WHERE id = ?")?;
        Ok(select.query_row([id], Self::from_row)?)
    }

    pub(crate) fn find(db: &Connection, thread: &str) -> Result<Option<Self>> {
        let mut select = db.prepare_cached("SELECT id, parent, shared FROM logs WHERE thread = ?")?;
        Ok(select.query_row([thread], Self::from_row).optional()?)
    }

    pub(crate) fn require(db: &Connection, thread: &str) -> Result<Self> {
        Self::find(db, thread)?.ok_or_else(|| StoreError::NoThread(thread.to_owned()))
    }

    pub(crate) fn find_or_create(db: &Connection, thread: &str) -> Result<Self> {
        if let Some(log) = Self::find(db, thread)? {
            return Ok(log);
        }
        let id = db.prepare_cached("INSERT INTO logs (thread) VALUES (?)")?.insert([thread])?;
        Ok(Self { id, parent: None, shared: 0 })
    }

    pub(crate) fn length(self, db: &Connection) -> Result<u64> {
        Ok(self.shared.max((next_key(db, "entries", self.id)? - key(self.id, 0)) as u64))
    }

    /// Which log holds which of the first `length` entries, oldest first.
    pub(crate) fn lineage(self, db: &Connection, length: u64) -> Result<Vec<(i64, Range<u64>)>> {
        let (mut log, mut end, mut parts) = (self, length, Vec::new());
        loop {
            if log.shared < end {
                parts.push((log.id, log.shared..end));
                end = log.shared;
            }
            match log.parent {
                Some(parent) if end > 0 => log = Self::get(db, parent)?,
                _ => break,
            }
        }
        parts.reverse();
        Ok(parts)
    }

    fn fork_from(self, db: &Connection, thread: &str, shared: u64) -> Result<Self> {
        let source = Self::require(db, thread)?;
        let length = source.length(db)?;
        if shared > length {
            return Err(StoreError::ForkPastEnd { thread: thread.to_owned(), shared, length });
        }
        // The parent is the log that holds the last shared entry, so that each link is needed.
        let parent = source.lineage(db, shared)?.pop().map(|(log, _)| log);
        db.prepare_cached("UPDATE logs SET parent = ?, shared = ? WHERE id = ?")?.execute(params![
            parent,
            shared as i64,
            self.id
        ])?;
        Ok(Self { parent, shared, ..self })
    }
}

fn read_entries(
    db: &Connection,
    log: i64,
    mut seqs: Range<u64>,
    visit: &mut impl FnMut(u64, Result<&[u8], Damaged>),
) -> Result<()> {
    let mut select = db.prepare_cached("SELECT id - ?1, data FROM entries WHERE id >= ?2 AND id < ?3")?;
    let mut buffer = Vec::new();
    while !seqs.is_empty() {
        let mut rows = select.query([key(log, 0), key(log, seqs.start), key(log, seqs.end)])?;
        // A damaged page ends the scan, which then starts again one entry later.
        let (lost, why) = loop {
            let row = match rows.next() {
                Ok(Some(row)) => row,
                Ok(None) => break (usize::MAX, Damaged::Missing),
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {
                    break (1, Damaged::Corrupt);
                }
                Err(error) => return Err(error.into()),
            };
            let seq = row.get::<_, i64>(0)? as u64;
            if !seqs.contains(&seq) {
                break (1, Damaged::Corrupt);
            }
            (seqs.start..seq).for_each(|gap| visit(gap, Err(Damaged::Missing)));
            let entry =
                row.get_ref(1)?.as_bytes().ok().and_then(|packed| codec::unpack_into(packed, &mut buffer));
            visit(seq, entry.ok_or(Damaged::Corrupt));
            seqs.start = seq + 1;
        };
        seqs.by_ref().take(lost).for_each(|seq| visit(seq, Err(why)));
    }
    Ok(())
}

struct PackedAppend {
    append: Append,
    reply: oneshot::Sender<Result<()>>,
    index_is_due: bool,
}

impl Commit for PackedAppend {
    fn apply(&mut self, db: &Connection) -> Result<()> {
        let append = &self.append;
        let mut log = Log::find_or_create(db, &append.thread)?;
        let mut expected = log.length(db)?;
        if expected == 0
            && let Some((parent, shared)) = &append.parent
        {
            log = log.fork_from(db, parent, *shared)?;
            expected = log.shared;
        }
        if append.first_seq != expected {
            let thread = append.thread.clone();
            return Err(StoreError::OutOfOrder { thread, expected, given: append.first_seq });
        }
        let mut insert = db.prepare_cached("INSERT INTO entries VALUES (?, ?)")?;
        for (seq, entry) in (expected..).zip(&append.entries) {
            insert.execute(params![key(log.id, seq), entry])?;
        }
        if let Some(summary) = &append.summary {
            index::put(db, log.id, summary)?;
        }
        append.search.iter().try_for_each(|text| search::add(db, log.id, expected, text))?;
        append.usage.iter().try_for_each(|record| usage::add(db, log.id, record))?;
        append.breaks.iter().try_for_each(|record| usage::add_break(db, log.id, record))?;
        append.blobs.iter().try_for_each(|hash| blobs::hold_stored(db, log.id, expected, hash))?;
        self.index_is_due = !append.search.is_empty() && search::index_is_due(db)?;
        Ok(())
    }

    fn needs_sync(&self) -> bool {
        self.append.sync
    }

    fn retract(&self, db: &Connection) -> Result<()> {
        let log = Log::require(db, &self.append.thread)?.id;
        let added = [key(log, self.append.first_seq), key_end(log)];
        db.execute("DELETE FROM entries WHERE id >= ? AND id < ?", added)?;
        usage::remove_last(db, log, self.append.usage.len(), self.append.breaks.len())?;
        while search::remove_some(db, log, self.append.first_seq)? {}
        Ok(())
    }

    fn finish(self: Box<Self>, outcome: Result<()>) -> Option<Bulk> {
        let index = self.index_is_due && outcome.is_ok();
        drop(self.reply.send(outcome));
        index.then(search::indexer)
    }
}
