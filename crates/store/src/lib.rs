//! Threadkeep's SQLite store: each thread's log, the indexes derived from it, and blobs.
//!
//! `async` methods go through the one writer thread. The others block: those that only read never wait
//! for the writer, and those that write (for checkpoints) must not be called from an async task.

mod blobs;
mod cache;
mod codec;
mod database;
mod delete;
mod error;
mod health;
mod index;
mod log;
mod schema;
mod search;
mod space;
mod undo;
mod usage;
mod words;
mod workspaces;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

pub use error::{Result, StoreError};
pub use health::{Health, Sizes};
pub use index::{Archived, ListQuery, MAX_PAGE, Page, SortKey, ThreadSummary};
pub use log::{Append, Damaged, Derived};
pub use schema::FORMAT_VERSION;
pub use search::SearchHit;
pub use space::Space;
pub use undo::{ContentWriter, Holder};
pub use usage::{PrefixBreak, UsageFilter, UsageGroup, UsageRecord, UsageRow};

use database::Database;

/// A handle to one store. Dropping the last clone finishes the queued writes and closes it.
#[derive(Clone)]
pub struct Store {
    db: Arc<Database>,
}

impl Store {
    /// Opens the store at `path`, creating or migrating it. One of a newer format is refused untouched.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let store = Self { db: Arc::new(Database::open(path.as_ref())?) };
        store.resume_deletions();
        store.keep_ballast();
        Ok(store)
    }

    /// A store that touches no disk and is gone with its last clone.
    pub fn in_memory() -> Result<Self> {
        Ok(Self { db: Arc::new(Database::in_memory()?) })
    }
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
