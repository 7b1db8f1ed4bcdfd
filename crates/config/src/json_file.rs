//! A JSON object in the home that several processes read and change.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::layers::Table;
use crate::{ConfigError, text};

const MAX_BYTES: usize = 4 << 20;

/// A file that only the user can read, and that is replaced whole. No error quotes what is in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct JsonFile {
    home: PathBuf,
    name: &'static str,
    remedy: &'static str,
}

impl JsonFile {
    /// `remedy` is what the user can do about a damaged file, besides correcting it.
    pub fn new(home: &Path, name: &'static str, remedy: &'static str) -> Self {
        Self { home: home.to_owned(), name, remedy }
    }

    pub fn path(&self) -> PathBuf {
        self.home.join(self.name)
    }

    /// A file that is missing or blank is empty.
    pub fn read(&self) -> Result<Table, ConfigError> {
        let bytes = match text::open_own(&self.path()).and_then(|file| text::read_whole(file, MAX_BYTES)) {
            Ok(bytes) => bytes,
            Err(error) if text::is_absent(&error) => return Ok(Table::new()),
            Err(error) => return Err(self.cannot("read", error)),
        };
        let text = text::decode(&bytes);
        if text.trim().is_empty() {
            return Ok(Table::new());
        }
        serde_json::from_str(&text).map_err(|error| {
            self.cannot("read", format!("line {} is not valid; correct it, or {}", error.line(), self.remedy))
        })
    }

    /// It blocks until the change is on disk. Entries that this version does not know are written back as they were.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Table) -> T) -> Result<T, ConfigError> {
        let lock =
            File::create(self.path().with_extension("lock")).map_err(|error| self.cannot("lock", error))?;
        lock.lock().map_err(|error| self.cannot("lock", error))?;
        let mut entries = self.read()?;
        let outcome = change(&mut entries);
        self.replace(&entries).map_err(|error| self.cannot("write", error))?;
        Ok(outcome)
    }

    fn replace(&self, entries: &Table) -> io::Result<()> {
        let bytes = serde_json::to_vec_pretty(entries)?;
        if bytes.len() > MAX_BYTES {
            return Err(io::Error::other(format!("it would be over {} MiB", MAX_BYTES >> 20)));
        }
        // A temporary file has mode 0600 from the start.
        let mut file = tempfile::NamedTempFile::new_in(&self.home)?;
        file.write_all(&bytes)?;
        file.as_file().sync_all()?;
        file.persist(self.path())?;
        File::open(&self.home)?.sync_all()
    }

    /// An error that names the file.
    pub fn cannot(&self, verb: &str, why: impl std::fmt::Display) -> ConfigError {
        ConfigError(format!("cannot {verb} {}: {why}", self.path().display()))
    }
}
