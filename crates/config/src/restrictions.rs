//! Codex's ways of restricting an agent. Each is honoured, replaced by something stricter, or refused.

use std::io;
use std::path::Path;

use serde_json::Value;

use crate::layers::{MAX_FILE_BYTES, Table, get, join_key, place_in};
use crate::load::FILE_NAME;
use crate::{Config, ConfigError, Tools, WebSearch, network, permissions, text};

/// The restrictions that we cannot enforce, by their names in `waived_restrictions`.
const WAIVABLE: [&str; 3] = ["permissions", "requirements", "rollout_budget"];

/// Rewrites a layer's other spellings of a setting, so that the latest layer wins however it is spelt.
pub(crate) fn translate(layer: &mut Table) {
    let mode = match layer.get("default_permissions").and_then(Value::as_str) {
        Some(":read-only") => Some("read-only"),
        Some(":workspace") => Some("workspace-write"),
        Some(":danger-full-access") => Some("danger-full-access"),
        _ => None,
    };
    if let Some(mode) = mode
        && (mode == "read-only" || !layer.contains_key("sandbox_mode"))
    {
        layer.insert("sandbox_mode".into(), mode.into());
    }
    let switches = [["tools", "web_search"], ["features", "web_search"], ["features", "web_search_request"]];
    if let Some(on) = switches.iter().filter_map(|path| get(layer, path)?.as_bool()).min() {
        layer.entry("web_search").or_insert(if on { "live" } else { "disabled" }.into());
    }
}

pub(crate) fn apply(config: &mut Config, merged: &Value, system: &Path) -> Result<(), ConfigError> {
    let on = |table: &str, name: &str| switch(&merged[table][name]) != Some(false);
    config.tools = Tools {
        shell: on("features", "shell_tool"),
        view_image: on("features", "view_image") && on("tools", "view_image"),
        update_plan: on("tools", "update_plan"),
        agents: on("agents", "enabled") && on("features", "multi_agent"),
    };
    tighten(config, merged);
    network::apply(config, merged)?;
    for name in config.waived_restrictions.clone() {
        if !WAIVABLE.contains(&name.as_str()) {
            config.warn_of(&["waived_restrictions"], &format!("waiving {name:?} has no effect; remove it"));
        }
    }

    let setting = |path: &[&str]| format!("{}: `{}`", place_in(&config.layers, path), join_key(path));
    let refuse = |name: &str, find: &dyn Fn() -> Option<String>, instead: &str| {
        if config.waived_restrictions.iter().any(|waived| waived == name) {
            return Ok(());
        }
        let Some(what) = find() else { return Ok(()) };
        Err(ConfigError(format!(
            "{what} restricts the agent in a way that Threadkeep cannot enforce. {instead} To go on without it, \
             add \"{name}\" to waived_restrictions = [...] at the top of {}",
            config.home.join(FILE_NAME).display()
        )))
    };
    refuse(
        "permissions",
        &|| permissions::cannot_be_enforced(&config.layers).then(|| setting(&["default_permissions"])),
        "Its sandbox cannot limit reading to some folders; a profile that extends \":workspace\" and denies paths works.",
    )?;
    refuse(
        "rollout_budget",
        &|| {
            let budget = ["features", "rollout_budget"];
            (switch(&merged[budget[0]][budget[1]]) == Some(true)).then(|| setting(&budget))
        },
        "turn_token_budget limits a turn.",
    )?;
    refuse(
        "requirements",
        &|| {
            let managed = |name| restricting(&system.join(name), |text| code_lines(text).next().is_some());
            ["requirements.toml", "managed_config.toml"].into_iter().find_map(managed)
        },
        "Ask this machine's administrator whether you may use it.",
    )
}

/// Where Codex narrows an ability in a way that we cannot, the ability is turned off.
fn tighten(config: &mut Config, merged: &Value) {
    let warn = |config: &mut Config, path: &[&str], outcome: &str| {
        config.warn_of(path, &format!("Threadkeep cannot apply `{}`, so {outcome}", join_key(path)));
    };
    if merged["tools"]["web_search"]["allowed_domains"].is_array() && config.web_search != WebSearch::Disabled
    {
        config.web_search = WebSearch::Disabled;
        warn(config, &["tools", "web_search", "allowed_domains"], "web search is off");
    }
    for (name, table) in merged["mcp_servers"].as_object().into_iter().flatten() {
        if table["environment_id"].as_str().is_some_and(|id| id != "local")
            && let Some(server) = config.mcp_servers.get_mut(name).filter(|server| server.enabled)
        {
            server.enabled = false;
            warn(config, &["mcp_servers", name, "environment_id"], "that server is off");
        }
    }
}

/// Codex writes a switch as a boolean, or as a table with `enabled`.
pub(crate) fn switch(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value["enabled"].as_bool())
}

/// Names the file if `restricts` says so, or if it exists and cannot be read.
fn restricting(path: &Path, restricts: impl Fn(&str) -> bool) -> Option<String> {
    let bytes: io::Result<_> =
        text::open_own(path).and_then(|file| text::read_whole(file, 8 * MAX_FILE_BYTES));
    match bytes {
        Ok(bytes) => restricts(&text::decode(&bytes)).then(|| path.display().to_string()),
        Err(error) if text::is_absent(&error) => None,
        Err(error) => Some(format!("{}, which cannot be read ({error}), perhaps", path.display())),
    }
}

fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}
