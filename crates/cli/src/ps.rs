//! `threadkeep ps`: everything that runs or waits, and stopping any of it.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use threadkeep_client::text::one_line;
use threadkeep_client::{Client, describe, find};
use threadkeep_protocol::{
    DaemonPsParams, Thread, ThreadActiveFlag, ThreadActivity, ThreadBackgroundTerminalsTerminateParams,
    ThreadStatus, ThreadStopParams, WaitReason,
};

use crate::output::{self, say};
use crate::settings::Settings;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const TITLE_COLUMNS: usize = 44;

/// The arguments of `threadkeep ps`.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Keep the view current, until Ctrl-C
    #[arg(long, short)]
    watch: bool,
    /// Print JSON: the `data` of daemon/ps
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Stop threads with their sub-agents and jobs, or single jobs
    Stop {
        /// A thread's id or its start, or THREAD:JOB
        #[arg(required_unless_present = "all", value_name = "ID")]
        ids: Vec<String>,
        /// Everything that `threadkeep ps` shows
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    // Work can wait in the store with no daemon running, so this starts one.
    let client = &settings.client().await?;
    if let Some(Command::Stop { mut ids, all }) = args.command {
        if all {
            let roots = list(client).await?.into_iter().filter(|row| row.thread.parent_thread_id.is_none());
            ids.extend(roots.map(|row| row.thread.id));
        }
        for id in ids {
            stop(client, &id).await?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let mut shown = None;
    loop {
        let rows = list(client).await?;
        if shown.as_ref() != Some(&rows) {
            if args.watch && !args.json && io::stdout().is_terminal() {
                write!(io::stdout(), "{CLEAR_SCREEN}")?;
            }
            if args.json { output::json(&rows)? } else { say(table(&rows))? }
        }
        if !args.watch {
            return Ok(ExitCode::SUCCESS);
        }
        shown = Some(rows);
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

async fn list(client: &Client) -> Result<Vec<ThreadActivity>> {
    Ok(client.call(DaemonPsParams {}).await?.data)
}

async fn stop(client: &Client, id: &str) -> Result<()> {
    let (prefix, job) = id.split_once(':').map_or((id, None), |(prefix, job)| (prefix, Some(job)));
    // An ephemeral thread is in no other list.
    let mut shown = list(client).await?;
    shown.retain(|row| !prefix.is_empty() && row.thread.id.starts_with(prefix));
    let thread_id = match &shown[..] {
        [only] => only.thread.id.clone(),
        _ => find::by_prefix(client, prefix).await?,
    };
    let Some(job) = job else {
        client.call(ThreadStopParams { thread_id }).await.with_context(|| format!("cannot stop {id}"))?;
        return say(format!("Stopped {id}."));
    };
    let request = ThreadBackgroundTerminalsTerminateParams { thread_id, process_id: job.to_owned() };
    ensure!(client.call(request).await?.terminated, "no job {id} is running; `threadkeep ps` shows the jobs");
    say(format!("Stopped job {id}."))
}

fn table(rows: &[ThreadActivity]) -> String {
    if rows.is_empty() {
        return "Nothing is running or waiting.".to_owned();
    }
    let short = find::shortener(rows.iter().map(|row| row.thread.id.as_str()));
    let user_home = std::env::home_dir();
    let mut lines = vec![["ID", "STATE", "WHAT", "WHERE", "TOKENS", "COST"].map(str::to_owned).to_vec()];
    for ThreadActivity { thread, jobs, total_tokens, cost } in rows {
        let path = thread.agent_path();
        let indent = "  ".repeat(path.map_or(0, |path| path.matches('/').count().saturating_sub(1)));
        let title = match path.and_then(|path| path.rsplit('/').next()) {
            Some(name) => format!("{name}: {}", thread.name.as_ref().unwrap_or(&thread.preview)),
            None => describe::title(thread),
        };
        lines.push(vec![
            short(&thread.id),
            state(thread).to_owned(),
            format!("{indent}{}", one_line(&title, TITLE_COLUMNS)),
            describe::folder(&thread.cwd, user_home.as_deref()),
            total_tokens.to_string(),
            cost.map_or("-".to_owned(), |cost| format!("{cost:.4}")),
        ]);
        for job in jobs {
            let ports: Vec<_> = job.ports.iter().map(|port| format!("localhost:{port}")).collect();
            lines.push(vec![
                format!("{}:{}", short(&thread.id), job.process_id),
                "job".to_owned(),
                format!("{indent}  {}", one_line(&job.command, TITLE_COLUMNS)),
                ports.join(" "),
            ]);
        }
    }
    let mut text = output::table(&lines, Some(4));
    for thread in rows.iter().map(|row| &row.thread) {
        // The table shows the jobs and the children that a thread waits for.
        if let Some(waiting) = thread.waiting.as_ref().filter(|waiting| waiting.reason != WaitReason::Job) {
            text += &format!("\n{}: {}", short(&thread.id), waiting.message);
        }
    }
    text
}

fn state(thread: &Thread) -> &'static str {
    match &thread.status {
        _ if thread.waiting.is_some() => "waiting",
        ThreadStatus::Active { active_flags } => match active_flags.first() {
            Some(ThreadActiveFlag::WaitingOnApproval) => "needs approval",
            Some(ThreadActiveFlag::WaitingOnUserInput) => "needs an answer",
            None => "running",
        },
        ThreadStatus::SystemError => "error",
        ThreadStatus::Idle | ThreadStatus::NotLoaded => "idle",
    }
}
