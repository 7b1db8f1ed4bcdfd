//! `threadkeep exec`: one task, with nobody to ask.

mod flags;
mod human;
mod json;
mod prompt;
mod signals;
mod thread;
mod work;

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use threadkeep_client::{Client, Event, Events, approval, describe};
use threadkeep_protocol::*;

pub use self::flags::Args;
use self::signals::Interrupter;
use self::work::{Task, Work};
use crate::settings::Settings;
use crate::thread_flags;

/// One of the two ways to show a turn.
trait View {
    fn thread_opened(&mut self, session: &ThreadStartResponse) -> Result<()>;
    fn turn_started(&mut self) -> Result<()>;
    /// The work goes on unseen.
    fn detached(&mut self, thread: &str) -> Result<()>;
    fn notify(&mut self, notification: &ServerNotification) -> Result<()>;
    /// Something that went wrong without ending the turn.
    fn warn(&mut self, message: &str) -> Result<()>;
    fn completed(&mut self, outcome: &Outcome) -> Result<()>;
    fn failed(&mut self, message: &str);
}

#[derive(Default)]
struct Outcome {
    answer: Option<String>,
    /// What the thread has used since this command joined it.
    usage: TokenUsageBreakdown,
}

pub fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let settings = args.thread.apply(settings);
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
    ensure!(args.goal || args.goal_budget.is_none(), "--goal-budget needs --goal");
    ensure!(!args.goal || args.images().next().is_none(), "a goal is text; name the image's file in it");
    let input = prompt::input(args)?;
    let review = args.review_target(&input)?;
    let output_schema = args.output_schema.as_deref().map(prompt::output_schema).transpose()?;
    let (client, mut events) = Client::connect(&settings.connector()?, "threadkeep_exec").await?;
    let session = thread::open(&client, args, settings).await?;
    let thread_id = session.thread.id.clone();
    view.thread_opened(&session)?;
    let warning = thread_flags::add_folders(&client, &session, &args.added_folders()).await?;
    warning.into_iter().chain(args.ignored()).try_for_each(|warning| view.warn(warning))?;
    if args.is_fork() && input.is_empty() {
        view.detached(&thread_id)?;
        return Ok(String::new());
    }

    if !args.detach {
        interrupter.watch(&client)?;
    }
    let task = Task { input, output_schema, review };
    let mut work = Work::start(&client, args, &session.thread, task).await?;
    if args.detach {
        client.call(TurnDetachParams { thread_id: thread_id.clone() }).await?;
        view.detached(&thread_id)?;
        return Ok(String::new());
    }
    let pause = ThreadPauseParams { thread_id: thread_id.clone() };
    interrupter.aim_at(&pause);

    let mut outcome = Outcome::default();
    let how_to_go_on = if args.ephemeral {
        String::new()
    } else {
        format!(
            "; to pick it up: threadkeep exec resume {thread_id}{}",
            if args.goal { " --goal" } else { "" }
        )
    };
    match follow(&client, &mut events, &thread_id, &mut work, view, &mut outcome).await {
        Ok(()) => work.check(&how_to_go_on)?,
        Err(error) if error.is::<threadkeep_client::Error>() => bail!("{error}, in mid-turn{how_to_go_on}"),
        Err(error) => {
            // Output has nowhere to go, which ends a program as a signal does.
            let _ = client.call(pause).await;
            return Err(error);
        }
    }
    view.completed(&outcome)?;
    Ok(outcome.answer.unwrap_or_default())
}

/// Shows the work until it is over.
async fn follow(
    client: &Client,
    events: &mut Events,
    thread: &str,
    work: &mut Work,
    view: &mut dyn View,
    outcome: &mut Outcome,
) -> Result<()> {
    view.turn_started()?;
    let (mut spent_before, mut saw_start, mut last_asked) = (None, false, None);
    while !work.is_over() {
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
        if notification.thread_id().is_some_and(|id| id != thread) || !work.takes(&notification) {
            continue;
        }
        view.notify(&notification)?;
        match notification {
            ServerNotification::TurnStarted(_) => saw_start = true,
            ServerNotification::ThreadStatusChanged(ThreadStatusChangedNotification {
                waiting: Some(ThreadWaiting { reason: WaitReason::Job, message, .. }),
                ..
            }) => view.warn(&message)?,
            ServerNotification::ThreadDeleted(_) => {
                return Err(anyhow!("another client deleted the thread"));
            }
            ServerNotification::ItemCompleted(ItemCompletedNotification {
                item: ThreadItem::AgentMessage(message),
                ..
            }) => outcome.answer = Some(message.text),
            ServerNotification::ItemCompleted(ItemCompletedNotification {
                item: ThreadItem::Plan(plan),
                ..
            }) => {
                outcome.answer = Some(plan.text);
            }
            ServerNotification::ThreadTokenUsageUpdated(event) => {
                let ThreadTokenUsage { total, last, .. } = event.token_usage;
                // Joining a running turn first brings what was spent before.
                outcome.usage =
                    total - *spent_before.get_or_insert(if saw_start { total - last } else { total });
            }
            ServerNotification::Error(event) if event.will_retry => view.warn(&event.error.message)?,
            ServerNotification::Warning(warning) => view.warn(&warning.message)?,
            ServerNotification::HookCompleted(ended) => {
                describe::hook(&ended.run).iter().try_for_each(|line| view.warn(line))?;
            }
            ServerNotification::ConfigWarning(warning) => view.warn(&describe::config_warning(&warning))?,
            _ => {}
        }
    }
    Ok(())
}

fn warn_unanswered(request: &ServerRequest, view: &mut dyn View) -> Result<()> {
    let access = approval::access(request).map(|access| format!("letting a command {access}"));
    let what = match request {
        ServerRequest::CommandExecutionRequestApproval(_) => access.as_deref().unwrap_or("a command"),
        ServerRequest::FileChangeRequestApproval(_) => "a patch",
        ServerRequest::McpServerElicitationRequest(asked) if !asked.is_approval() => {
            "an MCP server's question"
        }
        ServerRequest::McpServerElicitationRequest(_) => "an MCP tool call",
        ServerRequest::DynamicToolCall(_) | ServerRequest::ToolRequestUserInput(_) => return Ok(()),
    };
    view.warn(&format!(
        "{what} needs approval and exec has nobody to ask, so it is declined unless another client is there to answer"
    ))
}
