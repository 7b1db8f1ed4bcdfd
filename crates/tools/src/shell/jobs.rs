//! One thread's background jobs.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use threadkeep_sandbox::{Session, Streams};
use tokio_util::sync::CancellationToken;

use super::Invocation;
use super::job::{BackgroundJob, JobEnd, JobId, JobInfo, JobOutput, Until};
use super::output::OutputOptions;

const MAX_RUNNING: usize = 16;
/// Jobs that have exited are kept, for their last output, until there are this many in all.
const MAX_KEPT: usize = 2 * MAX_RUNNING;
const TERMINAL: Streams = Streams::Terminal { rows: 40, columns: 120 };

/// Why something could not be done with a job, worded for the model.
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
    #[error("the pattern is too long")]
    PatternTooLong,
    #[error(transparent)]
    Start(#[from] io::Error),
}

/// A thread's jobs, running or lately exited. Dropping it ends them all.
pub struct Jobs {
    session: Session,
    table: Mutex<Table>,
    closing: CancellationToken,
}

#[derive(Default)]
struct Table {
    last_id: JobId,
    jobs: BTreeMap<JobId, Arc<BackgroundJob>>,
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
        invocation: Invocation,
        is_terminal: bool,
        options: OutputOptions,
        item_id: String,
        command: String,
    ) -> Result<JobId, JobError> {
        if self.list().len() >= MAX_RUNNING {
            return Err(JobError::TooMany);
        }
        let cwd = invocation.cwd.clone();
        let confinement = invocation.confinement.clone();
        let streams = if is_terminal { TERMINAL } else { Streams::Merged { stdin: true } };
        let child = invocation.spawn(&self.session, streams).await?;

        let mut table = self.table.lock();
        if table.jobs.len() >= MAX_KEPT {
            let oldest = table.jobs.values().find(|job| !job.is_running()).ok_or(JobError::TooMany)?.info.id;
            table.jobs.remove(&oldest);
        }
        let id = table.last_id.wrapping_add(1);
        table.last_id = id;
        let info = JobInfo { id, item_id, command, cwd, confined: confinement.enforced().is_some() };
        let stop = self.closing.child_token();
        table.jobs.insert(id, BackgroundJob::follow(child, info, confinement, is_terminal, options, stop));
        Ok(id)
    }

    /// Sends text to a job, and with `close` the end of its input.
    pub async fn write(&self, id: JobId, text: &str, close: bool) -> Result<(), JobError> {
        self.job(id)?.write(text, close).await
    }

    /// Waits for at most `timeout`, then takes the unread output. Cancelling the wait loses nothing.
    pub async fn wait(&self, id: JobId, until: Until, timeout: Duration) -> Result<JobOutput, JobError> {
        self.job(id)?.wait(&self.session, &until, timeout).await
    }

    /// How a job ended, or `None` while it runs. Its output stays unread.
    pub async fn end_of(&self, id: JobId) -> Result<Option<JobEnd>, JobError> {
        Ok(self.job(id)?.end().await)
    }

    /// Waits until a job no longer runs, and tells whether it was stopped. It does not keep the job alive.
    pub fn exit_of(&self, id: JobId) -> impl Future<Output = bool> + use<> {
        let job = self.job(id);
        async move {
            let Ok(job) = job else { return false };
            job.exited().await;
            job.end().await.is_some_and(|end| end.was_stopped)
        }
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
        let jobs: Vec<_> = self.table.lock().jobs.values().cloned().collect();
        async move {
            for job in jobs {
                job.exited().await;
            }
        }
    }

    pub async fn stop_all(&self) {
        for job in self.table.lock().jobs.values() {
            job.stop.cancel();
        }
        self.all_exited().await;
    }

    /// The running jobs, oldest first.
    pub fn list(&self) -> Vec<JobInfo> {
        self.table.lock().jobs.values().filter(|job| job.is_running()).map(|job| job.info.clone()).collect()
    }

    fn job(&self, id: JobId) -> Result<Arc<BackgroundJob>, JobError> {
        self.table.lock().jobs.get(&id).cloned().ok_or(JobError::Unknown(id))
    }
}

impl Drop for Jobs {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}
