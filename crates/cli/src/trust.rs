//! `threadkeep trust`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use threadkeep_config::{Config, Sources, set_trust};
use threadkeep_protocol::{ProjectTrustResponse, TrustStatus};

use crate::output::{self, say};
use crate::settings::Settings;
use crate::thread_flags::folder;

/// The arguments of `threadkeep trust`.
#[derive(clap::Args)]
pub struct Args {
    /// A folder of the project, if not this one
    #[arg(value_name = "DIR", value_parser = folder)]
    folder: Option<PathBuf>,
    /// Trust without asking
    #[arg(short, long, group = "action")]
    yes: bool,
    /// Take back all trust in the project
    #[arg(long, group = "action")]
    revoke: bool,
    /// Show what is trusted and what is left out, and change nothing
    #[arg(long, group = "action")]
    show: bool,
    /// The same, as JSON
    #[arg(long, group = "action")]
    json: bool,
}

pub fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let sources = settings.sources()?;
    let sources = Sources { project: args.folder.or(sources.project.clone()), ..sources };
    if args.revoke {
        let project = set_trust(&sources, false, None)?.project;
        say(format!("Only what restricts now applies of the settings of {}.", project.display()))?;
        return Ok(ExitCode::SUCCESS);
    }
    let found = Config::load(sources.clone())?.project_trust()?;
    if args.json {
        output::json(&found)?;
        return Ok(ExitCode::SUCCESS);
    }
    show(&found)?;
    if args.show || !found.needs_trust {
        return Ok(ExitCode::SUCCESS);
    }
    let question = "These can run programs as you, outside the sandbox. Trust them as they are now?";
    if !output::consents(args.yes, question)? {
        bail!("nothing was trusted");
    }
    set_trust(&sources, true, Some(&found.hash))?;
    say("Trusted. After an edit, a file needs trust again.")?;
    Ok(ExitCode::SUCCESS)
}

/// A file that waits for trust is shown whole, since its content is what the user trusts.
fn show(found: &ProjectTrustResponse) -> Result<()> {
    if found.files.is_empty() {
        return say(format!("{} has no settings of its own.", found.project.display()));
    }
    for file in &found.files {
        let path = file.path.display();
        if file.left_out.is_empty() {
            let state = if file.status == TrustStatus::Trusted { "trusted" } else { "needs no trust" };
            say(format!("{path}: {state}"))?;
            continue;
        }
        let state = if file.status == TrustStatus::Modified { "has changed" } else { "not trusted" };
        say(format!("{path}: {state}"))?;
        file.text.lines().try_for_each(|line| say(format!("  | {line}")))?;
        say(format!("  Left out: {}\n", file.left_out.join(", ")))?;
    }
    Ok(())
}
