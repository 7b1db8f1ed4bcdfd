//! Carries connections from a port of a private loopback to the same port of the machine's.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::net::Shutdown;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{LOOPBACK, family, listen};
use crate::platform;

/// For each listener. Further connections wait for one to end.
const MAX_CONNECTIONS: usize = 512;

/// The relays of one session. Two commands that were granted the same port share one.
#[derive(Default)]
pub(crate) struct HostPorts(Mutex<HashMap<u16, Weak<Relay>>>);

/// Dropping it closes the port and its connections.
#[derive(Default)]
pub(crate) struct Relay {
    listeners: Vec<Arc<TcpListener>>,
    tasks: JoinSet<()>,
}

impl HostPorts {
    /// Must be called on a command's thread, in a runtime's context.
    pub fn open(&self, loopback: &platform::Shared, port: u16) -> io::Result<Arc<Relay>> {
        let mut relays = self.0.lock();
        if let Some(relay) = relays.get(&port).and_then(Weak::upgrade) {
            return Ok(relay);
        }
        let [v4, v6] = LOOPBACK.map(|address| {
            let socket = loopback.socket(family(address))?;
            rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
            listen(socket, (address, port).into())
        });
        let v4 = v4.map_err(|error| {
            let message =
                format!("cannot open the host's port {port}: {error}; stop the job that listens on it");
            io::Error::new(error.kind(), message)
        })?;
        let mut relay = Relay::default();
        // A machine may have no IPv6.
        for listener in [v4].into_iter().chain(v6.ok()).map(Arc::new) {
            relay.tasks.spawn(serve(listener.clone(), port));
            relay.listeners.push(listener);
        }
        let relay = Arc::new(relay);
        relays.retain(|_, relay| relay.strong_count() > 0);
        relays.insert(port, Arc::downgrade(&relay));
        Ok(relay)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // The tasks end a moment later, and by then the next command may have started.
        for listener in &self.listeners {
            let _ = rustix::net::shutdown(listener.as_fd(), Shutdown::Both);
        }
    }
}

async fn serve(listener: Arc<TcpListener>, port: u16) {
    let mut connections = JoinSet::new();
    while let Ok((mut inside, _)) = listener.accept().await {
        connections.spawn(async move {
            let mut outside = TcpStream::connect(&LOOPBACK.map(|ip| SocketAddr::new(ip, port))[..]).await?;
            inside.set_nodelay(true)?;
            outside.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut inside, &mut outside).await
        });
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
    }
}
