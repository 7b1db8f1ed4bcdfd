//! Accounts for the commands that were running when a daemon died. They own what changed before its last
//! heartbeat, and whatever changed later is left to the user.

use std::sync::atomic::AtomicUsize;

use serde::{Deserialize, Serialize};

use super::attribution::{Attribution, first_reports};
use super::workspace::{Listener, SyncOptions, Workspace};
use crate::calls::CallId;
use crate::checkpoint::{CheckpointId, Origin, Reason, Result, Skipped, TurnChanges};
use crate::git::{GitContext, Head};
use crate::guard::ArmedGuard;
use crate::scope::{Root, StoredPath};
use crate::tree::Tree;
use crate::workspaces::Context;

/// What the marker of a workspace with running calls holds.
#[derive(Serialize, Deserialize)]
pub(crate) struct OpenCalls {
    pub root: Root,
    /// The manifest is the workspace as of the last sync only if it has this length.
    manifest_length: u64,
    pub calls: Vec<OpenCall>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OpenCall {
    pub thread: String,
    pub turn: CheckpointId,
    pub cwd: StoredPath,
    began_ns: i64,
    heads: Vec<Head>,
    is_job: bool,
}

impl Workspace {
    pub(super) fn write_calls_marker(&mut self) {
        let call = |listener: &Listener| OpenCall {
            thread: listener.turn.thread().to_owned(),
            turn: listener.turn.id(),
            cwd: StoredPath(listener.turn.cwd().to_owned()),
            began_ns: listener.began_ns,
            heads: listener.heads.clone(),
            is_job: listener.is_in_background(),
        };
        let open = (!self.listeners.is_empty()).then(|| OpenCalls {
            root: self.root.clone(),
            manifest_length: self.manifest.as_ref().map_or(0, |manifest| manifest.length),
            calls: self.listeners.iter().map(call).collect(),
        });
        self.calls_marker.set(open.as_ref());
    }

    /// Finishes the work of the daemon that died at `died_ns`. `turns` has the turn of each open call, if
    /// its thread still exists.
    pub fn recover(
        &mut self,
        calls: Option<(OpenCalls, Vec<Option<TurnChanges>>)>,
        guard: Option<ArmedGuard>,
        died_ns: i64,
    ) {
        let loaded_length = self.track();
        if let Some((open, turns)) = calls {
            let has_baseline = open.manifest_length > 0 && loaded_length >= open.manifest_length;
            for (call, turn) in open.calls.into_iter().zip(turns) {
                let Some(turn) = turn else { continue };
                if has_baseline && self.use_copies(&turn) {
                    let OpenCall { began_ns, heads, is_job, .. } = call;
                    self.listeners.push(Listener {
                        call: CallId::default(),
                        turn,
                        began_ns,
                        heads,
                        is_job,
                        questions: 0,
                    });
                } else {
                    turn.record(&self.root.path, |record| {
                        record.skip(Skipped::new(&self.root.path, Reason::NotKept));
                        Ok(())
                    });
                }
            }
        }
        if let Some(guard) = guard {
            self.context.guard.take_over(&self.key, guard);
        }
        self.died_ns = Some(died_ns);
        self.sync(SyncOptions { checks_guard: true, ..SyncOptions::default() });
        self.died_ns = None;
        self.listeners.clear();
        self.write_calls_marker();
        self.context.guard.forget(&self.key);
    }
}

/// Records what a turn that format 1 left open had changed in one root. As in that format, it owns all
/// that changed between its start and `died_ns`.
pub(crate) fn recover_format_1(
    context: &Context,
    turn: &TurnChanges,
    (root, workspace): (Root, i64),
    died_ns: i64,
) -> Result<()> {
    let (store, limits) = (&context.checkpoints.store, context.checkpoints.limits);
    let mut tree = Tree::new(GitContext::new(root, context.options.user_home.clone()), limits, 0, false);
    tree.start_from_format_1(store, turn.thread(), workspace)?;
    if tree.root().is_none() {
        turn.record(tree.path(), |call| {
            call.skip(Skipped::new(tree.path(), Reason::NotKept));
            Ok(())
        });
        return Ok(());
    }
    let mut differences = first_reports(tree.scan(true, &AtomicUsize::new(0)));
    // The paths that its patches named are compared when the turn ends.
    differences.retain(|path, _| !turn.is_patching(path));
    let attribution = Attribution {
        tree: &tree,
        differences: &differences,
        origin: &|_| Some(Origin::Unknown),
        // Without the inodes of that time, no file can be told to have been moved in.
        began_ns: 0,
        died_ns: Some(died_ns),
        max_file_bytes: limits.file_bytes,
        familiar: &mut Default::default(),
    };
    turn.record(tree.path(), |call| attribution.record(call));
    Ok(store.drop_format_1_manifest(turn.thread(), workspace)?)
}
