//! Reasons not to revert that no single file shows: a `HEAD` that has moved, and content with no other copy.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::change::{Change, Content, Fate, Origin, Reason, Record, Version};
use super::revert::unrestorable;
use super::{Conflict, ConflictKind};
use crate::git::Head;

/// What the repositories that `planned` touches have checked out now, and a conflict for each in which
/// that is not what the recorded changes were made on.
pub(super) fn check_heads(records: &[Record], planned: &[Change]) -> (Vec<Head>, Vec<Conflict>) {
    let mut recorded: HashMap<&Path, Vec<&Head>> = HashMap::new();
    for head in records.iter().flat_map(|record| &record.heads) {
        recorded.entry(&head.top).or_default().push(head);
    }
    let touched =
        planned.iter().filter_map(|change| change.path.ancestors().find(|top| recorded.contains_key(top)));
    let mut touched: Vec<&Path> = touched.collect();
    touched.sort_unstable();
    touched.dedup();

    let (mut heads, mut conflicts) = (Vec::new(), Vec::new());
    // A repository that has been deleted or renamed has no branch to write over.
    for now in touched.into_iter().filter_map(Head::at) {
        if let Some(then) = recorded[&*now.top].iter().find(|then| ***then != now) {
            let kind = ConflictKind::HeadMoved { from: then.to_string(), to: now.to_string() };
            conflicts.push(Conflict { path: now.top.clone(), kind });
        }
        heads.push(now);
    }
    (heads, conflicts)
}

/// The files that `planned` would remove or overwrite although they may hold what no checkpoint has: those
/// that were moved in, those that a command made before something uncovered was deleted, as `gzip` does, and
/// backups of something uncovered that has changed.
pub(super) fn only_copies(records: &[Record], planned: &[Change]) -> Vec<Conflict> {
    let is_loss = |fate, reason| fate == Fate::Deleted && reason != Reason::Special;
    let lost: HashSet<&Path> = unrestorable(records)
        .filter(|skipped| is_loss(skipped.fate, skipped.reason))
        .map(|skipped| &*skipped.path)
        .collect();

    let mut overwritten: HashMap<&[u8], &Path> = HashMap::new();
    for skipped in unrestorable(records) {
        if skipped.fate == Fate::Changed && matches!(skipped.reason, Reason::Ignored | Reason::TooLarge) {
            overwritten.insert(skipped.path.file_name().unwrap_or_default().as_bytes(), &skipped.path);
        }
    }

    // A later call may have edited such a file or renamed it, so it is known by its path and by its content.
    let (mut by_path, mut by_content) = (HashMap::new(), HashMap::new());
    let mut next_loss = None;
    for record in records.iter().rev() {
        let losses = record.skipped.iter().filter(|skipped| skipped.fate == Fate::Deleted);
        next_loss = losses.map(|skipped| &*skipped.path).find(|path| lost.contains(path)).or(next_loss);
        for change in &record.changes {
            let Version::File(_, content) = change.after else { continue };
            let kind = match next_loss.or_else(|| original_of(&change.path, &overwritten)) {
                _ if change.was_brought_in => ConflictKind::BroughtIn,
                Some(lost) if change.before == Version::Absent && change.origin != Origin::Patch => {
                    ConflictKind::MayReplace(lost.to_owned())
                }
                _ => continue,
            };
            by_path.insert(&*change.path, kind.clone());
            by_content.insert(content, kind);
        }
    }

    let mut safe: HashSet<Content> = planned.iter().filter_map(|change| change.after.content()).collect();
    safe.insert(Content::of(b""));
    let conflict = |change: &Change| {
        let content = change.before.content().filter(|content| !safe.contains(content))?;
        let kind = by_path.get(&*change.path).or_else(|| by_content.get(&content))?;
        Some(Conflict { path: change.path.clone(), kind: kind.clone() })
    };
    planned.iter().filter_map(conflict).collect()
}

/// The file that `path` may be a backup of. One is named after its original, as `app.db.bak` and `old/app.db` are.
fn original_of<'a>(path: &Path, by_name: &HashMap<&[u8], &'a Path>) -> Option<&'a Path> {
    let name = path.file_name()?.as_bytes();
    let mut word_ends = (1..=name.len()).filter(|&end| !name.get(end).is_some_and(u8::is_ascii_alphanumeric));
    word_ends.find_map(|end| by_name.get(&name[..end]).copied())
}
