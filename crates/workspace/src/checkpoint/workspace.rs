//! The one manifest of each workspace root that is in use.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use threadkeep_store::Snapshot;

use super::scan::Scanned;
use super::{Checkpoints, Result, Scope, tree};
use crate::lock;

#[derive(Clone, Default)]
pub(super) struct Workspaces(Arc<Mutex<HashMap<PathBuf, Workspace>>>);

#[derive(Default)]
struct Workspace {
    threads: HashSet<String>,
    /// Locked for a whole scan. Empty until the first, and after one that failed.
    latest: Arc<Mutex<Option<Latest>>>,
}

struct Latest {
    scanned: Scanned,
    snapshot_id: (i64, i64),
    began: Instant,
    scope: u64,
}

/// One root at one moment. The store keeps its content for as long as this lives.
#[derive(Clone, Debug)]
pub(super) struct Root {
    pub path: PathBuf,
    pub scanned: Scanned,
    pub snapshot: Snapshot,
}

impl Checkpoints {
    /// Says that a thread has left memory. A workspace's manifest leaves with the last that used it.
    /// This does not block.
    pub fn forget(&self, thread: &str) {
        lock(&self.workspaces.0).retain(|_, workspace| {
            workspace.threads.remove(thread);
            // One that is being scanned stays, or a second scan could run beside the first.
            !workspace.threads.is_empty() || Arc::strong_count(&workspace.latest) > 1
        });
    }

    pub(super) fn refresh(&self, scope: &Scope, thread: &str, path: &Path) -> Result<Root> {
        let asked = Instant::now();
        let slot = {
            let mut workspaces = lock(&self.workspaces.0);
            let workspace = workspaces.entry(path.to_owned()).or_default();
            workspace.threads.insert(thread.to_owned());
            workspace.latest.clone()
        };
        let mut slot = lock(&slot);
        let held = slot.take().and_then(|latest| Some((self.store.snapshot(latest.snapshot_id)?, latest)));
        let (snapshot, old) = match held {
            // Threads that queued up behind one scan share the next.
            Some((snapshot, latest)) if latest.began > asked && latest.scope == scope.fingerprint => {
                return Ok(Root {
                    path: path.to_owned(),
                    scanned: slot.insert(latest).scanned.clone(),
                    snapshot,
                });
            }
            Some((snapshot, latest)) => (snapshot, latest.scanned.tree),
            None => {
                let snapshot = self.store.open_workspace(path.as_os_str().as_bytes())?;
                (snapshot.clone(), tree::load(&self.store, &snapshot)?)
            }
        };
        let began = Instant::now();
        let (scanned, snapshot) = self.scan(scope, thread, path, old.as_ref(), snapshot)?;
        *slot = Some(Latest {
            scanned: scanned.clone(),
            snapshot_id: snapshot.id(),
            began,
            scope: scope.fingerprint,
        });
        Ok(Root { path: path.to_owned(), scanned, snapshot })
    }
}
