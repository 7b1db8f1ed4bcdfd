//! How the daemon starts, is replaced, idles and ends.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use threadkeep_protocol::{Hello, Home};
use threadkeep_scripted::{Gate, Part, Step};

use crate::harness::{BINARY, Client, Ran, World, eventually, items_of, words};

fn pid(client: &mut Client) -> i32 {
    client.call("daemon/status", json!({}))["pid"].as_i64().unwrap() as i32
}

/// A turn that streams "half" and then waits for the gate.
fn in_mid_turn(world: &World, gate: &Gate) -> (Client, String, String) {
    world.model.script([Step::reply([Part::text("half"), Part::wait(gate)])]);
    let (mut editor, thread) = world.session();
    let turn = editor.begin(&thread, "go");
    editor.wait("item/agentMessage/delta");
    (editor, thread, turn)
}

#[test]
fn fronts_that_start_at_once_elect_one_daemon_even_over_a_stale_socket() {
    let world = World::new();
    for _ in 0..2 {
        let fronts: Vec<_> = (0..12).map(|_| world.front()).collect();
        let mut fronts: Vec<_> = fronts.into_iter().map(Client::initialized).collect();
        let pids: Vec<_> = fronts.iter_mut().map(pid).collect();
        assert!(pids.iter().all(|pid| *pid == pids[0]), "{pids:?}");
        world.crash();
        assert!(world.home.socket().exists());
        assert_eq!(fronts[0].process.as_mut().unwrap().wait().unwrap().code(), Some(1));
    }
}

#[test]
fn run_status_and_stop() {
    let world = World::new();
    let daemon = |arguments: &[&str]| Ran::of(world.command(&[&["daemon"], arguments].concat()));
    assert_eq!((daemon(&["status"]).code, daemon(&["stop"]).code), (Some(3), Some(0)));
    let foreground = Ran::start(world.command(&["daemon", "run"]));
    eventually("it listens", || world.daemon_pid().is_some());
    assert!(daemon(&["status"]).stdout.contains(&format!("pid {}", foreground.id())));
    daemon(&["run"]).assert_fails(1, "already running");

    let (mut editor, _, turn) = in_mid_turn(&world, &Gate::new());
    daemon(&["stop"]).assert_fails(1, "--force");
    assert_eq!(daemon(&["stop", "--force"]).code, Some(0));
    assert_eq!(editor.finish(&turn)["status"], "interrupted");
    assert_eq!((Ran::finish(foreground).code, daemon(&["status"]).code), (Some(0), Some(3)));
}

#[test]
fn a_home_too_deep_for_a_socket_path_works() {
    let mut world = World::new();
    world.home = Home::at(world.home.path().join("deep".repeat(40)));
    world.home.create().unwrap();
    world.configure("", "");
    assert_eq!(Ran::of(world.command(&["exec", "hi"])).stdout, "done\n");
    assert_eq!(Ran::of(world.command(&["daemon", "status"])).code, Some(0));
}

#[test]
fn sigterm_in_mid_turn_stores_what_was_said_and_tells_the_client() {
    let world = World::new();
    let (mut editor, thread, turn) = in_mid_turn(&world, &Gate::new());
    world.end_daemon(Signal::TERM);
    assert_eq!(editor.finish(&turn)["status"], "interrupted");
    assert!(!world.home.socket().exists());
    assert_eq!(words(items_of(&world.editor().stored(&thread))), ["go", "half"]);
}

#[test]
fn a_daemon_whose_home_was_deleted_leaves_its_successors_socket_alone() {
    let world = World::new();
    let mut old = world.editor();
    let old_lock = File::open(world.home.lock()).unwrap();
    fs::remove_dir_all(world.home.path()).unwrap();
    world.home.create().unwrap();
    world.configure("", "");
    let mut new = world.editor();
    old.call("daemon/stop", json!({}));
    old_lock.lock().unwrap();
    let survivor = world.daemon_pid();
    kill_process(Pid::from_raw(pid(&mut new)).unwrap(), Signal::KILL).unwrap();
    assert!(survivor.is_some());
}

#[test]
fn a_newer_binary_replaces_an_idle_daemon_and_waits_for_a_busy_one() {
    let (world, gate) = (World::new(), Gate::new());
    // By another process, because a file that this one has open for writing cannot be run.
    let newer = world.user.join("threadkeep");
    assert!(Command::new("cp").arg(BINARY).arg(&newer).status().unwrap().success());
    let upgraded = || {
        let (mut command, model) = (Command::new(&newer), world.command(&[]));
        command.arg("app-server").current_dir(&world.work).env_clear();
        command.envs(model.get_envs().map(|(name, value)| (name, value.unwrap())));
        Client::spawn(command).initialized()
    };
    let (mut editor, thread, turn) = in_mid_turn(&world, &gate);
    let old = pid(&mut editor);
    drop(editor);
    let mut editor = upgraded();
    editor.rejoin(&thread);
    assert_eq!(pid(&mut editor), old);
    gate.open();
    assert_eq!(editor.finish(&turn)["status"], "completed");
    drop(editor);
    world.wait_for_no_daemon();

    let idle = pid(&mut world.editor());
    eventually("the idle daemon is replaced", || pid(&mut upgraded()) != idle);
    assert_eq!(pid(&mut world.editor()), pid(&mut upgraded()));
}

#[test]
fn a_front_in_another_container_is_refused_with_the_remedy() {
    let world = World::new();
    let _editor = world.editor();
    let mut hello = Hello { env: Vec::new(), ..Hello::current(Vec::new(), None) };
    hello.container.mount = Some(1);
    let mut front = Client::over(world.socket());
    front.send_line(&hello.to_line());
    front.send(
        json!({"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "n", "version": "1"}}}),
    );
    front.read_to_end();
    assert_eq!((front.seen.len(), &front.seen[0]["status"]), (1, &json!("refused")));
    assert!(front.seen[0]["reason"].as_str().unwrap().contains("THREADKEEP_HOME"));
}

#[test]
fn the_home_is_private_and_no_key_or_prompt_reaches_the_log() {
    let world = World::new();
    fs::set_permissions(world.home.path(), Permissions::from_mode(0o755)).unwrap();
    world.configure("", "env_key = 'MY_KEY'");
    world.model.script([
        Step::error(500, "busy"),
        Step::shell("echo PRIVATE"),
        Step::error(400, "bad input: PRIVATE"),
    ]);
    let mut command = world.command(&["app-server"]);
    command.env("RUST_LOG", "trace").env("MY_KEY", "SESAME");
    let mut editor = Client::spawn(command).initialized();
    let thread = editor.thread(json!({}));
    editor.attempt(&thread, "PRIVATE");
    editor.send_line(b"PRIVATE");
    editor.request("turn/start", json!({"threadId": thread, "input": "PRIVATE"}));

    let log = fs::read_to_string(world.home.log()).unwrap();
    assert!(log.contains("DEBUG") && !log.contains("PRIVATE"), "{log}");
    let files = fs::read_dir(world.home.path()).unwrap().map(|file| file.unwrap().path());
    for path in files.chain([format!("/proc/{}/environ", pid(&mut editor)).into()]) {
        assert!(
            !String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).contains("SESAME"),
            "{path:?}"
        );
    }
    for path in [world.home.path(), &world.home.socket(), &world.home.log(), &world.home.store()] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_killed_daemon_leaves_no_command_running() {
    for sandbox in ["workspace-write", "danger-full-access"] {
        let world = World::new();
        assert!(Command::new("mkfifo").arg(world.work.join("pipe")).status().unwrap().success());
        world.model.script([Step::shell(
            "exec 3> pipe; setsid sh -c 'echo up; sleep 30; echo survived >&3' & wait",
        )]);
        let mut editor = world.editor();
        let thread = editor.thread(json!({"sandbox": sandbox}));
        editor.begin(&thread, "go");
        let (mut pipe, mut written) = (File::open(world.work.join("pipe")).unwrap(), String::new());
        editor.wait("item/commandExecution/outputDelta");
        world.crash();
        pipe.read_to_string(&mut written).unwrap();
        assert_eq!(written, "");
    }
}

#[test]
fn an_idle_daemon_neither_wakes_nor_writes() {
    let world = World::new();
    world.model.script([Step::shell("true")]);
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "go");
    let tasks = format!("/proc/{}/task", pid(&mut editor));
    // A thread that runs at all is switched out again.
    let switches = || -> Vec<String> {
        let statuses =
            fs::read_dir(&tasks).unwrap().flat_map(|task| fs::read_to_string(task?.path().join("status")));
        statuses.flat_map(|status| Some(status.split_once("voluntary_ctxt")?.1.to_owned())).collect()
    };
    eventually("two seconds pass with no thread running", || {
        let before = switches();
        std::thread::sleep(Duration::from_secs(2));
        !before.is_empty() && switches() == before
    });
}

#[test]
fn a_daemon_that_was_started_on_demand_finishes_its_turn_and_then_exits() {
    let world = World::new();
    world.configure("daemon.idle_exit_secs = 0", "");
    world.model.script([Step::shell("sleep 1.5")]);
    let (mut editor, thread) = world.session();
    editor.begin(&thread, "go");
    drop(editor);
    world.wait_for_no_daemon();
    assert_eq!(world.editor().stored(&thread)["turns"][0]["status"], "completed");
}
