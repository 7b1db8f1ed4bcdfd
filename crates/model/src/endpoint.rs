//! One model at one provider, for the length of a turn.

use std::sync::Arc;

use reqwest::Method;
use reqwest::header::ACCEPT;
use threadkeep_agent::conversation::{PromptItem, Usage};
use threadkeep_config::{ModelInfo, WireApi};

use crate::attempt::AttemptError;
use crate::capabilities::ServerCapabilities;
use crate::client::ProviderClient;
use crate::error::{ErrorKind, ModelError};
use crate::local::{self, active_window};
use crate::rejection::OptionalField;
use crate::reply::{Reply, StreamEvent};
use crate::request::Request;
use crate::retry::Retries;
use crate::server::KnownServer;
use crate::stream;
use crate::transcript::Transcript;
use crate::wire::envelope::Envelope;
use crate::wire::{Encoder, responses};

/// One model at one provider. Made by [`Models::endpoint`](crate::Models::endpoint). Cheap to clone.
#[derive(Clone)]
pub struct Endpoint {
    capabilities: ServerCapabilities,
    client: Arc<ProviderClient>,
    server: Arc<KnownServer>,
    /// False if the server was down when it was to be asked whose it is.
    identified: bool,
    model: String,
    reasons: Option<bool>,
    window: Option<u64>,
}

impl Endpoint {
    pub(crate) async fn new(
        client: ProviderClient,
        server: Arc<KnownServer>,
        identified: bool,
        model: &str,
        info: &ModelInfo,
    ) -> Self {
        Self {
            capabilities: ServerCapabilities::of(&client.provider, info),
            // The first request asks again, and reports the failure.
            window: active_window(&client, model).await.unwrap_or_default(),
            client: Arc::new(client),
            server,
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
        &self.client.provider.id
    }

    /// The tokens of input and output together that a local server has room for at present.
    pub fn window(&self) -> Option<u64> {
        self.window
    }

    /// A sentence on how to enlarge a local server's window.
    pub fn window_advice(&self) -> Option<&'static str> {
        local::window_advice(self.client.provider.kind)
    }

    pub fn has_web_search(&self) -> bool {
        self.capabilities.web_search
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
        if request.output_schema.is_some() && may_call && self.capabilities.schema_blocks_calls {
            let free = Request { output_schema: None, ..request.clone() };
            let mut notices = |event| {
                if matches!(event, StreamEvent::Retrying { .. } | StreamEvent::Warning(_)) {
                    on_event(event);
                }
            };
            let reply = self.send_with_retries(&free, &mut notices).await?;
            if reply.has_calls() {
                return Ok(reply);
            }
            if let Some(usage) = reply.usage {
                on_event(StreamEvent::Spent(usage));
            }
            request.forbid_tools = true;
        }
        self.send_with_retries(&request, &mut on_event).await
    }

    /// The shorter input that `/responses/compact` gives, or `None` if the provider has no such route.
    pub async fn compact(
        &self,
        request: Request<'_>,
    ) -> Result<Option<(Vec<PromptItem>, Option<Usage>)>, ModelError> {
        let Encoder::Responses(encoder) = &request.input.encoder else { return Ok(None) };
        if *self.server.cannot_compact.lock() {
            return Ok(None);
        }
        let mut retries = Retries::new(&self.client, request.input.has_images);
        loop {
            let body = encoder.compaction_body(&self.envelope(&request, &[]));
            let post = body.attach(self.client.request(Method::POST, responses::COMPACT_ROUTE));
            match self.client.fetch(post, self.client.provider.stream_idle_timeout).await {
                Ok(json) => {
                    let (output, usage) = responses::read_compaction(&json, self.provider());
                    if output.is_empty() {
                        let name = &self.client.provider.name;
                        return Err(ModelError::other(format!("{name} compacted the history to nothing.")));
                    }
                    return Ok(Some((output, usage)));
                }
                Err(AttemptError::Rejected(rejection))
                    if matches!(rejection.status, Some(404 | 405 | 501))
                        && rejection.verdict(false) != Some(ErrorKind::ReasoningRejected) =>
                {
                    *self.server.cannot_compact.lock() = true;
                    return Ok(None);
                }
                Err(failure) => retries.pause(failure, &mut |_| {}).await?,
            }
        }
    }

    async fn send_with_retries(
        &self,
        request: &Request<'_>,
        on_event: &mut (dyn FnMut(StreamEvent) + Send),
    ) -> Result<Reply, ModelError> {
        if let Some(effort) = request.effort
            && self.reasons == Some(false)
        {
            self.do_without(OptionalField::Effort, effort, "It is not a reasoning model.", on_event);
        }
        let mut retries = Retries::new(&self.client, request.input.has_images);
        loop {
            let optional_fields = self.optional_fields(request);
            let failure = match self.attempt(request, &optional_fields, on_event).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            match &failure {
                AttemptError::Rejected(rejection) => {
                    if let Some((field, value)) =
                        optional_fields.iter().find(|(field, _)| rejection.objects_to(*field))
                    {
                        self.do_without(*field, value, &self.client.sanitize(&rejection.message), on_event);
                        continue;
                    }
                }
                // What next listens at this address may be another program.
                AttemptError::Unreachable(_) => *self.server.kind.lock() = None,
                AttemptError::Broken(_) | AttemptError::Final(_) => {}
            }
            retries.pause(failure, on_event).await?;
        }
    }

    async fn attempt(
        &self,
        request: &Request<'_>,
        optional_fields: &[(OptionalField, &str)],
        on_event: &mut (dyn FnMut(StreamEvent) + Send),
    ) -> Result<Reply, AttemptError> {
        if !self.identified
            && self.server.identify(&self.client).await.is_some_and(|kind| kind != self.client.provider.kind)
        {
            let name = &self.client.provider.name;
            let message = format!("{name} came up after this turn began. Send the message again.");
            return Err(AttemptError::Final(ModelError::other(message)));
        }
        let window = match self.window {
            // The server may have come up, or loaded the model, since the turn began.
            None => active_window(&self.client, &self.model).await?,
            known => known,
        };
        let envelope = self.envelope(request, optional_fields);
        if let (Some(trial), Some(window)) = (&request.input.trial, window)
            && trial.would_be_truncated(&self.client, &envelope, window).await?
        {
            return Err(AttemptError::Final(self.overflow(window)));
        }
        let (route, body) = request.input.encoder.request(&envelope);
        let mut post = self.client.request(Method::POST, route).header(ACCEPT, "text/event-stream");
        if let Some(name) = self.capabilities.session_header {
            post = post.header(name, request.cache_key);
        }
        let idle = self.client.provider.stream_idle_timeout;
        let response = self.client.send(body.attach(post), idle).await?;
        let reply = stream::read(response, &self.capabilities.dialect, idle, on_event).await?;
        self.check_window(reply, window).map_err(AttemptError::Final)
    }

    fn envelope<'a>(
        &'a self,
        request: &'a Request,
        optional: &'a [(OptionalField, &'a str)],
    ) -> Envelope<'a> {
        let hides_tools = request.forbid_tools && !self.capabilities.tool_choice;
        Envelope {
            capabilities: &self.capabilities,
            model: &self.model,
            instructions: request.instructions,
            tools: if hides_tools { &[] } else { request.tools },
            cache_key: request.cache_key,
            output_schema: request.output_schema,
            forbid_tools: request.forbid_tools,
            optional,
        }
    }

    /// The optional parts of `request` that this model is not known to refuse.
    fn optional_fields<'a>(&self, request: &Request<'a>) -> Vec<(OptionalField, &'a str)> {
        let responses = self.capabilities.dialect.wire == WireApi::Responses && self.reasons != Some(false);
        let wanted = [
            (OptionalField::Effort, request.effort),
            (OptionalField::Summary, request.summary.filter(|summary| responses && *summary != "none")),
            (OptionalField::EncryptedReasoning, responses.then_some("reasoning.encrypted_content")),
        ];
        let known = self.server.refused.lock();
        let refused = |field, value: &str| known.contains(&(self.model.clone(), field, value.into()));
        let wanted = wanted.into_iter().filter_map(|(field, value)| Some((field, value?)));
        wanted.filter(|(field, value)| !refused(*field, value)).collect()
    }

    fn do_without(
        &self,
        field: OptionalField,
        value: &str,
        why: &str,
        on_event: &mut dyn FnMut(StreamEvent),
    ) {
        let is_news = self.server.refused.lock().insert((self.model.clone(), field, value.to_owned()));
        let what = match field {
            OptionalField::Effort => "effort",
            OptionalField::Summary => "summary",
            // The user did not ask for it, and loses nothing.
            OptionalField::EncryptedReasoning => return,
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

impl Transcript {
    /// An empty input in the dialect of `endpoint`.
    pub fn new(endpoint: &Endpoint) -> Self {
        Self::in_dialect(&endpoint.capabilities.dialect)
    }

    /// Whether this can be sent to `endpoint`. If not, build a new one from the same items.
    pub fn fits(&self, endpoint: &Endpoint) -> bool {
        self.dialect == endpoint.capabilities.dialect
    }
}
