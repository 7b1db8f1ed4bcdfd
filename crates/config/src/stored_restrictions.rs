//! The restrictions of a thread's `config` that are stored with it, so that none lapses at a restart.

use std::path::Path;

use serde_json::Value;

use crate::layers::{Layer, Table, get};
use crate::{Config, ConfigError, Sources, restrictions};

/// Whether a value takes something away. One that does not is never stored, so that it cannot outlast a
/// later change of the user's own settings.
type Restricts = fn(&Value) -> bool;

const ALWAYS: Restricts = |_| true;
const IF_ON: Restricts = |value| restrictions::switch(value) == Some(true);
const IF_OFF: Restricts = |value| restrictions::switch(value) == Some(false);
const IF_EMPTY: Restricts = |value| value.as_array().is_some_and(Vec::is_empty);
const IF_IT_ASKS: Restricts = |value| value != "approve";

/// None of these can hold a secret. `*` is any name.
const STORABLE: &[(&str, Restricts)] = &[
    ("agents.enabled", IF_OFF),
    ("approved_commands", IF_EMPTY),
    ("features.multi_agent", IF_OFF),
    ("features.network_proxy", IF_ON),
    ("features.shell_tool", IF_OFF),
    ("features.view_image", IF_OFF),
    ("mcp_servers.*.default_tools_approval_mode", IF_IT_ASKS),
    ("mcp_servers.*.disabled_tools", ALWAYS),
    ("mcp_servers.*.enabled", IF_OFF),
    ("mcp_servers.*.enabled_tools", ALWAYS),
    ("mcp_servers.*.tools.*.approval_mode", IF_IT_ASKS),
    ("mcp_servers.*.tools.*.enabled", IF_OFF),
    ("network.allow", IF_EMPTY),
    ("network.deny", ALWAYS),
    ("repeated_failure_limit", |value| value != 0),
    ("sandbox_paths.hide", ALWAYS),
    ("sandbox_paths.hide_matching", ALWAYS),
    ("sandbox_paths.reveal", IF_EMPTY),
    ("sandbox_workspace_write.exclude_slash_tmp", IF_ON),
    ("sandbox_workspace_write.exclude_tmpdir_env_var", IF_ON),
    ("sandbox_workspace_write.network_access", IF_OFF),
    ("sandbox_workspace_write.writable_roots", IF_EMPTY),
    ("shell_environment_policy.exclude", ALWAYS),
    ("shell_environment_policy.filters.*", ALWAYS),
    ("shell_environment_policy.ignore_default_excludes", IF_OFF),
    ("shell_environment_policy.include_only", ALWAYS),
    ("shell_environment_policy.inherit", |value| value != "all"),
    ("shell_environment_policy.keep", IF_EMPTY),
    ("tools.update_plan", IF_OFF),
    ("tools.view_image", IF_OFF),
    ("tools.web_search.allowed_domains", ALWAYS),
    ("turn_token_budget", ALWAYS),
    ("web_search", |value| value != "live"),
];

impl Sources {
    /// Brings `stored_restrictions` up to date with a request's `config`, in which any spelling of a key counts.
    pub fn store_restrictions(&mut self, config: &Table) -> Result<(), ConfigError> {
        let mut layer = Layer::from_thread(config)?;
        // The next client may be in another folder.
        layer.resolve_paths(&self.cwd, self.env.get_os("HOME").map(Path::new));
        restrictions::translate(&mut layer.values);
        copy_all(&layer, &mut self.stored_restrictions);
        Ok(())
    }
}

impl Config {
    /// The restrictions in force that a thread could store, from whichever layer.
    pub fn restrictions(&self) -> Table {
        // This is the only default that a stored value could loosen.
        let mut found =
            Table::from_iter([("repeated_failure_limit".into(), self.repeated_failure_limit.into())]);
        self.layers.iter().for_each(|layer| copy_all(layer, &mut found));
        found
    }
}

pub(crate) fn copy_all(layer: &Layer, to: &mut Table) {
    for (key, restricts) in STORABLE {
        copy(&layer.values, to, &key.split('.').collect::<Vec<_>>(), *restricts);
    }
}

fn copy(from: &Table, to: &mut Table, path: &[&str], restricts: Restricts) {
    let Some((pattern, rest)) = path.split_first() else { return };
    for (name, value) in from.iter().filter(|(name, _)| *pattern == "*" || name == pattern) {
        let stored = if rest.is_empty() {
            restricts(value).then(|| value.clone())
        } else {
            let Some(from) = value.as_object() else { continue };
            let mut table = to.get(name).and_then(Value::as_object).cloned().unwrap_or_default();
            copy(from, &mut table, rest, restricts);
            (!table.is_empty()).then_some(Value::Object(table))
        };
        match stored {
            Some(value) => to.insert(name.clone(), value),
            None => to.remove(name),
        };
    }
}

/// The stored restrictions as the last layer, less the servers that no other defines: half a server is not a valid setting.
pub(crate) fn layer(stored: &Table, below: &[Layer]) -> Result<Layer, ConfigError> {
    let mut layer = Layer::from_thread(stored)?;
    if let Some(Value::Object(servers)) = layer.values.get_mut("mcp_servers") {
        servers.retain(|name, _| {
            below.iter().any(|layer| get(&layer.values, &["mcp_servers", name.as_str()]).is_some())
        });
    }
    Ok(layer)
}
