//! `threadkeep merge`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use threadkeep_client::{Client, describe, find};
use threadkeep_protocol::{
    Thread, ThreadListParams, ThreadReadParams, ThreadRevertResponse, ThreadRevertUndoParams, ThreadSortKey,
    ThreadWorktreeMergeParams,
};

use crate::output::{self, say};
use crate::settings::{Settings, current_dir};
use crate::undo::{changes, problems};

/// The arguments of `threadkeep merge`.
#[derive(clap::Args, Default)]
pub struct Args {
    /// A thread's id, or its start [default: the last used with a worktree of this project]
    pub id: Option<String>,
    /// Take back the thread's latest merge
    #[arg(long)]
    pub undo: bool,
    /// Take it back although HEAD has moved, or the worktree has been removed
    #[arg(long, requires = "undo")]
    pub force: bool,
    /// Show what would change, and stop
    #[arg(long, conflicts_with = "yes")]
    pub dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let client = &settings.client().await?;
    let thread = match &args.id {
        Some(prefix) => {
            let thread_id = find::by_prefix(client, prefix).await?;
            client.call(ThreadReadParams { thread_id, include_turns: None }).await?.thread
        }
        None => choose_thread(client).await?,
    };
    let asks = !args.yes && io::stdin().is_terminal();
    carry_out(client, &thread, &Args { yes: !asks, ..args }).await
}

/// Shows the merge, or its taking back, and then makes it.
pub async fn carry_out(client: &Client, thread: &Thread, args: &Args) -> Result<ExitCode> {
    let id = &thread.id;
    let can_undo = thread.worktree.as_ref().is_some_and(|worktree| worktree.can_undo_merge);
    ensure!(can_undo || !args.undo, "thread {id} has no merge to take back, or an undo came after it");
    let call = async |dry_run| -> Result<ThreadRevertResponse> {
        let (thread_id, dry_run) = (id.clone(), Some(dry_run));
        let (outcome, remedy) = if args.undo {
            let params = ThreadRevertUndoParams { thread_id, force: args.force.then_some(true), dry_run };
            (
                client.call(params).await?,
                "Take later edits out first. --force goes on although HEAD has moved.",
            )
        } else {
            let remedy = "Make the two sides agree there, in the worktree or here, and merge again.";
            (client.call(ThreadWorktreeMergeParams { thread_id, dry_run }).await?, remedy)
        };
        let conflicts = &outcome.conflicts;
        ensure!(
            conflicts.is_empty(),
            "nothing was changed, because of conflicts:\n{}\n{remedy}",
            problems(conflicts)
        );
        Ok(outcome)
    };

    say(format!("Thread {id}  {}", describe::title(thread)))?;
    if args.undo {
        say("Takes back the merge of its worktree")?;
    }
    let left_out = if args.undo { "cannot be restored" } else { "cannot be merged" };
    if args.dry_run || !args.yes {
        let preview = call(true).await?;
        say(changes(&preview, left_out))?;
        if args.dry_run || preview.files.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
        let confirmed = output::confirm(if args.undo { "Undo?" } else { "Merge?" })?;
        ensure!(confirmed, "nothing was changed; --yes goes ahead without asking");
        // The question may have stood for long, and the answer is only to what was shown.
        let now = call(true).await?;
        ensure!(
            (&now.diff, &now.files) == (&preview.diff, &preview.files),
            "nothing was changed, because the files have moved on; run this again"
        );
    }
    let done = call(false).await?;
    if args.yes {
        say(changes(&done, left_out))?;
    }
    if args.undo {
        let is_there = thread.worktree.as_ref().is_some_and(|worktree| worktree.path.exists());
        say(if is_there {
            format!("Undone. To merge again: threadkeep merge {id}")
        } else {
            "Undone.".to_owned()
        })?;
    } else if !done.files.is_empty() {
        say(format!("Merged. To take that back: threadkeep merge --undo {id}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A sub-agent's work is merged only when it is named, since its parent may have turned it down.
async fn choose_thread(client: &Client) -> Result<Thread> {
    if let Some(thread) = latest_with_worktree(client, None).await? {
        return Ok(thread);
    }
    match latest_with_worktree(client, Some(vec!["subAgent".to_owned()])).await? {
        Some(agent) => bail!(
            "only sub-agents have worktrees of this project; the latest, {}, is merged by `threadkeep merge {}`",
            describe::title(&agent),
            agent.id
        ),
        None => bail!("no thread has a worktree of this project; `threadkeep --worktree` starts one"),
    }
}

/// The current directory may be in the project or in the worktree.
async fn latest_with_worktree(client: &Client, source_kinds: Option<Vec<String>>) -> Result<Option<Thread>> {
    let here = current_dir()?.canonicalize()?;
    let is_of_here = |thread: &Thread| {
        let worktree = thread.worktree.as_ref().filter(|worktree| worktree.path.exists());
        worktree
            .is_some_and(|worktree| here.starts_with(&worktree.project) || here.starts_with(&worktree.path))
    };
    let sort_key = Some(ThreadSortKey::UpdatedAt);
    let mut params = ThreadListParams { sort_key, source_kinds, limit: Some(100), ..Default::default() };
    loop {
        let page = client.call(params.clone()).await?;
        let found = page.data.into_iter().find(is_of_here);
        if found.is_some() || page.next_cursor.is_none() {
            return Ok(found);
        }
        params.cursor = page.next_cursor;
    }
}
