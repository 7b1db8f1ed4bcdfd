//! What other clients of `app-server` need before they start.

use std::process::Command;

use serde_json::json;
use threadkeep_scripted::Step;

use crate::harness::{Client, Ran, World};

#[test]
fn a_link_named_codex_has_the_version_that_clients_check() {
    let world = World::new();
    let link = world.user.join("codex");
    std::os::unix::fs::symlink(world.command(&[]).get_program(), &link).unwrap();
    let version = |mut command: Command| String::from_utf8(command.arg("--version").output().unwrap().stdout);
    assert_eq!(version(Command::new(link)).unwrap(), "codex-cli 0.177.4 (threadkeep 0.1.0)\n");
    assert_eq!(version(world.command(&[])).unwrap(), "threadkeep 0.1.0\n");
}

#[test]
fn the_servers_flags_apply_on_either_side_of_its_name() {
    let world = World::new();
    for arguments in [
        ["-s", "read-only", "-a", "never", "--strict-config", "app-server"],
        ["app-server", "-s", "read-only", "-a", "never", "--strict-config"],
    ] {
        let mut client = Client::spawn(world.command(&arguments));
        client.call("initialize", json!({"clientInfo": {"name": "test", "version": "1"}}));
        let started = client.call("thread/start", json!({}));
        assert_eq!(
            (&started["sandbox"]["type"], &started["approvalPolicy"]),
            (&json!("readOnly"), &json!("never"))
        );
    }
    world.configure("colour_of_the_sky = 1", "");
    Ran::of(world.command(&["app-server", "--strict-config"])).assert_fails(1, "colour_of_the_sky");
}

#[test]
fn what_threadkeep_lacks_is_an_empty_list_and_cannot_be_a_restriction() {
    let world = World::new();
    let mut editor = world.editor();
    for method in ["app/list", "experimentalFeature/list"] {
        assert_eq!(editor.call(method, json!({}))["data"], json!([]));
    }
    assert_eq!(editor.call("plugin/list", json!({}))["marketplaces"], json!([]));
    let method = "experimentalFeature/enablement/set";
    assert_eq!(editor.call(method, json!({"enablement": {"apps": true}})), json!({"enablement": {}}));
    editor.assert_refused(method, json!({"enablement": {"shell_tool": false}}), "config.toml");
    assert!(editor.call("getAuthStatus", json!({"includeToken": true}))["authToken"].is_null());
}

#[test]
fn a_thread_is_listed_from_its_first_turn_and_keeps_its_metadata() {
    let world = World::new();
    let mut editor = world.editor();
    let thread = editor.thread(json!({}));
    let mut update = |git| editor.call("thread/metadata/update", json!({"threadId": thread, "gitInfo": git}));
    update(json!({"sha": "abc", "branch": "old", "originUrl": "https://example.com/r"}));
    let kept = json!({"sha": "abc", "branch": "new", "originUrl": null});
    assert_eq!(update(json!({"branch": "new", "originUrl": null}))["thread"]["gitInfo"], kept);
    world.crash();

    let mut editor = world.editor();
    assert_eq!(editor.call("thread/list", json!({}))["data"], json!([]));
    editor.call("thread/resume", json!({"threadId": thread}));
    editor.turn(&thread, "go");
    assert_eq!(editor.call("thread/list", json!({}))["data"][0]["gitInfo"], kept);
    let summary = &editor.call("getConversationSummary", json!({"conversationId": thread}))["summary"];
    assert_eq!((&summary["preview"], &summary["gitInfo"]["branch"]), (&json!("go"), &json!("new")));
}

#[test]
fn a_diff_to_the_remote_has_unpushed_commits_and_untracked_files() {
    let world = World::new();
    let commit = |name: &str| {
        world.write(name, "text\n");
        let script = "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm next";
        assert!(Command::new("sh").args(["-c", script]).current_dir(&world.work).status().unwrap().success());
    };
    let mut editor = world.editor();
    commit("pushed");
    editor.assert_refused("gitDiffToRemote", json!({"cwd": world.work}), "no remote");
    let base =
        Command::new("git").args(["rev-parse", "HEAD"]).current_dir(&world.work).output().unwrap().stdout;
    world.write(".git/refs/remotes/origin/main", &base);
    commit("local");
    world.write("untracked", "text\n");
    let found = editor.call("gitDiffToRemote", json!({"cwd": world.work}));
    let diff = found["diff"].as_str().unwrap();
    assert!(diff.contains("b/local") && diff.contains("b/untracked") && !diff.contains("b/pushed"), "{diff}");
    assert_eq!(found["sha"].as_str().unwrap().as_bytes(), base.trim_ascii());
}

#[test]
fn items_say_what_a_command_reads_and_why_a_call_failed() {
    let world = World::new();
    let file = world.write("f", "a\n");
    world.model.script([
        Step::shell("cat f | head -n 1"),
        Step::call("shell", json!({"command": "sleep 600", "timeout_ms": 50})),
        Step::patch("*** Update File: f\n-absent\n+b"),
    ]);
    let mut editor = world.editor();
    let thread = editor.thread(json!({}));
    editor.turn(&thread, "go");
    let commands = editor.items("commandExecution");
    assert_eq!(
        commands[0]["commandActions"],
        json!([{"type": "read", "command": "cat f", "name": "f", "path": file}])
    );
    assert_eq!(commands[1]["failure"], "Timed out");
    let patch = &editor.items("fileChange")[0];
    assert_eq!(patch["status"], "failed");
    assert!(patch["failure"].as_str().unwrap().contains("does not match"), "{patch}");
}
