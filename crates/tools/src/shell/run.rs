//! Running a command to its end.

use std::io;
use std::pin::pin;
use std::time::Duration;

use threadkeep_sandbox::{Session, Streams};
use tokio_util::sync::CancellationToken;

use super::Invocation;
use super::denial::looks_denied;
use super::output::{Collector, Output, OutputOptions};
use super::reader::{Event, Reader};
use crate::timer;

/// The most of one command's output that is streamed to clients.
const MAX_STREAMED_BYTES: usize = 1 << 20;
const STREAM_CUT: &str = "\n[The rest of the output is not streamed.]\n";

/// How a command ended, and what it printed.
#[derive(Clone, Debug)]
pub struct CommandResult {
    /// As a shell reports it: 128 plus the number, for a signal.
    pub exit_code: i32,
    pub ending: Ending,
    pub output: Output,
    /// The command left processes running, which were ended. Those need a background job.
    pub ended_leftovers: bool,
    /// The command was confined, and its output suggests that the sandbox got in its way.
    pub denied: bool,
}

/// What brought a command to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited,
    TimedOut,
    Cancelled,
}

/// Runs a command with no input, passing its output to `on_output` as it comes. Fails only if the
/// command cannot start. After a timeout or a cancellation the result has the output so far.
pub async fn run(
    session: &Session,
    invocation: Invocation,
    timeout: Duration,
    options: OutputOptions,
    cancel: &CancellationToken,
    mut on_output: impl FnMut(&str),
) -> io::Result<CommandResult> {
    let confinement = invocation.confinement.clone();
    let pause = invocation.timeout_pause();
    let mut reader = Reader::new(invocation.spawn(session, Streams::Merged { stdin: false }).await?);
    let mut collector = Box::new(Collector::new(options));
    let mut streamed_bytes = 0;
    let mut stream = |text: &str| {
        if !text.is_empty() && streamed_bytes <= MAX_STREAMED_BYTES {
            streamed_bytes += text.len();
            on_output(if streamed_bytes <= MAX_STREAMED_BYTES { text } else { STREAM_CUT });
        }
    };
    let mut ending = Ending::Exited;
    let mut deadline = pin!(timer::sleep_unless_paused(timeout, &pause));

    let exit = loop {
        tokio::select! {
            event = reader.next() => match event {
                Event::Exited(exit) => break exit,
                Event::Text(text) => stream(&collector.push(&text, false).await.raw),
            },
            () = &mut deadline, if ending == Ending::Exited => {
                ending = Ending::TimedOut;
                reader.child.stop();
            }
            () = cancel.cancelled(), if ending == Ending::Exited => {
                ending = Ending::Cancelled;
                reader.child.stop();
            }
        }
    };
    stream(&collector.push("", true).await.raw);

    let output = collector.take();
    let denied = ending != Ending::Cancelled && looks_denied(&output.text, exit.code != 0, &confinement);
    Ok(CommandResult { exit_code: exit.code, ending, output, ended_leftovers: exit.ended_leftovers, denied })
}
