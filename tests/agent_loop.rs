//! The loop: the first prompt, tools, and the prefix.

use serde_json::json;
use threadkeep_scripted::{Gate, Part, Step, assert_each_extends_the_last};

use crate::harness::{Client, UNTIL_GO, World, items_of, message, words};

#[test]
fn a_turn_runs_a_command_edits_a_file_and_resumes_after_a_kill() {
    let world = World::new();
    world.write("notes.txt", "plum\n");
    world.model.script([
        Step::shell("cat notes.txt; exit 3"),
        Step::patch("*** Add File: out.txt\n+pear"),
        Step::say("all done"),
    ]);
    let mut editor = world.editor();
    let thread = editor.thread(json!({}));
    editor.turn(&thread, "go");
    assert_eq!(editor.items("commandExecution")[0]["aggregatedOutput"], "plum\n");
    assert_eq!(world.model.requests()[1].last_output(), "Exit code: 3\nplum\n");
    assert!(editor.wait("turn/diff/updated")["params"]["diff"].as_str().unwrap().contains("+pear"));
    assert_eq!(world.read("out.txt"), "pear\n");
    let live: Vec<_> =
        editor.params("item/completed").into_iter().map(|params| params["item"].clone()).collect();

    world.crash();
    let _editor = world.editor();
    let mut editor = Client::over(world.socket()).initialized();
    assert_eq!(
        editor.call("thread/resume", json!({"threadId": thread}))["thread"]["turns"][0]["items"],
        json!(live)
    );
    editor.turn(&thread, "more");
    assert_each_extends_the_last(&world.model.requests());
}

#[test]
fn the_first_prompt_goes_from_the_most_stable_to_the_users_words() {
    let world = World::new();
    world.configure("developer_instructions = 'house style'", "");
    world.write(world.home.path().join("AGENTS.md"), "global rule");
    world.write("AGENTS.md", "root rule");
    world.write("sibling/AGENTS.md", "sibling rule");
    let folder = world.write("inner/AGENTS.md", "inner rule").with_file_name("");
    let mut editor = world.editor();
    let thread = editor.thread(json!({"cwd": folder}));
    editor.turn(&thread, "my words");

    let request = world.model.last_request();
    let roles: Vec<_> = request.input().iter().map(|item| item["role"].as_str().unwrap()).collect();
    assert_eq!(roles, ["developer", "developer", "user", "user", "user"]);
    let text = request.all_text();
    let landmarks =
        ["<permissions", "house style", "global rule", "root rule", "inner rule", "<cwd>", "my words"];
    assert!(landmarks.map(|landmark| text.find(landmark).unwrap()).is_sorted(), "{text}");
    assert!(!text.contains("sibling rule"));
}

#[test]
fn the_first_request_is_small_and_stateless() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "hi");
    let request = world.model.last_request();
    assert!(request.raw.len() < 8_500, "{} bytes", request.raw.len());
    assert!(["shell", "edit", "update_plan"].iter().all(|tool| request.tools().contains(tool)));
    assert_eq!(request.body()["store"], false);
    assert!(request.body().get("previous_response_id").is_none());
}

#[test]
fn an_instructions_file_replaces_the_built_in_text() {
    let world = World::new();
    let file = world.write("mine.md", "Speak like a pirate.");
    world.configure(&format!("model_instructions_file = {file:?}"), "");
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "hi");
    assert_eq!(world.model.last_request().body()["instructions"], "Speak like a pirate.");
}

#[test]
fn changes_are_appended_and_encrypted_reasoning_is_carried_across_a_kill() {
    let world = World::new();
    world.write("AGENTS.md", "old rule");
    let elsewhere = world.write("sub/file", "").with_file_name("");
    world.model.script([Step::reply([Part::reasoning("hmm", "SEALED"), Part::text("one")])]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "first");
    world.crash();

    world.write("AGENTS.md", "new rule");
    let mut editor = world.joined(&thread);
    let mut params = message(&thread, "second");
    (params["cwd"], params["sandboxPolicy"]) = (json!(elsewhere), json!({"type": "readOnly"}));
    editor.call("turn/start", params);
    editor.wait("turn/completed");
    assert_each_extends_the_last(&world.model.requests());
    let request = world.model.last_request();
    for text in ["SEALED", "old rule", "new rule", "can write nowhere", "/sub"] {
        assert!(request.contains(text), "{text}");
    }
}

#[test]
fn every_kind_of_event_is_streamed_between_the_turns_start_and_end() {
    let world = World::new();
    let plan = json!({"plan": [{"step": "look", "status": "in_progress"}]});
    world.model.script([
        Step::reply([Part::reasoning("think", ""), Part::call("update_plan", plan), Part::shell("echo out")]),
        Step::patch("*** Add File: a\n+a"),
        Step::reply([Part::text("é"), Part::text("\"\n")]),
    ]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    assert_eq!(editor.streamed("item/reasoning/summaryTextDelta"), "think");
    assert_eq!(editor.streamed("item/commandExecution/outputDelta"), "out\n");
    assert_eq!(editor.streamed("item/agentMessage/delta"), "é\"\n");
    assert_eq!(
        editor.params("turn/plan/updated")[0]["plan"],
        json!([{"step": "look", "status": "inProgress"}])
    );
    assert_eq!(editor.params("thread/tokenUsage/updated")[2]["tokenUsage"]["total"]["inputTokens"], 300);
    let statuses = editor.params("thread/status/changed");
    assert_eq!(Vec::from_iter(statuses.iter().map(|params| &params["status"]["type"])), ["active", "idle"]);
    let ids = |method| Vec::from_iter(editor.params(method).into_iter().map(|params| &params["item"]["id"]));
    assert_eq!(ids("item/started"), ids("item/completed"));
    let response = editor.seen.iter().position(|message| message["result"]["turn"].is_object());
    assert!(response < editor.seen.iter().position(|message| message["method"] == "turn/started"));
}

#[test]
fn calls_run_side_by_side_and_report_in_the_order_of_the_calls() {
    let world = World::new();
    let calls = [Part::shell(format!("{UNTIL_GO}; echo slow")), Part::shell("echo quick; touch go")];
    world.model.script([Step::reply(calls)]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    assert_eq!(world.model.last_request().outputs(), ["Exit code: 0\nslow\n", "Exit code: 0\nquick\n"]);
}

#[test]
fn shell_takes_an_array_a_folder_a_timeout_and_a_patch_as_a_heredoc() {
    let world = World::new();
    world.write("sub/here", "");
    world.model.script([
        Step::call("shell", json!({"command": ["echo", "a  b; c"]})),
        Step::call("shell", json!({"command": "ls", "workdir": "sub"})),
        Step::call("shell", json!({"command": "sleep 600", "timeout_ms": 50})),
        Step::shell("apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: new\n+text\n*** End Patch\nEOF"),
        Step::shell("echo x > ~/outside"),
    ]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    let outputs = world.model.last_request().outputs();
    assert_eq!(outputs[..2], ["Exit code: 0\na  b; c\n", "Exit code: 0\nhere\n"]);
    assert!(outputs[2].contains("Timed out"), "{outputs:?}");
    assert_eq!((world.read("new").as_str(), editor.items("fileChange").len()), ("text\n", 1));
    assert!(!world.user.join("outside").exists());
}

#[test]
fn a_bad_call_is_a_tool_error_and_poisons_no_later_request() {
    let world = World::new();
    let bad = [
        Part::call("shell", "{\"command\": \"touch ran"),
        Part::call("shell", ""),
        Part::call("shell", json!({"command": 7})),
        Part::call("no such tool!", json!({})),
        Part::call("update_plan", json!({"plan": "soon"})),
        Part::patch("nonsense"),
    ];
    world.model.script([Step::reply(bad)]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    editor.turn(&thread, "again");
    let request = world.model.last_request();
    request.assert_calls_are_answered();
    assert_eq!(request.outputs().iter().filter(|output| !output.is_empty()).count(), 6);
    for call in request.input().iter().filter(|item| item["type"] == "function_call") {
        let arguments = serde_json::from_str::<serde_json::Value>(call["arguments"].as_str().unwrap());
        assert!(arguments.is_ok_and(|arguments| arguments.is_object()), "{call}");
        assert!(!call["name"].as_str().unwrap().contains([' ', '!']), "{call}");
    }
    assert!(!world.work.join("ran").exists());
}

#[test]
fn an_interrupt_keeps_half_an_answer_and_ends_a_command() {
    let world = World::new();
    let never = Gate::new();
    world
        .model
        .script([Step::reply([Part::text("half"), Part::wait(&never)]), Step::shell("echo up; sleep 600")]);
    let (mut editor, thread) = world.session();
    for delta in ["item/agentMessage/delta", "item/commandExecution/outputDelta"] {
        let turn = editor.begin(&thread, "go");
        editor.wait(delta);
        editor.assert_refused("turn/interrupt", json!({"threadId": thread, "turnId": "other"}), &turn);
        editor.call("turn/interrupt", json!({"threadId": thread, "turnId": turn}));
        assert_eq!(editor.finish(&turn)["status"], "interrupted");
    }
    editor.turn(&thread, "on");
    assert_eq!(words(items_of(&editor.stored(&thread))), ["go", "half", "go", "on", "done"]);
    assert!(world.model.last_request().last_output().contains("Interrupted"));
    assert_each_extends_the_last(&world.model.requests());
}

#[test]
fn continue_picks_up_a_failed_or_killed_turn_with_no_new_message() {
    let world = World::new();
    world.model.script([Step::error(400, "no"), Step::shell("echo once >> log; echo up; sleep 600")]);
    let (mut editor, thread) = world.session();
    let id = json!({"threadId": thread});
    editor.assert_refused("turn/continue", id.clone(), "");
    assert_eq!(editor.attempt(&thread, "task")["status"], "failed");
    assert_eq!(editor.call("turn/continue", id.clone())["turn"]["status"], "inProgress");
    editor.wait("item/commandExecution/outputDelta");
    editor.assert_refused("turn/continue", id.clone(), "");
    world.crash();

    let mut editor = world.editor();
    assert_eq!(editor.rejoin(&thread)["turns"][1]["status"], "interrupted");
    assert_eq!(world.model.requests().len(), 2);
    editor.call("turn/continue", id.clone());
    assert_eq!(editor.wait("turn/completed")["params"]["turn"]["status"], "completed");
    assert!(world.model.last_request().last_output().contains("outcome is unknown"));
    assert_eq!(words(items_of(&editor.stored(&thread))), ["task", "done"]);
    assert_eq!(world.read("log"), "once\n");
    assert_each_extends_the_last(&world.model.requests());
    editor.assert_refused("turn/continue", id, "");
}
