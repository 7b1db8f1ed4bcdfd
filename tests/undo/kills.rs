//! Patches, reverts and merges that a kill cuts short.

use super::*;

const MANY: usize = 300;

fn with_many_files() -> Scene {
    let scene = Scene::new();
    (0..MANY).for_each(|n| drop(scene.world.write(format!("many/{n}"), "old\n")));
    scene
}

/// Kills the daemon as soon as the first of the many files has `content`.
fn crash_when_first_is(scene: &mut Scene, content: &str, start: impl FnOnce(&mut Scene)) {
    let daemon = scene.world.daemon_pid().unwrap();
    start(scene);
    let began = Instant::now();
    while scene.world.read("many/0") != content {
        assert!(began.elapsed() < Duration::from_secs(60), "the file never changed");
    }
    kill_process(daemon, Signal::KILL).unwrap();
    scene.world.wait_for_no_daemon();
}

fn patch_of_many() -> Step {
    Step::patch((0..MANY).map(|n| format!("*** Update File: many/{n}\n-old\n+new\n")).collect::<String>())
}

/// The different contents of the many files, among which there is no temporary one.
fn contents_of_many(scene: &Scene) -> BTreeSet<String> {
    assert_eq!(fs::read_dir(scene.world.work.join("many")).unwrap().count(), MANY);
    (0..MANY).map(|n| scene.world.read(format!("many/{n}"))).collect()
}

#[test]
fn a_kill_in_the_middle_of_a_patch_leaves_all_of_it_or_none() {
    let (mut scene, mut turn) = (with_many_files(), String::new());
    crash_when_first_is(&mut scene, "new\n", |scene| {
        turn = scene.begin([Step::shell("touch earlier"), patch_of_many()]);
    });
    scene.resume(&[]);
    assert_eq!((contents_of_many(&scene).len(), notes(&scene)), (1, 0));
    revert(&mut scene, &turn);
    assert!(contents_of_many(&scene) == ["old\n".to_owned()].into() && !scene.has("earlier"));
}

#[test]
fn a_killed_patch_is_tidied_even_if_its_thread_is_lost() {
    let mut scene = with_many_files();
    crash_when_first_is(&mut scene, "new\n", |scene| drop(scene.begin([patch_of_many()])));
    for suffix in ["", "-wal", "-shm"] {
        let _ = fs::remove_file(scene.world.home.path().join(format!("threads.sqlite{suffix}")));
    }
    let _editor = scene.world.editor();
    eventually("the notes are gone", || notes(&scene) == 0);
    assert_eq!(contents_of_many(&scene).len(), 1);
}

#[test]
fn a_revert_that_a_kill_cut_short_is_finished_by_the_next_daemon() {
    let mut scene = with_many_files();
    let turn = scene.play([Step::shell("for file in many/*; do echo new > $file; done")]);
    crash_when_first_is(&mut scene, "old\n", |scene| {
        let params = json!({"threadId": scene.thread, "beforeTurnId": turn, "restoreFiles": true});
        scene.editor.send(json!({"id": "revert", "method": "thread/revert", "params": params}));
    });
    scene.resume(&[]);
    assert_eq!((turns(&mut scene), notes(&scene)), (0, 0));
    assert_eq!(contents_of_many(&scene), ["old\n".to_owned()].into());
    scene.call("thread/revert/undo", json!({}));
    assert_eq!(contents_of_many(&scene), ["new\n".to_owned()].into());
}

#[test]
fn a_redo_that_a_kill_cut_short_is_finished_by_the_next_daemon() {
    let mut scene = with_many_files();
    let turn = scene.play([Step::shell("for file in many/*; do echo new > $file; done")]);
    revert(&mut scene, &turn);
    crash_when_first_is(&mut scene, "new\n", |scene| {
        let params = json!({"threadId": scene.thread});
        scene.editor.send(json!({"id": "redo", "method": "thread/revert/undo", "params": params}));
    });
    scene.resume(&[]);
    assert_eq!((turns(&mut scene), notes(&scene)), (1, 0));
    assert_eq!(contents_of_many(&scene), ["new\n".to_owned()].into());
}

#[test]
fn a_client_that_is_quicker_than_the_recovery_finds_a_revert_finished() {
    let mut scene = with_many_files();
    let turn = scene.play([Step::shell("for file in many/*; do echo new > $file; done")]);
    crash_when_first_is(&mut scene, "old\n", |scene| {
        let params = json!({"threadId": scene.thread, "beforeTurnId": turn, "restoreFiles": true});
        scene.editor.send(json!({"id": "revert", "method": "thread/revert", "params": params}));
    });
    // The new daemon's own round of the markers misses this one.
    let [markers, aside] = ["unfinished", "aside"].map(|name| scene.world.home.path().join(name));
    fs::rename(&markers, &aside).unwrap();
    let _first = scene.world.editor();
    fs::rename(&aside, &markers).unwrap();
    scene.resume(&[]);
    assert_eq!((contents_of_many(&scene), notes(&scene)), (["old\n".to_owned()].into(), 0));
}

#[test]
fn a_merge_that_a_kill_cut_short_is_finished_by_the_next_daemon() {
    let world = with_many_files().world;
    let commit =
        ["-c", "user.name=u", "-c", "user.email=u@example.invalid", "commit", "-qm.", "--allow-empty"];
    assert!(
        std::process::Command::new("git").args(commit).current_dir(&world.work).status().unwrap().success()
    );
    let mut scene = Scene::start(world, json!({"worktree": true}));
    scene.shell("for file in many/*; do echo new > $file; done");
    crash_when_first_is(&mut scene, "new\n", |scene| {
        let params = json!({"threadId": scene.thread});
        scene.editor.send(json!({"id": "merge", "method": "thread/worktree/merge", "params": params}));
    });
    scene.resume(&[]);
    assert_eq!(contents_of_many(&scene), ["new\n".to_owned()].into());
    scene.call("thread/revert/undo", json!({}));
    assert_eq!(contents_of_many(&scene), ["old\n".to_owned()].into());
}
