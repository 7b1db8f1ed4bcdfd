//! From the permissions that a call asks for to those that a question names, and to the command's policy.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use threadkeep_agent::approval::Permissions;
use threadkeep_sandbox::{Grant, Policy, real};

use crate::error::{Error, Result};
use crate::pools;
use crate::settings::TurnConfig;
use crate::work::TurnContext;

/// The real paths of what `asked` adds to the sandbox. It fails if no yes could give that.
pub(super) fn resolve(asked: &Permissions, cwd: &Path, turn_config: &TurnConfig) -> Result<Permissions> {
    let policy = turn_config.policy();
    let resolve_all = |paths: &[PathBuf]| -> Result<BTreeSet<PathBuf>> {
        paths.iter().map(|path| real_path(path, cwd, turn_config.config.user_home.as_deref())).collect()
    };
    let mut read = resolve_all(&asked.read)?;
    // Only the file tools are kept from /proc.
    read.retain(|path| policy.check_read(path).is_err() && !path.starts_with("/proc"));
    let mut write = resolve_all(&asked.write)?;
    write.retain(|path| policy.check_write(path).is_err());
    let has_network = asked.network || policy.network();
    let mut permissions = Permissions {
        read: read.into_iter().collect(),
        write: write.into_iter().collect(),
        git: Vec::new(),
        network: asked.network && !policy.network(),
        ports: if has_network {
            Vec::new()
        } else {
            BTreeSet::from_iter(asked.ports.clone()).into_iter().collect()
        },
    };
    widen(policy, &permissions)?;

    // Naming any part of a git directory grants all that git needs there, so the question names the whole.
    let dot_git = |path: &Path| path.ancestors().find(|folder| folder.ends_with(".git")).map(Path::to_owned);
    let git: BTreeSet<_> = permissions.write.iter().filter_map(|path| dot_git(path)).collect();
    permissions.write.retain(|path| dot_git(path).is_none());
    permissions.git = git.into_iter().collect();
    Ok(permissions)
}

fn real_path(path: &Path, cwd: &Path, user_home: Option<&Path>) -> Result<PathBuf> {
    let in_home = ["~", "$HOME", "${HOME}"].iter().find_map(|home| path.strip_prefix(home).ok());
    let path = match (in_home, user_home) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => cwd.join(path),
    };
    let path: PathBuf = real(&path).components().collect();
    // The path is shown among our own words, which a line end could disguise.
    let is_plain = path.to_str().is_some_and(|text| !text.contains(char::is_control));
    if !is_plain || path.iter().any(|name| name == "..") {
        return Err(Error::refused(format!("The command was not run: {path:?} is not a plain path.")));
    }
    Ok(path)
}

/// The policy of a command that has been given `permissions`. A job's are noted, since input to it acts with them.
pub(super) async fn grant(
    turn: &TurnContext,
    call: &str,
    permissions: Permissions,
    is_job: bool,
) -> Result<Policy> {
    if is_job {
        let running = turn.resources.jobs.list();
        let mut noted = turn.resources.job_permissions.lock();
        noted.retain(|call, _| running.iter().any(|job| job.item_id == *call));
        noted.insert(call.to_owned(), permissions.clone());
    }
    policy_with(turn, permissions).await
}

/// The turn's policy, widened by `permissions`.
pub(super) async fn policy_with(turn: &TurnContext, permissions: Permissions) -> Result<Policy> {
    let policy = turn.policy().clone();
    if permissions.is_empty() {
        return Ok(policy);
    }
    pools::TURNS.run(move || widen(&policy, &permissions)).await
}

fn widen(policy: &Policy, permissions: &Permissions) -> Result<Policy> {
    let Permissions { read, write, git, network, ports } = permissions.clone();
    let grant = Grant { read, write: [write, git].concat(), network, host_ports: ports };
    if let Some(moved) = grant.read.iter().chain(&grant.write).find(|path| real(path) != **path) {
        let moved = moved.display();
        return Err(Error::refused(format!("The command was not run: {moved} now leads somewhere else.")));
    }
    policy.with(&grant).map_err(|denied| {
        Error::refused(format!("The command was not run, since this cannot be granted: {denied}."))
    })
}
