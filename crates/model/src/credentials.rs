//! The headers that say who is asking.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use threadkeep_config::{Env, Provider, ProviderKind, WireApi};
use threadkeep_protocol::{Account, PlanType};

use crate::error::{ErrorKind, ModelError};

const RENEW_LOGIN: &str =
    "Threadkeep only reads Codex's login: run `codex login` to renew it, then send the message again.";

pub(crate) struct Credentials {
    pub headers: HeaderMap,
    /// Values to keep out of error messages, as servers quote what they were sent.
    pub secrets: Vec<String>,
    /// What to do when the server refuses these.
    pub remedy: String,
}

impl Credentials {
    pub fn read(provider: &Provider, env: &Env) -> Result<Self, ModelError> {
        let remedy = match (&provider.bearer_token, &provider.env_key) {
            _ if provider.kind == ProviderKind::ChatGpt => RENEW_LOGIN.to_owned(),
            (Some(_), _) => format!("Check experimental_bearer_token in [model_providers.{}].", provider.id),
            (None, Some(variable)) => format!("Check the key in {variable}."),
            (None, None) => format!("If it needs a key, set env_key in [model_providers.{}].", provider.id),
        };
        let mut this = Self { headers: HeaderMap::new(), secrets: Vec::new(), remedy };
        if provider.kind == ProviderKind::ChatGpt {
            let login = Login::read(env)?;
            this.set("authorization", &format!("Bearer {}", login.token))?;
            this.set("originator", "threadkeep")?;
            if let Some(account) = &login.account {
                this.set("chatgpt-account-id", account)?;
            }
        } else if let Some(key) = provider.api_key(env) {
            this.set_key(provider, key)?;
        } else if let Some(variable) = &provider.env_key {
            return Err(unauthorized(format!(
                "{} needs a key. Set {variable} in the environment of your editor or terminal.",
                provider.name
            )));
        }
        for (name, value) in &provider.http_headers {
            this.set(name, value)?;
        }
        for (name, variable) in &provider.env_http_headers {
            if let Some(value) = env.get(variable) {
                this.set(name, value)?;
                this.secrets.push(value.trim().to_owned());
            }
        }
        Ok(this)
    }

    fn set_key(&mut self, provider: &Provider, key: &str) -> Result<(), ModelError> {
        let is_bearer_token = provider.env_key.as_deref() == Some(Provider::ANTHROPIC_BEARER_VARIABLE);
        if provider.wire_api == WireApi::Anthropic && !is_bearer_token {
            self.set("x-api-key", key)?;
            // Gateways differ in which of the two headers they read.
            if provider.kind == ProviderKind::Anthropic {
                return Ok(());
            }
        }
        self.set("authorization", &format!("Bearer {key}"))
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), ModelError> {
        let value = value.trim();
        let (Ok(header), Ok(mut encoded)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(ModelError::other(format!(
                "The header {name:?} has a character in its name or value that HTTP does not allow."
            )));
        };
        if names_a_secret(name) {
            encoded.set_sensitive(true);
            self.secrets.push(value.strip_prefix("Bearer ").unwrap_or(value).to_owned());
        }
        self.headers.insert(header, encoded);
        Ok(())
    }
}

/// Whether a header or query parameter of this name is likely to hold a credential.
pub(crate) fn names_a_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    ["auth", "code", "cookie", "key", "pass", "secret", "sig", "token"].iter().any(|word| name.contains(word))
}

/// Codex's ChatGPT login. It is never refreshed: a refresh token works once, so using it would log Codex out.
struct Login {
    token: String,
    account: Option<String>,
    identity: Value,
}

/// Whose ChatGPT login it is, while there is one that has not expired.
pub fn chatgpt_account(env: &Env) -> Option<Account> {
    let identity = Login::read(env).ok()?.identity;
    let email = identity["email"].as_str().or(identity["https://api.openai.com/profile"]["email"].as_str());
    let plan = identity["https://api.openai.com/auth"]["chatgpt_plan_type"].clone();
    Some(Account::Chatgpt {
        email: email.map(str::to_owned),
        plan_type: serde_json::from_value(plan).unwrap_or(PlanType::Unknown),
    })
}

impl Login {
    fn read(env: &Env) -> Result<Self, ModelError> {
        let home = env.path("CODEX_HOME").or_else(|| Some(env.path("HOME")?.join(".codex")));
        let path =
            home.ok_or_else(|| unauthorized("Set CODEX_HOME or HOME to find Codex's login.".into()))?;
        let path = path.join("auth.json");
        let missing = |why: &dyn std::fmt::Display| {
            unauthorized(format!(
                "There is no ChatGPT login in {} ({why}). Run `codex login`, with \
                 cli_auth_credentials_store = \"file\" in Codex's config.toml.",
                path.display()
            ))
        };
        let bytes = std::fs::read(&path).map_err(|error| missing(&error))?;
        let file: Value = serde_json::from_slice(&bytes).map_err(|error| missing(&error))?;
        let token = file["tokens"]["access_token"].as_str().ok_or_else(|| missing(&"no access token"))?;
        let claims = claims(token).unwrap_or_default();
        if claims["exp"].as_i64().is_some_and(|expiry| expiry <= jiff::Timestamp::now().as_second()) {
            return Err(unauthorized(format!("The ChatGPT login has expired. {RENEW_LOGIN}")));
        }
        let account = file["tokens"]["account_id"].as_str();
        let account = account.or(claims["https://api.openai.com/auth"]["chatgpt_account_id"].as_str());
        let identity = file["tokens"]["id_token"].as_str().and_then(self::claims).unwrap_or_default();
        Ok(Self { token: token.to_owned(), account: account.map(str::to_owned), identity })
    }
}

fn claims(jwt: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?).ok()
}

fn unauthorized(message: String) -> ModelError {
    ModelError::new(ErrorKind::Unauthorized, message)
}
