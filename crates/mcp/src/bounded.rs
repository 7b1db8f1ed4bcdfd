//! Limits what a server can make us hold by talking without listening.
//!
//! `rmcp` limits the size of a message, but starts a task for each one that arrives and queues every answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, ClientResult, ErrorCode, ErrorData, JsonRpcMessage, JsonRpcRequest, RequestId,
    ServerJsonRpcMessage, ServerRequest,
};
use rmcp::transport::Transport;
use tokio::task::JoinSet;

const MAX_UNSENT_ANSWERS: usize = 256;
/// An answer repeats the id of its request and nothing else of it.
const MAX_ID_BYTES: usize = 4096;

/// A transport that answers a server's requests itself, and hangs up on one that does not take the answers.
pub(super) struct Bounded<T> {
    inner: T,
    unsent_answers: JoinSet<()>,
    /// Set on hanging up, so that the user can be told why.
    is_flooded: Arc<AtomicBool>,
}

impl<T: Transport<RoleClient>> Bounded<T> {
    pub fn new(inner: T, is_flooded: Arc<AtomicBool>) -> Self {
        Self { inner, unsent_answers: JoinSet::new(), is_flooded }
    }

    fn has_room_to_answer(&mut self, id: &RequestId) -> bool {
        while self.unsent_answers.try_join_next().is_some() {}
        let is_oversized = matches!(id, RequestId::String(id) if id.len() > MAX_ID_BYTES);
        !is_oversized && self.unsent_answers.len() < MAX_UNSENT_ANSWERS
    }

    /// We declare no capabilities, so a ping is the only request that a server may make.
    fn answer(&mut self, JsonRpcRequest { id, request, .. }: JsonRpcRequest<ServerRequest>) {
        let answer = if matches!(request, ServerRequest::PingRequest(_)) {
            ClientJsonRpcMessage::response(ClientResult::empty(()), id)
        } else {
            let error = ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "this client only answers pings", None);
            ClientJsonRpcMessage::error(error, Some(id))
        };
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
            match self.inner.receive().await? {
                JsonRpcMessage::Request(request) if self.has_room_to_answer(&request.id) => {
                    self.answer(request)
                }
                JsonRpcMessage::Request(_) => {
                    self.is_flooded.store(true, Relaxed);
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
