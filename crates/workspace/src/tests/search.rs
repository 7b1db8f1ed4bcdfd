//! File search.

use std::path::PathBuf;

use threadkeep_protocol::{FuzzyFileSearchMatchType, FuzzyFileSearchResult};

use super::{World, block_on};
use crate::FileSearch;

fn found(world: &World, query: &str) -> Vec<FuzzyFileSearchResult> {
    let roots = vec![world.work.join("missing"), world.work.clone(), world.work.clone()];
    block_on(world.workspaces.search_files(FileSearch { query: query.into(), roots })).unwrap()
}

fn paths(world: &World, query: &str) -> Vec<PathBuf> {
    found(world, query).into_iter().map(|result| result.path).collect()
}

#[test]
fn the_closest_come_first_and_ignored_files_not_at_all() {
    let world = World::new(
        "mkdir .git target src .ci my; echo target > .gitignore; touch .git/main target/main src/main.rs .ci/main my/admin.rs lib.rs",
    );
    assert_eq!(paths(&world, "MAIN"), [".ci/main", "src/main.rs", "my/admin.rs"].map(PathBuf::from));
    assert!(found(&world, " ").is_empty() && world.store.sizes().unwrap().blobs == 0);
}

#[cfg(target_os = "linux")]
#[test]
fn the_names_follow_the_user_and_the_agent() {
    let world = World::new("touch first.rs");
    assert_eq!(paths(&world, ".rs"), [PathBuf::from("first.rs")]);
    world.sh("mv first.rs second.rs");
    assert_eq!(paths(&world, ".rs"), [PathBuf::from("second.rs")]);
    assert_eq!(world.changed(&world.turn("mv second.rs third.rs")), ["second.rs", "third.rs"]);
    assert_eq!(paths(&world, ".rs"), [PathBuf::from("third.rs")]);
}

#[test]
fn a_result_names_its_kind_and_the_characters_that_matched() {
    let results = found(&World::new("mkdir -p 'é/[id]'; touch 'é/[id]/page.ts'"), "[id]");
    assert_eq!((&*results[0].file_name, &results[0].indices), ("[id]", &Some(vec![2, 3, 4, 5])));
    assert_eq!(results[0].match_type, FuzzyFileSearchMatchType::Directory);
    assert_eq!(results[1].match_type, FuzzyFileSearchMatchType::File);
}

#[test]
fn a_large_search_gives_the_best_fifty_in_order() {
    let world = World::new("for n in $(seq 10 69); do mkdir $n; (cd $n; touch $(seq -f file%g 100)); done");
    let expected: Vec<_> = (10..60).map(|n| PathBuf::from(format!("{n}/file7"))).collect();
    assert_eq!(paths(&world, "file7"), expected);
}
