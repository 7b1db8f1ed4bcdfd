//! Plays a patch's sections against the disk in memory, so each sees what the earlier ones did.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;
use threadkeep_sandbox::Policy;

use super::entry::{Content, FolderEntry};
use super::hunk::Hunk;
use super::indent::mixing_warning;
use super::parse::{Action, Section};
use super::replace::Replacement;
use super::rewrite::patched;
use super::text::Text;
use super::{Budget, PatchError};

/// Linux's own limits on a path.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;
/// Each step down a path walks it again from the root.
const MAX_DEPTH: usize = 64;

/// A file that the patch touches.
#[derive(Debug)]
pub(super) struct TouchedFile {
    /// Where it is on disk and what it holds, unless the patch adds it.
    pub original: Option<(PathBuf, Content)>,
    /// Where it ends up, unless the patch deletes it.
    pub path: Option<PathBuf>,
    pub edited: Option<Vec<u8>>,
}

impl TouchedFile {
    pub fn bytes(&self) -> &[u8] {
        match (&self.edited, &self.original) {
            (Some(edited), _) => edited,
            (None, Some((_, original))) => &original.bytes,
            (None, None) => &[],
        }
    }

    /// The path, old bytes and new bytes of a file on disk that survives with other content.
    pub fn rewrite(&self) -> Option<(&Path, &[u8], &[u8])> {
        let (path, old) = self.original.as_ref()?;
        if self.path.is_none() || old.bytes == self.bytes() {
            return None;
        }
        Some((path, &old.bytes, self.bytes()))
    }

    fn is_link(&self) -> bool {
        self.original.as_ref().is_some_and(|(_, old)| old.is_link)
    }
}

/// A change to the names in the tree. A number is an index into the touched files.
#[derive(Debug)]
pub(super) enum TreeChange {
    Folder(PathBuf),
    Create(PathBuf, usize),
    Delete(PathBuf, usize),
    Move(PathBuf, PathBuf),
}

impl TreeChange {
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
enum PathState {
    Vacant,
    Deleted(usize),
    Touched(usize),
    OnDisk(FileType),
    NewFolder,
}

/// The files as the sections so far would leave them.
pub(super) struct Draft<'a> {
    pub cwd: PathBuf,
    pub files: Vec<TouchedFile>,
    pub tree_changes: Vec<TreeChange>,
    pub warnings: Vec<String>,
    path_states: HashMap<PathBuf, PathState>,
    /// The touched file through which each inode is edited, to catch two hard links to one.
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
            tree_changes: Vec::new(),
            warnings: Vec::new(),
            path_states: HashMap::new(),
            inodes: HashMap::new(),
            policy,
            budget: Budget::default(),
        })
    }

    pub fn take_section(&mut self, section: &Section) -> Result<(), PatchError> {
        let name = section.path.as_str();
        match &section.action {
            Action::Add(text) => self.add(name, text)?,
            Action::Delete { hunks } => self.delete(name, hunks.as_deref())?,
            Action::Update { move_to, hunks } => {
                if !hunks.is_empty() {
                    self.update(name, |bytes, budget| patched(name, bytes, hunks, budget))?;
                }
                if let Some(new_name) = move_to {
                    self.relocate(name, new_name)?;
                }
            }
        }
        self.budget.check()
    }

    pub fn take_replacement(&mut self, replacement: &Replacement) -> Result<(), PatchError> {
        let name = replacement.path;
        let state =
            self.path_state(&self.resolve(name, true)?).map_err(|error| PatchError::file(name, error))?;
        if replacement.old.is_empty() && matches!(state, PathState::Vacant) {
            return self.add(name, replacement.new);
        }
        self.update(name, |bytes, budget| replacement.apply(bytes, budget))
    }

    fn delete(&mut self, name: &str, hunks: Option<&[Hunk]>) -> Result<(), PatchError> {
        let (path, file) = self.existing(name, false)?;
        if let Some(hunks) = hunks {
            let left = patched(name, self.files[file].bytes(), hunks, &self.budget)?;
            if !Text::decode(name, &left)?.body.is_empty() {
                return Err(PatchError::file(
                    name,
                    "has more lines than the diff removes, so it was not deleted",
                ));
            }
        }
        self.files[file].path = None;
        self.path_states.insert(path.clone(), PathState::Deleted(file));
        self.tree_changes.push(TreeChange::Delete(path, file));
        Ok(())
    }

    fn add(&mut self, name: &str, text: &str) -> Result<(), PatchError> {
        let path = self.resolve(name, false)?;
        let file = match self.path_states.get(&path) {
            // Deleting and adding is how models rewrite a file. It stays the same file, mode and all.
            Some(&PathState::Deleted(file)) if !self.files[file].is_link() => {
                self.tree_changes
                    .retain(|step| !matches!(step, TreeChange::Delete(_, deleted) if *deleted == file));
                self.claim_inode(name, file)?;
                file
            }
            _ => {
                self.make_room(name, &path)?;
                self.tree_changes.push(TreeChange::Create(path.clone(), self.files.len()));
                self.files.push(TouchedFile { original: None, path: None, edited: None });
                self.files.len() - 1
            }
        };
        self.files[file].edited = Some(text.into());
        self.put(file, path);
        Ok(())
    }

    fn update(
        &mut self,
        name: &str,
        change: impl FnOnce(&[u8], &Budget) -> Result<Vec<u8>, PatchError>,
    ) -> Result<(), PatchError> {
        let (_, file) = self.existing(name, true)?;
        self.claim_inode(name, file)?;
        let before = self.files[file].bytes();
        let after = change(before, &self.budget)?;
        self.warnings.extend(mixing_warning(name, before, &after));
        self.files[file].edited = Some(after);
        Ok(())
    }

    fn relocate(&mut self, name: &str, new_name: &str) -> Result<(), PatchError> {
        let (from, file) = self.existing(name, false)?;
        let to = self.resolve(new_name, false)?;
        if from == to {
            return Ok(());
        }
        let touched = &self.files[file];
        if touched.is_link() && !touched.bytes().starts_with(b"/") && from.parent() != to.parent() {
            return Err(PatchError::file(name, "is a relative link, which would break in another folder"));
        }
        self.make_room(new_name, &to)?;
        self.tree_changes.push(TreeChange::Move(from.clone(), to.clone()));
        self.path_states.insert(from, PathState::Vacant);
        self.put(file, to);
        Ok(())
    }

    fn put(&mut self, file: usize, path: PathBuf) {
        self.path_states.insert(path.clone(), PathState::Touched(file));
        self.files[file].path = Some(path);
    }

    /// Checks that nothing is at `path`, and plans the folders above it.
    fn make_room(&mut self, name: &str, path: &Path) -> Result<(), PatchError> {
        let path_state = |path| self.path_state(path).map_err(|error| PatchError::file(name, error));
        if !matches!(path_state(path)?, PathState::Vacant | PathState::Deleted(_)) {
            let problem = "already exists. Update it, or to replace it, delete it earlier in the same patch";
            return Err(PatchError::file(name, problem));
        }
        let mut missing = Vec::new();
        for folder in path.ancestors().skip(1) {
            match path_state(folder)? {
                PathState::Vacant | PathState::Deleted(_) => missing.push(folder),
                PathState::NewFolder | PathState::OnDisk(FileType::Directory) => break,
                _ => return Err(PatchError::file(name, format!("{} is not a folder", folder.display()))),
            }
        }
        for folder in missing.into_iter().rev() {
            self.budget.spend(2 * folder.as_os_str().len());
            self.path_states.insert(folder.to_owned(), PathState::NewFolder);
            self.tree_changes.push(TreeChange::Folder(folder.to_owned()));
        }
        Ok(())
    }

    /// The real path and the index of a file that must exist.
    fn existing(&mut self, name: &str, follow: bool) -> Result<(PathBuf, usize), PatchError> {
        let path = self.resolve(name, follow)?;
        let failed = |error| PatchError::file(name, error);
        match self.path_state(&path).map_err(failed)? {
            PathState::Touched(file) => Ok((path, file)),
            PathState::Vacant | PathState::Deleted(_) => {
                Err(PatchError::file(name, format!("there is no file at {}", path.display())))
            }
            PathState::NewFolder | PathState::OnDisk(FileType::Directory) => {
                Err(PatchError::file(name, "is a folder, and only files can be changed"))
            }
            PathState::OnDisk(_) => {
                let content = FolderEntry::at(&path).and_then(|entry| entry.read()).map_err(failed)?;
                self.budget.spend(content.bytes.len());
                let file = self.files.len();
                self.files.push(TouchedFile {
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
        let stat = FolderEntry::at(path)
            .and_then(|entry| entry.stat())
            .map_err(|error| PatchError::file(name, error))?;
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
        if ["~/", "$HOME/", "$PWD/", "$TMPDIR/", "${"].iter().any(|start| name.starts_with(start))
            || name.ends_with('/')
        {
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
            if part != "." {
                real.push(part);
            }
            if ahead.is_empty() && !follow {
                break;
            }
            let path_state = self.path_state(&real);
            // A readable folder may lie inside a hidden one, but where a hidden link points is a secret.
            if matches!(path_state, Ok(PathState::OnDisk(FileType::Symlink)) | Err(_)) {
                self.policy.check_read(&real)?;
            }
            let target = match path_state.map_err(failed)? {
                PathState::Touched(file) if self.files[file].is_link() => self.files[file].bytes().to_vec(),
                PathState::OnDisk(FileType::Symlink) => {
                    FolderEntry::at(&real).and_then(|entry| entry.read()).map_err(failed)?.bytes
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

    fn path_state(&self, path: &Path) -> io::Result<PathState> {
        self.budget.spend(path.as_os_str().len());
        if let Some(&path_state) = self.path_states.get(path) {
            return Ok(path_state);
        }
        // Whatever the patch has put at a path, or taken from it, holds nothing that is on disk.
        if path.ancestors().any(|folder| self.path_states.contains_key(folder)) {
            return Ok(PathState::Vacant);
        }
        match FolderEntry::at(path).and_then(|entry| entry.stat()) {
            Ok(stat) => Ok(PathState::OnDisk(FileType::from_raw_mode(stat.st_mode))),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Ok(PathState::Vacant)
            }
            Err(error) => Err(error),
        }
    }
}
