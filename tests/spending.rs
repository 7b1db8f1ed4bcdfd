//! Usage, prices, and the limits that stop a turn.

use serde_json::{Value, json};
use threadkeep_scripted::{Step, Usage, assert_each_extends_the_last};

use crate::scene::{Scene, assert_has, escalated, list, printed, text};

const PRICES: &str = "[models.scripted]\nprice = { input = 2.0, cached_input = 0.5, output = 10.0 }";

fn costing(step: Step, input: u64, cached: u64, output: u64) -> Step {
    step.usage(Usage { input, cached, output, ..Usage::default() })
}

fn rows(scene: &mut Scene, group: &str) -> Vec<Value> {
    list(&scene.editor.call("usage/read", json!({"groupBy": group}))["rows"]).to_vec()
}

#[test]
fn tokens_and_money_by_step_turn_and_thread_survive_a_restart_a_revert_and_a_fork() {
    let mut scene = Scene::configured("", PRICES);
    scene.play([costing(Step::shell("true"), 1000, 0, 100), costing(Step::say("a"), 2000, 1000, 100)]);
    let last = scene.play([costing(Step::say("b"), 3000, 2000, 100)]);
    scene.call("thread/revert", json!({"beforeTurnId": last}));
    scene.call("thread/fork", json!({}));
    scene.crash();
    for (group, inputs) in
        [("step", &[1000, 2000, 3000][..]), ("turn", &[3000, 3000]), ("thread", &[6000]), ("model", &[6000])]
    {
        let found: Vec<_> = rows(&mut scene, group).iter().map(|row| row["inputTokens"].clone()).collect();
        assert_eq!(found, inputs, "{group}");
    }
    assert_has(printed(&scene.world, &["usage"]), &["DAY", "THREAD", "MODEL", "50%", "0.0105", "reverted"]);
    scene.say("more");
    let usage = &scene.editor.params("thread/tokenUsage/updated").last().unwrap()["tokenUsage"];
    assert_eq!((&usage["total"]["inputTokens"], &usage["last"]["inputTokens"]), (&json!(6100), &json!(100)));
}

#[test]
fn a_cost_that_is_partly_unknown_is_not_given_as_the_whole() {
    let mut scene = Scene::configured("", PRICES);
    scene.say("paid");
    scene.turn_with(json!({"model": "unpriced"}));
    assert!(rows(&mut scene, "thread")[0]["cost"].is_null());
    let report = printed(&scene.world, &["usage", "--by", "model", "--days", "2", "--thread", &scene.thread]);
    assert_has(&report, &["0.0003", "the model changed"]);
    assert_has(report.lines().find(|line| line.starts_with("total")).unwrap(), &["no price"]);
}

#[test]
fn summaries_and_automatic_reviews_are_counted() {
    let mut scene = Scene::configured("approvals_reviewer = 'auto_review'", "");
    scene.play([escalated("true")]);
    scene.compact();
    assert_eq!(rows(&mut scene, "thread")[0]["requests"], scene.world.model.requests().len());
}

#[test]
fn a_budget_stops_a_turn_and_continuing_picks_it_up() {
    let mut scene = Scene::configured("turn_token_budget = 200", "");
    scene.begin((0..3).map(|_| Step::shell("echo >> count")));
    assert_has(text(&scene.failure()["message"]), &["turn_token_budget", "220"]);
    assert_eq!(scene.world.read("count").len(), 2);
    scene.crash();
    scene.call("turn/continue", json!({}));
    scene.complete();
    assert_eq!(scene.world.read("count").len(), 3);
    assert_each_extends_the_last(&scene.world.model.requests());
}

#[test]
fn a_call_that_keeps_failing_stops_the_turn_by_default() {
    for call in
        [Step::shell("false"), Step::call("no_such_tool", json!({})), Step::patch("*** Delete File: none")]
    {
        let mut scene = Scene::new();
        scene.world.model.otherwise(call);
        scene.begin([]);
        assert_has(text(&scene.failure()["message"]), &["same failing call 8 times"]);
        scene.world.model.script([Step::say("I give up")]);
        scene.call("turn/continue", json!({}));
        scene.complete();
    }
}

#[test]
fn a_failing_test_between_edits_is_not_a_loop() {
    let mut scene = Scene::configured("repeated_failure_limit = 2", "");
    scene.play((0..3).flat_map(|_| [Step::shell("false"), Step::shell("echo >> edits")]));
    assert_eq!(scene.world.read("edits").len(), 3);
}
