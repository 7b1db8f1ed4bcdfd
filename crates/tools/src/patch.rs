//! Changes to files: `apply_patch`, with the `*** Begin Patch` format or a unified diff, and `edit`.
//!
//! [`plan`] and [`plan_replacement`] work a change out in memory. [`Plan::apply`] then makes all of it
//! or none, and [`recover`] sees to that after a kill or a power cut. All of them block.

mod arrange;
mod draft;
mod entry;
mod hunk;
mod indent;
mod journal;
mod locate;
mod nearest;
mod parse;
mod replace;
mod rewrite;
mod script;
#[cfg(test)]
mod tests;
mod text;
mod transaction;
mod unified;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use threadkeep_protocol::{FileUpdateChange, PatchChangeKind};
use threadkeep_sandbox::{Denied, Policy, durable};

use draft::{Draft, TouchedFile, TreeChange};
use entry::FolderEntry;
use journal::JournalFile;
pub use journal::{TakenBack, recover};
pub use replace::Replacement;
pub(crate) use script::PROGRAM_NAMES;
pub use script::{ScriptKind, classify_script, may_call_apply_patch, may_hold_patch};
use text::readable;
use transaction::Transaction;

use crate::secrets::Secrets;

const MAX_PATCH_BYTES: usize = 4 << 20;
const MAX_FILE_BYTES: usize = 32 << 20;
const MAX_WARNINGS: usize = 10;
/// How much of the files' old text the diffs of one patch may show between them.
const MAX_SHOWN_BYTES: usize = 2 << 20;
/// After this a diff is still right, but no longer the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(500);

/// Of two threads that patch one file at once, the second must see that it has changed.
static APPLYING: Mutex<()> = Mutex::new(());

/// Why a patch or an edit was not applied, worded for the model. Only `NotRestored` leaves any change behind.
#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error("Line {line} of the patch: {problem}.")]
    Syntax { line: usize, problem: &'static str },
    #[error("The change {0}. Split it up, or make it with a command.")]
    TooLarge(String),
    #[error("This changes nothing: the new text is the same as the old.")]
    NoChange,
    #[error("{path}: {problem}.")]
    File { path: String, problem: String },
    #[error("{path}: {problem}")]
    Misfit { path: String, problem: String },
    #[error("The change was refused: {0}.")]
    Denied(#[from] Denied),
    #[error("The change could not be written: {0}.")]
    Write(io::Error),
    #[error("{cause} Undoing the change failed too ({undo}), so check each file that it names.")]
    NotRestored { cause: Box<PatchError>, undo: io::Error },
}

impl PatchError {
    fn syntax(line: usize, problem: &'static str) -> Self {
        Self::Syntax { line, problem }
    }

    fn file(path: impl Display, problem: impl Display) -> Self {
        Self::File { path: path.to_string(), problem: problem.to_string() }
    }
}

/// A patch or an edit that fits the files as they were when it was planned.
#[derive(Debug)]
pub struct Plan {
    cwd: PathBuf,
    files: Vec<TouchedFile>,
    tree_changes: Vec<TreeChange>,
    warnings: Vec<String>,
    denied: Option<Denied>,
    patch_bytes: usize,
}

/// Works out what a patch would do, with its relative paths starting at `cwd`.
///
/// A patch that touches a file which the policy hides is an error. One that only writes where the
/// policy forbids is a plan that needs approval: see [`Plan::denied`].
pub fn plan(text: &str, cwd: &Path, policy: &Policy) -> Result<Plan, PatchError> {
    let sections = parse::parse(text)?;
    let mut draft = Draft::new(cwd, policy)?;
    for section in &sections {
        draft.take_section(section)?;
    }
    Plan::new(draft, policy, text.len())
}

/// Works out what a call of `edit` would do, by the same rules as [`plan`].
pub fn plan_replacement(replacement: &Replacement, cwd: &Path, policy: &Policy) -> Result<Plan, PatchError> {
    let size = replacement.old.len() + replacement.new.len();
    if size > MAX_PATCH_BYTES {
        return Err(PatchError::TooLarge(format!("is over {} MiB", MAX_PATCH_BYTES >> 20)));
    }
    let mut draft = Draft::new(cwd, policy)?;
    draft.take_replacement(replacement)?;
    Plan::new(draft, policy, size)
}

impl Plan {
    fn new(draft: Draft, policy: &Policy, patch_bytes: usize) -> Result<Self, PatchError> {
        let Draft { cwd, files, tree_changes, warnings, .. } = draft;
        let mut plan = Self { cwd, files, tree_changes, warnings, denied: None, patch_bytes };
        if plan.outcomes().next().is_none() {
            return Err(PatchError::NoChange);
        }
        plan.denied = plan.paths().iter().find_map(|path| policy.check_write(path).err());
        Ok(plan)
    }

    /// One change for each file, on real paths, in the order of the patch, with secrets masked.
    pub fn changes(&self, secrets: &Secrets) -> Vec<FileUpdateChange> {
        let share = MAX_SHOWN_BYTES / self.files.len().max(1);
        let change = |(file, path, kind): (&TouchedFile, &Path, PatchChangeKind)| {
            let old = file.original.as_ref().filter(|(_, old)| !old.is_link);
            let old = old.map(|(_, old)| readable(&old.bytes)).unwrap_or_default();
            let new = file.edited.as_deref().map_or(old.clone(), readable);
            let mut diff = match &kind {
                PatchChangeKind::Add => new.into_owned(),
                PatchChangeKind::Delete => clip(&old, share),
                PatchChangeKind::Update { move_path } => {
                    let hunks = threadkeep_diff::hunks(&old, &new, Instant::now() + DIFF_TIMEOUT);
                    let hunks = clip(&hunks, share + self.patch_bytes);
                    // Codex's clients look for this trailer.
                    match move_path {
                        Some(to) => format!("{hunks}\n\nMoved to: {}", to.display()),
                        None => hunks,
                    }
                }
            };
            secrets.mask_in_place(&mut diff);
            FileUpdateChange { path: as_text(path), kind, diff }
        };
        self.outcomes().map(change).collect()
    }

    /// The real path of every file that would be written, moved or deleted.
    pub fn paths(&self) -> Vec<PathBuf> {
        let rewritten = self.files.iter().filter_map(TouchedFile::rewrite).map(|(path, ..)| path);
        let paths: BTreeSet<&Path> =
            rewritten.chain(self.tree_changes.iter().flat_map(TreeChange::files)).collect();
        paths.into_iter().map(Path::to_owned).collect()
    }

    /// Why the patch needs approval, if it writes where the policy forbids.
    pub fn denied(&self) -> Option<&Denied> {
        self.denied.as_ref()
    }

    /// Makes every change or none, and returns a summary for the model.
    ///
    /// `approved` are the real paths that a user allowed beyond the policy. `journal` names a file for
    /// [`recover`], which exists while the patch is under way.
    pub fn apply(
        &self,
        policy: &Policy,
        approved: &[PathBuf],
        journal: Option<&Path>,
    ) -> Result<String, PatchError> {
        for path in self.paths().iter().filter(|path| !approved.contains(path)) {
            policy.check_write(path)?;
        }
        let _alone = APPLYING.lock();
        for (path, old) in self.files.iter().filter_map(|file| file.original.as_ref()) {
            if FolderEntry::at(path).and_then(|entry| entry.read()).map_err(self.error_at(path))? != *old {
                return Err(PatchError::file(self.name(path), "changed just now; read it again"));
            }
        }
        if let Some(path) = journal {
            let outcome =
                self.transact(&mut JournalFile(durable::create(path).map_err(self.error_at(path))?));
            let _ = fs::remove_file(path);
            outcome?;
        } else {
            self.transact(&mut io::sink())?;
        }
        Ok(self.summary())
    }

    fn transact(&self, journal: &mut dyn Write) -> Result<(), PatchError> {
        let mut transaction = Transaction::new(journal);
        let outcome =
            self.perform(&mut transaction).and_then(|()| transaction.commit().map_err(PatchError::Write));
        outcome.map_err(|cause| match transaction.roll_back() {
            Ok(()) => cause,
            Err(undo) => PatchError::NotRestored { cause: Box::new(cause), undo },
        })
    }

    fn perform<'a>(&'a self, transaction: &mut Transaction<'a>) -> Result<(), PatchError> {
        for file in &self.files {
            if let Some((path, old, new)) = file.rewrite()
                && let Some(ends_at) = &file.path
            {
                transaction.rewrite(path, ends_at, old, new).map_err(self.error_at(path))?;
            }
        }
        self.tree_changes.iter().try_for_each(|change| match change {
            TreeChange::Folder(path) => transaction.create_folder(path).map_err(self.error_at(path)),
            TreeChange::Create(path, file) => {
                let bytes = self.files[*file].bytes();
                transaction.create(path, bytes, None).map_err(self.error_at(path))
            }
            TreeChange::Delete(path, _) => transaction.delete(path).map_err(self.error_at(path)),
            TreeChange::Move(from, to) => transaction.relocate(from, to).map_err(self.error_at(to)),
        })
    }

    /// What becomes of each file once all sections are taken together.
    fn outcomes(&self) -> impl Iterator<Item = (&TouchedFile, &Path, PatchChangeKind)> {
        self.files.iter().filter_map(|file| {
            let (path, kind) = match (&file.original, &file.path) {
                (None, path) => (path.as_ref()?, PatchChangeKind::Add),
                (Some((from, _)), None) => (from, PatchChangeKind::Delete),
                (Some((from, _)), Some(to)) if from == to && file.rewrite().is_none() => return None,
                (Some((from, _)), Some(to)) => (
                    from,
                    PatchChangeKind::Update { move_path: if from == to { None } else { Some(as_text(to)) } },
                ),
            };
            Some((file, path.as_path(), kind))
        })
    }

    fn summary(&self) -> String {
        let lines = self.outcomes().map(|(_, path, kind)| {
            let name = self.name(path);
            match kind {
                PatchChangeKind::Add => format!("A {name}"),
                PatchChangeKind::Delete => format!("D {name}"),
                PatchChangeKind::Update { move_path: None } => format!("M {name}"),
                PatchChangeKind::Update { move_path: Some(to) } => format!("R {name} -> {}", self.name(&to)),
            }
        });
        let verdict = if self.warnings.is_empty() { "Success." } else { "Applied, with a warning." };
        let mut summary = vec![verdict.to_owned()];
        summary.extend(lines);
        summary.extend(self.warnings.iter().take(MAX_WARNINGS).cloned());
        summary.join("\n")
    }

    fn name<'a>(&self, path: &'a Path) -> std::path::Display<'a> {
        path.strip_prefix(&self.cwd).unwrap_or(path).display()
    }

    fn error_at(&self, path: &Path) -> impl Fn(io::Error) -> PatchError {
        move |error| PatchError::file(self.name(path), error)
    }
}

/// JSON cannot carry a path that is not Unicode.
fn as_text(path: &Path) -> PathBuf {
    path.to_string_lossy().into_owned().into()
}

fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let kept = text[..text.floor_char_boundary(limit)].rfind('\n').map_or(0, |end| end + 1);
    format!("{}[{} more bytes not shown]\n", &text[..kept], text.len() - kept)
}

/// Bounds the work of one patch, counted in bytes read or compared.
#[derive(Default)]
struct Budget(Cell<usize>);

impl Budget {
    const LIMIT: usize = 256 << 20;
    /// What handling a line costs, however short it is.
    const OVERHEAD: usize = 32;

    fn spend(&self, bytes: usize) {
        self.0.set(self.0.get() + bytes + Self::OVERHEAD);
    }

    fn is_spent(&self) -> bool {
        self.0.get() > Self::LIMIT
    }

    fn check(&self) -> Result<(), PatchError> {
        if self.is_spent() {
            return Err(PatchError::TooLarge("needs too much text read and compared".to_owned()));
        }
        Ok(())
    }
}
