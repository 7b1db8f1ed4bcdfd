//! Requests to OpenAI's authorization server.
//!
//! The facts are from OpenAI's guide "Sign in with ChatGPT" for open-source apps, and from pi-ai's client.

use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde_json::Value;
use threadkeep_config::Env;
use threadkeep_http::{Route, is_loopback, root_cause};

use super::stored::{ChatGptLogin, Tokens};
use crate::client::read_json;
use crate::error::ModelError;

pub(super) const OPENAI_ISSUER: &str = "https://auth.openai.com";
/// Without this scope a token says who the user is, and pays for nothing.
pub(super) const PLAN_SCOPE: &str = "chatgpt.tokens.use.direct";
const TIMEOUT: Duration = Duration::from_secs(30);
/// Errors that mean a refresh token will never work again.
const FINAL_CODES: [&str; 5] = [
    "invalid_grant",
    "invalid_client",
    "refresh_token_expired",
    "refresh_token_invalidated",
    "refresh_token_reused",
];

/// An authorization server, reached through a front's proxy and certificates.
pub(super) struct Issuer {
    base: Url,
    http: Client,
}

/// What the token endpoint gave.
pub(super) struct Grant {
    pub tokens: Tokens,
    pub id_token: Option<String>,
}

/// Why the token endpoint gave nothing.
pub(super) struct Refusal {
    pub error: ModelError,
    /// Whether only a new sign-in can help.
    pub is_final: bool,
}

impl From<ModelError> for Refusal {
    fn from(error: ModelError) -> Self {
        Self { error, is_final: false }
    }
}

impl Issuer {
    pub async fn at(address: &str, env: &Env) -> Result<Self, ModelError> {
        let base = Url::parse(address)
            .ok()
            .filter(|url| url.scheme() == "https" || url.scheme() == "http" && is_loopback(url));
        let base =
            base.ok_or_else(|| ModelError::other("An authorization server needs an https:// address."))?;
        Ok(Self { http: Route::new(env, &base).client().await.map_err(ModelError::other)?, base })
    }

    /// How the server names itself in an ID token.
    pub fn name(&self) -> &str {
        self.base.as_str().trim_end_matches('/')
    }

    /// The page at which the user signs in.
    pub fn authorization_page(&self, query: &[(&str, &str)]) -> String {
        let mut url = self.endpoint("/api/accounts/authorize");
        url.query_pairs_mut().extend_pairs(query);
        url.into()
    }

    /// Asks for tokens. A server that sends no new refresh token means that `old_refresh` still works.
    pub async fn grant(&self, form: &[(&str, &str)], old_refresh: Option<&str>) -> Result<Grant, Refusal> {
        let (status, answer) = self.send(self.post(self.endpoint("/api/accounts/oauth/token"), form)).await?;
        if !status.is_success() {
            // The description is left out, because it could quote a token.
            let code = answer["error"].as_str().or(answer["error"]["code"].as_str()).unwrap_or_default();
            let error = ModelError::other(format!(
                "{} answered {} {}.",
                self.name(),
                status.as_u16(),
                plain_code(code)
            ));
            return Err(Refusal { error, is_final: FINAL_CODES.contains(&code) });
        }
        if answer["scope"].as_str().is_some_and(|scopes| !scopes.split(' ').any(|scope| scope == PLAN_SCOPE))
        {
            let error = ModelError::other("This account has not allowed Threadkeep to use its ChatGPT plan.");
            return Err(Refusal { error, is_final: true });
        }
        let token = |name: &str| answer[name].as_str().filter(|token| !token.is_empty());
        let (Some(access), Some(refresh), Some(lifetime)) =
            (token("access_token"), token("refresh_token").or(old_refresh), answer["expires_in"].as_i64())
        else {
            return Err(ModelError::other(format!(
                "The answer of {} lacks a token or its lifetime.",
                self.name()
            ))
            .into());
        };
        let expires_at = jiff::Timestamp::now().as_second().saturating_add(lifetime);
        Ok(Grant {
            tokens: Tokens { access: access.to_owned(), refresh: refresh.to_owned(), expires_at },
            id_token: token("id_token").map(str::to_owned),
        })
    }

    /// Ends a login at the server, so that a copy of its tokens is of no use.
    pub async fn revoke(&self, login: &ChatGptLogin) -> Result<(), ModelError> {
        let (_, metadata) =
            self.send(self.http.get(self.endpoint("/.well-known/openid-configuration"))).await?;
        let endpoint = metadata["revocation_endpoint"].as_str().and_then(|address| Url::parse(address).ok());
        let Some(endpoint) = endpoint.filter(|endpoint| endpoint.origin() == self.base.origin()) else {
            return Err(ModelError::other(format!("{} names no address of its own for that.", self.name())));
        };
        let form = [
            ("token", &*login.tokens.refresh),
            ("token_type_hint", "refresh_token"),
            ("client_id", &login.client_id),
        ];
        let (status, _) = self.send(self.post(endpoint, &form)).await?;
        if !status.is_success() {
            return Err(ModelError::other(format!("{} answered {}.", self.name(), status.as_u16())));
        }
        Ok(())
    }

    fn endpoint(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(path);
        url
    }

    fn post(&self, url: Url, form: &[(&str, &str)]) -> RequestBuilder {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        self.http.post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body)
    }

    /// The status, and the body if that is JSON.
    async fn send(&self, request: RequestBuilder) -> Result<(StatusCode, Value), ModelError> {
        let sent = request.header(ACCEPT, "application/json").timeout(TIMEOUT).send().await;
        let response = sent.map_err(|error| {
            ModelError::other(format!("Cannot reach {}: {}.", self.name(), root_cause(error)))
        })?;
        Ok((response.status(), read_json(response, TIMEOUT).await.unwrap_or_default()))
    }
}

/// An OAuth error code, which is one short word unless somebody has tampered with it.
pub(super) fn plain_code(code: &str) -> &str {
    let is_word = (1..=64).contains(&code.len())
        && code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_word { code } else { "with no reason" }
}
