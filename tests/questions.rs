//! Who is asked for an approval, whose answer counts, and what a restart does to it.

use rustix::process::Signal;
use serde_json::{Value, json};
use threadkeep_scripted::{Part, Step, assert_each_extends_the_last};

use crate::harness::{Client, UNTIL_GO, World, escalated, items_of};

const ASK: &str = "item/commandExecution/requestApproval";

/// A thread whose turn waits for approval to append to `~/log`, and the request that its editor got.
fn waiting(world: &World) -> (Client, String, Value) {
    world.model.script([escalated("echo ran >> ~/log")]);
    let (mut editor, thread) = world.session();
    editor.begin(&thread, "go");
    let request = editor.wait(ASK);
    (editor, thread, request)
}

fn runs(world: &World) -> usize {
    std::fs::read_to_string(world.user.join("log")).map_or(0, |log| log.lines().count())
}

#[test]
fn the_first_answer_wins_and_the_others_are_told() {
    for (first, second, expected) in
        [("accept", "decline", 1), ("decline", "accept", 0), ("accept", "accept", 1)]
    {
        let world = World::new();
        let (mut editor, thread, request) = waiting(&world);
        assert!(request["params"]["reason"].as_str().unwrap().ends_with("it must"));
        assert_eq!(editor.params("item/started").last().unwrap()["item"]["id"], request["params"]["itemId"]);
        let mut other = world.joined(&thread);
        let theirs = other.wait(ASK);
        assert_eq!(theirs["params"], request["params"]);
        other.decide(&theirs, first);
        assert_eq!(editor.wait("serverRequest/resolved")["params"]["requestId"], request["id"]);
        editor.decide(&request, second);
        editor.wait("turn/completed");
        assert_eq!(runs(&world), expected);
    }
}

#[test]
fn an_error_or_a_malformed_answer_withdraws_only_that_client() {
    let world = World::new();
    let (mut editor, thread, request) = waiting(&world);
    for mut answer in [
        json!({"error": {"code": -32601, "message": "what?"}}),
        json!({"error": {"code": 1, "message": "both"}, "result": {"decision": "accept"}}),
        json!({"result": {"decision": "sure"}}),
        json!({"result": ["accept"]}),
        json!({"result": {}}),
        json!({"result": null}),
    ] {
        let mut other = world.joined(&thread);
        answer["id"] = other.wait(ASK)["id"].take();
        other.send(answer.clone());
        // Having withdrawn it has no say, and it never had one in another client's request.
        other.decide(&answer, "accept");
        other.decide(&request, "accept");
        assert_eq!(other.stored(&thread)["status"]["activeFlags"], json!(["waitingOnApproval"]));
    }
    editor.send(json!({"id": request["id"], "result": 7}));
    assert_eq!(editor.wait("turn/completed")["params"]["turn"]["status"], "completed");
    assert_eq!((runs(&world), &editor.items("commandExecution")[0]["status"]), (0, &json!("declined")));
}

#[test]
fn a_client_that_asked_for_auto_review_in_the_thread_is_never_asked() {
    let world = World::new();
    let (mut editor, thread, request) = waiting(&world);
    let mut robot = world.editor();
    robot.call("thread/resume", json!({"threadId": thread, "approvalsReviewer": "auto_review"}));
    world.model.script([escalated("echo again >> ~/log")]);
    editor.decide(&request, "decline");
    let second = editor.wait(ASK);
    editor.decide(&second, "decline");
    robot.wait("turn/completed");
    assert!(robot.params(ASK).is_empty());
    assert_eq!(runs(&world), 0);
}

#[test]
fn a_client_that_subscribes_by_sending_a_message_is_asked_too() {
    let world = World::new();
    let (editor, thread, _) = waiting(&world);
    drop(editor);
    let mut other = world.editor();
    let turn = other.begin(&thread, "and this");
    other.begin(&thread, "and that");
    let request = other.wait(ASK);
    other.decide(&request, "accept");
    other.finish(&turn);
    assert_eq!((runs(&world), other.params(ASK).len()), (1, 1));
}

#[test]
fn an_approval_waits_through_a_kill_a_stop_and_an_idle_exit() {
    let world = World::new();
    let (_editor, thread, request) = waiting(&world);
    for signal in [Signal::KILL, Signal::TERM] {
        world.end_daemon(signal);
        assert_eq!(world.joined(&thread).wait(ASK)["params"], request["params"]);
    }
    world.configure("daemon.idle_exit_secs = 1", "");
    world.crash();
    drop(world.joined(&thread));
    world.wait_for_no_daemon();

    let mut editor = world.joined(&thread);
    let request = editor.wait(ASK);
    assert_eq!(runs(&world), 0);
    editor.decide(&request, "accept");
    assert_eq!(editor.wait("turn/completed")["params"]["turn"]["status"], "completed");
    assert_eq!(runs(&world), 1);
    assert_each_extends_the_last(&world.model.requests());
}

#[test]
fn a_waiting_approval_is_listed_after_a_restart_however_old_its_thread() {
    let world = World::new();
    let (mut editor, thread, _) = waiting(&world);
    for _ in 0..60 {
        editor.thread(json!({}));
    }
    world.crash();
    let listed = world.editor().call("thread/list", json!({"idPrefix": thread}));
    assert_eq!(listed["data"][0]["status"]["activeFlags"], json!(["waitingOnApproval"]));
}

/// Leaves the thread, and returns when `daemon.thread_idle_secs` has passed for it.
fn abandon(mut editor: Client, thread: &str) {
    editor.call("thread/unsubscribe", json!({"threadId": thread}));
    let later = editor.thread(json!({}));
    editor.call("thread/unsubscribe", json!({"threadId": later}));
    editor.wait("thread/closed");
}

#[test]
fn an_abandoned_file_change_is_listed_as_waiting_and_keeps_its_fronts_environment() {
    let world = World::new();
    world.configure("daemon.thread_idle_secs = 0", "");
    world.model.script([Step::patch("*** Add File: new\n+text"), Step::shell("echo $WHO")]);
    let mut command = world.command(&["app-server"]);
    command.env("WHO", "ann");
    let mut editor = Client::spawn(command).initialized();
    let thread = editor.thread(json!({"sandbox": "read-only"}));
    editor.begin(&thread, "go");
    editor.wait("item/fileChange/requestApproval");
    abandon(editor, &thread);

    let mut editor = world.editor();
    let listed = editor.call("thread/list", json!({"idPrefix": thread}));
    assert_eq!(listed["data"][0]["status"]["activeFlags"], json!(["waitingOnApproval"]));
    editor.rejoin(&thread);
    let request = editor.wait("item/fileChange/requestApproval");
    editor.decide(&request, "accept");
    editor.wait("turn/completed");
    assert_eq!(world.read("new"), "text\n");
    assert_eq!(world.model.last_request().last_output(), "Exit code: 0\nann\n");
}

#[test]
fn a_command_runs_on_unwatched_while_the_next_waits_for_approval() {
    let world = World::new();
    world.configure("daemon.thread_idle_secs = 0\ndaemon.idle_exit_secs = 0", "");
    let calls = [Part::shell(format!("{UNTIL_GO}; sleep 1; touch first")), Part::shell("touch second")];
    world.model.script([Step::reply(calls)]);
    let mut editor = world.editor();
    let thread = editor.thread(json!({"approvalPolicy": "untrusted"}));
    editor.begin(&thread, "go");
    let first = editor.wait(ASK);
    editor.decide(&first, "accept");
    editor.wait(ASK);
    abandon(editor, &thread);
    world.write("go", "");
    world.wait_for_no_daemon();

    let mut editor = world.editor();
    assert_eq!(items_of(&editor.rejoin(&thread))[1]["status"], "completed");
    assert!(editor.wait(ASK)["params"]["command"] == "touch second");
}

#[test]
fn an_interrupt_takes_the_question_back() {
    let world = World::new();
    let (mut editor, thread, request) = waiting(&world);
    editor.call("turn/interrupt", json!({"threadId": thread, "turnId": request["params"]["turnId"]}));
    editor.wait("serverRequest/resolved");
    editor.decide(&request, "accept");
    editor.turn(&thread, "never mind");
    assert_eq!(runs(&world), 0);
    world.model.last_request().assert_calls_are_answered();
}
