//! What a command or a file tool may read and write.
//!
//! A policy is a list of rules on real paths, of which the deepest one that covers a path decides.

mod credentials;
mod grant;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::grant::Grant;
use crate::files::{open_regular, real, real_child, with_link_targets, within};
use crate::git;
use crate::git::grant::GitGrant;
use crate::toolchains::settings::{MixedFile, mixed_files};

/// Folders that configure git or an agent, and so are read-only wherever they are.
pub const PROTECTED_NAMES: [&str; 4] = [".git", ".agents", ".codex", ".threadkeep"];

/// Folders of the agent's home that the model is told to read.
const AGENT_READABLE: [&str; 2] = ["skills", "outputs"];

/// Where a policy lets commands write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    ReadOnly,
    #[default]
    WorkspaceWrite,
    FullAccess,
}

/// What a [`Policy`] is made from. Paths are absolute, and need neither exist nor be resolved.
#[derive(Clone, Debug, Default)]
pub struct PolicySpec {
    pub mode: Mode,
    pub cwd: PathBuf,
    /// Writable besides `cwd`. In a git directory, only as far as git needs.
    pub writable_roots: Vec<PathBuf>,
    pub network: bool,
    pub temp_dirs: Vec<PathBuf>,
    pub user_home: Option<PathBuf>,
    pub agent_home: PathBuf,
    pub codex_home: Option<PathBuf>,
    /// npm's settings, if a variable has moved them from the home.
    pub npm_settings: Option<PathBuf>,
    /// Folders of the home, such as `.gradle`, each with the place to which a variable has moved it.
    pub moved_folders: Vec<(&'static str, PathBuf)>,
    /// Unreadable besides the built-in credential stores.
    pub hide: Vec<PathBuf>,
    /// Readable though they are, or lie in, a credential store.
    pub reveal: Vec<PathBuf>,
    /// Read-only though they lie in a writable folder.
    pub protect: Vec<PathBuf>,
}

/// What a command could plant in a place that links or settings lead to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Planted {
    GitHook,
    GitSetting,
    Skill,
}

/// Why a path may not be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("the sandbox is read-only, so {} cannot be written", .0.display())]
    ReadOnly(PathBuf),
    #[error("{} is outside the folders that the sandbox may write", .0.display())]
    Outside(PathBuf),
    #[error("{} belongs to git or to the agent's configuration, which the sandbox keeps read-only", .0.display())]
    Protected(PathBuf),
    #[error("{} may hold credentials or the agent's own data, so the sandbox hides it", .0.display())]
    Hidden(PathBuf),
    #[error("{} holds the whole home, so name the folder in it that is needed", .0.display())]
    TooWide(PathBuf),
}

impl From<Denied> for io::Error {
    fn from(denied: Denied) -> Self {
        io::Error::new(io::ErrorKind::PermissionDenied, denied)
    }
}

/// Ordered so that of two rules on one path the greater wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
    Protected,
    Hidden,
}

#[derive(Clone, Debug)]
struct Rule {
    path: PathBuf,
    access: Access,
}

/// A rule on a path that exists, which differs from the one around it.
#[derive(Debug)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct LiveRule<'a> {
    pub path: &'a Path,
    pub access: Access,
    pub around: Access,
    pub is_dir: bool,
}

/// What commands may read and write, worked out from a [`PolicySpec`].
#[derive(Clone, Debug)]
pub struct Policy(Arc<Resolved>);

#[derive(Clone, Debug)]
struct Resolved {
    spec: PolicySpec,
    /// The real paths that a [`Grant`] made writable.
    granted: Vec<PathBuf>,
    host_ports: Vec<u16>,
    git: GitGrant,
    /// Hidden files that a command is shown without their secrets.
    mixed_files: Vec<(PathBuf, &'static MixedFile)>,
    /// Those of them that the broker shows, each with its copy.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    copies: Vec<(PathBuf, PathBuf)>,
    mode: Mode,
    network: bool,
    cwd: PathBuf,
    /// The workspace's roots, then the temporary folders.
    roots: Vec<PathBuf>,
    workspace_roots: usize,
    /// Sorted, so a folder comes before what it holds.
    rules: Vec<Rule>,
    agent_home: PathBuf,
    linked_places: Vec<(PathBuf, Planted)>,
}

impl Policy {
    pub fn new(spec: PolicySpec) -> Self {
        Self(Arc::new(Self::resolve(spec, Vec::new())))
    }

    fn resolve(spec: PolicySpec, granted: Vec<PathBuf>) -> Resolved {
        let cwd = real(&spec.cwd);
        let user_home = spec.user_home.as_deref().map(real);
        let agent_home = real(&spec.agent_home);
        let codex_home = spec.codex_home.as_deref().map(real);

        let mut hidden: Vec<PathBuf> = spec.hide.iter().map(|path| real(path)).collect();
        let mut mixed_files = mixed_files(user_home.as_deref(), &spec);
        // What the user hides is hidden whole.
        mixed_files.retain(|(path, _)| !hidden.iter().chain([&agent_home]).any(|dir| within(path, dir)));
        hidden.extend(mixed_files.iter().map(|(path, _)| path.clone()));
        hidden.extend(credentials::stores(user_home.as_deref(), codex_home.as_deref(), &agent_home));
        let mut revealed: Vec<PathBuf> = spec.reveal.iter().map(|path| real(path)).collect();
        revealed.retain(|path| !path.starts_with(&agent_home));
        hidden.retain(|path| !revealed.iter().any(|shown| path.starts_with(shown)));
        hidden.push(agent_home.clone());
        mixed_files.retain(|(path, _)| !revealed.iter().any(|shown| within(path, shown)));
        revealed.retain(|path| hidden.iter().any(|store| within(path, store)));

        let mut protected: Vec<PathBuf> =
            AGENT_READABLE.iter().map(|name| real_child(&agent_home, name)).collect();
        protected.extend(codex_home.clone());
        // Files of rules are often links into a repository of dotfiles, where a command could allow itself anything.
        for home in codex_home.iter().chain([&agent_home]) {
            let rules = with_link_targets(real_child(home, "rules")).into_iter();
            protected.extend(rules.filter(|path| !hidden.iter().any(|store| within(path, store))));
        }

        let mut roots = Vec::new();
        let mut add_root = |root: PathBuf| {
            let is_agents = codex_home
                .as_ref()
                .is_some_and(|home| root.starts_with(home) && !root.starts_with(home.join("worktrees")));
            let is_hidden = hidden.iter().any(|store| within(&root, store));
            if !(is_agents || is_hidden || has_protected_name(&root) || roots.contains(&root)) {
                roots.push(root);
            }
            roots.len()
        };
        let mut named = granted.clone();
        let mut workspace_roots = 0;
        if spec.mode != Mode::ReadOnly {
            // The user may name such a folder as a root, but does not mean that by starting there.
            if spec.mode == Mode::FullAccess || !is_broad(&cwd, user_home.as_deref()) {
                workspace_roots = add_root(cwd.clone());
            }
            named.splice(..0, spec.writable_roots.iter().map(|root| real(root)));
        }
        // A git directory need not be called `.git`.
        let own_git_dirs = if named.is_empty() { Vec::new() } else { configuration(&cwd).0 };
        for root in named.iter().filter(|root| !own_git_dirs.iter().any(|dir| within(root, dir))) {
            workspace_roots = add_root(root.clone());
        }
        if spec.mode != Mode::ReadOnly {
            for dir in spec.temp_dirs.iter().filter_map(|dir| dir.canonicalize().ok()) {
                if dir.parent().is_some() && Some(&dir) != user_home.as_ref() {
                    add_root(dir);
                }
            }
        }
        named.retain(|path| !hidden.iter().any(|store| within(path, store)));
        let git = GitGrant::new(&named, &own_git_dirs);

        let workspace = &roots[..workspace_roots];
        let is_inside_a_root = !workspace.contains(&cwd) && workspace.iter().any(|root| within(&cwd, root));
        let mut linked_places = Vec::new();
        for root in workspace.iter().chain(is_inside_a_root.then_some(&cwd)) {
            let (git_dirs, places) = configuration(root);
            // Git must be able to check skills out. They are only text, and the guard reports a change.
            let opens_skills = git_dirs.iter().any(|dir| git.allows(dir));
            let names = PROTECTED_NAMES.iter().filter(|name| !(opens_skills && **name == ".agents"));
            let closed = places.iter().filter(|place| !(opens_skills && place.1 == Planted::Skill));
            let paths = names.map(|name| real_child(root, name)).chain(git_dirs);
            let paths = paths.chain(closed.map(|place| place.0.clone()));
            // These follow the repository's links, which must not uncover part of a hidden folder.
            protected.extend(paths.filter(|path| !hidden.iter().any(|store| within(path, store))));
            linked_places.extend(places);
        }
        let is_writable = |path: &PathBuf| {
            roots.iter().any(|root| within(path, root)) && !hidden.iter().any(|store| within(path, store))
        };
        protected.extend(spec.protect.iter().map(|path| real(path)).filter(is_writable));
        // A home inside a temporary folder is still a home.
        let read =
            user_home.filter(|home| !roots[..workspace_roots].iter().any(|root| home.starts_with(root)));
        revealed.extend(read);

        let mut rules: Vec<Rule> = [
            (Access::Hidden, hidden),
            (Access::Protected, protected),
            (Access::Write, roots.clone()),
            (Access::Read, revealed),
        ]
        .into_iter()
        .flat_map(|(access, paths)| paths.into_iter().map(move |path| Rule { path, access }))
        .filter(|rule| rule.path.is_absolute())
        .collect();
        rules.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()).then(b.access.cmp(&a.access)));
        rules.dedup_by(|a, b| a.path == b.path);

        let network = spec.network || spec.mode == Mode::FullAccess;
        let is_widened = spec.mode == Mode::ReadOnly && workspace_roots > 0;
        Resolved {
            mode: if is_widened { Mode::WorkspaceWrite } else { spec.mode },
            spec,
            granted,
            host_ports: Vec::new(),
            git,
            mixed_files,
            copies: Vec::new(),
            network,
            cwd,
            roots,
            workspace_roots,
            rules,
            agent_home,
            linked_places,
        }
    }

    pub fn mode(&self) -> Mode {
        self.0.mode
    }

    pub fn network(&self) -> bool {
        self.0.network
    }

    pub fn cwd(&self) -> &Path {
        &self.0.cwd
    }

    /// The top of the working tree around [`Self::cwd`], unless that is the root or holds the user's home.
    pub fn repository(&self) -> Option<&Path> {
        let user_home = self.0.spec.user_home.as_deref().map(real);
        git::repository_around(self.cwd()).filter(|top| !is_broad(top, user_home.as_deref()))
    }

    /// The real paths of the folders that may be written. With full access, others may be too.
    pub fn writable_roots(&self) -> &[PathBuf] {
        &self.0.roots
    }

    /// The writable roots without the temporary folders.
    pub fn workspace_roots(&self) -> &[PathBuf] {
        &self.0.roots[..self.0.workspace_roots]
    }

    /// Judges a resolved absolute path, without I/O.
    pub fn check_read(&self, path: &Path) -> Result<(), Denied> {
        // A file tool runs in the daemon, whose environment and memory are under /proc.
        let hidden = self.access(&tidy(path)) == Access::Hidden || path.starts_with("/proc");
        if hidden && self.mode() != Mode::FullAccess { Err(Denied::Hidden(path.into())) } else { Ok(()) }
    }

    /// Judges a resolved absolute path, without I/O.
    pub fn check_write(&self, path: &Path) -> Result<(), Denied> {
        let denied = match (self.mode(), self.access(&tidy(path))) {
            (Mode::FullAccess, _) => return Ok(()),
            (Mode::ReadOnly, _) => Denied::ReadOnly,
            (_, Access::Hidden) => Denied::Hidden,
            (_, Access::Protected) => Denied::Protected,
            _ if has_protected_name(path) => Denied::Protected,
            (_, Access::Read) => Denied::Outside,
            (_, Access::Write) => return Ok(()),
        };
        Err(denied(path.into()))
    }

    /// Opens a regular file if its real path may be read. A relative path starts at [`Self::cwd`].
    pub fn open_read(&self, path: &Path) -> io::Result<File> {
        let path = self.cwd().join(path).canonicalize()?;
        self.check_read(&path)?;
        open_regular(&path)
    }

    pub fn agent_home(&self) -> &Path {
        &self.0.agent_home
    }

    /// The hooks, git settings and skills of the workspace's roots, by their real paths.
    pub fn linked_places(&self) -> &[(PathBuf, Planted)] {
        &self.0.linked_places
    }

    /// The real paths that a confined command cannot read.
    pub fn hidden_paths(&self) -> impl Iterator<Item = &Path> {
        self.0.rules.iter().filter(|rule| rule.access == Access::Hidden).map(|rule| rule.path.as_path())
    }

    /// Whether a command that starts now can write below each path, outermost first. It can write more
    /// than [`Self::check_write`] allows, since the kernel protects only paths that exist.
    pub fn enforced_rules(&self) -> Vec<(PathBuf, bool)> {
        // Most rules hide a file where nothing can write, and looking for each would slow every command.
        let writable: Vec<_> = self.0.rules.iter().filter(|rule| rule.access == Access::Write).collect();
        let rules =
            self.0.rules.iter().filter(|rule| writable.iter().any(|root| within(&rule.path, &root.path)));
        let live = live_among(rules).into_iter().map(|rule| (rule.path, rule.access == Access::Write));
        let missing = self.missing_roots().into_iter().map(|path| (path, true));
        live.chain(missing).map(|(path, writable)| (path.to_owned(), writable)).collect()
    }

    /// What the kernel has to enforce at this moment, outermost first.
    pub(crate) fn live_rules(&self) -> Vec<LiveRule<'_>> {
        live_among(self.0.rules.iter())
    }

    pub(crate) fn access(&self, path: &Path) -> Access {
        self.0.rules.iter().rfind(|rule| within(path, &rule.path)).map_or(Access::Read, |rule| rule.access)
    }
}

/// The rules whose paths exist, and that differ from what is around them.
fn live_among<'a>(rules: impl Iterator<Item = &'a Rule>) -> Vec<LiveRule<'a>> {
    let mut live: Vec<LiveRule> = Vec::new();
    for Rule { path, access } in rules {
        let around = live.iter().rfind(|rule| within(path, rule.path)).map_or(Access::Read, |it| it.access);
        let changes_nothing = match access {
            Access::Read | Access::Protected => matches!(around, Access::Read | Access::Protected),
            Access::Hidden => around == Access::Hidden,
            Access::Write => false,
        };
        if !changes_nothing
            && let Ok(metadata) = fs::symlink_metadata(path)
            && !metadata.is_symlink()
        {
            live.push(LiveRule { path, access: *access, around, is_dir: metadata.is_dir() });
        }
    }
    live
}

/// Whether a folder is the root or holds the user's home.
fn is_broad(dir: &Path, user_home: Option<&Path>) -> bool {
    dir.parent().is_none() || user_home.is_some_and(|home| home.starts_with(dir))
}

/// Without doubled or final slashes, which rules do not have.
fn tidy(path: &Path) -> PathBuf {
    path.components().collect()
}

fn has_protected_name(path: &Path) -> bool {
    let next = path.iter().skip(1).map(Some).chain([None]);
    path.iter().zip(next).any(|(name, next)| {
        // Codex's desktop app keeps ordinary checkouts in its home.
        let is_checkout = name == ".codex" && next == Some(OsStr::new("worktrees"));
        !is_checkout && PROTECTED_NAMES.iter().any(|protected| name.eq_ignore_ascii_case(protected))
    })
}

/// The real git directories of the repository that holds `root`, and what else decides which programs
/// git and the agent run there, wherever links and settings put it.
fn configuration(root: &Path) -> (Vec<PathBuf>, Vec<(PathBuf, Planted)>) {
    let (mut git_dirs, mut places) = (Vec::new(), Vec::new());
    if let Some(top) = git::repository_around(root) {
        git_dirs = git::directories(&top.join(".git"));
        for sources in git_dirs.iter().map(|dir| git::sources(dir, top)) {
            places.extend(sources.hooks.into_iter().map(|path| (path, Planted::GitHook)));
            places.extend(sources.configs.into_iter().map(|path| (path, Planted::GitSetting)));
        }
    }
    let skills = with_link_targets(real_child(root, ".agents/skills"));
    places.extend(skills.into_iter().map(|path| (path, Planted::Skill)));
    // Somebody who starts in a skill's own folder means to work on it.
    places.retain(|(path, _)| !root.starts_with(path));
    (git_dirs, places)
}
