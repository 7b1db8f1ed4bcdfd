//! Finds providers and models, and remembers what each server has shown of itself.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::Method;
use threadkeep_config::{Env, ModelInfo, Provider, ProviderKind};
use threadkeep_http::is_loopback;

use crate::endpoint::Endpoint;
use crate::error::{ErrorKind, ModelError};
use crate::http::{Clients, lock};
use crate::link::{Failure, Link, QUICK};
use crate::ollama;
use crate::rejection::Extra;

const OPENAI_DEFAULT_MODEL: &str = "gpt-6.2-sol";
/// The built-in providers to look for. CODEX_OSS_BASE_URL gives both one address, whoever listens there.
const LOCAL: [&str; 2] = ["ollama", "lmstudio"];
const MAX_SERVERS: usize = 256;
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

const NO_PROVIDER: &str = "No model is set up. Do one of these:
  - For OpenAI, set OPENAI_API_KEY to a key from https://platform.openai.com/api-keys
  - For a local model, install Ollama (https://ollama.com) and run `ollama pull gpt-oss:20b`,
    or start LM Studio's server with `lms server start`.
  - To use Codex's ChatGPT login, pass `-c model_provider=chatgpt`.";

/// The daemon's way to every model. Clones share connections and knowledge; making one does no work.
#[derive(Clone, Default)]
pub struct Models(Arc<Shared>);

#[derive(Default)]
struct Shared {
    clients: Clients,
    servers: Mutex<HashMap<String, Arc<Mutex<Learned>>>>,
}

/// What the server at one base URL has shown of itself.
#[derive(Default)]
pub(crate) struct Learned {
    pub kind: Option<ProviderKind>,
    pub cannot_compact: bool,
    /// Each a model, a part of a request, and the value of it that was refused.
    pub refused: HashSet<(String, Extra, String)>,
}

impl Models {
    pub fn new() -> Self {
        Self::default()
    }

    /// The provider's id and the model for a user who has configured neither.
    pub async fn default_provider(&self, env: &Env) -> Result<(String, String), ModelError> {
        if Provider::built_in("openai", env).is_some_and(|openai| openai.api_key(env).is_some()) {
            return Ok(("openai".to_owned(), OPENAI_DEFAULT_MODEL.to_owned()));
        }
        self.local_provider(env).await
    }

    /// A running Ollama or LM Studio, as the provider's id and a model.
    pub async fn local_provider(&self, env: &Env) -> Result<(String, String), ModelError> {
        let mut has_no_model = None;
        for provider in LOCAL.into_iter().filter_map(|id| Provider::built_in(id, env)) {
            let link = self.link(&provider, env).await?;
            let Ok(names) = model_names(&link).await else { continue };
            match choose_model(&link, names).await {
                Ok(model) => return Ok((provider.id, model)),
                Err(error) => has_no_model = has_no_model.or(Some(error)),
            }
        }
        Err(has_no_model.unwrap_or_else(|| ModelError::new(ErrorKind::Unauthorized, NO_PROVIDER)))
    }

    /// The model to use with `provider` when none is set.
    pub async fn default_model(&self, provider: &Provider, env: &Env) -> Result<String, ModelError> {
        if matches!(provider.kind, ProviderKind::OpenAi | ProviderKind::ChatGpt) {
            return Ok(OPENAI_DEFAULT_MODEL.to_owned());
        }
        let mut link = self.link(provider, env).await?;
        link.provider.kind = identify(&link, &self.learned(&link)).await.unwrap_or(provider.kind);
        let names = match model_names(&link).await {
            Ok(names) => names,
            Err(Failure::Rejected(rejection)) if rejection.status == Some(404) => Vec::new(),
            Err(failure) => return Err(link.give_up(&failure)),
        };
        choose_model(&link, names).await
    }

    /// The models that the endpoint reports.
    pub async fn list_models(&self, provider: &Provider, env: &Env) -> Result<Vec<String>, ModelError> {
        let link = self.link(provider, env).await?;
        model_names(&link).await.map_err(|failure| link.give_up(&failure))
    }

    /// Checks the address and the credentials without running a model, and says in a line what it found.
    pub async fn check(
        &self,
        provider: &Provider,
        env: &Env,
        model: Option<&str>,
    ) -> Result<String, ModelError> {
        let link = self.link(provider, env).await?;
        let found = format!("{} answers at {}", provider.name, link.address());
        match (model_names(&link).await, model) {
            (Ok(names), Some(model)) if names.iter().any(|name| ollama::same_model(name, model)) => {
                Ok(format!("{found} and has {model}"))
            }
            (Ok(_), Some(model)) if provider.kind == ProviderKind::Ollama => Err(ModelError::other(format!(
                "{found} but lacks {model}. Get it with `ollama pull {model}`."
            ))),
            // Aliases and Azure's deployments work without being listed.
            (Ok(_), Some(model)) => Ok(format!("{found} but does not list {model}")),
            (Ok(_), None) => Ok(found),
            (Err(Failure::Rejected(rejection)), _) if matches!(rejection.status, Some(404 | 405 | 501)) => {
                Ok(format!("{found} but has no list of models"))
            }
            (Err(failure), _) => Err(link.give_up(&failure)),
        }
    }

    /// Prepares a turn's requests. A local server is asked for its window, for which Ollama has to load
    /// the model: that may take a while, and dropping the future cancels it.
    pub async fn endpoint(
        &self,
        provider: &Provider,
        env: &Env,
        model: &str,
        info: &ModelInfo,
    ) -> Result<Endpoint, ModelError> {
        let mut link = self.link(provider, env).await?;
        let learned = self.learned(&link);
        let kind = identify(&link, &learned).await;
        if let Some(kind) = kind.filter(|kind| *kind != provider.kind) {
            link.provider.kind = kind;
            link.provider.web_search = false;
        }
        Ok(Endpoint::new(link, learned, kind.is_some(), model, info).await)
    }

    async fn link(&self, provider: &Provider, env: &Env) -> Result<Link, ModelError> {
        Link::new(&self.0.clients, provider, env).await
    }

    fn learned(&self, link: &Link) -> Arc<Mutex<Learned>> {
        let mut servers = lock(&self.0.servers);
        if servers.len() >= MAX_SERVERS {
            servers.clear();
        }
        servers.entry(link.address()).or_default().clone()
    }
}

/// Whose server this really is, or `None` while it cannot be asked. People point custom providers and
/// OPENAI_BASE_URL at local servers, which lose input unless they are spoken to in their own dialect.
pub(crate) async fn identify(link: &Link, learned: &Mutex<Learned>) -> Option<ProviderKind> {
    let configured = link.provider.kind;
    let may_be_local = link.base.scheme() == "http" || is_loopback(&link.base);
    let may_be_another = matches!(configured, ProviderKind::Unknown | ProviderKind::OpenAi)
        || LOCAL.contains(&link.provider.id.as_str());
    if !may_be_local || !may_be_another {
        return Some(configured);
    }
    let remembered = lock(learned).kind;
    let kind = match remembered {
        Some(kind) => kind,
        None => probe(link).await?,
    };
    lock(learned).kind = Some(kind);
    Some(if kind == ProviderKind::Unknown { configured } else { kind })
}

async fn probe(link: &Link) -> Option<ProviderKind> {
    let ask = async |request| link.inquire(request, PROBE_TIMEOUT).await.ok();
    Some(match ask(link.request(Method::GET, "models")).await?["data"][0]["owned_by"].as_str() {
        Some("llamacpp") => ProviderKind::LlamaCpp,
        Some("organization_owner") => ProviderKind::LmStudio,
        _ if ask(link.native(Method::GET, "api/ps")).await?["models"].is_array() => ProviderKind::Ollama,
        _ => ProviderKind::Unknown,
    })
}

async fn model_names(link: &Link) -> Result<Vec<String>, Failure> {
    let (route, list, name) = match link.provider.kind {
        ProviderKind::ChatGpt => {
            (concat!("models?client_version=", env!("CARGO_PKG_VERSION")), "models", "slug")
        }
        _ => ("models", "data", "id"),
    };
    let json = link.fetch(link.request(Method::GET, route), QUICK).await?;
    let models = json[list].as_array().into_iter().flatten();
    Ok(models.filter_map(|model| model[name].as_str()).map(str::to_owned).collect())
}

async fn choose_model(link: &Link, mut names: Vec<String>) -> Result<String, ModelError> {
    names.retain(|name| !name.contains("embed"));
    let (choice, remedy) = match link.provider.kind {
        ProviderKind::Ollama => (
            ollama::choose_model(link, names).await,
            "It has no local model that can call tools: get one with `ollama pull gpt-oss:20b`.",
        ),
        ProviderKind::LmStudio => (names.into_iter().next(), "Get one with `lms get openai/gpt-oss-20b`."),
        // Among several models of a gateway, a guess could be an expensive one.
        _ => (names.pop().filter(|_| names.is_empty()), "Set `model` in config.toml, or pass `--model`."),
    };
    choice.ok_or_else(|| ModelError::other(format!("No model is set for {}. {remedy}", link.provider.name)))
}
