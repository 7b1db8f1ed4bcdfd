//! A policy as Landlock rules.
//!
//! Landlock only grants, and a grant on a folder covers all below it. Where mounts hide and protect,
//! it adds what they cannot: sockets and named pipes. Alone, it keeps a path from a command by
//! granting everything beside it.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use landlock::{
    ABI, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetError, Scope,
};

use super::probe::{self, Support};
use super::{DEVICES, open_path};
use crate::files::within;
use crate::policy::Access;
use crate::{Level, Mode, Policy};

pub fn build(
    policy: &Policy,
    support: &Support,
    terminal: Option<BorrowedFd>,
) -> Result<Option<OwnedFd>, RulesetError> {
    let has_mounts = support.level == Level::Namespaces;
    // The first version forbids every move between folders, which breaks compilers.
    if has_mounts && support.abi < probe::ABI_REFER {
        return Ok(None);
    }
    let write = AccessFs::from_write(ABI::from(support.abi.min(probe::ABI_TRUNCATE)));
    let read = if has_mounts { BitFlags::EMPTY } else { AccessFs::ReadFile.into() };
    let mut ruleset = Ruleset::default().handle_access(read | write)?;
    if support.abi >= probe::ABI_UNIX_SOCKETS {
        // Granted nowhere, so a command reaches only the sockets that it made.
        ruleset = ruleset.handle_access(AccessFs::ResolveUnix)?;
    }
    if support.abi >= probe::ABI_SCOPES {
        ruleset = ruleset.scope(Scope::Signal)?;
        if !has_mounts || policy.network() {
            ruleset = ruleset.scope(Scope::AbstractUnixSocket)?;
        }
    }
    let mut grants = Grants { ruleset: ruleset.create()?, read, write };

    if has_mounts {
        for root in policy.writable_roots().iter().map(AsRef::as_ref).chain([Path::new("/dev")]) {
            grants.allow(root, Access::Write)?;
        }
    } else {
        // Disks and the user's other terminals are under /dev.
        let mut rules = vec![(Path::new("/"), Access::Read), (Path::new("/dev"), Access::Hidden)];
        rules.extend(DEVICES.map(|device| (Path::new(OsStr::from_bytes(device.to_bytes())), Access::Write)));
        if policy.mode() == Mode::WorkspaceWrite {
            rules.push((Path::new("/dev/shm"), Access::Write));
        }
        rules.extend(policy.landlock_rules().iter().map(|rule| (rule.path, rule.access)));
        for &(path, access) in &rules {
            let rights = grants.rights(access);
            let stricter = rules.iter().filter(|(_, other)| !grants.rights(*other).contains(rights));
            let stricter: Vec<&Path> = stricter.map(|rule| rule.0).collect();
            grants.allow_around(path, access, &stricter)?;
        }
    }
    if let Some(terminal) = terminal {
        grants.add(terminal, Access::Write)?;
    }
    Ok(grants.ruleset.into())
}

struct Grants {
    ruleset: RulesetCreated,
    read: BitFlags<AccessFs>,
    write: BitFlags<AccessFs>,
}

impl Grants {
    fn rights(&self, access: Access) -> BitFlags<AccessFs> {
        match access {
            Access::Hidden => BitFlags::EMPTY,
            Access::Read | Access::Protected => self.read,
            Access::Write => self.read | self.write,
        }
    }

    /// Grants `access` to all of `path` except what lies in `stricter`.
    fn allow_around(&mut self, path: &Path, access: Access, stricter: &[&Path]) -> Result<(), RulesetError> {
        let inside: Vec<&Path> = stricter.iter().copied().filter(|it| within(it, path)).collect();
        if access == Access::Hidden || inside.contains(&path) {
            return Ok(());
        }
        if inside.is_empty() {
            return self.allow(path, access);
        }
        // A folder that cannot be listed still leads to the paths that we know in it.
        let mut children: Vec<_> =
            fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path()).collect();
        if children.is_empty() {
            children.extend(
                inside
                    .iter()
                    .filter_map(|it| it.ancestors().find(|it| it.parent() == Some(path)))
                    .map(Into::into),
            );
        }
        children.iter().try_for_each(|child| self.allow_around(child, access, &inside))
    }

    /// What cannot be opened gets no grant. Neither does a link, whose target is judged where it is.
    fn allow(&mut self, path: &Path, access: Access) -> Result<(), RulesetError> {
        open_path(path).map_or(Ok(()), |fd| self.add(fd.as_fd(), access))
    }

    fn add(&mut self, fd: BorrowedFd, access: Access) -> Result<(), RulesetError> {
        let rule = PathBeneath::new(fd, self.rights(access));
        (&mut self.ruleset).add_rule(rule).map(drop)
    }
}
