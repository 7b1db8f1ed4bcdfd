//! One provider's address and credentials: sends single requests, and words their failures.

use std::time::Duration;

use reqwest::header::{HeaderValue, LOCATION};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;
use threadkeep_config::{Env, Provider, ProviderKind, WireApi};
use threadkeep_http::{Surrogates, root_cause};

use crate::attempt::AttemptError;
use crate::credentials::{Credentials, names_a_secret};
use crate::error::{ErrorKind, ModelError};
use crate::login::ChatGptSession;
use crate::pool::ClientPool;
use crate::rate_limits::{RateLimitBoard, RateLimits};
use crate::rejection::Rejection;
use crate::wire::anthropic;

const MAX_ERROR_BODY: usize = 64 << 10;
const MAX_DOCUMENT: usize = 64 << 20;
const MAX_REASON_CHARS: usize = 1000;
/// Shorter values, such as the placeholder keys that local servers are given, would blot out ordinary words.
const MIN_SECRET: usize = 8;
/// For questions that a server answers without running a model.
pub(crate) const QUICK_TIMEOUT: Duration = Duration::from_secs(10);

/// An HTTP client that is bound to one provider, with the credentials of one turn.
pub(crate) struct ProviderClient {
    pub provider: Provider,
    pub base: Url,
    http: Client,
    credentials: Credentials,
    rate_limits: RateLimitBoard,
}

impl ProviderClient {
    pub async fn new(
        clients: &ClientPool,
        rate_limits: &RateLimitBoard,
        provider: &Provider,
        env: &Env,
    ) -> Result<Self, ModelError> {
        let base = Url::parse(&provider.base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut base = base.ok_or_else(|| {
            ModelError::other(format!(
                "The base URL of {} is not an http:// or https:// address.",
                provider.name
            ))
        })?;
        // Anthropic's SDKs take a base URL without the version, so that is how people write it.
        let path = base.path().trim_end_matches('/');
        if provider.wire_api == WireApi::Anthropic && !path.ends_with("/v1") {
            base.set_path(&format!("{path}/v1"));
        }
        if !provider.query_params.is_empty() {
            base.query_pairs_mut().extend_pairs(&provider.query_params);
        }
        let mut credentials = Credentials::read(provider, env)?;
        if provider.wire_api == WireApi::Anthropic {
            let (name, version) = anthropic::VERSION_HEADER;
            credentials.headers.entry(name).or_insert(HeaderValue::from_static(version));
        }
        let in_query = base.query_pairs().filter(|(name, _)| names_a_secret(name));
        let in_query: Vec<_> = in_query.map(|(_, value)| value.into_owned()).collect();
        // The whole query goes first, while it is still in one piece.
        credentials.secrets.splice(0..0, base.query().map(str::to_owned));
        credentials.secrets.extend(in_query.into_iter().chain(base.password().map(str::to_owned)));
        credentials.secrets.retain(|secret| secret.len() >= MIN_SECRET);
        Ok(Self {
            provider: provider.clone(),
            http: clients.get(env, &base).await?,
            base,
            credentials,
            rate_limits: rate_limits.clone(),
        })
    }

    /// Whether requests are paid for by a ChatGPT plan, whose token works with only a part of OpenAI's API.
    pub fn is_chatgpt_plan(&self) -> bool {
        self.credentials.session.is_some()
    }

    /// The base URL, without anything that may be secret.
    pub fn address(&self) -> String {
        format!("{}{}", self.base.origin().ascii_serialization(), self.base.path().trim_end_matches('/'))
    }

    /// A request for `route` under the base URL.
    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.request_at(method, self.base.path().trim_end_matches('/'), route)
    }

    /// A request to a local server's own API, which lies beside `/v1`.
    pub fn native(&self, method: Method, route: &str) -> RequestBuilder {
        self.request_at(method, self.base.path().trim_end_matches('/').trim_end_matches("/v1"), route)
    }

    fn request_at(&self, method: Method, root: &str, route: &str) -> RequestBuilder {
        let mut url = self.base.clone();
        let (route, query) = route.split_once('?').unwrap_or((route, ""));
        url.set_path(&format!("{root}/{route}"));
        if let Some((name, value)) = query.split_once('=') {
            url.query_pairs_mut().append_pair(name, value);
        }
        self.http.request(method, url).headers(self.credentials.headers.clone())
    }

    /// Sends `request` and waits for the head of a successful reply.
    pub async fn send(&self, request: RequestBuilder, timeout: Duration) -> Result<Response, AttemptError> {
        let request = self.credentials.authorize(request).await?;
        let response = tokio::time::timeout(timeout, request.send())
            .await
            .map_err(|_| AttemptError::Unreachable(format!("no answer in {timeout:?}")))?
            .map_err(|error| AttemptError::Unreachable(root_cause(error)))?;
        if let Some(limits) = RateLimits::from_headers(response.headers(), jiff::Timestamp::now()) {
            self.rate_limits.send_modify(|board| drop(board.insert(self.provider.id.clone(), limits)));
        }
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        if status == StatusCode::UNAUTHORIZED
            && let Some(session) = &self.credentials.session
            && session.distrust_token()
        {
            return Err(AttemptError::Unreachable("the sign-in has to be renewed".to_owned()));
        }
        let headers = response.headers().clone();
        let mut body = Vec::new();
        // However the body ends, the status and what was read of it are the best account there is.
        let _ = read_into(&mut body, response, MAX_ERROR_BODY, timeout.min(QUICK_TIMEOUT)).await;
        let mut rejection = Rejection::from_reply(status.as_u16(), &headers, &body);
        if let Some(target) = headers.get(LOCATION).and_then(|target| target.to_str().ok()) {
            let target = target.split('?').next().unwrap_or_default();
            rejection.message =
                format!("it redirects to {target}. If you trust that address, change base_url.");
        } else if rejection.message.trim().is_empty() {
            rejection.message = status.canonical_reason().unwrap_or("no reason given").to_owned();
        }
        Err(rejection.into())
    }

    /// Sends `request` and reads its reply as JSON.
    pub async fn fetch(&self, request: RequestBuilder, timeout: Duration) -> Result<Value, AttemptError> {
        read_json(self.send(request, timeout).await?, timeout).await
    }

    /// [`ProviderClient::fetch`] for a route that the server may lack, which gives null. Only an outage is a failure.
    pub async fn fetch_if_served(
        &self,
        request: RequestBuilder,
        timeout: Duration,
    ) -> Result<Value, AttemptError> {
        match self.fetch(request, timeout).await {
            Err(failure) if failure.is_outage() => Err(failure),
            answer => Ok(answer.unwrap_or_default()),
        }
    }

    /// The error for a request that is tried only once.
    pub fn final_error(&self, failure: &AttemptError) -> ModelError {
        let kind = match failure {
            AttemptError::Rejected(rejection) => rejection.verdict(false),
            _ => None,
        };
        self.error(kind.unwrap_or(ErrorKind::Other), failure)
    }

    pub fn error(&self, kind: ErrorKind, failure: &AttemptError) -> ModelError {
        let name = &self.provider.name;
        let (lead, reason, status) = match failure {
            AttemptError::Final(error) => return error.clone(),
            AttemptError::Unreachable(why) => {
                (format!("Cannot reach {name} at {}", self.address()), why, None)
            }
            AttemptError::Broken(why) => (format!("The reply from {name} broke off"), why, None),
            AttemptError::Rejected(rejection) => match rejection.status {
                Some(code) => (format!("{name} answered {code}"), &rejection.message, Some(code)),
                None => (format!("{name} failed"), &rejection.message, None),
            },
        };
        let mut message = format!("{lead}: {}", self.sanitize(reason));
        if let Some(remedy) = self.remedy(kind, failure) {
            message = format!("{message} {remedy}");
        }
        let resets_in = match (kind, failure) {
            (ErrorKind::Quota, AttemptError::Rejected(rejection)) => rejection.wait,
            _ => None,
        };
        if let Some(wait) = resets_in {
            message = format!("{message} It resets in {} minutes.", wait.as_secs().div_ceil(60));
        }
        ModelError { kind, message, status, resets_in }
    }

    fn remedy(&self, kind: ErrorKind, failure: &AttemptError) -> Option<String> {
        let remedy = match (kind, failure, self.provider.kind) {
            (ErrorKind::Unauthorized, ..) => &self.credentials.remedy,
            (ErrorKind::Quota, ..) if self.is_chatgpt_plan() => {
                "Manage the plan's usage at https://chatgpt.com/settings/usage"
            }
            (ErrorKind::TooLarge, ..) => {
                "The request has too many bytes for it, or for a proxy in front of it."
            }
            (_, AttemptError::Unreachable(_), ProviderKind::Ollama) => "Start it with `ollama serve`.",
            (_, AttemptError::Unreachable(_), ProviderKind::LmStudio) => "Start it with `lms server start`.",
            (_, AttemptError::Unreachable(_), ProviderKind::LlamaCpp) => {
                "Start it with `llama-server -m MODEL.gguf`."
            }
            (_, AttemptError::Rejected(rejection), kind) if rejection.status == Some(404) => match kind {
                ProviderKind::Ollama if rejection.is_about_a_missing_model() => "Get it with `ollama pull`.",
                ProviderKind::Ollama => "Threadkeep needs Ollama 0.13.4 or later.",
                ProviderKind::Unknown => {
                    "Check model and base_url; a server with only Chat Completions needs wire_api = \"chat\"."
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(remedy.to_owned())
    }

    /// A server's words as one sentence of bounded length, with no secret and nothing a terminal would obey.
    pub fn sanitize(&self, words: &str) -> String {
        let tokens = self.credentials.session.iter().flat_map(ChatGptSession::tokens_sent);
        let secrets = self.credentials.secrets.iter().cloned().chain(tokens);
        let words = secrets.fold(words.to_owned(), |words, secret| words.replace(&secret, "[hidden]"));
        let words =
            words.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let mut text: String =
            words.flat_map(|word| word.chars().chain([' '])).take(MAX_REASON_CHARS).collect();
        text.truncate(text.trim_end().len());
        if !text.ends_with(['.', '!', '?']) {
            text.push('.');
        }
        text
    }
}

pub(crate) async fn read_json(response: Response, timeout: Duration) -> Result<Value, AttemptError> {
    let mut body = Vec::new();
    read_into(&mut body, response, MAX_DOCUMENT, timeout).await?;
    serde_json::from_slice(&Surrogates::default().mend(&body)).map_err(|_| AttemptError::not_an_api())
}

async fn read_into(
    body: &mut Vec<u8>,
    mut response: Response,
    limit: usize,
    timeout: Duration,
) -> Result<(), AttemptError> {
    let read = async {
        while let Some(chunk) =
            response.chunk().await.map_err(|error| AttemptError::Broken(root_cause(error)))?
        {
            body.extend_from_slice(&chunk);
            if body.len() > limit {
                return Err(AttemptError::too_large("a reply", limit));
            }
        }
        Ok(())
    };
    tokio::time::timeout(timeout, read)
        .await
        .map_err(|_| AttemptError::Broken(format!("no end in {timeout:?}")))?
}
