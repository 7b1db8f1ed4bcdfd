//! A turn's diff, and taking turns back with their files.

mod kills;
mod nested_repositories;

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use threadkeep_scripted::{Gate, Part, Step, assert_each_extends_the_last};

use crate::harness::{Ran, World, eventually};
use crate::scene::{Lifeline, Scene, assert_has, background, cli, escalated, list, make_pipe, printed, text};

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

fn revert(scene: &mut Scene, turn: &str) -> Value {
    scene.call("thread/revert", json!({"beforeTurnId": turn, "restoreFiles": true}))
}

fn preview(scene: &mut Scene, turn: &str) -> Value {
    scene.call("thread/revert", json!({"beforeTurnId": turn, "restoreFiles": true, "dryRun": true}))
}

fn turns(scene: &mut Scene) -> usize {
    list(&scene.call("thread/read", json!({"includeTurns": true}))["thread"]["turns"]).len()
}

fn notes(scene: &Scene) -> usize {
    let files = ["unfinished", "workspaces"].map(|folder| fs::read_dir(scene.world.home.path().join(folder)));
    let files = files.into_iter().flatten().flatten().flatten();
    // A manifest and the guard's lease outlast the work that wrote them.
    files.filter(|file| file.path().extension().is_some_and(|kind| kind != "tree" && kind != "lease")).count()
}

fn last_diff(scene: &Scene) -> &str {
    text(&scene.editor.params("turn/diff/updated").last().expect("there is a diff")["diff"])
}

/// A thread whose one turn changed the second line of `a`.
fn edited() -> (Scene, String) {
    let mut scene = Scene::new();
    scene.world.write("a", LINES);
    let turn = scene.play([Step::patch("*** Update File: a\n 1\n-2\n+two")]);
    (scene, turn)
}

#[test]
fn edits_new_files_deletions_and_modes_come_back_after_a_restart_with_or_without_git() {
    for is_repository in [true, false] {
        let mut scene = Scene::new();
        if !is_repository {
            fs::remove_dir_all(scene.world.work.join(".git")).unwrap();
        }
        let (edited, script) = (scene.world.write("a", b"\xff\0\r\n"), scene.world.write("run", "x"));
        scene.world.write("old/gone", "gone\r\n");
        let mode = || fs::metadata(&script).unwrap().permissions().mode();
        let before = mode();
        scene.say("talk");
        let turn = scene.play([Step::shell("echo more >> a; chmod 700 run; rm -r old")]);
        scene.play([Step::patch("*** Add File: new/file\n+x")]);
        scene.crash();
        assert_eq!(list(&revert(&mut scene, &turn)["thread"]["turns"]).len(), 1);
        assert_eq!((fs::read(edited).unwrap(), mode()), (b"\xff\0\r\n".to_vec(), before));
        assert!(scene.world.read("old/gone") == "gone\r\n" && !scene.has("new"));

        scene.say("another way");
        let requests = scene.world.model.requests();
        assert!(requests.last().unwrap().outputs().is_empty());
        assert_each_extends_the_last(&[requests[0].clone(), scene.world.model.last_request()]);
    }
}

#[test]
fn a_wait_for_a_job_owns_changes_in_another_package_only_if_the_job_can_write_there() {
    for (sandbox, is_kept) in [("workspace-write", true), ("danger-full-access", false)] {
        let world = World::new();
        world.write("package/file", "x");
        let (cwd, pipe) = (world.work.join("package"), world.work.join("package/pipe"));
        make_pipe(&pipe);
        let mut scene = Scene::start(world, json!({"cwd": cwd, "sandbox": sandbox}));
        let turn = scene.begin([
            Step::reply([background("echo up; read line; cat pipe")]),
            Step::call("job", json!({"id": "1", "input": "go\n", "then": "await_exit"})),
        ]);
        // The job opens the pipe once the wait has begun, and exits when it is closed.
        let held = fs::OpenOptions::new().write(true).open(pipe).unwrap();
        scene.world.write("other/notes", "mine");
        drop(held);
        scene.complete();
        revert(&mut scene, &turn);
        assert_eq!(scene.has("other/notes"), is_kept, "{sandbox}");
    }
}

#[test]
fn without_restore_files_only_the_conversation_goes_back() {
    let (mut scene, turn) = edited();
    scene.call("thread/revert", json!({"beforeTurnId": turn}));
    assert!(turns(&mut scene) == 0 && scene.world.read("a").contains("two"));
}

#[test]
fn what_the_user_changed_between_and_after_turns_is_kept() {
    let (mut scene, turn) = edited();
    scene.world.write("a", scene.world.read("a").replace('5', "five"));
    scene.play([Step::shell("echo 10 >> a")]);
    scene.world.write("mine", "");
    revert(&mut scene, &turn);
    assert!(scene.world.read("a") == LINES.replace('5', "five") && scene.has("mine"));
}

#[test]
fn a_conflict_is_named_and_nothing_changes() {
    let (mut scene, turn) = edited();
    scene.play([Step::shell("touch b")]);
    scene.world.write("a", LINES.replace('2', "mine"));
    assert_eq!(preview(&mut scene, &turn)["conflicts"][0]["path"], json!(scene.world.work.join("a")));
    let response = scene.request("thread/revert", json!({"beforeTurnId": turn, "restoreFiles": true}));
    assert_has(response.to_string(), &["work/a"]);
    assert!(turns(&mut scene) == 2 && scene.has("b") && scene.world.read("a").contains("mine"));
    let (succeeded, output) = cli(&scene.world, &["undo", "-n", "2", "--yes"]);
    assert!(!succeeded && output.contains("work/a"), "{output}");
}

#[test]
fn a_dry_run_lists_what_would_happen() {
    let (mut scene, turn) = edited();
    let plan = preview(&mut scene, &turn);
    assert_eq!(
        plan["files"],
        json!([{"path": scene.world.work.join("a"), "action": "modify", "changedBy": "patch"}])
    );
    assert_has(text(&plan["diff"]), &["-two\n+2"]);
    assert!(turns(&mut scene) == 1 && scene.world.read("a").contains("two"));
}

#[test]
fn what_the_user_writes_while_the_model_thinks_is_no_part_of_the_turn() {
    let (mut scene, gate) = (Scene::new(), Gate::new());
    let turn =
        scene.begin([Step::shell("touch theirs"), Step::reply([Part::wait(&gate), Part::text("done")])]);
    scene.world.model.wait_for(2);
    assert!(scene.request("thread/revert", json!({"beforeTurnId": turn}))["error"].is_object());
    scene.world.write("mine", "precious");
    gate.open();
    scene.complete();
    revert(&mut scene, &turn);
    assert!(scene.has("mine") && !scene.has("theirs"));
    scene.crash();
    scene.call("thread/revert/undo", json!({}));
    assert!(turns(&mut scene) == 1 && scene.has("theirs") && scene.world.read("mine") == "precious");
    assert!(scene.request("thread/revert/undo", json!({}))["error"].is_object());
    scene.say("more");
    assert_each_extends_the_last(&scene.world.model.requests());
    revert(&mut scene, &turn);
    assert!(!scene.has("theirs"));
}

#[test]
fn once_the_conversation_has_moved_on_only_the_files_come_back() {
    let (mut scene, turn) = edited();
    revert(&mut scene, &turn);
    let later = scene.say("another way");
    let thread = scene.call("thread/revert/undo", json!({}))["thread"].take();
    assert_eq!((list(&thread["turns"]).len(), text(&thread["turns"][0]["id"])), (1, &*later));
    assert!(scene.world.read("a").contains("two"));
}

#[test]
fn a_turn_that_a_crash_or_an_interrupt_cut_off_can_be_undone() {
    for crashes in [true, false] {
        let (mut scene, gate) = (Scene::new(), Gate::new());
        scene.world.write("a", LINES);
        let turn = scene.begin([Step::shell("rm a; touch b"), Step::reply([Part::wait(&gate)])]);
        scene.world.model.wait_for(2);
        if crashes {
            scene.crash();
        } else {
            scene.call("turn/interrupt", json!({"turnId": turn}));
            scene.end();
        }
        revert(&mut scene, &turn);
        assert!(scene.world.read("a") == LINES && !scene.has("b"));
        gate.open();
    }
}

#[test]
fn a_turn_that_waited_for_approval_across_a_crash_is_undone_whole() {
    let mut scene = Scene::new();
    let turn = scene.begin([Step::shell("touch before"), escalated("touch after")]);
    scene.editor.wait("item/commandExecution/requestApproval");
    scene.crash();
    scene.answer(json!({"decision": "accept"}));
    scene.complete();
    assert!(scene.has("before") && scene.has("after"));
    revert(&mut scene, &turn);
    assert!(!scene.has("before") && !scene.has("after"));
}

#[test]
fn a_fork_undoes_its_parents_turn_even_when_the_parent_is_gone() {
    let (mut scene, turn) = edited();
    let fork = text(&scene.call("thread/fork", json!({}))["thread"]["id"]).to_owned();
    scene.call("thread/delete", json!({}));
    scene.thread = fork;
    scene.crash();
    revert(&mut scene, &turn);
    assert_eq!(scene.world.read("a"), LINES);
}

#[test]
fn ignored_and_protected_files_are_left_alone_and_large_ones_are_named() {
    let world = World::new();
    world.configure("sandbox_mode = 'danger-full-access'\ncheckpoints.max_file_bytes = 100\nsandbox_paths.hide = ['../work/secret']", "");
    world.write(".gitignore", "built\n");
    world.write("large", "x".repeat(200));
    let mut scene = Scene::start(world, json!({}));
    let turn = scene.play([Step::shell("echo HUSH > secret; touch built .git/mark plain; echo >> large")]);
    assert!(!last_diff(&scene).contains("HUSH"));
    assert_has(revert(&mut scene, &turn)["skipped"].to_string(), &["work/large", "too large"]);
    assert_eq!(
        ["secret", "built", ".git/mark", "plain"].map(|path| scene.has(path)),
        [true, true, true, false]
    );
}

#[test]
fn a_read_only_turn_does_not_own_what_the_user_changed_meanwhile() {
    let (mut scene, gate) = (Scene::configured("sandbox_mode = 'read-only'", ""), Gate::new());
    let turn = scene.begin([Step::shell("sh -c ls"), Step::reply([Part::wait(&gate), Part::text("done")])]);
    scene.world.model.wait_for(2);
    scene.world.write("mine", "");
    gate.open();
    scene.complete();
    revert(&mut scene, &turn);
    assert!(scene.has("mine"));
}

#[test]
fn the_diff_grows_through_the_turn_and_has_what_commands_changed() {
    let mut scene = Scene::new();
    scene.play([
        Step::patch("*** Add File: a\n+one"),
        Step::patch("*** Add File: b\n+two"),
        Step::shell("echo three > c"),
    ]);
    assert_has(text(&scene.editor.params("turn/diff/updated")[1]["diff"]), &["+one", "+two"]);
    assert_has(last_diff(&scene), &["+one", "+two", "+three"]);
    scene.play([Step::patch("*** Add File: d\n+four"), Step::shell("rm d")]);
    assert_eq!(last_diff(&scene), "");
}

#[test]
fn with_no_stored_checkpoint_patches_have_a_diff_and_a_revert_says_what_stays() {
    for (settings, params) in [("", json!({"ephemeral": true})), ("checkpoints.enabled = false", json!({}))] {
        let world = World::new();
        world.configure(settings, "");
        let mut scene = Scene::start(world, params);
        let turn = scene.play([Step::patch("*** Add File: a\n+plum")]);
        assert_has(last_diff(&scene), &["+plum"]);
        assert_has(revert(&mut scene, &turn)["skipped"].to_string(), &["no checkpoint"]);
        assert!(scene.has("a"));
        scene.play([Step::patch("*** Add File: b\n+pear")]);
        assert_has(last_diff(&scene), &["+pear"]);
    }
}

#[test]
fn the_undo_command_shows_the_diff_first_and_can_redo() {
    let (scene, _) = edited();
    assert_has(printed(&scene.world, &["undo", "--dry-run"]), &["Takes back: “go”", "-two"]);
    assert!(!cli(&scene.world, &["undo"]).0 && scene.world.read("a").contains("two"));
    printed(&scene.world, &["undo", "--yes"]);
    assert_eq!(scene.world.read("a"), LINES);
    assert_has(cli(&scene.world, &["undo", "--yes"]).1, &["no turn to take back"]);
    printed(&scene.world, &["undo", "--redo", "--yes"]);
    assert!(scene.world.read("a").contains("two"));
}

#[test]
fn after_a_crash_a_long_command_owns_its_last_changes_and_not_the_users() {
    // What is tested is a span of time, so these waits are lower bounds.
    const PAST_THE_SLACK: Duration = Duration::from_millis(2_500);
    let mut scene = Scene::new();
    let running = Lifeline::at(&scene.world.work.join(".pipe"));
    let turn = scene.begin([Step::shell("sleep 2.5; touch theirs; sleep 1; sleep 600 > .pipe")]);
    running.wait_until_held();
    scene.world.crash();
    std::thread::sleep(PAST_THE_SLACK);
    scene.world.write("mine", "");
    scene.resume(&[]);
    assert_has(revert(&mut scene, &turn)["skipped"].to_string(), &["work/mine"]);
    assert!(scene.has("mine") && !scene.has("theirs"));
    assert_eq!(notes(&scene), 0);
}

#[test]
fn the_undo_command_takes_back_no_turn_that_it_did_not_show() {
    let (mut scene, _) = edited();
    let mut command = scene.world.command(&["undo"]);
    command.stdin(Stdio::piped());
    let mut undo = Ran::start(command);
    let mut question = [0; b"Undo?".len()];
    undo.stderr.as_mut().unwrap().read_exact(&mut question).unwrap();
    scene.play([Step::shell("echo later > later")]);
    undo.stdin.take().unwrap().write_all(b"y\n").unwrap();
    Ran::finish(undo).assert_fails(1, "moved on");
    assert!(scene.has("later") && turns(&mut scene) == 2);
}

#[test]
fn the_undo_command_takes_back_one_file_or_leaves_one_out() {
    let mut scene = Scene::new();
    scene.play([Step::patch("*** Add File: a\n+x"), Step::shell("echo x | tee b c")]);
    let plan = printed(&scene.world, &["undo", "--dry-run"]);
    assert_has(plan, &["work/a  (a patch changed it)", "work/b  (it changed while a command ran)"]);
    assert_has(cli(&scene.world, &["undo", "--yes", "--", "missing"]).1, &["no turn", "missing"]);
    printed(&scene.world, &["undo", "--yes", "--keep-turns", "--", "a"]);
    assert_eq!((["a", "b", "c"].map(|name| scene.has(name)), turns(&mut scene)), ([false, true, true], 1));
    printed(&scene.world, &["undo", "--yes", "--except", "c"]);
    assert_eq!((["a", "b", "c"].map(|name| scene.has(name)), turns(&mut scene)), ([false, false, true], 0));
}

#[test]
fn a_plan_for_thousands_of_files_prints_as_a_summary() {
    let mut scene = Scene::new();
    scene.play([Step::shell("mkdir -p out/deep; touch top; cd out/deep; seq 2000 | xargs touch")]);
    let plan = printed(&scene.world, &["undo", "--dry-run"]);
    assert!(plan.lines().count() < 10, "{plan}");
    assert_has(plan, &["delete 2001 in", "2003 paths in all"]);
}

#[test]
fn the_undo_command_keeps_an_only_copy_unless_it_is_forced() {
    let mut scene = Scene::new();
    scene.world.write(".gitignore", "/data/\n");
    scene.world.write("data/list", "the only copy");
    scene.play([Step::shell("mv data data-2026")]);
    assert_has(scene.warnings(), &["Undo cannot take back", "work/data"]);
    assert_has(cli(&scene.world, &["undo", "--yes"]).1, &["data-2026/list", "only copy"]);
    assert!(scene.has("data-2026/list"));
    assert_has(printed(&scene.world, &["undo", "--yes", "--force"]), &["except for what is named"]);
}

#[test]
fn a_command_that_a_kill_cut_short_can_be_undone() {
    let mut scene = Scene::new();
    scene.world.write("a", LINES);
    let running = Lifeline::at(&scene.world.work.join(".pipe"));
    let turn = scene.begin([Step::shell("rm a; touch b; sleep 600 > .pipe")]);
    running.wait_until_held();
    scene.crash();
    revert(&mut scene, &turn);
    assert!(scene.world.read("a") == LINES && !scene.has("b"));
}

#[test]
fn a_script_and_the_patch_in_it_are_taken_back_together() {
    let mut scene = Scene::new();
    scene.world.write("a", LINES);
    let patch = "*** Begin Patch\n*** Update File: a\n 1\n-two\n+zwei\n*** End Patch";
    let script = format!("sed -i s/2/two/ a\napply_patch <<'EOF'\n{patch}\nEOF\nsed -i s/zwei/deux/ a");
    let turn = scene.play([Step::shell(&script)]);
    assert_eq!(scene.world.read("a"), LINES.replace('2', "deux"));
    revert(&mut scene, &turn);
    assert_eq!(scene.world.read("a"), LINES);
}
