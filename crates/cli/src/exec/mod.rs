//! `threadkeep exec`: one turn, with nobody to ask.

mod flags;
mod human;
mod json;
mod prompt;
mod signals;
mod thread;

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use threadkeep_client::{Client, Event, Events, approval, describe};
use threadkeep_protocol::*;

pub use self::flags::Args;
use self::signals::Interrupter;
use crate::settings::Settings;

/// One of the two ways to show a turn.
trait View {
    fn thread_opened(&mut self, session: &ThreadStartResponse) -> Result<()>;
    fn turn_started(&mut self) -> Result<()>;
    fn notify(&mut self, notification: &ServerNotification) -> Result<()>;
    /// Something that went wrong without ending the turn.
    fn warn(&mut self, message: &str) -> Result<()>;
    fn completed(&mut self, outcome: &Outcome) -> Result<()>;
    fn failed(&mut self, message: &str);
}

#[derive(Default)]
struct Outcome {
    answer: Option<String>,
    /// What this turn alone has used since this command joined it.
    usage: TokenUsageBreakdown,
}

pub fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let mut view: Box<dyn View> =
        if args.json { Box::new(json::Json::default()) } else { Box::new(human::Human::new()) };
    // The worker keeps the connection and signals alive while this thread is stuck writing to a full pipe.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let interrupter = Interrupter::default();
    let result = runtime.block_on(execute(&args, &settings, view.as_mut(), &interrupter));
    runtime.shutdown_background();

    let error = match result {
        // The turn has completed, whatever becomes of the file.
        Ok(answer) => return keep(&args, &answer).map(|()| ExitCode::SUCCESS),
        Err(error) => error,
    };
    view.failed(&format!("{error:#}"));
    match interrupter.exit_status() {
        Some(status) => {
            crate::report("error", format_args!("{error:#}"));
            Ok(status.into())
        }
        None => Err(error),
    }
}

fn keep(args: &Args, answer: &str) -> Result<()> {
    let Some(path) = &args.output_last_message else { return Ok(()) };
    fs::write(path, answer).with_context(|| format!("cannot write the answer to {}", path.display()))
}

/// Returns the answer.
async fn execute(
    args: &Args,
    settings: &Settings,
    view: &mut dyn View,
    interrupter: &Interrupter,
) -> Result<String> {
    let input = prompt::input(args)?;
    let output_schema = args.output_schema.as_deref().map(prompt::output_schema).transpose()?;
    let (client, mut events) = Client::connect(&settings.connector()?, "threadkeep_exec").await?;
    let (session, sandbox_policy) = thread::open(&client, args, settings).await?;
    let thread_id = session.thread.id.clone();
    view.thread_opened(&session)?;
    args.ignored(&session.sandbox).try_for_each(|warning| view.warn(warning))?;

    if !args.detach {
        interrupter.watch(&client)?;
    }
    let started = if input.is_empty() {
        let is_plain = output_schema.is_none() && sandbox_policy.is_none();
        anyhow::ensure!(is_plain, "--add-dir and --output-schema need a new turn; give a prompt too");
        client.call(TurnContinueParams { thread_id: thread_id.clone() }).await
    } else {
        client
            .call(TurnStartParams {
                thread_id: thread_id.clone(),
                input,
                output_schema,
                sandbox_policy,
                ..Default::default()
            })
            .await
    };
    let turn = TurnInterruptParams { thread_id, turn_id: started?.turn.id };
    interrupter.aim_at(&turn);

    let mut outcome = Outcome::default();
    let how_to_go_on = if args.ephemeral {
        String::new()
    } else {
        format!("; to pick it up: threadkeep exec resume {}", turn.thread_id)
    };
    let ended = match follow(&client, &mut events, &turn, view, &mut outcome).await {
        Ok(ended) => ended,
        Err(error) if error.is::<threadkeep_client::Error>() => bail!("{error}, in mid-turn{how_to_go_on}"),
        Err(error) => {
            // Output has nowhere to go, which ends a program as a signal does.
            if !args.detach {
                let _ = client.call(turn).await;
            }
            return Err(error);
        }
    };
    match (ended.status, ended.error) {
        (TurnStatus::Completed, _) => {}
        (_, Some(error)) => bail!(describe::error(&error)),
        (TurnStatus::Failed, None) => bail!("the turn failed{how_to_go_on}"),
        (_, None) => bail!("the turn was interrupted{how_to_go_on}"),
    }
    view.completed(&outcome)?;
    Ok(outcome.answer.unwrap_or_default())
}

/// Shows the turn until it ends.
async fn follow(
    client: &Client,
    events: &mut Events,
    ours: &TurnInterruptParams,
    view: &mut dyn View,
    outcome: &mut Outcome,
) -> Result<Turn> {
    view.turn_started()?;
    let (mut spent_before, mut saw_start, mut last_asked) = (None, false, None);
    loop {
        let notification = match events.next().await? {
            Event::Notification(notification) => notification,
            Event::Request { id, request } => {
                // An error withdraws this client, which leaves the question to any other that has joined.
                let error = RpcError::new(RpcError::METHOD_NOT_FOUND, "this is for another client");
                client.respond_error(id, error).await?;
                // Each `thread/resume` asks the waiting question again.
                let item = approval::item_id(&request).map(str::to_owned);
                if std::mem::replace(&mut last_asked, item) != last_asked {
                    warn_unanswered(&request, view)?;
                }
                continue;
            }
        };
        let is_elsewhere = notification.thread_id().is_some_and(|id| id != ours.thread_id)
            || turn_of(&notification).is_some_and(|id| id != ours.turn_id);
        if is_elsewhere {
            continue;
        }
        view.notify(&notification)?;
        match notification {
            ServerNotification::TurnStarted(_) => saw_start = true,
            ServerNotification::TurnCompleted(event) => return Ok(event.turn),
            ServerNotification::ThreadDeleted(_) => {
                return Err(anyhow!("another client deleted the thread"));
            }
            ServerNotification::ItemCompleted(ItemCompletedNotification {
                item: ThreadItem::AgentMessage(message),
                ..
            }) => outcome.answer = Some(message.text),
            ServerNotification::ThreadTokenUsageUpdated(event) => {
                let ThreadTokenUsage { total, last, .. } = event.token_usage;
                // Joining a running turn first brings what was spent before.
                outcome.usage =
                    total - *spent_before.get_or_insert(if saw_start { total - last } else { total });
            }
            ServerNotification::Error(event) if event.will_retry => view.warn(&event.error.message)?,
            ServerNotification::Warning(warning) => view.warn(&warning.message)?,
            ServerNotification::ConfigWarning(warning) => view.warn(&describe::config_warning(&warning))?,
            _ => {}
        }
    }
}

/// The turn of each notification that a view shows.
fn turn_of(notification: &ServerNotification) -> Option<&str> {
    Some(match notification {
        ServerNotification::TurnStarted(event) => &event.turn.id,
        ServerNotification::TurnCompleted(event) => &event.turn.id,
        ServerNotification::ItemStarted(event) => &event.turn_id,
        ServerNotification::ItemCompleted(event) => &event.turn_id,
        ServerNotification::AgentMessageDelta(event) => &event.turn_id,
        ServerNotification::TurnPlanUpdated(event) => &event.turn_id,
        ServerNotification::ThreadTokenUsageUpdated(event) => &event.turn_id,
        ServerNotification::Error(event) => &event.turn_id,
        _ => return None,
    })
}

fn warn_unanswered(request: &ServerRequest, view: &mut dyn View) -> Result<()> {
    let access = approval::access(request).map(|access| format!("letting a command {access}"));
    let what = match request {
        ServerRequest::CommandExecutionRequestApproval(_) => access.as_deref().unwrap_or("a command"),
        ServerRequest::FileChangeRequestApproval(_) => "a patch",
        ServerRequest::McpServerElicitationRequest(_) => "an MCP tool call",
        ServerRequest::DynamicToolCall(_) => return Ok(()),
    };
    view.warn(&format!(
        "{what} needs approval and exec has nobody to ask, so it is declined unless another client is there to answer"
    ))
}
