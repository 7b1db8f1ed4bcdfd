//! A policy as Landlock rules.
//!
//! Landlock only grants, and a grant on a folder covers all below it. Where mounts hide and protect,
//! it adds what they cannot: sockets and named pipes. Alone, it hides a path by granting
//! everything beside it, and leaves to the broker all writes in a folder that holds something to protect.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use landlock::{
    ABI, AccessFs, AccessNet, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope,
};

use super::probe::{self, Support};
use super::{DEVICES, open_path};
use crate::files::within;
use crate::policy::Access;
use crate::{Level, Mode, Policy};

pub fn build<'a>(
    policy: &Policy,
    support: &Support,
    also_writable: impl Iterator<Item = BorrowedFd<'a>>,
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
    if !has_mounts && !policy.network() && support.abi >= probe::ABI_TCP {
        // Granted nowhere, as the broker makes the connections.
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?;
    }
    let mut grants = Grants(ruleset.create()?);

    if has_mounts {
        for root in policy.writable_roots().iter().map(AsRef::as_ref).chain([Path::new("/dev")]) {
            grants.allow(root, write)?;
        }
    } else {
        // Disks and the user's other terminals are under /dev.
        let mut rules = vec![(Path::new("/"), Access::Read), (Path::new("/dev"), Access::Hidden)];
        rules.extend(DEVICES.map(|device| (Path::new(OsStr::from_bytes(device.to_bytes())), Access::Write)));
        if policy.mode() == Mode::WorkspaceWrite {
            rules.push((Path::new("/dev/shm"), Access::Write));
        }
        rules.extend(policy.live_rules().iter().map(|rule| (rule.path, rule.access)));
        let hidden: Vec<&Path> =
            rules.iter().filter(|rule| rule.1 == Access::Hidden).map(|rule| rule.0).collect();
        for &(path, access) in rules.iter().filter(|rule| rule.1 != Access::Hidden) {
            // Even below a grant, as a folder that cannot be listed passes none on.
            grants.allow_around(path, read, &hidden)?;
            if access == Access::Write {
                let is_brokered = rules.iter().any(|rule| rule.1 != Access::Write && within(rule.0, path));
                // A socket must be bound by its own process, and one that is made in `.git` runs nothing.
                grants.allow(path, if is_brokered { AccessFs::MakeSock.into() } else { write })?;
            }
        }
    }
    for fd in also_writable {
        grants.add(fd, read | write)?;
    }
    Ok(grants.0.into())
}

struct Grants(RulesetCreated);

impl Grants {
    /// Grants `rights` to all of `path` except what lies in `hidden`.
    fn allow_around(
        &mut self,
        path: &Path,
        rights: BitFlags<AccessFs>,
        hidden: &[&Path],
    ) -> Result<(), RulesetError> {
        let inside: Vec<&Path> = hidden.iter().copied().filter(|it| within(it, path)).collect();
        if inside.contains(&path) {
            return Ok(());
        }
        if inside.is_empty() {
            return self.allow(path, rights);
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
        children.iter().try_for_each(|child| self.allow_around(child, rights, &inside))
    }

    /// What cannot be opened gets no grant. Neither does a link, whose target is judged where it is.
    fn allow(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> Result<(), RulesetError> {
        open_path(path).map_or(Ok(()), |fd| self.add(fd.as_fd(), rights))
    }

    fn add(&mut self, fd: BorrowedFd, rights: BitFlags<AccessFs>) -> Result<(), RulesetError> {
        (&mut self.0).add_rule(PathBeneath::new(fd, rights)).map(drop)
    }
}
