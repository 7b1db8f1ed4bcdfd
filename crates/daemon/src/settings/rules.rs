//! The rules that last for a project, in the home's `permissions.json`, and what they say of the network.
//!
//! The file is read for each decision, so a rule that is removed stops counting at once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use threadkeep_agent::approval::{Listing, Rule, Rules};
use threadkeep_config::{Config, ConfigError, HostPattern, JsonFile, Network};
use threadkeep_rules::Decision;
use threadkeep_sandbox::proxy::{AddressRules, Permit, Protocol, Target, Upstream};
use url::Url;

use super::TurnConfig;

const FILE_NAME: &str = "permissions.json";

/// The stored rules of one project, which is known by its root's real path.
#[derive(Clone)]
pub struct ProjectRules {
    file: JsonFile,
    project: PathBuf,
}

impl ProjectRules {
    /// For the project that holds `cwd`.
    pub fn at(config: &Config, cwd: &Path) -> Self {
        Self::of_root(config, config.project_root(cwd))
    }

    pub fn of_root(config: &Config, project: PathBuf) -> Self {
        Self { file: file(config), project }
    }

    /// The rules of every project that has some.
    pub fn of_all(config: &Config) -> Result<BTreeMap<PathBuf, Vec<Rule>>, ConfigError> {
        let read = |project: String| {
            let rules = Self::of_root(config, project.into());
            Ok((rules.project.clone(), rules.read()?))
        };
        file(config).read()?.into_iter().map(|(project, _)| read(project)).collect()
    }

    pub fn project(&self) -> &Path {
        &self.project
    }

    pub fn read(&self) -> Result<Vec<Rule>, ConfigError> {
        self.parse(self.file.read()?.get(&self.key()))
    }

    /// Adds those that are new. One for a host takes the place of its opposite.
    pub fn add(&self, new: Vec<Rule>) -> Result<(), ConfigError> {
        self.edit(|rules| {
            for rule in new {
                let opposite = match &rule {
                    Rule::AllowHost(host) => Some(Rule::DenyHost(host.clone())),
                    Rule::DenyHost(host) => Some(Rule::AllowHost(host.clone())),
                    _ => None,
                };
                rules.retain(|old| Some(old) != opposite.as_ref());
                if !rules.contains(&rule) {
                    rules.push(rule);
                }
            }
        })
    }

    pub fn remove(&self, unwanted: &[Rule]) -> Result<(), ConfigError> {
        self.edit(|rules| rules.retain(|rule| !unwanted.contains(rule)))
    }

    /// It blocks until the change is on disk.
    fn edit(&self, change: impl FnOnce(&mut Vec<Rule>)) -> Result<(), ConfigError> {
        self.file.edit(|projects| {
            let mut rules = self.parse(projects.get(&self.key()))?;
            change(&mut rules);
            if rules.is_empty() {
                projects.remove(&self.key());
            } else {
                let rules = serde_json::to_value(rules).map_err(|error| self.file.cannot("write", error))?;
                projects.insert(self.key(), rules);
            }
            Ok(())
        })?
    }

    fn key(&self) -> String {
        self.project.to_string_lossy().into_owned()
    }

    fn parse(&self, rules: Option<&Value>) -> Result<Vec<Rule>, ConfigError> {
        let Some(rules) = rules else { return Ok(Vec::new()) };
        serde_json::from_value(rules.clone()).map_err(|error| {
            self.file.cannot("read", format!("a rule of {} is not valid ({error}); remove it", self.key()))
        })
    }
}

fn file(config: &Config) -> JsonFile {
    JsonFile::new(&config.home, FILE_NAME, "delete the file to be asked again")
}

impl TurnConfig {
    pub fn project_rules(&self) -> ProjectRules {
        ProjectRules::at(&self.config, self.settings.project_cwd())
    }

    /// Whether a client or a role has restricted the thread to an empty list at `path`, which sets the project's rules aside too.
    fn has_emptied(&self, path: &[&str]) -> bool {
        let [first, rest @ ..] = path else { return false };
        let mut tables = self.settings.role_restrictions.iter().chain([&self.settings.stored_restrictions]);
        tables.any(|table| rest.iter().fold(table.get(*first), |table, key| table?.get(key)).is_some())
    }

    pub(super) fn takes_allowing_rules(&self) -> bool {
        !self.has_emptied(&["approved_commands"])
    }

    /// The rules that could allow a script with these parts. A file that cannot be read gives none, so the user is asked.
    pub fn command_rules(&self, parts: &[Vec<String>]) -> Rules {
        let mut rules = Rules { prefixes: self.config.approved_commands.clone(), project: Vec::new() };
        rules.prefixes.extend(parts.iter().filter(|words| self.file_allows(words)).cloned());
        if self.takes_allowing_rules() {
            rules.project = self.project_rules().read().unwrap_or_default();
        }
        if self.has_emptied(&["network", "allow"]) {
            rules.project.retain(|rule| !matches!(rule, Rule::AllowHost(_)));
        }
        rules
    }

    pub fn listing_of_port(&self, port: u16) -> Listing {
        let is_listed = self.project_rules().read().is_ok_and(|rules| rules.contains(&Rule::Port(port)));
        if is_listed { Listing::Allowed } else { Listing::Unlisted }
    }

    /// What the rules say of a host, and how it would be reached. The error says why no yes could help.
    pub fn route_to(&self, target: &Target) -> Result<(Listing, Permit), String> {
        let Network { allow, deny } = self.hosts()?;
        let matches = |pattern: &HostPattern| pattern.matches(&target.host, target.port);
        if deny.iter().any(matches) {
            return Ok((Listing::Denied, Permit::default()));
        }
        let ranges = |patterns: &[HostPattern]| {
            patterns.iter().flat_map(|pattern| pattern.addresses(target.port)).collect()
        };
        let addresses = AddressRules { allowed: ranges(&allow), denied: ranges(&deny) };
        addresses.check_host(&target.host)?;
        let mut host_rules = self.rule_set().map_err(|error| error.message)?.hosts();
        let prompts = host_rules.any(|rule| rule.decision == Decision::Prompt && matches(&rule.host));
        let listing =
            if !prompts && allow.iter().any(matches) { Listing::Allowed } else { Listing::Unlisted };
        Ok((listing, Permit { addresses, upstream: self.upstream_for(target)? }))
    }

    /// The hosts of the configuration, the project and the files of rules. A file that cannot be read may hold a denial, so it is an error.
    fn hosts(&self) -> Result<Network, String> {
        let mut hosts = self.config.network.clone();
        let may_allow = !self.has_emptied(&["network", "allow"]);
        let parse = |host: &str| host.parse().map_err(|why| format!("In {FILE_NAME}, {why}."));
        for rule in self.project_rules().read().map_err(|error| error.to_string())? {
            match rule {
                Rule::AllowHost(host) if may_allow => hosts.allow.push(parse(&host)?),
                Rule::DenyHost(host) => hosts.deny.push(parse(&host)?),
                _ => {}
            }
        }
        for rule in self.rule_set().map_err(|error| error.message)?.hosts() {
            match rule.decision {
                Decision::Allow if may_allow => hosts.allow.push(rule.host.clone()),
                Decision::Forbidden => hosts.deny.push(rule.host.clone()),
                _ => {}
            }
        }
        Ok(hosts)
    }

    fn upstream_for(&self, target: &Target) -> Result<Option<Upstream>, String> {
        let scheme = if target.protocol == Protocol::Http { "http" } else { "https" };
        let url = Url::parse(&format!("{scheme}://{target}")).map_err(|error| error.to_string())?;
        let Some((name, address)) = threadkeep_http::proxy_for(&self.config.env, &url) else {
            return Ok(None);
        };
        // Going around it could be against the rules of the user's network.
        Upstream::parse(&address)
            .map(Some)
            .ok_or_else(|| format!("The user's {name} is not the http:// or socks5:// address of a proxy."))
    }
}
