//! `threadkeep ps`, and what `daemon stop` says of jobs.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use super::*;
use crate::harness::escalated;
use crate::scene::{background, cli, printed};

#[test]
fn ps_shows_a_tree_with_its_jobs_ports_and_cost_and_stops_any_of_it() {
    let mut scene = Scene::configured("", "[models.scripted]\nprice = { input = 100.0, output = 0.0 }");
    assert_eq!(printed(&scene.world, &["ps"]).trim(), "Nothing is running or waiting.");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let serve = Step::reply([background(&format!("python3 -m http.server {port}"))]).tokens(2000);
    let parent = vec![
        spawn("a").tokens(1000),
        Step::reply([background("sleep 600")]).tokens(0),
        Step::say("done").tokens(0),
    ];
    cast(&scene.world, [(ROOT, parent), ("/root/a", vec![serve, hang()])]);
    scene.say("THE TITLE");
    let question = scene.editor.wait("item/commandExecution/requestApproval");
    scene.editor.decide(&question, "accept");
    eventually("the port is open", || printed(&scene.world, &["ps"]).contains(&format!("localhost:{port}")));
    await_requests(&scene.world, "/root/a", 2);

    let table = printed(&scene.world, &["ps"]);
    let lines: Vec<_> = table.lines().collect();
    assert_has(lines[1], &["waiting", "THE TITLE", "0.3000"]);
    assert_has(lines[2], &["job", "sleep 600"]);
    assert_has(lines[3], &["running", "a: TASK a", "0.2000"]);
    assert_has(lines[4], &["http.server"]);
    let id_in = |line: usize| lines[line].split(' ').next().unwrap();

    let (succeeded, refusal) = cli(&scene.world, &["daemon", "stop"]);
    assert!(!succeeded);
    assert_has(refusal, &["sleep 600", "http.server", "--force"]);

    printed(&scene.world, &["ps", "stop", id_in(2)]);
    assert!(!cli(&scene.world, &["ps", "stop", id_in(2)]).0);
    assert!(!printed(&scene.world, &["ps"]).contains("sleep 600"));
    printed(&scene.world, &["ps", "stop", id_in(1)]);
    assert_eq!(printed(&scene.world, &["ps", "--json"]).trim(), "[]");
}

#[test]
fn ps_finds_a_question_that_has_outlived_its_daemon_and_watches_it_go() {
    let mut scene = Scene::new();
    scene.begin([escalated("true")]);
    scene.editor.wait("item/commandExecution/requestApproval");
    scene.world.crash();
    let mut watching = Ran::start(scene.world.command(&["ps", "--watch"]));
    let mut lines = BufReader::new(watching.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("needs approval")));
    printed(&scene.world, &["ps", "stop", "--all"]);
    assert!(lines.any(|line| line.contains("Nothing is running")));
    watching.kill().and_then(|()| watching.wait()).unwrap();
}

#[test]
fn a_stop_reaches_the_job_of_a_grandchild_whose_parent_has_left_memory() {
    let mut scene = Scene::configured("daemon.thread_idle_secs = 0\nagents.max_depth = 2", "");
    cast(
        &scene.world,
        [
            (ROOT, vec![spawn("a"), wait()]),
            ("/root/a", vec![spawn("b"), wait()]),
            ("/root/a/b", vec![Step::reply([background("sleep 600")])]),
        ],
    );
    scene.say("go");
    let middle = json!(scene.child());
    eventually("it has left memory", || {
        !list(&scene.editor.call("thread/loaded/list", json!({}))["data"]).contains(&middle)
    });
    assert_has(printed(&scene.world, &["ps"]), &["sleep 600"]);
    printed(&scene.world, &["ps", "stop", &scene.thread]);
    assert_eq!(printed(&scene.world, &["ps", "--json"]).trim(), "[]");
}

#[test]
fn a_forced_stop_names_the_jobs_that_it_has_ended() {
    let mut scene = Scene::new();
    scene.play([Step::reply([background("sleep 600")])]);
    assert_has(printed(&scene.world, &["daemon", "stop", "--force"]), &["Ended the job: sleep 600"]);
}
