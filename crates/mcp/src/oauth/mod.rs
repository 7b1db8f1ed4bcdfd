//! Signing in to a server with OAuth. `rmcp` does the discovery, the registration, PKCE and the refresh.

mod account;
mod client;

use std::time::Duration;

use rmcp::transport::auth::{AuthorizationMetadata, OAuthClientConfig};
use rmcp::transport::{
    AuthError, AuthorizationManager, CredentialStore, InMemoryCredentialStore, WWWAuthenticateParams,
};
use serde_json::Value;
use threadkeep_config::{Config, McpServer};
use threadkeep_http::{CallbackAddress, Redirect, SignIn, SignIns};
use url::Url;

pub(super) use self::account::Account;
use self::account::StoredLogin;
pub(super) use self::client::NoClient;
use crate::connect;
use crate::failure::deepest_cause;
use crate::server::Spec;

const CLIENT_NAME: &str = "Threadkeep";
/// Some authorization servers give a refresh token only for this scope.
const OFFLINE_SCOPE: &str = "offline_access";
const MAX_REASON_BYTES: usize = 600;

/// A sign-in that waits for the user to open `url`. [`crate::McpPool::finish_login`] has to run for it to end.
pub struct McpLogin {
    pub id: String,
    pub url: String,
    sign_in: SignIn,
    request: Box<AuthorizationRequest>,
}

/// What was asked of the authorization server, to which its answer has to belong.
struct AuthorizationRequest {
    account: Account,
    manager: AuthorizationManager,
    /// Where the manager puts the tokens. The earlier login stands until they are in hand.
    tokens: InMemoryCredentialStore,
    metadata: AuthorizationMetadata,
    client_secret: Option<String>,
    resource: String,
    state: String,
}

impl McpLogin {
    pub(super) async fn begin(
        config: &Config,
        settings: &McpServer,
        spec: &Spec,
        scopes: Vec<String>,
        sign_ins: &SignIns,
    ) -> Result<Self, String> {
        let account = Account::of(config, spec).ok_or(if settings.is_http() {
            "its settings give it a token, which takes the place of a sign-in"
        } else {
            "only a server with a url has a sign-in"
        })?;
        // Its answer to a request with no login says where to sign in.
        let challenge = match Box::pin(connect::start(spec, None)).await {
            Ok(_) => None,
            Err(failure) => Some(failure.challenge.ok_or(failure.reason)?),
        };
        let mut manager = account.new_manager().await?;
        let found =
            Box::pin(manager.resolve_metadata_from_challenge(challenge.as_deref())).await.map_err(explain)?;
        if challenge.is_none() && !found.source.is_discovered() {
            return Err("it needs no sign-in, and offers none".to_owned());
        }
        let metadata = found.metadata;
        let tokens = InMemoryCredentialStore::new();
        manager.set_metadata(metadata.clone());
        manager.set_credential_store(tokens.clone());
        let mut scopes = if scopes.is_empty() { settings.scopes.clone() } else { scopes };
        if scopes.is_empty() {
            scopes = manager.select_initial_scopes(&[]).await;
        }
        let scopes = complete_scopes(scopes, &account, &metadata);
        let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();

        let sign_in = sign_ins.begin(account.key(), callback_address(config, settings)?).await?;
        let redirect_uri = sign_in.redirect_uri();
        let client = match known_client_id(settings, &metadata) {
            Some(id) => {
                let mut client = OAuthClientConfig::new(id, redirect_uri);
                client.client_secret = settings.oauth.client_secret(&config.env)?;
                manager.configure_client(client.clone()).map_err(explain)?;
                client
            }
            None => Box::pin(manager.register_client(CLIENT_NAME, &redirect_uri, &scopes)).await.map_err(
                |error| {
                    format!(
                        "{}. If you have a client of your own there, set its oauth.client_id",
                        explain(error)
                    )
                },
            )?,
        };
        let url = manager.get_authorization_url(&scopes).await.map_err(explain)?;
        let page = Url::parse(&url).map_err(|error| error.to_string())?;
        account.client.check(&page)?;
        let parameter = |name: &str| {
            let found = page.query_pairs().filter(|(key, _)| key == name).last();
            found.map(|(_, value)| value.into_owned()).unwrap_or_default()
        };
        let request = AuthorizationRequest {
            account,
            manager,
            tokens,
            metadata,
            client_secret: client.client_secret,
            resource: parameter("resource"),
            state: parameter("state"),
        };
        Ok(Self { id: sign_in.id.clone(), url, sign_in, request: Box::new(request) })
    }

    /// Waits for the browser and stores the tokens. `then` runs before the browser is told.
    pub(super) async fn finish(self, time_allowed: Duration, then: impl FnOnce(&str)) -> Result<(), String> {
        let redirect = self.sign_in.wait(&self.request.state, time_allowed).await?;
        let key = self.request.account.key().to_owned();
        let outcome = Box::pin(self.request.redeem(&redirect)).await;
        if outcome.is_ok() {
            then(&key);
        }
        redirect.answer(outcome.clone());
        outcome
    }
}

impl AuthorizationRequest {
    async fn redeem(self: Box<Self>, redirect: &Redirect) -> Result<(), String> {
        let code = match (redirect.get("error"), redirect.get("code")) {
            (Some("access_denied"), _) => return Err("The sign-in was declined in the browser.".to_owned()),
            (Some(error), _) => return Err(format!("The sign-in was refused: {error:.80}.")),
            (None, code) => code.ok_or("The address lacks a code. Sign in again, and copy all of it.")?,
        };
        let exchange =
            self.manager.exchange_code_for_token_with_issuer(code, &self.state, redirect.get("iss"));
        exchange.await.map_err(explain)?;
        let credentials = self.tokens.load().await.map_err(explain)?.ok_or("The server gave no token.")?;
        let Self { account, metadata, client_secret, resource, .. } = *self;
        account
            .replace(StoredLogin {
                credentials,
                metadata,
                client_secret,
                resource,
                wanted_scopes: Vec::new(),
            })
            .await
    }
}

/// A server that has refused a request for want of a scope gets that, and all that it had before.
fn complete_scopes(
    mut scopes: Vec<String>,
    account: &Account,
    metadata: &AuthorizationMetadata,
) -> Vec<String> {
    if let Ok(Some(earlier)) = account.read()
        && !earlier.wanted_scopes.is_empty()
        && earlier.metadata.token_endpoint == metadata.token_endpoint
    {
        scopes.extend(earlier.credentials.granted_scopes);
        scopes.extend(earlier.wanted_scopes);
    }
    if !scopes.is_empty() && metadata.scopes_supported.iter().flatten().any(|scope| scope == OFFLINE_SCOPE) {
        scopes.push(OFFLINE_SCOPE.to_owned());
    }
    scopes.sort();
    scopes.dedup();
    scopes
}

fn known_client_id<'a>(settings: &'a McpServer, metadata: &AuthorizationMetadata) -> Option<&'a String> {
    let takes_urls =
        metadata.additional_fields.get("client_id_metadata_document_supported") == Some(&Value::Bool(true));
    let url = if takes_urls { settings.oauth.client_metadata_url.as_ref() } else { None };
    settings.oauth.client_id.as_ref().or(url)
}

fn callback_address(config: &Config, settings: &McpServer) -> Result<CallbackAddress, String> {
    let url = settings.oauth.callback_url.as_ref().or(config.mcp_oauth_callback_url.as_ref());
    let url = url
        .map(|url| url.parse())
        .transpose()
        .map_err(|error| format!("the callback url is not valid: {error}"))?;
    Ok(CallbackAddress { port: settings.oauth.callback_port.or(config.mcp_oauth_callback_port), url })
}

/// The scopes that a refusal names, if it is for want of them.
fn wanted_scopes(challenge: &str, server: &Url) -> Vec<String> {
    let challenge = WWWAuthenticateParams::parse(challenge, server);
    if !challenge.is_insufficient_scope() {
        return Vec::new();
    }
    challenge.scope.unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

fn explain(error: AuthError) -> String {
    let text = match &error {
        AuthError::DiscoveryRequestFailed { .. } => format!("{error}: {}", deepest_cause(&error).reason),
        _ => error.to_string(),
    };
    text[..text.floor_char_boundary(MAX_REASON_BYTES)].to_owned()
}
