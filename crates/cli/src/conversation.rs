//! Bare `threadkeep` and `threadkeep resume`, which open a thread in the terminal client.

use std::process::ExitCode;

use anyhow::Result;
use threadkeep_client::find;
use threadkeep_protocol::ThreadStartParams;
use threadkeep_terminal::Terminal;

use crate::settings::Settings;
use crate::thread_flags::{self, ExplicitSettings, Lists, ThreadFlags};

/// The arguments of `threadkeep` with no command.
#[derive(clap::Args, Default, PartialEq)]
pub struct Args {
    /// With no command, open a conversation, and begin it with this message
    prompt: Option<String>,
    #[command(flatten)]
    lists: Lists,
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
    lists: Lists,
    #[command(flatten)]
    thread: ThreadFlags,
}

impl Args {
    /// Whether it has only what `exec` and `resume` get from the top level.
    pub fn has_only_shared_flags(&self) -> bool {
        self.prompt.is_none() && self.lists == Lists::default()
    }
}

pub async fn start(args: Args, settings: Settings) -> Result<ExitCode> {
    let settings = args.thread.apply(settings);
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
    if let Some(warning) = thread_flags::add_folders(client, &session, &args.lists.add_dir).await? {
        crate::report("warning", warning);
    }
    terminal.converse(session, args.prompt, &args.lists.image).await?;
    Ok(ExitCode::SUCCESS)
}

pub async fn resume(args: ResumeArgs, settings: Settings) -> Result<ExitCode> {
    args.thread.ensure_fit_for_resuming()?;
    let settings = args.thread.apply(settings);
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
    if !args.lists.add_dir.is_empty() {
        // The flags may have changed the sandbox, and joining twice on one connection would repeat events.
        let other = settings.client().await?;
        let current = thread_flags::current(&other, session.thread.id.clone()).await?;
        if let Some(warning) = thread_flags::add_folders(&other, &current, &args.lists.add_dir).await? {
            crate::report("warning", warning);
        }
    }
    terminal.converse(session, None, &args.lists.image).await?;
    Ok(ExitCode::SUCCESS)
}
