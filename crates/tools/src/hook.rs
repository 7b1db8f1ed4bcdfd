//! Running one of the user's hooks, outside the sandbox.
//!
//! Unlike a command of the model's, a hook may leave processes behind: many play a sound or start a watcher.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::Duration;

use threadkeep_sandbox::{Command, Session, Streams};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// How long the pipes are read after the hook's exit. What it left behind may hold them open.
const LAST_READ_TIME: Duration = Duration::from_millis(50);

/// How a hook ended by itself.
#[derive(Debug)]
pub struct HookExit {
    /// As a shell reports it: 128 plus the number, for a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// The command line that runs `script` in the user's shell. The hook's environment already has what the shell's
/// start-up files set, and reading them again would bring back the provider's key that was taken out of it.
pub fn in_shell(shell: &str, script: &str) -> Vec<String> {
    let without_start_up_files = match shell.rsplit('/').next() {
        Some("zsh" | "csh" | "tcsh") => Some("-f"),
        Some("fish") => Some("--no-config"),
        _ => None,
    };
    [shell].into_iter().chain(without_start_up_files).chain(["-c", script]).map(str::to_owned).collect()
}

/// Dropping the future ends the hook with all that it started, and so does this process's death.
/// The error says why it has no exit code.
pub async fn run(
    argv: &[String],
    cwd: &Path,
    env: &[(OsString, OsString)],
    input: &[u8],
    timeout: Duration,
) -> Result<HookExit, String> {
    let mut command = Command {
        argv: argv.iter().map(OsString::from).collect(),
        cwd: cwd.to_owned(),
        env: env.iter().cloned().collect(),
        streams: Streams::Apart { stdin: true },
    };
    // It names bash's start-up file for scripts.
    command.env.remove(OsStr::new("BASH_ENV"));
    let started = Session::new().spawn_keeping_leftovers(command).await;
    let mut child = started.map_err(|error| format!("it could not start: {error}"))?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());

    let (mut printed, mut complained) = (Vec::new(), Vec::new());
    let exit = {
        let write = async {
            if let Some(mut stdin) = stdin {
                // A hook need not read its input.
                let _ = stdin.write_all(input).await;
            }
        };
        let talk = async {
            tokio::join!(write, read(stdout, &mut printed), read(stderr, &mut complained));
        };
        let mut talk = std::pin::pin!(talk);
        let run = async {
            tokio::select! {
                () = &mut talk => (child.wait().await, true),
                exit = child.wait() => (exit, false),
            }
        };
        let timed_out = |_| format!("it timed out after {} s", timeout.as_secs());
        let (exit, is_read) = tokio::time::timeout(timeout, run).await.map_err(timed_out)?;
        if !is_read {
            let _ = tokio::time::timeout(LAST_READ_TIME, talk).await;
        }
        exit
    };
    Ok(HookExit {
        code: exit.code,
        stdout: String::from_utf8_lossy(&printed).into_owned(),
        stderr: String::from_utf8_lossy(&complained).into_owned(),
    })
}

/// Keeps the start of what a pipe gives, and reads on so that the writer never blocks.
async fn read(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let Some(pipe) = pipe else { return };
    let mut start = pipe.take(MAX_OUTPUT_BYTES as u64);
    while start.read_buf(kept).await.is_ok_and(|count| count > 0) {}
    let _ = tokio::io::copy(&mut start.into_inner(), &mut tokio::io::sink()).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_that_reads_start_up_files_for_any_script_is_told_not_to() {
        assert_eq!(in_shell("/bin/zsh", "a"), ["/bin/zsh", "-f", "-c", "a"]);
        assert_eq!(in_shell("/usr/bin/fish", "a"), ["/usr/bin/fish", "--no-config", "-c", "a"]);
        assert_eq!(in_shell("/bin/sh", "a"), ["/bin/sh", "-c", "a"]);
    }
}
