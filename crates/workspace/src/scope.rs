//! Which paths a thread's checkpoints and its guard look at.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use threadkeep_protocol::any_path;
use threadkeep_sandbox::{Mode, Policy, PolicySpec, open_regular, within};

/// The folders that a thread's sandbox could write in `workspace-write` mode, less what it hides.
///
/// That holds in every mode. With full access, credential stores and `.git` still stay out, and a
/// directory that is `/` or the home is no workspace. A read-only thread can write once it is approved.
#[derive(Clone, Debug)]
pub struct Scope {
    policy: Policy,
}

impl Scope {
    /// `spec` is what the thread's sandbox policy is made from. This resolves paths, so it blocks.
    pub fn new(spec: PolicySpec) -> Self {
        Self { policy: Policy::new(PolicySpec { mode: Mode::WorkspaceWrite, ..spec }) }
    }

    /// The scope of a thread whose sandbox has `policy`, which was made from `spec`.
    pub fn of(policy: &Policy, spec: impl FnOnce() -> PolicySpec) -> Self {
        if policy.mode() == Mode::WorkspaceWrite {
            Self { policy: policy.clone() }
        } else {
            Self::new(spec())
        }
    }

    /// The scope of a single command, which is what it may write: nothing, if it is read-only.
    pub fn of_confinement(policy: &Policy) -> Self {
        Self { policy: policy.clone() }
    }

    pub(crate) fn cwd(&self) -> &Path {
        self.policy.cwd()
    }

    pub(crate) fn roots(&self) -> Vec<Root> {
        Root::all_of(&self.policy)
    }

    pub(crate) fn root_at(&self, path: PathBuf) -> Root {
        Root { path, hidden: hidden_paths(&self.policy), is_partial: false }
    }

    /// What lies outside the roots in the repository around the thread's directory. The roots keep their own
    /// owners, since the repository may ignore one, and so that no change is recorded twice.
    pub(crate) fn rest_of_repository(&self) -> Option<Root> {
        let (top, roots) = (self.policy.repository()?, self.policy.workspace_roots());
        if !self.allows(top) || roots.iter().any(|root| within(top, root)) {
            return None;
        }
        let mut hidden = hidden_paths(&self.policy);
        hidden.extend(roots.iter().cloned().map(StoredPath));
        Some(Root { path: top.to_owned(), hidden, is_partial: true })
    }

    /// A path outside the roots is allowed, since only a patch that was let through brings one here.
    pub(crate) fn allows(&self, path: &Path) -> bool {
        self.policy.check_read(path).is_ok() && !path.iter().any(is_dot_git)
    }

    /// The real path of what a user or a patch names, which need not exist. A link stands for itself.
    pub(crate) fn resolve(&self, path: &Path) -> PathBuf {
        real_steps(&self.cwd().join(path)).pop().unwrap_or_default()
    }
}

fn hidden_paths(policy: &Policy) -> Vec<StoredPath> {
    policy.hidden_paths().map(|path| StoredPath(path.to_owned())).collect()
}

pub(crate) fn is_dot_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

/// The real paths from the first missing folder of an absolute path down to the path itself.
pub(crate) fn real_steps(path: &Path) -> Vec<PathBuf> {
    let mut existing = path.ancestors().skip(1).filter_map(|dir| Some((dir.canonicalize().ok()?, dir)));
    let Some((mut resolved, dir)) = existing.next() else { return vec![path.to_owned()] };
    let mut steps = Vec::new();
    for name in path.iter().skip(dir.iter().count()) {
        if name == ".." {
            resolved.pop();
        } else {
            resolved.push(name);
        }
        steps.push(resolved.clone());
    }
    steps
}

/// A path that is stored as text where it is UTF-8, and as bytes otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct StoredPath(#[serde(with = "any_path")] pub PathBuf);

/// A folder that has an owner, with the paths that its owner must not read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Root {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    hidden: Vec<StoredPath>,
    /// Some of those are left out only because they have an owner of their own.
    #[serde(default)]
    pub is_partial: bool,
}

impl Root {
    /// A root in which nothing is hidden. `path` is real.
    pub fn open(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }

    /// The outermost of a policy's workspace roots.
    pub fn all_of(policy: &Policy) -> Vec<Self> {
        let paths = policy.workspace_roots();
        let outermost =
            paths.iter().filter(|path| !paths.iter().any(|outer| outer != *path && within(path, outer)));
        outermost.map(|path| Self { hidden: hidden_paths(policy), ..Self::open(path.clone()) }).collect()
    }

    /// Names the owner. Threads share one unless they hide different parts of the folder.
    pub fn key(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for path in [self.path.as_path()].into_iter().chain(self.hidden_inside()) {
            hasher.update(path.as_os_str().as_bytes()).update(&[0]);
        }
        hasher.finalize().to_hex()[..32].to_owned()
    }

    pub fn hidden_inside(&self) -> impl Iterator<Item = &Path> {
        self.hidden.iter().map(|path| path.0.as_path()).filter(|path| within(path, &self.path))
    }

    /// The real path of a file that git's settings or links lead to, unless it is hidden.
    pub fn readable(&self, path: &Path) -> Option<PathBuf> {
        let real = path.canonicalize().ok()?;
        let is_hidden =
            real.starts_with("/proc") || self.hidden.iter().any(|hidden| within(&real, &hidden.0));
        (!is_hidden).then_some(real)
    }

    /// Up to `limit` bytes of such a file.
    pub fn read(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
        let file = open_regular(&self.readable(path)?).ok()?;
        let mut bytes = Vec::with_capacity(file.metadata().ok()?.len().min(limit) as usize + 1);
        file.take(limit).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }
}
