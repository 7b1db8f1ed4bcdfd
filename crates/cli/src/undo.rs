//! `threadkeep undo`.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use threadkeep_client::undo::only_files_fail;
use threadkeep_client::{Client, describe, find};
use threadkeep_protocol::{
    PathProblem, RevertAction, SortDirection, ThreadRevertParams, ThreadRevertResponse,
    ThreadRevertUndoParams, ThreadTurnsListParams, Turn, TurnItemsView,
};

use crate::output::{self, say};
use crate::settings::{Settings, current_dir};

#[derive(clap::Args)]
pub struct Args {
    /// A thread's id, or its start [default: the last used in this directory]
    id: Option<String>,
    /// How many turns to take back
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    turns: u32,
    /// Take back the conversation only
    #[arg(long)]
    keep_files: bool,
    /// Take back the latest undo
    #[arg(long, conflicts_with_all = ["turns", "keep_files"])]
    redo: bool,
    /// Show what would change, and stop
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let client = &settings.client().await?;
    let thread_id = match &args.id {
        Some(prefix) => find::by_prefix(client, prefix).await?,
        None => find::latest(client, Some(&current_dir()?)).await?,
    };
    let turns = if args.redo { Vec::new() } else { last_turns(client, &thread_id, args.turns).await? };
    let revert = async |dry_run| {
        let (thread_id, dry_run) = (thread_id.clone(), Some(dry_run));
        match turns.last() {
            Some(oldest) => {
                let (before_turn_id, restore_files) = (oldest.id.clone(), Some(!args.keep_files));
                client.call(ThreadRevertParams { thread_id, before_turn_id, restore_files, dry_run }).await
            }
            None => client.call(ThreadRevertUndoParams { thread_id, dry_run }).await,
        }
    };
    let refuse_conflicts = |outcome: &ThreadRevertResponse| {
        let or = if args.redo { "" } else { ", or pass --keep-files to take back the conversation only" };
        ensure!(
            outcome.conflicts.is_empty(),
            "nothing was changed, because of later edits:\n{}\nTake those edits out first{or}.",
            problems(&outcome.conflicts)
        );
        Ok(())
    };

    let preview = match revert(true).await {
        Err(error) if only_files_fail(client, &thread_id, turns.last()).await => {
            bail!("{error}\n--keep-files takes back the conversation only.")
        }
        preview => preview?,
    };
    say(format!("Thread {thread_id}  {}", describe::title(&preview.thread)))?;
    turns.iter().try_for_each(|turn| say(format!("Takes back: {}", describe::turn(turn))))?;
    refuse_conflicts(&preview)?;
    say(changes(&preview))?;
    if args.dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    let confirmed = args.yes || output::confirm(if args.redo { "Redo?" } else { "Undo?" })?;
    ensure!(confirmed, "nothing was changed; --yes goes ahead without asking");
    if !args.yes {
        // The question may have stood for long, and the answer is only to what was shown.
        let now = revert(true).await?;
        refuse_conflicts(&now)?;
        ensure!(
            (&now.thread.turns, &now.diff) == (&preview.thread.turns, &preview.diff),
            "nothing was changed, because the thread or its files have moved on; run this again"
        );
    }
    refuse_conflicts(&revert(false).await?)?;
    say(if args.redo {
        "Redone.".to_owned()
    } else {
        format!("Undone. To take that back: threadkeep undo --redo {thread_id}")
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Exactly `count` turns, the newest first.
async fn last_turns(client: &Client, thread_id: &str, count: u32) -> Result<Vec<Turn>> {
    let (mut turns, mut cursor) = (Vec::new(), None);
    loop {
        let params = ThreadTurnsListParams {
            thread_id: thread_id.to_owned(),
            cursor,
            limit: Some(count - turns.len() as u32),
            sort_direction: Some(SortDirection::Desc),
            items_view: Some(TurnItemsView::Summary),
        };
        let page = client.call(params).await?;
        turns.extend(page.data);
        if turns.len() >= count as usize {
            return Ok(turns);
        }
        ensure!(!turns.is_empty(), "thread {thread_id} has no turn to take back");
        ensure!(page.next_cursor.is_some(), "--turns can be at most {} for thread {thread_id}", turns.len());
        cursor = page.next_cursor;
    }
}

fn changes(preview: &ThreadRevertResponse) -> String {
    let mut lines = Vec::from_iter((!preview.diff.is_empty()).then(|| format!("\n{}", preview.diff)));
    lines.extend(preview.files.iter().map(|file| {
        let action = match file.action {
            RevertAction::Create => "create",
            RevertAction::Modify => "modify",
            RevertAction::Delete => "delete",
        };
        format!("{action} {}", file.path.display())
    }));
    if preview.files.is_empty() {
        lines.push("No file changes.".to_owned());
    }
    if !preview.skipped.is_empty() {
        lines
            .push(format!("These cannot be restored, and stay as they are:\n{}", problems(&preview.skipped)));
    }
    lines.join("\n")
}

fn problems(problems: &[PathProblem]) -> String {
    let line = |problem: &PathProblem| format!("  {}: {}", problem.path.display(), problem.reason);
    problems.iter().map(line).collect::<Vec<_>>().join("\n")
}
