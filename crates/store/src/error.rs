use std::io;
use std::path::PathBuf;

use rusqlite::ffi;

/// The outcome of a call to the store.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Why the store could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the disk is full or over its quota, so nothing was saved; free some space and try again ({0})")]
    Full(String),
    #[error(
        "{} has format {found} and this version of Threadkeep reads up to {supported}; upgrade Threadkeep",
        path.display()
    )]
    Newer { path: PathBuf, found: i64, supported: i64 },
    #[error("cannot open the store {}: {cause}", path.display())]
    Open { path: PathBuf, cause: Box<StoreError> },
    #[error("no thread has the id {0}")]
    NoThread(String),
    #[error("the last thread of the workspace has been deleted")]
    NoWorkspace,
    #[error("the log of thread {thread} goes on at entry {expected}, not at {given}")]
    OutOfOrder { thread: String, expected: u64, given: u64 },
    #[error("cannot fork at entry {shared} of thread {thread}, which has {length}")]
    ForkPastEnd { thread: String, shared: u64, length: u64 },
    #[error("the store holds no blob {0}")]
    NoBlob(String),
    #[error("the stored blob {0} is damaged")]
    DamagedBlob(String),
    #[error("{what} is over the limit of {limit}")]
    TooLarge { what: &'static str, limit: usize },
    #[error("the cursor is not one that a listing returned; start again without it")]
    BadCursor,
    #[error("the store's writer failed unexpectedly; see the daemon's log")]
    WriterFailed,
    #[error("the store failed: {0}")]
    Sqlite(rusqlite::Error),
    #[error("the store failed: {0}")]
    Io(io::Error),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        // SQLite says FULL only for ENOSPC in a write. A quota or a file size limit is a failed write,
        // and no room for the WAL's index has its own code.
        match error.sqlite_error().map(|error| error.extended_code.get()) {
            Some(ffi::SQLITE_FULL | ffi::SQLITE_IOERR_WRITE | ffi::SQLITE_IOERR_SHMSIZE) => {
                Self::Full(error.to_string())
            }
            _ => Self::Sqlite(error),
        }
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full(error.to_string()),
            _ => Self::Io(error),
        }
    }
}
