//! A provider's entry in the credential store.

use serde::{Deserialize, Serialize};
use threadkeep_config::{ConfigError, CredentialStore, Provider};
use tokio::sync::{Mutex, MutexGuard};

use super::identity::Identity;
use crate::error::ModelError;

/// The name of the id by which OpenAI tells this home from the user's others.
const HOST_ID: &str = "chatgpt/host";

/// What a login left for one provider. These types have no `Debug`, so that none can reach a log.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum StoredLogin {
    ApiKey {
        key: String,
    },
    #[serde(rename = "chatgpt")]
    ChatGpt(ChatGptLogin),
    /// A sign-in whose tokens OpenAI no longer takes.
    Lapsed {
        resource: String,
        /// The registration, until a new sign-in has tried to use it again.
        client_id: Option<String>,
        email: Option<String>,
    },
}

/// The outcome of Sign in with ChatGPT.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ChatGptLogin {
    pub issuer: String,
    /// The API that the tokens are for.
    pub resource: String,
    /// The client that OpenAI registered for this user and Threadkeep.
    pub client_id: String,
    pub identity: Identity,
    pub tokens: Tokens,
}

/// An access token, and the token that can be exchanged once for a new pair.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tokens {
    pub access: String,
    pub refresh: String,
    /// When the access token expires, in Unix seconds.
    pub expires_at: i64,
}

impl StoredLogin {
    pub fn read(provider: &Provider) -> Result<Option<Self>, ModelError> {
        let Some(store) = &provider.credential_store else { return Ok(None) };
        store.get(&entry_name(provider)).map_err(store_error)
    }
}

/// The right to change logins. A refresh token works once, so reading it, spending it and storing its successor
/// must not overlap with another of those, or with a sign-in or sign-out. A home has only one daemon.
pub(super) struct WriteAccess {
    _guard: MutexGuard<'static, ()>,
}

impl WriteAccess {
    pub async fn acquire() -> Self {
        static LOCK: Mutex<()> = Mutex::const_new(());
        Self { _guard: LOCK.lock().await }
    }

    pub async fn write(&self, provider: &Provider, login: StoredLogin) -> Result<(), ModelError> {
        let name = entry_name(provider);
        with_store(provider, move |store| store.set(&name, &login)).await
    }

    /// Says whether there was a login.
    pub async fn remove(&self, provider: &Provider) -> Result<bool, ModelError> {
        let name = entry_name(provider);
        with_store(provider, move |store| store.remove(&name)).await
    }

    /// The id of this home, which is `fresh` the first time and the same ever after.
    pub async fn host_id(&self, provider: &Provider, fresh: String) -> Result<String, ModelError> {
        with_store(provider, move |store| match store.get(HOST_ID)? {
            Some(id) => Ok(id),
            None => store.set(HOST_ID, &fresh).map(|()| fresh),
        })
        .await
    }
}

fn entry_name(provider: &Provider) -> String {
    format!("provider/{}", provider.id)
}

/// A write waits for the disk, so it runs on another thread.
async fn with_store<T: Send + 'static>(
    provider: &Provider,
    work: impl FnOnce(&CredentialStore) -> Result<T, ConfigError> + Send + 'static,
) -> Result<T, ModelError> {
    let store = provider.credential_store.clone();
    let store =
        store.ok_or_else(|| ModelError::other(format!("{} has no credential store.", provider.name)))?;
    let done = tokio::task::spawn_blocking(move || work(&store)).await;
    done.map_err(|error| ModelError::other(error.to_string()))?.map_err(store_error)
}

fn store_error(error: ConfigError) -> ModelError {
    ModelError::other(format!("The stored logins cannot be used: {error}."))
}
