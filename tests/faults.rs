//! Full disks, damaged stores and bad input.

use std::fs;

use rusqlite::Connection;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, prlimit};
use serde_json::json;
use threadkeep_protocol::MAX_LINE_BYTES;
use threadkeep_scripted::{Gate, Part, Step, assert_each_extends_the_last};

use crate::harness::{Client, Ran, UNTIL_GO, World, escalated, eventually, items_of, message, words};

/// No file of the daemon's can grow, as on a full disk.
fn set_disk_full(world: &World, full: bool) {
    let usual = getrlimit(Resource::Fsize);
    let limit = if full { Rlimit { current: Some(1), ..usual } } else { usual };
    prlimit(world.daemon_pid(), Resource::Fsize, limit).unwrap();
}

fn stopped_store(world: &World) -> Connection {
    world.end_daemon(Signal::TERM);
    Connection::open(world.home.store()).unwrap()
}

#[test]
fn a_full_disk_refuses_what_it_cannot_save_and_still_lets_threads_be_read() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "saved");
    set_disk_full(&world, true);
    editor.assert_refused("turn/start", message(&thread, "unsaved"), "disk is full");
    editor.assert_refused("thread/start", json!({}), "disk is full");
    editor.assert_refused("thread/name/set", json!({"threadId": thread, "name": "n"}), "disk is full");
    assert_eq!(words(items_of(&world.editor().rejoin(&thread))), ["saved", "done"]);
    assert_eq!((editor.params("turn/started").len(), world.model.requests().len()), (1, 1));
    set_disk_full(&world, false);
    editor.turn(&thread, "later");
    assert_eq!(words(items_of(&editor.stored(&thread))), ["saved", "done", "later", "done"]);
}

#[test]
fn a_disk_that_fills_in_mid_turn_fails_it_and_work_goes_on_with_room() {
    let gate = Gate::new();
    let reply = [Part::text("unsaved"), Part::wait(&gate), Part::shell("echo unsaved >> log")];
    for (step, delta) in [
        (Step::reply(reply), "item/agentMessage/delta"),
        (Step::shell(format!("echo ran >> log; echo up; {UNTIL_GO}")), "item/commandExecution/outputDelta"),
    ] {
        let world = World::new();
        world.write("log", "");
        world.model.script([step]);
        let (mut editor, thread) = world.session();
        let turn = editor.begin(&thread, "go");
        editor.wait(delta);
        let log = world.read("log");
        set_disk_full(&world, true);
        gate.open();
        world.write("go", "");
        let ended = editor.finish(&turn);
        assert!(ended["error"]["message"].as_str().unwrap().contains("disk is full"), "{ended}");
        assert_eq!(editor.params("item/completed").len(), 1);
        editor.assert_refused("turn/continue", json!({"threadId": thread}), "disk is full");

        set_disk_full(&world, false);
        editor.call("turn/continue", json!({"threadId": thread}));
        assert_eq!(editor.wait("turn/completed")["params"]["turn"]["status"], "completed");
        let live = editor.stored(&thread);
        world.crash();
        assert_eq!(world.editor().stored(&thread)["turns"], live["turns"]);
        assert_eq!((&live["turns"][0]["status"], world.read("log")), (&json!("failed"), log));
        world.model.last_request().assert_calls_are_answered();
        assert_each_extends_the_last(&world.model.requests());
    }
}

#[test]
fn an_approval_that_cannot_be_saved_runs_nothing() {
    let world = World::new();
    world.model.script([escalated("mkdir ~/ran")]);
    let (mut editor, thread) = world.session();
    let turn = editor.begin(&thread, "go");
    let request = editor.wait("item/commandExecution/requestApproval");
    set_disk_full(&world, true);
    editor.decide(&request, "accept");
    assert_eq!(editor.finish(&turn)["status"], "failed");
    assert!(!world.user.join("ran").exists());
}

#[test]
fn any_one_damaged_entry_costs_only_itself_and_a_warning() {
    let world = World::new();
    world.model.script([Step::shell("echo hi"), Step::say("answer one"), Step::say("answer two")]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "one");
    editor.turn(&thread, "two");
    let store = stopped_store(&world);
    let entries: i64 = store.query_row("SELECT count(*) FROM entries", [], |row| row.get(0)).unwrap();
    drop(store);
    let sound = fs::read(world.home.store()).unwrap();
    for entry in 0..entries {
        fs::write(world.home.store(), &sound).unwrap();
        let damage = "UPDATE entries SET data = x'00' WHERE id = (SELECT min(id) FROM entries) + ?";
        assert_eq!(Connection::open(world.home.store()).unwrap().execute(damage, [entry]), Ok(1));
        let mut editor = world.editor();
        let resumed = editor.call("thread/resume", json!({"threadId": thread}));
        assert!(editor.wait("warning")["params"]["message"].as_str().unwrap().contains("damaged"));
        let kept = words(items_of(&resumed["thread"]));
        assert!(kept.len() >= 3 && resumed["cwd"] == json!(world.work), "entry {entry}: {resumed}");
        editor.turn(&thread, "three");
        let request = world.model.last_request();
        request.assert_calls_are_answered();
        assert!(request.tools().contains(&"shell"), "entry {entry}");
        assert!(kept.iter().all(|text| request.texts().iter().any(|sent| sent.1 == *text)), "entry {entry}");
        drop(stopped_store(&world));
    }
}

#[test]
fn a_store_from_a_newer_version_is_refused_untouched() {
    let world = World::new();
    drop(world.session());
    stopped_store(&world).pragma_update(None, "user_version", 1_000).unwrap();
    let before = fs::read(world.home.store()).unwrap();
    Ran::of(world.command(&["exec", "hi"])).assert_fails(1, "upgrade Threadkeep");
    let params = json!({"clientInfo": {"name": "test", "version": "1"}});
    world.front().assert_refused("initialize", params, "upgrade Threadkeep");
    assert!(fs::read(world.home.store()).unwrap() == before);
}

#[test]
fn reindex_rebuilds_the_list_the_search_and_the_usage_from_the_logs() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "about zanzibar");
    editor.call("thread/name/set", json!({"threadId": thread, "name": "trip"}));
    let fork = editor.call("thread/fork", json!({"threadId": thread}))["thread"]["id"].take();
    editor.turn(fork.as_str().unwrap(), "zanzibar again");
    editor.call("thread/archive", json!({"threadId": fork}));
    let indexes = || {
        let mut editor = world.editor();
        [
            ("thread/list", json!({})),
            ("thread/list", json!({"archived": true})),
            ("thread/search", json!({"searchTerm": "zanzibar"})),
            ("usage/read", json!({"groupBy": "thread"})),
        ]
        .map(|(method, params)| editor.call(method, params))
    };
    world.crash();
    let before = indexes();
    stopped_store(&world).execute_batch("DELETE FROM threads; DELETE FROM usage").unwrap();
    let daemon = Ran::start(world.command(&["daemon", "run", "--reindex"]));
    eventually("it listens", || world.daemon_pid().is_some());
    assert_eq!(indexes(), before);
    world.end_daemon(Signal::TERM);
    assert_eq!(Ran::finish(daemon).code, Some(0));
}

#[test]
fn bad_lines_get_errors_and_the_connection_goes_on() {
    let world = World::new();
    let (_editor, thread) = world.session();
    let mut client = Client::over(world.socket());
    client.assert_refused("thread/list", json!({}), "Not initialized");
    let mut client = client.initialized();
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let nested = format!(r#"{{"id":0,"method":"thread/start","params":{{"config":{{"a":{deep}}}}}}}"#);
    let wide =
        json!({"id": 0, "method": "thread/start", "params": {"config": {"a": vec![0; 250_000]}}}).to_string();
    for (line, code) in [
        (wide.as_bytes(), -32602),
        (&b"{\"id\": 1, "[..], -32700),
        (b"{\"id\":0,\"method\":\"thread/list\",\"params\":{\"cwd\":\"\xff\"}}", -32700),
        (deep.as_bytes(), -32600),
        (nested.as_bytes(), -32602),
        (br#"{"id":{},"method":"thread/list"}"#, -32600),
        (br#"{"id":0,"method":"no/such"}"#, -32601),
        (br#"{"id":0,"method":"turn/start","params":{"threadId":7}}"#, -32602),
        (&vec![b' '; MAX_LINE_BYTES + 70_000], -32600),
    ] {
        client.send_line(line);
        assert_eq!(client.wait_for(|message| message["error"].is_object())["error"]["code"], code);
    }
    client.turn(&thread, &"\\\"[{,".repeat(1_000));
}

#[test]
fn the_deepest_value_that_is_accepted_can_be_read_back() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    let mut params = message(&thread, "deep");
    params["outputSchema"] = (1..100).fold(json!({}), |inner, _| json!({"not": inner}));
    editor.assert_refused("turn/start", params.clone(), "nested 100 deep");
    params["outputSchema"] = params["outputSchema"]["not"].take();
    editor.call("turn/start", params);
    world.crash();
    assert_eq!(words(items_of(&world.editor().stored(&thread)))[0], "deep");
}

#[test]
fn a_flood_of_requests_gets_one_response_each_and_starves_nobody() {
    const FLOOD: usize = 10_000;
    let world = World::new();
    let (mut editor, thread) = world.session();
    let mut flooder = Client::over(world.socket()).initialized();
    let request = |id| json!({"id": format!("f{id}"), "method": "thread/list"}).to_string();
    flooder.send_line(Vec::from_iter((0..FLOOD).map(request)).join("\n").as_bytes());
    editor.turn(&thread, "meanwhile");
    let mut ids = std::collections::HashSet::new();
    while ids.len() < FLOOD {
        let response = flooder.wait_for(|message| message["id"].is_string());
        assert!(response["result"].is_object() || response["error"]["code"] == -32001, "{response}");
        assert!(ids.insert(response["id"].to_string()));
    }
}
