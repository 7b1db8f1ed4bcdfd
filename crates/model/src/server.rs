//! What each server has shown of itself since the daemon started.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::Value;
use threadkeep_config::{ProviderKind, WireApi};
use threadkeep_http::is_loopback;

use crate::capabilities::Compaction;
use crate::client::ProviderClient;
use crate::dialect::Quirk;
use crate::fields::OptionalField;
use crate::served::{self, ServedModel};

/// The built-in providers to look for. CODEX_OSS_BASE_URL gives both one address, whoever listens there.
pub(crate) const LOCAL_PROVIDERS: [&str; 2] = ["ollama", "lmstudio"];
/// The most servers, models of a server, and refusals or warnings of a model. Past it, all are learned again.
const MAX_REMEMBERED: usize = 256;
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const LISTING_LIFETIME: Duration = Duration::from_secs(60 * 60);

pub(crate) type SharedModel = Arc<Mutex<KnownModel>>;

/// The servers that have been spoken to, by their base URL.
#[derive(Default)]
pub(crate) struct Servers(Mutex<HashMap<String, Arc<KnownServer>>>);

/// What the server at one base URL has shown of itself.
#[derive(Default)]
pub(crate) struct KnownServer {
    kind: Mutex<Option<ProviderKind>>,
    /// The limits in its list of models, and when that was read.
    listing: Mutex<Option<(Instant, HashMap<String, ServedModel>)>>,
    models: Mutex<HashMap<(WireApi, String), SharedModel>>,
}

/// What a server has shown of one model in one wire format. A gateway's models differ as much as servers do.
#[derive(Default)]
pub(crate) struct KnownModel {
    /// The rules that it taught by refusing requests.
    pub quirks: BTreeSet<Quirk>,
    pub refused_fields: Vec<OptionalField>,
    pub refused_compactions: HashSet<Compaction>,
    /// Whether its replies say that they are complete, once that is known.
    pub confirms_replies: Option<bool>,
    /// How many replies in a row have neither read nor written the cache.
    pub uncached_replies: u32,
    /// Hashes of the warnings that each thread has had.
    warned: HashSet<u64>,
}

impl Servers {
    pub fn at(&self, client: &ProviderClient) -> Arc<KnownServer> {
        entry(&self.0, client.address())
    }
}

impl KnownServer {
    pub fn model(&self, client: &ProviderClient, model: &str) -> SharedModel {
        entry(&self.models, (client.provider.wire_api, model.to_owned()))
    }

    /// Whose server this really is, or `None` while it cannot be asked. People point custom providers and the
    /// base URLs of hosted ones at local servers, which lose input unless they are spoken to in their own dialect.
    pub async fn identify(&self, client: &ProviderClient) -> Option<ProviderKind> {
        let configured = client.provider.kind;
        let may_be_local = client.base.scheme() == "http" || is_loopback(&client.base);
        let may_be_another =
            matches!(configured, ProviderKind::Unknown | ProviderKind::OpenAi | ProviderKind::Anthropic)
                || LOCAL_PROVIDERS.contains(&client.provider.id.as_str());
        if !may_be_local || !may_be_another {
            return Some(configured);
        }
        let remembered = *self.kind.lock();
        let kind = match remembered {
            Some(kind) => kind,
            None => self.probe(client).await?,
        };
        *self.kind.lock() = Some(kind);
        Some(if kind == ProviderKind::Unknown { configured } else { kind })
    }

    /// The limits that the server lists for `model`. They only help, so a failure to get them is no error.
    pub async fn listed(&self, client: &ProviderClient, model: &str) -> ServedModel {
        let lists_limits = matches!(
            client.provider.kind,
            ProviderKind::Unknown | ProviderKind::Anthropic | ProviderKind::OpenRouter
        );
        let is_fresh =
            self.listing.lock().as_ref().is_some_and(|(read_at, _)| read_at.elapsed() < LISTING_LIFETIME);
        if lists_limits && !is_fresh && self.read_listing(client).await.is_none() {
            self.listing.lock().get_or_insert_with(|| (Instant::now(), HashMap::new())).0 = Instant::now();
        }
        self.listing.lock().as_ref().and_then(|(_, models)| models.get(model).copied()).unwrap_or_default()
    }

    /// Forgets whose server this is and what it serves.
    pub fn forget(&self) {
        *self.kind.lock() = None;
        *self.listing.lock() = None;
    }

    async fn probe(&self, client: &ProviderClient) -> Option<ProviderKind> {
        match self.read_listing(client).await?["data"][0]["owned_by"].as_str() {
            Some("llamacpp") => return Some(ProviderKind::LlamaCpp),
            Some("organization_owner") => return Some(ProviderKind::LmStudio),
            _ => {}
        }
        let loaded =
            client.fetch_if_served(client.native(Method::GET, "api/ps"), PROBE_TIMEOUT).await.ok()?;
        Some(if loaded["models"].is_array() { ProviderKind::Ollama } else { ProviderKind::Unknown })
    }

    /// The list of models, or `None` while the server is down.
    async fn read_listing(&self, client: &ProviderClient) -> Option<Value> {
        let listing =
            client.fetch_if_served(client.request(Method::GET, "models"), PROBE_TIMEOUT).await.ok()?;
        *self.listing.lock() = Some((Instant::now(), served::in_listing(&listing)));
        Some(listing)
    }
}

impl KnownModel {
    /// Remembers that `field` is refused, and says whether that is news.
    pub fn refuses(&mut self, field: &OptionalField) -> bool {
        if self.refused_fields.contains(field) {
            return false;
        }
        if self.refused_fields.len() >= MAX_REMEMBERED {
            self.refused_fields.clear();
        }
        self.refused_fields.push(field.clone());
        true
    }

    /// Whether the thread with this cache key has not had `warning` yet.
    pub fn is_news(&mut self, cache_key: &str, warning: &str) -> bool {
        if self.warned.len() >= MAX_REMEMBERED {
            self.warned.clear();
        }
        let hash = self.warned.hasher().hash_one((cache_key, warning));
        self.warned.insert(hash)
    }
}

fn entry<K: Eq + Hash, V: Default>(map: &Mutex<HashMap<K, Arc<V>>>, key: K) -> Arc<V> {
    let mut map = map.lock();
    if map.len() >= MAX_REMEMBERED && !map.contains_key(&key) {
        map.clear();
    }
    map.entry(key).or_default().clone()
}
