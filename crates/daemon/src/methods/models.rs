//! Which model a new thread gets, and which others it could have.

use std::sync::Arc;
use std::time::Duration;

use threadkeep_config::{Config, ModelInfo};
use threadkeep_protocol::{InputModality, Model, ModelListParams, ModelListResponse, ReasoningEffortOption};

use super::page;
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::Result;

/// Clients ask for the list as they start, and wait for it.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);
/// What is offered for a model that may reason and whose efforts are not known.
const USUAL_EFFORTS: [&str; 3] = ["low", "medium", "high"];

/// Fills in whichever of the provider and the model is empty.
pub async fn choose_model(
    daemon: &Daemon,
    config: &Config,
    provider: String,
    model: String,
) -> Result<(String, String)> {
    let models = &daemon.services.models;
    if provider.is_empty() {
        let model = Some(model.as_str()).filter(|model| !model.is_empty());
        return Ok(models.default_provider(config, model).await?);
    }
    let endpoint = config.provider(&provider)?;
    let model = if model.is_empty() { models.default_model(endpoint, &config.env).await? } else { model };
    Ok((provider, model))
}

/// The provider and model that a new thread would get.
pub async fn configured_model(daemon: &Daemon, config: &Config) -> Result<(String, String)> {
    let provider = config.model_provider.clone().unwrap_or_default();
    choose_model(daemon, config, provider, config.model.clone().unwrap_or_default()).await
}

pub async fn list(daemon: Arc<Daemon>, caller: Caller, params: ModelListParams) -> Result<ModelListResponse> {
    let config = caller.connection.context.config()?;
    let (provider, default) = match params.model_provider {
        Some(other) if Some(&other) != config.model_provider.as_ref() => {
            choose_model(&daemon, &config, other, String::new()).await?
        }
        _ => configured_model(&daemon, &config).await?,
    };
    let listing = daemon.services.models.list_models(config.provider(&provider)?, &config.env);
    // A server that has no list, or is slow to give it, still has the default model.
    let mut names = match tokio::time::timeout(LIST_TIMEOUT, listing).await {
        Ok(Ok(names)) => names,
        _ => Vec::new(),
    };
    names.retain(|name| *name != default);
    names.insert(0, default.clone());
    let (names, next_cursor) = page(names, params.cursor.as_deref(), params.limit)?;
    let data = names.iter().map(|name| describe(&config, &provider, name, *name == default)).collect();
    Ok(ModelListResponse { data, next_cursor })
}

fn describe(config: &Config, provider: &str, name: &str, is_default: bool) -> Model {
    let info = config.model_info(name);
    let configured = config.model_reasoning_effort.as_ref().map(|effort| effort.as_str());
    // Requests get their effort from the same function.
    let effort = info.effort(configured).unwrap_or(ModelInfo::UNSET_EFFORT);
    let mut input_modalities = vec![InputModality::Text];
    if info.images {
        input_modalities.push(InputModality::Image);
    }
    Model {
        id: name.to_owned(),
        model: name.to_owned(),
        display_name: name.to_owned(),
        description: format!("From {provider}"),
        hidden: false,
        is_default,
        default_reasoning_effort: effort.into(),
        supported_reasoning_efforts: efforts(&info, effort).into_iter().map(describe_effort).collect(),
        input_modalities,
    }
}

/// The efforts to offer, among which clients expect to find the default.
fn efforts<'a>(info: &'a ModelInfo, default: &'a str) -> Vec<&'a str> {
    if info.reasoning == Some(false) {
        return Vec::new();
    }
    let mut efforts: Vec<_> = info.efforts.iter().map(String::as_str).collect();
    if efforts.is_empty() {
        efforts.extend(USUAL_EFFORTS);
    }
    if !efforts.contains(&default) {
        efforts.insert(0, default);
    }
    efforts
}

fn describe_effort(effort: &str) -> ReasoningEffortOption {
    let description = match effort {
        ModelInfo::UNSET_EFFORT => "Leaves it to the model",
        "none" => "Answers without thinking",
        "minimal" => "Barely thinks",
        "low" => "Thinks briefly",
        "medium" => "Thinks as the task needs",
        "high" => "Thinks at length",
        "xhigh" => "Thinks longer still",
        "max" => "Thinks as long as it can",
        _ => "As configured",
    };
    ReasoningEffortOption { reasoning_effort: effort.into(), description: description.to_owned() }
}
