//! Chooses a provider for a user who has named none, from the accounts that they have and the servers that run.

use threadkeep_config::{Config, Provider};
use threadkeep_protocol::ProviderAccount;

use crate::credentials::account_of;
use crate::error::ModelError;
use crate::listing::model_names;
use crate::models::{Models, choose_model};
use crate::ollama;
use crate::server::LOCAL_PROVIDERS;

const NO_PROVIDER: &str = "No model is set up. Do one of these:
  - Run `threadkeep login` to sign in with ChatGPT, or to store an API key.
  - Set OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY or OPENROUTER_API_KEY.
  - For a local model, install Ollama (https://ollama.com) and run `ollama pull gpt-oss:20b`,
    or start LM Studio's server with `lms server start`.";

impl Models {
    /// The provider's id and the model for a user who has configured no provider, and perhaps no `model`.
    pub async fn default_provider(
        &self,
        config: &Config,
        model: Option<&str>,
    ) -> Result<(String, String), ModelError> {
        let hosted = hosted_account(config, model);
        if let Some(model) = model {
            // What was meant for a model on this machine must not go to a service because a key is set.
            let is_makers =
                hosted.as_ref().is_some_and(|account| maker_of(model) == Some(&account.model_provider));
            if !is_makers && let Some(local) = self.local_provider_with(config, model).await {
                return Ok((local, model.to_owned()));
            }
        }
        let Some(provider) = hosted.and_then(|account| config.providers.get(&account.model_provider)) else {
            let (id, default) = self.local_provider(config).await?;
            return Ok((id, model.map_or(default, str::to_owned)));
        };
        let model = match model {
            Some(model) => model.to_owned(),
            None => self.default_model(provider, &config.env).await?,
        };
        Ok((provider.id.clone(), model))
    }

    /// A running Ollama or LM Studio, as the provider's id and a model.
    pub async fn local_provider(&self, config: &Config) -> Result<(String, String), ModelError> {
        let mut has_no_model = None;
        for provider in providers(config, &LOCAL_PROVIDERS) {
            let client = self.client(provider, &config.env).await?;
            let Ok(names) = model_names(&client).await else { continue };
            match choose_model(&client, names).await {
                Ok(model) => return Ok((provider.id.clone(), model)),
                Err(error) => has_no_model = has_no_model.or(Some(error)),
            }
        }
        Err(has_no_model.unwrap_or_else(|| ModelError::unauthorized(NO_PROVIDER)))
    }

    async fn local_provider_with(&self, config: &Config, model: &str) -> Option<String> {
        for provider in providers(config, &LOCAL_PROVIDERS) {
            let Ok(client) = self.client(provider, &config.env).await else { continue };
            let names = model_names(&client).await.unwrap_or_default();
            if names.iter().any(|name| ollama::same_model(name, model)) {
                return Some(provider.id.clone());
            }
        }
        None
    }
}

/// The account with a built-in service that suits `model` best. A login comes before a variable, which may have
/// been set for some other program.
pub fn hosted_account(config: &Config, model: Option<&str>) -> Option<ProviderAccount> {
    let seller =
        model.and_then(|model| if model.contains('/') { Some("openrouter") } else { maker_of(model) });
    let accounts =
        providers(config, &Provider::HOSTED).into_iter().map(|provider| account_of(provider, &config.env));
    accounts.filter(|account| account.source.is_some()).min_by_key(|account| {
        let sells_it = seller == Some(&account.model_provider);
        (!sells_it, !account.is_stored)
    })
}

/// The built-in provider that makes `model`, for a model that cannot be run locally.
fn maker_of(model: &str) -> Option<&'static str> {
    match model.split('-').next()? {
        "claude" => Some("anthropic"),
        "gemini" => Some("gemini"),
        "gpt" | "o1" | "o3" | "o4" if !model.starts_with("gpt-oss") => Some("openai"),
        _ => None,
    }
}

fn providers<'a>(config: &'a Config, ids: &[&str]) -> Vec<&'a Provider> {
    ids.iter().filter_map(|id| config.providers.get(*id)).collect()
}
