//! The models that a server lists, less those that cannot do an agent's work.

use reqwest::Method;
use serde_json::Value;
use threadkeep_config::ProviderKind;
use threadkeep_protocol::PROTOCOL_LEVEL;

use crate::attempt::AttemptError;
use crate::capabilities::runs_locally;
use crate::client::{ProviderClient, QUICK_TIMEOUT};

/// Words in the names of models that make speech, pictures or vectors, or cannot call our tools. Most servers say
/// nothing of a model but its name.
const OTHER_WORK: [&str; 24] = [
    "aqa",
    "audio",
    "babbage",
    "banana",
    "dall",
    "davinci",
    "decisions",
    "image",
    "imagen",
    "live",
    "lyria",
    "moderation",
    "realtime",
    "rerank",
    "reranker",
    "research",
    "robotics",
    "search",
    "sora",
    "speech",
    "transcribe",
    "tts",
    "veo",
    "whisper",
];

/// The names of the models that can hold a conversation and call tools, as far as the list tells.
pub(crate) async fn model_names(client: &ProviderClient) -> Result<Vec<String>, AttemptError> {
    let route = match client.provider.kind {
        // This backend hides the models that are too new for the version of Codex that it is given.
        ProviderKind::ChatGpt => format!("models?client_version={PROTOCOL_LEVEL}"),
        // Its pages have 20 models unless more are asked for.
        ProviderKind::Anthropic => "models?limit=1000".to_owned(),
        _ => "models".to_owned(),
    };
    let list = client.fetch(client.request(Method::GET, &route), QUICK_TIMEOUT).await?;
    Ok(usable_names(&list, client.provider.kind))
}

fn usable_names(list: &Value, kind: ProviderKind) -> Vec<String> {
    // A ChatGPT plan's list has `models` with a `slug`, where every other has `data` with an `id`.
    let entries = list["data"].as_array().or(list["models"].as_array());
    let mut names = Vec::new();
    for entry in entries.into_iter().flatten() {
        let Some(mut name) = entry["id"].as_str().or(entry["slug"].as_str()) else { continue };
        if kind == ProviderKind::Gemini {
            name = name.trim_start_matches("models/");
        }
        if can_do_the_work(name, entry, kind) {
            names.push(name.to_owned());
        }
    }
    names
}

fn can_do_the_work(name: &str, entry: &Value, kind: ProviderKind) -> bool {
    let name = name.to_lowercase();
    if entry["visibility"].as_str().is_some_and(|visibility| visibility != "list") || name.ends_with(":batch")
    {
        return false;
    }
    // OpenRouter states what each model takes and makes.
    if let Some(parameters) = entry["supported_parameters"].as_array() {
        let makes = entry["architecture"]["output_modalities"].as_array();
        return parameters.contains(&"tools".into())
            && makes.is_none_or(|makes| makes.contains(&"text".into()));
    }
    if name.contains("embed")
        || name.starts_with("gpt-3.5-turbo-instruct")
        || name.starts_with("computer-use")
    {
        return false;
    }
    // People name their local models and their files as they like.
    let is_local = runs_locally(kind);
    let own_name = name.rsplit('/').next().unwrap_or_default();
    is_local
        || !own_name
            .split(|character: char| !character.is_alphanumeric())
            .any(|word| OTHER_WORK.contains(&word))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn offered(kind: ProviderKind, names: &str) -> String {
        let entries: Vec<_> = names.split(' ').map(|name| json!({ "id": name })).collect();
        usable_names(&json!({ "data": entries }), kind).join(" ")
    }

    #[test]
    fn a_name_gives_away_a_model_for_other_work() {
        let openai = "gpt-6.2-sol text-embedding-3-small whisper-1 gpt-image-2 omni-moderation-latest dall-e-3 \
            gpt-4o-mini-tts gpt-realtime gpt-4o-search-preview o3-deep-research gpt-3.5-turbo-instruct gpt-9";
        assert_eq!(offered(ProviderKind::OpenAi, openai), "gpt-6.2-sol gpt-9");
        let gemini = "models/gemini-4-argon models/gemini-embedding-001 models/imagen-4.0 models/veo-3.1";
        assert_eq!(offered(ProviderKind::Gemini, gemini), "gemini-4-argon");
        assert_eq!(offered(ProviderKind::Ollama, "my-research:7b nomic-embed-text"), "my-research:7b");
        assert_eq!(
            offered(ProviderKind::Unknown, "deep-research/olive-8b-instruct"),
            "deep-research/olive-8b-instruct"
        );
    }

    #[test]
    fn what_a_list_states_comes_before_a_name() {
        let list = json!({ "data": [
            { "id": "a/search", "supported_parameters": ["tools"] },
            { "id": "a/plain", "supported_parameters": ["temperature"] },
            { "id": "a/painter", "supported_parameters": ["tools"], "architecture": { "output_modalities": ["image"] } },
        ] });
        assert_eq!(usable_names(&list, ProviderKind::OpenRouter), ["a/search"]);
        let plan = json!({ "models": [{ "slug": "a", "visibility": "list" }, { "slug": "b", "visibility": "hide" }] });
        assert_eq!(usable_names(&plan, ProviderKind::OpenAi), ["a"]);
    }
}
