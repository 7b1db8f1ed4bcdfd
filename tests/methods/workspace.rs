//! Commands, jobs and files, as a client reaches them without the model.

use serde_json::{Value, json};
use threadkeep_scripted::Step;

use super::each;
use crate::harness::{Client, World};

fn exec(client: &mut Client, script: &str, mut params: Value) -> Value {
    params["command"] = json!(["sh", "-c", script]);
    params["timeoutMs"] = params["timeoutMs"].as_u64().unwrap_or(60_000).into();
    client.call("command/exec", params)
}

#[test]
fn a_command_gives_its_streams_within_its_limits() {
    let world = World::new();
    world.write("sub/note", "plum");
    let mut editor = world.editor();
    let params = json!({"cwd": "sub", "env": {"FRUIT": "pear", "HOME": null}});
    assert_eq!(
        exec(&mut editor, "cat note; echo $FRUIT$HOME >&2; exit 3", params),
        json!({"exitCode": 3, "stdout": "plum", "stderr": "pear\n"})
    );
    assert_eq!(exec(&mut editor, "seq 100000", json!({"outputBytesCap": 4}))["stdout"], "1\n2\n");
    assert_eq!(exec(&mut editor, "sleep 600", json!({"timeoutMs": 50}))["exitCode"], 124);
    editor.assert_refused("command/exec", json!({"command": ["true"], "tty": true}), "terminal");
    editor.assert_refused("command/exec", json!({"command": []}), "takes a command");
}

#[test]
fn a_command_runs_in_the_sandbox_that_it_names_or_else_the_configured_one() {
    let world = World::new();
    let mut editor = world.editor();
    for (params, expected) in [
        (json!({"sandboxPolicy": {"type": "readOnly"}}), [false, false]),
        (json!({"permissionProfile": ":read-only"}), [false, false]),
        (json!({}), [true, false]),
        (json!({"sandboxPolicy": {"type": "dangerFullAccess"}}), [true, true]),
    ] {
        exec(&mut editor, "touch made ~/made", params.clone());
        assert_eq!(
            [&world.work, &world.user].map(|folder| folder.join("made").exists()),
            expected,
            "{params}"
        );
    }
}

#[test]
fn a_hook_that_a_command_plants_is_taken_out() {
    let world = World::new();
    let mut editor = world.editor();
    exec(&mut editor, "git init -q new && echo true > new/.git/hooks/pre-commit", json!({}));
    assert!(editor.wait("warning")["params"]["message"].as_str().unwrap().contains("a git hook"));
    assert!(!world.work.join("new/.git/hooks/pre-commit").exists());
}

#[test]
fn files_are_found_and_read() {
    let world = World::new();
    let path = world.write("src/plum_jam.rs", [0xff, 0, 1]);
    world.write("build/plum_jam.o", "");
    world.write(".gitignore", "build\n");
    let mut editor = world.editor();
    let found = editor.call("fuzzyFileSearch", json!({"query": "pljam", "roots": [world.work]}));
    assert_eq!(each(&found["files"], "path"), json!(["src/plum_jam.rs"]));
    assert_eq!(editor.call("fs/readFile", json!({"path": path}))["dataBase64"], "/wAB");
    exec(&mut editor, "mkfifo pipe", json!({}));
    for name in ["missing", "src", "pipe"] {
        editor.assert_refused("fs/readFile", json!({"path": world.work.join(name)}), name);
    }
}

#[test]
fn jobs_are_listed_and_ended() {
    let world = World::new();
    let job = |command| Step::call("shell", json!({"command": command, "background": true}));
    world.model.script([job("echo; sleep 600"), job("echo; sleep 601")]);
    let mut editor = world.editor();
    let thread = editor.thread(json!({}));
    editor.turn(&thread, "go");
    let list = |editor: &mut Client| {
        editor.call("thread/backgroundTerminals/list", json!({"threadId": thread}))["data"].take()
    };
    let first = json!({"threadId": thread, "processId": list(&mut editor)[0]["processId"]});
    assert_eq!(editor.call("thread/backgroundTerminals/terminate", first.clone())["terminated"], true);
    assert_eq!(editor.call("thread/backgroundTerminals/terminate", first)["terminated"], false);
    assert_eq!(each(&list(&mut editor), "command"), json!(["echo; sleep 601"]));
    editor.call("thread/backgroundTerminals/clean", json!({"threadId": thread}));
    assert_eq!(list(&mut editor), json!([]));
}
