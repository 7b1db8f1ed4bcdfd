//! Finds providers and models.

use std::collections::BTreeMap;
use std::sync::Arc;

use threadkeep_config::{Env, ModelInfo, Provider, ProviderKind};
use tokio::sync::watch;

use crate::attempt::AttemptError;
use crate::client::ProviderClient;
use crate::endpoint::Endpoint;
use crate::error::{ErrorKind, ModelError};
use crate::listing::model_names;
use crate::login::Logins;
use crate::ollama;
use crate::pool::ClientPool;
use crate::rate_limits::{RateLimitBoard, RateLimits};
use crate::server::{LOCAL_PROVIDERS, Servers};

const NO_PROVIDER: &str = "No model is set up. Do one of these:
  - Run `threadkeep login` to sign in with ChatGPT, or to store an API key.
  - Set OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY or OPENROUTER_API_KEY.
  - For a local model, install Ollama (https://ollama.com) and run `ollama pull gpt-oss:20b`,
    or start LM Studio's server with `lms server start`.";

/// The daemon's way to every model. Clones share connections and knowledge; making one does no work.
#[derive(Clone, Default)]
pub struct Models(Arc<Shared>);

#[derive(Default)]
struct Shared {
    clients: ClientPool,
    servers: Servers,
    rate_limits: RateLimitBoard,
    logins: Logins,
}

impl Models {
    pub fn new() -> Self {
        Self::default()
    }

    /// The provider's id and the model for a user who has configured neither.
    pub async fn default_provider(&self, env: &Env) -> Result<(String, String), ModelError> {
        let mut hosted = Provider::HOSTED.into_iter().filter_map(|id| Provider::built_in(id, env));
        if let Some(provider) = hosted.find(|provider| provider.api_key(env).is_some()) {
            let model = self.default_model(&provider, env).await?;
            return Ok((provider.id, model));
        }
        self.local_provider(env).await
    }

    /// A running Ollama or LM Studio, as the provider's id and a model.
    pub async fn local_provider(&self, env: &Env) -> Result<(String, String), ModelError> {
        let mut has_no_model = None;
        for provider in LOCAL_PROVIDERS.into_iter().filter_map(|id| Provider::built_in(id, env)) {
            let client = self.client(&provider, env).await?;
            let Ok(names) = model_names(&client).await else { continue };
            match choose_model(&client, names).await {
                Ok(model) => return Ok((provider.id, model)),
                Err(error) => has_no_model = has_no_model.or(Some(error)),
            }
        }
        Err(has_no_model.unwrap_or_else(|| ModelError::new(ErrorKind::Unauthorized, NO_PROVIDER)))
    }

    /// The model to use with `provider` when none is set.
    pub async fn default_model(&self, provider: &Provider, env: &Env) -> Result<String, ModelError> {
        if let Some(model) = provider.default_model() {
            return Ok(model.to_owned());
        }
        let mut client = self.client(provider, env).await?;
        client.provider.kind = self.0.servers.at(&client).identify(&client).await.unwrap_or(provider.kind);
        let names = match model_names(&client).await {
            Ok(names) => names,
            Err(AttemptError::Rejected(rejection)) if rejection.status == Some(404) => Vec::new(),
            Err(failure) => return Err(client.final_error(&failure)),
        };
        choose_model(&client, names).await
    }

    /// The models that the endpoint reports and that can do an agent's work.
    pub async fn list_models(&self, provider: &Provider, env: &Env) -> Result<Vec<String>, ModelError> {
        let client = self.client(provider, env).await?;
        let names = model_names(&client).await.map_err(|failure| client.final_error(&failure))?;
        if provider.kind == ProviderKind::Ollama {
            return Ok(ollama::with_tools(&client, names).await);
        }
        Ok(names)
    }

    /// Checks the address and the credentials without running a model, and says in a line what it found.
    pub async fn check(
        &self,
        provider: &Provider,
        env: &Env,
        model: Option<&str>,
    ) -> Result<String, ModelError> {
        let client = self.client(provider, env).await?;
        let found = format!("{} answers at {}", provider.name, client.address());
        match (model_names(&client).await, model) {
            (Ok(names), Some(model)) if names.iter().any(|name| ollama::same_model(name, model)) => {
                Ok(format!("{found} and has {model}"))
            }
            (Ok(_), Some(model)) if provider.kind == ProviderKind::Ollama => Err(ModelError::other(format!(
                "{found} but lacks {model}. Get it with `ollama pull {model}`."
            ))),
            // Aliases and Azure's deployments work without being listed.
            (Ok(_), Some(model)) => Ok(format!("{found} but does not list {model}")),
            (Ok(_), None) => Ok(found),
            (Err(AttemptError::Rejected(rejection)), _)
                if matches!(rejection.status, Some(404 | 405 | 501)) =>
            {
                Ok(format!("{found} but has no list of models"))
            }
            (Err(failure), _) => Err(client.final_error(&failure)),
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
        let mut client = self.client(provider, env).await?;
        let server = self.0.servers.at(&client);
        let kind = server.identify(&client).await;
        if let Some(kind) = kind.filter(|kind| *kind != provider.kind) {
            client.provider.kind = kind;
            client.provider.web_search = false;
        }
        Ok(Endpoint::new(client, server, kind.is_some(), model, info).await)
    }

    /// What the latest reply of this provider said of its limits.
    pub fn rate_limits(&self, provider: &str) -> Option<RateLimits> {
        self.0.rate_limits.borrow().get(provider).cloned()
    }

    /// The limits of every provider by its id, which change with each reply that states any.
    pub fn watch_rate_limits(&self) -> watch::Receiver<BTreeMap<String, RateLimits>> {
        self.0.rate_limits.subscribe()
    }

    /// Forgets limits that belonged to an account which is no longer in use.
    pub fn forget_rate_limits(&self, provider: &str) {
        self.0.rate_limits.send_if_modified(|board| board.remove(provider).is_some());
    }

    pub fn logins(&self) -> &Logins {
        &self.0.logins
    }

    async fn client(&self, provider: &Provider, env: &Env) -> Result<ProviderClient, ModelError> {
        ProviderClient::new(&self.0.clients, &self.0.rate_limits, provider, env).await
    }
}

async fn choose_model(client: &ProviderClient, mut names: Vec<String>) -> Result<String, ModelError> {
    let (choice, remedy) = match client.provider.kind {
        ProviderKind::Ollama => (
            ollama::choose_model(client, names).await,
            "It has no local model that can call tools: get one with `ollama pull gpt-oss:20b`.",
        ),
        ProviderKind::LmStudio => (names.into_iter().next(), "Get one with `lms get openai/gpt-oss-20b`."),
        // Among several models of a gateway, a guess could be an expensive one.
        _ => {
            let only = if names.len() == 1 { names.pop() } else { None };
            (only, "Set `model` in config.toml, or pass `--model`.")
        }
    };
    choice.ok_or_else(|| ModelError::other(format!("No model is set for {}. {remedy}", client.provider.name)))
}
