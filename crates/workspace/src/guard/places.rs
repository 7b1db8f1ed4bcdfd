//! From the few names that a tree has noted, to the files that git or an agent would act on.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use threadkeep_sandbox::git;

use super::{Guarded, steps};
use crate::scope::is_dot_git;

/// Git never runs a file that ends so.
pub(super) const INERT_SUFFIX: &str = ".sample";

/// Files, and folders of which every file counts. They need not exist.
#[derive(Default)]
pub(super) struct Places {
    pub known: BTreeMap<PathBuf, Guarded>,
    /// Each with its working tree.
    git_dirs: Vec<(PathBuf, PathBuf)>,
}

impl Places {
    fn add_repository(&mut self, dot_git: &Path, top: &Path) {
        for dir in git::directories(dot_git) {
            self.known.insert(dir.join("hooks"), Guarded::GitHook);
            self.known.insert(dir.join("commondir"), Guarded::GitPointer);
            self.known.extend(git::CONFIG_FILES.map(|name| (dir.join(name), Guarded::GitSetting)));
            self.known.extend(steps::FILES.map(|name| (dir.join(name), Guarded::GitStep)));
            self.git_dirs.push((dir, top.into()));
        }
    }

    /// A bare repository, a submodule's or a worktree's: git takes any folder of this shape for one.
    fn add_if_git_dir(&mut self, folder: &Path) -> bool {
        let has = |name: &str| folder.join(name).symlink_metadata().is_ok();
        let is_git_dir = (has("refs") || has("commondir")) && has("HEAD");
        if is_git_dir {
            self.add_repository(folder, folder);
        }
        is_git_dir
    }

    pub fn git_dirs(&self) -> impl Iterator<Item = &Path> {
        self.git_dirs.iter().map(|(dir, _)| dir.as_path())
    }

    /// The other places that the repositories' links and settings now lead to.
    pub fn linked(&self) -> Vec<(PathBuf, Guarded)> {
        let mut linked = Vec::new();
        for (dir, top) in &self.git_dirs {
            let sources = git::sources(dir, top);
            linked.extend(sources.hooks.into_iter().map(|path| (path, Guarded::GitHook)));
            linked.extend(sources.configs.into_iter().map(|path| (path, Guarded::GitSetting)));
        }
        linked.retain(|(path, _)| !self.known.contains_key(path));
        linked
    }
}

/// Looks only where a command can write.
pub(super) struct Search<'a> {
    pub can_write: &'a dyn Fn(&Path) -> bool,
    /// The folders that could not be listed.
    pub unlistable: Vec<PathBuf>,
}

impl Search<'_> {
    /// `landmarks` are the paths whose last name is `.git`, `HEAD` or that of an agent's folder.
    pub fn places(&mut self, landmarks: &[PathBuf]) -> Places {
        let mut places = Places::default();
        for path in landmarks.iter().filter(|path| (self.can_write)(path)) {
            let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { continue };
            if name.eq_ignore_ascii_case("HEAD") {
                places.add_if_git_dir(folder);
            } else if is_dot_git(name) && path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                self.entries(path);
                places.add_repository(path, folder);
                self.add_inner_git_dirs(path, &mut places);
            } else if is_dot_git(name) {
                places.add_repository(path, folder);
                places.known.insert(path.clone(), Guarded::GitPointer);
            } else if !folder.iter().any(|part| part == "node_modules") {
                // Packages ship their authors' folders for agents, which no agent loads from there.
                let is_text = name.eq_ignore_ascii_case(".agents");
                places
                    .known
                    .insert(path.clone(), if is_text { Guarded::Skill } else { Guarded::AgentSetting });
            }
        }
        places
    }

    /// Those of submodules and worktrees, whose names may have slashes.
    fn add_inner_git_dirs(&mut self, git_dir: &Path, places: &mut Places) {
        let inner = |git_dir: &Path| ["modules", "worktrees"].map(|name| git_dir.join(name));
        let mut pending = Vec::from(inner(git_dir));
        while let Some(folder) = pending.pop() {
            if !folder.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                continue;
            }
            let entries = self.entries(&folder);
            if places.add_if_git_dir(&folder) {
                pending.extend(inner(&folder));
            } else {
                pending.extend(entries.into_iter().flatten().map(|entry| entry.path()));
            }
        }
    }

    /// Everything but folders at or below `places`. Links are not followed.
    pub fn files(&mut self, places: &BTreeMap<PathBuf, Guarded>) -> BTreeMap<PathBuf, Guarded> {
        let mut files = BTreeMap::new();
        let mut pending: Vec<(PathBuf, Guarded)> =
            places.iter().map(|(path, kind)| (path.clone(), *kind)).collect();
        while let Some((path, kind)) = pending.pop() {
            let Some(metadata) = (self.can_write)(&path).then(|| path.symlink_metadata().ok()).flatten()
            else {
                continue;
            };
            if !metadata.is_dir() {
                // A repository inside an agent's folder is still a repository.
                let stricter = files.get(&path).copied().filter(|known| *known != Guarded::Skill);
                files.insert(path, stricter.unwrap_or(kind));
            } else if !matches!(kind, Guarded::GitSetting | Guarded::GitPointer)
                && !path.ends_with(".codex/worktrees")
            {
                let holds_skills = kind == Guarded::AgentSetting && places.contains_key(&path);
                for entry in self.entries(&path).into_iter().flatten() {
                    let name = entry.file_name();
                    let kind = if holds_skills && name == "skills" { Guarded::Skill } else { kind };
                    if !is_inert(&entry) && !is_dot_git(&name) {
                        pending.push((entry.path(), kind));
                    }
                }
            }
        }
        files
    }

    fn entries(&mut self, folder: &Path) -> Option<impl Iterator<Item = DirEntry> + use<>> {
        // Through the dot, a folder that can be listed and not entered fails too.
        let listed = fs::symlink_metadata(folder.join(".")).and_then(|_| fs::read_dir(folder));
        if listed.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
            self.unlistable.push(folder.to_owned());
        }
        Some(listed.ok()?.flatten())
    }
}

fn is_inert(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().ends_with(INERT_SUFFIX.as_bytes())
        && entry.file_type().is_ok_and(|kind| kind.is_file())
}
