//! What is learned from a server's answers.

use serde_json::json;
use threadkeep_agent::conversation::{PromptItem, Role};
use threadkeep_config::{ProviderKind, WireApi};
use threadkeep_model::{ErrorKind, Models};
use threadkeep_scripted::{Part, Service, Step, Usage};

use crate::{Rig, user, warnings, with_results};

fn refuses(field: &'static str) -> Step {
    Step::with(move |request| match request.body().get(field) {
        Some(_) => Step::error(400, &format!("Unknown parameter: '{field}'.")),
        None => Step::say("done"),
    })
}

#[tokio::test]
async fn any_optional_field_that_is_refused_is_dropped_and_remembered() {
    let responses =
        ["prompt_cache_key", "include", "store", "parallel_tool_calls", "service_tier", "reasoning"];
    let chat = ["prompt_cache_key", "stream_options", "tool_choice", "reasoning_effort", "verbosity"];
    let cases = responses
        .map(|field| (WireApi::Responses, field))
        .into_iter()
        .chain(chat.map(|field| (WireApi::Chat, field)));
    for (wire, field) in cases {
        let rig = Rig::of_model(ProviderKind::Azure, wire, "m");
        rig.server.otherwise(refuses(field));
        let mut warned = 0;
        for _ in 0..2 {
            let (reply, events) = rig
                .ask_with(&[user("go")], |request| {
                    (request.effort, request.verbosity, request.service_tier) =
                        (Some("low"), Some("low"), Some("flex"));
                })
                .await;
            reply.unwrap();
            warned += warnings(&events).len();
        }
        let is_the_users = ["service_tier", "reasoning", "reasoning_effort", "verbosity"].contains(&field);
        assert_eq!((rig.server.requests().len(), warned), (3, usize::from(is_the_users)), "{field}");
    }
}

#[tokio::test]
async fn a_field_is_remembered_only_if_dropping_it_helped_and_only_for_that_model() {
    let mut rig = Rig::new(ProviderKind::Unknown);
    let refusal = || Step::error(400, "Bad request: {'prompt_cache_key': 'key'}");
    rig.server.script([refusal(), refusal()]);
    assert_eq!(rig.ask(&[user("go")]).await.unwrap_err().kind, ErrorKind::BadRequest);
    rig.server.script([refusal()]);
    rig.ask(&[user("go")]).await.unwrap();
    rig.model = "another";
    rig.ask(&[user("go")]).await.unwrap();
    let sent: Vec<_> =
        rig.server.requests().iter().map(|request| request.contains("prompt_cache_key")).collect();
    assert_eq!(sent, [true, false, true, false, true]);
}

#[tokio::test]
async fn a_rule_is_learned_under_any_name_and_recalled_after_a_restart() {
    for (service, reply) in [
        (Service::Gemini, vec![Part::shell("ls")]),
        (Service::DeepSeek, vec![Part::shell("ls")]),
        (Service::Mistral, vec![Part::shell("ls")]),
        (Service::Groq, vec![Part::reasoning("hm", ""), Part::shell("ls")]),
    ] {
        let mut rig = Rig::of_model(ProviderKind::Unknown, WireApi::Chat, "alias");
        rig.server.script([Step::reply(reply)]);
        let exchange = with_results(rig.ask(&[user("go")]).await.unwrap());
        let items = [vec![user("go")], exchange, vec![PromptItem::text(Role::Developer, "later")]].concat();
        rig.server.strict(service);
        while let Err(error) = rig.ask(&items).await {
            assert_eq!(error.kind, ErrorKind::DialectChanged, "{error}");
        }
        let (stored, refusals) = (rig.endpoint().await.encoding(), rig.server.refusals());
        assert!(!refusals.is_empty(), "{service:?}");

        rig.models = Models::new();
        let mut endpoint = rig.endpoint().await;
        endpoint.recall(&stored);
        endpoint.respond(rig.request(&endpoint, &items), |_| {}).await.unwrap();
        assert_eq!(rig.server.refusals(), refusals);
    }
}

#[tokio::test]
async fn a_gateway_that_loses_claudes_cache_marks_is_reported_once() {
    for wire in [WireApi::Chat, WireApi::Responses] {
        let rig = Rig::of_model(ProviderKind::Unknown, wire, "anthropic/claude-opus-5.6");
        let mut warned = Vec::new();
        for cached in [0, 0, 8000, 0, 0, 0, 0] {
            rig.server.script([Step::say("so").usage(Usage { input: 9000, cached, ..Usage::default() })]);
            warned.push(warnings(&rig.ask_with(&[user("go")], |_| {}).await.1).len());
        }
        assert_eq!(warned, [0, 0, 0, 0, 0, 1, 0]);
        assert_eq!(rig.server.last_request().body()["cache_control"], json!({ "type": "ephemeral" }));
    }
}

#[tokio::test]
async fn a_search_tool_that_is_refused_goes_whole() {
    let rig = Rig::new(ProviderKind::OpenAi);
    rig.server.script([Step::error(400, "Unknown parameter: 'tools[1].external_web_access'.")]);
    let (reply, events) = rig.ask_with(&[user("go")], |_| {}).await;
    assert!(reply.is_ok() && warnings(&events)[0].contains("without the web search"));
    assert_eq!(rig.server.last_request().tools(), ["shell"]);
}
