//! `threadkeep app-server`: fronts that copy bytes between a client and the daemon.
//!
//! Every editor keeps one running, so they use no runtime: two blocked threads for each client.

mod flags;
mod listen;
mod relay;
mod stdio;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use threadkeep_protocol::schema;

pub use self::flags::ServerFlags;
use crate::settings::Settings;

/// The arguments of `threadkeep app-server`.
#[derive(clap::Args)]
pub struct Args {
    /// stdio://, unix://PATH, or unix:// for app-server.sock in the home
    #[arg(long, value_name = "URL", default_value = "stdio://", value_parser = parse_transport)]
    listen: Transport,
    /// Short for --listen stdio://
    #[arg(long, conflicts_with = "listen")]
    stdio: bool,
    /// Passed by clients of Codex. Threadkeep has no analytics.
    #[arg(long, hide = true)]
    analytics_default_enabled: bool,
    #[command(flatten)]
    flags: ServerFlags,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write the protocol's JSON Schema
    GenerateJsonSchema(Generate),
    /// Write the protocol's TypeScript types
    GenerateTs(Generate),
}

#[derive(clap::Args)]
struct Generate {
    /// The folder to write into
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// Passed by scripts written for Codex. Every method is always included.
    #[arg(long, hide = true)]
    experimental: bool,
}

#[derive(Clone)]
enum Transport {
    Stdio,
    Unix(Option<PathBuf>),
}

fn parse_transport(url: &str) -> Result<Transport, &'static str> {
    match url.split_once("://") {
        Some(("stdio", "")) => Ok(Transport::Stdio),
        Some(("unix", path)) => Ok(Transport::Unix((!path.is_empty()).then(|| path.into()))),
        _ => Err(
            "expected stdio:// or unix://PATH; from another machine, use `ssh HOST threadkeep app-server`",
        ),
    }
}

pub fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let settings = args.flags.apply(settings)?;
    match (args.command, args.listen) {
        (Some(Command::GenerateJsonSchema(to)), _) => {
            write(&to.out, schema::JSON_SCHEMA_FILE, schema::JSON_SCHEMA)
        }
        (Some(Command::GenerateTs(to)), _) => write(&to.out, schema::TYPESCRIPT_FILE, schema::TYPESCRIPT),
        (None, Transport::Stdio) => stdio::serve(&settings),
        (None, Transport::Unix(path)) => listen::serve(path, &settings.connector()?),
    }
}

fn write(folder: &Path, name: &str, text: &str) -> Result<ExitCode> {
    let path = folder.join(name);
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(&path, text))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(ExitCode::SUCCESS)
}
