//! `threadkeep hooks`.

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use threadkeep_config::{Config, Hook, Sources};
use threadkeep_protocol::{ConfigBatchWriteParams, TrustStatus};

use crate::output::{self, say};
use crate::settings::Settings;

/// The arguments of `threadkeep hooks`.
#[derive(clap::Args)]
pub struct Args {
    /// Print the list as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the hooks that apply in this folder (the default)
    List,
    /// Let hooks run as they are now
    Trust {
        /// Their numbers in the list, or their keys
        hooks: Vec<String>,
        /// Every one that waits for trust (the default)
        #[arg(long, conflicts_with = "hooks")]
        all: bool,
        /// Trust without asking
        #[arg(short, long)]
        yes: bool,
    },
    /// Keep hooks from running until they are trusted again
    Revoke {
        /// Their numbers in the list, or their keys
        #[arg(required = true)]
        hooks: Vec<String>,
    },
}

pub fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let sources = settings.sources()?;
    let hooks = Config::load(sources.clone())?.hooks;
    hooks.warnings.iter().for_each(|warning| crate::report("warning", warning));
    match args.command.unwrap_or(Command::List) {
        Command::List if args.json => {
            output::json(&hooks.all.iter().map(|hook| &hook.about).collect::<Vec<_>>())?
        }
        Command::List => list(&hooks.all)?,
        Command::Trust { hooks: names, yes, .. } => trust(&sources, &hooks.all, &names, yes)?,
        Command::Revoke { hooks: names } => {
            write(&sources, &named(&hooks.all, &names)?, false)?;
            say("They no longer run.")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(hooks: &[Hook]) -> Result<()> {
    if hooks.is_empty() {
        return say("No hooks apply in this folder.");
    }
    hooks.iter().try_for_each(show)?;
    if hooks.iter().any(Hook::needs_trust) {
        say("\nOnly trusted hooks run. To trust them: threadkeep hooks trust [NUMBER...]")?;
    }
    Ok(())
}

/// The command is shown whole, since it is what the user trusts.
fn show(Hook { about, .. }: &Hook) -> Result<()> {
    let state = match about.trust_status {
        _ if !about.enabled => "off",
        TrustStatus::Untrusted => "untrusted",
        TrustStatus::Modified => "modified",
        TrustStatus::Trusted => "trusted",
        TrustStatus::Managed => "managed",
    };
    let matcher = about.matcher.as_ref().map(|matcher| format!(" {matcher:?}")).unwrap_or_default();
    let (number, event, file) =
        (about.display_order + 1, about.event_name.name(), about.source_path.display());
    say(format!("{number:>3}  {state:<9}  {event}{matcher}, in {file}"))?;
    about.command.lines().try_for_each(|line| say(format!("     | {line}")))
}

fn named<'a>(hooks: &'a [Hook], names: &[String]) -> Result<Vec<&'a Hook>> {
    let find = |name: &String| {
        let is_named =
            |hook: &&Hook| hook.about.key == *name || name.parse() == Ok(hook.about.display_order + 1);
        match hooks.iter().find(is_named) {
            Some(hook) if hook.about.is_managed => bail!("hook `{name}` is this machine's administrator's"),
            found => found.ok_or_else(|| anyhow!("there is no hook `{name}`; `threadkeep hooks` lists them")),
        }
    };
    names.iter().map(find).collect()
}

fn trust(sources: &Sources, hooks: &[Hook], names: &[String], yes: bool) -> Result<()> {
    let mut chosen = named(hooks, names)?;
    if names.is_empty() {
        chosen.extend(hooks.iter().filter(|hook| hook.needs_trust()));
    }
    if chosen.is_empty() {
        return say("No hook waits for trust.");
    }
    chosen.iter().try_for_each(|hook| show(hook))?;
    if !output::consents(yes, "These run as you, outside the sandbox. Trust them as they are now?")? {
        bail!("nothing was trusted");
    }
    write(sources, &chosen, true)?;
    let is_chosen = |hook: &&Hook| chosen.iter().any(|chosen| chosen.about.key == hook.about.key);
    if Config::load(sources.clone())?.hooks.all.iter().filter(is_chosen).any(Hook::needs_trust) {
        bail!("this project is marked untrusted, so its hooks do not run; `threadkeep trust` changes that");
    }
    say("Trusted. After an edit, a hook needs trust again.")
}

fn write(sources: &Sources, hooks: &[&Hook], trusted: bool) -> Result<()> {
    let edits = hooks.iter().map(|hook| hook.trust_edit(trusted)).collect();
    threadkeep_config::edit(sources, &ConfigBatchWriteParams { edits, ..Default::default() })?;
    Ok(())
}
