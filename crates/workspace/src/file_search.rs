//! Finds files by a few letters of their path, for a client's `@` completion, among the names that their
//! workspace's owner already has.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use threadkeep_protocol::{FuzzyFileSearchMatchType, FuzzyFileSearchResult};
use threadkeep_sandbox::blocking;

use crate::Workspaces;
use crate::checkpoint::Reason;
use crate::parallel::SpareCores;
use crate::tree::{Folder, Tree};

/// Each root is watched for a while, so one search may name only this many different ones.
pub const MAX_SEARCH_ROOTS: usize = 64;
const MAX_RESULTS: usize = 50;
const MAX_QUERY_BYTES: usize = 1024;
/// Fewer names are matched sooner than a second thread starts.
const SMALL_SEARCH: usize = 5_000;

/// What a user has typed so far, and where to look for it.
pub struct FileSearch {
    pub query: String,
    /// Absolute. One that is no folder is passed over.
    pub roots: Vec<PathBuf>,
}

/// Ordered best first: by score, then the shorter path.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Found {
    score: Reverse<u32>,
    length: usize,
    path: String,
    is_folder: bool,
}

/// Tells the owners that nobody waits for a search any more.
#[derive(Default)]
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Workspaces {
    /// The best matches, best first, without what git ignores. Dropping the future cancels the search.
    pub async fn search_files(&self, search: FileSearch) -> std::io::Result<Vec<FuzzyFileSearchResult>> {
        let FileSearch { query, mut roots } = search;
        if query.trim().is_empty() || query.len() > MAX_QUERY_BYTES {
            return Ok(Vec::new());
        }
        let mut seen = HashSet::new();
        roots.retain(|root| seen.insert(root.as_os_str().to_owned()));
        if roots.len() > MAX_SEARCH_ROOTS {
            return Err(std::io::Error::other(format!(
                "a search takes at most {MAX_SEARCH_ROOTS} different roots"
            )));
        }
        self.recover().await;
        let real = |root: PathBuf| Some((root.canonicalize().ok().filter(|real| real.is_dir())?, root));
        let roots: Vec<_> = blocking(move || roots.into_iter().filter_map(real).collect()).await;

        let pattern =
            Arc::new(Pattern::new(&query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy));
        let (cancel, mut answers, mut all) = (CancelOnDrop::default(), Vec::new(), Vec::new());
        for (real, root) in roots {
            let (owner, pattern, is_cancelled) =
                (self.owner_for_search(real)?, pattern.clone(), cancel.0.clone());
            let answer = owner.ask(move |workspace, _| {
                let tree = if is_cancelled.load(Ordering::Relaxed) { None } else { workspace.searchable() };
                tree.map(|tree| best_matches(tree, &pattern, &is_cancelled)).unwrap_or_default()
            });
            answers.push((answer, root, owner));
        }
        for (answer, root, _owner) in answers {
            all.extend(answer.await.unwrap_or_default().into_iter().map(|found| (found, root.clone())));
        }
        all.sort();
        all.truncate(MAX_RESULTS);
        let mut ranking = Ranking::default();
        Ok(all.into_iter().map(|(found, root)| ranking.describe(&pattern, found, root)).collect())
    }
}

fn best_matches(tree: &Tree, pattern: &Pattern, is_cancelled: &AtomicBool) -> Vec<Found> {
    let (mut folders, mut names) = (Vec::new(), 0);
    if let Some(root) = tree.root() {
        root.walk_folders(Path::new(""), &|node, _| node.covered_folder().is_some(), &mut |path, folder| {
            names += folder.names.len();
            folders.extend(path.to_str().map(|path| (path.to_owned(), folder)));
        });
    }
    let mut own = Ranking::default();
    let rank = |(path, folder): (String, &Folder), ranking: &mut Ranking| {
        if !is_cancelled.load(Ordering::Relaxed) {
            ranking.add_folder(pattern, path, folder);
        }
    };
    let helped = SpareCores::new().for_each(folders.into_iter(), &mut own, |_| names > SMALL_SEARCH, rank);
    helped.into_iter().chain([own]).flat_map(|ranking| ranking.best).collect()
}

/// The best matches that one thread has found.
struct Ranking {
    matcher: Matcher,
    buffer: Vec<char>,
    /// The worst is on top.
    best: BinaryHeap<Found>,
}

impl Default for Ranking {
    fn default() -> Self {
        Self {
            matcher: Matcher::new(Config::DEFAULT.match_paths()),
            buffer: Vec::new(),
            best: BinaryHeap::new(),
        }
    }
}

impl Ranking {
    fn add_folder(&mut self, pattern: &Pattern, mut path: String, folder: &Folder) {
        if !path.is_empty() {
            path.push('/');
        }
        let folder_length = path.len();
        for (name, node) in &folder.names {
            let is_listed = !matches!(
                node.entry.left_out(),
                Some(Reason::Ignored | Reason::Protected | Reason::Repository)
            );
            let Some(name) = name.to_str().filter(|_| is_listed) else { continue };
            path.truncate(folder_length);
            path.push_str(name);
            let Some(score) = pattern.score(characters(&path, &mut self.buffer), &mut self.matcher) else {
                continue;
            };
            let rank = (Reverse(score), path.len(), path.as_str());
            if self.best.len() == MAX_RESULTS {
                if self
                    .best
                    .peek()
                    .is_some_and(|worst| (worst.score, worst.length, worst.path.as_str()) < rank)
                {
                    continue;
                }
                self.best.pop();
            }
            self.best.push(Found {
                score: rank.0,
                length: path.len(),
                path: path.clone(),
                is_folder: node.folder.is_some(),
            });
        }
    }

    fn describe(&mut self, pattern: &Pattern, found: Found, root: PathBuf) -> FuzzyFileSearchResult {
        let mut indices = Vec::new();
        pattern.indices(characters(&found.path, &mut self.buffer), &mut self.matcher, &mut indices);
        indices.sort_unstable();
        indices.dedup();
        FuzzyFileSearchResult {
            root,
            file_name: found.path.rsplit('/').next().unwrap_or_default().to_owned(),
            path: found.path.into(),
            match_type: if found.is_folder {
                FuzzyFileSearchMatchType::Directory
            } else {
                FuzzyFileSearchMatchType::File
            },
            score: found.score.0,
            indices: Some(indices),
        }
    }
}

/// The matcher's own conversion counts graphemes, and clients count characters.
fn characters<'a>(path: &'a str, buffer: &'a mut Vec<char>) -> Utf32Str<'a> {
    if path.is_ascii() {
        return Utf32Str::Ascii(path.as_bytes());
    }
    buffer.clear();
    buffer.extend(path.chars());
    Utf32Str::Unicode(buffer)
}
