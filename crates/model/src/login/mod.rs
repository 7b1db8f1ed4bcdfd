//! Signing in and out: API keys for any provider, and OpenAI's Sign in with ChatGPT.

mod browser;
mod codex;
mod identity;
mod issuer;
mod session;
mod stored;

use threadkeep_config::{Env, Provider, ProviderKind};
use threadkeep_http::SignIns;

pub use self::browser::BrowserLogin;
pub(crate) use self::codex::{CodexLogin, codex_api_key};
pub(crate) use self::identity::Identity;
use self::issuer::Issuer;
pub(crate) use self::session::ChatGptSession;
pub(crate) use self::stored::StoredLogin;
use self::stored::WriteAccess;
use crate::error::ModelError;

const MAX_KEY_BYTES: usize = 16 << 10;

/// Stores and removes logins, and knows the sign-ins that wait for a browser.
#[derive(Default)]
pub struct Logins {
    pub sign_ins: SignIns,
}

/// What signing out did.
#[derive(Debug)]
pub struct Logout {
    pub was_stored: bool,
    /// Set if the tokens are gone from this machine but OpenAI could not be told.
    pub warning: Option<String>,
}

impl Logins {
    /// Stores `key` in place of the provider's earlier login.
    pub async fn store_key(&self, provider: &Provider, env: &Env, key: &str) -> Result<(), ModelError> {
        if provider.kind == ProviderKind::ChatGpt {
            return Err(ModelError::other(format!(
                "`{}` uses Codex's login and takes no key. `threadkeep login --chatgpt` signs in without Codex.",
                provider.id
            )));
        }
        let key = key.trim_start_matches('\u{feff}').trim();
        if key.is_empty() || key.len() > MAX_KEY_BYTES || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ModelError::other(
                "That is not an API key, which is one word of ASCII letters, digits and punctuation.",
            ));
        }
        replace(provider, env, Some(StoredLogin::ApiKey { key: key.to_owned() })).await.map(drop)
    }

    /// Removes the provider's stored login. Codex's own is never touched.
    pub async fn log_out(&self, provider: &Provider, env: &Env) -> Result<Logout, ModelError> {
        // A sign-in that is under way would bring a login back.
        self.sign_ins.cancel_for(&provider.id);
        replace(provider, env, None).await
    }

    /// Begins Sign in with ChatGPT for `provider`, and cancels the sign-in that was waiting.
    pub async fn start_in_browser(&self, provider: &Provider, env: &Env) -> Result<BrowserLogin, ModelError> {
        BrowserLogin::new(provider, env, &self.sign_ins).await
    }
}

/// Puts `login` in the store, and then has OpenAI revoke the tokens that it has replaced.
async fn replace(provider: &Provider, env: &Env, login: Option<StoredLogin>) -> Result<Logout, ModelError> {
    let access = WriteAccess::acquire().await;
    // An entry that cannot be read can still be replaced.
    let old = StoredLogin::read(provider).ok().flatten();
    let was_stored = match login {
        Some(login) => access.write(provider, login).await.map(|()| old.is_some())?,
        None => access.remove(provider).await?,
    };
    drop(access);
    let Some(StoredLogin::ChatGpt(old)) = old else { return Ok(Logout { was_stored, warning: None }) };
    let revoked = async { Issuer::at(&old.issuer, env).await?.revoke(&old).await };
    let warning = revoked.await.err().map(|error| {
        format!("The tokens are deleted here, but OpenAI could not be told. {error} You can disconnect Threadkeep in ChatGPT's settings.")
    });
    Ok(Logout { was_stored, warning })
}
