//! What each server has shown of itself since the daemon started.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Method;
use threadkeep_config::ProviderKind;
use threadkeep_http::is_loopback;

use crate::client::ProviderClient;
use crate::rejection::OptionalField;

/// The built-in providers to look for. CODEX_OSS_BASE_URL gives both one address, whoever listens there.
pub(crate) const LOCAL_PROVIDERS: [&str; 2] = ["ollama", "lmstudio"];
const MAX_SERVERS: usize = 256;
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// The servers that have been spoken to, by their base URL.
#[derive(Default)]
pub(crate) struct Servers(Mutex<HashMap<String, Arc<KnownServer>>>);

/// What the server at one base URL has shown of itself.
#[derive(Default)]
pub(crate) struct KnownServer {
    pub kind: Mutex<Option<ProviderKind>>,
    pub cannot_compact: Mutex<bool>,
    /// Each a model, a field of a request, and the value of it that was refused.
    pub refused: Mutex<HashSet<(String, OptionalField, String)>>,
}

impl Servers {
    pub fn at(&self, client: &ProviderClient) -> Arc<KnownServer> {
        let mut servers = self.0.lock();
        if servers.len() >= MAX_SERVERS {
            servers.clear();
        }
        servers.entry(client.address()).or_default().clone()
    }
}

impl KnownServer {
    /// Whose server this really is, or `None` while it cannot be asked. People point custom providers and
    /// OPENAI_BASE_URL at local servers, which lose input unless they are spoken to in their own dialect.
    pub async fn identify(&self, client: &ProviderClient) -> Option<ProviderKind> {
        let configured = client.provider.kind;
        let may_be_local = client.base.scheme() == "http" || is_loopback(&client.base);
        let may_be_another = matches!(configured, ProviderKind::Unknown | ProviderKind::OpenAi)
            || LOCAL_PROVIDERS.contains(&client.provider.id.as_str());
        if !may_be_local || !may_be_another {
            return Some(configured);
        }
        let remembered = *self.kind.lock();
        let kind = match remembered {
            Some(kind) => kind,
            None => probe(client).await?,
        };
        *self.kind.lock() = Some(kind);
        Some(if kind == ProviderKind::Unknown { configured } else { kind })
    }
}

async fn probe(client: &ProviderClient) -> Option<ProviderKind> {
    let ask = async |request| client.fetch_if_served(request, PROBE_TIMEOUT).await.ok();
    let models = ask(client.request(Method::GET, "models")).await?;
    match models["data"][0]["owned_by"].as_str() {
        Some("llamacpp") => return Some(ProviderKind::LlamaCpp),
        Some("organization_owner") => return Some(ProviderKind::LmStudio),
        _ => {}
    }
    let loaded = ask(client.native(Method::GET, "api/ps")).await?;
    Some(if loaded["models"].is_array() { ProviderKind::Ollama } else { ProviderKind::Unknown })
}
