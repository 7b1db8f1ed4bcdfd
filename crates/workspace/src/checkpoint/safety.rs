//! Reasons not to revert that no single file shows: a `HEAD` that has moved, and content with no other copy.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::change::{Change, Content, Fate, Origin, Reason, Record, Skipped, Version};
use super::revert::unrestorable;
use super::{Conflict, ConflictKind, Result};
use crate::git::Head;
use crate::tree::is_generated;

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
pub(super) fn only_copies(
    records: &[Record],
    planned: &[Change],
    read: impl Fn(&Path, Content) -> Result<Vec<u8>>,
) -> Vec<Conflict> {
    let lost: HashSet<&Path> = unrestorable(records)
        .filter(|skipped| skipped.fate != Fate::Made && skipped.reason != Reason::Special)
        .map(|skipped| &*skipped.path)
        .collect();
    let mut originals = Originals::default();
    for skipped in records.iter().flat_map(|record| &record.skipped) {
        if lost.contains(&*skipped.path) && (skipped.old_size > 0 || is_deleted_data(skipped)) {
            originals.by_size.insert(skipped.old_size, &skipped.path);
            // Nearly every run of a project's tests adds to a log, which makes no new image an archive of it.
            if skipped.fate == Fate::Deleted || skipped.path.extension().is_none_or(|end| end != "log") {
                originals.first.get_or_insert(&skipped.path);
            }
        }
    }

    // A later call may have edited such a file or renamed it, so it is known by its path and by its content.
    let (mut by_path, mut by_content) = (HashMap::new(), HashMap::new());
    let mut next_loss = None;
    for record in records.iter().rev() {
        let losses = record.skipped.iter().filter(|skipped| is_deleted_data(skipped));
        next_loss = losses.map(|skipped| &*skipped.path).find(|path| lost.contains(path)).or(next_loss);
        for change in &record.changes {
            let Version::File(_, content) = change.after else { continue };
            let kind = if change.was_brought_in {
                ConflictKind::BroughtIn
            } else if change.origin == Origin::Patch {
                continue;
            } else if let (Some(lost), Version::Absent) = (next_loss, change.before) {
                ConflictKind::MayReplace(lost.to_owned())
            } else if let Some(original) = originals.backed_up_by(change, &read) {
                ConflictKind::MayReplace(original.to_owned())
            } else {
                continue;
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

/// Cleaning up after a build makes no new file suspect.
fn is_deleted_data(skipped: &Skipped) -> bool {
    let is_tools = skipped.reason == Reason::Ignored && skipped.path.file_name().is_some_and(is_generated);
    skipped.fate == Fate::Deleted && !is_tools
}

/// The paths whose earlier content is in no checkpoint. Of that content, only the size is known.
#[derive(Default)]
struct Originals<'a> {
    by_size: HashMap<u64, &'a Path>,
    first: Option<&'a Path>,
}

impl<'a> Originals<'a> {
    /// The one of which a command may have written a copy, an archive or a dump in `change`.
    fn backed_up_by(
        &self,
        change: &Change,
        read: &impl Fn(&Path, Content) -> Result<Vec<u8>>,
    ) -> Option<&'a Path> {
        if self.by_size.is_empty() {
            return None;
        }
        let bytes_of = |version: Version| read(&change.path, version.content()?).ok();
        let new = bytes_of(change.after).filter(|new| !new.is_empty())?;
        if let Some(original) = self.by_size.get(&(new.len() as u64)) {
            // An edit that keeps a file's size says nothing by having that size.
            let had_that_size = bytes_of(change.before).is_some_and(|old| old.len() == new.len());
            return (!had_that_size).then_some(*original);
        }
        let is_archive_or_dump = new.contains(&0) || memchr::memmem::find(&new, b"\nINSERT INTO ").is_some();
        if change.before == Version::Absent && is_archive_or_dump { self.first } else { None }
    }
}
