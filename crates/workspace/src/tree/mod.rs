//! What is known of the files below one root, and keeping that up to date at the cost of what changed.

mod copies;
mod dirty;
mod format_1;
mod generated;
mod manifest;
mod node;
mod rules;
mod scan;
#[cfg_attr(not(target_os = "linux"), path = "no_watch.rs")]
mod watch;

use std::collections::HashSet;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub(crate) use copies::{Copies, CopyProgress};
pub(crate) use generated::{is_generated, is_tools_output};
pub(crate) use manifest::Manifest;
pub(crate) use node::{Entry, Folder, Node, State};

use self::dirty::Dirty;
use self::node::is_guarded_name;
use self::rules::Rules;
use self::scan::{Findings, Scan};
use self::watch::Watcher;
use crate::checkpoint::{Limits, Reason};
use crate::disk;
use crate::git::{GitContext, Head};
use crate::parallel::SpareCores;

/// The paths that a scan found to differ, each with what was there before.
pub(crate) type Differences = Vec<(PathBuf, Option<Entry>)>;

/// The files below one root.
pub(crate) struct Tree {
    pub git: GitContext,
    limits: Limits,
    /// Whether ignored folders are searched for hooks, which a file search alone has no use for.
    enters_left_out: bool,
    root: Option<Node>,
    watcher: Option<Watcher>,
    dirty: Dirty,
    has_scanned: bool,
    /// Ignored since a command that was running said so, and to be judged again when none is.
    still_covered: Vec<PathBuf>,
}

/// The rare names that the guard and the warnings are about.
#[derive(Default)]
pub(crate) struct Landmarks {
    /// `.git`, `HEAD` and the folders of agents, also in ignored folders.
    pub guarded: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
    /// Folders past the limits, in which a change goes unseen.
    pub unseen: Vec<PathBuf>,
}

impl Tree {
    pub fn new(git: GitContext, limits: Limits, max_watches: usize, enters_left_out: bool) -> Self {
        Self {
            watcher: Watcher::new(&git.root.path, max_watches),
            git,
            limits,
            enters_left_out,
            root: None,
            dirty: Dirty::default(),
            has_scanned: false,
            still_covered: Vec::new(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.git.root.path
    }

    pub fn root(&self) -> Option<&Node> {
        self.root.as_ref()
    }

    pub fn enters_left_out(&self) -> bool {
        self.enters_left_out
    }

    /// Starts from what an earlier daemon knew. The next scan reports all that differs from it.
    pub fn start_from(&mut self, root: Node) {
        self.root = Some(root);
        self.dirty.is_deep = true;
        self.has_scanned = true;
    }

    /// What is at an absolute path, or the folder on the way to it that is left out.
    pub fn find(&self, path: &Path) -> Option<&Node> {
        self.root.as_ref()?.find(path.strip_prefix(self.path()).ok()?)
    }

    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.root.as_ref()?.get(path.strip_prefix(self.path()).ok()?)
    }

    /// Whether a scan costs more than what has changed.
    pub fn has_polled(&self) -> bool {
        self.root
            .as_ref()
            .and_then(|root| root.folder.as_ref())
            .is_some_and(|folder| folder.summary.has_polled)
    }

    /// Readable while [`Self::take_events`] has something to do.
    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.as_ref().map(Watcher::descriptor)
    }

    /// Empties the kernel's queue, which would otherwise overflow during a long build.
    pub fn take_events(&mut self) {
        if let Some(watcher) = &mut self.watcher {
            watcher.drain(&mut self.dirty);
        }
    }

    /// Has the next scan look at an absolute path and all below it.
    pub fn distrust(&mut self, path: &Path) {
        if let Ok(relative) = path.strip_prefix(&self.git.root.path) {
            self.dirty.mark(relative).is_deep = true;
        }
    }

    fn revisit(&mut self, paths: Vec<PathBuf>) {
        for relative in paths.iter().filter_map(|path| path.strip_prefix(&self.git.root.path).ok()) {
            self.dirty.mark(relative);
        }
    }

    /// Brings the tree up to date. With `keeps_coverage`, nothing that is covered becomes ignored yet.
    pub fn scan(&mut self, keeps_coverage: bool, visited: &AtomicUsize) -> Differences {
        self.take_events();
        if !keeps_coverage {
            std::mem::take(&mut self.still_covered).iter().for_each(|path| self.distrust(path));
        }
        self.check_repositories();
        let mut found = self.scan_dirty(keeps_coverage, visited);
        if !found.linked.is_empty() {
            // A file may have been written through its new name, and its old ones know nothing of that.
            let inodes: HashSet<u64> = found.linked.into_iter().collect();
            self.revisit(
                self.paths_where(|node| node.folder.is_none() && inodes.contains(&node.entry.inode)),
            );
            found.changed.extend(self.scan_dirty(keeps_coverage, visited).changed);
        }
        found.changed
    }

    fn scan_dirty(&mut self, keeps_coverage: bool, visited: &AtomicUsize) -> Findings {
        let root = self.root.as_ref().and_then(|root| root.folder.as_ref());
        let known = root.map(|folder| folder.summary).unwrap_or_default();
        let scan = Scan {
            git: &self.git,
            watcher: self.watcher.as_ref(),
            hidden: self.git.root.hidden_inside().collect(),
            max_file_bytes: self.limits.file_bytes,
            enters_left_out: self.enters_left_out,
            reports: std::mem::replace(&mut self.has_scanned, true),
            keeps_coverage,
            now_ns: disk::now_ns(),
            names_left: self.limits.tree_entries.saturating_sub(known.names).into(),
            noted_names: known.noted_names.into(),
            visited,
            cores: SpareCores::new(),
        };
        let mut found = Findings::default();
        self.root = scan.root(self.root.take(), &std::mem::take(&mut self.dirty), &mut found);
        for (id, path) in &found.ended_watches {
            let is_in_use = self.get(path).and_then(|node| node.folder.as_ref()?.watch) == Some(*id);
            if let (Some(watcher), false) = (&self.watcher, is_in_use) {
                watcher.remove(*id, path);
            }
        }
        self.still_covered.append(&mut found.still_covered);
        found
    }

    /// No watch reaches into `.git` or above the root, so the index and the rules there are polled.
    fn check_repositories(&mut self) {
        for (path, rules) in self.tops() {
            if rules.is_outdated() {
                self.distrust(&path);
            }
            if !rules.repository.refresh() {
                continue;
            }
            let mut ignored = Vec::new();
            if let Some(top) = self.get(&path) {
                let wanted = |node: &Node, summary: &node::Summary| {
                    summary.has_ignored && node.covered_folder().is_some()
                };
                top.walk_folders(&path, &wanted, &mut |path, folder| {
                    let names = folder
                        .names
                        .iter()
                        .filter(|(_, node)| node.entry.left_out() == Some(Reason::Ignored));
                    ignored.extend(names.map(|(name, _)| path.join(&**name)));
                });
            }
            self.revisit(ignored);
        }
    }

    /// The root and the nested repositories that are covered, each with its rules.
    fn tops(&self) -> Vec<(PathBuf, Arc<Rules>)> {
        let mut tops = Vec::new();
        let Some(root) = &self.root else { return tops };
        let wanted = |node: &Node, summary: &node::Summary| {
            std::ptr::eq(node, root) || (summary.has_landmark && node.covered_folder().is_some())
        };
        root.walk_folders(self.path(), &wanted, &mut |path, folder| {
            tops.extend(
                folder.rules.clone().filter(|rules| rules.is_top()).map(|rules| (path.to_owned(), rules)),
            );
        });
        tops
    }

    fn paths_where(&self, is_wanted: impl Fn(&Node) -> bool) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        if let Some(root) = &self.root {
            root.walk(&mut self.path().to_owned(), &mut |path, node| {
                if is_wanted(node) {
                    paths.push(path.to_owned());
                }
                node.covered_folder().is_some()
            });
        }
        paths
    }

    pub fn heads(&self) -> Vec<Head> {
        self.tops().iter().filter_map(|(_, rules)| Head::at(&rules.repository.top)).collect()
    }

    /// Frees the memory of the indexes, which are seldom needed once the tree is known.
    pub fn put_indexes_away(&self) {
        self.tops().iter().for_each(|(_, rules)| rules.repository.put_index_away());
    }

    /// If git has written or staged a file as it now is, the git directory that says so.
    pub fn staged_in(&self, path: &Path) -> Option<PathBuf> {
        let rules =
            path.ancestors().skip(1).find_map(|folder| self.get(folder)?.folder.as_ref()?.rules.as_ref())?;
        let (repository, stat) = (&rules.repository, rustix::fs::lstat(path).ok()?);
        let is_staged = repository.tracked(&self.git).index.has_as_it_is(repository.relative(path), &stat);
        if is_staged { repository.git_dirs.first().cloned() } else { None }
    }

    pub fn landmarks(&self) -> Landmarks {
        let mut found = Landmarks::default();
        let Some(root) = &self.root else { return found };
        let mut note = |path: &Path, name: &std::ffi::OsStr, node: &Node| {
            let path = || if name.is_empty() { path.to_owned() } else { path.join(name) };
            match (node.entry.left_out(), &node.folder) {
                (Some(Reason::Protected), _) => return,
                (Some(Reason::Unreadable), Some(_)) => found.unreadable.push(path()),
                (Some(Reason::OverLimit), Some(_)) => found.unseen.push(path()),
                _ => {}
            }
            if is_guarded_name(name) {
                found.guarded.push(path());
            }
        };
        note(self.path(), "".as_ref(), root);
        root.walk_folders(self.path(), &|_, summary| summary.has_landmark, &mut |path, folder| {
            folder.names.iter().for_each(|(name, node)| note(path, name, node));
        });
        found
    }
}
