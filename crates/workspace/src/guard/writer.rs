//! Where a running command could plant something.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use threadkeep_sandbox::{Mode, Planted, within};

use super::{Guarded, steps};
use crate::calls::{CallId, Command};
use crate::scope::StoredPath;

/// A confined command that may write, for as long as any of its processes runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Writer {
    pub(super) call: CallId,
    pub(super) thread: Option<String>,
    pub(super) agent_home: StoredPath,
    /// Whether it can write below each path, outermost first.
    pub(super) rules: Vec<(StoredPath, bool)>,
    /// It may stage files, although the rules keep it from writing a repository.
    pub(super) has_git_grant: bool,
    /// Places that only links, settings and grants lead to.
    pub(super) linked: Vec<(StoredPath, Guarded)>,
    /// A thread that keeps no checkpoints may be ephemeral, and then leaves nothing in the home.
    #[serde(skip)]
    pub(super) takes_lease: bool,
    /// Its call has returned, so the user is as likely to be changing files.
    #[serde(skip)]
    pub(super) is_job: bool,
}

impl Writer {
    /// `None` for a command that cannot write, or is not confined.
    pub fn new(call: CallId, command: &Command) -> Option<Self> {
        let policy = command.confinement?;
        let kind = |planted: &Planted| match planted {
            Planted::GitHook => Guarded::GitHook,
            Planted::GitSetting => Guarded::GitSetting,
            Planted::Skill => Guarded::Skill,
        };
        let has_git_grant = policy.granted_git_dirs().next().is_some();
        if policy.mode() == Mode::FullAccess || (policy.writable_roots().is_empty() && !has_git_grant) {
            return None;
        }
        let mut rules: Vec<_> =
            policy.enforced_rules().into_iter().map(|(path, can)| (StoredPath(path), can)).collect();
        let mut linked: Vec<_> = policy
            .linked_places()
            .iter()
            .map(|(path, what)| (StoredPath(path.clone()), kind(what)))
            .collect();
        // Of all that can name a program in a git directory, its grant leaves only these writable.
        for path in policy.granted_git_dirs().flat_map(|dir| steps::FILES.map(|name| dir.join(name))) {
            rules.push((StoredPath(path.clone()), true));
            linked.push((StoredPath(path), Guarded::GitStep));
        }
        Some(Self {
            call,
            thread: command.thread.map(str::to_owned),
            agent_home: StoredPath(policy.agent_home().to_owned()),
            rules,
            has_git_grant,
            linked,
            takes_lease: command.turn.is_some() || command.thread.is_none(),
            is_job: false,
        })
    }

    pub(super) fn can_write(&self, path: &Path) -> bool {
        self.rules.iter().rfind(|(rule, _)| within(path, &rule.0)).is_some_and(|(_, can)| *can)
    }

    pub(super) fn linked(&self) -> impl Iterator<Item = (PathBuf, Guarded)> {
        self.linked.iter().map(|(path, kind)| (path.0.clone(), *kind))
    }
}
