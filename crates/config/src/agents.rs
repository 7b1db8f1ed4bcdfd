//! The `[agents]` table, and the role files that sub-agents are made from.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use threadkeep_protocol::{AskForApproval, ReasoningEffort, SandboxMode};

use crate::layers::{Layer, Origin, Table, expand_home, setter};
use crate::load::deserialize;
use crate::{
    Config, ConfigError, ProjectFileKind, keys, permissions, restrictions, stored_restrictions, unused,
};

const DEFAULT_MAX_THREADS: usize = 6;
const MAX_ROLES: usize = 100;
const MAX_DESCRIPTION_BYTES: usize = 400;
/// The keys of a role file that are not settings.
const OWN_KEYS: [&str; 3] = ["name", "description", "nickname_candidates"];
/// The settings that count in a role, at least in part, though they are not among its `restrictions`.
const APPLIED_KEYS: &str = "approval_policy default_permissions developer_instructions features model \
    model_reasoning_effort permissions sandbox_mode tools";

/// The `[agents]` table.
#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct Agents {
    max_threads: Option<usize>,
    max_concurrent_threads_per_session: Option<usize>,
    /// 1 lets a thread have children, and those none.
    pub max_depth: usize,
    pub default_subagent_model: Option<String>,
    pub default_subagent_reasoning_effort: Option<ReasoningEffort>,
    /// Each table among these is a role.
    #[serde(flatten)]
    others: Table,
}

impl Default for Agents {
    fn default() -> Self {
        Self {
            max_threads: None,
            max_concurrent_threads_per_session: None,
            max_depth: 1,
            default_subagent_model: None,
            default_subagent_reasoning_effort: None,
            others: Table::new(),
        }
    }
}

impl Agents {
    /// How many sub-agents of one tree may run at once.
    pub fn max_running(&self) -> usize {
        let limits = [self.max_threads, self.max_concurrent_threads_per_session];
        limits.into_iter().flatten().min().unwrap_or(DEFAULT_MAX_THREADS)
    }
}

/// A kind of sub-agent.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RoleFile {
    pub name: String,
    pub description: String,
    pub developer_instructions: String,
    pub nickname_candidates: Vec<String>,
    pub model: Option<String>,
    pub model_reasoning_effort: Option<ReasoningEffort>,
    pub sandbox_mode: Option<SandboxMode>,
    pub approval_policy: Option<AskForApproval>,
    /// Its other settings that restrict, for [`crate::Sources::role_restrictions`].
    #[serde(skip)]
    pub restrictions: Table,
    /// For the user: those of its settings which have no effect.
    #[serde(skip)]
    unused: Vec<String>,
}

/// The roles that can be used, by name, and what is wrong with those that cannot.
#[derive(Debug, Default)]
pub struct Roles {
    pub by_name: BTreeMap<String, RoleFile>,
    /// Whether the user or the project has defined any.
    pub has_own: bool,
    pub warnings: Vec<String>,
}

impl Config {
    /// Reads the roles. Of two with one name, the later wins: built in, Codex's home, ours, the project, `[agents]`.
    pub fn roles(&self) -> Roles {
        let mut roles = Roles::default();
        roles.by_name.extend(built_in().map(|role| (role.name.clone(), role)));
        let homes: Vec<_> = self.homes().collect();
        for path in homes.into_iter().rev().flat_map(role_files) {
            roles.add(read(path).and_then(|layer| self.role_from_file(layer)));
        }
        // Trust has its own warnings, which name these files.
        for file in self.project.files(ProjectFileKind::Roles).unwrap_or_default() {
            if file.is_trusted() {
                let layer = Layer::parse(Origin::Codex(file.path), &file.text);
                roles.add(layer.and_then(|layer| self.role_from_file(layer)));
            }
        }
        for (name, table) in self.agents.others.iter().filter(|(_, value)| value.is_object()) {
            let earlier = roles.by_name.get(name).cloned();
            roles.add(self.role_from_table(name, table, earlier));
        }
        roles
    }

    fn role_from_file(&self, layer: Layer) -> Result<RoleFile, ConfigError> {
        let path = layer.origin.file().map(Path::to_owned).unwrap_or_default();
        let mut role = self.parse_role(layer)?;
        if role.name.trim().is_empty() {
            role.name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        }
        if role.developer_instructions.trim().is_empty() {
            return Err(ConfigError(format!("{}: `developer_instructions` is missing", path.display())));
        }
        Ok(role)
    }

    fn role_from_table(
        &self,
        name: &str,
        table: &Value,
        earlier: Option<RoleFile>,
    ) -> Result<RoleFile, ConfigError> {
        let mut role = match table["config_file"].as_str() {
            Some(file) => {
                let layer = setter(&self.layers, &["agents", name, "config_file"]);
                let folder = layer.and_then(|layer| layer.origin.file()?.parent()).unwrap_or(&self.home);
                self.parse_role(read(folder.join(expand_home(file, self.user_home.as_deref())))?)?
            }
            None => earlier.unwrap_or_default(),
        };
        name.clone_into(&mut role.name);
        if let Some(description) = table["description"].as_str() {
            description.clone_into(&mut role.description);
        }
        if let Ok(candidates) = Vec::deserialize(&table["nickname_candidates"]) {
            role.nickname_candidates = candidates;
        }
        Ok(role)
    }

    /// A slip in a key or a value that would restrict is an error, as it is in config.toml.
    fn parse_role(&self, mut layer: Layer) -> Result<RoleFile, ConfigError> {
        let mut others: Vec<_> = layer.values.keys().cloned().collect();
        let profiles = permissions::profiles(self.layers.iter().chain([&layer]));
        let warnings = permissions::translate(&mut layer, &profiles);
        if layer.values.contains_key("default_permissions")
            && permissions::cannot_be_enforced(&[&self.layers[..], std::slice::from_ref(&layer)].concat())
        {
            let place = layer.place(&["default_permissions"]);
            return Err(ConfigError(format!(
                "{place}: this profile is missing, or limits reading to some folders"
            )));
        }
        layer.resolve_paths(&self.home, self.user_home.as_deref());
        restrictions::translate(&mut layer.values);
        let role = deserialize(&Value::Object(layer.values.clone()), std::slice::from_ref(&layer))?;
        layer.values.retain(|key, _| !OWN_KEYS.contains(&key.as_str()));
        keys::check(&layer)?;
        let mut restrictions = Table::new();
        stored_restrictions::copy_all(&layer, &mut restrictions);
        let counts = |key: &String| {
            restrictions.contains_key(key)
                || OWN_KEYS.into_iter().chain(APPLIED_KEYS.split(' ')).any(|known| known == key)
        };
        others.retain(|key| !counts(key));
        let unused = warnings.into_iter().chain(unused::line(&layer.origin, others)).collect();
        Ok(RoleFile { restrictions, unused, ..role })
    }
}

impl Roles {
    fn add(&mut self, role: Result<RoleFile, ConfigError>) {
        match role {
            Ok(role) if self.by_name.len() >= MAX_ROLES => {
                self.warnings.push(format!("The role {} is left out: there may be {MAX_ROLES}.", role.name));
            }
            Ok(mut role) => {
                role.name = role.name.trim().to_owned();
                role.description = role.description.split_whitespace().collect::<Vec<_>>().join(" ");
                role.description.truncate(role.description.floor_char_boundary(MAX_DESCRIPTION_BYTES));
                self.has_own = true;
                self.by_name.insert(role.name.clone(), role);
            }
            Err(error) => self.warnings.push(format!("A sub-agent's role is left out. {error}")),
        }
    }

    /// Like [`Config::unused`], for the files of roles.
    pub fn unused(&self) -> Vec<String> {
        self.by_name.values().flat_map(|role| role.unused.clone()).collect()
    }

    /// The role of this name, in any letter case.
    pub fn find(&self, name: &str) -> Option<&RoleFile> {
        self.by_name
            .get(name)
            .or_else(|| self.by_name.values().find(|role| role.name.eq_ignore_ascii_case(name)))
    }
}

fn built_in() -> [RoleFile; 3] {
    let role = |name: &str, description: &str, sandbox_mode| RoleFile {
        name: name.to_owned(),
        description: description.to_owned(),
        sandbox_mode,
        ..RoleFile::default()
    };
    [
        role("default", "Like you", None),
        role("explorer", "Only reads", Some(SandboxMode::ReadOnly)),
        role("worker", "Makes changes", None),
    ]
}

fn role_files(home: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(home.join("agents")).into_iter().flatten().flatten();
    let is_toml = |path: &PathBuf| path.extension().is_some_and(|found| found.eq_ignore_ascii_case("toml"));
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).filter(is_toml).take(2 * MAX_ROLES).collect();
    paths.sort();
    paths
}

/// Read as a file of Codex's, which may have keys that we do not know.
fn read(path: PathBuf) -> Result<Layer, ConfigError> {
    let missing = || ConfigError(format!("there is no file {}", path.display()));
    Layer::read(path.clone(), Origin::Codex)?.ok_or_else(missing)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::World;

    fn roles(world: &World, settings: &str) -> Roles {
        world.write("home/agents/a.toml", format!("developer_instructions = 'Read.'\n{settings}"));
        world.load("").unwrap().roles()
    }

    #[test]
    fn a_roles_permission_profile_restricts_it_or_leaves_it_out() {
        let world = World::new();
        let reads =
            |path: &str| format!("default_permissions = 'p'\npermissions.p.filesystem.'{path}' = 'read'");
        assert_eq!(roles(&world, &reads(":root")).by_name["a"].sandbox_mode, Some(SandboxMode::ReadOnly));
        let limited = roles(&world, &reads(":minimal"));
        assert!(limited.find("a").is_none() && limited.warnings[0].contains("limits reading"));
    }

    #[test]
    fn a_setting_that_no_role_can_have_is_named() {
        let world = World::new();
        let unused = roles(&world, "model = 'm'\nservice_tier = 'fast'\nweb_search = 'disabled'").unused();
        assert_eq!(
            world.tidy(unused.concat()),
            "home/agents/a.toml: no effect in Threadkeep: `service_tier`"
        );
    }
}
