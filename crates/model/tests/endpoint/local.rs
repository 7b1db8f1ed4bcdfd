//! Ollama, llama.cpp and LM Studio.

use serde_json::json;
use threadkeep_agent::conversation::{PromptItem, Role};
use threadkeep_config::{Config, Env, Provider, ProviderKind, Sources};
use threadkeep_model::{ErrorKind, StreamEvent};
use threadkeep_scripted::{Scripted, Step};

use crate::{Rig, capture, captured, text_of, user};

/// A provider that does not say that it is Ollama.
fn ollama() -> Rig {
    let rig = Rig::new(ProviderKind::Unknown);
    rig.server.route("/v1/models", captured(200, "ollama-models.json"));
    rig.server.route(
        "/api/ps",
        Step::http(200, json!({ "models": [{ "name": "m:latest", "context_length": 2000 }] })),
    );
    rig
}

fn llamacpp() -> Rig {
    let rig = Rig::new(ProviderKind::OpenAi);
    rig.server.route("/v1/models", captured(200, "llamacpp-models.json"));
    rig
}

#[tokio::test]
async fn local_servers_are_recognised_and_get_no_developer_role_or_search() {
    for (rig, window, advice) in [(ollama(), 2000, "OLLAMA_CONTEXT_LENGTH"), (llamacpp(), 4096, "--ctx-size")]
    {
        let endpoint = rig.endpoint().await;
        assert_eq!(endpoint.window(), Some(window));
        assert!(endpoint.window_advice().unwrap().contains(advice));
        rig.ask(&[PromptItem::text(Role::Developer, "rules")]).await.unwrap();
        assert_eq!(rig.server.last_request().texts(), [("user", "rules".to_owned())]);
        assert_eq!(rig.server.last_request().tools(), ["shell"]);
    }
}

#[tokio::test]
async fn a_server_is_probed_once() {
    let rig = Rig::new(ProviderKind::Unknown);
    for _ in 0..2 {
        assert_eq!(rig.endpoint().await.window(), None);
    }
    assert_eq!((rig.server.requests_to("/models").len(), rig.server.requests_to("/api/ps").len()), (1, 1));
}

#[tokio::test]
async fn a_server_that_was_down_is_not_spoken_to_in_the_wrong_dialect() {
    let rig = ollama();
    rig.server.route("/v1/models", Step::error(502, "starting"));
    let early = rig.endpoint().await;
    rig.server.route("/v1/models", captured(200, "ollama-models.json"));
    let error = early.respond(rig.request(&early, &[user("go")]), |_| {}).await.unwrap_err();
    assert!(error.message.contains("Send the message again") && rig.server.requests().is_empty());
    assert_eq!(rig.endpoint().await.window(), Some(2000));
}

#[tokio::test]
async fn ollama_loads_the_model_and_names_the_window_of_the_right_one() {
    let rig = Rig::new(ProviderKind::Ollama);
    rig.server.route("/api/ps", Step::http(200, capture("ollama-ps.json").replacen("4096", "512", 1)));
    for (model, window) in
        [("smol-360M-q8", Some(512)), ("smol-1.7B-q4:latest", Some(4096)), ("big:cloud", None)]
    {
        let endpoint = rig.models.endpoint(&rig.provider, &rig.env, model, &rig.info).await.unwrap();
        assert_eq!(endpoint.window(), window);
    }
    assert_eq!(rig.server.requests_to("/api/generate")[0].body()["model"], "smol-360M-q8");
}

#[tokio::test]
async fn a_model_that_ollama_cannot_run_is_reported_and_gets_no_guessed_window() {
    let long = [user(&"word ".repeat(4000))];
    for (refusal, words) in [
        (Step::error(502, "starting"), "starting"),
        (Step::http(500, json!({ "error": "model requires more system memory" })), "more system memory"),
        (captured(404, "ollama-unknown-model.json"), "ollama pull"),
    ] {
        let mut rig = Rig::new(ProviderKind::Ollama);
        rig.provider.request_max_retries = 0;
        rig.server.route("/api/generate", refusal);
        let early = rig.endpoint().await;
        assert_eq!(early.window(), None);
        let error = early.respond(rig.request(&early, &long), |_| {}).await.unwrap_err();
        assert!(error.message.contains(words), "{error}");

        // Once it runs, its real window guards the same turn's requests.
        rig.server.route("/api/generate", Step::http(200, json!({ "done": true })));
        let loaded = json!({ "models": [{ "name": "m", "context_length": 3000 }] });
        rig.server.route("/api/ps", Step::http(200, loaded));
        let error = early.respond(rig.request(&early, &long), |_| {}).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Overflow { window: Some(3000) });
        assert!(rig.server.requests().is_empty());
    }
}

#[tokio::test]
async fn an_outage_during_the_trial_rendering_is_no_overflow() {
    let mut rig = ollama();
    rig.provider.request_max_retries = 0;
    rig.server.route("/api/chat", Step::error(503, "busy"));
    assert_eq!(rig.ask(&[user(&" ".repeat(9000))]).await.unwrap_err().kind, ErrorKind::RetriesExhausted);
}

#[tokio::test]
async fn the_shared_local_address_may_name_another_server_than_ollama() {
    let mut rig = llamacpp();
    let models = json!([{ "id": "m", "owned_by": "llamacpp", "meta": { "n_ctx": 32768 } }]);
    rig.server.route("/v1/models", Step::http(200, json!({ "data": models })));
    rig.env = Env::from_iter([("CODEX_OSS_BASE_URL", rig.server.base_url())]);
    let (id, _) = rig.models.local_provider(&config_with(rig.env.clone())).await.unwrap();
    rig.provider = Provider::built_in(&id, &rig.env).unwrap();
    assert_eq!(rig.endpoint().await.window(), Some(32768));
}

#[tokio::test]
async fn lm_studio_gives_the_loaded_window() {
    let rig = Rig::new(ProviderKind::LmStudio);
    let models =
        json!([{ "id": "other" }, { "id": "m", "max_context_length": 9000, "loaded_context_length": 3000 }]);
    rig.server.route("/api/v0/models", Step::http(200, json!({ "data": models })));
    assert_eq!(rig.endpoint().await.window(), Some(3000));
}

#[tokio::test]
async fn input_that_ollama_would_truncate_is_never_sent() {
    let rig = ollama();
    // Like Ollama with text of one token a byte: the oldest messages go first.
    let render = Step::with(|request| {
        let texts = request.texts();
        let kept = if request.all_text().len() > 2000 { &texts[2..] } else { &texts[..] };
        Step::http(200, json!({ "_debug_info": { "rendered_template": format!("{kept:?}") } }))
    });
    rig.server.route("/api/chat", render);
    rig.ask(&[user(&"1".repeat(1900))]).await.unwrap();
    let error = rig.ask(&[user(&"1".repeat(1900)), user(&"2".repeat(200))]).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Overflow { window: Some(2000) });
    assert!(error.message.contains("OLLAMA_CONTEXT_LENGTH"));

    rig.server.route("/api/chat", Step::error(404, "no such route"));
    let error = rig.ask(&[user(&"word ".repeat(2000))]).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Overflow { window: Some(2000) });
    assert_eq!(rig.server.requests().len(), 1);
}

#[tokio::test]
async fn a_reply_that_a_local_server_cut_without_a_sign_is_noticed() {
    let rig = llamacpp();
    rig.server.script([Step::say("half").tokens(4086), Step::call("shell", "{\"comm").tokens(4086)]);
    let reply = rig.ask(&[user("go")]).await.unwrap();
    assert_eq!(text_of(&reply), "half");
    assert!(reply.cut_short.unwrap().contains("4096 tokens"));
    assert_eq!(rig.ask(&[user("go")]).await.unwrap_err().kind, ErrorKind::Overflow { window: Some(4096) });

    // The agent asks again after an empty reply.
    let rig = ollama();
    rig.server.script([Step::raw(capture("ollama-tool-call-cut.sse"))]);
    let reply = rig.ask(&[user("go")]).await.unwrap();
    assert!(reply.outputs.is_empty() && reply.cut_short.is_none());
}

#[tokio::test]
async fn a_schema_does_not_keep_a_local_model_from_its_tools() {
    let rig = ollama();
    let schema = json!({ "type": "object" });
    rig.server.script([Step::shell("ls"), Step::say("in words"), Step::say("{}")]);
    let (first, _) = rig.ask_with(&[user("go")], |request| request.output_schema = Some(&schema)).await;
    assert!(matches!(first.unwrap().outputs[0].item, PromptItem::Call { .. }));
    let (_, events) = rig.ask_with(&[user("go")], |request| request.output_schema = Some(&schema)).await;
    assert!(matches!(&events[..], [StreamEvent::Spent(_), StreamEvent::Text { delta, .. }] if delta == "{}"));
    let sent: Vec<_> =
        rig.server.requests().iter().map(|r| (r.body().get("text").is_some(), r.tools().len())).collect();
    assert_eq!(sent, [(false, 1), (false, 1), (true, 0)]);
}

#[tokio::test]
async fn with_no_configuration_a_key_or_a_running_server_is_found() {
    let rig = ollama();
    let local = |server: &Scripted| Env::from_iter([("CODEX_OSS_BASE_URL", server.base_url())]);
    let show = Step::with(|request| {
        let able = request.body()["model"] == "stock:latest";
        Step::http(200, json!({ "capabilities": ["completion", if able { "tools" } else { "vision" }] }))
    });
    rig.server.route("/api/show", show);
    let found = rig.models.default_provider(&config_with(local(&rig.server)), None).await.unwrap();
    assert_eq!(found, ("ollama".to_owned(), "stock:latest".to_owned()));

    let with_key = Env::from_iter([("OPENAI_API_KEY", "sk-1")]);
    assert_eq!(rig.models.default_provider(&config_with(with_key), None).await.unwrap().0, "openai");

    rig.server.route("/v1/models", Step::http(200, json!({ "data": null })));
    let error = rig.models.default_provider(&config_with(local(&rig.server)), None).await.unwrap_err();
    assert!(error.message.contains("ollama pull"), "{error}");

    rig.server.route("/v1/models", Step::error(404, "something else listens here"));
    let error = rig.models.default_provider(&config_with(local(&rig.server)), None).await.unwrap_err();
    assert!(error.message.contains("OPENAI_API_KEY") && error.message.contains("ollama.com"), "{error}");
}

#[tokio::test]
async fn models_are_listed_and_checked_and_never_guessed_among_many() {
    let rig = Rig::new(ProviderKind::Unknown);
    assert_eq!(rig.models.default_model(&rig.provider, &rig.env).await.unwrap(), "scripted");
    rig.server.route("/v1/models", captured(200, "ollama-models.json"));
    assert_eq!(rig.models.list_models(&rig.provider, &rig.env).await.unwrap().len(), 3);
    assert!(
        rig.models.default_model(&rig.provider, &rig.env).await.unwrap_err().message.contains("Set `model`")
    );
    assert!(rig.models.check(&rig.provider, &rig.env, Some("stock")).await.unwrap().ends_with("has stock"));
    rig.server.route("/v1/models", Step::error(401, "who?"));
    assert_eq!(
        rig.models.check(&rig.provider, &rig.env, None).await.unwrap_err().kind,
        ErrorKind::Unauthorized
    );
}

#[tokio::test]
async fn local_servers_report_the_size_of_their_model() {
    let rig = Rig::new(ProviderKind::Ollama);
    let loaded = json!({ "name": "m", "context_length": 8192, "details": { "parameter_size": "3.5B" } });
    rig.server.route("/api/ps", Step::http(200, json!({ "models": [loaded] })));
    assert_eq!(rig.endpoint().await.served().parameters, Some(3_500_000_000));
    assert!(llamacpp().endpoint().await.served().parameters > Some(100_000_000));
}

#[tokio::test]
async fn lm_studios_default_is_the_model_that_it_has_loaded() {
    let rig = Rig::new(ProviderKind::LmStudio);
    let models =
        json!({ "data": [{ "id": "on-disk", "state": "not-loaded" }, { "id": "ready", "state": "loaded" }] });
    rig.server.route("/v1/models", Step::http(200, models.clone()));
    rig.server.route("/api/v0/models", Step::http(200, models));
    assert_eq!(rig.models.default_model(&rig.provider, &rig.env).await.unwrap(), "ready");
}

/// The settings of a user who has written none.
fn config_with(env: Env) -> Config {
    let home = tempfile::tempdir().unwrap();
    Config::load(Sources { home: home.path().into(), env, ..Sources::default() }).unwrap()
}
