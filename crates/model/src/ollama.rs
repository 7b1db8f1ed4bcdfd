//! Ollama's own API, for what its OpenAI-style one does not say.
//!
//! Ollama answers input that is too long by dropping its oldest messages, with no sign of having done so.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use threadkeep_agent::conversation::{OpaqueKind, Part, PromptItem, Role};

use crate::attempt::AttemptError;
use crate::client::{ProviderClient, QUICK_TIMEOUT};
use crate::rope::Rope;
use crate::served::ServedModel;
use crate::wire::chat;
use crate::wire::content::{Content, legal_arguments, legal_name};
use crate::wire::envelope::{Envelope, Sampling};

/// Ollama's smallest default, assumed when it will not tell.
const DEFAULT_WINDOW: u64 = 4096;
const MAX_CANDIDATES: usize = 32;
/// More than any template adds of its own.
const TEMPLATE_TOKENS: u64 = 512;
const USUAL_BYTES_PER_TOKEN: u64 = 4;
/// The oldest message of a trial prompt, and so the first to be dropped.
const CANARY: &str = "threadkeep-canary-7f3a9c";

pub(crate) fn same_model(a: &str, b: &str) -> bool {
    a.trim_end_matches(":latest").eq_ignore_ascii_case(b.trim_end_matches(":latest"))
}

fn runs_remotely(model: &str) -> bool {
    model.ends_with(":cloud") || model.ends_with("-cloud")
}

/// A local model that can call tools: a loaded one, else the newest.
pub(crate) async fn choose_model(client: &ProviderClient, mut names: Vec<String>) -> Option<String> {
    let loaded = loaded_models(client).await.unwrap_or_default();
    names.retain(|name| !runs_remotely(name));
    names.sort_by_key(|name| !loaded.iter().any(|model| model["name"] == **name));
    for name in names.into_iter().take(MAX_CANDIDATES) {
        if can_call_tools(client, &name).await {
            return Some(name);
        }
    }
    None
}

/// Leaves out the models that Ollama says cannot call tools.
pub(crate) async fn with_tools(client: &ProviderClient, mut names: Vec<String>) -> Vec<String> {
    let asked = names.iter().take(MAX_CANDIDATES).map(|name| can_call_tools(client, name));
    let mut answers = futures_util::future::join_all(Vec::from_iter(asked)).await.into_iter();
    names.retain(|_| answers.next().unwrap_or(true));
    names
}

async fn can_call_tools(client: &ProviderClient, name: &str) -> bool {
    show(client, name).await["capabilities"].as_array().is_none_or(|all| all.contains(&json!("tools")))
}

async fn show(client: &ProviderClient, model: &str) -> Value {
    let request = post(client, "api/show", object(&json!({ "model": model })));
    client.fetch(request, QUICK_TIMEOUT).await.unwrap_or_default()
}

/// What the model's Modelfile sets. Ollama's OpenAI-style API replaces both by 1 unless a request names them.
fn own_sampling(shown: &Value) -> Sampling {
    let lines = shown["parameters"].as_str().unwrap_or_default();
    let value = |name: &str| lines.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    Sampling { temperature: value("temperature "), top_p: value("top_p ") }
}

/// Loads a model, unless it runs remotely. A model that cannot run now is a failure and not a small window,
/// for which a long thread would be compacted.
pub(crate) async fn load(client: &ProviderClient, model: &str) -> Result<ServedModel, AttemptError> {
    if runs_remotely(model) {
        return Ok(ServedModel::default());
    }
    // A request with no prompt loads the model. It is sent even if the model is loaded, because another
    // client may have loaded it with a window that ours would replace.
    let load = post(client, "api/generate", object(&json!({ "model": model, "stream": false })));
    if let Err(failure) = client.fetch(load, client.provider.stream_idle_timeout).await
        && cannot_load(&failure)
    {
        return Err(failure);
    }
    let (loaded, shown) = tokio::join!(loaded_models(client), show(client, model));
    let loaded = loaded?;
    let ours = loaded.iter().find(|entry| entry["name"].as_str().is_some_and(|name| same_model(name, model)));
    let ours = ours.unwrap_or(&Value::Null);
    Ok(ServedModel {
        window: Some(ours["context_length"].as_u64().unwrap_or(DEFAULT_WINDOW)),
        max_output: None,
        parameters: ours["details"]["parameter_size"].as_str().and_then(parameter_count),
        sampling: own_sampling(&shown),
    })
}

/// Reads a size such as `3.1B` or `361.82M`.
fn parameter_count(size: &str) -> Option<u64> {
    let units = [('M', 1e6), ('B', 1e9), ('T', 1e12)];
    units
        .iter()
        .find_map(|(unit, factor)| Some((size.strip_suffix(*unit)?.parse::<f64>().ok()? * factor) as u64))
}

/// Any other refusal may come from a proxy that passes on only `/v1`.
fn cannot_load(failure: &AttemptError) -> bool {
    failure.is_outage()
        || matches!(failure, AttemptError::Rejected(rejection)
            if rejection.status == Some(500) || rejection.is_about_a_missing_model())
}

/// A thread's input as messages of Ollama's own API.
#[derive(Clone, Default)]
pub(crate) struct TrialPrompt {
    /// Each message follows a comma.
    messages: Rope,
    has_images: bool,
}

impl TrialPrompt {
    pub fn push(&mut self, item: &PromptItem, content: &[Content]) {
        self.has_images |= content.iter().any(Content::is_image);
        let images = content.iter().filter_map(Content::inline_image).map(|(_, base64)| base64);
        if let Some(message) = trial_message(item, images.collect()) {
            self.messages.raw(",");
            self.messages.json(&message);
        }
    }

    /// Whether Ollama would drop part of the prompt. No estimate can tell, since a token may be one byte or
    /// ten, so Ollama is asked to render the prompt without running the model.
    pub async fn would_be_truncated(
        &self,
        client: &ProviderClient,
        envelope: &Envelope<'_>,
        window: u64,
    ) -> Result<bool, AttemptError> {
        let mut body = Rope::default();
        body.raw(r#"{"_debug_render_only":true,"stream":false,"options":{"num_predict":1}"#);
        body.field("model", &envelope.model);
        if !envelope.forbid_tools {
            body.field("tools", &chat::tools(envelope.tools));
        }
        body.raw(r#","messages":["#);
        body.json(&json!({ "role": "system", "content": envelope.instructions }));
        body.raw(",");
        body.json(&json!({ "role": "user", "content": CANARY }));
        body.append(self.messages.clone());
        body.raw("]}");
        let bytes = body.len() as u64;
        if bytes + TEMPLATE_TOKENS <= window {
            return Ok(false);
        }
        let timeout = client.provider.stream_idle_timeout;
        let trial = client.fetch_if_served(post(client, "api/chat", body), timeout).await?;
        Ok(match trial["_debug_info"]["rendered_template"].as_str() {
            Some(prompt) => !prompt.contains(CANARY),
            // Rendering is not a documented part of the API, and a proxy may pass on only `/v1`.
            None => !self.has_images && bytes / USUAL_BYTES_PER_TOKEN > window,
        })
    }
}

/// `item` as a message of `/api/chat`, which takes about as many tokens as it will in the real request.
fn trial_message(item: &PromptItem, images: Vec<&str>) -> Option<Value> {
    let texts = item.parts().iter().filter_map(Part::as_text);
    let content = texts.collect::<Vec<_>>().join("\n");
    Some(match item {
        PromptItem::Message { role: Role::Assistant, .. } => {
            json!({ "role": "assistant", "content": content })
        }
        PromptItem::Message { .. } => json!({ "role": "user", "content": content, "images": images }),
        PromptItem::Output { .. } => json!({ "role": "tool", "content": content, "images": images }),
        PromptItem::Call { name, arguments, .. } => {
            let arguments: Value = serde_json::from_str(&legal_arguments(arguments)).ok()?;
            let call = json!({ "function": { "name": legal_name(name), "arguments": arguments } });
            json!({ "role": "assistant", "tool_calls": [call] })
        }
        PromptItem::Opaque { kind: OpaqueKind::Reasoning, json, .. } => {
            let item: Value = serde_json::from_str(json).ok()?;
            let thinking =
                ["encrypted_content", "reasoning", "thinking"].iter().find_map(|name| item[name].as_str())?;
            json!({ "role": "assistant", "thinking": thinking })
        }
        PromptItem::Opaque { .. } | PromptItem::Update { .. } => return None,
    })
}

async fn loaded_models(client: &ProviderClient) -> Result<Vec<Value>, AttemptError> {
    let json = client.fetch_if_served(client.native(Method::GET, "api/ps"), QUICK_TIMEOUT).await?;
    Ok(json["models"].as_array().cloned().unwrap_or_default())
}

fn post(client: &ProviderClient, route: &str, body: Rope) -> RequestBuilder {
    body.attach(client.native(Method::POST, route))
}

fn object(json: &Value) -> Rope {
    let mut body = Rope::default();
    body.json(json);
    body
}
