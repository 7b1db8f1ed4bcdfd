//! What is sent, in each dialect.

use serde_json::{Value, json};
use threadkeep_agent::conversation::{OpaqueKind, Part, PromptItem, Role, ToolSpec, Usage};
use threadkeep_config::{ModelInfo, ProviderKind, WireApi};
use threadkeep_model::{Detail, ErrorKind, StreamEvent};
use threadkeep_scripted::{Part as Piece, Step, assert_each_extends_the_last};

use crate::{Rig, call, captured, image, output, text_of, user};

fn reasoning(provider: &str, json: Value) -> PromptItem {
    PromptItem::Opaque { kind: OpaqueKind::Reasoning, provider: provider.into(), json: json.to_string() }
}

#[tokio::test]
async fn a_request_is_stateless_and_has_every_option() {
    let rig = Rig::new(ProviderKind::OpenAi);
    let schema = json!({ "type": "object" });
    let (reply, _) = rig
        .ask_with(&[PromptItem::text(Role::Developer, "rules")], |request| {
            (request.effort, request.summary) = (Some("low"), Some("auto"));
            (request.output_schema, request.forbid_tools) = (Some(&schema), true);
            (request.verbosity, request.service_tier) = (Some("low"), Some("fast"));
        })
        .await;
    assert_eq!(reply.unwrap().usage, Some(Usage { input: 100, output: 10, ..Usage::default() }));
    let expected = json!({
        "model": "m", "stream": true, "store": false, "tool_choice": "none", "parallel_tool_calls": true,
        "include": ["reasoning.encrypted_content"],
        "reasoning": { "effort": "low", "summary": "auto" },
        "text": { "format": { "type": "json_schema", "name": "answer", "strict": true, "schema": schema }, "verbosity": "low" },
        "service_tier": "priority",
        "prompt_cache_key": "key",
        "instructions": "Be brief.",
        "tools": [
            { "type": "function", "name": "shell", "description": "Runs it.", "parameters": schema, "strict": false },
            { "type": "web_search", "external_web_access": false },
        ],
        "input": [{ "type": "message", "role": "developer", "content": [{ "type": "input_text", "text": "rules" }] }],
    });
    assert_eq!(rig.server.last_request().body(), &expected);
}

#[tokio::test]
async fn an_unknown_provider_gets_only_function_tools() {
    let rig = Rig::new(ProviderKind::Unknown);
    rig.ask(&[user("go")]).await.unwrap();
    assert_eq!(rig.server.last_request().tools(), ["shell"]);
}

#[tokio::test]
async fn a_long_thread_only_grows_on_one_connection_and_is_the_same_when_rebuilt() {
    for wire in [WireApi::Responses, WireApi::Chat, WireApi::Anthropic] {
        let mut rig = Rig::new(ProviderKind::Unknown);
        rig.provider.wire_api = wire;
        let parts =
            [Piece::reasoning("hm", "SEALED"), Piece::text("So."), Piece::shell("a"), Piece::shell("b")];
        rig.server.otherwise(Step::reply(parts));
        let endpoint = rig.endpoint().await;
        let mut items = vec![user("go")];
        let mut request = rig.request(&endpoint, &items);
        for _ in 0..6 {
            let reply = endpoint.respond(request.clone(), |_| {}).await.unwrap();
            items.extend(reply.outputs.iter().map(|output| output.item.clone()));
            for made in reply.outputs {
                if let PromptItem::Call { call_id, .. } = made.item {
                    items.push(output(&call_id, Part::text("line\n".repeat(2000))));
                }
            }
            items[request.input.len()..].iter().for_each(|item| request.input.push(item, |_| None));
        }
        endpoint.respond(request, |_| {}).await.unwrap();
        rig.ask(&items).await.unwrap();

        let requests = rig.server.requests();
        assert_each_extends_the_last(&requests);
        assert_eq!(requests[6].raw, requests[7].raw);
        requests[7].assert_calls_are_answered();
        assert!(requests[7].contains(if wire == WireApi::Chat { "reasoning_content" } else { "SEALED" }));
        assert_eq!(rig.server.connections(), 1);
    }
}

#[tokio::test]
async fn chat_groups_a_reply_and_puts_images_after_the_results() {
    let mut rig = Rig::new(ProviderKind::Unknown);
    rig.provider.wire_api = WireApi::Chat;
    let items = [
        PromptItem::text(Role::Developer, "first"),
        user("go"),
        PromptItem::text(Role::Assistant, "Looking."),
        call("a", "f", "{}"),
        call("b", "f", "{}"),
        output("a", image("stored")),
        output("b", Part::Text("ok".into())),
        PromptItem::text(Role::Developer, "later"),
    ];
    rig.ask(&items).await.unwrap();
    let made = |id| json!({ "id": id, "type": "function", "function": { "name": "f", "arguments": "{}" } });
    let expected = json!([
        { "role": "system", "content": "Be brief.\n\nfirst" },
        { "role": "user", "content": "go" },
        { "role": "assistant", "content": "Looking.", "tool_calls": [made("a"), made("b")] },
        { "role": "tool", "tool_call_id": "a", "content": "[The image is in the next message.]" },
        { "role": "tool", "tool_call_id": "b", "content": "ok" },
        { "role": "user", "content": [{ "type": "image_url", "image_url": { "url": "data:image/png;base64,cG5n" } }] },
        { "role": "user", "content": "later" },
    ]);
    let request = rig.server.last_request();
    assert_eq!(request.body()["messages"], expected);
    assert_eq!((&request.body()["tools"][0]["type"], request.tools()), (&json!("function"), vec!["shell"]));
}

#[tokio::test]
async fn calls_that_a_server_would_refuse_are_made_legal() {
    let rig = Rig::new(ProviderKind::OpenAi);
    let long = "x".repeat(100);
    let items = [call(&long, "a b.é", "{\"a\":"), call("2", "", ""), call("3", &long, "[1]")];
    let results = [&long, "2", "3"].map(|id| output(id, Part::text(String::new())));
    rig.ask(&[items, results].concat()).await.unwrap();
    let request = rig.server.last_request();
    let field =
        |name| request.input()[..3].iter().map(|item| item[name].as_str().unwrap()).collect::<Vec<_>>();
    assert_eq!(field("name"), ["a_b__", "unnamed", &long[..64]]);
    assert_eq!(
        field("arguments"),
        [r#"{"invalid_arguments":"{\"a\":"}"#, "{}", r#"{"invalid_arguments":"[1]"}"#]
    );
    assert!(field("call_id")[0].len() <= 40);
    request.assert_calls_are_answered();
}

#[tokio::test]
async fn reasoning_goes_back_only_where_it_can_be_read() {
    let sealed = |id| json!({ "type": "reasoning", "id": id, "summary": [], "encrypted_content": "E" });
    let items = [
        reasoning("p", sealed("led nowhere")),
        user("go"),
        reasoning("other", sealed("foreign")),
        reasoning("p", json!({ "reasoning_content": "from chat" })),
        reasoning("p", json!({ "type": "reasoning", "id": "bare", "summary": [] })),
        reasoning("p", sealed("sealed")),
        reasoning("p", json!({ "type": "reasoning", "id": "plain", "content": [{ "text": "t" }] })),
        PromptItem::text(Role::Assistant, "so"),
    ];
    for (kind, expected) in [
        (ProviderKind::OpenAi, &["sealed"][..]),
        (ProviderKind::LlamaCpp, &["plain"]),
        (ProviderKind::Unknown, &["sealed", "plain"]),
    ] {
        let rig = Rig::new(kind);
        rig.ask(&items).await.unwrap();
        let request = rig.server.last_request();
        let sent: Vec<_> = request.input().iter().filter(|item| item["type"] != "message").collect();
        assert_eq!(sent.iter().map(|item| &item["id"]).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn images_become_notes_when_they_are_lost_or_the_model_is_blind() {
    let mut rig = Rig::new(ProviderKind::OpenAi);
    let items = [
        call("a", "f", "{}"),
        output("a", image("stored")),
        call("b", "f", "{}"),
        output("b", image("gone")),
    ];
    rig.ask(&items).await.unwrap();
    assert_eq!(rig.server.last_request().input()[1]["output"][0]["image_url"], "data:image/png;base64,cG5n");
    assert!(rig.server.last_request().last_output().contains("no longer stored"));

    let seeing = rig.request(&rig.endpoint().await, &items).input;
    assert!(seeing.fits(&rig.endpoint().await));
    rig.info.images = false;
    assert!(!seeing.fits(&rig.endpoint().await));
    rig.ask(&items).await.unwrap();
    assert!(rig.server.last_request().outputs()[0].contains("cannot see images"));
}

#[tokio::test]
async fn a_web_search_is_shown_and_sent_back() {
    let rig = Rig::new(ProviderKind::OpenAi);
    let action = json!({ "type": "search", "query": "rust" });
    let search = json!({ "type": "web_search_call", "id": "ws", "status": "completed", "action": action });
    rig.server.script([Step::reply([Piece::Item(search.clone())])]);
    let (reply, events) = rig.ask_with(&[user("go")], |_| {}).await;
    let found = reply.unwrap().outputs.remove(0);
    assert_eq!(events, [StreamEvent::WebSearch { slot: found.slot }]);
    assert!(matches!(found.detail, Some(Detail::WebSearch { query, .. }) if query == "rust"));
    rig.ask(&[found.item]).await.unwrap();
    assert_eq!(rig.server.last_request().input(), [search]);
}

#[tokio::test]
async fn a_server_that_does_not_stream_is_understood() {
    let message = json!({ "type": "message", "content": [{ "type": "output_text", "text": "whole" }] });
    let choice = json!({ "message": { "content": "whole" }, "finish_reason": "stop" });
    for (wire, body) in [
        (WireApi::Responses, json!({ "output": [message] })),
        (WireApi::Chat, json!({ "choices": [choice] })),
        (
            WireApi::Anthropic,
            json!({ "content": [{ "type": "text", "text": "whole" }], "stop_reason": "end_turn" }),
        ),
    ] {
        let mut rig = Rig::new(ProviderKind::Unknown);
        rig.provider.wire_api = wire;
        rig.server.script([Step::http(200, body)]);
        assert_eq!(text_of(&rig.ask(&[user("go")]).await.unwrap()), "whole");
    }
}

#[tokio::test]
async fn compaction_gives_items_that_go_back_as_they_came() {
    let rig = Rig::new(ProviderKind::Unknown);
    let kept =
        json!({ "type": "message", "role": "user", "content": [{ "type": "input_text", "text": "go" }] });
    let output = json!([kept, { "type": "compaction", "id": "c", "encrypted_content": "E" }]);
    rig.server.compact(Step::http(200, json!({ "output": output, "usage": { "input_tokens": 9 } })));
    let endpoint = rig.endpoint().await;
    let (items, usage) = endpoint.compact(rig.request(&endpoint, &[user("go")])).await.unwrap().unwrap();
    assert_eq!(usage.unwrap().input, 9);
    assert_eq!(rig.server.requests_to("/compact")[0].body().get("stream"), None);
    rig.ask(&items).await.unwrap();
    assert_eq!(rig.server.last_request().body()["input"], output);
}

#[tokio::test]
async fn a_missing_compact_route_is_learnt_once() {
    for missing in [
        captured(404, "ollama-compact.txt"),
        captured(404, "llamacpp-compact.json"),
        Step::error(501, ""),
        Step::error(500, "COMPACT responses is not supported for anthropic"),
    ] {
        let rig = Rig::new(ProviderKind::Unknown);
        rig.server.compact(missing);
        for _ in 0..2 {
            let endpoint = rig.endpoint().await;
            assert_eq!(endpoint.compact(rig.request(&endpoint, &[user("go")])).await, Ok(None));
        }
        assert_eq!(rig.server.requests_to("/compact").len(), 1);
    }
}

#[tokio::test]
async fn instructions_go_where_the_model_caches_them() {
    for (model, leads_the_input) in
        [("gpt-6.2-sol", true), ("gpt-7", true), ("gpt-6.1-sol", false), ("m", false)]
    {
        let rig = Rig::of_model(ProviderKind::OpenAi, WireApi::Responses, model);
        rig.ask(&[user("go")]).await.unwrap();
        let request = rig.server.last_request();
        assert_eq!(request.texts()[0] == ("developer", "Be brief.".to_owned()), leads_the_input, "{model}");
        assert_eq!(request.body().get("instructions").is_none(), leads_the_input, "{model}");
    }
}

#[tokio::test]
async fn a_tool_with_alternatives_at_its_root_is_offered_as_one_object() {
    let mut rig = Rig::new(ProviderKind::Unknown);
    let by = |name: &str, kind: &str| json!({ "properties": { name: { "type": "string" }, "by": { "const": kind } } });
    let parameters =
        json!({ "oneOf": [by("id", "a"), { "$ref": "#/$defs/b" }], "$defs": { "b": by("url", "b") } });
    rig.tools = vec![ToolSpec::Function {
        name: "find".into(),
        description: String::new(),
        parameters: parameters.into(),
    }];
    rig.ask(&[user("go")]).await.unwrap();
    let properties = json!({
        "id": { "type": "string" }, "url": { "type": "string" }, "by": { "anyOf": [{ "const": "a" }, { "const": "b" }] },
    });
    let expected = json!({ "type": "object", "properties": properties, "$defs": { "b": by("url", "b") } });
    assert_eq!(rig.server.last_request().body()["tools"][0]["parameters"], expected);
}

#[tokio::test]
async fn a_listed_window_comes_after_the_users_and_before_the_catalogs() {
    let mut rig = Rig::of_model(ProviderKind::OpenRouter, WireApi::Chat, "openai/gpt-4o");
    let listed = json!({ "data": [{ "id": "openai/gpt-4o", "context_length": 64_000 }] });
    rig.server.route("/v1/models", Step::http(200, listed));
    assert_eq!(rig.endpoint().await.window(), Some(64_000));
    (rig.info.context_window, rig.info.window_is_configured) = (Some(90_000), true);
    assert_eq!(rig.endpoint().await.window(), Some(90_000));
    (rig.model, rig.info) = ("gpt-4o-mini", ModelInfo::built_in("gpt-4o-mini"));
    assert_eq!(rig.endpoint().await.window(), Some(128_000));
    assert_eq!(rig.server.requests_to("/models").len(), 1);
}

#[tokio::test]
async fn images_past_the_limit_of_a_conversation_are_neither_read_nor_sent() {
    let rig = Rig::new(ProviderKind::Unknown);
    let endpoint = rig.endpoint().await;
    let mut request = rig.request(&endpoint, &[]);
    let mut reads = 0;
    for _ in 0..100 {
        request.input.push(&output("a", image("large")), |_| {
            reads += 1;
            Some(vec![0; 3 << 20])
        });
    }
    assert_eq!(endpoint.respond(request, |_| {}).await.unwrap_err().kind, ErrorKind::TooLarge);
    assert_eq!((reads, rig.server.requests().len()), (16, 0));
}
