//! The process that starts a command and sees to it that nothing of it is left.
//!
//! It shares the daemon's memory, so the rules in [`super::clone`] hold for all of this file but the
//! making of a [`Plan`]. A command cannot look into it: it has fewer capabilities or a Landlock domain.

use std::cell::Cell;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::{Pid, Resource, Signal, WaitOptions, getpid};

use super::clone::{self, Stack};
use super::exec::{Program, Restrictions};
use super::mounts::Mounts;
use super::{StartFailure, Step, checked};
use crate::Exit;
use crate::process::Leftovers;
use crate::streams::TheirEnds;

/// For what a command leaves behind to finish by itself, like the `tee` of `> >(tee log)`.
const LINGER: Duration = Duration::from_millis(100);
/// Between SIGTERM and SIGKILL, for a program to remove its lock files.
const GRACE: Duration = Duration::from_millis(200);
/// For SIGKILL to work. It does not on what `sudo` started.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

const F_SETSIG: libc::c_int = 10;

/// Everything that the supervisor needs, made beforehand, and what it has to tell.
pub struct Plan {
    /// Absent in a trial of the sandbox itself.
    program: Option<Program>,
    pub mounts: Option<Mounts>,
    pub restrictions: Option<Restrictions>,
    pub(super) leftovers: Leftovers,
    /// The supervisor has copies of these descriptors, under the numbers below.
    handed_over: Cell<Option<(TheirEnds, UnixStream)>>,
    stdio: [Option<RawFd>; 3],
    inherited: Option<RawFd>,
    lifeline: RawFd,
    is_terminal: bool,
    command_stack: (*mut std::ffi::c_void, Stack),
    pub(super) failure: OnceLock<StartFailure>,
    pub command: OnceLock<Pid>,
    pub exit: OnceLock<Exit>,
}

impl Plan {
    pub fn new(program: Option<Program>, streams: TheirEnds, lifeline: UnixStream) -> Self {
        let mut stack = Stack::new();
        Self {
            program,
            mounts: None,
            restrictions: None,
            leftovers: Leftovers::Ended,
            stdio: [streams.stdin.as_ref(), Some(&streams.stdout), Some(&streams.stderr)]
                .map(|fd| fd.map(AsRawFd::as_raw_fd)),
            inherited: streams.inherited.as_ref().map(AsRawFd::as_raw_fd),
            lifeline: lifeline.as_raw_fd(),
            is_terminal: streams.is_terminal,
            handed_over: Cell::new(Some((streams, lifeline))),
            command_stack: (stack.top(), stack),
            failure: OnceLock::new(),
            command: OnceLock::new(),
            exit: OnceLock::new(),
        }
    }

    pub fn close_handed_over(&self) {
        self.handed_over.take();
    }
}

pub fn main(plan: &Plan) {
    // SAFETY: this process has its own copy of the descriptor, and never closes it.
    let lifeline = unsafe { BorrowedFd::borrow_raw(plan.lifeline) };
    match start(plan) {
        Ok((mut tree, listener)) => {
            let _ = plan.command.set(tree.command);
            tell(lifeline, listener);
            let _ = plan.exit.set(tree.finish(lifeline, plan.leftovers));
            tell(lifeline, None);
        }
        Err(failure) => drop(plan.failure.set(failure)),
    }
}

/// Sends a byte, and with it the descriptor on which the broker hears the command's calls.
fn tell(lifeline: BorrowedFd, listener: Option<OwnedFd>) {
    let descriptor = listener.as_ref().map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    // This fails only when the daemon has gone.
    let _ = rustix::net::sendmsg(lifeline, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL);
}

fn start(plan: &Plan) -> Result<(Tree, Option<OwnedFd>), StartFailure> {
    take_descriptors(plan).step("arranging descriptors")?;
    rustix::process::setpgid(None, None).step("leaving the daemon's process group")?;
    rustix::thread::set_name(c"tk-supervisor").step("naming the supervisor")?;
    match &plan.mounts {
        Some(mounts) => mounts.apply()?,
        None => rustix::process::set_child_subreaper(Some(getpid())).step("adopting orphans")?,
    }
    if plan.stdio[0].is_none() {
        // Not an empty pipe, which programs such as ripgrep would read in place of files.
        let null = rustix::fs::open(c"/dev/null", OFlags::CLOEXEC, Mode::empty());
        null.and_then(rustix::stdio::dup2_stdin).step("opening /dev/null")?;
    }
    let exits = watch_children().step("watching for exits")?;

    let (listener, failure) = (Cell::new(None), Cell::new(None));
    let command = || failure.set(become_command(plan, &listener).err());
    // Descriptors are shared until the exec, which is how the listener gets here.
    let flags = libc::CLONE_VFORK | libc::CLONE_FILES | libc::SIGCHLD;
    // SAFETY: the stack is used only here, and CLONE_VFORK returns after the exec or the exit.
    let command =
        unsafe { clone::clone(flags, plan.command_stack.0, &command) }.step("starting a process")?;
    if let Some(failure) = failure.get() {
        let _ = rustix::process::waitpid(Some(command), WaitOptions::empty());
        return Err(failure);
    }
    close_range(0, 2);
    if let Some(inherited) = plan.inherited {
        close_range(inherited, inherited);
    }
    // Only a second line of defence, so the command runs without it too.
    let killing_pipe = if plan.mounts.is_none() { kill_group_when_we_die(command).ok() } else { None };
    Ok((Tree { command, exits, killing_pipe, status: None, is_empty: false }, listener.take()))
}

fn become_command(plan: &Plan, listener: &Cell<Option<OwnedFd>>) -> Result<(), StartFailure> {
    rustix::process::setsid().step("starting a session")?;
    if plan.is_terminal {
        rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()).step("taking the terminal")?;
    }
    if let Some(restrictions) = &plan.restrictions {
        listener.set(restrictions.apply()?);
    }
    plan.program.as_ref().map_or(Ok(()), |program| program.execute().map(drop))
}

/// Puts the command's streams in place, and lets go of the daemon's sockets, locks and other lifelines.
fn take_descriptors(plan: &Plan) -> Result<(), Errno> {
    for (source, target) in plan.stdio.into_iter().zip(0..) {
        if let Some(source) = source {
            // SAFETY: nothing in this process uses the daemon's standard streams.
            checked(unsafe { libc::dup2(source, target) })?;
        }
    }
    if let Some(inherited) = plan.inherited {
        // SAFETY: the request takes an integer, and changes only this process's own table.
        checked(unsafe { libc::fcntl(inherited, libc::F_SETFD, 0) })?;
    }
    let ruleset = plan.restrictions.as_ref().and_then(|it| it.ruleset.as_ref());
    let layers = plan.mounts.as_ref().and_then(|mounts| mounts.layers_namespace);
    let mut kept = [Some(plan.lifeline), ruleset.map(AsRawFd::as_raw_fd), plan.inherited, layers];
    kept.sort_unstable();
    let mut first = 3;
    for descriptor in kept.into_iter().flatten() {
        close_range(first, descriptor - 1);
        first = descriptor + 1;
    }
    close_range(first, RawFd::MAX);
    Ok(())
}

fn close_range(first: RawFd, last: RawFd) {
    // SAFETY: this process has its own table, and uses none of these descriptors again.
    unsafe {
        if first <= last && libc::syscall(libc::SYS_close_range, first, last, 0) != 0 {
            // Before Linux 5.9.
            let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
            for fd in first..=last.min(limit.try_into().unwrap_or(RawFd::MAX)) {
                libc::close(fd);
            }
        }
    }
}

/// Forgets the daemon's handlers and ignored signals, and returns a descriptor for SIGCHLD.
fn watch_children() -> Result<OwnedFd, Errno> {
    let mut set = MaybeUninit::uninit();
    // SAFETY: this process has its own dispositions, the set is initialized first, and the result is new.
    unsafe {
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
        let fd = checked(libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
        Ok(OwnedFd::from_raw_fd(fd as RawFd))
    }
}

/// Whatever kills the daemon by name or for its memory kills us too. A PID namespace ends with us;
/// without one, we hold a pipe whose ends each send the group SIGKILL when the other closes.
fn kill_group_when_we_die(group: Pid) -> Result<[RawFd; 2], Errno> {
    let (reader, writer) = rustix::pipe::pipe()?;
    let ends = [reader.into_raw_fd(), writer.into_raw_fd()];
    for end in ends {
        let owner = -group.as_raw_nonzero().get();
        for (request, value) in
            [(libc::F_SETOWN, owner), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
        {
            // SAFETY: each request takes an integer.
            checked(unsafe { libc::fcntl(end, request, value) })?;
        }
    }
    Ok(ends)
}

/// The command and its descendants. Orphans become our children, so no children means none at all.
struct Tree {
    command: Pid,
    exits: OwnedFd,
    /// The ends that [`kill_group_when_we_die`] holds.
    killing_pipe: Option<[RawFd; 2]>,
    status: Option<ExitStatus>,
    is_empty: bool,
}

impl Tree {
    fn finish(&mut self, lifeline: BorrowedFd, leftovers: Leftovers) -> Exit {
        while self.status.is_none() && !self.wait(Some(lifeline), None) {}
        if let (Some(status), Leftovers::Kept) = (self.status, leftovers) {
            for end in self.killing_pipe.into_iter().flatten() {
                // SAFETY: the request takes an integer. Without `O_ASYNC`, the pipe sends no signal.
                unsafe { libc::fcntl(end, libc::F_SETFL, 0) };
            }
            return Exit::new(status, false);
        }
        let exited_itself = self.status.is_some();
        if exited_itself {
            self.wait_until_empty(LINGER, None);
        }
        let ended_leftovers = exited_itself && !self.is_empty;
        if !self.is_empty {
            self.signal(Signal::TERM);
            self.wait_until_empty(GRACE, None);
            self.wait_until_empty(KILL_TIMEOUT, Some(Signal::KILL));
        }
        self.status.map_or(Exit::KILLED, |status| Exit::new(status, ended_leftovers))
    }

    /// Sends `signal` anew after each exit, which may have handed us more children.
    fn wait_until_empty(&mut self, limit: Duration, signal: Option<Signal>) {
        let began = Instant::now();
        while !self.is_empty
            && let Some(left) = limit.checked_sub(began.elapsed())
        {
            if let Some(signal) = signal {
                self.signal(signal);
            }
            // An orphan whose parent was not our child arrives without a signal.
            let left = if signal.is_some() { left.min(Duration::from_millis(10)) } else { left };
            self.wait(None, Timespec::try_from(left).ok());
        }
    }

    /// Handles what happens next. Returns whether the lifeline has closed.
    fn wait(&mut self, lifeline: Option<BorrowedFd>, timeout: Option<Timespec>) -> bool {
        let exits = self.exits.as_fd();
        let mut fds =
            [exits, lifeline.unwrap_or(exits)].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let _ = rustix::event::poll(&mut fds, timeout.as_ref());
        let closed = fds[1].revents();
        let _ = rustix::io::read(exits, &mut [0; size_of::<libc::signalfd_siginfo>()]);
        loop {
            match rustix::process::wait(
                WaitOptions::NOHANG | WaitOptions::from_bits_retain(libc::__WALL as u32),
            ) {
                Ok(Some((pid, status))) if pid == self.command => {
                    self.status.get_or_insert(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(_) => {
                    self.is_empty = true;
                    break;
                }
            }
        }
        lifeline.is_some() && !closed.is_empty()
    }

    fn signal(&self, signal: Signal) {
        if getpid().is_init() {
            // SAFETY: no memory is involved. For PID 1, -1 means every other process of its namespace.
            unsafe { libc::kill(-1, signal.as_raw()) };
            return;
        }
        // An id is safe to use only while it belongs to a child that we have not reaped.
        let mut list = [0; 4096];
        let length = rustix::fs::open(c"/proc/thread-self/children", OFlags::CLOEXEC, Mode::empty())
            .and_then(|file| rustix::io::read(file, &mut list))
            .unwrap_or(0);
        let children = list[..length]
            .split_inclusive(|&byte| byte == b' ')
            .filter_map(|word| Pid::from_raw(str::from_utf8(word.strip_suffix(b" ")?).ok()?.parse().ok()?))
            .filter(|&child| child != self.command);
        for child in children.chain(self.status.is_none().then_some(self.command)) {
            if rustix::process::kill_process_group(child, signal).is_err() {
                let _ = rustix::process::kill_process(child, signal);
            }
        }
    }
}
