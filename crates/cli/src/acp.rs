//! `threadkeep acp`.

use std::process::ExitCode;

use anyhow::{Result, anyhow};

use crate::settings::Settings;

/// The arguments of `threadkeep acp`.
#[derive(clap::Args)]
pub struct Args {
    /// Give each new session a git worktree of its own
    #[arg(long)]
    worktree: bool,
    /// Editors add this to their command to sign the user in, in a terminal.
    #[arg(long, hide = true)]
    login: bool,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let connector = settings.connector()?;
    if args.login {
        let method = threadkeep_terminal::sign_in(&connector, None).await?;
        return Ok(if method.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    threadkeep_acp::serve(connector, args.worktree)
        .await
        .map_err(|error| anyhow!("lost the editor: {error}"))?;
    Ok(ExitCode::SUCCESS)
}
