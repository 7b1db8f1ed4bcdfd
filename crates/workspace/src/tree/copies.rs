//! Copies into the store the files that git has no exact blob of, before a command can change them.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use blake3::Hash;
use threadkeep_store::{Holder, Store, StoreError};

use super::node::{Node, State, Summary};
use super::{Entry, Tree};
use crate::checkpoint::{Reason, Version};
use crate::disk::{self, Stamp};

/// Files over this size leave a quarter of a workspace's budget to the smaller ones, such as source code.
const SMALL_FILE_BYTES: u64 = 256 << 10;
/// About what the rows of a copy take besides its content.
const OVERHEAD_BYTES: u64 = 256;
/// Outdated copies are freed once they may take this much, and as much as the current ones.
const MIN_GARBAGE_BYTES: u64 = 16 << 20;

/// The copies that the store holds for one workspace.
pub(crate) struct Copies {
    pub workspace: i64,
    store: Store,
    stored: HashSet<Hash>,
    added_bytes: u64,
}

/// How far the copying has got, in bytes.
#[derive(Default)]
pub(crate) struct CopyProgress {
    pub done: AtomicU64,
    pub total: AtomicU64,
}

impl Copies {
    /// Takes up the copies of `workspace`, and has `tree` forget those that it does not hold.
    pub fn open(store: Store, workspace: i64, tree: &mut Tree) -> Result<Self, StoreError> {
        let stored = store.copies(workspace)?;
        // What an earlier daemon left may be outdated by now, and is looked through at the first chance.
        let added_bytes = if stored.is_empty() { 0 } else { u64::MAX / 2 };
        let copies = Self { stored, workspace, store, added_bytes };
        copies.forget_missing(tree, State::Unread);
        Ok(copies)
    }

    fn forget_missing(&self, tree: &mut Tree, instead: State) {
        let Some(root) = &mut tree.root else { return };
        root.update_all(&|entry| {
            if entry.copy().is_some_and(|hash| !self.stored.contains(&hash)) {
                entry.state = instead;
            }
        });
    }

    /// Copies what has no copy, as far as the limits and the disk allow, the smallest first. Returns the
    /// paths whose entries it changed.
    pub fn complete(
        &mut self,
        tree: &mut Tree,
        progress: &CopyProgress,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Vec<PathBuf> {
        let (mut wanted, mut copied_bytes) = (Vec::new(), 0);
        if let Some(root) = &tree.root {
            copied_bytes = root.folder.as_ref().map_or(0, |folder| folder.summary.copied_bytes);
            // A command may have been granted one file.
            wanted.extend(root.entry.needs_copy().then(|| (PathBuf::new(), root.entry)));
            root.walk_folders(
                Path::new(""),
                &|_, summary: &Summary| summary.has_uncopied,
                &mut |path, folder| {
                    let files = folder.names.iter().filter(|(_, node)| node.entry.needs_copy());
                    wanted.extend(files.map(|(name, node)| (path.join(&**name), node.entry)));
                },
            );
        }
        if wanted.is_empty() {
            return Vec::new();
        }
        let mut plan = self.choose(wanted, copied_bytes, tree.limits.tree_bytes);
        let total =
            plan.iter().filter(|(_, entry)| entry.state == State::Unread).map(|(_, entry)| entry.size);
        progress.total.store(total.sum(), Ordering::Relaxed);
        let outcome = self.read_all(tree, &mut plan, progress, is_cancelled);
        progress.total.store(0, Ordering::Relaxed);
        progress.done.store(0, Ordering::Relaxed);

        let mut changed = Vec::new();
        for (relative, entry) in plan {
            let node = tree.root.as_mut().and_then(|root| root.get_mut(&relative));
            if let Some(node) = node.filter(|node| node.entry != entry) {
                node.entry = entry;
                changed.push(tree.path().join(relative));
            }
        }
        tree.root.iter_mut().for_each(Node::summarize_copies);
        if let Err(error) = outcome {
            tracing::warn!("cannot copy the files of {}: {error}", tree.path().display());
            self.stored = self.store.copies(self.workspace).unwrap_or_default();
            self.forget_missing(tree, State::LeftOut(Reason::NoSpace));
        }
        changed
    }

    /// Marks each file as unread if it is to be copied, and otherwise as left out.
    fn choose(
        &self,
        mut files: Vec<(PathBuf, Entry)>,
        mut copied_bytes: u64,
        budget: u64,
    ) -> Vec<(PathBuf, Entry)> {
        // The changes of turns matter more than these copies, so a second reserve is left for them.
        let mut room =
            self.store.space().map_or(u64::MAX, |space| space.free.saturating_sub(2 * space.reserve));
        let mut by_size: Vec<&mut Entry> = files.iter_mut().map(|(_, entry)| entry).collect();
        by_size.sort_by_key(|entry| entry.size);
        for entry in by_size {
            let budget = if entry.size > SMALL_FILE_BYTES { budget / 4 * 3 } else { budget };
            entry.state = if copied_bytes + entry.size > budget {
                State::LeftOut(Reason::OverLimit)
            } else if entry.size + OVERHEAD_BYTES > room {
                State::LeftOut(Reason::NoSpace)
            } else {
                copied_bytes += entry.size;
                room -= entry.size + OVERHEAD_BYTES;
                State::Unread
            };
        }
        files
    }

    fn read_all(
        &mut self,
        tree: &Tree,
        files: &mut [(PathBuf, Entry)],
        progress: &CopyProgress,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<(), StoreError> {
        let mut writer = self.store.content_writer(Holder::Workspace(self.workspace));
        let mut folder: Option<(Option<&Path>, OwnedFd)> = None;
        for (relative, entry) in files.iter_mut().filter(|(_, entry)| entry.state == State::Unread) {
            if is_cancelled() {
                break;
            }
            if folder.as_ref().is_none_or(|(open, _)| *open != relative.parent()) {
                folder = disk::open_parent(&tree.path().join(&*relative))
                    .ok()
                    .map(|(dir, _)| (relative.parent(), dir));
            }
            let name = relative.file_name().or(tree.path().file_name()).unwrap_or_default();
            let stat = folder.as_ref().and_then(|(_, dir)| Some((dir, disk::stat(dir, name).ok()?)));
            match stat.map(|(dir, stat)| disk::read(dir, name, &stat, tree.limits.file_bytes)) {
                Some(Ok((version, bytes))) if !version.is_dir() => {
                    entry.state = State::Known(version);
                    if let Some(content) = version.content().filter(|content| self.stored.insert(content.0)) {
                        self.added_bytes += entry.size;
                        writer.put(content.0, &bytes)?;
                    }
                }
                Some(Err(reason)) => entry.state = State::LeftOut(reason),
                // It has gone since the scan, and the next one will find out what took its place.
                _ => {
                    *entry = Entry { state: State::Known(Version::Absent), stamp: Stamp::default(), ..*entry }
                }
            }
            progress.done.fetch_add(entry.size, Ordering::Relaxed);
        }
        writer.finish()
    }

    /// Frees the copies that no file of `tree` has any more, if they may have become many.
    pub fn free_outdated(&mut self, tree: &Tree) {
        let Some((root, folder)) = tree.root.as_ref().and_then(|root| Some((root, root.folder.as_ref()?)))
        else {
            return;
        };
        if self.added_bytes < MIN_GARBAGE_BYTES.max(2 * folder.summary.copied_bytes) {
            return;
        }
        self.added_bytes = 0;
        self.stored.clear();
        root.walk(&mut PathBuf::new(), &mut |_, node| {
            self.stored.extend(node.entry.copy());
            true
        });
        if let Err(error) = self.store.retain_copies(self.workspace, &self.stored) {
            tracing::warn!("cannot free old copies of {}: {error}", tree.path().display());
        }
    }
}
