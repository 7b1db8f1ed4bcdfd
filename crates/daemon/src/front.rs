//! The context that a connection brings. It can hold keys, so it lives in memory only.

use std::path::PathBuf;

use serde_json::{Map, Value};
use threadkeep_config::{Config, Env, Sources};
use threadkeep_protocol::{Hello, Home, ThreadOverrides};

use crate::error::Result;

/// The `config` of `thread/start`: settings by their dotted keys.
pub type Overrides = Map<String, Value>;

pub struct Front {
    pub cwd: PathBuf,
    pub env: Env,
    home: PathBuf,
    flags: Vec<String>,
    profile: Option<String>,
}

impl Front {
    pub fn new(hello: Hello, home: &Home) -> Self {
        let Hello { cwd, env, overrides, profile, .. } = hello;
        Self { cwd, env: env.into_iter().collect(), home: home.path().to_owned(), flags: overrides, profile }
    }

    pub fn sources(&self, thread: Overrides) -> Sources {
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
        sources.keep(&request.config.clone().into_iter().flatten().collect())?;
        Ok(sources.kept)
    }
}
