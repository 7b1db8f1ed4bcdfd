//! Threadkeep's SQLite store: each thread's log, the indexes derived from it, and blobs.
//!
//! `async` methods go through the one writer thread. The others block, and those that only read never
//! wait for the writer.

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
mod usage;
mod words;
mod writer;

use std::path::Path;
use std::sync::Arc;

pub use error::{Result, StoreError};
pub use health::Sizes;
pub use index::{Archived, ListQuery, MAX_PAGE, Page, SortKey, ThreadSummary};
pub use log::{Append, Damaged, Derived};
pub use schema::FORMAT_VERSION;
pub use search::SearchHit;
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
        Ok(store)
    }

    /// A store that touches no disk and is gone with its last clone.
    pub fn in_memory() -> Result<Self> {
        Ok(Self { db: Arc::new(Database::in_memory()?) })
    }
}
