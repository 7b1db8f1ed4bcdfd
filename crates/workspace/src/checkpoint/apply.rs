//! Carries out a revert, whole or not at all. New content is first written beside its place, so that
//! what is left are renames, which need no room; if one fails, those before it are taken back.
//! That content is synced before the first rename, and the folders after the last.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, Mode, OFlags};
use threadkeep_sandbox::durable;

use super::change::{Change, ChangeSet, Skipped, Version};
use super::{CheckpointError, Checkpoints, Result, StagedRevert, moves};
use crate::worktree::BaseMove;
use crate::{Scope, disk};

const OWNER_ALL: u16 = 0o700;

impl Checkpoints {
    /// Changes the files. The error says whether they are as they were, which is all but certain.
    /// Returns what was to be moved back and could not be.
    pub fn apply(&self, revert: StagedRevert) -> Result<Vec<Skipped>> {
        // Two reverts of one path would share a temporary file.
        static APPLYING: Mutex<()> = Mutex::new(());
        let _alone = APPLYING.lock();
        let changes = &revert.steps;
        let mut work = Work {
            checkpoints: self,
            scope: &revert.scope,
            prepared: HashMap::new(),
            old_modes: BTreeMap::new(),
            done: Vec::new(),
        };
        let outcome = work.run(changes);
        for (_, temporary) in work.prepared.drain() {
            remove(&temporary, false).ok();
        }
        let outcome = match outcome {
            Ok(()) => {
                revert.bases.iter().for_each(BaseMove::carry_out);
                Ok(moves::carry_out(&revert.moves, &revert.emptied))
            }
            Err(error) => Err(match work.roll_back() {
                Ok(()) => CheckpointError::NotApplied(Box::new(error)),
                Err(_) => CheckpointError::HalfApplied(Box::new(error)),
            }),
        };
        let paths = revert.paths();
        let folders =
            changes.iter().filter(|change| change.after.is_dir()).map(|change| change.path.as_path());
        durable::sync(paths.iter().filter_map(|path| path.parent()).chain(folders));
        outcome
    }

    /// Does what is left of a revert that a kill cut short. Returns the paths that have changed since,
    /// which stay as they are.
    pub fn finish_revert(&self, changes: ChangeSet, scope: &Scope) -> Result<Vec<PathBuf>> {
        let (mut steps, mut left, mut removed) = (Vec::new(), Vec::new(), HashSet::new());
        let record = self.records(&changes)?.pop().unwrap_or_default();
        // Deepest first, since a folder can go only with all that it holds.
        for change in record.changes.into_iter().rev() {
            for folder in change.path.ancestors().skip(1).filter(|folder| scope.allows(folder)) {
                remove(&folder.join(temporary_name(&change.path)), false).ok();
            }
            let is_on_the_way = |found: Version| {
                if found.is_dir() {
                    change.after.is_dir()
                        || change.before.is_dir() && disk::holds_only(&change.path, &removed)
                } else {
                    found == change.before || found == Version::Absent && clears(&change)
                }
            };
            match self.look(scope, &change.path) {
                Ok((found, _)) if found == change.after => {}
                Ok((found, _)) if is_on_the_way(found) => {
                    removed.extend((change.after == Version::Absent).then(|| change.path.clone()));
                    steps.push(Change { before: found, ..change });
                }
                _ => left.push(change.path),
            }
        }
        steps.reverse();
        let mut folders = HashSet::new();
        steps.retain(|Change { path, after, .. }| {
            let has_folder =
                path.parent().is_some_and(|it| folders.contains(it)) || disk::open_parent(path).is_ok();
            if !has_folder {
                left.push(path.clone());
            } else if after.is_dir() {
                folders.insert(path.clone());
            }
            has_folder
        });
        let moves = record.moves.into_iter().filter(|step| !moves::is_at(&step.to, step.inode)).collect();
        let revert = StagedRevert {
            changes,
            scope: scope.clone(),
            steps,
            moves,
            emptied: Vec::new(),
            bases: record.bases,
        };
        left.extend(self.apply(revert)?.into_iter().map(|unmoved| unmoved.path));
        left.sort();
        Ok(left)
    }
}

struct Work<'a> {
    checkpoints: &'a Checkpoints,
    scope: &'a Scope,
    /// The temporary file that waits to take each path.
    prepared: HashMap<PathBuf, PathBuf>,
    /// Of the folders whose mode was changed.
    old_modes: BTreeMap<PathBuf, u16>,
    done: Vec<Change>,
}

impl Work<'_> {
    /// `changes` are sorted, so a folder comes before what it holds.
    fn run(&mut self, changes: &[Change]) -> Result<()> {
        changes.iter().try_for_each(|change| self.expect(&change.path, change.before))?;
        let parents: BTreeSet<_> = changes.iter().filter_map(|change| change.path.parent()).collect();
        for parent in parents {
            self.make_writable(parent);
        }
        let mut modes = self.old_modes.clone();
        for change in changes.iter().filter(|change| change.after.content().is_some()) {
            self.prepare(change)?;
        }
        self.sync_prepared();

        for change in changes.iter().rev().filter(|change| clears(change)) {
            self.step(Change { after: Version::Absent, ..change.clone() })?;
            modes.remove(&change.path);
        }
        for change in changes.iter().filter(|change| change.after != Version::Absent) {
            let before = if clears(change) { Version::Absent } else { change.before };
            if let Version::Dir(mode) = change.after {
                modes.insert(change.path.clone(), mode);
            }
            if let Version::Dir(mode) = before {
                self.old_modes.insert(change.path.clone(), mode);
            } else {
                self.step(Change { before, ..change.clone() })?;
            }
        }
        set_modes(&modes)
    }

    fn roll_back(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for Change { path, before, after, origin, .. } in std::mem::take(&mut self.done).into_iter().rev() {
            if let Version::Dir(mode) = before {
                self.old_modes.insert(path.clone(), mode);
            }
            let back = Change::new(&path, after, before, origin);
            let prepared = if before.content().is_some() { self.prepare(&back) } else { Ok(()) };
            self.sync_prepared();
            outcome = outcome.and(prepared.and_then(|()| self.step(back)));
        }
        outcome.and(set_modes(&self.old_modes))
    }

    /// Folders' modes are not compared, since they change as the work goes on.
    fn expect(&self, path: &Path, expected: Version) -> Result<()> {
        match self.checkpoints.look(self.scope, path) {
            Ok((found, _)) if found == expected || found.is_dir() && expected.is_dir() => Ok(()),
            _ => Err(CheckpointError::Stale(path.to_owned())),
        }
    }

    /// If this fails, so does the first write in the folder, with the better message.
    fn make_writable(&mut self, dir: &Path) {
        if let Ok((Version::Dir(mode), _)) = self.checkpoints.look(self.scope, dir)
            && mode & OWNER_ALL != OWNER_ALL
            && set_mode(dir, mode | OWNER_ALL).is_ok()
        {
            self.old_modes.insert(dir.to_owned(), mode);
        }
    }

    /// Writes a change's new content in the nearest folder that exists.
    fn prepare(&mut self, change: &Change) -> Result<()> {
        let bytes =
            change.after.content().map_or(Ok(Vec::new()), |content| self.checkpoints.content(content))?;
        let name = temporary_name(&change.path);
        let mut write = || {
            let mut places =
                change.path.ancestors().filter_map(|path| Some((disk::open_parent(path).ok()?, path)));
            let ((dir, sibling), place) = places.next().ok_or(io::ErrorKind::NotFound)?;
            self.prepared.insert(change.path.clone(), place.with_file_name(&name));
            rustix::fs::unlinkat(&dir, &name, AtFlags::empty()).ok();
            match change.after {
                Version::File(mode, _) => write_file(&dir, &name, sibling, mode, &bytes),
                _ => Ok(rustix::fs::symlinkat(OsStr::from_bytes(&bytes), &dir, &name)?),
            }
        };
        write().map_err(failed_at(&change.path))
    }

    /// Otherwise a power cut could leave an empty file in the place of a whole one.
    fn sync_prepared(&self) {
        durable::sync(self.prepared.values().map(PathBuf::as_path));
    }

    fn step(&mut self, change: Change) -> Result<()> {
        self.expect(&change.path, change.before)?;
        let perform = || {
            let (dir, name) = disk::open_parent(&change.path)?;
            match (self.prepared.get(&change.path), change.after) {
                (_, Version::Absent) => remove(&change.path, change.before.is_dir()),
                (Some(temporary), Version::File(..) | Version::Link(_)) => {
                    let (from_dir, from) = disk::open_parent(temporary)?;
                    Ok(rustix::fs::renameat(from_dir, from, dir, name)?)
                }
                _ => Ok(rustix::fs::mkdirat(dir, name, Mode::RWXU)?),
            }
        };
        perform().map_err(failed_at(&change.path))?;
        if change.after.content().is_some() {
            self.prepared.remove(&change.path);
        }
        self.done.push(change);
        Ok(())
    }
}

/// Whether what is at the path has to go before anything can take its place.
fn clears(change: &Change) -> bool {
    change.before != Version::Absent
        && (change.after == Version::Absent || change.before.is_dir() != change.after.is_dir())
}

/// The same at each attempt, so that one which a kill left behind is found.
fn temporary_name(path: &Path) -> String {
    format!(".threadkeep-undo-{:.16}", blake3::hash(path.as_os_str().as_bytes()).to_hex().as_str())
}

/// Gives the file the owner of `sibling`, which it is to replace, or else of the folder, where it may.
fn write_file(dir: &OwnedFd, name: &str, sibling: &OsStr, mode: u16, bytes: &[u8]) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(dir, name, flags, Mode::RUSR | Mode::WUSR)?);
    file.write_all(bytes)?;
    let like = disk::stat(dir, sibling).or_else(|_| rustix::fs::fstat(dir))?;
    std::os::unix::fs::fchown(&file, Some(like.st_uid), Some(like.st_gid)).ok();
    Ok(rustix::fs::fchmod(&file, Mode::from_raw_mode(mode as _))?)
}

fn remove(path: &Path, is_dir: bool) -> io::Result<()> {
    let (dir, name) = disk::open_parent(path)?;
    Ok(rustix::fs::unlinkat(dir, name, if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() })?)
}

/// Deepest first, since a folder's mode may close the way to those inside it.
fn set_modes(modes: &BTreeMap<PathBuf, u16>) -> Result<()> {
    modes.iter().rev().try_for_each(|(dir, mode)| set_mode(dir, *mode).map_err(failed_at(dir)))
}

fn set_mode(dir: &Path, mode: u16) -> io::Result<()> {
    let (parent, name) = disk::open_parent(dir)?;
    Ok(rustix::fs::fchmod(disk::open_dir(parent, name)?, Mode::from_raw_mode(mode as _))?)
}

fn failed_at(path: &Path) -> impl FnOnce(io::Error) -> CheckpointError {
    move |source| CheckpointError::Restore { path: path.to_owned(), source }
}
