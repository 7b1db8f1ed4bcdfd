//! Slow, broken and refusing servers.

use std::time::Duration;

use serde_json::json;
use threadkeep_config::{ProviderKind, WireApi};
use threadkeep_model::{ErrorKind, StreamEvent};
use threadkeep_scripted::{Gate, Part, Step};

use crate::{Rig, captured, text_of, user, warnings};

fn reasons(events: &[StreamEvent]) -> Vec<&str> {
    events
        .iter()
        .filter_map(|e| if let StreamEvent::Retrying { reason, .. } = e { Some(&**reason) } else { None })
        .collect()
}

#[tokio::test]
async fn text_is_handed_over_while_the_model_still_speaks() {
    let rig = Rig::new(ProviderKind::Unknown);
    let gate = Gate::new();
    rig.server.script([Step::reply([Part::text("forty-"), Part::wait(&gate), Part::text("two")])]);
    let endpoint = rig.endpoint().await;
    let reply = endpoint.respond(rig.request(&endpoint, &[user("go")]), |_| gate.open()).await;
    assert_eq!(text_of(&reply.unwrap()), "forty-two");
}

#[tokio::test]
async fn passing_faults_are_retried_with_the_same_request() {
    let failed = json!({ "type": "response.failed", "response": { "error": { "code": "server_error", "message": "oops" } } });
    for (fault, reason) in [
        (Step::error(503, "busy"), "p answered 503: busy."),
        (Step::reply([Part::shell("rm x"), Part::Disconnect]), "The reply from p broke off"),
        (Step::unframed([Part::text("half")]), "the stream ended early"),
        (Step::reply([Part::text("half"), Part::event(failed)]), "p failed: oops."),
        (Step::reply([Part::event(json!({ "type": "error", "message": "oops" }))]), "p failed: oops."),
    ] {
        let rig = Rig::new(ProviderKind::Unknown);
        rig.server.script([fault, Step::say("whole")]);
        let (reply, events) = rig.ask_with(&[user("go")], |_| {}).await;
        let reply = reply.unwrap();
        assert_eq!((reply.outputs.len(), text_of(&reply)), (1, "whole"));
        assert!(matches!(reasons(&events)[..], [only] if only.contains(reason)), "{events:?}");
        assert_eq!(rig.server.wait_for(1).raw, rig.server.wait_for(2).raw);
    }
}

#[tokio::test]
async fn a_stated_wait_is_honoured_and_retries_run_out() {
    let mut rig = Rig::new(ProviderKind::Unknown);
    rig.provider.request_max_retries = 1;
    rig.server.otherwise(Step::error(429, "slow down").header("retry-after-ms", "600"));
    let (reply, events) = rig.ask_with(&[user("go")], |_| {}).await;
    let (wait, reason) = (Duration::from_millis(600), "p answered 429: slow down.".to_owned());
    assert_eq!(events, [StreamEvent::Retrying { attempt: 1, max: 1, wait, reason }]);
    assert!(rig.server.wait_for(2).at - rig.server.wait_for(1).at >= wait);
    let error = reply.unwrap_err();
    assert_eq!((error.kind, error.status), (ErrorKind::RetriesExhausted, Some(429)));
    assert_eq!(error.message, "p answered 429: slow down. Gave up after 2 attempts.");
}

#[tokio::test]
async fn an_idle_stream_is_given_up() {
    let mut rig = Rig::new(ProviderKind::Unknown);
    (rig.provider.stream_idle_timeout, rig.provider.stream_max_retries) = (Duration::from_millis(50), 1);
    rig.provider.request_max_retries = 1;
    let gate = Gate::new();
    rig.server.otherwise(Step::reply([Part::wait(&gate)]));
    let error = rig.ask(&[user("go")]).await.unwrap_err();
    gate.open();
    assert!(error.kind == ErrorKind::RetriesExhausted && error.message.contains("50ms"), "{error}");
}

#[tokio::test]
async fn a_finished_reply_does_not_wait_for_the_connection_to_end() {
    let responses = json!({ "type": "response.completed", "response": {} });
    let chat = json!({ "choices": [{ "finish_reason": "stop" }] });
    for (wire, end) in [(WireApi::Responses, responses), (WireApi::Chat, chat)] {
        let mut rig = Rig::new(ProviderKind::Unknown);
        rig.provider.wire_api = wire;
        let gate = Gate::new();
        rig.server.script([Step::unframed([Part::text("all"), Part::event(end), Part::wait(&gate)])]);
        assert_eq!(text_of(&rig.ask(&[user("go")]).await.unwrap()), "all");
        gate.open();
    }
}

#[tokio::test]
async fn lasting_errors_come_at_once_with_the_reason() {
    let quota =
        json!({ "error": { "type": "usage_limit_reached", "message": "Used up", "resets_in_seconds": 90 } });
    for (step, kind, words) in [
        (captured(400, "llamacpp-overflow.json"), ErrorKind::Overflow { window: Some(4096) }, "5021 tokens"),
        (captured(400, "llamacpp-bad-request.json"), ErrorKind::BadRequest, "'input' must be"),
        (captured(400, "ollama-bad-request.json"), ErrorKind::BadRequest, "cannot unmarshal"),
        (captured(404, "ollama-unknown-model.json"), ErrorKind::BadRequest, "model 'nope' not found"),
        (Step::http(429, quota), ErrorKind::Quota, "Used up. It resets in 2 minutes."),
        (Step::error(429, "later").header("retry-after", "3600"), ErrorKind::RetriesExhausted, "60 minutes"),
        (Step::error(500, "no").header("x-should-retry", "false"), ErrorKind::Other, "500: no."),
        (Step::http(400, "\x1b[2Ja\n".repeat(100_000)), ErrorKind::BadRequest, "[2Ja [2Ja"),
        (Step::http(200, "<html>").header("content-type", "text/html"), ErrorKind::Other, "Check base_url"),
    ] {
        let rig = Rig::new(ProviderKind::Unknown);
        rig.server.script([step]);
        let error = rig.ask(&[user("go")]).await.unwrap_err();
        assert!(error.kind == kind && error.message.contains(words), "{error:?}");
        assert!(error.message.len() < 1200 && !error.message.contains(char::is_control));
    }
}

#[tokio::test]
async fn an_effort_that_the_model_refuses_is_dropped_with_one_warning() {
    let rig = Rig::new(ProviderKind::Unknown);
    rig.server.script([captured(400, "ollama-no-thinking.json")]);
    let (reply, events) = rig.ask_with(&[user("go")], |request| request.effort = Some("low")).await;
    assert_eq!(text_of(&reply.unwrap()), "done");
    assert!(matches!(warnings(&events)[..], [only] if only.contains("does not support thinking")));
    let (_, events) = rig.ask_with(&[user("go")], |request| request.effort = Some("low")).await;
    assert!(matches!(events[..], [StreamEvent::Text { .. }]));
    let sent: Vec<_> = rig.server.requests().iter().map(|r| r.body().get("reasoning").is_some()).collect();
    assert_eq!(sent, [true, false, false]);
}

#[tokio::test(flavor = "multi_thread")]
async fn hundreds_of_requests_stream_at_once() {
    const CROWD: usize = 300;
    let rig = std::sync::Arc::new(Rig::new(ProviderKind::Unknown));
    let gate = Gate::new();
    rig.server.otherwise(Step::reply([Part::wait(&gate), Part::text("hi")]));
    rig.endpoint().await;
    let ask = |rig: std::sync::Arc<Rig>| tokio::spawn(async move { rig.ask(&[user("go")]).await });
    let asking: Vec<_> = std::iter::repeat_n(rig.clone(), CROWD).map(ask).collect();
    rig.server.wait_for(CROWD);
    gate.open();
    for task in asking {
        assert_eq!(text_of(&task.await.unwrap().unwrap()), "hi");
    }
}

#[tokio::test]
async fn a_reply_that_ends_for_an_unknown_reason_has_broken_off() {
    for (wire, reason) in
        [(WireApi::Chat, "network_error"), (WireApi::Anthropic, "schema_enforcement_failed")]
    {
        let rig = Rig::of_model(ProviderKind::Unknown, wire, "m");
        rig.server
            .script([Step::reply([Part::shell("rm x"), Part::CutShort(reason.into())]), Step::say("whole")]);
        let (reply, events) = rig.ask_with(&[user("go")], |_| {}).await;
        assert_eq!(text_of(&reply.unwrap()), "whole");
        assert!(reasons(&events)[0].contains(reason), "{events:?}");
    }
}

#[tokio::test]
async fn a_reply_that_does_not_say_that_it_is_complete_counts_only_from_a_server_that_never_does() {
    let unconfirmed = || Step::unframed([Part::text("half"), Part::raw("data: [DONE]\n\n")]);
    let rig = Rig::of_model(ProviderKind::Unknown, WireApi::Chat, "m");
    rig.server.script([unconfirmed(), Step::say("whole"), unconfirmed(), unconfirmed(), Step::say("whole")]);
    for _ in 0..2 {
        assert_eq!(text_of(&rig.ask(&[user("go")]).await.unwrap()), "whole");
    }

    let rig = Rig::of_model(ProviderKind::Unknown, WireApi::Chat, "m");
    rig.server.otherwise(unconfirmed());
    for requests in [2, 3] {
        assert_eq!(text_of(&rig.ask(&[user("go")]).await.unwrap()), "half");
        assert_eq!(rig.server.requests().len(), requests);
    }
}

#[tokio::test]
async fn a_reply_that_is_asked_for_again_still_costs_its_tokens() {
    let ending = "data: {\"usage\": {\"prompt_tokens\": 70}}\n\ndata: [DONE]\n\n";
    let rig = Rig::of_model(ProviderKind::Unknown, WireApi::Chat, "m");
    rig.server.script([Step::unframed([Part::text("half"), Part::raw(ending)])]);
    let (_, events) = rig.ask_with(&[user("go")], |_| {}).await;
    assert!(events.iter().any(|event| matches!(event, StreamEvent::Spent(usage) if usage.input == 70)));
}

#[tokio::test]
async fn the_limits_in_a_refusals_headers_are_recorded() {
    let rig = Rig::new(ProviderKind::Unknown);
    let refusal = Step::error(429, "slow down").header("retry-after", "0");
    rig.server.script([refusal
        .header("x-ratelimit-limit-requests", "8")
        .header("x-ratelimit-remaining-requests", "2")]);
    let changes = rig.models.watch_rate_limits();
    rig.ask(&[user("go")]).await.unwrap();
    assert!(changes.has_changed().unwrap());
    assert_eq!(rig.models.rate_limits("p").unwrap().windows[0].used_percent, 75.0);
}
