//! Keeps the access token of a ChatGPT sign-in fresh. It lasts an hour, and a turn may last longer.

use parking_lot::Mutex;
use threadkeep_config::{Env, Provider};

use super::issuer::{Issuer, Refusal};
use super::stored::{ChatGptLogin, StoredLogin, WriteAccess};
use crate::attempt::AttemptError;
use crate::error::ModelError;

/// A token is renewed this long before it expires, so that no request starts with one that is about to.
const RENEWAL_MARGIN_SECONDS: i64 = 180;

/// One turn's use of the sign-in. The tokens stay in the store, which all turns share.
pub(crate) struct ChatGptSession {
    provider: Provider,
    env: Env,
    tokens: Mutex<SentTokens>,
}

#[derive(Default)]
struct SentTokens {
    latest: Option<String>,
    /// A token that the API refused before its time.
    refused: Option<String>,
}

impl ChatGptSession {
    pub fn new(provider: &Provider, env: &Env) -> Self {
        Self { provider: provider.clone(), env: env.clone(), tokens: Mutex::default() }
    }

    pub fn ended() -> ModelError {
        ModelError::unauthorized(
            "The ChatGPT sign-in has ended. Sign in again with `threadkeep login --chatgpt`, or run \
             `threadkeep logout openai` to use an API key.",
        )
    }

    pub async fn access_token(&self) -> Result<String, AttemptError> {
        let refused = self.tokens.lock().refused.clone();
        let login = read_login(&self.provider)?;
        let token = if is_fresh(&login, refused.as_deref()) {
            login.tokens.access
        } else {
            // This is a task of its own, so that an interrupt cannot lose the only refresh token that works.
            let renewal = tokio::spawn(renew(self.provider.clone(), self.env.clone(), refused));
            renewal.await.map_err(|error| AttemptError::Final(ModelError::other(error.to_string())))??
        };
        self.tokens.lock().latest = Some(token.clone());
        Ok(token)
    }

    /// Has the next request renew the token that the API has just refused. It does so once in a turn, and says
    /// whether this was that once.
    pub fn distrust_token(&self) -> bool {
        let mut tokens = self.tokens.lock();
        if tokens.refused.is_some() {
            return false;
        }
        tokens.refused = tokens.latest.clone();
        true
    }

    /// The tokens that an error from the API could quote.
    pub fn tokens_sent(&self) -> Vec<String> {
        let tokens = self.tokens.lock();
        tokens.latest.iter().chain(&tokens.refused).cloned().collect()
    }
}

fn read_login(provider: &Provider) -> Result<ChatGptLogin, AttemptError> {
    match StoredLogin::read(provider).map_err(AttemptError::Final)? {
        Some(StoredLogin::ChatGpt(login)) if login.resource == provider.base_url => Ok(login),
        _ => Err(AttemptError::Final(ChatGptSession::ended())),
    }
}

fn seconds_left(login: &ChatGptLogin) -> i64 {
    login.tokens.expires_at.saturating_sub(jiff::Timestamp::now().as_second())
}

fn is_fresh(login: &ChatGptLogin, refused: Option<&str>) -> bool {
    seconds_left(login) > RENEWAL_MARGIN_SECONDS && refused != Some(&login.tokens.access)
}

async fn renew(provider: Provider, env: Env, refused: Option<String>) -> Result<String, AttemptError> {
    let access = WriteAccess::acquire().await;
    // Another turn may have renewed the token while this one waited.
    let login = read_login(&provider)?;
    if is_fresh(&login, refused.as_deref()) {
        return Ok(login.tokens.access);
    }
    let form = [
        ("grant_type", "refresh_token"),
        ("client_id", &login.client_id),
        ("refresh_token", &login.tokens.refresh),
        ("resource", &login.resource),
    ];
    let granted =
        async { Issuer::at(&login.issuer, &env).await?.grant(&form, Some(&login.tokens.refresh)).await };
    match granted.await {
        Ok(grant) => {
            let token = grant.tokens.access.clone();
            let renewed = StoredLogin::ChatGpt(ChatGptLogin { tokens: grant.tokens, ..login });
            access.write(&provider, renewed).await.map_err(AttemptError::Final)?;
            Ok(token)
        }
        Err(Refusal { is_final: true, .. }) => {
            let lapsed = StoredLogin::Lapsed {
                resource: login.resource,
                client_id: Some(login.client_id),
                email: login.identity.email,
            };
            access.write(&provider, lapsed).await.map_err(AttemptError::Final)?;
            Err(AttemptError::Final(ChatGptSession::ended()))
        }
        // The old token serves while the authorization server is down.
        Err(_) if seconds_left(&login) > 0 && refused.as_ref() != Some(&login.tokens.access) => {
            Ok(login.tokens.access)
        }
        Err(Refusal { error, .. }) => {
            Err(AttemptError::Unreachable(format!("the sign-in cannot be renewed. {error}")))
        }
    }
}
