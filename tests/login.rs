//! Signing in and out, and what an account's requests then carry.

mod chatgpt;
pub mod issuer;
mod keys;
mod limits;

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

pub use self::issuer::Issuer;
use crate::harness::{Client, Ran, World};

/// A world with no model set up. Every built-in provider's address is its scripted endpoint.
pub struct Newcomer {
    pub world: World,
    pub issuer: Issuer,
}

impl Newcomer {
    pub fn new() -> Self {
        let newcomer = Self { world: World::new(), issuer: Issuer::start() };
        newcomer.configure("");
        newcomer
    }

    pub fn configure(&self, top: &str) {
        let url = self.world.model.base_url();
        // The issuer stands for a port on which no local model is served.
        let none = format!("{}/none", self.issuer.address());
        let mut text = format!("sandbox_workspace_write.exclude_slash_tmp = true\n{top}\n");
        for id in ["openai", "anthropic", "gemini", "openrouter"] {
            text += &format!("[model_providers.{id}]\nbase_url = '{url}'\nrequest_max_retries = 1\n");
        }
        text += &format!(
            "[model_providers.ollama]\nbase_url = '{none}'\n[model_providers.lmstudio]\nbase_url = '{none}'\n"
        );
        fs::write(self.world.home.config(), text).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.world.command(arguments);
        command.env("THREADKEEP_CHATGPT_ISSUER", self.issuer.address());
        command
    }

    fn editor_with(&self, variables: &[(&str, &str)]) -> Client {
        let mut command = self.command(&["app-server"]);
        command.envs(variables.iter().copied());
        Client::spawn(command).initialized()
    }

    fn run(&self, arguments: &[&str], input: &str) -> Ran {
        let mut command = self.command(arguments);
        command.stdin(Stdio::piped());
        let mut child = Ran::start(command);
        // A command that refuses its arguments reads nothing.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        Ran::finish(child)
    }

    /// The bearer token of the latest request to the model.
    pub fn bearer(&self) -> String {
        self.world.model.last_request().header("authorization").unwrap().replace("Bearer ", "")
    }

    /// The names of the files in the home that hold `text`.
    fn files_with(&self, text: &str) -> Vec<String> {
        let holds = |bytes: Vec<u8>| bytes.windows(text.len()).any(|part| part == text.as_bytes());
        let entries = fs::read_dir(self.world.home.path()).unwrap().map(Result::unwrap);
        let found = entries.filter(|entry| fs::read(entry.path()).is_ok_and(holds));
        found.map(|entry| entry.file_name().into_string().unwrap()).collect()
    }
}
