//! The front for one client on standard input and output.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Result, bail};

use super::relay;
use crate::settings::Settings;

pub fn serve(settings: &Settings) -> Result<ExitCode> {
    // As files, so that nothing is buffered or scanned for line ends.
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // Room for what the socket holds, so that a long thread seldom waits. It fails, harmlessly, on anything but a pipe.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(&stdout, 256 << 10);
    let daemon = match settings.connector().and_then(|connector| Ok(relay::connect(&connector)?)) {
        Ok(daemon) => daemon,
        Err(error) => {
            let reason = format!("{error:#}");
            crate::report("error", &reason);
            if !stdin.is_terminal() {
                relay::refuse(stdin, stdout, &reason)?;
            }
            return Ok(ExitCode::FAILURE);
        }
    };

    let client_finished = Arc::new(AtomicBool::new(false));
    let (to_daemon, finished) = (daemon.try_clone()?, client_finished.clone());
    thread::Builder::new().spawn(move || {
        if relay::copy(stdin, &to_daemon).is_ok() {
            finished.store(true, Ordering::SeqCst);
            // The daemon answers what it has been asked, then closes its side.
            let _ = to_daemon.shutdown(Shutdown::Write);
        }
    })?;
    let client_left = relay::copy(&daemon, stdout).is_err();
    if !client_left && !client_finished.load(Ordering::SeqCst) {
        bail!("the daemon closed the connection; start this command again, and resume the thread");
    }
    Ok(ExitCode::SUCCESS)
}
