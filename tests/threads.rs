//! Listing, paging, forking, deleting and unloading threads.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use threadkeep_scripted::{Step, assert_each_extends_the_last};

use crate::harness::{Client, UNTIL_GO, World, eventually, items_of, words};

/// Everything that a method lists, two at a time.
fn pages(client: &mut Client, method: &str, mut params: Value) -> Vec<Value> {
    let mut all = Vec::new();
    params["limit"] = json!(2);
    loop {
        let mut page = client.call(method, params.clone());
        assert!(page["data"].as_array().unwrap().len() <= 2);
        all.append(page["data"].as_array_mut().unwrap());
        params["cursor"] = page["nextCursor"].take();
        if params["cursor"].is_null() {
            return all;
        }
    }
}

fn previews(client: &mut Client, filter: Value) -> String {
    pages(client, "thread/list", filter).iter().map(|thread| thread["preview"].as_str().unwrap()).collect()
}

fn files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let read = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => Vec::from_iter(fs::read(&path).ok().map(|bytes| (path, bytes))),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

#[test]
fn the_list_pages_filters_and_sorts_without_loading_a_thread() {
    let world = World::new();
    let sub = world.write("sub/file", "").parent().unwrap().to_owned();
    let mut editor = world.editor();
    let threads = ["a", "b", "c", "d", "e"].map(|text| {
        let thread = editor.thread(json!({"cwd": if text == "b" { &sub } else { &world.work }}));
        editor.turn(&thread, text);
        thread
    });
    editor.call("thread/name/set", json!({"threadId": threads[2], "name": "Über 100%"}));
    editor.call("thread/archive", json!({"threadId": threads[3]}));
    editor.turn(&threads[0], "again");
    world.crash();

    let mut editor = world.editor();
    for (filter, expected) in [
        (json!({}), "ecba"),
        (json!({"sortDirection": "asc"}), "abce"),
        (json!({"archived": true}), "d"),
        (json!({"cwd": sub}), "b"),
        (json!({"cwd": [sub, world.work]}), "ecba"),
        (json!({"searchTerm": "über"}), "c"),
        (json!({"searchTerm": "%"}), "c"),
        (json!({"modelProviders": ["scripted"], "sourceKinds": ["appServer"]}), "ecba"),
        (json!({"modelProviders": ["other"]}), ""),
        (json!({"sourceKinds": ["exec"]}), ""),
    ] {
        assert_eq!(previews(&mut editor, filter.clone()), expected, "{filter}");
    }
    assert!(previews(&mut editor, json!({"sortKey": "updated_at"})).starts_with('a'));
    editor.assert_refused("thread/list", json!({"cursor": "junk"}), "cursor");
    assert_eq!(editor.call("thread/read", json!({"threadId": threads[2]}))["thread"]["name"], "Über 100%");
    assert!(pages(&mut editor, "thread/loaded/list", json!({})).is_empty());
    threads[..3].iter().for_each(|thread| drop(editor.rejoin(thread)));
    assert_eq!(pages(&mut editor, "thread/loaded/list", json!({})), threads[..3]);
}

#[test]
fn turns_and_items_come_in_pages_either_way() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    let turns = ["a", "b", "c"].map(|text| editor.turn(&thread, text));
    let whole = editor.stored(&thread);
    let forwards = json!({"threadId": thread, "sortDirection": "asc", "itemsView": "full"});
    assert_eq!(json!(pages(&mut editor, "thread/turns/list", forwards)), whole["turns"]);
    let newest_first = pages(&mut editor, "thread/turns/list", json!({"threadId": thread}));
    assert!(newest_first.iter().map(|turn| &turn["id"]).eq(turns.iter().rev()));
    for (params, expected) in [
        (json!({"threadId": thread}), "a done b done c done"),
        (json!({"threadId": thread, "sortDirection": "desc"}), "done c done b done a"),
        (json!({"threadId": thread, "turnId": turns[1]}), "b done"),
    ] {
        let entries = pages(&mut editor, "thread/items/list", params);
        assert_eq!(words(entries.iter().map(|entry| &entry["item"])).join(" "), expected);
    }
    for method in ["thread/turns/list", "thread/items/list"] {
        editor.assert_refused(method, json!({"threadId": thread, "cursor": "junk"}), "cursor");
    }
}

#[test]
fn everyone_hears_of_names_archiving_and_deletion() {
    let world = World::new();
    world.model.script([Step::shell("echo up; sleep 600")]);
    let ((mut editor, thread), mut bystander) = (world.session(), world.editor());
    let id = json!({"threadId": thread});
    editor.assert_refused("thread/name/set", json!({"threadId": thread, "name": " "}), "a name has");
    editor.call("thread/name/set", json!({"threadId": thread, "name": "plums"}));
    let turn = editor.begin(&thread, "go");
    editor.wait("item/commandExecution/outputDelta");
    editor.call("thread/archive", id.clone());
    assert_eq!(editor.finish(&turn)["status"], "interrupted");
    editor.assert_refused("turn/continue", id.clone(), "archived");
    assert_eq!(editor.call("thread/unarchive", id.clone())["thread"]["name"], "plums");
    editor.turn(&thread, "on");
    editor.call("thread/delete", id.clone());
    for method in ["thread/name/updated", "thread/archived", "thread/unarchived", "thread/deleted"] {
        assert_eq!(bystander.wait(method)["params"]["threadId"], thread);
    }
    assert!(bystander.events().is_empty());
    for method in ["thread/resume", "thread/read", "thread/fork", "thread/delete", "turn/continue"] {
        editor.assert_refused(method, id.clone(), "thread not found");
    }
    assert_eq!(editor.call("thread/loaded/list", json!({}))["data"], json!([]));
}

#[test]
fn a_thread_can_be_resumed_before_its_first_turn_even_after_a_kill() {
    let world = World::new();
    let thread = world.editor().thread(json!({"model": "chosen"}));
    world.crash();
    world.joined(&thread).turn(&thread, "first");
    assert_eq!(world.model.last_request().body()["model"], "chosen");
}

#[test]
fn forks_share_the_prefix_and_stay_whole_when_their_parent_is_deleted() {
    let world = World::new();
    let (mut editor, parent) = world.session();
    let first = editor.turn(&parent, "one");
    editor.turn(&parent, "two");
    let mut fork = |params| editor.call("thread/fork", params)["thread"]["id"].as_str().unwrap().to_owned();
    let whole = fork(json!({"threadId": parent}));
    let early = fork(json!({"threadId": whole, "lastTurnId": first}));
    editor.turn(&parent, "parent only");
    editor.call("thread/delete", json!({"threadId": parent}));
    world.crash();

    let mut editor = world.editor();
    editor.turn(&whole, "three");
    let requests = world.model.requests();
    assert_each_extends_the_last(&[requests[1].clone(), requests[3].clone()]);
    assert_eq!(editor.stored(&whole)["forkedFromId"], parent);
    assert_eq!(words(items_of(&editor.stored(&whole))), ["one", "done", "two", "done", "three", "done"]);
    editor.call("thread/delete", json!({"threadId": whole}));
    assert_eq!(words(items_of(&editor.stored(&early))), ["one", "done"]);
}

#[test]
fn a_fork_of_a_running_turn_is_idle_and_leaves_that_turn_alone() {
    let world = World::new();
    world.model.script([Step::shell(format!("echo ran >> log; echo up; {UNTIL_GO}"))]);
    let (mut editor, parent) = world.session();
    let turn = editor.begin(&parent, "go");
    editor.wait("item/commandExecution/outputDelta");
    let mut other = world.editor();
    let fork = other.call("thread/fork", json!({"threadId": parent}))["thread"].take();
    assert_eq!(
        (&fork["status"]["type"], &fork["turns"][0]["status"]),
        (&json!("idle"), &json!("interrupted"))
    );
    other.turn(fork["id"].as_str().unwrap(), "elsewhere");
    world.model.last_request().assert_calls_are_answered();
    world.write("go", "");
    assert_eq!(editor.finish(&turn)["status"], "completed");
    assert_eq!(world.read("log"), "ran\n");
}

#[test]
fn deleting_a_thread_frees_its_space_and_leaves_none_of_its_words() {
    let world = World::new();
    let mut random = fastrand::Rng::with_seed(1);
    world.model.script([Step::say(String::from_iter((0..1_000_000).map(|_| random.alphanumeric())))]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "zanzibar");
    let stored = || Vec::from_iter(files(world.home.path()).into_iter().flat_map(|file| file.1));
    assert!(stored().len() > 1_000_000);
    editor.call("thread/delete", json!({"threadId": thread}));
    assert!(stored().len() < 400_000, "{} bytes remain", stored().len());
    assert!(!String::from_utf8_lossy(&stored()).contains("zanzibar"));
}

#[test]
fn an_ephemeral_thread_touches_no_disk_and_its_lasting_fork_survives() {
    let world = World::new();
    world.model.script([Step::shell("seq 100000"), Step::patch("*** Add File: new\n+text")]);
    let mut editor = world.editor();
    assert_eq!(previews(&mut editor, json!({})), "");
    // Readers, too, mark their place in SQLite's shared memory.
    let on_disk = || {
        Vec::from_iter(
            files(world.home.path()).into_iter().filter(|file| !file.0.ends_with("threads.sqlite-shm")),
        )
    };
    let before = on_disk();
    let thread = editor.thread(json!({"ephemeral": true}));
    editor.turn(&thread, "secret");
    editor.call("thread/name/set", json!({"threadId": thread, "name": "secret"}));
    assert_eq!(editor.call("thread/fork", json!({"threadId": thread}))["thread"]["ephemeral"], true);
    assert_eq!(world.editor().rejoin(&thread)["ephemeral"], true);
    assert_eq!(previews(&mut editor, json!({})), "");
    assert!(on_disk() == before);

    let kept = editor.call("thread/fork", json!({"threadId": thread, "ephemeral": false}))["thread"].take();
    world.crash();
    let mut editor = world.editor();
    editor.assert_refused("thread/resume", json!({"threadId": thread}), "thread not found");
    assert_eq!(editor.stored(kept["id"].as_str().unwrap())["turns"], kept["turns"]);
}

#[test]
fn an_idle_thread_leaves_memory_and_comes_back_unchanged() {
    let world = World::new();
    world.configure("daemon.thread_idle_secs = 0", "");
    let ((mut editor, thread), mut watcher) = (world.session(), world.editor());
    watcher.rejoin(&thread);
    editor.turn(&thread, "one");

    // The clock of a thread that is used later shows that this one's has run out too.
    let later = editor.thread(json!({}));
    let mut leave =
        |thread: &str| editor.call("thread/unsubscribe", json!({"threadId": thread}))["status"].take();
    assert_eq!(
        [leave(&thread), leave(&thread), leave(&later)],
        ["unsubscribed", "notSubscribed", "unsubscribed"]
    );
    assert_eq!(editor.wait("thread/closed")["params"]["threadId"], later);
    let second = world.editor().turn(&thread, "two");
    watcher.finish(&second);
    editor.catch_up();
    assert_eq!(editor.params("turn/started").len(), 1);

    drop(watcher);
    eventually("it is unloaded", || editor.call("thread/loaded/list", json!({}))["data"] == json!([]));
    assert_eq!(editor.call("thread/unsubscribe", json!({"threadId": thread}))["status"], "notLoaded");
    editor.turn(&thread, "three");
    assert_each_extends_the_last(&world.model.requests());
}

#[test]
fn long_outputs_come_back_whole_after_a_kill() {
    let world = World::new();
    world.model.script(["seq 2000", "echo short", "seq -f '\"é%g' 900"].map(Step::shell));
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    world.crash();
    let resumed = world.editor().call("thread/resume", json!({"threadId": thread}));
    let mut commands = items_of(&resumed["thread"]);
    commands.retain(|item| item["type"] == "commandExecution");
    assert_eq!(commands.len(), 3);
    assert_eq!(commands, editor.items("commandExecution"));
}
