//! `job`, and how the state of a job is put to the model.

use std::time::Duration;

use threadkeep_agent::approval::Command;
use threadkeep_agent::log::{CallStatus, Outcome};
use threadkeep_agent::machine::EndedJob;
use threadkeep_agent::tokens;
use threadkeep_agent::tools::PreparedCall;
use threadkeep_agent::tools::job::{JobRequest, JobStep, NAME, PreparedJob};
use threadkeep_protocol::CommandExecutionSource;
use threadkeep_tools::shell::{JobId, Until};

use super::shell::{command_item, denial_advice, timeout};
use super::{Prepared, ensure_allowed, ensure_no_mask};
use crate::error::{Error, Result};
use crate::work::TurnContext;

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
/// How much of an ended job's output the model gets unasked.
const LAST_OUTPUT_TOKENS: u64 = 1_000;

pub(super) fn prepare(turn: &TurnContext, id: String, request: JobRequest) -> Result<Prepared> {
    ensure_allowed(turn, NAME)?;
    ensure_no_mask(&turn.resources.known_secrets(), request.input.as_deref().unwrap_or_default())?;
    let running = turn.resources.jobs.list().into_iter().find(|info| info.id.to_string() == request.id);
    let is_outside =
        running.as_ref().is_some_and(|info| !info.confined) && !turn.settings().has_full_access();
    let permissions =
        running.as_ref().and_then(|info| turn.resources.job_permissions.lock().get(&info.item_id).cloned());
    let script = match (&request.input, &request.then) {
        (Some(input), _) => format!("job {} input {input:?}", request.id),
        (None, JobStep::Stop) => format!("job {} stop", request.id),
        (None, _) => format!("job {} wait", request.id),
    };
    let mut command = Command {
        script,
        cwd: running.map_or_else(|| turn.settings().cwd.clone(), |info| info.cwd),
        read_only: request.input.is_none(),
        ..Command::default()
    };
    if is_outside && request.input.is_some() {
        command.unconfined = Some("It is input to a job that runs there.".to_owned());
    }
    if let Some(permissions) = permissions
        && request.input.is_some()
        && !turn.settings().has_full_access()
    {
        command.permissions = permissions;
        command.justification = Some("It is input to a job that may.".to_owned());
    }
    if let Some(input) = &request.input {
        command.restriction = turn.turn_config.restriction_of_input(input)?;
    }
    let item =
        command_item(id, CommandExecutionSource::UnifiedExecInteraction, Some(request.id.clone()), &command);
    Ok((PreparedCall::Job(PreparedJob { request, command }), item))
}

pub(super) async fn run(turn: &TurnContext, request: JobRequest) -> Result<Outcome> {
    let id: JobId = request
        .id
        .parse()
        .map_err(|_| Error::refused(format!("{:?} is not the id of a job.", request.id)))?;
    let jobs = &turn.resources.jobs;
    if let Some(input) = &request.input {
        // Ctrl-D ends the input of a job with no terminal too.
        let text = input.strip_suffix('\u{4}');
        let written =
            async { jobs.write(id, text.unwrap_or(input), text.is_some()).await.map_err(Error::refused) };
        turn.unless_cancelled(written).await?;
    }
    if request.then == JobStep::Stop {
        jobs.stop(id).await.map_err(Error::refused)?;
    }
    let until = match request.then.clone() {
        JobStep::AwaitOutput => Until::Output,
        JobStep::AwaitPattern(pattern) => Until::Pattern(pattern),
        JobStep::AwaitPort(port) => Until::Port(port),
        JobStep::AwaitExit | JobStep::Stop => Until::Exit,
    };
    let mut outcome = wait(turn, id, until, timeout(request.timeout_ms, DEFAULT_WAIT)).await?;
    if request.then == JobStep::Stop {
        // Its exit code is that of the signal, which is what was asked for.
        outcome.status = CallStatus::Completed;
    }
    Ok(outcome)
}

pub(super) async fn wait(turn: &TurnContext, id: JobId, until: Until, timeout: Duration) -> Result<Outcome> {
    let job = Some(id.to_string());
    let waiting = turn.resources.jobs.wait(id, until.clone(), timeout);
    let Some(seen) = turn.cancel.run_until_cancelled(waiting).await else {
        return Ok(Outcome { job, ..Outcome::failed(format!("Interrupted. Job {id} still runs.")) });
    };
    let seen = seen.map_err(Error::refused)?;
    let mut note = match seen.exit_code {
        Some(code) => format!("Job {id} has exited with code {code}."),
        None => format!("Job {id} is running."),
    };
    match (until, seen.is_met) {
        (Until::Pattern(_), true) => note.push_str(" Its output matched the pattern."),
        (Until::Pattern(_), false) => note.push_str(" Its output has not matched the pattern."),
        (Until::Port(port), true) => note.push_str(&format!(" Port {port} is listening.")),
        (Until::Port(port), false) => note.push_str(&format!(" Port {port} is not listening.")),
        (Until::Exit | Until::Output, _) => {}
    }
    note.push_str(denial_advice(turn, seen.denied));
    let has_failed = seen.exit_code.is_some_and(|code| code != 0);
    Ok(Outcome {
        status: if has_failed { CallStatus::Failed } else { CallStatus::Completed },
        note,
        output: seen.output.text.into(),
        coloured_output: seen.output.coloured.map(Into::into),
        exit_code: seen.exit_code,
        job,
        ..Outcome::default()
    })
}

/// Those of these jobs that no longer run. Their output stays unread, so `job` can still return all of it.
pub async fn ended(turn: &TurnContext, ids: Vec<String>) -> Vec<EndedJob> {
    let mut ended = Vec::new();
    for id in ids {
        let report = match turn.resources.jobs.end_of(id.parse().unwrap_or_default()).await {
            Ok(None) => continue,
            Ok(Some(end)) => {
                let how = if end.was_stopped { "was stopped" } else { "has exited" };
                let output = turn.secrets().await.mask(&end.output).into_owned();
                let output = tokens::clip(&output, LAST_OUTPUT_TOKENS.min(turn.output_bytes() as u64 / 16));
                format!("{how} with code {}.{}\n{output}", end.exit_code, denial_advice(turn, end.denied))
            }
            Err(_) => {
                "no longer runs, and how it ended is unknown. Jobs do not survive a restart.".to_owned()
            }
        };
        ended.push(EndedJob { id, report: report.trim_end().to_owned() });
    }
    ended
}
