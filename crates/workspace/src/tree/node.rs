//! What is known of each name in a workspace.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix_hash::ObjectId;
use threadkeep_sandbox::PROTECTED_NAMES;

use super::rules::Rules;
use super::watch::WatchId;
use crate::checkpoint::{Reason, Version};
use crate::disk::Stamp;

/// A file, a link or a folder without what it holds, as it was last seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub state: State,
    /// Empty for a folder, and for what is not read in any case.
    pub stamp: Stamp,
    pub inode: u64,
    pub size: u64,
    /// A write through another of its names sends no event for this one.
    pub has_other_names: bool,
}

/// Where the content of an [`Entry`] can be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// A folder, or a file or link that has been copied into the store.
    Known(Version),
    InGit {
        mode: u16,
        id: ObjectId,
    },
    /// It is copied before a command may change it.
    Unread,
    /// Something is there, and checkpoints do not hold it. So it is never taken for new.
    LeftOut(Reason),
}

impl Entry {
    pub fn bare(state: State, inode: u64) -> Self {
        Self { state, stamp: Stamp::default(), inode, size: 0, has_other_names: false }
    }

    pub fn left_out(&self) -> Option<Reason> {
        if let State::LeftOut(reason) = self.state { Some(reason) } else { None }
    }

    /// The copy that the store holds.
    pub fn copy(&self) -> Option<blake3::Hash> {
        if let State::Known(version) = self.state { Some(version.content()?.0) } else { None }
    }

    pub fn needs_copy(&self) -> bool {
        matches!(self.state, State::Unread | State::LeftOut(Reason::NoSpace))
    }
}

/// A name in the tree.
pub(crate) struct Node {
    pub entry: Entry,
    pub folder: Option<Box<Folder>>,
}

/// The names in a folder. Of one that is left out, only those are kept that may lead to a hook, unless it
/// notes its files.
#[derive(Default)]
pub(crate) struct Folder {
    /// In order.
    pub names: Vec<(Box<OsStr>, Node)>,
    /// The folder's own stamp when it was last listed.
    pub(super) listed: Stamp,
    pub(super) watch: Option<WatchId>,
    /// Absent in a folder that is left out, or that has not been scanned since it was loaded.
    pub(super) rules: Option<Arc<Rules>>,
    /// Events do not tell of every change to the names directly in it, so each scan looks at them.
    pub(super) is_polled: bool,
    /// It is ignored, and may hold the user's data. Its files are not copied, but a change to one is seen.
    pub(super) notes_files: bool,
    pub summary: Summary,
}

/// What a folder holds at any depth, so that a search for the rare passes over most folders.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Summary {
    pub names: usize,
    /// Those in the folders that note their files.
    pub noted_names: usize,
    pub copied_bytes: u64,
    pub has_polled: bool,
    pub has_uncopied: bool,
    pub has_ignored: bool,
    /// A name that the guard looks at, or a folder that is unreadable or past the limits.
    pub has_landmark: bool,
}

/// Whether git or an agent may find something to run through this name.
pub(crate) fn is_guarded_name(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case("HEAD") || PROTECTED_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known))
}

impl Folder {
    fn position(&self, name: &OsStr) -> Result<usize, usize> {
        self.names.binary_search_by(|(known, _)| (**known).cmp(name))
    }

    pub fn get(&self, name: &OsStr) -> Option<&Node> {
        Some(&self.names[self.position(name).ok()?].1)
    }

    /// Puts a node in the place of a name, or with `None` removes it.
    pub fn set(&mut self, name: &OsStr, node: Option<Node>) {
        match (self.position(name), node) {
            (Ok(at), Some(node)) => self.names[at].1 = node,
            (Ok(at), None) => drop(self.names.remove(at)),
            (Err(at), Some(node)) => self.names.insert(at, (name.into(), node)),
            (Err(_), None) => {}
        }
    }

    pub(super) fn summarize(&mut self) {
        let mut summary =
            Summary { names: self.names.len(), has_polled: self.is_polled, ..Summary::default() };
        if self.notes_files {
            summary.noted_names = self.names.len();
        }
        for (name, node) in &self.names {
            let reason = node.entry.left_out();
            summary.has_uncopied |= node.entry.needs_copy();
            summary.has_ignored |= reason == Some(Reason::Ignored);
            summary.has_landmark |= is_guarded_name(name);
            if let Some(Summary {
                names,
                noted_names,
                copied_bytes,
                has_polled,
                has_uncopied,
                has_ignored,
                has_landmark,
            }) = node.folder.as_ref().map(|folder| folder.summary)
            {
                summary.names += names;
                summary.noted_names += noted_names;
                summary.copied_bytes += copied_bytes;
                summary.has_polled |= has_polled;
                summary.has_uncopied |= has_uncopied;
                summary.has_ignored |= has_ignored;
                summary.has_landmark |=
                    has_landmark || matches!(reason, Some(Reason::Unreadable | Reason::OverLimit));
            } else if let State::Known(_) = node.entry.state {
                summary.copied_bytes += node.entry.size;
            }
        }
        self.summary = summary;
    }
}

impl Node {
    /// A node with nothing in it.
    pub fn new(entry: Entry, is_folder: bool) -> Self {
        Self { entry, folder: is_folder.then(Box::default) }
    }

    /// A folder that has not been entered. Each scan tries one again that was unreadable.
    pub(super) fn closed(reason: Reason, inode: u64) -> Self {
        let mut folder = Folder { is_polled: reason == Reason::Unreadable, ..Folder::default() };
        folder.summarize();
        Self { entry: Entry::bare(State::LeftOut(reason), inode), folder: Some(Box::new(folder)) }
    }

    /// The folder, unless this is a file or is left out.
    pub fn covered_folder(&self) -> Option<&Folder> {
        if self.entry.left_out().is_some() { None } else { self.folder.as_deref() }
    }

    pub fn get(&self, relative: &Path) -> Option<&Self> {
        relative.iter().try_fold(self, |node, name| node.folder.as_ref()?.get(name))
    }

    /// The node at a relative path, or the folder on the way to it whose files are unknown.
    pub fn find(&self, relative: &Path) -> Option<&Self> {
        let mut node = self;
        for name in relative {
            if node.folder.as_ref().is_some_and(|folder| !folder.notes_files)
                && node.entry.left_out().is_some()
            {
                break;
            }
            node = node.folder.as_ref()?.get(name)?;
        }
        Some(node)
    }

    pub fn get_mut(&mut self, relative: &Path) -> Option<&mut Self> {
        relative.iter().try_fold(self, |node, name| {
            let folder = node.folder.as_mut()?;
            let at = folder.position(name).ok()?;
            Some(&mut folder.names[at].1)
        })
    }

    /// Visits this node, which is at `path`, and then what it holds if `visit` returns true.
    pub fn walk<'a>(&'a self, path: &mut PathBuf, visit: &mut impl FnMut(&Path, &'a Self) -> bool) {
        if !visit(path, self) {
            return;
        }
        for (name, node) in self.folder.iter().flat_map(|folder| &folder.names) {
            path.push(&**name);
            node.walk(path, visit);
            path.pop();
        }
    }

    /// Visits this folder and those in it, at any depth, whose summary is `wanted`.
    pub fn walk_folders<'a>(
        &'a self,
        path: &Path,
        wanted: &impl Fn(&Self, &Summary) -> bool,
        visit: &mut impl FnMut(&Path, &'a Folder),
    ) {
        let Some(folder) = self.folder.as_deref().filter(|folder| wanted(self, &folder.summary)) else {
            return;
        };
        visit(path, folder);
        for (name, node) in &folder.names {
            if node.folder.as_ref().is_some_and(|inner| wanted(node, &inner.summary)) {
                node.walk_folders(&path.join(&**name), wanted, visit);
            }
        }
    }

    /// Changes the entries of this node and of all below it.
    pub(super) fn update_all(&mut self, update: &impl Fn(&mut Entry)) {
        update(&mut self.entry);
        if let Some(folder) = &mut self.folder {
            folder.names.iter_mut().for_each(|(_, node)| node.update_all(update));
            folder.summarize();
        }
    }

    /// Brings the summaries up to date after files have been copied.
    pub(super) fn summarize_copies(&mut self) {
        if let Some(folder) = self.folder.as_mut().filter(|folder| folder.summary.has_uncopied) {
            folder.names.iter_mut().for_each(|(_, node)| node.summarize_copies());
            folder.summarize();
        }
    }
}
