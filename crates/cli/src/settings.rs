//! The flags that every command takes, before or after its name.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgMatches, Command};
use threadkeep_client::{Client, Connector};
use threadkeep_config::{Config, Env, Sources};
use threadkeep_protocol::Home;

/// What the command line says about configuration.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// Each `key=value`, in order. Later ones win.
    pub overrides: Vec<String>,
    pub profile: Option<String>,
}

impl Settings {
    /// Adds the flags at every level. Clap's own global flags would keep only the innermost level's values.
    pub fn add_flags(command: Command) -> Command {
        let flag = |name: &'static str, value, help| {
            Arg::new(name)
                .long(name)
                .value_name(value)
                .help(help)
                .action(ArgAction::Append)
                .display_order(900)
        };
        let config =
            flag("config", "KEY=VALUE", "Override a setting of config.toml; VALUE is TOML or plain text");
        command
            .arg(config.short('c').value_parser(key_and_value))
            .arg(flag("profile", "NAME", "Use a profile of config.toml").short('p'))
            .arg(flag("enable", "FEATURE", "Short for -c features.FEATURE=true").hide_short_help(true))
            .arg(flag("disable", "FEATURE", "Short for -c features.FEATURE=false").hide_short_help(true))
            .mut_subcommands(Self::add_flags)
    }

    pub fn from_matches(matches: &ArgMatches) -> Self {
        let mut settings = Self::default();
        for level in std::iter::successors(Some(matches), |level| Some(level.subcommand()?.1)) {
            let values = |name| level.get_many::<String>(name).into_iter().flatten();
            settings.overrides.extend(values("config").cloned());
            settings.overrides.extend(values("enable").map(|name| format!("features.{name}=true")));
            settings.overrides.extend(values("disable").map(|name| format!("features.{name}=false")));
            settings.profile = values("profile").next_back().cloned().or(settings.profile);
        }
        settings
    }

    /// Reaches the daemon with these settings and this process's directory and environment.
    pub fn connector(&self) -> Result<Connector> {
        Ok(Connector::current(self.overrides.clone(), self.profile.clone())?)
    }

    /// A client for a command that only makes requests.
    pub async fn client(&self) -> Result<Client> {
        let (client, _) = Client::connect(&self.connector()?, "threadkeep_cli").await?;
        Ok(client)
    }

    /// What the daemon would read this process's configuration from.
    pub fn sources(&self) -> Result<Sources> {
        Ok(Sources {
            home: Home::from_env()?.path().to_owned(),
            env: Env::current(),
            cwd: current_dir()?,
            project: Some(current_dir()?),
            profile: self.profile.clone(),
            overrides: self.overrides.clone(),
            ..Sources::default()
        })
    }

    pub fn config(&self) -> Result<Config> {
        Ok(Config::load(self.sources()?)?)
    }
}

pub fn current_dir() -> Result<PathBuf> {
    std::env::current_dir().context("cannot find the current directory")
}

fn key_and_value(text: &str) -> Result<String, &'static str> {
    match text.split_once('=') {
        Some((key, _)) if !key.trim().is_empty() => Ok(text.to_owned()),
        _ => Err("expected KEY=VALUE, such as sandbox_mode=read-only"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_on_both_sides_of_a_command_add_up_in_order() {
        let line = "threadkeep -c a=1 -p outer daemon --config b=2 --enable x status -c a=3 --profile inner";
        let settings = Settings::from_matches(&crate::command().get_matches_from(line.split(' ')));
        assert_eq!(settings.overrides, ["a=1", "b=2", "features.x=true", "a=3"]);
        assert_eq!(settings.profile.as_deref(), Some("inner"));
    }

    #[test]
    fn an_override_without_a_value_is_refused() {
        let error = crate::command().try_get_matches_from(["threadkeep", "-c", "model", "app-server"]);
        assert!(error.unwrap_err().to_string().contains("expected KEY=VALUE"));
    }
}
