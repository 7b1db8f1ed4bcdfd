//! Brings a workspace's manifest up to date, in memory and in the store. In a tree that has not changed,
//! that is one `stat` for each file and no listing, reading or matching.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::{FileType, Stat};
use threadkeep_store::{Snapshot, WorkspaceUpdate};

use super::change::{Reason, Version};
use super::ignores::Ignores;
use super::tree::{Dir, Node, SEPARATOR, Stamp};
use super::{Checkpoints, Result, Scope, disk};

/// Each level holds a descriptor and some stack.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug, Default)]
pub(super) struct Scanned {
    pub tree: Option<Node>,
    /// Folders past the limits, in which a change goes unseen.
    pub uncovered: Arc<[PathBuf]>,
}

impl Checkpoints {
    /// `old` is the tree that the store has at `latest`.
    pub(super) fn scan(
        &self,
        scope: &Scope,
        thread: &str,
        root: &Path,
        old: Option<&Node>,
        latest: Snapshot,
    ) -> Result<(Scanned, Snapshot)> {
        let mut scan = Scan {
            scope,
            file_bytes: self.limits.file_bytes,
            update: self.store.update_workspace(latest, thread),
            now_ns: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64),
            path: root.to_owned(),
            key: Vec::new(),
            depth: 0,
            entries_left: self.limits.tree_entries,
            bytes_left: self.limits.tree_bytes,
            uncovered: Vec::new(),
        };
        let tree = match disk::open_parent(root) {
            Ok((parent, name)) => {
                scan.entry(parent.as_fd(), name, old, &Ignores::around(scope, root), Known::Root)?
            }
            Err(error) => scan.failed(old, error)?,
        };
        let snapshot = scan.update.finish(self.limits.tree_bytes - scan.bytes_left)?;
        Ok((Scanned { tree, uncovered: scan.uncovered.into() }, snapshot))
    }
}

/// How much of the last scan's verdict on a name still holds.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    Nothing,
    /// The rules are the same, but a file may have become a folder.
    SameRules,
    SameListing,
    /// A root is never left out.
    Root,
}

struct Scan<'a> {
    scope: &'a Scope,
    file_bytes: u64,
    update: WorkspaceUpdate<'a>,
    now_ns: i64,
    /// The entry being visited, as the file system and as the store name it.
    path: PathBuf,
    key: Vec<u8>,
    depth: usize,
    entries_left: usize,
    bytes_left: u64,
    uncovered: Vec<PathBuf>,
}

impl Scan<'_> {
    fn entry(
        &mut self,
        parent: BorrowedFd,
        name: &OsStr,
        old: Option<&Node>,
        ignores: &Ignores,
        known: Known,
    ) -> Result<Option<Node>> {
        let was_dir = match old {
            _ if known == Known::Nothing => None,
            Some(Node::LeftOut(Reason::Ignored | Reason::Protected, _)) if known == Known::SameListing => {
                return Ok(old.cloned());
            }
            Some(Node::Dir(_)) => Some(true),
            Some(Node::Leaf(..) | Node::LeftOut(Reason::TooLarge | Reason::Special, _)) => Some(false),
            _ => None,
        };
        if was_dir.is_none() && !self.scope.allows(&self.path) {
            return self.leave_out(old, Reason::Protected, Stamp::default());
        }
        let stat = match disk::stat(parent, name) {
            Ok(stat) => stat,
            Err(error) => return self.failed(old, error),
        };
        let is_dir = disk::kind(&stat) == FileType::Directory;
        if known != Known::Root
            && was_dir != Some(is_dir)
            && ignores.leave_out(self.scope, &self.path, is_dir)
        {
            return self.leave_out(old, Reason::Ignored, Stamp::default());
        }
        if is_dir { self.dir(parent, name, &stat, old, ignores) } else { self.leaf(parent, name, &stat, old) }
    }

    fn leaf(
        &mut self,
        parent: BorrowedFd,
        name: &OsStr,
        stat: &Stat,
        old: Option<&Node>,
    ) -> Result<Option<Node>> {
        let (stamp, size) = (Stamp::new(stat, self.now_ns), stat.st_size as u64);
        if size > self.file_bytes {
            return self.leave_out(old, Reason::TooLarge, stamp);
        }
        let Some(bytes_left) = self.bytes_left.checked_sub(size) else {
            return self.leave_out(old, Reason::OverLimit, stamp);
        };
        self.bytes_left = bytes_left;
        if matches!(old, Some(Node::Leaf(_, read)) if read.vouches_for(stamp)) {
            return Ok(old.cloned());
        }
        match disk::read(parent, name, stat, self.file_bytes) {
            Ok((version, bytes)) => self.record(old, Node::Leaf(version, stamp), &bytes),
            Err(reason) => self.leave_out(old, reason, stamp),
        }
    }

    fn dir(
        &mut self,
        parent: BorrowedFd,
        name: &OsStr,
        stat: &Stat,
        old: Option<&Node>,
        outer: &Ignores,
    ) -> Result<Option<Node>> {
        let fd = match disk::open_dir(parent, name) {
            Ok(fd) => fd,
            Err(error) => return self.failed(old, error),
        };
        let (mode, stamp, old_dir) =
            (disk::mode(stat), Stamp::new(stat, self.now_ns), old.and_then(Node::as_dir));
        let listed = old_dir.filter(|dir| dir.stamp.vouches_for(stamp));
        let names = match listed {
            Some(dir) => Ok(Some(dir.entries.iter().map(|(name, _)| name.clone()).collect())),
            None => disk::list(&fd, self.entries_left),
        };
        let names: Vec<_> = match names {
            Ok(Some(names)) if names.len() <= self.entries_left && self.depth < MAX_DEPTH => names,
            Ok(_) => {
                self.uncovered.push(self.path.clone());
                return self.leave_out(old, Reason::OverLimit, Stamp::default());
            }
            Err(error) => return self.failed(old, error),
        };
        self.entries_left -= names.len();
        // The folder's row comes before its children's, so that the store holds a tree wherever this stops.
        if old_dir.is_none_or(|dir| dir.mode != mode) {
            self.update.put(
                &self.key,
                &Node::Dir(Arc::new(Dir { mode, ..Dir::default() })).encode(),
                None,
            )?;
        }
        let has = |name: &str| names.binary_search_by(|entry| (**entry).cmp(name.as_ref())).is_ok();
        let ignores = outer.inside(self.scope, &self.path, fd.as_fd(), self.depth == 0, has);
        let known = match old_dir {
            Some(dir) if dir.ignores != Some(ignores.fingerprint) => Known::Nothing,
            _ if listed.is_some() => Known::SameListing,
            _ => Known::SameRules,
        };
        let entries = self.children(fd.as_fd(), names, Node::children(old), &ignores, known)?;
        let dir = Dir { mode, stamp, ignores: Some(ignores.fingerprint), entries };
        let same =
            |old: &&Arc<Dir>| (old.stamp, old.ignores, &old.entries) == (stamp, dir.ignores, &dir.entries);
        Ok(Some(Node::Dir(old_dir.filter(same).cloned().unwrap_or_else(|| Arc::new(dir)))))
    }

    fn children(
        &mut self,
        dir: BorrowedFd,
        names: Vec<Arc<OsStr>>,
        old: &[(Arc<OsStr>, Node)],
        ignores: &Ignores,
        known: Known,
    ) -> Result<Vec<(Arc<OsStr>, Node)>> {
        let (mut entries, mut old) = (Vec::with_capacity(names.len()), old.iter().peekable());
        let count = names.len();
        for (index, name) in names.into_iter().enumerate() {
            while let Some((gone, node)) = old.next_if(|(old, _)| *old < name) {
                self.below(gone, |scan| scan.remove(node))?;
            }
            let before = old.next_if(|(old, _)| *old == name);
            // A tenth is kept back for the later names, so that one huge folder cannot crowd out the rest.
            let kept =
                if index + 1 < count { (self.entries_left / 10, self.bytes_left / 10) } else { (0, 0) };
            (self.entries_left, self.bytes_left) = (self.entries_left - kept.0, self.bytes_left - kept.1);
            let node = self
                .below(&name, |scan| scan.entry(dir, &name, before.map(|(_, node)| node), ignores, known))?;
            (self.entries_left, self.bytes_left) = (self.entries_left + kept.0, self.bytes_left + kept.1);
            entries.extend(node.map(|node| (before.map_or(name, |(name, _)| name.clone()), node)));
        }
        old.try_for_each(|(gone, node)| self.below(gone, |scan| scan.remove(node)))?;
        Ok(entries)
    }

    fn below<T>(&mut self, name: &OsStr, visit: impl FnOnce(&mut Self) -> T) -> T {
        let length = self.key.len();
        self.key.push(SEPARATOR);
        self.key.extend_from_slice(name.as_bytes());
        self.path.push(name);
        self.depth += 1;
        let outcome = visit(self);
        self.depth -= 1;
        self.path.pop();
        self.key.truncate(length);
        outcome
    }

    fn failed(&mut self, old: Option<&Node>, error: rustix::io::Errno) -> Result<Option<Node>> {
        if error != rustix::io::Errno::NOENT {
            return self.leave_out(old, Reason::Unreadable, Stamp::default());
        }
        old.map_or(Ok(()), |old| self.remove(old)).map(|()| None)
    }

    fn leave_out(&mut self, old: Option<&Node>, reason: Reason, stamp: Stamp) -> Result<Option<Node>> {
        self.record(old, Node::LeftOut(reason, stamp), &[])
    }

    /// Puts anything but a folder in the place of `old`.
    fn record(&mut self, old: Option<&Node>, new: Node, bytes: &[u8]) -> Result<Option<Node>> {
        if old.map(Node::identity) != Some(new.identity()) {
            self.remove_children(old)?;
            let content = Node::version(Some(&new)).ok().and_then(Version::content);
            self.update.put(&self.key, &new.encode(), content.map(|content| (content.0, bytes)))?;
        }
        Ok(Some(new))
    }

    fn remove(&mut self, node: &Node) -> Result<()> {
        self.remove_children(Some(node))?;
        Ok(self.update.remove(&self.key)?)
    }

    fn remove_children(&mut self, node: Option<&Node>) -> Result<()> {
        Node::children(node).iter().try_for_each(|(name, child)| self.below(name, |scan| scan.remove(child)))
    }
}
