//! The restrictions of a thread's `config` that are stored with it, so that none lapses at a restart.

use std::path::Path;

use serde_json::Value;

use crate::layers::{Layer, Table, get};
use crate::restricting_keys::{RESTRICTING_KEYS, Rule};
use crate::{Config, ConfigError, Sources, restrictions};

/// A thread holds these in settings of its own, which a request may widen.
const THREAD_SETTINGS: [&str; 3] = ["approval_policy", "approvals_reviewer", "sandbox_mode"];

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

/// A value that takes nothing away is never stored, so that it cannot outlast a later change of the user's own
/// settings.
pub(crate) fn copy_all(layer: &Layer, to: &mut Table) {
    for (key, rule) in RESTRICTING_KEYS {
        if !THREAD_SETTINGS.contains(key) {
            copy(&layer.values, to, &key.split('.').collect::<Vec<_>>(), *rule);
        }
    }
}

fn copy(from: &Table, to: &mut Table, path: &[&str], rule: Rule) {
    let Some((pattern, rest)) = path.split_first() else { return };
    for (name, value) in from.iter().filter(|(name, _)| *pattern == "*" || name == pattern) {
        let stored = if rest.is_empty() {
            rule.restricts(value).then(|| value.clone())
        } else {
            let Some(from) = value.as_object() else { continue };
            let mut table = to.get(name).and_then(Value::as_object).cloned().unwrap_or_default();
            copy(from, &mut table, rest, rule);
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_value_that_takes_something_away_is_stored() {
        for (key, strict, wide) in [
            ("allow_login_shell", json!(false), json!(true)),
            ("approved_commands", json!([]), json!([["ls"]])),
            ("features.network_proxy", json!({"enabled": true}), json!(false)),
            ("mcp_servers.a.tools.t.approval_mode", json!("auto"), json!("approve")),
            ("repeated_failure_limit", json!(2), json!(0)),
            ("web_search", json!("indexed"), json!("live")),
        ] {
            let request = |value| Table::from_iter([(key.to_owned(), value)]);
            let mut sources = Sources::default();
            sources.store_restrictions(&request(strict.clone())).unwrap();
            let path: Vec<_> = key.split('.').collect();
            assert_eq!(get(&sources.stored_restrictions, &path), Some(&strict), "{key}");
            sources.store_restrictions(&request(wide)).unwrap();
            assert_eq!(sources.stored_restrictions, Table::new(), "{key}");
        }
    }
}
