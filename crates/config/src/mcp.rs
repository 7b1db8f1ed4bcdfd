//! `[mcp_servers.*]`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::Env;
use crate::command_env::{holds_password, looks_secret};
use crate::describe::REDACTED;
use crate::layers::{Table, expand_home};
use crate::provider::{authority, is_http};

/// What a stdio server inherits unless its settings ask for more.
const INHERITED: [&str; 11] = [
    "HOME",
    "LANG",
    "LC_ALL",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
    "__CF_USER_TEXT_ENCODING",
];
/// It inherits these too, in either case, or it could reach nothing from behind a proxy.
const NETWORK: &str = "ALL_PROXY AWS_CA_BUNDLE CURL_CA_BUNDLE DENO_CERT GIT_SSL_CAINFO HTTPS_PROXY HTTP_PROXY \
    NODE_EXTRA_CA_CERTS NODE_USE_ENV_PROXY NODE_USE_SYSTEM_CA NO_PROXY NPM_CONFIG_CAFILE PIP_CERT \
    REQUESTS_CA_BUNDLE SSL_CERT_DIR SSL_CERT_FILE UV_NATIVE_TLS UV_SYSTEM_CERTS";
const MIN_SECRET_BYTES: usize = 8;
const MAX_TIMEOUT_SECS: f64 = 86_400.0;

/// One `[mcp_servers.NAME]` table.
#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct McpServer {
    pub enabled: bool,
    /// Whether a turn fails rather than go on without it.
    pub required: bool,
    /// Whether threads may use the same process or session.
    pub shared: bool,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    env_vars: Vec<Variable>,
    cwd: Option<String>,
    url: Option<String>,
    bearer_token: Option<String>,
    bearer_token_env_var: Option<String>,
    http_headers: BTreeMap<String, String>,
    env_http_headers: BTreeMap<String, String>,
    /// The scopes to ask for at a sign-in, in place of those that the server names.
    pub scopes: Vec<String>,
    pub oauth: McpOAuth,
    startup_timeout_sec: Option<f64>,
    startup_timeout_ms: Option<f64>,
    tool_timeout_sec: f64,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
    default_tools_approval_mode: Approval,
    tools: BTreeMap<String, ToolSettings>,
}

impl Default for McpServer {
    fn default() -> Self {
        Self {
            enabled: true,
            required: false,
            shared: true,
            command: None,
            args: Vec::new(),
            env: BTreeMap::new(),
            env_vars: Vec::new(),
            cwd: None,
            url: None,
            bearer_token: None,
            bearer_token_env_var: None,
            http_headers: BTreeMap::new(),
            env_http_headers: BTreeMap::new(),
            scopes: Vec::new(),
            oauth: McpOAuth::default(),
            startup_timeout_sec: None,
            startup_timeout_ms: None,
            tool_timeout_sec: 300.0,
            enabled_tools: None,
            disabled_tools: Vec::new(),
            default_tools_approval_mode: Approval::Writes,
            tools: BTreeMap::new(),
        }
    }
}

/// A client that was registered beforehand, for a server that registers none by itself.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct McpOAuth {
    pub client_id: Option<String>,
    client_secret: Option<String>,
    client_secret_env_var: Option<String>,
    /// A published description of the client, which some servers take in place of a registration.
    pub client_metadata_url: Option<String>,
    pub callback_port: Option<u16>,
    pub callback_url: Option<String>,
}

impl McpOAuth {
    pub fn client_secret(&self, env: &Env) -> Result<Option<String>, String> {
        let Some(name) = &self.client_secret_env_var else { return Ok(self.client_secret.clone()) };
        let secret = env.get(name).ok_or(format!("its oauth.client_secret_env_var, {name}, is not set"))?;
        Ok(Some(secret.to_owned()))
    }
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a variable's name")]
enum Variable {
    Name(String),
    Table { name: String },
}

#[derive(Clone, Deserialize)]
struct ToolSettings {
    enabled: Option<bool>,
    approval_mode: Option<Approval>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Approval {
    Prompt,
    #[serde(alias = "auto")]
    Writes,
    Approve,
}

/// Everything that goes into reaching a server, secrets included. Equal launches can share a connection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum McpLaunch {
    Stdio { program: PathBuf, args: Vec<String>, env: BTreeMap<OsString, OsString>, cwd: PathBuf },
    Http { url: String, headers: BTreeMap<String, String> },
}

impl McpLaunch {
    /// `text` without the values that were given to the server, which its errors tend to repeat.
    pub fn redact(&self, text: &str) -> String {
        let (text, mut values): (String, Vec<&str>) = match self {
            Self::Stdio { env, args, .. } => {
                let given = env.iter().filter_map(|(name, value)| Some((name, value.to_str()?)));
                let given = given.filter(|(name, value)| !is_inherited(name) || holds_password(value));
                let given = given.map(|(_, value)| value);
                (text.to_owned(), given.chain(secret_arguments(args)).collect())
            }
            Self::Http { url, headers } => (
                text.replace(url, &origin(url)),
                headers.values().map(|value| last_word(value)).chain(url_values(url)).collect(),
            ),
        };
        values.retain(|value| value.len() >= MIN_SECRET_BYTES);
        // A value that holds another goes first, while it is still in one piece.
        values.sort_by_key(|value| Reverse(value.len()));
        values.into_iter().fold(text, |text, value| text.replace(value, REDACTED))
    }
}

fn is_inherited(name: &OsStr) -> bool {
    INHERITED.iter().any(|known| name == *known)
        || NETWORK.split_whitespace().any(|known| name.eq_ignore_ascii_case(known))
}

/// The other arguments are mostly paths and package names, which an error needs.
fn secret_arguments(args: &[String]) -> impl Iterator<Item = &str> {
    let before = std::iter::once("").chain(args.iter().map(String::as_str));
    let is_secret_flag = |flag: &str| flag.starts_with('-') && !flag.contains('=') && looks_secret(flag);
    before.zip(args).flat_map(move |(before, arg)| match arg.split_once('=') {
        _ if is_secret_flag(before) => vec![last_word(arg)],
        _ if is_http(arg) => url_values(arg).collect(),
        Some((name, value)) if looks_secret(name) => vec![last_word(value)],
        _ if holds_password(arg) => vec![arg, last_word(arg)],
        _ => Vec::new(),
    })
}

/// The user, the password, the path's segments and the query's values: any of them may be the key.
fn url_values(url: &str) -> impl Iterator<Item = &str> {
    let authority = authority(url).unwrap_or_default();
    let user = authority.rsplit_once('@').map_or("", |(user, _)| user);
    let rest = url.split_once("://").map_or("", |(_, rest)| &rest[authority.len()..]);
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let values = query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    user.split(':').chain(path.split('/')).chain(values)
}

/// A credential without its scheme, such as `Bearer`.
fn last_word(value: &str) -> &str {
    value.split_whitespace().next_back().unwrap_or_default()
}

impl McpServer {
    /// How to reach the server for a thread in `cwd` whose front has `env`.
    pub fn launch(&self, env: &Env, cwd: &Path) -> Result<McpLaunch, String> {
        if let Some(url) = &self.url {
            let mut headers = self.http_headers.clone();
            let from_env =
                |(header, name): (&String, &String)| Some((header.clone(), env.get(name)?.to_owned()));
            headers.extend(self.env_http_headers.iter().filter_map(from_env));
            let token = match &self.bearer_token_env_var {
                Some(name) => {
                    Some(env.get(name).ok_or(format!("its bearer_token_env_var, {name}, is not set"))?)
                }
                None => self.bearer_token.as_deref(),
            };
            headers
                .extend(token.map(|token| ("authorization".to_owned(), format!("Bearer {}", token.trim()))));
            return Ok(McpLaunch::Http { url: url.trim().to_owned(), headers });
        }
        let home = env.get_os("HOME").map(Path::new);
        let asked =
            self.env_vars.iter().map(|(Variable::Name(name) | Variable::Table { name })| name.as_str());
        let inherit = |name: &str| Some((name.into(), env.get_os(name)?.to_owned()));
        let inherited = env.iter().filter(|(name, _)| is_inherited(name));
        let inherited = inherited.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let inherited = inherited.chain(asked.filter_map(inherit));
        Ok(McpLaunch::Stdio {
            program: expand_home(self.command.as_deref().ok_or("it has no command")?, home),
            args: self.args.clone(),
            env: inherited.chain(self.env.iter().map(|(name, value)| (name.into(), value.into()))).collect(),
            cwd: self
                .cwd
                .as_ref()
                .map_or_else(|| cwd.to_owned(), |folder| cwd.join(expand_home(folder, home))),
        })
    }

    /// The program or the host, without the arguments or the path, which may hold a key.
    pub fn target(&self) -> String {
        self.url.as_deref().map(origin).or_else(|| self.command.clone()).unwrap_or_default()
    }

    /// Changes when the settings name another server. It is too short to give away a key among them.
    pub fn fingerprint(&self) -> String {
        let identity = serde_json::json!([self.command, self.args, self.env, self.cwd, self.url]);
        blake3::hash(identity.to_string().as_bytes()).to_hex()[..8].to_owned()
    }

    pub fn is_http(&self) -> bool {
        self.url.is_some()
    }

    /// Whether the settings authorize its requests, so that no sign-in does.
    pub fn has_bearer_token(&self) -> bool {
        let mut headers = self.http_headers.keys().chain(self.env_http_headers.keys());
        self.bearer_token.is_some()
            || self.bearer_token_env_var.is_some()
            || headers.any(|name| name.eq_ignore_ascii_case("authorization"))
    }

    pub fn startup_timeout(&self) -> Duration {
        seconds(self.startup_timeout_sec.or(self.startup_timeout_ms.map(|ms| ms / 1000.0)).unwrap_or(30.0))
    }

    pub fn tool_timeout(&self) -> Duration {
        seconds(self.tool_timeout_sec)
    }

    /// Whether `tool` may be offered and called.
    pub fn offers(&self, tool: &str) -> bool {
        let lists = |names: &Vec<String>| names.iter().any(|name| name == tool);
        self.enabled
            && self.enabled_tools.as_ref().is_none_or(lists)
            && !lists(&self.disabled_tools)
            && self.tools.get(tool).is_none_or(|settings| settings.enabled != Some(false))
    }

    /// Whether a call must be approved first. `read_only` is the server's own word on the tool.
    pub fn needs_approval(&self, tool: &str, read_only: bool) -> bool {
        let mode = self.tools.get(tool).and_then(|settings| settings.approval_mode);
        match mode.unwrap_or(self.default_tools_approval_mode) {
            Approval::Prompt => true,
            Approval::Writes => !read_only,
            Approval::Approve => false,
        }
    }

    pub(crate) fn credential_variables(&self) -> impl Iterator<Item = &String> {
        let secrets = self.bearer_token_env_var.iter().chain(&self.oauth.client_secret_env_var);
        secrets.chain(self.env_http_headers.values())
    }

    pub(crate) fn validate(&self) -> Result<(), &'static str> {
        let timeouts = [self.startup_timeout_sec, self.startup_timeout_ms, Some(self.tool_timeout_sec)];
        match (self.command.as_deref(), self.url.as_deref()) {
            _ if !self.enabled => Ok(()),
            _ if timeouts.into_iter().flatten().any(|time| time <= 0.0) => Err("needs timeouts above 0"),
            (Some(_), Some(_)) => Err("has both a command and a url; keep one"),
            (None | Some(""), None) => Err("needs a command or a url"),
            (None, Some(url)) if !is_http(url) => Err("needs a url that starts with http:// or https://"),
            _ => Ok(()),
        }
    }
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds.clamp(0.0, MAX_TIMEOUT_SECS))
}

/// A URL's scheme, host and port.
pub(crate) fn origin(url: &str) -> String {
    let scheme = url.split_once("://").map_or("", |(scheme, _)| scheme);
    format!("{scheme}://{}", authority(url).and_then(|host| host.rsplit('@').next()).unwrap_or_default())
}

/// A layer that gives a server the other transport replaces the old one, rather than add to it.
pub(crate) fn forget_replaced_servers(merged: &mut Table, layer: &Table) {
    let Some(Value::Object(servers)) = layer.get("mcp_servers") else { return };
    for (name, new) in servers {
        let Some(Value::Object(old)) = merged.get_mut("mcp_servers").and_then(|old| old.get_mut(name)) else {
            continue;
        };
        for (given, replaced) in [("url", "command"), ("command", "url")] {
            if new.get(given).is_some() {
                old.remove(replaced);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::World;

    fn redacted(server: &str, error: &str) -> String {
        let config = World::new().load(format!("[mcp_servers.s]\n{server}")).unwrap();
        config.mcp_servers["s"].launch(&config.env, &config.home).unwrap().redact(error)
    }

    #[test]
    fn an_error_loses_the_keys_among_the_arguments_and_keeps_the_rest() {
        for (args, repeated) in [
            ("'--api-key', 'SECRET-123'", "SECRET-123"),
            ("'--token=SECRET-123'", "SECRET-123"),
            ("'-e', 'GITHUB_TOKEN=SECRET-123'", "SECRET-123"),
            ("'--header', 'Authorization: Bearer SECRET-123'", "SECRET-123"),
            ("'https://a.example/s/SECRET-123/sse'", "SECRET-123"),
            ("'postgres://app:SECRET@db/app'", "postgres://app:SECRET@db/app"),
        ] {
            let server = format!("command = 'npx'\nargs = ['@scope/server', {args}, '/srv/projects']");
            let error = redacted(&server, &format!("@scope/server in /srv/projects: bad {repeated}"));
            assert_eq!(error, "@scope/server in /srv/projects: bad <redacted>");
        }
    }

    #[test]
    fn an_error_loses_the_keys_in_any_part_of_the_url() {
        let server = "url = 'https://me:SECRET-1@a.example/s/SECRET-12/mcp?access_token=SECRET-123=='";
        assert_eq!(
            redacted(server, "SECRET-1 cannot POST /s/SECRET-12/mcp?access_token=SECRET-123== at a.example"),
            "<redacted> cannot POST /s/<redacted>/mcp?access_token=<redacted> at a.example"
        );
    }
}
