//! The context that a connection brings. It can hold keys, so it lives in memory only.

use std::path::PathBuf;

use serde_json::{Map, Value};
use threadkeep_config::{Config, Env, Sources};
use threadkeep_protocol::{Hello, Home};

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
        }
    }

    /// Read anew each time, so an edit counts from the next turn.
    pub fn config(&self, thread: Overrides) -> Result<Config> {
        Ok(Config::load(self.sources(thread))?)
    }
}
