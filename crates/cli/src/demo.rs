//! `threadkeep demo`: the real daemon, sandbox and store, with a scripted model, in a scratch folder.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use threadkeep_client::{Client, Connector, Event, Events};
use threadkeep_protocol::{
    DaemonStatusParams, Hello, Home, ServerNotification, ThreadItem, ThreadResumeParams, ThreadStartParams,
    TurnContinueParams, TurnStartParams, TurnStatus, UserInput,
};
use threadkeep_scripted::{Gate, Part, Scripted, Step};

use crate::output::say;

const NAME: &str = "threadkeep_demo";
const TASK: &str = "The test fails. Fix it.";
const LIBRARY: &str = "add() { echo $(($1 - $2)); }\n";
const TEST: &str = ". ./math.sh\nsum=$(add 2 3)\n[ $sum = 5 ] && echo PASS || { echo \"FAIL: add 2 3 gave $sum\"; exit 1; }\n";
const PATCH: &str =
    "*** Update File: math.sh\n@@\n-add() { echo $(($1 - $2)); }\n+add() { echo $(($1 + $2)); }";

pub async fn run() -> Result<ExitCode> {
    say(
        "The model in this demo is scripted. The daemon, the sandbox and the store are real, in a scratch folder.\n",
    )?;
    let (scratch, model) = (tempfile::tempdir()?, Scripted::start());
    let never = Gate::new();
    model.script([
        Step::reply([Part::text("I will run it first."), Part::shell("sh test.sh")]),
        Step::reply([Part::text("add subtracts."), Part::patch(PATCH)]),
        Step::reply([Part::wait(&never)]),
        Step::shell("sh test.sh"),
        Step::say("add used - where it needed +. I fixed math.sh:1, and the test passes."),
    ]);
    let connector = prepare(scratch.path(), &model)?;
    let played = play(&connector, &model).await;
    never.open();
    crate::daemon::stop(&connector, true).await?;
    played.map(|()| ExitCode::SUCCESS)
}

fn prepare(scratch: &Path, model: &Scripted) -> Result<Connector> {
    let (home, project) = (Home::at(scratch.join("home")), scratch.join("project"));
    home.create()?;
    fs::write(home.config(), model.config())?;
    fs::create_dir(&project)?;
    fs::write(project.join("math.sh"), LIBRARY)?;
    fs::write(project.join("test.sh"), TEST)?;
    // With nothing else of the user's environment, none of their settings, keys or skills are read.
    let env =
        vec![("HOME".into(), scratch.into()), ("PATH".into(), std::env::var_os("PATH").unwrap_or_default())];
    Ok(Connector {
        home,
        hello: Hello { cwd: project, env, ..Hello::current(Vec::new(), None) },
        program: std::env::current_exe()?,
    })
}

async fn play(connector: &Connector, model: &Scripted) -> Result<()> {
    let (client, mut events) = Client::connect(connector, NAME).await?;
    let thread_id = client.call(ThreadStartParams::default()).await?.thread.id;
    client
        .call(TurnStartParams {
            thread_id: thread_id.clone(),
            input: vec![UserInput::text(TASK)],
            ..Default::default()
        })
        .await?;
    follow(&client, &mut events, |item| matches!(item, ThreadItem::FileChange(_))).await?;

    let unanswered = model.wait_for(3);
    let pid = client.call(DaemonStatusParams {}).await?.pid;
    say(format!("\n-- Killing the daemon (pid {pid}) with SIGKILL while it waits for the model."))?;
    kill_process(Pid::from_raw(pid as i32).context("the daemon gave no pid")?, Signal::KILL)?;
    connector.wait_until_stopped(pid)?;

    let (client, mut events) = Client::connect(connector, NAME).await?;
    let resumed =
        client.call(ThreadResumeParams { thread_id: thread_id.clone(), ..Default::default() }).await?;
    let turn = resumed
        .session
        .thread
        .turns
        .last()
        .filter(|turn| turn.status == TurnStatus::Interrupted)
        .context("the turn was lost")?;
    say(format!(
        "-- A new daemon has the interrupted turn, with all {} of its items. Continuing.\n",
        turn.items.len()
    ))?;
    client.call(TurnContinueParams { thread_id }).await?;
    follow(&client, &mut events, |_| false).await?;

    ensure!(model.wait_for(4).raw == unanswered.raw, "the prompt changed across the restart");
    say("\n-- The request after the kill was the one before it, byte for byte, so a prompt cache would hit.")
}

/// Shows items until one is the `last`, or the turn has completed.
async fn follow(client: &Client, events: &mut Events, last: impl Fn(&ThreadItem) -> bool) -> Result<()> {
    loop {
        match events.next().await? {
            Event::Request { id, .. } => {
                say(
                    "-- This machine has no sandbox, so the daemon asks first. The demo approves its own command.",
                )?;
                client.respond(id, json!({"decision": "accept"})).await?;
            }
            Event::Notification(ServerNotification::ItemCompleted(event)) => {
                show(&event.item)?;
                if last(&event.item) {
                    return Ok(());
                }
            }
            Event::Notification(ServerNotification::TurnCompleted(event)) => {
                ensure!(
                    event.turn.status == TurnStatus::Completed,
                    "{}",
                    event.turn.error.unwrap_or_default().message
                );
                return Ok(());
            }
            Event::Notification(_) => {}
        }
    }
}

fn show(item: &ThreadItem) -> Result<()> {
    let (label, text) = match item {
        ThreadItem::UserMessage(message) => {
            ("user", message.content.iter().filter_map(UserInput::as_text).collect())
        }
        ThreadItem::AgentMessage(message) => ("agent", message.text.clone()),
        ThreadItem::CommandExecution(command) => (
            "shell",
            format!("{}\n{}", command.command, command.aggregated_output.as_deref().unwrap_or_default()),
        ),
        ThreadItem::FileChange(patch) => {
            ("patch", patch.changes.iter().map(|change| change.diff.as_str()).collect())
        }
        _ => return Ok(()),
    };
    say(format!("{label:7}{}", text.trim_end().replace('\n', "\n       ")))
}
