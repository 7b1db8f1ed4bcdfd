//! Trusting a project's own settings.

use std::sync::Arc;

use threadkeep_protocol::{ProjectTrustReadParams, ProjectTrustResponse, ProjectTrustWriteParams};

use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::pools;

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
