//! The paths at which the broker writes for a command.

use std::path::{Path, PathBuf};

use crate::files::{within, within_any_case};
use crate::policy::Access;
use crate::{Level, Mode, Policy};

/// What the broker does at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    /// Anything.
    Writable,
    /// What git needs: plain files and folders, none of which comes from or goes to another zone.
    Git,
}

/// A policy's rules as they stood when the command started.
pub struct Zones<'a> {
    pub policy: &'a Policy,
    /// Without mounts, nothing but the broker stands between a command and a file's mode.
    pub is_alone: bool,
    /// Whether the command may write below each path, outermost first.
    rules: Vec<(PathBuf, bool)>,
    missing_roots: Vec<&'a Path>,
}

impl<'a> Zones<'a> {
    pub fn new(policy: &'a Policy, level: Level) -> Self {
        let is_alone = level == Level::Landlock;
        let mut rules = policy.enforced_rules();
        if is_alone && policy.mode() == Mode::WorkspaceWrite {
            rules.insert(0, ("/dev/shm".into(), true));
        }
        Self { policy, is_alone, rules, missing_roots: policy.missing_roots() }
    }

    /// The zone for changing what is at `path`, or for making a file or a folder there.
    pub fn of(&self, path: &Path) -> Option<Zone> {
        let applies = |(rule, writable): &&(PathBuf, bool)| {
            if *writable { within(path, rule) } else { within_any_case(path, rule) }
        };
        if self.policy.access(path) == Access::Hidden {
            None
        } else if !self.rules.iter().rfind(applies).is_some_and(|rule| rule.1) {
            self.policy.git().allows(path).then_some(Zone::Git)
        } else if self.is_alone || self.missing_roots.iter().any(|root| within(path, root)) {
            Some(Zone::Writable)
        } else {
            // The mounts allow it, and in places they show other files than we see.
            None
        }
    }

    /// Whether a granted path that does not exist yet needs a folder at `path`.
    pub fn leads_to_missing_root(&self, path: &Path) -> bool {
        self.missing_roots.iter().any(|root| within(root, path))
    }

    /// The zone for removing, renaming or replacing `path`, which must not move a path from under its rule.
    pub fn of_name(&self, path: &Path) -> Option<Zone> {
        let zone = self.of(path)?;
        let holds = |rule: &Path| within_any_case(rule, path);
        let is_pinned = self.rules.iter().any(|rule| holds(&rule.0))
            || zone == Zone::Git && self.policy.git().rules().any(|rule| holds(rule.0));
        (!is_pinned).then_some(zone)
    }
}
