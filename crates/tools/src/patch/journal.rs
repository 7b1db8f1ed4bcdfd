//! What a patch is about to do, written down first, so that a killed one can be taken back or finished.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags};
use serde::{Deserialize, Serialize};

use super::APPLYING;
use super::entry::{Entry, overwrite};
use crate::lock;
use threadkeep_protocol::any_path;

/// A line of the journal. The last may not have happened.
#[derive(Serialize, Deserialize)]
pub(super) enum Record {
    Act(Act),
    /// Every name has its new content, so the patch counts as applied.
    Commit(Remainder),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Act {
    Stage(#[serde(with = "any_path")] PathBuf),
    Folder(#[serde(with = "any_path")] PathBuf),
    Rename(Move),
    Exchange(Move),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Move {
    #[serde(with = "any_path")]
    pub from: PathBuf,
    #[serde(with = "any_path")]
    pub to: PathBuf,
    /// What was at `from` before.
    pub file: Identity,
}

/// The inode of an edited file, which gets the new bytes and then its name back from the copy.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Original {
    pub back: Move,
    pub copy: Identity,
}

impl Original {
    pub fn fill(&self, bytes: &[u8]) -> io::Result<()> {
        overwrite(&Entry::at(&self.back.from)?.open(OFlags::WRONLY)?, bytes)
    }

    /// False if the copy has been edited, or the original has through a hard link.
    fn refill(&self) -> io::Result<bool> {
        let Move { from, to, file } = &self.back;
        if !self.copy.is_at(to) {
            return Ok(false);
        }
        let new = Entry::at(to)?.read()?;
        if file.is_at(from) {
            self.fill(&new.bytes).map(|()| true)
        } else {
            Ok(Entry::at(from)?.read()? == new)
        }
    }
}

/// A file's inode, size and time of writing, which a rename keeps and an edit does not.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity(i128, i128, i128, i128);

impl Identity {
    pub fn of(path: &Path) -> io::Result<Self> {
        let stat = Entry::at(path)?.stat()?;
        Ok(Self(stat.st_ino.into(), stat.st_size.into(), stat.st_mtime.into(), stat.st_mtime_nsec.into()))
    }

    fn is_at(self, path: &Path) -> bool {
        Self::of(path).is_ok_and(|found| found == self)
    }
}

/// What is left to do after the commit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Remainder {
    pub originals: Vec<Original>,
    pub deleted: Vec<Aside>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Aside(#[serde(with = "any_path")] pub PathBuf);

impl Record {
    pub fn append_to(&self, journal: &mut dyn Write) -> io::Result<()> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        journal.write_all(&line)
    }
}

impl Act {
    pub fn undo(&self) -> io::Result<()> {
        match self {
            Self::Stage(path) => Entry::at(path)?.remove(AtFlags::empty()),
            Self::Folder(path) => Entry::at(path)?.remove(AtFlags::REMOVEDIR),
            Self::Rename(Move { from, to, .. }) => Entry::at(to)?.rename(&Entry::at(from)?),
            Self::Exchange(Move { from, to, .. }) => Entry::at(to)?.exchange(&Entry::at(from)?).map(drop),
        }
    }
}

impl Remainder {
    /// The originals have their new bytes by now. If a step fails, a copy still has them too.
    pub fn finish(&self) {
        let remove = |path: &Path| match Entry::at(path).and_then(|entry| entry.remove(AtFlags::empty())) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!(%error, "a patch left a temporary file behind");
            }
            _ => {}
        };
        for Original { back: Move { from, to, .. }, .. } in &self.originals {
            // A file that was moved to another file system cannot keep its inode.
            if Entry::at(from).and_then(|original| original.replace(&Entry::at(to)?)).is_err() {
                remove(from);
            }
        }
        self.deleted.iter().for_each(|Aside(path)| remove(path));
    }

    fn resume(mut self) {
        let spent = self.originals.extract_if(.., |it| !it.refill().unwrap_or(false));
        self.deleted.extend(spent.map(|it| Aside(it.back.from)));
        self.finish();
    }
}

/// A patch that a kill cut short, and that has been taken back.
#[derive(Debug)]
pub struct TakenBack {
    /// What somebody has changed since, or could not be put back.
    pub left: Vec<PathBuf>,
}

impl fmt::Display for TakenBack {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("The daemon died in the middle of a patch, which has been taken back.")?;
        if !self.left.is_empty() {
            write!(f, " These have changed since and stay as they are, so check them: {:?}", self.left)?;
        }
        Ok(())
    }
}

/// Leaves all or none of the patch that wrote `journal`, if there is one. It blocks, and may be repeated.
pub fn recover(journal: &Path) -> Option<TakenBack> {
    let lines = BufReader::new(File::open(journal).ok()?).lines();
    let _alone = lock(&APPLYING);
    let mut acts = Vec::new();
    for record in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
        match record {
            Record::Act(act) => acts.push(act),
            Record::Commit(remainder) => {
                remainder.resume();
                acts.clear();
            }
        }
    }
    let left = acts.iter().rev().filter_map(take_back).map(Path::to_owned).collect();
    let _ = fs::remove_file(journal);
    (!acts.is_empty()).then_some(TakenBack { left })
}

/// Undoes an act if it happened and its file is untouched. Returns the path that has to stay.
fn take_back(act: &Act) -> Option<&Path> {
    match act {
        Act::Rename(Move { from, to, file }) | Act::Exchange(Move { from, to, file }) => {
            let is_undone = file.is_at(from) || file.is_at(to) && act.undo().is_ok();
            (!is_undone).then_some(to)
        }
        // It may never have been made, and a folder that has been filled stays.
        Act::Stage(_) | Act::Folder(_) => {
            let _ = act.undo();
            None
        }
    }
}
