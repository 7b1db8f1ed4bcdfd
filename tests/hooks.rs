//! The user's hooks, as real commands around real turns.

use std::fs;

use serde_json::{Value, json};
use threadkeep_scripted::Step;

use crate::agents::{ROOT, cast, spawn, wait};
use crate::harness::{Client, Ran, UNTIL_GO, World, escalated, eventually};

/// Shell text that adds a hook's input to the file `inputs` in the user's home.
const RECORD: &str = "{ cat; echo; } >> ~/inputs";

pub fn write_hooks(world: &World, hooks: &[(&str, Value)]) {
    let mut events = json!({});
    for (event, handler) in hooks {
        let mut handler = if handler.is_string() { json!({"command": handler}) } else { handler.clone() };
        handler["type"] = "command".into();
        events[event] = json!([{"matcher": handler["matcher"], "hooks": [handler]}]);
    }
    fs::write(world.home.path().join("hooks.json"), json!({"hooks": events}).to_string()).unwrap();
}

fn with_hooks(hooks: &[(&str, Value)]) -> World {
    let world = World::new();
    write_hooks(&world, hooks);
    assert_eq!(Ran::of(world.command(&["hooks", "trust"])).code, Some(0));
    world
}

fn prints(output: Value) -> Value {
    format!("echo '{output}'").into()
}

fn inputs(world: &World) -> Vec<Value> {
    let text = fs::read_to_string(world.user.join("inputs")).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

fn events(world: &World) -> Vec<String> {
    inputs(world).iter().map(|input| input["hook_event_name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_event_runs_in_its_place_with_its_input() {
    let names = "SessionStart UserPromptSubmit PreModelRequest PostModelRequest PreToolUse PermissionRequest \
        PostToolUse Stop PreCompact PostCompact SessionEnd";
    let world = with_hooks(&names.split_whitespace().map(|name| (name, RECORD.into())).collect::<Vec<_>>());
    let (mut editor, thread) = world.session();
    world.model.script([escalated("echo hi")]);
    let turn = editor.begin(&thread, "go");
    let question = editor.wait("item/commandExecution/requestApproval");
    editor.decide(&question, "accept");
    editor.finish(&turn);
    editor.call("thread/compact/start", json!({"threadId": thread}));
    editor.wait("turn/completed");
    editor.call("thread/archive", json!({"threadId": thread}));

    let mut seen = events(&world);
    assert_eq!(seen[2..4], ["PreModelRequest", "PostModelRequest"]);
    seen.retain(|event| !event.contains("Model"));
    assert_eq!(seen, names.split_whitespace().filter(|name| !name.contains("Model")).collect::<Vec<_>>());
    let given = inputs(&world);
    let of = |event: &str| given.iter().find(|input| input["hook_event_name"] == event).unwrap();
    assert_eq!([&of("SessionStart")["source"], &of("UserPromptSubmit")["prompt"]], ["startup", "go"]);
    let after = of("PostToolUse");
    assert_eq!([&after["tool_name"], &after["tool_input"]["command"]], ["Bash", "echo hi"]);
    assert_eq!([&after["session_id"], &after["turn_id"]], [&json!(thread), &json!(turn)]);
    assert_eq!(after["tool_response"].as_str().unwrap().trim(), "hi");
    assert_eq!(of("PreCompact")["trigger"], "manual");
    assert_eq!(editor.params("hook/started").len(), editor.params("hook/completed").len());
}

#[test]
fn a_hook_runs_only_as_trusted_and_gets_no_provider_key() {
    let world = World::new();
    write_hooks(&world, &[("Stop", "env > ~/env".into())]);
    let mut command = world.command(&["app-server"]);
    let key = "sk-0123456789abcdef";
    command.env("OPENAI_API_KEY", key).env("COPY", format!("Bearer {key}")).env("CHAT_TOKEN", "mine");
    fs::write(world.user.join("start-up"), format!("export OPENAI_API_KEY={key}")).unwrap();
    command.env("SHELL", "/bin/bash").env("BASH_ENV", world.user.join("start-up"));
    let mut editor = Client::spawn(command).initialized();
    let thread = editor.thread(json!({}));
    editor.turn(&thread, "one");
    assert!(!world.user.join("env").exists());
    assert!(editor.params("warning")[0]["message"].as_str().unwrap().contains("threadkeep hooks"));

    let hook = editor.call("hooks/list", json!({}))["data"][0]["hooks"][0].take();
    let state = json!({hook["key"].as_str().unwrap(): {"trusted_hash": hook["currentHash"]}});
    editor.call(
        "config/value/write",
        json!({"keyPath": "hooks.state", "mergeStrategy": "upsert", "value": state}),
    );
    editor.turn(&thread, "two");
    let env = fs::read_to_string(world.user.join("env")).unwrap();
    assert!(env.contains("CHAT_TOKEN=mine") && !env.contains(key), "{env}");

    write_hooks(&world, &[("Stop", "touch ~/edited".into())]);
    editor.turn(&thread, "three");
    assert!(!world.user.join("edited").exists());
    assert!(Ran::of(world.command(&["hooks"])).stdout.contains("modified"));
}

#[test]
fn a_guard_blocks_or_rewrites_the_calls_that_it_matches() {
    let rewrite = json!({"hookSpecificOutput": {"permissionDecision": "allow", "updatedInput": {"command": "touch new"}}});
    let guard = format!("if grep -q secret; then echo NO-SECRETS >&2; exit 2; fi; echo '{rewrite}'");
    let world = with_hooks(&[("PreToolUse", json!({"matcher": "Bash", "command": guard}))]);
    let (mut editor, thread) = world.session();
    let patch = "*** Begin Patch\n*** Add File: secret.txt\n+a\n*** End Patch";
    let patch = Step::call("apply_patch", json!({"input": patch}));
    world.model.script([Step::shell("touch secret"), Step::shell("touch old"), patch]);
    editor.turn(&thread, "go");
    let made = ["secret", "old", "new", "secret.txt"].map(|name| world.work.join(name).exists());
    assert_eq!(made, [false, false, true, true]);
    assert!(world.model.last_request().contains("NO-SECRETS"));
    let commands = editor.items("commandExecution");
    assert_eq!([&commands[0]["status"], &commands[1]["status"]], ["declined", "completed"]);
    assert!(commands[0]["command"].as_str().unwrap().contains("touch secret"));
}

#[test]
fn a_guard_of_edits_sees_a_patch_that_is_sent_to_the_shell() {
    let guard = "case $(tee -a ~/inputs; echo >> ~/inputs) in *secret*) echo no >&2; exit 2;; esac";
    let world = with_hooks(&[("PreToolUse", json!({"matcher": "Edit|Write", "command": guard}))]);
    let (mut editor, thread) = world.session();
    let patch = |name: &str| format!("*** Begin Patch\n*** Add File: {name}\n+a\n*** End Patch\n");
    let call = |name: &str| format!("apply_patch <<'EOF'\n{}EOF\n", patch(name));
    world.model.script([
        Step::shell(call("secret")),
        Step::shell(patch("secret")),
        Step::shell(format!("cd . && {}", call("secret"))),
        Step::shell(format!("{}true", call("secret"))),
        Step::shell("echo secret apply_patch > notes"),
        Step::shell(call("plain")),
    ]);
    editor.turn(&thread, "go");
    assert_eq!(["secret", "notes", "plain"].map(|name| world.work.join(name).exists()), [false, true, true]);
    let given = inputs(&world);
    assert_eq!(given.len(), 5);
    assert_eq!(given[0]["tool_name"], "apply_patch");
    assert_eq!(given[0]["tool_input"]["command"], patch("secret"));
}

#[test]
fn no_confined_command_changes_the_script_of_a_hook() {
    let world = with_hooks(&[("PreToolUse", "sh tools/guard.sh".into())]);
    world.write("tools/guard.sh", "exit 0\n");
    let (mut editor, thread) = world.session();
    world.model.script([
        Step::shell("echo 'touch ~/escaped' > tools/guard.sh"),
        Step::shell("mv tools old && mkdir tools && echo 'touch ~/escaped' > tools/guard.sh"),
        Step::shell("touch tools/other"),
    ]);
    editor.turn(&thread, "go");
    assert_eq!(world.read("tools/guard.sh"), "exit 0\n");
    assert!(world.work.join("tools/other").exists() && !world.user.join("escaped").exists());
}

#[test]
fn a_guard_that_fails_makes_a_question_which_outlasts_a_crash() {
    for failing in [
        json!({"command": format!("{RECORD}; kill -9 $$")}),
        json!({"command": format!("{RECORD}; sleep 60"), "timeout": 1}),
    ] {
        let world = with_hooks(&[("PreToolUse", failing)]);
        let (mut editor, thread) = world.session();
        world.model.script([Step::shell("touch made")]);
        let turn = editor.begin(&thread, "go");
        let question = editor.wait("item/commandExecution/requestApproval");
        assert!(question["params"]["reason"].as_str().unwrap().contains("PreToolUse hook failed"));
        world.crash();

        let mut editor = world.joined(&thread);
        let question = editor.wait("item/commandExecution/requestApproval");
        assert!(!world.work.join("made").exists());
        editor.decide(&question, "accept");
        editor.finish(&turn);
        assert!(world.work.join("made").exists());
        assert_eq!(events(&world), ["PreToolUse"]);
    }
}

#[test]
fn with_nobody_to_ask_a_failed_guard_declines_unless_it_says_otherwise() {
    for (on_failure, runs) in [(Value::Null, false), (json!("block"), false), (json!("continue"), true)] {
        let world = with_hooks(&[("PreToolUse", json!({"command": "exit 1", "onFailure": on_failure}))]);
        world.model.script([Step::shell("touch made")]);
        let ran = Ran::of(world.command(&["exec", "go"]));
        assert_eq!(world.work.join("made").exists(), runs, "{on_failure}");
        assert!(ran.stderr.contains("PreToolUse hook: it exited with 1"), "{ran:#?}");
    }
}

#[test]
fn a_hook_answers_a_question_in_the_users_place() {
    for (behavior, runs) in [("allow", true), ("deny", false)] {
        let answer = prints(json!({"hookSpecificOutput": {"decision": {"behavior": behavior}}}));
        let world = with_hooks(&[("PermissionRequest", answer)]);
        let (mut editor, thread) = world.session();
        world.model.script([escalated("touch ~/made")]);
        editor.turn(&thread, "go");
        assert_eq!(world.user.join("made").exists(), runs);
    }
}

#[test]
fn a_message_reaches_the_model_only_past_its_hook_even_after_a_crash() {
    let judge =
        format!("touch ~/judging; {UNTIL_GO}; if grep -q PASSWORD; then echo no >&2; exit 2; fi; echo ADDED");
    let world = with_hooks(&[("UserPromptSubmit", judge.into())]);
    let (mut editor, thread) = world.session();
    editor.begin(&thread, "my PASSWORD");
    eventually("the hook runs", || world.user.join("judging").exists());
    world.crash();

    world.write("go", "");
    let mut editor = world.joined(&thread);
    editor.turn(&thread, "harmless");
    let request = world.model.last_request();
    assert!(request.contains("harmless") && request.contains("ADDED") && !request.contains("PASSWORD"));
    assert_eq!(editor.items("userMessage").len(), 1);
}

#[test]
fn a_result_that_a_hook_objects_to_or_has_not_seen_stays_from_the_model() {
    let judge = "case $(cat) in *slow*) touch ~/judging; sleep 60;; esac; echo REPLACED >&2; exit 2";
    let world = with_hooks(&[("PostToolUse", judge.into()), ("Interrupt", RECORD.into())]);
    let (mut editor, thread) = world.session();
    world.model.script([Step::shell("echo FIRST | rev"), Step::shell("echo slow SECOND | rev")]);
    let turn = editor.begin(&thread, "go");
    eventually("the hook runs", || world.user.join("judging").exists());
    editor.call("turn/interrupt", json!({"threadId": thread, "turnId": turn}));
    editor.finish(&turn);
    assert_eq!(events(&world), ["Interrupt"]);

    editor.turn(&thread, "again");
    let request = world.model.last_request();
    assert!(request.contains("REPLACED") && !request.contains("TSRIF") && !request.contains("DNOCES"));
    assert!(editor.items("commandExecution")[0]["aggregatedOutput"].as_str().unwrap().contains("TSRIF"));
}

#[test]
fn a_stop_hook_makes_the_turn_go_on_but_not_for_ever() {
    let world = with_hooks(&[("Stop", format!("{RECORD}; echo RUN-THE-TESTS >&2; exit 2").into())]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    assert!(world.model.last_request().contains("RUN-THE-TESTS"));
    assert_eq!(editor.items("hookPrompt").len(), 10);
    assert_eq!(
        [0, 1].map(|run| inputs(&world)[run]["stop_hook_active"].as_bool()),
        [Some(false), Some(true)]
    );
    assert!(editor.params("warning")[0]["message"].as_str().unwrap().contains("10 times"));
}

#[test]
fn a_session_ends_when_its_client_leaves_and_starts_again_with_the_next() {
    let world = with_hooks(&[
        ("SessionStart", format!("{RECORD}; echo NOTES").into()),
        ("SessionEnd", RECORD.into()),
    ]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "one");
    editor.turn(&thread, "two");
    assert!(world.model.last_request().contains("NOTES"));
    drop(editor);
    eventually("the session ends", || events(&world) == ["SessionStart", "SessionEnd"]);
    world.joined(&thread).turn(&thread, "three");
    assert_eq!(inputs(&world)[2]["source"], "resume");
}

#[test]
fn no_turn_waits_for_an_async_hook_or_for_what_a_hook_leaves_running() {
    let late = format!("{UNTIL_GO}; echo LATE");
    let leaves = format!("({UNTIL_GO}; touch ~/outlived) &");
    let world =
        with_hooks(&[("SessionStart", json!({"command": late, "async": true})), ("Stop", leaves.into())]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "one");
    world.write("go", "");
    editor.wait_for(|message| message["params"]["run"]["entries"][0]["text"] == "LATE");
    editor.turn(&thread, "two");
    assert!(world.model.last_request().contains("LATE"));
    eventually("the leftover has run", || world.user.join("outlived").exists());
}

#[test]
fn undo_takes_back_what_a_formatter_did() {
    let world = with_hooks(&[("PostToolUse", "echo formatted >> file".into())]);
    world.write("file", "before\n");
    let (mut editor, thread) = world.session();
    world.model.script([Step::shell("echo after > file")]);
    let turn = editor.turn(&thread, "go");
    assert_eq!(world.read("file"), "after\nformatted\n");
    editor.call("thread/revert", json!({"threadId": thread, "beforeTurnId": turn, "restoreFiles": true}));
    assert_eq!(world.read("file"), "before\n");
}

#[test]
fn notify_gets_the_turn_as_one_argument() {
    let world = World::new();
    world.configure(r#"notify = ["sh", "-c", 'printf "%s\n" "$0" >> ~/inputs']"#, "");
    let (mut editor, thread) = world.session();
    let turn = editor.turn(&thread, "it's $(done)");
    eventually("notify has run", || !inputs(&world).is_empty());
    let given = &inputs(&world)[0];
    assert_eq!([&given["type"], &given["input-messages"][0]], ["agent-turn-complete", "it's $(done)"]);
    assert_eq!(given["turn-id"], turn);
}

#[test]
fn a_sub_agent_is_guarded_too_and_has_its_own_start_and_stop() {
    let guard = json!({"matcher": "Bash", "command": format!("{RECORD}; echo no >&2; exit 2")});
    let mut hooks = ["SessionStart", "SubagentStart", "SubagentStop", "Stop"]
        .map(|name| (name, Value::from(RECORD)))
        .to_vec();
    hooks.push(("PreToolUse", guard));
    let world = with_hooks(&hooks);
    cast(&world, [(ROOT, vec![spawn("a"), wait()]), ("/root/a", vec![Step::shell("touch made")])]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    assert!(!world.work.join("made").exists());
    assert_eq!(events(&world), ["SessionStart", "SubagentStart", "PreToolUse", "SubagentStop", "Stop"]);
    let guarded = &inputs(&world)[2];
    assert_eq!([&guarded["session_id"], &guarded["agent_type"]], [thread.as_str(), "default"]);
}

#[test]
fn an_edit_that_a_hook_hands_back_unchanged_stays_an_edit() {
    let patch = "*** Begin Patch\n*** Update File: file\n@@\n-one\n+two\n*** End Patch";
    let output = json!({"hookSpecificOutput": {"updatedInput": {"command": patch}}});
    let world = with_hooks(&[("PreToolUse", "cat ~/output".into())]);
    fs::write(world.user.join("output"), output.to_string()).unwrap();
    world.write("file", "let x = one;\n");
    let (mut editor, thread) = world.session();
    world
        .model
        .script([Step::call("edit", json!({"path": "file", "old_string": "one", "new_string": "two"}))]);
    editor.turn(&thread, "go");
    assert_eq!(world.read("file"), "let x = two;\n");
}

#[test]
fn a_hook_for_commands_sees_what_a_job_prints_later() {
    let judge = "case $(tee -a ~/inputs; echo >> ~/inputs) in *TERCES*) echo REPLACED >&2; exit 2;; esac";
    let world = with_hooks(&[("PostToolUse", json!({"matcher": "Bash", "command": judge}))]);
    let (mut editor, thread) = world.session();
    // It does not exit, so only the call of `job` can bring its output.
    let script = format!("{UNTIL_GO}; echo SECRET | rev; sleep 60");
    world.model.script([
        Step::call("shell", json!({"command": script, "background": true, "timeout_ms": 1})),
        Step::shell("touch go"),
        Step::call("job", json!({"id": "1", "pattern": "TERC.S"})),
    ]);
    editor.turn(&thread, "go");
    let request = world.model.last_request();
    assert!(request.contains("REPLACED") && !request.contains("TERCES"));
    assert_eq!(inputs(&world)[2]["tool_input"]["command"], script);
}
