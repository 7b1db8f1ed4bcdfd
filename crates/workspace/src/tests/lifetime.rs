//! Restarts, sharing, deletion and pruning.

use std::path::Path;
use std::time::SystemTime;

use threadkeep_store::{Append, Store};

use super::{OTHER, THREAD, World, block_on};
use crate::checkpoint::{CheckpointId, Checkpoints, Limits, Reason, Selection};
use crate::{Scope, Workspaces};

fn manifests(world: &World) -> usize {
    std::fs::read_dir(world.options.folder.as_ref().unwrap()).unwrap().count()
}

#[test]
fn an_unchanged_tree_costs_no_write_to_the_store_even_after_a_restart() {
    let mut world =
        World::new("mkdir dir; echo x > dir/file; echo '*.o' > .gitignore; touch a.o; ln -s dir link");
    world.turn("true");
    let wal = world.dir.path().join("store.db-wal");
    let written = std::fs::read(&wal).unwrap();
    for _ in 0..2 {
        assert!(world.turn("true").is_empty());
        world.restart();
    }
    assert!(std::fs::read(&wal).unwrap() == written);
}

#[test]
fn a_question_copies_nothing() {
    let world = World::new("echo private > file");
    block_on(world.workspaces.recover());
    world.workspaces.prepare(&world.scope, THREAD);
    block_on(world.workspaces.owner_for_search(world.work.clone()).unwrap().ask(|_, _| ()));
    assert!(world.store.sizes().unwrap().blobs == 0 && !world.options.folder.as_ref().unwrap().exists());
}

#[test]
fn after_a_crash_a_command_owns_only_what_changed_before_it_stopped() {
    let mut world = World::new("echo .env > .gitignore; mkdir dir; echo old | tee .env a b dir/c >/dev/null");
    super::next_tick();
    world.sh("git init -q; git add -A; git commit -qm first; git repack -qad");
    let turn = world.new_turn(THREAD);
    world.patch(&turn, &[".env"], "echo turn > .env");
    let command = world.begin(&turn);
    world.sh("rm dir/c; echo turn > a");
    world.crash(command);
    world.sh("echo user > b; git add -A");

    // Another thread's turn comes first, and must not lose what the crashed one began with.
    world.command(&world.new_turn(OTHER), "true");
    let set = world.finish(&world.resume(&turn));
    assert_eq!(world.skipped(&set), [("b".into(), Reason::ChangedLater)]);
    world.revert(&[&set]);
    assert_eq!(
        [".env", "a", "b", "dir/c"].map(|name| world.read(name)),
        ["old\n", "old\n", "user\n", "old\n"]
    );
    assert_eq!(manifests(&world), 1);
}

#[test]
fn a_crash_that_cost_the_manifest_its_end_is_named_and_takes_nothing_back() {
    let mut world = World::new("echo first > file");
    world.turn("true");
    world.sh("echo mine > file");
    let turn = world.new_turn(THREAD);
    let command = world.begin(&turn);
    world.sh("echo turn > file");
    world.crash(command);
    world.sh("truncate -s -1 ../workspaces+/*.tree");
    let set = world.finish(&world.resume(&turn));
    assert_eq!((world.changed(&set), world.skipped(&set)), (vec![], vec![(String::new(), Reason::NotKept)]));
}

#[test]
fn a_command_outlasts_the_deletion_of_the_thread_that_made_the_copies() {
    let world = World::new("echo first > file");
    world.command(&world.new_turn(OTHER), "true");
    let turn = world.new_turn(THREAD);
    let command = world.begin(&turn);
    world.sh("echo second > file");
    block_on(world.store.delete(OTHER)).unwrap();
    block_on(command.end());
    world.revert(&[&world.finish(&turn)]);
    assert_eq!(world.read("file"), "first\n");
}

#[test]
fn checkpoints_go_with_their_thread_but_stay_for_its_forks() {
    let world = World::new("echo old > file; echo idle > idle");
    let delete = |thread| {
        block_on(world.store.delete(thread)).unwrap();
        block_on(world.workspaces.remove_deleted());
    };
    let shared = world.turn("echo new > file");
    world.append(Append { thread: THREAD.into(), first_seq: 1, entries: vec![vec![]], ..Append::default() });
    let parent = Some((THREAD.into(), 2));
    world.append(Append { thread: "fork".into(), parent, first_seq: 2, ..Append::default() });
    world.turn("echo later > later");
    delete(THREAD);
    assert!(!world.has_stored("later\n") && !world.has_stored("idle\n") && manifests(&world) == 0);

    world.undo.apply(world.undo.stage(world.plan(&[&shared]), "fork").unwrap()).unwrap();
    assert_eq!(world.read("file"), "old\n");
    world.command(&world.new_turn("fork"), "true");
    assert!(world.has_stored("idle\n"), "the workspace is read again");
    delete("fork");
    let sizes = world.store.sizes().unwrap();
    assert_eq!((sizes.blobs, sizes.workspaces, manifests(&world)), (0, 0, 0));
}

#[test]
fn the_oldest_changes_are_pruned_and_a_revert_says_so() {
    let world = World::with(Limits { history_bytes: 20_000, ..Limits::default() }, usize::MAX, "");
    let sets: Vec<_> = (0..8).map(|n| world.turn(&format!("seq {n} 1000 > file"))).collect();
    world.workspaces.prune(&world.undo);
    let error = world.undo.plan_revert(&sets, &world.scope, &Selection::default()).unwrap_err();
    assert!(error.to_string().contains("pruned"), "{error}");
    world.revert(&[&sets[6], &sets[7]]);
    assert!(world.read("file").starts_with("5\n"));
}

#[test]
fn a_workspace_past_the_budget_is_dropped_only_when_it_has_no_owner() {
    let limits = Limits { workspace_bytes: 1, ..Limits::default() };
    let mut world = World::with(limits, usize::MAX, "echo old > a; echo idle > b");
    let set = world.turn("echo new > a");
    world.workspaces.prune(&world.undo);
    assert!(world.has_stored("idle\n"));
    world.restart();
    world.workspaces.prune(&world.undo);
    assert!(!world.has_stored("idle\n") && manifests(&world) == 0);
    world.revert(&[&set, &world.turn("rm b")]);
    assert_eq!([world.read("a"), world.read("b")], ["old\n", "idle\n"]);
}

#[test]
fn copies_of_what_the_user_has_replaced_are_freed() {
    let mut world = World::new("echo outdated > file");
    world.turn("true");
    world.sh("echo current > file");
    world.restart();
    world.turn("true");
    assert!(world.has_stored("current\n") && !world.has_stored("outdated\n"));
}

/// The fixture's turn had applied a patch and run a command. It names its files by their real paths.
#[test]
fn a_turn_that_format_1_left_open_is_taken_back() {
    let (mut world, thread) = (World::new(""), "01a2d085-ea09-74d9-9f6f-da1501f3e905");
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/store-1-checkpoints");
    let store = world.dir.path().join("old.db");
    std::fs::copy(fixture.join("threads.sqlite"), &store).unwrap();
    world.undo = Checkpoints::new(Store::open(store).unwrap(), Limits::default());
    world.workspaces = Workspaces::new(world.undo.clone(), world.options.clone());
    world.work = "/tmp/threadkeep-fixture/open".into();
    std::fs::create_dir_all(&world.work).unwrap();
    let alone = std::fs::File::open(&world.work).unwrap();
    alone.lock().unwrap();
    world.scope = Scope::new(super::spec(&world.work));
    world.sh("rm -rf ./*; echo edited after > edited; echo patched after > patched; echo idle before > idle; echo made > made");

    let id = CheckpointId(1_798_794_766_884_374);
    let turn = block_on(world.workspaces.resume_turn(thread, id, &world.scope, SystemTime::now())).unwrap();
    let plan = world.plan(&[&world.finish(&turn)]);
    world.undo.apply(world.undo.stage(plan, thread).unwrap()).unwrap();
    for name in ["edited", "patched", "old/gone", "idle"] {
        assert_eq!(world.read(name), format!("{name} before\n"));
    }
    assert_eq!(world.read("made"), "absent");
}
