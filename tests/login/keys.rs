//! API keys: storing them, and which one is used.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use threadkeep_scripted::Step;

use super::Newcomer;

const KEY: &str = "sk-stored-0123456789";

#[test]
fn a_stored_key_is_used_after_a_restart_and_stays_in_one_private_file() {
    let new = Newcomer::new();
    let (mut editor, mut other) = (new.editor_with(&[]), new.editor_with(&[]));
    let nothing = json!({"account": null, "requiresOpenaiAuth": true, "modelProvider": null});
    assert_eq!(editor.call("account/read", json!({})), nothing);
    editor.assert_refused("thread/start", json!({}), "threadkeep login");

    let started = editor.call("account/login/start", json!({"type": "apiKey", "apiKey": KEY}));
    assert_eq!(started, json!({"type": "apiKey"}));
    assert_eq!(editor.wait("account/login/completed")["params"]["success"], true);
    assert_eq!(other.wait("account/updated")["params"]["authMode"], "apikey");

    new.world.crash();
    let mut editor = new.editor_with(&[]);
    let file = new.world.home.path().join("credentials.json");
    new.world.model.script([Step::shell(format!("env; cat {}", file.display())), Step::error(401, KEY)]);
    let thread = editor.thread(json!({"approvalPolicy": "never"}));
    let error = editor.attempt(&thread, "go")["error"]["message"].to_string();
    assert!(error.contains("threadkeep login openai"), "{error}");
    assert_eq!(new.bearer(), KEY);
    assert!(!new.world.model.last_request().last_output().contains(KEY));
    editor.call("config/read", json!({"includeLayers": true}));
    editor.call("account/list", json!({}));
    assert!(!json!(editor.seen).to_string().contains(KEY));
    assert_eq!(new.files_with(KEY), ["credentials.json"]);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    assert_eq!(editor.call("account/logout", json!(null))["removed"], true);
    assert_eq!(editor.wait("account/updated")["params"]["authMode"], Value::Null);
    assert_eq!(new.files_with(KEY), [""; 0]);
    assert!(editor.attempt(&thread, "again")["error"].to_string().contains("needs a key"));
}

#[test]
fn a_variable_comes_before_a_stored_key_and_that_before_codexs() {
    let new = Newcomer::new();
    let used = |variables: &[(&str, &str)]| {
        let mut editor = new.editor_with(variables);
        let thread = editor.thread(json!({}));
        editor.turn(&thread, "go");
        new.bearer()
    };
    let codexs = new.world.user.join(".codex/auth.json");
    new.world.write(&codexs, json!({"auth_mode": "chatgpt", "OPENAI_API_KEY": "left-over"}).to_string());
    new.editor_with(&[]).assert_refused("thread/start", json!({}), "No model is set up");
    let file = json!({"auth_mode": "apikey", "OPENAI_API_KEY": "codexs"}).to_string();
    new.world.write(&codexs, &file);
    assert_eq!(used(&[]), "codexs");

    assert_eq!(new.run(&["login", "--with-api-key"], &format!("\u{feff}{KEY}\r\n")).code, Some(0));
    assert_eq!((used(&[]), used(&[("OPENAI_API_KEY", "variable")])), (KEY.into(), "variable".into()));
    assert!(new.run(&["logout"], "").stdout.contains("It still has the key from `codex login`"));
    assert_eq!(new.world.read(&codexs), file);
}

#[test]
fn any_one_key_is_enough_and_a_models_name_chooses_among_several() {
    let new = Newcomer::new();
    let chosen = |variables: &[&str], model: Value| {
        let variables: Vec<_> = variables.iter().map(|name| (*name, "key")).collect();
        new.editor_with(&variables).call("thread/start", json!({"model": model}))["modelProvider"].take()
    };
    let all = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY"];
    let ids = ["openai", "anthropic", "gemini", "openrouter"];
    let models = ["gpt-5.5", "claude-sonnet-5-6", "gemini-4-neon", "qwen/qwen3-coder"];
    for ((variable, id), model) in all.into_iter().zip(ids).zip(models) {
        assert_eq!(chosen(&[variable], Value::Null), id);
        assert_eq!(chosen(&all, json!(model)), id);
    }
    // Somebody who has signed in means that more than a variable that happens to be set.
    assert!(new.run(&["login", "gemini"], KEY).stdout.contains("Gemini now uses the stored key"));
    assert_eq!(chosen(&["OPENAI_API_KEY"], Value::Null), "gemini");

    // A model that runs on this machine is not sent to a service.
    let local = format!("model_providers.lmstudio.base_url={}", new.world.model.base_url());
    let mut command = new.command(&["app-server", "-c", &local]);
    command.env("OPENROUTER_API_KEY", "key");
    let started = crate::harness::Client::spawn(command)
        .initialized()
        .call("thread/start", json!({"model": "scripted"}));
    assert_eq!(started["modelProvider"], "lmstudio");
}

#[test]
fn the_commands_store_list_and_remove_a_key_for_any_provider() {
    let new = Newcomer::new();
    new.configure(&format!("[model_providers.mine]\nbase_url = '{}'", new.world.model.base_url()));
    assert_eq!(new.run(&["login", "status"], "").code, Some(1));
    assert!(new.run(&["login", "mine"], KEY).stdout.contains("-c model_provider=mine"));
    assert!(new.run(&["login", "status"], "").stdout.contains("mine  the stored key"));
    assert_eq!(new.run(&["exec", "-c", "model_provider=mine", "go"], "").code, Some(0));
    assert_eq!(new.bearer(), KEY);

    new.run(&["login", "mine"], "\n").assert_fails(1, "no key on standard input");
    new.run(&["login", "mine"], "export KEY=1").assert_fails(1, "not an API key");
    new.run(&["login"], KEY).assert_fails(1, "say how");
    let misplaced = new.run(&["login", KEY], "");
    misplaced.assert_fails(1, "choose one of anthropic");
    assert!(!misplaced.stderr.contains(KEY));
    assert_eq!(new.files_with(KEY), ["credentials.json"]);

    // A login can be removed after its provider is gone from the settings.
    new.configure("");
    assert!(new.run(&["logout", "mine"], "").stdout.contains("Signed out of mine"));
    assert!(new.run(&["logout", "mine"], "").stdout.contains("No login is stored"));
}
