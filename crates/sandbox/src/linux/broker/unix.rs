//! Lets a command reach the Unix sockets that it serves itself, where Landlock cannot tell those from other programs'.
//!
//! A command that holds a Unix socket could swap it in under a `connect` that we had handed back. So we make every
//! connection. A Unix one is made on a socket of ours, which the command gets only once we know who is at the other end.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::Tree;
use super::call::{Answer, Call};
use super::sockets::without_blocking;
use crate::linux::checked;

/// The same on both processors, and not in `libc` for every C library.
const SO_PEERPIDFD: libc::c_int = 77;
const MAX_ADDRESS_BYTES: usize = size_of::<libc::sockaddr_storage>();
/// Past this many, the names that were bound are forgotten.
const MAX_NAMES: usize = 1 << 16;

/// Whether the kernel, from Linux 6.5, can name a socket's peer in a way that no later process can inherit.
pub fn can_tell_peers() -> bool {
    UnixStream::pair().is_ok_and(|(one, _other)| peer_process(&one.into()).is_ok())
}

/// Whether we can get at a command's socket. Docker forbids that.
pub fn can_take_sockets() -> bool {
    let own = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty());
    own.is_ok_and(|own| rustix::process::pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty()).is_ok())
}

/// The `sockaddr` of a `bind` or a `connect`.
pub struct Address(Vec<u8>);

impl Address {
    pub fn of(call: &Call) -> Result<Self, Errno> {
        let [_, address, size, ..] = call.arguments();
        if size as u32 as usize > MAX_ADDRESS_BYTES {
            return Err(Errno::INVAL);
        }
        let mut bytes = vec![0; size as u32 as usize];
        call.read(address, &mut bytes)?;
        Ok(Self(bytes))
    }

    /// A Unix socket's path, or its abstract name with the NUL before it.
    pub fn unix_name(&self) -> Option<&[u8]> {
        let name = self.0.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())?;
        if name.first() == Some(&0) { Some(name) } else { name.split(|&byte| byte == 0).next() }
    }

    /// Connects the caller's own socket, which the kernel would have let it do.
    pub fn connect_for(&self, call: &Call) -> Result<Answer, Errno> {
        let socket = take(call)?;
        without_blocking(&socket, || {
            // SAFETY: the kernel only reads the address, whose size is given.
            checked(unsafe { libc::connect(socket.as_raw_fd(), self.0.as_ptr().cast(), self.0.len() as u32) })
                .map(drop)
        })
    }
}

/// The Unix sockets of one command.
pub struct UnixSockets {
    /// Abstract names belong to a network namespace, so in a private one they are all the session's.
    has_own_network: bool,
    /// The last parts of the names that the command has bound. They spare other programs a connection that is dropped at once.
    bound: HashSet<OsString>,
}

impl UnixSockets {
    pub fn new(has_own_network: bool) -> Self {
        Self { has_own_network, bound: HashSet::new() }
    }

    pub fn note_binding(&mut self, name: &[u8]) {
        if self.bound.len() >= MAX_NAMES {
            self.bound.clear();
        }
        self.bound.insert(last_part(name).to_owned());
    }

    pub fn connect(&self, call: &Call, address: &Address, name: &[u8], tree: Tree) -> Result<Answer, Errno> {
        let file;
        let target = match name.strip_prefix(&[0]) {
            Some(_) if self.has_own_network => return address.connect_for(call),
            Some(name) => SocketAddrUnix::new_abstract_name(name)?,
            None => {
                let path = Path::new(OsStr::from_bytes(name));
                let as_it_sees = match path.strip_prefix("/") {
                    Ok(below_root) => call.thread().join("root").join(below_root),
                    Err(_) => call.thread().join("cwd").join(path),
                };
                file = rustix::fs::open(as_it_sees, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
                SocketAddrUnix::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?
            }
        };
        if !self.bound.contains(last_part(name)) {
            return Err(Errno::CONNREFUSED);
        }

        let number = call.arguments()[0] as i32;
        let flags = call.flags_of(number).ok_or(Errno::BADF)?;
        let connect = |kind| {
            let ours = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = rustix::net::socket_with(AddressFamily::UNIX, kind, ours, None)?;
            rustix::net::connect(&socket, &target).map(|()| socket)
        };
        let socket = match connect(SocketType::STREAM) {
            Err(Errno::PROTOTYPE) => connect(SocketType::SEQPACKET),
            Err(Errno::AGAIN) if !flags.contains(OFlags::NONBLOCK) => return Ok(Answer::WouldBlock),
            other => other,
        }?;
        if !is_served_by(&socket, tree) {
            return Err(Errno::CONNREFUSED);
        }
        rustix::fs::fcntl_setfl(&socket, flags & OFlags::NONBLOCK)?;
        call.replace_descriptor(number, &socket, flags.contains(OFlags::CLOEXEC))?;
        Ok(Answer::Done)
    }
}

fn last_part(name: &[u8]) -> &OsStr {
    OsStr::from_bytes(name.rsplit(|&byte| byte == b'/').next().unwrap_or(name))
}

/// Whether the process that listens is one of the tree's.
fn is_served_by(socket: &OwnedFd, tree: Tree) -> bool {
    let Ok(process) = peer_process(socket) else { return false };
    let about =
        std::fs::read_to_string(format!("/proc/self/fdinfo/{}", process.as_raw_fd())).unwrap_or_default();
    let id = about.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok());
    let is_inside = id.is_some_and(|id| tree.contains(id) == Ok(true));
    // Servers often listen, fork and exit, and then their id may be anybody's.
    let is_alive =
        rustix::event::poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&Timespec::default())) == Ok(0);
    is_inside && is_alive
}

fn peer_process(socket: &OwnedFd) -> Result<OwnedFd, Errno> {
    let mut fd: libc::c_int = -1;
    let mut size = size_of_val(&fd) as libc::socklen_t;
    // SAFETY: the kernel writes one integer, which on success is a new descriptor.
    unsafe {
        checked(libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            SO_PEERPIDFD,
            (&raw mut fd).cast(),
            &mut size,
        ))?;
        Ok(OwnedFd::from_raw_fd(fd))
    }
}

/// A copy of the socket that a call is about.
fn take(call: &Call) -> Result<OwnedFd, Errno> {
    let process = call.status("Tgid:").and_then(|id| Pid::from_raw(id.parse().ok()?)).ok_or(Errno::SRCH)?;
    let process = rustix::process::pidfd_open(process, PidfdFlags::empty())?;
    if !call.is_waiting() {
        return Err(Errno::SRCH);
    }
    rustix::process::pidfd_getfd(process, call.arguments()[0] as i32, PidfdGetfdFlags::empty())
}
