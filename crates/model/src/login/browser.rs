//! Sign in with ChatGPT: an OAuth authorization code with PKCE, for a client that is registered on the way.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::Value;
use threadkeep_config::{Env, Provider};
use threadkeep_http::{Redirect, SignIn, SignIns};

use super::identity::{Identity, claims};
use super::issuer::{Issuer, OPENAI_ISSUER, PLAN_SCOPE, plain_code};
use super::stored::{ChatGptLogin, StoredLogin, WriteAccess};
use crate::error::ModelError;

/// Asks OpenAI to register a client for this user under [`AGENT_NAME`]. The redirect brings that client's id.
const REGISTRATION_CLIENT_ID: &str = "dynamic_agent_client";
const AGENT_NAME: &str = "Threadkeep";
const OTHER_SCOPES: &str = "openid profile email offline_access resource.invoke";
/// Names another authorization server, for tests.
const ISSUER_VARIABLE: &str = "THREADKEEP_CHATGPT_ISSUER";

/// A sign-in that waits for the user to open `url`. [`BrowserLogin::finish`] has to run for it to end.
pub struct BrowserLogin {
    pub id: String,
    pub url: String,
    request: AuthorizationRequest,
    sign_in: SignIn,
}

/// What was asked of the authorization server, to which its answer has to belong.
struct AuthorizationRequest {
    provider: Provider,
    env: Env,
    issuer: Issuer,
    redirect_uri: String,
    /// The registration of an earlier sign-in, if this one takes it up again.
    client_id: Option<String>,
    state: String,
    nonce: String,
    verifier: String,
}

impl BrowserLogin {
    pub(super) async fn new(provider: &Provider, env: &Env, sign_ins: &SignIns) -> Result<Self, ModelError> {
        let issuer = env.get(ISSUER_VARIABLE).unwrap_or(OPENAI_ISSUER);
        if issuer == OPENAI_ISSUER && provider.base_url != Provider::OPENAI_URL {
            return Err(ModelError::other(format!(
                "A ChatGPT plan works only at {}. Remove OPENAI_BASE_URL or openai_base_url first.",
                Provider::OPENAI_URL
            )));
        }
        let issuer = Issuer::at(issuer, env).await?;
        let sign_in = sign_ins.begin(&provider.id, Default::default()).await.map_err(ModelError::other)?;
        let access = WriteAccess::acquire().await;
        let fresh_id = uuid::Builder::from_random_bytes(random()?).into_uuid().urn().to_string();
        let host_id = access.host_id(provider, fresh_id).await?;
        let (client_id, email) = take_registration(&access, provider).await?;
        let request = AuthorizationRequest {
            provider: provider.clone(),
            env: env.clone(),
            issuer,
            redirect_uri: sign_in.redirect_uri(),
            client_id,
            state: random_text()?,
            nonce: random_text()?,
            verifier: random_text()?,
        };
        let url = request.url(&host_id, email.as_deref());
        Ok(Self { id: sign_in.id.clone(), url, request, sign_in })
    }

    /// Waits for the browser to come back, or for its address to be pasted, and stores the tokens.
    pub async fn finish(self) -> Result<(), ModelError> {
        let redirect = self.sign_in.wait(&self.request.state, SignIns::TIME_ALLOWED).await;
        let redirect = redirect.map_err(ModelError::other)?;
        let outcome = self.request.redeem(&redirect).await;
        redirect.answer(outcome.clone().map_err(|error| error.message));
        outcome
    }
}

impl AuthorizationRequest {
    fn url(&self, host_id: &str, email: Option<&str>) -> String {
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, self.verifier.as_bytes()));
        let scope = format!("{OTHER_SCOPES} {PLAN_SCOPE}");
        let mut query = match &self.client_id {
            Some(client_id) => vec![("client_id", client_id.as_str())],
            None => vec![("client_id", REGISTRATION_CLIENT_ID), ("agent_name_hint", AGENT_NAME)],
        };
        query.extend(email.map(|email| ("login_hint", email)));
        query.extend([
            ("ext_agent_host_id", host_id),
            ("response_type", "code"),
            ("redirect_uri", &self.redirect_uri),
            ("resource", &self.provider.base_url),
            ("scope", &scope),
            ("state", &self.state),
            ("nonce", &self.nonce),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ]);
        self.issuer.authorization_page(&query)
    }

    async fn redeem(&self, redirect: &Redirect) -> Result<(), ModelError> {
        if let Some(code) = redirect.get("error") {
            return Err(ModelError::other(match code {
                "access_denied" => "The sign-in was declined in the browser.".to_owned(),
                "3p_delegated_access_policy_denied" => {
                    "The administrator of this ChatGPT workspace does not allow other apps to use its plan."
                        .to_owned()
                }
                code => format!("OpenAI refused the sign-in: {}.", plain_code(code)),
            }));
        }
        let client_id = self.client_id.as_deref().or(redirect.get("client_id"));
        let (Some(code), Some(client_id)) = (redirect.get("code"), client_id) else {
            return Err(ModelError::other(
                "The address lacks a code or a client id. Sign in again, and copy all of it.",
            ));
        };
        let form = [
            ("grant_type", "authorization_code"),
            ("client_id", client_id),
            ("code", code),
            ("code_verifier", &self.verifier),
            ("redirect_uri", &self.redirect_uri),
            ("resource", &self.provider.base_url),
        ];
        let grant = self.issuer.grant(&form, None).await.map_err(|refusal| refusal.error)?;
        let claims = claims(grant.id_token.as_deref().unwrap_or_default());
        if !self.is_answered_by(&claims, client_id) {
            return Err(ModelError::other(
                "The ID token does not belong to this sign-in, so nothing was stored.",
            ));
        }
        let login = ChatGptLogin {
            issuer: self.issuer.name().to_owned(),
            resource: self.provider.base_url.clone(),
            client_id: client_id.to_owned(),
            identity: Identity::from_claims(&claims),
            tokens: grant.tokens,
        };
        super::replace(&self.provider, &self.env, Some(StoredLogin::ChatGpt(login))).await.map(drop)
    }

    /// Checks the claims of an ID token. It came straight from the token endpoint, where TLS stands in for its
    /// signature (OpenID Connect Core, section 3.1.3.7).
    fn is_answered_by(&self, claims: &Value, client_id: &str) -> bool {
        let audience = &claims["aud"];
        let is_for_us = audience == client_id
            || audience.as_array().is_some_and(|all| all.iter().any(|one| one == client_id));
        is_for_us
            && claims["iss"].as_str().is_some_and(|issuer| issuer.trim_end_matches('/') == self.issuer.name())
            && claims["nonce"] == self.nonce
            && claims["exp"].as_i64().is_some_and(|expiry| expiry > jiff::Timestamp::now().as_second())
    }
}

/// The client id and address of a sign-in that has lapsed, which OpenAI asks to have used again. They are
/// offered once, since the user may have removed that client or may want another account.
async fn take_registration(
    access: &WriteAccess,
    provider: &Provider,
) -> Result<(Option<String>, Option<String>), ModelError> {
    let Ok(Some(StoredLogin::Lapsed { resource, client_id, email })) = StoredLogin::read(provider) else {
        return Ok((None, None));
    };
    access.write(provider, StoredLogin::Lapsed { resource, client_id: None, email: None }).await?;
    Ok((client_id, email))
}

fn random<const BYTES: usize>() -> Result<[u8; BYTES], ModelError> {
    let mut bytes = [0; BYTES];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| ModelError::other("The system gives no random numbers."))?;
    Ok(bytes)
}

fn random_text() -> Result<String, ModelError> {
    Ok(BASE64_URL_SAFE_NO_PAD.encode(random::<32>()?))
}
