//! `threadkeep acp`, spoken to in raw ACP as an editor would.

mod commands;
mod editors;
mod servers;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use threadkeep_scripted::{Gate, Part, Step};

use crate::harness::{Client, Ran, World, escalated};

struct Editor {
    wire: Client,
    last_id: u64,
}

impl Editor {
    fn spawn(command: Command) -> Self {
        Self { wire: Client::spawn(command), last_id: 0 }
    }

    fn new(world: &World) -> Self {
        Self::new_as(world, json!({}))
    }

    /// `hello` has what the editor says of itself.
    fn new_as(world: &World, mut hello: Value) -> Self {
        let mut editor = Self::spawn(world.command(&["acp"]));
        hello["protocolVersion"] = json!(1);
        let hello = editor.call("initialize", hello);
        assert_eq!(
            (&hello["protocolVersion"], &hello["agentCapabilities"]["loadSession"]),
            (&json!(1), &json!(true))
        );
        editor
    }

    /// An editor with a new session, and that session's id.
    fn start(world: &World) -> (Self, String) {
        Self::start_as(world, json!({}))
    }

    fn start_as(world: &World, hello: Value) -> (Self, String) {
        let mut editor = Self::new_as(world, hello);
        let session = editor.call("session/new", json!({"cwd": world.work, "mcpServers": []}));
        (editor, session["sessionId"].as_str().unwrap().to_owned())
    }

    fn load(&mut self, world: &World, session: &str) -> Value {
        self.call("session/load", json!({"sessionId": session, "cwd": world.user, "mcpServers": []}))
    }

    fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.wire.send(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    fn response(&mut self, id: u64) -> Value {
        self.wire.wait_for(|message| message["id"] == id && message["method"].is_null())
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.response(id)
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut response = self.request(method, params);
        assert!(response["error"].is_null(), "{method}: {response}");
        response["result"].take()
    }

    fn begin(&mut self, session: &str, text: &str) -> u64 {
        self.send("session/prompt", json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]}))
    }

    #[track_caller]
    fn expect_stop(&mut self, prompt: u64, reason: &str) {
        let response = self.response(prompt);
        assert_eq!(response["result"]["stopReason"], reason, "{response}");
    }

    fn prompt(&mut self, session: &str, text: &str) {
        let prompt = self.begin(session, text);
        self.expect_stop(prompt, "end_turn");
    }

    fn cancel(&mut self, session: &str) {
        self.wire
            .send(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": session}}));
    }

    /// Answers the next permission request, and returns the tool call that it showed.
    fn choose(&mut self, option: &str) -> Value {
        let mut asked = self.wire.wait("session/request_permission");
        let outcome = json!({"outcome": "selected", "optionId": option});
        self.wire.send(json!({"jsonrpc": "2.0", "id": asked["id"], "result": {"outcome": outcome}}));
        asked["params"]["toolCall"].take()
    }

    fn wait_for_update(&mut self, kind: &str, text: &str) {
        self.wire.wait_for(|message| {
            let update = &message["params"]["update"];
            update["sessionUpdate"] == kind && update.to_string().contains(text)
        });
    }

    fn updates(&self, kind: &str) -> Vec<&Value> {
        let updates = self.wire.params("session/update").into_iter().map(|params| &params["update"]);
        updates.filter(|update| update["sessionUpdate"] == kind).collect()
    }

    fn text(&self, kind: &str) -> String {
        self.updates(kind).iter().filter_map(|update| update["content"]["text"].as_str()).collect()
    }
}

#[test]
fn a_prompt_streams_thought_tool_calls_diffs_a_plan_and_text() {
    let world = World::new();
    let file = world.write("f", "a\nb\n");
    world.model.script([
        Step::reply([Part::reasoning("Hmm.", "e"), Part::shell("echo out; exit 3")]),
        Step::call("update_plan", json!({"plan": [{"step": "Edit", "status": "in_progress"}]})),
        Step::patch("*** Update File: f\n-b\n+c"),
        Step::reply([Part::text("Do"), Part::text("ne.")]),
    ]);
    let (mut editor, session) = Editor::start(&world);
    editor.prompt(&session, "go");

    assert_eq!(editor.text("agent_thought_chunk"), "Hmm.");
    assert_eq!(editor.text("agent_message_chunk"), "Done.");
    assert_eq!(editor.text("user_message_chunk"), "", "the editor shows its own prompt");
    let plan = json!([{"content": "Edit", "priority": "medium", "status": "in_progress"}]);
    assert_eq!(editor.updates("plan")[0]["entries"], plan);
    let kinds: Vec<_> = editor.updates("tool_call").iter().map(|call| &call["kind"]).collect();
    assert_eq!(kinds, ["execute", "edit"]);
    let ended = |status| {
        editor.updates("tool_call_update").into_iter().find(|call| call["status"] == status).unwrap()
    };
    assert_eq!(ended("failed")["content"][0]["content"]["text"], "```\nout\n```");
    let diff = json!([{"type": "diff", "path": file, "oldText": "a\nb\n", "newText": "a\nc\n"}]);
    assert_eq!(ended("completed")["content"], diff);
}

#[test]
fn a_prompt_carries_the_files_that_it_names() {
    let world = World::new();
    let file = world.write("a b.txt", "ON DISK\n");
    let (mut editor, session) = Editor::start(&world);
    let prompt = json!([
        {"type": "resource_link", "name": "a b.txt", "uri": url::Url::from_file_path(file).unwrap().as_str()},
        {"type": "resource", "resource": {"uri": "file:///unsaved", "text": "IN A BUFFER"}},
    ]);
    editor.call("session/prompt", json!({"sessionId": session, "prompt": prompt}));
    let request = world.model.last_request();
    assert!(request.contains("ON DISK") && request.contains("IN A BUFFER"));
}

#[test]
fn a_running_command_shows_its_output_and_can_be_cancelled() {
    let world = World::new();
    world.model.script([Step::shell("echo BE''GUN; sleep 600")]);
    let (mut editor, session) = Editor::start(&world);
    let prompt = editor.begin(&session, "go");
    editor.wait_for_update("tool_call_update", "BEGUN");
    editor.cancel(&session);
    editor.expect_stop(prompt, "cancelled");
    assert_eq!(editor.updates("tool_call_update").last().unwrap()["status"], "failed");
    editor.prompt(&session, "again");
}

#[test]
fn only_an_offered_yes_lets_an_action_run() {
    let world = World::new();
    let (mut editor, session) = Editor::start(&world);
    for option in ["reject", "not-offered", "allow"] {
        world.model.script([escalated(&format!("touch ../user/{option}"))]);
        let prompt = editor.begin(&session, "go");
        let shown = editor.choose(option);
        assert!(shown["title"].as_str().unwrap().contains("touch") && shown.to_string().contains("it must"));
        editor.expect_stop(prompt, "end_turn");
        assert_eq!(world.user.join(option).exists(), option == "allow");
    }
}

#[test]
fn a_mode_applies_once_it_is_picked_and_joining_changes_nothing() {
    let world = World::new();
    let mut other = world.editor();
    let thread = other.thread(json!({"sandbox": "read-only", "approvalPolicy": "never"}));
    let mut editor = Editor::new(&world);
    assert_eq!(editor.load(&world, &thread)["modes"]["currentModeId"], "custom");
    world.model.script([Step::patch("*** Add File: f\n+x")]);
    editor.prompt(&thread, "go");
    assert!(!world.work.join("f").exists());

    let unknown = editor.request("session/set_mode", json!({"sessionId": thread, "modeId": "yolo"}));
    assert!(unknown["error"]["message"].as_str().unwrap().contains("read-only, ask, auto, full-access"));
    editor.call("session/set_mode", json!({"sessionId": thread, "modeId": "ask"}));
    world.model.script([Step::patch("*** Add File: f\n+x")]);
    let prompt = editor.begin(&thread, "go");
    assert_eq!(editor.choose("allow")["content"].as_array().unwrap().last().unwrap()["newText"], "x\n");
    editor.expect_stop(prompt, "end_turn");
    assert_eq!(world.read("f"), "x\n");
    assert_eq!(Editor::new(&world).load(&world, &thread)["modes"]["currentModeId"], "ask");
}

#[test]
fn a_picked_mode_outlasts_its_editor() {
    let world = World::new();
    let (mut editor, session) = Editor::start(&world);
    let mode_elsewhere = || Editor::new(&world).load(&world, &session)["modes"]["currentModeId"].take();
    assert_eq!(mode_elsewhere(), "auto");
    editor.call("session/set_mode", json!({"sessionId": session, "modeId": "read-only"}));
    drop(editor);
    assert_eq!(mode_elsewhere(), "read-only");
}

#[test]
fn a_mode_reaches_the_running_turn() {
    let (world, gate) = (World::new(), Gate::new());
    world.model.script([Step::reply([Part::wait(&gate), Part::shell("touch ../user/made")])]);
    let (mut editor, session) = Editor::start(&world);
    let prompt = editor.begin(&session, "go");
    world.model.wait_for(1);
    editor.call("session/set_mode", json!({"sessionId": session, "modeId": "full-access"}));
    gate.open();
    editor.expect_stop(prompt, "end_turn");
    assert!(world.user.join("made").exists());
}

#[test]
fn a_mode_from_another_frontend_is_shown_and_no_prompt_undoes_it() {
    let world = World::new();
    let (mut editor, session) = Editor::start(&world);
    editor.call("session/set_mode", json!({"sessionId": session, "modeId": "full-access"}));
    let mut other = world.editor();
    let change = json!({"threadId": session, "permissions": ":workspace", "approvalPolicy": "on-request"});
    other.call("thread/settings/update", change);
    editor.wait_for_update("current_mode_update", "auto");
    other.call("thread/resume", json!({"threadId": session, "sandbox": "read-only"}));
    editor.wait_for_update("current_mode_update", "read-only");
    world.model.script([Step::shell("touch made")]);
    editor.prompt(&session, "go");
    assert!(!world.work.join("made").exists());
}

#[test]
fn a_listed_thread_is_replayed_and_its_running_turn_joined() {
    let world = World::new();
    let gate = Gate::new();
    let held = Step::reply([Part::text("Half"), Part::wait(&gate), Part::text(" and half.")]);
    world.model.script([Step::shell("echo old"), Step::say("First."), held]);
    let mut other = world.editor();
    let thread = other.thread(json!({}));
    other.turn(&thread, "one\nmore");
    other.begin(&thread, "two");
    other.wait_for(|message| message["params"]["delta"] == "Half");

    let mut editor = Editor::new(&world);
    assert_eq!(editor.call("session/list", json!({"cwd": world.user}))["sessions"], json!([]));
    let listed = &editor.call("session/list", json!({"cwd": world.work}))["sessions"][0];
    assert_eq!((&listed["sessionId"], &listed["title"]), (&json!(thread), &json!("one")));
    editor.load(&world, &thread);
    assert_eq!(editor.text("user_message_chunk"), "one\nmoretwo");
    assert_eq!(editor.text("agent_message_chunk"), "First.Half");
    assert_eq!(editor.updates("tool_call")[0]["status"], "completed");

    gate.open();
    editor.wait_for_update("agent_message_chunk", "and half.");
    other.turn(&thread, "three");
    editor.wait_for_update("user_message_chunk", "three");
    assert_eq!(editor.text("agent_message_chunk").matches("Half and half.").count(), 1);
}

#[test]
fn an_approval_answered_elsewhere_is_withdrawn() {
    let world = World::new();
    world.model.script([escalated("touch ../user/made")]);
    let (mut editor, session) = Editor::start(&world);
    let prompt = editor.begin(&session, "go");
    let asked = editor.wire.wait("session/request_permission");

    let mut other = world.editor();
    other.call("thread/resume", json!({"threadId": session}));
    let request = other.wait("item/commandExecution/requestApproval");
    other.send(json!({"id": request["id"], "result": {"decision": "accept"}}));
    assert_eq!(editor.wire.wait("$/cancel_request")["params"]["requestId"], asked["id"]);
    editor.expect_stop(prompt, "end_turn");
    assert!(world.user.join("made").exists());
}

#[test]
fn an_approval_outlasts_an_editor_that_quits() {
    let world = World::new();
    world.model.script([escalated("touch ../user/made"), Step::say("Made.")]);
    let (mut editor, session) = Editor::start(&world);
    editor.begin(&session, "go");
    editor.wire.wait("session/request_permission");
    let mut process = editor.wire.process.take().unwrap();
    drop(editor);
    assert!(process.wait().unwrap().success(), "the end of its input is a clean exit");

    let mut editor = Editor::new(&world);
    editor.load(&world, &session);
    editor.choose("allow");
    editor.wait_for_update("agent_message_chunk", "Made.");
    assert!(world.user.join("made").exists());
}

#[test]
fn a_session_outlasts_the_daemon() {
    let world = World::new();
    world.model.script([Step::say("Before."), Step::shell("echo BE''GUN; sleep 600"), Step::say("After.")]);
    let (mut editor, session) = Editor::start(&world);
    editor.prompt(&session, "one");
    let prompt = editor.begin(&session, "two");
    editor.wait_for_update("tool_call_update", "BEGUN");
    world.crash();
    assert!(editor.response(prompt)["error"]["message"].as_str().unwrap().contains("The thread is saved"));

    editor.prompt(&session, "three");
    assert_eq!(editor.text("agent_message_chunk"), "Before.*The turn was interrupted.*\n\nAfter.");
    assert_eq!(editor.text("user_message_chunk"), "");
    assert_eq!(editor.updates("tool_call_update").last().unwrap()["status"], "failed");
}

#[test]
fn the_editors_mcp_server_is_used_with_approval() {
    const SERVER: &str = r#"
        while read -r line; do
            case $line in
                *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"t","version":"1"}}' ;;
                *tools/list*) result='{"tools":[{"name":"greet","inputSchema":{"type":"object"}}]}' ;;
                *tools/call*) result='{"content":[{"type":"text","text":"'$GREETING'"}]}' ;;
                *) result='{}' ;;
            esac
            id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
            [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id',"result":'$result'}'
        done"#;
    let world = World::new();
    world.configure("mcp_optional_startup_grace_ms = 60000", "");
    world.model.script([Step::call("mcp__my_tools__greet", json!({"to": "you"}))]);
    let env = json!([{"name": "GREETING", "value": "hello"}]);
    let server = json!({"name": "my.tools", "command": "/bin/sh", "args": ["-c", SERVER], "env": env});
    let mut editor = Editor::new(&world);
    let session = editor.call("session/new", json!({"cwd": world.work, "mcpServers": [server]}));
    let prompt = editor.begin(session["sessionId"].as_str().unwrap(), "go");
    assert_eq!(editor.choose("allow")["rawInput"], json!({"to": "you"}));
    editor.expect_stop(prompt, "end_turn");
    assert_eq!(world.model.last_request().last_output(), "hello");
    assert_eq!(
        editor.updates("tool_call_update").last().unwrap()["content"][0]["content"]["text"],
        "```\nhello\n```"
    );
}

#[test]
fn what_goes_wrong_is_an_error_with_its_reason() {
    let world = World::new();
    world.model.script([Step::error(400, "no such model")]);
    let (mut editor, session) = Editor::start(&world);
    let prompt = editor.begin(&session, "go");
    assert!(editor.response(prompt)["error"]["message"].as_str().unwrap().contains("no such model"));

    editor.wire.send_line(b"\r\n{not json");
    assert_eq!(
        editor.wire.wait_for(|message| message["id"].is_null() && message["error"].is_object())["error"]["code"],
        -32700
    );
    editor.call("session/close", json!({"sessionId": session}));
    for (method, params, code) in [
        ("session/prompt", json!({"sessionId": session, "prompt": []}), -32002),
        (
            "session/load",
            json!({"sessionId": uuid::Uuid::nil(), "cwd": world.work, "mcpServers": []}),
            -32002,
        ),
        ("session/new", json!({"cwd": "relative", "mcpServers": []}), -32602),
        ("session/new", json!({}), -32602),
        ("session/teleport", json!({}), -32601),
    ] {
        let response = editor.request(method, params);
        assert_eq!(response["error"]["code"], code, "{method}: {response}");
    }
}

#[test]
fn no_update_has_an_escape_sequence_for_a_client_that_prints_it() {
    let world = World::new();
    let escapes = "\x1b[2J\u{9b}2J";
    world.model.script([
        Step::call("update_plan", json!({"plan": [{"step": escapes, "status": "pending"}]})),
        Step::reply([Part::reasoning(escapes, "e"), Part::text(format!("{escapes}\r")), Part::text("\nend")]),
    ]);
    let (mut editor, session) = Editor::start(&world);
    editor.prompt(&session, escapes);
    let shown = r"^[[2J\u{9b}2J";
    assert_eq!(editor.text("agent_message_chunk"), format!("{shown}\nend"));
    assert_eq!(editor.text("agent_thought_chunk"), shown);
    assert_eq!(editor.updates("plan")[0]["entries"][0]["content"], shown);
    editor.load(&world, &session);
    assert_eq!(editor.text("user_message_chunk"), shown);
}

#[test]
fn a_byte_order_mark_or_a_stray_byte_ends_no_session() {
    let world = World::new();
    let (mut editor, session) = Editor::start(&world);
    editor.prompt(&session, "go");
    editor.wire.send_line(b"\xff");
    let list = json!({"jsonrpc": "2.0", "id": 99, "method": "session/list", "params": {}});
    editor.wire.send_line(format!("\u{feff}{list}\r").as_bytes());
    assert_eq!(editor.response(99)["result"]["sessions"][0]["sessionId"], session);
}

#[test]
fn an_undo_from_elsewhere_is_announced() {
    let world = World::new();
    let (mut editor, session) = Editor::start(&world);
    editor.prompt(&session, "go");
    assert!(world.command(&["undo", "--yes"]).output().unwrap().status.success());
    editor.wait_for_update("agent_message_chunk", "undone");
}

#[test]
fn an_answer_is_written_before_the_end_of_input_ends_the_process() {
    let world = World::new();
    let mut command = world.command(&["acp"]);
    command.stdin(Stdio::piped());
    let mut process = Ran::start(command);
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}});
    writeln!(process.stdin.take().unwrap(), "{hello}").unwrap();
    let ran = Ran::finish(process);
    assert_eq!(ran.code, Some(0), "{ran:#?}");
    assert_eq!(serde_json::from_str::<Value>(&ran.stdout).unwrap()["result"]["protocolVersion"], 1);
}

#[test]
fn a_replay_larger_than_the_output_buffer_arrives_whole_before_the_response() {
    let world = World::new();
    let answers: Vec<_> = (0..5).map(|turn| format!("answer{turn} ").repeat(4000) + "end").collect();
    world.model.script(answers.iter().map(|answer| Step::say(answer.as_str())));
    let (mut client, thread) = world.session();
    for _ in &answers {
        client.turn(&thread, "go");
    }
    let mut editor = Editor::new(&world);
    editor.load(&world, &thread);
    assert_eq!(editor.text("agent_message_chunk"), answers.concat());
}
