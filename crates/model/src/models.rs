//! Finds providers and models.

use std::collections::BTreeMap;
use std::sync::Arc;

use threadkeep_config::{Env, ModelInfo, Provider, ProviderKind};
use tokio::sync::watch;

use crate::attempt::AttemptError;
use crate::client::ProviderClient;
use crate::endpoint::Endpoint;
use crate::error::ModelError;
use crate::listing::model_names;
use crate::login::Logins;
use crate::pool::ClientPool;
use crate::rate_limits::{RateLimitBoard, RateLimits};
use crate::server::Servers;
use crate::{ollama, served};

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
        Ok(Box::pin(Endpoint::new(client, server, kind.is_some(), model, info)).await)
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

    pub(crate) async fn client(&self, provider: &Provider, env: &Env) -> Result<ProviderClient, ModelError> {
        ProviderClient::new(&self.0.clients, &self.0.rate_limits, provider, env).await
    }
}

pub(crate) async fn choose_model(
    client: &ProviderClient,
    mut names: Vec<String>,
) -> Result<String, ModelError> {
    let (choice, remedy) = match client.provider.kind {
        ProviderKind::Ollama => (
            ollama::choose_model(client, names).await,
            "It has no local model that can call tools: get one with `ollama pull gpt-oss:20b`.",
        ),
        ProviderKind::LmStudio => (
            served::loaded_in_lm_studio(client).await.or(names.into_iter().next()),
            "Get one with `lms get openai/gpt-oss-20b`.",
        ),
        // Among several models of a gateway, a guess could be an expensive one.
        _ => {
            let only = if names.len() == 1 { names.pop() } else { None };
            (only, "Set `model` in config.toml, or pass `--model`.")
        }
    };
    choice.ok_or_else(|| ModelError::other(format!("No model is set for {}. {remedy}", client.provider.name)))
}
