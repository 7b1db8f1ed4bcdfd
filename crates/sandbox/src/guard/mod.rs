//! Undoes what a confined command plants for git or an agent to run later, outside the sandbox.
//!
//! A mount protects only a path that exists, and Landlock alone protects nothing inside a writable
//! folder. So such files are recorded before a turn's commands and compared after them.

mod record;
mod repair;
mod walk;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::record::{Entry, Raw, Recorder};
use self::repair::Shelf;
use crate::files::within;
use crate::git::{self, config};
use crate::policy::Access;
use crate::{Mode, Policy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Planted {
    GitHook,
    GitSetting,
    /// A `.git` file or a `commondir`, which says where hooks and settings are.
    GitPointer,
    /// A skill, or another file in an agent's folder.
    AgentFile,
}

/// A file that was put back as it had been, or removed if it was new.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restored {
    pub path: PathBuf,
    pub kind: Planted,
    /// Where the planted version is now, or why it is still in place.
    pub moved_to: Result<PathBuf, String>,
}

impl fmt::Display for Restored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            Planted::GitHook => "a git hook",
            Planted::GitSetting => "a git setting that may run a program",
            Planted::GitPointer => "the location of a git directory",
            Planted::AgentFile => "a skill or an agent's configuration",
        };
        // Quoted, because the command chose the name.
        write!(f, "While sandboxed commands ran, {what} was written to {:?}. ", self.path)?;
        match &self.moved_to {
            Ok(copy) => write!(f, "That was undone, and the changed file is kept at {copy:?}."),
            Err(error) => write!(f, "That could not be undone ({error}), so check the file."),
        }
    }
}

/// The guarded files of a workspace as they were. Equal workspaces serialize alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    agent_home: Raw,
    roots: Vec<Raw>,
    /// Whether a command can write below each path, outermost first. Other changes are the user's.
    writable: Vec<(Raw, bool)>,
    /// Folders that could not be listed.
    sealed: Vec<Raw>,
    /// Places that only the links and settings of that time lead to.
    places: Vec<(Raw, Planted)>,
    files: Vec<(Raw, Entry)>,
}

impl Guard {
    /// Records the guarded files. It blocks, for one `stat` of each folder in the workspace.
    pub fn arm(policy: &Policy) -> Self {
        if policy.mode() != Mode::WorkspaceWrite {
            return Self::default();
        }
        let rules = policy.live_rules();
        let mut guard = Self {
            agent_home: policy.agent_home().into(),
            roots: policy.workspace_roots().iter().map(|root| root.as_path().into()).collect(),
            writable: rules.iter().map(|rule| (rule.path.into(), rule.access == Access::Write)).collect(),
            ..Self::default()
        };
        let mut sealed = Vec::new();
        let found = walk::find(&guard, &mut |folder| sealed.push(folder.into()));

        let mut places = BTreeMap::new();
        places.extend(policy.linked_places().iter().cloned());
        for (dir, top) in &found.git_dirs {
            let sources = git::sources(dir, top);
            places.extend(sources.hooks.into_iter().map(|path| (path, Planted::GitHook)));
            places.extend(sources.configs.into_iter().map(|path| (path, Planted::GitSetting)));
        }
        places.retain(|path, _| guard.can_write(path) && !found.places.contains_key(path));
        guard.places = places.iter().map(|(path, kind)| (path.as_path().into(), *kind)).collect();

        places.extend(found.places);
        let mut recorder = Recorder::new();
        for (path, _) in walk::files(&guard, &places, &mut |folder| sealed.push(folder.into())) {
            guard.files.extend(recorder.record(&path).map(|entry| (path.as_path().into(), entry)));
        }
        guard.sealed = sealed;
        guard
    }

    /// Undoes what was planted since [`Self::arm`], keeping a copy in the agent's home. It blocks, and
    /// may be repeated. A deleted file stays deleted: it runs nothing.
    pub fn restore(&self) -> Vec<Restored> {
        let mut unseal = |folder: &Path| {
            if !self.sealed.iter().any(|known| known.path() == folder) {
                repair::open_to_owner(folder);
            }
        };
        let mut places = walk::find(self, &mut unseal).places;
        places.extend(self.places.iter().map(|(path, kind)| (path.path().into(), *kind)));
        let before: BTreeMap<&Path, &Entry> =
            self.files.iter().map(|(path, entry)| (path.path(), entry)).collect();

        let mut shelf = Shelf::new(self.agent_home.path());
        let mut restored = Vec::new();
        for (path, kind) in walk::files(self, &places, &mut unseal) {
            let old = before.get(path.as_path()).copied();
            // What a new pointer leads to is among the places.
            if old.map_or(kind == Planted::GitPointer, |old| old.matches(&path)) {
                continue;
            }
            let wanted = match (kind, Recorder::new().record(&path)) {
                (_, None) => continue,
                (Planted::GitSetting, Some(now)) => match disarm(old, &now) {
                    Some(wanted) if wanted == now => continue,
                    wanted => wanted,
                },
                _ => old.cloned(),
            };
            let moved_to = shelf.replace(&path, wanted.as_ref()).and_then(|copy| {
                // A link may have taken the place of a whole folder.
                let inside = before.range(path.as_path()..).take_while(|(inner, _)| inner.starts_with(&path));
                for (inner, entry) in inside.filter(|(inner, _)| **inner != path) {
                    repair::recreate(inner, entry)?;
                }
                Ok(copy)
            });
            restored.push(Restored { path, kind, moved_to: moved_to.map_err(|error| error.to_string()) });
        }
        restored
    }

    fn can_write(&self, path: &Path) -> bool {
        self.writable.iter().rfind(|(rule, _)| within(path, rule.path())).is_some_and(|rule| rule.1)
    }
}

/// A git configuration with its harmless changes kept and all others undone.
fn disarm(old: Option<&Entry>, now: &Entry) -> Option<Entry> {
    let split = |text: &Raw| {
        config::parse(text.bytes())
            .map(|it| it.into_iter().partition::<Vec<_>, _>(config::Setting::is_harmless))
    };
    let Entry::File { mode, contents } = now else { return old.cloned() };
    let Some((harmless, risky)) = split(contents) else { return old.cloned() };
    let (old_harmless, old_risky) = match old {
        Some(Entry::File { contents, .. }) => split(contents).unwrap_or_default(),
        Some(Entry::Link(_)) => return old.cloned(),
        _ => Default::default(),
    };
    if risky == old_risky {
        Some(now.clone())
    } else if harmless == old_harmless {
        old.cloned()
    } else {
        Some(Entry::File { mode: *mode, contents: config::render(harmless.iter().chain(&old_risky)).into() })
    }
}
