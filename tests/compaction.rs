//! Compaction in all its forms, and staying inside a window.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::json;
use threadkeep_scripted::{Gate, Part, Request, Scripted, Step, assert_each_extends_the_last};

use crate::harness::World;
use crate::scene::{Scene, assert_has, list, text};

const PERMISSIONS: &str = "<permissions instructions>";

fn asks_for_a_summary(request: &Request) -> bool {
    request.contains("Write those notes now")
}

fn prose(words: usize) -> String {
    "word ".repeat(words)
}

fn plan(step: &str) -> Part {
    Part::call("update_plan", json!({"plan": [{"step": step, "status": "in_progress"}]}))
}

/// A thread with a long first answer, which starts with OLD.
fn with_history(top: &str) -> Scene {
    let mut scene = Scene::configured(top, "");
    scene.world.write("AGENTS.md", "HOUSE RULE");
    scene.play([Step::say(format!("OLD {}", prose(3000)))]);
    scene
}

#[test]
fn past_the_limit_in_mid_turn_a_summary_keeps_what_the_model_needs() {
    let mut scene = with_history("model_auto_compact_token_limit = 20000");
    scene.world.model.script([
        Step::reply([plan("THE STEP")]),
        Step::shell("echo LATEST").tokens(25_000),
        Step::say("NOTES"),
    ]);
    scene.say("the request,  word for word");
    let requests = scene.world.model.requests();
    assert!(asks_for_a_summary(&requests[3]) && requests[3].body()["tools"] == requests[2].body()["tools"]);
    let after = &requests[4];
    assert_has(
        after.all_text(),
        &[PERMISSIONS, "HOUSE RULE", "<cwd>", "NOTES", "the request,  word for word", "THE STEP"],
    );
    assert!(after.last_output().contains("LATEST") && !after.contains("OLD"));
    requests.iter().for_each(|request| request.assert_calls_are_answered());
    assert_eq!(scene.prefix_breaks(), ["the history was compacted"]);

    let thread = scene.crash();
    assert_has(thread["turns"].to_string(), &["OLD", "contextCompaction"]);
    scene.say("more");
    assert_each_extends_the_last(&scene.world.model.requests()[4..]);
}

#[test]
fn a_provider_with_no_compact_route_is_asked_once() {
    let mut scene = with_history("");
    for _ in 0..2 {
        assert_eq!(scene.compact()["status"], "completed");
        scene.play([Step::say(prose(3000))]);
    }
    assert_eq!(scene.world.model.requests_to("/responses/compact").len(), 1);
    assert_eq!(scene.editor.items("contextCompaction").len(), 2);
}

#[test]
fn the_endpoints_compaction_is_used_and_never_sent_to_another_provider() {
    let (mut scene, other) = (with_history(""), Scripted::start());
    scene.play([Step::reply([Part::reasoning("", "SEALED-THOUGHT"), Part::text("so")])]);
    scene.world.model.compact(Step::compacted("SEALED-HISTORY"));
    scene.compact();
    scene.say("next");
    let request = scene.world.model.last_request();
    assert!(request.contains("SEALED-HISTORY") && request.contains("HOUSE RULE") && !request.contains("OLD"));

    scene.world.configure("", &format!("[model_providers.other]\nbase_url = '{}'", other.base_url()));
    scene.call("thread/resume", json!({"modelProvider": "other"}));
    scene.say("elsewhere");
    assert_has(other.last_request().all_text(), &["OLD", "next", "elsewhere"]);
    assert!(!other.last_request().contains("SEALED"));
    assert_has(scene.warnings(), &["the provider changed"]);
}

#[test]
fn a_summary_in_pieces_does_not_lose_what_the_endpoint_compacted_earlier() {
    let mut scene = with_history("");
    scene.world.model.compact(Step::compacted("SEALED-HISTORY"));
    scene.compact();
    scene.play([Step::say(prose(3000))]);
    scene.world.model.compact(Step::overflow());
    scene.play([Step::overflow()]);
    let request = scene.world.model.last_request();
    assert!(request.contains("SEALED-HISTORY") && request.contains("your own notes"));
}

#[test]
fn a_history_too_large_to_summarize_is_read_in_pieces() {
    let mut scene = Scene::new();
    for number in 0..6 {
        scene.play([Step::say(format!("FACT{number} {}", prose(2000)))]);
    }
    scene.world.model.otherwise(Step::with(|request| match () {
        () if request.raw.len() > 16_000 => Step::overflow(),
        () if asks_for_a_summary(request) => {
            let facts = (0..6).map(|number| format!("FACT{number}")).filter(|fact| request.contains(fact));
            Step::say(format!("Notes: {}", facts.collect::<Vec<_>>().join(" ")))
        }
        () => Step::say("fits"),
    }));
    scene.say("go on");
    assert_has(scene.world.model.last_request().all_text(), &["FACT0", "FACT3", "FACT5", "go on"]);
}

#[test]
fn a_failed_or_interrupted_compaction_leaves_the_history_as_it_was() {
    let (mut scene, gate) = (with_history(""), Gate::new());
    scene.world.model.script([Step::error(400, "no summary today"), Step::reply([Part::wait(&gate)])]);
    assert_has(text(&scene.compact()["error"]["message"]), &["stays as it was", "no summary today"]);
    scene.call("thread/compact/start", json!({}));
    scene.world.model.wait_for(3);
    let turn = scene.call("thread/read", json!({"includeTurns": true}))["thread"]["turns"][2]["id"].take();
    scene.call("turn/interrupt", json!({"turnId": turn}));
    assert_eq!(scene.end()["status"], "interrupted");
    scene.say("more");
    let requests = scene.world.model.requests();
    assert_each_extends_the_last(&[requests[0].clone(), requests[3].clone()]);
    assert!(requests[3].contains("OLD"));
    let failed: Vec<_> = scene.editor.items("contextCompaction").iter().map(|item| &item["failed"]).collect();
    assert_eq!(failed, [true, true]);
    gate.open();
}

#[test]
fn a_failed_compaction_does_not_stop_a_turn_that_still_fits() {
    let mut scene = with_history("model_auto_compact_token_limit = 20000");
    scene.play([Step::shell("true").tokens(25_000), Step::error(400, "no summary today")]);
    assert_has(scene.warnings(), &["stays as it was"]);
    assert!(scene.world.model.last_request().contains("OLD"));
}

#[test]
fn rounds_that_free_nothing_end_in_a_clear_error() {
    let mut scene = with_history("");
    let answer =
        |request: &Request| if asks_for_a_summary(request) { Step::say("notes") } else { Step::overflow() };
    scene.world.model.otherwise(Step::with(answer));
    scene.begin([]);
    assert_eq!(scene.failure()["codexErrorInfo"], "contextWindowExceeded");
    assert!(scene.world.model.requests().len() < 12);
}

#[test]
fn a_message_larger_than_the_window_is_not_sent_and_the_thread_goes_on() {
    let mut scene = Scene::configured("model_context_window = 4000", "");
    scene.editor.begin(&scene.thread, &prose(6000));
    assert_has(text(&scene.failure()["message"]), &["Shorten the message"]);
    assert!(scene.world.model.requests().is_empty());
    scene.say("something short");
    assert!(scene.world.model.requests().iter().all(|request| request.raw.len() < 16_000));
}

#[test]
fn a_turn_of_2000_steps_finishes_inside_a_window_of_8000_tokens() {
    let mut scene = Scene::new();
    let (steps, overflows) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (step, overflow) = (steps.clone(), overflows.clone());
    scene.world.model.forget_bodies();
    scene.world.model.otherwise(Step::with(move |request| {
        let tokens = request.raw.len() as u64 / 4;
        if tokens > 8000 {
            overflow.fetch_add(1, Relaxed);
            return Step::error(400, "This model's maximum context length is 8000 tokens.");
        }
        request.assert_calls_are_answered();
        if asks_for_a_summary(request) {
            return Step::say("notes").tokens(tokens);
        }
        assert!(request.contains("count to 2000") && request.contains(PERMISSIONS));
        match step.fetch_add(1, Relaxed) {
            2000 => Step::say("counted"),
            number if number % 50 == 0 => {
                Step::shell(format!("seq {number} {}", number + 100)).tokens(tokens)
            }
            number => Step::reply([Part::text(prose(20)), plan(&number.to_string())]).tokens(tokens),
        }
    }));
    scene.say("count to 2000");
    assert_eq!((steps.load(Relaxed), overflows.load(Relaxed)), (2001, 1));
    assert_eq!(scene.editor.items("commandExecution").len(), 40);
}

/// An Ollama with its default window, whose tokens are a digit or four other bytes of the request.
fn ollama() -> Scene {
    fn tokens(request: &Request) -> u64 {
        let digits = request.raw.iter().filter(|byte| byte.is_ascii_digit()).count();
        (digits + (request.raw.len() - digits) / 4) as u64
    }
    let world = World::new();
    world.configure("models.scripted.lean = false", "kind = 'ollama'");
    let loaded = json!({"models": [{"name": "scripted:latest", "context_length": 4096}]});
    world.model.route("/api/ps", Step::http(200, loaded));
    let render = |request: &Request| {
        let prompt = if tokens(request) > 4096 { String::new() } else { request.all_text() };
        Step::http(200, json!({"_debug_info": {"rendered_template": prompt}}))
    };
    world.model.route("/api/chat", Step::with(render));
    let steps = AtomicUsize::new(0);
    world.model.otherwise(Step::with(move |request| {
        assert!(tokens(request) <= 4096, "Ollama would drop the start of {} tokens", tokens(request));
        let reply = if asks_for_a_summary(request) {
            Step::say("notes")
        } else {
            assert!(
                request.contains(PERMISSIONS) && request.texts().iter().all(|(role, _)| *role != "developer")
            );
            match steps.fetch_add(1, Relaxed) % 12 {
                11 => Step::say("done"),
                5 => Step::reply((0..6).map(|_| Part::shell("seq 5000"))),
                _ => Step::shell("seq 5000"),
            }
        };
        reply.tokens(tokens(request))
    }));
    Scene::start(world, json!({}))
}

#[test]
fn ollama_is_never_sent_more_than_its_window_holds() {
    let mut scene = ollama();
    scene.say("count");
    scene.crash();
    scene.say("again");
    assert!(scene.editor.items("contextCompaction").len() > 1);
    assert_eq!(
        scene.editor.params("thread/tokenUsage/updated").last().unwrap()["tokenUsage"]["modelContextWindow"],
        4096
    );
    assert_eq!(list(&scene.call("thread/read", json!({"includeTurns": true}))["thread"]["turns"]).len(), 2);
}

#[test]
fn the_reply_that_a_schema_replaces_counts_as_usage_but_not_against_the_window() {
    let mut scene = ollama();
    scene.world.model.script([Step::say("in words").tokens(3_000), Step::say("{}").tokens(2_000)]);
    scene.turn_with(json!({"outputSchema": {"type": "object"}}));
    let updates = scene.editor.params("thread/tokenUsage/updated");
    let usage = &updates.last().unwrap()["tokenUsage"];
    assert_eq!([&usage["total"]["inputTokens"], &usage["last"]["inputTokens"]], [5_000, 2_000]);
}

#[test]
fn the_user_learns_how_to_enlarge_ollamas_window() {
    let mut scene = ollama();
    scene.world.write("AGENTS.md", prose(5000));
    scene.begin([]);
    assert_has(text(&scene.failure()["message"]), &["OLLAMA_CONTEXT_LENGTH"]);
    assert!(scene.world.model.requests().is_empty());
}
