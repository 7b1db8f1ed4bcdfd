//! Finds what a worktree holds that its base does not, as edits for the origin.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use threadkeep_sandbox::remove_tree;

use super::base::{BaseMove, Snapshot, Surveyed, changed_at, survey};
use super::commits::has_left_a_commit;
use super::git::{Git, fields, index_entries, path_of, run};
use super::{Checkout, Result, WorktreeError};
use crate::Scope;
use crate::checkpoint::{Conflict, ConflictKind, Content, Incoming, Reason, RevertPlan, Skipped, Version};
use crate::tree::is_generated;

/// Both sides of every changed file are held in memory.
const MAX_MERGE_BYTES: usize = 1 << 30;

/// What git says of a worktree against the index of its base. Paths start at its top.
#[derive(Default)]
pub(super) struct Work {
    /// They may differ from that index.
    pub paths: BTreeSet<PathBuf>,
    tracked: HashSet<PathBuf>,
    /// Submodules that have been touched, and nested repositories.
    repositories: Vec<PathBuf>,
}

impl Checkout {
    /// Plans to bring the changes since the last merge into the origin. Neither folder is changed.
    pub fn plan_merge(&self, scope: &Scope) -> Result<RevertPlan> {
        if let Some(gone) = [&self.path, &self.origin].into_iter().find(|folder| !folder.is_dir()) {
            return Err(WorktreeError::Gone(gone.clone()));
        }
        let _alone = self.base.lock()?;
        let scratch = self.base.0.join("scratch");
        let incoming = self.gather(&scratch, scope);
        remove_tree(&scratch);
        Ok(self.checkpoints.plan_merge(incoming?, scope)?)
    }

    pub(super) fn list_work(&self, git: &Git) -> Result<Work> {
        let list = |arguments: &[&str]| {
            let mut command = git.at(&self.path);
            run(
                command.env("GIT_INDEX_FILE", self.base.index()).args(["ls-files", "-z"]).args(arguments),
                &[],
            )
        };
        let mut work = Work::default();
        let differing = list(&["--modified", "--others", "--exclude-standard"])?;
        // An ignored file that the thread has made git track is part of its work.
        let forced = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"];
        let forced = run(git.at(&self.path).args(forced), &[])?;
        for field in fields(&differing).chain(fields(&forced)) {
            match field.strip_suffix(b"/") {
                Some(repository) => work.repositories.push(path_of(repository)),
                None => drop(work.paths.insert(path_of(field))),
            }
        }
        for (path, is_submodule) in index_entries(&list(&["--stage"])?) {
            if !is_submodule {
                work.tracked.insert(path);
                continue;
            }
            // An untouched submodule is an empty folder. Git lists one that is gone, or has a file in its place.
            let is_listed = work.paths.remove(&path);
            if is_listed || fs::read_dir(self.path.join(&path)).is_ok_and(|mut names| names.next().is_some())
            {
                work.repositories.push(path);
            }
        }
        Ok(work)
    }

    /// What git ignores and may be the thread's work: a repository, or a file that was written since the start and
    /// is not the same in the origin. A folder that is ignored as a whole is named in place of its files.
    fn list_ignored_work(&self, git: &Git, merged: &BTreeSet<PathBuf>) -> Result<Vec<Skipped>> {
        let arguments = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        let ignored = run(git.at(&self.path).args(arguments), &[])?;
        let started_at = self.base.started_at()?;
        let content = |path: &Path| survey(path, 0).map(|(version, _)| version.content()).ok();
        let is_work = |path: &Path| {
            let here = self.path.join(path);
            let is_new = !merged.contains(path) && changed_at(&here).is_ok_and(|time| time > started_at);
            is_new && content(&here) != content(&self.origin.join(path))
        };
        let mut work = Vec::new();
        for field in fields(&ignored) {
            let folder = field.strip_suffix(b"/");
            let path = path_of(folder.unwrap_or(field));
            let here = self.path.join(&path);
            if folder.is_some() && here.join(".git").exists() {
                work.push(Skipped::new(&here, Reason::NotMerged));
            } else if self.holds_work(path, &is_work) {
                work.push(Skipped::new(&here, Reason::Ignored));
            }
        }
        Ok(work)
    }

    /// Whether an ignored path is work, or holds some outside the folders that a tool can make again.
    fn holds_work(&self, path: PathBuf, is_work: &dyn Fn(&Path) -> bool) -> bool {
        let mut pending = vec![path];
        while let Some(path) = pending.pop() {
            let here = self.path.join(&path);
            if !here.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                if is_work(&path) {
                    return true;
                }
            } else if !path.file_name().is_some_and(is_generated) {
                for entry in fs::read_dir(here).into_iter().flatten().flatten() {
                    pending.push(path.join(entry.file_name()));
                }
            }
        }
        false
    }

    /// `scratch` gets the base's versions of files that git has, as a checkout would write them.
    fn gather(&self, scratch: &Path, scope: &Scope) -> Result<Incoming> {
        let git = self.git.without_filters(&self.path)?;
        let (base, from) = self.base.load()?;
        let Work { mut paths, tracked, repositories } = self.list_work(&git)?;
        let in_git = paths.iter().filter(|path| tracked.contains(*path) && !base.contains_key(*path));
        let in_git: Vec<u8> = in_git.flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect();
        if !in_git.is_empty() {
            let mut command = git.at(&self.path);
            command.env("GIT_INDEX_FILE", self.base.index());
            command.args(["checkout-index", "--force", "-z", "--stdin", "--prefix"]).arg(scratch.join(""));
            run(&mut command, &in_git)?;
        }
        paths.extend(base.keys().cloned());

        let mut incoming = Incoming { top: self.origin.clone(), ..Incoming::default() };
        let skip = |path: &PathBuf| Skipped::new(&self.path.join(path), Reason::NotMerged);
        incoming.skipped.extend(repositories.iter().map(skip));
        incoming.skipped.extend(self.list_ignored_work(&git, &paths)?);
        if has_left_a_commit(&git, &self.path)? {
            incoming.skipped.push(Skipped::new(&self.path, Reason::LeftCommit));
        }
        let (mut next, max_bytes, mut total_bytes) = (Snapshot::new(), self.checkpoints.limits.file_bytes, 0);
        for path in paths {
            let new = survey(&self.path.join(&path), max_bytes)?;
            let old = match base.get(&path) {
                Some(version) if *version == new.0 => (*version, None),
                Some(version) => (*version, version.content().and_then(|content| self.base.content(content))),
                None if tracked.contains(&path) => survey(&scratch.join(&path), max_bytes)?,
                None => (Version::Absent, None),
            };
            if old.0 != new.0 && !scope.allows(&self.origin.join(&path)) {
                // The base stays as it was here, so the next merge finds this work again.
                incoming.skipped.push(Skipped::new(&self.path.join(&path), Reason::Protected));
                if base.contains_key(&path) {
                    next.insert(path, old.0);
                }
                continue;
            }
            if old.0 != new.0 || base.contains_key(&path) {
                self.base.keep(&new)?;
                next.insert(path.clone(), new.0);
            }
            if old.0 == new.0 {
                continue;
            }
            total_bytes += old.1.iter().chain(&new.1).map(Vec::len).sum::<usize>();
            if total_bytes > MAX_MERGE_BYTES {
                return Err(WorktreeError::TooMuch(MAX_MERGE_BYTES));
            }
            if new.0 == Version::Absent {
                self.add_removed_folders(&path, &mut incoming)?;
            }
            self.add_edit(&path, old, new, &mut incoming);
        }
        incoming.base = Some(BaseMove { folder: self.base.0.clone(), from, to: self.base.save(next)? });
        Ok(incoming)
    }

    /// Git lists no folders, so those that went with a deleted file are found from it.
    fn add_removed_folders(&self, deleted: &Path, incoming: &mut Incoming) -> Result<()> {
        for folder in deleted.ancestors().skip(1) {
            let here = self.path.join(folder);
            if here.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                break;
            }
            let (now, _) = survey(&here, self.checkpoints.limits.file_bytes)?;
            let edit = incoming.edits.entry(self.origin.join(folder)).or_insert((now, Version::Absent));
            edit.0 = Version::Dir(0);
        }
        Ok(())
    }

    fn add_edit(&self, path: &Path, mut old: Surveyed, mut new: Surveyed, incoming: &mut Incoming) {
        let target = self.origin.join(path);
        // The plan says why a file cannot be read.
        let ours = survey(&target, self.checkpoints.limits.file_bytes).unwrap_or((old.0, None));
        let is_there_already = match (old.0, ours.0, new.0) {
            (Version::Absent, Version::File(_, ours), Version::File(_, new)) => ours == new,
            (_, ours, new) => ours == new,
        };
        if is_there_already {
            return;
        }
        if [&old, &new].iter().any(|(version, bytes)| version.content().is_some() && bytes.is_none()) {
            incoming.conflicts.push(Conflict { path: target, kind: ConflictKind::TooLargeToMerge });
            return;
        }
        if let (Version::File(mode, _), Version::File(old_mode, _)) = (ours.0, &mut old.0) {
            // Git keeps little of a mode, so the origin's may differ from the checkout's with no edit at all.
            if !matches!(new.0, Version::File(..)) {
                *old_mode = mode;
            }
            // So may its line ends.
            let wanted = ours.1.as_deref().and_then(has_crlf);
            if let (Some(wanted), Some(had)) = (wanted, old.1.as_deref().and_then(has_crlf))
                && wanted != had
            {
                convert_line_ends(&mut old, wanted);
                convert_line_ends(&mut new, wanted);
            }
        }
        incoming.edits.insert(target, (old.0, new.0));
        for (version, bytes) in [old, new] {
            incoming.contents.extend(version.content().zip(bytes));
        }
    }
}

/// Whether all of a text's lines end in CRLF or none does. `None` for anything else.
fn has_crlf(text: &[u8]) -> Option<bool> {
    let lines = memchr::memchr_iter(b'\n', text).count();
    let with_return = memchr::memmem::find_iter(text, b"\r\n").count();
    let is_uniform = lines > 0 && !text.contains(&0) && (with_return == 0 || with_return == lines);
    is_uniform.then_some(with_return > 0)
}

fn convert_line_ends(side: &mut Surveyed, to_crlf: bool) {
    let (Version::File(_, content), Some(text)) = side else { return };
    if text.contains(&0) {
        return;
    }
    let mut converted = Vec::with_capacity(text.len());
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        match line.strip_suffix(b"\n") {
            Some(line) => {
                converted.extend_from_slice(line.strip_suffix(b"\r").unwrap_or(line));
                converted.extend_from_slice(if to_crlf { b"\r\n" } else { b"\n" });
            }
            None => converted.extend_from_slice(line),
        }
    }
    *content = Content::of(&converted);
    *text = converted;
}
