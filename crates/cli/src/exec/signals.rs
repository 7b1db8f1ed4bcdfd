//! Turning a signal into an interrupt, since the turn would otherwise outlive this process.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use threadkeep_client::Client;
use threadkeep_protocol::ThreadPauseParams;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};

/// How long an interrupted turn may take to end before this process leaves without seeing it.
const GRACE: Duration = Duration::from_secs(10);

/// Receives the signals that ask `exec` to stop its turn.
#[derive(Default)]
pub struct Interrupter {
    thread: watch::Sender<Option<ThreadPauseParams>>,
    exit_status: Arc<OnceLock<u8>>,
}

impl Interrupter {
    /// From now on the first signal pauses the thread, as soon as its work has begun, and a second exits.
    pub fn watch(&self, client: &Client) -> io::Result<()> {
        let (sender, mut signals) = mpsc::channel(2);
        for number in
            [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().filter(|&number| !is_ignored(number))
        {
            let (mut stream, sender) = (signal(SignalKind::from_raw(number))?, sender.clone());
            tokio::spawn(async move {
                while stream.recv().await.is_some() && sender.send(number).await.is_ok() {}
            });
        }
        let (client, mut thread, exit_status) =
            (client.clone(), self.thread.subscribe(), self.exit_status.clone());
        tokio::spawn(async move {
            let Some(number) = signals.recv().await else { return };
            let status = *exit_status.get_or_init(|| 128 + number as u8);
            let interrupt_then_wait = async {
                let pause = thread.wait_for(Option::is_some).await.ok().and_then(|pause| pause.clone());
                if let Some(pause) = pause {
                    // It fails only if the thread or the daemon is gone.
                    let _ = client.call(pause).await;
                }
                signals.recv().await;
            };
            let _ = tokio::time::timeout(GRACE, interrupt_then_wait).await;
            std::process::exit(status.into());
        });
        Ok(())
    }

    pub fn aim_at(&self, pause: &ThreadPauseParams) {
        self.thread.send_replace(Some(pause.clone()));
    }

    /// The shell's status for the signal, once one has come.
    pub fn exit_status(&self) -> Option<u8> {
        self.exit_status.get().copied()
    }
}

/// As under `nohup`, whose choice a handler would undo.
#[expect(unsafe_code)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
