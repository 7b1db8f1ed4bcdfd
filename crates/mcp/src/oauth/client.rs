//! The requests of a sign-in, which follow the front's proxy and certificate variables.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use rmcp::transport::{OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest};
use threadkeep_config::Env;
use threadkeep_http::{Route, is_loopback, root_cause};
use url::{Url, form_urlencoded};

use super::account::StoredLogin;
use crate::connect::header_map;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 1 << 20;

/// Reaches the authorization servers that one MCP server names.
pub(crate) struct OAuthClient {
    pub server: Url,
    /// The server's configured headers, which go to its own origin alone.
    pub headers: BTreeMap<String, String>,
    pub env: Env,
}

impl OAuthClient {
    /// Codes and tokens travel in the clear only where the server itself is reached so.
    pub fn check(&self, url: &Url) -> Result<(), String> {
        let is_beside_server =
            url.host() == self.server.host() || is_loopback(url) && is_loopback(&self.server);
        match url.scheme() {
            "https" => Ok(()),
            "http" if self.server.scheme() == "http" && is_beside_server => Ok(()),
            scheme => {
                Err(format!("its authorization server has an address with {scheme}:, and needs https:"))
            }
        }
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<http::Response<Vec<u8>>, String> {
        let mut request = reqwest::Request::try_from(request).map_err(root_cause)?;
        self.check(request.url())?;
        *request.timeout_mut() = Some(TIMEOUT);
        if request.url().origin() == self.server.origin() {
            request.headers_mut().extend(header_map(&self.headers)?);
        }
        let client = Route::new(&self.env, request.url()).client().await?;
        let mut response = client.execute(request).await.map_err(root_cause)?;
        let mut whole = http::Response::new(Vec::new());
        *whole.status_mut() = response.status();
        *whole.headers_mut() = response.headers().clone();
        while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
            whole.body_mut().extend_from_slice(&chunk);
            if whole.body().len() > MAX_BODY_BYTES {
                return Err(format!("its answer is over {} MiB", MAX_BODY_BYTES >> 20));
            }
        }
        Ok(whole)
    }

    /// RFC 7009. Revoking a refresh token ends the whole grant.
    pub(super) async fn revoke(&self, login: &StoredLogin) -> Result<(), String> {
        let endpoint =
            login.metadata.additional_fields.get("revocation_endpoint").and_then(|url| url.as_str());
        let tokens = serde_json::to_value(&login.credentials.token_response).unwrap_or_default();
        let token = tokens["refresh_token"].as_str().or(tokens["access_token"].as_str());
        let (Some(endpoint), Some(token)) = (endpoint, token) else { return Ok(()) };
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("token", token)
            .append_pair("client_id", &login.credentials.client_id)
            .extend_pairs(login.client_secret.iter().map(|secret| ("client_secret", secret)))
            .finish();
        let request = http::Request::post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let status = self.send(request.body(form.into()).map_err(|error| error.to_string())?).await?.status();
        if status.is_success() { Ok(()) } else { Err(format!("HTTP {status}")) }
    }
}

impl OAuthHttpClient for OAuthClient {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move { Ok(self.send(request.request).await?) })
    }
}

/// For a connection with no login, which has nothing to ask of an authorization server.
pub(crate) struct NoClient;

impl OAuthHttpClient for NoClient {
    fn execute(&self, _: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async { Err("there is no login".into()) })
    }
}
