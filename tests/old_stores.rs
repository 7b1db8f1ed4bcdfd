//! A store of each released format, which every later version must open whole.
//!
//! Never change a fixture. A new format gets a new folder, with what its own version answered.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Client, World};

const FORMAT_2_WORKSPACE: &str = "/tmp/threadkeep-fixture-2/work";

/// A later version may add fields, and nothing else.
fn assert_holds(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (_, Value::Object(fields)) => {
            fields
                .iter()
                .for_each(|(name, field)| assert_holds(&actual[name], field, &format!("{path}.{name}")));
        }
        (Value::Array(found), Value::Array(wanted)) if found.len() == wanted.len() => {
            found
                .iter()
                .zip(wanted)
                .for_each(|(found, wanted)| assert_holds(found, wanted, &format!("{path}[]")));
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

/// A world with a fixture's store, and what the version that wrote it answered.
fn open(name: &str) -> (World, Value) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name);
    let world = World::new();
    fs::copy(fixture.join("threads.sqlite"), world.home.store()).unwrap();
    (world, serde_json::from_slice(&fs::read(fixture.join("expected.json")).unwrap()).unwrap())
}

fn assert_threads_are_whole(editor: &mut Client, expected: &Value) {
    for thread in expected["threads"].as_array().unwrap() {
        assert_holds(&editor.stored(thread["id"].as_str().unwrap()), thread, "thread");
    }
    assert_holds(&editor.call("usage/read", json!({"groupBy": "thread"})), &expected["usage"], "usage");
}

fn assert_threads_go_on(world: &World, editor: &mut Client, expected: &Value) {
    for (thread, before) in expected["lastRequests"].as_object().unwrap() {
        editor.call("thread/resume", json!({"threadId": thread, "cwd": world.work}));
        editor.turn(thread, "go on");
        let request = world.model.last_request();
        assert!(request.input().starts_with(before["input"].as_array().unwrap()));
        for key in ["instructions", "tools", "prompt_cache_key"] {
            assert_eq!(request.body()[key], before[key], "{key}");
        }
    }
    assert_eq!(editor.params("warning"), Vec::<&Value>::new());
}

/// A checkpoint names its files by their real paths, so `work` has to be where the workspace was then.
fn assert_checkpoints_restore(fixture: &str, work: &str) {
    let ((world, expected), work) = (open(fixture), Path::new(work));
    fs::create_dir_all(work).unwrap();
    let alone = fs::File::open(work).unwrap();
    alone.lock().unwrap();
    let _ = fs::remove_dir_all(work.join("old"));
    for (name, content) in [("edited", "edited after\n"), ("patched", "patched after\n"), ("made", "made\n")]
    {
        fs::write(work.join(name), content).unwrap();
        fs::set_permissions(work.join(name), fs::Permissions::from_mode(0o644)).unwrap();
    }

    let mut params = expected["done"].clone();
    params["restoreFiles"] = json!(true);
    world.editor().call("thread/revert", params);
    for name in ["edited", "patched", "old/gone"] {
        assert_eq!(fs::read_to_string(work.join(name)).unwrap(), format!("{name} before\n"));
    }
    assert!(!work.join("made").exists());
}

/// Its threads have reasoning, a plan, a command, an image, a patch, a revert, a fork, a compaction, a failure
/// and a pending approval.
#[test]
fn format_1_keeps_its_threads_indexes_prefixes_and_pending_approval() {
    let (world, expected) = open("store-1");
    let mut editor = world.editor();
    assert_threads_are_whole(&mut editor, &expected);
    // Those requests were stored without their provider, which decides what they cost.
    world.configure("", "kind = 'llamacpp'");
    assert_eq!(editor.call("usage/read", json!({"groupBy": "model"}))["rows"][0]["cost"], 0.0);
    world.configure("", "");
    let mut count = |method, params| editor.call(method, params)["data"].as_array().unwrap().len();
    assert_eq!(count("thread/list", json!({})), 3);
    assert_eq!(count("thread/list", json!({"archived": true})), 1);
    assert_eq!(count("thread/search", json!({"searchTerm": "zweiphasen"})), 2);
    assert_threads_go_on(&world, &mut editor, &expected);

    editor.call("thread/resume", json!({"threadId": expected["waiting"]}));
    assert_eq!(editor.wait("item/commandExecution/requestApproval")["params"]["command"], "git push");
}

#[test]
fn format_1_checkpoints_still_restore() {
    assert_checkpoints_restore("store-1-checkpoints", "/tmp/threadkeep-fixture/done");
}

/// Its threads have hooks' verdicts, a goal, a sub-agent, and a queued message behind a pending approval.
#[test]
fn format_2_keeps_its_threads_goal_children_approval_and_queue() {
    let (world, expected) = open("store-2");
    fs::create_dir_all(FORMAT_2_WORKSPACE).unwrap();
    let mut editor = world.editor();
    assert_threads_are_whole(&mut editor, &expected);
    let goal = editor.call("thread/goal/get", json!({"threadId": expected["done"]["threadId"]}));
    assert_holds(&goal, &expected["goal"], "goal");
    let queue = editor.call("thread/queue/list", json!({"threadId": expected["waiting"]}));
    assert_holds(&queue, &expected["queue"], "queue");
    let children = editor.call("thread/list", json!({"parentThreadId": expected["parent"]}));
    assert_eq!(children["data"][0]["agentNickname"], "reader");
    assert_threads_go_on(&world, &mut editor, &expected);

    editor.call("thread/resume", json!({"threadId": expected["waiting"]}));
    let question = editor.wait("item/commandExecution/requestApproval");
    editor.decide(&question, "accept");
    // One request has the command's result, and the next is the queued message's.
    let request = world.model.wait_for(3);
    assert!(request.last_output().contains("published") && request.contains("Then tell the team."));
}

#[test]
fn format_2_checkpoints_still_restore() {
    assert_checkpoints_restore("store-2", FORMAT_2_WORKSPACE);
}

#[test]
fn after_a_stop_the_database_file_is_the_whole_store() {
    let (world, restored) = (World::new(), World::new());
    let thread = world.editor().thread(json!({}));
    world.end_daemon(rustix::process::Signal::TERM);
    fs::copy(world.home.store(), restored.home.store()).unwrap();
    assert_eq!(restored.editor().call("thread/read", json!({"threadId": thread}))["thread"]["id"], thread);
}
