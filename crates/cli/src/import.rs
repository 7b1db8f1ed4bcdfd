//! `threadkeep import`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use threadkeep_client::{Client, Event};
use threadkeep_protocol::{
    ServerNotification, ThreadImportParams, ThreadImportProgressNotification, ThreadImportResponse,
};

use crate::output::{self, say};
use crate::report;
use crate::settings::Settings;

/// Where progress cannot be redrawn, it gets this many lines.
const PROGRESS_LINES: u32 = 10;

/// The arguments of `threadkeep import`.
#[derive(clap::Args)]
pub struct Args {
    /// Codex's folder [default: $CODEX_HOME, or else ~/.codex]
    from: Option<PathBuf>,
    /// Print JSON: the answer to thread/import
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let (client, mut events) = Client::connect(&settings.connector()?, "threadkeep_cli").await?;
    let mut import = std::pin::pin!(client.call(ThreadImportParams { from: args.from }));
    let outcome = loop {
        tokio::select! {
            biased;
            event = events.next() => {
                if let Event::Notification(ServerNotification::ThreadImportProgress(progress)) = event? {
                    show_progress(progress);
                }
            }
            outcome = &mut import => break outcome?,
        }
    };
    if args.json {
        output::json(&outcome)?;
        return Ok(ExitCode::SUCCESS);
    }
    for skipped in &outcome.skipped {
        report("skipped", format_args!("{}: {}", skipped.path.display(), skipped.reason));
    }
    say(describe(&outcome))?;
    Ok(ExitCode::SUCCESS)
}

fn show_progress(ThreadImportProgressNotification { done, total }: ThreadImportProgressNotification) {
    let is_terminal = io::stderr().is_terminal();
    if is_terminal || done == total || done.is_multiple_of(total.div_ceil(PROGRESS_LINES)) {
        let end = if is_terminal && done < total { '\r' } else { '\n' };
        let _ = write!(io::stderr(), "Read {done} of {total} sessions{end}");
    }
}

fn describe(outcome: &ThreadImportResponse) -> String {
    let counts = [
        (outcome.imported, "imported"),
        (outcome.updated, "brought up to date"),
        (outcome.unchanged, "already here"),
        (outcome.left_out, "left out as empty or a sub-agent's"),
        (outcome.skipped.len() as u32, "skipped"),
    ];
    let parts: Vec<_> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    if parts.is_empty() {
        return format!("There are no sessions in {}.", outcome.from.display());
    }
    format!("{}. `threadkeep threads` lists them, and `threadkeep resume` opens one.", parts.join(", "))
}
