//! What `exec` reads before it starts a turn.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use threadkeep_protocol::UserInput;

use super::Args;

const MAX_BYTES: u64 = 16 << 20;

/// Empty only for a subcommand that was given no prompt.
pub fn input(args: &Args) -> Result<Vec<UserInput>> {
    let prompts = args.prompts();
    ensure!(prompts.len() < 2, "there is a prompt on each side of the subcommand; give one");
    let prompt = prompts.first().copied();
    let wants_stdin = prompt == Some("-");
    // What a git hook is fed must not take the place of the changes to review.
    let has_pipe = !args.is_review() && !io::stdin().is_terminal();
    let piped = if wants_stdin || has_pipe { read_stdin()? } else { String::new() };
    let argument = if wants_stdin { "" } else { prompt.unwrap_or_default() };
    let parts = [argument, &piped];
    let text = parts.into_iter().filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join("\n\n");
    let images = args.images().map(|path| UserInput::LocalImage { path: path.clone() });
    let input: Vec<_> = images.chain((!text.is_empty()).then(|| UserInput::text(text))).collect();
    ensure!(
        !input.is_empty() || (args.resume().is_some() || args.is_review()) && prompt.is_none(),
        "there is no task; give one as an argument, or pipe it in"
    );
    Ok(input)
}

pub fn output_schema(path: &Path) -> Result<serde_json::Value> {
    let read = || {
        let schema: serde_json::Value = serde_json::from_str(&read_text(File::open(path)?)?)?;
        ensure!(schema.is_object(), "it must be a JSON object");
        Ok(schema)
    };
    read().with_context(|| format!("cannot use {} as the output schema", path.display()))
}

fn read_stdin() -> Result<String> {
    // A slow command's output is worth waiting for, but a pipe that was merely inherited may never end.
    let stdin = io::stdin();
    if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec { tv_sec: 1, tv_nsec: 0 })) == Ok(0) {
        crate::report("note", "waiting for standard input to end; `< /dev/null` says that there is none");
    }
    read_text(stdin).context("cannot read standard input")
}

fn read_text(from: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    from.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is over the limit of {} MiB", MAX_BYTES >> 20);
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
