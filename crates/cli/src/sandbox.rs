//! `threadkeep sandbox -- COMMAND`: try the sandbox without a model or a daemon.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use threadkeep_config::Config;
use threadkeep_protocol::SandboxMode;
use threadkeep_sandbox::{Command, Confinement, Level, Policy, Session, Streams, level, level_reason};
use threadkeep_tools::shell::policy_for;
use threadkeep_workspace::{Scope, Workspaces};
use tokio::signal::unix::{SignalKind, signal};

use crate::settings::Settings;
use crate::{block_on, report};

#[derive(clap::Args)]
pub struct Args {
    /// Allow no writes
    #[arg(long, conflicts_with = "add_dir")]
    read_only: bool,
    /// Allow the network
    #[arg(long, conflicts_with = "read_only")]
    network: bool,
    /// Allow writes in this folder too
    #[arg(long, value_name = "DIR", value_parser = crate::thread_flags::writable_root)]
    add_dir: Vec<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    argv: Vec<OsString>,
}

pub fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let sources = settings.sources()?;
    let (cwd, mut config) = (sources.cwd.clone(), Config::load(sources)?);
    config.warnings.iter().for_each(|warning| report("warning", warning));
    config.sandbox_workspace_write.network_access |= args.network;
    config.sandbox_workspace_write.writable_roots.extend(args.add_dir);
    // Whoever asks for the sandbox gets one, even if their threads run without.
    let read_only = args.read_only || config.sandbox_mode == SandboxMode::ReadOnly;
    let mode = if read_only { SandboxMode::ReadOnly } else { SandboxMode::WorkspaceWrite };
    let policy = policy_for(&config, &config.sandbox_policy(mode), &cwd);

    match (level(), level_reason().unwrap_or_default()) {
        (Level::None, reason) => bail!("no sandbox is available here: {reason}"),
        (Level::Landlock, reason) => report("note", format_args!("confining with Landlock alone: {reason}")),
        (Level::Namespaces | Level::Seatbelt, _) => {}
    }
    let env = config.command_env().into_iter().collect();
    let command = Command { argv: args.argv, cwd, env, streams: Streams::Inherited };
    let code = block_on(run_guarded(command, policy))?;
    Ok(ExitCode::from(u8::try_from(code).unwrap_or(u8::MAX)))
}

async fn run_guarded(command: Command, policy: Policy) -> Result<i32> {
    let workspaces = Workspaces::only_guarding(Arc::new(|notice| report("warning", notice.message)))?;
    let scope = Scope::of_confinement(&policy);
    let guarded = threadkeep_workspace::Command {
        thread: None,
        scope: &scope,
        turn: None,
        confinement: Some(&policy),
        covers_repository: false,
    };
    let running = workspaces.begin(guarded).await?;
    let code = run_to_end(command, Confinement::Policy(policy.protecting(&running.protected))).await;
    running.end().await;
    code
}

/// The command has a session of its own, so the terminal's signals come here and end it.
async fn run_to_end(command: Command, confinement: Confinement) -> Result<i32> {
    let [mut interrupt, mut terminate, mut hangup] =
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
    let mut child = Session::new().spawn(command, &confinement).await?;
    let received = tokio::select! {
        exit = child.wait() => return Ok(exit.code),
        _ = interrupt.recv() => SignalKind::interrupt(),
        _ = terminate.recv() => SignalKind::terminate(),
        _ = hangup.recv() => SignalKind::hangup(),
    };
    child.stop();
    child.wait().await;
    Ok(128 + received.as_raw_value())
}
