//! The account, lists and settings.

use std::fs;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::each;
use crate::harness::{Client, World};

#[test]
fn the_account_is_what_this_client_would_use() {
    let world = World::new();
    let account = |provider: &str, key: &str| {
        let mut command = world.command(&["app-server", "-c", &format!("model_provider={provider}")]);
        command.env("OPENAI_API_KEY", key);
        let mut read = Client::spawn(command).initialized().call("account/read", json!({}));
        assert_eq!(read["requiresOpenaiAuth"], provider == "openai");
        read["account"].take()
    };
    assert_eq!(account("openai", "sk-test"), json!({"type": "apiKey"}));
    assert_eq!(account("scripted", "sk-test"), json!(null));
    assert_eq!(account("chatgpt", ""), json!(null));

    for (plan, shown) in [("edu_plus", "edu_plus"), ("not yet invented", "unknown")] {
        let claims =
            json!({"email": "me@example.com", "https://api.openai.com/auth": {"chatgpt_plan_type": plan}});
        let token = format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
        let login = json!({"tokens": {"id_token": token, "access_token": "made-up"}});
        world.write(world.user.join(".codex/auth.json"), login.to_string());
        assert_eq!(
            account("chatgpt", ""),
            json!({"type": "chatgpt", "email": "me@example.com", "planType": shown})
        );
    }
}

#[test]
fn models_profiles_and_skills_are_listed() {
    let world = World::new();
    world.write(".agents/skills/jam/SKILL.md", "---\nname: jam\ndescription: Makes jam\n---\nBoil it.\n");
    let mut editor = world.editor();
    assert_eq!(each(&editor.call("model/list", json!(null))["data"], "id"), json!(["scripted"]));
    assert_eq!(each(&editor.call("skills/list", json!({}))["data"][0]["skills"], "name"), json!(["jam"]));
    assert_eq!(editor.call("mcpServerStatus/list", json!({}))["data"], json!([]));
    assert!(editor.call("account/rateLimits/read", json!(null))["rateLimits"].is_object());
    assert_eq!(editor.call("configRequirements/read", json!(null)), json!({"requirements": null}));

    let first = editor.call("permissionProfile/list", json!({"limit": 2}));
    let second = editor.call("permissionProfile/list", json!({"limit": 2, "cursor": first["nextCursor"]}));
    assert_eq!(each(&first["data"], "id"), json!([":read-only", ":workspace"]));
    assert_eq!(each(&second["data"], "id"), json!([":danger-full-access"]));
    assert_eq!(second["nextCursor"], json!(null));
    editor.assert_refused("permissionProfile/list", json!({"cursor": "x"}), "cursor");
}

#[test]
fn reading_the_settings_gives_origins_and_no_secret() {
    let world = World::new();
    let secrets = "experimental_bearer_token = 'hush-1'\nhttp_headers.x-key = 'hush-2'\n\
        [mcp_servers.a]\ncommand = 'a'\nargs = ['hush-3']\nenv.KEY = 'hush-4'";
    world.configure("", secrets);
    let command = world.command(&["app-server", "-c", "model=other"]);
    let read = Client::spawn(command).initialized().call("config/read", json!({"includeLayers": true}));
    assert_eq!(read["config"]["model"], "other");
    assert_eq!(read["origins"]["model"]["name"]["type"], "sessionFlags");
    assert_eq!(read["origins"]["model_provider"]["name"]["file"], json!(world.home.config()));
    assert!(!read.to_string().contains("hush"), "{read}");
}

#[test]
fn writing_settings_keeps_comments_and_is_all_or_nothing() {
    let world = World::new();
    world.configure("# Mine.\napproval_policy = 'never' # For now.", "");
    let file = || fs::read_to_string(world.home.config()).unwrap();
    let edit = |key: &str, value: &str| json!({"keyPath": key, "value": value, "mergeStrategy": "replace"});
    let mut editor = world.editor();
    let first = editor.call("config/value/write", edit("approval_policy", "untrusted"));
    let edits = [edit("model", "other"), edit("sandbox_mode", "read-only")];
    editor.call("config/batchWrite", json!({"edits": edits, "expectedVersion": first["version"]}));
    let written = file();
    assert!(written.contains("# Mine.\napproval_policy = \"untrusted\" # For now."), "{written}");
    let started = editor.call("thread/start", json!({}));
    assert_eq!((&started["model"], &started["sandbox"]["type"]), (&json!("other"), &json!("readOnly")));

    for params in [
        json!({"edits": [edit("model", "third")], "expectedVersion": first["version"]}),
        json!({"edits": [edit("model", "third"), edit("sandbox_mode", "loose")]}),
        json!({"edits": [edit("model", "third")], "filePath": world.user.join(".codex/config.toml")}),
    ] {
        let response = editor.request("config/batchWrite", params);
        assert!(response["error"]["data"]["config_write_error_code"].is_string(), "{response}");
        assert_eq!(file(), written);
    }
}

#[test]
fn relative_paths_in_a_fronts_variables_start_at_its_directory() {
    let world = World::new();
    world.configure(&format!("chatgpt_base_url = 'https://127.0.0.1:{}'", world.model.port()), "");
    world.write(
        "codex/auth.json",
        json!({"tokens": {"access_token": "h.e30.s", "account_id": "a"}}).to_string(),
    );
    let mut command = world.command(&["-c", "model_provider=chatgpt", "app-server"]);
    command.envs([("CODEX_HOME", "codex"), ("SSL_CERT_FILE", "missing.pem")]);
    let mut editor = Client::spawn(command).initialized();
    assert_eq!(editor.call("account/read", json!({}))["account"]["type"], "chatgpt");
    let thread = editor.thread(json!({}));
    editor.begin(&thread, "go");
    let error = editor.wait("turn/completed")["params"]["turn"]["error"].to_string();
    assert!(error.contains("work/missing.pem"), "{error}");
}
