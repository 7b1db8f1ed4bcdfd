//! Listing skills, changing which there are, and telling a client that its list is out of date.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use threadkeep_config::skills;
use threadkeep_protocol::{
    EmptyResponse, SkillsChangedNotification, SkillsConfigWriteParams, SkillsConfigWriteResponse,
    SkillsExtraRootsSetParams, SkillsListEntry, SkillsListParams, SkillsListResponse,
};
use threadkeep_tools::shell::policy_for;

use crate::connection::{Caller, Connection};
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::pools;

const MAX_EXTRA_ROOTS: usize = 64;
const MAX_WATCHED_PATHS: usize = 4000;
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub async fn list(_: Arc<Daemon>, caller: Caller, params: SkillsListParams) -> Result<SkillsListResponse> {
    let context = caller.connection.context.clone();
    let cwds = params.cwds.filter(|cwds| !cwds.is_empty()).unwrap_or(vec![context.cwd.clone()]);
    let find = move || -> Result<_> {
        let (mut data, mut seen) = (Vec::new(), BTreeMap::new());
        for cwd in cwds {
            let cwd = context.cwd.join(cwd);
            // A project whose settings do not load says so when a thread starts in it.
            let config = context.config_in(&cwd).or_else(|_| context.config())?;
            let policy = policy_for(&config, &config.sandbox_policy(config.sandbox_mode), &cwd);
            let found = skills::discover(&config, &cwd, &|path| policy.open_read(path));
            seen.extend(found.searched.into_iter().map(|path| (path.clone(), stamp(&path))));
            data.push(SkillsListEntry { cwd, skills: found.skills, errors: found.skipped });
        }
        Ok((data, seen))
    };
    let (data, seen) = pools::CLIENT_FILES.run(find).await?;
    let mut watched = caller.connection.watched_skills.lock();
    if watched.is_none() {
        tokio::spawn(watch(caller.connection.clone()));
    }
    let watched = watched.get_or_insert_default();
    if watched.len() > MAX_WATCHED_PATHS {
        watched.clear();
    }
    watched.extend(seen.into_iter().take(MAX_WATCHED_PATHS));
    Ok(SkillsListResponse { data })
}

fn stamp(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|about| about.modified()).ok()
}

/// Looks at what a client's lists were made from, until something has changed. Its next list starts that again.
/// Most of those folders do not exist, and so cannot be watched by the kernel.
async fn watch(connection: Arc<Connection>) {
    loop {
        tokio::select! {
            () = connection.gone() => return,
            () = tokio::time::sleep(WATCH_INTERVAL) => {}
        }
        let watched = connection.watched_skills.lock().clone().unwrap_or_default();
        let has_changed = move || watched.iter().any(|(path, seen): (&PathBuf, _)| stamp(path) != *seen);
        if pools::CLIENT_FILES.run(has_changed).await {
            *connection.watched_skills.lock() = None;
            return connection.notify(SkillsChangedNotification {});
        }
    }
}

pub async fn write_config(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: SkillsConfigWriteParams,
) -> Result<SkillsConfigWriteResponse> {
    let sources = caller.connection.context.sources();
    let effective_enabled = pools::CLIENT_FILES.run(move || skills::set_enabled(&sources, &params)).await?;
    caller.respond_here();
    daemon.notify_everyone(SkillsChangedNotification {});
    Ok(SkillsConfigWriteResponse { effective_enabled })
}

/// The roots are this client's alone, since other editors share the daemon.
pub async fn set_extra_roots(
    _: Arc<Daemon>,
    caller: Caller,
    params: SkillsExtraRootsSetParams,
) -> Result<EmptyResponse> {
    if params.extra_roots.len() > MAX_EXTRA_ROOTS || !params.extra_roots.iter().all(|root| root.is_absolute())
    {
        return Err(Error::invalid(format!("extraRoots takes at most {MAX_EXTRA_ROOTS} absolute paths")));
    }
    *caller.connection.context.skill_roots.lock() = params.extra_roots;
    caller.respond_here();
    caller.connection.notify(SkillsChangedNotification {});
    Ok(EmptyResponse {})
}
