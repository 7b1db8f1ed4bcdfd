//! Small values that are worth keeping across a restart and can be found again if they are lost.

use rusqlite::{Connection, OptionalExtension, params};

use crate::log::Log;
use crate::{Result, Store, StoreError, codec};

const MAX_VALUES: i64 = 1024;
const MAX_VALUE_BYTES: usize = 4 << 20;

impl Store {
    /// Keeps `value` until `thread`, if given, is deleted, or until it is the oldest of too many.
    pub async fn remember(&self, key: &str, value: &[u8], thread: Option<&str>) -> Result<()> {
        if value.len() > MAX_VALUE_BYTES {
            return Err(StoreError::TooLarge {
                what: "a cached value's size in bytes",
                limit: MAX_VALUE_BYTES,
            });
        }
        let (key, value, thread) = (key.to_owned(), codec::pack(value), thread.map(str::to_owned));
        let put = move |db: &Connection| {
            let log = thread.as_ref().map(|thread| Log::find_or_create(db, thread)).transpose()?;
            let row = params![key, log.map(|log| log.id), value];
            if !db.prepare("SELECT 1 FROM cache WHERE key = ? AND log IS ? AND value = ?")?.exists(row)? {
                db.execute("REPLACE INTO cache VALUES (?, ?, ?)", row)?;
                let evict = "DELETE FROM cache WHERE rowid <=
                    (SELECT rowid FROM cache ORDER BY rowid DESC LIMIT 1 OFFSET ?)";
                db.execute(evict, [MAX_VALUES])?;
            }
            Ok(())
        };
        self.db.write(put).done().await
    }

    pub fn recall(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.db.read(|db| {
            let mut select = db.prepare_cached("SELECT value FROM cache WHERE key = ?")?;
            let packed: Option<Vec<u8>> = select.query_row([key], |row| row.get(0)).optional()?;
            Ok(packed.as_deref().and_then(codec::unpack))
        })
    }
}
