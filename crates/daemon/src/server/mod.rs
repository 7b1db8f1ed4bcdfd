//! Serving one socket: greeting it, reading its messages and writing its outbox.

mod dispatch;
mod envelope;
mod file_system;
mod greeting;
mod lifecycle;
mod logging;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use jsonrpsee::core::server::Methods;
use tokio::net::UnixStream;

use self::dispatch::Dispatcher;
use self::greeting::Greeted;
pub use self::lifecycle::{Options, StartError, run};
use self::transport::{Reader, Received, Socket, Writer};
use crate::connection::{Connection, encode};
use crate::daemon::Daemon;

/// How long a closed connection waits for its client to read the last messages.
const LINGER: Duration = Duration::from_secs(300);

async fn serve(daemon: Arc<Daemon>, methods: Methods, stream: UnixStream) {
    if !stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw()) {
        return tracing::warn!("refused a connection from another user");
    }
    let register = |context| {
        let connection = Connection::new(context, daemon.services.limits.client_backlog_bytes);
        daemon.connections.lock().insert(connection.id, connection.clone());
        connection
    };
    let (connection, transport, first) = match greeting::greet(&daemon, Socket::new(stream)).await {
        Ok(Greeted::Front(context, socket)) => (register(context), socket.negotiate().await, None),
        Ok(Greeted::Direct(transport, first)) => {
            (register(daemon.threads.default_context.clone()), Ok(transport), first)
        }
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
    connection.mark_gone();
    // A client that has closed only its own side still gets its responses.
    dispatcher.finish().await;
    connection.outbox.close();
    daemon.threads.unsubscribe_from_all(&connection);
    daemon.connections.lock().remove(&connection.id);
    daemon.threads.activity_changed.notify_one();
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
            Received::Message(message, memory) => dispatcher.take(&message, memory).await,
            Received::Refused(error) => connection.outbox.push(encode::error(None, &error)),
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
    let linger = async {
        outbox.closed().await;
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        () = send_all => {}
        () = linger => {}
        () = outbox.hoarded() => {}
    }
    outbox.discard();
    connection.flushed.cancel();
}
