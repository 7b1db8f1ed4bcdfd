//! The ports on which a command listens in its session's private loopback.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{oneshot, watch};

use super::{LOOPBACK, family};
use crate::process::SessionState;
use crate::{Exit, platform};

/// The kernel tells nobody of a new listener. Servers start listening early, so looks grow rarer with age.
const MIN_INTERVAL: Duration = Duration::from_millis(50);
const MAX_INTERVAL: Duration = Duration::from_secs(2);

/// Finds the TCP ports of one command, and connects to them.
#[derive(Clone)]
pub struct Ports {
    session: Arc<SessionState>,
    /// The root of the command's processes, if they are in the private loopback.
    supervisor: Option<u32>,
    exit: watch::Receiver<Option<Exit>>,
    began: Instant,
    reported: BTreeSet<u16>,
}

impl Ports {
    pub(crate) fn new(
        session: Arc<SessionState>,
        supervisor: Option<u32>,
        exit: watch::Receiver<Option<Exit>>,
    ) -> Self {
        Self { session, supervisor, exit, began: Instant::now(), reported: BTreeSet::new() }
    }

    /// Gives each port once, and `None` when the command has ended. A command that listens on the
    /// machine's own loopback needs no forwarding, and has no ports here. Safe to cancel.
    pub async fn next(&mut self) -> Option<u16> {
        let Some(supervisor) = self.supervisor else {
            let _ = self.exit.wait_for(Option::is_some).await;
            return None;
        };
        loop {
            let interval = (self.began.elapsed() / 8).clamp(MIN_INTERVAL, MAX_INTERVAL);
            if tokio::time::timeout(interval, self.exit.wait_for(Option::is_some)).await.is_ok() {
                return None;
            }
            let ports =
                tokio::task::spawn_blocking(move || platform::listening_ports(supervisor)).await.ok()?;
            if let Some(port) = ports.into_iter().find(|port| self.reported.insert(*port)) {
                return Some(port);
            }
        }
    }

    /// Connects to `localhost:port` as the command sees it.
    pub async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let [v4, v6] = LOOPBACK;
        let connect = async |address| {
            let (made, socket) = oneshot::channel();
            let session = self.session.clone();
            // Entering the loopback blocks a thread's signals for good.
            std::thread::Builder::new().spawn(move || made.send(session.platform.socket(family(address))))?;
            let socket = socket.await.map_err(io::Error::other)??;
            TcpSocket::from_std_stream(socket.into()).connect((address, port).into()).await
        };
        match connect(v4).await {
            Ok(stream) => Ok(stream),
            Err(error) => connect(v6).await.map_err(|_| error),
        }
    }
}
