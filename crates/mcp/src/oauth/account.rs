//! A server's login in the credential store.

use std::sync::{Arc, LazyLock};

use rmcp::transport::auth::{AuthorizationMetadata, OAuthClientConfig};
use rmcp::transport::{AuthError, AuthorizationManager, CredentialRefreshGuard, StoredCredentials};
use serde::{Deserialize, Serialize};
use threadkeep_config::{Config, CredentialStore, McpLaunch};
use tokio::sync::Mutex;

use super::client::OAuthClient;
use super::explain;
use crate::server::Spec;

/// Held from reading a login to writing it back. A refresh token may be good for one use only, and a refresh must
/// not undo a sign-out.
static WRITING: LazyLock<Arc<Mutex<()>>> = LazyLock::new(Arc::default);

/// All that a refresh needs, so that a start takes no discovery.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredLogin {
    pub credentials: StoredCredentials,
    pub metadata: AuthorizationMetadata,
    pub client_secret: Option<String>,
    /// What the tokens are for, as the server named itself.
    pub resource: String,
    /// What the server has since refused a request for lacking. The next sign-in asks for it.
    pub wanted_scopes: Vec<String>,
}

/// The place of one server's login. It goes by the URL, so a token never follows a name to another address.
#[derive(Clone)]
pub(crate) struct Account {
    store: CredentialStore,
    key: String,
    pub(super) client: Arc<OAuthClient>,
}

impl Account {
    /// `None` for a server that takes no sign-in.
    pub fn of(config: &Config, spec: &Spec) -> Option<Self> {
        let McpLaunch::Http { url, headers } = &spec.launch else { return None };
        if headers.keys().any(|name| name.eq_ignore_ascii_case("authorization")) {
            return None;
        }
        let client =
            OAuthClient { server: url.parse().ok()?, headers: headers.clone(), env: config.env.clone() };
        let hash = blake3::hash(client.server.as_str().as_bytes()).to_hex();
        let key = format!("mcp/{}/{}", client.server.host_str()?, &hash[..32]);
        Some(Self { store: CredentialStore::in_home(&config.home), key, client: Arc::new(client) })
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn is_signed_in(&self) -> bool {
        matches!(self.read(), Ok(Some(_)))
    }

    pub(super) fn read(&self) -> Result<Option<StoredLogin>, String> {
        self.store.get(&self.key).map_err(|error| error.to_string())
    }

    pub(super) async fn new_manager(&self) -> Result<AuthorizationManager, String> {
        let server = self.client.server.clone();
        AuthorizationManager::new_with_oauth_http_client(server, self.client.clone()).await.map_err(explain)
    }

    /// What gives a connection its tokens, if there is a login.
    pub async fn manager(&self) -> Result<AuthorizationManager, String> {
        let mut manager = self.new_manager().await?;
        let Some(login) = self.read()? else { return Ok(manager) };
        if login.resource != self.client.server.as_str() {
            // A refresh names the resource, which the manager learns in no other way. The token serves meanwhile.
            let _ = Box::pin(manager.resolve_metadata()).await;
        }
        manager.set_metadata(login.metadata);
        let mut client = OAuthClientConfig::new(login.credentials.client_id, self.client.server.as_str());
        client.client_secret = login.client_secret;
        manager.configure_client(client).map_err(explain)?;
        manager.set_credential_store(self.clone());
        Ok(manager)
    }

    pub(super) async fn replace(&self, login: StoredLogin) -> Result<(), String> {
        let _writing = WRITING.lock().await;
        self.write(Some(login)).await.map(drop)
    }

    /// Says whether there was a login. The authorization server is asked to revoke it, if it offers that.
    pub async fn remove(&self) -> Result<bool, String> {
        let writing = WRITING.lock().await;
        let old = self.read();
        let was_stored = self.write(None).await?;
        drop(writing);
        if let Ok(Some(old)) = old
            && let Err(reason) = Box::pin(self.client.revoke(&old)).await
        {
            tracing::warn!(reason, "an MCP server's login is deleted, but was not revoked");
        }
        Ok(was_stored)
    }

    /// Takes note of the scopes that a refusal asks for, and returns them.
    pub async fn note_refusal(&self, challenge: &str) -> Vec<String> {
        let wanted = super::wanted_scopes(challenge, &self.client.server);
        let _writing = WRITING.lock().await;
        if let Ok(Some(mut login)) = self.read()
            && wanted.iter().any(|scope| !login.wanted_scopes.contains(scope))
        {
            login.wanted_scopes.extend(wanted.clone());
            // The user is told the scopes, and can name them.
            let _ = self.write(Some(login)).await;
        }
        wanted
    }

    /// Says whether it removed a login.
    async fn write(&self, login: Option<StoredLogin>) -> Result<bool, String> {
        let (store, key) = (self.store.clone(), self.key.clone());
        let write = move || match login {
            Some(login) => store.set(&key, &login).map(|()| false),
            None => store.remove(&key),
        };
        let written = tokio::task::spawn_blocking(write).await.map_err(|error| error.to_string())?;
        written.map_err(|error| error.to_string())
    }
}

/// A connection only reads and refreshes a login, and holds the guard while it refreshes.
#[async_trait::async_trait]
impl rmcp::transport::CredentialStore for Account {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().map_err(AuthError::CredentialStoreError)?.map(|login| login.credentials))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let login =
            self.read().map_err(AuthError::CredentialStoreError)?.ok_or(AuthError::AuthorizationRequired)?;
        self.write(Some(StoredLogin { credentials, ..login }))
            .await
            .map(drop)
            .map_err(AuthError::CredentialStoreError)
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.write(None).await.map(drop).map_err(AuthError::CredentialStoreError)
    }

    async fn on_refresh_token_rejected(&self, _: &StoredCredentials) -> Result<(), AuthError> {
        self.clear().await
    }

    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        Ok(Some(CredentialRefreshGuard::new(WRITING.clone().lock_owned().await)))
    }
}
