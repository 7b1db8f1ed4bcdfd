//! What clients can make the daemon hold, and what happens past that.

use std::io::Write;

use serde_json::json;
use threadkeep_scripted::{Gate, Part, Step};

use crate::harness::{World, eventually, message};
use crate::scene::{PNG, Scene};

fn peak_megabytes(world: &World) -> usize {
    let pid = world.daemon_pid().unwrap().as_raw_nonzero();
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() >> 10
}

#[test]
fn unfinished_lines_share_one_bound_and_stalled_ones_give_way() {
    let world = World::new();
    let mut editor = world.editor();
    let megabyte = vec![b' '; 1 << 20];
    let mut stalled: Vec<_> = (0..16).map(|_| world.socket()).collect();
    for socket in &mut stalled {
        for _ in 0..40 {
            socket.write_all(&megabyte).unwrap();
        }
    }
    assert!(peak_megabytes(&world) < 400, "640 MiB were sent");
    editor.catch_up();

    let large =
        json!({"id": "large", "method": "thread/loaded/list", "padding": " ".repeat(60 << 20)}).to_string();
    eventually("a large message is served", || {
        editor.send_line(large.as_bytes());
        editor.wait_for(|reply| reply["id"] == "large" || reply["error"]["code"] == -32001)["id"] == "large"
    });
}

#[test]
fn files_are_read_at_the_pace_of_the_client_that_asked() {
    let world = World::new();
    world.configure("daemon.client_backlog_bytes = 100000", "");
    let path = world.write("large", vec![b'x'; 1 << 20]);
    let mut editor = world.editor();
    for id in 0..8 {
        editor.send(json!({"id": format!("read {id}"), "method": "fs/readFile", "params": {"path": path}}));
    }
    for id in 0..8 {
        let response = editor.wait_for(|reply| reply["id"] == format!("read {id}"));
        assert!(response["result"]["dataBase64"].as_str().unwrap().len() > 1 << 20);
    }
}

#[test]
fn a_message_of_too_many_large_images_is_refused_and_the_thread_goes_on() {
    let mut scene = Scene::new();
    let path = scene.world.write("large.png", [PNG, &vec![0; 3 << 20]].concat());
    let input = vec![json!({"type": "localImage", "path": path}); 50];
    scene.editor.assert_refused(
        "turn/start",
        json!({"threadId": scene.thread, "input": input}),
        "MiB of images",
    );
    scene.say("never mind");
}

#[test]
fn only_so_many_messages_wait_and_none_that_was_taken_is_lost() {
    let mut scene = Scene::new();
    let gate = Gate::new();
    let turn = scene.begin([Step::reply([Part::wait(&gate), Part::text("done")])]);
    scene.world.model.wait_for(1);
    for number in 0..100 {
        scene.editor.begin(&scene.thread, &format!("message {number}."));
    }
    let mut params = message(&scene.thread, "one too many");
    scene.editor.assert_refused("turn/start", params.clone(), "at most 100 messages");
    params["expectedTurnId"] = json!(turn);
    scene.editor.assert_refused("turn/steer", params, "at most 100 messages");
    gate.open();
    scene.complete();
    let request = scene.world.model.last_request();
    assert!(request.contains("message 99.") && !request.contains("one too many"));
}
