//! Running a command on Linux.
//!
//! ```text
//! the command's thread    prepares a plan, then waits, as the broker where one is needed
//! └─ supervisor           PID 1 of the new namespaces, or else a subreaper; mounts; ends the tree
//!    └─ command           gives up privileges, takes on Landlock and seccomp, executes the program
//! ```
//!
//! Both processes are cloned with `CLONE_VM`, so starting one costs the same however large the daemon
//! is. See [`clone`] for what that asks of their code.
#![allow(unsafe_code)]

mod apparmor;
mod broker;
mod clone;
mod exec;
mod layers;
mod listeners;
mod mounts;
mod namespaces;
mod probe;
mod ruleset;
mod seccomp;
mod supervisor;

use std::ffi::CStr;
use std::io::{self, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use self::broker::{Broker, Tree};
use self::exec::{Program, Restrictions};
pub use self::layers::CacheLayers;
pub use self::listeners::listening_ports;
use self::mounts::Mounts;
pub use self::namespaces::Shared;
use self::probe::Support;
use self::supervisor::Plan;
use crate::process::{Launch, Progress, cannot_enter, cannot_run};
use crate::toolchains::Substitutes;
use crate::{Exit, Level, Policy};

/// Devices that every command may read and write.
const DEVICES: [&CStr; 6] =
    [c"/dev/null", c"/dev/zero", c"/dev/full", c"/dev/random", c"/dev/urandom", c"/dev/tty"];

pub fn level() -> (Level, Option<&'static str>) {
    let support = probe::support();
    (support.level, support.reason.as_deref())
}

pub fn remedy() -> Option<String> {
    if probe::support().namespaces_are_refused() { apparmor::remedy() } else { None }
}

pub fn run(launch: Launch, progress: &mut Progress) -> io::Result<()> {
    let Launch { command, policy, session, proxy, substitutes, streams, leftovers, near, far } = launch;
    let program = Program::new(&command)?;
    let terminal = streams.is_terminal.then(|| streams.stdout.try_clone()).transpose()?;
    let mut plan = Plan::new(Some(program), streams, far);
    plan.leftovers = leftovers;
    let mut join = None;
    let mut broker = None;
    if let Some(policy) = &policy {
        let support = probe::support();
        if let Some(user) = &support.user_namespace {
            join = Some(session.platform.namespaces(user.as_fd(), policy.network())?);
        }
        confine(&mut plan, support, policy, &substitutes, terminal.as_ref().map(AsFd::as_fd))?;
        if broker::is_needed(policy, support) {
            broker = Some(Broker::new(policy, support, &session.platform.own_listeners, proxy));
        }
    }
    drop(terminal);
    let has_private_loopback = join.is_some() && policy.as_ref().is_some_and(|policy| !policy.network());
    supervise(plan, join, broker, &near, |event| match event {
        Event::Started(supervisor) => progress.report_start(has_private_loopback.then_some(supervisor)),
        Event::Exited(exit) => progress.report_exit(exit),
    })
    .map_err(|failure| match failure {
        StartFailure::Directory(errno) => cannot_enter(&command.cwd, &errno.into()),
        StartFailure::Program(errno) => cannot_run(&command, &errno.into()),
        StartFailure::Setup(..) => failure.into(),
    })
}

fn confine(
    plan: &mut Plan,
    support: &Support,
    policy: &Policy,
    substitutes: &Substitutes,
    terminal: Option<BorrowedFd>,
) -> io::Result<()> {
    let also_writable = substitutes.caches.roots().chain(terminal);
    let ruleset = ruleset::build(policy, support, also_writable).map_err(io::Error::other)?;
    plan.restrictions = Some(Restrictions { ruleset, filter: seccomp::Filter::new(policy, support) });
    if support.level == Level::Namespaces {
        plan.mounts = Some(Mounts::new(policy, substitutes)?);
    }
    Ok(())
}

enum Event {
    /// With the supervisor's id.
    Started(u32),
    Exited(Exit),
}

/// Runs a plan to its end, on a thread that does nothing else meanwhile.
fn supervise(
    plan: Plan,
    join: Option<namespaces::Join>,
    broker: Option<Broker>,
    mut lifeline: &UnixStream,
    mut report: impl FnMut(Event),
) -> Result<(), StartFailure> {
    clone::block_signals();
    let body = || supervisor::main(&plan);
    let supervisor = match join {
        Some(join) => join.start(&body)?,
        None => clone::Process::start(0, &body).step("starting a process")?,
    };
    plan.close_handed_over();
    // The supervisor writes a byte when the program runs, and another when the tree is gone. Waiting
    // for its exit instead would add the time that the kernel takes to remove its mounts.
    if let Some(listener) = wait_for_start(lifeline) {
        report(Event::Started(supervisor.pid.as_raw_nonzero().get().unsigned_abs()));
        if let (Some(broker), Some(listener), Some(&command)) = (broker, listener, plan.command.get()) {
            broker.serve(listener, Tree { supervisor: supervisor.pid, command }, lifeline.as_fd());
        }
        let _ = lifeline.read_exact(&mut [0]);
        report(Event::Exited(plan.exit.get().copied().unwrap_or(Exit::KILLED)));
    }
    drop(supervisor);
    plan.failure.get().map_or(Ok(()), |failure| Err(*failure))
}

/// Gives `None` if the program did not start, and else the filter's listener, if it has one.
fn wait_for_start(lifeline: &UnixStream) -> Option<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(
            lifeline,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    });
    let listener = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    received.is_ok_and(|message| message.bytes == 1).then_some(listener)
}

/// Why a program did not start. A cloned process can make one, as it needs no allocation.
#[derive(Clone, Copy, Debug)]
enum StartFailure {
    Directory(Errno),
    Program(Errno),
    Setup(&'static str, Errno),
}

impl From<StartFailure> for io::Error {
    fn from(failure: StartFailure) -> Self {
        match failure {
            StartFailure::Directory(errno) | StartFailure::Program(errno) => errno.into(),
            StartFailure::Setup(step, errno) => {
                io::Error::other(format!("the sandbox failed at {step}: {errno}"))
            }
        }
    }
}

trait Step<T> {
    fn step(self, name: &'static str) -> Result<T, StartFailure>;
}

impl<T> Step<T> for Result<T, Errno> {
    fn step(self, name: &'static str) -> Result<T, StartFailure> {
        self.map_err(|errno| StartFailure::Setup(name, errno))
    }
}

/// The result of a call through libc.
fn checked(result: impl Into<i64>) -> Result<i64, Errno> {
    match result.into() {
        -1 => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        value => Ok(value),
    }
}

/// Opens a resolved path. A link in it was planted since, and would turn a rule on another place.
fn open_path(path: impl rustix::path::Arg) -> Result<OwnedFd, Errno> {
    rustix::fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}
