//! One model at one provider, for the length of a turn.

use std::sync::{Arc, Mutex};

use reqwest::Method;
use reqwest::header::ACCEPT;
use threadkeep_agent::conversation::{PromptItem, Usage};
use threadkeep_config::{ModelInfo, ProviderKind, WireApi};

use crate::body::{self, Extras, Request};
use crate::error::{ErrorKind, ModelError};
use crate::http::lock;
use crate::link::{Failure, Link, QUICK};
use crate::models::{Learned, identify};
use crate::rejection::Extra;
use crate::reply::{Reply, StreamEvent};
use crate::retry::Retries;
use crate::transcript::Dialect;
use crate::{items, ollama, stream};

/// Made by [`Models::endpoint`](crate::Models::endpoint). Cheap to clone.
#[derive(Clone)]
pub struct Endpoint {
    pub(crate) dialect: Dialect,
    link: Arc<Link>,
    learned: Arc<Mutex<Learned>>,
    /// False if the server was down when it was to be asked whose it is.
    identified: bool,
    model: String,
    reasons: Option<bool>,
    window: Option<u64>,
}

impl Endpoint {
    pub(crate) async fn new(
        link: Link,
        learned: Arc<Mutex<Learned>>,
        identified: bool,
        model: &str,
        info: &ModelInfo,
    ) -> Self {
        let provider = &link.provider;
        Self {
            dialect: Dialect {
                provider: provider.id.clone(),
                kind: provider.kind,
                wire: provider.wire_api,
                images: info.images,
            },
            // The first request asks again, and reports the failure.
            window: active_window(&link, model).await.unwrap_or_default(),
            link: Arc::new(link),
            learned,
            identified,
            model: model.to_owned(),
            reasons: info.reasoning,
        }
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    /// The provider's id, which the opaque items of its replies carry.
    pub fn provider(&self) -> &str {
        &self.dialect.provider
    }

    /// The tokens of input and output together that a local server has room for at present.
    pub fn window(&self) -> Option<u64> {
        self.window
    }

    /// A sentence on how to enlarge a local server's window.
    pub fn window_advice(&self) -> Option<&'static str> {
        Some(match self.dialect.kind {
            ProviderKind::Ollama => {
                "To enlarge the window, restart Ollama with OLLAMA_CONTEXT_LENGTH=32768, raise the context \
                 length in its app's settings, or set num_ctx in the model's Modelfile."
            }
            ProviderKind::LlamaCpp => "To enlarge the window, restart llama-server with `--ctx-size 32768`.",
            ProviderKind::LmStudio => "To enlarge the window, run `lms load --context-length 32768`.",
            _ => return None,
        })
    }

    pub fn has_web_search(&self) -> bool {
        self.link.provider.web_search && self.dialect.wire == WireApi::Responses
    }

    /// Asks the model, retrying passing faults. Dropping the future cancels the request.
    pub async fn respond(
        &self,
        mut request: Request<'_>,
        mut on_event: impl FnMut(StreamEvent) + Send,
    ) -> Result<Reply, ModelError> {
        // A local server enforces a schema from the first token, which leaves no way to call a tool. So
        // the schema is applied only once the model has shown that it is ready to answer.
        let may_call = !request.tools.is_empty() && !request.forbid_tools;
        if request.output_schema.is_some() && may_call && self.dialect.is_local() {
            let free = Request { output_schema: None, ..request.clone() };
            let mut notices = |event| {
                if matches!(event, StreamEvent::Retrying { .. } | StreamEvent::Warning(_)) {
                    on_event(event);
                }
            };
            let reply = self.persist(&free, &mut notices).await?;
            if reply.has_calls() {
                return Ok(reply);
            }
            if let Some(usage) = reply.usage {
                on_event(StreamEvent::Spent(usage));
            }
            request.forbid_tools = true;
        }
        self.persist(&request, &mut on_event).await
    }

    /// The shorter input that `/responses/compact` gives, or `None` if the provider has no such route.
    pub async fn compact(
        &self,
        request: Request<'_>,
    ) -> Result<Option<(Vec<PromptItem>, Option<Usage>)>, ModelError> {
        if self.dialect.wire == WireApi::Chat || lock(&self.learned).cannot_compact {
            return Ok(None);
        }
        let mut retries = Retries::new(&self.link, request.input.has_images());
        loop {
            let post =
                body::compaction(self, &request).attach(self.link.request(Method::POST, "responses/compact"));
            match self.link.fetch(post, self.link.provider.stream_idle_timeout).await {
                Ok(json) => {
                    let output = json["output"].as_array().into_iter().flatten();
                    let output: Vec<_> =
                        output.filter_map(|item| items::compacted(item, self.provider())).collect();
                    if output.is_empty() {
                        let name = &self.link.provider.name;
                        return Err(ModelError::other(format!("{name} compacted the history to nothing.")));
                    }
                    return Ok(Some((output, items::usage(&json["usage"]))));
                }
                Err(Failure::Rejected(rejection))
                    if matches!(rejection.status, Some(404 | 405 | 501))
                        && rejection.verdict(false) != Some(ErrorKind::ReasoningRejected) =>
                {
                    lock(&self.learned).cannot_compact = true;
                    return Ok(None);
                }
                Err(failure) => retries.pause(failure, &mut |_| {}).await?,
            }
        }
    }

    async fn persist(
        &self,
        request: &Request<'_>,
        on_event: &mut (dyn FnMut(StreamEvent) + Send),
    ) -> Result<Reply, ModelError> {
        if let Some(effort) = request.effort.filter(|_| self.reasons == Some(false)) {
            self.do_without(Extra::Effort, effort, "It is not a reasoning model.", on_event);
        }
        let mut retries = Retries::new(&self.link, request.input.has_images());
        loop {
            let extras = self.extras(request);
            let failure = match self.attempt(request, &extras, on_event).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            match &failure {
                Failure::Rejected(rejection) => {
                    if let Some((extra, value)) =
                        extras.iter().find(|(extra, _)| rejection.objects_to(*extra))
                    {
                        self.do_without(*extra, value, &self.link.presentable(&rejection.message), on_event);
                        continue;
                    }
                }
                // What next listens at this address may be another program.
                Failure::Unreachable(_) => lock(&self.learned).kind = None,
                Failure::Broken(_) | Failure::Final(_) => {}
            }
            retries.pause(failure, on_event).await?;
        }
    }

    async fn attempt(
        &self,
        request: &Request<'_>,
        extras: &Extras<'_>,
        on_event: &mut (dyn FnMut(StreamEvent) + Send),
    ) -> Result<Reply, Failure> {
        if !self.identified
            && identify(&self.link, &self.learned).await.is_some_and(|k| k != self.dialect.kind)
        {
            let name = &self.link.provider.name;
            let message = format!("{name} came up after this turn began. Send the message again.");
            return Err(Failure::Final(ModelError::other(message)));
        }
        let window = match self.window {
            // The server may have come up, or loaded the model, since the turn began.
            None => active_window(&self.link, &self.model).await?,
            known => known,
        };
        if let (ProviderKind::Ollama, Some(window)) = (self.dialect.kind, window)
            && ollama::would_truncate(&self.link, &self.model, window, request).await?
        {
            return Err(Failure::Final(self.overflow(window)));
        }
        let route = match self.dialect.wire {
            WireApi::Responses => "responses",
            WireApi::Chat => "chat/completions",
        };
        let mut post = self.link.request(Method::POST, route).header(ACCEPT, "text/event-stream");
        if self.dialect.kind == ProviderKind::ChatGpt {
            post = post.header("session_id", request.cache_key);
        }
        let idle = self.link.provider.stream_idle_timeout;
        let response = self.link.send(body::streamed(self, request, extras).attach(post), idle).await?;
        let reply = stream::read(response, &self.dialect, idle, on_event).await?;
        self.check_window(reply, window).map_err(Failure::Final)
    }

    /// The optional parts of `request` that this model is not known to refuse.
    fn extras<'a>(&self, request: &Request<'a>) -> Vec<(Extra, &'a str)> {
        let responses = self.dialect.wire == WireApi::Responses && self.reasons != Some(false);
        let wanted = [
            (Extra::Effort, request.effort),
            (Extra::Summary, request.summary.filter(|summary| responses && *summary != "none")),
            (Extra::EncryptedReasoning, responses.then_some("reasoning.encrypted_content")),
        ];
        let learned = lock(&self.learned);
        let refused =
            |extra, value: &str| learned.refused.contains(&(self.model.clone(), extra, value.into()));
        let wanted = wanted.into_iter().filter_map(|(extra, value)| Some((extra, value?)));
        wanted.filter(|(extra, value)| !refused(*extra, value)).collect()
    }

    fn do_without(&self, extra: Extra, value: &str, why: &str, on_event: &mut dyn FnMut(StreamEvent)) {
        let is_news = lock(&self.learned).refused.insert((self.model.clone(), extra, value.to_owned()));
        let what = match extra {
            Extra::Effort => "effort",
            Extra::Summary => "summary",
            // The user did not ask for it, and loses nothing.
            Extra::EncryptedReasoning => return,
        };
        if is_news {
            let model = &self.model;
            on_event(StreamEvent::Warning(format!(
                "{model} runs without the reasoning {what} `{value}`. {why}"
            )));
        }
    }

    /// Local servers call a reply complete even when they stopped it, so the token counts have to tell.
    fn check_window(&self, mut reply: Reply, window: Option<u64>) -> Result<Reply, ModelError> {
        let (Some(window), Some(usage)) = (window, reply.usage) else { return Ok(reply) };
        if usage.input.saturating_add(usage.output) >= window {
            if usage.input >= window || reply.has_calls() || !reply.has_text() {
                return Err(self.overflow(window));
            }
            let advice = self.window_advice().unwrap_or_default();
            reply.cut_short = Some(format!("it filled the window of {window} tokens. {advice}"));
        } else if reply.outputs.is_empty() && usage.output > 1 {
            let lost =
                format!("the server discarded its {} tokens, probably an unfinished tool call", usage.output);
            reply.cut_short.get_or_insert(lost);
        }
        Ok(reply)
    }

    fn overflow(&self, window: u64) -> ModelError {
        let advice = self.window_advice().unwrap_or_default();
        let message =
            format!("The conversation does not fit {}'s window of {window} tokens. {advice}", self.model);
        ModelError::new(ErrorKind::Overflow { window: Some(window) }, message)
    }
}

async fn active_window(link: &Link, model: &str) -> Result<Option<u64>, Failure> {
    let (request, pointer) = match link.provider.kind {
        ProviderKind::Ollama => return ollama::window(link, model).await,
        ProviderKind::LlamaCpp => (link.request(Method::GET, "models"), "/meta/n_ctx"),
        ProviderKind::LmStudio => (link.native(Method::GET, "api/v0/models"), "/loaded_context_length"),
        _ => return Ok(None),
    };
    // Here the window only helps, so a request goes ahead without it.
    let json = link.fetch(request, QUICK).await.unwrap_or_default();
    let entry = match json["data"].as_array().map_or(&[][..], Vec::as_slice) {
        // A server with one model runs it whatever name it is asked for.
        [only] => Some(only),
        all => all.iter().find(|entry| entry["id"] == model),
    };
    Ok(entry.and_then(|entry| entry.pointer(pointer)?.as_u64()).filter(|window| *window > 0))
}
