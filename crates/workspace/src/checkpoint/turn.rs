//! A turn's checkpoint, from its start to its last set of changes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::change::{ChangeSet, Reason, Version};
use super::compare::{Comparison, Findings};
use super::scan::Scanned;
use super::tree::{self, Node};
use super::workspace::Root;
use super::{CheckpointError, Checkpoints, Result, Scope};
use crate::lock;
use threadkeep_protocol::any_path;

/// A thread's workspace as a turn began. Clones are the same checkpoint.
#[derive(Clone, Debug)]
pub struct Checkpoint(Arc<Taken>);

#[derive(Debug)]
struct Taken {
    id: CheckpointId,
    thread: String,
    scope: Scope,
    roots: Vec<Root>,
    progress: Mutex<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    persisted: bool,
    /// Paths that patches named, as they were before.
    included: BTreeMap<PathBuf, Result<Version, Reason>>,
    found: Findings,
}

/// Names a persisted checkpoint in its thread's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointId(u64);

/// What the store keeps of an open turn's checkpoint, besides the roots' manifests.
#[derive(Serialize, Deserialize)]
struct Pinned {
    id: CheckpointId,
    roots: Vec<(AnyPath, (i64, i64))>,
    included: Vec<(AnyPath, Result<Version, Reason>)>,
}

#[derive(Serialize, Deserialize)]
struct AnyPath(#[serde(with = "any_path")] PathBuf);

impl Checkpoints {
    /// Records the workspace as it is. If it has not changed since any thread last looked, this writes
    /// nothing, and the checkpoint can simply be dropped.
    pub fn take(&self, scope: &Scope, thread: &str) -> Result<Checkpoint> {
        let id = CheckpointId(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64));
        let roots = scope.policy.workspace_roots().iter().map(|root| self.refresh(scope, thread, root));
        let (roots, thread) = (roots.collect::<Result<_>>()?, thread.to_owned());
        Ok(Checkpoint(Arc::new(Taken {
            id,
            thread,
            scope: scope.clone(),
            roots,
            progress: Mutex::default(),
        })))
    }

    /// Makes the checkpoint outlive a crash, until it is released or its thread persists another.
    pub fn persist(&self, checkpoint: &Checkpoint) -> Result<CheckpointId> {
        let mut progress = lock(&checkpoint.0.progress);
        if !progress.persisted {
            self.pin(&checkpoint.0, &progress)?;
            progress.persisted = true;
        }
        Ok(checkpoint.0.id)
    }

    /// The checkpoint that a thread persisted before a restart.
    pub fn load(&self, id: CheckpointId, scope: &Scope, thread: &str) -> Result<Checkpoint> {
        let (state, snapshots) = self.store.pinned(thread)?.ok_or(CheckpointError::Pruned)?;
        let pinned: Pinned = serde_json::from_slice(&state)?;
        let root = |(AnyPath(path), snapshot_id)| {
            let snapshot = snapshots.iter().find(|snapshot| snapshot.id() == snapshot_id);
            let snapshot = snapshot.ok_or(CheckpointError::Pruned)?.clone();
            let scanned = Scanned { tree: tree::load(&self.store, &snapshot)?, ..Scanned::default() };
            Ok(Root { path, scanned, snapshot })
        };
        if pinned.id != id {
            return Err(CheckpointError::Pruned);
        }
        let roots = pinned.roots.into_iter().map(root).collect::<Result<_>>()?;
        let included = pinned.included.into_iter().map(|(AnyPath(path), before)| (path, before)).collect();
        let progress = Mutex::new(Progress { persisted: true, included, found: Findings::default() });
        Ok(Checkpoint(Arc::new(Taken {
            id,
            thread: thread.to_owned(),
            scope: scope.clone(),
            roots,
            progress,
        })))
    }

    /// Covers the paths that a patch is about to touch, even if they are ignored or outside the roots.
    /// A relative path starts at the thread's directory.
    pub fn include(&self, checkpoint: &Checkpoint, paths: &[PathBuf]) -> Result<()> {
        let (taken, progress) = (&*checkpoint.0, &mut *lock(&checkpoint.0.progress));
        let mut comparison = self.comparison(taken, &mut progress.found);
        let known = progress.included.len();
        for path in taken.resolve(paths) {
            if progress.included.contains_key(&path) {
                continue;
            }
            let before = match taken.find(&path).ok_or_else(|| self.look(&taken.scope, &path)) {
                Ok(version) => Ok(version),
                Err(Ok((version, bytes))) => comparison.hold(version, &bytes).map(|()| Ok(version))?,
                Err(Err(reason)) => Err(reason),
            };
            progress.included.insert(path, before);
        }
        if progress.persisted && progress.included.len() > known {
            self.pin(taken, progress)?;
        }
        Ok(())
    }

    /// Everything that has changed since the checkpoint.
    pub fn changes(&self, checkpoint: &Checkpoint) -> Result<ChangeSet> {
        self.compare(&checkpoint.0, &mut lock(&checkpoint.0.progress))?.save()
    }

    /// Leaves to the user what has changed since `moment`, when a crash stopped the turn. Call it before
    /// repairing anything, or the repairs would count as the user's too.
    pub fn disown_after(&self, checkpoint: &Checkpoint, moment: SystemTime) -> Result<()> {
        self.compare(&checkpoint.0, &mut lock(&checkpoint.0.progress))?.disown_after(moment);
        Ok(())
    }

    fn compare<'a>(&'a self, taken: &'a Taken, progress: &'a mut Progress) -> Result<Comparison<'a>> {
        let now = taken.roots.iter().map(|root| self.refresh(&taken.scope, &taken.thread, &root.path));
        let now = now.collect::<Result<Vec<_>>>()?;
        progress.found.paths.clear();
        let mut comparison = self.comparison(taken, &mut progress.found);
        for (before, after) in taken.roots.iter().zip(&now) {
            let uncovered = before.scanned.uncovered.iter().chain(&*after.scanned.uncovered);
            comparison.found.paths.extend(uncovered.map(|path| (path.clone(), Err(Reason::OverLimit))));
            comparison.trees(&before.path, before.scanned.tree.as_ref(), after.scanned.tree.as_ref())?;
        }
        progress.included.iter().try_for_each(|(path, before)| comparison.one(path, *before))?;
        Ok(comparison)
    }

    /// The last set of changes, brought up to date for these paths alone, which were [`Self::include`]d.
    pub fn changes_at(&self, checkpoint: &Checkpoint, paths: &[PathBuf]) -> Result<ChangeSet> {
        let (taken, progress) = (&*checkpoint.0, &mut *lock(&checkpoint.0.progress));
        let mut comparison = self.comparison(taken, &mut progress.found);
        for path in taken.resolve(paths) {
            // A folder that the patch made exists by now, so it is found among the ancestors.
            for (path, before) in path.ancestors().filter_map(|path| progress.included.get_key_value(path)) {
                comparison.one(path, *before)?;
            }
        }
        comparison.save()
    }

    /// Ends a checkpoint once its last set of changes is in the log, and prunes to the budgets.
    pub fn release(&self, checkpoint: Checkpoint) -> Result<()> {
        let (thread, id) = (checkpoint.0.thread.clone(), checkpoint.0.id);
        drop(checkpoint);
        // The thread's next turn may have persisted its own by now.
        if let Some((state, _)) = self.store.pinned(&thread)?
            && serde_json::from_slice::<Pinned>(&state)?.id == id
        {
            self.store.unpin(&thread, &state)?;
        }
        Ok(self.store.prune(self.limits.history_bytes, self.limits.workspace_bytes)?)
    }

    fn pin(&self, taken: &Taken, progress: &Progress) -> Result<()> {
        let pinned = Pinned {
            id: taken.id,
            roots: taken.roots.iter().map(|root| (AnyPath(root.path.clone()), root.snapshot.id())).collect(),
            included: progress
                .included
                .iter()
                .map(|(path, before)| (AnyPath(path.clone()), *before))
                .collect(),
        };
        let snapshots: Vec<_> = taken.roots.iter().map(|root| root.snapshot.clone()).collect();
        Ok(self.store.pin(&taken.thread, &snapshots, &serde_json::to_vec(&pinned)?)?)
    }

    fn comparison<'a>(&'a self, taken: &'a Taken, found: &'a mut Findings) -> Comparison<'a> {
        Comparison { checkpoints: self, scope: &taken.scope, thread: &taken.thread, found }
    }
}

impl Taken {
    fn find(&self, path: &Path) -> Option<Version> {
        let in_root =
            |root: &Root| Node::find(root.scanned.tree.as_ref(), path.strip_prefix(&root.path).ok()?).ok();
        self.roots.iter().find_map(in_root)
    }

    /// The real paths that writing to these may change: each one, a link's target, and missing folders.
    fn resolve(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let mut real = Vec::new();
        for path in paths.iter().map(|path| self.scope.policy.cwd().join(path)) {
            real.extend(path.canonicalize().ok().filter(|_| path.is_symlink()));
            let mut existing =
                path.ancestors().skip(1).filter_map(|dir| Some((dir.canonicalize().ok()?, dir)));
            let Some((mut resolved, dir)) = existing.next() else { continue };
            for name in path.iter().skip(dir.iter().count()) {
                if name == ".." {
                    resolved.pop();
                } else {
                    resolved.push(name);
                    real.push(resolved.clone());
                }
            }
        }
        real
    }
}
