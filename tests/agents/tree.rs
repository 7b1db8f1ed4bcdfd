//! What covers a whole tree: limits, budgets, usage, interrupts, archiving and undo.

use super::*;
use crate::harness::{UNTIL_GO, escalated};

#[test]
fn depth_and_number_are_bounded_for_the_whole_tree() {
    let mut scene = Scene::configured("", "[agents]\nmax_threads = 3\nmax_depth = 2");
    let gate = Gate::new();
    let two = |first, second| Step::reply([spawn_with(first, json!({})), spawn_with(second, json!({}))]);
    cast(
        &scene.world,
        [
            (ROOT, vec![two("a", "b"), wait()]),
            ("/root/a", vec![after(&gate, two("c", "d")), hang()]),
            ("/root/b", vec![hang()]),
            ("/root/a/c", vec![spawn("e"), hang()]),
        ],
    );
    scene.go();
    await_requests(&scene.world, "/root/b", 1);
    gate.open();
    await_requests(&scene.world, "/root/a", 2);
    await_requests(&scene.world, "/root/a/c", 2);
    assert_has(
        last_of(&scene.world, "/root/a").last_output(),
        &["3 agents are running", "agents.max_threads"],
    );
    assert_has(last_of(&scene.world, "/root/a/c").last_output(), &["agents.max_depth"]);
}

#[test]
fn a_childs_answer_waits_for_its_own_children_and_jobs() {
    let (mut scene, gate) = (Scene::configured("", "[agents]\nmax_depth = 2"), Gate::new());
    let job = json!({"command": format!("{UNTIL_GO}; echo JOB $((6*7))"), "wake": true});
    let middle = vec![
        spawn("b"),
        Step::call("shell", job),
        Step::say("EARLY"),
        Step::say("STILL EARLY"),
        Step::say("LATE"),
    ];
    let bottom = vec![after(&gate, Step::say("BOTTOM"))];
    cast(&scene.world, [(ROOT, vec![spawn("a"), wait()]), ("/root/a", middle), ("/root/a/b", bottom)]);
    scene.go();
    await_requests(&scene.world, "/root/a", 3);
    gate.open();
    await_requests(&scene.world, "/root/a", 4);
    scene.world.write("go", "");
    assert_eq!(scene.root_ends(), "completed");
    assert_has(last_of(&scene.world, "/root/a").all_text(), &["BOTTOM", "JOB 42"]);
    assert!(last_of(&scene.world, ROOT).contains("LATE") && !last_of(&scene.world, ROOT).contains("EARLY"));
}

#[test]
fn an_interrupt_stops_the_tree_and_continuing_picks_it_up() {
    let mut scene = Scene::configured("", "[agents]\nmax_depth = 2");
    let bottom = vec![hang(), Step::say("BOTTOM")];
    let middle = vec![spawn("b"), wait(), wait(), Step::say("MIDDLE")];
    cast(
        &scene.world,
        [(ROOT, vec![spawn("a"), wait(), wait()]), ("/root/a", middle), ("/root/a/b", bottom)],
    );
    let turn = scene.go();
    await_requests(&scene.world, "/root/a/b", 1);
    for _ in 0..2 {
        scene
            .editor
            .wait_for(|event| event["method"] == "item/started" && event["params"]["item"]["tool"] == "wait");
    }
    scene.call("turn/interrupt", json!({"turnId": turn}));
    assert_eq!([(); 3].map(|()| scene.end()["status"].take()), ["interrupted"; 3]);
    assert_eq!(scene.editor.call("daemon/ps", json!({}))["data"], json!([]));

    scene.call("turn/continue", json!({}));
    scene.until_root_reads("MIDDLE");
    assert!(last_of(&scene.world, "/root/a").contains("BOTTOM"));
}

impl Scene {
    /// Returns once whatever is idle now has had its time to leave memory.
    fn outwait_idle_threads(&mut self) {
        let marker = json!({"threadId": self.editor.thread(json!({}))});
        self.editor.call("thread/unsubscribe", marker.clone());
        self.editor.wait_for(|event| event["method"] == "thread/closed" && event["params"] == marker);
    }
}

/// A child that never stops, and uses 1,000 tokens a step.
fn spendthrift(world: &World, parent: Vec<Step>) {
    let steps = (0..50).map(|number| Step::shell(format!("echo {number}")).tokens(1000));
    cast(world, [(ROOT, parent), ("/root/a", steps.collect())]);
}

#[test]
fn a_turns_budget_and_its_usage_cover_the_children() {
    let mut scene = Scene::configured("turn_token_budget = 5000", "");
    spendthrift(&scene.world, vec![spawn("a").tokens(3000), wait()]);
    scene.go();
    let turn = scene.end_of(&scene.thread.clone());
    assert_has(text(&turn["error"]["message"]), &["turn_token_budget"]);
    let child = scene.child();
    assert_eq!(scene.end_of(&child)["status"], "interrupted");
    scene.call("thread/stop", json!({}));
    assert!(requests_of(&scene.world, "/root/a").len() <= 4);

    let rows = scene.call("usage/read", json!({"groupBy": "thread"}))["rows"].take();
    let input: i64 = list(&rows).iter().map(|row| row["inputTokens"].as_i64().unwrap()).sum();
    let updates = scene.editor.params("thread/tokenUsage/updated");
    let last = updates.iter().rfind(|params| params["threadId"] == scene.thread).unwrap();
    assert_eq!((list(&rows).len(), &last["tokenUsage"]["total"]["inputTokens"]), (2, &json!(input)));
    let everything = scene.editor.call("usage/read", json!({"groupBy": "model"}));
    assert_eq!(everything["rows"][0]["inputTokens"], input);
}

#[test]
fn what_a_child_spends_after_the_turn_is_told_with_the_parents_window() {
    let mut scene = Scene::configured("model_context_window = 90000", "");
    let gate = Gate::new();
    let late = Step::reply([Part::wait(&gate), Part::text("late")]).tokens(500);
    cast(&scene.world, [(ROOT, vec![spawn("a"), Step::say("done")]), ("/root/a", vec![late])]);
    scene.go();
    scene.end_of(&scene.thread.clone());
    gate.open();
    scene.end_of(&scene.thread.clone());
    let updates = scene.editor.params("thread/tokenUsage/updated");
    assert!(updates.iter().all(|params| params["tokenUsage"]["modelContextWindow"] == 90_000), "{updates:?}");
}

#[test]
fn a_turns_budget_outlasts_a_childs_long_wait_for_approval() {
    let mut scene = Scene::configured("turn_token_budget = 5000\ndaemon.thread_idle_secs = 0", "");
    let parent = vec![spawn("a").tokens(3000), Step::say("done").tokens(0)];
    let child = vec![escalated("true").tokens(0), Step::shell("true").tokens(3000), hang()];
    cast(&scene.world, [(ROOT, parent), ("/root/a", child)]);
    scene.say("go");
    let question = scene.editor.wait("item/commandExecution/requestApproval");
    scene.outwait_idle_threads();
    scene.editor.decide(&question, "accept");
    scene.wait_for_warning("The sub-agents were stopped");
}

#[test]
fn a_child_runs_on_when_a_later_turn_is_undone() {
    let mut scene = Scene::new();
    cast(&scene.world, [(ROOT, vec![spawn("a")]), ("/root/a", vec![hang()])]);
    scene.say("go");
    let later = scene.say("later");
    undo(&mut scene, &later);
    assert_eq!(scene.editor.waiting(&scene.thread)["message"], "It waits for /root/a.");
}

#[test]
fn a_goals_budget_stops_the_children_of_an_idle_parent() {
    let mut scene = Scene::new();
    spendthrift(&scene.world, vec![spawn("a")]);
    scene.call("thread/goal/set", json!({"objective": "all of it", "tokenBudget": 3000}));
    scene.editor.wait_for(|event| event["params"]["goal"]["status"] == "budgetLimited");
    let child = scene.child();
    assert_eq!(scene.end_of(&child)["status"], "interrupted");
    assert!(requests_of(&scene.world, "/root/a").len() <= 5);
}

#[test]
fn archiving_and_deleting_take_the_children_along() {
    let mut scene = Scene::new();
    cast(&scene.world, [(ROOT, vec![spawn("a")]), ("/root/a", vec![hang()])]);
    scene.say("go");
    let child = scene.child();
    scene.call("thread/archive", json!({}));
    assert_eq!(scene.end_of(&child)["status"], "interrupted");
    assert!(scene.children().is_empty());
    scene.call("thread/unarchive", json!({}));
    assert_eq!(scene.children().len(), 1);
    scene.call("thread/delete", json!({}));
    scene.editor.assert_refused("thread/read", json!({"threadId": child}), "not found");
}

#[test]
fn a_deleted_child_is_not_waited_for() {
    let mut scene = Scene::new();
    let parent = vec![spawn("a"), wait(), wait()];
    cast(&scene.world, [(ROOT, parent), ("/root/a", vec![hang()])]);
    scene.go();
    await_requests(&scene.world, "/root/a", 1);
    let child = scene.child();
    scene.editor.call("thread/delete", json!({"threadId": child}));
    scene.until_root_reads("The user stopped it");
    cast(&scene.world, [(ROOT, vec![tell("followup_task", "a", "more")])]);
    scene.say("go");
    assert_has(scene.last_output(), &["Nothing reached /root/a"]);
}

#[test]
fn an_ephemeral_parents_children_are_ephemeral() {
    let mut scene = Scene::start(World::new(), json!({"ephemeral": true}));
    let fork = Step::reply([spawn_with("a", json!({}))]);
    cast(&scene.world, [(ROOT, vec![fork, wait()]), ("/root/a", vec![Step::say("ANSWER")])]);
    scene.say("go");
    assert!(last_of(&scene.world, ROOT).contains("ANSWER") && scene.children().is_empty());
}

#[test]
fn undoing_the_parents_turn_takes_back_its_childrens_work() {
    let mut scene = Scene::new();
    scene.world.write("shared", "user\n");
    cast(&scene.world, [(ROOT, vec![spawn("old"), wait()]), ("/root/old", vec![Step::shell("touch kept")])]);
    scene.say("go");
    let append = |words: &str| Step::shell(format!("echo {words} >> shared"));
    let parent = vec![append("before"), spawn("a"), wait(), append("after"), spawn("b")];
    let unfinished = vec![Step::shell("touch unfinished"), hang()];
    cast(&scene.world, [(ROOT, parent), ("/root/a", vec![append("child")]), ("/root/b", unfinished)]);
    let turn = scene.say("go");
    await_requests(&scene.world, "/root/b", 2);
    assert_eq!(scene.world.read("shared"), "user\nbefore\nchild\nafter\n");

    undo(&mut scene, &turn);
    assert_eq!(scene.world.read("shared"), "user\n");
    assert!(scene.has("kept") && !scene.has("unfinished"));
    assert_eq!(scene.editor.call("daemon/ps", json!({}))["data"], json!([]));
    cast(&scene.world, [(ROOT, vec![Step::call("list_agents", json!({}))])]);
    scene.say("go");
    let listed = scene.last_output();
    assert!(listed.contains("/root/old") && !listed.contains("/root/a"), "{listed}");
}

#[test]
fn an_undo_says_that_a_deleted_childs_work_stays() {
    let mut scene = Scene::new();
    cast(&scene.world, [(ROOT, vec![spawn("a"), wait()]), ("/root/a", vec![Step::shell("touch made")])]);
    let turn = scene.say("go");
    let child = scene.child();
    scene.editor.call("thread/delete", json!({"threadId": child}));
    let result = scene.call("thread/revert", json!({"beforeTurnId": turn, "restoreFiles": true}));
    assert_has(text(&result["skipped"][0]["reason"]), &["/root/a has been deleted"]);
}

#[test]
fn a_second_undo_passes_over_the_childs_work_that_the_first_took_back() {
    let mut scene = Scene::new();
    scene.world.write("file", "user\n");
    let first = scene.play([Step::shell("echo parent > file")]);
    cast(
        &scene.world,
        [(ROOT, vec![spawn("a"), wait()]), ("/root/a", vec![Step::shell("echo child > file")])],
    );
    let second = scene.say("go");
    undo(&mut scene, &second);
    assert_eq!(scene.world.read("file"), "parent\n");
    undo(&mut scene, &first);
    assert_eq!(scene.world.read("file"), "user\n");
}
