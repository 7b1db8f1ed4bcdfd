//! Git's rules in one folder: what it would ignore, and which files are byte for byte their blobs. Its
//! ignore files apply whether or not the folder is a repository.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use gix_hash::ObjectId;
use gix_zlib::Inflate;
use rustix::fs::Stat;
use threadkeep_sandbox::git::repository_around;

use crate::disk;
use crate::git::{Attributes, GitContext, MAX_RULES_BYTES, Patterns, Repository, Tracked};

const GITIGNORE: &str = ".gitignore";
const GITATTRIBUTES: &str = ".gitattributes";
/// A change to one of these names changes the rules of its folder.
pub(super) const RULE_NAMES: [&str; 3] = [".git", GITIGNORE, GITATTRIBUTES];

/// The rules in force in one folder.
pub(super) struct Rules {
    pub repository: Arc<Repository>,
    /// While this stays the same, so does the verdict on each name, unless the index changes.
    pub fingerprint: u64,
    /// Outermost first.
    ignores: Vec<Arc<Patterns>>,
    attributes: Vec<Arc<Attributes>>,
    /// The folder and the rules around it. Absent in the top of a workspace or a repository, which is
    /// never ignored.
    outer: Option<(PathBuf, Arc<Rules>)>,
    /// An ignored folder is entered for what git tracks in it, and everything else there is ignored.
    is_ignored: OnceLock<bool>,
    /// The files that were read from where no watch reaches, each with its digest.
    unwatched: Vec<(PathBuf, u64)>,
}

impl Rules {
    /// The rules inside a folder, which `has` the names that it is asked about. As in git, those of a
    /// repository stop at one nested in it. The workspace's root has no `outer` rules.
    pub fn inside(
        context: &GitContext,
        outer: Option<&Arc<Self>>,
        (path, dir): (&Path, BorrowedFd),
        has: impl Fn(&str) -> bool,
    ) -> Self {
        let mut rules = match outer {
            Some(outer) if !has(".git") => Self {
                repository: outer.repository.clone(),
                fingerprint: outer.fingerprint,
                ignores: outer.ignores.clone(),
                attributes: outer.attributes.clone(),
                outer: Some((path.to_owned(), outer.clone())),
                is_ignored: OnceLock::new(),
                unwatched: Vec::new(),
            },
            // Its `.git` may not have a `HEAD` yet, and no event would tell of one.
            Some(_) => Self::from_top(context, path, path),
            None => Self::from_top(context, repository_around(path).unwrap_or(path), path),
        };
        let read = |name: &str| {
            let is_there = has(name) && !context.root.hidden_inside().any(|hidden| hidden == path.join(name));
            is_there.then(|| disk::read_file(dir, OsStr::new(name), MAX_RULES_BYTES).ok()?)?
        };
        rules.add_ignores(path, read(GITIGNORE), None);
        rules.add_attributes(path, read(GITATTRIBUTES));
        rules
    }

    /// The rules that reach `path` from the top of its repository, without its own files.
    fn from_top(context: &GitContext, top: &Path, path: &Path) -> Self {
        let dirs: Vec<_> = path.ancestors().take_while(|dir| dir.starts_with(top)).collect();
        let above = (top != path).then_some(path);
        let repository = Arc::new(Repository::open(context, top));
        let mut rules = Self {
            repository: repository.clone(),
            fingerprint: 0,
            ignores: Vec::new(),
            attributes: Vec::new(),
            outer: None,
            is_ignored: OnceLock::new(),
            unwatched: Vec::new(),
        };
        rules.depend_on((top, &repository.git_dirs, repository.converts_line_ends));
        let files = |outside: &[PathBuf], name: &str| {
            let outside = outside.iter().map(|file| (top, file.clone()));
            outside.chain(dirs[1..].iter().rev().map(|dir| (*dir, dir.join(name)))).collect::<Vec<_>>()
        };
        for (dir, file) in files(&repository.ignore_files, GITIGNORE) {
            let bytes = rules.read_unwatched(context, file);
            rules.add_ignores(dir, bytes, above);
        }
        for (dir, file) in files(&repository.attributes_files, GITATTRIBUTES) {
            let bytes = rules.read_unwatched(context, file);
            rules.add_attributes(dir, bytes);
        }
        rules
    }

    fn read_unwatched(&mut self, context: &GitContext, file: PathBuf) -> Option<Vec<u8>> {
        let digest = disk::digest_at(&file);
        let bytes = context.root.read(&file, MAX_RULES_BYTES);
        self.depend_on(digest);
        self.unwatched.push((file, digest));
        bytes
    }

    /// `above` is the workspace's root, if the file lies above it.
    fn add_ignores(&mut self, dir: &Path, bytes: Option<Vec<u8>>, above: Option<&Path>) {
        let Some(bytes) = bytes else { return };
        self.depend_on((GITIGNORE, dir, &bytes));
        let patterns = Patterns::parse(dir, &bytes);
        // A repository that ignores the whole workspace, as one of dotfiles does, has no say inside it.
        let mut folders = above.into_iter().flat_map(Path::ancestors);
        if folders.find_map(|folder| patterns.verdict(folder, true)) != Some(true) {
            self.ignores.push(Arc::new(patterns));
        }
    }

    fn add_attributes(&mut self, dir: &Path, bytes: Option<Vec<u8>>) {
        let Some(bytes) = bytes else { return };
        self.depend_on((GITATTRIBUTES, dir, &bytes));
        self.attributes.push(Arc::new(Attributes::parse(dir, &bytes)));
    }

    fn depend_on(&mut self, fact: impl Hash) {
        let mut hasher = DefaultHasher::new();
        (self.fingerprint, fact).hash(&mut hasher);
        self.fingerprint = hasher.finish();
    }

    /// Whether these are the rules of the top of a workspace or a repository.
    pub fn is_top(&self) -> bool {
        self.outer.is_none()
    }

    /// Whether a file that they were read from, and that no watch reaches, has changed.
    pub fn is_outdated(&self) -> bool {
        self.unwatched.iter().any(|(file, digest)| disk::digest_at(file) != *digest)
    }

    fn matches(&self, path: &Path, is_dir: bool) -> bool {
        if let Some((folder, outer)) = &self.outer
            && *self.is_ignored.get_or_init(|| outer.matches(folder, true))
        {
            return true;
        }
        self.ignores.iter().rev().find_map(|patterns| patterns.verdict(path, is_dir)) == Some(true)
    }
}

/// Answers for the names of one folder during one scan. It reads the index when it is first needed.
pub(super) struct FolderRules<'a> {
    context: &'a GitContext,
    path: &'a Path,
    pub rules: &'a Arc<Rules>,
    is_index_at_hand: bool,
    tracked: OnceLock<(Arc<Tracked>, Range<usize>)>,
}

impl<'a> FolderRules<'a> {
    pub fn new(context: &'a GitContext, path: &'a Path, rules: &'a Arc<Rules>) -> Self {
        let is_index_at_hand = !rules.repository.is_index_put_away();
        Self { context, path, rules, is_index_at_hand, tracked: OnceLock::new() }
    }

    fn tracked(&self) -> &(Arc<Tracked>, Range<usize>) {
        self.tracked.get_or_init(|| {
            let tracked = self.rules.repository.tracked(self.context);
            let entries = tracked.index.below(self.rules.repository.relative(self.path));
            (tracked, entries)
        })
    }

    pub fn ignores(&self, path: &Path, is_dir: bool) -> bool {
        let is_tracked = || {
            let (tracked, entries) = self.tracked();
            tracked.index.reaches(entries.clone(), self.rules.repository.relative(path))
        };
        // Looking a name up is quicker than matching it, unless the index has to be read first.
        if self.is_index_at_hand && is_tracked() {
            return false;
        }
        self.rules.matches(path, is_dir) && !is_tracked()
    }

    /// The packed blob that has exactly the bytes of a regular file.
    pub fn blob_of(&self, path: &Path, stat: &Stat, inflate: &mut Option<Inflate>) -> Option<ObjectId> {
        if !self.is_index_at_hand {
            return None;
        }
        let (Rules { repository, attributes, .. }, (tracked, entries)) = (&**self.rules, self.tracked());
        let id = tracked.index.blob_of(entries.clone(), repository.relative(path), stat)?;
        let pack = tracked.packs.iter().find(|pack| pack.contains(&id))?;
        if attributes.iter().any(|file| file.may_rewrite(path)) {
            return None;
        }
        let may_differ =
            repository.converts_line_ends || attributes.iter().any(|file| file.converts_line_ends);
        if may_differ && pack.size_of(&id, inflate.get_or_insert_default()) != Some(stat.st_size as u64) {
            return None;
        }
        Some(id)
    }
}
