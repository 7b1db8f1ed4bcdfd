//! What every frontend asks before it offers an undo.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use threadkeep_protocol::{
    ChangedBy, PathProblem, RevertAction, RevertedFile, ThreadRevertParams, ThreadTurnsListParams, Turn,
};

use crate::{Client, Result, describe};

/// A turn, with the later ones that its sub-agents' answers and its jobs' exits began. A user takes them for one.
pub struct UndoneTurn {
    pub first: Turn,
    woken: usize,
}

impl UndoneTurn {
    pub fn describe(&self) -> String {
        let name = describe::turn(&self.first);
        match self.woken {
            0 => name,
            1 => format!("{name} and the turn that followed by itself"),
            count => format!("{name} and the {count} turns that followed by themselves"),
        }
    }
}

/// What an undo of `count` turns takes back, the newest first. It is fewer if the thread has no more.
pub async fn last_turns(client: &Client, thread_id: &str, count: u32) -> Result<Vec<UndoneTurn>> {
    let (mut turns, mut woken, mut cursor) = (Vec::new(), 0, None);
    loop {
        let limit = Some(count - turns.len() as u32);
        let params =
            ThreadTurnsListParams { thread_id: thread_id.to_owned(), cursor, limit, ..Default::default() };
        let page = client.call(params).await?;
        for turn in page.data {
            if turn.woken == Some(true) {
                woken += 1;
            } else {
                turns.push(UndoneTurn { first: turn, woken });
                woken = 0;
            }
        }
        if turns.len() >= count as usize || page.next_cursor.is_none() {
            return Ok(turns);
        }
        cursor = page.next_cursor;
    }
}

/// Whether an undo that has failed would work on the conversation alone, as when its checkpoint was pruned.
pub async fn only_files_fail(client: &Client, thread_id: &str, oldest: Option<&Turn>) -> bool {
    let Some(oldest) = oldest else { return false };
    let (thread_id, before_turn_id) = (thread_id.to_owned(), oldest.id.clone());
    let params = ThreadRevertParams {
        thread_id,
        before_turn_id,
        restore_files: Some(false),
        dry_run: Some(true),
        ..Default::default()
    };
    client.call(params).await.is_ok()
}

/// Of a longer list, a frontend shows only a summary.
pub const MAX_LISTED: usize = 40;
const MAX_FOLDERS: usize = 12;

/// What a revert would do to files, a line for each, or for each folder if they are many. `name` words a path.
pub fn describe_files(files: &[RevertedFile], name: impl Fn(&Path) -> String) -> Vec<String> {
    if files.len() <= MAX_LISTED {
        let line = |file: &RevertedFile| {
            let why = match file.changed_by {
                Some(ChangedBy::Patch) => "  (a patch changed it)",
                Some(ChangedBy::Command) => "  (it changed while a command ran)",
                None => "",
            };
            format!("{} {}{why}", verb(file.action), name(&file.path))
        };
        return files.iter().map(line).collect();
    }
    let mut shared = files[0].path.parent().unwrap_or(&files[0].path);
    for file in files {
        shared = shared.ancestors().find(|folder| file.path.starts_with(folder)).unwrap_or(shared);
    }
    let depth = shared.components().count() + 1;
    let mut groups: BTreeMap<(PathBuf, &str), usize> = BTreeMap::new();
    for file in files {
        let folder = file.path.parent().unwrap_or(shared).components().take(depth).collect();
        *groups.entry((folder, verb(file.action))).or_default() += 1;
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let others: usize = groups.iter().skip(MAX_FOLDERS).map(|(_, count)| count).sum();
    let line =
        |((folder, verb), count): &((PathBuf, &str), usize)| format!("{verb} {count} in {}", name(folder));
    let mut lines: Vec<_> = groups.iter().take(MAX_FOLDERS).map(line).collect();
    if others > 0 {
        lines.push(format!("and {others} elsewhere"));
    }
    let count = |by| files.iter().filter(|file| file.changed_by == Some(by)).count();
    lines.push(match (count(ChangedBy::Patch), count(ChangedBy::Command)) {
        (0, 0) => format!("{} paths in all", files.len()),
        (patched, ran) => {
            format!("{} paths in all: {patched} by patches, {ran} while commands ran", files.len())
        }
    });
    lines
}

fn verb(action: RevertAction) -> &'static str {
    match action {
        RevertAction::Create => "create",
        RevertAction::Modify => "modify",
        RevertAction::Delete => "delete",
    }
}

/// A line for each of the first problems, and one that counts the rest.
pub fn describe_problems(problems: &[PathProblem], name: impl Fn(&Path) -> String) -> Vec<String> {
    let line = |problem: &PathProblem| format!("{}: {}", name(&problem.path), problem.reason);
    let mut lines: Vec<_> = problems.iter().take(MAX_LISTED).map(line).collect();
    if problems.len() > MAX_LISTED {
        lines.push(format!("and {} more", problems.len() - MAX_LISTED));
    }
    lines
}
