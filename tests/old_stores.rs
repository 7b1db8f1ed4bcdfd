//! A store of each released format, which every later version must open whole.
//!
//! Never change a fixture. A new format gets a new folder, with what its own version answered.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::World;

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

/// Its threads have reasoning, a plan, a command, an image, a patch, a revert, a fork, a compaction, a failure
/// and a pending approval.
#[test]
fn format_1_keeps_its_threads_indexes_prefixes_and_pending_approval() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/store-1");
    let expected: Value = serde_json::from_slice(&fs::read(fixture.join("expected.json")).unwrap()).unwrap();
    let world = World::new();
    fs::copy(fixture.join("threads.sqlite"), world.home.store()).unwrap();
    let mut editor = world.editor();

    for thread in expected["threads"].as_array().unwrap() {
        let read = editor.call("thread/read", json!({"threadId": thread["id"], "includeTurns": true}));
        assert_holds(&read["thread"], thread, "thread");
    }
    assert_holds(&editor.call("usage/read", json!({"groupBy": "thread"})), &expected["usage"], "usage");
    // Those requests were stored without their provider, which decides what they cost.
    world.configure("", "kind = 'llamacpp'");
    assert_eq!(editor.call("usage/read", json!({"groupBy": "model"}))["rows"][0]["cost"], 0.0);
    world.configure("", "");
    let mut count = |method, params| editor.call(method, params)["data"].as_array().unwrap().len();
    assert_eq!(count("thread/list", json!({})), 3);
    assert_eq!(count("thread/list", json!({"archived": true})), 1);
    assert_eq!(count("thread/search", json!({"searchTerm": "zweiphasen"})), 2);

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

    editor.call("thread/resume", json!({"threadId": expected["waiting"]}));
    assert_eq!(editor.wait("item/commandExecution/requestApproval")["params"]["command"], "git push");
}

/// A checkpoint names its files by their real paths, so the workspace has to be where it was then.
#[test]
fn format_1_checkpoints_still_restore() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/store-1-checkpoints");
    let expected: Value = serde_json::from_slice(&fs::read(fixture.join("expected.json")).unwrap()).unwrap();
    let (world, work) = (World::new(), Path::new("/tmp/threadkeep-fixture/done"));
    fs::create_dir_all(work).unwrap();
    let alone = fs::File::open(work).unwrap();
    alone.lock().unwrap();
    let _ = fs::remove_dir_all(work.join("old"));
    for (name, content) in [("edited", "edited after\n"), ("patched", "patched after\n"), ("made", "made\n")]
    {
        fs::write(work.join(name), content).unwrap();
        fs::set_permissions(work.join(name), fs::Permissions::from_mode(0o644)).unwrap();
    }
    fs::copy(fixture.join("threads.sqlite"), world.home.store()).unwrap();

    let mut params = expected["done"].clone();
    params["restoreFiles"] = json!(true);
    world.editor().call("thread/revert", params);
    for name in ["edited", "patched", "old/gone"] {
        assert_eq!(fs::read_to_string(work.join(name)).unwrap(), format!("{name} before\n"));
    }
    assert!(!work.join("made").exists());
}

#[test]
fn after_a_stop_the_database_file_is_the_whole_store() {
    let (world, restored) = (World::new(), World::new());
    let thread = world.editor().thread(json!({}));
    world.end_daemon(rustix::process::Signal::TERM);
    fs::copy(world.home.store(), restored.home.store()).unwrap();
    assert_eq!(restored.editor().call("thread/read", json!({"threadId": thread}))["thread"]["id"], thread);
}
