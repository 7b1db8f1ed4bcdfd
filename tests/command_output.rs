//! The environment that commands get, and what the model and clients learn of their output and of jobs.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use threadkeep_scripted::{Part, Step};

use crate::harness::World;
use crate::scene::{Lifeline, Scene, assert_has, background, make_pipe, text};

const KEY: &str = "fixture-0123456789";

fn start_job(scene: &mut Scene, script: &str) -> Value {
    scene.play([Step::reply([background(script)])]);
    scene.editor.items("commandExecution").last().unwrap()["processId"].clone()
}

fn last_input(scene: &Scene) -> String {
    scene.world.model.last_request().body()["input"].to_string()
}

#[test]
fn commands_get_what_the_login_shell_sets_up_less_its_secrets() {
    let functions = "manager() { echo using $1; }; threadkeep() { :; }";
    let profile = format!("export MANAGED=yes NPM_TOKEN={KEY}; {functions}");
    for (settings, expected) in [("", "using 22\nyes,\n"), ("allow_login_shell = false", "not found\n,\n")] {
        let world = World::new();
        world.configure(settings, "");
        world.write("../user/.profile", &profile);
        let mut scene = Scene::with_env(world, json!({}), &[("SHELL", "/bin/bash")]);
        assert_has(scene.shell("manager 22; echo $MANAGED,$NPM_TOKEN"), &[expected]);
        if settings.is_empty() {
            assert_has(scene.shell("cat ~/.profile"), &["NPM_TOKEN=[masked:NPM_TOKEN];"]);
        }
    }
}

#[test]
fn git_needs_no_editor_and_commits_no_empty_message() {
    let mut scene = Scene::start(World::new(), json!({"sandbox": "danger-full-access"}));
    let script = "git init -q; git config user.name a; git config user.email a@example.invalid
        echo a > f; git add f; git commit -qm a; git branch side; echo b > f; git commit -qam b; git branch base
        git switch -q side; echo c > f; git commit -qam c; git rebase base
        echo bc > f; git add f; git rebase --continue && ! git commit --allow-empty";
    assert_has(scene.shell(script), &["Exit code: 0"]);
}

#[test]
fn clients_get_the_colours_and_the_model_the_words() {
    let mut scene = Scene::new();
    let output = scene.shell(r"printf '\033[31mFAILED\033[0m\n1 of 2\r2 of 2\n'");
    assert!(output.ends_with("left out.\nFAILED\n2 of 2\n"), "{output}");
    let stored = scene.crash().to_string();
    assert_has(stored, &[r"\u001b[31mFAILED"]);
}

#[test]
fn a_secret_is_usable_and_is_neither_sent_nor_shown_nor_overwritten() {
    let mut scene = Scene::new();
    let file = scene.world.write("api/.env", format!("PORT=1\nPAYMENT_KEY={KEY}\n"));
    scene.turn_with(json!({"input": [{"type": "mention", "name": ".env", "path": file}]}));
    let used = scene.shell("grep -r PAYMENT api; . api/.env; echo ${#PAYMENT_KEY}; seq 100000");
    assert_has(&used, &["PAYMENT_KEY=[masked:PAYMENT_KEY]\n18\n"]);
    let saved = used.split_once("All of it is in ").unwrap().1.split_once(']').unwrap().0;
    assert!(!fs::read_to_string(saved).unwrap().contains(KEY));
    assert_has(scene.result_of(Step::patch("*** Update File: api/.env\n-PORT=9")), &["[masked:PAYMENT_KEY]"]);
    assert_has(scene.result_of(Step::patch("*** Update File: api/.env\n-PORT=1\n+PORT=2")), &["Success"]);
    start_job(&mut scene, "cat api/.env");

    for rewrite in [
        Step::shell("echo 'PAYMENT_KEY=[masked:PAYMENT_KEY]' > api/.env"),
        Step::patch("*** Delete File: api/.env\n*** Add File: api/.env\n+PAYMENT_KEY=[masked:PAYMENT_KEY]"),
    ] {
        assert_has(scene.result_of(rewrite), &["Nothing was done"]);
    }
    assert_eq!(scene.world.read("api/.env"), format!("PORT=2\nPAYMENT_KEY={KEY}\n"));
    assert!(!last_input(&scene).contains(KEY));
    let leak = scene.editor.seen.iter().find(|message| message.to_string().contains(KEY));
    assert_eq!(leak, None);
}

#[test]
fn commands_that_ended_while_the_daemon_was_suspended_did_not_time_out() {
    let mut scene = Scene::new();
    let daemon = scene.editor.call("daemon/status", json!({}))["pid"].as_i64().unwrap();
    let daemon = Pid::from_raw(daemon as i32).unwrap();
    let life = Lifeline::at(&scene.world.work.join("life"));
    // The output fills the pipe, so the command cannot even finish before the daemon is back.
    let command = "exec 3> life; until [ -e go ]; do sleep 0.01; done; seq 100000";
    scene.begin([Step::call("shell", json!({"command": command, "timeout_ms": 3000}))]);
    life.wait_until_held();
    kill_process(daemon, Signal::STOP).unwrap();
    scene.world.write("go", "");
    // Only the passing of the time limit can be waited for.
    std::thread::sleep(std::time::Duration::from_millis(3500));
    kill_process(daemon, Signal::CONT).unwrap();
    scene.complete();
    assert!(scene.last_output().starts_with("Exit code: 0"), "{:.100}", scene.last_output());
}

#[test]
fn a_jobs_exit_reaches_the_next_request_once() {
    let mut scene = Scene::new();
    make_pipe(&scene.world.work.join("go"));
    let id = start_job(&mut scene, "echo up; cat go; echo 'cannot write: Read-only file system'; exit 3");
    scene.say("anything new?");
    assert!(!last_input(&scene).contains("job_status"));
    scene.world.write("go", "");
    while scene.call("thread/backgroundTerminals/list", json!({}))["data"] != json!([]) {}
    scene.say("and now?");
    scene.say("and now?");
    let input = last_input(&scene);
    assert_has(&input, &[&format!("Job {} (", text(&id)), "sandbox may have blocked", r"\ncannot write"]);
    assert_eq!(input.matches("has exited with code 3").count(), 1);
}

#[test]
fn jobs_are_listed_after_a_compaction_and_a_restart_ends_them() {
    let mut scene = Scene::new();
    let id = start_job(&mut scene, "echo up; sleep 600");
    scene.shell("seq 3000");
    scene.say("more");
    assert_eq!(scene.compact()["status"], "completed");
    scene.say("go on");
    let job = format!(r#"Job {} (\"echo up; sleep 600\")"#, text(&id));
    assert_has(last_input(&scene), &[&format!("{job} is running.")]);
    scene.crash();
    scene.say("is it up?");
    assert_has(last_input(&scene), &[&format!("{job} no longer runs")]);
}

#[test]
fn the_model_waits_for_a_pattern_or_a_port_of_the_jobs_own_loopback() {
    let mut scene = Scene::new();
    // Git is the one server that every machine running these tests has.
    let id = start_job(
        &mut scene,
        "echo booting; read; echo noise; echo ready in 5 ms; git daemon --listen=127.0.0.1 --port=19418",
    );
    let mut wait = |mut arguments: Value| {
        arguments["id"] = id.clone();
        scene.result_of(Step::reply([Part::call("job", arguments)]))
    };
    assert_has(wait(json!({"port": 19418, "timeout_ms": 100})), &["is running. Port 19418 is not listening"]);
    assert_has(
        wait(json!({"input": "\n", "pattern": r"ready in \d+"})),
        &["matched the pattern", "noise\nready"],
    );
    assert_has(wait(json!({"port": 19418})), &["Port 19418 is listening"]);
}
