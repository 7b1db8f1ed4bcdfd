//! A little more than its policy allows, for one command.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Access, Denied, Mode, Policy, Resolved, Rule, has_protected_name, is_broad};
use crate::files::real;
use crate::git::grant::GitGrant;
use crate::toolchains::settings::MixedFile;

/// What one command may do besides what its policy allows. Paths are absolute.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// Uncovers a path at or in a hidden one. A folder that only holds hidden ones uncovers nothing.
    pub read: Vec<PathBuf>,
    /// A git directory among them lets git work there and in `.agents`, and keeps its hooks and settings protected.
    pub write: Vec<PathBuf>,
    pub network: bool,
    /// TCP ports on the machine's own loopback.
    pub host_ports: Vec<u16>,
}

impl Policy {
    /// This policy with `grant` added, or why no consent could add it. It resolves paths.
    pub fn with(&self, grant: &Grant) -> Result<Self, Denied> {
        if self.mode() == Mode::FullAccess {
            return Ok(self.clone());
        }
        let mut spec = self.0.spec.clone();
        spec.network |= grant.network;
        for path in grant.read.iter().map(|path| real(path)) {
            if self.access(&path) == Access::Hidden {
                if path.starts_with(self.agent_home()) {
                    return Err(Denied::Hidden(path));
                }
                spec.reveal.push(path);
            }
        }
        let home = spec.user_home.as_deref().map(real);
        let write: Vec<PathBuf> = grant.write.iter().map(|path| real(path)).collect();
        let mut policy = Self::resolve(spec, self.0.granted.iter().chain(&write).cloned().collect());
        policy.host_ports = self.host_ports().iter().chain(&grant.host_ports).copied().collect();
        policy.host_ports.sort_unstable();
        policy.host_ports.dedup();
        let policy = Self(policy.into());

        for path in write {
            // Where there is no repository yet, `git init` needs no grant.
            let is_for_git = policy.0.git.covers(&path) || path.ends_with(".git") && !path.exists();
            let denied = match self.access(&path) {
                Access::Hidden => Denied::Hidden,
                // The broker would open the daemon's memory as its own.
                _ if path.starts_with("/proc") => Denied::Hidden,
                _ if is_for_git => continue,
                Access::Protected => Denied::Protected,
                _ if has_protected_name(&path) => Denied::Protected,
                _ if is_broad(&path, home.as_deref()) => Denied::TooWide,
                _ if policy.access(&path) != Access::Write => Denied::Protected,
                _ => continue,
            };
            return Err(denied(path));
        }
        Ok(policy)
    }

    /// This policy with these real paths read-only. Add any grant first, since [`Self::with`] drops them.
    pub fn protecting(mut self, paths: &[PathBuf]) -> Self {
        for path in paths {
            if self.access(path) == Access::Write && !self.writable_roots().contains(path) {
                self.add_rule(path, Access::Protected);
            }
        }
        self
    }

    /// The ports on the machine's loopback that a command may connect to.
    pub fn host_ports(&self) -> &[u16] {
        &self.0.host_ports
    }

    /// The git directories in which git may work, though their hooks and settings stay protected.
    pub fn granted_git_dirs(&self) -> impl Iterator<Item = &Path> {
        self.0.git.directories()
    }

    /// Whether it is a read-only policy, or was before a grant.
    pub(crate) fn is_based_on_read_only(&self) -> bool {
        self.0.spec.mode == Mode::ReadOnly
    }

    pub(crate) fn mixed_files(&self) -> &[(PathBuf, &'static MixedFile)] {
        &self.0.mixed_files
    }

    /// The hidden files that the broker shows, each with its copy that has no secrets.
    #[cfg(target_os = "linux")]
    pub(crate) fn copies(&self) -> &[(PathBuf, PathBuf)] {
        &self.0.copies
    }

    pub(crate) fn add_copy(&mut self, file: &Path, copy: &Path) {
        Arc::make_mut(&mut self.0).copies.push((file.into(), copy.into()));
    }

    pub(crate) fn add_temp(&mut self, folder: &Path) {
        self.add_rule(folder, Access::Write).roots.push(folder.into());
    }

    pub(crate) fn add_readable(&mut self, file: &Path) {
        self.add_rule(file, Access::Read);
    }

    /// For a real path that has no rule yet.
    fn add_rule(&mut self, path: &Path, access: Access) -> &mut Resolved {
        let resolved = Arc::make_mut(&mut self.0);
        let place = resolved.rules.partition_point(|rule| rule.path.as_os_str() < path.as_os_str());
        resolved.rules.insert(place, Rule { path: path.into(), access });
        resolved
    }

    pub(crate) fn git(&self) -> &GitGrant {
        &self.0.git
    }

    /// The granted paths that do not exist yet, and that only the grant lets a command make.
    pub(crate) fn missing_roots(&self) -> Vec<&Path> {
        let is_missing = |path: &&Path| {
            self.access(path) == Access::Write
                && path.parent().is_some_and(|parent| self.access(parent) != Access::Write)
                && path.symlink_metadata().is_err()
        };
        self.0.granted.iter().map(PathBuf::as_path).filter(is_missing).collect()
    }
}
