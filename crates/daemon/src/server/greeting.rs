//! Whether to serve a socket, and in whose context.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use threadkeep_protocol::{Hello, HelloReply};

use super::transport::{Reader, Received, Socket, Writer};
use crate::daemon::Daemon;
use crate::settings::ClientContext;

/// What a socket turned out to be.
pub enum Greeted {
    /// A front. Its client may not speak for a long while.
    Front(Arc<ClientContext>, Socket),
    /// A client with no front, and the message that it has already sent.
    Direct((Reader, Writer), Option<Received>),
    TurnedAway,
}

pub async fn greet(daemon: &Daemon, mut socket: Socket) -> io::Result<Greeted> {
    let Some(first) = socket.first_line().await? else {
        return Ok(Greeted::Direct(socket.negotiate().await?, None));
    };
    let hello = if let Received::Message(line, _) = &first { Hello::from_line(line).ok() } else { None };
    let Some(hello) = hello else { return Ok(Greeted::Direct(socket.into_lines(), Some(first))) };
    let reply = answer(daemon, &hello);
    socket.write(&reply.to_line()).await?;
    Ok(match reply {
        HelloReply::Accepted { .. } => {
            Greeted::Front(Arc::new(ClientContext::new(hello, &daemon.services.home)), socket)
        }
        HelloReply::Refused { .. } => Greeted::TurnedAway,
        HelloReply::Retiring => {
            daemon.stopping.cancel();
            Greeted::TurnedAway
        }
    })
}

fn answer(daemon: &Daemon, hello: &Hello) -> HelloReply {
    if daemon.stopping.is_cancelled() {
        return HelloReply::Retiring;
    }
    if hello.container != daemon.identity.container {
        let reason = format!(
            "the daemon of {} runs in another container, and would run your commands there. Set THREADKEEP_HOME to a folder of this container's own, or stop that daemon",
            daemon.services.home.path().display()
        );
        return HelloReply::Refused { reason };
    }
    if !hello.is_newer_than(&daemon.identity) {
        return HelloReply::Accepted { warning: None };
    }
    if daemon.is_idle() {
        return HelloReply::Retiring;
    }
    daemon.outdated.store(true, Ordering::Relaxed);
    let warning = format!(
        "an older daemon ({}) is still in use, so it serves this client too; it is replaced once its turns have ended and its clients have left",
        daemon.identity.version
    );
    HelloReply::Accepted { warning: Some(warning) }
}
