//! The settings in force and where each came from, with no secret.

use std::collections::BTreeMap;

use serde_json::Value;
use threadkeep_protocol::{ConfigLayer, ConfigLayerMetadata, ConfigLayerSource, ConfigReadResponse};

use crate::command_env::looks_secret;
use crate::layers::{Layer, Origin, Table, get, join_key, merge, setter};
use crate::provider::{authority, is_http};
use crate::{Config, keys, mcp};

pub(crate) const REDACTED: &str = "<redacted>";

/// Codex's tables that its clients read back. The others may hold keys in places that we do not know.
const SHOWN: [&str; 4] = ["analytics", "history", "notice", "tui"];
/// Every value under these may be a key.
const OPAQUE: [&str; 9] =
    ["args", "auth", "aws", "env", "http_headers", "http_headers_helper", "notify", "query_params", "set"];

/// One value in force.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// The dotted key, as `-c` takes it.
    pub key: String,
    pub value: Value,
    pub origin: Origin,
}

impl Config {
    /// Every value in force, sorted by key.
    pub fn settings(&self) -> Vec<Setting> {
        let mut settings = Vec::new();
        leaves(&self.effective(), &mut Vec::new(), &mut |path, value| {
            let origin = setter(&self.layers, path).map_or(Origin::Default, |layer| layer.origin.clone());
            settings.push(Setting { key: join_key(path), value: value.clone(), origin });
        });
        settings.sort_by(|a, b| a.key.cmp(&b.key));
        settings
    }

    /// The response to `config/read`.
    pub fn describe(&self, include_layers: bool) -> ConfigReadResponse {
        let config = self.effective();
        let named: Vec<_> = self.layers.iter().map(Layer::metadata).collect();
        let mut origins = BTreeMap::new();
        leaves(&config, &mut Vec::new(), &mut |path, _| {
            let found = self.layers.iter().rposition(|layer| get(&layer.values, path).is_some());
            origins.extend(found.map(|index| (path.join("."), named[index].clone())));
        });
        let layer = |(layer, ConfigLayerMetadata { name, version }): (&Layer, _)| ConfigLayer {
            name,
            version,
            config: Value::Object(redacted(&layer.values)),
        };
        let layers = include_layers.then(|| self.layers.iter().zip(named).rev().map(layer).collect());
        ConfigReadResponse { config, origins, layers }
    }

    fn effective(&self) -> Table {
        let mut merged = Table::new();
        for layer in &self.layers {
            mcp::forget_replaced_servers(&mut merged, &layer.values);
            merge(&mut merged, &layer.values);
        }
        let mut shown = redacted(&merged);
        // The typed values add the defaults, and the usual spelling of an alias.
        if let Ok(Value::Object(typed)) = serde_json::to_value(self) {
            merge(&mut shown, &typed);
        }
        // The protocol allows only a table here; a boolean has become `web_search`.
        if let Some(Value::Object(tools)) = shown.get_mut("tools") {
            tools.retain(|name, value| name != "web_search" || value.is_object());
        }
        shown
    }
}

impl Layer {
    /// The protocol's name for this layer, and its version.
    fn metadata(&self) -> ConfigLayerMetadata {
        let name = match (self.origin.file(), &self.origin) {
            (Some(file), Origin::Profile(_, name)) => {
                ConfigLayerSource::User { file: file.into(), profile: Some(name.clone()) }
            }
            (Some(file), Origin::Project(_)) => {
                ConfigLayerSource::Project { dot_codex_folder: file.parent().unwrap_or(file).into() }
            }
            (Some(file), _) => ConfigLayerSource::User { file: file.into(), profile: None },
            (None, _) => ConfigLayerSource::SessionFlags,
        };
        ConfigLayerMetadata { name, version: version(&self.text) }
    }
}

pub(crate) fn version(text: &str) -> String {
    format!("blake3:{}", blake3::hash(text.as_bytes()))
}

fn leaves<'a>(table: &'a Table, path: &mut Vec<&'a str>, visit: &mut dyn FnMut(&[&str], &Value)) {
    for (key, value) in table {
        path.push(key);
        match value {
            Value::Object(table) => leaves(table, path, visit),
            _ => visit(path, value),
        }
        path.pop();
    }
}

fn redacted(table: &Table) -> Table {
    let mut shown = Table::new();
    for (key, value) in table {
        let mut value = value.clone();
        match &mut value {
            Value::Object(profiles) if key == "profiles" => {
                profiles.values_mut().filter_map(Value::as_object_mut).for_each(|p| *p = redacted(p));
            }
            // The user's name for an entry, such as `aws`, says nothing about what is in it.
            Value::Object(named) if key == "mcp_servers" || key == "model_providers" => {
                named.values_mut().for_each(|entry| redact("", entry, entry.is_string()));
            }
            // A hook's command may hold a key, and `hooks/list` has them all.
            Value::Object(hooks) if key == "hooks" => hooks.retain(|name, _| name == "state"),
            Value::Object(_) | Value::Array(_) if !keys::is_ours(key) && !SHOWN.contains(&key.as_str()) => {
                continue;
            }
            value => redact(key, value, false),
        }
        shown.insert(key.clone(), value);
    }
    shown
}

fn redact(key: &str, value: &mut Value, opaque: bool) {
    let opaque = opaque || OPAQUE.contains(&key);
    let names_a_variable = key == "env_key" || key.ends_with("_env_var");
    match value {
        Value::Object(_) if key == "env_http_headers" => {}
        Value::Object(table) => table.iter_mut().for_each(|(key, value)| redact(key, value, opaque)),
        Value::Array(items) => items.iter_mut().for_each(|item| redact(key, item, opaque)),
        Value::String(text) if opaque || looks_secret(key) && !names_a_variable => {
            *text = REDACTED.to_owned()
        }
        Value::String(url) if key.ends_with("url") && is_http(url) => {
            // Hosted MCP servers often take their key as part of the path.
            let origin = mcp::origin(url);
            let plain_path = key != "url" || matches!(url.strip_prefix(&origin), Some("" | "/" | "/mcp"));
            if !plain_path || url.contains('?') || authority(url).is_some_and(|host| host.contains('@')) {
                *url = format!("{origin}/{REDACTED}");
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::World;

    #[test]
    fn no_secret_is_shown() {
        let config = World::new().load(
            r#"
            api_key = "SECRET"
            notify = ["curl", "SECRET"]
            otel.exporter.otlp-http.headers.x = "SECRET"
            shell_environment_policy.set.A = "SECRET"
            profiles.p.model_providers.x.http_headers.h = "SECRET"
            mcp_servers.a = { command = "a", args = ["--k", "SECRET"], env.B = "SECRET" }
            mcp_servers.b = { url = "https://b.example/s/SECRET/mcp", bearer_token = "SECRET" }
            mcp_servers.aws = { command = "uvx", env.C = "SECRET" }
            [model_providers.x]
            base_url = "https://me:SECRET@x.example/v1"
            env_key = "X_KEY"
            experimental_bearer_token = "SECRET"
            query_params.k = "SECRET"
            "#,
        );
        let config = config.unwrap();
        let shown = serde_json::to_value(config.describe(true)).unwrap();
        assert!(
            !format!("{shown} {:?} {config:?} {:?}", config.settings(), config.providers).contains("SECRET")
        );
        assert_eq!(shown["config"]["model_providers"]["x"]["env_key"], "X_KEY");
        assert_eq!(shown["config"]["mcp_servers"]["b"]["url"], "https://b.example/<redacted>");
        assert_eq!(shown["config"]["mcp_servers"]["aws"]["command"], "uvx");
    }

    #[test]
    fn each_value_has_its_origin() {
        let mut world = World::new();
        let codex = world.write("user/.codex/config.toml", "model = 'a'\ninstructions = 'b'");
        world.sources.overrides = vec!["daemon.idle_exit_secs=1".into()];
        let config = world.load("model = 'c'").unwrap();
        let origin = |key| config.settings().into_iter().find(|setting| setting.key == key).unwrap().origin;
        assert_eq!(origin("model"), Origin::User(world.path("home/config.toml")));
        assert_eq!(origin("instructions"), Origin::Codex(codex));
        assert_eq!(origin("daemon.idle_exit_secs"), Origin::Flags);
        assert_eq!(origin("daemon.thread_idle_secs"), Origin::Default);
        assert_eq!(
            config.describe(false).origins["daemon.idle_exit_secs"].name,
            ConfigLayerSource::SessionFlags
        );
    }

    #[test]
    fn every_typed_setting_is_a_known_key() {
        let Value::Object(typed) = serde_json::to_value(Config::default()).unwrap() else { panic!() };
        let unknown: Vec<_> = typed.keys().filter(|key| !keys::is_ours(key)).collect();
        assert_eq!(unknown, Vec::<&String>::new());
    }
}
