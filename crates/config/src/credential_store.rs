//! `credentials.json` in the home, where keys and tokens are stored.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::layers::Table;
use crate::{ConfigError, text};

const FILE_NAME: &str = "credentials.json";
const LOCK_NAME: &str = "credentials.lock";
const MAX_BYTES: usize = 4 << 20;

/// Secrets by name, such as `provider/openai`. Each user of the store chooses its names and what they hold.
///
/// Only the user can read the file, and the sandbox hides it from commands along with the rest of the home.
/// No error quotes what is in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CredentialStore {
    home: PathBuf,
}

impl CredentialStore {
    pub fn in_home(home: &Path) -> Self {
        Self { home: home.to_owned() }
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ConfigError> {
        let Some(value) = self.read()?.remove(name) else { return Ok(None) };
        serde_json::from_value(value).map(Some).map_err(|_| {
            let path = self.path();
            ConfigError(format!("`{name}` in {} is not valid; sign in again to replace it", path.display()))
        })
    }

    /// Stores `value` in place of whatever had this name. It blocks until that is on disk.
    pub fn set(&self, name: &str, value: &impl Serialize) -> Result<(), ConfigError> {
        let value = serde_json::to_value(value).map_err(|error| self.cannot("write", error))?;
        self.edit(|entries| entries.insert(name.to_owned(), value)).map(drop)
    }

    /// Removes an entry, and says whether there was one. It blocks until that is on disk.
    pub fn remove(&self, name: &str) -> Result<bool, ConfigError> {
        if !self.read()?.contains_key(name) {
            return Ok(false);
        }
        self.edit(|entries| entries.remove(name).is_some())
    }

    fn path(&self) -> PathBuf {
        self.home.join(FILE_NAME)
    }

    fn read(&self) -> Result<Table, ConfigError> {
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
            let why = format!(
                "line {} is not valid; correct it, or delete the file and sign in again",
                error.line()
            );
            self.cannot("read", why)
        })
    }

    /// Entries that this version does not know are written back as they were.
    fn edit<T>(&self, change: impl FnOnce(&mut Table) -> T) -> Result<T, ConfigError> {
        let lock = File::create(self.home.join(LOCK_NAME)).map_err(|error| self.cannot("lock", error))?;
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

    fn cannot(&self, verb: &str, why: impl std::fmt::Display) -> ConfigError {
        ConfigError(format!("cannot {verb} {}: {why}", self.path().display()))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn writers_keep_each_others_entries_in_a_private_file() {
        let home = tempfile::tempdir().unwrap();
        let store = CredentialStore::in_home(home.path());
        fs::write(store.path(), "\u{feff}{\"later\": {\"a\": 1}}\r\n").unwrap();
        std::thread::scope(|scope| {
            for number in 0..8 {
                let store = &store;
                scope.spawn(move || store.set(&number.to_string(), &number).unwrap());
            }
        });
        assert_eq!((store.remove("0").unwrap(), store.remove("0").unwrap()), (true, false));
        assert_eq!((store.read().unwrap().len(), store.get("7").unwrap()), (8, Some(7)));
        assert_eq!(fs::metadata(store.path()).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_damaged_file_is_neither_quoted_nor_overwritten() {
        let home = tempfile::tempdir().unwrap();
        let store = CredentialStore::in_home(home.path());
        for damaged in ["\"sk-secret\"", "{\"a\": sk-secret"] {
            fs::write(store.path(), damaged).unwrap();
            let error = store.set("b", &1).unwrap_err().to_string();
            assert!(error.contains("line 1 is not valid") && !error.contains("sk-secret"), "{error}");
            assert_eq!(fs::read_to_string(store.path()).unwrap(), damaged);
        }
        fs::write(store.path(), "{\"a\": \"sk-secret\"}").unwrap();
        assert!(!store.get::<u8>("a").unwrap_err().to_string().contains("sk-secret"));
    }
}
