//! `threadkeep exec` as a script sees it.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use threadkeep_scripted::{Gate, Part, Step, assert_each_extends_the_last};

use crate::harness::{Client, Ran, World, escalated, eventually};

/// With no config.toml, and every built-in provider pointed at the scripted endpoint.
fn unconfigured(world: &World, local_path: &str) -> Command {
    std::fs::remove_file(world.home.config()).unwrap();
    let mut command = world.command(&["exec", "hi"]);
    command.env("OPENAI_BASE_URL", world.model.base_url());
    command.env("CODEX_OSS_BASE_URL", format!("http://127.0.0.1:{}{local_path}", world.model.port()));
    command
}

/// An `exec` whose request the model holds, and an editor that has joined its thread.
fn held(world: &World, arguments: &[&str], gate: &Gate, then: Part) -> (Child, Client) {
    let count = world.model.requests().len();
    world.model.script([Step::reply([Part::wait(gate), then])]);
    let exec = Ran::start(world.command(arguments));
    world.model.wait_for(count + 1);
    let mut editor = world.editor();
    let listed = editor.call("thread/list", json!({"sourceKinds": ["exec"]}));
    editor.rejoin(listed["data"][0]["id"].as_str().unwrap());
    (exec, editor)
}

#[test]
fn the_answer_is_on_stdout_and_progress_on_stderr() {
    let world = World::new();
    world
        .model
        .script([Step::reply([Part::text("Looking."), Part::shell("echo $((6 * 7))")]), Step::say("Found.")]);
    let ran = Ran::of(world.command(&["exec", "look"]));
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(0), "Found.\n"));
    assert!(ran.stderr.contains("Looking.") && ran.stderr.contains("6 * 7"), "{ran:#?}");
}

#[test]
fn piped_input_is_the_prompt_or_follows_it() {
    let world = World::new();
    for (arguments, prompt) in
        [(&["exec"][..], "piped"), (&["exec", "-"], "piped"), (&["exec", "see"], "see\n\npiped")]
    {
        let mut command = world.command(arguments);
        command.stdin(Stdio::piped());
        let mut exec = Ran::start(command);
        exec.stdin.take().unwrap().write_all("\u{feff}piped".as_bytes()).unwrap();
        assert_eq!(Ran::finish(exec).code, Some(0));
        assert_eq!(world.model.last_request().texts().pop().unwrap().1, prompt);
    }
    Ran::of(world.command(&["exec"])).assert_fails(1, "there is no task");
}

#[test]
fn a_failed_turn_exits_1_with_no_answer_and_resume_picks_it_up() {
    let world = World::new();
    world.model.script([Step::reply([Part::text("part"), Part::CutShort("content_filter".into())])]);
    let failed = Ran::of(world.command(&["exec", "task"]));
    failed.assert_fails(1, "content_filter");
    assert_eq!(failed.stdout, "");
    assert_eq!(Ran::of(world.command(&["exec", "resume", "--last"])).stdout, "done\n");
    let thread = world.model.last_request().body()["prompt_cache_key"].as_str().unwrap().to_owned();
    assert_eq!(Ran::of(world.command(&["exec", "resume", &thread[..20], "more"])).stdout, "done\n");
    assert_each_extends_the_last(&world.model.requests());
    Ran::of(world.command(&["exec", "resume", "ffff", "more"])).assert_fails(1, "ffff");
}

#[test]
fn review_names_its_subject_and_prints_the_findings() {
    let world = World::new();
    for (arguments, subject) in [
        (&["exec", "review"][..], "To review: the uncommitted changes"),
        (&["exec", "review", "--base", "trunk"], "the merge base with the branch"),
        (&["exec", "review", "--commit", "abc123", "--title", "Fix"], "To review: the commit"),
        (&["exec", "review", "the locking"], "To review: the locking"),
    ] {
        world.model.script([Step::say("No faults.")]);
        assert_eq!(Ran::of(world.command(arguments)).stdout, "No faults.\n");
        assert!(world.model.last_request().contains(subject), "{arguments:?}");
    }
    assert!(Ran::of(world.command(&["undo", "--dry-run"])).stdout.contains("the answer “No faults.”"));
    Ran::of(world.command(&["exec", "review", "--base", "trunk", "words"])).assert_fails(2, "--base");
    Ran::of(world.command(&["exec", "review", "--goal"])).assert_fails(1, "--goal");
    Ran::of(world.command(&["review"])).assert_fails(1, "threadkeep exec review");
}

#[test]
fn fork_goes_on_in_a_copy_and_leaves_the_original() {
    let world = World::new();
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "apricot");
    let has = |word: &str| world.model.last_request().contains(word);
    assert_eq!(Ran::of(world.command(&["exec", "fork", &thread, "damson"])).stdout, "done\n");
    assert!(has("apricot") && has("damson"));

    let copy = Ran::of(world.command(&["exec", "fork", &thread])).stdout;
    assert_eq!(world.model.requests().len(), 2);
    assert_eq!(Ran::of(world.command(&["exec", "resume", copy.trim_end(), "quince"])).stdout, "done\n");
    assert!(has("apricot") && has("quince") && !has("damson"));
    editor.turn(&thread, "more");
    assert!(has("apricot") && !has("damson") && !has("quince"));
}

#[test]
fn with_no_configuration_a_key_is_enough() {
    let world = World::new();
    let mut command = unconfigured(&world, "/absent/v1");
    command.env("OPENAI_API_KEY", "sesame");
    assert_eq!(Ran::of(command).stdout, "done\n");
    assert_eq!(world.model.last_request().header("authorization"), Some("Bearer sesame"));
}

#[test]
fn search_before_the_commands_name_makes_the_search_live() {
    let world = World::new();
    for (arguments, is_live) in [(&["exec", "task"][..], false), (&["--search", "exec", "task"], true)] {
        let mut command = world.command(arguments);
        command.args(["-c", "model_providers.scripted.web_search=true"]);
        assert_eq!(Ran::of(command).code, Some(0));
        let tools = world.model.last_request().body()["tools"].to_string();
        assert!(tools.contains(&format!(r#""external_web_access":{is_live}"#)), "{tools}");
    }
}

#[test]
fn with_no_key_a_running_local_server_is_used() {
    let world = World::new();
    let ran = Ran::of(unconfigured(&world, "/v1"));
    assert_eq!(ran.stdout, "done\n", "{ran:#?}");
    assert_eq!(world.model.last_request().header("authorization"), None);
}

#[test]
fn with_no_provider_a_few_lines_say_how_to_get_one() {
    let world = World::new();
    world.model.route("/absent/v1/models", Step::error(404, "nothing here"));
    let ran = Ran::of(unconfigured(&world, "/absent/v1"));
    ran.assert_fails(1, "OPENAI_API_KEY");
    assert!(ran.stderr.contains("ollama pull") && ran.stderr.lines().count() < 10, "{ran:#?}");
}

#[test]
fn a_signal_interrupts_the_turn() {
    let world = World::new();
    let (exec, mut editor) = held(&world, &["exec", "task"], &Gate::new(), Part::text("late"));
    kill_process(Pid::from_child(&exec), Signal::TERM).unwrap();
    Ran::finish(exec).assert_fails(128 + 15, "exec resume");
    assert_eq!(editor.wait("turn/completed")["params"]["turn"]["status"], "interrupted");
}

#[test]
fn a_detached_turn_outlives_the_command() {
    let (world, gate) = (World::new(), Gate::new());
    world.model.script([Step::reply([Part::wait(&gate), Part::text("late")])]);
    let ran = Ran::of(world.command(&["exec", "--detach", "task"]));
    assert_eq!(ran.code, Some(0));
    let mut editor = world.joined(ran.stdout.trim_end());
    gate.open();
    assert_eq!(editor.wait("turn/completed")["params"]["turn"]["status"], "completed");
}

#[test]
fn the_daemons_death_exits_1_and_says_how_to_go_on() {
    let world = World::new();
    let (exec, _editor) = held(&world, &["exec", "task"], &Gate::new(), Part::text("late"));
    world.crash();
    Ran::finish(exec).assert_fails(1, "exec resume");
}

#[test]
fn alone_it_declines_what_needs_approval() {
    let world = World::new();
    world.model.script([escalated("touch ~/outside")]);
    let ran = Ran::of(world.command(&["exec", "-c", "approval_policy=on-request", "task"]));
    assert!(ran.code == Some(0) && ran.stderr.contains("declined"), "{ran:#?}");
    assert!(!world.user.join("outside").exists());
}

#[test]
fn it_leaves_an_approval_to_an_editor_that_has_joined() {
    let (world, gate) = (World::new(), Gate::new());
    let call = json!({"command": "touch ~/outside", "sandbox_permissions": "require_escalated", "justification": "j"});
    let arguments = ["exec", "-c", "approval_policy=on-request", "task"];
    let (mut exec, mut editor) = held(&world, &arguments, &gate, Part::call("shell", call));
    gate.open();
    let request = editor.wait("item/commandExecution/requestApproval");
    let mut progress = std::io::BufRead::lines(std::io::BufReader::new(exec.stderr.take().unwrap()));
    assert!(progress.any(|line| line.unwrap().contains("nobody to ask")));
    editor.decide(&request, "accept");
    eventually("exec ends", || exec.try_wait().unwrap().is_some());
    assert!(world.user.join("outside").exists());
}

#[test]
fn flags_change_a_resumed_thread_that_an_editor_has_open() {
    let world = World::new();
    let mut editor = world.editor();
    let thread = editor.thread(json!({"sandbox": "read-only"}));
    editor.turn(&thread, "one");
    world.write("inner/kept", "");
    world.model.script([Step::shell("echo a > made && echo b > ~/added")]);
    let added = world.user.to_str().unwrap();
    let flags = ["-m", "other", "-s", "workspace-write", "-C", "inner", "--add-dir", added];
    let ran = Ran::of(world.command(&[&["exec", "resume", &thread, "two"][..], &flags].concat()));
    assert!(ran.stderr.contains("other (scripted), workspace-write"), "{ran:#?}");
    assert_eq!(world.model.last_request().body()["model"], "other");
    assert_eq!(world.read("inner/made") + &world.read(world.user.join("added")), "a\nb\n");
}

#[test]
fn a_message_for_another_provider_never_goes_to_the_threads_own() {
    let world = World::new();
    world.configure("", &format!("[model_providers.near]\nbase_url = '{}'", world.model.base_url()));
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "one");
    let arguments = ["exec", "resume", &thread, "private", "-c", "model_provider=near"];
    Ran::of(world.command(&arguments)).assert_fails(1, "its provider stays `scripted`");
    assert_eq!(world.model.requests().len(), 1);
    editor.call("thread/unsubscribe", json!({"threadId": thread}));
    let ran = Ran::of(world.command(&arguments));
    assert!(ran.code == Some(0) && ran.stderr.contains("(near)"), "{ran:#?}");
}

#[test]
fn a_deleted_directory_does_not_make_the_root_a_workspace() {
    let world = World::new();
    let run = |arguments: &str| {
        let (ours, mut shell) = (world.command(&[]), Command::new("sh"));
        let script = format!("mkdir gone && cd gone && rmdir ../gone && exec \"$0\" exec {arguments}");
        shell.args(["-c", &script]).arg(ours.get_program()).current_dir(&world.work).stdin(Stdio::null());
        shell.env_clear().envs(ours.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Ran::of(shell)
    };
    run("task").assert_fails(1, "deleted");
    assert!(world.model.requests().is_empty());
    assert_eq!(run("-C \"$HOME\" task").stdout, "done\n");
}

#[test]
fn a_slip_on_the_command_line_is_named_before_any_request() {
    let world = World::new();
    world.write("schema.json", "3");
    for (arguments, code, reason) in [
        (&["exec", "fix", "the", "test"][..], 2, "goes in quotes"),
        (&["fix", "it"], 2, "goes in quotes"),
        (&["exec", "-o", "absent/answer", "task"], 2, "its folder does not exist"),
        (&["exec", "-o", ".", "task"], 2, "it is a folder"),
        (&["exec", "--output-schema", "schema.json", "task"], 1, "a JSON object"),
        (&["exec", "one", "resume", "--last", "two"], 1, "on each side"),
        (&["--add-dir", ".", "exec", "task"], 1, "after the command's name"),
        (&["sandbox", "--add-dir", "absent", "true"], 2, "absent"),
    ] {
        Ran::of(world.command(arguments)).assert_fails(code, reason);
    }
    assert!(world.model.requests().is_empty());
}

#[test]
fn a_completed_turn_is_not_also_failed_when_its_file_cannot_be_written() {
    let world = World::new();
    world.write("out/kept", "");
    assert_eq!(Ran::of(world.command(&["exec", "-o", "answer", "task"])).code, Some(0));
    assert_eq!(world.read("answer"), "done");
    world.model.script([Step::shell("rm -r out")]);
    let ran = Ran::of(world.command(&["exec", "--json", "-o", "out/answer", "task"]));
    ran.assert_fails(1, "cannot write the answer");
    assert!(ran.stdout.contains("turn.completed") && !ran.stdout.contains("turn.failed"), "{ran:#?}");
}

#[test]
fn joining_a_waiting_turn_declines_once_and_counts_only_new_tokens() {
    let world = World::new();
    world.model.script([escalated("touch ~/outside").tokens(7000), Step::say("Left.").tokens(300)]);
    let (mut editor, thread) = world.session();
    editor.begin(&thread, "one");
    editor.wait("item/commandExecution/requestApproval");
    editor.call("thread/unsubscribe", json!({"threadId": thread}));
    let ran = Ran::of(world.command(&["exec", "resume", &thread, "two"]));
    assert!(
        ran.stderr.matches("nobody to ask").count() == 1 && ran.stderr.contains("tokens: 300 in"),
        "{ran:#?}"
    );
    let ran = Ran::of(world.command(&["exec", "resume", &thread, "three"]));
    assert!(ran.stderr.contains("tokens: 100 in"), "{ran:#?}");
}
