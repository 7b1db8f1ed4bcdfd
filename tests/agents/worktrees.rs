//! Children that work in worktrees of their own.

use std::path::PathBuf;

use super::*;
use crate::scene::{cli, printed};

/// A project with one commit, which has `file`.
fn project() -> World {
    let world = World::new();
    world.write("file", "one\n\n\n\n\ntwo\n");
    for arguments in ["add .", "-c user.name=u -c user.email=u@example.invalid commit -qm first"] {
        let mut git = std::process::Command::new("git");
        assert!(git.args(arguments.split(' ')).current_dir(&world.work).status().unwrap().success());
    }
    world
}

fn spawn_apart(name: &str) -> Step {
    Step::reply([spawn_with(name, json!({"worktree": true}))])
}

fn merge(name: &str) -> Step {
    Step::call("merge_agent", json!({"target": name}))
}

fn folder_of(scene: &mut Scene, child: usize) -> PathBuf {
    text(&scene.children()[child]["cwd"]).into()
}

#[test]
fn children_work_apart_in_worktrees_which_the_parent_merges() {
    let mut scene = Scene::start(project(), json!({}));
    let edit = |script: &str| vec![Step::shell(format!("sed -i {script} file")), Step::say("EDITED")];
    let mut parent = Vec::new();
    for name in ["a", "b", "c"] {
        parent.extend([spawn_apart(name), wait()]);
    }
    parent.extend([Step::shell("cat file"), merge("a"), merge("b"), merge("c")]);
    let (a, b, c) = (edit("s/one/A/"), edit("s/two/B/"), edit("s/one/C/"));
    cast(&scene.world, [(ROOT, parent), ("/root/a", a), ("/root/b", b), ("/root/c", c)]);
    let turn = scene.say("go");

    let outputs = last_of(&scene.world, ROOT).outputs();
    assert_has(&outputs[6], &["one", "two"]);
    assert_has(&outputs[9], &["Nothing was merged", "file", "those lines of your file"]);
    assert_eq!(scene.editor.items("fileChange")[2]["failure"], "The agent's work conflicts");
    assert_eq!(scene.world.read("file"), "A\n\n\n\n\nB\n");
    assert_has(text(&scene.editor.items("fileChange")[0]["changes"][0]["diff"]), &["@@", "-one\n+A\n"]);
    undo(&mut scene, &turn);
    assert_eq!(scene.world.read("file"), "one\n\n\n\n\ntwo\n");

    let folder = folder_of(&mut scene, 2);
    scene.editor.assert_refused("thread/delete", json!({"threadId": scene.thread}), "not been merged");
    assert!(folder.exists() && scene.children().len() == 3);
    scene.call("thread/delete", json!({"discardWorktree": true}));
    assert!(!folder.exists());
}

#[test]
fn a_worktree_that_cannot_be_made_fails_the_spawn() {
    let mut scene = Scene::new();
    std::fs::remove_dir_all(scene.world.work.join(".git")).unwrap();
    let result = scene.result_of(spawn_apart("a"));
    assert_has(result, &["needs a git repository"]);
    assert!(scene.children().is_empty());
    assert_eq!(scene.editor.items("collabAgentToolCall")[0]["status"], "failed");
}

#[test]
fn a_stop_ends_the_set_up_of_a_childs_worktree() {
    let world = project();
    world.configure("worktree.setup = 'touch begun; sleep 600'", "");
    let mut scene = Scene::start(world, json!({}));
    scene.begin([spawn_apart("a")]);
    let root = scene.world.user.join(".local/share/threadkeep/worktrees");
    let folders = || std::fs::read_dir(&root).into_iter().flatten().flatten();
    eventually("it has begun", || folders().any(|folder| folder.path().join("work/begun").exists()));
    scene.call("thread/stop", json!({}));
    assert!(scene.children().is_empty() && folders().count() == 0);
    scene.say("go");
    assert!(last_of(&scene.world, ROOT).contains("Nothing reached /root/a"));
}

#[test]
fn an_ephemeral_threads_child_gets_no_worktree() {
    let mut scene = Scene::start(project(), json!({"ephemeral": true}));
    assert_has(scene.result_of(spawn_apart("a")), &["is not stored"]);
}

#[test]
fn a_childs_unmerged_work_keeps_what_it_takes_to_merge_it() {
    let mut scene = Scene::start(project(), json!({"worktree": true}));
    let parent = vec![spawn_apart("a"), wait(), spawn_apart("clean"), wait()];
    cast(&scene.world, [(ROOT, parent), ("/root/a", vec![Step::shell("touch made")])]);
    scene.say("go");
    let (child, clean) = (scene.child(), folder_of(&mut scene, 1));
    scene.editor.assert_refused("thread/delete", json!({"threadId": scene.thread}), "Nothing was deleted");
    assert!(clean.exists());

    scene.call("thread/archive", json!({}));
    assert!(!clean.exists());
    printed(&scene.world, &["merge", &child]);
    printed(&scene.world, &["merge", &scene.thread]);
    assert!(scene.has("made"));
    scene.call("thread/delete", json!({}));
    assert_eq!(std::fs::read_dir(scene.world.home.path().join("worktrees")).unwrap().count(), 0);
}

#[test]
fn merge_names_a_child_that_its_parent_has_left_unmerged() {
    let mut scene = Scene::start(project(), json!({}));
    cast(
        &scene.world,
        [(ROOT, vec![spawn_apart("a"), wait()]), ("/root/a", vec![Step::shell("touch made")])],
    );
    scene.say("go");
    let child = scene.child();
    assert_has(cli(&scene.world, &["merge"]).1, &[&format!("threadkeep merge {child}")]);
    assert!(!scene.has("made"));
}

#[test]
fn a_task_that_was_undone_is_not_merged_later_and_the_child_is_told() {
    let mut scene = Scene::start(project(), json!({}));
    cast(
        &scene.world,
        [(ROOT, vec![spawn_apart("a"), wait()]), ("/root/a", vec![Step::shell("touch first")])],
    );
    scene.say("go");
    let follow_up = || tell("followup_task", "a", "more");
    cast(&scene.world, [(ROOT, vec![follow_up(), wait()]), ("/root/a", vec![Step::shell("touch second")])]);
    let turn = scene.say("go");
    undo(&mut scene, &turn);

    cast(&scene.world, [(ROOT, vec![follow_up(), wait(), merge("a")])]);
    scene.say("go");
    assert!(scene.has("first") && !scene.has("second"));
    assert!(last_of(&scene.world, "/root/a").contains("has undone work of yours"));
}
