//! What git would ignore. Its ignore files apply whether or not the folder is a repository.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use threadkeep_sandbox::git_directories;

use super::index::{Room, Tracked};
use super::{Scope, disk};

const MAX_FILE_BYTES: u64 = 1 << 20;
const GITIGNORE: &str = ".gitignore";
const EXCLUDE: &str = "info/exclude";

/// The rules in force in one folder.
#[derive(Clone)]
pub(super) struct Ignores {
    /// Outermost first.
    files: Vec<Rc<IgnoreFile>>,
    repository: Option<Rc<Repository>>,
    room: Rc<Room>,
    /// Absent in the root of a workspace or a repository, which is never ignored.
    folder: Option<Rc<Folder>>,
    /// While this stays the same, so does the verdict of these rules and of the scope on each name.
    pub fingerprint: u64,
}

struct Repository {
    top: PathBuf,
    git_dir: PathBuf,
    /// Only a name that a rule matches needs it.
    tracked: OnceCell<Tracked>,
}

/// An ignored folder is entered for what git tracks in it, and everything else there is ignored.
struct Folder {
    path: PathBuf,
    outer: Ignores,
    is_ignored: OnceCell<bool>,
}

struct IgnoreFile {
    dir: PathBuf,
    bytes: Vec<u8>,
    /// The workspace's root, if this file lies above it.
    above: Option<PathBuf>,
    /// Compiling takes longer than scanning a small tree, and only a new name needs it.
    matcher: OnceCell<Gitignore>,
}

impl Ignores {
    /// The rules that reach `root` from the repository around it.
    pub fn around(scope: &Scope, root: &Path) -> Self {
        let top = root.ancestors().position(|dir| dir.join(".git").exists()).unwrap_or(0);
        let dirs: Vec<_> = root.ancestors().take(top + 1).collect();
        let mut ignores =
            Self::of_repository(scope, dirs[top], (top > 0).then_some(root), Rc::new(Room::new()));
        for dir in dirs[1..].iter().rev() {
            ignores.add(dir, read(scope, &dir.join(GITIGNORE), MAX_FILE_BYTES), Some(root));
        }
        ignores
    }

    fn of_repository(scope: &Scope, top: &Path, above: Option<&Path>, room: Rc<Room>) -> Self {
        let mut ignores =
            Self { files: Vec::new(), repository: None, room, folder: None, fingerprint: scope.fingerprint };
        let git_dirs = git_directories(&top.join(".git"));
        // A worktree has its own index, and shares the rest.
        for file in
            scope.global_ignores.clone().into_iter().chain(git_dirs.last().map(|dir| dir.join(EXCLUDE)))
        {
            ignores.add(top, read(scope, &file, MAX_FILE_BYTES), above);
        }
        if let Some(git_dir) = git_dirs.into_iter().next()
            && let Ok(index) = git_dir.join("index").metadata()
        {
            ignores.depend_on((index.ino(), index.len(), index.ctime(), index.ctime_nsec()));
            ignores.repository =
                Some(Rc::new(Repository { top: top.to_owned(), git_dir, tracked: OnceCell::new() }));
        }
        ignores
    }

    /// The rules inside a folder. As in git, those of a repository stop at one nested in it.
    pub fn inside(
        &self,
        scope: &Scope,
        path: &Path,
        dir: BorrowedFd,
        is_root: bool,
        has: impl Fn(&str) -> bool,
    ) -> Self {
        let mut ignores = if has(".git") {
            Self::of_repository(scope, path, None, self.room.clone())
        } else {
            let folder =
                || Folder { path: path.to_owned(), outer: self.clone(), is_ignored: OnceCell::new() };
            Self { folder: (!is_root).then(folder).map(Rc::new), ..self.clone() }
        };
        if has(GITIGNORE) && scope.allows(&path.join(GITIGNORE)) {
            ignores.add(
                path,
                disk::read_file(dir, OsStr::new(GITIGNORE), MAX_FILE_BYTES).ok().flatten(),
                None,
            );
        }
        ignores
    }

    fn add(&mut self, dir: &Path, bytes: Option<Vec<u8>>, above: Option<&Path>) {
        let Some(bytes) = bytes else { return };
        self.depend_on((dir, &bytes));
        let (dir, above) = (dir.to_owned(), above.map(Path::to_owned));
        self.files.push(Rc::new(IgnoreFile { dir, bytes, above, matcher: OnceCell::new() }));
    }

    fn depend_on(&mut self, fact: impl Hash) {
        let mut hasher = DefaultHasher::new();
        (self.fingerprint, fact).hash(&mut hasher);
        self.fingerprint = hasher.finish();
    }

    pub fn leave_out(&self, scope: &Scope, path: &Path, is_dir: bool) -> bool {
        self.matches(path, is_dir)
            && !self.repository.as_ref().is_some_and(|it| it.tracks(scope, &self.room, path))
    }

    fn matches(&self, path: &Path, is_dir: bool) -> bool {
        if let Some(folder) = &self.folder
            && *folder.is_ignored.get_or_init(|| folder.outer.matches(&folder.path, true))
        {
            return true;
        }
        let mut verdicts = self
            .files
            .iter()
            .rev()
            .map(|file| file.matcher.get_or_init(|| file.compile()).matched(path, is_dir));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

impl Repository {
    fn tracks(&self, scope: &Scope, room: &Room, path: &Path) -> bool {
        let load = || Tracked::load(room, |name, most| read(scope, &self.git_dir.join(name), most));
        let tracked = self.tracked.get_or_init(load);
        path.strip_prefix(&self.top).is_ok_and(|path| tracked.reaches(path.as_os_str().as_bytes()))
    }
}

impl IgnoreFile {
    fn compile(&self) -> Gitignore {
        let mut builder = GitignoreBuilder::new(&self.dir);
        for line in String::from_utf8_lossy(&self.bytes).trim_start_matches('\u{feff}').lines() {
            // Git passes over a malformed pattern too.
            builder.add_line(None, line).ok();
        }
        // A repository that ignores the whole workspace, as one of dotfiles does, has no say inside it.
        let applies = |matcher: &Gitignore| {
            self.above
                .as_ref()
                .is_none_or(|root| !matcher.matched_path_or_any_parents(root, true).is_ignore())
        };
        builder.build().ok().filter(applies).unwrap_or_else(Gitignore::empty)
    }
}

fn read(scope: &Scope, path: &Path, most: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    scope.policy.open_read(path).ok()?.take(most).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
