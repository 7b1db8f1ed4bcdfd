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
