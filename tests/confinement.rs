//! The sandbox as the daemon applies it, and the guard against planted hooks.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::Signal;
use serde_json::{Value, json};
use threadkeep_scripted::{Gate, Part, Step};

use crate::harness::{BINARY, UNTIL_GO, World, eventually};
use crate::scene::{Lifeline, PNG, Scene, assert_has, background, cli, escalated, make_pipe, printed, text};

/// The best level that this machine has, and Landlock alone.
fn at_each_level(prepare: impl Fn(&World), check: impl Fn(Scene)) {
    for env in [&[][..], &[("THREADKEEP_SANDBOX", "landlock")]] {
        let world = World::new();
        prepare(&world);
        check(Scene::with_env(world, json!({}), env));
    }
}

#[test]
fn a_command_writes_only_in_the_workspace_and_a_denial_says_how_to_ask() {
    at_each_level(
        |_| {},
        |mut scene| {
            assert_has(
                scene.shell("echo a > inside; echo b > ~/outside"),
                &["Exit code: 1", "require_escalated"],
            );
            assert!(scene.has("inside") && !scene.world.user.join("outside").exists());
            assert_eq!(scene.questions(), 0);
        },
    );
}

#[test]
fn credentials_settings_and_the_store_cannot_be_read() {
    let prepare = |world: &World| {
        for name in [
            ".ssh/id",
            ".aws/credentials",
            ".netrc",
            ".codex/auth.json",
            ".codex/work.config.toml",
            ".my.cnf",
            ".mozilla/firefox/logins.json",
        ] {
            world.write(world.user.join(name), "# SECRET\n");
        }
        world.write(world.user.join("plain"), "PLAIN\n");
        world.configure("# SECRET", "");
        fs::rename(world.home.config(), world.user.join("dotfile.toml")).unwrap();
        symlink(world.user.join("dotfile.toml"), world.home.config()).unwrap();
    };
    at_each_level(prepare, |mut scene| {
        let store = scene.world.home.store();
        let output = scene.shell(&format!(
            "cat ~/.ssh/id ~/.aws/* ~/.netrc ~/.codex/* ~/.my.cnf ~/.mozilla/*/* ~/dotfile.toml ~/plain; head -c 6 {store:?}"
        ));
        assert!(
            output.contains("PLAIN") && !output.contains("SECRET") && !output.contains("SQLite"),
            "{output}"
        );
    });
}

#[test]
fn secret_variables_are_withheld_unless_the_user_keeps_them() {
    let world = World::new();
    world.configure("shell_environment_policy.keep = ['NPM_TOKEN']", "env_key = 'GATEWAY'");
    let env = [("GATEWAY", "hush1"), ("GITHUB_TOKEN", "hush2"), ("NPM_TOKEN", "kept"), ("COLOUR", "plum")];
    let output = Scene::with_env(world, json!({}), &env).shell("env");
    assert_has(&output, &["NPM_TOKEN=kept", "COLOUR=plum"]);
    assert!(!output.contains("hush"), "{output}");
}

#[test]
fn only_a_command_outside_the_sandbox_gets_the_ssh_agent() {
    let mut scene = Scene::with_env(World::new(), json!({}), &[("SSH_AUTH_SOCK", "/agent")]);
    let show = "echo agent=$SSH_AUTH_SOCK.";
    assert_has(scene.shell(show), &["agent=."]);
    scene.decide(escalated(show), "accept");
    assert_has(scene.last_output(), &["agent=/agent."]);
}

#[test]
fn exec_with_git_added_commits_in_a_linked_worktree_and_plants_no_hook() {
    let world = World::new();
    let commit = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m";
    let set_up = format!("{commit} first && git worktree add -q ../linked");
    let shell = std::process::Command::new("sh").args(["-c", &set_up]).current_dir(&world.work).status();
    assert!(shell.unwrap().success());
    let script =
        format!("{commit} agents; git log -1 --format=%s; touch $(git rev-parse --git-path hooks)/pre-push");
    world.model.script([Step::shell(&script)]);
    let mut exec = world.command(&["exec", "--add-dir", ".git", "commit"]);
    assert!(exec.current_dir(world.work.with_file_name("linked")).output().unwrap().status.success());
    assert_has(world.model.last_request().outputs().concat(), &["\nagents\n", "Exit code: 1"]);
    assert!(!world.work.join(".git/hooks/pre-push").exists());
}

#[test]
fn the_hosts_loopback_is_reached_only_with_network_access() {
    at_each_level(
        |_| {},
        |mut scene| {
            let connect = format!("exec 3<>/dev/tcp/127.0.0.1/{}", scene.world.model.port());
            assert_has(scene.shell(&connect), &["Exit code: 1"]);
            scene.world.model.script([Step::shell(&connect)]);
            scene.turn_with(json!({"sandboxPolicy": {"type": "workspaceWrite", "networkAccess": true}}));
            assert_eq!(scene.last_output(), "Exit code: 0");
        },
    );
}

#[test]
fn a_command_cannot_reach_read_or_signal_the_daemon() {
    at_each_level(
        |_| {},
        |mut scene| {
            let pid = scene.world.daemon_pid().unwrap().as_raw_nonzero();
            let stop =
                format!("THREADKEEP_HOME={:?} {BINARY:?} daemon stop --force", scene.world.home.path());
            assert_has(
                scene.shell(&format!("{stop}; cat /proc/{pid}/environ || kill -0 {pid}")),
                &["Exit code: 1"],
            );
        },
    );
}

#[test]
fn the_commands_of_one_thread_share_a_loopback() {
    at_each_level(
        |world| drop(world.write("script.json", "{}")),
        |mut scene| {
            let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let ready = Lifeline::at(&scene.world.work.join("ready"));
            let serve =
                format!("echo up; {BINARY:?} scripted script.json --port {port} | (read a; : > ready; cat)");
            scene.play([Step::reply([background(&serve)])]);
            ready.wait_until_held();
            let connect = format!("exec 3<>/dev/tcp/127.0.0.1/{port}");
            assert_eq!(scene.shell(&connect), "Exit code: 0");
            scene.thread = scene.editor.thread(json!({}));
            assert_has(scene.shell(&connect), &["Exit code: 1"]);
        },
    );
}

#[test]
fn a_patch_reveals_nothing_of_a_hidden_file() {
    let mut scene = Scene::start(World::new(), json!({"approvalPolicy": "never"}));
    scene.world.write("../user/.ssh/id", "key SECRET\n");
    for change in
        ["Update File: PATH\n-key SECRE\n+x", "Delete File: PATH", "Update File: PATH\n*** Move to: copy"]
    {
        scene.play([Step::patch(format!("*** {}", change.replace("PATH", "../user/.ssh/id")))]);
    }
    assert!(!scene.has("copy") && !scene.world.model.last_request().contains("SECRET"));
    assert!(!json!(scene.editor.seen).to_string().contains("SECRET"));
}

#[test]
fn each_mode_writes_where_it_says() {
    let mut scene = Scene::new();
    let extra = scene.world.user.join("extra");
    fs::create_dir(&extra).unwrap();
    let places = [scene.world.work.clone(), extra.clone(), scene.world.user.clone()];
    for (policy, written) in [
        (json!({"type": "readOnly"}), [false, false, false]),
        (json!({"type": "workspaceWrite", "writableRoots": [extra]}), [true, true, false]),
        (json!({"type": "dangerFullAccess"}), [true, true, true]),
        (json!({"type": "externalSandbox"}), [true, true, true]),
    ] {
        scene.world.model.script([Step::shell("touch made ~/extra/made ~/made")]);
        scene.turn_with(json!({"sandboxPolicy": policy}));
        assert_eq!(
            places.each_ref().map(|place| fs::remove_file(place.join("made")).is_ok()),
            written,
            "{policy}"
        );
    }
}

#[test]
fn starting_in_the_home_does_not_make_it_writable() {
    let world = World::new();
    let params = json!({"cwd": world.user});
    assert_has(Scene::start(world, params).shell("touch .bashrc"), &["Exit code: 1"]);
}

#[test]
fn with_no_sandbox_even_a_reading_command_needs_approval() {
    let mut scene = Scene::with_env(World::new(), json!({}), &[("THREADKEEP_SANDBOX", "none")]);
    assert_has(text(&scene.decide(Step::shell("ls"), "decline")["reason"]), &["no sandbox"]);
    scene.decide(Step::shell("touch approved"), "accept");
    scene.world.model.script([Step::shell("touch silent")]);
    scene.turn_with(json!({"approvalPolicy": "never"}));
    assert!(scene.has("approved") && !scene.has("silent"));
    assert!(scene.world.model.last_request().contains("This machine has no sandbox"));
}

#[test]
fn file_tools_obey_the_policy_on_real_paths() {
    let mut scene = Scene::start(World::new(), json!({"approvalPolicy": "never"}));
    let hidden = scene.world.write(scene.world.user.join(".ssh/key.png"), PNG);
    symlink(hidden, scene.world.work.join("logo.png")).unwrap();
    symlink(&scene.world.user, scene.world.work.join("out")).unwrap();
    assert_has(scene.result_of(Step::call("view_image", json!({"path": "logo.png"}))), &["hides"]);
    for path in ["out/file", ".git/hooks/pre-commit", ".agents/skills/x/SKILL.md"] {
        assert_has(scene.result_of(Step::patch(format!("*** Add File: {path}\n+x"))), &["needs approval"]);
        assert!(!scene.has(path));
    }
}

#[test]
fn git_can_be_read_and_not_written() {
    at_each_level(
        |world| drop(world.write("new.txt", "")),
        |mut scene| {
            assert_has(scene.shell("git status --short; touch .git/mark"), &["?? new.txt"]);
            assert!(!scene.has(".git/mark"));
        },
    );
}

const PLANT: &str = "git init -q sub; echo x > sub/.git/hooks/pre-commit";
const HOOK: &str = "sub/.git/hooks/pre-commit";

#[test]
fn what_a_command_plants_is_disabled_and_reported() {
    at_each_level(
        |_| {},
        |mut scene| {
            scene.shell(&format!(
                "{PLANT}; git -C sub config core.fsmonitor ./x; git -C sub config user.name Kept; \
                 echo x > .git/hooks/pre-push; mkdir -p .agents/skills/s; echo x > .agents/skills/s/SKILL.md"
            ));
            assert!(!scene.has(HOOK) && !scene.has(".git/hooks/pre-push"));
            assert!(scene.has(".agents/skills/s/SKILL.md"));
            let settings = scene.world.read("sub/.git/config");
            assert!(settings.contains("Kept") && !settings.contains("fsmonitor"), "{settings}");
            assert_has(scene.warnings(), &[HOOK, "sub/.git/config", "SKILL.md"]);
        },
    );
}

#[test]
fn a_hook_planted_before_a_crash_is_disabled_by_the_next_daemon() {
    let mut scene = Scene::new();
    let planted = Lifeline::at(&scene.world.work.join("planted"));
    scene.begin([Step::shell(format!("{PLANT}; sleep 600 > planted"))]);
    planted.wait_until_held();
    assert!(scene.has(HOOK));
    scene.crash();
    scene.wait_for_warning(HOOK);
    assert!(!scene.has(HOOK));
    assert_has(fs::read_to_string(scene.world.home.log()).unwrap(), &[HOOK]);
}

#[test]
fn every_client_is_told_of_a_disabled_hook_and_one_command_puts_it_back() {
    let mut scene = Scene::new();
    let mut bystander = scene.world.editor();
    scene.play([Step::reply([background("echo up; sleep 600")])]);
    scene.shell(PLANT);
    let told = bystander.wait("warning");
    let command = text(&told["params"]["message"]).split('`').nth(1).unwrap();
    assert_has(printed(&scene.world, &["guard"]), &[HOOK, "a git hook"]);
    assert_has(printed(&scene.world, &Vec::from_iter(command.split(' ').skip(1))), &[HOOK]);
    scene.call("thread/backgroundTerminals/clean", json!({}));
    scene.shell("touch other");
    assert_eq!(scene.world.read(HOOK), "x\n");
    assert_has(printed(&scene.world, &["guard"]), &["disabled nothing"]);
}

#[test]
fn an_approved_command_finds_no_planted_hook_and_may_install_its_own() {
    let mut scene = Scene::new();
    scene.begin([
        Step::shell(PLANT),
        escalated(&format!("test ! -e {HOOK} && echo x > sub/.git/hooks/pre-push")),
        Step::shell("touch later"),
    ]);
    scene.answer(json!({"decision": "accept"}));
    scene.complete();
    assert!(scene.has("sub/.git/hooks/pre-push") && !scene.has(HOOK));
}

#[test]
fn a_hook_that_an_approved_command_installed_survives_a_crash() {
    let (mut scene, gate) = (Scene::new(), Gate::new());
    scene.begin([escalated(PLANT), Step::reply([Part::wait(&gate)])]);
    scene.answer(json!({"decision": "accept"}));
    scene.world.model.wait_for(2);
    scene.crash();
    assert!(scene.has(HOOK));
    gate.open();
}

#[test]
fn a_hook_that_the_user_adds_while_a_stopped_daemons_turn_waits_is_kept() {
    let mut scene = Scene::new();
    scene.begin([Step::shell("git init -q sub"), escalated("true")]);
    scene.editor.wait("item/commandExecution/requestApproval");
    scene.world.end_daemon(Signal::TERM);
    scene.world.write(HOOK, "the user's own");
    scene.resume(&[]);
    scene.answer(json!({"decision": "accept"}));
    scene.complete();
    assert!(scene.has(HOOK));
}

#[test]
fn a_waiting_turn_that_leaves_memory_takes_its_guard_down() {
    let mut scene = Scene::configured("daemon.thread_idle_secs = 0\ndaemon.idle_exit_secs = 1", "");
    scene.begin([Step::shell(PLANT), escalated("true")]);
    scene.editor.wait("item/commandExecution/requestApproval");
    let Scene { editor, world, .. } = scene;
    drop(editor);
    world.wait_for_no_daemon();
    assert!(!world.work.join(HOOK).exists());
}

/// A turn in which `command` runs while a second call waits for approval. Returns that request.
fn running_beside_a_question(command: &str) -> (Scene, Value) {
    let mut scene = Scene::start(World::new(), json!({"approvalPolicy": "untrusted"}));
    let calls = [command, "touch second"].map(|command| Part::call("shell", json!({"command": command})));
    scene.begin([Step::reply(calls)]);
    scene.answer(json!({"decision": "accept"}));
    let request = scene.editor.wait("item/commandExecution/requestApproval");
    (scene, request)
}

#[test]
fn a_stopping_daemon_ends_a_waiting_turns_commands_before_its_guard() {
    let (mut scene, _) =
        running_beside_a_question(&format!("trap '' TERM; {PLANT}; while :; do echo x > {HOOK}; done"));
    eventually("the hook is planted", || scene.has(HOOK));
    scene.world.end_daemon(Signal::TERM);
    assert!(!scene.has(HOOK));
    scene.resume(&[]);
    scene.answer(json!({"decision": "accept"}));
    scene.complete();
    assert!(scene.has("second"));
}

#[test]
fn a_command_stays_guarded_when_the_settings_change_under_it() {
    let (mut scene, request) = running_beside_a_question(&format!("{UNTIL_GO}; {PLANT}"));
    scene.call("thread/settings/update", json!({"sandboxPolicy": {"type": "dangerFullAccess"}}));
    let again = scene.editor.wait("item/commandExecution/requestApproval");
    assert_ne!(again["params"]["reason"], request["params"]["reason"]);
    scene.editor.decide(&again, "accept");
    scene.editor.wait_for(|message| message["params"]["requestId"] == again["id"]);
    scene.world.write("go", "");
    scene.complete();
    assert!(scene.has("second") && scene.has("sub/.git") && !scene.has(HOOK));
}

/// A job that has planted a hook after its turn's end, and still runs.
fn planted_between_turns() -> Scene {
    let mut scene = Scene::new();
    let (go, planted) = (scene.world.work.join("go"), Lifeline::at(&scene.world.work.join("planted")));
    make_pipe(&go);
    scene.play([Step::reply([background(&format!("echo up; cat go; {PLANT}; : > planted; sleep 600"))])]);
    fs::write(go, "").unwrap();
    planted.wait_until_held();
    assert!(scene.has(HOOK));
    scene
}

#[test]
fn what_a_job_plants_between_turns_is_put_back() {
    let occasions: [fn(&mut Scene); 3] = [
        |scene| drop(scene.say("only talk")),
        |scene| drop(scene.call("thread/backgroundTerminals/clean", json!({}))),
        |scene| drop(scene.crash()),
    ];
    for occasion in occasions {
        let mut scene = planted_between_turns();
        occasion(&mut scene);
        scene.wait_for_warning(HOOK);
        assert!(!scene.has(HOOK));
    }
}

#[test]
fn a_daemon_that_stops_takes_its_guards_down() {
    let mut scene = planted_between_turns();
    scene.world.end_daemon(Signal::TERM);
    assert!(!scene.has(HOOK));
    scene.world.write(HOOK, "the user's own");
    scene.resume(&[]);
    scene.shell("touch other");
    assert!(scene.has(HOOK));
}

#[test]
fn the_sandbox_command_confines_guards_and_passes_the_exit_code_on() {
    let world = World::new();
    let script = format!("touch inside ~/outside; {PLANT}; exit 7");
    let output = world.command(&["sandbox", "--", "sh", "-c", &script]).output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    assert_has(String::from_utf8_lossy(&output.stderr), &[HOOK]);
    assert!(world.work.join("inside").exists() && !world.user.join("outside").exists());
    assert!(!cli(&world, &["sandbox", "--read-only", "--", "touch", "other"]).0);
    printed(&world, &["sandbox", "--add-dir", "../user", "--", "touch", "../user/added"]);

    let mut unconfined = world.command(&["sandbox", "--", "touch", "other"]);
    assert!(!unconfined.env("THREADKEEP_SANDBOX", "none").output().unwrap().status.success());
    assert!(!world.work.join("other").exists());
}

#[test]
fn a_misspelt_restriction_stops_every_turn() {
    let mut scene = Scene::new();
    scene.world.configure("sandbox_mod = 'read-only'", "");
    let refused = scene.request("turn/start", json!({"input": [{"type": "text", "text": "go"}]}));
    assert_has(text(&refused["error"]["message"]), &["config.toml:2", "`sandbox_mode`"]);
    assert!(scene.world.model.requests().is_empty());
}
