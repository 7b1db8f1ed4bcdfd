//! Running a command to its end.

use std::io;
use std::pin::pin;
use std::time::Duration;

use threadkeep_sandbox::{Policy, Session, Streams};
use tokio_util::sync::CancellationToken;

use super::Invocation;
use super::output::{Event, Excerpt, OutputLimit, Reader, Spill};

/// The most of one command's output that is streamed to clients.
const MAX_STREAMED_BYTES: usize = 1 << 20;
const STREAM_CUT: &str = "\n[The rest of the output is not streamed.]\n";

/// How programs report what the sandbox refuses, in lower case.
const DENIALS: [&str; 7] = [
    "read-only file system",
    "permission denied",
    "operation not permitted",
    "invalid cross-device link",
    "no new privileges",
    "erofs",
    "eacces",
];
const NETWORK_DENIALS: [&str; 10] = [
    "network is unreachable",
    "could not resolve",
    "couldn't resolve",
    "name resolution",
    "name or service not known",
    "failed to lookup address",
    "connection refused",
    "eai_again",
    "enetunreach",
    "enotfound",
];

#[derive(Clone, Debug)]
pub struct Outcome {
    /// As a shell reports it: 128 plus the number, for a signal.
    pub exit_code: i32,
    pub timed_out: bool,
    pub cancelled: bool,
    /// Both streams in order. Past the budget: their start and end, their size, and where the rest is.
    pub output: String,
    pub total_bytes: u64,
    /// The command left processes running, which were ended. Those need a background job.
    pub ended_leftovers: bool,
    /// The command was confined, and failed in words that suggest the sandbox stopped it.
    pub denied: bool,
}

/// Runs a command with no input, passing its output to `on_output` as it comes. Fails only if the
/// command cannot start. After a timeout or a cancellation the outcome has the output so far.
pub async fn run(
    session: &Session,
    invocation: &Invocation,
    timeout: Duration,
    limit: OutputLimit,
    cancel: &CancellationToken,
    mut on_output: impl FnMut(&str),
) -> io::Result<Outcome> {
    let mut reader = Reader::new(invocation.spawn(session, Streams::Merged { stdin: false }).await?);
    let (mut excerpt, mut spill) = (Excerpt::new(limit.budget), Spill::new(limit));
    let mut stream_room = Some(MAX_STREAMED_BYTES);
    let (mut timed_out, mut cancelled) = (false, false);
    let mut deadline = pin!(tokio::time::sleep(timeout));

    let exit = loop {
        let is_stopping = timed_out || cancelled;
        tokio::select! {
            event = reader.next() => match event {
                Event::Exited(exit) => break exit,
                Event::Text(text, bytes) => {
                    if let Some(room) = stream_room.filter(|_| !text.is_empty()) {
                        stream_room = room.checked_sub(text.len());
                        on_output(if stream_room.is_some() { &text } else { STREAM_CUT });
                    }
                    excerpt.push(&text, bytes);
                    spill.push(&text).await;
                }
            },
            () = &mut deadline, if !is_stopping => {
                timed_out = true;
                reader.child.stop();
            }
            () = cancel.cancelled(), if !is_stopping => {
                cancelled = true;
                reader.child.stop();
            }
        }
    };

    let total_bytes = excerpt.true_size();
    let output = excerpt.take(&spill.directions());
    let failed = exit.code != 0 && !cancelled;
    Ok(Outcome {
        exit_code: exit.code,
        timed_out,
        cancelled,
        total_bytes,
        ended_leftovers: exit.ended_leftovers,
        denied: failed
            && invocation.confinement.enforced().is_some_and(|policy| looks_denied(&output, policy)),
        output,
    })
}

pub(super) fn looks_denied(output: &str, policy: &Policy) -> bool {
    let output = output.to_ascii_lowercase();
    let network = if policy.network() { &[][..] } else { &NETWORK_DENIALS };
    DENIALS.iter().chain(network).any(|words| output.contains(words))
}
