//! `job`.

use std::time::Duration;

use threadkeep_agent::approval::Command;
use threadkeep_agent::log::{CallStatus, Outcome};
use threadkeep_agent::tools::PreparedCall;
use threadkeep_agent::tools::job::{JobRequest, JobStep, NAME, PreparedJob};
use threadkeep_protocol::CommandExecutionSource;
use threadkeep_tools::shell::{JobId, Until};

use super::shell::{command_item, timeout, wait_for_job};
use super::{Prepared, ensure_allowed};
use crate::error::{Error, Result};
use crate::work::TurnContext;

const DEFAULT_WAIT: Duration = Duration::from_secs(30);

pub fn prepare(turn: &TurnContext, id: String, request: JobRequest) -> Result<Prepared> {
    ensure_allowed(turn, NAME)?;
    let running = turn.resources.jobs.list().into_iter().find(|info| info.id.to_string() == request.id);
    let is_outside =
        running.as_ref().is_some_and(|info| !info.confined) && !turn.settings().has_full_access();
    let script = match (&request.input, request.then) {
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
    let item =
        command_item(id, CommandExecutionSource::UnifiedExecInteraction, Some(request.id.clone()), &command);
    Ok((PreparedCall::Job(PreparedJob { request, command }), item))
}

pub async fn run(turn: &TurnContext, request: JobRequest) -> Result<Outcome> {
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
    let until = if request.then == JobStep::AwaitOutput { Until::Output } else { Until::Exit };
    let mut outcome = wait_for_job(turn, id, until, timeout(request.timeout_ms, DEFAULT_WAIT)).await?;
    if request.then == JobStep::Stop {
        // Its exit code is that of the signal, which is what was asked for.
        outcome.status = CallStatus::Completed;
    }
    Ok(outcome)
}
