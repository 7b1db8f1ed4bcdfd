//! `shell`, and how the end of a command or a job is put to the model.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use threadkeep_agent::approval::Command;
use threadkeep_agent::context;
use threadkeep_agent::log::{CallStatus, Outcome};
use threadkeep_agent::tools::PreparedCall;
use threadkeep_agent::tools::shell::{NAME, PreparedShell, Shell};
use threadkeep_protocol::{CommandAction, CommandExecutionItem, CommandExecutionSource, Home, ThreadItem};
use threadkeep_sandbox::{Confinement, Level};
use threadkeep_tools::shell::{self, Invocation, JobId, OutputLimit, Until, script};

use super::{Prepared, ensure_allowed, patch};
use crate::connection::TextField;
use crate::error::{Error, Result};
use crate::pools;
use crate::work::TurnContext;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
const USER_COMMAND_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const FIRST_OUTPUT_WAIT: Duration = Duration::from_secs(1);
/// How many long outputs stay readable, over all threads.
const KEPT_OUTPUTS: usize = 32;

pub(super) async fn prepare(turn: &TurnContext, id: String, shell: Shell) -> Result<Prepared> {
    let workdir = shell.workdir.as_deref().unwrap_or(Path::new(""));
    let cwd: PathBuf = turn.settings().cwd.join(workdir).components().collect();
    if !shell.options.by_user {
        // Models also send patches through the shell.
        if let Some((folder, text)) = threadkeep_tools::patch::from_script(&shell.script) {
            return patch::prepare(turn, id, text, cwd.join(folder.unwrap_or_default())).await;
        }
        ensure_allowed(turn, NAME)?;
    }
    let has_full_access = turn.settings().has_full_access();
    pools::TURNS.run(move || prepare_script(id, shell, cwd, has_full_access)).await
}

fn prepare_script(id: String, shell: Shell, cwd: PathBuf, has_full_access: bool) -> Result<Prepared> {
    if !cwd.is_dir() {
        let cwd = cwd.display();
        return Err(Error::refused(format!("The command was not run: its workdir {cwd} is not a folder.")));
    }
    let unconfined = reason_to_leave_sandbox(&shell, has_full_access);
    let Shell { script, options, .. } = shell;
    let source = if options.by_user {
        CommandExecutionSource::UserShell
    } else if options.background {
        CommandExecutionSource::UnifiedExecStartup
    } else {
        CommandExecutionSource::Agent
    };
    let parsed = script::commands(&script);
    let read_only = !options.background
        && parsed.as_ref().is_some_and(|commands| commands.iter().all(|words| script::is_read_only(words)));
    let command = Command { script, cwd, parsed, read_only, unconfined };
    let item = command_item(id, source, None, &command);
    Ok((PreparedCall::Shell(PreparedShell { command, options }), item))
}

fn reason_to_leave_sandbox(shell: &Shell, has_full_access: bool) -> Option<String> {
    if shell.options.by_user {
        Some("The user typed it.".to_owned())
    } else if has_full_access {
        None
    } else if shell.escalated {
        Some(format!("The agent's reason: {}", shell.justification.as_deref().unwrap_or("none given.")))
    } else if threadkeep_sandbox::level() == Level::None {
        Some("This machine has no sandbox.".to_owned())
    } else {
        None
    }
}

pub(super) fn command_item(
    id: String,
    source: CommandExecutionSource,
    process_id: Option<String>,
    command: &Command,
) -> ThreadItem {
    ThreadItem::CommandExecution(CommandExecutionItem {
        id,
        command: command.script.clone(),
        cwd: command.cwd.clone(),
        process_id,
        source,
        command_actions: vec![CommandAction::Unknown { command: command.script.clone() }],
        ..Default::default()
    })
}

pub(super) fn timeout(milliseconds: Option<u64>, default: Duration) -> Duration {
    milliseconds.map_or(default, Duration::from_millis).min(MAX_TIMEOUT)
}

pub(super) async fn run(
    turn: &TurnContext,
    id: &str,
    PreparedShell { command, options }: PreparedShell,
) -> Result<Outcome> {
    let resources = &turn.resources;
    let env = turn.config().command_env().into_iter().collect();
    let confinement = match command.unconfined {
        Some(_) => Confinement::Escalated,
        None => Confinement::Policy(turn.policy().clone()),
    };
    let invocation =
        Invocation { argv: shell::script_argv(&command.script, &env), cwd: command.cwd, env, confinement };
    let outputs = turn.services().home.outputs();
    let spill =
        if resources.ephemeral { None } else { Some(outputs.join(format!("{}-{id}.txt", resources.id))) };
    let budget = turn.output_bytes();
    let limit = OutputLimit { budget, spill };
    if options.background {
        let started = resources.jobs.start(&invocation, options.tty, limit, id.to_owned(), command.script);
        let job = started.await.map_err(Error::refused)?;
        pools::TURNS.run(move || prune_outputs(&outputs)).await;
        return wait_for_job(turn, job, Until::Output, FIRST_OUTPUT_WAIT).await;
    }
    let timeout =
        timeout(options.timeout_ms, if options.by_user { USER_COMMAND_TIMEOUT } else { COMMAND_TIMEOUT });
    let on_output = |text: &str| turn.subscribers().stream(&turn.turn_id, id, TextField::Output, text);
    let ran = shell::run(&resources.session, &invocation, timeout, limit, &turn.cancel, on_output).await;
    let ran = ran.map_err(|error| Error::refused(format!("The command could not start: {error}")))?;
    if ran.total_bytes > budget as u64 {
        pools::TURNS.run(move || prune_outputs(&outputs)).await;
    }
    let mut note = if ran.cancelled {
        "Interrupted by the user before it finished.".to_owned()
    } else if ran.timed_out {
        format!(
            "Timed out after {} ms, and was ended. Raise timeout_ms, or use background.",
            timeout.as_millis()
        )
    } else {
        format!("Exit code: {}", ran.exit_code)
    };
    if ran.ended_leftovers && !ran.cancelled && !ran.timed_out {
        note.push_str("\nProcesses that it left running were ended. Use background to keep one.");
    }
    note.push_str(denial_advice(turn, ran.denied));
    let succeeded = ran.exit_code == 0 && !ran.cancelled && !ran.timed_out;
    let status = if succeeded { CallStatus::Completed } else { CallStatus::Failed };
    Ok(Outcome {
        status,
        note,
        output: ran.output.into(),
        exit_code: Some(ran.exit_code),
        ..Outcome::default()
    })
}

pub(super) async fn wait_for_job(
    turn: &TurnContext,
    id: JobId,
    until: Until,
    timeout: Duration,
) -> Result<Outcome> {
    let waited = turn.cancel.run_until_cancelled(turn.resources.jobs.wait(id, until, timeout)).await;
    let seen = waited
        .ok_or_else(|| Error::refused(format!("Interrupted. Job {id} still runs.")))?
        .map_err(Error::refused)?;
    let note = match seen.exit_code {
        Some(code) => format!("Job {id} has exited with code {code}.{}", denial_advice(turn, seen.denied)),
        None => format!("Job {id} is running."),
    };
    let status =
        if seen.exit_code.is_some_and(|code| code != 0) { CallStatus::Failed } else { CallStatus::Completed };
    Ok(Outcome {
        status,
        note,
        output: seen.output.into(),
        exit_code: seen.exit_code,
        job: Some(id.to_string()),
        ..Outcome::default()
    })
}

fn denial_advice(turn: &TurnContext, denied: bool) -> &'static str {
    match (denied, context::may_escalate(turn.settings())) {
        (false, _) => "",
        (true, true) => {
            "\nThe sandbox may have blocked this. If it is needed, run it again with sandbox_permissions \"require_escalated\" and a justification."
        }
        (true, false) => "\nThe sandbox may have blocked this, and nobody can approve more.",
    }
}

fn prune_outputs(folder: &Path) {
    let dated = |file: fs::DirEntry| Some((file.metadata().ok()?.modified().ok()?, file.path()));
    let mut files: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(dated).collect();
    files.sort();
    for (_, path) in files.iter().rev().skip(KEPT_OUTPUTS) {
        let _ = fs::remove_file(path);
    }
}

pub fn remove_outputs(home: &Home, thread: &str) {
    let files = fs::read_dir(home.outputs()).into_iter().flatten().flatten();
    for file in files.filter(|file| file.file_name().to_string_lossy().starts_with(thread)) {
        let _ = fs::remove_file(file.path());
    }
}
