//! `threadkeep permissions`.

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use threadkeep_agent::approval::Rule;
use threadkeep_config::{Config, HostPattern};
use threadkeep_daemon::ProjectRules;
use threadkeep_protocol::Home;
use threadkeep_rules::RuleSet;

use crate::output;
use crate::settings::Settings;

/// The arguments of `threadkeep permissions`.
#[derive(clap::Args)]
pub struct Args {
    /// The root of the project, if it is not the one that holds this folder
    #[arg(long, global = true, value_name = "DIR")]
    project: Option<std::path::PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List this project's rules (the default)
    List {
        /// List those of every project
        #[arg(long)]
        all: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Let sandboxed commands connect to hosts, or open a job's port on this machine
    Allow {
        /// Such as pypi.org, '*.github.com', localhost:8080 or 10.0.0.0/8
        #[arg(required_unless_present = "port")]
        hosts: Vec<HostPattern>,
        /// A port that is opened whenever a job listens on it
        #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
        port: Vec<u16>,
    },
    /// Refuse connections to hosts, without a question
    Deny {
        #[arg(required = true)]
        hosts: Vec<HostPattern>,
    },
    /// Remove rules, by their numbers in the list or by their hosts
    Remove {
        #[arg(required_unless_present = "all")]
        rules: Vec<String>,
        /// Remove all of this project's
        #[arg(long, conflicts_with = "rules")]
        all: bool,
    },
}

pub fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let sources = settings.sources()?;
    let cwd = sources.cwd.clone();
    let config = Config::load(sources)?;
    let stored = match args.project.map(|folder| cwd.join(folder)) {
        // A project that has been deleted can still have rules to remove.
        Some(gone) if !gone.exists() => ProjectRules::of_root(&config, gone.components().collect()),
        folder => ProjectRules::at(&config, &folder.unwrap_or(cwd)),
    };
    match args.command.unwrap_or(Command::List { all: false, json: false }) {
        Command::List { all, json } => list(&config, &stored, all, json)?,
        Command::Allow { hosts, port } => {
            let hosts = hosts.into_iter().map(|host| Rule::AllowHost(host.into()));
            add(&config, &stored, hosts.chain(port.into_iter().map(Rule::Port)).collect())?
        }
        Command::Deny { hosts } => {
            add(&config, &stored, hosts.into_iter().map(|host| Rule::DenyHost(host.into())).collect())?
        }
        Command::Remove { rules, all } => remove(&stored, &rules, all)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(config: &Config, stored: &ProjectRules, all: bool, json: bool) -> Result<()> {
    let mut projects = if all {
        ProjectRules::of_all(config)?
    } else {
        [(stored.project().to_owned(), stored.read()?)].into()
    };
    projects.retain(|_, rules| !rules.is_empty());
    if json {
        let entries = projects.iter().flat_map(|(project, rules)| {
            let project = project.to_string_lossy();
            let entry = move |(number, rule): (usize, &Rule)| {
                json!({"project": project, "number": number, "text": rule.to_string(), "rule": rule})
            };
            (1..).zip(rules).map(entry)
        });
        return output::json(&entries.collect::<Value>());
    }
    let files = list_files(config)?;
    if projects.is_empty() && files.is_empty() {
        let place = if all { "any project".to_owned() } else { stored.project().display().to_string() };
        return output::say(format!("No rules for {place}. Answering a question with \"always\" makes one."));
    }
    for (project, rules) in projects {
        let row = |(number, rule): (usize, &Rule)| vec![format!("{number:>3}"), rule.to_string()];
        let rows: Vec<_> = (1..).zip(&rules).map(row).collect();
        output::say(format!("In {}, always:\n{}", project.display(), output::table(&rows, None)))?;
    }
    if !files.is_empty() {
        output::say(format!("From files of rules:\n{}", output::table(&files, None)))?;
    }
    Ok(())
}

/// A row for each rule of a file that applies here.
fn list_files(config: &Config) -> Result<Vec<Vec<String>>> {
    let rules = RuleSet::load(config.rules_files()?).map_err(|error| anyhow!(error))?;
    let commands = rules.commands().map(|rule| (rule.decision, rule.words().join(" ") + " …", &rule.place));
    let hosts = rules.hosts().map(|rule| (rule.decision, rule.host.clone().into(), &rule.place));
    Ok(commands
        .chain(hosts)
        .map(|(decision, what, place)| vec![format!("  {decision}"), what, place.clone()])
        .collect())
}

fn add(config: &Config, stored: &ProjectRules, rules: Vec<Rule>) -> Result<()> {
    Home::at(&config.home).create()?;
    stored.add(rules.clone())?;
    let project = stored.project().display();
    rules.iter().try_for_each(|rule| output::say(format!("In {project}, always {rule}.")))
}

fn remove(stored: &ProjectRules, names: &[String], all: bool) -> Result<()> {
    let rules = stored.read()?;
    let find = |name: &String| {
        let is_named = |(number, rule): &(usize, &Rule)| match rule {
            Rule::AllowHost(host) | Rule::DenyHost(host) if host.eq_ignore_ascii_case(name) => true,
            _ => name.parse() == Ok(*number),
        };
        let found = (1..).zip(&rules).find(is_named).map(|(_, rule)| rule.clone());
        found.ok_or_else(|| anyhow!("this project has no rule `{name}`; `threadkeep permissions` lists them"))
    };
    let unwanted = if all { rules.clone() } else { names.iter().map(find).collect::<Result<_>>()? };
    if unwanted.is_empty() {
        return output::say("This project has no rules.");
    }
    stored.remove(&unwanted)?;
    unwanted.iter().try_for_each(|rule| output::say(format!("Removed: {rule}.")))
}
