//! One client: what it is sent, and what it has been asked.

mod caller;
pub mod encode;
mod outbox;
mod subscribers;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use threadkeep_protocol::{
    RequestId, ServerNotification, ServerRequest, ServerRequestResolvedNotification, SessionSource,
};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

pub use self::caller::Caller;
pub use self::outbox::{DeltaHead, Outbox, SerializedNotification};
pub use self::subscribers::{Subscribers, TextField};
use crate::error::{Error, Result};
use crate::next_number;
use crate::settings::ClientContext;

/// A client's answer to a request, or `None` for an error.
pub type Answer = Option<Box<RawValue>>;

/// What `initialize` said.
pub struct ClientInfo {
    pub name: String,
    /// The notifications that it does not want.
    pub unwanted: HashSet<String>,
    /// It is known to say yes to every approval that reaches it.
    pub accepts_everything: bool,
}

/// A client, from its greeting until it leaves. The server reads and writes its socket.
pub struct Connection {
    pub id: u64,
    pub context: Arc<ClientContext>,
    pub outbox: Outbox,
    /// Cancelled when the outbox has been written, or given up.
    pub flushed: CancellationToken,
    /// What its lists of skills were made from, and when each had last changed. `None` while nothing watches them.
    pub watched_skills: Mutex<Option<HashMap<PathBuf, Option<SystemTime>>>>,
    client: OnceLock<ClientInfo>,
    /// `None` once the client can answer nothing more.
    awaited: Mutex<Option<HashMap<u64, oneshot::Sender<Answer>>>>,
    gone: CancellationToken,
    large_response: tokio::sync::Mutex<()>,
    /// The file searches that are running, by the names that the client gave them.
    searches: Mutex<HashMap<String, CancellationToken>>,
}

impl Connection {
    pub fn new(context: Arc<ClientContext>, backlog_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            id: next_number(),
            context,
            outbox: Outbox::new(backlog_bytes),
            flushed: CancellationToken::new(),
            watched_skills: Mutex::default(),
            client: OnceLock::new(),
            awaited: Mutex::new(Some(HashMap::new())),
            gone: CancellationToken::new(),
            large_response: Default::default(),
            searches: Mutex::default(),
        })
    }

    pub fn client(&self) -> Option<&ClientInfo> {
        self.client.get()
    }

    pub fn initialize(&self, client: ClientInfo) -> Result<()> {
        self.client.set(client).map_err(|_| Error::refused("Already initialized"))
    }

    pub fn name(&self) -> Option<&str> {
        self.client().map(|client| client.name.as_str())
    }

    /// The kind of client, going by its name.
    pub fn source(&self) -> SessionSource {
        match self.client().map(|client| client.name.to_lowercase()).unwrap_or_default() {
            name if name.ends_with("exec") => SessionSource::Exec,
            name if name.contains("vscode") => SessionSource::Vscode,
            name if name.ends_with("tui") || name.ends_with("cli") || name.ends_with("terminal") => {
                SessionSource::Cli
            }
            _ => SessionSource::AppServer,
        }
    }

    pub fn accepts_everything(&self) -> bool {
        self.client().is_some_and(|client| client.accepts_everything)
    }

    fn wants(&self, method: &str) -> bool {
        self.client().is_some_and(|client| !client.unwanted.contains(method))
    }

    pub fn send(&self, notification: &SerializedNotification) {
        if self.wants(notification.method) {
            self.outbox.push(notification.json.clone());
        }
    }

    fn send_delta(&self, head: &Arc<DeltaHead>, escaped: &[u8]) {
        if self.wants(head.method()) {
            self.outbox.push_delta(head, escaped);
        }
    }

    pub fn notify(&self, notification: impl Into<ServerNotification>) {
        self.send(&SerializedNotification::new(&notification.into()));
    }

    /// The receiver fails if the client leaves, or the request is withdrawn, before it answers.
    pub fn ask(&self, request: &ServerRequest) -> (u64, oneshot::Receiver<Answer>) {
        let id = next_number();
        let (sender, receiver) = oneshot::channel();
        if let Some(awaited) = &mut *self.awaited.lock() {
            awaited.insert(id, sender);
            self.outbox.push(encode::request(id, request));
        }
        (id, receiver)
    }

    /// Tells the client that a request needs no answer any more.
    pub fn withdraw(&self, thread: &str, id: u64) {
        self.stop_awaiting(id);
        self.notify(ServerRequestResolvedNotification {
            thread_id: thread.to_owned(),
            request_id: RequestId::Integer(id as i64),
        });
    }

    fn stop_awaiting(&self, id: u64) -> Option<oneshot::Sender<Answer>> {
        self.awaited.lock().as_mut()?.remove(&id)
    }

    pub fn answered(&self, id: u64, result: Option<&RawValue>) {
        if let Some(sender) = self.stop_awaiting(id) {
            let _ = sender.send(result.map(ToOwned::to_owned));
        }
    }

    /// Waits until the client has read what it was sent, so that it gets large responses at its own pace. The
    /// next caller waits for the guard too.
    pub async fn ready_for_large_response(&self) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        let guard = self.large_response.lock().await;
        if self.outbox.drained().await { Ok(guard) } else { Err(Error::cancelled()) }
    }

    /// The client will send nothing more.
    /// Cancels the search of this name, and returns the token of the one that follows it.
    pub fn replace_search(&self, name: String) -> CancellationToken {
        let (mut searches, token) = (self.searches.lock(), CancellationToken::new());
        if let Some(earlier) = searches.insert(name, token.clone()) {
            earlier.cancel();
        }
        searches.retain(|_, token| !token.is_cancelled());
        token
    }

    pub fn mark_gone(&self) {
        self.awaited.lock().take();
        self.gone.cancel();
    }

    pub fn is_open(&self) -> bool {
        !self.gone.is_cancelled()
    }

    /// Returns when the client will send nothing more.
    pub async fn gone(&self) {
        self.gone.cancelled().await;
    }

    /// Ends the connection once what is queued has been written.
    pub async fn close(&self) {
        self.outbox.close();
        self.flushed.cancelled().await;
    }
}
