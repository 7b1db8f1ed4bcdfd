//! Renames back what checkpoints hold no copy of, such as the `.git` and the `.env` of a renamed folder.
//!
//! This comes after the rest of a revert. It replaces nothing and removes only empty folders, so a move
//! that fails loses nothing and is only reported.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, RenameFlags};

use super::change::{ChangeKind, ChangedFile, Move, Reason, Record, Skipped};
use super::planner::Planner;
use crate::disk;

/// The moves that take back those of `records`, one for each thing however often it moved.
pub(super) fn reversed(records: &[Record]) -> Vec<Move> {
    let mut by_place: BTreeMap<&Path, Move> = BTreeMap::new();
    for step in records.iter().flat_map(|record| &record.moves) {
        let earlier = by_place.remove(&*step.from).filter(|earlier| earlier.inode == step.inode);
        let to = earlier.map_or_else(|| step.from.clone(), |earlier| earlier.to);
        by_place.insert(&step.to, Move { from: step.to.clone(), to, ..step.clone() });
    }
    by_place.into_values().filter(|step| step.from != step.to).collect()
}

/// Drops the moves that can no longer be made. Returns the folders that the others leave empty.
pub(super) fn plan(moves: &mut Vec<Move>, planner: &mut Planner) -> Vec<PathBuf> {
    moves.retain(|step| {
        let is_possible = is_at(&step.from, step.inode) && step.to.symlink_metadata().is_err();
        if !is_possible && !is_at(&step.to, step.inode) {
            planner.skip(Skipped::new(&step.from, Reason::NotMovedBack));
        }
        is_possible
    });
    if moves.is_empty() {
        return Vec::new();
    }
    let mut gone: HashSet<PathBuf> = moves.iter().map(|step| step.from.clone()).collect();
    gone.extend(planner.removed.iter().cloned());
    let mut emptied = Vec::new();
    for (path, skipped) in planner.skipped.iter().rev() {
        if skipped.reason == Reason::NotEmpty && disk::holds_only(path, &gone) {
            gone.insert(path.clone());
            emptied.push(path.clone());
        }
    }
    planner.skipped.retain(|path, _| !gone.contains(path));
    emptied
}

pub(super) fn summary(step: &Move) -> [ChangedFile; 2] {
    [(&step.from, ChangeKind::Deleted), (&step.to, ChangeKind::Added)].map(|(path, kind)| ChangedFile {
        path: path.clone(),
        kind,
        is_dir: step.is_dir,
        origin: step.origin,
    })
}

pub(super) fn is_at(path: &Path, inode: u64) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.ino() == inode)
}

/// Returns what could not be moved.
pub(super) fn carry_out(moves: &[Move], emptied: &[PathBuf]) -> Vec<Skipped> {
    let failed = moves.iter().filter(|step| !is_at(&step.from, step.inode) || rename(step).is_err());
    let failed = failed.map(|step| Skipped::new(&step.from, Reason::NotMovedBack)).collect();
    for folder in emptied {
        let _ = disk::open_parent(folder)
            .and_then(|(dir, name)| rustix::fs::unlinkat(dir, name, AtFlags::REMOVEDIR));
    }
    failed
}

fn rename(step: &Move) -> io::Result<()> {
    disk::make_parents(&step.to)?;
    let ((from_dir, from), (to_dir, to)) = (disk::open_parent(&step.from)?, disk::open_parent(&step.to)?);
    Ok(rustix::fs::renameat_with(from_dir, from, to_dir, to, RenameFlags::NOREPLACE)?)
}
