//! Telling the user that two threads are at work in one folder.

use std::path::PathBuf;

use threadkeep_agent::Settings;
use threadkeep_protocol::{SandboxPolicy, ThreadStatus};
use threadkeep_sandbox::{git, within};

use super::Thread;

impl Thread {
    /// Notes where the turn that has just begun may write, and says so if another is at work there.
    pub(super) fn announce_neighbour(&mut self) {
        let settings = &self.state().settings;
        let folder = may_write(settings).then(|| settings.cwd.clone());
        self.handle.folder.lock().clone_from(&folder);
        let Some(folder) = folder.filter(|_| !self.handle.subscribers.is_empty()) else { return };
        let neighbour = self.handle.threads.find(|other| {
            let overlaps = |theirs: &PathBuf| within(theirs, &folder) || within(&folder, theirs);
            other.tree_root() != self.handle.tree_root()
                && other.folder.lock().as_ref().is_some_and(overlaps)
                && matches!(other.status(), ThreadStatus::Active { .. })
        });
        let Some(neighbour) = neighbour.filter(|other| self.told_of.as_ref() != Some(&other.id)) else {
            return;
        };
        let offer = match git::repository_around(&folder) {
            Some(_) => {
                " To work apart and merge later, start a thread in a worktree: `threadkeep --worktree`."
            }
            None => "",
        };
        let id = &neighbour.id;
        self.handle.subscribers.warn(&format!(
            "Another thread ({id}) is working in this folder, so the two may get in each other's way.{offer}"
        ));
        self.told_of = Some(id.clone());
    }
}

fn may_write(settings: &Settings) -> bool {
    !settings.has_no_workspace && !matches!(settings.sandbox_in_force(), SandboxPolicy::ReadOnly { .. })
}
