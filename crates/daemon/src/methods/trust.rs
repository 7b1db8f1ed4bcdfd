//! What waits for the user's trust: a project's own settings, and hooks.

use std::path::PathBuf;
use std::sync::Arc;

use threadkeep_config::Config;
use threadkeep_protocol::{
    HookErrorInfo, HooksListEntry, HooksListParams, HooksListResponse, ProjectTrustReadParams,
    ProjectTrustResponse, ProjectTrustWriteParams,
};

use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::pools;
use crate::settings::SettingsPatch;

pub async fn read(
    _: Arc<Daemon>,
    caller: Caller,
    params: ProjectTrustReadParams,
) -> Result<ProjectTrustResponse> {
    let (context, cwd) = (caller.connection.context.clone(), params.cwd.unwrap_or_default());
    pools::CLIENT_FILES.run(move || Ok(context.config_in(&cwd)?.project_trust()?)).await
}

pub async fn write(
    _: Arc<Daemon>,
    caller: Caller,
    params: ProjectTrustWriteParams,
) -> Result<ProjectTrustResponse> {
    let ProjectTrustWriteParams { cwd, trusted, expected_hash } = params;
    let sources = caller.connection.context.sources_in(&cwd.unwrap_or_default());
    let write = move || threadkeep_config::set_trust(&sources, trusted, expected_hash.as_deref());
    Ok(pools::CLIENT_FILES.run(write).await?)
}

pub async fn hooks(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: HooksListParams,
) -> Result<HooksListResponse> {
    if let Some(id) = &params.thread_id {
        let resolved =
            daemon.threads.open(id).await?.resolve_for(&caller.connection, SettingsPatch::default())?;
        return Ok(HooksListResponse { data: vec![hooks_entry(resolved.settings.cwd, Ok(resolved.config))] });
    }
    let context = caller.connection.context.clone();
    let cwds = params.cwds.filter(|cwds| !cwds.is_empty()).unwrap_or(vec![context.cwd.clone()]);
    let entry = move |cwd: PathBuf| hooks_entry(context.cwd.join(&cwd), context.config_in(&cwd));
    Ok(HooksListResponse {
        data: pools::CLIENT_FILES.run(move || cwds.into_iter().map(entry).collect()).await,
    })
}

fn hooks_entry(cwd: PathBuf, config: Result<Config>) -> HooksListEntry {
    match config {
        Ok(Config { hooks, .. }) => {
            let listed = hooks.all.into_iter().map(|hook| hook.about).collect();
            HooksListEntry { cwd, hooks: listed, warnings: hooks.warnings, errors: Vec::new() }
        }
        Err(error) => {
            let errors = vec![HookErrorInfo { path: cwd.clone(), message: error.message }];
            HooksListEntry { cwd, errors, ..HooksListEntry::default() }
        }
    }
}
