//! Git's ignore files, which apply whether or not the folder is a repository.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{Scope, disk};

const MAX_FILE_BYTES: u64 = 1 << 20;
const GITIGNORE: &str = ".gitignore";
const EXCLUDE: &str = ".git/info/exclude";

/// The rules in force in one folder.
#[derive(Clone)]
pub(super) struct Ignores {
    /// Outermost first.
    files: Vec<Rc<IgnoreFile>>,
    /// While this stays the same, so does the verdict of these rules and of the scope on each name.
    pub fingerprint: u64,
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
        let mut ignores = Self::of_repository(scope, dirs[top], (top > 0).then_some(root));
        for dir in dirs[1..].iter().rev() {
            ignores.add(dir, read(scope, &dir.join(GITIGNORE)), Some(root));
        }
        ignores
    }

    fn of_repository(scope: &Scope, top: &Path, above: Option<&Path>) -> Self {
        let mut ignores = Self { files: Vec::new(), fingerprint: scope.fingerprint };
        ignores.add(top, scope.global_ignores.as_ref().and_then(|path| read(scope, path)), above);
        ignores.add(top, read(scope, &top.join(EXCLUDE)), above);
        ignores
    }

    /// The rules inside a folder. As in git, those of a repository stop at one nested in it.
    pub fn inside(&self, scope: &Scope, path: &Path, dir: BorrowedFd, has: impl Fn(&str) -> bool) -> Self {
        let mut ignores = if has(".git") { Self::of_repository(scope, path, None) } else { self.clone() };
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
        let mut hasher = DefaultHasher::new();
        (self.fingerprint, dir, &bytes).hash(&mut hasher);
        self.fingerprint = hasher.finish();
        let (dir, above) = (dir.to_owned(), above.map(Path::to_owned));
        self.files.push(Rc::new(IgnoreFile { dir, bytes, above, matcher: OnceCell::new() }));
    }

    pub fn leave_out(&self, path: &Path, is_dir: bool) -> bool {
        let mut verdicts = self
            .files
            .iter()
            .rev()
            .map(|file| file.matcher.get_or_init(|| file.compile()).matched(path, is_dir));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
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

fn read(scope: &Scope, path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    scope.policy.open_read(path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
