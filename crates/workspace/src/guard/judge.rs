//! Decides of each guarded file whether it stays, and disables those that a command may have planted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::places::{Places, Search};
use super::record::{self, Contents, Recorded};
use super::set_aside::Shelf;
use super::{Check, Guarded, GuardedWorkspace, Writer, steps};
use crate::disk;
use crate::scope::StoredPath;

const MAX_TRUSTED: usize = 100_000;

/// What one check has decided.
#[derive(Default)]
pub(super) struct Verdicts {
    files: BTreeMap<PathBuf, Recorded>,
    /// Each with the fingerprint of what was planted, and what is there now.
    pub disabled: Vec<(PathBuf, blake3::Hash, Option<Recorded>)>,
    pub skills: Vec<PathBuf>,
    pub shelf: Option<Shelf>,
    recorded_bytes: u64,
}

impl GuardedWorkspace {
    pub(super) fn judge_all(
        &mut self,
        check: &Check,
        search: &mut Search,
        places: &Places,
        files: BTreeMap<PathBuf, Guarded>,
    ) -> Verdicts {
        let mut verdicts = Verdicts::default();
        self.judge_each(check, files, &mut verdicts);
        // Only now do the settings lead to no more than the user has put there.
        let mut linked: BTreeMap<_, _> = places.linked().into_iter().collect();
        linked.extend(self.armed.writers.iter().flat_map(Writer::linked));
        let mut judged = linked.clone();
        judged.extend(self.armed.linked.iter().map(|(path, kind)| (path.0.clone(), *kind)));
        self.judge_each(check, search.files(&judged), &mut verdicts);

        if self.armed.writers.is_empty() {
            self.armed.armed_ns = disk::now_ns();
        }
        if let Some(new) =
            check.new_writer.filter(|new| self.armed.writers.iter().all(|writer| writer.call != new.call))
        {
            // A place that the user has linked since the others started was no hook's when they wrote there.
            for (path, kind) in search.files(&new.linked().collect()) {
                if !verdicts.files.contains_key(&path)
                    && let Some(file) = self.read(&path, kind, &mut verdicts)
                {
                    verdicts.files.insert(path, file);
                }
            }
            // With these the next check finds the state as it was, and need not write the marker again.
            linked.extend(new.linked());
            self.armed.writers.push(new.clone());
        }
        self.armed.linked = linked.into_iter().map(|(path, kind)| (StoredPath(path), kind)).collect();
        self.armed.files = std::mem::take(&mut verdicts.files)
            .into_iter()
            .map(|(path, file)| (StoredPath(path), file))
            .collect();
        verdicts
    }

    fn read(&self, path: &Path, kind: Guarded, verdicts: &mut Verdicts) -> Option<Recorded> {
        let old = self.armed.file(path).ok().map(|at| &self.armed.files[at].1);
        Recorded::read(path, kind, old, &mut verdicts.recorded_bytes)
    }

    fn judge_each(&mut self, check: &Check, files: BTreeMap<PathBuf, Guarded>, verdicts: &mut Verdicts) {
        for (path, kind) in files {
            if verdicts.files.contains_key(&path) {
                continue;
            }
            let Some(now) = self.read(&path, kind, verdicts) else { continue };
            let old = self.armed.file(&path).ok().map(|at| &self.armed.files[at].1.contents);
            if old == Some(&now.contents) {
                verdicts.files.insert(path, now);
                continue;
            }
            let wanted = match kind {
                _ if self.is_innocent(check, &path, &now) => Some(now.contents.clone()),
                Guarded::Skill => {
                    verdicts.skills.push(path.clone());
                    Some(now.contents.clone())
                }
                // What a new pointer leads to is among the places.
                Guarded::GitPointer if old.is_none() => Some(now.contents.clone()),
                Guarded::GitSetting => record::without_new_programs(old, &now.contents),
                Guarded::GitStep => steps::without_new_programs(&path, old, &now.contents),
                _ => old.cloned(),
            };
            if wanted.as_ref() == Some(&now.contents) {
                if self.trusted.len() < MAX_TRUSTED {
                    self.trusted.insert(now.fingerprint(&path));
                }
                verdicts.files.insert(path, now);
            } else {
                self.disable(path, now, wanted.as_ref(), verdicts);
            }
        }
    }

    /// Whether a new or changed file is known not to be a confined command's own work.
    fn is_innocent(&self, check: &Check, path: &Path, now: &Recorded) -> bool {
        let armed = &self.armed;
        let was_writable =
            |died_ns| disk::last_change_ns(path).is_some_and(|at| (armed.armed_ns..=died_ns).contains(&at));
        !armed.can_write(path)
            || (check.is_claimed)(path)
            || self.trusted.contains(&now.fingerprint(path))
            || armed.leased_until_ns.or(check.died_ns).is_some_and(|died_ns| !was_writable(died_ns))
            // Where no command can write the index, only the user can have checked the file out.
            || check.tree.staged_in(path).is_some_and(|git_dir| !armed.can_stage(&git_dir))
    }

    fn disable(&self, path: PathBuf, planted: Recorded, wanted: Option<&Contents>, verdicts: &mut Verdicts) {
        let Some(writer) = self.armed.writers.first() else { return };
        // A link may have taken the place of a whole folder.
        let inside = &self.armed.files[self.armed.file(&path).map_or_else(|next| next, |at| at + 1)..];
        let inside = &inside[..inside.partition_point(|(inner, _)| inner.0.starts_with(&path))];
        let shelf = verdicts.shelf.get_or_insert_with(|| Shelf::new(&writer.agent_home.0));
        if !shelf.take(&path, planted.kind, wanted, inside) {
            // It has been reported, and is not reported again.
            verdicts.files.insert(path, planted);
            return;
        }
        let left = if inside.is_empty() { Recorded::read(&path, planted.kind, None, &mut 0) } else { None };
        verdicts.files.extend(inside.iter().map(|(inner, file)| (inner.0.clone(), file.clone())));
        verdicts.files.extend(left.clone().map(|left| (path.clone(), left)));
        verdicts.disabled.push((path.clone(), planted.fingerprint(&path), left));
    }
}
