//! The openings in a confined command's network: a proxy, its own ports, and ports of the host.

mod host_ports;
mod ports;
mod variables;

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::net::AddressFamily;
use tokio::net::{TcpListener, TcpStream};

pub(crate) use self::host_ports::{HostPorts, Relay};
pub use self::ports::Ports;
pub(crate) use self::variables::point_at_proxy;
use crate::{Level, level};

/// What `localhost` stands for, in the order in which it is tried.
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
/// The kernel lowers it to its own limit.
const BACKLOG: i32 = 1024;

/// Where one command's connections to its proxy arrive.
#[derive(Debug)]
pub struct ProxyListener {
    listener: TcpListener,
    /// Present where the listener is on the machine's loopback and a broker makes the connections.
    peers: Option<Arc<Mutex<HashSet<u16>>>>,
}

/// How a command gets to its proxy.
pub(crate) struct ProxyAccess {
    pub port: u16,
    /// The ports from which the command has connected.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub peers: Arc<Mutex<HashSet<u16>>>,
}

impl ProxyListener {
    /// Must be called in a runtime's context.
    pub(crate) fn new(socket: OwnedFd) -> io::Result<(Self, ProxyAccess)> {
        let listener = listen(socket, (Ipv4Addr::LOCALHOST, 0).into())?;
        let access = ProxyAccess { port: listener.local_addr()?.port(), peers: Arc::default() };
        let peers = (level() == Level::Landlock).then(|| access.peers.clone());
        Ok((Self { listener, peers }, access))
    }

    /// The command's next connection. Safe to cancel.
    pub async fn accept(&self) -> io::Result<TcpStream> {
        loop {
            let (stream, peer) = self.listener.accept().await?;
            let is_known = |peers: &Arc<Mutex<HashSet<u16>>>| {
                peer.ip() == Ipv4Addr::LOCALHOST && peers.lock().remove(&peer.port())
            };
            if self.peers.as_ref().is_none_or(is_known) {
                return Ok(stream);
            }
        }
    }
}

fn listen(socket: OwnedFd, address: SocketAddr) -> io::Result<TcpListener> {
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, BACKLOG)?;
    TcpListener::from_std(socket.into())
}

fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 }
}
