//! The task that owns a client's socket: it writes queued lines, and sorts what it reads into responses
//! and events.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use threadkeep_protocol::{RequestId, RpcError, ServerNotification, ServerRequest};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::ReadHalf;
use tokio::sync::{Notify, mpsc, oneshot};

use crate::{Error, Event, Result};

/// With this much in unread events, reading pauses unless a call is waiting.
const PAUSE_BYTES: usize = 1 << 20;
/// With this much, the connection fails. It is above what the daemon will hold for a stalled client.
const MAX_UNREAD_BYTES: usize = 512 << 20;
/// Above the limit on what clients send, because one response can hold a whole thread.
const MAX_INCOMING_LINE_BYTES: u64 = 1 << 30;

type Response = Result<Box<RawValue>, RpcError>;

/// An event that waits to be read, and the bytes that it counts against the limit.
pub(crate) struct Queued {
    pub event: Event,
    pub bytes: usize,
}

/// What a connection's task shares with the clones of its client.
#[derive(Default)]
pub(crate) struct Shared {
    state: Mutex<State>,
    may_read: Notify,
}

#[derive(Default)]
struct State {
    last_id: i64,
    calls: HashMap<RequestId, oneshot::Sender<Response>>,
    unread_bytes: usize,
    closed: Option<Error>,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn next_id(&self) -> i64 {
        let mut state = self.state();
        state.last_id += 1;
        state.last_id
    }

    pub fn expect_response(&self, id: i64) -> Result<oneshot::Receiver<Response>> {
        let mut state = self.state();
        if let Some(error) = &state.closed {
            return Err(error.clone());
        }
        let (sender, receiver) = oneshot::channel();
        state.calls.insert(RequestId::Integer(id), sender);
        self.may_read.notify_one();
        Ok(receiver)
    }

    pub fn release(&self, bytes: usize) {
        self.state().unread_bytes -= bytes;
        self.may_read.notify_one();
    }

    pub fn why_closed(&self) -> Error {
        self.state().closed.clone().unwrap_or(Error::Disconnected { reason: None })
    }

    fn is_paused(&self) -> bool {
        let state = self.state();
        state.unread_bytes >= PAUSE_BYTES && state.calls.is_empty()
    }
}

pub(crate) async fn run(
    mut stream: UnixStream,
    shared: Arc<Shared>,
    mut unsent: mpsc::Receiver<Vec<u8>>,
    replies: mpsc::WeakSender<Vec<u8>>,
    events: mpsc::UnboundedSender<Queued>,
) {
    let (from_daemon, mut to_daemon) = stream.split();
    let mut reader = Reader { shared: &shared, replies, events, last_complaint: None };
    let write = async {
        while let Some(line) = unsent.recv().await {
            // The reader reports a broken connection, once it has delivered what came before the break.
            let _ = to_daemon.write_all(&line).await;
        }
    };
    tokio::select! {
        () = write => {}
        error = reader.read_until_closed(from_daemon) => {
            let mut state = shared.state();
            state.closed = Some(error);
            state.calls.clear();
        }
    }
}

struct Reader<'a> {
    shared: &'a Shared,
    replies: mpsc::WeakSender<Vec<u8>>,
    events: mpsc::UnboundedSender<Queued>,
    /// An error that answered no request, which is how the daemon says why it is hanging up.
    last_complaint: Option<String>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<RequestId>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    result: Option<Box<RawValue>>,
    error: Option<RpcError>,
}

impl Reader<'_> {
    async fn read_until_closed(&mut self, from_daemon: ReadHalf<'_>) -> Error {
        let mut from_daemon = BufReader::with_capacity(64 << 10, from_daemon);
        loop {
            while self.shared.is_paused() && !self.events.is_closed() {
                tokio::select! {
                    () = self.shared.may_read.notified() => {}
                    () = self.events.closed() => {}
                }
            }
            let mut line = Vec::new();
            let read = (&mut from_daemon).take(MAX_INCOMING_LINE_BYTES).read_until(b'\n', &mut line).await;
            if read.is_err() || !line.ends_with(b"\n") {
                let too_long = line.len() as u64 == MAX_INCOMING_LINE_BYTES;
                let too_long = too_long.then(|| "it sent a message of over 1 GiB".to_owned());
                return Error::Disconnected { reason: too_long.or(self.last_complaint.take()) };
            }
            if let Err(error) = self.receive(&line) {
                return error;
            }
        }
    }

    fn receive(&mut self, line: &[u8]) -> Result<()> {
        let line = str::from_utf8(line).map_err(|error| unintelligible("a message", error))?;
        let Envelope { id, method, params, result, error } =
            serde_json::from_str(line).map_err(|error| unintelligible("a message", error))?;
        let params = params.map_or("{}", RawValue::get);
        match (id, method) {
            (Some(id), None) => {
                if let Some(call) = self.shared.state().calls.remove(&id) {
                    let _ = call.send(error.map_or_else(|| Ok(result.unwrap_or_default()), Err));
                }
            }
            (None, None) => self.last_complaint = error.map(|error| error.message),
            (None, Some(method)) => {
                // A newer daemon may have more to say than this client knows.
                if let Some(event) = ServerNotification::parse(&method, params) {
                    let event = event.map_err(|error| unintelligible(&method, error))?;
                    self.queue(Event::Notification(event), line.len())?;
                }
            }
            (Some(id), Some(method)) => match ServerRequest::parse(&method, params) {
                Some(request) if !self.events.is_closed() => {
                    let request = request.map_err(|error| unintelligible(&method, error))?;
                    self.queue(Event::Request { id, request }, line.len())?;
                }
                _ => self.withdraw(id, &method),
            },
        }
        Ok(())
    }

    fn queue(&self, event: Event, bytes: usize) -> Result<()> {
        let mut state = self.shared.state();
        if self.events.send(Queued { event, bytes }).is_ok() {
            state.unread_bytes += bytes;
            if state.unread_bytes > MAX_UNREAD_BYTES {
                let reason = format!("over {} MiB of its events went unread", MAX_UNREAD_BYTES >> 20);
                return Err(Error::Disconnected { reason: Some(reason) });
            }
        }
        Ok(())
    }

    /// Answers a request that nobody here will see, so that the daemon does not wait for this client.
    fn withdraw(&self, id: RequestId, method: &str) {
        let error =
            RpcError::new(RpcError::METHOD_NOT_FOUND, format!("this client does not answer {method}"));
        let line = format!("{}\n", json!({ "id": id, "error": error })).into_bytes();
        if let Some(replies) = self.replies.upgrade() {
            tokio::spawn(async move { replies.send(line).await });
        }
    }
}

pub(crate) fn unintelligible(what: &str, error: impl std::error::Error) -> Error {
    Error::Message(format!(
        "cannot understand {what} from the daemon ({error}); if it is another version, run `threadkeep daemon stop`"
    ))
}
