//! Sends one request until it is answered, learning from what the server refuses.

use reqwest::Method;
use reqwest::header::ACCEPT;

use super::{Endpoint, OnEvent};
use crate::attempt::AttemptError;
use crate::capabilities::{Compaction, ForbiddingTools, runs_locally};
use crate::dialect::{MAX_FEW_TOOLS, Quirk};
use crate::error::{ErrorKind, ModelError};
use crate::fields::{OptionalField, Outgoing};
use crate::rejection::Rejection;
use crate::reply::{Reply, StreamEvent};
use crate::request::Request;
use crate::retry::Retries;
use crate::transcript::MAX_IMAGE_BYTES;
use crate::wire::draft::Received;
use crate::wire::envelope::{DEFAULT_MAX_OUTPUT, Envelope};
use crate::wire::{Encoder, responses};
use crate::{served, stream};

impl Endpoint {
    /// With `compaction`, the reply's outputs are a shorter input, made in that way.
    pub(super) async fn send_with_retries(
        &self,
        request: &Request<'_>,
        compaction: Option<Compaction>,
        on_event: OnEvent<'_>,
    ) -> Result<Reply, ModelError> {
        if request.input.image_bytes > MAX_IMAGE_BYTES {
            let message = format!("A conversation may hold {} MiB of images.", MAX_IMAGE_BYTES >> 20);
            return Err(ModelError::new(ErrorKind::TooLarge, message));
        }
        let mut retries = Retries::new(&self.client, request.input.has_images());
        let mut refused = self.known.lock().refused_fields.clone();
        // What this request went without, with the server's words. Only an answer shows that they were the cause.
        let mut dropped: Vec<(OptionalField, String)> = Vec::new();
        let mut was_unconfirmed = false;
        loop {
            let envelope = self.envelope(request, &refused);
            let mut outgoing = match (&request.input.encoder, compaction) {
                (Encoder::Responses(input), Some(Compaction::Route)) => input.compaction(&envelope),
                (Encoder::Responses(input), Some(Compaction::Trigger)) => {
                    input.triggered_compaction(&envelope)
                }
                (input, _) => input.request(&envelope),
            };
            let offered = std::mem::take(&mut outgoing.offered);
            let attempt = if compaction == Some(Compaction::Route) {
                Box::pin(self.attempt_compaction(outgoing)).await
            } else {
                self.attempt(request, &envelope, outgoing, on_event).await
            };
            let failure = match attempt {
                Ok(received) if self.is_complete(&received, was_unconfirmed) => {
                    self.remember_refusals(dropped, on_event);
                    self.report_losses(request, &received, on_event);
                    return Ok(received.reply);
                }
                Ok(received) => {
                    if let Some(usage) = received.reply.usage {
                        on_event(StreamEvent::Spent(usage));
                    }
                    was_unconfirmed = true;
                    AttemptError::Broken("it did not say that it was complete".into())
                }
                Err(failure) => failure,
            };
            match &failure {
                AttemptError::Rejected(rejection) => {
                    let is_bad_request =
                        rejection.verdict(request.input.has_images()) == Some(ErrorKind::BadRequest);
                    let field = if is_bad_request { rejection.refused_field(&offered) } else { None };
                    if field.is_none() && compaction.is_some() && rejection.is_about_a_missing_route() {
                        return Err(self.client.error(ErrorKind::CannotCompact, &failure));
                    }
                    if compaction.is_none()
                        && let Some(quirk) =
                            self.quirk_taught_by(rejection, request, is_bad_request && field.is_none())
                    {
                        tracing::info!(provider = self.provider(), ?quirk, "learned a rule of the server");
                        self.known.lock().quirks.insert(quirk);
                        return Err(self.client.error(ErrorKind::DialectChanged, &failure));
                    }
                    if let Some(field) = field {
                        refused.push(field.clone());
                        dropped.push((field.clone(), self.client.sanitize(&rejection.message)));
                        continue;
                    }
                    // A summary can serve instead, which is better than uploading the history again and again.
                    if compaction.is_some() && rejection.status == Some(500) {
                        return Err(self.client.final_error(&failure));
                    }
                }
                // What next listens at this address may be another program.
                AttemptError::Unreachable(_) => self.server.forget(),
                AttemptError::Broken(_) | AttemptError::Final(_) => {}
            }
            retries.pause(failure, on_event).await?;
        }
    }

    async fn attempt(
        &self,
        request: &Request<'_>,
        envelope: &Envelope<'_>,
        outgoing: Outgoing,
        on_event: OnEvent<'_>,
    ) -> Result<Received, AttemptError> {
        // What few requests need is boxed, as every running turn holds this future.
        let provider = &self.client.provider;
        if !self.identified
            && Box::pin(self.server.identify(&self.client)).await.is_some_and(|kind| kind != provider.kind)
        {
            let message = format!("{} came up after this turn began. Send the message again.", provider.name);
            return Err(AttemptError::Final(ModelError::other(message)));
        }
        let mut window = self.local_window();
        if window.is_none() && runs_locally(provider.kind) {
            // The server may have come up, or loaded the model, since the turn began.
            window = Box::pin(served::by_local_server(&self.client, &self.model)).await?.window;
        }
        if let (Some(trial), Some(window)) = (&request.input.trial, window)
            && Box::pin(trial.would_be_truncated(&self.client, envelope, window)).await?
        {
            return Err(AttemptError::Final(self.overflow(window)));
        }
        let mut post = self.client.request(Method::POST, outgoing.route).header(ACCEPT, "text/event-stream");
        let session = self.capabilities.session_header.map(|name| (name, request.cache_key));
        for (name, value) in outgoing.headers.into_iter().chain(session) {
            post = post.header(name, value);
        }
        let idle = provider.stream_idle_timeout;
        let response = self.client.send(outgoing.body.attach(post), idle).await?;
        let mut received = stream::read(response, &self.capabilities.dialect, idle, on_event).await?;
        if let Some(window) = window {
            self.check_window(&mut received.reply, window).map_err(AttemptError::Final)?;
        }
        Ok(received)
    }

    async fn attempt_compaction(&self, outgoing: Outgoing) -> Result<Received, AttemptError> {
        let post = outgoing.body.attach(self.client.request(Method::POST, outgoing.route));
        let answer = self.client.fetch(post, self.client.provider.stream_idle_timeout).await?;
        Ok(Received { reply: responses::read_compaction(&answer, self.provider()), ..Received::default() })
    }

    fn envelope<'a>(&'a self, request: &'a Request, refused: &'a [OptionalField]) -> Envelope<'a> {
        let mut tools = request.tools;
        if request.forbid_tools && self.capabilities.forbidding_tools == ForbiddingTools::HideThem {
            tools = &[];
        } else if self.capabilities.dialect.has(Quirk::FewTools) {
            tools = &tools[..tools.len().min(MAX_FEW_TOOLS)];
        }
        let mut max_output = self.served.max_output.into_iter().chain(self.info.max_output).min();
        if max_output.is_none() && !runs_locally(self.client.provider.kind) {
            // vLLM refuses a prompt that leaves less than this of the window.
            max_output = self.window().map(|window| DEFAULT_MAX_OUTPUT.min(window / 4));
        }
        Envelope {
            capabilities: &self.capabilities,
            model: &self.model,
            instructions: request.instructions,
            tools,
            cache_key: request.cache_key,
            effort: request.effort,
            summary: request.summary,
            verbosity: request.verbosity,
            service_tier: request.service_tier,
            sampling: self.served.sampling,
            max_output,
            output_schema: request.output_schema,
            forbid_tools: request.forbid_tools,
            refused,
        }
    }

    /// `is_unexplained` says that the request was refused for no other cause that we know.
    fn quirk_taught_by(
        &self,
        rejection: &Rejection,
        request: &Request,
        is_unexplained: bool,
    ) -> Option<Quirk> {
        let dialect = &self.capabilities.dialect;
        let refuses_its_own_fields = is_unexplained
            && request.input.has_server_fields
            && !dialect.has(Quirk::NoServerFields)
            && rejection.is_about_an_items_field();
        rejection.broken_rule(dialect).or(refuses_its_own_fields.then_some(Quirk::NoServerFields))
    }

    fn remember_refusals(&self, dropped: Vec<(OptionalField, String)>, on_event: OnEvent<'_>) {
        for (field, why) in dropped {
            tracing::info!(provider = self.provider(), field = field.path, "the server refuses a field");
            let is_news = self.known.lock().refuses(&field);
            if is_news && let Some(choice) = field.choice {
                let (model, setting) = (&self.model, field.path.replace("output_config", "reasoning"));
                let setting = setting.replace(['.', '_'], " ");
                on_event(StreamEvent::Warning(format!(
                    "{model} runs without the {setting} `{choice}`. {why}"
                )));
            }
        }
    }
}
