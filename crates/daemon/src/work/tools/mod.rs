//! Preparing and running calls. Each tool has one file, with its `prepare` and its `run`.
//!
//! `prepare` finds out what a call would do, and does nothing. `run` does that and no more. The error of
//! either is what the model is told.

pub mod agents;
pub mod client;
mod grants;
pub mod job;
pub(super) mod mcp;
mod mcp_query;
mod merge;
pub mod output_files;
mod patch;
mod recall;
mod shell;
mod view_image;

use std::path::PathBuf;

use threadkeep_agent::approval::{Rules, Subject};
use threadkeep_agent::log::Outcome;
use threadkeep_agent::machine::Assessment;
use threadkeep_agent::tools::job::PreparedJob;
use threadkeep_agent::tools::shell::PreparedShell;
use threadkeep_agent::tools::{Action, PreparedCall};
use threadkeep_protocol::ThreadItem;
use threadkeep_tools::secrets::Secrets;

use super::environment::mask_outcome;
use super::{TurnContext, files};
use crate::error::{Error, Result};
use crate::pools;

/// A call that is ready to be judged, and the item that clients show for it.
type Prepared = (PreparedCall, ThreadItem);

pub async fn assess(turn: &TurnContext, id: String, action: Action) -> Result<Assessment> {
    let (call, item) = prepare(turn, id, action).await.map_err(|mut error| {
        // A miss quotes the file.
        turn.resources.known_secrets().mask_in_place(&mut error.message);
        error
    })?;
    let mut rules = Rules::default();
    let subject = call.subject();
    if subject.needs_consent(turn.settings())
        && let Subject::Command(command) = subject
    {
        let turn_config = turn.turn_config.clone();
        rules =
            pools::TURNS.run(move || turn_config.command_rules(&command.parsed.unwrap_or_default())).await;
    }
    Ok(Assessment { item, call, rules })
}

async fn prepare(turn: &TurnContext, id: String, action: Action) -> Result<Prepared> {
    Ok(match action {
        Action::Shell(shell) => shell::prepare(turn, id, shell).await?,
        Action::Job(request) => job::prepare(turn, id, request)?,
        Action::Patch(change) => patch::prepare(turn, id, change, turn.settings().cwd.clone()).await?,
        Action::ViewImage(path) => view_image::prepare(turn, id, path)?,
        Action::Recall(recall) => recall::prepare(id, recall),
        Action::Agent(request) => agents::prepare(turn, id, request).await?,
        Action::Merge { child } => merge::prepare(turn, id, &child).await?,
        Action::Mcp(call) => mcp::prepare(turn, id, call),
        Action::McpByName(call) => Box::pin(mcp::prepare_by_name(turn, id, call)).await?,
        Action::McpQuery(query) => mcp_query::prepare(turn, id, query),
        Action::Client(call) => client::prepare(id, call),
        Action::Plan(_) | Action::Ask(_) | Action::EndGoal { .. } => {
            return Err(Error::internal("this call is the machine's own to answer"));
        }
    })
}

pub async fn run(turn: &TurnContext, id: &str, call: PreparedCall) -> Result<Outcome> {
    let mut outcome =
        run_tracked(turn, id, call).await.unwrap_or_else(|error| Outcome::failed(error.message));
    // The call may have written a new secret, and printed it too.
    let is_silent_command = outcome.exit_code == Some(0) && outcome.output.is_empty();
    let secrets = if is_silent_command { turn.resources.known_secrets() } else { turn.secrets().await };
    mask_outcome(&secrets, &mut outcome);
    Ok(outcome)
}

async fn run_tracked(turn: &TurnContext, id: &str, call: PreparedCall) -> Result<Outcome> {
    let subject = call.subject();
    let may_write_anywhere = match &call {
        // A patch says which paths it writes.
        PreparedCall::Patch(_) | PreparedCall::Merge(_) => false,
        // A job goes on writing while the model waits for it.
        PreparedCall::Job(_) => subject.may_write(turn.settings()) || files::is_tracking(turn),
        _ => subject.may_write(turn.settings()),
    };
    // The guard and the checkpoint have to reach as far as the command's grant does.
    let confinement = match &call {
        PreparedCall::Shell(PreparedShell { command, .. }) if command.unconfined.is_none() => {
            Some(grants::policy_with(turn, command.permissions.clone()).await?)
        }
        _ => None,
    };
    // Any other call seldom writes beyond the roots, and would only be given the user's changes there.
    let covers_repository = match &call {
        PreparedCall::Shell(PreparedShell { command, .. })
        | PreparedCall::Job(PreparedJob { command, .. }) => {
            command.unconfined.is_some() || turn.settings().has_full_access()
        }
        _ => false,
    };
    let work = |protected: Vec<PathBuf>| Box::pin(dispatch(turn, id, call, protected));
    if may_write_anywhere {
        files::run_command(turn, id, confinement.as_ref(), covers_repository, work).await
    } else {
        work(Vec::new()).await
    }
}

async fn dispatch(
    turn: &TurnContext,
    id: &str,
    call: PreparedCall,
    protected: Vec<PathBuf>,
) -> Result<Outcome> {
    match call {
        PreparedCall::Shell(shell) => shell::run(turn, id, shell, &protected).await,
        PreparedCall::Job(job) => job::run(turn, job.request).await,
        PreparedCall::Patch(patch) => patch::run(turn, patch).await,
        PreparedCall::ViewImage(path) => view_image::run(turn, path).await,
        PreparedCall::Recall(recall) => recall::run(turn, recall).await,
        PreparedCall::Agent(_) => Err(Error::internal("mail is the machine's own to send")),
        PreparedCall::Merge(merge) => merge::run(turn, merge).await,
        PreparedCall::Mcp(call) => Box::pin(mcp::run(turn, id, call)).await,
        PreparedCall::McpQuery(query) => Box::pin(mcp_query::run(turn, id, query)).await,
        PreparedCall::Client(call) => client::run(turn, id, call).await,
    }
}

/// A stored prefix may still offer a tool that the settings have since switched off.
fn ensure_allowed(turn: &TurnContext, tool: &str) -> Result<()> {
    if turn.turn_config.allows_tool(tool) {
        return Ok(());
    }
    Err(Error::refused(format!("{tool} is switched off in this thread.")))
}

/// A model that writes back what it has read would put a mask in the place of the user's secret.
fn ensure_no_mask(secrets: &Secrets, text: &str) -> Result<()> {
    let Some(mask) = secrets.repeated_mask(text) else { return Ok(()) };
    Err(Error::refused(format!(
        "Nothing was done: {mask} only stands for a value that is hidden from you. Leave that line as it is, without quoting it, or have the program read the variable."
    )))
}
