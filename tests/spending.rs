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
fn list_prices_need_no_set_up_and_follow_the_cache_and_each_prompts_length() {
    let mut scene = Scene::new();
    let step = |input, cached, cache_write| {
        Step::say("done").usage(Usage { input, cached, cache_write, output: 1000, reasoning: 0 })
    };
    scene.world.model.script([
        step(90_000, 0, 80_000),
        step(90_000, 80_000, 0),
        step(200_000, 90_000, 100_000),
    ]);
    for _ in 0..3 {
        scene.turn_with(json!({"model": "claude-haiku-5-5"}));
    }
    let list = threadkeep_config::ModelInfo::built_in("claude-haiku-5-5").list_price.unwrap();
    let (short, long) = (list.standard, list.long_prompt.unwrap().1);
    let thousands = |price: threadkeep_config::Price, plain: f64, cached: f64, written: f64| {
        plain * price.input
            + cached * price.cached_input.unwrap()
            + written * price.cache_write.unwrap()
            + price.output
    };
    let cost = (thousands(short, 10.0, 0.0, 80.0)
        + thousands(short, 10.0, 80.0, 0.0)
        + thousands(long, 10.0, 90.0, 100.0))
        / 1e3;
    scene.crash();
    for group in ["day", "thread", "model"] {
        let row = rows(&mut scene, group).remove(0);
        assert!((row["cost"].as_f64().unwrap() - cost).abs() < 1e-9, "{row} is not {cost}");
        assert_eq!((&row["cacheWriteInputTokens"], &row["usesListPrices"]), (&json!(180_000), &json!(true)));
    }
    assert_has(
        printed(&scene.world, &["usage"]),
        &[&format!("~${cost:.4}"), "CACHE WRITES", "at list prices"],
    );

    // The same requests cost nothing on a local server, and the user's own price comes before the list.
    scene.world.configure("", "kind = 'llamacpp'");
    assert_eq!(rows(&mut scene, "model")[0]["cost"], 0.0);
    scene.world.configure("", "[models.claude]\nprice = { input = 0, cache_write = 100, output = 0 }");
    let row = rows(&mut scene, "model").remove(0);
    assert_eq!((&row["cost"], &row["usesListPrices"]), (&json!(18.0), &json!(false)));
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
    let reordered = Step::with(|request| {
        let orders = [
            json!({"command": "false", "timeout_ms": 9000}),
            json!({"timeout_ms": 9000, "command": "false"}),
        ];
        let calls = request.input().iter().filter(|item| item["type"] == "function_call").count();
        Step::call("shell", orders[calls % 2].clone())
    });
    let unknown = Step::call("no_such_tool", json!({}));
    for call in [Step::shell("false"), reordered, unknown, Step::patch("*** Delete File: none")] {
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
