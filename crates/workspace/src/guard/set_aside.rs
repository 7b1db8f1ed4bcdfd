//! Takes a planted file away into Threadkeep's home, and puts it back when the user says that it is theirs.
//!
//! A background job may still be running, so nothing here follows a link in the workspace.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, Mode, OFlags};
use serde::{Deserialize, Serialize};
use threadkeep_protocol::any_path;
use threadkeep_sandbox::{durable, open_parent, open_regular};

use super::places::INERT_SUFFIX;
use super::record::{Contents, Recorded};
use super::{Guarded, list};
use crate::disk;
use crate::scope::StoredPath;

const FOLDER: &str = "set-aside";
const MAX_COPY_BYTES: u64 = 64 << 20;
const ID_DIGITS: usize = 8;

/// The files that one check of the guard disabled. The user may have written them, and want them back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetAside {
    pub id: String,
    pub at: SystemTime,
    pub files: Vec<SetAsideFile>,
}

/// A file that the guard took away.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetAsideFile {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub kind: Guarded,
    /// In Threadkeep's home, or under another name beside `path` if there was no room.
    #[serde(with = "any_path")]
    pub kept_at: PathBuf,
    mode: u32,
    /// What the guard left at `path`: the earlier version, or nothing.
    left: Option<Contents>,
}

/// Why files that were set aside cannot be put back.
#[derive(Debug, thiserror::Error)]
pub enum PutBackError {
    #[error("{} has changed since the guard acted; what it set aside is at {}", path.display(), kept_at.display())]
    Changed { path: PathBuf, kept_at: PathBuf },
    #[error("cannot put {} back from {}: {source}", path.display(), kept_at.display())]
    Failed { path: PathBuf, kept_at: PathBuf, source: io::Error },
}

impl SetAside {
    /// What is set aside in a home, the newest first. This blocks.
    pub fn list(home: &Path) -> Vec<Self> {
        let files = fs::read_dir(home.join(FOLDER)).into_iter().flatten().flatten();
        let mut all: Vec<Self> =
            files.filter_map(|file| serde_json::from_slice(&fs::read(file.path()).ok()?).ok()).collect();
        all.sort_by_key(|batch| std::cmp::Reverse(batch.at));
        all
    }

    fn index_path(&self, home: &Path) -> PathBuf {
        home.join(FOLDER).join(format!("{}.json", self.id))
    }

    fn save(&self, home: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(home.join(FOLDER))?;
        fs::write(self.index_path(home), serde_json::to_vec(self)?)
    }

    /// Changes nothing if any of the paths has changed since.
    pub(crate) fn put_back(mut self, home: &Path) -> Result<(), PutBackError> {
        for SetAsideFile { path, kind, kept_at, left, .. } in &self.files {
            if Recorded::read(path, *kind, None, &mut 0).map(|now| now.contents) != *left {
                return Err(PutBackError::Changed { path: path.clone(), kept_at: kept_at.clone() });
            }
        }
        while let Some(file) = self.files.last() {
            if let Err(source) = file.put_back(&self.id) {
                let _ = self.save(home);
                return Err(PutBackError::Failed {
                    path: file.path.clone(),
                    kept_at: file.kept_at.clone(),
                    source,
                });
            }
            self.files.pop();
        }
        let _ = fs::remove_file(self.index_path(home));
        let _ = fs::remove_dir_all(home.join(FOLDER).join(&self.id));
        Ok(())
    }
}

impl SetAsideFile {
    fn put_back(&self, id: &str) -> io::Result<()> {
        let (dir, name) = open_parent(&self.path)?;
        if self.kept_at.parent() == self.path.parent() {
            return Ok(rustix::fs::renameat(&dir, self.kept_at.file_name().unwrap_or_default(), &dir, name)?);
        }
        let contents = match fs::read_link(&self.kept_at) {
            Ok(target) => Contents::Link(target.into_os_string().into_encoded_bytes().into()),
            Err(_) => {
                Contents::File { mode: (self.mode & 0o777) as u16, bytes: fs::read(&self.kept_at)?.into() }
            }
        };
        replace(&dir, name, &contents, id)
    }
}

/// Gathers what one check takes away.
pub(super) struct Shelf {
    home: PathBuf,
    batch: SetAside,
    failures: Vec<String>,
    room: u64,
}

impl Shelf {
    pub fn new(home: &Path) -> Self {
        let at = SystemTime::now();
        let id = blake3::hash(&disk::to_ns(at).to_le_bytes()).to_hex()[..ID_DIGITS].to_owned();
        Self {
            home: home.to_owned(),
            batch: SetAside { id, at, files: Vec::new() },
            failures: Vec::new(),
            room: MAX_COPY_BYTES,
        }
    }

    /// Leaves `wanted` or nothing at `path`, or else a folder with the files `inside`. Returns whether it could.
    pub fn take(
        &mut self,
        path: &Path,
        kind: Guarded,
        wanted: Option<&Contents>,
        inside: &[(StoredPath, Recorded)],
    ) -> bool {
        let outcome = self.try_take(path, kind, wanted);
        let outcome = outcome
            .and_then(|()| inside.iter().try_for_each(|(path, file)| recreate(&path.0, &file.contents)));
        outcome
            .map_err(|error| self.failures.push(format!("{} at {path:?} ({error})", kind.description())))
            .is_ok()
    }

    fn try_take(&mut self, path: &Path, kind: Guarded, wanted: Option<&Contents>) -> io::Result<()> {
        let (dir, name) = open_parent(path)?;
        path.parent().map(open_to_owner);
        let mode = path.symlink_metadata()?.permissions().mode();
        let wanted = wanted.filter(|contents| matches!(contents, Contents::File { .. } | Contents::Link(_)));
        let (kept_at, is_in_place) = match self.copy(path) {
            Ok(copy) => (copy, true),
            // With no room for a copy, a new name disables it as well.
            Err(_) => {
                let mut renamed = name.to_owned();
                renamed.push(format!(".{}{INERT_SUFFIX}", self.batch.id));
                rustix::fs::renameat(&dir, name, &dir, &renamed)?;
                (path.with_file_name(renamed), false)
            }
        };
        match wanted {
            Some(contents) => replace(&dir, name, contents, &self.batch.id)?,
            None if is_in_place => rustix::fs::unlinkat(&dir, name, AtFlags::empty())?,
            None => {}
        }
        self.batch.files.push(SetAsideFile {
            path: path.to_owned(),
            kind,
            kept_at,
            mode,
            left: wanted.cloned(),
        });
        Ok(())
    }

    fn copy(&mut self, path: &Path) -> io::Result<PathBuf> {
        let folder = self.home.join(FOLDER).join(&self.batch.id);
        let copy = folder.join(path.strip_prefix("/").unwrap_or(path));
        DirBuilder::new().recursive(true).mode(0o700).create(copy.parent().unwrap_or(&folder))?;
        if let Ok(target) = fs::read_link(path) {
            std::os::unix::fs::symlink(target, &copy)?;
            return Ok(copy);
        }
        let source = open_regular(path)?;
        let length = source.metadata()?.len();
        self.room = self.room.checked_sub(length).ok_or(io::ErrorKind::FileTooLarge)?;
        let mut target = File::create_new(&copy)?;
        io::copy(&mut source.take(length), &mut target)?;
        // The original is about to go, and this may be the user's only copy.
        target.sync_data()?;
        Ok(copy)
    }

    /// Keeps a power cut from arming a file again, or from losing its copy.
    fn sync(&self) {
        let index = self.batch.index_path(&self.home);
        let mut paths = Vec::new();
        for file in &self.batch.files {
            paths.extend(file.kept_at.ancestors().take_while(|path| path.starts_with(&self.home)));
            paths.extend(file.path.ancestors().take(2));
        }
        durable::sync(paths.into_iter().chain([index.as_path()]));
    }

    /// Stores the list of what was taken, and returns what to tell the user.
    pub fn finish(self) -> Option<String> {
        let mut sentences = Vec::new();
        if let Some(first) = self.batch.files.first() {
            // Quoted, because the command chose the names.
            let files =
                self.batch.files.iter().map(|file| format!("{} at {:?}", file.kind.description(), file.path));
            sentences.push(format!(
                "While sandboxed commands ran, something wrote {}. That could run outside the sandbox, so it was disabled.",
                list(files.collect())
            ));
            sentences.push(match self.batch.save(&self.home) {
                Ok(()) => {
                    format!("If it is yours, `threadkeep guard restore {}` puts it back.", self.batch.id)
                }
                Err(_) => format!("If it is yours, move it back from {:?} and the like.", first.kept_at),
            });
        }
        self.sync();
        if !self.failures.is_empty() {
            sentences.push(format!(
                "While sandboxed commands ran, something wrote {}. That could not be disabled, so check it before you run git.",
                list(self.failures)
            ));
        }
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }
}

/// Puts back a file whose folders may be gone too.
fn recreate(path: &Path, contents: &Contents) -> io::Result<()> {
    disk::make_parents(path)?;
    let (dir, name) = open_parent(path)?;
    create(&dir, name, contents)
}

/// In one step, so that a crash does not leave a repository without its settings.
fn replace(dir: &OwnedFd, name: &OsStr, contents: &Contents, id: &str) -> io::Result<()> {
    let draft = format!("{id}{INERT_SUFFIX}");
    create(dir, draft.as_ref(), contents)?;
    Ok(rustix::fs::renameat(dir, &draft, dir, name)?)
}

fn create(dir: &OwnedFd, name: &OsStr, contents: &Contents) -> io::Result<()> {
    match contents {
        Contents::File { mode, bytes } => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(rustix::fs::openat(dir, name, flags, Mode::RUSR)?);
            file.write_all(bytes.as_slice())?;
            file.set_permissions(fs::Permissions::from_mode((*mode).into()))
        }
        Contents::Link(target) => Ok(rustix::fs::symlinkat(target.as_path(), dir, name)?),
        Contents::Hashed(_) | Contents::Opaque(_) => Ok(()),
    }
}

/// Undoes a `chmod` that would keep the guard from a planted file. Returns whether there was one.
pub(super) fn open_to_owner(folder: &Path) -> bool {
    let Some(metadata) = folder.symlink_metadata().ok().filter(fs::Metadata::is_dir) else { return false };
    let mode = metadata.permissions().mode();
    mode & 0o700 != 0o700 && fs::set_permissions(folder, fs::Permissions::from_mode(mode | 0o700)).is_ok()
}
