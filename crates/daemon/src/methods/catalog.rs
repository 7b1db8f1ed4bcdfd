//! Reading and writing settings.

use std::sync::Arc;

use threadkeep_config::Config;
use threadkeep_protocol::{
    ConfigBatchWriteParams, ConfigEdit, ConfigReadParams, ConfigReadResponse, ConfigRequirementsReadParams,
    ConfigRequirementsReadResponse, ConfigValueWriteParams, ConfigWriteResponse, PermissionProfileListParams,
    PermissionProfileListResponse, PermissionProfileSummary,
};

use super::page;
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::pools;
use crate::settings::profiles::PROFILES;

fn config(caller: &Caller) -> Result<Config> {
    caller.connection.context.config()
}

pub async fn permission_profiles(
    _: Arc<Daemon>,
    _: Caller,
    params: PermissionProfileListParams,
) -> Result<PermissionProfileListResponse> {
    let profiles = PROFILES.map(|(id, _, text)| PermissionProfileSummary {
        id: id.to_owned(),
        description: Some(text.to_owned()),
        allowed: true,
    });
    let (data, next_cursor) = page(profiles.into(), params.cursor.as_deref(), params.limit)?;
    Ok(PermissionProfileListResponse { data, next_cursor })
}

pub async fn read_config(
    _: Arc<Daemon>,
    caller: Caller,
    params: ConfigReadParams,
) -> Result<ConfigReadResponse> {
    let context = &caller.connection.context;
    let config = params.cwd.map_or_else(|| context.config(), |cwd| context.config_in(&cwd))?;
    Ok(config.describe(params.include_layers == Some(true)))
}

pub async fn write_config_value(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ConfigValueWriteParams,
) -> Result<ConfigWriteResponse> {
    let ConfigValueWriteParams { key_path, value, merge_strategy, file_path, expected_version } = params;
    let edits = vec![ConfigEdit { key_path, value, merge_strategy }];
    write_config(daemon, caller, ConfigBatchWriteParams { edits, file_path, expected_version }).await
}

pub async fn write_config(
    _: Arc<Daemon>,
    caller: Caller,
    params: ConfigBatchWriteParams,
) -> Result<ConfigWriteResponse> {
    let sources = caller.connection.context.sources();
    Ok(pools::CLIENT_FILES.run(move || threadkeep_config::edit(&sources, &params)).await?)
}

/// Settings that come with an administrator's requirements do not load, so any that do have none.
pub async fn config_requirements(
    _: Arc<Daemon>,
    caller: Caller,
    _: ConfigRequirementsReadParams,
) -> Result<ConfigRequirementsReadResponse> {
    config(&caller).map(|_| ConfigRequirementsReadResponse::default())
}
