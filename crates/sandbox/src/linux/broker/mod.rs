//! Makes the system calls that the kernel cannot confine finely enough, on a command's behalf.
//!
//! Landlock cannot protect `.git` inside a writable folder, and knows nothing of modes or addresses. No
//! mount can open `.git` to git and keep a `commondir` from being made there. So the kernel refuses such
//! calls, seccomp hands them to this thread first, and it makes those that the policy allows.
//!
//! A command can change its memory after we have read it. So a call is made here, from our own copy of its
//! arguments, and is handed back to the kernel only where the kernel's refusal still stands behind it.

mod call;
mod metadata;
mod paths;
mod signals;
mod sockets;
mod unix;
mod writes;
mod zones;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::Pid;

pub use self::call::can_read_commands;
use self::call::{Answer, Call};
pub use self::metadata::CALLS as METADATA_CALLS;
pub use self::signals::CALLS as SIGNAL_CALLS;
pub use self::sockets::OwnListeners;
use self::sockets::Sockets;
use self::unix::{Address, UnixSockets};
pub use self::unix::{can_take_sockets, can_tell_peers};
pub use self::writes::CALLS as WRITE_CALLS;
use self::zones::Zones;
use super::probe::{self, Support};
use crate::files::within;
use crate::network::ProxyAccess;
use crate::{Level, Policy};

/// How soon a call that would have blocked is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// The processes of one command.
#[derive(Clone, Copy)]
pub struct Tree {
    pub supervisor: Pid,
    pub command: Pid,
}

/// Answers the calls of one command and its descendants.
pub struct Broker<'a> {
    zones: Option<Zones<'a>>,
    sockets: Option<Sockets<'a>>,
    unix: Option<UnixSockets>,
}

/// Whether a command under this policy has calls for a broker.
pub fn is_needed(policy: &Policy, support: &Support) -> bool {
    writes_files(policy, support) || connects_unix_sockets(policy, support)
}

/// Whether there is no network namespace to keep a command from the network.
pub fn makes_sockets(policy: &Policy, support: &Support) -> bool {
    support.level == Level::Landlock && !policy.network()
}

/// It then makes every other connection too, for which it needs the command's socket.
pub fn connects_unix_sockets(policy: &Policy, support: &Support) -> bool {
    support.brokers_unix_sockets && (support.can_take_sockets || makes_sockets(policy, support))
}

pub fn writes_files(policy: &Policy, support: &Support) -> bool {
    support.level == Level::Landlock
        || policy.granted_git_dirs().next().is_some()
        || !policy.missing_roots().is_empty()
}

/// Whether it must also open files for reading. Landlock can grant that only for what exists beside a
/// hidden path, and not for what the command makes there. Nor can it show one file in another's place.
pub fn opens_for_reading(policy: &Policy, support: &Support) -> bool {
    let in_workspace = |path: &Path| policy.workspace_roots().iter().any(|root| within(path, root));
    support.level == Level::Landlock
        && (!policy.missing_roots().is_empty()
            || !policy.copies().is_empty()
            || policy.hidden_paths().any(|path| in_workspace(path) && path.exists()))
}

impl<'a> Broker<'a> {
    pub fn new(
        policy: &'a Policy,
        support: &Support,
        own_listeners: &'a OwnListeners,
        proxy: Option<ProxyAccess>,
    ) -> Self {
        let has_own_network = support.level == Level::Namespaces && !policy.network();
        let unix = connects_unix_sockets(policy, support).then(|| UnixSockets::new(has_own_network));
        let kernel_refuses_the_rest = support.abi >= probe::ABI_TCP && unix.is_none();
        Self {
            zones: writes_files(policy, support).then(|| Zones::new(policy, support.level)),
            sockets: makes_sockets(policy, support)
                .then(|| Sockets::new(own_listeners, policy.host_ports(), proxy, kernel_refuses_the_rest)),
            unix,
        }
    }

    /// Answers until there is news on the lifeline. It leaves this thread with the command's capabilities.
    pub fn serve(mut self, listener: OwnedFd, tree: Tree, lifeline: BorrowedFd) {
        // If this fails the listener closes, and the calls fail.
        if super::exec::drop_capabilities().is_err() {
            return;
        }
        let listener = listener.as_fd();
        call::wake_synchronously(listener);
        let mut blocked: Vec<Call> = Vec::new();
        loop {
            let mut fds = [lifeline, listener].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let timeout = if blocked.is_empty() { None } else { Timespec::try_from(RETRY_INTERVAL).ok() };
            let _ = rustix::event::poll(&mut fds, timeout.as_ref());
            let [news, asked] = fds.map(|fd| fd.revents());
            if !news.is_empty() || asked.contains(PollFlags::HUP) {
                return;
            }
            if asked.contains(PollFlags::IN)
                && let Some(call) = Call::receive(listener)
            {
                blocked.push(call);
            }
            blocked.retain(|call| match self.answer(call, tree) {
                Ok(Answer::WouldBlock) => call.is_waiting(),
                answer => {
                    call.reply(answer);
                    false
                }
            });
        }
    }

    fn answer(&mut self, call: &Call, tree: Tree) -> Result<Answer, Errno> {
        match (call.number(), &self.zones) {
            (number, _) if SIGNAL_CALLS.contains(&number) => signals::answer(call, tree),
            (number, _) if sockets::CALLS.contains(&number) => self.answer_about_socket(call, tree),
            (number, Some(zones)) if METADATA_CALLS.contains(&number) => metadata::answer(call, zones),
            (_, Some(zones)) => writes::answer(call, zones),
            (_, None) => Err(Errno::NOSYS),
        }
    }

    fn answer_about_socket(&mut self, call: &Call, tree: Tree) -> Result<Answer, Errno> {
        let connects = call.number() == libc::SYS_connect;
        if let Some(unix) = &mut self.unix
            && (connects || call.number() == libc::SYS_bind)
        {
            let address = Address::of(call)?;
            match address.unix_name() {
                Some(name) if connects => return unix.connect(call, &address, name, tree),
                Some(name) => unix.note_binding(name),
                None if connects && self.sockets.is_none() => return address.connect_for(call),
                None => {}
            }
        }
        match &mut self.sockets {
            Some(sockets) => sockets.answer(call),
            // All that is left is a `bind`, which mounts and Landlock confine.
            None => Ok(Answer::Continue),
        }
    }
}
