//! The queue of messages that wait for turns of their own.

use serde_json::{Value, json};
use threadkeep_scripted::{Gate, Part, Step, assert_each_extends_the_last};

use crate::harness::{Client, World, items_of, message, words};

fn add(client: &mut Client, thread: &str, text: &str) -> Value {
    client.call("thread/queue/add", message(thread, text))["queuedSubmission"]["id"].take()
}

fn list(client: &mut Client, thread: &str) -> (Vec<String>, bool) {
    let page = client.call("thread/queue/list", json!({"threadId": thread}));
    let entries = page["data"].as_array().unwrap().iter();
    (
        entries.map(|entry| entry["input"][0]["text"].as_str().unwrap().to_owned()).collect(),
        page["held"] == true,
    )
}

/// A thread whose first turn takes `step` once the gate opens.
fn busy(world: &World, gate: &Gate, step: Step) -> (Client, String, String) {
    let gate = gate.clone();
    world.model.script([Step::with(move |_| {
        gate.wait();
        step.clone()
    })]);
    let (mut editor, thread) = world.session();
    let turn = editor.begin(&thread, "first");
    (editor, thread, turn)
}

#[test]
fn two_clients_edit_one_queue_whose_messages_run_in_order() {
    let (world, gate) = (World::new(), Gate::new());
    let (mut editor, thread, _) = busy(&world, &gate, Step::say("done"));
    let mut other = world.joined(&thread);
    let [a, b, c] = ["a", "b", "c"].map(|text| add(&mut editor, &thread, text));
    other.wait("thread/queue/changed");
    let mut edit = message(&thread, "edited");
    edit["queuedSubmissionId"] = a.clone();
    other.call("thread/queue/update", edit);
    let delete = json!({"threadId": thread, "queuedSubmissionId": c});
    assert_eq!(other.call("thread/queue/delete", delete.clone())["deleted"], true);
    assert_eq!(other.call("thread/queue/delete", delete)["deleted"], false);
    let order = |ids: Value| json!({"threadId": thread, "queuedSubmissionIds": ids});
    other.assert_refused("thread/queue/reorder", order(json!([b, b])), "every queued message once");
    other.call("thread/queue/reorder", order(json!([b, a])));
    other.assert_refused("thread/queue/start", json!({"threadId": thread}), "a turn is running");

    gate.open();
    (0..3).for_each(|_| assert_eq!(editor.next_end()["status"], "completed"));
    assert_eq!(words(editor.items("userMessage")), ["first", "b", "edited"]);
    assert_eq!(editor.items("userMessage")[2]["clientId"], a);
    editor.assert_refused("thread/queue/start", json!({"threadId": thread}), "empty");
    assert_each_extends_the_last(&world.model.requests());
}

#[test]
fn a_failure_holds_the_queue_until_a_turn_goes_well() {
    let (world, gate) = (World::new(), Gate::new());
    let (mut editor, thread, turn) = busy(&world, &gate, Step::error(400, "no"));
    add(&mut editor, &thread, "later");
    gate.open();
    assert_eq!(editor.finish(&turn)["status"], "failed");
    assert_eq!(editor.waiting(&thread)["reason"], "held");

    // The user's own command is no sign that the failure has been dealt with.
    editor.call("thread/shellCommand", json!({"threadId": thread, "command": "true"}));
    editor.next_end();
    assert_eq!(list(&mut editor, &thread), (vec!["later".to_owned()], true));

    editor.begin(&thread, "again");
    (0..2).for_each(|_| assert_eq!(editor.next_end()["status"], "completed"));
    assert_eq!(words(editor.items("userMessage")), ["first", "again", "later"]);
}

#[test]
fn an_interrupt_holds_only_what_waited_and_a_fork_takes_none_of_it() {
    let world = World::new();
    world.model.script([0, 1].map(|_| Step::reply([Part::wait(&Gate::new())])));
    let (mut editor, thread) = world.session();
    let turn = editor.begin(&thread, "first");
    world.model.wait_for(1);
    editor.call("turn/interrupt", json!({"threadId": thread, "turnId": turn}));
    add(&mut editor, &thread, "at once");
    world.model.wait_for(2);
    add(&mut editor, &thread, "later");
    editor.call("thread/pause", json!({"threadId": thread}));
    (0..2).for_each(|_| assert_eq!(editor.next_end()["status"], "interrupted"));

    world.crash();
    let mut editor = world.editor();
    assert_eq!(editor.waiting(&thread)["reason"], "held");
    let fork = editor.call("thread/fork", json!({"threadId": thread}))["thread"]["id"].take();
    assert_eq!(list(&mut editor, fork.as_str().unwrap()), (Vec::new(), false));
    editor.call("thread/queue/start", json!({"threadId": thread}));
    assert_eq!(editor.next_end()["status"], "completed");
    assert_eq!(words(items_of(&editor.stored(&thread)))[..3], ["first", "at once", "later"]);
}

#[test]
fn the_queue_has_a_limit() {
    let (world, gate) = (World::new(), Gate::new());
    let (mut editor, thread, _) = busy(&world, &gate, Step::say("done"));
    editor.assert_refused("thread/queue/add", message(&thread, " "), "empty");
    (0..100).for_each(|_| drop(add(&mut editor, &thread, "more")));
    editor.assert_refused("thread/queue/add", message(&thread, "more"), "at most 100");
    gate.open();
}
