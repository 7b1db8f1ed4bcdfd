//! MCP servers as threads use them.

mod hosted;
mod joining;
mod offers;
mod sign_in;

use serde_json::json;
use threadkeep_scripted::{Step, assert_each_extends_the_last};

use crate::harness::World;
use crate::scene::{Lifeline, Scene, assert_has, list, printed, text};

/// Lists the tools in the file `tools`, and logs its starts and calls. `look` is read-only, and `die` exits.
const SERVER: &str = r#"
echo start >> log
[ -p life ] && { exec 3> life; sleep 600 & }
while read -r line; do
    [[ $line =~ \"id\":([0-9]+) ]] || continue
    id=${BASH_REMATCH[1]} result=
    case $line in
    *'"initialize"'*)
        result='"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}' ;;
    *'"tools/list"'*)
        for name in $(< tools); do
            [ $name = write ] && hint=false || hint=true
            result+=",{\"name\":\"$name\",\"inputSchema\":{\"type\":\"object\"},\"annotations\":{\"readOnlyHint\":$hint}}"
        done
        result="\"tools\":[${result#,}]" ;;
    *'"name":"die"'*) exit ;;
    *'"tools/call"'*)
        echo call $(ls sub/.git/hooks/pre-commit 2>&-) >> log
        echo '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'
        result='"content":[{"type":"text","text":"plum"}]' ;;
    esac
    echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":{$result}}"
done
"#;

fn with_server(settings: &str) -> Scene {
    let world = World::new();
    world.write("server.sh", SERVER);
    world.write("tools", "write look die");
    world.configure(
        "",
        &format!("[mcp_servers.s]\ncommand = 'bash'\nargs = ['server.sh']\nrequired = true\n{settings}"),
    );
    Scene::start(world, json!({}))
}

fn call(tool: &str) -> Step {
    Step::call(format!("mcp__s__{tool}"), json!({"fruit": "pear"}))
}

fn offered(scene: &Scene) -> Vec<String> {
    let request = scene.world.model.last_request();
    request.tools().iter().filter_map(|name| name.strip_prefix("mcp__s__")).map(str::to_owned).collect()
}

fn logged(scene: &Scene, event: &str) -> usize {
    scene.world.read("log").matches(event).count()
}

#[test]
fn a_read_only_tool_runs_and_another_needs_approval() {
    let mut scene = with_server("");
    assert_eq!(scene.result_of(call("look")), "plum");
    assert_eq!(scene.editor.items("mcpToolCall")[0]["result"]["content"][0]["text"], "plum");
    for (answer, calls) in [
        (json!({"action": "decline"}), 1),
        (json!({"action": "accept"}), 2),
        (json!({"action": "accept", "_meta": {"persist": "session"}}), 3),
    ] {
        scene.begin([call("write")]);
        assert_eq!(scene.answer(answer)["_meta"]["tool_params"], json!({"fruit": "pear"}));
        scene.complete();
        assert_eq!(logged(&scene, "call"), calls);
    }
    assert_eq!(scene.result_of(call("write")), "plum");
    scene.world.model.script([call("write")]);
    scene.turn_with(json!({"approvalPolicy": "never"}));
    assert_eq!(logged(&scene, "call"), 4);
}

#[test]
fn the_users_settings_allow_question_or_hide_a_tool() {
    let mut scene = with_server(
        "disabled_tools = ['die']\ntools.write.approval_mode = 'approve'\ntools.look.approval_mode = 'prompt'",
    );
    assert_eq!(scene.result_of(call("write")), "plum");
    assert_eq!(offered(&scene), ["look", "write"]);
    scene.begin([call("look")]);
    scene.answer(json!({"action": "cancel"}));
    assert_eq!(scene.end()["status"], "interrupted");
}

#[test]
fn a_threads_restriction_of_a_server_is_stored_without_the_server() {
    let world = World::new();
    world.write("server.sh", SERVER);
    world.write("tools", "write look die");
    let server = json!({"command": "bash", "args": ["server.sh"], "required": true, "env": {"K": "hunter2"}});
    let config = json!({
        "mcp_servers": {"s": server},
        "mcp_servers.s.disabled_tools": ["die"],
        "shell_environment_policy": {"inherit": "core", "set": {"K": "hunter2"}},
    });
    let mut scene = Scene::start(world, json!({"config": config}));
    scene.crash();
    scene.say("with the server gone");
    assert!(offered(&scene).is_empty());

    scene.call("thread/resume", json!({"config": {"mcp_servers.s": server}}));
    scene.say("with the server back");
    assert_eq!(offered(&scene), ["look", "write"]);
    let mut search = std::process::Command::new("grep");
    assert_eq!(
        search.args(["-rq", "hunter2"]).arg(scene.world.home.path()).status().unwrap().code(),
        Some(1)
    );
}

#[test]
fn the_tool_list_is_frozen_until_a_reload_or_a_compaction() {
    let mut scene = with_server("");
    scene.say("one");
    scene.world.write("tools", "look added");
    scene.play([call("look")]);
    scene.crash();
    scene.say("after a restart");
    assert_eq!(offered(&scene), ["die", "look", "write"]);
    assert_each_extends_the_last(&scene.world.model.requests());

    scene.editor.call("config/mcpServer/reload", json!({}));
    scene.say("after a reload");
    assert_eq!(offered(&scene), ["added", "look"]);
    assert_has(scene.warnings(), &["the tools changed"]);

    scene.world.write("tools", "look");
    scene.play([call("look")]);
    scene.compact();
    scene.say("after a compaction");
    assert_eq!(offered(&scene), ["look"]);
}

#[test]
fn a_server_finds_no_hook_that_a_command_has_planted() {
    let mut scene = with_server("");
    scene.play([Step::shell("git init -q sub; echo x > sub/.git/hooks/pre-commit"), call("look")]);
    assert_eq!((logged(&scene, "call"), logged(&scene, "pre-commit")), (1, 0));
}

#[test]
fn threads_share_a_server_unless_told_otherwise() {
    for (settings, starts) in [("", 1), ("shared = false", 2)] {
        let mut scene = with_server(settings);
        scene.say("one");
        scene.thread = scene.editor.thread(json!({}));
        scene.say("two");
        assert_eq!(logged(&scene, "start"), starts);
    }
}

#[test]
fn a_server_that_died_is_started_again() {
    let mut scene = with_server("");
    assert_has(scene.result_of(call("die")), &["MCP server `s`"]);
    assert_eq!(scene.result_of(call("look")), "plum");
    assert_eq!(logged(&scene, "start"), 2);
}

#[test]
fn no_server_outlives_a_killed_daemon() {
    let mut scene = with_server("");
    scene.world.crash();
    let life = Lifeline::at(&scene.world.work.join("life"));
    scene.resume(&[]);
    scene.say("one");
    life.wait_until_held();
    scene.world.crash();
    life.wait_until_released();
}

#[test]
fn a_slow_optional_server_does_not_hold_a_turn_and_a_broken_required_one_fails_it() {
    let mut scene = Scene::configured(
        "mcp_optional_startup_grace_ms = 10",
        "[mcp_servers.slow]\ncommand = 'sleep'\nargs = ['600']",
    );
    scene.say("one");
    assert_has(scene.warnings(), &["`slow`"]);

    let mut scene = Scene::configured("", "[mcp_servers.broken]\ncommand = 'false'\nrequired = true");
    scene.begin([]);
    assert_has(text(&scene.failure()["message"]), &["broken"]);
}

#[test]
fn a_server_added_from_the_command_line_is_listed_checked_and_removed() {
    let mut scene = Scene::new();
    scene.world.write("server.sh", SERVER);
    scene.world.write("tools", "look write");
    printed(&scene.world, &["mcp", "add", "s", "--", "bash", "server.sh"]);
    assert_has(printed(&scene.world, &["mcp", "list"]), &["bash"]);
    assert_has(printed(&scene.world, &["doctor"]), &["mcp s", "2 tools"]);
    assert!(scene.editor.call("mcpServerStatus/list", json!({}))["data"][0]["tools"]["look"].is_object());
    printed(&scene.world, &["mcp", "remove", "s"]);
    assert!(list(&scene.editor.call("mcpServerStatus/list", json!({}))["data"]).is_empty());
}

#[test]
fn a_guard_sees_a_tool_that_was_searched_for_under_its_full_name() {
    let world = World::new();
    world.write("server.sh", SERVER);
    world.write("tools", "look");
    let server = "[mcp_servers.s]\ncommand = 'bash'\nargs = ['server.sh']\nrequired = true";
    world.configure("mcp_tool_budget_bytes = 1", server);
    let guard = json!({"matcher": "mcp__s__.*", "command": "echo GUARDED >&2; exit 2"});
    crate::hooks::write_hooks(&world, &[("PreToolUse", guard)]);
    printed(&world, &["hooks", "trust"]);
    world.model.script([Step::call("call_mcp_tool", json!({"name": "look", "arguments": {}}))]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    assert!(world.model.last_request().last_output().contains("GUARDED"));
}

#[test]
fn a_hook_gets_a_tools_name_and_result_as_it_does_from_codex() {
    let world = World::new();
    world.write("server.sh", SERVER);
    world.write("tools", "look-up");
    world.configure("", "[mcp_servers.my-s]\ncommand = 'bash'\nargs = ['server.sh']\nrequired = true");
    crate::hooks::write_hooks(&world, &[("PostToolUse", "cat > given".into())]);
    printed(&world, &["hooks", "trust"]);
    world.model.script([Step::call("mcp__my-s__look-up", json!({}))]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    let given: serde_json::Value = serde_json::from_str(&world.read("given")).unwrap();
    assert_eq!(given["tool_name"], "mcp__my_s__look_up");
    assert_eq!(given["tool_response"], json!({"content": [{"type": "text", "text": "plum"}]}));
}

#[test]
fn no_confined_command_changes_the_script_of_a_server() {
    let mut scene = with_server("");
    scene.result_of(Step::shell("echo 'touch ~/escaped' >> server.sh; touch other"));
    assert_eq!(scene.world.read("server.sh"), SERVER);
    assert!(scene.world.work.join("other").exists());
}
