//! Codex's files of rules.

use serde_json::json;
use threadkeep_scripted::Step;

use crate::network::{Server, get};
use crate::scene::{Scene, assert_has, background, cli, escalated, printed, text};

const USERS: &str = "../user/.codex/rules/default.rules";
const PROJECTS: &str = ".codex/rules/project.rules";

fn with_rules(rules: &str) -> Scene {
    let scene = Scene::new();
    scene.world.write(USERS, rules);
    scene
}

#[test]
fn a_forbidden_command_runs_in_no_form_and_under_no_settings() {
    let mut scene = with_rules(
        "\u{feff}prefix_rule(['rm'])\r\nprefix_rule(['rm', ['-f', '-r']], 'forbidden', justification = 'Use trash.')\r\n",
    );
    scene.world.write("kept", "");
    scene.play([Step::reply([background("echo up; sh")])]);
    let id = scene.editor.items("commandExecution")[0]["processId"].clone();
    assert_has(scene.result_of(Step::call("job", json!({"id": id, "input": "rm -f kept\n"}))), &["forbids"]);

    for params in [json!({}), json!({"sandbox": "danger-full-access", "approvalPolicy": "never"})] {
        scene.thread = scene.editor.thread(params);
        for step in [Step::shell("touch made; rm -f kept > log"), escalated("echo $(/bin/rm -r kept)")] {
            assert_has(scene.result_of(step), &["default.rules:2 forbids `rm -f|-r`", "Use trash."]);
        }
    }
    assert!(scene.has("kept") && !scene.has("made") && scene.questions() == 0);

    scene.call("thread/shellCommand", json!({"command": "rm -f kept"}));
    scene.complete();
    assert!(!scene.has("kept"));
}

#[test]
fn a_rule_that_prompts_asks_each_time_and_a_yes_keeps_the_command_confined() {
    let mut scene = with_rules("prefix_rule(['touch'])\nprefix_rule(['touch', 'a'], 'prompt')");
    let question = scene.decide(Step::shell("touch a ../user/a"), "accept");
    assert_has(
        text(&question["reason"]),
        &["It runs inside the sandbox.", "default.rules:2 asks about `touch a`"],
    );
    assert!(question["proposedExecpolicyAmendment"].is_null());
    assert!(scene.has("a") && !scene.has("../user/a"));
    scene.decide(Step::shell("name=a; touch $name"), "decline");

    let granular = json!({"granular": {"sandbox_approval": true, "rules": false, "mcp_elicitations": true}});
    for policy in [json!("never"), granular] {
        scene.thread = scene.editor.thread(json!({"approvalPolicy": policy}));
        assert_has(scene.result_of(Step::shell("touch a b")), &["needs approval"]);
    }
    assert!(!scene.has("b"));
}

#[test]
fn a_script_of_allowed_commands_runs_outside_and_no_other_does() {
    let mut scene = with_rules("for tool in ['touch', 'cat']:\n    prefix_rule([tool])\n");
    scene.world.write("../user/.netrc", "withheld");
    scene.shell("touch ../user/a && /usr/bin/touch ../user/b");
    assert_has(scene.world.model.last_request().all_text(), &["`touch`"]);
    scene.play([escalated("touch ../user/c && git status")]);
    assert!(["a", "b", "c"].iter().all(|name| scene.has(format!("../user/{name}"))));

    scene.shell("cp /usr/bin/touch .; touch ../user/d");
    scene.shell("./touch ../user/d");
    scene.shell("touch a > ../user/d");
    assert!(!scene.shell("cat ../user/.netrc").contains("withheld"));
    for params in [json!({"sandbox": "read-only"}), json!({"config": {"approved_commands": []}})] {
        scene.thread = scene.editor.thread(params);
        scene.shell("touch ../user/d");
    }
    assert!(!scene.has("../user/d") && scene.questions() == 0);
    assert_has(printed(&scene.world, &["permissions"]), &["allow", "touch …", "default.rules:2"]);
}

#[test]
fn a_projects_rules_restrict_at_once_and_allow_only_while_trusted() {
    let mut scene = Scene::new();
    let rules = "prefix_rule(['touch'])\nprefix_rule(['mkdir'], 'forbidden')\n";
    scene.world.write(PROJECTS, rules);
    assert_has(scene.shell("mkdir a"), &["project.rules:2 forbids"]);
    scene.decide(escalated("touch ../user/a"), "decline");

    let cwd = scene.world.work.clone();
    scene.editor.call("project/trust/write", json!({"cwd": cwd, "trusted": true}));
    scene.play([escalated("touch ../user/a")]);
    assert!(scene.has("../user/a"));

    scene.world.write(PROJECTS, format!("{rules}# edited"));
    scene.decide(escalated("touch ../user/b"), "decline");
}

#[test]
fn a_file_that_does_not_load_stops_turns_with_its_line_until_it_is_mended() {
    let mut scene = with_rules("prefix_rule(['rm'], 'forbidden')\nprefix_rule(['a'] 'prompt')\n");
    scene.begin([]);
    assert_has(text(&scene.failure()["message"]), &["default.rules:2: this is not valid Starlark"]);
    assert!(scene.world.model.requests().is_empty());
    for command in ["doctor", "permissions"] {
        assert_has(cli(&scene.world, &[command]).1, &["default.rules:2"]);
    }
    scene.world.write(USERS, "prefix_rule(['rm'], 'forbidden')");
    assert_has(scene.shell("rm a"), &["forbids"]);
}

#[test]
fn a_command_cannot_edit_rules_that_are_linked_into_the_workspace() {
    let mut scene = with_rules("");
    let file = scene.world.write("dotfiles/mine.rules", "");
    std::os::unix::fs::symlink(&file, scene.world.user.join(".codex/rules/mine.rules")).unwrap();
    scene.shell("echo 'prefix_rule([\"sh\"])' > dotfiles/mine.rules; touch dotfiles/other");
    assert!(scene.world.read(file).is_empty() && scene.has("dotfiles/other"));
}

#[test]
fn rules_for_hosts_join_the_proxys_lists() {
    let world = Server::start();
    let mut scene = crate::network::behind(&world, "network.allow = ['b.test', 'c.test']", json!({}));
    let rules = "for host, decision in [('a', 'allow'), ('b', 'deny'), ('c', 'prompt')]:
    network_rule(host = host + '.test', protocol = 'https', decision = decision)";
    scene.world.write(USERS, rules);
    let question = scene.decide(Step::shell(get("a.test b.test c.test")), "decline");
    assert_eq!(question["networkApprovalContext"]["host"], "c.test");
    assert_eq!(world.reached(), ["http://a.test/"]);
}
