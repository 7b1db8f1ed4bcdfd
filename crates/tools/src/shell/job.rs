//! One background job: its input, its unread output, and waiting for it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use regex::{Regex, RegexBuilder};
use threadkeep_config::Env;
use threadkeep_sandbox::{Child, Confinement, Session, Streams};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::denial::looks_denied;
use super::output::{Collector, Output, OutputOptions};
use super::reader::{Event, Reader};
use super::{Invocation, JobError};
use crate::timer;

const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// After the first output, for the rest of an answer: a terminal echoes a line before it is acted on.
const SETTLE: Duration = Duration::from_millis(150);
/// How much of the latest output a pattern is looked for in.
const MAX_SEARCHED_BYTES: usize = 256 << 10;
const MAX_PATTERN_BYTES: usize = 1 << 20;

/// A job's number within its thread.
pub type JobId = u32;

/// What clients and the model are told about a job.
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

/// What to wait for. The job's exit ends every wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Until {
    Exit,
    /// There is unread output.
    Output,
    /// The output since the last wait has this text, or matches it as a regular expression. What the first
    /// wait returned still counts in the second, as a server may be ready before the call that starts it ends.
    Pattern(String),
    /// Something accepts connections on this port of the job's loopback.
    Port(u16),
}

/// What a wait found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobOutput {
    /// What came since the last wait, within the job's budget.
    pub output: Output,
    /// Absent while the job runs.
    pub exit_code: Option<i32>,
    /// What was waited for has happened.
    pub is_met: bool,
    /// As in [`super::CommandResult::denied`].
    pub denied: bool,
}

/// How a job ended, and the output that nobody has read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobEnd {
    pub exit_code: i32,
    /// It was ended from outside.
    pub was_stopped: bool,
    pub output: String,
    /// As in [`super::CommandResult::denied`].
    pub denied: bool,
}

/// A command that goes on after the call that started it.
pub(super) struct BackgroundJob {
    pub info: JobInfo,
    pub stop: CancellationToken,
    confinement: Confinement,
    is_terminal: bool,
    input: Mutex<Option<Sender>>,
    output: Mutex<UnreadOutput>,
    /// Changes with each piece of output, too.
    progress: watch::Sender<Progress>,
}

struct UnreadOutput {
    collector: Collector,
    /// The settled text in which [`Until::Pattern`] looks.
    searched: String,
    has_been_read: bool,
}

#[derive(Default)]
struct Progress {
    has_unread: bool,
    exit_code: Option<i32>,
    was_stopped: bool,
}

impl BackgroundJob {
    /// Takes over a child that has just started.
    pub fn follow(
        mut child: Child,
        info: JobInfo,
        confinement: Confinement,
        is_terminal: bool,
        options: OutputOptions,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let output = UnreadOutput {
            collector: Collector::new(options),
            searched: String::new(),
            has_been_read: false,
        };
        let job = Arc::new(Self {
            info,
            stop,
            confinement,
            is_terminal,
            input: Mutex::new(child.stdin.take()),
            output: Mutex::new(output),
            progress: watch::Sender::default(),
        });
        tokio::spawn(job.clone().read_to_end(Reader::new(child)));
        job
    }

    async fn read_to_end(self: Arc<Self>, mut reader: Reader) {
        let mut is_stopping = false;
        let exit = loop {
            tokio::select! {
                event = reader.next() => match event {
                    Event::Exited(exit) => break exit,
                    Event::Text(text) => self.collect(&text, false).await,
                },
                () = self.stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    reader.child.stop();
                }
            }
        };
        self.collect("", true).await;
        *self.input.lock().await = None;
        self.progress.send_modify(|progress| {
            progress.exit_code = Some(exit.code);
            progress.was_stopped = is_stopping;
        });
    }

    async fn collect(&self, text: &str, is_last: bool) {
        let mut output = self.output.lock().await;
        let piece = output.collector.push(text, is_last).await;
        output.searched.push_str(&piece.settled);
        if output.searched.len() > 2 * MAX_SEARCHED_BYTES {
            let excess = output.searched.ceil_char_boundary(output.searched.len() - MAX_SEARCHED_BYTES);
            output.searched.drain(..excess);
        }
        self.progress.send_modify(|progress| progress.has_unread |= !piece.raw.is_empty());
    }

    pub fn is_running(&self) -> bool {
        self.progress.borrow().exit_code.is_none()
    }

    /// Sends text to the job, and with `close` the end of its input.
    pub async fn write(&self, text: &str, close: bool) -> Result<(), JobError> {
        let id = self.info.id;
        let mut input = self.input.lock().await;
        let sender = input.as_mut().ok_or(JobError::InputClosed(id))?;
        // What was printed before the input is no answer to it.
        self.output.lock().await.searched.clear();
        let mut text = text.to_owned();
        if close && self.is_terminal {
            // Ctrl-D sends an unfinished line, and ends the input after a finished one.
            let is_finished = text.is_empty() || text.ends_with(['\n', '\r']);
            text.push_str(if is_finished { "\x04" } else { "\x04\x04" });
        }
        let written = timer::timeout(WRITE_TIMEOUT, sender.write_all(text.as_bytes())).await;
        written.ok_or(JobError::NotReading(id))?.map_err(|_| JobError::InputClosed(id))?;
        if close && !self.is_terminal {
            *input = None;
        }
        Ok(())
    }

    /// Waits for at most `timeout`, then takes the unread output.
    pub async fn wait(
        &self,
        session: &Session,
        until: &Until,
        timeout: Duration,
    ) -> Result<JobOutput, JobError> {
        let is_met = timer::timeout(timeout, self.reaches(session, until)).await.unwrap_or(Ok(false))?;
        let mut unread = self.output.lock().await;
        let exit_code = self.progress.borrow().exit_code;
        let rest = unread.collector.settle().await;
        let output = unread.collector.take();
        unread.searched.push_str(&rest);
        if unread.has_been_read {
            unread.searched.clear();
        }
        unread.has_been_read = true;
        self.progress.send_modify(|progress| progress.has_unread = false);
        let has_failed = exit_code.is_some_and(|code| code != 0) && !self.stop.is_cancelled();
        let denied = looks_denied(&output.text, has_failed, &self.confinement);
        Ok(JobOutput { output, exit_code, is_met, denied })
    }

    pub async fn end(&self) -> Option<JobEnd> {
        let exit_code = self.progress.borrow().exit_code?;
        let was_stopped = self.progress.borrow().was_stopped;
        let output = self.output.lock().await.collector.peek();
        let denied = looks_denied(&output, exit_code != 0 && !was_stopped, &self.confinement);
        Some(JobEnd { exit_code, was_stopped, output, denied })
    }

    /// False if the job exits first.
    async fn reaches(&self, session: &Session, until: &Until) -> Result<bool, JobError> {
        match until {
            Until::Exit => self.exited().await,
            Until::Output => {
                self.progress_until(|progress| progress.has_unread || progress.exit_code.is_some()).await;
                let _ = tokio::time::timeout(SETTLE, self.exited()).await;
            }
            Until::Pattern(pattern) => return Ok(self.prints(&compile(pattern)?).await),
            Until::Port(port) => {
                return tokio::select! {
                    () = self.exited() => Ok(false),
                    is_open = self.opens_port(session, *port) => is_open,
                };
            }
        }
        Ok(true)
    }

    async fn prints(&self, pattern: &Regex) -> bool {
        let mut progress = self.progress.subscribe();
        loop {
            let has_exited = progress.borrow_and_update().exit_code.is_some();
            let text = {
                let unread = self.output.lock().await;
                format!("{}{}", unread.searched, unread.collector.unsettled())
            };
            if pattern.is_match(&text) {
                return true;
            }
            if has_exited || progress.changed().await.is_err() {
                return false;
            }
        }
    }

    /// A confined job has a loopback of its own, so the port is tried by a command that is confined alike.
    async fn opens_port(&self, session: &Session, port: u16) -> Result<bool, JobError> {
        let script = format!(
            "until true </dev/tcp/127.0.0.1/{port} || true </dev/tcp/::1/{port}; do sleep 0.1; done 2>/dev/null"
        );
        let env = Env::from_iter([("PATH", "/usr/bin:/bin:/run/current-system/sw/bin")]);
        let probe = Invocation::script(&script, "/".into(), env, self.confinement.clone());
        let mut child = Box::pin(probe.spawn(session, Streams::Merged { stdin: false })).await?;
        Ok(child.wait().await.code == 0)
    }

    async fn progress_until(&self, holds: impl FnMut(&Progress) -> bool) {
        // The sender is ours, so the channel cannot close.
        let _ = self.progress.subscribe().wait_for(holds).await;
    }

    pub async fn exited(&self) {
        self.progress_until(|progress| progress.exit_code.is_some()).await;
    }
}

/// Models mean `ready (3 routes)` as text and `error|ready` as an expression, so either reading matches.
fn compile(pattern: &str) -> Result<Regex, JobError> {
    let build =
        |source: &str| RegexBuilder::new(source).multi_line(true).size_limit(MAX_PATTERN_BYTES).build();
    let literal = regex::escape(pattern);
    build(&format!("{literal}|{pattern}")).or_else(|_| build(&literal)).map_err(|_| JobError::PatternTooLong)
}
