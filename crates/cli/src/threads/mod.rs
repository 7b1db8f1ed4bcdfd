//! `threadkeep threads`.

mod transcript;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use threadkeep_client::text::one_line;
use threadkeep_client::{Client, describe, find};
use threadkeep_protocol::{
    Thread, ThreadArchiveParams, ThreadDeleteParams, ThreadListCwdFilter, ThreadListParams, ThreadReadParams,
    ThreadSearchParams, ThreadSortKey, ThreadStatus, ThreadUnarchiveParams,
};

use self::transcript::Detail;
use crate::output::{self, local_time};
use crate::settings::{Settings, current_dir};

const PAGE: usize = 100;

/// The arguments of `threadkeep threads`.
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, in the protocol's shapes
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List threads, the last used first
    List {
        /// Only those of this directory
        #[arg(long)]
        here: bool,
        #[command(flatten)]
        range: Range,
    },
    /// Find threads by their messages, commands and changed paths
    Search {
        #[arg(required = true)]
        text: Vec<String>,
        #[command(flatten)]
        range: Range,
    },
    /// Print a thread's messages, with a line for each action
    Show(Id),
    /// Print all of a thread as Markdown, with command output and diffs
    Export(Id),
    /// Hide threads from the list
    Archive {
        #[command(flatten)]
        ids: Ids,
        /// Remove their worktrees even with work that was never merged
        #[arg(long)]
        discard_worktree: bool,
    },
    /// Bring archived threads back
    Unarchive(Ids),
    /// Delete threads and their checkpoints for good
    Delete {
        #[command(flatten)]
        ids: Ids,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        /// Remove their worktrees even with work that was never merged
        #[arg(long)]
        discard_worktree: bool,
    },
}

#[derive(clap::Args)]
struct Range {
    /// The archived threads, in place of the others
    #[arg(long)]
    archived: bool,
    /// How many to print; 0 for all
    #[arg(short = 'n', long, default_value_t = 25)]
    limit: usize,
}

#[derive(clap::Args)]
struct Id {
    /// A thread's id, or its start
    id: String,
}

#[derive(clap::Args)]
struct Ids {
    /// Threads' ids, or their starts
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

pub async fn run(Args { json, command }: Args, settings: Settings) -> Result<ExitCode> {
    let client = &settings.client().await?;
    match command {
        Command::List { here, range } => list(client, here, &range, json).await?,
        Command::Search { text, range } => search(client, &text.join(" "), &range, json).await?,
        Command::Show(Id { id }) => show(client, &id, Detail::Brief, json).await?,
        Command::Export(Id { id }) => show(client, &id, Detail::Full, json).await?,
        Command::Archive { ids, discard_worktree } => {
            let (threads, discard_worktree) = (ids.find(client).await?, Some(discard_worktree));
            let archive =
                async |thread_id| client.call(ThreadArchiveParams { thread_id, discard_worktree }).await;
            change(&threads, archive, "Archived", json).await?;
            for worktree in threads.iter().flat_map(|thread| &thread.worktree).filter(|it| it.path.exists()) {
                let path = worktree.path.display();
                crate::report("note", format!("{path} stays, as it holds unmerged work or a fork uses it"));
            }
        }
        Command::Unarchive(ids) => {
            let unarchive = async |thread_id| client.call(ThreadUnarchiveParams { thread_id }).await;
            change(&ids.find(client).await?, unarchive, "Unarchived", json).await?;
        }
        Command::Delete { ids, yes, discard_worktree } => {
            let threads = ids.find(client).await?;
            let asks = !yes && io::stdin().is_terminal();
            if asks {
                let lines: Vec<_> = threads.iter().map(|thread| format!("{}\n", label(thread))).collect();
                ensure!(output::confirm(&(lines.concat() + "Delete for good?"))?, "nothing was deleted");
            }
            let delete = async |thread_id| delete(client, thread_id, discard_worktree, asks).await;
            change(&threads, delete, "Deleted", json).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// If it `asks`, the user may give up work that keeps the thread from being deleted.
async fn delete(
    client: &Client,
    thread_id: String,
    discard: bool,
    asks: bool,
) -> threadkeep_client::Result<()> {
    let call = |discard| {
        client.call(ThreadDeleteParams { thread_id: thread_id.clone(), discard_worktree: Some(discard) })
    };
    match call(discard).await {
        Err(threadkeep_client::Error::Rpc(error))
            if asks
                && error.data.as_ref().is_some_and(|data| data.get("unmerged").is_some())
                && output::confirm(&format!("{}\nGive that work up?", error.message)).unwrap_or(false) =>
        {
            call(true).await.map(drop)
        }
        outcome => outcome.map(drop),
    }
}

impl Range {
    /// Gathers pages up to the limit. `page` takes a cursor and a size, and gives entries and the next cursor.
    async fn gather<T>(
        &self,
        page: impl AsyncFn(Option<String>, Option<u32>) -> Result<(Vec<T>, Option<String>)>,
    ) -> Result<(Vec<T>, bool)> {
        let limit = if self.limit == 0 { usize::MAX } else { self.limit };
        let (mut entries, mut cursor) = (Vec::new(), None);
        loop {
            let (data, next) = page(cursor, Some((limit - entries.len()).min(PAGE) as u32)).await?;
            entries.extend(data);
            if next.is_none() || entries.len() >= limit {
                return Ok((entries, next.is_some()));
            }
            cursor = next;
        }
    }
}

impl Ids {
    /// Finds them all before any is changed, so that a typing error changes nothing.
    async fn find(&self, client: &Client) -> Result<Vec<Thread>> {
        let mut threads = Vec::new();
        for id in &self.ids {
            let thread_id = find::by_prefix(client, id).await?;
            threads.push(client.call(ThreadReadParams { thread_id, include_turns: None }).await?.thread);
        }
        threads.sort_by(|a, b| a.id.cmp(&b.id));
        threads.dedup_by(|a, b| a.id == b.id);
        Ok(threads)
    }
}

async fn list(client: &Client, here: bool, range: &Range, json: bool) -> Result<()> {
    let filter = ThreadListParams {
        cwd: here.then(current_dir).transpose()?.map(ThreadListCwdFilter::One),
        archived: Some(range.archived),
        sort_key: Some(ThreadSortKey::UpdatedAt),
        ..Default::default()
    };
    let page = async |cursor, limit| {
        let page = client.call(ThreadListParams { cursor, limit, ..filter.clone() }).await?;
        Ok((page.data, page.next_cursor))
    };
    let (threads, more) = range.gather(page).await?;
    note_more(more);
    if json {
        return output::json(&threads);
    }
    if threads.is_empty() {
        return output::say("No threads.");
    }
    let short = find::shortener(threads.iter().map(|thread| thread.id.as_str()));
    let home = std::env::home_dir();
    let mut rows = vec![["ID", "UPDATED", "STATE", "DIRECTORY", "TITLE"].map(String::from).to_vec()];
    rows.extend(threads.iter().map(|thread| {
        vec![
            short(&thread.id),
            local_time(thread.updated_at),
            state(thread).to_owned(),
            describe::folder(&thread.cwd, home.as_deref()),
            describe::title(thread),
        ]
    }));
    output::say(output::table(&rows, None))
}

fn state(thread: &Thread) -> &'static str {
    match &thread.status {
        _ if describe::needs_approval(thread) => "waiting",
        ThreadStatus::Active { .. } => "running",
        ThreadStatus::SystemError => "error",
        ThreadStatus::Idle | ThreadStatus::NotLoaded => "idle",
    }
}

async fn search(client: &Client, text: &str, range: &Range, json: bool) -> Result<()> {
    let page = async |cursor, limit| {
        let (search_term, archived) = (text.to_owned(), Some(range.archived));
        let sort_key = Some(ThreadSortKey::UpdatedAt);
        let params =
            ThreadSearchParams { search_term, archived, sort_key, cursor, limit, ..Default::default() };
        let page = client.call(params).await?;
        Ok((page.data, page.next_cursor))
    };
    let (hits, more) = range.gather(page).await?;
    note_more(more);
    if json {
        return output::json(&hits);
    }
    if hits.is_empty() {
        return output::say("No thread matches.");
    }
    let short = find::shortener(hits.iter().map(|hit| hit.thread.id.as_str()));
    hits.iter().try_for_each(|hit| {
        let (id, time) = (short(&hit.thread.id), local_time(hit.thread.updated_at));
        output::say(format!(
            "{id}  {time}  {}\n    {}",
            describe::title(&hit.thread),
            one_line(&hit.snippet, 200)
        ))
    })
}

fn note_more(more: bool) {
    if more {
        crate::report("note", "there are more than these; --limit 0 prints all");
    }
}

async fn show(client: &Client, id: &str, detail: Detail, json: bool) -> Result<()> {
    let thread_id = find::by_prefix(client, id).await?;
    let thread = client.call(ThreadReadParams { thread_id, include_turns: Some(true) }).await?.thread;
    match detail {
        _ if json => output::json(&thread),
        Detail::Brief => output::say(transcript::markdown(&thread, detail)),
        Detail::Full => output::emit(&transcript::markdown(&thread, detail)),
    }
}

async fn change<T>(
    threads: &[Thread],
    call: impl AsyncFn(String) -> threadkeep_client::Result<T>,
    done: &str,
    json: bool,
) -> Result<()> {
    for thread in threads {
        call(thread.id.clone()).await?;
        if !json {
            output::say(format!("{done} {}", label(thread)))?;
        }
    }
    if json { output::json(&threads.iter().map(|thread| &thread.id).collect::<Vec<_>>()) } else { Ok(()) }
}

fn label(thread: &Thread) -> String {
    format!("{}  {}", thread.id, describe::title(thread))
}
