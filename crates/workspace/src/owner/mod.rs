//! The thread that owns one workspace root. Everything that is asked of the root waits in its queue, so a
//! slow scan holds up no other thread, and no other workspace.

mod attribution;
mod recovery;
mod workspace;

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::oneshot;

pub(crate) use recovery::{OpenCall, OpenCalls, recover_format_1};
pub(crate) use workspace::{NewCall, Workspace};

use crate::marker::HEARTBEAT;
use crate::parallel::STACK_BYTES;
use crate::scope::Root;
use crate::tree::CopyProgress;
use crate::workspaces::Context;

/// While files change quickly, events are taken in batches this far apart.
const EVENT_PAUSE: Duration = Duration::from_millis(20);
/// After this long with nothing to do, an owner frees what it can, and ends if no thread uses it.
const IDLE: Duration = Duration::from_secs(120);

type Job = Box<dyn FnOnce(&mut Workspace) + Send>;

/// How far the first checkpoint of a workspace has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub names_seen: usize,
    pub bytes_copied: u64,
    /// Zero until the copying has begun.
    pub bytes_to_copy: u64,
}

/// The figures of a [`Progress`], as the owner's thread writes them.
#[derive(Default)]
pub(crate) struct Counters {
    pub names_seen: AtomicUsize,
    pub copying: CopyProgress,
}

/// A handle to the owner of a root. Its thread ends with the last one.
pub(crate) struct Owner {
    pub root: Root,
    pub key: String,
    jobs: mpsc::Sender<Job>,
    wake: PipeWriter,
    counters: Arc<Counters>,
}

impl Owner {
    /// `retire` is called whenever the owner has been idle for long, or its root is gone.
    pub fn start(root: Root, context: Arc<Context>, retire: impl Fn() + Send + 'static) -> io::Result<Self> {
        let ((jobs, queue), (woken, wake)) = (mpsc::channel(), io::pipe()?);
        rustix::io::ioctl_fionbio(&wake, true)?;
        let owner = Self { key: root.key(), root: root.clone(), jobs, wake, counters: Arc::default() };
        let counters = owner.counters.clone();
        let path = root.path.clone();
        let serve = move || serve(Workspace::new(root, context, counters), &path, &queue, woken, retire);
        std::thread::Builder::new().name("workspace".into()).stack_size(STACK_BYTES).spawn(serve)?;
        Ok(owner)
    }

    /// Queues a job without waiting for it.
    pub fn tell(&self, job: impl FnOnce(&mut Workspace) + Send + 'static) {
        if self.jobs.send(Box::new(job)).is_ok() {
            // A full pipe wakes the thread as well.
            let _ = (&self.wake).write(&[0]);
        }
    }

    /// Queues a job at once. The job can ask whether anybody still waits for it. The answer is `None` if it
    /// panicked.
    pub fn ask<T: Send + 'static, F>(&self, job: F) -> impl Future<Output = Option<T>> + use<T, F>
    where
        F: FnOnce(&mut Workspace, &dyn Fn() -> bool) -> T + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        self.tell(move |workspace| {
            let outcome = job(workspace, &|| reply.is_closed());
            let _ = reply.send(outcome);
        });
        async { answer.await.ok() }
    }

    pub fn add_progress(&self, progress: &mut Progress) {
        progress.names_seen += self.counters.names_seen.load(Ordering::Relaxed);
        progress.bytes_copied += self.counters.copying.done.load(Ordering::Relaxed);
        progress.bytes_to_copy += self.counters.copying.total.load(Ordering::Relaxed);
    }
}

fn serve(
    mut workspace: Workspace,
    path: &Path,
    queue: &mpsc::Receiver<Job>,
    mut woken: PipeReader,
    retire: impl Fn(),
) {
    let (mut pause, mut next_timer) = (Duration::ZERO, None);
    loop {
        match queue.recv_timeout(std::mem::take(&mut pause)) {
            Ok(job) => {
                if catch_unwind(AssertUnwindSafe(|| job(&mut workspace))).is_err() {
                    workspace.start_over();
                }
                // Jobs that keep coming must not put a heartbeat off.
                let next = Instant::now() + if workspace.is_busy() { HEARTBEAT } else { IDLE };
                next_timer = next_timer.filter(|timer| workspace.is_busy() && *timer < next).or(Some(next));
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                let (has_job, has_events) = wait(&woken, &workspace, next_timer);
                if has_job {
                    let _ = woken.read(&mut [0; 256]);
                } else if has_events {
                    workspace.take_events();
                    pause = EVENT_PAUSE;
                }
            }
        }
        // Nobody will come back to a worktree that has been removed.
        if !workspace.is_busy() && !path.exists() {
            retire();
        }
        if next_timer.take_if(|timer| *timer <= Instant::now()).is_none() {
            continue;
        }
        if workspace.is_busy() {
            workspace.beat();
            next_timer = Some(Instant::now() + HEARTBEAT);
        } else {
            workspace.rest();
            retire();
        }
    }
}

/// Sleeps until there is a job, until there are events, or until `deadline`, and says which of the first two.
fn wait(woken: &PipeReader, workspace: &Workspace, deadline: Option<Instant>) -> (bool, bool) {
    let mut descriptors = vec![PollFd::new(woken, PollFlags::IN)];
    descriptors.extend(workspace.events().map(|events| PollFd::from_borrowed_fd(events, PollFlags::IN)));
    let timeout =
        deadline.and_then(|deadline| deadline.saturating_duration_since(Instant::now()).try_into().ok());
    // After a signal, nothing is ready and the caller comes round again.
    let _ = poll(&mut descriptors, timeout.as_ref());
    let is_ready = |at: usize| descriptors.get(at).is_some_and(|descriptor| !descriptor.revents().is_empty());
    (is_ready(0), is_ready(1))
}
