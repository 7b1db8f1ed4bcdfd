//! The namespaces that outlive a command, each held by a descriptor: one user namespace for the
//! daemon, and a network and an IPC namespace for each session.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Signal, getegid, geteuid, getpid, getppid};
use rustix::thread::move_into_link_name_space;

use super::broker::OwnListeners;
use super::clone::{self, Process, Stack};
use super::layers::{CacheLayers, SessionLayers};
use super::{StartFailure, Step, checked, probe};
use crate::Policy;

/// Makes a user namespace in which this user keeps its ids.
pub fn user_namespace() -> io::Result<OwnedFd> {
    // Ubuntu lets anyone make one, but gives its maker no rights there. That is a refusal too.
    clone::call(libc::CLONE_NEWUSER, || unshare(libc::CLONE_NEWUTS))?;

    let parent = getpid();
    let sleep = || {
        if rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).is_ok()
            && getppid() == Some(parent)
        {
            rustix::event::pause();
        }
    };
    let holder = Process::start(libc::CLONE_NEWUSER | libc::CLONE_FILES, &sleep)?;
    let folder = format!("/proc/{}", holder.pid.as_raw_nonzero());
    let namespace = fs::write(format!("{folder}/setgroups"), "deny")
        .and_then(|()| map_ids(&folder, "uid_map", geteuid().as_raw()))
        .and_then(|()| map_ids(&folder, "gid_map", getegid().as_raw()))
        .and_then(|()| File::open(format!("{folder}/ns/user")));
    rustix::process::kill_process(holder.pid, Signal::KILL)?;
    Ok(namespace?.into())
}

/// Root maps every id to itself, to go on working with other users' files. Others may map only their own.
fn map_ids(process: &str, file: &str, own: u32) -> io::Result<()> {
    let path = format!("{process}/{file}");
    let every_id: String = fs::read_to_string(format!("/proc/self/{file}"))?
        .lines()
        .filter_map(|line| {
            let mut fields = line.split_whitespace();
            let (first, count) = (fields.next()?, fields.nth(1)?);
            Some(format!("{first} {first} {count}\n"))
        })
        .collect();
    fs::write(&path, every_id).or_else(|_| fs::write(&path, format!("{own} {own} 1")))
}

/// What the commands of one session share.
#[derive(Default)]
pub struct Shared {
    ipc: OnceLock<OwnedFd>,
    network: OnceLock<OwnedFd>,
    layers: SessionLayers,
    /// Stands in for the network namespace where there is none.
    pub(super) own_listeners: OwnListeners,
}

impl Shared {
    pub(super) fn namespaces<'a>(&'a self, user: BorrowedFd<'a>, host_network: bool) -> io::Result<Join<'a>> {
        let ipc = get_or_make(&self.ipc, user, || {
            unshare(libc::CLONE_NEWIPC)?;
            open_namespace(c"/proc/self/ns/ipc")
        })?;
        let network = if host_network { None } else { Some(self.network(user)?) };
        Ok(Join { user, ipc, network })
    }

    fn network(&self, user: BorrowedFd) -> Result<BorrowedFd<'_>, StartFailure> {
        get_or_make(&self.network, user, || {
            unshare(libc::CLONE_NEWNET)?;
            raise_loopback().step("raising the loopback")?;
            open_namespace(c"/proc/self/ns/net")
        })
    }

    /// Private layers over those of `caches` that can have one.
    pub fn layer_caches(&self, policy: &Policy, caches: &[PathBuf]) -> CacheLayers {
        let user = probe::support().user_namespace.as_ref();
        user.map(|user| self.layers.get(user.as_fd(), policy, caches)).unwrap_or_default()
    }

    /// A TCP socket that does not block, on the loopback that the session's confined commands see.
    /// The calling thread's signals are left blocked.
    pub fn socket(&self, family: AddressFamily) -> io::Result<OwnedFd> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let make = || rustix::net::socket_with(family, SocketType::STREAM, flags, None);
        let Some(user) = probe::support().user_namespace.as_ref().map(AsFd::as_fd) else {
            return Ok(make()?);
        };
        let network = self.network(user)?;
        Ok(clone::call(0, || {
            enter(user)?;
            enter(network)?;
            make().step("making a socket")
        })?)
    }
}

fn get_or_make<'a>(
    slot: &'a OnceLock<OwnedFd>,
    user: BorrowedFd,
    make: impl Fn() -> Result<OwnedFd, StartFailure>,
) -> Result<BorrowedFd<'a>, StartFailure> {
    if let Some(namespace) = slot.get() {
        return Ok(namespace.as_fd());
    }
    let made = clone::call(0, || enter(user).and_then(|()| make()))?;
    // If two commands got here at once, both use the first one's.
    Ok(slot.get_or_init(|| made).as_fd())
}

/// The namespaces for a supervisor to start in.
pub struct Join<'a> {
    user: BorrowedFd<'a>,
    ipc: BorrowedFd<'a>,
    network: Option<BorrowedFd<'a>>,
}

impl Join<'_> {
    /// Starts `body` as a child of this thread and as PID 1 of new PID and mount namespaces.
    pub(super) fn start<'a>(&self, body: &'a impl Fn()) -> Result<Process<'a>, StartFailure> {
        let mut stack = Stack::new();
        let top = stack.top();
        let pid = clone::call(0, || {
            [self.user, self.ipc].into_iter().chain(self.network).try_for_each(enter)?;
            let flags = libc::CLONE_PARENT | libc::CLONE_NEWPID | libc::CLONE_NEWNS;
            // SAFETY: the `Process` below owns the stack and borrows the body until the process has exited.
            unsafe { clone::clone(flags, top, body) }.step("making PID and mount namespaces")
        })?;
        Ok(Process::adopt(pid, stack))
    }
}

pub(super) fn enter(namespace: BorrowedFd) -> Result<(), StartFailure> {
    move_into_link_name_space(namespace, None).step("entering a namespace")
}

pub(super) fn unshare(flag: libc::c_int) -> Result<(), StartFailure> {
    // SAFETY: a namespace's flag changes nothing that Rust relies on.
    checked(unsafe { libc::unshare(flag) }).map(drop).step("making a namespace")
}

pub(super) fn open_namespace(path: &CStr) -> Result<OwnedFd, StartFailure> {
    rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty()).step("opening a namespace")
}

fn raise_loopback() -> rustix::io::Result<()> {
    let socket =
        rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // SAFETY: all zeros is a valid `ifreq`, which is what this request reads.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)).map(drop)
    }
}
