//! Turns that go on with nobody there: after a job, after a wait for quota, and after a restart.

use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use threadkeep_scripted::{Gate, Part, Step, assert_each_extends_the_last};

use crate::harness::{Client, Ran, UNTIL_GO, World, eventually};
use crate::scene::{assert_has, cli, printed};

fn waking_job() -> Step {
    Step::call(
        "shell",
        json!({"command": format!("echo began; {UNTIL_GO}; echo $((6*7)); exit 3"), "wake": true}),
    )
}

fn out_of_quota(seconds: u64) -> Step {
    let resets_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + seconds;
    Step::http(
        429,
        json!({"error": {"type": "usage_limit_reached", "message": "Used up", "resets_at": resets_at}}),
    )
}

fn editor_with(world: &World, arguments: &[&str], key: &str) -> Client {
    let mut command = world.command(&[&["app-server"], arguments].concat());
    command.env("SCRIPTED_KEY", key);
    Client::spawn(command).initialized()
}

/// Starts a goal, kills the daemon during its first request, and returns a client of the next that has no key.
fn cut_goal(world: &World, mut editor: Client) -> (Client, String) {
    let complete = Step::call("update_goal", json!({"status": "complete"}));
    world.model.script([Step::reply([Part::wait(&Gate::new())]), complete]);
    let thread = editor.thread(json!({}));
    editor.call("thread/goal/set", json!({"threadId": thread, "objective": "win"}));
    world.model.wait_for(1);
    world.crash();
    (world.editor(), thread)
}

#[test]
fn a_jobs_exit_starts_a_turn_with_its_output_and_no_client() {
    let world = World::new();
    world.model.script([waking_job(), Step::say("I wait")]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    drop(editor);
    world.write("go", "");
    let text = world.model.wait_for(3).all_text();
    assert!(text.contains("has exited with code 3") && text.contains("42"), "{text}");
    assert_each_extends_the_last(&world.model.requests());
}

#[test]
fn undo_counts_a_woken_turn_with_the_one_before_it_unless_the_user_wrote_in_it() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "earlier");
    for is_steered in [false, true] {
        let gate = Gate::new();
        let woken = Step::reply([Part::wait(&gate), Part::call("shell", json!({"command": "touch late"}))]);
        world.model.script([Step::shell("touch early"), waking_job(), Step::say("I wait"), woken]);
        editor.turn(&thread, "go");
        world.write("go", "");
        let started = editor.wait_for(|message| message["params"]["turn"]["woken"] == true);
        let turn = started["params"]["turn"]["id"].as_str().unwrap();
        if is_steered {
            let input = json!([{"type": "text", "text": "also this"}]);
            editor.call("turn/steer", json!({"threadId": thread, "expectedTurnId": turn, "input": input}));
        }
        gate.open();
        editor.finish(turn);
        assert!(world.work.join("late").exists());

        let most = if is_steered { "at most 3" } else { "at most 2" };
        assert_has(cli(&world, &["undo", "-n", "9"]).1, &[most]);
        let named =
            if is_steered { "“also this”\n" } else { "“go” and the turn that followed by itself" };
        assert_has(printed(&world, &["undo", "--yes"]), &[named]);
        assert_eq!(["early", "late"].map(|name| world.work.join(name).exists()), [is_steered, false]);
        std::fs::remove_file(world.work.join("go")).unwrap();
    }
}

#[test]
fn a_job_that_was_stopped_or_seen_to_exit_wakes_nobody() {
    let world = World::new();
    world.model.script([waking_job(), Step::say("I wait")]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    editor.call("thread/backgroundTerminals/clean", json!({"threadId": thread}));
    eventually("the thread has ceased to wait", || editor.waiting(&thread).is_null());

    world.model.script([waking_job(), Step::shell("touch go; sleep 0.5"), Step::say("seen")]);
    editor.turn(&thread, "again");
    assert!(editor.waiting(&thread).is_null());
    assert_eq!(editor.stored(&thread)["turns"].as_array().unwrap().len(), 2);
}

#[test]
fn exec_stays_for_the_turn_that_a_job_begins_unless_it_is_signalled() {
    let world = World::new();
    for is_signalled in [true, false] {
        world.model.script([waking_job(), Step::say("I wait")]);
        let exec = Ran::start(world.command(&["exec", "task"]));
        let mut editor = world.editor();
        eventually("it waits", || {
            editor.call("thread/list", json!({}))["data"][0]["waiting"]["reason"] == "job"
        });
        if is_signalled {
            kill_process(Pid::from_child(&exec), Signal::TERM).unwrap();
            Ran::finish(exec).assert_fails(128 + 15, "wait for a job or a sub-agent was stopped");
        } else {
            world.model.script([Step::say("it was 42")]);
            world.write("go", "");
            assert_eq!(Ran::finish(exec).stdout, "it was 42\n");
        }
    }
    assert_eq!(world.model.requests().len(), 5);
}

#[test]
fn a_job_that_a_crash_ended_wakes_its_thread() {
    let world = World::new();
    world.model.script([waking_job(), Step::say("I wait")]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    world.crash();
    let _starts_the_daemon = world.editor();
    assert!(world.model.wait_for(3).contains("Jobs do not survive a restart"));
}

#[test]
fn a_turn_waits_for_its_quota_and_goes_on_by_itself() {
    let world = World::new();
    world.model.script([out_of_quota(1), Step::say("at last")]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    assert_eq!(editor.params("error")[0]["willRetry"], true);
    let statuses = editor.params("thread/status/changed");
    assert!(statuses.iter().any(|it| it["waiting"]["reason"] == "quota" && it["waiting"]["until"].is_i64()));
    let requests = world.model.requests();
    assert!((requests[1].at - requests[0].at).as_secs() >= 1);
}

#[test]
fn a_long_wait_survives_a_restart_and_yields_to_the_user() {
    let world = World::new();
    world.model.script([out_of_quota(3_600), Step::error(429, "later").header("retry-after", "7200")]);
    let (mut editor, thread) = world.session();
    let turn = editor.begin(&thread, "go");
    editor.wait("error");
    world.end_daemon(Signal::TERM);

    let mut editor = world.editor();
    assert_eq!(editor.rejoin(&thread)["waiting"]["reason"], "quota");
    assert_eq!(editor.begin(&thread, "try now"), turn);
    assert!(editor.wait("error")["params"]["error"]["message"].as_str().unwrap().contains("120 minutes"));
    editor.call("turn/interrupt", json!({"threadId": thread, "turnId": turn}));
    assert_eq!(editor.finish(&turn)["status"], "interrupted");
    assert!(editor.waiting(&thread).is_null());
}

#[test]
fn after_a_restart_work_waits_for_a_client_with_the_key_and_says_so() {
    let world = World::new();
    world.configure("", "env_key = \"SCRIPTED_KEY\"");
    let (mut keyless, thread) = cut_goal(&world, editor_with(&world, &[], "first"));
    keyless.rejoin(&thread);
    eventually("it says why", || {
        keyless.waiting(&thread)["message"].as_str().is_some_and(|it| it.contains("SCRIPTED_KEY"))
    });
    assert_eq!(world.model.requests().len(), 1);

    editor_with(&world, &[], "second").rejoin(&thread);
    assert_eq!(world.model.wait_for(2).header("authorization"), Some("Bearer second"));
}

#[test]
fn after_a_restart_work_goes_on_once_the_user_has_signed_in() {
    let world = World::new();
    world.configure("", "env_key = \"SCRIPTED_KEY\"");
    let (mut keyless, thread) = cut_goal(&world, editor_with(&world, &[], "first"));
    eventually("it waits", || keyless.waiting(&thread)["reason"] == "client");
    keyless.call(
        "account/login/start",
        json!({"type": "apiKey", "apiKey": "stored", "modelProvider": "scripted"}),
    );
    assert_eq!(world.model.wait_for(2).header("authorization"), Some("Bearer stored"));
}

#[test]
fn after_a_restart_work_does_not_go_on_without_its_clients_restrictions() {
    let world = World::new();
    let (mut editor, thread) =
        cut_goal(&world, editor_with(&world, &["-c", "features.shell_tool=false"], ""));
    eventually("it says why", || {
        editor.waiting(&thread)["message"].as_str().is_some_and(|it| it.contains("restrictions"))
    });
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn a_detached_turn_is_picked_up_after_a_crash_but_not_for_ever() {
    let world = World::new();
    world.model.otherwise(Step::reply([Part::wait(&Gate::new())]));
    let thread = Ran::of(world.command(&["exec", "--detach", "task"])).stdout.trim_end().to_owned();
    for requests in 1..=4 {
        let _keeps_a_daemon = world.editor();
        world.model.wait_for(requests);
        world.crash();
    }
    let stored = world.editor().stored(&thread);
    assert_eq!((&stored["status"]["type"], stored["turns"].as_array().unwrap().len()), (&json!("idle"), 4));
    assert_each_extends_the_last(&world.model.requests());
}

#[test]
fn a_detached_turn_that_the_user_stopped_stays_stopped() {
    let world = World::new();
    world.model.otherwise(Step::reply([Part::wait(&Gate::new())]));
    let thread = Ran::of(world.command(&["exec", "--detach", "task"])).stdout.trim_end().to_owned();
    let mut editor = world.editor();
    let turn = editor.rejoin(&thread)["turns"][0]["id"].take();
    editor.call("turn/interrupt", json!({"threadId": thread, "turnId": turn}));
    editor.next_end();
    assert_eq!(editor.stored(&thread)["turns"].as_array().unwrap().len(), 1);
}
