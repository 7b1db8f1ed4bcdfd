//! A request that is being served, and the place of its response among the client's messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Connection, encode};
use crate::error::Result;
use crate::pools::Pool;
use crate::{memory, next_number};

/// Who made a request, and the way to respond to it.
#[derive(Clone)]
pub struct Caller {
    pub connection: Arc<Connection>,
    pub id: Arc<RawValue>,
    ticket: u64,
    has_place: Arc<AtomicBool>,
}

impl Caller {
    pub fn new(connection: Arc<Connection>, id: &RawValue) -> Self {
        Self { connection, id: id.to_owned().into(), ticket: next_number(), has_place: Arc::default() }
    }

    /// Fixes the response's place in the outbox: before every event from now on.
    pub fn respond_here(&self) {
        if !self.has_place.swap(true, Ordering::Relaxed) {
            self.connection.outbox.reserve(self.ticket);
        }
    }

    /// Only the first response is sent.
    pub fn respond(&self, json: Bytes) {
        self.respond_here();
        self.connection.outbox.fill(self.ticket, json);
    }

    /// Makes and serializes a result that may be large: on one of `pool`'s threads, once there is memory for it.
    pub async fn respond_with_large<T: Serialize>(
        &self,
        pool: &'static Pool,
        make: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<()> {
        let slot = pool.slot().await;
        memory::room().await?;
        let caller = self.clone();
        slot.run(move || {
            caller.respond(encode::result(&caller.id, &make()?)?);
            Ok(())
        })
        .await
    }
}
