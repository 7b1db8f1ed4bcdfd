//! When to send a request again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::attempt::AttemptError;
use crate::client::ProviderClient;
use crate::error::{ErrorKind, ModelError};
use crate::reply::StreamEvent;

/// A server that asks for a longer wait than this is reported, and the thread does the waiting.
const MAX_WAIT: Duration = Duration::from_secs(15 * 60);

/// The retries of one request.
pub(crate) struct Retries<'a> {
    client: &'a ProviderClient,
    sent_images: bool,
    backoff: ExponentialBackoff,
    before_reply: u32,
    within_reply: u32,
}

impl<'a> Retries<'a> {
    pub fn new(client: &'a ProviderClient, sent_images: bool) -> Self {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(Duration::from_secs(8))
            .with_jitter()
            .without_max_times();
        Self { client, sent_images, backoff: backoff.build(), before_reply: 0, within_reply: 0 }
    }

    /// Waits until the request may be sent again, or gives the error that ends it.
    pub async fn pause(
        &mut self,
        failure: AttemptError,
        on_event: &mut (dyn FnMut(StreamEvent) + Send),
    ) -> Result<(), ModelError> {
        let (lasting, stated_wait) = match &failure {
            AttemptError::Rejected(rejection) => (rejection.verdict(self.sent_images), rejection.wait),
            AttemptError::Unreachable(_) | AttemptError::Broken(_) => (None, None),
            AttemptError::Final(error) => return Err(error.clone()),
        };
        if let Some(kind) = lasting {
            return Err(self.client.error(kind, &failure));
        }
        let mut error = self.client.error(ErrorKind::RetriesExhausted, &failure);
        if let Some(wait) = stated_wait.filter(|wait| *wait > MAX_WAIT) {
            error.message += &format!(" It asks for a wait of {} minutes.", wait.as_secs() / 60);
            error.resets_in = Some(wait);
            return Err(error);
        }
        let (used, max) = if error.status.is_some() || matches!(failure, AttemptError::Unreachable(_)) {
            (&mut self.before_reply, self.client.provider.request_max_retries)
        } else {
            (&mut self.within_reply, self.client.provider.stream_max_retries)
        };
        if *used >= max {
            if max > 0 {
                error.message += &format!(" Gave up after {} attempts.", u64::from(max) + 1);
            }
            return Err(error);
        }
        *used += 1;
        let backoff = self.backoff.next().unwrap_or_default();
        let wait = stated_wait.unwrap_or(backoff);
        tracing::info!(
            provider = self.client.provider.id,
            status = error.status,
            ?wait,
            "retrying a request"
        );
        on_event(StreamEvent::Retrying { attempt: *used, max, wait, reason: error.message });
        tokio::time::sleep(wait).await;
        Ok(())
    }
}
