//! What a successful reply may still hide: that it was cut, or that the model or the cache lost something.

use threadkeep_agent::conversation::Usage;

use super::{Endpoint, OnEvent};
use crate::dialect::{MAX_FEW_TOOLS, Quirk};
use crate::error::{ErrorKind, ModelError};
use crate::reply::{Reply, StreamEvent};
use crate::request::Request;
use crate::wire::draft::Received;

/// No Claude model needs a longer prompt than this before it caches.
const CACHEABLE_TOKENS: u64 = 4096;
/// A gateway may report reads and not writes, and one miss may be an expired cache.
const MAX_UNCACHED_REPLIES: u32 = 3;

impl Endpoint {
    /// Whether a reply is to be believed. A gateway ends a stream in good order even when its own source has
    /// died, so a reply has to say that it is complete. A server that has never said so, not even when it was
    /// asked a second time, is taken not to know how.
    pub(super) fn is_complete(&self, received: &Received, is_second_try: bool) -> bool {
        let confirms_replies = &mut self.known.lock().confirms_replies;
        if !received.is_unconfirmed {
            *confirms_replies = Some(true);
            return true;
        }
        if confirms_replies.is_none() && is_second_try {
            *confirms_replies = Some(false);
        }
        *confirms_replies == Some(false)
    }

    /// Local servers call a reply complete even when they stopped it, so the token counts have to tell.
    pub(super) fn check_window(&self, reply: &mut Reply, window: u64) -> Result<(), ModelError> {
        let Some(usage) = reply.usage else { return Ok(()) };
        if usage.input.saturating_add(usage.output) >= window {
            if usage.input >= window || reply.has_calls() || !reply.has_text() {
                return Err(self.overflow(window));
            }
            let advice = self.window_advice().unwrap_or_default();
            reply.cut_short = Some(format!("it filled the window of {window} tokens. {advice}"));
        }
        Ok(())
    }

    pub(super) fn overflow(&self, window: u64) -> ModelError {
        let advice = self.window_advice().unwrap_or_default();
        let message =
            format!("The conversation does not fit {}'s window of {window} tokens. {advice}", self.model);
        ModelError::new(ErrorKind::Overflow { window: Some(window) }, message)
    }

    /// Warns a thread, once for each cause, of what its request lost on the way to the model.
    pub(super) fn report_losses(&self, request: &Request, received: &Received, on_event: OnEvent<'_>) {
        let (name, model) = (&self.client.provider.name, &self.model);
        let mut warnings = Vec::new();
        if let Some(cause) = &received.withheld_reasoning {
            let cause = self.client.sanitize(cause);
            warnings.push(format!("{name} withheld earlier reasoning from {model}: {cause}"));
        }
        if self.capabilities.dialect.has(Quirk::FewTools) && request.tools.len() > MAX_FEW_TOOLS {
            warnings.push(format!(
                "{name} takes at most {MAX_FEW_TOOLS} tools, so the last {} are not offered. Turn some MCP tools off.",
                request.tools.len() - MAX_FEW_TOOLS
            ));
        }
        if received.reply.usage.is_some_and(|usage| self.has_given_up_caching(usage)) {
            warnings.push(format!(
                "{name} reports no use of the prompt cache for {model}, so each step may be billed in full. \
                 A gateway has to pass cache_control on."
            ));
        }
        for warning in warnings {
            let is_news = self.known.lock().is_news(request.cache_key, &warning);
            if is_news {
                on_event(StreamEvent::Warning(warning));
            }
        }
    }

    fn has_given_up_caching(&self, usage: Usage) -> bool {
        if !self.capabilities.cache_marks || usage.input < CACHEABLE_TOKENS {
            return false;
        }
        let in_a_row = &mut self.known.lock().uncached_replies;
        *in_a_row = if usage.cached == 0 && usage.cache_write == 0 { in_a_row.saturating_add(1) } else { 0 };
        *in_a_row >= MAX_UNCACHED_REPLIES
    }
}
