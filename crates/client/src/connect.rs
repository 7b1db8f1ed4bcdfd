//! Reaching a home's daemon, whether it is running, starting, leaving or absent.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use threadkeep_protocol::{Hello, HelloReply, Home, SocketAddress};

use crate::{Error, Result, launch};

/// How long a daemon may take to start, to answer a hello or to stop.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 64 << 10;

/// Opens connections to one home's daemon, each with the same context.
#[derive(Clone, Debug)]
pub struct Connector {
    pub home: Home,
    pub hello: Hello,
    /// The `threadkeep` binary to start a daemon from.
    pub program: PathBuf,
}

/// A socket on which the daemon awaits a client's first byte.
#[derive(Debug)]
pub struct Connection {
    pub stream: UnixStream,
    /// Something that the daemon wants the user to know.
    pub warning: Option<String>,
}

impl Connector {
    /// With this process's home, directory, environment and binary.
    pub fn current(overrides: Vec<String>, profile: Option<String>) -> Result<Self> {
        Ok(Self {
            home: Home::from_env().map_err(|error| Error::io("cannot find the home", error))?,
            hello: Hello::current(overrides, profile),
            // Asked now, because the answer changes once an upgrade has replaced the file.
            program: std::env::current_exe().map_err(|error| Error::io("cannot find this binary", error))?,
        })
    }

    /// Connects, and starts a daemon first if there is none. Blocks.
    pub fn connect(&self) -> Result<Connection> {
        let backoff = Backoff::new();
        loop {
            let stream = match dial(&self.home)? {
                Some(stream) => Some(stream),
                None => self.start()?,
            };
            if let Some(stream) = stream {
                match self.greet(&stream)? {
                    Some(HelloReply::Accepted { warning }) => return Ok(Connection { stream, warning }),
                    Some(HelloReply::Refused { reason }) => return Err(Error::Refused(reason)),
                    Some(HelloReply::Retiring) | None => {}
                }
            }
            if !backoff.wait() {
                return Err(self.unresponsive());
            }
        }
    }

    /// Blocks until the daemon with this pid, which has been told to stop, has let go of the home.
    pub fn wait_until_stopped(&self, pid: u32) -> Result<()> {
        let process = i32::try_from(pid).ok().and_then(rustix::process::Pid::from_raw);
        // The lock alone would mistake a successor for it, and the pid alone would wait for a zombie.
        let exists = || process.is_some_and(|process| rustix::process::test_kill_process(process).is_ok());
        let locked = || File::open(self.home.lock()).is_ok_and(|lock| lock.try_lock_shared().is_err());
        let backoff = Backoff::new();
        while exists() && locked() {
            if !backoff.wait() {
                let seconds = CONNECT_TIMEOUT.as_secs();
                return Err(Error::TimedOut(format!(
                    "the daemon (pid {pid}) did not stop within {seconds} s"
                )));
            }
        }
        Ok(())
    }

    /// `None` means that somebody else is starting a daemon, or that the last one has yet to let go.
    fn start(&self) -> Result<Option<UnixStream>> {
        self.home.create().map_err(|error| Error::Start(error.to_string()))?;
        let path = self.home.start_lock();
        let cannot_lock = |error| Error::io(format!("cannot lock {}", path.display()), error);
        let lock = File::options().append(true).create(true).mode(0o600).open(&path).map_err(cannot_lock)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(cannot_lock(error)),
        }
        if let Some(stream) = dial(&self.home)? {
            return Ok(Some(stream));
        }
        let complaint = launch::daemon(self).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => self.unresponsive(),
            _ => Error::Start(format!("{}: {error}", self.program.display())),
        })?;
        match dial(&self.home)? {
            None if !complaint.is_empty() => Err(Error::Start(complaint)),
            stream => Ok(stream),
        }
    }

    /// `None` means that the daemon went away before it answered.
    fn greet(&self, mut stream: &UnixStream) -> Result<Option<HelloReply>> {
        let mut line = Vec::new();
        let mut exchange = || {
            stream.set_read_timeout(Some(CONNECT_TIMEOUT))?;
            stream.set_write_timeout(Some(CONNECT_TIMEOUT))?;
            stream.write_all(&self.hello.to_line())?;
            // The buffer swallows nothing: after this line the daemon waits for the client to speak.
            BufReader::new(stream.take(MAX_REPLY_BYTES)).read_until(b'\n', &mut line)?;
            stream.set_read_timeout(None)?;
            stream.set_write_timeout(None)
        };
        match exchange() {
            Ok(()) if !line.ends_with(b"\n") => Ok(None),
            Ok(()) => serde_json::from_slice(&line)
                .map(Some)
                .map_err(|error| Error::Message(format!("cannot understand the daemon's greeting: {error}"))),
            Err(error) => match error.kind() {
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Ok(None),
                ErrorKind::WouldBlock => Err(self.unresponsive()),
                _ => Err(Error::io("cannot greet the daemon", error)),
            },
        }
    }

    fn unresponsive(&self) -> Error {
        Error::TimedOut(format!(
            "no daemon answered within {} s; see {}, and end any stuck process that holds {}",
            CONNECT_TIMEOUT.as_secs(),
            self.home.log().display(),
            self.home.lock().display(),
        ))
    }
}

impl Connection {
    /// Connects with no hello, so that no daemon is started or replaced. `None` if none is running.
    pub fn to_running(home: &Home) -> Result<Option<Self>> {
        Ok(dial(home)?.map(|stream| Self { stream, warning: None }))
    }
}

/// Connects to the socket, and gives `None` if nobody listens there.
fn dial(home: &Home) -> Result<Option<UnixStream>> {
    let socket = home.socket();
    let connect = || {
        let stream = UnixStream::connect(SocketAddress::new(&socket)?.path())?;
        // The hello holds the user's keys, so it must not go to another user's process.
        check_peer(&stream).map(|()| stream)
    };
    match connect() {
        Ok(stream) => Ok(Some(stream)),
        Err(error) => match error.kind() {
            ErrorKind::NotFound
            | ErrorKind::NotADirectory
            | ErrorKind::ConnectionRefused
            | ErrorKind::ConnectionReset => Ok(None),
            _ => Err(Error::io(format!("cannot connect to {}", socket.display()), error)),
        },
    }
}

/// Fails unless the other end of the socket is this same user.
pub fn check_peer(stream: &UnixStream) -> io::Result<()> {
    let (ours, theirs) = (rustix::process::geteuid().as_raw(), peer_uid(stream)?);
    if ours != theirs {
        let message = format!("the other end runs as user {theirs}, and this process as user {ours}");
        return Err(io::Error::new(ErrorKind::PermissionDenied, message));
    }
    Ok(())
}

/// Not rustix's call, which cannot represent the pid 0 of a peer in another pid namespace.
#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
fn peer_uid(stream: &UnixStream) -> io::Result<u32> {
    let socket = std::os::fd::AsRawFd::as_raw_fd(stream);
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the call writes at most `size` bytes to `peer`.
    let status = unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    };
    if status == 0 { Ok(peer.uid) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(target_os = "linux"))]
#[expect(unsafe_code)]
fn peer_uid(stream: &UnixStream) -> io::Result<u32> {
    let (mut uid, mut gid) = (0, 0);
    // SAFETY: the call writes one id through each pointer.
    let status = unsafe { libc::getpeereid(std::os::fd::AsRawFd::as_raw_fd(stream), &mut uid, &mut gid) };
    if status == 0 { Ok(uid) } else { Err(io::Error::last_os_error()) }
}

/// Pauses for a quarter of the time spent so far: quick races end quickly, and long ones cost little.
struct Backoff {
    began: Instant,
}

impl Backoff {
    fn new() -> Self {
        Self { began: Instant::now() }
    }

    /// Waits a little, and returns whether there is time left for another attempt.
    fn wait(&self) -> bool {
        let spent = self.began.elapsed();
        std::thread::sleep((spent / 4).clamp(Duration::from_millis(1), Duration::from_millis(250)));
        spent < CONNECT_TIMEOUT
    }
}
