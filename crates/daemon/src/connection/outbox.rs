//! A connection's one outbound queue. Senders never wait for it, so no client can slow a thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use threadkeep_protocol::{RpcError, ServerNotification};
use tokio::sync::Notify;

use super::encode;
use crate::error::Error;
use crate::memory::{Reservation, SMALL_BYTES};

/// The most that a delta waits for others to join it. A screen's frame takes twice as long.
const MERGE_WINDOW: Duration = Duration::from_millis(8);
const BATCH_BYTES: usize = 256 << 10;
const MERGED_BYTES: usize = 1 << 20;
/// How many streams may interleave and still merge.
const MERGE_DEPTH: usize = 16;
const DELTA_END: &[u8] = b"\"}}";

/// A notification, serialized once for all who get it.
pub struct SerializedNotification {
    pub method: &'static str,
    pub json: Bytes,
}

impl SerializedNotification {
    pub fn new(notification: &ServerNotification) -> Self {
        Self { method: notification.method(), json: encode::to_json(notification) }
    }
}

/// What all deltas of one stream share: their JSON, up to the text.
pub struct DeltaHead(SerializedNotification);

impl DeltaHead {
    /// From a notification whose last field is an empty `delta`.
    pub fn new(empty: impl Into<ServerNotification>) -> Arc<Self> {
        let mut encoded = SerializedNotification::new(&empty.into());
        debug_assert!(encoded.json.ends_with(br#""delta":""}}"#));
        encoded.json.truncate(encoded.json.len().saturating_sub(DELTA_END.len()));
        Arc::new(Self(encoded))
    }

    pub fn method(&self) -> &'static str {
        self.0.method
    }
}

enum Frame {
    Message(Bytes),
    /// The text is already escaped, so merging is appending.
    Delta(Arc<DeltaHead>, Vec<u8>),
    /// The place of a response that is still being written. Nothing overtakes it.
    Reserved(u64),
}

impl Frame {
    /// With its head, so that deltas too scattered to merge still count for what they take.
    fn size(&self) -> usize {
        match self {
            Self::Message(json) => json.len(),
            Self::Delta(head, text) => head.0.json.len() + text.len() + DELTA_END.len(),
            Self::Reserved(_) => 0,
        }
    }
}

#[derive(Default)]
struct Queue {
    frames: VecDeque<Frame>,
    bytes: usize,
    /// The size of the last batch, which is in memory until the writer comes for the next.
    being_written: usize,
    /// The size of the largest response that is waiting.
    largest_response: usize,
    closed: bool,
    /// The last batch ended in a delta, so the next ones may wait for company.
    streaming: bool,
}

/// The messages that wait for one client, in order.
pub struct Outbox {
    queue: Mutex<Queue>,
    cap: usize,
    any: Notify,
    urgent: Notify,
    /// The writer has come for more.
    taken: Notify,
    memory: Reservation,
    closed: tokio_util::sync::CancellationToken,
}

impl Outbox {
    pub fn new(cap: usize) -> Self {
        Self {
            queue: Mutex::default(),
            cap,
            any: Notify::new(),
            urgent: Notify::new(),
            taken: Notify::new(),
            memory: Reservation::default(),
            closed: Default::default(),
        }
    }

    pub fn push(&self, json: Bytes) {
        self.change(true, |queue| queue.push(Frame::Message(json)));
    }

    pub fn push_delta(&self, head: &Arc<DeltaHead>, escaped: &[u8]) {
        self.change(false, |queue| {
            let latest = queue.frames.iter_mut().rev().take(MERGE_DEPTH).map_while(|frame| match frame {
                Frame::Delta(head, text) => Some((head, text)),
                _ => None,
            });
            match latest.into_iter().find(|(other, _)| Arc::ptr_eq(other, head)) {
                Some((_, text)) if text.len() < MERGED_BYTES => {
                    text.extend_from_slice(escaped);
                    queue.bytes += escaped.len();
                }
                _ => queue.push(Frame::Delta(head.clone(), escaped.to_vec())),
            }
        });
    }

    pub fn reserve(&self, ticket: u64) {
        self.change(false, |queue| queue.push(Frame::Reserved(ticket)));
    }

    pub fn fill(&self, ticket: u64, json: Bytes) {
        self.change(true, |queue| {
            if let Some(place) = queue
                .frames
                .iter_mut()
                .rfind(|frame| matches!(frame, Frame::Reserved(other) if *other == ticket))
            {
                *place = Frame::Message(json);
                let size = place.size();
                queue.bytes += size;
                queue.largest_response = queue.largest_response.max(size);
            }
        });
    }

    /// The cap leaves out the new message and one response, so that a long thread can always be resumed.
    fn change(&self, urgent: bool, change: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue.lock();
        if queue.closed {
            return;
        }
        if queue.bytes - queue.largest_response > self.cap {
            tracing::warn!(unread = queue.bytes, "dropping a client that does not read");
            let reason = format!(
                "this client left over {} bytes unread (daemon.client_backlog_bytes), so it was dropped; connect again and resume the thread",
                self.cap
            );
            let farewell = encode::error(None, &Error::new(RpcError::INTERNAL_ERROR, reason));
            *queue = Queue {
                bytes: farewell.len(),
                frames: [Frame::Message(farewell)].into(),
                being_written: queue.being_written,
                ..Queue::default()
            };
            self.memory.set(queue.bytes + queue.being_written);
            drop(queue);
            return self.close();
        }
        change(&mut queue);
        self.memory.set(queue.bytes + queue.being_written);
        drop(queue);
        self.any.notify_one();
        if urgent {
            self.urgent.notify_waiters();
        }
    }

    /// What is queued is still sent.
    pub fn close(&self) {
        let mut queue = self.queue.lock();
        queue.closed = true;
        queue.frames.retain(|frame| !matches!(frame, Frame::Reserved(_)));
        self.closed.cancel();
        self.any.notify_one();
    }

    /// Nothing more will be written.
    pub fn discard(&self) {
        *self.queue.lock() = Queue::default();
        self.memory.set(0);
        self.close();
    }

    /// Returns when the client has left much unread for long, and others need the memory.
    pub async fn hoarded(&self) {
        self.memory.hoarded().await;
    }

    /// Waits until little is unread. It is false if the outbox closes first.
    pub async fn drained(&self) -> bool {
        let drained = async {
            loop {
                let taken = self.taken.notified();
                if self.memory.bytes() <= SMALL_BYTES {
                    return;
                }
                taken.await;
            }
        };
        self.closed.run_until_cancelled(drained).await.is_some()
    }

    fn take(&self) -> Option<Vec<Bytes>> {
        let mut queue = self.queue.lock();
        let batch = queue.take();
        self.memory.set(queue.bytes + queue.being_written);
        self.taken.notify_waiters();
        batch
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// The next messages to write, or `None` once the outbox is closed and empty.
    pub async fn next_batch(&self) -> Option<Vec<Bytes>> {
        let urgent = self.urgent.notified();
        if self.queue.lock().may_wait() {
            let _ = tokio::time::timeout(MERGE_WINDOW, urgent).await;
        }
        loop {
            match self.take() {
                Some(batch) if batch.is_empty() => {}
                batch => return batch,
            }
            self.any.notified().await;
        }
    }
}

impl Queue {
    fn push(&mut self, frame: Frame) {
        self.bytes += frame.size();
        self.frames.push_back(frame);
    }

    fn may_wait(&self) -> bool {
        self.streaming
            && self.bytes < BATCH_BYTES
            && self.frames.iter().all(|frame| matches!(frame, Frame::Delta(..)))
    }

    fn take(&mut self) -> Option<Vec<Bytes>> {
        let mut batch = Vec::new();
        self.being_written = 0;
        while self.being_written < BATCH_BYTES {
            let size = self.frames.front().map_or(0, Frame::size);
            let (json, is_delta) =
                match self.frames.pop_front_if(|frame| !matches!(frame, Frame::Reserved(_))) {
                    Some(Frame::Message(json)) => (json, false),
                    Some(Frame::Delta(head, text)) => {
                        ([&head.0.json[..], &text, DELTA_END].concat().into(), true)
                    }
                    _ => break,
                };
            self.bytes -= size;
            self.being_written += size;
            self.streaming = is_delta;
            if size == self.largest_response {
                self.largest_response = 0;
            }
            batch.push(json);
        }
        if batch.is_empty() && self.closed { None } else { Some(batch) }
    }
}

#[cfg(test)]
mod tests {
    use threadkeep_protocol::AgentMessageDeltaNotification;

    use super::*;

    fn head(item: &str) -> Arc<DeltaHead> {
        DeltaHead::new(AgentMessageDeltaNotification { item_id: item.into(), ..Default::default() })
    }

    fn drain(outbox: &Outbox) -> Vec<String> {
        let shown = |json: Bytes| {
            let message: serde_json::Value = serde_json::from_slice(&json).unwrap();
            message["params"]["delta"].as_str().map_or(message.to_string(), str::to_owned)
        };
        outbox.queue.lock().take().unwrap().into_iter().map(shown).collect()
    }

    #[test]
    fn interleaved_deltas_merge_but_never_across_a_message() {
        let (outbox, a, b) = (Outbox::new(1_000), head("a"), head("b"));
        [(&a, "1"), (&b, "x"), (&a, "\\n"), (&b, "y")]
            .iter()
            .for_each(|(head, text)| outbox.push_delta(head, text.as_bytes()));
        outbox.push("0".into());
        outbox.push_delta(&a, b"3");
        assert_eq!(drain(&outbox), ["1\n", "xy", "0", "3"]);
    }

    #[test]
    fn deltas_that_cannot_merge_count_in_full() {
        let outbox = Outbox::new(10_000);
        (0..1_000).for_each(|item| outbox.push_delta(&head(&item.to_string()), b"x"));
        assert!(outbox.closed.is_cancelled());
    }

    #[test]
    fn an_event_behind_one_large_response_drops_nobody() {
        let outbox = Outbox::new(10);
        outbox.reserve(7);
        outbox.fill(7, "1".repeat(15).into());
        outbox.push("2".into());
        assert_eq!(drain(&outbox), ["111111111111111", "2"]);
    }

    #[test]
    fn nothing_overtakes_a_reserved_response() {
        let outbox = Outbox::new(1_000);
        outbox.push("1".into());
        outbox.reserve(7);
        outbox.push("3".into());
        assert_eq!(drain(&outbox), ["1"]);
        outbox.fill(7, "2".into());
        assert_eq!(drain(&outbox), ["2", "3"]);
    }
}
