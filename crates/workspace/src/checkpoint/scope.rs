use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use threadkeep_sandbox::{Denied, Mode, Policy, PolicySpec};

/// Where a thread's checkpoints look: what its sandbox could write in `workspace-write` mode.
///
/// That holds in every mode. With full access, credential stores and `.git` still stay out, and a
/// directory that is `/` or the home is no workspace. A read-only thread can write once it is approved.
#[derive(Clone, Debug)]
pub struct Scope {
    pub(super) policy: Policy,
    pub(super) global_ignores: Option<PathBuf>,
    /// Equal for scopes that allow the same paths.
    pub(super) fingerprint: u64,
}

impl Scope {
    /// `spec` is what the thread's sandbox policy is made from.
    pub fn new(spec: PolicySpec) -> Self {
        let policy = Policy::new(PolicySpec { mode: Mode::WorkspaceWrite, ..spec });
        let mut hasher = DefaultHasher::new();
        format!("{policy:?}").hash(&mut hasher);
        Self {
            policy,
            global_ignores: ignore::gitignore::gitconfig_excludes_path(),
            fingerprint: hasher.finish(),
        }
    }

    /// A path outside the roots is allowed, since only a patch that was let through brings one here.
    pub(super) fn allows(&self, path: &Path) -> bool {
        self.policy.check_read(path).is_ok()
            && matches!(self.policy.check_write(path), Ok(()) | Err(Denied::Outside(_)))
    }
}
