//! Restarts, sharing, deletion and pruning.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

use threadkeep_store::Append;

use super::{THREAD, World, block_on};
use crate::checkpoint::{CheckpointError, Limits, Reason};

fn second_thread(world: &World) -> &'static str {
    world.append(Append { thread: "other".into(), entries: vec![vec![]], ..Append::default() });
    "other"
}

#[test]
fn an_unchanged_tree_costs_no_write_even_after_a_restart() {
    let mut world =
        World::new("mkdir dir; echo x > dir/file; echo '*.o' > .gitignore; touch a.o; ln -s dir link");
    let other = second_thread(&world);
    world.undo.take(&world.scope, THREAD).unwrap();
    let wal = world.dir.path().join("store.db-wal");
    let written = std::fs::read(&wal).unwrap();
    for _ in 0..2 {
        let checkpoint = world.undo.take(&world.scope, other).unwrap();
        assert!(world.undo.changes(&checkpoint).unwrap().is_empty());
        world.undo.forget(THREAD);
        world.undo.forget(other);
        world.restart();
    }
    assert!(std::fs::read(&wal).unwrap() == written);
}

#[test]
fn after_a_crash_a_turn_owns_only_what_changed_before_it_stopped() {
    let mut world = World::new("echo .env > .gitignore; mkdir dir; echo old | tee .env a b dir/c >/dev/null");
    let checkpoint = world.begin();
    let id = world.undo.persist(&checkpoint).unwrap();
    world.undo.include(&checkpoint, &[".env".into()]).unwrap();
    world.sh("rm dir/c; echo turn | tee .env a >/dev/null; touch ../stopped");
    let changed_at = |name: &str| {
        let metadata = world.work.join(name).metadata().unwrap();
        UNIX_EPOCH + Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32)
    };
    let stopped = changed_at("../stopped");
    while changed_at("b") <= stopped {
        world.sh("echo user > b");
    }
    drop(checkpoint);
    world.restart();
    // Another thread's turn must not free what the crashed one began with.
    world.undo.release(world.undo.take(&world.scope, second_thread(&world)).unwrap()).unwrap();

    let checkpoint = world.undo.load(id, &world.scope, THREAD).unwrap();
    world.undo.disown_after(&checkpoint, stopped).unwrap();
    // What a recovery touches stays the turn's.
    world.sh("touch a dir");
    let set = world.undo.changes(&checkpoint).unwrap();
    world.undo.release(checkpoint).unwrap();
    assert_eq!(world.skipped(&set), [("b".into(), Reason::ChangedLater)]);
    world.revert(&[&set]);
    assert_eq!(
        [".env", "a", "b", "dir/c"].map(|name| world.read(name)),
        ["old\n", "old\n", "user\n", "old\n"]
    );
    assert!(matches!(world.undo.load(id, &world.scope, THREAD), Err(CheckpointError::Pruned)));
}

#[test]
fn a_checkpoint_outlasts_what_other_threads_do() {
    let world = World::new("echo first > file");
    let other = second_thread(&world);
    world.undo.take(&world.scope, other).unwrap();
    let checkpoint = world.undo.take(&world.scope, THREAD).unwrap();
    world.sh("echo second > file");
    world.undo.release(world.undo.take(&world.scope, other).unwrap()).unwrap();
    block_on(world.store.delete(other)).unwrap();
    world.revert(&[&world.end(checkpoint)]);
    assert_eq!(world.read("file"), "first\n");
}

#[test]
fn checkpoints_go_with_their_thread_but_stay_for_its_forks() {
    let world = World::new("echo old > file; echo idle > idle");
    let shared = world.turn("echo new > file");
    world.append(Append { thread: THREAD.into(), first_seq: 1, entries: vec![vec![]], ..Append::default() });
    let parent = Some((THREAD.into(), 2));
    world.append(Append { thread: "fork".into(), parent, first_seq: 2, ..Append::default() });
    world.turn("echo later > later");
    block_on(world.store.delete(THREAD)).unwrap();
    assert!(!world.has_stored("later\n") && !world.has_stored("idle\n"));

    world.undo.apply(world.undo.stage(world.plan(&[&shared]), "fork").unwrap()).unwrap();
    assert_eq!(world.read("file"), "old\n");
    world.undo.take(&world.scope, "fork").unwrap();
    assert!(world.has_stored("idle\n"), "the workspace is read again");
    block_on(world.store.delete("fork")).unwrap();
    let sizes = world.store.sizes().unwrap();
    assert_eq!((sizes.blobs, sizes.workspaces), (0, 0));
}

#[test]
fn the_oldest_changes_are_pruned_and_a_revert_says_so() {
    let world = World::with(Limits { history_bytes: 20_000, ..Limits::default() }, "");
    let sets: Vec<_> = (0..8).map(|n| world.turn(&format!("seq {n} 1000 > file"))).collect();
    let error = world.undo.plan_revert(&sets, &world.scope).unwrap_err();
    assert!(error.to_string().contains("pruned"), "{error}");
    world.revert(&[&sets[6], &sets[7]]);
    assert!(world.read("file").starts_with("5\n"));
}

#[test]
fn a_workspace_past_the_budget_is_dropped_between_turns_only() {
    let world =
        World::with(Limits { workspace_bytes: 1, ..Limits::default() }, "echo old > a; echo idle > b");
    let checkpoint = world.begin();
    world.undo.release(world.undo.take(&world.scope, second_thread(&world)).unwrap()).unwrap();
    world.sh("echo new > a");
    let set = world.end(checkpoint);
    assert!(!world.has_stored("idle\n"));
    world.revert(&[&set, &world.turn("rm b")]);
    assert_eq!([world.read("a"), world.read("b")], ["old\n", "idle\n"]);
}
