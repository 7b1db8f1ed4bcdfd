//! What `codex login` has stored in Codex's `auth.json`, which is only ever read.

use serde_json::Value;
use threadkeep_config::Env;

use super::identity::{ACCOUNT_CLAIM, Identity, claims};
use crate::error::ModelError;

/// Codex's ChatGPT login. It is never refreshed: a refresh token works once, so using it would log Codex out.
pub(crate) struct CodexLogin {
    pub token: String,
    pub account: Option<String>,
    pub identity: Identity,
}

impl CodexLogin {
    pub const REMEDY: &str =
        "Threadkeep only reads Codex's login: run `codex login` to renew it, then send the message again.";

    pub fn read(env: &Env) -> Result<Self, ModelError> {
        let missing = |why: &str| {
            ModelError::unauthorized(format!(
                "Codex has no ChatGPT login ({why}). Run `codex login`, with cli_auth_credentials_store = \"file\" \
                 in Codex's config.toml."
            ))
        };
        let file = read_auth_file(env).map_err(|why| missing(&why))?;
        let tokens = &file["tokens"];
        let token =
            tokens["access_token"].as_str().ok_or_else(|| missing("auth.json has no access token"))?;
        let granted = claims(token);
        if granted["exp"].as_i64().is_some_and(|expiry| expiry <= jiff::Timestamp::now().as_second()) {
            return Err(ModelError::unauthorized(format!("The ChatGPT login has expired. {}", Self::REMEDY)));
        }
        let account = tokens["account_id"].as_str().or(granted[ACCOUNT_CLAIM]["chatgpt_account_id"].as_str());
        let identity = Identity::from_claims(&claims(tokens["id_token"].as_str().unwrap_or_default()));
        Ok(Self { token: token.to_owned(), account: account.map(str::to_owned), identity })
    }
}

/// The key from `codex login --with-api-key`.
pub(crate) fn codex_api_key(env: &Env) -> Option<String> {
    let file = read_auth_file(env).ok()?;
    // A ChatGPT login can leave a key here too, and its owner does not expect to be billed for it.
    let is_key_login = match file["auth_mode"].as_str() {
        Some(mode) => mode == "apikey",
        None => file["tokens"].is_null(),
    };
    let key = file["OPENAI_API_KEY"].as_str()?.trim();
    (is_key_login && !key.is_empty()).then(|| key.to_owned())
}

fn read_auth_file(env: &Env) -> Result<Value, String> {
    let path = env.codex_home().ok_or("neither CODEX_HOME nor HOME is set")?.join("auth.json");
    let text = std::fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("{}: {error}", path.display()))
}
