//! `threadkeep guard`: what the guard has disabled, and putting it back.

use std::process::ExitCode;

use anyhow::Result;
use threadkeep_protocol::{DisabledFile, GuardListParams, GuardRestoreParams};

use crate::output::{local_time, say};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List what the guard has disabled, and where each file is kept [default]
    List,
    /// Put disabled files back, because they are yours
    Restore {
        /// The id from the warning, or from the list
        id: String,
    },
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let client = settings.client().await?;
    if let Some(Command::Restore { id }) = args.command {
        let files = client.call(GuardRestoreParams { id }).await?.restored.files;
        files.iter().try_for_each(|file| say(format!("Put back {}", file.path.display())))?;
        return Ok(ExitCode::SUCCESS);
    }
    let batches = client.call(GuardListParams {}).await?.data;
    for batch in &batches {
        say(format!("{}  {}", batch.id, local_time(batch.at)))?;
        for DisabledFile { path, description, kept_at } in &batch.files {
            say(format!("  {}: {description}, kept at {}", path.display(), kept_at.display()))?;
        }
    }
    say(if batches.is_empty() {
        "The guard has disabled nothing."
    } else {
        "Read a file before you put it back: threadkeep guard restore ID"
    })?;
    Ok(ExitCode::SUCCESS)
}
