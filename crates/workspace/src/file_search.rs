//! Finds files by a few letters of their path, for a client's `@` completion.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ignore::WalkBuilder;
use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use threadkeep_protocol::{FuzzyFileSearchMatchType, FuzzyFileSearchResult};

const MAX_RESULTS: usize = 50;
const MAX_QUERY_BYTES: usize = 1024;
/// Somebody is typing, so a huge tree gets the best matches found in this time.
const MAX_TIME: Duration = Duration::from_secs(3);

/// Ordered best first: by score, then the shorter path.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Found<'a> {
    score: Reverse<u32>,
    length: usize,
    path: String,
    root: &'a Path,
    is_folder: bool,
}

/// The best matches under `roots`, best first, without what git ignores. Blocks.
pub fn search(query: &str, roots: &[PathBuf]) -> Vec<FuzzyFileSearchResult> {
    if query.trim().is_empty() || query.len() > MAX_QUERY_BYTES {
        return Vec::new();
    }
    let pattern = Pattern::new(query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
    let mut matcher = Matcher::new(Config::DEFAULT.match_paths());
    let mut buffer = Vec::new();
    let mut best = BinaryHeap::new();
    let began = Instant::now();
    let entries = roots.iter().flat_map(|root| {
        let walk =
            WalkBuilder::new(root).hidden(false).filter_entry(|entry| entry.file_name() != ".git").build();
        walk.flatten().map(move |entry| (root, entry))
    });
    for (root, entry) in entries.take_while(|_| began.elapsed() < MAX_TIME) {
        let Some(path) = entry.path().strip_prefix(root).ok().and_then(Path::to_str) else { continue };
        if let Some(score) = pattern.score(characters(path, &mut buffer), &mut matcher) {
            let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
            best.push(Found {
                score: Reverse(score),
                length: path.len(),
                path: path.to_owned(),
                root,
                is_folder,
            });
            if best.len() > MAX_RESULTS {
                best.pop();
            }
        }
    }
    let describe = |Found { score, path, root, is_folder, .. }| {
        let mut indices = Vec::new();
        pattern.indices(characters(&path, &mut buffer), &mut matcher, &mut indices);
        indices.sort_unstable();
        indices.dedup();
        FuzzyFileSearchResult {
            root: root.to_owned(),
            file_name: path.rsplit('/').next().unwrap_or_default().to_owned(),
            path: path.into(),
            match_type: if is_folder {
                FuzzyFileSearchMatchType::Directory
            } else {
                FuzzyFileSearchMatchType::File
            },
            score: score.0,
            indices: Some(indices),
        }
    };
    best.into_sorted_vec().into_iter().map(describe).collect()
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn found(query: &str, files: &[&str]) -> Vec<FuzzyFileSearchResult> {
        let dir = tempfile::tempdir().unwrap();
        for file in files.iter().map(|name| dir.path().join(name)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "target\n").unwrap();
        }
        search(query, &[dir.path().join("missing"), dir.path().to_owned()])
    }

    #[test]
    fn the_closest_come_first_and_ignored_files_not_at_all() {
        let files =
            [".git/main", ".gitignore", "target/main", "src/main.rs", ".ci/main", "my/admin.rs", "lib.rs"];
        let paths: Vec<_> = found("MAIN", &files).into_iter().map(|result| result.path).collect();
        assert_eq!(paths, [".ci/main", "src/main.rs", "my/admin.rs"].map(PathBuf::from));
        assert!(found(" ", &files).is_empty());
    }

    #[test]
    fn a_result_names_its_kind_and_the_characters_that_matched() {
        let results = found("[id]", &["é/[id]/page.ts"]);
        assert_eq!((&*results[0].file_name, &results[0].indices), ("[id]", &Some(vec![2, 3, 4, 5])));
        assert_eq!(results[0].match_type, FuzzyFileSearchMatchType::Directory);
        assert_eq!(results[1].match_type, FuzzyFileSearchMatchType::File);
    }

    #[test]
    fn results_are_limited() {
        let names: Vec<_> = (0..2 * MAX_RESULTS).map(|number| format!("file{number}")).collect();
        assert_eq!(found("file", &names.iter().map(String::as_str).collect::<Vec<_>>()).len(), MAX_RESULTS);
    }
}
