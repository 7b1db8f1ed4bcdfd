//! Content stored once, by its BLAKE3 hash, for as long as anything holds it.

use blake3::Hash;
use rusqlite::{Connection, OptionalExtension, params};

use crate::log::Log;
use crate::schema::{key, key_end};
use crate::{Result, Store, StoreError, codec};

/// A blob is written a chunk at a time, so that other threads commit in between.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;
/// What writing a row costs the writer, in bytes of content.
pub(crate) const ROW_BYTES: usize = 1024;

impl Store {
    /// Stores `bytes`, held by `thread`, and returns their hash in hex.
    pub async fn put_blob(&self, thread: &str, bytes: &[u8]) -> Result<String> {
        let hash = blake3::hash(bytes);
        for chunk in Chunk::split(hash, bytes) {
            let thread = thread.to_owned();
            let put = move |db: &Connection| {
                let log = Log::find_or_create(db, &thread)?;
                hold(db, log.id, log.length(db)?, chunk.insert(db)?)
            };
            self.db.write(put).done().await?;
        }
        Ok(hash.to_string())
    }

    pub fn blob(&self, hash: &str) -> Result<Option<Vec<u8>>> {
        let Ok(hash) = hash.parse() else { return Ok(None) };
        self.db.read(|db| read(db, &hash))
    }
}

pub(crate) struct Chunk {
    hash: Hash,
    blob_size: usize,
    index: u64,
    pub(crate) packed: Vec<u8>,
}

impl Chunk {
    /// An empty blob has one chunk too.
    pub(crate) fn split(hash: Hash, bytes: &[u8]) -> impl Iterator<Item = Self> {
        let parts = bytes.chunks(CHUNK_BYTES).chain(bytes.is_empty().then_some(bytes));
        let blob_size = bytes.len();
        (0..).zip(parts).map(move |(index, part)| Self { hash, blob_size, index, packed: codec::pack(part) })
    }

    /// Returns the blob's id, which the caller must have something hold in the same transaction.
    /// Storing a blob again completes one that was cut short and repairs one that was damaged.
    pub(crate) fn insert(&self, db: &Connection) -> Result<i64> {
        let blob = match find(db, &self.hash)? {
            Some((blob, _)) => blob,
            None => db
                .prepare_cached("INSERT INTO blobs (hash, size) VALUES (?, ?)")?
                .insert(params![self.hash.as_bytes(), self.blob_size as i64])?,
        };
        let sql = "INSERT INTO chunks VALUES (?1, ?2) ON CONFLICT DO UPDATE SET data = ?2 WHERE data != ?2";
        db.prepare_cached(sql)?.execute(params![key(blob, self.index), self.packed])?;
        Ok(blob)
    }
}

fn last_chunk(blob_size: usize) -> u64 {
    (blob_size.saturating_sub(1) / CHUNK_BYTES) as u64
}

/// The id of a blob that was written to its end.
pub(crate) fn find_whole(db: &Connection, hash: &Hash) -> Result<Option<i64>> {
    let Some((blob, size)) = find(db, hash)? else { return Ok(None) };
    let last = key(blob, last_chunk(size as usize));
    Ok(db.prepare_cached("SELECT 1 FROM chunks WHERE id = ?")?.exists([last])?.then_some(blob))
}

/// A blob's id and size.
fn find(db: &Connection, hash: &Hash) -> Result<Option<(i64, i64)>> {
    let mut select = db.prepare_cached("SELECT id, size FROM blobs WHERE hash = ?")?;
    Ok(select.query_row([hash.as_bytes()], |row| Ok((row.get(0)?, row.get(1)?))).optional()?)
}

fn read(db: &Connection, hash: &Hash) -> Result<Option<Vec<u8>>> {
    let Some((blob, size)) = find(db, hash)? else { return Ok(None) };
    let mut select = db.prepare_cached("SELECT data FROM chunks WHERE id >= ? AND id < ?")?;
    let mut rows = select.query([key(blob, 0), key_end(blob)])?;
    let mut bytes = Vec::new();
    while let Some(row) = rows.next()? {
        let chunk = row.get_ref(0)?.as_bytes().ok().and_then(codec::unpack);
        bytes.append(&mut chunk.ok_or_else(|| StoreError::DamagedBlob(hash.to_string()))?);
    }
    // A shorter one is still being written, or its writer was killed.
    Ok((bytes.len() as i64 == size).then_some(bytes))
}

fn hold(db: &Connection, log: i64, seq: u64, blob: i64) -> Result<()> {
    db.prepare_cached("INSERT OR IGNORE INTO holds VALUES (?, ?, ?)")?.execute([log, blob, seq as i64])?;
    Ok(())
}

pub(crate) fn hold_stored(db: &Connection, log: i64, seq: u64, hash: &str) -> Result<()> {
    let missing = || StoreError::NoBlob(hash.to_owned());
    let blob = find_whole(db, &hash.parse().map_err(|_| missing())?)?.ok_or_else(missing)?;
    hold(db, log, seq, blob)
}

/// Frees a slice's worth of blobs by deleting the rows that hold them, and says whether there were any.
/// `holders` selects each row's blob and then the two values that `delete` takes.
pub(crate) fn release_some(
    db: &Connection,
    holders: &str,
    values: impl rusqlite::Params,
    delete: &str,
) -> Result<bool> {
    release_up_to(db, CHUNK_BYTES, holders, values, delete)
}

/// Like [`release_some`], for a slice of `bytes`.
pub(crate) fn release_up_to(
    db: &Connection,
    bytes: usize,
    holders: &str,
    values: impl rusqlite::Params,
    delete: &str,
) -> Result<bool> {
    type Holder = (Option<i64>, i64, i64);
    let mut select = db.prepare_cached(holders)?;
    let rows = select.query_map(values, |row| Holder::try_from(row))?;
    let rows: Vec<Holder> = rows.take(bytes / ROW_BYTES).collect::<Result<_, _>>()?;
    let mut freed = 0;
    for (blob, first, second) in &rows {
        db.prepare_cached(delete)?.execute([first, second])?;
        freed += blob.map_or(Ok(0), |blob| free_if_unheld(db, blob))?;
        if freed >= bytes as i64 {
            break;
        }
    }
    Ok(!rows.is_empty())
}

/// Returns the size of what it freed.
pub(crate) fn free_if_unheld(db: &Connection, blob: i64) -> Result<i64> {
    let mut free = db.prepare_cached(
        "DELETE FROM blobs WHERE id = ?1
            AND NOT EXISTS (SELECT 1 FROM holds WHERE blob = ?1)
            AND NOT EXISTS (SELECT 1 FROM undo_holds WHERE blob = ?1)
            AND NOT EXISTS (SELECT 1 FROM copies WHERE blob = ?1)
         RETURNING size",
    )?;
    let Some(size) = free.query_row([blob], |row| row.get(0)).optional()? else { return Ok(0) };
    db.prepare_cached("DELETE FROM chunks WHERE id >= ? AND id < ?")?
        .execute([key(blob, 0), key_end(blob)])?;
    Ok(size)
}
