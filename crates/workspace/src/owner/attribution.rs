//! Turns what a scan found to differ into the record of the call that was running.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use gix_zlib::Inflate;

use crate::checkpoint::{
    CallRecorder, Change, Content, Fate, Move, Origin, Reason, Result, Skipped, Version,
};
use crate::disk;
use crate::tree::{Differences, Entry, Node, State, Tree, is_tools_output};

const MAX_FAMILIAR_PATHS: usize = 100_000;

/// The differences since the last sync point, and what is needed to judge them for one call.
pub(super) struct Attribution<'a> {
    pub tree: &'a Tree,
    /// Each path with what was there before.
    pub differences: &'a BTreeMap<PathBuf, Option<Entry>>,
    /// How a change at a path is the call's, or `None` if it is somebody else's.
    pub origin: &'a dyn Fn(&Path) -> Option<Origin>,
    pub began_ns: i64,
    /// After a crash, the latest that the call can have changed a file.
    pub died_ns: Option<i64>,
    pub max_file_bytes: u64,
    /// Ignored paths that a command has made or that have been warned of. Builds change such files all day.
    pub familiar: &'a mut HashSet<PathBuf>,
}

/// Of several reports on one path, the first has what was there at the last sync.
pub(super) fn first_reports(differences: Differences) -> BTreeMap<PathBuf, Option<Entry>> {
    let mut first = BTreeMap::new();
    for (path, before) in differences {
        first.entry(path).or_insert(before);
    }
    first
}

impl Attribution<'_> {
    pub fn record(mut self, call: &mut CallRecorder) -> Result<()> {
        let moved = self.record_moves(call);
        let covered = self.differences.values().flatten().filter(|before| before.left_out().is_none());
        let covered_inodes: HashSet<u64> = covered.map(|before| before.inode).collect();
        let mut inflate = None;
        for (path, before) in self.differences.iter().filter(|(path, _)| !moved.contains(path.as_path())) {
            let after = self.tree.find(path).map(|node| node.entry);
            if !may_differ(*before, after) {
                continue;
            }
            let Some(origin) = (self.origin)(path) else { continue };
            if self.died_ns.is_some_and(|died| disk::last_change_ns(path).is_some_and(|at| at > died)) {
                call.skip(Skipped::new(path, Reason::ChangedLater));
                continue;
            }
            let old_size = before.map_or(0, |entry| entry.size);
            if let Some((reason, fate)) = uncovered(*before, after) {
                self.skip(call, Skipped { path: path.clone(), reason, fate, old_size }, origin);
                continue;
            }
            let old = self.keep(call, None, *before, &mut inflate)?;
            match (old, self.keep(call, Some(path), after, &mut inflate)?) {
                (Ok(old), Ok(new)) => {
                    let is_stranger = after.is_some_and(|after| !covered_inodes.contains(&after.inode));
                    let is_file = matches!(new, Version::File(..));
                    let was_brought_in = is_file && is_stranger && disk::existed_before(path, self.began_ns);
                    call.change(Change { was_brought_in, ..Change::new(path, old, new, origin) });
                }
                // The file is as it was, and only git's copy of it has gone.
                (Err(_), _)
                    if before.map(|entry| entry.stamp.digest) == after.map(|entry| entry.stamp.digest) => {}
                (Err(reason), _) => {
                    let fate = if after.is_none() { Fate::Deleted } else { Fate::Changed };
                    self.skip(call, Skipped { fate, old_size, ..Skipped::new(path, reason) }, origin);
                }
                (_, Err(reason)) => self.skip(call, Skipped::new(path, reason), origin),
            }
        }
        Ok(())
    }

    /// Records the renames of what is left out. Returns both paths of each.
    fn record_moves(&self, call: &mut CallRecorder) -> HashSet<PathBuf> {
        let is_movable = |entry: &Entry| {
            entry.inode != 0 && entry.left_out().is_some_and(|reason| reason != Reason::Protected)
        };
        let mut vanished: HashMap<u64, &PathBuf> = HashMap::new();
        for (path, before) in self.differences {
            if let Some(before) = before.filter(|before| is_movable(before) && self.tree.find(path).is_none())
            {
                vanished.insert(before.inode, path);
            }
        }
        let mut moved = HashSet::new();
        for (to, _) in self.differences.iter().filter(|(_, before)| before.is_none()) {
            let Some(Node { entry, .. }) = self.tree.get(to).filter(|node| is_movable(&node.entry)) else {
                continue;
            };
            // A file system gives a deleted file's inode to the next new one, which is younger.
            if let Some(from) = vanished.remove(&entry.inode)
                && disk::existed_before(to, self.began_ns)
                && self.died_ns.is_none_or(|died| disk::last_change_ns(from).is_some_and(|at| at <= died))
            {
                if let Some(origin) = (self.origin)(to) {
                    call.add_move(Move {
                        from: from.clone(),
                        to: to.clone(),
                        inode: entry.inode,
                        is_dir: to.is_dir(),
                        origin,
                    });
                }
                moved.extend([from.clone(), to.clone()]);
            }
        }
        moved
    }

    /// Has the thread hold one side of a change. The side that is on the disk now comes with its path.
    fn keep(
        &self,
        call: &mut CallRecorder,
        path: Option<&Path>,
        entry: Option<Entry>,
        inflate: &mut Option<Inflate>,
    ) -> Result<Result<Version, Reason>> {
        let Some(Entry { state, size, .. }) = entry else { return Ok(Ok(Version::Absent)) };
        let sighting = match (state, path) {
            (State::Known(version), _) => return call.keep_copy(version, size).map(|()| Ok(version)),
            (State::InGit { mode, id }, _) => {
                match self.tree.git.packs.read(&id, inflate.get_or_insert_default()) {
                    Some(bytes) if bytes.len() as u64 == size => {
                        Ok((Version::File(mode, Content::of(&bytes)), bytes))
                    }
                    _ => Err(Reason::NotKept),
                }
            }
            (State::Unread, Some(path)) => disk::look(path, self.max_file_bytes),
            (State::Unread, None) => Err(Reason::NotKept),
            (State::LeftOut(reason), _) => Err(reason),
        };
        call.keep_sighting(sighting)
    }

    fn skip(&mut self, call: &mut CallRecorder, skipped: Skipped, origin: Origin) {
        if skipped.reason == Reason::Ignored
            && skipped.path.strip_prefix(self.tree.path()).is_ok_and(is_tools_output)
        {
            return;
        }
        let is_worth_a_warning = match (skipped.reason, skipped.fate) {
            (Reason::Ignored, fate) => {
                if self.familiar.len() >= MAX_FAMILIAR_PATHS {
                    self.familiar.clear();
                }
                self.familiar.insert(skipped.path.clone()) && fate != Fate::Made
            }
            (Reason::Special, _) | (Reason::Repository, Fate::Made) => false,
            _ => true,
        };
        if is_worth_a_warning && origin != Origin::Job {
            call.skip_and_warn(skipped);
        } else {
            call.skip(skipped);
        }
    }
}

/// False where the entries differ only in how they are known, or where nothing may be said of the path.
fn may_differ(before: Option<Entry>, after: Option<Entry>) -> bool {
    let is_hidden = |entry: &Entry| entry.left_out() == Some(Reason::Protected);
    // An entry with no inode lay in a folder that was left out, and has only come into view.
    if before.is_some_and(|before| before.inode == 0) || before.iter().chain(&after).any(is_hidden) {
        return false;
    }
    let (Some(before), Some(after)) = (before, after) else { return before.is_some() || after.is_some() };
    match (before.left_out(), after.left_out()) {
        (None, None) => before.state != after.state || before.state == State::Unread,
        (Some(Reason::Repository), _) => before.inode != after.inode,
        // A folder that is left out has no stamp.
        (Some(_), _) => before.stamp.digest != 0 && before.stamp.digest != after.stamp.digest,
        (None, Some(_)) => before.stamp.digest == 0 || before.stamp.digest != after.stamp.digest,
    }
}

/// Why a change cannot be taken back, if either side of it is left out.
fn uncovered(before: Option<Entry>, after: Option<Entry>) -> Option<(Reason, Fate)> {
    Some(match (before.and_then(|entry| entry.left_out()), after) {
        (Some(reason @ Reason::Repository), _) | (Some(reason), None) => (reason, Fate::Deleted),
        (Some(reason), Some(after)) if after.size == 0 && before?.size > 0 => (reason, Fate::Deleted),
        (Some(reason), Some(_)) => (reason, Fate::Changed),
        (None, after) => (after?.left_out()?, if before.is_none() { Fate::Made } else { Fate::Changed }),
    })
}
