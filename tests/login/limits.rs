//! What an account is told of its limits and its models.

use serde_json::{Value, json};
use threadkeep_scripted::Step;

use super::Newcomer;

#[test]
fn the_limits_in_a_replys_headers_reach_clients_until_the_account_changes() {
    let new = Newcomer::new();
    let mut editor = new.editor_with(&[("OPENAI_API_KEY", "key")]);
    let mut refusal = Step::error(400, "no");
    for (name, limit, remaining) in [("requests", "10", "9"), ("tokens", "1000", "250")] {
        refusal = refusal.header(&format!("x-ratelimit-limit-{name}"), limit);
        refusal = refusal.header(&format!("x-ratelimit-remaining-{name}"), remaining);
    }
    new.world.model.script([refusal]);
    let thread = editor.thread(json!({}));
    editor.attempt(&thread, "go");
    let told = editor.wait("account/rateLimits/updated")["params"].take();
    let limits = &told["rateLimits"];
    assert_eq!(
        json!([limits["limitId"], limits["primary"]["usedPercent"], limits["secondary"]["usedPercent"]]),
        json!(["openai", 10, 75])
    );
    assert_eq!(editor.call("account/rateLimits/read", json!(null)), told);
    let others = editor.call("account/rateLimits/read", json!({"modelProvider": "gemini"}));
    assert_eq!(others["rateLimits"]["primary"], Value::Null);

    editor.call("account/login/start", json!({"type": "apiKey", "apiKey": "another"}));
    assert_eq!(editor.call("account/rateLimits/read", json!(null))["rateLimits"]["primary"], Value::Null);
}

#[test]
fn the_effort_that_is_listed_is_the_one_that_is_sent() {
    let new = Newcomer::new();
    let names = ["gpt-6.2-sol", "gpt-4o", "unheard-of", "whisper-1"].map(|id| json!({"id": id}));
    new.world.model.route("/v1/models", Step::http(200, json!({"data": names})));
    for (settings, efforts) in [
        ("", ["medium", "default", "default"]),
        ("model_reasoning_effort = 'ultra'", ["max", "default", "high"]),
    ] {
        new.configure(settings);
        let mut editor = new.editor_with(&[("OPENAI_API_KEY", "key")]);
        let listed = editor.call("model/list", json!({}))["data"].take();
        assert_eq!(listed.as_array().unwrap().len(), efforts.len());
        for (model, effort) in listed.as_array().unwrap().iter().zip(efforts) {
            assert_eq!(model["defaultReasoningEffort"], effort, "{model}");
            // One client leaves the effort out, and another sends back the one that it was given.
            for named in [Value::Null, json!(effort)] {
                let thread = editor.thread(json!({"model": model["id"]}));
                let turn =
                    json!({"threadId": thread, "effort": named, "input": [{"type": "text", "text": "go"}]});
                editor.call("turn/start", turn);
                editor.wait("turn/completed");
                let request = new.world.model.last_request();
                assert_eq!(
                    request.body()["reasoning"]["effort"].as_str().unwrap_or("default"),
                    effort,
                    "{model}"
                );
            }
        }
    }
}
