//! What reaches the endpoint, and what a client sees when the endpoint fails.

use std::time::Duration;

use serde_json::json;
use threadkeep_scripted::{Gate, Part, Step};

use crate::harness::{Client, World, items_of, words};

#[test]
fn a_profile_and_flags_choose_the_model_key_headers_and_query() {
    let world = World::new();
    world.configure(
        "",
        "env_key = 'MY_KEY'\nhttp_headers = { x-team = 'blue' }\nquery_params = { v = '7' }\n\
         [profiles.fast]\nmodel = 'small'\ndeveloper_instructions = 'from the profile'",
    );
    let mut command =
        world.command(&["-p", "fast", "-c", "developer_instructions=from the flag", "app-server"]);
    command.env("MY_KEY", "sesame");
    let mut editor = Client::spawn(command).initialized();
    let thread = editor.thread(json!({}));
    editor.turn(&thread, "hi");
    let request = world.model.last_request();
    assert_eq!(
        (request.header("authorization"), request.header("x-team")),
        (Some("Bearer sesame"), Some("blue"))
    );
    assert_eq!((request.path.as_str(), &request.body()["model"]), ("/v1/responses?v=7", &json!("small")));
    assert!(request.contains("from the flag") && !request.contains("from the profile"));
}

#[test]
fn each_passing_fault_is_shown_and_retried_with_the_same_bytes() {
    let failed = json!({"type": "response.failed", "response": {"error": {"code": "server_error", "message": "oops"}}});
    for fault in [
        Step::error(429, "slow down"),
        Step::error(503, "busy"),
        Step::reply([Part::text("ha"), Part::shell("echo ran >> log"), Part::Disconnect]),
        Step::unframed([Part::event(failed)]),
    ] {
        let world = World::new();
        world.model.script([fault, Step::shell("echo ran >> log")]);
        let (mut editor, thread) = world.session();
        editor.turn(&thread, "go");
        assert_eq!(Vec::from_iter(editor.params("error").iter().map(|error| &error["willRetry"])), [true]);
        let requests = world.model.requests();
        assert_eq!(requests[0].raw, requests[1].raw);
        assert_eq!(world.read("log"), "ran\n");
        assert_eq!(editor.params("item/started").len(), editor.params("item/completed").len());
    }
}

#[test]
fn a_silent_stream_is_given_up_and_retried() {
    let world = World::new();
    world.configure("", "stream_idle_timeout_ms = 500\nstream_max_retries = 20");
    world.model.script([Step::reply([Part::wait(&Gate::new())])]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    assert_eq!(editor.params("error")[0]["willRetry"], true);
}

#[test]
fn a_stated_wait_is_honoured_and_can_be_interrupted() {
    let world = World::new();
    world.model.script(["1", "600"].map(|seconds| Step::error(429, "later").header("retry-after", seconds)));
    let (mut editor, thread) = world.session();
    let turn = editor.begin(&thread, "go");
    editor.wait("error");
    editor.wait("error");
    editor.call("turn/interrupt", json!({"threadId": thread, "turnId": turn}));
    assert_eq!(editor.finish(&turn)["status"], "interrupted");
    let requests = world.model.requests();
    assert!(requests.len() == 2 && requests[1].at - requests[0].at >= Duration::from_secs(1));
}

#[test]
fn a_lasting_error_or_a_cut_answer_fails_the_turn_with_the_servers_reason() {
    let world = World::new();
    world.configure("", "request_max_retries = 0");
    let (mut editor, thread) = world.session();
    let cut = [Part::text("as far as"), Part::shell("touch ran"), Part::CutShort("max_output_tokens".into())];
    for (step, reason) in [
        (Step::error(400, "no such knob"), "no such knob"),
        (Step::error(401, "wrong key"), "wrong key"),
        (Step::error(500, "on fire"), "on fire"),
        (Step::reply(cut), "max_output_tokens"),
    ] {
        world.model.script([step]);
        let turn = editor.attempt(&thread, "go");
        assert_eq!(turn["status"], "failed");
        assert!(turn["error"]["message"].as_str().unwrap().contains(reason), "{turn}");
    }
    editor.turn(&thread, "on");
    assert_eq!(world.model.requests().len(), 5);
    world.model.last_request().assert_calls_are_answered();
    assert!(words(items_of(&editor.stored(&thread))).contains(&"as far as"));
    assert!(!world.work.join("ran").exists());
}
