//! The `threadkeep` binary: one module for each command.

mod acp;
mod app_server;
mod completions;
mod conversation;
mod daemon;
mod demo;
mod doctor;
mod exec;
mod guard;
mod hooks;
mod import;
mod login;
mod mcp;
mod merge;
mod output;
mod permissions;
mod ps;
mod sandbox;
mod scripted;
mod settings;
mod thread_flags;
mod threads;
mod trust;
mod typo;
mod undo;
mod usage;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use threadkeep_client::text;
use threadkeep_protocol::{PROTOCOL_LEVEL, VERSION};

use crate::app_server::ServerFlags;
use crate::settings::Settings;

/// A coding agent that runs as one local daemon and keeps every thread
#[derive(Parser)]
#[command(name = "threadkeep", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    conversation: conversation::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Join a thread in the terminal, whether or not it is running
    Resume(conversation::ResumeArgs),
    /// Run one task with nobody to ask, and print the answer
    Exec(Box<exec::Args>),
    /// List, search, show, export, archive or delete threads
    Threads(threads::Args),
    /// Bring Codex's stored sessions in as threads
    Import(import::Args),
    /// Show or stop what runs and waits: threads, sub-agents and jobs
    Ps(ps::Args),
    /// Take back a thread's last turn and what it did to files
    Undo(undo::Args),
    /// Bring a thread's changes from its worktree into your working tree
    Merge(merge::Args),
    /// Store an API key, or sign in with ChatGPT
    Login(login::Args),
    /// Remove a stored key or sign-in
    Logout(login::LogoutArgs),
    /// List the hooks that the guard has disabled, or put them back
    Guard(guard::Args),
    /// Show tokens, cache hits and cost
    Usage(usage::Args),
    /// Check the settings, the endpoint, the sandbox and the store
    Doctor(doctor::Args),
    #[command(flatten)]
    Resident(Resident),
    /// Serve the Agent Client Protocol to Zed, JetBrains, Neovim or Emacs
    Acp(acp::Args),
    /// List, add, remove or sign in to MCP servers
    Mcp(mcp::Args),
    /// List, add or remove this project's rules for commands, hosts and ports
    Permissions(permissions::Args),
    /// Review this project's own settings, and let them apply
    Trust(trust::Args),
    /// List your hooks, and trust them
    Hooks(hooks::Args),
    /// Run a command in the sandbox that the agent's commands get
    Sandbox(sandbox::Args),
    /// Watch a thread outlive its daemon, with no key and no network
    Demo,
    /// Serve a scripted model, to build a frontend without a key
    Scripted(scripted::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

// Editors wait for these and keep them running, so they are parsed without building every other command.
#[derive(Parser)]
enum Resident {
    /// Serve the app-server protocol to an editor or an SDK
    AppServer(app_server::Args),
    /// Run, inspect or stop the daemon
    Daemon(daemon::Args),
}

impl Resident {
    fn run(self, settings: Settings) -> Result<ExitCode> {
        match self {
            Self::AppServer(args) => app_server::run(args, settings),
            Self::Daemon(args) => daemon::run(args, settings),
        }
    }
}

/// This is kept out of `main`, whose stack frame a front holds for life.
#[inline(never)]
fn parse_and_run() -> Result<ExitCode> {
    let matches = command().try_get_matches().unwrap_or_else(|error| with_quoting_tip(error).exit());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    run(cli, Settings::from_matches(&matches))
}

/// Clap takes the second word of a prompt with no quotes for a mistaken command.
fn with_quoting_tip(mut error: clap::Error) -> clap::Error {
    let context = |kind| error.get(kind).map(ToString::to_string);
    let word = context(ContextKind::InvalidSubcommand).or(context(ContextKind::InvalidArg));
    let is_extra = matches!(error.kind(), ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument);
    if is_extra
        && word.is_some_and(|word| !word.starts_with('-'))
        && context(ContextKind::Usage).is_some_and(|usage| usage.contains("[PROMPT]"))
    {
        error.remove(ContextKind::SuggestedSubcommand);
        let tip = "a prompt of several words goes in quotes";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn run(cli: Cli, settings: Settings) -> Result<ExitCode> {
    let Some(command) = cli.command else { return block_on(conversation::start(cli.conversation, settings)) };
    // Ignoring them could drop a restriction. These two share the flags with the top level.
    let takes_flags = matches!(command, Command::Exec(_) | Command::Resume(_));
    ensure!(
        cli.conversation == conversation::Args::default()
            || (takes_flags && cli.conversation.has_only_shared_flags()),
        "a prompt, and flags such as --add-dir, go after the command's name"
    );
    match command {
        Command::Resume(args) => block_on(conversation::resume(args, settings)),
        Command::Exec(args) => exec::run(*args, settings),
        Command::Threads(args) => block_on(threads::run(args, settings)),
        Command::Import(args) => block_on(import::run(args, settings)),
        Command::Ps(args) => block_on(ps::run(args, settings)),
        Command::Undo(args) => block_on(undo::run(args, settings)),
        Command::Merge(args) => block_on(merge::run(args, settings)),
        Command::Login(args) => block_on(login::run(args, settings)),
        Command::Logout(args) => block_on(login::log_out(args, settings)),
        Command::Guard(args) => block_on(guard::run(args, settings)),
        Command::Usage(args) => block_on(usage::run(args, settings)),
        Command::Doctor(args) => block_on(doctor::run(args, settings)),
        Command::Resident(command) => command.run(settings),
        Command::Acp(args) => block_on(acp::run(args, settings)),
        Command::Mcp(args) => mcp::run(args, settings),
        Command::Permissions(args) => permissions::run(args, settings),
        Command::Trust(args) => trust::run(args, settings),
        Command::Hooks(args) => hooks::run(args, settings),
        Command::Sandbox(args) => sandbox::run(args, settings),
        Command::Demo => block_on(demo::run()),
        Command::Scripted(args) => scripted::run(args),
        Command::Completions(args) => completions::run(args),
    }
}

fn main() -> ExitCode {
    let resident = Settings::add_flags(ServerFlags::augment_args(Resident::command())).try_get_matches();
    let resident = resident.and_then(|matches| {
        let flags = ServerFlags::from_arg_matches(&matches)?;
        Ok((Resident::from_arg_matches(&matches)?, flags, Settings::from_matches(&matches)))
    });
    let outcome = match resident {
        Ok((command, flags, settings)) => flags.apply(settings).and_then(|settings| command.run(settings)),
        Err(_) => parse_and_run(),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough needs no message.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::from(128 + rustix::process::Signal::PIPE.as_raw() as u8);
        }
        report("error", format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn command() -> clap::Command {
    let command = Settings::add_flags(Cli::command());
    // Clients that start `codex` refuse to go on unless its version has this form.
    if std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("codex")) {
        let version: &str = format!("{PROTOCOL_LEVEL} (threadkeep {VERSION})").leak();
        return command.name("codex-cli").version(version);
    }
    command
}

/// Tells the user on standard error. Unlike `eprintln!`, it survives that being closed.
fn report(label: &str, message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{label}: {}", text::printable(&message.to_string()));
}

/// Runs an asynchronous command on this thread.
fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A blocked read of standard input must not keep the process alive.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_flags_collide() {
        super::command().debug_assert();
    }
}
