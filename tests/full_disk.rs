//! A disk that is full. Only Linux lets one process set the limits of another.
#![cfg(target_os = "linux")]

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use serde_json::json;
use threadkeep_scripted::{Gate, Part, Step, assert_each_extends_the_last};

use crate::harness::{UNTIL_GO, World, escalated, items_of, message, words};

/// No file of the daemon's can grow, as on a full disk.
fn set_disk_full(world: &World, full: bool) {
    let usual = getrlimit(Resource::Fsize);
    let limit = if full { Rlimit { current: Some(1), ..usual } } else { usual };
    prlimit(world.daemon_pid(), Resource::Fsize, limit).unwrap();
}

#[test]
fn a_full_disk_refuses_what_it_cannot_save_and_still_lets_threads_be_read() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "saved");
    set_disk_full(&world, true);
    editor.assert_refused("turn/start", message(&thread, "unsaved"), "disk is full");
    editor.assert_refused("thread/start", json!({}), "disk is full");
    editor.assert_refused("thread/name/set", json!({"threadId": thread, "name": "n"}), "disk is full");
    assert_eq!(words(items_of(&world.editor().rejoin(&thread))), ["saved", "done"]);
    assert_eq!((editor.params("turn/started").len(), world.model.requests().len()), (1, 1));
    set_disk_full(&world, false);
    editor.turn(&thread, "later");
    assert_eq!(words(items_of(&editor.stored(&thread))), ["saved", "done", "later", "done"]);
}

#[test]
fn a_disk_that_fills_in_mid_turn_fails_it_and_work_goes_on_with_room() {
    let gate = Gate::new();
    let reply = [Part::text("unsaved"), Part::wait(&gate), Part::shell("echo unsaved >> log")];
    for (step, delta) in [
        (Step::reply(reply), "item/agentMessage/delta"),
        (Step::shell(format!("echo ran >> log; echo up; {UNTIL_GO}")), "item/commandExecution/outputDelta"),
    ] {
        let world = World::new();
        world.write("log", "");
        world.model.script([step]);
        let (mut editor, thread) = world.session();
        let turn = editor.begin(&thread, "go");
        editor.wait(delta);
        let log = world.read("log");
        set_disk_full(&world, true);
        gate.open();
        world.write("go", "");
        let ended = editor.finish(&turn);
        assert!(ended["error"]["message"].as_str().unwrap().contains("disk is full"), "{ended}");
        assert_eq!(editor.params("item/completed").len(), 1);
        editor.assert_refused("turn/continue", json!({"threadId": thread}), "disk is full");

        set_disk_full(&world, false);
        editor.call("turn/continue", json!({"threadId": thread}));
        assert_eq!(editor.wait("turn/completed")["params"]["turn"]["status"], "completed");
        let live = editor.stored(&thread);
        world.crash();
        assert_eq!(world.editor().stored(&thread)["turns"], live["turns"]);
        assert_eq!((&live["turns"][0]["status"], world.read("log")), (&json!("failed"), log));
        world.model.last_request().assert_calls_are_answered();
        assert_each_extends_the_last(&world.model.requests());
    }
}

#[test]
fn an_approval_that_cannot_be_saved_runs_nothing() {
    let world = World::new();
    world.model.script([escalated("mkdir ~/ran")]);
    let (mut editor, thread) = world.session();
    let turn = editor.begin(&thread, "go");
    let request = editor.wait("item/commandExecution/requestApproval");
    set_disk_full(&world, true);
    editor.decide(&request, "accept");
    assert_eq!(editor.finish(&turn)["status"], "failed");
    assert!(!world.user.join("ran").exists());
}
