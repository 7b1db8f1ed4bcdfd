//! One client: what it is sent, what it has been asked, and the task that reads from it.

mod dispatch;
mod envelope;
mod greeting;
mod outbox;
mod pieces;
mod transport;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use jsonrpsee::core::server::Methods;
use serde_json::value::RawValue;
use threadkeep_protocol::{
    MAX_LINE_BYTES, RequestId, ServerNotification, ServerRequest, ServerRequestResolvedNotification,
};
use tokio::net::UnixStream;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

pub use self::dispatch::Caller;
use self::dispatch::Dispatcher;
use self::greeting::Greeted;
use self::outbox::Outbox;
pub use self::outbox::{DeltaHead, Encoded};
use self::transport::{Reader, Received, Socket, Writer};
use crate::daemon::Daemon;
use crate::error::Error;
use crate::front::Front;
use crate::{lock, next_number};

/// How long a closed connection waits for its client to read the last messages.
const LINGER: Duration = Duration::from_secs(300);

/// A client's answer to a request, or `None` for an error.
pub type Answer = Option<Box<RawValue>>;

/// What `initialize` said.
pub struct Client {
    pub name: String,
    pub unwanted: HashSet<String>,
}

pub struct Connection {
    pub id: u64,
    pub front: Arc<Front>,
    /// It has asked for automatic review, and may accept whatever it is asked.
    pub wants_auto_review: AtomicBool,
    client: OnceLock<Client>,
    outbox: Outbox,
    /// `None` once the client can answer nothing more.
    awaited: Mutex<Option<HashMap<u64, oneshot::Sender<Answer>>>>,
    silent: CancellationToken,
    flushed: CancellationToken,
}

impl Connection {
    fn new(front: Arc<Front>, backlog_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            id: next_number(),
            front,
            wants_auto_review: AtomicBool::new(false),
            client: OnceLock::new(),
            outbox: Outbox::new(backlog_bytes),
            awaited: Mutex::new(Some(HashMap::new())),
            silent: CancellationToken::new(),
            flushed: CancellationToken::new(),
        })
    }

    pub fn client(&self) -> Option<&Client> {
        self.client.get()
    }

    pub fn initialize(&self, client: Client) -> Result<(), Error> {
        self.client.set(client).map_err(|_| Error::refused("Already initialized"))
    }

    fn wants(&self, method: &str) -> bool {
        self.client().is_some_and(|client| !client.unwanted.contains(method))
    }

    pub fn send(&self, notification: &Encoded) {
        if self.wants(notification.method) {
            self.outbox.push(notification.json.clone());
        }
    }

    pub fn send_delta(&self, head: &Arc<DeltaHead>, escaped: &[u8]) {
        if self.wants(head.method()) {
            self.outbox.push_delta(head, escaped);
        }
    }

    pub fn tell(&self, notification: impl Into<ServerNotification>) {
        self.send(&Encoded::new(&notification.into()));
    }

    /// The receiver fails if the client leaves, or the request is withdrawn, before it answers.
    pub fn ask(&self, request: &ServerRequest) -> (u64, oneshot::Receiver<Answer>) {
        let (id, (sender, receiver)) = (next_number(), oneshot::channel());
        if let Some(awaited) = &mut *lock(&self.awaited) {
            awaited.insert(id, sender);
            self.outbox.push(envelope::request(id, request));
        }
        (id, receiver)
    }

    /// Tells the client that a request needs no answer any more.
    pub fn withdraw(&self, thread: &str, id: u64) {
        self.stop_awaiting(id);
        self.tell(ServerRequestResolvedNotification {
            thread_id: thread.to_owned(),
            request_id: RequestId::Integer(id as i64),
        });
    }

    fn stop_awaiting(&self, id: u64) -> Option<oneshot::Sender<Answer>> {
        lock(&self.awaited).as_mut()?.remove(&id)
    }

    fn answered(&self, id: u64, result: Option<&RawValue>) {
        if let Some(sender) = self.stop_awaiting(id) {
            let _ = sender.send(result.map(ToOwned::to_owned));
        }
    }

    pub fn is_open(&self) -> bool {
        !self.silent.is_cancelled()
    }

    /// Returns when the client will send nothing more.
    pub async fn gone(&self) {
        self.silent.cancelled().await;
    }

    /// Ends the connection once what is queued has been written.
    pub async fn close(&self) {
        self.outbox.close();
        self.flushed.cancelled().await;
    }
}

pub async fn serve(daemon: Arc<Daemon>, methods: Methods, stream: UnixStream) {
    if !stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw()) {
        return tracing::warn!("refused a connection from another user");
    }
    let register = |front| {
        let connection = Connection::new(front, daemon.limits.client_backlog_bytes);
        lock(&daemon.connections).insert(connection.id, connection.clone());
        connection
    };
    let (connection, transport, first) = match greeting::greet(&daemon, Socket::new(stream)).await {
        Ok(Greeted::Front(front, socket)) => (register(front), socket.negotiate().await, None),
        Ok(Greeted::Direct(transport, first)) => (register(daemon.front.clone()), Ok(transport), first),
        Ok(Greeted::TurnedAway) | Err(_) => return,
    };
    let dispatcher = Dispatcher::new(connection.clone(), methods);
    if let Ok((reader, writer)) = transport {
        tokio::spawn(write(connection.clone(), writer));
        tokio::select! {
            () = read(&connection, &dispatcher, reader, first) => {}
            () = connection.outbox.closed() => {}
        }
    }
    lock(&connection.awaited).take();
    connection.silent.cancel();
    // A client that has closed only its own side still gets its responses.
    dispatcher.finish().await;
    connection.outbox.close();
    daemon.threads.leave_all(&daemon, &connection);
    lock(&daemon.connections).remove(&connection.id);
    daemon.stirred.notify_one();
}

async fn read(
    connection: &Connection,
    dispatcher: &Dispatcher,
    mut reader: Reader,
    mut first: Option<Received>,
) {
    loop {
        let received = match first.take() {
            Some(received) => received,
            None => reader.receive().await,
        };
        match received {
            Received::Message(message) => dispatcher.take(&message).await,
            Received::TooLong => {
                let error =
                    Error::refused(format!("a message may have at most {} MiB", MAX_LINE_BYTES >> 20));
                connection.outbox.push(envelope::error(None, &error));
            }
            Received::End => return,
        }
        // Buffered lines are read without waiting, so a flood would otherwise keep other clients out.
        tokio::task::consume_budget().await;
    }
}

async fn write(connection: Arc<Connection>, mut writer: Writer) {
    let outbox = &connection.outbox;
    let send_all = async {
        while let Some(batch) = outbox.next_batch().await {
            if writer.send(batch).await.is_err() {
                return;
            }
        }
        writer.close().await;
    };
    tokio::select! {
        () = send_all => {}
        () = async { outbox.closed().await; tokio::time::sleep(LINGER).await } => {}
    }
    outbox.close();
    connection.flushed.cancel();
}
