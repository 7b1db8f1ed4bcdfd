//! The context that a connection brings. It can hold keys, so it lives in memory only.

use std::path::PathBuf;

use serde_json::{Map, Value};
use threadkeep_config::{Config, Env, Sources};
use threadkeep_protocol::{Hello, Home, ThreadOverrides};

use crate::error::Result;

/// The `config` of `thread/start`: settings by their dotted keys.
pub type Overrides = Map<String, Value>;

#[derive(Clone)]
pub struct Front {
    pub cwd: PathBuf,
    pub env: Env,
    home: PathBuf,
    flags: Vec<String>,
    profile: Option<String>,
    /// The `config` with which it joined a thread that others were using. It is for its own turns alone.
    joined_with: Overrides,
}

impl Front {
    pub fn new(hello: Hello, home: &Home) -> Self {
        let Hello { cwd, env, overrides, profile, .. } = hello;
        let (env, home) = (env.into_iter().collect(), home.path().to_owned());
        Self { cwd, env, home, flags: overrides, profile, joined_with: Overrides::new() }
    }

    pub fn joining_with(&self, config: Overrides) -> Self {
        let mut front = self.clone();
        front.joined_with.extend(config);
        front
    }

    pub fn joined_with(&self) -> &Overrides {
        &self.joined_with
    }

    pub fn sources(&self, mut thread: Overrides) -> Sources {
        thread.extend(self.joined_with.clone());
        Sources {
            home: self.home.clone(),
            env: self.env.clone(),
            cwd: self.cwd.clone(),
            profile: self.profile.clone(),
            overrides: self.flags.clone(),
            thread,
            kept: Overrides::new(),
        }
    }

    /// Read anew each time, so an edit counts from the next turn.
    pub fn config(&self, thread: Overrides) -> Result<Config> {
        Ok(Config::load(self.sources(thread))?)
    }

    /// With the restrictions that a thread has stored.
    pub fn thread_config(&self, thread: Overrides, kept: &Overrides) -> Result<Config> {
        Ok(Config::load(Sources { kept: kept.clone(), ..self.sources(thread) })?)
    }

    /// What a thread that has stored `kept` must store after this request.
    pub fn keep(&self, kept: Overrides, request: &ThreadOverrides) -> Result<Overrides> {
        let mut sources = Sources { kept, ..self.sources(Overrides::new()) };
        sources.keep(&config_in(request))?;
        Ok(sources.kept)
    }
}

pub fn config_in(request: &ThreadOverrides) -> Overrides {
    request.config.clone().into_iter().flatten().collect()
}

/// Whether `after` says anything of MCP servers that `before` does not.
pub fn brings_servers(after: &Overrides, before: &Overrides) -> bool {
    after.iter().any(|(key, value)| key.starts_with("mcp_servers") && before.get(key) != Some(value))
}
