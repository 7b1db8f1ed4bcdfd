//! MCP servers: their state, resources and prompts, and signing in to them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use threadkeep_config::Config;
use threadkeep_mcp::{ASK_NOBODY, Scope};
use threadkeep_protocol::{
    EmptyResponse, ListMcpServerStatusParams, ListMcpServerStatusResponse, McpPromptGetParams,
    McpPromptGetResponse, McpPromptListParams, McpPromptListResponse, McpResourceReadParams,
    McpResourceReadResponse, McpServerOauthLoginCompletedNotification, McpServerOauthLoginParams,
    McpServerOauthLoginResponse, McpServerOauthLogoutParams, McpServerOauthLogoutResponse,
    McpServerRefreshParams, McpServerStatusDetail,
};

use super::page;
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::settings::SettingsPatch;

const DEFAULT_LOGIN_SECS: u64 = 15 * 60;
const MAX_LOGIN_SECS: u64 = 60 * 60;

/// The settings that a thread would have for the caller, or else the caller's own.
struct CallerSettings {
    config: Config,
    cwd: PathBuf,
}

impl CallerSettings {
    async fn of(daemon: &Daemon, caller: &Caller, thread: Option<&str>) -> Result<Self> {
        let context = &caller.connection.context;
        let Some(id) = thread else {
            return Ok(Self { config: context.config_in(&context.cwd)?, cwd: context.cwd.clone() });
        };
        let resolved =
            daemon.threads.open(id).await?.resolve_for(&caller.connection, SettingsPatch::default())?;
        Ok(Self { config: resolved.config, cwd: resolved.settings.cwd })
    }

    /// It names no thread, since another client's variables must not replace a server that the thread is using.
    fn scope(&self) -> Scope<'_> {
        Scope { config: &self.config, cwd: &self.cwd, thread: None }
    }
}

pub async fn list_servers(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ListMcpServerStatusParams,
) -> Result<ListMcpServerStatusResponse> {
    let mut settings = CallerSettings::of(&daemon, &caller, params.thread_id.as_deref()).await?;
    settings
        .config
        .mcp_servers
        .retain(|name, _| params.server_name.as_ref().is_none_or(|wanted| wanted == name));
    let with_resources = params.detail != Some(McpServerStatusDetail::ToolsAndAuthOnly);
    let all = daemon.services.mcp.status(settings.scope(), with_resources).await;
    let (data, next_cursor) = page(all, params.cursor.as_deref(), params.limit)?;
    Ok(ListMcpServerStatusResponse { data, next_cursor })
}

pub async fn reload(daemon: Arc<Daemon>, caller: Caller, _: McpServerRefreshParams) -> Result<EmptyResponse> {
    caller.connection.context.config()?;
    daemon.services.reload_mcp_servers().await?;
    Ok(EmptyResponse {})
}

pub async fn read_resource(
    daemon: Arc<Daemon>,
    caller: Caller,
    McpResourceReadParams { thread_id, server, uri }: McpResourceReadParams,
) -> Result<McpResourceReadResponse> {
    let pool = &daemon.services.mcp;
    let contents = match &thread_id {
        Some(id) => {
            let turn_config = daemon.threads.open(id).await?.turn_config()?;
            pool.read_resource(turn_config.mcp_scope(id), &server, &uri, ASK_NOBODY).await
        }
        None => {
            let settings = CallerSettings::of(&daemon, &caller, None).await?;
            pool.read_resource(settings.scope(), &server, &uri, ASK_NOBODY).await
        }
    };
    Ok(McpResourceReadResponse { contents: contents.map_err(Error::refused)? })
}

pub async fn list_prompts(
    daemon: Arc<Daemon>,
    _: Caller,
    params: McpPromptListParams,
) -> Result<McpPromptListResponse> {
    let turn_config = daemon.threads.open(&params.thread_id).await?.turn_config()?;
    Ok(McpPromptListResponse {
        data: daemon.services.mcp.prompts(turn_config.mcp_scope(&params.thread_id)).await,
    })
}

pub async fn get_prompt(
    daemon: Arc<Daemon>,
    _: Caller,
    McpPromptGetParams { thread_id, server, name, arguments }: McpPromptGetParams,
) -> Result<McpPromptGetResponse> {
    let turn_config = daemon.threads.open(&thread_id).await?.turn_config()?;
    let prompt =
        daemon.services.mcp.prompt(turn_config.mcp_scope(&thread_id), &server, &name, &arguments).await;
    prompt.map_err(Error::refused)
}

pub async fn log_in(
    daemon: Arc<Daemon>,
    caller: Caller,
    McpServerOauthLoginParams { name, thread_id, scopes, timeout_secs }: McpServerOauthLoginParams,
) -> Result<McpServerOauthLoginResponse> {
    let settings = CallerSettings::of(&daemon, &caller, thread_id.as_deref()).await?;
    let sign_ins = &daemon.services.models.logins().sign_ins;
    let login =
        daemon.services.mcp.begin_login(settings.scope(), &name, scopes.unwrap_or_default(), sign_ins).await;
    let login =
        login.map_err(|reason| Error::refused(format!("cannot sign in to MCP server `{name}`: {reason}")))?;
    let response =
        McpServerOauthLoginResponse { authorization_url: login.url.clone(), login_id: login.id.clone() };
    let time_allowed = Duration::from_secs(timeout_secs.unwrap_or(DEFAULT_LOGIN_SECS).min(MAX_LOGIN_SECS));
    caller.respond_here();
    tokio::spawn(async move {
        let login_id = login.id.clone();
        let error = daemon.services.mcp.finish_login(login, time_allowed).await.err();
        let success = error.is_none();
        caller.connection.notify(McpServerOauthLoginCompletedNotification {
            name,
            thread_id,
            login_id,
            success,
            error,
        });
    });
    Ok(response)
}

pub async fn log_out(
    daemon: Arc<Daemon>,
    caller: Caller,
    McpServerOauthLogoutParams { name, thread_id }: McpServerOauthLogoutParams,
) -> Result<McpServerOauthLogoutResponse> {
    let settings = CallerSettings::of(&daemon, &caller, thread_id.as_deref()).await?;
    let removed =
        daemon.services.mcp.log_out(settings.scope(), &name, &daemon.services.models.logins().sign_ins).await;
    let removed = removed
        .map_err(|reason| Error::refused(format!("cannot sign out of MCP server `{name}`: {reason}")))?;
    Ok(McpServerOauthLogoutResponse { removed })
}
