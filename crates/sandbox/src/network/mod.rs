//! The openings in a confined command's network: a proxy, its own ports, and ports of the host.

mod host_ports;
mod ports;
mod variables;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::net::AddressFamily;
use tokio::net::{TcpListener, TcpStream};

pub(crate) use self::host_ports::{HostPorts, Relay};
pub use self::ports::Ports;
pub(crate) use self::variables::point_at_proxy;

/// What `localhost` stands for, in the order in which it is tried.
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
/// The kernel lowers it to its own limit.
const BACKLOG: i32 = 1024;

/// Where one command's connections to its proxy arrive.
#[derive(Debug)]
pub struct ProxyListener {
    listener: TcpListener,
}

impl ProxyListener {
    /// Must be called in a runtime's context.
    pub(crate) fn new(socket: OwnedFd) -> io::Result<Self> {
        Ok(Self { listener: listen(socket, (Ipv4Addr::LOCALHOST, 0).into())? })
    }

    pub(crate) fn port(&self) -> io::Result<u16> {
        Ok(self.listener.local_addr()?.port())
    }

    /// The next connection. Safe to cancel.
    pub async fn accept(&self) -> io::Result<TcpStream> {
        Ok(self.listener.accept().await?.0)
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
