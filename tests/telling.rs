//! What the model is told of its surroundings, and what it can still find after a compaction.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use threadkeep_scripted::{Step, assert_each_extends_the_last};

use crate::harness::{Ran, World};
use crate::scene::{Scene, assert_has};

fn prompt(scene: &Scene) -> String {
    scene.world.model.last_request().all_text()
}

#[test]
fn the_environment_names_the_system_the_repository_and_whether_there_is_ripgrep() {
    let world = World::new();
    world.write(".git/HEAD", "ref: refs/heads/fix/<cents>\n");
    let program = world.write("bin/rg", "");
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", world.work.join("bin").display(), std::env::var("PATH").unwrap());
    let root = format!("<git_root>{}</git_root>", world.work.display());
    let mut scene = Scene::with_env(world, json!({"cwd": "bin"}), &[("PATH", &path)]);
    scene.say("hello");
    assert_has(
        prompt(&scene),
        &[std::env::consts::ARCH, &root, "<branch>fix/&lt;cents&gt;<", "<rg>installed<"],
    );

    scene.world.write(".git/HEAD", "ref: refs/heads/other\n");
    scene.say("again");
    assert_has(prompt(&scene), &["<branch>other<"]);
    assert_each_extends_the_last(&scene.world.model.requests());
}

#[test]
fn an_empty_dot_git_above_the_workspace_is_no_repository() {
    let world = World::new();
    std::fs::remove_dir_all(world.work.join(".git")).unwrap();
    std::fs::create_dir(world.work.join(".git")).unwrap();
    world.write(".gitignore", "*.log\n");
    world.write("inner/kept.log", "mine\n");
    let mut scene = Scene::start(world, json!({"cwd": "inner"}));
    let turn = scene.play([Step::shell("rm kept.log")]);
    assert_has(prompt(&scene), &["<git_root>none</git_root>"]);
    scene.call("thread/revert", json!({"beforeTurnId": turn, "restoreFiles": true}));
    assert_eq!(scene.world.read("inner/kept.log"), "mine\n");
}

#[test]
fn the_permissions_give_the_standing_rules_and_say_whether_anybody_answers() {
    let mut scene = Scene::configured("approved_commands = [['cargo', 'test']]", "");
    scene.say("hello");
    assert_has(prompt(&scene), &["`cargo test`", "approval is asked for", "localhost"]);

    assert_eq!(Ran::of(scene.world.command(&["exec", "hello"])).code, Some(0));
    assert_has(prompt(&scene), &["`cargo test`", "Nobody can approve more", "Nobody will answer a question"]);
    assert!(!prompt(&scene).contains("approval is asked for"));
}

#[test]
fn a_subfolders_instructions_come_once_when_work_first_reaches_it() {
    let mut scene = Scene::new();
    for folder in ["", "billing/", "billing/tax/", "web app/", "docs/", "unused/"] {
        scene.world.write(format!("{folder}AGENTS.md"), format!("RULE OF /{folder}."));
    }
    scene.world.write("billing/tax/rates.py", "");
    scene.play([
        Step::shell("cat billing/tax/rates.py 2> /dev/null"),
        Step::shell("cd billing && ls 'web app' .."),
        Step::patch("*** Add File: docs/new/page.md\n+text"),
    ]);
    let told = prompt(&scene);
    for folder in ["", "billing/", "billing/tax/", "web app/", "docs/"] {
        assert_eq!(told.matches(&format!("RULE OF /{folder}.")).count(), 1, "{folder}");
    }
    assert!(!told.contains("unused/."));

    scene.crash();
    scene.world.write("docs/AGENTS.md", "A NEW RULE");
    scene.shell("ls billing docs");
    assert_eq!(prompt(&scene).matches("RULE OF /billing/.").count(), 1);
    assert_has(prompt(&scene), &["A NEW RULE"]);
    assert_each_extends_the_last(&scene.world.model.requests());
    scene.world.model.last_request().assert_calls_are_answered();
}

#[test]
fn instructions_are_not_read_outside_the_project_or_through_a_link_to_a_hidden_file() {
    let mut scene = Scene::new();
    scene.world.write("../user/AGENTS.md", "OUTSIDE");
    let key = scene.world.write("../user/.ssh/key", "HIDDEN");
    scene.world.write("linked/file", "");
    std::os::unix::fs::symlink(key, scene.world.work.join("linked/AGENTS.md")).unwrap();
    std::os::unix::fs::symlink("../user", scene.world.work.join("away")).unwrap();
    scene.shell("ls ../user linked away/ linked/../../user");
    assert!(!prompt(&scene).contains("OUTSIDE") && !prompt(&scene).contains("HIDDEN"));
}

#[test]
fn a_compaction_keeps_the_users_words_and_recall_finds_the_rest() {
    let mut scene = Scene::new();
    scene.say("Never touch the billing folder.");
    scene.say(&format!("A long log: {}", "12345 ".repeat(20_000)));
    scene.play([Step::shell("seq 500; echo the-port-is-$((4000 + 321)); seq 500")]);
    scene.say(&"filler ".repeat(9_000));
    let offers_recall =
        |scene: &Scene| scene.world.model.last_request().body()["tools"].to_string().contains("recall");
    assert!(!offers_recall(&scene));
    for _ in 0..2 {
        scene.world.model.script([Step::say("We looked around.")]);
        assert_eq!(scene.compact()["status"], "completed");
        scene.say("carry on");
    }
    let told = prompt(&scene);
    assert_eq!(told.matches("Never touch the billing folder.").count(), 1);
    assert!(offers_recall(&scene) && !told.contains("12345") && !told.contains("4321"));

    scene.crash();
    let found = scene.result_of(Step::call("recall", json!({"query": "THE-PORT-IS 4321"})));
    assert_has(&found, &["[result]", "the-port-is-4321"]);
    let entry: usize = found.split(' ').nth(1).unwrap().parse().unwrap();
    assert_has(scene.result_of(Step::call("recall", json!({"entry": entry}))), &["499\n500\nthe-port"]);
}

#[test]
fn a_call_written_as_text_is_asked_for_and_never_run() {
    let mut scene = Scene::new();
    let written = || Step::say(r#"{"name": "shell", "arguments": {"command": "touch written"}}"#);
    scene.play([written(), Step::shell("touch real")]);
    assert!(scene.has("real") && !scene.has("written"));
    assert_has(scene.world.model.requests()[1].all_text(), &["nothing ran"]);

    scene.world.model.otherwise(written());
    scene.say("go");
    assert_eq!(scene.world.model.requests().len(), 3 + 3);
    assert_has(scene.warnings(), &["as text"]);
    assert!(!scene.has("written"));
}

#[test]
fn an_empty_reply_is_asked_for_again_and_only_so_often() {
    let mut scene = Scene::new();
    scene.play([Step::reply([]), Step::shell("touch real")]);
    assert!(scene.has("real"));
    assert_has(scene.world.model.requests()[1].all_text(), &["was empty"]);

    scene.world.model.otherwise(Step::reply([]));
    scene.begin([]);
    assert_has(scene.failure().to_string(), &["are empty"]);
    assert_eq!(scene.world.model.requests().len(), 3 + 3);
}

fn on_ollama(settings: &str, size: &str, window: u64) -> Scene {
    let world = World::new();
    world.configure(settings, "kind = 'ollama'");
    let model = json!({"name": "scripted", "context_length": window, "details": {"parameter_size": size}});
    world.model.route("/api/ps", Step::http(200, json!({"models": [model]})));
    world.model.route("/api/show", Step::http(200, json!({"parameters": "top_k  20\ntemperature    0.25"})));
    Scene::start(world, json!({}))
}

#[test]
fn a_small_model_or_window_gets_a_lean_prompt_and_any_on_ollama_its_own_sampling() {
    for (settings, size, window, is_lean) in [
        ("", "3.1B", 32_768, true),
        ("", "30.5B", 4096, true),
        ("", "30.5B", 32_768, false),
        ("models.scripted.lean = false", "3.1B", 8192, false),
        ("models.scripted.lean = true", "30.5B", 32_768, true),
    ] {
        let mut scene = on_ollama(settings, size, window);
        scene.say("hello");
        let request = scene.world.model.last_request();
        assert_eq!(request.raw.len() < 1800, is_lean, "{settings} {size} {window}: {}", request.raw.len());
        assert!(request.raw.len() < 8500, "{}", request.raw.len());
        assert_eq!((&request.body()["temperature"], request.body().get("top_p")), (&json!(0.25), None));
    }
}

#[test]
fn a_small_model_that_only_shows_a_command_is_asked_once_to_run_it() {
    let mut scene = on_ollama("", "3.1B", 8192);
    let advice = || Step::say("Run this:\n```sh\ntouch shown\n```\nThat will do it.");
    scene.world.model.script([advice(), advice()]);
    scene.say("make the file");
    assert_eq!(scene.world.model.requests().len(), 2);
    assert!(!scene.has("shown"));

    scene.crash();
    scene.play([Step::say("I will look:"), Step::shell("echo plum")]);
    assert_has(scene.last_output(), &["It printed:\nplum"]);
    assert_each_extends_the_last(&scene.world.model.requests());
}
