//! Starting a command and waiting for it.
//!
//! Each command has a thread here, which does whatever may block, and a lifeline: a socket whose
//! closing, by [`Child::stop`] or by this process's death, ends the command and all its descendants.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;

use rustix::net::AddressFamily;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use crate::network::{self, HostPorts, Ports, ProxyAccess, ProxyListener, Relay};
use crate::streams::{Streams, TheirEnds};
use crate::toolchains::{Substitutes, Toolchains};
use crate::{Level, Mode, Policy, level, level_reason, platform};

const THREAD_STACK: usize = 256 * 1024;

/// A program to start, with all that it inherits.
#[derive(Clone, Debug)]
pub struct Command {
    /// The program is looked up in `env`'s `PATH`.
    pub argv: Vec<OsString>,
    pub cwd: PathBuf,
    /// The whole environment. A confined command loses the SSH agent, and gains its proxy and its caches.
    pub env: BTreeMap<OsString, OsString>,
    pub streams: Streams,
}

/// Whether a command runs under a policy or with the user's full access.
#[derive(Clone, Debug)]
pub enum Confinement {
    Policy(Policy),
    /// Outside the sandbox, with the user's approval.
    Escalated,
}

impl Confinement {
    /// The policy to enforce, unless the command has full access.
    pub fn enforced(&self) -> Option<&Policy> {
        match self {
            Self::Policy(policy) if policy.mode() != Mode::FullAccess => Some(policy),
            _ => None,
        }
    }
}

/// What becomes of the processes that still run when a command exits by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Leftovers {
    Ended,
    Kept,
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// As a shell reports it: 128 plus the number, for a signal.
    pub code: i32,
    /// The command left processes running, which were ended.
    pub ended_leftovers: bool,
}

impl Exit {
    /// For a command whose supervisor was killed, or that would not die.
    pub(crate) const KILLED: Self = Self { code: 128 + 9, ended_leftovers: false };

    pub(crate) fn new(status: ExitStatus, ended_leftovers: bool) -> Self {
        Self { code: status.code().unwrap_or(128 + status.signal().unwrap_or(0)), ended_leftovers }
    }
}

/// What the commands of one thread share: a private loopback and a temporary folder, each made when
/// the first command needs it.
#[derive(Clone, Default)]
pub struct Session(Arc<SessionState>);

#[derive(Default)]
pub(crate) struct SessionState {
    pub platform: platform::Shared,
    has_proxy: bool,
    host_ports: HostPorts,
    toolchains: Toolchains,
}

impl Session {
    pub fn new() -> Self {
        Self::default()
    }

    /// A session whose confined commands are pointed at [`Child::proxy`], unless they have the network.
    pub fn with_proxy() -> Self {
        Self(Arc::new(SessionState { has_proxy: true, ..SessionState::default() }))
    }

    /// Returns once the program runs. Dropping the future or the child ends it.
    pub async fn spawn(&self, command: Command, confinement: &Confinement) -> io::Result<Child> {
        self.spawn_inheriting(command, confinement, None).await
    }

    /// Like [`Self::spawn`], and the command gets `inherited` under its present number, which must be over 2.
    pub async fn spawn_inheriting(
        &self,
        command: Command,
        confinement: &Confinement,
        inherited: Option<OwnedFd>,
    ) -> io::Result<Child> {
        self.spawn_with(platform::run, command, confinement, inherited, Leftovers::Ended).await
    }

    /// Like [`Self::spawn`] outside the sandbox, but what the program leaves running when it exits by itself stays.
    pub async fn spawn_keeping_leftovers(&self, command: Command) -> io::Result<Child> {
        self.spawn_with(platform::run, command, &Confinement::Escalated, None, Leftovers::Kept).await
    }

    pub(crate) async fn spawn_with(
        &self,
        run: fn(Launch, &mut Progress) -> io::Result<()>,
        command: Command,
        confinement: &Confinement,
        inherited: Option<OwnedFd>,
        leftovers: Leftovers,
    ) -> io::Result<Child> {
        let (ours, mut streams) = command.streams.open()?;
        streams.inherited = inherited;
        let (near, far) = UnixStream::pair()?;
        let near = Arc::new(near);
        let (started, has_started) = oneshot::channel();
        let (exited, exit) = watch::channel(None);
        let mut child = Child {
            stdin: ours.stdin,
            stdout: ours.stdout,
            stderr: ours.stderr,
            proxy: None,
            lifeline: near.clone(),
            session: self.0.clone(),
            supervisor: None,
            exit,
        };
        let policy = confinement.enforced().cloned();
        let mut launch = Launch {
            command,
            policy,
            session: self.0.clone(),
            proxy: None,
            substitutes: Substitutes::default(),
            streams,
            leftovers,
            near,
            far,
        };
        let runtime = Handle::current();
        std::thread::Builder::new().name("command".into()).stack_size(THREAD_STACK).spawn(move || {
            let mut progress = Progress { started: Some(started), exited, proxy: None, relays: Vec::new() };
            let prepared = launch.prepare(&runtime, &mut progress);
            if let Err(error) = prepared.and_then(|()| run(launch, &mut progress)) {
                progress.report_failure(error);
            }
        })?;
        let started =
            has_started.await.map_err(|_| io::Error::other("the command was killed as it started"))??;
        child.proxy = started.proxy;
        child.supervisor = started.supervisor;
        Ok(child)
    }
}

/// A running command with all its descendants. Dropping it ends them.
pub struct Child {
    pub stdin: Option<Sender>,
    pub stdout: Option<Receiver>,
    pub stderr: Option<Receiver>,
    /// For whoever serves the command's proxy. Once it is dropped, connections are refused.
    pub proxy: Option<ProxyListener>,
    lifeline: Arc<UnixStream>,
    session: Arc<SessionState>,
    supervisor: Option<u32>,
    exit: watch::Receiver<Option<Exit>>,
}

impl Child {
    /// Waits until the command has exited and no descendant is left. Safe to cancel and to repeat.
    pub async fn wait(&mut self) -> Exit {
        self.exit.wait_for(Option::is_some).await.ok().and_then(|exit| *exit).unwrap_or(Exit::KILLED)
    }

    /// The ports on which the command listens. They cost nothing until they are awaited.
    pub fn ports(&self) -> Ports {
        Ports::new(self.session.clone(), self.supervisor, self.exit.clone())
    }

    /// Has the whole tree sent SIGTERM, and SIGKILL a moment later.
    pub fn stop(&self) {
        // This fails only when the other end has gone already.
        let _ = self.lifeline.shutdown(Shutdown::Write);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.stop();
    }
}

/// What a platform needs to run a command.
pub(crate) struct Launch {
    pub command: Command,
    pub policy: Option<Policy>,
    pub session: Arc<SessionState>,
    pub proxy: Option<ProxyAccess>,
    pub substitutes: Substitutes,
    pub streams: TheirEnds,
    pub leftovers: Leftovers,
    /// Our end of the lifeline.
    pub near: Arc<UnixStream>,
    /// The end for whoever ends the tree.
    pub far: UnixStream,
}

impl Launch {
    fn prepare(&mut self, runtime: &Handle, progress: &mut Progress) -> io::Result<()> {
        if self.command.argv.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the command is empty"));
        }
        let Some(policy) = &mut self.policy else { return Ok(()) };
        if level() == Level::None {
            let reason = level_reason().unwrap_or_default();
            let message = format!("no sandbox is available ({reason}), so a command runs only with approval");
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        let cwd = &self.command.cwd;
        policy.check_read(&cwd.canonicalize().map_err(|error| cannot_enter(cwd, &error))?)?;
        // A program should find that there is no agent, and not that its agent is broken.
        self.command.env.remove(OsStr::new("SSH_AUTH_SOCK"));
        self.substitutes =
            self.session.toolchains.prepare(&self.session.platform, policy, &mut self.command)?;
        if policy.network() {
            return Ok(());
        }
        let _context = runtime.enter();
        let loopback = &self.session.platform;
        if level() == Level::Namespaces {
            for port in policy.host_ports() {
                progress.relays.push(self.session.host_ports.open(loopback, *port)?);
            }
        }
        if self.session.has_proxy {
            let (listener, access) = ProxyListener::new(loopback.socket(AddressFamily::INET)?)?;
            network::point_at_proxy(&mut self.command.env, access.port);
            progress.proxy = Some(listener);
            self.proxy = Some(access);
        }
        Ok(())
    }
}

pub(crate) fn cannot_enter(cwd: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot enter {}: {error}", cwd.display()))
}

pub(crate) fn cannot_run(command: &Command, error: &io::Error) -> io::Error {
    let remedy = match error.kind() {
        io::ErrorKind::ArgumentListTooLong => "; put the text in a file instead",
        _ => "",
    };
    io::Error::new(error.kind(), format!("cannot run {}: {error}{remedy}", command.argv[0].display()))
}

/// What a [`Child`] learns when its program runs.
struct Started {
    proxy: Option<ProxyListener>,
    supervisor: Option<u32>,
}

/// Carries news from a command's thread to its [`Child`], which may have been dropped.
pub(crate) struct Progress {
    started: Option<oneshot::Sender<io::Result<Started>>>,
    exited: watch::Sender<Option<Exit>>,
    proxy: Option<ProxyListener>,
    /// The host's ports stay open until the command has ended.
    relays: Vec<Arc<Relay>>,
}

impl Progress {
    /// `supervisor` is given for a command in the private loopback.
    pub fn report_start(&mut self, supervisor: Option<u32>) {
        if let Some(started) = self.started.take() {
            let _ = started.send(Ok(Started { proxy: self.proxy.take(), supervisor }));
        }
    }

    fn report_failure(&mut self, error: io::Error) {
        self.relays.clear();
        if let Some(started) = self.started.take() {
            let _ = started.send(Err(error));
        }
    }

    pub fn report_exit(&mut self, exit: Exit) {
        self.relays.clear();
        self.exited.send_replace(Some(exit));
    }
}
