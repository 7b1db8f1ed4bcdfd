//! Plays a patch's sections against the disk in memory, so each sees what the earlier ones did.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;
use threadkeep_sandbox::Policy;

use super::edit::edit;
use super::entry::{Content, Entry};
use super::parse::{Action, Hunk, Section};
use super::{Budget, PatchError};

/// Linux's own limits on a path.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;
/// Each step down a path walks it again from the root.
const MAX_DEPTH: usize = 64;

/// A file that the patch touches.
#[derive(Debug)]
pub(super) struct Tracked {
    /// Where it is on disk and what it holds, unless the patch adds it.
    pub original: Option<(PathBuf, Content)>,
    /// Where it ends up, unless the patch deletes it.
    pub path: Option<PathBuf>,
    pub edited: Option<Vec<u8>>,
}

impl Tracked {
    pub fn bytes(&self) -> &[u8] {
        self.edited.as_ref().or(self.original.as_ref().map(|(_, old)| &old.bytes)).map_or(&[], Vec::as_slice)
    }

    /// The path, old bytes and new bytes of a file on disk that survives with other content.
    pub fn rewrite(&self) -> Option<(&Path, &[u8], &[u8])> {
        let (path, old) = self.original.as_ref()?;
        (self.path.is_some() && old.bytes != self.bytes())
            .then(|| (path.as_path(), &*old.bytes, self.bytes()))
    }

    fn is_link(&self) -> bool {
        self.original.as_ref().is_some_and(|(_, old)| old.is_link)
    }
}

/// A change to the names in the tree. A number is an index into the tracked files.
#[derive(Debug)]
pub(super) enum Step {
    Folder(PathBuf),
    Create(PathBuf, usize),
    Delete(PathBuf, usize),
    Move(PathBuf, PathBuf),
}

impl Step {
    pub fn files(&self) -> Vec<&Path> {
        match self {
            Self::Folder(_) => vec![],
            Self::Create(path, _) | Self::Delete(path, _) => vec![path],
            Self::Move(from, to) => vec![from, to],
        }
    }
}

/// What a real path names, given the sections so far.
#[derive(Clone, Copy)]
enum Slot {
    Vacant,
    Deleted(usize),
    Tracked(usize),
    OnDisk(FileType),
    NewFolder,
}

pub(super) struct Draft<'a> {
    pub cwd: PathBuf,
    pub files: Vec<Tracked>,
    pub steps: Vec<Step>,
    pub notes: Vec<String>,
    slots: HashMap<PathBuf, Slot>,
    /// The tracked file through which each inode is edited, to catch two hard links to one.
    inodes: HashMap<(i128, i128), usize>,
    policy: &'a Policy,
    budget: Budget,
}

impl<'a> Draft<'a> {
    pub fn new(cwd: &Path, policy: &'a Policy) -> Result<Self, PatchError> {
        Ok(Self {
            cwd: policy
                .cwd()
                .join(cwd)
                .canonicalize()
                .map_err(|error| PatchError::file(cwd.display(), error))?,
            files: Vec::new(),
            steps: Vec::new(),
            notes: Vec::new(),
            slots: HashMap::new(),
            inodes: HashMap::new(),
            policy,
            budget: Budget::default(),
        })
    }

    pub fn take(&mut self, &Section { path: name, ref action }: &Section) -> Result<(), PatchError> {
        match action {
            Action::Add(text) => self.add(name, text)?,
            Action::Delete => {
                let (path, file) = self.existing(name, false)?;
                self.files[file].path = None;
                self.slots.insert(path.clone(), Slot::Deleted(file));
                self.steps.push(Step::Delete(path, file));
            }
            Action::Update { move_to, hunks } => {
                if !hunks.is_empty() {
                    self.update(name, hunks)?;
                }
                if let Some(new_name) = move_to {
                    self.relocate(name, new_name)?;
                }
            }
        }
        self.budget.check()
    }

    fn add(&mut self, name: &str, text: &str) -> Result<(), PatchError> {
        let path = self.resolve(name, false)?;
        let file = match self.slots.get(&path) {
            // Deleting and adding is how models rewrite a file. It stays the same file, mode and all.
            Some(&Slot::Deleted(file)) if !self.files[file].is_link() => {
                self.steps.retain(|step| !matches!(step, Step::Delete(_, deleted) if *deleted == file));
                self.claim_inode(name, file)?;
                file
            }
            _ => {
                self.make_room(name, &path)?;
                self.steps.push(Step::Create(path.clone(), self.files.len()));
                self.files.push(Tracked { original: None, path: None, edited: None });
                self.files.len() - 1
            }
        };
        self.files[file].edited = Some(text.into());
        self.put(file, path);
        Ok(())
    }

    fn update(&mut self, name: &str, hunks: &[Hunk]) -> Result<(), PatchError> {
        let (_, file) = self.existing(name, true)?;
        self.claim_inode(name, file)?;
        let edited = edit(name, self.files[file].bytes(), hunks, &self.budget, &mut self.notes)?;
        self.files[file].edited = Some(edited);
        Ok(())
    }

    fn relocate(&mut self, name: &str, new_name: &str) -> Result<(), PatchError> {
        let (from, file) = self.existing(name, false)?;
        let to = self.resolve(new_name, false)?;
        if from == to {
            return Ok(());
        }
        let tracked = &self.files[file];
        if tracked.is_link() && !tracked.bytes().starts_with(b"/") && from.parent() != to.parent() {
            return Err(PatchError::file(name, "is a relative link, which would break in another folder"));
        }
        self.make_room(new_name, &to)?;
        self.steps.push(Step::Move(from.clone(), to.clone()));
        self.slots.insert(from, Slot::Vacant);
        self.put(file, to);
        Ok(())
    }

    fn put(&mut self, file: usize, path: PathBuf) {
        self.slots.insert(path.clone(), Slot::Tracked(file));
        self.files[file].path = Some(path);
    }

    /// Checks that nothing is at `path`, and plans the folders above it.
    fn make_room(&mut self, name: &str, path: &Path) -> Result<(), PatchError> {
        let slot = |path| self.slot(path).map_err(|error| PatchError::file(name, error));
        if !matches!(slot(path)?, Slot::Vacant | Slot::Deleted(_)) {
            let problem = "already exists. Update it, or to replace it, delete it earlier in the same patch";
            return Err(PatchError::file(name, problem));
        }
        let mut missing = Vec::new();
        for folder in path.ancestors().skip(1) {
            match slot(folder)? {
                Slot::Vacant | Slot::Deleted(_) => missing.push(folder),
                Slot::NewFolder | Slot::OnDisk(FileType::Directory) => break,
                _ => return Err(PatchError::file(name, format!("{} is not a folder", folder.display()))),
            }
        }
        for folder in missing.into_iter().rev() {
            self.budget.spend(2 * folder.as_os_str().len());
            self.slots.insert(folder.to_owned(), Slot::NewFolder);
            self.steps.push(Step::Folder(folder.to_owned()));
        }
        Ok(())
    }

    /// The real path and the index of a file that must exist.
    fn existing(&mut self, name: &str, follow: bool) -> Result<(PathBuf, usize), PatchError> {
        let path = self.resolve(name, follow)?;
        let failed = |error| PatchError::file(name, error);
        match self.slot(&path).map_err(failed)? {
            Slot::Tracked(file) => Ok((path, file)),
            Slot::Vacant | Slot::Deleted(_) => {
                Err(PatchError::file(name, format!("there is no file at {}", path.display())))
            }
            Slot::NewFolder | Slot::OnDisk(FileType::Directory) => {
                Err(PatchError::file(name, "is a folder, and a patch changes only files"))
            }
            Slot::OnDisk(_) => {
                let content = Entry::at(&path).and_then(|entry| entry.read()).map_err(failed)?;
                self.budget.spend(content.bytes.len());
                let file = self.files.len();
                self.files.push(Tracked {
                    original: Some((path.clone(), content)),
                    path: None,
                    edited: None,
                });
                self.put(file, path.clone());
                Ok((path, file))
            }
        }
    }

    fn claim_inode(&mut self, name: &str, file: usize) -> Result<(), PatchError> {
        let Some((path, _)) = &self.files[file].original else { return Ok(()) };
        let stat =
            Entry::at(path).and_then(|entry| entry.stat()).map_err(|error| PatchError::file(name, error))?;
        if *self.inodes.entry((stat.st_dev.into(), stat.st_ino.into())).or_insert(file) != file {
            return Err(PatchError::file(name, "is another name for a file that the patch already changes"));
        }
        Ok(())
    }

    /// The real path of `name`, which need not exist. `follow` says what a link at its end means.
    fn resolve(&self, name: &str, follow: bool) -> Result<PathBuf, PatchError> {
        if name.len() > MAX_PATH_BYTES || Path::new(name).iter().count() > MAX_DEPTH {
            return Err(PatchError::TooLarge(format!(
                "has a path of over {MAX_PATH_BYTES} bytes or {MAX_DEPTH} parts"
            )));
        }
        if name.starts_with("~/") || name.ends_with('/') {
            return Err(PatchError::file(name, "name a file, by a relative or an absolute path"));
        }
        let failed = |error| PatchError::file(name, error);
        let mut real = self.cwd.clone();
        let mut ahead: Vec<_> = Path::new(name).iter().rev().map(OsStr::to_owned).collect();
        let mut links = 0;
        while let Some(part) = ahead.pop() {
            if part == ".." {
                real.pop();
                continue;
            }
            real.extend((part != ".").then_some(part));
            if ahead.is_empty() && !follow {
                break;
            }
            let slot = self.slot(&real);
            // A readable folder may lie inside a hidden one, but where a hidden link points is a secret.
            if matches!(slot, Ok(Slot::OnDisk(FileType::Symlink)) | Err(_)) {
                self.policy.check_read(&real)?;
            }
            let target = match slot.map_err(failed)? {
                Slot::Tracked(file) if self.files[file].is_link() => self.files[file].bytes().to_vec(),
                Slot::OnDisk(FileType::Symlink) => {
                    Entry::at(&real).and_then(|entry| entry.read()).map_err(failed)?.bytes
                }
                _ => continue,
            };
            links += 1;
            if links > MAX_LINKS {
                return Err(failed(Errno::LOOP.into()));
            }
            real.pop();
            ahead.extend(Path::new(OsStr::from_bytes(&target)).iter().rev().map(OsStr::to_owned));
        }
        self.policy.check_read(&real)?;
        Ok(real)
    }

    fn slot(&self, path: &Path) -> io::Result<Slot> {
        self.budget.spend(path.as_os_str().len());
        if let Some(&slot) = self.slots.get(path) {
            return Ok(slot);
        }
        // Whatever the patch has put at a path, or taken from it, holds nothing that is on disk.
        if path.ancestors().any(|folder| self.slots.contains_key(folder)) {
            return Ok(Slot::Vacant);
        }
        match Entry::at(path).and_then(|entry| entry.stat()) {
            Ok(stat) => Ok(Slot::OnDisk(FileType::from_raw_mode(stat.st_mode))),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Ok(Slot::Vacant)
            }
            Err(error) => Err(error),
        }
    }
}
