//! Damaged stores and bad input.

use std::fs;

use rusqlite::Connection;
use rustix::process::Signal;
use serde_json::json;
use threadkeep_protocol::MAX_LINE_BYTES;
use threadkeep_scripted::Step;

use crate::harness::{Client, Ran, World, eventually, items_of, message, words};

fn stopped_store(world: &World) -> Connection {
    world.end_daemon(Signal::TERM);
    Connection::open(world.home.store()).unwrap()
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
