//! The store's format and its migrations.

use rusqlite::Connection;

use crate::Result;

/// Migration `n` takes a store from format `n` to `n + 1`. A released one is never edited.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];

/// The format that this version writes, kept in SQLite's `user_version`.
pub const FORMAT_VERSION: i64 = MIGRATIONS.len() as i64;

pub(crate) fn version(db: &Connection) -> Result<i64> {
    Ok(db.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

pub(crate) fn migrate(db: &Connection) -> Result<()> {
    crate::writer::transaction(db, || {
        for migration in MIGRATIONS.iter().skip(version(db)? as usize) {
            db.execute_batch(migration)?;
        }
        Ok(db.pragma_update(None, "user_version", FORMAT_VERSION)?)
    })
}

/// The row id of an owner's `n`th row. It keeps an owner's rows together and in order with no index,
/// so that an append writes one page.
pub(crate) fn key(owner: i64, n: u64) -> i64 {
    (owner << 32) + n.min(u32::MAX.into()) as i64
}

/// The row id past all of an owner's rows.
pub(crate) fn key_end(owner: i64) -> i64 {
    key(owner, u64::MAX)
}

/// The row id for an owner's next row in `table`.
pub(crate) fn next_key(db: &Connection, table: &'static str, owner: i64) -> Result<i64> {
    let sql = format!("SELECT coalesce(max(id) + 1, ?1) FROM {table} WHERE id >= ?1 AND id < ?2");
    Ok(db.prepare_cached(&sql)?.query_row([key(owner, 0), key_end(owner)], |row| row.get(0))?)
}
