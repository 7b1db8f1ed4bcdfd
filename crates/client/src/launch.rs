//! Starting a daemon that owes nothing to the process that started it.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::Connector;
use crate::connect::CONNECT_TIMEOUT;

const INHERITED: &[&str] =
    &["HOME", "CODEX_HOME", "PATH", "SHELL", "USER", "LANG", "TZ", "TMPDIR", "RUST_LOG"];
const INHERITED_PREFIXES: &[&str] = &["SSL_CERT_", "THREADKEEP_"];
const SECRET_WORDS: &[&str] = &["KEY", "TOKEN", "SECRET", "PASSWORD"];
const MAX_COMPLAINT_BYTES: u64 = 16 << 10;
const OPEN_DESCRIPTORS: &str = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };

/// Starts a daemon and waits until it listens or has exited; either way it closes its standard error.
/// Returns what it wrote there.
pub(crate) fn daemon(connector: &Connector) -> io::Result<String> {
    // This is a socket pair, because reading a pipe cannot time out.
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(CONNECT_TIMEOUT))?;
    let mut command = Command::new(&connector.program);
    command
        .args(["daemon", "run", "--background"])
        .current_dir("/")
        .env_clear()
        .envs(environment(connector))
        .env("THREADKEEP_HOME", connector.home.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(OwnedFd::from(theirs));
    detach(&mut command)?;
    // This child is only the go-between. Waiting fails, harmlessly, where SIGCHLD is ignored.
    let _ = command.spawn()?.wait();
    drop(command);

    let mut complaint = Vec::new();
    ours.take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint)?;
    Ok(String::from_utf8_lossy(&complaint).trim().trim_start_matches("error: ").to_owned())
}

fn environment(connector: &Connector) -> impl Iterator<Item = (&str, OsString)> {
    connector.hello.env.iter().filter_map(|(name, value)| {
        let name = name.to_str()?;
        let wanted =
            INHERITED.contains(&name) || INHERITED_PREFIXES.iter().any(|start| name.starts_with(start));
        if !wanted || SECRET_WORDS.iter().any(|word| name.contains(word)) {
            return None;
        }
        // The daemon runs in `/`, where a relative folder would be another one.
        let is_folder = name == "CODEX_HOME" && !value.is_empty();
        Some((name, if is_folder { connector.hello.cwd.join(value).into() } else { value.clone() }))
    })
}

/// Takes the command out of this process's session and tree, which an editor kills when it closes, and
/// keeps this process's descriptors and ignored signals from it.
#[expect(unsafe_code)]
fn detach(command: &mut Command) -> io::Result<()> {
    let descriptors: Vec<RawFd> = std::fs::read_dir(OPEN_DESCRIPTORS)?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&descriptor| descriptor > libc::STDERR_FILENO)
        .collect();
    // SAFETY: between fork and exec the closure allocates nothing and makes only async-signal-safe calls.
    unsafe {
        command.pre_exec(move || {
            rustix::process::setsid()?;
            for &descriptor in &descriptors {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGCHLD] {
                libc::signal(signal, libc::SIG_DFL);
            }
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => Ok(()),
                _ => libc::_exit(0),
            }
        });
    }
    Ok(())
}
