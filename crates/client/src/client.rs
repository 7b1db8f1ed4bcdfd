//! Typed requests and events on one connection.

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use threadkeep_protocol::{
    ClientInfo, InitializeParams, MAX_LINE_BYTES, Request, RequestId, RpcError, ServerNotification,
    ServerRequest, VERSION, WarningNotification,
};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use crate::pump::{self, Queued, Shared};
use crate::{Connection, Connector, Error, Result};

const MAX_UNSENT_LINES: usize = 64;

/// Something that the daemon sent without being asked.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "nearly all events are notifications")]
pub enum Event {
    Notification(ServerNotification),
    /// To be answered with [`Client::respond`] or [`Client::respond_error`].
    Request {
        id: RequestId,
        request: ServerRequest,
    },
}

/// Sends requests. The connection closes when every clone and its [`Events`] are dropped.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    outgoing: mpsc::Sender<Vec<u8>>,
}

/// The connection's events, in the order sent. A client that wants none can drop this.
///
/// While events go unread the connection stops reading too, and the daemon holds the rest. It reads on
/// while a call awaits its response, so a call never waits for this to be polled.
pub struct Events {
    client: Client,
    queue: mpsc::UnboundedReceiver<Queued>,
}

impl Client {
    /// Connects, starting a daemon if need be, and initializes as the client `name`.
    pub async fn connect(connector: &Connector, name: &str) -> Result<(Self, Events)> {
        let connector = connector.clone();
        let connection = tokio::task::spawn_blocking(move || connector.connect()).await;
        Self::initialize(connection.map_err(|error| Error::io("cannot connect", error.into()))??, name).await
    }

    /// Initializes on an open connection. Its warning, if it has one, is the first event.
    pub async fn initialize(connection: Connection, name: &str) -> Result<(Self, Events)> {
        let Connection { stream, warning } = connection;
        let stream = stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream));
        let stream = stream.map_err(|error| Error::io("cannot use the daemon's socket", error))?;
        let (outgoing, unsent) = mpsc::channel(MAX_UNSENT_LINES);
        let (events, queue) = mpsc::unbounded_channel();
        let client = Self { shared: Arc::default(), outgoing };
        if let Some(message) = warning {
            let event = Event::Notification(WarningNotification { thread_id: None, message }.into());
            let _ = events.send(Queued { event, bytes: 0 });
        }
        tokio::spawn(pump::run(stream, client.shared.clone(), unsent, client.outgoing.downgrade(), events));

        let client_info = ClientInfo { name: name.to_owned(), title: None, version: VERSION.to_owned() };
        client.call(InitializeParams { client_info, capabilities: None }).await?;
        Ok((client.clone(), Events { client, queue }))
    }

    /// Sends a request and waits for its response. Dropping the future leaves the connection usable.
    pub async fn call<R: Request>(&self, params: R) -> Result<R::Response> {
        let id = self.shared.next_id();
        let line = line(&json!({ "id": id, "method": R::METHOD, "params": to_value(params)? }))?;
        let room = self.outgoing.reserve().await.map_err(|_| self.shared.why_closed())?;
        let response = self.shared.expect_response(id)?;
        room.send(line);
        let result = response.await.map_err(|_| self.shared.why_closed())?.map_err(Error::Rpc)?;
        serde_json::from_str(result.get()).map_err(|error| pump::unintelligible(R::METHOD, error))
    }

    /// Answers a request from the daemon.
    pub async fn respond(&self, id: RequestId, result: impl Serialize) -> Result<()> {
        self.send(line(&json!({ "id": id, "result": to_value(result)? }))?).await
    }

    /// Withdraws from a request from the daemon, and leaves the answer to other clients.
    pub async fn respond_error(&self, id: RequestId, error: RpcError) -> Result<()> {
        self.send(line(&json!({ "id": id, "error": error }))?).await
    }

    async fn send(&self, line: Vec<u8>) -> Result<()> {
        self.outgoing.send(line).await.map_err(|_| self.shared.why_closed())
    }
}

impl Events {
    /// The next event or, once all have been read, why the connection ended. Safe to cancel.
    pub async fn next(&mut self) -> Result<Event> {
        let Queued { event, bytes } =
            self.queue.recv().await.ok_or_else(|| self.client.shared.why_closed())?;
        self.client.shared.release(bytes);
        Ok(event)
    }
}

/// Turns parameters into JSON, which fails for a path that is not UTF-8.
fn to_value(value: impl Serialize) -> Result<serde_json::Value> {
    serde_json::to_value(value).map_err(|error| Error::Message(format!("cannot send this as JSON: {error}")))
}

fn line(message: &serde_json::Value) -> Result<Vec<u8>> {
    let line = format!("{message}\n");
    if line.len() > MAX_LINE_BYTES {
        return Err(Error::Message(format!("the message is over the limit of {} MiB", MAX_LINE_BYTES >> 20)));
    }
    Ok(line.into_bytes())
}
