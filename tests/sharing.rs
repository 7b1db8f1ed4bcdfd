//! Many clients on one live thread.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use serde_json::{Value, json};
use threadkeep_scripted::{Gate, Part, Step, assert_each_extends_the_last};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::harness::{Client, Ran, UNTIL_GO, World, eventually, items_of, message, words};

const TEXT: &str = "item/agentMessage/delta";
const OUTPUT: &str = "item/commandExecution/outputDelta";

/// Subscribes over a WebSocket, and gives the messages that follow.
fn over_websocket(socket: UnixStream, thread: &str) -> impl Iterator<Item = Value> + use<> {
    let (mut socket, _) = tungstenite::client("ws://localhost/", socket).unwrap();
    let initialize =
        json!({"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "ws", "version": "1"}}});
    for request in [initialize, json!({"id": 2, "method": "thread/resume", "params": {"threadId": thread}})] {
        socket.send(Message::text(request.to_string())).unwrap();
    }
    let mut messages =
        std::iter::from_fn(move || serde_json::from_slice::<Value>(&socket.read().ok()?.into_data()).ok());
    assert!(messages.find(|message| message["id"] == 2).unwrap()["result"].is_object());
    messages
}

#[test]
fn every_transport_sees_the_same_events_in_the_same_order() {
    let world = World::new();
    let path = world.user.join("editor.sock");
    let mut command = world.command(&["app-server", "--listen", &format!("unix://{}", path.display())]);
    command.stderr(Stdio::piped());
    let mut listener = Client::spawn(command);
    let mut said = BufReader::new(listener.process.as_mut().unwrap().stderr.take().unwrap()).lines();
    assert!(said.next().unwrap().unwrap().contains("listening"));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    Ran::of(world.command(&["app-server", "--listen", &format!("unix://{}", path.display())]))
        .assert_fails(1, "another server is listening");

    let (mut editor, thread) = world.session();
    let sockets = || [world.socket(), UnixStream::connect(&path).unwrap()];
    let mut others = sockets().map(|socket| Client::over(socket).initialized());
    others.iter_mut().for_each(|other| drop(other.rejoin(&thread)));
    let websockets = sockets().map(|socket| over_websocket(socket, &thread));
    world.model.script([Step::shell("echo hi")]);
    editor.turn(&thread, "from stdio");
    let last = others[1].turn(&thread, "from the listener");
    editor.finish(&last);
    others[0].finish(&last);

    assert_eq!(words(editor.items("userMessage")), ["from stdio", "from the listener"]);
    let expected = editor.events();
    others.iter().for_each(|other| assert_eq!(other.events(), expected));
    for messages in websockets {
        let shared =
            messages.filter(|message| expected.iter().any(|event| event["method"] == message["method"]));
        assert_eq!(Vec::from_iter(&Vec::from_iter(shared.take(expected.len()))), expected);
    }

    world.crash();
    assert_eq!(Client::over(UnixStream::connect(&path).unwrap()).initialized().rejoin(&thread)["id"], thread);
}

#[test]
fn joining_at_any_point_of_a_message_gives_no_gap_and_no_repeat() {
    let (world, gate) = (World::new(), Gate::new());
    let pieces: Vec<_> = (0..300).map(|number| format!("{number} ")).collect();
    let parts = pieces.iter().flat_map(|piece| [Part::text(piece), Part::PauseMs(1)]);
    world.model.script([Step::reply(parts.chain([Part::wait(&gate), Part::text("end")]))]);
    let (mut editor, thread) = world.session();
    let turn = editor.begin(&thread, "count");
    editor.wait(TEXT);
    let join = |_| {
        let mut late = Client::over(world.socket()).initialized();
        let snapshot = late.rejoin(&thread);
        assert_eq!(snapshot["status"]["type"], "active");
        (late, words(items_of(&snapshot))[1].to_owned())
    };
    let joiners: Vec<_> = (0..20).map(join).collect();
    gate.open();
    for (mut late, so_far) in joiners {
        late.finish(&turn);
        assert_eq!(so_far + &late.streamed(TEXT), pieces.concat() + "end");
        assert!(late.params("item/started").is_empty());
    }
}

#[test]
fn a_turn_outlives_its_client_and_a_joiner_gets_the_output_so_far() {
    let world = World::new();
    world.model.script([Step::shell(format!("echo before; {UNTIL_GO}; echo after"))]);
    let (mut editor, thread) = world.session();
    let turn = editor.begin(&thread, "go");
    editor.wait(OUTPUT);
    drop(editor);
    let mut late = world.editor();
    let snapshot = late.rejoin(&thread);
    let command = items_of(&snapshot)[1];
    assert_eq!(
        (&command["status"], &command["aggregatedOutput"]),
        (&json!("inProgress"), &json!("before\n"))
    );
    world.write("go", "");
    assert_eq!(late.finish(&turn)["status"], "completed");
    assert_eq!(late.streamed(OUTPUT), "after\n");
}

#[test]
fn turns_started_at_the_same_moment_lose_no_message() {
    let world = World::new();
    let (editor, thread) = world.session();
    let mut clients = [editor, world.joined(&thread), world.joined(&thread)];
    for round in 0..10 {
        let texts = [0, 1, 2].map(|number| format!("<{round}.{number}>"));
        for (client, text) in clients.iter_mut().zip(&texts) {
            client.send(json!({"id": text, "method": "turn/start", "params": message(&thread, text)}));
        }
        for (client, text) in clients.iter_mut().zip(&texts) {
            let response = client.wait_for(|message| message["id"] == *text);
            assert_eq!(
                client.finish(response["result"]["turn"]["id"].as_str().unwrap())["status"],
                "completed"
            );
        }
        let sent = world.model.last_request().all_text();
        assert!(texts.iter().all(|text| sent.matches(text).count() == 1), "{sent}");
    }
    assert_each_extends_the_last(&world.model.requests());
}

#[test]
fn steering_adds_a_message_to_the_running_turn() {
    let (world, gate) = (World::new(), Gate::new());
    world.model.script([Step::reply([Part::wait(&gate), Part::text("first")])]);
    let (mut editor, thread) = world.session();
    let turn = editor.begin(&thread, "go");
    world.model.wait_for(1);
    let steer = |turn: &str| json!({"threadId": thread, "expectedTurnId": turn, "input": [{"type": "text", "text": "also"}]});
    let mut other = world.joined(&thread);
    other.assert_refused("turn/steer", steer("stale"), &turn);
    assert_eq!(other.call("turn/steer", steer(&turn))["turnId"], turn);
    gate.open();
    editor.finish(&turn);
    assert_eq!(world.model.last_request().texts().pop().unwrap().1, "also");
    assert_eq!(words(editor.items("userMessage")), ["go", "also"]);
    other.assert_refused("turn/steer", steer(&turn), "no active turn");
}

#[test]
fn each_turn_has_its_own_fronts_environment_and_joining_changes_no_setting() {
    let world = World::new();
    world.configure("", "env_key = 'MY_KEY'");
    let front = |name: &str, arguments: &[&str]| {
        let mut command = world.command(arguments);
        command
            .env("WHO", name)
            .env("MY_KEY", name)
            .current_dir(world.write(format!("{name}/f"), "").with_file_name(""));
        Client::spawn(command).initialized()
    };
    let mut ann = front("ann", &["app-server"]);
    let started = ann.call("thread/start", json!({"sandbox": "read-only"}));
    let thread = started["thread"]["id"].as_str().unwrap();
    let wider = [
        "-c",
        "model=other",
        "-c",
        "sandbox_mode=danger-full-access",
        "-c",
        "approval_policy=never",
        "app-server",
    ];
    let mut bob = front("bob", &wider);
    let plain = bob.call("thread/resume", json!({"threadId": thread}));
    let named =
        json!({"threadId": thread, "cwd": world.work, "model": "other", "sandbox": "danger-full-access"});
    for joined in [plain, bob.call("thread/resume", named)] {
        ["cwd", "model", "sandbox", "approvalPolicy"]
            .iter()
            .for_each(|key| assert_eq!(joined[key], started[key]));
    }
    for (client, name) in [(&mut ann, "ann"), (&mut bob, "bob")] {
        world.model.script([Step::shell("echo $WHO in ${PWD##*/}")]);
        client.turn(thread, "who");
        let request = world.model.last_request();
        assert_eq!(request.last_output(), format!("Exit code: 0\n{name} in ann\n"));
        assert_eq!(request.header("authorization").unwrap(), format!("Bearer {name}"));
    }
    assert_each_extends_the_last(&world.model.requests());
}

/// Far more than a socket buffers, in many deltas.
fn long_answer() -> Step {
    Step::reply((0..1_000).map(|number| Part::text(format!("{number:>999}\n"))))
}

#[test]
fn a_stalled_client_slows_nobody_and_catches_up_on_merged_deltas() {
    let world = World::new();
    world.model.script([long_answer(), long_answer()]);
    let (mut editor, thread) = world.session();
    let mut stalled = Client::over(world.socket()).initialized();
    stalled.rejoin(&thread);
    editor.turn(&thread, "one");
    let last = editor.turn(&thread, "two");
    stalled.finish(&last);
    assert!(stalled.events() == editor.events() && stalled.streamed(TEXT) == editor.streamed(TEXT));
    assert_eq!(stalled.params(TEXT).iter().filter(|delta| delta["turnId"] == last).count(), 1);
}

#[test]
fn past_the_cap_a_client_is_dropped_with_a_reason_and_can_come_back() {
    let world = World::new();
    world.configure("daemon.client_backlog_bytes = 100000", "");
    world.model.script([long_answer(), Step::say("short")]);
    let (mut editor, thread) = world.session();
    let mut stalled = Client::over(world.socket()).initialized();
    stalled.rejoin(&thread);
    editor.call("thread/unsubscribe", json!({"threadId": thread}));
    stalled.begin(&thread, "go");
    eventually("it is dropped and the turn ends", || {
        let status = editor.call("daemon/status", json!({}));
        status["clients"] == 1 && status["runningTurns"] == 0
    });
    stalled.read_to_end();
    assert!(
        stalled.seen.last().unwrap()["error"]["message"].as_str().unwrap().contains("client_backlog_bytes")
    );

    // A snapshot larger than the cap does not drop a client that has had no chance to read it.
    let mut back = Client::over(world.socket()).initialized();
    back.send(json!({"id": "big", "method": "thread/resume", "params": {"threadId": thread}}));
    let snapshot = back.wait_for(|message| message["id"] == "big");
    assert_eq!(words(items_of(&snapshot["result"]["thread"]))[1].len(), 1_000_000);
    back.turn(&thread, "on");
}

#[test]
fn a_front_whose_input_ends_still_passes_on_its_answers() {
    let world = World::new();
    let requests = [
        json!({"jsonrpc": "2.0", "id": -1, "method": "initialize", "params": {"clientInfo": {"name": "sh", "version": "1"}}}),
        json!({"method": "initialized"}),
        json!({"id": "last", "method": "thread/start"}),
    ];
    let file = world.write("requests", requests.map(|request| request.to_string()).join("\r\n\r\n"));
    let mut command = world.command(&["app-server"]);
    command.stdin(std::fs::File::open(file).unwrap());
    let ran = Ran::of(command);
    assert_eq!(ran.code, Some(0));
    assert!(
        ran.stdout.starts_with(r#"{"id":-1,"result""#) && ran.stdout.contains(r#"{"id":"last","result""#)
    );
}

#[test]
fn joining_cannot_lift_a_restriction_of_a_thread_in_use() {
    let world = World::new();
    let (mut owner, mut joiner) = (world.editor(), world.editor());
    let thread = owner.thread(json!({"config": {"features.shell_tool": false}}));
    let refused =
        joiner.request("thread/resume", json!({"threadId": thread, "config": {"features.shell_tool": true}}));
    assert!(refused["error"]["message"].as_str().unwrap().contains("in use"), "{refused}");
    owner.turn(&thread, "go");
    assert!(!world.model.last_request().tools().contains(&"shell"));
}

#[test]
fn a_client_that_watches_hears_of_threads_that_it_has_not_joined() {
    const CHANGED: &str = "thread/list/changed";
    let world = World::new();
    let mut watcher = world.front();
    let client = json!({"name": "list", "version": "1"});
    watcher.call("initialize", json!({"clientInfo": client, "capabilities": {"watchThreads": true}}));
    let (mut other, thread) = world.session();
    watcher.wait(CHANGED);
    assert_eq!(watcher.call("thread/list", json!({"idPrefix": thread}))["data"][0]["id"], thread);

    world.model.script([crate::harness::escalated("true")]);
    other.begin(&thread, "Go");
    let waiting = json!(["waitingOnApproval"]);
    while watcher.call("thread/list", json!({}))["data"][0]["status"]["activeFlags"] != waiting {
        watcher.wait(CHANGED);
    }
    other.catch_up();
    assert!(other.params(CHANGED).is_empty());
    assert!(watcher.params("turn/started").is_empty());
}
