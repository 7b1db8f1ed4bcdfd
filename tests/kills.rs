//! SIGKILL at random moments, with three clients attached, a queue, and in half of the threads a goal.
//! Then the same for a parent with children, and what a daemon's death does to hooks.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use threadkeep_scripted::{Part, Step, assert_each_extends_the_last};

use crate::agents::{ROOT, agent_of};
use crate::harness::{Client, World, escalated, eventually, items_of, message, words};
use crate::hooks::write_hooks;
use crate::scene::{Lifeline, Scene, printed};

const LANES: u64 = 4;
const KILLS_PER_THREAD: u64 = 10;
const THREADS_PER_LANE: u64 = 200 / LANES / KILLS_PER_THREAD;
const TREES_PER_LANE: u64 = 3;
const CHILDREN: [&str; 3] = ["ant", "bee", "cod"];

#[test]
fn two_hundred_kills_lose_nothing_and_run_nothing_twice() {
    std::thread::scope(|scope| {
        for lane in 0..LANES {
            scope.spawn(move || (0..THREADS_PER_LANE).for_each(|n| survive(lane * THREADS_PER_LANE + n)));
        }
    });
}

/// A model that never stops calling for long. Each command leaves its own number in `log`.
fn restless_model(seed: u64) -> Step {
    let count = AtomicU64::new(0);
    Step::with(move |_| {
        let number = count.fetch_add(1, Ordering::Relaxed);
        let command = format!("echo {number} >> log");
        match fastrand::Rng::with_seed(seed << 32 | number).u8(..5) {
            0 => Step::reply([Part::text("so "), Part::PauseMs(2), Part::text("far")]),
            1 => escalated(&command),
            2 => Step::patch(format!("*** Add File: file{number}\n+text")),
            _ => Step::reply([Part::reasoning("hm", "sealed"), Part::text("next"), Part::shell(command)]),
        }
    })
}

fn survive(seed: u64) {
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
    world.write("log", "");
    world.model.otherwise(restless_model(seed));
    let thread = world.editor().thread(json!({}));
    let mut heard = Vec::new();
    for round in 0..KILLS_PER_THREAD {
        let editor = world.editor();
        let direct = || Client::over(world.socket()).initialized();
        let mut clients = [editor, direct(), direct()];
        let daemon = world.daemon_pid().unwrap();
        // A goal goes on by itself after a kill, and the clients are to see the same events.
        settle(&mut clients[0], &thread);
        clients.iter_mut().for_each(|client| assert_kept(seed, &client.rejoin(&thread), &heard));
        assert_requests_are_kept(seed, &mut clients[0], &thread, &heard);
        if seed % 2 == 1 {
            let goal = json!({"threadId": thread, "objective": "never rest", "status": "active"});
            clients[0].send(json!({"id": 1_000, "method": "thread/goal/set", "params": goal}));
        }
        for (number, client) in clients.iter_mut().enumerate() {
            let text = format!("message {round}.{number}");
            let method = if number == 2 { "thread/queue/add" } else { "turn/start" };
            client.send(json!({"id": text, "method": method, "params": message(&thread, &text)}));
        }
        for _ in 0..random.usize(..30) {
            let event = clients[0].wait_for(|_| true);
            match event["method"].as_str() {
                Some("item/commandExecution/requestApproval") => clients[0].decide(&event, "accept"),
                Some("turn/completed") if !has_queue(&mut clients[0], &thread) => break,
                _ => {}
            }
        }
        std::thread::sleep(Duration::from_micros(random.u64(..4_000)));
        kill_process(daemon, Signal::KILL).unwrap();
        world.wait_for_no_daemon();

        clients.iter_mut().for_each(Client::read_to_end);
        for pair in clients.windows(2) {
            assert!(pair[0].events().iter().zip(pair[1].events()).all(|(a, b)| *a == b), "seed {seed}");
        }
        clients.iter_mut().for_each(|client| heard.append(&mut client.seen));
    }

    let mut editor = world.editor();
    settle(&mut editor, &thread);
    let stored = editor.stored(&thread);
    assert_kept(seed, &stored, &heard);
    assert_requests_are_kept(seed, &mut editor, &thread, &heard);
    let (log, mut ran) = (world.read("log"), HashSet::new());
    for number in log.lines() {
        assert!(ran.insert(number), "seed {seed}: command {number} ran twice");
        assert!(
            stored.to_string().contains(&format!("echo {number} >> log")),
            "seed {seed}: {number} is unrecorded"
        );
    }
    // The endpoint may note a dead daemon's last request after its successor's first.
    let mut requests = world.model.requests();
    requests.sort_by_key(|request| request.input().len());
    requests.iter().for_each(|request| request.assert_calls_are_answered());
    assert_each_extends_the_last(&requests);
}

/// Everything that any client was ever told is in the thread, once.
fn assert_kept(seed: u64, thread: &Value, heard: &[Value]) {
    let (items, turns) = (items_of(thread), thread["turns"].as_array().unwrap());
    for message in heard {
        let params = &message["params"];
        let is_kept = match message["method"].as_str() {
            Some("item/completed") => items.iter().filter(|item| ***item == params["item"]).count() == 1,
            Some("turn/started") => turns.iter().any(|turn| turn["id"] == params["turn"]["id"]),
            Some("turn/completed") => {
                params["turn"]["status"] == "completed"
                    && turns
                        .iter()
                        .any(|turn| turn["id"] == params["turn"]["id"] && turn["status"] == "completed")
            }
            _ => true,
        };
        assert!(is_kept, "seed {seed}: {message} is not in {thread}");
    }
}

/// Each message that was acknowledged has run or still waits, once, and a goal has unspent no tokens.
fn assert_requests_are_kept(seed: u64, client: &mut Client, thread: &str, heard: &[Value]) {
    let stored = client.stored(thread);
    let queue = client.call("thread/queue/list", json!({"threadId": thread}));
    let mut kept = words(items_of(&stored));
    kept.extend(
        queue["data"].as_array().unwrap().iter().filter_map(|entry| entry["input"][0]["text"].as_str()),
    );
    let tokens = client.call("thread/goal/get", json!({"threadId": thread}))["goal"]["tokensUsed"].as_u64();
    for message in heard {
        if let (None, Some(text)) = (message.get("method"), message["id"].as_str()) {
            assert_eq!(kept.iter().filter(|word| **word == text).count(), 1, "seed {seed}: {message}");
        }
        assert!(message["params"]["goal"]["tokensUsed"].as_u64() <= tokens, "seed {seed}: {message}");
    }
}

fn has_queue(client: &mut Client, thread: &str) -> bool {
    client.call("thread/queue/list", json!({"threadId": thread}))["data"] != json!([])
}

/// Stops what the thread has gone on with by itself. A turn that waits for approval is left to wait.
fn settle(client: &mut Client, thread: &str) {
    let params = json!({"threadId": thread});
    eventually("the thread is at rest", || {
        if client.stored(thread)["status"]["activeFlags"] == json!(["waitingOnApproval"]) {
            return true;
        }
        client.call("thread/pause", params.clone());
        client.stored(thread)["status"]["type"] == "idle"
    });
}

/// Each agent goes by what its own prompt holds, so that a request which a kill has cut off is answered alike again.
fn delegating_model() -> Step {
    Step::with(|request| {
        let (agent, said) = (agent_of(request), request.all_text());
        let calls = request.input().iter().filter(|item| item["type"] == "function_call");
        let (calls, results): (Vec<_>, _) = (calls.collect(), request.outputs());
        // A call that a kill kept from running is made again.
        let is_done = |words: &str| {
            let mut made = calls.iter().zip(&results);
            made.any(|(call, result)| call.to_string().contains(words) && !result.starts_with("Not run"))
        };
        let send = |tool: &str, key: &str, target: &str, message: String| {
            (!is_done(&message)).then(|| Step::call(tool, json!({key: target, "message": message})))
        };
        let step = if let Some(name) = agent.strip_prefix("/root/") {
            let command = format!("echo {name} >> log");
            let run = (!is_done(&command)).then(|| Step::shell(command));
            run.or_else(|| send("send_message", "target", ROOT, format!("[note from {name}]")))
                .unwrap_or_else(|| Step::say(format!("[answer from {name}]")))
        } else {
            let spawn = |name: &&str| send("spawn_agent", "task_name", name, format!("[task for {name}]"));
            let is_waiting = said.matches("[answer from").count() < CHILDREN.len();
            let rest = if is_waiting { Step::call("wait_agent", json!({})) } else { Step::say("ALL DONE") };
            CHILDREN.iter().find_map(spawn).unwrap_or(rest)
        };
        step.tokens(100)
    })
}

#[test]
fn kills_of_a_parent_with_children_deliver_each_message_once() {
    std::thread::scope(|scope| {
        for lane in 0..LANES {
            scope.spawn(move || (0..TREES_PER_LANE).for_each(|n| delegate(lane * TREES_PER_LANE + n)));
        }
    });
}

fn delegate(seed: u64) {
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
    world.write("log", "");
    world.model.otherwise(delegating_model());
    let (mut editor, thread) = world.session();
    let is_answer = |item: &Value| item["text"] == "ALL DONE";
    editor.begin(&thread, "go");
    for kills in 0.. {
        let daemon = world.daemon_pid().unwrap();
        let events = if kills < KILLS_PER_THREAD { random.usize(..24) } else { usize::MAX };
        if (0..events).any(|_| is_answer(&editor.wait_for(|_| true)["params"]["item"])) {
            break;
        }
        std::thread::sleep(Duration::from_micros(random.u64(..4_000)));
        kill_process(daemon, Signal::KILL).unwrap();
        world.wait_for_no_daemon();
        editor = world.editor();
        if items_of(&editor.rejoin(&thread)).into_iter().any(is_answer) {
            break;
        }
        // It is refused if a child's answer has woken the parent already.
        editor.request("turn/continue", json!({"threadId": thread}));
    }

    let requests = world.model.requests();
    let longest_of = |path: &str| {
        let own = requests.iter().filter(|request| agent_of(request) == path);
        own.max_by_key(|request| request.input().len()).unwrap().all_text()
    };
    for name in CHILDREN {
        let (parents, childs) = (longest_of(ROOT), longest_of(&format!("/root/{name}")));
        let counts = [
            childs.matches(&format!("[task for {name}]")).count(),
            parents.matches(&format!("[note from {name}]")).count(),
            parents.matches(&format!("[answer from {name}]")).count(),
        ];
        assert_eq!(counts, [1; 3], "seed {seed}: {name}");
        assert!(world.read("log").matches(name).count() <= 1, "seed {seed}: a command of {name} ran twice");
    }
    let children = editor.call("thread/list", json!({"parentThreadId": thread}));
    assert_eq!(children["data"].as_array().unwrap().len(), CHILDREN.len(), "seed {seed}");
    requests.iter().for_each(|request| request.assert_calls_are_answered());
}

#[test]
fn a_running_hook_dies_with_the_daemon_and_so_does_all_that_it_started() {
    let world = World::new();
    let running = Lifeline::at(&world.user.join("running"));
    let stubborn = "trap '' TERM; { sleep 600 & sleep 600; } > ~/running";
    write_hooks(&world, &[("UserPromptSubmit", json!(stubborn))]);
    printed(&world, &["hooks", "trust"]);
    let (mut editor, thread) = world.session();
    editor.begin(&thread, "go");
    running.wait_until_held();
    world.crash();
    running.wait_until_released();
}

const GIT_HOOK: &str = "sub/.git/hooks/pre-commit";

/// The files in which the daemon keeps what it knows of workspaces.
fn workspace_files(world: &World) -> Vec<PathBuf> {
    fs::read_dir(world.home.path().join("workspaces")).unwrap().map(|file| file.unwrap().path()).collect()
}

fn is_lease(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "lease")
}

/// Leaves those files as a power cut may: only what was synced, which is older than the machine's start.
fn keep_only_what_was_synced(world: &World) {
    for path in workspace_files(world) {
        if is_lease(&path) {
            fs::File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        } else {
            fs::remove_file(path).unwrap();
        }
    }
}

#[test]
fn a_planted_hook_is_disabled_after_a_power_cut_with_no_sync_for_each_step() {
    let mut scene = Scene::new();
    scene.shell("git init -q sub");
    scene.world.write(GIT_HOOK, "mine\n");
    let mut leases = HashSet::new();
    for name in ["a", "b", "c"] {
        scene.shell(&format!("touch {name}"));
        let lease = workspace_files(&scene.world).into_iter().find(|path| is_lease(path)).unwrap();
        let written = lease.metadata().unwrap();
        leases.insert((written.ino(), written.modified().unwrap()));
    }
    assert_eq!(leases.len(), 1);

    let planted = Lifeline::at(&scene.world.work.join("planted"));
    scene.begin([Step::shell(format!("echo planted >> {GIT_HOOK}; sleep 600 > planted"))]);
    planted.wait_until_held();
    scene.world.crash();
    keep_only_what_was_synced(&scene.world);
    scene.resume(&[]);
    scene.wait_for_warning(GIT_HOOK);
    assert_eq!(scene.world.read(GIT_HOOK), "mine\n");
}

#[test]
fn the_users_later_hook_stays_after_a_kill_and_after_a_stop_and_a_restart_of_the_machine() {
    for is_killed in [true, false] {
        let mut scene = Scene::new();
        scene.shell("git init -q sub");
        scene.world.write(GIT_HOOK, "mine\n");
        if is_killed {
            scene.world.crash();
        } else {
            scene.world.end_daemon(Signal::TERM);
            keep_only_what_was_synced(&scene.world);
        }
        scene.resume(&[]);
        scene.shell("touch later");
        assert_eq!(scene.world.read(GIT_HOOK), "mine\n");
    }
}
