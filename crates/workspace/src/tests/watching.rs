//! The changes that events alone would miss, with the watcher and without.

use super::{THREAD, WATCH_LIMITS, World, block_on};
use crate::checkpoint::Limits;

#[test]
fn changes_that_send_no_plain_event_are_seen() {
    let cases: [(&str, &str, &[&str]); 7] = [
        ("", "mkdir -p a/b/c; echo x > a/b/c/file", &["a", "a/b", "a/b/c", "a/b/c/file"]),
        ("mkdir dir; echo x > dir/file; ln dir/file ../outside", "echo y >> ../outside", &["dir/file"]),
        ("mkdir a b; echo x > a/file", "ln a/file b/link; echo y >> b/link", &["a/file", "b/link"]),
        ("mkdir a b; echo a > a/file; echo b > b/file", "mv a c; mv b a; mv c b", &["a/file", "b/file"]),
        (
            "mkdir -p a/deep; echo x > a/deep/file",
            "rm -r a; mkdir -p a/deep; echo y > a/deep/file",
            &["a/deep/file"],
        ),
        ("echo x > file", "cd ..; mv work gone; mkdir work; echo y > work/file", &["file"]),
        ("echo x > file", "cd ..; rm -r work; mkdir work; echo y > work/file", &["file"]),
    ];
    for max_watches in WATCH_LIMITS {
        for (start, command, expected) in cases {
            let world = World::with(Limits::default(), max_watches, start);
            assert_eq!(world.changed(&world.turn(command)), expected, "{command} with {max_watches} watches");
            // Every folder is still watched, wherever it now is.
            let again = world.turn("for file in $(find . -type f); do echo z >> $file; done");
            let files = world.state().values().filter(|(mode, _)| mode >> 12 == 0o10).count();
            assert_eq!(world.changed(&again).len(), files, "after {command} with {max_watches} watches");
        }
    }
}

#[test]
fn more_changes_than_the_kernel_queues_are_all_seen() {
    const FILES: usize = 9_000;
    let world = World::new("mkdir dir");
    let turn = world.new_turn(THREAD);
    let command = world.begin(&turn);
    // While the owner is busy, nobody empties the queue.
    let (release, released) = std::sync::mpsc::channel::<()>();
    world.workspaces.owner_for_search(world.work.clone()).unwrap().tell(move |_| _ = released.recv());
    (0..FILES).for_each(|n| std::fs::write(world.work.join(format!("dir/{n}")), "x").unwrap());
    drop(release);
    block_on(command.end());
    assert_eq!(block_on(world.workspaces.finish_turn(&turn)).unwrap().files.len(), FILES);
}

#[cfg(target_os = "linux")]
#[test]
fn a_later_command_lists_no_folder_that_has_not_changed() {
    let world = World::new(
        "echo node_modules > .gitignore; for n in $(seq 50); do mkdir -p src/$n node_modules/$n; touch src/$n/a; done",
    );
    world.turn("true");
    let turn = world.new_turn(THREAD);
    world.command(&turn, "echo x > src/7/a; touch node_modules/7/built");
    assert_eq!(world.workspaces.progress(&world.scope).names_seen, 3);
}

#[test]
fn a_folder_that_goes_out_of_view_and_comes_back_is_watched_again() {
    let world = World::new("mkdir -p dir/deep; echo x > dir/deep/file");
    for (ignored, expected) in [("", 1), ("dir", 0), ("", 1), ("deep", 0), ("", 1)] {
        world.sh(&format!("echo {ignored} > .gitignore"));
        assert_eq!(world.changed(&world.turn("echo x >> dir/deep/file")).len(), expected, "{ignored}");
    }
}

#[test]
fn an_ignored_folder_that_a_command_fills_is_not_followed_file_by_file() {
    let world = World::new("echo data > .gitignore; mkdir data");
    world.turn("cd data; seq -f %0240g 5000 | xargs touch");
    // Some file systems do not count the names' length in a folder's size.
    let is_crowded = world.work.join("data").metadata().unwrap().len() > 1 << 20;
    let set = world.turn("rm data/*0001");
    assert_eq!(world.skipped(&set).is_empty(), is_crowded);
}
