//! What a server sends goes back as it came.

use serde_json::{Value, json};
use threadkeep_agent::conversation::{AnswerFormat, Part as Content, PromptItem, ToolSpec};
use threadkeep_config::{ProviderKind, WireApi};
use threadkeep_scripted::{Part, Service, Step};

use crate::{Rig, call, output, user, warnings, with_results};

/// The input that follows the user's message, once the model has answered with `parts`.
async fn sent_back(rig: &Rig, parts: impl IntoIterator<Item = Part>) -> Vec<Value> {
    rig.server.script([Step::reply(parts)]);
    let reply = rig.ask(&[user("go")]).await.unwrap();
    let before = rig.server.last_request().input().len();
    rig.ask(&[vec![user("go")], with_results(reply)].concat()).await.unwrap();
    rig.server.last_request().input()[before..].to_vec()
}

fn delta(delta: Value) -> Part {
    Part::event(json!({ "choices": [{ "delta": delta }] }))
}

fn gpt() -> Rig {
    let mut rig = Rig::of_model(ProviderKind::OpenAi, WireApi::Responses, "gpt-6.2-sol");
    let parameters = json!({ "type": "object" }).into();
    rig.tools.push(ToolSpec::Function {
        name: "apply_patch".into(),
        description: "Edits.".into(),
        parameters,
    });
    rig
}

#[tokio::test]
async fn output_items_keep_their_ids_and_unknown_fields() {
    let part = |text| json!({ "type": "output_text", "text": text, "annotations": [{ "type": "future" }] });
    let message = |id, content| json!({ "type": "message", "id": id, "role": "assistant", "status": "completed", "phase": "commentary", "content": content });
    let items = [
        json!({ "type": "reasoning", "id": "rs", "status": "completed", "summary": [], "encrypted_content": "E", "new": 1 }),
        message("one", json!([part("a")])),
        json!({ "type": "future", "id": "f" }),
        message("two", json!([part("b"), { "type": "refusal", "refusal": "No." }])),
        json!({ "type": "function_call", "id": "fc", "call_id": "c", "name": "f", "arguments": "{}", "namespace": "n" }),
    ];
    assert_eq!(sent_back(&gpt(), items.clone().map(Part::Item)).await[..5], items);
}

#[tokio::test]
async fn ids_stay_behind_with_the_reasoning_that_cannot_go_back() {
    let rig = gpt();
    let unsealed = Part::Item(json!({ "type": "reasoning", "id": "rs", "summary": [] }));
    let items = sent_back(&rig, [unsealed, Part::text("so"), Part::shell("ls")]).await;
    assert!(items.len() == 3 && items.iter().all(|item| item.get("id").is_none()), "{items:?}");
}

#[tokio::test]
async fn a_patch_is_freeform_for_the_models_that_learned_it_so() {
    let rig = gpt();
    rig.server.strict(Service::OpenAi);
    let items = sent_back(&rig, [Part::patch("*** Delete File: a")]).await;
    assert_eq!(items[0]["input"], "*** Begin Patch\n*** Delete File: a\n*** End Patch");
    assert_eq!(items[1]["type"], "custom_tool_call_output");
    assert_eq!(rig.server.last_request().body()["tools"][2]["format"]["syntax"], "lark");

    // Another model's calls, one of them broken.
    let calls = [call("a", "apply_patch", r#"{"input":"P"}"#), call("b", "apply_patch", "{")];
    let results = ["a", "b"].map(|id| output(id, Content::text("ok")));
    rig.ask(&[calls, results].concat()).await.unwrap();
    let request = rig.server.last_request();
    assert_eq!(
        [&request.input()[1]["type"], &request.input()[2]["type"]],
        ["custom_tool_call", "function_call"]
    );
}

#[tokio::test]
async fn neighbouring_updates_are_one_item_and_lead_to_a_triggered_compaction() {
    let rig = gpt();
    rig.server.strict(Service::OpenAi);
    let items = [
        PromptItem::Update { effort: Some("high".into()), format: None },
        PromptItem::Update { effort: None, format: Some(AnswerFormat::Text) },
        user("go"),
    ];
    rig.server.script([Step::reply([Part::Item(json!({ "type": "compaction", "encrypted_content": "E" }))])]);
    let endpoint = rig.endpoint().await;
    let (compacted, _) = endpoint.compact(rig.request(&endpoint, &items)).await.unwrap().unwrap();
    assert_eq!(compacted.len(), 1);
    let request = rig.server.last_request();
    let update = json!({ "type": "configuration_update", "reasoning": { "effort": "high" }, "text": { "format": { "type": "text" } } });
    assert_eq!((&request.input()[1], &request.input()[3]["type"]), (&update, &json!("compaction_trigger")));
}

#[tokio::test]
async fn a_chat_messages_own_members_are_put_together_from_their_pieces() {
    let rig = Rig::of_model(ProviderKind::Unknown, WireApi::Chat, "m");
    let detail = |detail| delta(json!({ "reasoning_details": [detail] }));
    let sealed = |data| json!({ "type": "reasoning.encrypted", "data": data });
    let made = json!({
        "id": "c", "type": "function", "function": { "name": "f", "arguments": "{}" },
        "extra_content": { "google": { "thought_signature": "G" } },
    });
    let parts = [
        delta(json!({ "content": "so", "reasoning": null })),
        detail(json!({ "type": "reasoning.text", "index": 0, "text": "h", "format": "f" })),
        detail(json!({ "type": "reasoning.text", "index": 0, "text": "m", "format": "f" })),
        detail(json!({ "type": "reasoning.text", "index": 0, "signature": "S" })),
        detail(sealed("1")),
        detail(sealed("2")),
        delta(json!({ "tool_calls": [made], "reasoning_opaque": "O" })),
    ];
    let signed =
        json!({ "type": "reasoning.text", "index": 0, "text": "hm", "format": "f", "signature": "S" });
    let expected = json!({
        "role": "assistant", "content": "so", "tool_calls": [made],
        "reasoning_details": [signed, sealed("1"), sealed("2")], "reasoning_opaque": "O",
    });
    assert_eq!(sent_back(&rig, parts).await[0], expected);
}

#[tokio::test]
async fn reasoning_in_think_tags_goes_back_in_the_content_as_it_came() {
    let rig = Rig::of_model(ProviderKind::Unknown, WireApi::Chat, "m");
    for answer in ["so", ""] {
        let content = format!("<think>\nhm\n</think>\n\n{answer}");
        let items = sent_back(&rig, [delta(json!({ "content": content })), Part::shell("ls")]).await;
        assert_eq!(items[0]["content"], content);
        assert_eq!(items[0]["tool_calls"][0]["function"]["name"], "shell");
    }
}

#[tokio::test]
async fn mistrals_thinking_goes_back_as_chunks() {
    let rig = Rig::of_model(ProviderKind::Unknown, WireApi::Chat, "mistral-medium-latest");
    rig.server.strict(Service::Mistral);
    let items = sent_back(&rig, [Part::reasoning("h", ""), Part::reasoning("m", ""), Part::text("so")]).await;
    let text = |text| json!({ "type": "text", "text": text });
    assert_eq!(items[0]["content"], json!([{ "type": "thinking", "thinking": [text("hm")] }, text("so")]));
}

#[tokio::test]
async fn claudes_blocks_go_back_in_order() {
    let rig = Rig::of_model(ProviderKind::Anthropic, WireApi::Anthropic, "claude-opus-5-6");
    let redacted = json!({ "type": "redacted_thinking", "data": "R" });
    let called =
        json!({ "type": "tool_use", "id": "t", "name": "f", "input": {}, "caller": { "type": "direct" } });
    let parts = [
        Part::reasoning("", "S"),
        Part::Item(redacted.clone()),
        Part::text("so"),
        Part::Item(called.clone()),
    ];
    let thinking = json!({ "type": "thinking", "thinking": "", "signature": "S" });
    let expected = json!([thinking, redacted, { "type": "text", "text": "so" }, called]);
    assert_eq!(sent_back(&rig, parts).await[0]["content"], expected);
}

#[tokio::test]
async fn reasoning_that_the_server_withholds_is_reported_once() {
    let rig = gpt();
    let withholds = |reason| {
        let change = json!({ "type": "reasoning", "id": "rs", "action": "removed", "reason": reason });
        let end = json!({ "type": "response.completed", "response": { "input_transformations": [change] } });
        Step::unframed([Part::text("so"), Part::event(end)])
    };
    for (reason, expected) in [("turn_boundary", 0), ("prefix_mismatch", 1), ("prefix_mismatch", 0)] {
        rig.server.script([withholds(reason)]);
        assert_eq!(warnings(&rig.ask_with(&[user("go")], |_| {}).await.1).len(), expected, "{reason}");
    }
}
