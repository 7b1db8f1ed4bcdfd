//! The loop: the first prompt, tools, and the prefix.

use serde_json::json;
use threadkeep_scripted::{Step, assert_each_extends_the_last};

use crate::harness::{Client, World};

#[test]
fn a_turn_runs_a_command_edits_a_file_and_resumes_after_a_kill() {
    let world = World::new();
    world.write("notes.txt", "plum\n");
    world.model.script([
        Step::shell("cat notes.txt; exit 3"),
        Step::patch("*** Add File: out.txt\n+pear"),
        Step::say("all done"),
    ]);
    let mut editor = world.editor();
    let thread = editor.thread(json!({}));
    editor.turn(&thread, "go");
    assert_eq!(editor.items("commandExecution")[0]["aggregatedOutput"], "plum\n");
    assert_eq!(world.model.requests()[1].last_output(), "Exit code: 3\nplum\n");
    assert!(editor.wait("turn/diff/updated")["params"]["diff"].as_str().unwrap().contains("+pear"));
    assert_eq!(world.read("out.txt"), "pear\n");
    let live: Vec<_> =
        editor.params("item/completed").into_iter().map(|params| params["item"].clone()).collect();

    world.crash();
    let _editor = world.editor();
    let mut editor = Client::over(world.socket()).initialized();
    assert_eq!(
        editor.call("thread/resume", json!({"threadId": thread}))["thread"]["turns"][0]["items"],
        json!(live)
    );
    editor.turn(&thread, "more");
    assert_each_extends_the_last(&world.model.requests());
}
