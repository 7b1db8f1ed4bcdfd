//! From one message to its handler, and from the handler to the outbox.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use jsonrpsee::core::server::{ConnectionId, Extensions, MethodCallback, Methods};
use jsonrpsee::types::{Id, Params};
use serde_json::value::RawValue;
use threadkeep_protocol::{InitializeParams, MAX_LINE_BYTES, Request, RpcError};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::envelope::{self, Incoming};
use crate::connection::{Caller, Connection, encode};
use crate::error::Error;
use crate::memory::Reservation;

/// Each request in flight counts as its size, and at least this much: 4,096 small ones fit.
const MIN_WEIGHT: usize = 32 << 10;
const MAX_WEIGHT: usize = 2 * MAX_LINE_BYTES;

/// Runs one connection's requests side by side, up to a limit.
pub struct Dispatcher {
    connection: Arc<Connection>,
    methods: Methods,
    room: Arc<Semaphore>,
    handlers: TaskTracker,
}

impl Dispatcher {
    pub fn new(connection: Arc<Connection>, methods: Methods) -> Self {
        Self { connection, methods, room: Arc::new(Semaphore::new(MAX_WEIGHT)), handlers: TaskTracker::new() }
    }

    /// Never waits for a handler: the answer to an approval may be the next message.
    pub async fn take(&self, message: &[u8], memory: Reservation) {
        match envelope::parse(message) {
            Ok(Incoming::Request { id, method, params }) => {
                if let Err(error) = self.start(id, &method, params, memory).await {
                    self.connection.outbox.push(encode::error(Some(id), &error));
                }
            }
            Ok(Incoming::Answer { id, result }) => self.connection.answered(id, result),
            Ok(Incoming::Nothing) => {}
            Err(reply) => self.connection.outbox.push(reply),
        }
    }

    async fn start(
        &self,
        id: &RawValue,
        method: &str,
        params: &str,
        memory: Reservation,
    ) -> Result<(), Error> {
        let Some((method, MethodCallback::Async(handler))) = self.methods.method_with_name(method) else {
            let name = &method[..method.floor_char_boundary(100)];
            return Err(Error::new(RpcError::METHOD_NOT_FOUND, format!("Threadkeep has no method {name:?}")));
        };
        if method != InitializeParams::METHOD && self.connection.client().is_none() {
            return Err(Error::refused("Not initialized: send initialize first"));
        }
        let weight = params.len().clamp(MIN_WEIGHT, MAX_WEIGHT) as u32;
        let overloaded = |_| Error::overloaded("wait for earlier responses, then retry");
        let permit = self.room.clone().try_acquire_many_owned(weight).map_err(overloaded)?;
        tracing::debug!(connection = self.connection.id, method, "request");

        let caller = Caller::new(self.connection.clone(), id);
        let mut extensions = Extensions::new();
        extensions.insert(caller.clone());
        let handled = handler(
            Id::Null,
            Params::new(Some(params)).into_owned(),
            ConnectionId(0),
            usize::MAX,
            extensions,
        );
        let mut served = Box::pin(async move {
            let json = match AssertUnwindSafe(handled).catch_unwind().await {
                Ok(response) => envelope::response(&caller.id, response.as_json()),
                Err(_) => encode::error(Some(&caller.id), &Error::panicked()),
            };
            caller.respond(json);
            drop((permit, memory));
        });
        // A handler's first poll takes its place in its thread's queue, so requests keep their order.
        if futures_util::poll!(tokio::task::unconstrained(&mut served)).is_pending() {
            self.handlers.spawn(served);
        }
        Ok(())
    }

    pub async fn finish(self) {
        self.handlers.close();
        self.handlers.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use jsonrpsee::core::server::RpcModule;
    use threadkeep_protocol::{Hello, Home};

    use super::*;
    use crate::settings::ClientContext;

    #[tokio::test]
    async fn a_panic_ends_one_request_and_frees_its_place() {
        let mut module = RpcModule::new(());
        let handler = |params: Params<'static>, _, extensions: Extensions| async move {
            extensions.get::<Caller>().unwrap().respond_here();
            params.one::<u8>().unwrap()
        };
        module.register_async_method("initialize", handler).unwrap();
        let context = ClientContext::new(Hello::current(Vec::new(), None), &Home::at("/"));
        let connection = Connection::new(Arc::new(context), 1_000);
        let dispatcher = Dispatcher::new(connection.clone(), module.into());
        dispatcher
            .take(br#"{"id":1,"method":"initialize","params":["no number"]}"#, Reservation::default())
            .await;
        dispatcher.take(br#"{"id":2,"method":"initialize","params":[7]}"#, Reservation::default()).await;
        let batch = connection.outbox.next_batch().await.unwrap();
        assert!(batch[0].starts_with(br#"{"id":1,"error":{"code":-32603"#));
        assert_eq!(batch[1], r#"{"id":2,"result":7}"#);
    }
}
