//! Values that Codex starts with, and that we cannot use. In a file that is not ours, each costs only itself.
//!
//! None of them restricts the agent. In our own file, or after `-c`, they are errors.

use std::path::Path;

use serde_json::{Value, json};

use crate::layers::{Layer, get};
use crate::load::deserialize;
use crate::{Config, keys};

/// Codex takes any number for the limits, and passes over the other keys, which are ours alone.
const KEYS: [&str; 8] = [
    "checkpoints",
    "daemon",
    "model_auto_compact_token_limit",
    "model_context_window",
    "models",
    "network",
    "tool_output_token_limit",
    "worktree",
];

fn is_foreign(layer: &Layer, home: &Path) -> bool {
    layer.origin.file().is_some_and(|file| file.parent() != Some(home))
}

/// Whether the weakest layer that has `path` is a file of Codex's or of a project's.
pub(crate) fn comes_from_elsewhere(layers: &[Layer], home: &Path, path: &[&str]) -> bool {
    layers
        .iter()
        .find(|layer| get(&layer.values, path).is_some())
        .is_some_and(|layer| is_foreign(layer, home))
}

/// Takes such values out of a layer, and returns a warning for each.
pub(crate) fn remove(layer: &mut Layer, home: &Path) -> Vec<String> {
    let mut warnings = Vec::new();
    if !is_foreign(layer, home) {
        return warnings;
    }
    for key in KEYS {
        if layer.values.get(key).is_some_and(|value| is_unusable(key, value)) {
            layer.values.remove(key);
            let place = layer.place(&[key]);
            warnings
                .push(format!("{place}: Threadkeep cannot use this value of `{key}`, so it has no effect"));
        }
    }
    warnings
}

fn is_unusable(key: &str, value: &Value) -> bool {
    let may_restrict = keys::is_restricting(key) && value.is_object();
    !may_restrict && (*value == 0 || deserialize::<Config>(&json!({ key: value }), &[]).is_err())
}

/// Those that [`Config::load`] has not refused. They stay in the list, so that their keys stay secret.
pub(crate) fn turn_off_servers(config: &mut Config) {
    let mut unusable = Vec::new();
    for (name, server) in &mut config.mcp_servers {
        if let Err(why) = server.validate() {
            server.enabled = false;
            unusable.push((name.clone(), why));
        }
    }
    for (name, why) in unusable {
        config.warn_of(&["mcp_servers", &name], &format!("MCP server `{name}` is off, because it {why}"));
    }
}
