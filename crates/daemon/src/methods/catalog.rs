//! What the agent has to work with: an account, models, skills, MCP servers and settings.

use std::sync::Arc;
use std::time::Duration;

use threadkeep_config::{Config, ProviderKind, skills};
use threadkeep_protocol::{
    Account, ConfigBatchWriteParams, ConfigEdit, ConfigReadParams, ConfigReadResponse,
    ConfigRequirementsReadParams, ConfigRequirementsReadResponse, ConfigValueWriteParams,
    ConfigWriteResponse, EmptyResponse, GetAccountParams, GetAccountRateLimitsParams,
    GetAccountRateLimitsResponse, GetAccountResponse, InputModality, ListMcpServerStatusParams,
    ListMcpServerStatusResponse, McpServerRefreshParams, Model, ModelListParams, ModelListResponse,
    PermissionProfileListParams, PermissionProfileListResponse, PermissionProfileSummary,
    ReasoningEffortOption, SkillsListEntry, SkillsListParams, SkillsListResponse,
};
use threadkeep_tools::shell::policy_for;

use super::page;
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::pools;
use crate::settings::SettingsPatch;
use crate::settings::profiles::PROFILES;

/// Clients ask for the list as they start, and wait for it.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);
const EFFORTS: [(&str, &str); 3] =
    [("low", "Thinks briefly"), ("medium", "Thinks as the task needs"), ("high", "Thinks at length")];

fn config(caller: &Caller) -> Result<Config> {
    caller.connection.context.config()
}

/// Fills in whichever of the provider and the model is empty.
pub async fn choose_model(
    daemon: &Daemon,
    config: &Config,
    provider: String,
    model: String,
) -> Result<(String, String)> {
    if provider.is_empty() {
        let (provider, default) = daemon.services.models.default_provider(&config.env).await?;
        return Ok((provider, if model.is_empty() { default } else { model }));
    }
    let endpoint = config.provider(&provider)?;
    let model = if model.is_empty() {
        daemon.services.models.default_model(endpoint, &config.env).await?
    } else {
        model
    };
    Ok((provider, model))
}

/// The provider and model that a new thread would get.
pub async fn configured_model(daemon: &Daemon, config: &Config) -> Result<(String, String)> {
    choose_model(
        daemon,
        config,
        config.model_provider.clone().unwrap_or_default(),
        config.model.clone().unwrap_or_default(),
    )
    .await
}

/// There is no login to perform here, so a client is never told that one is required.
pub async fn account(_: Arc<Daemon>, caller: Caller, _: GetAccountParams) -> Result<GetAccountResponse> {
    let config = config(&caller)?;
    let provider = config.provider(config.model_provider.as_deref().unwrap_or("openai"))?;
    let account = match provider.kind {
        ProviderKind::ChatGpt => threadkeep_model::chatgpt_account(&config.env),
        _ => provider.api_key(&config.env).map(|_| Account::ApiKey),
    };
    Ok(GetAccountResponse { account, requires_openai_auth: false })
}

/// No window of use is known, which is what the schema's nulls say.
pub async fn rate_limits(
    _: Arc<Daemon>,
    _: Caller,
    _: GetAccountRateLimitsParams,
) -> Result<GetAccountRateLimitsResponse> {
    Ok(GetAccountRateLimitsResponse::default())
}

pub async fn models(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ModelListParams,
) -> Result<ModelListResponse> {
    let config = config(&caller)?;
    let (provider, default) =
        match params.model_provider.filter(|id| Some(id) != config.model_provider.as_ref()) {
            Some(other) => choose_model(&daemon, &config, other, String::new()).await?,
            None => configured_model(&daemon, &config).await?,
        };
    let reported = tokio::time::timeout(
        LIST_TIMEOUT,
        daemon.services.models.list_models(config.provider(&provider)?, &config.env),
    )
    .await;
    let others = reported
        .ok()
        .and_then(|reported| reported.ok())
        .unwrap_or_default()
        .into_iter()
        .filter(|name| *name != default);
    let describe = |name: String| {
        let info = config.model_info(&name);
        let efforts = EFFORTS.iter().filter(|_| info.reasoning != Some(false));
        Model {
            is_default: name == default,
            description: format!("From {provider}"),
            default_reasoning_effort: config.model_reasoning_effort.clone().unwrap_or("medium".into()),
            supported_reasoning_efforts: efforts
                .map(|(effort, description)| ReasoningEffortOption {
                    reasoning_effort: (*effort).into(),
                    description: (*description).to_owned(),
                })
                .collect(),
            input_modalities: [InputModality::Text]
                .into_iter()
                .chain(info.images.then_some(InputModality::Image))
                .collect(),
            hidden: false,
            id: name.clone(),
            display_name: name.clone(),
            model: name,
        }
    };
    let all = [default.clone()].into_iter().chain(others).map(describe).collect();
    let (data, next_cursor) = page(all, params.cursor.as_deref(), params.limit)?;
    Ok(ModelListResponse { data, next_cursor })
}

pub async fn skills(_: Arc<Daemon>, caller: Caller, params: SkillsListParams) -> Result<SkillsListResponse> {
    let config = config(&caller)?;
    let base = caller.connection.context.cwd.clone();
    let cwds = params.cwds.filter(|cwds| !cwds.is_empty()).unwrap_or(vec![base.clone()]);
    let entry = move |cwd| {
        let cwd = base.join(cwd);
        let policy = policy_for(&config, &config.sandbox_policy(config.sandbox_mode), &cwd);
        let found = skills::discover(&config, &cwd, &|path| policy.open_read(path));
        SkillsListEntry { cwd, skills: found.skills, errors: found.skipped }
    };
    Ok(SkillsListResponse {
        data: pools::CLIENT_FILES.run(move || cwds.into_iter().map(entry).collect()).await,
    })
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

pub async fn mcp_servers(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ListMcpServerStatusParams,
) -> Result<ListMcpServerStatusResponse> {
    let (mut config, cwd) = match &params.thread_id {
        Some(id) => {
            let thread = daemon.threads.open(id).await?;
            let resolved = thread.resolve_for(&caller.connection, SettingsPatch::default())?;
            (resolved.config, resolved.settings.cwd)
        }
        None => (config(&caller)?, caller.connection.context.cwd.clone()),
    };
    config.mcp_servers.retain(|name, _| params.server_name.as_ref().is_none_or(|wanted| wanted == name));
    let (data, next_cursor) =
        page(daemon.services.mcp.status(&config, &cwd).await, params.cursor.as_deref(), params.limit)?;
    Ok(ListMcpServerStatusResponse { data, next_cursor })
}

pub async fn reload_mcp_servers(
    daemon: Arc<Daemon>,
    caller: Caller,
    _: McpServerRefreshParams,
) -> Result<EmptyResponse> {
    config(&caller)?;
    daemon.services.reload_mcp_servers().await?;
    Ok(EmptyResponse {})
}

pub async fn read_config(
    _: Arc<Daemon>,
    caller: Caller,
    params: ConfigReadParams,
) -> Result<ConfigReadResponse> {
    Ok(config(&caller)?.describe(params.include_layers == Some(true)))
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
