//! Other Unix systems: Seatbelt confines where there is one, and a tree is its process group.
#![cfg_attr(target_os = "linux", allow(dead_code))] // There it is built only to be tested.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use rustix::net::AddressFamily;
use tokio::net::TcpSocket;

use crate::process::{Launch, Leftovers, Progress, cannot_run};
use crate::{Exit, LEVEL_VARIABLES, Level, Policy, limits, seatbelt};

/// Waits for the lifeline to close, then ends the group `$0`. A line on the lifeline calls that off.
const WATCHDOG: &str = r#"read _ && exit; kill -s TERM -- "-$0" && sleep 0.2 && kill -s KILL -- "-$0""#;

/// The commands of a session have nothing to share on this platform.
#[derive(Default)]
pub struct Shared;

/// Only Linux can put a layer over a cache.
#[derive(Default)]
pub struct CacheLayers;

impl CacheLayers {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        std::iter::empty()
    }
}

impl Shared {
    pub fn layer_caches(&self, _policy: &Policy, _caches: &[PathBuf]) -> CacheLayers {
        CacheLayers
    }

    /// A TCP socket that does not block.
    pub fn socket(&self, family: AddressFamily) -> io::Result<OwnedFd> {
        let socket = if family == AddressFamily::INET { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
        socket?.as_fd().try_clone_to_owned()
    }
}

/// There is no private loopback to look into.
pub fn listening_ports(_supervisor: u32) -> Vec<u16> {
    Vec::new()
}

pub fn level() -> (Level, Option<&'static str>) {
    static FAULT: OnceLock<Option<String>> = OnceLock::new();
    let fault = FAULT.get_or_init(|| {
        if !cfg!(target_os = "macos") {
            return Some("the sandbox needs Linux or macOS".into());
        }
        if std::env::var(LEVEL_VARIABLES[0]).is_ok_and(|wanted| wanted.eq_ignore_ascii_case("none")) {
            return Some(format!("{} is none", LEVEL_VARIABLES[0]));
        }
        seatbelt::probe::try_out(seatbelt::LAUNCHER.as_ref()).err().map(|error| error.to_string())
    });
    (if fault.is_none() { Level::Seatbelt } else { Level::None }, fault.as_deref())
}

pub fn remedy() -> Option<String> {
    None
}

#[allow(unsafe_code)]
pub fn run(launch: Launch, progress: &mut Progress) -> io::Result<()> {
    let Launch { command, streams, leftovers, near, far, policy, proxy, .. } = launch;
    let mut argv = command.argv.clone();
    if let Some(policy) = &policy {
        let arguments = seatbelt::arguments(policy, proxy.map(|proxy| proxy.port));
        argv.splice(..0, [seatbelt::LAUNCHER.into()].into_iter().chain(arguments));
    }
    let mut builder = Command::new(&argv[0]);
    builder.args(&argv[1..]).current_dir(&command.cwd).env_clear().envs(&command.env);
    builder.stdin(streams.stdin.map_or_else(Stdio::null, Stdio::from));
    builder.stdout(streams.stdout).stderr(streams.stderr);
    let is_terminal = streams.is_terminal;
    let inherited = streams.inherited;
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe {
        builder.pre_exec(move || {
            rustix::process::setsid()?;
            if is_terminal {
                rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
            }
            if let Some(inherited) = &inherited {
                rustix::io::fcntl_setfd(inherited, rustix::io::FdFlags::empty())?;
            }
            Ok(limits::restore_file_limit()?)
        })
    };
    let mut child = builder.spawn().map_err(|error| cannot_run(&command, &error))?;
    drop(builder);

    let watchdog = Command::new("/bin/sh")
        .args(["-c", WATCHDOG, &child.id().to_string()])
        .stdin(OwnedFd::from(far))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn();
    match watchdog {
        Ok(_) => progress.report_start(None),
        Err(_) => child.kill()?,
    }
    let status = child.wait()?;
    if leftovers == Leftovers::Kept {
        // This fails if the command was stopped, and its group is then ended.
        let _ = (&*near).write_all(b"\n");
    }
    let _ = near.shutdown(Shutdown::Write);
    watchdog?.wait()?;
    progress.report_exit(Exit::new(status, false));
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

    use crate::process::Leftovers;
    use crate::{Command, Confinement, Session, Streams};

    #[tokio::test]
    async fn stopping_ends_a_group_that_ignores_sigterm() {
        let command = Command {
            argv: ["/bin/sh", "-c", "trap '' TERM; sleep 600 & echo ready; wait"].map(Into::into).into(),
            cwd: "/".into(),
            env: [("PATH".into(), "/usr/bin:/bin".into())].into(),
            streams: Streams::Merged { stdin: false },
        };
        let session = Session::new();
        let started =
            session.spawn_with(super::run, command, &Confinement::Escalated, None, Leftovers::Ended);
        let mut child = started.await.unwrap();
        let (mut output, mut text) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        output.read_line(&mut text).await.unwrap();
        child.stop();
        assert_eq!(child.wait().await.code, 137);
        // The pipe closes only when `sleep` has gone too.
        output.read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "ready\n");
    }

    #[tokio::test]
    async fn leftovers_that_are_kept_outlive_the_command() {
        let command = Command {
            argv: ["/bin/sh", "-c", "exec 3<&0; (read _ <&3; echo alive) &"].map(Into::into).into(),
            cwd: "/".into(),
            env: [("PATH".into(), "/usr/bin:/bin".into())].into(),
            streams: Streams::Merged { stdin: true },
        };
        let session = Session::new();
        let started = session.spawn_with(super::run, command, &Confinement::Escalated, None, Leftovers::Kept);
        let mut child = started.await.unwrap();
        assert_eq!(child.wait().await.code, 0);
        child.stdin = None;
        let mut text = String::new();
        child.stdout.take().unwrap().read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "alive\n");
    }
}
