//! Model endpoints: the built-in ones and `[model_providers.*]`.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Deserialize;

use crate::Env;

/// Whose server it is, which decides the dialect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProviderKind {
    OpenAi,
    ChatGpt,
    Azure,
    Ollama,
    LmStudio,
    LlamaCpp,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WireApi {
    Responses,
    Chat,
}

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
    pub const BUILT_IN: [&str; 5] = ["openai", "chatgpt", "ollama", "lmstudio", "llamacpp"];

    /// A provider with no key and the default limits.
    pub fn new(id: &str, kind: ProviderKind, base_url: &str) -> Self {
        Self {
            id: id.to_owned(),
            name: id.to_owned(),
            kind,
            base_url: base_url.trim().trim_end_matches('/').to_owned(),
            wire_api: WireApi::Responses,
            env_key: None,
            bearer_token: None,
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
                let url = env.get("OPENAI_BASE_URL").unwrap_or("https://api.openai.com/v1");
                ("OpenAI", ProviderKind::OpenAi, url.to_owned())
            }
            "chatgpt" => ("ChatGPT", ProviderKind::ChatGpt, "https://chatgpt.com/backend-api/codex".into()),
            "ollama" => ("Ollama", ProviderKind::Ollama, local("11434")),
            "lmstudio" => ("LM Studio", ProviderKind::LmStudio, local("1234")),
            "llamacpp" => ("llama.cpp", ProviderKind::LlamaCpp, "http://localhost:8080/v1".into()),
            _ => return None,
        };
        let mut provider = Self { name: name.to_owned(), ..Self::new(id, kind, &url) };
        if kind == ProviderKind::OpenAi {
            // Codex's TypeScript SDK passes its `apiKey` option as CODEX_API_KEY.
            let key = if env.get("CODEX_API_KEY").is_some() { "CODEX_API_KEY" } else { "OPENAI_API_KEY" };
            provider.env_key = Some(key.to_owned());
            provider.env_http_headers =
                [("OpenAI-Organization", "OPENAI_ORGANIZATION"), ("OpenAI-Project", "OPENAI_PROJECT")]
                    .map(|(header, variable)| (header.to_owned(), variable.to_owned()))
                    .into();
        }
        Some(provider)
    }

    /// The key to send, if there is one.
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
