//! A git worktree in which a thread works apart, and bringing its work back. Everything here blocks.

mod base;
mod commits;
mod git;
mod merge;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use threadkeep_sandbox::{durable, open_regular, real, remove_tree};

pub(crate) use self::base::BaseMove;
use self::base::{Base, Snapshot, survey};
use self::git::{Git, fields, index_entries, path_of, run, run_holding};
use crate::checkpoint::{CheckpointError, Checkpoints};
use crate::{Scope, disk};

type Result<T, E = WorktreeError> = std::result::Result<T, E>;

const SYNC_PAUSE: Duration = Duration::from_millis(100);

/// Git fails if it meets another worktree that is only half registered.
static REGISTERING: Mutex<()> = Mutex::new(());

/// Why a worktree could not be made or merged.
#[derive(Debug, thiserror::Error)]
pub enum WorktreeError {
    #[error("the repository at {} has no commit yet, and a worktree starts from one; commit first", .0.display())]
    NoCommit(PathBuf),
    #[error("the uncommitted files take {} MB, for which the disk has no room; ignore or move the large ones", .0 / 1_000_000)]
    NoRoom(u64),
    #[error("the changed files hold over {} MB, which is more than one merge takes; commit them in the worktree, and merge that with git", .0 >> 20)]
    TooMuch(usize),
    #[error("{} is gone", .0.display())]
    Gone(PathBuf),
    #[error("cannot copy {}: {source}", path.display())]
    Copy { path: PathBuf, source: io::Error },
    #[error("`git {command}` failed: {why}")]
    Git { command: String, why: String },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
}

/// What the origin holds that a checkout of `HEAD` does not. Paths start at its top.
#[derive(Default)]
struct Listing {
    /// They differ from `HEAD`, or are untracked.
    uncommitted: BTreeSet<PathBuf>,
    /// The untracked ones that match `include`.
    included: BTreeSet<PathBuf>,
    /// Submodules that have been checked out, and nested repositories.
    repositories: BTreeSet<PathBuf>,
}

/// One worktree on the disk, which need not exist yet.
#[derive(Clone)]
pub struct Checkout {
    /// Its top. It is alone in a folder whose name no other has.
    path: PathBuf,
    /// The top of the working tree that it starts from and is merged into.
    origin: PathBuf,
    base: Base,
    git: Git,
    checkpoints: Checkpoints,
}

impl Checkout {
    /// Both paths are real. `home` is Threadkeep's, and `env` the user's environment, for git.
    pub fn new(
        path: &Path,
        origin: &Path,
        home: &Path,
        env: Vec<(OsString, OsString)>,
        checkpoints: Checkpoints,
    ) -> Self {
        let name = path.parent().and_then(Path::file_name).unwrap_or_default();
        let base = Base(real(home).join("worktrees").join(name));
        Self { path: path.to_owned(), origin: origin.to_owned(), base, git: Git::new(env), checkpoints }
    }

    /// Checks `HEAD` out, and copies the origin's uncommitted and untracked files and the ignored ones that
    /// match `include`. What `scope` hides stays behind. So do submodules and nested repositories, whose paths from
    /// the top are returned. After an error, [`Self::remove`] what is left.
    pub fn create(&self, scope: &Scope, include: &[String]) -> Result<BTreeSet<PathBuf>> {
        let lock = self.register()?;
        let (checked_out, listed) = std::thread::scope(|threads| {
            let (checking_out, has_ended) = mpsc::channel::<()>();
            let listing = threads.spawn(move || {
                let listed = self.list_origin(include);
                // The disk takes the files as git writes them, which leaves little for the last sync.
                while has_ended.recv_timeout(SYNC_PAUSE) == Err(mpsc::RecvTimeoutError::Timeout) {
                    self.sync();
                }
                listed
            });
            let reset = ["reset", "--quiet", "--hard", "--no-recurse-submodules"];
            let checked_out = run_holding(self.git.at(&self.path).args(reset), &lock);
            drop(checking_out);
            (checked_out, listing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        checked_out?;
        self.copy_index()?;
        let Listing { mut uncommitted, mut included, mut repositories } = listed?;
        for paths in [&mut uncommitted, &mut included, &mut repositories] {
            paths.retain(|path| scope.allows(&self.origin.join(path)));
        }
        self.bring(&uncommitted.union(&included).collect::<Vec<_>>())?;
        self.take_for_base(uncommitted)?;
        Ok(repositories)
    }

    /// Returns the lock of the new base.
    fn register(&self) -> Result<File> {
        let head = run(self.git.at(&self.origin).args(["rev-parse", "--quiet", "--verify", "HEAD"]), &[]);
        match head {
            Err(WorktreeError::Git { why, .. }) if why.is_empty() => {
                return Err(WorktreeError::NoCommit(self.origin.clone()));
            }
            head => head?,
        };
        // The user may have deleted an earlier worktree at this place, which left its base and git's record.
        remove_tree(&self.base.0);
        for folder in [&self.base.0, self.path.parent().unwrap_or(&self.path)] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        let lock = self.base.lock()?;
        let _alone = REGISTERING.lock();
        let add = ["worktree", "add", "--quiet", "--force", "--detach", "--no-checkout"];
        run_holding(self.git.at(&self.origin).args(add).arg(&self.path).arg("HEAD"), &lock)?;
        Ok(lock)
    }

    fn list_origin(&self, include: &[String]) -> Result<Listing> {
        let git = self.git.without_filters(&self.origin)?;
        let status = [
            "status",
            "-z",
            "--porcelain",
            "--untracked-files=all",
            "--no-renames",
            "--ignore-submodules=all",
        ];
        let status = run(git.at(&self.origin).args(status), &[])?;
        let mut listing = Listing::default();
        for path in fields(&status).filter_map(|line| line.get(3..)) {
            match path.strip_suffix(b"/") {
                Some(repository) => listing.repositories.insert(path_of(repository)),
                None => listing.uncommitted.insert(path_of(path)),
            };
        }
        let index = run(git.at(&self.origin).args(["ls-files", "-z", "--stage"]), &[])?;
        for (path, is_submodule) in index_entries(&index) {
            if is_submodule && self.origin.join(&path).join(".git").exists() {
                listing.repositories.insert(path);
            }
        }
        if !include.is_empty() {
            let patterns = include.iter().map(|pattern| format!("--exclude={pattern}"));
            let arguments = ["ls-files", "-z", "--others", "--ignored"];
            let included = run(git.at(&self.origin).args(arguments).args(patterns), &[])?;
            listing.included = fields(&included).map(path_of).collect();
        }
        Ok(listing)
    }

    fn copy_index(&self) -> io::Result<()> {
        let git_dirs = threadkeep_sandbox::git::directories(&self.path.join(".git"));
        let index = git_dirs.first().ok_or(io::ErrorKind::NotFound)?.join("index");
        fs::copy(&index, self.base.index())?;
        // By this time git tells which files may have changed without a change of their own times.
        File::options().write(true).open(self.base.index())?.set_modified(index.metadata()?.modified()?)
    }

    /// Makes these paths, which are in order, what they are in the origin. No link is followed on either side.
    fn bring(&self, paths: &[&PathBuf]) -> Result<()> {
        let size = |path: &&PathBuf| self.origin.join(path).symlink_metadata().map_or(0, |found| found.len());
        let bytes: u64 = paths.iter().map(size).sum();
        let disk = rustix::fs::statvfs(&self.path).map_err(io::Error::from)?;
        // The base takes a second copy.
        if disk.f_blocks > 0 && bytes.saturating_mul(2) > disk.f_bavail.saturating_mul(disk.f_frsize) {
            return Err(WorktreeError::NoRoom(bytes));
        }
        let unlink = |path: &Path, flags| {
            disk::open_parent(path).and_then(|(dir, name)| rustix::fs::unlinkat(dir, name, flags)).is_ok()
        };
        for path in paths.iter().map(|path| self.path.join(path)) {
            if unlink(&path, AtFlags::empty()) {
                // The top holds `.git`, so this stops there at the latest.
                path.ancestors().skip(1).all(|folder| unlink(folder, AtFlags::REMOVEDIR));
            }
        }
        for path in paths {
            let from = self.origin.join(path);
            copy(&from, &self.path.join(path))
                .map_err(|source| WorktreeError::Copy { path: from, source })?;
        }
        Ok(())
    }

    /// Takes all that the worktree now holds for where its thread starts, as after a set-up command.
    pub fn start_from_here(&self) -> Result<()> {
        let mut paths = self.list_work(&self.git.without_filters(&self.path)?)?.paths;
        paths.extend(self.base.load()?.0.into_keys());
        self.take_for_base(paths)
    }

    fn take_for_base(&self, paths: BTreeSet<PathBuf>) -> Result<()> {
        let mut snapshot = Snapshot::new();
        for path in paths {
            let found = survey(&self.path.join(&path), self.checkpoints.limits.file_bytes)?;
            self.base.keep(&found)?;
            snapshot.insert(path, found.0);
        }
        self.base.point_to(self.base.save(snapshot)?)?;
        Ok(self.base.mark_start()?)
    }

    /// Git syncs no file that it checks out. After a power cut they could be empty or missing, and a merge would
    /// take that for the thread's work.
    pub fn sync(&self) {
        let records = self.git_records();
        let places = [self.path.as_path(), self.base.0.as_path()];
        durable::sync_file_systems(places.into_iter().chain(records.as_deref()));
    }

    /// Deletes the worktree with whatever is in it, and git's record of it. Either may be only half there.
    pub fn remove(&self) {
        // This waits for the git of a daemon that died while it made the worktree.
        let _lock = self.base.lock();
        remove_tree(&self.path);
        self.path.parent().map(fs::remove_dir);
        remove_tree(&self.base.0);
        let records = self.git_records();
        if let Some(records) = &records {
            let _alone = REGISTERING.lock();
            for record in fs::read_dir(records).into_iter().flatten().flatten() {
                if self.is_own_record(&record.path()) {
                    remove_tree(&record.path());
                }
            }
        }
        let folders = [self.path.ancestors().nth(2), self.base.0.parent(), records.as_deref()];
        durable::sync(folders.into_iter().flatten());
    }

    /// The folder in which the repository has a record of each of its worktrees.
    fn git_records(&self) -> Option<PathBuf> {
        let shared = threadkeep_sandbox::git::directories(&self.origin.join(".git")).pop()?;
        Some(shared.join("worktrees"))
    }

    /// `git worktree remove` refuses a record that a crash has left unfinished, and other commands fail on one.
    /// If it does not say yet whose it is, there is only its name, which git takes from the worktree's.
    fn is_own_record(&self, record: &Path) -> bool {
        let pointer = match fs::read(record.join("gitdir")) {
            Ok(pointer) => pointer,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(_) => return false,
        };
        // A power cut can keep a new file's length and lose its content, which then reads as zeros.
        if pointer.iter().all(|&byte| byte == 0) {
            let [name, own] = [record, self.path.as_path()].map(|path| path.file_name().unwrap_or_default());
            let number = name.as_bytes().strip_prefix(own.as_bytes());
            return number.is_some_and(|number| number.iter().all(u8::is_ascii_digit));
        }
        real(&record.join(path_of(pointer.trim_ascii_end()))) == self.path.join(".git")
    }
}

/// Copies a file or a link. Anything else, such as a nested repository, stays behind.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let found = disk::open_parent(from).and_then(|(dir, name)| Ok((disk::stat(&dir, name)?, dir, name)));
    let (stat, from_dir, name) = match found {
        Err(error) if disk::is_absent(error) => return Ok(()),
        found => found?,
    };
    if !matches!(disk::kind(&stat), FileType::RegularFile | FileType::Symlink) {
        return Ok(());
    }
    disk::make_parents(to)?;
    let (to_dir, _) = disk::open_parent(to)?;
    if disk::kind(&stat) == FileType::Symlink {
        return Ok(rustix::fs::symlinkat(rustix::fs::readlinkat(from_dir, name, Vec::new())?, to_dir, name)?);
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(to_dir, name, flags, Mode::RUSR | Mode::WUSR)?);
    io::copy(&mut open_regular(from)?, &mut file)?;
    Ok(rustix::fs::fchmod(&file, Mode::from_raw_mode((disk::mode(&stat) & 0o777) as _))?)
}
