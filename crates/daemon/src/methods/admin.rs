//! Opening a connection, and the daemon's own state.

use std::sync::Arc;

use threadkeep_config::Config;
use threadkeep_mcp::Scope;
use threadkeep_protocol::{
    CheckStatus, ConfigWarningNotification, DaemonDoctorParams, DaemonDoctorResponse, DaemonStatusParams,
    DaemonStatusResponse, DaemonStopParams, DoctorCheck, EmptyResponse, InitializeParams, InitializeResponse,
    McpServerConnectionStatus, McpServerStatus, PROTOCOL_LEVEL, VERSION,
};
use threadkeep_store::{FORMAT_VERSION, Space, Store};

use super::models::configured_model;
use crate::connection::{Caller, ClientInfo};
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::pools;
use crate::settings::load_rule_set;

/// It accepts every approval that reaches it, and many of its requests name no reviewer.
const PYTHON_SDK: &str = "codex_python_sdk";

pub async fn initialize(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: InitializeParams,
) -> Result<InitializeResponse> {
    let capabilities = params.capabilities.unwrap_or_default();
    caller.connection.initialize(ClientInfo {
        accepts_everything: params.client_info.name == PYTHON_SDK,
        name: params.client_info.name,
        unwanted: capabilities.opt_out_notification_methods.into_iter().flatten().collect(),
    })?;
    caller.respond_here();
    let warnings = match caller.connection.context.config() {
        Ok(mut config) => {
            let roles = config.roles();
            config.unused.extend(roles.unused());
            let unused = unused_settings(&caller, &config).await;
            [roles.warnings, config.warnings, unused].concat()
        }
        Err(error) => vec![error.message],
    };
    for summary in warnings {
        caller.connection.notify(ConfigWarningNotification { summary, ..Default::default() });
    }
    daemon.tell_missed_notices(&caller.connection);
    super::import::mention_sessions(&daemon, &caller.connection);
    if capabilities.watch_threads == Some(true) {
        daemon.tell_list_changes(caller.connection.clone());
    }
    Ok(InitializeResponse {
        user_agent: format!("threadkeep/{PROTOCOL_LEVEL} (threadkeep {VERSION})"),
        codex_home: daemon.services.home.path().to_owned(),
        platform_family: std::env::consts::FAMILY.to_owned(),
        platform_os: std::env::consts::OS.to_owned(),
    })
}

/// The settings with no effect that this kind of client has not heard of yet.
pub(super) async fn unused_settings(caller: &Caller, config: &Config) -> Vec<String> {
    if config.unused.is_empty() {
        return Vec::new();
    }
    let (config, client) = (config.clone(), caller.connection.name().unwrap_or_default().to_owned());
    pools::CLIENT_FILES.run(move || config.unused_news_for(&client)).await
}

fn running_turns(daemon: &Daemon) -> usize {
    daemon.threads.all().iter().filter(|handle| handle.is_running()).count()
}

pub async fn status(daemon: Arc<Daemon>, _: Caller, _: DaemonStatusParams) -> Result<DaemonStatusResponse> {
    let level = pools::TURNS.run(threadkeep_sandbox::level).await;
    Ok(DaemonStatusResponse {
        pid: std::process::id(),
        version: VERSION.to_owned(),
        home: daemon.services.home.path().to_owned(),
        started_at: daemon.started_at / 1000,
        clients: daemon.connections.lock().len(),
        loaded_threads: daemon.threads.all().len(),
        running_turns: running_turns(&daemon),
        sandbox_level: level.to_string(),
        sandbox_note: threadkeep_sandbox::level_reason().map(str::to_owned),
    })
}

pub async fn stop(daemon: Arc<Daemon>, _: Caller, params: DaemonStopParams) -> Result<EmptyResponse> {
    if params.force != Some(true) {
        let mut losses = Vec::new();
        if let running @ 1.. = running_turns(&daemon) {
            losses.push(format!(
                "turns are running ({running}); wait for them, or use --force to interrupt them"
            ));
        }
        let jobs = super::activity::jobs_by_thread(&daemon).await;
        if !jobs.is_empty() {
            losses.push(
                "these jobs would end; stop them with `threadkeep ps stop`, or use --force:".to_owned(),
            );
        }
        for (thread, jobs) in jobs {
            losses.extend(jobs.iter().map(|job| format!("  {thread}:{}  {}", job.process_id, job.command)));
        }
        if !losses.is_empty() {
            return Err(Error::refused(losses.join("\n")));
        }
    }
    daemon.stopping.cancel();
    Ok(EmptyResponse {})
}

pub async fn doctor(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: DaemonDoctorParams,
) -> Result<DaemonDoctorResponse> {
    let context = &caller.connection.context;
    let is_thorough = params.full == Some(true);
    let mut checks = vec![
        pools::TURNS.run(check_sandbox).await,
        daemon.services.query(move |store| check("store", check_store(store, is_thorough))).await,
    ];
    match context.config_in(&context.cwd) {
        Err(error) => checks.push(check("configuration", Err(error))),
        Ok(config) => {
            let (endpoint, servers) = tokio::join!(
                check_endpoint(&daemon, &config),
                daemon.services.mcp.status(Scope { config: &config, cwd: &context.cwd, thread: None }, false)
            );
            checks.push(check("endpoint", endpoint));
            checks.extend(load_rule_set(&config).err().map(|error| check("rules", Err(error))));
            checks.extend(servers.into_iter().map(check_server));
        }
    }
    checks.extend(check_space(&daemon.services.store));
    let disabled: usize = super::guard::set_aside(&daemon).await.iter().map(|batch| batch.files.len()).sum();
    if disabled > 0 {
        let detail = format!("it has disabled files ({disabled}); `threadkeep guard` lists them");
        checks.push(DoctorCheck { name: "guard".to_owned(), status: CheckStatus::Warning, detail });
    }
    Ok(DaemonDoctorResponse { checks })
}

fn check(name: &str, found: Result<String>) -> DoctorCheck {
    let status = if found.is_ok() { CheckStatus::Ok } else { CheckStatus::Error };
    DoctorCheck { name: name.to_owned(), status, detail: found.unwrap_or_else(|error| error.message) }
}

fn check_sandbox() -> DoctorCheck {
    let level = threadkeep_sandbox::level();
    let Some(reason) = threadkeep_sandbox::level_reason() else {
        return check("sandbox", Ok(level.to_string()));
    };
    let mut detail = format!("{level}: {reason}");
    if let Some(command) = threadkeep_sandbox::level_remedy() {
        detail += &format!("\nFor the full sandbox, run:\n{command} && threadkeep daemon stop");
    }
    DoctorCheck { status: CheckStatus::Warning, ..check("sandbox", Ok(detail)) }
}

/// A disk within its reserve still takes conversations, and no checkpoints.
fn check_space(store: &Store) -> Option<DoctorCheck> {
    let Space { free, reserve } = store.space()?;
    let (status, consequence) = if free < reserve / 4 {
        (CheckStatus::Error, "; turns may fail, so free some space or run `threadkeep threads delete`")
    } else if free < 2 * reserve {
        (CheckStatus::Warning, "; turns go on without whole checkpoints, so free some space")
    } else {
        (CheckStatus::Ok, "")
    };
    Some(DoctorCheck {
        name: "disk".to_owned(),
        status,
        detail: format!("{} MB free{consequence}", free / 1_000_000),
    })
}

fn check_store(store: &Store, is_thorough: bool) -> Result<String> {
    let health = store.health(is_thorough)?;
    if let Some(problem) = health.problems.first() {
        return Err(Error::internal(format!("damaged: {problem}")));
    }
    let megabytes = health.bytes as f64 / 1e6;
    let size = format!("format {FORMAT_VERSION}, {} threads, {megabytes:.1} MB", health.threads);
    if health.is_checked_whole {
        return Ok(format!("sound, {size}"));
    }
    Ok(format!("{size}; its list of threads is sound, and `threadkeep doctor --full` checks the rest"))
}

async fn check_endpoint(daemon: &Daemon, config: &Config) -> Result<String> {
    let (provider, model) = configured_model(daemon, config).await?;
    Ok(daemon.services.models.check(config.provider(&provider)?, &config.env, Some(&model)).await?)
}

fn check_server(server: McpServerStatus) -> DoctorCheck {
    let found = match (server.tools_error, server.runtime_status) {
        (Some(error), _) => Err(Error::refused(error)),
        (None, Some(McpServerConnectionStatus::Disabled)) => Ok("disabled".to_owned()),
        (None, _) => Ok(format!("{} tools", server.tools.len())),
    };
    check(&format!("mcp {}", server.name), found)
}
