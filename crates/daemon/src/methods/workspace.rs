//! Commands, background jobs and files, as a client reaches them without the model.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use threadkeep_protocol::{
    CommandExecParams, CommandExecResponse, EmptyResponse, FsReadFileParams, FsReadFileResponse,
    FuzzyFileSearchParams, FuzzyFileSearchResponse, ThreadBackgroundTerminalsCleanParams,
    ThreadBackgroundTerminalsListParams, ThreadBackgroundTerminalsListResponse,
    ThreadBackgroundTerminalsTerminateParams, ThreadBackgroundTerminalsTerminateResponse,
};
use threadkeep_sandbox::{Confinement, Mode, Policy, Session, Streams};
use threadkeep_tools::shell::{Invocation, spec_for};
use threadkeep_workspace::{Command, FileSearch, Scope};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::page;
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::memory::{self, Reservation};
use crate::pools;
use crate::settings::profiles;

const EXEC_TIMEOUT_MS: u64 = 10_000;
const EXEC_OUTPUT_BYTES: u64 = 1 << 20;
/// For a file, and for each stream of a command however its cap is set.
const MAX_BYTES: u64 = 32 << 20;
/// As `timeout` reports it.
const TIMED_OUT: i32 = 124;

pub async fn exec(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: CommandExecParams,
) -> Result<CommandExecResponse> {
    if params.command.is_empty()
        || [params.tty, params.stream_stdin, params.stream_stdout_stderr].contains(&Some(true))
    {
        return Err(Error::invalid("command/exec takes a command, and has no terminal or streaming"));
    }
    let context = &caller.connection.context;
    let cwd = context.cwd.join(params.cwd.unwrap_or_default());
    let config = context.config_in(&cwd)?;
    let sandbox =
        profiles::requested_sandbox(params.sandbox_policy, params.permission_profile.as_deref(), &config)?;
    let spec =
        spec_for(&config, &sandbox.unwrap_or_else(|| config.sandbox_policy(config.sandbox_mode)), &cwd);
    let mut policy = Policy::new(spec.clone());
    let changes = params.env.unwrap_or_default();
    let kept = config
        .command_env()
        .into_iter()
        .filter(|(name, _)| name.to_str().is_none_or(|name| !changes.contains_key(name)));
    let env = kept
        .chain(changes.iter().filter_map(|(name, value)| Some((name.into(), value.as_ref()?.into()))))
        .collect();
    let mut running = None;
    if policy.mode() != Mode::ReadOnly {
        let scope = Scope::of(&policy, || spec);
        let command = Command {
            thread: None,
            scope: &scope,
            turn: None,
            confinement: Some(&policy),
            covers_repository: false,
        };
        let begun = Box::pin(daemon.services.workspaces.begin(command)).await.map_err(Error::internal)?;
        policy = policy.protecting(&begun.protected);
        running = Some(begun);
    }
    let invocation = Invocation::program(params.command, cwd, env, Confinement::Policy(policy));
    let started = invocation.spawn(&Session::new(), Streams::Apart { stdin: false }).await;
    let mut child =
        started.map_err(|error| Error::refused(format!("the command could not start: {error}")))?;

    let cap = if params.disable_output_cap == Some(true) {
        MAX_BYTES
    } else {
        params.output_bytes_cap.map_or(EXEC_OUTPUT_BYTES, |cap| cap as u64)
    };
    let timeout = if params.disable_timeout == Some(true) {
        Duration::MAX
    } else {
        Duration::from_millis(params.timeout_ms.unwrap_or(EXEC_TIMEOUT_MS))
    };
    let captured = Reservation::default();
    let stdout = drain(child.stdout.take(), cap, &captured);
    let stderr = drain(child.stderr.take(), cap, &captured);
    let connection = &caller.connection;
    let exit = async move {
        tokio::select! {
            exit = child.wait() => exit.code,
            () = threadkeep_tools::timer::sleep(timeout) => TIMED_OUT,
            () = connection.gone() => TIMED_OUT,
        }
    };
    let (exit_code, stdout, stderr) = tokio::join!(exit, stdout, stderr);
    if let Some(running) = running {
        running.end().await;
    }
    Ok(CommandExecResponse { exit_code, stdout: stdout?, stderr: stderr? })
}

/// Keeps the start of a stream, and reads the rest so that its writer is not held up.
async fn drain(stream: Option<impl AsyncRead + Unpin>, cap: u64, captured: &Reservation) -> Result<String> {
    let Some(stream) = stream else { return Ok(String::new()) };
    let mut bytes = Vec::new();
    let mut start = stream.take(cap.min(MAX_BYTES));
    while let Ok(length @ 1..) = start.read_buf(&mut bytes).await {
        captured.set(captured.bytes() + length);
        if !captured.may_grow() {
            return Err(memory::shortage());
        }
    }
    let _ = tokio::io::copy(&mut start.into_inner(), &mut tokio::io::sink()).await;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A search that a newer one has cancelled finds nothing.
pub async fn search_files(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: FuzzyFileSearchParams,
) -> Result<FuzzyFileSearchResponse> {
    let connection = &caller.connection;
    let cancel = params.cancellation_token.map(|name| connection.replace_search(name)).unwrap_or_default();
    let _finished = cancel.clone().drop_guard();
    let roots = params.roots.iter().map(|root| connection.context.cwd.join(root)).collect();
    let search = daemon.services.workspaces.search_files(FileSearch { query: params.query, roots });
    let files = cancel.run_until_cancelled(search).await.transpose().map_err(Error::refused)?;
    Ok(FuzzyFileSearchResponse { files: files.unwrap_or_default() })
}

/// A client is the user, not the model, so no sandbox applies.
pub async fn read_file(_: Arc<Daemon>, caller: Caller, params: FsReadFileParams) -> Result<()> {
    let path = caller.connection.context.cwd.join(params.path);
    let read = move || match read_whole(&path) {
        Ok(bytes) => Ok(FsReadFileResponse { data_base64: BASE64_STANDARD.encode(bytes) }),
        Err(error) => Err(Error::refused(format!("cannot read {}: {error}", path.display()))),
    };
    let _one_at_a_time = caller.connection.ready_for_large_response().await?;
    caller.respond_with_large(&pools::CLIENT_FILES, read).await
}

fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would otherwise wait for its writer.
    let file =
        File::options().read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it is not a regular file of at most {} MiB", MAX_BYTES >> 20)));
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes).map(|_| bytes)
}

pub async fn list_jobs(
    daemon: Arc<Daemon>,
    _: Caller,
    params: ThreadBackgroundTerminalsListParams,
) -> Result<ThreadBackgroundTerminalsListResponse> {
    let jobs = daemon.threads.open(&params.thread_id).await?.resources.list_jobs();
    let (data, next_cursor) = page(jobs, params.cursor.as_deref(), params.limit)?;
    Ok(ThreadBackgroundTerminalsListResponse { data, next_cursor })
}

pub async fn stop_job(
    daemon: Arc<Daemon>,
    _: Caller,
    params: ThreadBackgroundTerminalsTerminateParams,
) -> Result<ThreadBackgroundTerminalsTerminateResponse> {
    let resources = daemon.threads.open(&params.thread_id).await?.resources.clone();
    let terminated =
        match resources.jobs.list().into_iter().find(|job| job.id.to_string() == params.process_id) {
            Some(job) => resources.jobs.stop(job.id).await.is_ok(),
            None => false,
        };
    Ok(ThreadBackgroundTerminalsTerminateResponse { terminated })
}

pub async fn stop_jobs(
    daemon: Arc<Daemon>,
    _: Caller,
    params: ThreadBackgroundTerminalsCleanParams,
) -> Result<EmptyResponse> {
    let resources = daemon.threads.open(&params.thread_id).await?.resources.clone();
    resources.jobs.stop_all().await;
    Ok(EmptyResponse {})
}
