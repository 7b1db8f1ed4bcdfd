//! Commands, background jobs, patches and parallel calls.

use std::fs;

use serde_json::{Value, json};
use threadkeep_scripted::{Part, Step};

use crate::harness::World;
use crate::scene::{Lifeline, Scene, assert_has, background, list, make_pipe};

/// Leaves its session, ignores SIGTERM and holds the pipe `life`.
const STUBBORN: &str = "setsid sh -c 'trap \"\" TERM; exec sleep 600' 3> life & sleep 600";

fn lifeline(scene: &Scene) -> Lifeline {
    Lifeline::at(&scene.world.work.join("life"))
}

fn start_job(scene: &mut Scene, call: Part) -> Value {
    scene.play([Step::reply([call])]);
    scene.editor.items("commandExecution").last().unwrap()["processId"].clone()
}

#[test]
fn output_streams_while_the_command_runs() {
    let mut scene = Scene::new();
    make_pipe(&scene.world.work.join("go"));
    scene.begin([Step::shell("echo first; cat go")]);
    assert_eq!(scene.editor.wait("item/commandExecution/outputDelta")["params"]["delta"], "first\n");
    fs::write(scene.world.work.join("go"), "second").unwrap();
    scene.complete();
    assert_eq!(scene.last_output(), "Exit code: 0\nfirst\nsecond");
}

#[test]
fn awkward_commands_end_well() {
    let mut scene = Scene::new();
    for (command, expected) in [
        ("cat; echo closed", "Exit code: 0\nclosed\n"),
        ("echo paged | $PAGER", "Exit code: 0\npaged\n"),
        ("printf 'a\\377b'", "Exit code: 0\na\u{fffd}b"),
        ("sleep 600 & echo left", "left running were ended"),
        ("kill -KILL $$", "Exit code: 137"),
    ] {
        assert_has(scene.shell(command), &[expected]);
    }
    assert_has(
        scene.result_of(Step::call("shell", json!({"command": "ls", "workdir": "no"}))),
        &["not a folder"],
    );
    assert_has(scene.result_of(Step::call("shell", "{\"command\": ")), &["not valid"]);
    assert_has(scene.result_of(Step::call("browse", json!({}))), &["no tool named"]);
}

#[test]
fn of_long_output_the_model_gets_both_ends_the_size_and_a_file_that_it_can_read() {
    let mut scene = Scene::new();
    let output = scene.shell("seq 200000");
    assert!(
        output.starts_with("Exit code: 0\n1\n2\n") && output.ends_with("\n200000\n") && output.len() < 25_000
    );
    assert_has(&output, &["Of 1288895 bytes of output, lines 2622 to 198286 are left out."]);
    let file = output.split_once("All of it is in ").unwrap().1.split_once(']').unwrap().0;
    assert_eq!(scene.shell(&format!("sed -n 123456p {file}")), "Exit code: 0\n123456\n");
    scene.call("thread/delete", json!({}));
    assert!(!fs::exists(file).unwrap());
}

#[test]
fn a_timeout_ends_the_command_and_says_so() {
    let arguments = json!({"command": "trap '' TERM; sleep 600", "timeout_ms": 50});
    assert_has(Scene::new().result_of(Step::call("shell", arguments)), &["Timed out after 50 ms"]);
}

#[test]
fn an_interrupt_or_the_daemons_death_leaves_no_descendant() {
    for (level, is_killed) in
        [("namespaces", false), ("namespaces", true), ("landlock", false), ("landlock", true)]
    {
        let mut scene = Scene::with_env(World::new(), json!({}), &[("THREADKEEP_SANDBOX", level)]);
        let life = lifeline(&scene);
        let turn = scene.begin([Step::shell(STUBBORN)]);
        life.wait_until_held();
        if is_killed {
            scene.world.crash();
        } else {
            scene.call("turn/interrupt", json!({"turnId": turn}));
        }
        life.wait_until_released();
    }
}

#[test]
fn the_model_writes_to_a_job_and_waits_for_its_output_and_its_exit() {
    let mut scene = Scene::new();
    let id = start_job(&mut scene, background("echo up; while read word; do echo got $word; done; exit 4"));
    assert_has(scene.result_of(Step::call("job", json!({"id": id, "input": "plum\n"}))), &["is running"]);
    let end = scene.result_of(Step::call("job", json!({"id": id, "input": "\u{4}", "then": "await_exit"})));
    assert_has(end, &["exited with code 4"]);
    assert_eq!(scene.world.model.last_request().outputs().concat().matches("got plum").count(), 1);
}

#[test]
fn a_job_can_have_a_terminal() {
    let mut scene = Scene::new();
    let id =
        start_job(&mut scene, Part::call("shell", json!({"command": "test -t 0 && read a", "tty": true})));
    let end = scene.result_of(Step::call("job", json!({"id": id, "input": "a\n", "then": "await_exit"})));
    assert_has(end, &["exited with code 0"]);
}

#[test]
fn clients_list_and_stop_jobs() {
    let mut scene = Scene::new();
    let life = lifeline(&scene);
    let id = start_job(&mut scene, background(&format!("echo up; {STUBBORN}")));
    start_job(&mut scene, background("echo up; sleep 600"));
    life.wait_until_held();
    let jobs = scene.call("thread/backgroundTerminals/list", json!({}));
    assert_eq!((list(&jobs["data"]).len(), &jobs["data"][0]["processId"]), (2, &id));
    for terminated in [true, false] {
        assert_eq!(
            scene.call("thread/backgroundTerminals/terminate", json!({"processId": id}))["terminated"],
            terminated
        );
    }
    life.wait_until_released();
    scene.call("thread/backgroundTerminals/clean", json!({}));
    assert_eq!(scene.call("thread/backgroundTerminals/list", json!({}))["data"], json!([]));
}

#[test]
fn jobs_end_with_their_thread_their_daemon_or_their_right_to_write() {
    let endings: [fn(&mut Scene); 3] = [
        |scene| drop(scene.call("thread/archive", json!({}))),
        |scene| scene.world.crash(),
        |scene| scene.turn_with(json!({"sandboxPolicy": {"type": "readOnly"}})),
    ];
    for end in endings {
        let mut scene = Scene::new();
        let life = lifeline(&scene);
        start_job(&mut scene, background(&format!("echo up; {STUBBORN}")));
        life.wait_until_held();
        end(&mut scene);
        life.wait_until_released();
    }
}

#[test]
fn the_id_of_a_job_from_before_a_restart_names_no_other() {
    let mut scene = Scene::new();
    let old = start_job(&mut scene, background("echo up; sleep 600"));
    scene.crash();
    assert_ne!(start_job(&mut scene, background("echo up; sleep 600")), old);
    assert_has(scene.result_of(Step::call("job", json!({"id": old}))), &["do not survive a restart"]);
}

#[test]
fn a_patch_keeps_the_bytes_that_it_does_not_change() {
    let mut scene = Scene::new();
    let file = scene.world.write("a.txt", b"\xef\xbb\xbfone\r\ntwo\r\nthree\nfour");
    scene.play([Step::patch("*** Update File: a.txt\n one\n-two  \n+2\n three")]);
    assert_eq!(fs::read(file).unwrap(), b"\xef\xbb\xbfone\r\n2\r\nthree\nfour");
}

#[test]
fn a_patch_that_misses_or_would_overwrite_changes_nothing() {
    let mut scene = Scene::new();
    scene.world.write("a.txt", "let total = 1;\n");
    let missed =
        scene.result_of(Step::patch("*** Add File: b\n+b\n*** Update File: a.txt\n-let total = 2;\n+x"));
    assert_has(missed, &["a.txt", "let total = 1;"]);
    assert_has(
        scene.result_of(Step::patch("*** Add File: b\n+b\n*** Add File: a.txt\n+x")),
        &["exists", "No file was changed"],
    );
    assert!(!scene.has("b") && scene.world.read("a.txt") == "let total = 1;\n");
}

#[test]
fn a_patch_sent_through_the_shell_is_a_patch() {
    let mut scene = Scene::new();
    scene.world.write("sub/keep", "");
    let heredoc = |path| {
        format!(
            "cd sub && apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: {path}\n+$HOME\n*** End Patch\nEOF"
        )
    };
    scene.shell(&heredoc("a"));
    assert_eq!(scene.world.read("sub/a"), "$HOME\n");
    assert!(scene.editor.items("fileChange").len() == 1 && scene.editor.items("commandExecution").is_empty());
    scene.decide(Step::shell(heredoc("../../user/a")), "decline");
    assert!(!scene.has("../user/a"));
}

#[test]
fn commands_of_one_step_run_side_by_side_and_are_answered_in_order() {
    let mut scene = Scene::new();
    make_pipe(&scene.world.work.join("pipe"));
    scene.play([Step::reply([Part::shell("cat pipe"), Part::shell("echo plum > pipe")])]);
    assert_eq!(scene.world.model.last_request().outputs(), ["Exit code: 0\nplum\n", "Exit code: 0"]);
}

#[test]
fn a_patch_waits_for_the_calls_before_it_and_holds_those_after() {
    let mut scene = Scene::new();
    scene.play([Step::reply([
        Part::shell("sleep 0.1; echo one > a"),
        Part::patch("*** Update File: a\n-one\n+two"),
        Part::shell("cat a"),
    ])]);
    assert_eq!(scene.last_output(), "Exit code: 0\ntwo\n");
}

#[test]
fn a_tool_that_is_switched_off_is_neither_offered_nor_run() {
    let mut scene = Scene::configured("features.shell_tool = false", "");
    assert_has(scene.shell("touch a"), &["switched off"]);
    assert!(!scene.has("a") && !scene.world.model.last_request().tools().contains(&"shell"));
}
