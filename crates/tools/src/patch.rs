//! `apply_patch`: edits in the `*** Begin Patch` format that OpenAI's models are trained to write.
//!
//! [`plan`] works the whole patch out in memory and changes nothing. [`Plan::apply`] then makes all
//! of its changes or none, and [`recover`] sees to that after a kill. All three block.

mod draft;
mod edit;
mod entry;
mod journal;
mod locate;
mod parse;
#[cfg(test)]
mod properties;
mod script;
#[cfg(test)]
mod tests;
mod text;
mod transaction;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use similar::TextDiff;
use threadkeep_protocol::{FileUpdateChange, PatchChangeKind};
use threadkeep_sandbox::{Denied, Policy};

use draft::{Draft, Step, Tracked};
use entry::Entry;
pub use journal::{TakenBack, recover};
pub use script::from_script;
use text::readable;
use transaction::Transaction;

use crate::lock;

/// How much of the files' old text the diffs of one patch may show between them.
const MAX_SHOWN_BYTES: usize = 2 << 20;
/// After this a diff is still right, but no longer the shortest.
const DIFF_TIME: Duration = Duration::from_millis(500);

/// Of two threads that patch one file at once, the second must see that it has changed.
static APPLYING: Mutex<()> = Mutex::new(());

/// Why a patch was not applied, worded for the model. Only `NotRestored` leaves any change behind.
#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error("Line {line} of the patch: {problem}.")]
    Syntax { line: usize, problem: &'static str },
    #[error("The patch {0}. Split it up, or make the change with a command.")]
    TooLarge(String),
    #[error("The patch changes nothing.")]
    NoChange,
    #[error("{path}: {problem}.")]
    File { path: String, problem: String },
    #[error("{path}: hunk {hunk} {problem}")]
    Hunk { path: String, hunk: usize, problem: String },
    #[error("The patch was refused: {0}.")]
    Denied(#[from] Denied),
    #[error("The patch could not be written: {0}.")]
    Write(io::Error),
    #[error("{cause} Undoing the patch failed too ({undo}), so check each file that it names.")]
    NotRestored { cause: Box<PatchError>, undo: io::Error },
}

impl PatchError {
    fn file(path: impl Display, problem: impl Display) -> Self {
        Self::File { path: path.to_string(), problem: problem.to_string() }
    }
}

/// A patch that fits the files as they were when it was planned.
#[derive(Debug)]
pub struct Plan {
    cwd: PathBuf,
    files: Vec<Tracked>,
    steps: Vec<Step>,
    notes: Vec<String>,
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
    sections.iter().try_for_each(|section| draft.take(section))?;
    let Draft { cwd, files, steps, notes, .. } = draft;
    let mut plan = Plan { cwd, files, steps, notes, denied: None, patch_bytes: text.len() };
    if plan.outcomes().next().is_none() {
        return Err(PatchError::NoChange);
    }
    plan.denied = plan.paths().iter().find_map(|path| policy.check_write(path).err());
    Ok(plan)
}

impl Plan {
    /// One change for each file, on real paths, in the order of the patch.
    pub fn changes(&self) -> Vec<FileUpdateChange> {
        let share = MAX_SHOWN_BYTES / self.files.len().max(1);
        let change = |(file, path, kind): (&Tracked, &Path, PatchChangeKind)| {
            let old = file.original.as_ref().filter(|(_, old)| !old.is_link);
            let old = old.map(|(_, old)| readable(&old.bytes)).unwrap_or_default();
            let new = file.edited.as_deref().map_or(old.clone(), readable);
            let diff = match &kind {
                PatchChangeKind::Add => new.into_owned(),
                PatchChangeKind::Delete => clip(&old, share),
                PatchChangeKind::Update { move_path } => {
                    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&*old, &*new);
                    let hunks = clip(&diff.unified_diff().to_string(), share + self.patch_bytes);
                    // Codex's clients look for this trailer.
                    match move_path {
                        Some(to) => format!("{hunks}\n\nMoved to: {}", to.display()),
                        None => hunks,
                    }
                }
            };
            FileUpdateChange { path: as_text(path), kind, diff }
        };
        self.outcomes().map(change).collect()
    }

    /// The real path of every file that would be written, moved or deleted.
    pub fn paths(&self) -> Vec<PathBuf> {
        let rewritten = self.files.iter().filter_map(Tracked::rewrite).map(|(path, ..)| path);
        let paths: BTreeSet<&Path> = rewritten.chain(self.steps.iter().flat_map(Step::files)).collect();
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
        let _alone = lock(&APPLYING);
        for (path, old) in self.files.iter().filter_map(|file| file.original.as_ref()) {
            if Entry::at(path).and_then(|entry| entry.read()).map_err(self.at(path))? != *old {
                return Err(PatchError::file(self.name(path), "changed just now; read it again"));
            }
        }
        if let Some(path) = journal {
            let create = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(path));
            let outcome = self.transact(&mut create.map_err(self.at(path))?);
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
            if let Some(((path, old, new), ends_at)) = file.rewrite().zip(file.path.as_ref()) {
                transaction.rewrite(path, ends_at, old, new).map_err(self.at(path))?;
            }
        }
        self.steps.iter().try_for_each(|step| match step {
            Step::Folder(path) => transaction.create_folder(path).map_err(self.at(path)),
            Step::Create(path, file) => {
                let bytes = self.files[*file].bytes();
                transaction.create(path, bytes, None).map_err(self.at(path))
            }
            Step::Delete(path, _) => transaction.delete(path).map_err(self.at(path)),
            Step::Move(from, to) => transaction.relocate(from, to).map_err(self.at(to)),
        })
    }

    /// What becomes of each file once all sections are taken together.
    fn outcomes(&self) -> impl Iterator<Item = (&Tracked, &Path, PatchChangeKind)> {
        self.files.iter().filter_map(|file| {
            let (path, kind) = match (&file.original, &file.path) {
                (None, path) => (path.as_ref()?, PatchChangeKind::Add),
                (Some((from, _)), None) => (from, PatchChangeKind::Delete),
                (Some((from, _)), Some(to)) if from == to && file.rewrite().is_none() => return None,
                (Some((from, _)), Some(to)) => {
                    (from, PatchChangeKind::Update { move_path: (from != to).then(|| as_text(to)) })
                }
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
        let notes = self.notes.iter().take(10).cloned();
        ["Success.".to_owned()].into_iter().chain(lines).chain(notes).collect::<Vec<_>>().join("\n")
    }

    fn name<'a>(&self, path: &'a Path) -> std::path::Display<'a> {
        path.strip_prefix(&self.cwd).unwrap_or(path).display()
    }

    fn at(&self, path: &Path) -> impl Fn(io::Error) -> PatchError {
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
