//! One thread's background jobs: commands that go on after the call that started them.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use threadkeep_sandbox::{Confinement, Session, Streams};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Invocation;
use super::output::{Event, Excerpt, OutputLimit, Reader, Spill};
use super::run::looks_denied;
use crate::lock;

const MAX_RUNNING: usize = 16;
/// Jobs that have exited are kept, for their last output, until there are this many in all.
const MAX_KEPT: usize = 2 * MAX_RUNNING;
const TERMINAL: Streams = Streams::Terminal { rows: 40, columns: 120 };
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// After the first output, for the rest of an answer: a terminal echoes a line before it is acted on.
const SETTLE: Duration = Duration::from_millis(150);

pub type JobId = u32;

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error("there is no job {0}; jobs do not survive a restart")]
    Unknown(JobId),
    #[error("{MAX_RUNNING} jobs are running already; stop one first")]
    TooMany,
    #[error("job {0} takes no more input: it has exited or its input is closed")]
    InputClosed(JobId),
    #[error("job {0} is not reading its input, and may have got only part of the text")]
    NotReading(JobId),
    #[error(transparent)]
    Start(#[from] io::Error),
}

#[derive(Clone, Debug)]
pub struct JobInfo {
    pub id: JobId,
    /// The item of the call that started the job.
    pub item_id: String,
    /// As clients show it.
    pub command: String,
    pub cwd: PathBuf,
    /// Input to a job outside the sandbox acts outside it too.
    pub confined: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    Exit,
    /// There is unread output, or the job has exited.
    Output,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobOutput {
    /// What came since the last look, within the job's budget.
    pub output: String,
    /// Absent while the job runs.
    pub exit_code: Option<i32>,
    /// As in [`super::Outcome::denied`].
    pub denied: bool,
}

/// Dropping it ends every job.
pub struct Jobs {
    session: Session,
    table: Mutex<Table>,
    closing: CancellationToken,
}

#[derive(Default)]
struct Table {
    last_id: JobId,
    jobs: BTreeMap<JobId, Arc<Job>>,
}

struct Job {
    info: JobInfo,
    confinement: Confinement,
    is_terminal: bool,
    input: tokio::sync::Mutex<Option<Sender>>,
    state: watch::Sender<State>,
    stop: CancellationToken,
}

struct State {
    unread: Excerpt,
    directions: String,
    exit_code: Option<i32>,
}

impl Jobs {
    /// Ids count up from `last_id`. Pass one above any that the thread has used, so that after a restart
    /// an old id does not name a new job.
    pub fn new(session: Session, last_id: JobId) -> Self {
        Self {
            session,
            table: Mutex::new(Table { last_id, ..Table::default() }),
            closing: CancellationToken::new(),
        }
    }

    pub async fn start(
        &self,
        invocation: &Invocation,
        terminal: bool,
        limit: OutputLimit,
        item_id: String,
        command: String,
    ) -> Result<JobId, JobError> {
        if self.list().len() >= MAX_RUNNING {
            return Err(JobError::TooMany);
        }
        let streams = if terminal { TERMINAL } else { Streams::Merged { stdin: true } };
        let mut child = invocation.spawn(&self.session, streams).await?;

        let mut table = lock(&self.table);
        if table.jobs.len() >= MAX_KEPT {
            let oldest = table.jobs.values().find(|job| !job.is_running()).ok_or(JobError::TooMany)?.info.id;
            table.jobs.remove(&oldest);
        }
        table.last_id = table.last_id.wrapping_add(1);
        let (id, confined) = (table.last_id, invocation.confinement.enforced().is_some());
        let state = State { unread: Excerpt::new(limit.budget), directions: String::new(), exit_code: None };
        let job = Arc::new(Job {
            info: JobInfo { id, item_id, command, cwd: invocation.cwd.clone(), confined },
            confinement: invocation.confinement.clone(),
            is_terminal: terminal,
            input: child.stdin.take().into(),
            state: watch::Sender::new(state),
            stop: self.closing.child_token(),
        });
        table.jobs.insert(id, job.clone());
        tokio::spawn(job.follow(Reader::new(child), Spill::new(limit)));
        Ok(id)
    }

    /// Sends text to a job, and with `close` the end of its input.
    pub async fn write(&self, id: JobId, text: &str, close: bool) -> Result<(), JobError> {
        let job = self.job(id)?;
        let mut input = job.input.lock().await;
        let sender = input.as_mut().ok_or(JobError::InputClosed(id))?;
        // On a terminal, Ctrl-D sends an unfinished line, and ends the input after a finished one.
        let end = match (close && job.is_terminal, text.is_empty() || text.ends_with(['\n', '\r'])) {
            (false, _) => "",
            (true, true) => "\x04",
            (true, false) => "\x04\x04",
        };
        tokio::time::timeout(WRITE_TIMEOUT, sender.write_all([text, end].concat().as_bytes()))
            .await
            .map_err(|_| JobError::NotReading(id))?
            .map_err(|_| JobError::InputClosed(id))?;
        if close && !job.is_terminal {
            *input = None;
        }
        Ok(())
    }

    /// Waits for at most `timeout`, then takes the unread output. Cancelling it loses nothing.
    pub async fn wait(&self, id: JobId, until: Until, timeout: Duration) -> Result<JobOutput, JobError> {
        let job = self.job(id)?;
        let _ = tokio::time::timeout(timeout, async {
            if until == Until::Output {
                job.until(|state| !state.unread.is_empty() || state.exit_code.is_some()).await;
                let _ = tokio::time::timeout(SETTLE, job.exited()).await;
            } else {
                job.exited().await;
            }
        })
        .await;
        Ok(job.take_output())
    }

    /// Ends a job and its descendants. Its last output stays for [`Self::wait`].
    pub async fn stop(&self, id: JobId) -> Result<(), JobError> {
        let job = self.job(id)?;
        job.stop.cancel();
        job.exited().await;
        Ok(())
    }

    /// Waits until none of the jobs that are running now is, and takes no output.
    pub fn all_exited(&self) -> impl Future<Output = ()> + use<> {
        let jobs: Vec<_> = lock(&self.table).jobs.values().cloned().collect();
        async move {
            for job in jobs {
                job.exited().await;
            }
        }
    }

    pub async fn stop_all(&self) {
        lock(&self.table).jobs.values().for_each(|job| job.stop.cancel());
        self.all_exited().await;
    }

    /// The running jobs, oldest first.
    pub fn list(&self) -> Vec<JobInfo> {
        lock(&self.table).jobs.values().filter(|job| job.is_running()).map(|job| job.info.clone()).collect()
    }

    fn job(&self, id: JobId) -> Result<Arc<Job>, JobError> {
        lock(&self.table).jobs.get(&id).cloned().ok_or(JobError::Unknown(id))
    }
}

impl Drop for Jobs {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}

impl Job {
    async fn follow(self: Arc<Self>, mut reader: Reader, mut spill: Spill) {
        let mut is_stopping = false;
        let exit = loop {
            tokio::select! {
                event = reader.next() => match event {
                    Event::Exited(exit) => break exit,
                    Event::Text(text, bytes) => {
                        spill.push(&text).await;
                        self.state.send_modify(|state| {
                            state.unread.push(&text, bytes);
                            state.directions = spill.directions();
                        });
                    }
                },
                () = self.stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    reader.child.stop();
                }
            }
        };
        *self.input.lock().await = None;
        self.state.send_modify(|state| state.exit_code = Some(exit.code));
    }

    fn is_running(&self) -> bool {
        self.state.borrow().exit_code.is_none()
    }

    async fn until(&self, holds: impl FnMut(&State) -> bool) {
        // The sender is ours, so the channel cannot close.
        let _ = self.state.subscribe().wait_for(holds).await;
    }

    async fn exited(&self) {
        self.until(|state| state.exit_code.is_some()).await;
    }

    fn take_output(&self) -> JobOutput {
        let (mut output, mut exit_code) = (String::new(), None);
        self.state.send_modify(|state| {
            (output, exit_code) = (state.unread.take(&state.directions), state.exit_code)
        });
        if self.is_terminal {
            output = output.replace("\r\n", "\n");
        }
        let failed = exit_code.is_some_and(|code| code != 0) && !self.stop.is_cancelled();
        let denied =
            failed && self.confinement.enforced().is_some_and(|policy| looks_denied(&output, policy));
        JobOutput { output, exit_code, denied }
    }
}
