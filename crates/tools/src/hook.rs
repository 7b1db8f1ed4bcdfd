//! Running one of the user's hooks, outside the sandbox.
//!
//! Unlike a command of the model's, a hook may leave processes behind: many play a sound or start a watcher.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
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

/// Ends a hook and all that it started, unless it has exited.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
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

/// Dropping the future ends the hook. The error says why it has no exit code.
pub async fn run(
    argv: &[String],
    cwd: &Path,
    env: &[(OsString, OsString)],
    input: &[u8],
    timeout: Duration,
) -> Result<HookExit, String> {
    let (program, arguments) = argv.split_first().ok_or("it has no command")?;
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).current_dir(cwd).env_clear().envs(env.iter().cloned()).process_group(0);
    // It names bash's start-up file for scripts.
    command.env_remove("BASH_ENV");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| format!("it could not start: {error}"))?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());

    let (mut printed, mut complained) = (Vec::new(), Vec::new());
    let status = {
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
                status = child.wait() => (status, false),
            }
        };
        let timed_out = |_| format!("it timed out after {} s", timeout.as_secs());
        let (status, is_read) = tokio::time::timeout(timeout, run).await.map_err(timed_out)?;
        group.0 = None;
        if !is_read {
            let _ = tokio::time::timeout(LAST_READ_TIME, talk).await;
        }
        status.map_err(|error| error.to_string())?
    };
    Ok(HookExit {
        code: status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)),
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
