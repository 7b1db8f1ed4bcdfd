//! Brings the tree up to date with the names that are dirty and the folders that are polled. It reads no
//! file but git's rules, and a first scan is the case in which everything is dirty.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gix_zlib::Inflate;
use rustix::fs::{FileType, Stat};

use super::dirty::Dirty;
use super::generated::is_generated;
use super::node::{Entry, Folder, Node, State, is_guarded_name};
use super::rules::{FolderRules, RULE_NAMES, Rules};
use super::watch::{WatchId, Watcher};
use crate::checkpoint::{Reason, Version};
use crate::disk::{self, Stamp};
use crate::git::GitContext;
use crate::parallel::SpareCores;
use crate::scope::is_dot_git;

/// Each level holds a descriptor and some stack.
const MAX_DEPTH: usize = 256;
/// A scan that has visited fewer names is not worth a second thread.
const SMALL_SCAN: usize = 200;
/// Once this many names are known in ignored folders, no further one notes its files.
const MAX_NOTED_NAMES: usize = 20_000;
/// Nor does a folder whose own size shows that it has about as many, even if it did before.
const MAX_NOTED_FOLDER_BYTES: u64 = 1 << 20;
const SYSTEM_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// What one scan is to do, shared by its threads.
pub(super) struct Scan<'a> {
    pub git: &'a GitContext,
    pub watcher: Option<&'a Watcher>,
    /// Never entered or read.
    pub hidden: Vec<&'a Path>,
    pub max_file_bytes: u64,
    /// Whether folders that are left out are searched for hooks.
    pub enters_left_out: bool,
    /// Whether to report what differs, which in a first scan is everything.
    pub reports: bool,
    /// A command is running, whose edits must be seen even in what it has told git to ignore.
    pub keeps_coverage: bool,
    pub now_ns: i64,
    pub names_left: AtomicUsize,
    pub noted_names: AtomicUsize,
    pub visited: &'a AtomicUsize,
    pub cores: SpareCores,
}

/// What one thread of a scan has found.
#[derive(Default)]
pub(super) struct Findings {
    /// Each path that differs, with what was there.
    pub changed: Vec<(PathBuf, Option<Entry>)>,
    pub ended_watches: Vec<(WatchId, PathBuf)>,
    /// Ignored by now, and still covered for the sake of a running command.
    pub still_covered: Vec<PathBuf>,
    /// The inodes of files that have gained a name.
    pub linked: Vec<u64>,
    inflate: Option<Inflate>,
}

/// The folder in which a name is visited.
struct Parent<'a> {
    dir: BorrowedFd<'a>,
    depth: usize,
    /// Absent above the root and inside a folder that is left out.
    rules: Option<FolderRules<'a>>,
    notes_files: bool,
    /// Everything below is to be looked at.
    is_deep: bool,
    has_new_rules: bool,
    /// Why the folder was left out until now. What it holds has then come into view, and is not new.
    was_left_out: Option<Reason>,
}

impl Parent<'_> {
    /// Whether an ignored folder in this one is not known to be a tool's.
    fn may_hold_data(&self, path: &Path) -> bool {
        let is_named_by_tool = |path: &Path| path.file_name().is_some_and(is_generated);
        if is_named_by_tool(path) {
            return false;
        }
        let Some(rules) = &self.rules else { return self.notes_files };
        // A tool's folder may be ignored name by name, as by `target/*` or by a `.gitignore` of its own.
        !(path.parent().is_some_and(is_named_by_tool) && rules.ignores(&path.with_file_name("any"), false))
    }
}

/// A name in a folder while it is scanned.
struct Slot<'a> {
    name: Box<OsStr>,
    node: Option<Node>,
    dirty: Option<&'a Dirty>,
    is_due: bool,
}

impl Scan<'_> {
    pub fn root(&self, old: Option<Node>, dirty: &Dirty, found: &mut Findings) -> Option<Node> {
        let path = &self.git.root.path;
        let Ok((dir, name)) = disk::open_parent(path) else { return self.remove(path, old, found) };
        let parent = Parent {
            dir: dir.as_fd(),
            depth: 0,
            rules: None,
            notes_files: false,
            is_deep: false,
            has_new_rules: false,
            was_left_out: None,
        };
        self.visit(&parent, (path, name), old, Some(dirty), found)
    }

    fn visit(
        &self,
        parent: &Parent,
        (path, name): (&Path, &OsStr),
        old: Option<Node>,
        dirty: Option<&Dirty>,
        found: &mut Findings,
    ) -> Option<Node> {
        let is_inside_left_out = parent.depth > 0 && parent.rules.is_none();
        let is_unreported = is_inside_left_out && !parent.notes_files;
        let stat = match disk::stat(parent.dir, name) {
            Ok(stat) => stat,
            Err(error) if disk::is_absent(error) && is_unreported => {
                return end_watches(path, old, found);
            }
            Err(error) if disk::is_absent(error) => return self.remove(path, old, found),
            Err(_) => {
                end_watches(path, old, found);
                return Some(Node::closed(Reason::Unreadable, 0));
            }
        };
        let is_dir = disk::kind(&stat) == FileType::Directory;
        let left_out = if self.hidden.contains(&path) || (parent.depth == 1 && is_system_folder(path)) {
            Some(Reason::Protected)
        } else if is_dot_git(name) {
            Some(Reason::Repository)
        } else if is_inside_left_out || self.is_ignored(parent, path, is_dir, old.as_ref(), dirty, found) {
            Some(Reason::Ignored)
        } else {
            None
        };
        let before = old.as_ref().map(|old| old.entry);
        let node = match left_out {
            None | Some(Reason::Ignored) if is_dir => {
                self.folder(parent, (path, name), &stat, left_out, old, dirty, found)
            }
            _ => {
                let entry = self.file(parent, path, &stat, left_out, before, dirty, found);
                if let Some(old) = old {
                    self.remove_contents(path, old, found);
                }
                Node::new(entry, false)
            }
        };
        if self.reports && !is_unreported && before != Some(node.entry) {
            let out_of_view = parent.was_left_out.map(|reason| Entry::bare(State::LeftOut(reason), 0));
            found.changed.push((path.to_owned(), out_of_view.or(before)));
        }
        Some(node)
    }

    fn is_ignored(
        &self,
        parent: &Parent,
        path: &Path,
        is_dir: bool,
        old: Option<&Node>,
        dirty: Option<&Dirty>,
        found: &mut Findings,
    ) -> bool {
        let Some(rules) = &parent.rules else { return false };
        let was_judged =
            |old: &&Node| old.folder.is_some() == is_dir && old.entry.left_out() != Some(Reason::Unreadable);
        let Some(old) = old.filter(was_judged) else { return rules.ignores(path, is_dir) };
        let was_ignored = old.entry.left_out() == Some(Reason::Ignored);
        // An ignored name is made dirty when the index changes, since git may track it by now.
        if !parent.has_new_rules && !dirty.is_some_and(|dirty| dirty.is_deep || was_ignored) {
            return was_ignored;
        }
        let is_ignored = rules.ignores(path, is_dir);
        if is_ignored && !was_ignored && self.keeps_coverage {
            found.still_covered.push(path.to_owned());
            return false;
        }
        is_ignored
    }

    #[expect(clippy::too_many_arguments, reason = "they are the name's state in the scan")]
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
    fn file(
        &self,
        parent: &Parent,
        path: &Path,
        stat: &Stat,
        left_out: Option<Reason>,
        old: Option<Entry>,
        dirty: Option<&Dirty>,
        found: &mut Findings,
    ) -> Entry {
        let (kind, inode, size) = (disk::kind(stat), stat.st_ino as u64, stat.st_size as u64);
        let left_out = left_out.or(match kind {
            FileType::RegularFile | FileType::Symlink => {
                (size > self.max_file_bytes).then_some(Reason::TooLarge)
            }
            _ => Some(Reason::Special),
        });
        let stamp = Stamp::new(stat, self.now_ns);
        match left_out {
            Some(reason @ (Reason::Ignored | Reason::TooLarge)) => {
                let stamp = Stamp { settled: false, ..stamp };
                return Entry { state: State::LeftOut(reason), stamp, inode, size, has_other_names: false };
            }
            Some(reason) => return Entry::bare(State::LeftOut(reason), inode),
            None => {}
        }
        let is_written = dirty.is_some_and(|dirty| dirty.is_written);
        let was_covered = |old: &Entry| !matches!(old.left_out(), Some(Reason::Ignored | Reason::TooLarge));
        if let Some(old) = old.filter(|old| !is_written && old.stamp.vouches_for(stamp) && was_covered(old)) {
            return old;
        }
        let has_other_names = stat.st_nlink > 1;
        if has_other_names
            && self.reports
            && !old.is_some_and(|old| old.has_other_names && old.inode == inode)
        {
            found.linked.push(inode);
        }
        let rules = parent.rules.as_ref().filter(|_| kind == FileType::RegularFile);
        // A write that left the times as they were has not reached the index either.
        let is_hidden_write = is_written && old.is_some_and(|old| old.stamp.digest == stamp.digest);
        let state = match rules.and_then(|rules| rules.blob_of(path, stat, &mut found.inflate)) {
            Some(id) if !is_hidden_write => State::InGit { mode: disk::mode(stat), id },
            _ => State::Unread,
        };
        Entry { state, stamp, inode, size, has_other_names }
    }

    #[expect(clippy::too_many_arguments, reason = "they are the name's state in the scan")]
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
    fn folder(
        &self,
        parent: &Parent,
        (path, name): (&Path, &OsStr),
        stat: &Stat,
        left_out: Option<Reason>,
        old: Option<Node>,
        dirty: Option<&Dirty>,
        found: &mut Findings,
    ) -> Node {
        let inode = stat.st_ino as u64;
        let old = old.filter(|old| old.folder.is_some());
        let was_left_out = old.as_ref().map_or(parent.was_left_out, |old| old.entry.left_out());
        let close = |reason, old: Option<Node>, found: &mut Findings| {
            old.into_iter().for_each(|old| self.remove_contents(path, old, found));
            Node::closed(reason, inode)
        };
        if parent.depth >= MAX_DEPTH || (left_out.is_some() && !self.enters_left_out) {
            return close(left_out.unwrap_or(Reason::OverLimit), old, found);
        }
        let Ok(dir) = disk::open_dir(parent.dir, name) else { return close(Reason::Unreadable, old, found) };

        let is_moved = old.as_ref().is_none_or(|old| old.entry.inode != inode);
        let is_deep = parent.is_deep || is_moved || dirty.is_some_and(|dirty| dirty.is_deep);
        // Only a deep scan tries a folder again that was past the limit.
        let left_out = left_out.or(was_left_out.filter(|reason| *reason == Reason::OverLimit && !is_deep));
        let mut folder = match old {
            Some(old) if left_out.is_some() != was_left_out.is_some() => {
                self.remove_contents(path, old, found);
                Box::default()
            }
            old => old.and_then(|old| old.folder).unwrap_or_default(),
        };
        let is_crowded = stat.st_size as u64 > MAX_NOTED_FOLDER_BYTES;
        let is_deep = is_deep || left_out != was_left_out || (folder.notes_files && is_crowded);
        if is_deep {
            let has_room = folder.notes_files || self.noted_names.load(Ordering::Relaxed) < MAX_NOTED_NAMES;
            folder.notes_files =
                left_out == Some(Reason::Ignored) && has_room && !is_crowded && parent.may_hold_data(path);
            let skips_files = left_out.is_some() && !folder.notes_files;
            let add = |watcher: &Watcher| watcher.add((path, dir.as_fd()), stat.st_dev as u64, skips_files);
            let old_watch = std::mem::replace(&mut folder.watch, self.watcher.and_then(add));
            found
                .ended_watches
                .extend(old_watch.filter(|id| Some(*id) != folder.watch).map(|id| (id, path.to_owned())));
        }

        let here = Parent {
            dir: dir.as_fd(),
            depth: parent.depth + 1,
            rules: None,
            notes_files: folder.notes_files,
            is_deep,
            has_new_rules: false,
            was_left_out: was_left_out.filter(|_| left_out.is_none()),
        };
        let outcome = self.fill(parent, here, (path, stat), left_out.is_some(), &mut folder, dirty, found);
        let state = left_out.map_or(State::Known(Version::Dir(disk::mode(stat))), State::LeftOut);
        let node = Node { entry: Entry::bare(state, inode), folder: Some(folder) };
        match outcome {
            Ok(()) => node,
            Err(Reason::OverLimit) if left_out.is_none() => {
                self.folder(parent, (path, name), stat, Some(Reason::OverLimit), Some(node), dirty, found)
            }
            Err(reason) => close(reason, Some(node), found),
        }
    }

    /// Visits the names of an open folder that are due.
    #[expect(clippy::too_many_arguments, reason = "they are the name's state in the scan")]
    fn fill(
        &self,
        parent: &Parent,
        here: Parent,
        (path, stat): (&Path, &Stat),
        is_left_out: bool,
        folder: &mut Folder,
        dirty: Option<&Dirty>,
        found: &mut Findings,
    ) -> Result<(), Reason> {
        let is_dirty = |name: &&str| dirty.is_some_and(|dirty| dirty.names.contains_key(OsStr::new(name)));
        let looks_at_all =
            here.is_deep || parent.has_new_rules || folder.is_polled || RULE_NAMES.iter().any(is_dirty);
        let stamp = Stamp::new(stat, self.now_ns);
        let mut names: Vec<Box<OsStr>> = Vec::new();
        if here.is_deep || (looks_at_all && !folder.listed.vouches_for(stamp)) {
            names = disk::list(here.dir, |name, kind| is_kept(name, kind, is_left_out && !here.notes_files))
                .map_err(|_| Reason::Unreadable)?;
            folder.listed = stamp;
        } else if let Some(dirty) = dirty {
            names.extend(dirty.names.keys().filter(|name| !is_editors_scratch(name)).cloned());
        }
        let added = names.len().saturating_sub(folder.names.len());
        let take = |left: usize| left.checked_sub(added);
        self.names_left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
            .map_err(|_| Reason::OverLimit)?;
        self.visited.fetch_add(names.len(), Ordering::Relaxed);
        if here.notes_files {
            self.noted_names.fetch_add(added, Ordering::Relaxed);
        }

        let mut slots = slots(std::mem::take(&mut folder.names), names, dirty, looks_at_all);
        let mut has_new_rules = false;
        if looks_at_all && !is_left_out {
            let has = |name: &str| slots.binary_search_by(|slot| (*slot.name).cmp(name.as_ref())).is_ok();
            let has = |name: &str| has(name) && disk::stat(here.dir, name.as_ref()).is_ok();
            let outer = parent.rules.as_ref().map(|outer| outer.rules);
            let rules = Rules::inside(self.git, outer, (path, here.dir), has);
            has_new_rules = folder.rules.as_ref().is_none_or(|old| old.fingerprint != rules.fingerprint);
            if has_new_rules {
                folder.rules = Some(Arc::new(rules));
            }
        }
        let rules = folder.rules.as_ref().map(|rules| FolderRules::new(self.git, path, rules));
        let here = Parent { rules, has_new_rules, ..here };

        let due: Vec<&mut Slot> = slots.iter_mut().filter(|slot| slot.is_due).collect();
        // A folder's links count the folders in it, on most file systems.
        let may_hold_folders = stat.st_nlink != 2 && (here.is_deep || folder.is_polled);
        let is_large = |_: &&mut Slot| may_hold_folders && self.visited.load(Ordering::Relaxed) > SMALL_SCAN;
        let helped = self.cores.for_each(due.into_iter(), found, is_large, |slot, found| {
            // `join` would reallocate, for which the scan's threads wait on the heap's one lock.
            let mut child = PathBuf::with_capacity(path.as_os_str().len() + 1 + slot.name.len());
            child.push(path);
            child.push(&*slot.name);
            slot.node = self.visit(&here, (&child, &slot.name), slot.node.take(), slot.dirty, found);
        });
        helped.into_iter().for_each(|other| found.absorb(other));

        folder.names = Vec::with_capacity(slots.len());
        folder.names.extend(slots.into_iter().filter_map(|slot| Some((slot.name, slot.node?))));
        folder.is_polled =
            folder.watch.is_none() || folder.names.iter().any(|(_, node)| node.entry.has_other_names);
        folder.summarize();
        Ok(())
    }

    fn remove(&self, path: &Path, old: Option<Node>, found: &mut Findings) -> Option<Node> {
        let old = old?;
        found.changed.push((path.to_owned(), Some(old.entry)));
        self.remove_contents(path, old, found);
        None
    }

    /// Reports that all which was below a node has gone, and ends the node's watches.
    fn remove_contents(&self, path: &Path, old: Node, found: &mut Findings) {
        if old.covered_folder().is_some() {
            old.walk(&mut path.to_owned(), &mut |inner, node| {
                if inner.as_os_str().len() > path.as_os_str().len() {
                    found.changed.push((inner.to_owned(), Some(node.entry)));
                }
                node.covered_folder().is_some()
            });
        }
        end_watches(path, Some(old), found);
    }
}

impl Findings {
    fn absorb(&mut self, other: Self) {
        self.changed.extend(other.changed);
        self.ended_watches.extend(other.ended_watches);
        self.still_covered.extend(other.still_covered);
        self.linked.extend(other.linked);
    }
}

fn end_watches(path: &Path, old: Option<Node>, found: &mut Findings) -> Option<Node> {
    old?.walk_folders(path, &|_, _| true, &mut |path, folder| {
        found.ended_watches.extend(folder.watch.map(|id| (id, path.to_owned())));
    });
    None
}

/// Merges the names that a folder had with those that it may have gained. Both are in order.
fn slots<'a>(
    old: Vec<(Box<OsStr>, Node)>,
    names: Vec<Box<OsStr>>,
    dirty: Option<&'a Dirty>,
    all_are_due: bool,
) -> Vec<Slot<'a>> {
    let mut slots = Vec::with_capacity(old.len().max(names.len()));
    let mut add = |name: Box<OsStr>, node: Option<Node>| {
        let dirty = dirty.and_then(|dirty| dirty.names.get(&name));
        let is_polled = |node: &Node| node.folder.as_ref().is_some_and(|folder| folder.summary.has_polled);
        let is_due = all_are_due || dirty.is_some() || node.as_ref().is_some_and(is_polled);
        slots.push(Slot { name, node, dirty, is_due });
    };
    let mut names = names.into_iter().peekable();
    for (known, node) in old {
        while let Some(name) = names.next_if(|name| *name < known) {
            add(name, None);
        }
        names.next_if(|name| *name == known);
        add(known, Some(node));
    }
    names.for_each(|name| add(name, None));
    slots
}

fn is_kept(name: &OsStr, kind: FileType, skips_files: bool) -> bool {
    if skips_files {
        return matches!(kind, FileType::Directory | FileType::Unknown) || is_guarded_name(name);
    }
    !is_editors_scratch(name)
}

/// Whether an editor keeps its own state under this name, and so rewrites it whenever the user types:
/// Vim's and Kate's swap files, and Emacs's lock and auto-save files.
fn is_editors_scratch(name: &OsStr) -> bool {
    match name.as_bytes() {
        [b'.', .., b'.', b's', b'w', b'm'..=b'p'] | [b'.', b'#', ..] | [b'#', _, .., b'#'] => true,
        name => name.ends_with(b".kate-swp"),
    }
}

fn is_system_folder(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.as_os_str() == *folder)
}
