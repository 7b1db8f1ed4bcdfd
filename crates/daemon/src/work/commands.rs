//! Commands and background jobs, and how their ends are put to the model.

use std::fs;
use std::path::Path;
use std::time::Duration;

use threadkeep_agent::approval::Command;
use threadkeep_agent::briefing;
use threadkeep_agent::log::{CallStatus, Outcome};
use threadkeep_agent::tools::{Job, JobStep, Shell};
use threadkeep_protocol::Home;
use threadkeep_sandbox::Confinement;
use threadkeep_tools::shell::{self, Invocation, JobId, OutputLimit, Until};

use super::{Task, duration};
use crate::blocking;
use crate::error::{Error, Result};
use crate::thread::Piece;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
const USER_COMMAND_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const FIRST_OUTPUT_WAIT: Duration = Duration::from_secs(1);
const JOB_WAIT: Duration = Duration::from_secs(30);
/// How many long outputs stay readable, over all threads.
const KEPT_OUTPUTS: usize = 32;

pub async fn shell(task: &Task, id: &str, shell: Shell, facts: Command) -> Result<Outcome> {
    let (site, bench) = (&task.site, &task.bench);
    let env = site.config.command_env().into_iter().collect();
    let confinement = if facts.unconfined.is_some() {
        Confinement::Escalated
    } else {
        Confinement::Policy(site.policy.clone())
    };
    let invocation =
        Invocation { argv: shell::script_argv(&shell.script, &env), cwd: facts.cwd, env, confinement };
    let outputs = bench.daemon.home.outputs();
    let spill = (!bench.handle.ephemeral).then(|| outputs.join(format!("{}-{id}.txt", task.thread())));
    let limit = OutputLimit { budget: task.output_bytes(), spill };
    if shell.background {
        let job = bench
            .jobs
            .start(&invocation, shell.tty, limit, id.to_owned(), shell.script)
            .await
            .map_err(Error::refused)?;
        bench.handle.note_jobs();
        blocking(move || prune_outputs(&outputs)).await;
        return wait(task, job, Until::Output, FIRST_OUTPUT_WAIT).await;
    }
    let (budget, timeout) = (
        limit.budget,
        duration(shell.timeout_ms, if shell.by_user { USER_COMMAND_TIMEOUT } else { COMMAND_TIMEOUT }),
    );
    let on_output = |text: &str| task.audience().stream(&task.turn, id, Piece::Output, text);
    let ran = shell::run(&bench.session, &invocation, timeout, limit, &task.cancel, on_output).await;
    let ran = ran.map_err(|error| Error::refused(format!("The command could not start: {error}")))?;
    if ran.total_bytes > budget as u64 {
        blocking(move || prune_outputs(&outputs)).await;
    }
    let mut note = match () {
        () if ran.cancelled => "Interrupted by the user before it finished.".to_owned(),
        () if ran.timed_out => format!(
            "Timed out after {} ms, and was ended. Raise timeout_ms, or use background.",
            timeout.as_millis()
        ),
        () => format!("Exit code: {}", ran.exit_code),
    };
    if ran.ended_leftovers && !ran.cancelled && !ran.timed_out {
        note.push_str("\nProcesses that it left running were ended. Use background to keep one.");
    }
    note.push_str(denial_advice(task, ran.denied));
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

pub async fn job(task: &Task, job: Job) -> Result<Outcome> {
    let id: JobId =
        job.id.parse().map_err(|_| Error::refused(format!("{:?} is not the id of a job.", job.id)))?;
    let jobs = &task.bench.jobs;
    if let Some(input) = &job.input {
        // Ctrl-D ends the input of a job with no terminal too.
        let text = input.strip_suffix('\u{4}');
        let written =
            async { jobs.write(id, text.unwrap_or(input), text.is_some()).await.map_err(Error::refused) };
        task.unless_cancelled(written).await?;
    }
    if job.then == JobStep::Stop {
        jobs.stop(id).await.map_err(Error::refused)?;
    }
    let until = if job.then == JobStep::AwaitOutput { Until::Output } else { Until::Exit };
    let outcome = wait(task, id, until, duration(job.timeout_ms, JOB_WAIT)).await?;
    Ok(if job.then == JobStep::Stop { Outcome { status: CallStatus::Completed, ..outcome } } else { outcome })
}

async fn wait(task: &Task, id: JobId, until: Until, timeout: Duration) -> Result<Outcome> {
    let waited = task.cancel.run_until_cancelled(task.bench.jobs.wait(id, until, timeout)).await;
    let seen = waited
        .ok_or_else(|| Error::refused(format!("Interrupted. Job {id} still runs.")))?
        .map_err(Error::refused)?;
    let note = match seen.exit_code {
        Some(code) => format!("Job {id} has exited with code {code}.{}", denial_advice(task, seen.denied)),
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

fn denial_advice(task: &Task, denied: bool) -> &'static str {
    match (denied, briefing::may_escalate(&task.site.settings)) {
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
    files.iter().rev().skip(KEPT_OUTPUTS).for_each(|(_, path)| drop(fs::remove_file(path)));
}

pub fn remove_outputs(home: &Home, thread: &str) {
    let files = fs::read_dir(home.outputs()).into_iter().flatten().flatten();
    files
        .filter(|file| file.file_name().to_string_lossy().starts_with(thread))
        .for_each(|file| drop(fs::remove_file(file.path())));
}
