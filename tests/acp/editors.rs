//! What particular editors need in order to show a call whole.

use serde_json::{Value, json};
use threadkeep_scripted::{Part, Step};

use super::Editor;
use crate::harness::{World, escalated};
use crate::login::Newcomer;

const PATCH: &str =
    "*** Add File: new\n+fresh\n*** Update File: long\n@@\n-1\n+one\n@@\n-30\n+thirty\n*** Delete File: old";

fn asked_about_a_patch(hello: Value) -> (World, Value) {
    let world = World::new();
    world.configure("approval_policy = 'untrusted'", "");
    world.write("long", (1..=30).map(|number| format!("{number}\n")).collect::<String>());
    world.write("old", "precious\n");
    world.model.script([Step::patch(PATCH)]);
    let (mut editor, session) = Editor::start_as(&world, hello);
    editor.begin(&session, "go");
    let asked = editor.wire.wait("session/request_permission")["params"]["toolCall"].take();
    (world, asked)
}

fn diffs(call: &Value) -> Vec<&Value> {
    call["content"].as_array().unwrap().iter().filter(|part| part["type"] == "diff").collect()
}

#[test]
fn an_approval_has_one_diff_for_each_file_and_its_title_says_all() {
    let (world, call) = asked_about_a_patch(json!({}));
    assert_eq!(call["title"], "It changes these files, and no others. Add new, edit long, delete old");
    let paths: Vec<_> = diffs(&call).iter().map(|diff| diff["path"].clone()).collect();
    assert_eq!(paths, ["new", "long", "old"].map(|name| json!(world.work.join(name))));
    let edited = diffs(&call)[1]["newText"].as_str().unwrap();
    assert!(edited.starts_with("one\n") && edited.ends_with("thirty\n"), "{edited}");
}

#[test]
fn an_editor_that_shows_one_diff_gets_every_file_in_it() {
    let (_world, call) =
        asked_about_a_patch(json!({"clientInfo": {"name": "CodeCompanion.nvim", "version": "1"}}));
    let first = &call["content"][0];
    let (old, new) = (first["oldText"].as_str().unwrap(), first["newText"].as_str().unwrap());
    assert!(
        ["no others", "fresh", "thirty", "=== Delete old"].iter().all(|text| new.contains(text)),
        "{new}"
    );
    assert!(old.contains("precious") && diffs(&call).len() == 1);
}

#[test]
fn zeds_terminal_gets_output_with_its_colours_live_and_in_a_replay() {
    let world = World::new();
    let zed = json!({"clientCapabilities": {"_meta": {"terminal_output": true}}});
    world.model.script([escalated(r"printf '\033[32mok\033[0m\033]0;title\007\n'; exit 3")]);
    let (mut editor, session) = Editor::start_as(&world, zed.clone());
    let prompt = editor.begin(&session, "go");
    assert!(editor.choose("allow")["title"].as_str().unwrap().starts_with("It runs outside the sandbox"));
    editor.expect_stop(prompt, "end_turn");
    let mut later = Editor::new_as(&world, zed);
    later.load(&world, &session);

    for editor in [editor, later] {
        let call = editor.updates("tool_call")[0];
        assert_eq!(call["content"][0]["terminalId"], call["_meta"]["terminal_info"]["terminal_id"]);
        let updates = editor.updates("tool_call_update");
        let output: String =
            updates.iter().filter_map(|it| it["_meta"]["terminal_output"]["data"].as_str()).collect();
        assert_eq!(output.matches("\x1b[32mok").count(), 1, "{output:?}");
        assert!(!output.contains("\x1b]"), "{output:?}");
        let last = updates.last().unwrap();
        assert_eq!(
            (&last["_meta"]["terminal_exit"]["exit_code"], &last["content"]),
            (&json!(3), &call["content"])
        );
    }
}

#[test]
fn a_turn_that_stops_early_has_its_reason_and_a_replay_shows_it() {
    let world = World::new();
    let (mut editor, session) = Editor::start(&world);
    for (reason, stop) in [("max_output_tokens", "max_tokens"), ("content_filter", "refusal")] {
        world.model.script([Step::reply([Part::text("Half"), Part::CutShort(reason.into())])]);
        let prompt = editor.begin(&session, "go");
        editor.expect_stop(prompt, stop);
    }
    world.model.script([Step::shell("echo BE''GUN; sleep 600")]);
    let prompt = editor.begin(&session, "again");
    editor.wait_for_update("tool_call_update", "BEGUN");
    editor.cancel(&session);
    editor.expect_stop(prompt, "cancelled");

    let mut later = Editor::new(&world);
    later.load(&world, &session);
    let said = later.text("agent_message_chunk");
    assert!(
        said.matches("Half\n\n**The turn failed.**").count() == 2 && said.ends_with("interrupted.*"),
        "{said}"
    );
}

#[test]
fn a_session_is_resumed_without_its_history_and_deleted() {
    let world = World::new();
    let (mut editor, session) = Editor::start(&world);
    editor.prompt(&session, "one");
    let mut later = Editor::new(&world);
    later.call("session/resume", json!({"sessionId": session, "cwd": world.work}));
    later.prompt(&session, "two");
    assert_eq!(
        (later.text("user_message_chunk"), later.text("agent_message_chunk")),
        ("".into(), "done".into())
    );
    assert!(world.model.last_request().contains("one"));
    for _ in 0..2 {
        later.call("session/delete", json!({"sessionId": session}));
    }
    assert_eq!(later.call("session/list", json!({}))["sessions"], json!([]));
}

#[test]
fn with_no_model_the_editor_is_told_to_sign_in() {
    let new = Newcomer::new();
    let mut editor = Editor::spawn(new.command(&["acp"]));
    let hello = json!({"protocolVersion": 1, "clientCapabilities": {"auth": {"terminal": true}}});
    assert_eq!(editor.call("initialize", hello)["authMethods"][0]["args"], json!(["--login"]));
    let session = json!({"cwd": new.world.work, "mcpServers": []});
    assert_eq!(editor.request("session/new", session.clone())["error"]["code"], -32000);
    assert_eq!(editor.request("authenticate", json!({"methodId": "login"}))["error"]["code"], -32000);

    let mut other = crate::harness::Client::spawn(new.command(&["app-server"])).initialized();
    other.call("account/login/start", json!({"type": "apiKey", "apiKey": "sk-stored-key"}));
    editor.call("authenticate", json!({"methodId": "login"}));
    editor.call("session/new", session);
}
