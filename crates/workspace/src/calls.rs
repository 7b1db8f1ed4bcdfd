//! The calls that are running in any workspace, by which a change is told to be one thread's or another's.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use threadkeep_sandbox::{Policy, within};

use crate::owner::Owner;
use crate::{Scope, TurnChanges, Workspaces};

/// Names a running command or a claim. Zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct CallId(u64);

/// Something that is about to run and may write anywhere in a workspace: a command, or another's tool.
pub struct Command<'a> {
    /// Absent for a client's own command.
    pub thread: Option<&'a str>,
    pub scope: &'a Scope,
    /// Gets what changes while it runs. Without one, nothing is copied or recorded.
    pub turn: Option<&'a TurnChanges>,
    /// The sandbox's policy, if it runs in the sandbox.
    pub confinement: Option<&'a Policy>,
    /// The turn also gets what changes in the rest of the repository around the scope, whoever changes it.
    pub covers_repository: bool,
}

/// A [`Command`] from its start until none of its processes is left. Dropping it ends it without waiting.
#[must_use]
pub struct RunningCommand {
    pub(crate) workspaces: Workspaces,
    pub(crate) id: CallId,
    /// The `.git` folders of nested repositories that its sandbox has to keep read-only, with [`Policy::protecting`].
    pub protected: Vec<PathBuf>,
}

impl RunningCommand {
    /// Says that its call has returned, and that it goes on as a background job. It stays guarded, and
    /// what changes from now on is no longer sure to be its doing.
    pub async fn send_to_background(&self) {
        self.workspaces.send_to_background(self.id).await;
    }

    /// Returns once its changes are in its turn, and the guard has acted.
    pub async fn end(self) {
        self.workspaces.end(self.id).await;
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        self.workspaces.end_without_waiting(self.id);
    }
}

/// While this lives, a thread's running commands wait for a person, who may well edit files meanwhile. What
/// changes then is no longer sure to be their doing.
#[must_use]
pub struct OpenQuestion {
    calls: Vec<(CallId, Arc<Owner>)>,
}

impl OpenQuestion {
    pub(crate) async fn ask(calls: Vec<(CallId, Arc<Owner>)>) -> Self {
        let question = Self { calls };
        for answer in question.count(1) {
            answer.await;
        }
        question
    }

    /// Returns once what changes next is the commands' again.
    pub async fn close(mut self) {
        let answers = self.count(-1);
        self.calls.clear();
        for answer in answers {
            answer.await;
        }
    }

    fn count(&self, more: i32) -> Vec<impl Future<Output = Option<()>> + use<>> {
        let tell = |(call, owner): &(CallId, Arc<Owner>)| {
            let call = *call;
            owner.ask(move |workspace, _| workspace.count_questions(call, more))
        };
        self.calls.iter().map(tell).collect()
    }
}

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        self.count(-1);
    }
}

/// What is running, in the order that it began.
#[derive(Clone, Default)]
pub(crate) struct Calls {
    last_id: u64,
    pub commands: BTreeMap<CallId, Call>,
    /// The paths that the daemon itself is writing, for a patch or a revert.
    claims: BTreeMap<CallId, Arc<HashSet<PathBuf>>>,
}

#[derive(Clone)]
pub(crate) struct Call {
    pub thread: Option<String>,
    pub owners: Vec<Arc<Owner>>,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It waits for its baseline.
    Starting,
    Running,
    Background,
}

impl Calls {
    pub fn next_id(&mut self) -> CallId {
        self.last_id += 1;
        CallId(self.last_id)
    }

    pub fn claim(&mut self, paths: &[PathBuf]) -> CallId {
        let id = self.next_id();
        self.claims.insert(id, Arc::new(paths.iter().cloned().collect()));
        id
    }

    pub fn release(&mut self, claim: CallId) {
        self.claims.remove(&claim);
    }

    pub fn is_claimed(&self, path: &Path) -> bool {
        self.claims.values().any(|paths| paths.contains(path))
    }

    /// Whether a command that is not `thread`'s runs in a workspace that holds `path`.
    pub fn has_other_command(&self, thread: &str, path: &Path) -> bool {
        let mut others = self
            .commands
            .values()
            .filter(|call| call.stage == Stage::Running && call.thread.as_deref() != Some(thread));
        others.any(|call| call.owners.iter().any(|owner| within(path, &owner.root.path)))
    }

    /// The other threads that run a command in a workspace which overlaps `root`. A client's has an empty name.
    pub fn other_threads(&self, thread: &str, root: &Path) -> Vec<String> {
        let overlaps = |owner: &Arc<Owner>| within(root, &owner.root.path) || within(&owner.root.path, root);
        let running = self.commands.values().filter(|call| call.stage != Stage::Background);
        let others =
            running.filter(|call| call.thread.as_deref() != Some(thread) && call.owners.iter().any(overlaps));
        others.map(|call| call.thread.clone().unwrap_or_default()).collect()
    }

    /// The owners in which something is running, and whose roots hold one of `paths` or lie in one.
    pub fn busy_owners(&self, paths: &[PathBuf]) -> Vec<Arc<Owner>> {
        let mut owners: Vec<&Arc<Owner>> = self.commands.values().flat_map(|call| &call.owners).collect();
        owners.sort_unstable_by_key(|owner| &owner.key);
        owners.dedup_by_key(|owner| &owner.key);
        let overlaps = |root: &Path| paths.iter().any(|path| within(path, root) || within(root, path));
        owners.into_iter().filter(|owner| overlaps(&owner.root.path)).cloned().collect()
    }
}
