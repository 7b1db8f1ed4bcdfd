//! Threadkeep's settings, project instructions and skills.
//!
//! Nothing is cached: everything here is read again at the start of each turn, and is cheap enough to be.

mod agents;
mod command_env;
mod credential_store;
mod describe;
mod edit;
mod env;
mod hooks;
pub mod instructions;
mod json_file;
mod keys;
mod layers;
mod load;
mod mcp;
mod models;
mod network;
mod permissions;
mod project;
mod provider;
mod restricting_keys;
mod restrictions;
mod rules;
mod settings;
pub mod skills;
mod stored_restrictions;
#[cfg(test)]
mod testing;
mod text;
mod unusable;
mod unused;

use std::fs::File;
use std::io;
use std::path::Path;

pub use agents::{Agents, RoleFile, Roles};
pub use command_env::{EnvFilter, Inherit, ShellEnvironmentPolicy, holds_password, looks_secret};
pub use credential_store::CredentialStore;
pub use describe::Setting;
pub use edit::{EditError, edit};
pub use env::Env;
pub use hooks::{DEFAULT_CONTEXT_TOKENS, Hook, Hooks, OnFailure};
pub use json_file::JsonFile;
pub use layers::Origin;
pub use load::Sources;
pub use mcp::{McpLaunch, McpOAuth, McpServer};
pub use models::{EditTool, ListPrice, ModelInfo, ModelTable, Price, Tokens};
pub use network::{HostPattern, Network};
pub use project::{Project, ProjectFile, ProjectFileKind, set_trust};
pub use provider::{Provider, ProviderKind, WireApi};
pub use rules::RulesFile;
pub use settings::{
    AutoReview, Checkpoints, Config, Daemon, SandboxPaths, SandboxWorkspaceWrite, Tools, WebSearch,
    WorktreeSettings,
};

/// Opens a file that a repository controls, and refuses one that the sandbox hides.
pub type Open<'a> = &'a dyn Fn(&Path) -> io::Result<File>;

/// Why the settings cannot be used, with the place and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);
