//! Limits what a server can make us hold by talking without listening.
//!
//! `rmcp` limits the size of a message, but starts a task for each one that arrives and queues every answer.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, ClientResult, CustomResult, ErrorCode, ErrorData, GetExtensions, JsonRpcMessage,
    JsonRpcRequest, RequestId, ServerJsonRpcMessage, ServerRequest,
};
use rmcp::service::InboundStreamOrigin;
use rmcp::transport::Transport;
use tokio::task::JoinSet;

use crate::connection::Shared;
use crate::elicitation;

const MAX_OPEN_QUESTIONS: usize = 16;
const MAX_UNSENT_ANSWERS: usize = 256;
/// An answer repeats the id of its request and nothing else of it.
const MAX_ID_BYTES: usize = 4096;

/// A transport that answers a server's requests itself, and hangs up on one that does not take the answers.
pub(super) struct Bounded<T> {
    inner: T,
    unsent_answers: JoinSet<()>,
    /// The server's questions to the user. Each ends with its answer.
    questions: JoinSet<ClientJsonRpcMessage>,
    shared: Arc<Shared>,
}

impl<T: Transport<RoleClient>> Bounded<T> {
    pub fn new(inner: T, shared: Arc<Shared>) -> Self {
        Self { inner, unsent_answers: JoinSet::new(), questions: JoinSet::new(), shared }
    }

    fn has_room_to_answer(&mut self, id: &RequestId) -> bool {
        while self.unsent_answers.try_join_next().is_some() {}
        let is_oversized = matches!(id, RequestId::String(id) if id.len() > MAX_ID_BYTES);
        !is_oversized && self.unsent_answers.len() < MAX_UNSENT_ANSWERS
    }

    fn take_request(&mut self, JsonRpcRequest { id, request, .. }: JsonRpcRequest<ServerRequest>) {
        match request.method() {
            "ping" => self.answer(ClientJsonRpcMessage::response(ClientResult::empty(()), id)),
            elicitation::METHOD if self.questions.len() < MAX_OPEN_QUESTIONS => {
                let origin = match request.extensions().get::<InboundStreamOrigin>() {
                    Some(InboundStreamOrigin::OutboundRequest(origin)) => Some(origin.clone()),
                    _ => None,
                };
                let params = serde_json::to_value(request).unwrap_or_default()["params"].take();
                let shared = self.shared.clone();
                self.questions.spawn(async move {
                    let result = CustomResult(shared.callers.ask(params, origin).await);
                    ClientJsonRpcMessage::response(ClientResult::CustomResult(result), id)
                });
            }
            elicitation::METHOD => {
                let error = ErrorData::internal_error("too many questions are waiting for the user", None);
                self.answer(ClientJsonRpcMessage::error(error, Some(id)));
            }
            _ => {
                let error =
                    ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "this client has no such method", None);
                self.answer(ClientJsonRpcMessage::error(error, Some(id)));
            }
        }
    }

    fn answer(&mut self, answer: ClientJsonRpcMessage) {
        let sent = self.inner.send(answer);
        self.unsent_answers.spawn(async move {
            // A transport that has failed is noticed where it is read.
            let _ = sent.await;
        });
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Bounded<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            // The task that handles the last message gets to run before another is read.
            tokio::task::yield_now().await;
            let message = tokio::select! {
                message = self.inner.receive() => message?,
                Some(answered) = self.questions.join_next() => {
                    self.answer(answered.ok()?);
                    continue;
                }
            };
            match message {
                JsonRpcMessage::Request(request) if self.has_room_to_answer(&request.id) => {
                    self.take_request(request)
                }
                JsonRpcMessage::Request(_) => {
                    self.shared.is_flooded.store(true, Relaxed);
                    self.unsent_answers.abort_all();
                    return None;
                }
                message => return Some(message),
            }
        }
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.unsent_answers.abort_all();
        self.inner.close().await
    }
}
