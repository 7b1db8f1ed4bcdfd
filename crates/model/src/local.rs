//! The window of a local server, which is a setting and often far below the model's own.

use reqwest::Method;
use threadkeep_config::ProviderKind;

use crate::attempt::AttemptError;
use crate::client::{ProviderClient, QUICK_TIMEOUT};
use crate::ollama;

/// The tokens that a local server has room for at present.
pub(crate) async fn active_window(client: &ProviderClient, model: &str) -> Result<Option<u64>, AttemptError> {
    let (request, pointer) = match client.provider.kind {
        ProviderKind::Ollama => return ollama::window(client, model).await,
        ProviderKind::LlamaCpp => (client.request(Method::GET, "models"), "/meta/n_ctx"),
        ProviderKind::LmStudio => (client.native(Method::GET, "api/v0/models"), "/loaded_context_length"),
        _ => return Ok(None),
    };
    // Here the window only helps, so a request goes ahead without it.
    let json = client.fetch(request, QUICK_TIMEOUT).await.unwrap_or_default();
    let entry = match json["data"].as_array().map_or(&[][..], Vec::as_slice) {
        // A server with one model runs it whatever name it is asked for.
        [only] => Some(only),
        all => all.iter().find(|entry| entry["id"] == model),
    };
    Ok(entry.and_then(|entry| entry.pointer(pointer)?.as_u64()).filter(|window| *window > 0))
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
