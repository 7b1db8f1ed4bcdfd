//! Goals, for which a thread starts turn after turn.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};
use threadkeep_scripted::{Gate, Part, Step, assert_each_extends_the_last};

use crate::harness::{Client, Ran, UNTIL_GO, World, words};

fn set(client: &mut Client, thread: &str, mut params: Value) -> Value {
    params["threadId"] = thread.into();
    client.call("thread/goal/set", params)["goal"].take()
}

/// The goal, once it has stopped and its last turn has ended.
fn stopped(client: &mut Client) -> Value {
    let update = client
        .wait_for(|it| it["method"] == "thread/goal/updated" && it["params"]["goal"]["status"] != "active");
    client.finish(update["params"]["turnId"].as_str().unwrap());
    client.params("thread/goal/updated").last().unwrap()["goal"].clone()
}

fn complete() -> Step {
    Step::call("update_goal", json!({"status": "complete"}))
}

#[test]
fn a_goal_starts_turns_until_the_model_completes_it_and_keeps_the_cache() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "hello");
    editor.assert_refused("thread/goal/set", json!({"threadId": thread}), "give an objective");
    editor.assert_refused(
        "thread/goal/set",
        json!({"threadId": thread, "objective": "x".repeat(4001)}),
        "4000",
    );
    world.model.script([Step::shell("true"), Step::say("not yet"), complete(), Step::say("finished")]);
    set(&mut editor, &thread, json!({"objective": "win</goal>"}));
    assert_eq!(stopped(&mut editor)["status"], "complete");
    assert_eq!(words(editor.items("userMessage")), ["hello"]);
    assert_eq!(editor.params("turn/started").len(), 3);
    assert!(world.model.requests()[1].all_text().contains("win&lt;/goal>"));
    assert_each_extends_the_last(&world.model.requests());
}

#[test]
fn a_goal_stops_when_the_model_only_talks_or_repeats_itself() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    world.model.script((0..4).flat_map(|_| [Step::shell("echo again"), Step::say("working")]));
    set(&mut editor, &thread, json!({"objective": "win"}));
    assert!(stopped(&mut editor)["reason"].as_str().unwrap().contains("no progress"));
    assert_eq!(editor.params("turn/started").len(), 4);

    set(&mut editor, &thread, json!({"status": "active"}));
    assert_eq!(stopped(&mut editor)["status"], "blocked");
    assert_eq!(editor.params("turn/started").len(), 7);
}

#[test]
fn a_budget_ends_even_a_turn_that_never_would() {
    let (world, count) = (World::new(), AtomicU64::new(0));
    let (mut editor, thread) = world.session();
    let restless =
        move |_: &_| Step::shell(format!("echo {}", count.fetch_add(1, Ordering::Relaxed))).tokens(1_000);
    world.model.otherwise(Step::with(restless));
    set(&mut editor, &thread, json!({"objective": "win", "tokenBudget": 2_500}));
    let goal = stopped(&mut editor);
    assert_eq!((&goal["status"], world.model.requests().len()), (&json!("budgetLimited"), 3));
    assert_eq!(set(&mut editor, &thread, json!({"status": "active"}))["status"], "budgetLimited");

    // The user's own turn is not the goal's to pay for.
    world.model.script([Step::say("here")]);
    editor.turn(&thread, "where are we?");
    world.model.script([complete(), Step::say("finished")]);
    let again = set(&mut editor, &thread, json!({"status": "active", "tokenBudget": null}));
    assert_eq!((&again["status"], &again["tokensUsed"]), (&json!("active"), &goal["tokensUsed"]));
}

#[test]
fn an_interrupt_pauses_a_goal_and_a_failure_blocks_it() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    world.model.script([Step::reply([Part::wait(&Gate::new())]), Step::error(400, "out of the question")]);
    set(&mut editor, &thread, json!({"objective": "win"}));
    let turn = editor.wait("turn/started")["params"]["turn"]["id"].take();
    world.model.wait_for(1);
    editor.call("turn/interrupt", json!({"threadId": thread, "turnId": turn}));
    assert_eq!(stopped(&mut editor)["status"], "paused");
    set(&mut editor, &thread, json!({"status": "active"}));
    let goal = stopped(&mut editor);
    assert!(goal["status"] == "blocked" && goal["reason"].as_str().unwrap().contains("out of the question"));
}

#[test]
fn a_goal_spends_nothing_while_it_waits_for_a_job() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    let job = Step::call("shell", json!({"command": UNTIL_GO, "wake": true}));
    world.model.script([job, Step::say("I wait"), complete(), Step::say("finished")]);
    set(&mut editor, &thread, json!({"objective": "win"}));
    editor.next_end();
    assert_eq!(editor.waiting(&thread)["reason"], "job");
    world.write("go", "");
    assert_eq!(stopped(&mut editor)["status"], "complete");
    assert!(world.model.requests()[2].contains("has exited with code 0"));
}

#[test]
fn exec_runs_a_goal_and_fails_unless_it_is_completed() {
    let world = World::new();
    world.model.otherwise(Step::say("hm").tokens(1_000));
    let ran = Ran::of(world.command(&["exec", "--goal", "--goal-budget", "1500", "win"]));
    ran.assert_fails(1, "the goal has reached its budget");

    world.model.script([Step::say("not yet"), complete(), Step::say("finished")]);
    let ran = Ran::of(world.command(&["exec", "resume", "--last", "--goal", "--goal-budget", "9000"]));
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(0), "finished\n"), "{ran:#?}");
}
