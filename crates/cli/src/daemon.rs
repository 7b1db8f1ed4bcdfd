//! `threadkeep daemon`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use threadkeep_client::{Client, Connection, Connector, Error};
use threadkeep_daemon::Options;
use threadkeep_protocol::{DaemonPsParams, DaemonStatusParams, DaemonStatusResponse, DaemonStopParams, Home};

use crate::output::{self, local_time, say};
use crate::settings::Settings;

/// The exit code for a daemon that is not running, which is also that of `systemctl status`.
const NOT_RUNNING: u8 = 3;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// The arguments of `threadkeep daemon`.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the daemon in the foreground, until it is stopped
    Run {
        /// First rebuild the thread list, the search index and the usage figures from the logs
        #[arg(long)]
        reindex: bool,
        /// How a front starts it: it exits when idle
        #[arg(long, hide = true)]
        background: bool,
    },
    /// Say whether the daemon is running and what it is doing
    Status {
        /// Print JSON: the answer to daemon/status, or null
        #[arg(long)]
        json: bool,
    },
    /// Stop the daemon and wait until it has gone
    Stop {
        /// Interrupt running turns, and end jobs
        #[arg(long)]
        force: bool,
    },
}

pub fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    match args.command {
        Command::Run { reindex, background } => {
            let Settings { overrides, profile } = settings;
            threadkeep_daemon::run(Options {
                home: Home::from_env()?,
                overrides,
                profile,
                background,
                reindex,
            })?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Status { json } => crate::block_on(status(&settings.connector()?, json)),
        Command::Stop { force } => {
            let connector = settings.connector()?;
            say(match crate::block_on(stop(&connector, force))? {
                Some(pid) => format!("Stopped the daemon (pid {pid})."),
                None => not_running(&connector),
            })?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

async fn status(connector: &Connector, json: bool) -> Result<ExitCode> {
    let status = running(connector).await?.map(|(_, status)| status);
    match &status {
        _ if json => output::json(&status)?,
        Some(status) => say(describe(status))?,
        None => say(not_running(connector))?,
    }
    Ok(if status.is_some() { ExitCode::SUCCESS } else { NOT_RUNNING.into() })
}

/// The pid of the daemon that was stopped, if one was running.
pub async fn stop(connector: &Connector, force: bool) -> Result<Option<u32>> {
    let Some((client, status)) = running(connector).await? else { return Ok(None) };
    // An older daemon has no such method, and must still be stopped.
    let at_work = client.call(DaemonPsParams {}).await.unwrap_or_default().data;
    match client.call(DaemonStopParams { force: Some(force) }).await {
        Ok(_) | Err(Error::Disconnected { .. }) => connector.wait_until_stopped(status.pid)?,
        Err(error) => return Err(error.into()),
    }
    for job in at_work.iter().flat_map(|row| &row.jobs) {
        say(format!("Ended the job: {}", job.command))?;
    }
    Ok(Some(status.pid))
}

async fn running(connector: &Connector) -> Result<Option<(Client, DaemonStatusResponse)>> {
    let Some(connection) = Connection::to_running(&connector.home)? else { return Ok(None) };
    let ask = async {
        let (client, _) = Client::initialize(connection, "threadkeep_cli").await?;
        let status = client.call(DaemonStatusParams {}).await?;
        Ok((client, status))
    };
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, ask).await.ok().with_context(|| {
        format!("the daemon does not answer; end the process that holds {}", connector.home.lock().display())
    })?;
    match answer {
        Err(Error::Disconnected { reason: None }) => Ok(None),
        answer => Ok(Some(answer?)),
    }
}

fn not_running(connector: &Connector) -> String {
    format!("No daemon is running for {}.", connector.home.path().display())
}

pub fn describe(status: &DaemonStatusResponse) -> String {
    let DaemonStatusResponse { pid, version, clients, loaded_threads, running_turns, sandbox_level, .. } =
        status;
    let note = status.sandbox_note.as_ref().map_or(String::new(), |note| format!(" ({note})"));
    format!(
        "daemon   {version}, pid {pid}, running since {since}\n\
         home     {home}\n\
         work     clients: {clients}, loaded threads: {loaded_threads}, running turns: {running_turns}\n\
         sandbox  {sandbox_level}{note}",
        since = local_time(status.started_at),
        home = status.home.display(),
    )
}
