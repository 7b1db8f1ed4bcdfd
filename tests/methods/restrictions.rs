//! A setting that would restrict the agent is honoured or refused.

use serde_json::json;
use threadkeep_scripted::{Gate, Part, Step};

use super::{begin_with, connect_as};
use crate::harness::World;

#[test]
fn each_way_to_ask_for_a_read_only_thread_is_honoured() {
    let world = World::new();
    let mut editor = world.editor();
    let plan =
        json!({"mode": "plan", "settings": {"model": "scripted", "developer_instructions": "Only plan."}});
    for (at_start, at_turn) in [
        (json!({"sandbox": "read-only"}), json!({})),
        (json!({"permissions": ":read-only"}), json!({})),
        (json!({"config": {"sandbox_mode": "read-only"}}), json!({})),
        (json!({"config": {"default_permissions": ":read-only"}}), json!({})),
        (json!({"config": {"features.shell_tool": false}}), json!({})),
        (json!({"environments": []}), json!({})),
        (json!({}), json!({"sandboxPolicy": {"type": "readOnly"}})),
        (json!({}), json!({"permissions": ":read-only"})),
        (json!({}), json!({"environments": []})),
        (json!({}), json!({"collaborationMode": plan})),
    ] {
        world.model.script([Step::shell("touch made")]);
        let thread = editor.thread(at_start.clone());
        let turn = begin_with(&mut editor, &thread, at_turn.clone());
        assert_eq!(editor.finish(&turn)["status"], "completed");
        assert!(!world.work.join("made").exists(), "{at_start} {at_turn}");
    }
    assert!(world.model.last_request().contains("Only plan."));
}

#[test]
fn a_restriction_in_config_also_holds_on_resuming_and_forking() {
    let world = World::new();
    let mut editor = world.editor();
    for method in ["thread/resume", "thread/fork"] {
        for config in [json!({"sandbox_mode": "read-only"}), json!({"default_permissions": ":read-only"})] {
            let thread = editor.thread(json!({}));
            let joined = editor.call(method, json!({"threadId": thread, "config": config}));
            assert_eq!(joined["sandbox"]["type"], "readOnly", "{method} {config}");
        }
        let thread = editor.thread(json!({"config": {"sandbox_workspace_write.network_access": true}}));
        let config = json!({"features.network_proxy": true});
        let joined = editor.call(method, json!({"threadId": thread, "config": config}));
        assert_eq!(joined["sandbox"]["networkAccess"], false, "{method}");

        let config = json!({"projects": {world.work.to_str().unwrap(): {"trust_level": "untrusted"}}});
        let joined = editor.call(method, json!({"threadId": thread, "config": config}));
        assert_eq!(joined["approvalPolicy"], "untrusted", "{method}");
    }
}

#[test]
fn a_restriction_in_config_outlasts_the_daemon_until_it_is_lifted() {
    let world = World::new();
    for method in ["thread/start", "thread/resume", "thread/fork"] {
        for config in [json!({"features.shell_tool": false}), json!({"features": {"shell_tool": false}})] {
            let mut editor = world.editor();
            let first = editor.thread(json!({}));
            let opened = editor.call(method, json!({"threadId": first, "config": config}));
            let thread = opened["thread"]["id"].as_str().unwrap();
            world.crash();

            let mut editor = world.editor();
            world.model.script([Step::shell("touch made")]);
            editor.turn(thread, "go");
            assert!(!world.work.join("made").exists(), "{method} {config}");

            editor
                .call("thread/resume", json!({"threadId": thread, "config": {"features.shell_tool": true}}));
            world.model.script([Step::shell("touch made")]);
            editor.turn(thread, "go");
            std::fs::remove_file(world.work.join("made")).unwrap();
        }
    }
}

#[test]
fn an_update_narrows_the_running_turn_and_every_subscriber_hears_of_it() {
    let (world, gate) = (World::new(), Gate::new());
    world.model.script([Step::reply([Part::wait(&gate), Part::shell("touch made")])]);
    let (mut editor, mut other) = (world.editor(), world.editor());
    let thread = editor.thread(json!({}));
    other.call("thread/resume", json!({"threadId": thread}));
    let turn = editor.begin(&thread, "go");
    world.model.wait_for(1);
    editor.call("thread/settings/update", json!({"threadId": thread, "permissions": ":read-only"}));
    let settings = other.wait("thread/settings/updated")["params"]["threadSettings"].take();
    assert_eq!(settings["activePermissionProfile"]["id"], ":read-only");
    gate.open();
    assert_eq!(editor.finish(&turn)["status"], "completed");
    assert!(!world.work.join("made").exists());
}

#[test]
fn fewer_workspace_roots_take_the_others_away() {
    let world = World::new();
    let extra = world.write("../extra/note", "").parent().unwrap().canonicalize().unwrap();
    let mut editor = world.editor();
    let thread = editor.thread(json!({"runtimeWorkspaceRoots": [world.work, extra]}));
    for (name, settings) in [("first", json!({})), ("second", json!({"runtimeWorkspaceRoots": [world.work]}))]
    {
        world.model.script([Step::shell(format!("touch ../extra/{name}"))]);
        let turn = begin_with(&mut editor, &thread, settings);
        editor.finish(&turn);
    }
    assert_eq!(["first", "second"].map(|name| extra.join(name).exists()), [true, false]);
}

#[test]
fn what_cannot_be_honoured_is_refused_before_any_request() {
    let world = World::new();
    let mut editor = world.editor();
    let thread = editor.thread(json!({}));
    let limited =
        json!({"type": "readOnly", "access": {"type": "restricted", "readableRoots": [world.work]}});
    for (mut params, reason) in [
        (json!({"sandboxPolicy": limited}), "cannot limit reading"),
        (json!({"permissions": "my-own"}), "no permission profile"),
        (json!({"permissions": ":read-only", "sandboxPolicy": {"type": "dangerFullAccess"}}), "not both"),
        (json!({"environments": [{"environmentId": "container", "cwd": world.work}]}), "only environment"),
        (json!({"runtimeWorkspaceRoots": [world.user]}), "must include it"),
        (json!({"toolOutput": {"name": "mail", "output": "hello"}}), "additionalContext"),
        (json!({"approvalPolicy": "sometimes"}), "invalid params"),
    ] {
        params["threadId"] = json!(thread);
        params["input"] = json!([{"type": "text", "text": "go"}]);
        editor.assert_refused("turn/start", params, reason);
    }
    let own_profile = json!({"config": {"default_permissions": "my-own"}});
    editor.assert_refused("thread/start", own_profile, "cannot enforce");
    assert!(world.model.requests().is_empty());
}

#[test]
fn the_python_sdk_is_not_asked_even_in_a_thread_that_it_never_joined() {
    let world = World::new();
    let thread = world.editor().thread(json!({"approvalPolicy": "untrusted", "approvalsReviewer": "user"}));
    let mut sdk = connect_as(&world, "codex_python_sdk", json!({}));
    world.model.script([Step::shell("touch made"), Step::say("That is not for me to allow.")]);
    sdk.begin(&thread, "go");
    let next = sdk.wait_for(|message| {
        message["method"] == "turn/completed" || (message["method"].is_string() && !message["id"].is_null())
    });
    assert_eq!(next["method"], "turn/completed");
    assert!(!world.work.join("made").exists());
}

#[test]
fn a_joiners_config_counts_for_its_own_turns_alone() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    let mut joiner = world.editor();
    let config = json!({"shell_environment_policy.set.WHO": "joiner"});
    joiner.call("thread/resume", json!({"threadId": thread, "config": config}));
    for (client, expected) in [(&mut editor, "\n"), (&mut joiner, "joiner\n")] {
        world.model.script([Step::shell("echo $WHO > who")]);
        client.turn(&thread, "go");
        assert_eq!(world.read("who"), expected);
    }
}

#[test]
fn joining_cannot_replace_a_restriction_from_any_layer() {
    let world = World::new();
    world.configure("", "[shell_environment_policy]\nexclude = [\"PRIVATE_*\"]");
    let mut editor = world.editor();
    let thread = editor.thread(json!({"config": {"turn_token_budget": 1_000}}));
    let mut joiner = world.editor();
    for config in [
        json!({"shell_environment_policy.exclude": []}),
        json!({"turn_token_budget": 9_000}),
        json!({"repeated_failure_limit": 1_000}),
    ] {
        joiner.assert_refused("thread/resume", json!({"threadId": thread, "config": config}), "in use");
    }
    let same_and_more =
        json!({"shell_environment_policy.exclude": ["PRIVATE_*"], "features.shell_tool": false});
    joiner.call("thread/resume", json!({"threadId": thread, "config": same_and_more}));
    world.model.script([Step::shell("touch made")]);
    editor.turn(&thread, "go");
    assert!(!world.work.join("made").exists());
}

#[test]
fn a_turn_fails_if_its_settings_cannot_be_read_when_its_guard_goes_up() {
    let world = World::new();
    world.model.script([Step::shell("touch made")]);
    let mut editor = world.editor();
    let thread = editor.thread(json!({"approvalPolicy": "untrusted"}));
    let turn = editor.begin(&thread, "go");
    editor.wait("item/commandExecution/requestApproval");
    world.crash();
    let mut editor = world.joined(&thread);
    let request = editor.wait("item/commandExecution/requestApproval");
    world.configure("half a line", "");
    editor.decide(&request, "accept");
    let ended = editor.finish(&turn);
    assert!(ended["error"]["message"].as_str().unwrap().contains("config.toml"), "{ended}");
    assert!(!world.work.join("made").exists());
}
