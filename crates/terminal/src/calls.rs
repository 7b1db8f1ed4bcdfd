//! The view's requests, in the daemon's protocol.

use std::path::PathBuf;

use anyhow::{Context, Result};
use threadkeep_client::{Client, Connector, Events};
use threadkeep_protocol::*;

use crate::action::{Call, Reply, Rewind, Target};
use threadkeep_client::undo::only_files_fail;

pub const CLIENT_NAME: &str = "threadkeep_tui";
const MAX_THREADS: usize = 500;
pub const MAX_DIFF_BYTES: usize = 1 << 20;

/// Untracked files are shown as additions. A repository with no commit is compared with the empty tree.
const GIT_DIFF: &str = r#"
top=$(git rev-parse --show-toplevel) && cd "$top" || exit
plain="git -c core.quotePath=false diff --no-ext-diff --no-textconv --no-color"
base=$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)
$plain "$base" -- || exit
git ls-files -z --others --exclude-standard | xargs -0 -r -n1 $plain --no-index -- /dev/null
exit 0"#;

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
        Target::New(overrides) => {
            client.call(ThreadStartParams { overrides: *overrides, ..Default::default() }).await
        }
        Target::Existing(thread_id, overrides) => Ok(client
            .call(ThreadResumeParams { thread_id, overrides: *overrides, ..Default::default() })
            .await?
            .session),
        Target::ForkOf(thread_id) => client.call(ThreadForkParams { thread_id, ..Default::default() }).await,
    }
}

/// The thread that a call is about.
pub struct CallContext {
    pub thread: String,
    pub cwd: PathBuf,
}

pub async fn perform(client: &Client, subject: CallContext, call: Call) -> Result<Reply> {
    let CallContext { ref thread, cwd } = subject;
    let thread_id = thread.clone();
    let done = |result: threadkeep_client::Result<()>| result.map(|()| Reply::Done);
    Ok(match call {
        Call::Send(text) => {
            let params =
                TurnStartParams { thread_id, input: vec![UserInput::text(text)], ..Default::default() };
            done(client.call(params).await.map(drop))?
        }
        Call::Interrupt { turn } => {
            done(client.call(TurnInterruptParams { thread_id, turn_id: turn }).await.map(drop))?
        }
        Call::Continue => done(client.call(TurnContinueParams { thread_id }).await.map(drop))?,
        Call::Compact => done(client.call(ThreadCompactStartParams { thread_id }).await.map(drop))?,
        Call::Configure(change) => {
            done(client.call(ThreadSettingsUpdateParams { thread_id, ..*change }).await.map(drop))?
        }
        Call::ListModels { provider } => Reply::Models(
            client.call(ModelListParams { model_provider: Some(provider), ..Default::default() }).await?.data,
        ),
        Call::ListThreads => Reply::Threads(recent_threads(client).await?),
        Call::Diff => {
            let params = CommandExecParams {
                command: ["sh", "-c", GIT_DIFF].map(String::from).into(),
                cwd: Some(cwd),
                output_bytes_cap: Some(MAX_DIFF_BYTES),
                // A repository's settings can make git run programs.
                sandbox_policy: Some(SandboxMode::ReadOnly.into()),
                ..Default::default()
            };
            Reply::Diff(client.call(params).await.ok().filter(|git| git.exit_code == 0).map(|git| git.stdout))
        }
        Call::PreviewUndo => {
            let turn = last_turn(client, thread).await?.context("There is no turn to take back.")?;
            match rewind(client, thread_id, Rewind::Undo { turn: turn.id.clone(), files: true }, true).await {
                Err(error) if only_files_fail(client, thread, Some(&turn)).await => {
                    Reply::UndoWithoutFiles(turn, error.to_string())
                }
                preview => Reply::UndoPreview(turn, preview?.into()),
            }
        }
        Call::PreviewRedo => Reply::RedoPreview(rewind(client, thread_id, Rewind::Redo, true).await?.into()),
        Call::Rewind(how) => Reply::Rewound(how.clone(), rewind(client, thread_id, how, false).await?.into()),
        Call::DescribeRewind => Reply::LastTurn(last_turn(client, thread).await?),
    })
}

async fn rewind(
    client: &Client,
    thread_id: String,
    how: Rewind,
    dry_run: bool,
) -> Result<ThreadRevertResponse> {
    let dry_run = Some(dry_run);
    Ok(match how {
        Rewind::Undo { turn, files } => {
            client
                .call(ThreadRevertParams {
                    thread_id,
                    before_turn_id: turn,
                    restore_files: Some(files),
                    dry_run,
                    ..Default::default()
                })
                .await?
        }
        Rewind::Redo => client.call(ThreadRevertUndoParams { thread_id, dry_run, force: None }).await?,
    })
}

async fn last_turn(client: &Client, thread: &str) -> Result<Option<Turn>> {
    let params = ThreadTurnsListParams { thread_id: thread.to_owned(), limit: Some(1), ..Default::default() };
    Ok(client.call(params).await?.data.pop())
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
