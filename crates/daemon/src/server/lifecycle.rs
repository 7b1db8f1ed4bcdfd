//! Becoming the home's one daemon, serving, and leaving.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use threadkeep_protocol::{Hello, Home, SocketAddress};
use threadkeep_store::{Store, StoreError};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};

use super::{file_system, logging};
use crate::daemon::Daemon;
use crate::{methods, pools, thread};

/// How long running turns get to store their ends, and then clients to read them.
const GRACE: Duration = Duration::from_secs(5);
const FAREWELL: Duration = Duration::from_millis(500);

/// How to run a daemon.
pub struct Options {
    pub home: Home,
    /// The `-c` flags and the profile for clients that come with no front.
    pub overrides: Vec<String>,
    pub profile: Option<String>,
    /// Started by a front: it lets go of standard error once it listens, and exits when idle.
    pub background: bool,
    /// Rebuild the thread, search and usage indexes from the logs first.
    pub reindex: bool,
}

/// Why a daemon did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("a daemon is already running for this home; `threadkeep daemon stop` ends it")]
    AlreadyRunning,
    #[error(
        "{} is on a network file system ({kind}), where the store could be damaged; move it to a local disk, and set THREADKEEP_HOME to that folder",
        home.display()
    )]
    OnNetwork { home: PathBuf, kind: String },
    #[error("cannot {action} in {}: {error}; set THREADKEEP_HOME to a folder on a local disk", home.display())]
    Unsuitable { action: &'static str, home: PathBuf, error: io::Error },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot open {}: {error}", path.display())]
    Lock { path: PathBuf, error: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Returns when the daemon has stopped. The home stays locked until the process exits.
pub fn run(options: Options) -> Result<(), StartError> {
    crate::heap::share_one();
    options.home.create()?;
    if let Some(kind) = file_system::network_kind(options.home.path()) {
        return Err(StartError::OnNetwork { home: options.home.path().to_owned(), kind });
    }
    let path = options.home.lock();
    let opened = File::options().append(true).create(true).mode(0o600).open(&path);
    let lock_file = opened.map_err(|error| StartError::Lock { path, error })?;
    match lock_file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) if options.background => return Ok(()),
        Err(TryLockError::WouldBlock) => return Err(StartError::AlreadyRunning),
        Err(TryLockError::Error(error)) => return Err(unsuitable("take a lock", &options.home, error)),
    }
    // The store's writer can outlive this function, so only the process's end may let a successor in.
    std::mem::forget(lock_file);
    let store = Store::open(options.home.store())?;
    logging::start(options.home.log(), !options.background);
    if let Err(error) = threadkeep_sandbox::raise_file_limit() {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(pools::total_threads())
        .enable_all()
        .build()?;
    let served = runtime.block_on(serve(options, store));
    runtime.shutdown_timeout(FAREWELL);
    served
}

fn unsuitable(action: &'static str, home: &Home, error: io::Error) -> StartError {
    StartError::Unsuitable { action, home: home.path().to_owned(), error }
}

async fn serve(options: Options, store: Store) -> Result<(), StartError> {
    let Options { home, overrides, profile, background, reindex } = options;
    if reindex {
        thread::rebuild_indexes(&store).await?;
    }
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // With a handler, a write past the file size limit fails as one to a full disk does.
    let _too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let listener = listen(&home).map_err(|error| unsuitable("make a socket", &home, error))?;
    let socket = socket_identity(&home);
    if background {
        rustix::stdio::dup2_stderr(File::options().write(true).open("/dev/null")?)
            .map_err(io::Error::from)?;
    }
    let daemon = Arc::new(Daemon::new(home, Hello::current(overrides, profile), store));
    let methods = methods::table(daemon.clone());
    tracing::info!(version = threadkeep_protocol::VERSION, pid = std::process::id(), "listening");
    tokio::spawn(methods::announce_rate_limits(daemon.clone()));
    tokio::spawn(daemon.threads.clone().recover_unfinished());
    loop {
        tokio::select! {
            biased;
            () = daemon.stopping.cancelled() => break,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    tokio::spawn(super::serve(daemon.clone(), methods.clone(), stream));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
            () = unneeded(&daemon), if background => break,
        }
    }
    // If the home was deleted and made again, the name is another daemon's by now.
    if socket_identity(&daemon.services.home) == socket {
        let _ = fs::remove_file(daemon.services.home.socket());
    }
    drop(listener);
    shut_down(&daemon).await;
    Ok(())
}

fn listen(home: &Home) -> io::Result<UnixListener> {
    // Whoever holds the lock owns the name, so a socket that is there is a dead daemon's.
    let _ = fs::remove_file(home.socket());
    let listener = UnixListener::bind(SocketAddress::new(&home.socket())?.path())?;
    fs::set_permissions(home.socket(), Permissions::from_mode(0o600))?;
    Ok(listener)
}

fn socket_identity(home: &Home) -> Option<(u64, u64)> {
    fs::metadata(home.socket()).ok().map(|socket| (socket.dev(), socket.ino()))
}

/// Ends once the daemon has been idle for long enough. It holds one timer and polls nothing.
async fn unneeded(daemon: &Daemon) {
    loop {
        let timeout = if daemon.is_outdated() {
            FAREWELL
        } else {
            Duration::from_secs(daemon.services.limits.idle_exit_secs).max(FAREWELL)
        };
        tokio::select! {
            () = daemon.threads.activity_changed.notified() => {}
            () = tokio::time::sleep(timeout), if daemon.is_idle() => {
                if daemon.is_idle() {
                    return;
                }
            }
        }
    }
}

async fn shut_down(daemon: &Arc<Daemon>) {
    daemon.stopping.cancel();
    if tokio::time::timeout(GRACE, daemon.threads.interrupt_all()).await.is_err() {
        tracing::warn!("some turns did not end in time, and will be recovered at the next start");
    }
    daemon.services.workspaces.close().await;
    let connections: Vec<_> = daemon.connections.lock().values().cloned().collect();
    let flushed = futures_util::future::join_all(connections.iter().map(|connection| connection.close()));
    let _ = tokio::time::timeout(FAREWELL, flushed).await;
    if let Err(error) = daemon.services.store.empty_wal().await {
        tracing::warn!(%error, "the WAL stays for the next start");
    }
    tracing::info!("stopped");
}
