//! `threadkeep completions`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

/// The arguments of `threadkeep completions`.
#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Result<ExitCode> {
    // Into memory first, because the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::command(), "threadkeep", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
