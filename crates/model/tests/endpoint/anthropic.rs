//! The Messages API.

use serde_json::json;
use threadkeep_agent::conversation::{Part, PromptItem, Role};
use threadkeep_config::{ProviderKind, WireApi};
use threadkeep_model::{ErrorKind, StreamEvent};
use threadkeep_scripted::{Part as Piece, Service, Step};

use crate::{Rig, call, image, output, text_of, user};

fn claude(model: &'static str) -> Rig {
    let mut rig = Rig::of_model(ProviderKind::Anthropic, WireApi::Anthropic, model);
    rig.provider.base_url = rig.server.base_url().replace("/v1", "");
    rig
}

#[tokio::test]
async fn a_request_has_cache_marks_thinking_and_results_first() {
    let mut rig = claude("claude-opus-5-6");
    rig.info.max_output = Some(9000);
    rig.server.strict(Service::Anthropic);
    let items = [
        PromptItem::text(Role::Developer, "first"),
        user("go"),
        PromptItem::text(Role::Assistant, "\n"),
        call("a", "f", "{\"x\":1}"),
        call("b", "f", ""),
        PromptItem::Output {
            call_id: "a".into(),
            parts: vec![Part::text("no"), image("stored")],
            failed: true,
        },
        output("b", image("stored")),
        PromptItem::text(Role::Developer, "later"),
    ];
    let schema = json!({ "type": "object" });
    let (reply, _) = rig
        .ask_with(&items, |request| {
            (request.effort, request.output_schema) = (Some("high"), Some(&schema));
            request.service_tier = Some("fast");
        })
        .await;
    reply.unwrap();
    let mark = json!({ "type": "ephemeral" });
    let text = |text| json!({ "type": "text", "text": text });
    let picture =
        json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": "cG5n" } });
    let expected = json!({
        "model": "claude-opus-5-6", "stream": true, "max_tokens": 9000, "cache_control": mark,
        "thinking": {
            "type": "adaptive", "display": "summarized", "block_binding": { "prefix_mismatch_behavior": "drop_block" },
        },
        "output_config": { "effort": "high", "format": { "type": "json_schema", "schema": schema } },
        "tools": [{ "name": "shell", "description": "Runs it.", "input_schema": schema }],
        "system": [text("Be brief."), { "type": "text", "text": "first", "cache_control": mark }],
        "messages": [
            { "role": "user", "content": [text("go")] },
            { "role": "assistant", "content": [
                { "type": "tool_use", "id": "a", "name": "f", "input": { "x": 1 } },
                { "type": "tool_use", "id": "b", "name": "f", "input": {} },
            ] },
            { "role": "user", "content": [
                { "type": "tool_result", "tool_use_id": "a", "is_error": true, "content": "no\n[The image is in the next message.]" },
                { "type": "tool_result", "tool_use_id": "b", "content": [picture] },
                picture,
            ] },
            { "role": "user", "content": [text("later")] },
        ],
    });
    let request = rig.server.last_request();
    assert_eq!((&*request.path, request.body()), ("/v1/messages", &expected));
}

#[tokio::test]
async fn an_unknown_models_limit_on_output_fits_its_window_and_is_lowered_if_refused() {
    let mut rig = claude("alias");
    rig.info.context_window = Some(64_000);
    rig.server.script([Step::error(400, "Range of max_tokens should be [1, 8192]")]);
    for _ in 0..2 {
        rig.ask(&[user("go")]).await.unwrap();
    }
    let sent: Vec<_> =
        rig.server.requests().iter().map(|request| request.body()["max_tokens"].clone()).collect();
    assert_eq!(sent, [json!(16_000), json!(8192), json!(8192)]);
}

#[tokio::test]
async fn an_older_model_thinks_within_a_budget() {
    let rig = claude("claude-haiku-4-5");
    rig.ask_with(&[user("go")], |request| request.effort = Some("low")).await.0.unwrap();
    let request = rig.server.last_request();
    assert_eq!(request.body()["thinking"], json!({ "type": "enabled", "budget_tokens": 2048 }));
    assert_eq!((request.body().get("output_config"), request.header("anthropic-beta")), (None, None));
}

#[tokio::test]
async fn ids_that_another_model_made_become_legal_and_unique() {
    let rig = claude("claude-opus-5-6");
    rig.server.strict(Service::Anthropic);
    let mut items = vec![user("go")];
    for id in ["functions.shell:0", "functions.shell:0", "call_0", "call_0"] {
        items.extend([call(id, "f", "{}"), output(id, Part::text(""))]);
    }
    rig.ask(&items).await.unwrap();
}

#[tokio::test]
async fn thinking_that_led_to_nothing_stays_behind() {
    let rig = claude("claude-opus-5-6");
    rig.server.strict(Service::Anthropic);
    let thinking = Piece::Item(json!({ "type": "thinking", "thinking": "hm", "signature": "" }));
    rig.server.script([Step::reply([thinking, Piece::CutShort("max_output_tokens".into())])]);
    let reply = rig.ask(&[user("go")]).await.unwrap();
    let [thought] = &reply.outputs[..] else { panic!("{reply:?}") };
    rig.ask(&[user("go"), thought.item.clone(), user("go on")]).await.unwrap();
    assert!(rig.server.last_request().input().iter().all(|message| message["role"] == "user"));
}

#[tokio::test]
async fn the_last_block_is_marked_where_the_top_level_mark_is_refused() {
    let rig = claude("claude-opus-5-6");
    rig.server.script([Step::error(400, "cache_control: Extra inputs are not permitted")]);
    rig.ask(&[user("go")]).await.unwrap();
    let request = rig.server.last_request();
    assert!(request.body().get("cache_control").is_none());
    assert!(request.input()[0]["content"][0]["cache_control"].is_object());
}

#[tokio::test]
async fn faults_inside_a_stream_are_retried_and_other_stops_are_told_apart() {
    let rig = claude("claude-opus-5-6");
    let overloaded =
        json!({ "type": "error", "error": { "type": "overloaded_error", "message": "Overloaded" } });
    let stop = |reason: &str| Step::reply([Piece::text("half"), Piece::CutShort(reason.into())]);
    rig.server.script([Step::reply([Piece::event(overloaded)]), stop("refusal"), stop("pause_turn")]);
    assert_eq!(rig.ask(&[user("go")]).await.unwrap().cut_short.as_deref(), Some("refusal"));
    assert!(rig.ask(&[user("go")]).await.unwrap().goes_on);
    rig.server.script([stop("model_context_window_exceeded")]);
    assert_eq!(rig.ask(&[user("go")]).await.unwrap_err().kind, ErrorKind::Overflow { window: None });
}

#[tokio::test]
async fn tools_are_forbidden_only_after_a_call_because_that_loses_the_cache() {
    let rig = claude("claude-opus-5-6");
    rig.server.script([Step::say("notes"), Step::shell("ls"), Step::say("notes")]);
    for discarded in [0, 1] {
        let (reply, events) = rig.ask_with(&[user("go")], |request| request.forbid_tools = true).await;
        assert_eq!(text_of(&reply.unwrap()), "notes");
        assert_eq!(events.iter().filter(|event| matches!(event, StreamEvent::Spent(_))).count(), discarded);
    }
    let choices: Vec<_> =
        rig.server.requests().iter().map(|request| request.body()["tool_choice"].clone()).collect();
    assert_eq!(choices, [json!(null), json!(null), json!({ "type": "none" })]);
}
