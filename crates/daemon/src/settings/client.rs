//! The context that a client brings. It can hold keys, so it lives in memory only.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use threadkeep_config::{Config, Env, Sources};
use threadkeep_protocol::{Hello, Home};

use super::Overrides;
use crate::error::Result;

/// A client's directory, environment and flags, as its front sent them.
#[derive(Clone)]
pub struct ClientContext {
    pub cwd: PathBuf,
    pub env: Env,
    home: PathBuf,
    flags: Vec<String>,
    profile: Option<String>,
    /// The `config` with which it joined a thread that others were using. It is for its own turns alone.
    pub joined_with: Overrides,
    /// From `skills/extraRoots/set`. Copies of the context share them.
    pub skill_roots: Arc<Mutex<Vec<PathBuf>>>,
}

impl ClientContext {
    pub fn new(hello: Hello, home: &Home) -> Self {
        Self {
            cwd: hello.cwd,
            env: hello.env.into_iter().collect(),
            home: home.path().to_owned(),
            flags: hello.overrides,
            profile: hello.profile,
            joined_with: Overrides::new(),
            skill_roots: Arc::default(),
        }
    }

    /// The layers of configuration that belong to no thread.
    pub fn sources(&self) -> Sources {
        Sources {
            home: self.home.clone(),
            env: self.env.clone(),
            cwd: self.cwd.clone(),
            profile: self.profile.clone(),
            overrides: self.flags.clone(),
            skill_roots: self.skill_roots.lock().clone(),
            ..Sources::default()
        }
    }

    /// The same, with the settings of the project that holds `cwd`.
    pub fn sources_in(&self, cwd: &Path) -> Sources {
        Sources { project: Some(self.cwd.join(cwd)), ..self.sources() }
    }

    pub fn config_in(&self, cwd: &Path) -> Result<Config> {
        Ok(Config::load(self.sources_in(cwd))?)
    }

    /// The configuration for a request that concerns no thread. A thread's comes from [`super::resolve`].
    pub fn config(&self) -> Result<Config> {
        Ok(Config::load(self.sources())?)
    }
}
