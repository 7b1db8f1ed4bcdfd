//! Which credential a provider's requests carry, and the headers that carry it.

use reqwest::RequestBuilder;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use threadkeep_config::{Env, Provider, ProviderKind, WireApi};
use threadkeep_protocol::{Account, CredentialSource, ProviderAccount};

use crate::attempt::AttemptError;
use crate::error::ModelError;
use crate::login::{ChatGptSession, CodexLogin, Identity, StoredLogin, codex_api_key};

/// Codex's SDK puts a key in this variable to have that key used, whatever is stored.
const OVERRIDING_VARIABLE: &str = "CODEX_API_KEY";

/// What a provider's requests prove themselves with.
enum Credential {
    Key {
        key: String,
        source: CredentialSource,
    },
    /// Our own Sign in with ChatGPT.
    ChatGptPlan(Identity),
    /// Our own sign-in, which OpenAI has ended. It stands in the way of a key, whose use would be billed.
    Lapsed,
    /// Codex's ChatGPT login, for Codex's backend.
    Codex(CodexLogin),
    Absent,
}

impl Credential {
    /// Tries the sources in the order that docs/login.md gives.
    fn find(provider: &Provider, env: &Env) -> Result<Self, ModelError> {
        if provider.kind == ProviderKind::ChatGpt {
            return CodexLogin::read(env).map(Self::Codex);
        }
        let key = |key: &str, source| Ok(Self::Key { key: key.to_owned(), source });
        let given = provider.api_key(env);
        if let Some(given) = given {
            if provider.bearer_token.is_some() {
                return key(given, CredentialSource::Settings);
            }
            // Only a sign-in to OpenAI comes before a variable.
            if provider.kind != ProviderKind::OpenAi
                || provider.env_key.as_deref() == Some(OVERRIDING_VARIABLE)
            {
                return key(given, CredentialSource::Environment);
            }
        }
        let stored = StoredLogin::read(provider)?;
        // A plan's token goes only to the address that it was issued for.
        match &stored {
            Some(StoredLogin::ChatGpt(login)) if login.resource == provider.base_url => {
                return Ok(Self::ChatGptPlan(login.identity.clone()));
            }
            Some(StoredLogin::Lapsed { resource, .. }) if *resource == provider.base_url => {
                return Ok(Self::Lapsed);
            }
            _ => {}
        }
        if let Some(given) = given {
            return key(given, CredentialSource::Environment);
        }
        if let Some(StoredLogin::ApiKey { key: stored }) = &stored {
            return key(stored, CredentialSource::Stored);
        }
        if provider.requires_openai_auth
            && let Some(codexs) = codex_api_key(env)
        {
            return key(&codexs, CredentialSource::Codex);
        }
        Ok(Self::Absent)
    }
}

/// Whose account the requests to `provider` would use, in a form that holds no secret.
pub fn account_of(provider: &Provider, env: &Env) -> ProviderAccount {
    let mut found = ProviderAccount {
        model_provider: provider.id.clone(),
        name: provider.name.clone(),
        key_variable: provider.env_key.clone(),
        is_stored: StoredLogin::read(provider).is_ok_and(|login| login.is_some()),
        ..Default::default()
    };
    match Credential::find(provider, env) {
        Ok(Credential::Key { source, .. }) => {
            found.account = Some(Account::ApiKey);
            found.source = Some(source);
        }
        Ok(Credential::ChatGptPlan(identity)) => {
            found.account = Some(identity.into());
            found.source = Some(CredentialSource::Stored);
        }
        Ok(Credential::Lapsed) => {
            found.source = Some(CredentialSource::Stored);
            found.problem = Some(ChatGptSession::ended().message);
        }
        Ok(Credential::Codex(login)) => {
            found.account = Some(login.identity.into());
            found.source = Some(CredentialSource::Codex);
        }
        Ok(Credential::Absent) => {}
        // Most people have no login of Codex's, and only a request for that provider need say so.
        Err(_) if provider.kind == ProviderKind::ChatGpt => {}
        Err(error) => found.problem = Some(error.message),
    }
    found
}

/// Fails as a request to `provider` would for want of a key.
pub fn check_credentials(provider: &Provider, env: &Env) -> Result<(), ModelError> {
    Credentials::read(provider, env).map(drop)
}

/// The headers of one turn's requests to one provider.
pub(crate) struct Credentials {
    pub headers: HeaderMap,
    /// Values to keep out of error messages, as servers quote what they were sent.
    pub secrets: Vec<String>,
    /// What to do when the server refuses these.
    pub remedy: String,
    /// The source of a token that may change between one request and the next.
    pub session: Option<ChatGptSession>,
}

impl Credentials {
    pub fn read(provider: &Provider, env: &Env) -> Result<Self, ModelError> {
        let id = &provider.id;
        let mut this =
            Self { headers: HeaderMap::new(), secrets: Vec::new(), remedy: String::new(), session: None };
        this.remedy = match Credential::find(provider, env)? {
            Credential::Key { key, source } => {
                this.set_key(provider, &key, source)?;
                match source {
                    CredentialSource::Settings => {
                        format!("Check experimental_bearer_token in [model_providers.{id}].")
                    }
                    CredentialSource::Environment => {
                        format!("Check the key in {}.", provider.env_key.as_deref().unwrap_or_default())
                    }
                    CredentialSource::Stored => format!("Store another key with `threadkeep login {id}`."),
                    CredentialSource::Codex => {
                        format!(
                            "That is the key from `codex login`. Store another with `threadkeep login {id}`."
                        )
                    }
                }
            }
            Credential::ChatGptPlan(_) => {
                this.session = Some(ChatGptSession::new(provider, env));
                "Sign in again with `threadkeep login --chatgpt`.".to_owned()
            }
            Credential::Lapsed => return Err(ChatGptSession::ended()),
            Credential::Codex(login) => {
                this.set("authorization", &format!("Bearer {}", login.token))?;
                this.set("originator", "threadkeep")?;
                if let Some(account) = &login.account {
                    this.set("chatgpt-account-id", account)?;
                }
                CodexLogin::REMEDY.to_owned()
            }
            Credential::Absent => {
                if let Some(variable) = &provider.env_key {
                    return Err(ModelError::unauthorized(format!(
                        "{} needs a key. Set {variable} in the environment of your editor or terminal, or run \
                         `threadkeep login {id}`.",
                        provider.name
                    )));
                }
                format!(
                    "If it needs a key, run `threadkeep login {id}`, or set env_key in [model_providers.{id}]."
                )
            }
        };
        for (name, value) in &provider.http_headers {
            this.set(name, value)?;
        }
        for (name, variable) in &provider.env_http_headers {
            // OpenAI's organization and project belong to an API key, and not to a plan.
            let is_for_keys = this.session.is_some() && name.starts_with("OpenAI-");
            if !is_for_keys && let Some(value) = env.get(variable) {
                this.set(name, value)?;
                this.secrets.push(value.trim().to_owned());
            }
        }
        Ok(this)
    }

    /// Adds a plan's token, which is renewed first if it is about to expire.
    pub async fn authorize(&self, request: RequestBuilder) -> Result<RequestBuilder, AttemptError> {
        match &self.session {
            Some(session) => Ok(request.bearer_auth(session.access_token().await?)),
            None => Ok(request),
        }
    }

    fn set_key(
        &mut self,
        provider: &Provider,
        key: &str,
        source: CredentialSource,
    ) -> Result<(), ModelError> {
        let is_bearer_token = source == CredentialSource::Environment
            && provider.env_key.as_deref() == Some(Provider::ANTHROPIC_BEARER_VARIABLE);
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
