//! Without a network namespace, lets a command reach its session's own ports, its proxy, the ports that it
//! was granted, and nothing else.
//!
//! We make its sockets, tied for good to the loopback device, and we connect them. For that we keep a copy of
//! each until it is connected or listens, as Docker forbids the call that takes one from a process.

use std::collections::HashSet;
use std::ffi::c_long;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType};

use super::call::{Answer, Call};
use super::paths::link_to;
use crate::linux::checked;
use crate::linux::listeners::{listeners, socket_inode};
use crate::network::ProxyAccess;

/// The filter asks about `socket` only for IPv4 and IPv6.
pub const CALLS: &[c_long] = &[libc::SYS_socket, libc::SYS_bind, libc::SYS_listen, libc::SYS_connect];

/// Sockets that one command has made and not yet used.
const MAX_UNUSED: usize = 1024;
/// Past this many, the listeners that have closed are forgotten.
const MAX_LISTENERS: usize = 4096;

/// The inodes of the sockets on which a session's commands have listened.
#[derive(Default)]
pub struct OwnListeners(Mutex<HashSet<u64>>);

impl OwnListeners {
    fn add(&self, inode: u64) {
        let mut own = self.0.lock();
        if own.len() >= MAX_LISTENERS {
            let open: HashSet<u64> = listeners(Path::new("/proc/self")).into_iter().map(|it| it.1).collect();
            own.retain(|inode| open.contains(inode));
        }
        own.insert(inode);
    }

    /// Whether somebody listens on `port`, and nobody but the session does.
    fn hold(&self, port: u16) -> bool {
        if self.0.lock().is_empty() {
            return false;
        }
        let mut on_port = listeners(Path::new("/proc/self"));
        on_port.retain(|listener| listener.0 == port);
        let own = self.0.lock();
        !on_port.is_empty() && on_port.iter().all(|listener| own.contains(&listener.1))
    }
}

/// Our copy of a TCP socket that is neither connected nor listening.
struct Unused {
    socket: OwnedFd,
    inode: u64,
    /// The descriptors of the process that made or bound it.
    holder: PathBuf,
    is_bound: bool,
}

/// The sockets of one command.
pub struct Sockets<'a> {
    own_listeners: &'a OwnListeners,
    host_ports: &'a [u16],
    proxy: Option<ProxyAccess>,
    /// Whether the kernel refuses every connection that is not ours to make, whatever socket it is tried on.
    kernel_refuses_the_rest: bool,
    unused: Vec<Unused>,
}

impl<'a> Sockets<'a> {
    pub fn new(
        own_listeners: &'a OwnListeners,
        host_ports: &'a [u16],
        proxy: Option<ProxyAccess>,
        kernel_refuses_the_rest: bool,
    ) -> Self {
        Self { own_listeners, host_ports, proxy, kernel_refuses_the_rest, unused: Vec::new() }
    }

    pub fn answer(&mut self, call: &Call) -> Result<Answer, Errno> {
        let [a, b, c, ..] = call.arguments();
        if call.number() == libc::SYS_socket {
            return self.make(call, a as u16, b as i32, c as i32);
        }
        let inode = socket_inode(&link_to(call, a));
        match call.number() {
            libc::SYS_connect => self.connect(call, inode, b, c as u32),
            libc::SYS_listen => {
                self.unused.retain(|it| Some(it.inode) != inode);
                inode.into_iter().for_each(|inode| self.own_listeners.add(inode));
                Ok(Answer::Continue)
            }
            _ => {
                // Programs find a free port by binding it, and expect it to be free again once they close it.
                self.unused.retain(|it| !it.is_bound || it.is_held());
                if let Some(unused) = self.unused.iter_mut().find(|it| Some(it.inode) == inode) {
                    unused.is_bound = true;
                    unused.holder = descriptors(call)?;
                }
                Ok(Answer::Continue)
            }
        }
    }

    fn make(&mut self, call: &Call, family: u16, kind: i32, protocol: i32) -> Result<Answer, Errno> {
        let is_tcp = match (kind & 0xf, protocol) {
            (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => true,
            (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => false,
            _ => return Err(Errno::PROTONOSUPPORT),
        };
        let flags = SocketFlags::from_bits_retain((kind & libc::SOCK_NONBLOCK) as u32) | SocketFlags::CLOEXEC;
        let socket_type = if is_tcp { SocketType::STREAM } else { SocketType::DGRAM };
        let socket = rustix::net::socket_with(AddressFamily::from_raw(family), socket_type, flags, None)?;
        tie_to_loopback(&socket)?;
        if is_tcp {
            if self.unused.len() >= MAX_UNUSED {
                self.unused.retain(Unused::is_held);
            }
            if self.unused.len() >= MAX_UNUSED {
                return Err(Errno::MFILE);
            }
            self.unused.push(Unused {
                inode: rustix::fs::fstat(&socket)?.st_ino,
                socket: rustix::io::fcntl_dupfd_cloexec(&socket, 0)?,
                holder: descriptors(call)?,
                is_bound: false,
            });
        } else {
            // Java needs a UDP socket to list interfaces, and Gradle one to start. This one can never send:
            // the kernel reports that it is not connected, and shuts it all the same.
            let _ = rustix::net::shutdown(&socket, Shutdown::Write);
        }
        Ok(Answer::Descriptor { fd: socket, close_on_exec: kind & libc::SOCK_CLOEXEC != 0 })
    }

    fn connect(&mut self, call: &Call, inode: Option<u64>, address: u64, size: u32) -> Result<Answer, Errno> {
        let Some(address) = read_address(call, address, size)? else {
            return if self.kernel_refuses_the_rest { Ok(Answer::Continue) } else { Err(Errno::PERM) };
        };
        let ip = address.ip().to_canonical();
        if !ip.is_loopback() && !ip.is_unspecified() {
            return Err(Errno::NETUNREACH);
        }
        let proxy =
            self.proxy.as_ref().filter(|proxy| ip == Ipv4Addr::LOCALHOST && proxy.port == address.port());
        if proxy.is_none()
            && !self.host_ports.contains(&address.port())
            && !self.own_listeners.hold(address.port())
        {
            return Err(Errno::CONNREFUSED);
        }
        let index = self.unused.iter().position(|it| Some(it.inode) == inode).ok_or(Errno::ISCONN)?;
        let socket = &self.unused[index].socket;

        // The proxy looks its peer up under this lock, so it cannot see the connection before the port.
        let mut peers = proxy.map(|proxy| proxy.peers.lock());
        let answer = without_blocking(socket, || rustix::net::connect(socket, &address));
        if let Some(peers) = &mut peers {
            peers.insert(SocketAddr::try_from(rustix::net::getsockname(socket)?)?.port());
        }

        if matches!(answer, Ok(Answer::Done) | Err(Errno::INPROGRESS)) {
            self.unused.swap_remove(index);
        }
        answer
    }
}

/// Connects a caller's socket. If that would block, the caller waits and the broker does not.
pub fn without_blocking(socket: &OwnedFd, connect: impl Fn() -> Result<(), Errno>) -> Result<Answer, Errno> {
    let flags = rustix::fs::fcntl_getfl(socket)?;
    if flags.contains(OFlags::NONBLOCK) {
        return connect().map(|()| Answer::Done);
    }
    rustix::fs::fcntl_setfl(socket, flags | OFlags::NONBLOCK)?;
    let result = connect().or_else(|errno| if errno == Errno::INPROGRESS { connect() } else { Err(errno) });
    rustix::fs::fcntl_setfl(socket, flags)?;
    match result {
        Err(Errno::ALREADY | Errno::AGAIN) => Ok(Answer::WouldBlock),
        result => result.map(|()| Answer::Done),
    }
}

impl Unused {
    fn is_held(&self) -> bool {
        let mut descriptors = fs::read_dir(&self.holder).into_iter().flatten().flatten();
        descriptors.any(|fd| socket_inode(&fd.path()) == Some(self.inode))
    }
}

/// The descriptors of the caller's process, which outlives the calling thread.
fn descriptors(call: &Call) -> Result<PathBuf, Errno> {
    Ok(format!("/proc/{}/fd", call.status("Tgid:").ok_or(Errno::SRCH)?).into())
}

/// Untying takes a capability that no command has.
fn tie_to_loopback(socket: &OwnedFd) -> Result<(), Errno> {
    let name = b"lo";
    // SAFETY: the kernel only reads the name, whose size is given.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name.as_ptr().cast(), 2)
    };
    checked(result).map(drop)
}

/// A `sockaddr`, unless it is of another family than IPv4 and IPv6.
fn read_address(call: &Call, address: u64, size: u32) -> Result<Option<SocketAddr>, Errno> {
    // The family, the port, four bytes that are IPv4's address, and IPv6's address.
    let mut bytes = [0; 24];
    let size = bytes.len().min(size as usize);
    call.read(address, &mut bytes[..size])?;
    let [family_0, family_1, port_0, port_1, a, b, c, d, v6 @ ..] = bytes;
    let ip = match i32::from(u16::from_ne_bytes([family_0, family_1])) {
        libc::AF_INET => IpAddr::V4(Ipv4Addr::new(a, b, c, d)),
        libc::AF_INET6 => IpAddr::V6(Ipv6Addr::from(v6)),
        _ => return Ok(None),
    };
    Ok(Some(SocketAddr::new(ip, u16::from_be_bytes([port_0, port_1]))))
}
