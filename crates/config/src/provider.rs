//! Model endpoints: the built-in ones and `[model_providers.*]`.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use serde::Deserialize;

use crate::layers::{Layer, place_in};
use crate::{Config, ConfigError, CredentialStore, Env, Sources, unusable};

const MAX_RETRIES: u32 = 100;

/// Each hosted provider's key variables, of which the first that is set is used. Codex's TypeScript SDK passes
/// its `apiKey` option as CODEX_API_KEY, and that comes before a key that the SDK's process merely inherited.
pub(crate) const KEY_VARIABLES: [(&str, &[&str]); 4] = [
    ("openai", &["CODEX_API_KEY", "OPENAI_API_KEY"]),
    ("anthropic", &[Provider::ANTHROPIC_BEARER_VARIABLE, "ANTHROPIC_API_KEY"]),
    ("gemini", &["GEMINI_API_KEY", "GOOGLE_API_KEY"]),
    ("openrouter", &["OPENROUTER_API_KEY"]),
];

/// Whose server it is, which decides the dialect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProviderKind {
    OpenAi,
    ChatGpt,
    Azure,
    Anthropic,
    Gemini,
    OpenRouter,
    Ollama,
    LmStudio,
    LlamaCpp,
    Unknown,
}

/// The format of requests and replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WireApi {
    Responses,
    Chat,
    #[serde(alias = "messages")]
    Anthropic,
}

impl ProviderKind {
    /// The format that this kind of server speaks best.
    fn wire_api(self) -> WireApi {
        match self {
            Self::Anthropic => WireApi::Anthropic,
            Self::Gemini | Self::OpenRouter => WireApi::Chat,
            _ => WireApi::Responses,
        }
    }
}

/// A model endpoint: where it is, what it speaks, and where its key comes from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Provider {
    pub id: String,
    pub name: String,
    pub kind: ProviderKind,
    /// With no trailing slash.
    pub base_url: String,
    pub wire_api: WireApi,
    /// The variable that holds the key.
    pub env_key: Option<String>,
    /// A key written in the file, as `experimental_bearer_token`.
    pub bearer_token: Option<String>,
    /// Where `threadkeep login` stores this provider's key or tokens.
    pub credential_store: Option<CredentialStore>,
    /// Whether the key that `codex login` stored is meant for this provider.
    pub requires_openai_auth: bool,
    pub http_headers: BTreeMap<String, String>,
    /// Header name to the variable that holds its value. An unset variable sends no header.
    pub env_http_headers: BTreeMap<String, String>,
    pub query_params: BTreeMap<String, String>,
    pub request_max_retries: u32,
    pub stream_max_retries: u32,
    pub stream_idle_timeout: Duration,
    /// Whether the endpoint has a `web_search` tool of its own.
    pub web_search: bool,
}

impl Provider {
    pub const OPENAI_URL: &str = "https://api.openai.com/v1";
    pub const BUILT_IN: [&str; 8] =
        ["openai", "anthropic", "gemini", "openrouter", "chatgpt", "ollama", "lmstudio", "llamacpp"];
    /// The providers that take a key, in the order in which they are tried when none is configured.
    pub const HOSTED: [&str; 4] = ["openai", "anthropic", "gemini", "openrouter"];
    /// Anthropic's SDKs send this variable as a bearer token, and any other key as `x-api-key`.
    pub const ANTHROPIC_BEARER_VARIABLE: &str = "ANTHROPIC_AUTH_TOKEN";

    /// A provider with no key and the default limits.
    pub fn new(id: &str, kind: ProviderKind, base_url: &str) -> Self {
        Self {
            id: id.to_owned(),
            name: id.to_owned(),
            kind,
            base_url: base_url.trim().trim_end_matches('/').to_owned(),
            wire_api: kind.wire_api(),
            env_key: None,
            bearer_token: None,
            credential_store: None,
            requires_openai_auth: false,
            http_headers: BTreeMap::new(),
            env_http_headers: BTreeMap::new(),
            query_params: BTreeMap::new(),
            request_max_retries: 4,
            stream_max_retries: 5,
            stream_idle_timeout: Duration::from_secs(300),
            web_search: matches!(kind, ProviderKind::OpenAi | ProviderKind::ChatGpt),
        }
    }

    /// One of [`Provider::BUILT_IN`], at the address that `env` gives it or else its usual one.
    pub fn built_in(id: &str, env: &Env) -> Option<Self> {
        let local = |port| match env.get("CODEX_OSS_BASE_URL") {
            Some(url) => url.to_owned(),
            None => format!("http://localhost:{}/v1", env.get("CODEX_OSS_PORT").unwrap_or(port)),
        };
        let (name, kind, url) = match id {
            "openai" => {
                let url = env.get("OPENAI_BASE_URL").unwrap_or(Self::OPENAI_URL);
                ("OpenAI", ProviderKind::OpenAi, url.to_owned())
            }
            "anthropic" => {
                let url = env.get("ANTHROPIC_BASE_URL").unwrap_or("https://api.anthropic.com");
                ("Anthropic", ProviderKind::Anthropic, url.to_owned())
            }
            "gemini" => (
                "Gemini",
                ProviderKind::Gemini,
                "https://generativelanguage.googleapis.com/v1beta/openai".into(),
            ),
            "openrouter" => ("OpenRouter", ProviderKind::OpenRouter, "https://openrouter.ai/api/v1".into()),
            "chatgpt" => ("ChatGPT", ProviderKind::ChatGpt, "https://chatgpt.com/backend-api/codex".into()),
            "ollama" => ("Ollama", ProviderKind::Ollama, local("11434")),
            "lmstudio" => ("LM Studio", ProviderKind::LmStudio, local("1234")),
            "llamacpp" => ("llama.cpp", ProviderKind::LlamaCpp, "http://localhost:8080/v1".into()),
            _ => return None,
        };
        let mut provider = Self { name: name.to_owned(), ..Self::new(id, kind, &url) };
        if let Some((_, variables)) = KEY_VARIABLES.iter().find(|(hosted, _)| *hosted == id) {
            let set = variables.iter().find(|name| env.get(name).is_some());
            provider.env_key =
                Some(set.map_or_else(|| format!("{}_API_KEY", id.to_uppercase()), |name| (*name).to_owned()));
        }
        if kind == ProviderKind::OpenAi {
            provider.requires_openai_auth = true;
            provider.env_http_headers =
                [("OpenAI-Organization", "OPENAI_ORGANIZATION"), ("OpenAI-Project", "OPENAI_PROJECT")]
                    .map(|(header, variable)| (header.to_owned(), variable.to_owned()))
                    .into();
        }
        Some(provider)
    }

    /// The model to use when none is set, for a hosted service.
    pub fn default_model(&self) -> Option<&'static str> {
        match self.kind {
            ProviderKind::OpenAi | ProviderKind::ChatGpt => Some("gpt-6.2-sol"),
            ProviderKind::Anthropic => Some("claude-opus-5-6"),
            ProviderKind::Gemini => Some("gemini-4-argon"),
            ProviderKind::OpenRouter => Some("anthropic/claude-sonnet-5.6"),
            _ => None,
        }
    }

    /// The key that the settings or the environment give. One that a login stored is not among these.
    pub fn api_key<'a>(&'a self, env: &'a Env) -> Option<&'a str> {
        let from_env = self.env_key.as_deref().and_then(|name| env.get(name));
        self.bearer_token.as_deref().or(from_env).map(str::trim).filter(|key| !key.is_empty())
    }
}

/// Leaves out the URL, headers and parameters, any of which may hold a key.
impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider").field("id", &self.id).field("kind", &self.kind).finish_non_exhaustive()
    }
}

/// The settings that define providers.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ProviderSettings {
    openai_base_url: Option<String>,
    chatgpt_base_url: Option<String>,
    model_providers: BTreeMap<String, Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    name: Option<String>,
    kind: Option<ProviderKind>,
    base_url: Option<String>,
    wire_api: Option<WireApi>,
    env_key: Option<String>,
    requires_openai_auth: bool,
    experimental_bearer_token: Option<String>,
    http_headers: BTreeMap<String, String>,
    env_http_headers: BTreeMap<String, String>,
    query_params: BTreeMap<String, String>,
    request_max_retries: Option<u32>,
    stream_max_retries: Option<u32>,
    stream_idle_timeout_ms: Option<NonZeroU64>,
    web_search: Option<bool>,
}

impl ProviderSettings {
    /// Gives `config` its providers.
    pub fn apply(
        mut self,
        config: &mut Config,
        sources: &Sources,
        layers: &[Layer],
    ) -> Result<(), ConfigError> {
        let chatgpt = self.chatgpt_base_url.map(|url| format!("{}/codex", url.trim_end_matches('/')));
        for (id, url) in [("openai", self.openai_base_url), ("chatgpt", chatgpt)] {
            if let Some(url) = url.filter(|url| !url.is_empty()) {
                self.model_providers.entry(id.to_owned()).or_default().base_url.get_or_insert(url);
            }
        }
        let built_in = Provider::BUILT_IN.iter().filter_map(|id| Provider::built_in(id, &sources.env));
        let mut providers: BTreeMap<_, _> =
            built_in.map(|provider| (provider.id.clone(), provider)).collect();
        for (id, entry) in self.model_providers {
            let base = match (providers.get(&id), &entry.base_url) {
                (_, Some(url)) if !is_http(url) => {
                    Err("needs a base_url that starts with http:// or https://")
                }
                (Some(built_in), _) => Ok(built_in.clone()),
                (None, Some(url)) => Ok(Provider::new(&id, entry.kind.unwrap_or_else(|| kind_at(url)), url)),
                // Codex has this provider built in. Its entry matters only if it is chosen.
                (None, None) if id.starts_with("amazon-bedrock") => continue,
                (None, None) if entry.requires_openai_auth => {
                    Ok(Provider::new(&id, ProviderKind::OpenAi, Provider::OPENAI_URL))
                }
                (None, None) => Err("needs a base_url, such as \"https://example.com/v1\""),
            };
            let why = match base {
                Ok(base) => {
                    providers.insert(id, entry.over(base));
                    continue;
                }
                Err(why) => why,
            };
            let path = ["model_providers", id.as_str()];
            let fault = format!("{}: provider `{id}` {why}", place_in(layers, &path));
            // Without its entry, a built-in provider's requests would go to another address than was meant.
            let is_needed = providers.contains_key(&id) || config.model_provider.as_ref() == Some(&id);
            if is_needed || !unusable::comes_from_elsewhere(layers, &sources.home, &path) {
                return Err(ConfigError(fault));
            }
            config.warnings.push(format!("{fault}, and is left out"));
            config
                .left_out_key_variables
                .extend(entry.env_key.into_iter().chain(entry.env_http_headers.into_values()));
        }
        for provider in providers.values_mut() {
            provider.credential_store = Some(CredentialStore::in_home(&sources.home));
        }
        config.providers = providers;
        Ok(())
    }
}

impl Entry {
    fn over(self, base: Provider) -> Provider {
        let openai_key = self.requires_openai_auth.then(|| "OPENAI_API_KEY".to_owned());
        let idle = self.stream_idle_timeout_ms.map(|ms| Duration::from_millis(ms.get()));
        Provider {
            id: base.id,
            name: self.name.unwrap_or(base.name),
            kind: self.kind.unwrap_or(base.kind),
            base_url: self.base_url.map_or(base.base_url, |url| url.trim().trim_end_matches('/').to_owned()),
            wire_api: self.wire_api.unwrap_or(base.wire_api),
            env_key: self.env_key.or(base.env_key).or(openai_key),
            bearer_token: self.experimental_bearer_token,
            credential_store: base.credential_store,
            requires_openai_auth: self.requires_openai_auth || base.requires_openai_auth,
            http_headers: self.http_headers,
            env_http_headers: base.env_http_headers.into_iter().chain(self.env_http_headers).collect(),
            query_params: self.query_params,
            request_max_retries: self
                .request_max_retries
                .unwrap_or(base.request_max_retries)
                .min(MAX_RETRIES),
            stream_max_retries: self.stream_max_retries.unwrap_or(base.stream_max_retries).min(MAX_RETRIES),
            stream_idle_timeout: idle.unwrap_or(base.stream_idle_timeout),
            web_search: self.web_search.unwrap_or(base.web_search),
        }
    }
}

pub(crate) fn is_http(url: &str) -> bool {
    url.trim()
        .split_once("://")
        .is_some_and(|(scheme, _)| matches!(&*scheme.to_lowercase(), "http" | "https"))
}

/// The `user:password@host:port` part of a URL.
pub(crate) fn authority(url: &str) -> Option<&str> {
    url.split_once("://")?.1.split(['/', '?', '#']).next()
}

/// Whose server usually answers at `url`.
fn kind_at(url: &str) -> ProviderKind {
    let host = authority(url).unwrap_or_default().to_lowercase();
    match host {
        _ if host == "api.openai.com" || host.ends_with(".api.openai.com") => ProviderKind::OpenAi,
        _ if host == "api.anthropic.com" => ProviderKind::Anthropic,
        _ if host == "generativelanguage.googleapis.com" => ProviderKind::Gemini,
        _ if host == "openrouter.ai" => ProviderKind::OpenRouter,
        _ if host.contains(".azure.") || host.contains(".azure-api.") => ProviderKind::Azure,
        _ if host.ends_with(":11434") => ProviderKind::Ollama,
        _ if host.ends_with(":1234") => ProviderKind::LmStudio,
        _ => ProviderKind::Unknown,
    }
}
