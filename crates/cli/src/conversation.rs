//! Bare `threadkeep` and `threadkeep resume`, which open a thread in the terminal client.

use std::process::ExitCode;

use anyhow::Result;
use threadkeep_client::find;
use threadkeep_protocol::ThreadStartParams;
use threadkeep_terminal::Terminal;

use crate::settings::Settings;
use crate::thread_flags::{self, ExplicitSettings, ThreadFlags};

/// The arguments of `threadkeep` with no command.
#[derive(clap::Args, Default, PartialEq)]
pub struct Args {
    /// With no command, open a conversation, and begin it with this message
    pub prompt: Option<String>,
    #[command(flatten)]
    thread: ThreadFlags,
}

/// The arguments of `threadkeep resume`.
#[derive(clap::Args)]
#[command(mut_args = ThreadFlags::make_global)]
pub struct ResumeArgs {
    /// The thread's id, or its start [default: pick from a list]
    id: Option<String>,
    /// The thread last used in this directory
    #[arg(long, conflicts_with = "id")]
    last: bool,
    #[command(flatten)]
    thread: ThreadFlags,
}

pub async fn start(args: Args, settings: Settings) -> Result<ExitCode> {
    args.prompt.as_deref().map(crate::typo::check).transpose()?;
    let terminal = Terminal::connect(settings.connector()?).await?;
    let client = terminal.client();
    let explicit = ExplicitSettings::read(client, &settings, false).await?;
    let overrides = args.thread.overrides(&explicit, &settings).await?;
    let worktree = args.thread.worktree.then_some(true);
    let Some(session) =
        terminal.start_thread(ThreadStartParams { overrides, worktree, ..Default::default() }).await?
    else {
        return Ok(ExitCode::FAILURE);
    };
    terminal.converse(session, args.prompt).await?;
    Ok(ExitCode::SUCCESS)
}

pub async fn resume(args: ResumeArgs, settings: Settings) -> Result<ExitCode> {
    args.thread.ensure_fit_for_resuming()?;
    let terminal = Terminal::connect(settings.connector()?).await?;
    let client = terminal.client();
    let thread_id = match &args.id {
        Some(prefix) => Some(find::by_prefix(client, prefix).await?),
        None if args.last => Some(find::latest(client, Some(&args.thread.directory()?)).await?),
        None => terminal.pick_thread(&args.thread.directory()?).await?,
    };
    let Some(thread_id) = thread_id else { return Ok(ExitCode::SUCCESS) };
    let explicit = ExplicitSettings::read(client, &settings, true).await?;
    let overrides = args.thread.overrides(&explicit, &settings).await?;
    let session = thread_flags::resume(client, thread_id, overrides, &explicit, true).await?;
    terminal.converse(session, None).await?;
    Ok(ExitCode::SUCCESS)
}
