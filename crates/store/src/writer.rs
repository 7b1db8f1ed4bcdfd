//! The one thread that writes. It commits whatever is waiting as one transaction, and does bulk work
//! in slices between those.

use std::collections::VecDeque;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc::Receiver;

use rusqlite::Connection;

use crate::{Result, StoreError};

const MAX_GROUP: usize = 128;
/// Bulk work gets a slice after this many groups even if more are waiting.
const GROUPS_PER_SLICE: usize = 8;

/// A small write that somebody is waiting for.
pub(crate) trait Commit: Send {
    /// Runs in a transaction. It runs again, alone, if its group fails.
    fn apply(&mut self, db: &Connection) -> Result<()>;
    fn needs_sync(&self) -> bool;
    /// Takes back a commit that could not be synced, so that its sender can repeat it.
    fn retract(&self, db: &Connection) -> Result<()>;
    /// Reports the outcome, and may leave bulk work to do.
    fn finish(self: Box<Self>, outcome: Result<()>) -> Option<Bulk>;
}

/// Does a slice of work, in its own transactions, each time it is called, until it returns false.
pub(crate) type Bulk = Box<dyn FnMut(&Connection) -> bool + Send>;

pub(crate) enum Job {
    Commit(Box<dyn Commit>),
    Bulk(Bulk),
}

pub(crate) fn transaction<T>(db: &Connection, work: impl FnOnce() -> Result<T>) -> Result<T> {
    db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(StoreError::WriterFailed));
    let outcome = outcome.and_then(|value| {
        db.prepare_cached("COMMIT")?.execute([])?;
        Ok(value)
    });
    // After some errors, a full disk among them, SQLite has rolled back already.
    if !db.is_autocommit() {
        db.execute_batch("ROLLBACK")?;
    }
    outcome
}

pub(crate) struct Writer {
    db: Connection,
    wal: PathBuf,
    bulk: VecDeque<Bulk>,
}

impl Writer {
    pub(crate) fn new(db: Connection, wal: PathBuf) -> Self {
        Self { db, wal, bulk: VecDeque::new() }
    }

    pub(crate) fn run(mut self, jobs: &Receiver<Job>) {
        let mut groups = 0;
        loop {
            let first = if self.bulk.is_empty() {
                let Ok(job) = jobs.recv() else { return };
                Some(job)
            } else {
                None
            };
            let mut group = Vec::new();
            for job in first.into_iter().chain(jobs.try_iter()).take(MAX_GROUP) {
                match job {
                    Job::Commit(commit) => group.push(commit),
                    Job::Bulk(work) => self.bulk.push_back(work),
                }
            }
            groups += 1;
            let bulks_turn = group.is_empty() || groups >= GROUPS_PER_SLICE;
            if !group.is_empty() {
                self.commit(group);
            }
            if bulks_turn && let Some(mut work) = self.bulk.pop_front() {
                groups = 0;
                if work(&self.db) {
                    self.bulk.push_back(work);
                }
            }
        }
    }

    fn commit(&mut self, mut group: Vec<Box<dyn Commit>>) {
        let db = &self.db;
        let together = group.len() > 1
            && transaction(db, || group.iter_mut().try_for_each(|commit| commit.apply(db))).is_ok();
        let mut unsynced = Vec::new();
        for mut commit in group {
            let outcome = if together { Ok(()) } else { transaction(db, || commit.apply(db)) };
            if outcome.is_ok() && commit.needs_sync() {
                unsynced.push(commit);
            } else {
                self.bulk.extend(commit.finish(outcome));
            }
        }
        if unsynced.is_empty() {
            return;
        }
        // Syncing here, rather than with `synchronous = FULL`, answers the rest of the group first and
        // uses fdatasync. A commit is in the WAL, or else in a checkpoint, which SQLite has synced.
        let synced = File::open(&self.wal).and_then(|wal| wal.sync_data());
        for commit in unsynced {
            let outcome = match &synced {
                Ok(()) => Ok(()),
                Err(error) => transaction(db, || commit.retract(db)).and(Err(std::io::Error::new(
                    error.kind(),
                    error.to_string(),
                )
                .into())),
            };
            self.bulk.extend(commit.finish(outcome));
        }
    }
}
