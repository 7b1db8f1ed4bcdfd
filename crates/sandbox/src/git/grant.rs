//! The grant that lets git work in a repository, and keeps from it whatever names a program to run.

use std::fs;
use std::path::{Path, PathBuf};

use super::{CONFIG_FILES, MAX_FILE_BYTES, config, directories, sources};
use crate::files::{read_small, within, within_any_case};

/// What names programs, other git directories or remotes, besides the settings. The directories that
/// exist in `modules` and `worktrees` get rules of their own, so only new ones are refused.
const GUARDED: [&str; 8] =
    ["branches", "commondir", "gitdir", "hooks", "modules", "remotes", "worktrees", CHECKED];
/// Where settings that have been checked wait to take the old ones' place.
const CHECKED: &str = "config.checked";
/// Folders that are searched for submodules and worktrees. Those past it stay read-only.
const MAX_FOLDERS: usize = 4096;

/// Where git may write. It is empty unless a `.git` was granted.
#[derive(Clone, Debug, Default)]
pub(crate) struct GitGrant {
    /// Whether the files below each path may be written, outermost first.
    rules: Vec<(PathBuf, bool)>,
    /// The `.git` files that led to those directories.
    pointers: Vec<PathBuf>,
}

impl GitGrant {
    /// The grant for the real paths in `named`. `known` are git directories that may have other names.
    pub fn new(named: &[PathBuf], known: &[PathBuf]) -> Self {
        let mut grant = Self::default();
        for path in named {
            let dot_git = nearest_dot_git(path);
            let dir = match dot_git {
                Some(pointer) if pointer.is_file() => pointed_to(pointer),
                Some(dir) => Some(dir.to_owned()),
                None => known.iter().filter(|dir| within(path, dir)).min().cloned(),
            };
            let Some(dir) = dir.filter(|dir| dir.is_dir()) else { continue };
            let rules = rules_for(&dir);
            if path.is_file() && dot_git == Some(path) {
                grant.pointers.push(path.clone());
            } else if !allows(&rules, path) {
                continue;
            }
            grant.rules.extend(rules);
        }
        // Of two rules on one path, the one that refuses comes last.
        grant.rules.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        grant.rules.dedup();
        grant
    }

    pub fn rules(&self) -> impl Iterator<Item = (&Path, bool)> {
        self.rules.iter().map(|rule| (rule.0.as_path(), rule.1))
    }

    pub fn directories(&self) -> impl Iterator<Item = &Path> {
        self.rules().filter(|rule| rule.1).map(|rule| rule.0)
    }

    /// Whether naming `path` got git what it needs.
    pub fn covers(&self, path: &Path) -> bool {
        self.allows(path) || self.pointers.iter().any(|pointer| pointer == path)
    }

    pub fn allows(&self, path: &Path) -> bool {
        allows(&self.rules, path)
    }
}

/// Git writes its settings to a lock file and renames that. It must, to track, rename or delete a branch.
#[cfg(target_os = "linux")]
impl GitGrant {
    pub fn is_settings_update(&self, from: &Path, to: &Path) -> bool {
        from == to.with_added_extension("lock")
            && CONFIG_FILES.iter().any(|name| to.ends_with(name))
            && self.directories().any(|dir| to.parent() == Some(dir))
    }

    /// Does that rename if the change is one that git's ordinary work makes. What takes the place of the old file is a copy,
    /// which the command cannot have open.
    pub fn update_settings(&self, lock: &Path, settings: &Path) -> rustix::io::Result<()> {
        use rustix::fs::{AtFlags, Mode, OFlags};
        use rustix::io::Errno;

        let new = read_small(lock, MAX_FILE_BYTES).ok_or(Errno::ACCESS)?;
        let old = read_small(settings, MAX_FILE_BYTES).ok_or(Errno::ACCESS)?;
        if !config::parse(&old).zip(config::parse(&new)).is_some_and(|(old, new)| is_safe_change(&old, &new))
        {
            return Err(Errno::ACCESS);
        }
        let (dir, name) = crate::files::open_parent(settings)?;
        let mode = Mode::from_raw_mode(rustix::fs::statat(&dir, name, AtFlags::empty())?.st_mode);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let copy = rustix::fs::openat(&dir, CHECKED, flags, mode)?;
        rustix::fs::fchmod(&copy, mode)?;
        if rustix::io::write(&copy, &new)? != new.len() {
            return Err(Errno::NOSPC);
        }
        rustix::fs::renameat(&dir, CHECKED, &dir, name)?;
        rustix::fs::unlinkat(&dir, lock.file_name().unwrap_or_default(), AtFlags::empty())
    }
}

/// A later push runs outside the sandbox. So it must not be made forced, nor be sent to another address,
/// least of all to a folder whose hooks a command has written.
#[cfg(target_os = "linux")]
fn is_safe_change(old: &[config::Setting], new: &[config::Setting]) -> bool {
    let is_fixed = |setting: &&config::Setting| match setting.section_and_key() {
        (b"push", _) | (b"remote" | b"submodule", b"mirror" | b"push" | b"pushurl" | b"url") => true,
        _ => !setting.is_harmless(),
    };
    // Git takes a name that no remote has for an address.
    let names_an_address = |setting: &config::Setting| {
        let name = setting.value.as_deref().unwrap_or_default();
        let is_known = name == b"." || old.iter().any(|it| it.name == [b"remote.", name, b".url"].concat());
        matches!(setting.section_and_key(), (b"branch", b"remote" | b"pushremote")) && !is_known
    };
    old.iter().filter(is_fixed).eq(new.iter().filter(is_fixed))
        && new.iter().all(|setting| old.contains(setting) || !names_an_address(setting))
}

fn allows(rules: &[(PathBuf, bool)], path: &Path) -> bool {
    let applies = |(rule, writable): &&(PathBuf, bool)| {
        if *writable { within(path, rule) } else { within_any_case(path, rule) }
    };
    rules.iter().rfind(applies).is_some_and(|rule| rule.1)
}

fn nearest_dot_git(path: &Path) -> Option<&Path> {
    path.ancestors().find(|path| path.ends_with(".git"))
}

/// The directory that holds the objects and refs of a worktree or a submodule. A command can write
/// a `.git` file, so the directory must point back to it.
fn pointed_to(pointer: &Path) -> Option<PathBuf> {
    let dirs = directories(pointer);
    let (own, shared) = (dirs.first()?, dirs.last()?);
    let leads_to = |text: &[u8], target: &Path| {
        let path = str::from_utf8(text).ok().and_then(|text| own.join(text.trim_end()).canonicalize().ok());
        path.as_deref() == Some(target)
    };
    let points_back = if own == shared {
        let settings = config::parse(&read_small(&own.join("config"), MAX_FILE_BYTES)?)?;
        let worktree = settings.into_iter().rfind(|setting| setting.name == b"core.worktree")?;
        leads_to(&worktree.value?, pointer.parent()?)
    } else {
        within(own, shared) && leads_to(&read_small(&own.join("gitdir"), MAX_FILE_BYTES)?, pointer)
    };
    points_back.then(|| shared.clone())
}

/// The rules for a git directory and for those of its submodules and worktrees, outermost first.
fn rules_for(outermost: &Path) -> Vec<(PathBuf, bool)> {
    let mut rules = Vec::new();
    let mut pending = vec![outermost.to_owned()];
    for _ in 0..MAX_FOLDERS {
        let Some(dir) = pending.pop() else { break };
        // A submodule's name may have slashes.
        if dir != outermost && !dir.join("HEAD").is_file() {
            let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(folders.map(|entry| entry.path()));
            continue;
        }
        let linked = sources(&dir, outermost.parent().unwrap_or(outermost));
        let linked = linked.hooks.into_iter().chain(linked.configs).filter(|path| within(path, outermost));
        let named = GUARDED.iter().chain(&CONFIG_FILES).map(|name| dir.join(name));
        rules.extend(named.chain(linked).map(|path| (path, false)));
        pending.extend(["modules", "worktrees"].map(|name| dir.join(name)));
        rules.push((dir, true));
    }
    rules.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
    rules
}
