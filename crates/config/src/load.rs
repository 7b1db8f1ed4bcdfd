//! Gathers the layers and turns them into a [`Config`].

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::layers::{Layer, Origin, Table, get, join_key, merge, place_in, setter};
use crate::project::narrow;
use crate::provider::ProviderSettings;
use crate::{
    Config, ConfigError, Env, Hooks, Project, keys, mcp, permissions, restrictions, stored_restrictions,
    unusable, unused,
};

pub(crate) const FILE_NAME: &str = "config.toml";
pub(crate) const SYSTEM_FOLDER: &str = "/etc/codex";

/// What [`Config::load`] starts from.
#[derive(Clone, Default)]
pub struct Sources {
    pub home: PathBuf,
    pub env: Env,
    /// What relative paths in `overrides` and `thread` are relative to.
    pub cwd: PathBuf,
    /// The folder whose project's settings count too, if any do.
    pub project: Option<PathBuf>,
    pub profile: Option<String>,
    /// More folders to search for skills.
    pub skill_roots: Vec<PathBuf>,
    /// The `key=value` strings of `-c`.
    pub overrides: Vec<String>,
    /// The `config` of `thread/start`. Its keys may be dotted.
    pub thread: Table,
    /// The restrictions stored with the thread, from [`Sources::store_restrictions`].
    pub stored_restrictions: Table,
    /// What the roles of a sub-agent restrict. Like an untrusted project, each can only narrow the layers below it.
    pub role_restrictions: Vec<Table>,
}

impl Config {
    /// Reads the layers, each overriding the last: defaults, Codex's files, ours, a profile, the
    /// project's, `-c`, the thread's own.
    pub fn load(sources: Sources) -> Result<Self, ConfigError> {
        let ours = Layer::read(sources.home.join(FILE_NAME), Origin::User)?;
        Self::load_with(&sources, ours, Path::new(SYSTEM_FOLDER))
    }

    pub(crate) fn load_with(
        sources: &Sources,
        ours: Option<Layer>,
        system: &Path,
    ) -> Result<Self, ConfigError> {
        let user_home = sources.env.get_os("HOME").map(PathBuf::from);
        let env = sources.env.at(&sources.cwd);
        let codex_home = env.codex_home();
        let mut layers = gather(sources, ours, codex_home.as_deref(), system)?;
        let mut warnings = Vec::new();
        let mut unused = Vec::new();
        let profiles = permissions::profiles(layers.iter());
        let chooser = layers.iter().rposition(|layer| layer.values.contains_key("default_permissions"));
        for (place, layer) in layers.iter_mut().enumerate() {
            // A profile was checked with the file that holds it.
            if !layer.is_part_of_a_file() {
                warnings.extend(keys::check(layer)?);
                unused.extend(unused::warning(layer));
            }
            warnings.extend(unusable::remove(layer, &sources.home));
            if chooser == Some(place) {
                warnings.extend(permissions::translate(layer, &profiles));
            }
            layer.resolve_paths(&sources.cwd, user_home.as_deref());
            restrictions::translate(&mut layer.values);
        }
        let project = match &sources.project {
            Some(cwd) => Project::load(sources, cwd, &mut layers)?,
            None => Project::default(),
        };
        let mut merged = Table::new();
        for layer in &layers {
            mcp::forget_replaced_servers(&mut merged, &layer.values);
            merge(&mut merged, &layer.values);
        }
        for role in &sources.role_restrictions {
            let layer = Layer::from_thread(&narrow::split(role, &merged).0)?;
            merge(&mut merged, &layer.values);
            layers.push(layer);
        }
        let merged = Value::Object(merged);
        let build = || {
            let mut config: Self = deserialize(&merged, &layers)?;
            deserialize::<ProviderSettings>(&merged, &layers)?.apply(&mut config, sources, &layers)?;
            config.validate(&layers, &sources.home)?;
            Ok(config)
        };
        // A misspelt key is often why another is missing.
        let mut config = build().map_err(|ConfigError(error)| {
            ConfigError(
                warnings.iter().chain(&project.warnings).fold(error, |text, warning| text + "\n" + warning),
            )
        })?;
        config.env = env;
        config.home = sources.home.clone();
        config.user_home = user_home;
        config.codex_home = codex_home;
        config.warnings = [warnings, config.warnings].concat();
        config.unused = [unused, project.unused.clone()].concat();
        config.skills.extra_roots.clone_from(&sources.skill_roots);
        // A client's switch for one skill must not undo those in Codex's file.
        let switches =
            layers.iter().filter_map(|layer| get(&layer.values, &["skills", "config"])?.as_array());
        config.skills.config =
            switches.flatten().filter_map(|switch| Deserialize::deserialize(switch).ok()).collect();
        config.layers = layers;
        config.project = project;
        unusable::turn_off_servers(&mut config);
        restrictions::apply(&mut config, &merged, system)?;
        // Hooks run in threads, and a thread has a folder.
        if sources.project.is_some() {
            config.hooks = Hooks::load(&config, &merged, system);
            config.unused.append(&mut config.hooks.unused);
            let mut warnings = [&config.project.warnings[..], &config.hooks.warnings].concat();
            warnings.extend(config.trust_warning());
            warnings.extend(config.hooks.trust_warning());
            config.warnings.extend_from_slice(&warnings);
            config.thread_warnings = warnings;
        }
        Ok(config)
    }

    /// Tells the user of the setting at `path`. What concerns a project is told in its threads.
    pub(crate) fn warn_of(&mut self, path: &[&str], text: &str) {
        let warning = format!("{}: {text}", place_in(&self.layers, path));
        match setter(&self.layers, path).map(|layer| &layer.origin) {
            Some(Origin::Project(_)) => self.project.warnings.push(warning),
            _ => self.warnings.push(warning),
        }
    }

    fn validate(&self, layers: &[Layer], home: &Path) -> Result<(), ConfigError> {
        let refuse =
            |path: &[&str], why: &str| Err(ConfigError(format!("{}: {why}", place_in(layers, path))));
        for (key, id) in [("model_provider", &self.model_provider), ("oss_provider", &self.oss_provider)] {
            if let Some(Err(ConfigError(why))) = id.as_deref().map(|id| self.provider(id)) {
                return refuse(&[key], &why);
            }
        }
        for (key, limit) in [
            ("model_context_window", self.model_context_window),
            ("model_auto_compact_token_limit", self.model_auto_compact_token_limit),
            ("tool_output_token_limit", self.tool_output_token_limit),
            ("turn_token_budget", self.turn_token_budget),
        ] {
            if limit == Some(0) {
                return refuse(&[key], &format!("`{key}` cannot be 0; leave it out for the default"));
            }
        }
        if self.approved_commands.iter().any(Vec::is_empty) {
            return refuse(&["approved_commands"], "an empty prefix would approve every command; remove it");
        }
        for (name, server) in &self.mcp_servers {
            if let Err(why) = server.validate()
                && (server.required || !unusable::comes_from_elsewhere(layers, home, &["mcp_servers", name]))
            {
                return refuse(&["mcp_servers", name], &format!("MCP server `{name}` {why}"));
            }
        }
        Ok(())
    }
}

fn gather(
    sources: &Sources,
    ours: Option<Layer>,
    codex_home: Option<&Path>,
    system: &Path,
) -> Result<Vec<Layer>, ConfigError> {
    let codex_home = codex_home.filter(|home| *home != sources.home);
    let mut layers = Vec::from_iter(Layer::read(system.join(FILE_NAME), Origin::System)?);
    if let Some(file) = codex_home.map(|home| home.join(FILE_NAME))
        && !same_file(&file, &sources.home.join(FILE_NAME))
    {
        layers.extend(Layer::read(file, Origin::Codex)?);
    }
    // Clients read the version of our file from its layer, before the file exists too.
    layers.push(ours.map_or_else(|| Layer::parse(Origin::User(sources.home.join(FILE_NAME)), ""), Ok)?);
    let session = [Layer::from_flags(&sources.overrides)?, Layer::from_thread(&sources.thread)?];

    let named = |layer: &Layer| Some(layer.values.get("profile")?.as_str()?.to_owned());
    let profile = (session.iter().rev().find_map(named))
        .or_else(|| sources.profile.clone())
        .or_else(|| layers.iter().rev().find_map(named));
    if let Some(name) = profile {
        let mut parts: Vec<_> =
            layers.iter().chain(&session).filter_map(|layer| layer.profile(&name)).collect();
        // A name with a slash would lead out of the home.
        if !name.contains('/') {
            for home in codex_home.into_iter().chain([sources.home.as_path()]) {
                let file = home.join(format!("{name}.{FILE_NAME}"));
                parts.extend(Layer::read(file, |file| Origin::Profile(file, name.clone()))?);
            }
        }
        if parts.is_empty() {
            let file = sources.home.join(FILE_NAME);
            return Err(ConfigError(format!(
                "there is no profile `{name}`; add [profiles.{name}] to {}",
                file.display()
            )));
        }
        layers.extend(parts);
    }
    layers.extend(session.into_iter().filter(|layer| !layer.values.is_empty()));
    if !sources.stored_restrictions.is_empty() {
        layers.push(stored_restrictions::layer(&sources.stored_restrictions, &layers)?);
    }
    Ok(layers)
}

pub(crate) fn same_file(a: &Path, b: &Path) -> bool {
    let id = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    id(a).is_some_and(|a| Some(a) == id(b))
}

pub(crate) fn deserialize<T: DeserializeOwned>(merged: &Value, layers: &[Layer]) -> Result<T, ConfigError> {
    serde_path_to_error::deserialize(merged).map_err(|error| {
        let keys = error.path().iter().map_while(|segment| match segment {
            Segment::Map { key } => Some(key.as_str()),
            _ => None,
        });
        let path: Vec<&str> = keys.collect();
        let why = error.inner().to_string();
        // This kind of message quotes the value, which may be a key.
        let why = match why.rsplit_once(", expected ") {
            Some((_, expected)) if why.starts_with("invalid type") => format!("expected {}", plain(expected)),
            _ => why,
        };
        ConfigError(format!("{}: `{}` is not valid: {why}", place_in(layers, &path), join_key(&path)))
    })
}

/// Serde's name for a type, in TOML's words.
fn plain(expected: &str) -> &str {
    match expected {
        "u32" | "u64" | "usize" => "a whole number",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list in [brackets]",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table",
        _ => expected,
    }
}

#[cfg(test)]
mod tests;
