//! The methods that existing clients and editor plug-ins call, as the wire shows them.

mod catalog;
mod extension;
mod restrictions;
mod workspace;

use serde_json::{Value, json};
use threadkeep_protocol::ClientRequest;
use threadkeep_scripted::{Gate, Part, Step, assert_each_extends_the_last};

use crate::harness::{Client, World};

/// One field of each element of a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|element| element[field].clone()).collect()
}

/// Starts a turn with these settings, and returns its id.
fn begin_with(client: &mut Client, thread: &str, mut settings: Value) -> String {
    settings["threadId"] = thread.into();
    settings["input"] = json!([{"type": "text", "text": "go"}]);
    client.call("turn/start", settings)["turn"]["id"].as_str().unwrap().to_owned()
}

fn connect_as(world: &World, name: &str, capabilities: Value) -> Client {
    let mut client = Client::spawn(world.command(&["app-server"]));
    client.call(
        "initialize",
        json!({"clientInfo": {"name": name, "version": "1"}, "capabilities": capabilities}),
    );
    client
}

#[test]
fn a_newcomer_hears_only_of_the_running_turns_plan() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    let plan = || Step::call("update_plan", json!({"plan": [{"step": "one", "status": "pending"}]}));
    for (steps, requests, plans) in [(vec![plan()], 2, 1), (vec![], 3, 0)] {
        let gate = Gate::new();
        world.model.script(steps.into_iter().chain([Step::reply([Part::wait(&gate), Part::text("Done.")])]));
        let turn = editor.begin(&thread, "go");
        world.model.wait_for(requests);
        let mut newcomer = world.joined(&thread);
        gate.open();
        newcomer.finish(&turn);
        assert_eq!(newcomer.params("turn/plan/updated").len(), plans);
    }
}

#[test]
fn every_method_of_the_table_has_a_handler_and_every_absent_one_has_none() {
    let world = World::new();
    let mut editor = world.editor();
    let mut code = |method: &str| editor.request(method, json!({}))["error"]["code"].take();
    for method in ClientRequest::METHODS.iter().filter(|method| method.name != "daemon/stop") {
        assert_ne!(code(method.name), -32601, "{}", method.name);
    }
    let rows = include_str!("../protocol/README.md").lines().filter(|row| row.contains("| absent |"));
    let absent: Vec<_> = rows.flat_map(|row| row.split('`').skip(1).step_by(2)).collect();
    assert!(absent.contains(&"plugin/install"));
    for method in absent {
        assert_eq!(code(method), -32601, "{method}");
    }
    assert_eq!(editor.call("daemon/stop", json!({})), json!({}));
}

#[test]
fn opting_out_silences_those_notifications_for_that_client_alone() {
    let world = World::new();
    let unwanted = ["thread/started", "item/agentMessage/delta", "thread/name/updated"];
    let mut quiet = connect_as(&world, "test", json!({"optOutNotificationMethods": unwanted}));
    let thread = quiet.thread(json!({}));
    let mut other = world.editor();
    other.call("thread/resume", json!({"threadId": thread}));
    quiet.call("thread/name/set", json!({"threadId": thread, "name": "Fruit"}));
    let turn = quiet.turn(&thread, "go");
    other.finish(&turn);
    assert_eq!(unwanted.map(|method| quiet.params(method).len()), [0; 3]);
    assert_eq!(quiet.items("agentMessage")[0]["text"], "done");
    assert_eq!(other.params("item/agentMessage/delta")[0]["delta"], "done");
    assert_eq!(other.params("thread/name/updated")[0]["threadName"], "Fruit");
}

#[test]
fn a_clients_tool_is_offered_called_and_kept_across_a_restart() {
    let world = World::new();
    let weigh = json!({"type": "function", "name": "weigh", "description": "Weighs", "inputSchema": {"type": "object"}});
    let tools =
        json!([weigh, {"type": "namespace", "name": "shop", "description": "A shop", "tools": [weigh]}]);
    let thread = world.editor().thread(json!({"dynamicTools": tools}));
    world.crash();
    let mut editor = world.editor();
    world.model.script([Step::call("shop__weigh", json!({"fruit": "plum"})), Step::call("weigh", json!({}))]);
    let turn = editor.begin(&thread, "go");

    let call = editor.wait("item/tool/call");
    let asked = ["namespace", "tool", "arguments"].map(|field| call["params"][field].clone());
    assert_eq!(json!(asked), json!(["shop", "weigh", {"fruit": "plum"}]));
    let content = json!([{"type": "inputText", "text": "40 g"}]);
    editor.send(json!({"id": call["id"], "result": {"success": true, "contentItems": content}}));
    let call = editor.wait("item/tool/call");
    editor.send(json!({"id": call["id"], "error": {"code": -32603, "message": "no scales"}}));

    assert_eq!(editor.finish(&turn)["status"], "completed");
    assert_eq!(each(&json!(editor.items("dynamicToolCall")), "status"), json!(["completed", "failed"]));
    assert!(world.model.requests()[0].tools().contains(&"shop__weigh"));
    assert_eq!(world.model.requests()[1].last_output(), "40 g");
}

#[test]
fn a_clients_tool_cannot_take_a_built_in_or_illegal_name() {
    let world = World::new();
    let mut editor = world.editor();
    for name in ["shell", "mcp__a__b", "two words", ""] {
        let tool = json!({"type": "function", "name": name, "description": "", "inputSchema": {}});
        editor.assert_refused("thread/start", json!({"dynamicTools": [tool]}), "tool name");
    }
}

#[test]
fn a_review_is_a_turn_of_its_thread() {
    let world = World::new();
    world.model.script([Step::shell("git diff"), Step::say("No faults.")]);
    let mut editor = world.editor();
    let thread = editor.thread(json!({}));
    let target = json!({"type": "custom", "instructions": "Look for plums"});
    let detached = json!({"threadId": thread, "target": target, "delivery": "detached"});
    editor.assert_refused("review/start", detached, "inline");

    let started =
        editor.call("review/start", json!({"threadId": thread, "target": target, "delivery": "inline"}));
    assert_eq!(started["reviewThreadId"], thread);
    assert_eq!(editor.finish(started["turn"]["id"].as_str().unwrap())["status"], "completed");
    assert!(world.model.requests()[0].contains("Look for plums"));
    assert_eq!(editor.items("enteredReviewMode").len(), 1);
    assert_eq!(editor.items("exitedReviewMode")[0]["review"], "No faults.");
}

#[test]
fn a_users_command_runs_unconfined_between_turns_and_the_model_sees_it() {
    let world = World::new();
    let mut editor = world.editor();
    let thread = editor.thread(json!({"sandbox": "read-only"}));
    let command = json!({"threadId": thread, "command": "echo $((6 * 7000)) | tee answer"});
    editor.call("thread/shellCommand", command);
    editor.wait("turn/completed");
    assert_eq!(editor.items("commandExecution")[0]["source"], "userShell");
    assert_eq!(world.read("answer"), "42000\n");
    editor.turn(&thread, "go");
    assert!(world.model.last_request().contains("42000"));
}

#[test]
fn a_users_command_during_a_turn_runs_when_the_reply_has_come() {
    for (last_part, requests) in [(Part::text("seen"), 1), (Part::shell("true"), 2)] {
        let (world, gate) = (World::new(), Gate::new());
        world.model.script([Step::reply([Part::wait(&gate), last_part])]);
        let mut editor = world.editor();
        let thread = editor.thread(json!({}));
        let turn = editor.begin(&thread, "go");
        world.model.wait_for(1);
        editor.call("thread/shellCommand", json!({"threadId": thread, "command": "echo $((6 * 7000))"}));
        gate.open();
        assert_eq!(editor.finish(&turn)["status"], "completed");
        assert_eq!(editor.items("commandExecution")[0]["aggregatedOutput"], "42000\n");
        assert_eq!(world.model.requests().len(), requests);

        editor.turn(&thread, "more");
        assert!(world.model.requests()[1].contains("42000"));
        world.model.last_request().assert_calls_are_answered();
        assert_each_extends_the_last(&world.model.requests());
    }
}

#[test]
fn a_list_honours_the_filters_that_codexs_terminal_sends() {
    let world = World::new();
    let mut editor = world.editor();
    let [old, new] = [(); 2].map(|()| {
        let thread = editor.thread(json!({}));
        editor.turn(&thread, "go");
        thread
    });
    for (filter, expected) in [
        (json!({"sortKey": "recency_at", "modelProviders": [], "sourceKinds": []}), json!([new, old])),
        (json!({"sortKey": "section_position", "sectionId": "pinned"}), json!([])),
        (json!({"includedThreadIds": [old]}), json!([old])),
        (json!({"includedThreadIds": []}), json!([])),
        (json!({"excludedThreadIds": [old]}), json!([new])),
    ] {
        assert_eq!(each(&editor.call("thread/list", filter.clone())["data"], "id"), expected, "{filter}");
    }
    editor.assert_refused("thread/list", json!({"excludedThreadIds": vec![old; 101]}), "100");
}
