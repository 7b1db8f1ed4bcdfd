//! `credentials.json` in the home, where keys and tokens are stored.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{ConfigError, JsonFile};

/// Secrets by name, such as `provider/openai`. Each user of the store chooses its names and what they hold.
///
/// Only the user can read the file, and the sandbox hides it from commands along with the rest of the home.
/// No error quotes what is in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CredentialStore {
    file: JsonFile,
}

impl CredentialStore {
    pub fn in_home(home: &Path) -> Self {
        Self { file: JsonFile::new(home, "credentials.json", "delete the file and sign in again") }
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ConfigError> {
        let Some(value) = self.file.read()?.remove(name) else { return Ok(None) };
        serde_json::from_value(value).map(Some).map_err(|_| {
            let path = self.file.path();
            ConfigError(format!("`{name}` in {} is not valid; sign in again to replace it", path.display()))
        })
    }

    /// Stores `value` in place of whatever had this name. It blocks until that is on disk.
    pub fn set(&self, name: &str, value: &impl Serialize) -> Result<(), ConfigError> {
        let value = serde_json::to_value(value).map_err(|error| self.file.cannot("write", error))?;
        self.file.edit(|entries| entries.insert(name.to_owned(), value)).map(drop)
    }

    /// Removes an entry, and says whether there was one. It blocks until that is on disk.
    pub fn remove(&self, name: &str) -> Result<bool, ConfigError> {
        if !self.file.read()?.contains_key(name) {
            return Ok(false);
        }
        self.file.edit(|entries| entries.remove(name).is_some())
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
        fs::write(store.file.path(), "\u{feff}{\"later\": {\"a\": 1}}\r\n").unwrap();
        std::thread::scope(|scope| {
            for number in 0..8 {
                let store = &store;
                scope.spawn(move || store.set(&number.to_string(), &number).unwrap());
            }
        });
        assert_eq!((store.remove("0").unwrap(), store.remove("0").unwrap()), (true, false));
        assert_eq!((store.file.read().unwrap().len(), store.get("7").unwrap()), (8, Some(7)));
        assert_eq!(fs::metadata(store.file.path()).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_damaged_file_is_neither_quoted_nor_overwritten() {
        let home = tempfile::tempdir().unwrap();
        let store = CredentialStore::in_home(home.path());
        for damaged in ["\"sk-secret\"", "{\"a\": sk-secret"] {
            fs::write(store.file.path(), damaged).unwrap();
            let error = store.set("b", &1).unwrap_err().to_string();
            assert!(error.contains("line 1 is not valid") && !error.contains("sk-secret"), "{error}");
            assert_eq!(fs::read_to_string(store.file.path()).unwrap(), damaged);
        }
        fs::write(store.file.path(), "{\"a\": \"sk-secret\"}").unwrap();
        assert!(!store.get::<u8>("a").unwrap_err().to_string().contains("sk-secret"));
    }
}
