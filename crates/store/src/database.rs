//! Connections: one for the writer and a few for readers, or a single one in memory.

use std::fs::OpenOptions;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::oneshot;

use crate::schema::{self, FORMAT_VERSION};
use crate::writer::{Job, Writer, transaction};
use crate::{Result, StoreError, space};

const IDLE_READERS: usize = 2;

/// Every commit rewrites whole pages, so small ones halve what a step writes.
const NEW_STORE: &str = "PRAGMA page_size = 2048; PRAGMA auto_vacuum = INCREMENTAL;";
/// On macOS only a full sync reaches the disk. Rust's own `sync_data` is one already.
const WRITER: &str = "
    PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON;
    PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
    PRAGMA wal_autocheckpoint = 512; PRAGMA journal_size_limit = 1310720;
    PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY;";
/// A scan reads each page once, and the kernel caches them anyway.
const READER: &str = "PRAGMA query_only = ON; PRAGMA cache_size = -64; PRAGMA temp_store = MEMORY;";

pub(crate) enum Database {
    File { path: PathBuf, readers: Mutex<Vec<Connection>>, jobs: mpsc::Sender<Job>, _writer: JoinOnDrop },
    Memory(Mutex<Connection>),
}

/// Declared after the sender, whose drop is what ends the thread.
pub(crate) struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        if self.0.take().is_some_and(|writer| writer.join().is_err()) {
            tracing::error!("the store's writer panicked");
        }
    }
}

/// The outcome of a queued write. The write happens whether or not anybody waits for it.
pub(crate) struct Pending<T>(oneshot::Receiver<Result<T>>);

impl<T> Pending<T> {
    pub(crate) fn new() -> (oneshot::Sender<Result<T>>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self(receiver))
    }

    pub(crate) fn wait(self) -> Result<T> {
        self.0.blocking_recv().unwrap_or(Err(StoreError::WriterFailed))
    }

    pub(crate) async fn done(self) -> Result<T> {
        self.0.await.unwrap_or(Err(StoreError::WriterFailed))
    }
}

impl Database {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let opened = match Self::open_file(path) {
            Err(StoreError::Full(_)) if space::drop_ballast(path) => Self::open_file(path),
            opened => opened,
        };
        opened.map_err(|error| match error {
            StoreError::Newer { .. } => error,
            other => StoreError::Open { path: path.to_owned(), cause: Box::new(other) },
        })
    }

    fn open_file(path: &Path) -> Result<Self> {
        // SQLite gives the WAL and its index the mode of this file.
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let path = path.canonicalize()?;
        let wal = wal_path(&path);
        let db = connect(&path)?;
        // Closing would fold a newer version's WAL into its store.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, wal.exists())?;
        let found = schema::version(&db)?;
        if !(0..=FORMAT_VERSION).contains(&found) {
            return Err(StoreError::Newer { path, found, supported: FORMAT_VERSION });
        }
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        if found == 0 {
            db.execute_batch(NEW_STORE)?;
        }
        db.execute_batch(WRITER)?;
        if found < FORMAT_VERSION {
            schema::migrate(&db)?;
        }
        let (jobs, queue) = mpsc::channel();
        let writer = Writer::new(db, wal);
        let thread = std::thread::Builder::new().name("store".into()).spawn(move || writer.run(&queue))?;
        Ok(Self::File { path, readers: Mutex::default(), jobs, _writer: JoinOnDrop(Some(thread)) })
    }

    pub(crate) fn in_memory() -> Result<Self> {
        let db = Connection::open_in_memory()?;
        db.execute_batch(NEW_STORE)?;
        db.execute_batch("PRAGMA temp_store = MEMORY")?;
        schema::migrate(&db)?;
        Ok(Self::Memory(Mutex::new(db)))
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        match self {
            Self::File { path, .. } => Some(path),
            Self::Memory(_) => None,
        }
    }

    /// Runs `read` on one snapshot of the store.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let (path, readers) = match self {
            Self::File { path, readers, .. } => (path, readers),
            Self::Memory(db) => return read(&db.lock()),
        };
        let idle = readers.lock().pop();
        let db = match idle {
            Some(db) => db,
            None => connect(path).and_then(|db| Ok(db.execute_batch(READER).map(|()| db)?))?,
        };
        db.prepare_cached("BEGIN")?.execute([])?;
        let outcome = read(&db);
        let ended = db.prepare_cached("ROLLBACK").and_then(|mut end| end.execute([]));
        let mut readers = readers.lock();
        if ended.is_ok() && readers.len() < IDLE_READERS {
            readers.push(db);
        }
        outcome
    }

    pub(crate) fn submit(&self, job: Job) {
        match self {
            // If the writer is gone, dropping the job tells whoever waits for it.
            Self::File { jobs, .. } => drop(jobs.send(job)),
            Self::Memory(db) => {
                let db = db.lock();
                let bulk = match job {
                    Job::Commit(mut commit) => {
                        let outcome = transaction(&db, || commit.apply(&db));
                        commit.finish(outcome)
                    }
                    Job::Bulk(work) => Some(work),
                };
                if let Some(mut work) = bulk {
                    while work(&db) {}
                }
            }
        }
    }

    /// Calls `slice` between other threads' commits until it returns a value or an error.
    pub(crate) fn in_slices<T: Send + 'static>(
        &self,
        mut slice: impl FnMut(&Connection) -> Result<Option<T>> + Send + 'static,
    ) -> Pending<T> {
        let (reply, pending) = Pending::new();
        let mut reply = Some(reply);
        self.submit(Job::Bulk(Box::new(move |db| {
            let Some(outcome) = slice(db).transpose() else { return true };
            if let Some(reply) = reply.take() {
                drop(reply.send(outcome));
            }
            false
        })));
        pending
    }

    /// Runs `write` as one transaction, after the appends that are waiting.
    pub(crate) fn write<T: Send + 'static>(
        &self,
        mut write: impl FnMut(&Connection) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        self.in_slices(move |db| transaction(db, || write(db)).map(Some))
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(path, flags)?;
    db.set_prepared_statement_cache_capacity(48);
    Ok(db)
}

pub(crate) fn wal_path(store: &Path) -> PathBuf {
    let mut path = store.as_os_str().to_owned();
    path.push("-wal");
    path.into()
}
