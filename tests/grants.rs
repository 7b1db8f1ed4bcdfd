//! Grants that are narrower than leaving the sandbox, and rules that last for a project.

use std::fs;

use serde_json::{Value, json};
use threadkeep_scripted::Step;

use crate::network::Server;
use crate::scene::{Scene, assert_has, cli, escalated, printed, text};

const COMMIT: &str = "git -c user.name=u -c user.email=u@example.invalid commit -q --allow-empty -m";

fn arguments(command: &str, permissions: &Value) -> Value {
    json!({
        "command": command,
        "sandbox_permissions": "with_additional_permissions",
        "additional_permissions": permissions,
        "justification": "it must",
    })
}

fn with(permissions: &Value, command: &str) -> Step {
    Step::call("shell", arguments(command, permissions))
}

fn write(path: &str) -> Value {
    json!({"file_system": {"write": [path]}})
}

/// Runs a turn of one call, and answers its question with the rules that it proposes.
fn always(scene: &mut Scene, step: Step) -> Value {
    scene.begin([step]);
    let mut question = scene.editor.wait("item/commandExecution/requestApproval");
    let words = &question["params"]["proposedExecpolicyAmendment"];
    let decision = json!({"acceptWithExecpolicyAmendment": {"execpolicy_amendment": words}});
    scene.editor.send(json!({"id": question["id"], "result": {"decision": decision}}));
    scene.complete();
    question["params"].take()
}

#[test]
fn a_grant_gives_one_command_what_its_question_names_and_no_more() {
    let mut scene = Scene::new();
    let user = scene.world.user.clone();
    fs::create_dir(user.join("data")).unwrap();
    fs::write(user.join(".pgpass"), "granted").unwrap();
    fs::write(user.join(".vault-token"), "withheld").unwrap();
    std::os::unix::fs::symlink(user.join("data"), scene.world.work.join("link")).unwrap();
    let permissions = json!({"file_system": {"read": ["~/.pgpass", "."], "write": ["link", "."]}});
    let script = "cat ~/.pgpass ~/.vault-token > ~/data/a; touch ~/outside";

    let question = scene.decide(with(&permissions, script), "accept");
    let user = user.display();
    assert_eq!(
        question["reason"],
        format!(
            "It runs inside the sandbox, and may also read the hidden {user}/.pgpass; write {user}/data. The agent's reason: it must"
        )
    );
    assert_eq!(scene.world.read("../user/data/a"), "granted");
    scene.shell("touch ~/data/b");
    assert!(!scene.has("../user/outside") && !scene.has("../user/data/b"));
}

#[test]
fn nobody_is_asked_for_what_is_allowed_already_or_can_never_be() {
    let mut scene = Scene::new();
    scene.play([with(&write("."), "touch a")]);
    assert!(scene.has("a"));
    let home = scene.world.home.path().to_str().unwrap().to_owned();
    for path in [".git/hooks", &home, "~", "/", "a\nIt only reads."] {
        assert_has(scene.result_of(with(&write(path), "touch b")), &["not run"]);
    }
    assert_has(scene.result_of(with(&json!({"files": ["a"]}), "touch b")), &["not valid"]);
    assert!(!scene.has("b") && scene.questions() == 0);
}

#[test]
fn a_rule_for_git_holds_for_the_project_and_hooks_stay_protected() {
    let mut scene = Scene::new();
    assert_has(scene.shell(&format!("{COMMIT} blocked")), &["with_additional_permissions"]);
    let question = always(&mut scene, with(&write(".git"), &format!("{COMMIT} first")));
    assert_has(text(&question["proposedRules"][0]), &["let any command write", "except hooks"]);

    scene.crash();
    scene.thread = scene.editor.thread(json!({"approvalPolicy": "never"}));
    scene.play([with(&write(".git"), &format!("{COMMIT} \"$(echo second)\"; echo x > .git/hooks/pre-push"))]);
    assert_has(scene.shell("git log --format=%s"), &["second\nfirst"]);
    assert!(!scene.has(".git/hooks/pre-push"));
    assert_has(scene.world.model.last_request().all_text(), &["rules always: let any command write"]);

    scene.thread = scene.editor.thread(json!({"sandbox": "read-only"}));
    scene.decide(with(&write(".git"), &format!("{COMMIT} third")), "decline");
}

#[test]
fn a_command_is_granted_one_port_of_this_machine_or_the_whole_network() {
    let (database, other) = (Server::start(), Server::start());
    let visit = |server: &Server| {
        format!(
            r"(exec 3<>/dev/tcp/127.0.0.1/{}; printf 'GET / HTTP/1.0\r\n\r\n' >&3; cat <&3);",
            server.port
        )
    };
    let script = visit(&database) + &visit(&other);
    let reached = || (database.reached().len(), other.reached().len());
    let mut scene = Scene::new();

    let question = scene.decide(with(&json!({"network": {"ports": [database.port]}}), &script), "accept");
    assert_has(text(&question["reason"]), &[&format!("connect to port {} of this machine", database.port)]);
    assert_eq!(reached(), (1, 0));
    scene.shell(&script);
    assert_eq!(reached(), (0, 0));
    scene.decide(with(&json!({"network": {"enabled": true}}), &script), "accept");
    assert_eq!(reached(), (1, 1));
}

#[test]
fn typing_into_a_job_with_a_grant_asks() {
    let mut scene = Scene::new();
    let mut start = arguments("echo up; sh", &write(".git"));
    start["background"] = json!(true);
    scene.decide(Step::call("shell", start), "accept");
    let id = scene.editor.items("commandExecution")[0]["processId"].clone();
    let question = scene.decide(Step::call("job", json!({"id": id, "input": "touch .git/x\n"})), "decline");
    assert_has(text(&question["reason"]), &["may also write"]);
    scene.play([Step::call("job", json!({"id": id, "then": "stop"}))]);
    assert!(!scene.has(".git/x"));
}

#[test]
fn each_part_gets_a_rule_which_holds_in_this_project_until_it_is_removed() {
    let mut scene = Scene::new();
    fs::write(scene.world.user.join(".netrc"), "").unwrap();
    scene.world.write("sub/file", "");
    let question =
        always(&mut scene, escalated("touch ../user/a && git status -s | tail -n1; mkdir -p ../user/b"));
    let rules = ["run `touch ../user/a` outside the sandbox", "run `mkdir -p ../user/b` outside the sandbox"];
    assert_eq!(question["proposedRules"], json!(rules));

    scene.thread = scene.editor.thread(json!({}));
    assert_has(scene.result_of(escalated("mkdir -p ../user/b && cat sub/file")), &["Exit code: 0"]);
    for script in
        ["touch ../user/a ../user/c", "touch ../user/a; cat ../user/.netrc", "cd / && touch ../user/a"]
    {
        scene.decide(escalated(script), "decline");
    }
    for params in [json!({"cwd": scene.world.user}), json!({"config": {"approved_commands": []}})] {
        scene.thread = scene.editor.thread(params);
        scene.decide(escalated("touch ../user/a"), "decline");
    }

    let listed: Value =
        serde_json::from_str(&printed(&scene.world, &["permissions", "list", "--json"])).unwrap();
    assert_eq!(listed[1]["text"], rules[1]);
    assert!(!cli(&scene.world, &["permissions", "remove", "1", "3"]).0);
    assert_has(printed(&scene.world, &["permissions", "remove", "1"]), &["Removed", "touch"]);
    scene.thread = scene.editor.thread(json!({}));
    scene.decide(escalated("touch ../user/a"), "decline");
    assert_has(scene.result_of(escalated("mkdir -p ../user/b")), &["Exit code: 0"]);
}

#[test]
fn a_damaged_file_of_rules_allows_nothing_and_is_not_overwritten() {
    let mut scene = Scene::new();
    let file = scene.world.home.path().join("permissions.json");
    fs::write(&file, "{ damaged").unwrap();
    always(&mut scene, escalated("touch ../user/a"));
    assert_has(scene.warnings(), &["counts only once", "permissions.json"]);
    assert!(scene.has("../user/a"));
    assert_eq!(fs::read_to_string(file).unwrap(), "{ damaged");
    assert_has(cli(&scene.world, &["permissions"]).1, &["line 1 is not valid"]);
}

#[test]
fn what_a_grant_lets_a_command_write_is_guarded_and_can_be_undone() {
    let mut scene = Scene::new();
    let (folder, file) =
        (scene.world.write("../user/data/a", "old"), scene.world.write("../user/.toolrc", "old"));
    let permissions = json!({"file_system": {"write": ["$HOME/data", "~/.toolrc"]}});
    let script =
        "echo new | tee ~/data/a ~/.toolrc; git init -q ~/data/r; echo x > ~/data/r/.git/hooks/pre-commit";
    let question = scene.decide(with(&permissions, script), "accept");
    assert!(scene.has("../user/data/r/.git") && !scene.has("../user/data/r/.git/hooks/pre-commit"));
    assert_eq!(fs::read_to_string(&file).unwrap(), "new\n");
    scene.call("thread/revert", json!({"beforeTurnId": question["turnId"], "restoreFiles": true}));
    assert_eq!([folder, file].map(|path| fs::read_to_string(path).unwrap()), ["old", "old"]);
}
