//! Signing in and out, and an account's limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use threadkeep_config::{Config, CredentialStore, Provider, ProviderKind};
use threadkeep_model::{RateLimits, RateWindow, account_of, hosted_account};
use threadkeep_protocol::{
    Account, AccountLoginCompletedNotification, AccountRateLimitsUpdatedNotification,
    AccountUpdatedNotification, AuthMode, CancelLoginAccountParams, CancelLoginAccountResponse,
    CancelLoginAccountStatus, EmptyResponse, GetAccountParams, GetAccountRateLimitsParams,
    GetAccountRateLimitsResponse, GetAccountResponse, ListAccountsParams, ListAccountsResponse,
    LoginAccountParams, LoginAccountResponse, LoginRedirectParams, LogoutAccountParams,
    LogoutAccountResponse, ProviderAccount, RateLimitSnapshot, RateLimitWindow,
};

use super::models::configured_model;
use crate::connection::{Caller, Connection};
use crate::daemon::Daemon;
use crate::error::{Error, Result};

const OPENAI: &str = "openai";

pub async fn read(daemon: Arc<Daemon>, caller: Caller, _: GetAccountParams) -> Result<GetAccountResponse> {
    let config = caller.connection.context.config()?;
    let Some(id) = provider_in_use(&daemon, &config).await else {
        return Ok(GetAccountResponse { account: None, requires_openai_auth: true, model_provider: None });
    };
    let provider = config.provider(&id)?;
    Ok(GetAccountResponse {
        account: account_of(provider, &config.env).account,
        requires_openai_auth: provider.requires_openai_auth,
        model_provider: Some(id),
    })
}

pub async fn list(_: Arc<Daemon>, caller: Caller, _: ListAccountsParams) -> Result<ListAccountsResponse> {
    let config = caller.connection.context.config()?;
    let data = config.providers.values().map(|provider| account_of(provider, &config.env)).collect();
    Ok(ListAccountsResponse { data })
}

pub async fn log_in(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: LoginAccountParams,
) -> Result<LoginAccountResponse> {
    let config = caller.connection.context.config()?;
    let logins = daemon.services.models.logins();
    match params {
        LoginAccountParams::ApiKey { api_key, model_provider } => {
            let provider = match model_provider {
                Some(id) => config.provider(&id)?,
                None => taker_of_openai_keys(&config)?,
            };
            logins.store_key(provider, &config.env, &api_key.0).await?;
            caller.respond_here();
            announce_login(&daemon, &caller.connection, &provider.id, None, None);
            Ok(LoginAccountResponse::ApiKey)
        }
        LoginAccountParams::Chatgpt => {
            let login = logins.start_in_browser(config.provider(OPENAI)?, &config.env).await?;
            let response =
                LoginAccountResponse::Chatgpt { login_id: login.id.clone(), auth_url: login.url.clone() };
            caller.respond_here();
            tokio::spawn(async move {
                let login_id = Some(login.id.clone());
                let error = login.finish().await.err().map(|error| error.message);
                announce_login(&daemon, &caller.connection, OPENAI, login_id, error);
            });
            Ok(response)
        }
        LoginAccountParams::ChatgptDeviceCode => Err(Error::refused(
            "OpenAI gives device codes only to Codex; on a machine with no browser, run `threadkeep login --no-browser`",
        )),
    }
}

pub async fn redirect(daemon: Arc<Daemon>, _: Caller, params: LoginRedirectParams) -> Result<EmptyResponse> {
    let sign_ins = &daemon.services.models.logins().sign_ins;
    sign_ins.paste(&params.login_id, &params.redirect_url.0).await.map_err(Error::refused)?;
    Ok(EmptyResponse {})
}

pub async fn cancel(
    daemon: Arc<Daemon>,
    _: Caller,
    params: CancelLoginAccountParams,
) -> Result<CancelLoginAccountResponse> {
    let was_waiting = daemon.services.models.logins().sign_ins.cancel(&params.login_id);
    let status =
        if was_waiting { CancelLoginAccountStatus::Canceled } else { CancelLoginAccountStatus::NotFound };
    Ok(CancelLoginAccountResponse { status })
}

pub async fn log_out(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: LogoutAccountParams,
) -> Result<LogoutAccountResponse> {
    let config = caller.connection.context.config()?;
    // A client of Codex's that stored a key with no provider's name removes it the same way.
    let in_use = account_in_use(&config).filter(|account| account.is_stored);
    let id =
        params.model_provider.or(in_use.map(|account| account.model_provider)).unwrap_or(OPENAI.to_owned());
    // A login outlasts the settings of its provider.
    let provider = config.providers.get(&id).cloned().unwrap_or_else(|| Provider {
        credential_store: Some(CredentialStore::in_home(&config.home)),
        ..Provider::new(&id, ProviderKind::Unknown, "")
    });
    let outcome = daemon.services.models.logins().log_out(&provider, &config.env).await?;
    caller.respond_here();
    announce_account(&daemon, &id);
    Ok(LogoutAccountResponse { model_provider: id, removed: outcome.was_stored, warning: outcome.warning })
}

pub async fn rate_limits(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: GetAccountRateLimitsParams,
) -> Result<GetAccountRateLimitsResponse> {
    let config = caller.connection.context.config()?;
    let id =
        params.model_provider.or_else(|| Some(account_in_use(&config)?.model_provider)).unwrap_or_default();
    let limits = daemon.services.models.rate_limits(&id);
    Ok(GetAccountRateLimitsResponse {
        rate_limits: limits.map(|limits| snapshot(&id, &limits)).unwrap_or_default(),
    })
}

/// Tells every client when a reply changes a provider's limits. It runs for as long as the daemon does.
pub async fn announce_rate_limits(daemon: Arc<Daemon>) {
    let mut board = daemon.services.models.watch_rate_limits();
    let mut announced = BTreeMap::new();
    while board.changed().await.is_ok() {
        let latest = board.borrow_and_update().clone();
        for (id, limits) in &latest {
            if announced.get(id) != Some(limits) {
                daemon.notify_everyone(AccountRateLimitsUpdatedNotification {
                    rate_limits: snapshot(id, limits),
                });
            }
        }
        announced = latest;
    }
}

/// The provider of a new thread, or `None` if no model is set up.
async fn provider_in_use(daemon: &Daemon, config: &Config) -> Option<String> {
    match &config.model_provider {
        Some(id) => Some(id.clone()),
        None => Some(configured_model(daemon, config).await.ok()?.0),
    }
}

/// The account of a new thread, found without asking any local server.
fn account_in_use(config: &Config) -> Option<ProviderAccount> {
    match &config.model_provider {
        Some(id) => Some(account_of(config.providers.get(id)?, &config.env)),
        None => hosted_account(config, config.model.as_deref()),
    }
}

/// Codex has one key, which serves any provider with `requires_openai_auth`.
fn taker_of_openai_keys(config: &Config) -> Result<&Provider> {
    let configured = config.model_provider.as_ref().and_then(|id| config.providers.get(id));
    match configured {
        Some(provider) if provider.requires_openai_auth => Ok(provider),
        _ => Ok(config.provider(OPENAI)?),
    }
}

fn announce_login(
    daemon: &Daemon,
    to: &Connection,
    provider: &str,
    login_id: Option<String>,
    error: Option<String>,
) {
    let success = error.is_none();
    to.notify(AccountLoginCompletedNotification { login_id, success, error });
    if success {
        announce_account(daemon, provider);
    }
}

/// Each client has its own variables and flags, and so is told of its own account.
fn announce_account(daemon: &Daemon, changed_provider: &str) {
    daemon.services.models.forget_rate_limits(changed_provider);
    tokio::spawn(daemon.threads.clone().resume_unattended());
    let connections: Vec<_> = daemon.connections.lock().values().cloned().collect();
    for connection in connections {
        let Ok(config) = connection.context.config() else { continue };
        let (auth_mode, plan_type) = match account_in_use(&config).and_then(|found| found.account) {
            Some(Account::ApiKey) => (Some(AuthMode::ApiKey), None),
            Some(Account::Chatgpt { plan_type, .. }) => (Some(AuthMode::Chatgpt), Some(plan_type)),
            None => (None, None),
        };
        connection.notify(AccountUpdatedNotification { auth_mode, plan_type });
    }
}

fn snapshot(provider: &str, limits: &RateLimits) -> RateLimitSnapshot {
    let named = |name| limits.windows.iter().find(|window| window.name == name);
    let on_tokens = limits.windows.iter().filter(|window| window.name.ends_with("tokens"));
    let fullest = on_tokens.max_by(|a, b| a.used_percent.total_cmp(&b.used_percent));
    let translate = |window: &RateWindow| RateLimitWindow {
        used_percent: window.used_percent.round() as i32,
        window_duration_mins: window.window_minutes.and_then(|minutes| minutes.try_into().ok()),
        resets_at: window.resets_at,
    };
    RateLimitSnapshot {
        limit_id: Some(provider.to_owned()),
        primary: named("primary").or(named("requests")).map(translate),
        secondary: named("secondary").or(fullest).map(translate),
    }
}
