//! The front for every client that connects to a Unix socket.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::Mode;
use threadkeep_client::{Connector, check_peer};
use threadkeep_protocol::SocketAddress;

use super::relay;

/// Each takes two descriptors, of the usual 1,024.
const MAX_CLIENTS: usize = 500;
/// How long a client that cannot be served has to send the request that the reason will answer.
const REFUSAL_WAIT: Duration = Duration::from_secs(5);

pub fn serve(path: Option<PathBuf>, connector: &Connector) -> Result<ExitCode> {
    // A daemon that cannot start should fail this command, not each client later.
    relay::connect(connector)?;
    let path = path.unwrap_or_else(|| connector.home.path().join("app-server.sock"));
    let listener = bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
    crate::report("listening", format_args!("unix://{}", path.display()));

    let clients = &AtomicUsize::new(0);
    thread::scope(|scope| {
        loop {
            let served = listener.accept().and_then(|(client, _)| {
                check_peer(&client)?;
                if clients.load(Ordering::SeqCst) >= MAX_CLIENTS {
                    return Err(io::Error::other(format!("{MAX_CLIENTS} clients are already connected")));
                }
                thread::Builder::new().spawn_scoped(scope, move || {
                    clients.fetch_add(1, Ordering::SeqCst);
                    if let Err(error) = serve_client(&client, connector) {
                        crate::report("warning", format_args!("cannot serve a client: {error:#}"));
                    }
                    clients.fetch_sub(1, Ordering::SeqCst);
                })
            });
            if let Err(error) = served {
                crate::report("warning", format_args!("turned a client away: {error}"));
                // Out of descriptors, `accept` would fail again at once.
                thread::sleep(Duration::from_millis(100));
            }
        }
    })
}

fn bind(path: &Path) -> Result<UnixListener> {
    let address = SocketAddress::new(path)?;
    if let Ok(existing) = fs::symlink_metadata(path) {
        ensure!(existing.file_type().is_socket(), "it exists and is not a socket; choose another path");
        match UnixStream::connect(address.path()) {
            Ok(_) => bail!("another server is listening there; stop it, or choose another path"),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            Err(error) => return Err(error.into()),
        }
    }
    // The mask makes the socket private from its first moment. No other thread is running yet.
    let mask = rustix::process::umask(Mode::from_raw_mode(0o177));
    let listener = UnixListener::bind(address.path());
    rustix::process::umask(mask);
    Ok(listener?)
}

/// Each client has its own connection, so one that comes after a daemon's death starts the next.
fn serve_client(client: &UnixStream, connector: &Connector) -> Result<()> {
    let daemon = &match relay::connect(connector) {
        Ok(daemon) => daemon,
        Err(error) => {
            let told = client.set_read_timeout(Some(REFUSAL_WAIT));
            let _ = told.and_then(|()| relay::refuse(client, client, &error.to_string()));
            return Err(error.into());
        }
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || {
            let _ = relay::copy(client, daemon);
            let _ = daemon.shutdown(Shutdown::Write);
        })?;
        let _ = relay::copy(daemon, client);
        // Wakes the other thread, whichever socket it is blocked on.
        let _ = client.shutdown(Shutdown::Both);
        let _ = daemon.shutdown(Shutdown::Both);
        Ok(())
    })
}
