//! Finds what differs between a checkpoint and the workspace as it is now.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::change::{Change, ChangeSet, Content, Reason, Record, Skipped, Version};
use super::tree::Node;
use super::{Checkpoints, Result, Scope};

/// A change from one version to another, or why one cannot be taken back.
type Finding = Result<(Version, Version), Reason>;

/// What a turn is known to have changed so far.
#[derive(Debug, Default)]
pub(super) struct Findings {
    pub paths: BTreeMap<PathBuf, Finding>,
    /// What the thread holds in the store already.
    held: HashSet<Content>,
    saved: ChangeSet,
    disowned: HashSet<PathBuf>,
}

pub(super) struct Comparison<'a> {
    pub checkpoints: &'a Checkpoints,
    pub scope: &'a Scope,
    pub thread: &'a str,
    pub found: &'a mut Findings,
}

impl Comparison<'_> {
    pub fn trees(&mut self, path: &Path, before: Option<&Node>, after: Option<&Node>) -> Result<()> {
        use Reason::{Ignored, OverLimit, Protected};
        let finding = match (Node::version(before), Node::version(after)) {
            (Err(Protected), _) | (_, Err(Protected)) => None,
            // An ignored file that has come into view is not new.
            (Err(Ignored), _) => after.is_none().then_some(Err(Ignored)),
            (Err(reason), _) => {
                (before.map(Node::identity) != after.map(Node::identity)).then_some(Err(reason))
            }
            (Ok(Version::Absent), Err(Ignored)) => None,
            (Ok(Version::Absent), Err(reason)) => Some(Err(reason)),
            // Nor is one that has gone out of view deleted.
            (Ok(_), Err(Ignored | OverLimit)) => return self.out_of_view(path, before),
            (Ok(_), Err(reason)) => Some(Err(reason)),
            (Ok(old), Ok(new)) => {
                self.children(path, before, after)?;
                (old != new).then_some(Ok((old, new)))
            }
        };
        self.found.paths.extend(finding.map(|finding| (path.to_owned(), finding)));
        Ok(())
    }

    fn children(&mut self, path: &Path, before: Option<&Node>, after: Option<&Node>) -> Result<()> {
        if before == after {
            return Ok(());
        }
        let (old_dir, new_dir) = (before.and_then(Node::as_dir), after.and_then(Node::as_dir));
        for (name, old) in Node::children(before) {
            let new = new_dir.and_then(|dir| dir.get(name));
            if new != Some(old) {
                self.trees(&path.join(&**name), Some(old), new)?;
            }
        }
        for (name, new) in Node::children(after) {
            if old_dir.and_then(|dir| dir.get(name)).is_none() {
                self.trees(&path.join(&**name), None, Some(new))?;
            }
        }
        Ok(())
    }

    fn out_of_view(&mut self, path: &Path, before: Option<&Node>) -> Result<()> {
        if let Ok(version) = Node::version(before) {
            self.one(path, Ok(version))?;
        }
        Node::children(before)
            .iter()
            .try_for_each(|(name, old)| self.out_of_view(&path.join(&**name), Some(old)))
    }

    /// Looks at one path on the disk.
    pub fn one(&mut self, path: &Path, before: Result<Version, Reason>) -> Result<()> {
        let finding = match (before, self.checkpoints.look(self.scope, path)) {
            (Ok(before), Ok((after, _))) if before == after => {
                self.found.paths.remove(path);
                return Ok(());
            }
            (Ok(before), Ok((after, bytes))) => self.hold(after, &bytes).map(|()| Ok((before, after)))?,
            (Err(reason), _) | (_, Err(reason)) => Err(reason),
        };
        self.found.paths.insert(path.to_owned(), finding);
        Ok(())
    }

    pub fn hold(&mut self, version: Version, bytes: &[u8]) -> Result<()> {
        if let Some(content) = version.content().filter(|content| !self.found.held.contains(content)) {
            self.checkpoints.store.put_for_undo(self.thread, bytes)?;
            self.found.held.insert(content);
        }
        Ok(())
    }

    /// Leaves what changed after `moment` to the user. A deletion has only its folder's time.
    pub fn disown_after(&mut self, moment: SystemTime) {
        let moment = moment.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let moment = (moment.as_secs() as i64, i64::from(moment.subsec_nanos()));
        for path in self.found.paths.keys() {
            let nearest = path.ancestors().find_map(|path| path.symlink_metadata().ok());
            if nearest.is_some_and(|metadata| (metadata.ctime(), metadata.ctime_nsec()) > moment) {
                self.found.disowned.insert(path.clone());
            }
        }
    }

    /// Has the thread hold the findings and both sides of each change.
    pub fn save(self) -> Result<ChangeSet> {
        let mut record = Record { cwd: self.scope.policy.cwd().to_owned(), ..Record::default() };
        for (path, finding) in &self.found.paths {
            match *finding {
                Ok(_) if self.found.disowned.contains(path) => {
                    record.skipped.push(Skipped { path: path.clone(), reason: Reason::ChangedLater });
                }
                Ok((before, after)) => record.changes.push(Change { path: path.clone(), before, after }),
                Err(reason) => record.skipped.push(Skipped { path: path.clone(), reason }),
            }
        }
        let contents = record.changes.iter().flat_map(Change::contents);
        let new: HashSet<_> = contents.filter(|content| !self.found.held.contains(content)).collect();
        self.checkpoints
            .store
            .hold_for_undo(self.thread, &Vec::from_iter(new.iter().map(|content| content.0)))?;
        self.found.held.extend(new);
        self.found.saved = self.checkpoints.save(&record, self.thread, &self.found.saved)?;
        Ok(self.found.saved.clone())
    }
}
