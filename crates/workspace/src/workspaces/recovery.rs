//! Takes up the commands and turns that an earlier daemon left.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::time::SystemTime;

use threadkeep_sandbox::blocking;

use super::{Workspaces, all};
use crate::checkpoint::{CheckpointId, Result, TurnChanges};
use crate::disk;
use crate::guard::ArmedGuard;
use crate::marker::{RecoveryMarker, SLACK};
use crate::owner::{OpenCall, OpenCalls, recover_format_1};
use crate::scope::Scope;

impl Workspaces {
    /// Accounts for the commands that were running when a daemon died, and has the guard act on what they
    /// planted. Only the first call does that, and the others wait for it.
    pub async fn recover(&self) {
        let recover = async || {
            let workspaces = self.clone();
            all(blocking(move || workspaces.start_recovery()).await).await;
            let context = self.0.context.clone();
            let markers = move || {
                ["calls", "guard", "lease", "draft"].map(|extension| context.files(extension)).concat()
            };
            blocking(move || markers().iter().for_each(|(_, path)| drop(fs::remove_file(path)))).await;
        };
        self.0.recovered.get_or_init(|| Box::pin(recover())).await;
    }

    fn start_recovery(&self) -> Vec<impl Future<Output = Option<()>> + use<>> {
        let context = &self.0.context;
        let mut left: BTreeMap<String, (Option<OpenCalls>, Option<ArmedGuard>, i64)> = BTreeMap::new();
        for (key, path) in context.files("calls") {
            left.extend(
                RecoveryMarker::read(&path).map(|(calls, died_ns)| (key, (Some(calls), None, died_ns))),
            );
        }
        for (key, path) in context.files("guard") {
            if let Some((guard, died_ns)) = RecoveryMarker::read(&path) {
                let entry = left.entry(key).or_default();
                entry.1 = Some(guard);
                entry.2 = entry.2.max(died_ns);
            }
        }
        // A marker that has outlasted a power cut may be an earlier command's.
        for (key, path) in context.files("lease") {
            if let Some(guard) = ArmedGuard::leased_before_restart(&path) {
                left.entry(key).or_default().1 = Some(guard);
            }
        }
        // A turn may have run in several roots, which have to add to one list of its changes.
        let mut turns: HashMap<String, Option<TurnChanges>> = HashMap::new();
        let mut answers = Vec::new();
        for (calls, guard, died_ns) in left.into_values() {
            let root = calls.as_ref().map(|calls| &calls.root).or(guard.as_ref().map(|guard| &guard.root));
            let Some(owner) = root.and_then(|root| self.owner(root.clone(), None).ok()) else { continue };
            let calls = calls.map(|open| {
                let turn = |call: &OpenCall| {
                    let load = || {
                        TurnChanges::load(context.checkpoints.clone(), &call.thread, call.turn, &call.cwd.0)
                    };
                    turns
                        .entry(call.thread.clone())
                        .or_insert_with(|| load().ok().map(|(turn, _)| turn))
                        .clone()
                };
                let turns = open.calls.iter().map(turn).collect();
                (open, turns)
            });
            answers.push(owner.ask(move |workspace, _| workspace.recover(calls, guard, died_ns)));
        }
        answers
    }

    /// Takes up a turn that an earlier daemon left open, or that left memory while it waited. `last_entry`
    /// is the time of the last entry in its thread's log. Repair a patch that was cut short only afterwards.
    pub async fn resume_turn(
        &self,
        thread: &str,
        id: CheckpointId,
        scope: &Scope,
        last_entry: SystemTime,
    ) -> Result<TurnChanges> {
        self.recover().await;
        let (context, thread, scope) = (self.0.context.clone(), thread.to_owned(), scope.clone());
        blocking(move || {
            let (turn, open) = TurnChanges::load(context.checkpoints.clone(), &thread, id, scope.cwd())?;
            for (path, (workspace, _)) in open.map(|open| open.roots).unwrap_or_default() {
                let root = scope.root_at(path.0);
                recover_format_1(&context, &turn, (root, workspace), disk::to_ns(last_entry + SLACK))?;
            }
            turn.disown_patch_after(last_entry);
            Ok(turn)
        })
        .await
    }
}
