//! Each workspace's manifest, for checkpoints: a map from paths to opaque states and content, which can
//! be read as it was at any generation that a [`Snapshot`] or a thread's pin still names.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, Weak};

use blake3::Hash;
use rusqlite::{Connection, OptionalExtension, params};

use crate::blobs::{self, CHUNK_BYTES, Chunk};
use crate::database::{Pending, lock};
use crate::log::Log;
use crate::undo::now_ms;
use crate::{Result, Store, codec};

/// What writing a row costs the writer, in bytes of content.
const ROW_BYTES: usize = 1024;

/// A workspace at one generation. Its rows and content stay in the store while a clone of this lives.
#[derive(Clone, Debug)]
pub struct Snapshot(Arc<(i64, i64)>);

impl Snapshot {
    /// The workspace and the generation.
    pub fn id(&self) -> (i64, i64) {
        *self.0
    }
}

/// The snapshots that live in this process.
#[derive(Clone, Default)]
pub(crate) struct Leases(Arc<Mutex<LeaseTable>>);

#[derive(Default)]
struct LeaseTable {
    live: Vec<Weak<(i64, i64)>>,
    freed: HashSet<i64>,
}

impl LeaseTable {
    fn lease(&mut self, id: (i64, i64)) -> Snapshot {
        let snapshot = Arc::new(id);
        self.live.retain(|lease| lease.strong_count() > 0);
        self.live.push(Arc::downgrade(&snapshot));
        Snapshot(snapshot)
    }

    fn ids(&self) -> impl Iterator<Item = (i64, i64)> {
        self.live.iter().filter_map(|lease| lease.upgrade().as_deref().copied())
    }
}

impl Leases {
    /// Starts freeing the first of these workspaces that has no snapshot, and says whether one had none.
    pub(crate) fn doom_one(&self, db: &Connection, workspaces: &[i64]) -> Result<bool> {
        let mut table = lock(&self.0);
        let unleased = |workspace: &&i64| table.ids().all(|(leased, _)| leased != **workspace);
        let Some(&workspace) = workspaces.iter().find(unleased) else { return Ok(false) };
        table.freed.insert(workspace);
        drop(table);
        db.execute("UPDATE workspaces SET root = NULL WHERE id = ?", [workspace])?;
        db.execute("DELETE FROM workspace_users WHERE workspace = ?", [workspace])?;
        Ok(true)
    }
}

impl Store {
    /// The latest generation of the workspace at `root`, which is empty if the store has none.
    pub fn open_workspace(&self, root: &[u8]) -> Result<Snapshot> {
        let (root, leases) = (root.to_owned(), self.leases.clone());
        let open = move |db: &Connection| {
            let sql = "SELECT id, generation FROM workspaces WHERE root = ?";
            let id = match db.query_row(sql, [&root], |row| row.try_into()).optional()? {
                Some(id) => id,
                None => (db.prepare("INSERT INTO workspaces (root) VALUES (?)")?.insert([&root])?, 0),
            };
            let mut table = lock(&leases.0);
            table.freed.remove(&id.0);
            Ok(table.lease(id))
        };
        self.db.write(open).wait()
    }

    /// Takes hold of a workspace's latest generation or a pinned one; `None` if the workspace was freed.
    pub fn snapshot(&self, id: (i64, i64)) -> Option<Snapshot> {
        let mut table = lock(&self.leases.0);
        (!table.freed.contains(&id.0)).then(|| table.lease(id))
    }

    /// Visits each path and its state, in the order of the paths' bytes.
    pub fn read_workspace(&self, snapshot: &Snapshot, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        self.db.read(|db| {
            let mut select = db.prepare(
                "SELECT path, state FROM files
                 WHERE workspace = ?1 AND born <= ?2 AND (died IS NULL OR died > ?2) ORDER BY path",
            )?;
            let mut rows = select.query(snapshot.id())?;
            while let Some(row) = rows.next()? {
                let (path, state) = (row.get_ref(0)?, row.get_ref(1)?);
                visit(path.as_bytes().unwrap_or_default(), state.as_bytes().unwrap_or_default());
            }
            Ok(())
        })
    }

    /// Starts changing a workspace from its latest generation. Only one update may be open on it.
    pub fn update_workspace(&self, latest: Snapshot, thread: &str) -> WorkspaceUpdate<'_> {
        let thread = thread.to_owned();
        WorkspaceUpdate { store: self, latest, thread, edits: Vec::new(), weight: 0, writing: None }
    }

    /// Keeps `snapshots` and `state` across restarts, in place of whatever the thread pinned before.
    pub fn pin(&self, thread: &str, snapshots: &[Snapshot], state: &[u8]) -> Result<()> {
        let (thread, state) = (thread.to_owned(), codec::pack(state));
        let ids: Vec<_> = snapshots.iter().map(Snapshot::id).collect();
        let pin = move |db: &Connection| {
            let log = Log::require(db, &thread)?.id;
            clear_pins(db, log)?;
            db.prepare_cached("INSERT INTO pins VALUES (?, ?)")?.execute(params![log, state])?;
            for &(workspace, generation) in &ids {
                db.prepare_cached("REPLACE INTO workspace_users VALUES (?, ?, ?)")?
                    .execute([log, workspace, generation])?;
                db.prepare_cached("UPDATE workspaces SET used_at = ? WHERE id = ?")?
                    .execute([now_ms(), workspace])?;
            }
            Ok(())
        };
        self.db.write(pin).wait()
    }

    /// The state that a thread pinned, and those of its snapshots that were not pruned since.
    pub fn pinned(&self, thread: &str) -> Result<Option<(Vec<u8>, Vec<Snapshot>)>> {
        self.db.read(|db| {
            let Some(log) = Log::find(db, thread)? else { return Ok(None) };
            let state: Option<Vec<u8>> = db
                .query_row("SELECT state FROM pins WHERE log = ?", [log.id], |row| row.get(0))
                .optional()?;
            let sql = "SELECT workspace, pinned FROM workspace_users WHERE log = ? AND pinned IS NOT NULL";
            let ids: Vec<_> =
                db.prepare(sql)?.query_map([log.id], |row| row.try_into())?.collect::<Result<_, _>>()?;
            let snapshots = ids.into_iter().filter_map(|id| self.snapshot(id)).collect();
            Ok(state.as_deref().and_then(codec::unpack).map(|state| (state, snapshots)))
        })
    }

    /// Ends a thread's pin, if it is still the one with `state`.
    pub fn unpin(&self, thread: &str, state: &[u8]) -> Result<()> {
        let (thread, state) = (thread.to_owned(), codec::pack(state));
        let unpin = move |db: &Connection| {
            let sql = "SELECT log FROM pins JOIN logs ON id = log WHERE thread = ? AND state = ?";
            let log =
                db.prepare_cached(sql)?.query_row(params![thread, state], |row| row.get(0)).optional()?;
            log.map_or(Ok(()), |log| clear_pins(db, log))
        };
        self.db.write(unpin).wait()
    }
}

fn clear_pins(db: &Connection, log: i64) -> Result<()> {
    db.prepare_cached("DELETE FROM pins WHERE log = ?")?.execute([log])?;
    db.prepare_cached("UPDATE workspace_users SET pinned = NULL WHERE log = ?")?.execute([log])?;
    Ok(())
}

/// Edits to a manifest, written in order and in small commits. After an error or a kill the manifest has
/// some first part of them, and a path whose content was cut short has an empty state.
pub struct WorkspaceUpdate<'a> {
    store: &'a Store,
    latest: Snapshot,
    thread: String,
    edits: Vec<Edit>,
    weight: usize,
    /// The last batch, which is written while the caller reads the next.
    writing: Option<Pending<()>>,
}

struct Edit {
    path: Vec<u8>,
    state: Option<Vec<u8>>,
    chunk: Option<Chunk>,
}

impl WorkspaceUpdate<'_> {
    /// Sets a path's state, with the content that it holds and that content's hash.
    pub fn put(&mut self, path: &[u8], state: &[u8], content: Option<(Hash, &[u8])>) -> Result<()> {
        let Some((hash, bytes)) = content else { return self.push(path, Some(state), None) };
        Chunk::split(hash, bytes).try_for_each(|chunk| {
            self.push(path, Some(if chunk.is_last() { state } else { &[] }), Some(chunk))
        })
    }

    pub fn remove(&mut self, path: &[u8]) -> Result<()> {
        self.push(path, None, None)
    }

    /// `bytes` is the size of all the workspace's content. With no edits, nothing is written.
    pub fn finish(mut self, bytes: u64) -> Result<Snapshot> {
        if self.writing.is_some() || !self.edits.is_empty() {
            self.flush(Some(bytes as i64))?;
            self.writing.take().map_or(Ok(()), Pending::wait)?;
        }
        Ok(self.latest)
    }

    fn push(&mut self, path: &[u8], state: Option<&[u8]>, chunk: Option<Chunk>) -> Result<()> {
        self.weight += ROW_BYTES + chunk.as_ref().map_or(0, |chunk| chunk.packed.len());
        self.edits.push(Edit { path: path.to_owned(), state: state.map(Vec::from), chunk });
        if self.weight >= CHUNK_BYTES { self.flush(None) } else { Ok(()) }
    }

    fn flush(&mut self, bytes: Option<i64>) -> Result<()> {
        self.writing.take().map_or(Ok(()), Pending::wait)?;
        let (workspace, generation) = (self.latest.id().0, self.latest.id().1 + 1);
        let (edits, thread) = (std::mem::take(&mut self.edits), self.thread.clone());
        self.weight = 0;
        self.latest = lock(&self.store.leases.0).lease((workspace, generation));
        self.writing = Some(self.store.db.write(move |db| {
            edits.iter().try_for_each(|edit| edit.apply(db, workspace, generation))?;
            let sql =
                "UPDATE workspaces SET generation = ?, bytes = coalesce(?, bytes), used_at = ? WHERE id = ?";
            db.prepare_cached(sql)?.execute(params![generation, bytes, now_ms(), workspace])?;
            let sql = "INSERT OR IGNORE INTO workspace_users SELECT id, ?, NULL FROM logs WHERE thread = ?";
            db.prepare_cached(sql)?.execute(params![workspace, thread])?;
            Ok(())
        }));
        Ok(())
    }
}

impl Edit {
    fn apply(&self, db: &Connection, workspace: i64, generation: i64) -> Result<()> {
        db.prepare_cached("UPDATE files SET died = ? WHERE workspace = ? AND path = ? AND died IS NULL")?
            .execute(params![generation, workspace, self.path])?;
        if let Some(state) = &self.state {
            let blob = self.chunk.as_ref().map(|chunk| chunk.insert(db)).transpose()?;
            db.prepare_cached(
                "INSERT INTO files (workspace, path, born, state, blob) VALUES (?, ?, ?, ?, ?)",
            )?
            .execute(params![workspace, self.path, generation, state, blob])?;
        }
        Ok(())
    }
}

pub(crate) fn next_doomed(db: &Connection) -> Result<Option<i64>> {
    let mut select = db.prepare_cached("SELECT id FROM workspaces WHERE root IS NULL")?;
    Ok(select.query_row([], |row| row.get(0)).optional()?)
}

/// Frees some rows that no snapshot, pin or thread needs, and says whether there was anything to do.
pub(crate) fn free_some(db: &Connection, leases: &Leases) -> Result<bool> {
    let delete = "DELETE FROM files WHERE id = ? AND workspace = ?";
    if let Some(workspace) = next_doomed(db)? {
        let rows = "SELECT blob, id, workspace FROM files WHERE workspace = ?";
        if !blobs::release_some(db, rows, [workspace], delete)? {
            db.execute("DELETE FROM workspaces WHERE id = ?", [workspace])?;
        }
        return Ok(true);
    }
    let mut select = db.prepare_cached(
        "SELECT id FROM workspaces WHERE NOT EXISTS (SELECT 1 FROM workspace_users WHERE workspace = id)",
    )?;
    let unused: Vec<i64> = select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    if leases.doom_one(db, &unused)? {
        return Ok(true);
    }
    let leased: HashSet<[i64; 2]> = lock(&leases.0).ids().map(Into::into).collect();
    let dead = "
        WITH leased AS MATERIALIZED (SELECT value ->> 0 AS workspace, value ->> 1 AS at FROM json_each(?))
        SELECT blob, id, workspace FROM files INDEXED BY dead_files WHERE died IS NOT NULL
        AND NOT EXISTS (SELECT 1 FROM leased WHERE workspace = files.workspace AND at >= born AND at < died)
        AND NOT EXISTS (
            SELECT 1 FROM workspace_users WHERE workspace = files.workspace AND pinned >= born AND pinned < died
        )";
    blobs::release_some(db, dead, [format!("{:?}", Vec::from_iter(leased))], delete)
}
