//! From the layers of configuration, a client's context and a request to what a turn runs with.
//!
//! [`resolve`] is the only way there.

mod client;
mod patch;
pub mod profiles;
pub mod restrictions;
mod rule_files;
mod rules;

use std::sync::OnceLock;

use serde_json::{Map, Value};
use threadkeep_agent::Settings;
use threadkeep_agent::tools::{agents, goal, job, plan, shell, view_image};
use threadkeep_config::Config;
use threadkeep_mcp as mcp;
use threadkeep_rules::RuleSet;
use threadkeep_sandbox::Policy;
use threadkeep_tools::shell::policy_for;

pub use self::client::ClientContext;
pub use self::patch::{SettingsPatch, keep_in_worktree};
pub use self::rule_files::load_rule_set;
pub use self::rules::ProjectRules;
use crate::error::Result;

/// The `config` of a request: settings by their dotted keys.
pub type Overrides = Map<String, Value>;

/// Where a turn works and by which rules. It holds still until the turn ends or a setting changes.
#[derive(Clone)]
pub struct TurnConfig {
    pub config: Config,
    pub settings: Settings,
    /// The `config` of requests that went into it. It can hold keys, so it is never stored.
    pub overrides: Overrides,
    policy: OnceLock<Policy>,
    rule_set: OnceLock<Result<RuleSet>>,
}

/// Applies `patch` to a thread's settings, or to the defaults if there is no thread yet. The files are read
/// anew each time, so an edit counts from the next turn.
///
/// From weakest to strongest, the layers are: the client's files, the project's, the client's flags, the thread's
/// `overrides`, what the client joined it with, the patch's `config`, and the restrictions that the thread has stored.
pub fn resolve(
    client: &ClientContext,
    overrides: &Overrides,
    current: Option<&Settings>,
    mut patch: SettingsPatch,
) -> Result<TurnConfig> {
    let mut overrides = overrides.clone();
    overrides.extend(client.joined_with.clone());
    overrides.extend(patch.config.clone());

    let mut sources = client.sources_in(&patch.project_folder(current));
    sources.thread = overrides.clone();
    sources.stored_restrictions =
        current.map(|current| current.stored_restrictions.clone()).unwrap_or_default();
    sources.role_restrictions = current.map(|current| current.role_restrictions.clone()).unwrap_or_default();
    sources.store_restrictions(&patch.config)?;
    let stored_restrictions = sources.stored_restrictions.clone();
    let mut config = Config::load(sources)?;

    let mut settings = match current {
        Some(current) => current.clone(),
        None => patch.defaults(&config, &client.cwd)?,
    };
    settings.stored_restrictions = stored_restrictions;
    patch.add_config_keys(&config, &settings);
    patch.apply(&mut settings, &config)?;
    settings.hooks = config.hooks.events();
    restrictions::hold_to_project(&mut settings, &mut config);
    Ok(TurnConfig { config, settings, overrides, policy: OnceLock::new(), rule_set: OnceLock::new() })
}

impl TurnConfig {
    /// The same configuration, for a thread that takes other settings than those resolved.
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { settings, policy: OnceLock::new(), ..self }
    }

    /// Made when first needed, because resolving its paths takes longer than the rest of starting a thread.
    pub fn policy(&self) -> &Policy {
        let Self { config, settings, .. } = self;
        self.policy.get_or_init(|| policy_for(config, &settings.sandbox_in_force(), &settings.cwd))
    }

    pub fn mcp_scope<'a>(&'a self, thread: &'a str) -> mcp::Scope<'a> {
        mcp::Scope { config: &self.config, cwd: &self.settings.cwd, thread: Some(thread) }
    }

    /// Whether a built-in tool is switched on.
    pub fn allows_tool(&self, tool: &str) -> bool {
        let switches = &self.config.tools;
        match tool {
            plan::NAME => switches.update_plan,
            goal::NAME => true,
            _ if self.settings.has_no_workspace => false,
            shell::NAME | job::NAME => switches.shell,
            view_image::NAME => switches.view_image,
            _ if agents::NAMES.contains(&tool) => switches.agents,
            _ => true,
        }
    }
}

/// Whether `after` says anything of MCP servers that `before` does not.
pub fn brings_servers(after: &Overrides, before: &Overrides) -> bool {
    after.iter().any(|(key, value)| key.starts_with("mcp_servers") && before.get(key) != Some(value))
}
