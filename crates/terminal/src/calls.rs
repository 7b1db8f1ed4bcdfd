//! The view's requests, in the daemon's protocol.

use anyhow::{Result, ensure};
use threadkeep_client::commands::{self, Outcome};
use threadkeep_client::state::ThreadState;
use threadkeep_client::{Client, Connector, Events, approval, describe, message};
use threadkeep_protocol::*;

use crate::action::{Call, Fetch, Reply, Target};
use crate::transcript::MAX_TURNS;

pub const CLIENT_NAME: &str = "threadkeep_tui";
const MAX_THREADS: usize = 500;
const MAX_SUGGESTED_FILES: usize = 8;
const HISTORY_TURNS: u32 = 100;

/// A connection that follows one thread. Dropping it leaves the thread.
pub struct Joined {
    pub client: Client,
    pub events: Events,
    pub session: ThreadStartResponse,
}

pub async fn join(connector: &Connector, target: Target) -> threadkeep_client::Result<Joined> {
    let (client, events) = Client::connect(connector, CLIENT_NAME).await?;
    let session = open(&client, target).await?;
    Ok(Joined { client, events, session })
}

pub async fn open(client: &Client, target: Target) -> threadkeep_client::Result<ThreadStartResponse> {
    match target {
        Target::New(params) => client.call(*params).await,
        Target::Existing(thread_id, overrides) => Ok(client
            .call(ThreadResumeParams { thread_id, overrides: *overrides, ..Default::default() })
            .await?
            .session),
        Target::ForkOf(thread_id) => client.call(ThreadForkParams { thread_id, ..Default::default() }).await,
    }
}

pub async fn perform(client: &Client, state: &ThreadState, call: Call) -> Result<Reply> {
    let thread_id = state.id();
    match call {
        Call::Send(text) => send(client, state, &text).await?,
        Call::Queue(text) => {
            let input = message::input(client, &state.cwd, &text).await?;
            client.call(ThreadQueueAddParams { thread_id, input, ..Default::default() }).await?;
        }
        Call::Unqueue(entry) => {
            let taken =
                client.call(ThreadQueueDeleteParams { thread_id, queued_submission_id: entry.id }).await?;
            ensure!(taken.deleted, "That message has already been sent.");
            return Ok(Reply::Unqueued(describe::message(&entry.input)));
        }
        Call::Shell(command) => {
            client.call(ThreadShellCommandParams { thread_id, command, timeout_ms: None }).await?;
        }
        Call::Decline { id, refusal, reason } => {
            // The reason goes first, so that the model reads both in one request.
            let told = if reason.trim().is_empty() { Ok(()) } else { send(client, state, &reason).await };
            client.respond(id, refusal).await?;
            told?;
        }
        Call::Interrupt { turn } => {
            client.call(TurnInterruptParams { thread_id, turn_id: turn }).await?;
        }
        Call::Command { name, words } => {
            let outcome = commands::run(client, state, &name, &words).await?;
            ensure!(
                !matches!(outcome, Outcome::Unknown),
                "There is no /{name}; /help lists the commands. To send this as a message, put a space first."
            );
            return Ok(Reply::Outcome(outcome));
        }
        Call::Take(step) => return Ok(Reply::Outcome(step.take(client, state).await?)),
        Call::Configure(change) => {
            client.call(ThreadSettingsUpdateParams { thread_id, ..*change }).await?;
        }
        Call::ListModels => {
            let params =
                ModelListParams { model_provider: Some(state.model_provider.clone()), ..Default::default() };
            return Ok(Reply::Models(client.call(params).await?.data));
        }
        Call::ListThreads => return Ok(Reply::Threads(recent_threads(client).await?)),
        Call::ListAgents => {
            let root = state.thread.session_id.clone();
            let params = ThreadListParams {
                ancestor_thread_id: Some(root.clone()),
                limit: Some(100),
                ..Default::default()
            };
            let mut threads = client.call(params).await?.data;
            threads
                .push(client.call(ThreadReadParams { thread_id: root, include_turns: None }).await?.thread);
            threads.reverse();
            return Ok(Reply::Agents(threads));
        }
        Call::ReadTurns => {
            let mut turns = latest_turns(client, thread_id, MAX_TURNS as u32, TurnItemsView::Full).await?;
            turns.reverse();
            return Ok(Reply::Turns(turns));
        }
        Call::LookUpAgent { id, thread, item } => {
            let agent = approval::sub_agent(client, &thread, item.as_deref()).await?;
            ensure!(
                agent.item.is_some() == item.is_some(),
                "What {} asks about cannot be shown.",
                agent.name
            );
            return Ok(Reply::Agent(id, agent.into()));
        }
        Call::Fetch(what) => return fetch(client, state, what).await,
    }
    Ok(Reply::Done)
}

async fn send(client: &Client, state: &ThreadState, text: &str) -> Result<()> {
    let input = message::input(client, &state.cwd, text).await?;
    client.call(TurnStartParams { thread_id: state.id(), input, ..Default::default() }).await?;
    Ok(())
}

async fn fetch(client: &Client, state: &ThreadState, what: Fetch) -> Result<Reply> {
    let thread_id = state.id();
    Ok(match what {
        Fetch::Queue => Reply::Queue(
            client.call(ThreadQueueListParams { thread_id, limit: Some(100), cursor: None }).await?.data,
        ),
        Fetch::SandboxLevel => Reply::SandboxLevel(client.call(DaemonStatusParams {}).await?.sandbox_level),
        Fetch::LastTurn => {
            Reply::LastTurn(latest_turns(client, thread_id, 1, TurnItemsView::Summary).await?.pop())
        }
        Fetch::Commands => {
            let (skills, prompts) =
                tokio::join!(commands::skills(client, state), commands::prompts(client, state));
            Reply::Commands { skills: skills.unwrap_or_default(), prompts: prompts.unwrap_or_default() }
        }
        Fetch::Files(query) => {
            let (roots, cancellation_token) = (vec![state.cwd.clone()], Some("completion".to_owned()));
            let found = client
                .call(FuzzyFileSearchParams { query: query.clone(), roots, cancellation_token })
                .await?;
            Reply::Files {
                query,
                paths: found.files.into_iter().take(MAX_SUGGESTED_FILES).map(|file| file.path).collect(),
            }
        }
        // The threads themselves are the history, so it has editors' messages too, and loses a deleted thread's.
        Fetch::History(cursor) => {
            let sort_key = Some(ThreadSortKey::UpdatedAt);
            let source_kinds = Some(["cli", "vscode", "appServer", "unknown"].map(String::from).into());
            let excluded_thread_ids = Some(vec![thread_id]);
            let params = ThreadListParams {
                cursor,
                limit: Some(1),
                sort_key,
                source_kinds,
                excluded_thread_ids,
                ..Default::default()
            };
            let page = client.call(params).await?;
            let mut messages = Vec::new();
            for thread in page.data {
                let turns = latest_turns(client, thread.id, HISTORY_TURNS, TurnItemsView::Summary)
                    .await
                    .unwrap_or_default();
                messages.extend(turns.iter().flat_map(typed_in));
            }
            Reply::History { messages, cursor: page.next_cursor }
        }
    })
}

/// The user's messages in a turn.
pub fn typed_in(turn: &Turn) -> impl Iterator<Item = String> {
    turn.items.iter().filter_map(|item| match item {
        ThreadItem::UserMessage(message) => Some(describe::message(&message.content)),
        _ => None,
    })
}

/// Newest first.
async fn latest_turns(
    client: &Client,
    thread_id: String,
    count: u32,
    view: TurnItemsView,
) -> Result<Vec<Turn>> {
    let params =
        ThreadTurnsListParams { thread_id, limit: Some(count), items_view: Some(view), ..Default::default() };
    Ok(client.call(params).await?.data)
}

pub async fn recent_threads(client: &Client) -> Result<Vec<Thread>> {
    let (mut threads, mut cursor) = (Vec::new(), None);
    loop {
        let params = ThreadListParams {
            cursor,
            limit: Some(100),
            sort_key: Some(ThreadSortKey::UpdatedAt),
            ..Default::default()
        };
        let page = client.call(params).await?;
        threads.extend(page.data);
        cursor = page.next_cursor;
        if cursor.is_none() || threads.len() >= MAX_THREADS {
            return Ok(threads);
        }
    }
}
