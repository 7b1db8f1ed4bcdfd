//! Finds the best level by trying it: containers and security modules refuse in many ways.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use super::supervisor::Plan;
use super::{Shared, broker, checked, confine, namespaces, seccomp, supervise};
use crate::streams::TheirEnds;
use crate::toolchains::Substitutes;
use crate::{LEVEL_VARIABLES, Level, Mode, Policy, PolicySpec};

// The Landlock versions that brought each control.
pub const ABI_REFER: i32 = 2;
pub const ABI_TRUNCATE: i32 = 3;
pub const ABI_TCP: i32 = 4;
pub const ABI_SCOPES: i32 = 6;
pub const ABI_UNIX_SOCKETS: i32 = 9;

const REFUSED: &str = "user namespaces are refused";

/// What this kernel was found to allow.
pub struct Support {
    pub level: Level,
    pub reason: Option<String>,
    /// Landlock's version, or 0.
    pub abi: i32,
    pub user_namespace: Option<OwnedFd>,
    /// Landlock cannot confine Unix sockets here, and a broker can.
    pub brokers_unix_sockets: bool,
    pub can_take_sockets: bool,
}

impl Support {
    fn new(level: Level, reason: Option<String>, abi: i32, user_namespace: Option<OwnedFd>) -> Self {
        let brokers_unix_sockets = level != Level::None
            && abi < ABI_UNIX_SOCKETS
            && broker::can_read_commands()
            && broker::can_tell_peers();
        let can_take_sockets = brokers_unix_sockets && broker::can_take_sockets();
        Self { level, reason, abi, user_namespace, brokers_unix_sockets, can_take_sockets }
    }

    /// As opposed to working, or to not being wanted.
    pub fn namespaces_are_refused(&self) -> bool {
        self.reason.as_ref().is_some_and(|reason| reason.starts_with(REFUSED))
    }
}

pub fn support() -> &'static Support {
    static SUPPORT: OnceLock<Support> = OnceLock::new();
    // On a thread of its own, because cloning blocks the thread's signals.
    SUPPORT.get_or_init(|| {
        let probed = std::thread::Builder::new().spawn(probe).ok().and_then(|thread| thread.join().ok());
        probed.unwrap_or_else(|| unsupported("no thread could be started to try it".into()))
    })
}

fn unsupported(reason: String) -> Support {
    Support::new(Level::None, Some(reason), 0, None)
}

fn probe() -> Support {
    if seccomp::ARCHITECTURE.is_none() {
        return unsupported("the sandbox needs an x86-64 or ARM64 processor".into());
    }
    let [wanted, wanted_abi] =
        LEVEL_VARIABLES.map(|name| std::env::var(name).unwrap_or_default().to_lowercase());
    let abi = landlock_abi().min(wanted_abi.parse::<u8>().map_or(i32::MAX, i32::from));
    let lowered = format!("{} is {wanted}", LEVEL_VARIABLES[0]);
    let reason = match wanted.as_str() {
        "none" => return unsupported(lowered),
        "landlock" => lowered,
        _ => match namespaces::user_namespace()
            .and_then(|user| attempt(Support::new(Level::Namespaces, None, abi, Some(user))))
        {
            Ok(support) => return support,
            Err(error) => format!("{REFUSED}: {error}"),
        },
    };
    if abi == 0 {
        return unsupported(format!("{reason}, and the kernel has no Landlock"));
    }
    if !broker::can_read_commands() {
        return unsupported(format!("{reason}, and a process may not read its children's memory"));
    }
    attempt(Support::new(Level::Landlock, Some(reason.clone()), abi, None))
        .unwrap_or_else(|error| unsupported(format!("{reason}, and {error}")))
}

fn landlock_abi() -> i32 {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory.
    let abi =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0_usize, VERSION) };
    checked(abi).unwrap_or(0) as i32
}

fn attempt(mut support: Support) -> io::Result<Support> {
    if support.brokers_unix_sockets && rehearse(&support).is_ok() {
        return Ok(support);
    }
    // A process can have one broker, and some containers bring their own.
    support.brokers_unix_sockets = false;
    rehearse(&support).map(|()| support)
}

/// Takes every step of starting a confined command but the last.
fn rehearse(support: &Support) -> io::Result<()> {
    let policy = Policy::new(PolicySpec { mode: Mode::ReadOnly, ..PolicySpec::default() });
    let (near, far) = UnixStream::pair()?;
    let (stdout, stderr) = io::pipe()?;
    let streams = TheirEnds {
        stdin: None,
        stdout: stdout.into(),
        stderr: stderr.into(),
        is_terminal: false,
        inherited: None,
    };
    let mut plan = Plan::new(None, streams, far);
    confine(&mut plan, support, &policy, &Substitutes::default(), None)?;
    let shared = Shared::default();
    let join =
        support.user_namespace.as_ref().map(|user| shared.namespaces(user.as_fd(), false)).transpose()?;
    supervise(plan, join, None, &near, |_| {})?;
    Ok(())
}
