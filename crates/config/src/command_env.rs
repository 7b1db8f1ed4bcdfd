//! The environment that the model's commands get.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use serde::Deserialize;
use wildmatch::WildMatch;

use crate::provider::{KEY_VARIABLES, authority};
use crate::{Config, Env};

const CORE: [&str; 11] =
    ["HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR", "USER"];

/// A shorter key is a stand-in for a server that needs none, and may be part of any value.
const MIN_KEY_BYTES: usize = 16;

/// A name looks secret if it holds one of these anywhere...
const SECRET_PARTS: &[&str] =
    &["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "CONNECTION_STRING", "AUTHORIZATION"];
/// ...or has a word that ends like this, so that `TOKENIZERS_PARALLELISM` and `KEYMAP` pass...
const SECRET_ENDINGS: &[&str] = &["KEY", "KEYS", "TOKEN", "TOKENS"];
/// ...or has one of these words, so that `GIT_AUTHOR_NAME` and `PATH` pass.
const SECRET_WORDS: &[&str] =
    &["AUTH", "BEARER", "COOKIE", "CREDS", "DBPASS", "DSN", "JWT", "PASS", "PAT", "PW", "SSHPASS", "WEBHOOK"];
/// The sessions of Bitwarden and 1Password, each of which unlocks a whole vault.
const SECRET_STARTS: &[&str] = &["BW_SESSION", "OP_SESSION_"];
/// A value is secret if it holds one of these, in any letter case.
const SECRET_MARKS: &[&str] = &[
    "password=",
    ";pwd=",
    "accountkey=",
    "accesskey=",
    "api_key=",
    "apikey=",
    "secret=",
    "token=",
    "authorization:",
    "private key-----",
];

/// `[shell_environment_policy]`. Patterns have `*` and `?`, and ignore letter case.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ShellEnvironmentPolicy {
    pub inherit: Inherit,
    /// Lets secret-looking variables through, though still no provider's.
    pub ignore_default_excludes: bool,
    /// Variables to let through though they look secret or are a provider's.
    pub keep: Vec<String>,
    pub exclude: Vec<String>,
    pub include_only: Vec<String>,
    /// `exclude` and `include_only` in Codex's newer form.
    pub filters: BTreeMap<String, EnvFilter>,
    pub set: BTreeMap<String, String>,
}

/// Which of the front's variables a command starts from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Inherit {
    #[default]
    All,
    Core,
    None,
}

/// What `[shell_environment_policy.filters]` does with the variables that match a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EnvFilter {
    Include,
    Exclude,
}

impl Config {
    /// The front's variables, less its secrets, sorted by name.
    pub fn command_env(&self) -> Vec<(OsString, OsString)> {
        self.filter_env(&self.env)
    }

    /// The variables that hold the keys of providers and MCP servers, whatever they are called.
    pub fn credential_variables(&self) -> Vec<&str> {
        let servers = self.mcp_servers.values().flat_map(|server| server.credential_variables());
        self.provider_variables().chain(servers.map(String::as_str)).collect()
    }

    fn provider_variables(&self) -> impl Iterator<Item = &str> {
        let providers =
            self.providers.values().flat_map(|p| p.env_key.iter().chain(p.env_http_headers.values()));
        let built_in = KEY_VARIABLES.iter().flat_map(|(_, variables)| variables.iter().copied());
        providers.chain(&self.left_out_key_variables).map(String::as_str).chain(built_in)
    }

    /// Hooks are the user's own, and may need any secret but a provider's key, under whatever name.
    pub fn hook_env(&self, offered: &Env) -> Vec<(OsString, OsString)> {
        let names: Vec<_> = self.provider_variables().collect();
        let values = names.iter().flat_map(|name| [offered.get(name), self.env.get(name)]).flatten();
        let keys: Vec<_> = values.map(str::trim).filter(|key| key.len() >= MIN_KEY_BYTES).collect();
        let holds_key = |name: &OsStr, value: &OsStr| {
            names.iter().any(|known| name == *known)
                || keys.iter().any(|key| value.to_string_lossy().contains(key))
        };
        let kept = offered.iter().filter(|(name, value)| !holds_key(name, value));
        kept.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// Those of `offered` that `shell_environment_policy` lets a command have, and those that it sets.
    pub fn filter_env(&self, offered: &Env) -> Vec<(OsString, OsString)> {
        let policy = &self.shell_environment_policy;
        let filters =
            |kind| policy.filters.iter().filter(move |(_, k)| **k == kind).map(|(pattern, _)| pattern);
        let keep = Patterns::new(policy.keep.iter());
        let exclude = Patterns::new(policy.exclude.iter().chain(filters(EnvFilter::Exclude)));
        let only = Patterns::new(policy.include_only.iter().chain(filters(EnvFilter::Include)));
        let credentials = self.credential_variables();

        let inherits = |(name, value): &(&OsStr, &OsStr)| {
            let name = name.to_string_lossy();
            let is_inherited =
                policy.inherit == Inherit::All || policy.inherit == Inherit::Core && CORE.contains(&&*name);
            let secret = credentials.contains(&&*name)
                || !policy.ignore_default_excludes
                    && (looks_secret(&name) || holds_password(&value.to_string_lossy()));
            (is_inherited && !secret || keep.matches(&name)) && !exclude.matches(&name)
        };
        let mut env: BTreeMap<&OsStr, &OsStr> = offered.iter().filter(inherits).collect();
        env.extend(policy.set.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))));
        env.retain(|name, _| only.0.is_empty() || only.matches(&name.to_string_lossy()));
        // Git refuses to run when GIT_CONFIG_COUNT promises a pair that is missing.
        let lost =
            |name: &OsStr| name.as_encoded_bytes().starts_with(b"GIT_CONFIG_") && !env.contains_key(name);
        if offered.iter().any(|(name, _)| lost(name)) && !policy.set.contains_key("GIT_CONFIG_COUNT") {
            env.remove(OsStr::new("GIT_CONFIG_COUNT"));
        }
        env.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }
}

struct Patterns(Vec<WildMatch>);

impl Patterns {
    fn new<'a>(patterns: impl Iterator<Item = &'a String>) -> Self {
        Self(patterns.map(|pattern| WildMatch::new_case_insensitive(pattern)).collect())
    }

    fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }
}

/// Whether a variable's name suggests that it holds a secret.
pub fn looks_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let secret_word =
        |word: &str| SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end));
    // The agent's socket is only a path, which no confined command can connect to.
    !name.starts_with("GIT_CONFIG_KEY_")
        && name != "SSH_AUTH_SOCK"
        && (SECRET_PARTS.iter().any(|part| name.contains(part))
            || SECRET_STARTS.iter().any(|start| name.starts_with(start))
            || name.ends_with("_PWD")
            || name.split(|c: char| !c.is_ascii_alphabetic()).any(secret_word))
}

/// A URL with a password (or, over HTTP, a token in place of the user), a query or connection string with
/// one, an authorization header or a private key.
pub fn holds_password(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let in_url = |(at, _)| {
        let user = authority(&value[at..]).and_then(|authority| authority.rsplit_once('@'));
        user.is_some_and(|(user, _)| user.contains(':') || value[..at].ends_with("https"))
    };
    value.match_indices("://").any(in_url) || SECRET_MARKS.iter().any(|mark| value.contains(mark))
}

#[cfg(test)]
mod tests {
    use crate::testing::World;

    fn names(settings: &str, variables: &[(&str, &str)]) -> String {
        let mut world = World::new();
        world.sources.env = variables.iter().copied().collect();
        let env = world.load(settings).unwrap().command_env();
        env.iter().map(|(name, _)| name.to_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn secret_looking_names_are_dropped_and_their_lookalikes_kept() {
        let secret = "AWS_ACCESS_KEY_ID BW_SESSION OP_SESSION_me SSHPASS DB_PASS GH_PAT GITHUB_TOKEN MYSQL_PWD PGPASSWORD apiKey key2";
        let plain =
            "DESKTOP_SESSION GIT_AUTHOR_NAME KEYMAP OLDPWD PATH PWD SSH_AUTH_SOCK TOKENIZERS_PARALLELISM";
        let variables: Vec<_> = secret.split(' ').chain(plain.split(' ')).map(|name| (name, "x")).collect();
        assert_eq!(names("", &variables), plain);
    }

    #[test]
    fn values_that_hold_a_password_are_dropped() {
        let variables = [
            ("A", "postgres://app:hunter2@db/app"),
            ("B", "https://a.example/simple https://ghp_1@b.example/"),
            ("C", "Server=db;Password=x"),
            ("D", "postgres://app@db:5432/app"),
            ("E", "https://registry.example/@scope/a:b"),
            ("F", "Driver=x;Uid=app;Pwd=hunter2"),
            ("G", "AccountName=a;AccountKey=eA=="),
            ("H", "https://a.example/feed?access_token=1"),
        ];
        assert_eq!(names("", &variables), "D E");
    }

    #[test]
    fn a_providers_variables_pass_only_when_kept_by_name() {
        let settings = "[model_providers.x]\nbase_url = 'http://x'\nenv_key = 'A'\nenv_http_headers.h = 'B'\n\
            [mcp_servers.y]\nurl = 'http://y'\nbearer_token_env_var = 'C'\n\
            [shell_environment_policy]\nignore_default_excludes = true\n";
        let variables = ["A", "B", "C", "NPM_TOKEN", "OPENAI_API_KEY"].map(|name| (name, "x"));
        assert_eq!(names(settings, &variables), "NPM_TOKEN");
        assert_eq!(names(&format!("{settings}keep = ['a']"), &variables), "A NPM_TOKEN");
    }

    #[test]
    fn codexs_filters_apply() {
        let variables = ["AWS_REGION", "EDITOR", "PATH"].map(|name| (name, "x"));
        let with = |line| names(&format!("[shell_environment_policy]\n{line}"), &variables);
        assert_eq!(with("inherit = 'core'\nset.CI = '1'"), "CI PATH");
        assert_eq!(with("inherit = 'none'"), "");
        assert_eq!(with("exclude = ['aws_*']"), "EDITOR PATH");
        assert_eq!(with("include_only = ['PAT?']"), "PATH");
        assert_eq!(with("filters = { '*T*' = 'include', EDITOR = 'exclude' }"), "PATH");
    }

    #[test]
    fn git_is_never_left_with_half_a_setting() {
        let git =
            |value| [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "a.b"), ("GIT_CONFIG_VALUE_0", value)];
        assert_eq!(names("", &git("c")), "GIT_CONFIG_COUNT GIT_CONFIG_KEY_0 GIT_CONFIG_VALUE_0");
        assert_eq!(names("", &git("Authorization: Basic eA==")), "GIT_CONFIG_KEY_0");
    }
}
