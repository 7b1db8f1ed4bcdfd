//! What a server says of a model. A local server's window is a setting, often far below the model's own.

use std::collections::HashMap;

use reqwest::Method;
use serde_json::Value;
use threadkeep_config::ProviderKind;

use crate::attempt::AttemptError;
use crate::client::{ProviderClient, QUICK_TIMEOUT};
use crate::ollama;
use crate::wire::envelope::Sampling;

/// Where llama.cpp, LM Studio, vLLM, Anthropic and LiteLLM, OpenRouter, Groq and Copilot list a model's window.
const WINDOW_FIELDS: [&str; 7] = [
    "/meta/n_ctx",
    "/loaded_context_length",
    "/max_model_len",
    "/max_input_tokens",
    "/context_length",
    "/context_window",
    "/capabilities/limits/max_prompt_tokens",
];
const OUTPUT_FIELDS: [&str; 3] = ["/max_output_tokens", "/max_tokens", "/top_provider/max_completion_tokens"];
const MIN_FULL_PARAMETERS: u64 = 7_000_000_000;
const MIN_FULL_WINDOW: u64 = 12_000;

/// A model as its server reports it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ServedModel {
    /// In tokens. For a local server, this is what it has room for at present.
    pub window: Option<u64>,
    /// How many tokens one reply may have.
    pub max_output: Option<u64>,
    /// The model's size, which Ollama and llama.cpp report.
    pub parameters: Option<u64>,
    /// The model's own settings, where the server would not apply them by itself.
    pub sampling: Sampling,
}

impl ServedModel {
    /// Whether the full prompt would confuse the model, or take too much of its window.
    pub fn is_small(&self) -> bool {
        self.parameters.is_some_and(|count| count < MIN_FULL_PARAMETERS)
            || self.window.is_some_and(|tokens| tokens < MIN_FULL_WINDOW)
    }

    fn from_entry(entry: &Value) -> Self {
        let first = |pointers: &[&str]| {
            pointers.iter().filter_map(|pointer| entry.pointer(pointer)?.as_u64()).find(|number| *number > 0)
        };
        Self {
            window: first(&WINDOW_FIELDS),
            max_output: first(&OUTPUT_FIELDS),
            parameters: first(&["/meta/n_params"]),
            sampling: Sampling::default(),
        }
    }
}

/// The models of an answer of `/models`, by their ids.
pub(crate) fn in_listing(listing: &Value) -> HashMap<String, ServedModel> {
    let entries = listing["data"].as_array().or(listing.as_array()).into_iter().flatten();
    entries
        .filter_map(|entry| Some((entry["id"].as_str()?.to_owned(), ServedModel::from_entry(entry))))
        .collect()
}

/// Asks a local server how it runs `model` at present.
pub(crate) async fn by_local_server(
    client: &ProviderClient,
    model: &str,
) -> Result<ServedModel, AttemptError> {
    let request = match client.provider.kind {
        ProviderKind::Ollama => return ollama::load(client, model).await,
        ProviderKind::LmStudio => client.native(Method::GET, "api/v0/models"),
        _ => client.request(Method::GET, "models"),
    };
    // Here the window only helps, so a request goes ahead without it.
    let models = in_listing(&client.fetch(request, QUICK_TIMEOUT).await.unwrap_or_default());
    // A server with one model runs it whatever name it is asked for.
    let served = if models.len() == 1 { models.values().next() } else { models.get(model) };
    Ok(served.copied().unwrap_or_default())
}

/// A model that LM Studio has in memory. It lists all that are on disk, and would load any that it is asked for.
pub(crate) async fn loaded_in_lm_studio(client: &ProviderClient) -> Option<String> {
    let listing = client.fetch(client.native(Method::GET, "api/v0/models"), QUICK_TIMEOUT).await.ok()?;
    let mut models = listing["data"].as_array()?.iter();
    let loaded = models.find(|model| model["state"] == "loaded" && model["type"] != "embeddings")?;
    loaded["id"].as_str().map(str::to_owned)
}

/// A sentence on how to enlarge the window.
pub(crate) fn window_advice(kind: ProviderKind) -> Option<&'static str> {
    Some(match kind {
        ProviderKind::Ollama => {
            "To enlarge the window, restart Ollama with OLLAMA_CONTEXT_LENGTH=32768, raise the context \
                 length in its app's settings, or set num_ctx in the model's Modelfile."
        }
        ProviderKind::LlamaCpp => "To enlarge the window, restart llama-server with `--ctx-size 32768`.",
        ProviderKind::LmStudio => "To enlarge the window, run `lms load --context-length 32768`.",
        _ => return None,
    })
}
