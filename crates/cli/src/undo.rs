//! `threadkeep undo`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use threadkeep_client::undo::{MAX_LISTED, describe_files, describe_problems, last_turns, only_files_fail};
use threadkeep_client::{describe, find};
use threadkeep_protocol::{
    PathProblem, ThreadReadParams, ThreadRevertParams, ThreadRevertResponse, ThreadRevertUndoParams,
};

use crate::merge;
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
    #[arg(long, conflicts_with_all = ["paths", "except", "keep_turns", "force"])]
    keep_files: bool,
    /// Restore files only, and keep the conversation
    #[arg(long)]
    keep_turns: bool,
    /// Leave this file or folder as it is
    #[arg(long, value_name = "PATH")]
    except: Vec<PathBuf>,
    /// Go on although HEAD has moved, or a file may be the only copy of something
    #[arg(long)]
    force: bool,
    /// Take back the latest undo
    #[arg(long, conflicts_with_all = ["turns", "keep_files", "keep_turns", "paths", "except"])]
    redo: bool,
    /// Show what would change, and stop
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Restore only these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let client = &settings.client().await?;
    let thread_id = match &args.id {
        Some(prefix) => find::by_prefix(client, prefix).await?,
        None => find::latest(client, Some(&current_dir()?)).await?,
    };
    let is_plain = args.turns == 1
        && !args.keep_files
        && !args.keep_turns
        && args.paths.is_empty()
        && args.except.is_empty();
    if is_plain && !args.redo {
        let thread =
            client.call(ThreadReadParams { thread_id: thread_id.clone(), include_turns: None }).await?.thread;
        if thread.worktree.as_ref().is_some_and(|worktree| worktree.merged_last) {
            let Args { force, dry_run, yes, .. } = args;
            let args = merge::Args { id: None, undo: true, force, dry_run, yes };
            return merge::carry_out(client, &thread, &args).await;
        }
    }
    let mut turns = Vec::new();
    if !args.redo {
        turns = last_turns(client, &thread_id, args.turns).await?;
        let found = turns.len();
        ensure!(found > 0, "thread {thread_id} has no turn to take back");
        ensure!(found == args.turns as usize, "--turns can be at most {found} for thread {thread_id}");
    }
    let oldest = turns.last().map(|turn| &turn.first);
    let here = current_dir()?;
    let absolute =
        |paths: &[PathBuf]| (!paths.is_empty()).then(|| paths.iter().map(|path| here.join(path)).collect());
    let force = args.force.then_some(true);
    let revert = async |dry_run| {
        let (thread_id, dry_run) = (thread_id.clone(), Some(dry_run));
        match oldest {
            Some(oldest) => {
                let params = ThreadRevertParams {
                    thread_id,
                    before_turn_id: oldest.id.clone(),
                    restore_files: Some(!args.keep_files),
                    paths: absolute(&args.paths),
                    exclude_paths: absolute(&args.except),
                    keep_turns: args.keep_turns.then_some(true),
                    force,
                    dry_run,
                };
                client.call(params).await
            }
            None => client.call(ThreadRevertUndoParams { thread_id, force, dry_run }).await,
        }
    };
    let refuse_conflicts = |outcome: &ThreadRevertResponse| {
        let remedies = if args.redo {
            "Take later edits out first. --force goes on although HEAD has moved."
        } else {
            "Take later edits out first, or leave a file as it is with --except PATH. --force goes on although \
             HEAD has moved or a file may be an only copy, and --keep-files takes back the conversation only."
        };
        ensure!(
            outcome.conflicts.is_empty(),
            "nothing was changed, because of conflicts:\n{}\n{remedies}",
            problems(&outcome.conflicts)
        );
        Ok(())
    };

    let preview = match revert(true).await {
        Err(error) if only_files_fail(client, &thread_id, oldest).await => {
            bail!("{error}\n--keep-files takes back the conversation only.")
        }
        preview => preview?,
    };
    say(format!("Thread {thread_id}  {}", describe::title(&preview.thread)))?;
    let what = if args.keep_turns { "Takes back the files of" } else { "Takes back" };
    turns.iter().try_for_each(|turn| say(format!("{what}: {}", turn.describe())))?;
    refuse_conflicts(&preview)?;
    say(changes(&preview, "cannot be restored"))?;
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
            (&now.thread.turns, &now.diff, &now.files)
                == (&preview.thread.turns, &preview.diff, &preview.files),
            "nothing was changed, because the thread or its files have moved on; run this again"
        );
    }
    let done = revert(false).await?;
    refuse_conflicts(&done)?;
    if done.skipped != preview.skipped {
        say(format!("These were not restored:\n{}", problems(&done.skipped)))?;
    }
    let but = if done.skipped.is_empty() { "" } else { ", except for what is named above" };
    say(if args.redo {
        format!("Redone{but}.")
    } else {
        format!("Undone{but}. To take that back: threadkeep undo --redo {thread_id}")
    })?;
    Ok(ExitCode::SUCCESS)
}

/// `left_out` says what is the matter with the skipped files.
pub fn changes(preview: &ThreadRevertResponse, left_out: &str) -> String {
    let mut lines = Vec::new();
    if !preview.diff.is_empty() && preview.files.len() <= MAX_LISTED {
        lines.push(format!("\n{}", preview.diff));
    }
    lines.extend(describe_files(&preview.files, name));
    if preview.files.is_empty() {
        lines.push("No file changes.".to_owned());
    }
    if !preview.skipped.is_empty() {
        lines.push(format!("These {left_out}, and stay as they are:\n{}", problems(&preview.skipped)));
    }
    lines.join("\n")
}

pub fn problems(problems: &[PathProblem]) -> String {
    format!("  {}", describe_problems(problems, name).join("\n  "))
}

fn name(path: &Path) -> String {
    path.display().to_string()
}
