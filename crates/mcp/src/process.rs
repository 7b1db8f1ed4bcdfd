//! The process of a stdio server.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use threadkeep_sandbox::{Child, Command, Confinement, Session};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

const STDERR_TAIL_BYTES: usize = 1024;
/// How long a server has to exit by itself once its input is closed.
pub(super) const EXIT_GRACE: Duration = Duration::from_secs(1);

/// A server's output and its input.
pub(super) struct Pipes(pub pipe::Receiver, pub pipe::Sender);

impl Pipes {
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(
            pipe::Receiver::from_owned_fd_unchecked(self.0.as_fd().try_clone_to_owned()?)?,
            pipe::Sender::from_owned_fd_unchecked(self.1.as_fd().try_clone_to_owned()?)?,
        ))
    }
}

/// A stdio server. It is not confined, but like any command it and its descendants end with the daemon.
pub(super) struct Process {
    pub child: Child,
    stderr: Arc<Mutex<Vec<u8>>>,
    reader: AbortOnDropHandle<()>,
}

impl Process {
    pub async fn start(command: Command) -> Result<(Self, Pipes), String> {
        let mut child = Session::new()
            .spawn(command, &Confinement::Escalated)
            .await
            .map_err(|error| error.to_string())?;
        let (Some(stdin), Some(stdout), Some(mut pipe)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("it has no pipes".to_owned());
        };
        let stderr = Arc::<Mutex<Vec<u8>>>::default();
        let tail = stderr.clone();
        let reader = tokio::spawn(async move {
            let mut buffer = [0; 4096];
            while let Ok(read @ 1..) = pipe.read(&mut buffer).await {
                let mut tail = tail.lock();
                tail.extend_from_slice(&buffer[..read]);
                // Whole lines go, so that no half of a key is left that redaction would miss.
                while tail.len() > STDERR_TAIL_BYTES {
                    let line = memchr::memchr(b'\n', &tail).map_or(tail.len(), |end| end + 1);
                    tail.drain(..line);
                }
            }
        });
        Ok((Self { child, stderr, reader: AbortOnDropHandle::new(reader) }, Pipes(stdout, stdin)))
    }

    /// `reason`, with the last that the server said.
    pub async fn explain(self, reason: String) -> String {
        self.child.stop();
        let _ = timeout(EXIT_GRACE, self.reader).await;
        let said =
            String::from_utf8_lossy(&self.stderr.lock()).replace(|c: char| c.is_control() && c != '\n', " ");
        match said.trim() {
            "" => reason,
            said => format!("{reason}. It printed: {said}"),
        }
    }
}
