//! A command's standard streams.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::net::unix::pipe::{self, Receiver, Sender};

/// How a command's standard input, output and error are connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streams {
    /// Both outputs arrive on `stdout` in the order written. Without `stdin`, input is `/dev/null`.
    Merged {
        stdin: bool,
    },
    Apart {
        stdin: bool,
    },
    /// One terminal, written through `stdin` and read through `stdout`. Linux ends it with an error.
    Terminal {
        rows: u16,
        columns: u16,
    },
    /// This process's own.
    Inherited,
}

/// The ends of a command's streams that the caller keeps.
#[derive(Default)]
pub(crate) struct OurEnds {
    pub stdin: Option<Sender>,
    pub stdout: Option<Receiver>,
    pub stderr: Option<Receiver>,
}

/// The ends of a command's streams that the command inherits.
pub(crate) struct TheirEnds {
    pub stdin: Option<OwnedFd>,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    pub is_terminal: bool,
    /// One more descriptor, which the command gets under the same number.
    pub inherited: Option<OwnedFd>,
}

impl Streams {
    pub(crate) fn open(self) -> io::Result<(OurEnds, TheirEnds)> {
        match self {
            Self::Merged { stdin } => pipes(stdin, false),
            Self::Apart { stdin } => pipes(stdin, true),
            Self::Terminal { rows, columns } => terminal(rows, columns),
            Self::Inherited => Ok((
                OurEnds::default(),
                TheirEnds {
                    stdin: Some(io::stdin().as_fd().try_clone_to_owned()?),
                    stdout: io::stdout().as_fd().try_clone_to_owned()?,
                    stderr: io::stderr().as_fd().try_clone_to_owned()?,
                    is_terminal: false,
                    inherited: None,
                },
            )),
        }
    }
}

fn pipes(with_stdin: bool, apart: bool) -> io::Result<(OurEnds, TheirEnds)> {
    let output = |ours: &mut Option<Receiver>| {
        let (reader, writer) = io::pipe()?;
        *ours = Some(Receiver::from_owned_fd(reader.into())?);
        io::Result::Ok(OwnedFd::from(writer))
    };
    let mut ours = OurEnds::default();
    let stdout = output(&mut ours.stdout)?;
    let stderr = if apart { output(&mut ours.stderr)? } else { stdout.try_clone()? };
    let mut stdin = None;
    if with_stdin {
        let (writer, reader) = pipe::pipe()?;
        ours.stdin = Some(writer);
        stdin = Some(reader.into_blocking_fd()?);
    }
    Ok((ours, TheirEnds { stdin, stdout, stderr, is_terminal: false, inherited: None }))
}

fn terminal(rows: u16, columns: u16) -> io::Result<(OurEnds, TheirEnds)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
    #[cfg(target_os = "linux")]
    let flags = flags | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    #[cfg(not(target_os = "linux"))]
    rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC)?;
    pty::grantpt(&master)?;
    pty::unlockpt(&master)?;
    let name = pty::ptsname(&master, Vec::new())?;
    let device = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    tcsetwinsize(&device, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?;
    rustix::io::ioctl_fionbio(&master, true)?;
    // "Unchecked" skips only the test that the descriptor is a pipe.
    let ours = OurEnds {
        stdin: Some(Sender::from_owned_fd_unchecked(master.try_clone()?)?),
        stdout: Some(Receiver::from_owned_fd_unchecked(master)?),
        stderr: None,
    };
    let (stdin, stdout) = (Some(device.try_clone()?), device.try_clone()?);
    Ok((ours, TheirEnds { stdin, stdout, stderr: device, is_terminal: true, inherited: None }))
}
