//! Approval policies, decisions, remembered rules and automatic review.

use serde_json::{Value, json};
use threadkeep_scripted::{Part, Step};

use crate::harness::World;
use crate::scene::{Scene, assert_has, escalated};

const OUTSIDE: &str = "echo ran >> ~/log";

fn under(policy: impl Into<Value>) -> Scene {
    Scene::start(World::new(), json!({"approvalPolicy": policy.into()}))
}

fn runs_outside(scene: &Scene) -> usize {
    std::fs::read_to_string(scene.world.user.join("log")).unwrap_or_default().lines().count()
}

fn granular(sandbox: bool) -> Value {
    json!({"granular": {"sandbox_approval": sandbox, "rules": true, "mcp_elicitations": true}})
}

fn remember(words: &[&str]) -> Value {
    json!({"acceptWithExecpolicyAmendment": {"execpolicy_amendment": words}})
}

#[test]
fn policies_that_ask_do_so_only_to_leave_the_sandbox() {
    for policy in [json!("on-request"), json!("on-failure"), granular(true)] {
        let mut scene = under(policy);
        scene.play([Step::shell("touch a"), Step::patch("*** Add File: b\n+b"), Step::shell(OUTSIDE)]);
        assert_eq!((scene.questions(), runs_outside(&scene)), (0, 0));
        let question = scene.decide(escalated(OUTSIDE), "accept");
        assert_eq!((&question["command"], &question["reason"]), (&json!(OUTSIDE), &json!("it must")));
        assert_eq!(runs_outside(&scene), 1);
    }
}

#[test]
fn policies_that_never_ask_refuse() {
    for policy in [json!("never"), granular(false)] {
        let mut scene = under(policy);
        assert_has(scene.result_of(escalated(OUTSIDE)), &["allows no asking"]);
        assert_has(scene.shell(OUTSIDE), &["nobody can approve"]);
        assert_eq!((scene.questions(), runs_outside(&scene)), (0, 0));
    }
}

#[test]
fn untrusted_asks_for_all_but_reading_and_what_it_allows_stays_confined() {
    let mut scene = under("untrusted");
    assert_has(scene.shell("ls -a | head -n 5; git status"), &["Exit code: 0"]);
    for command in ["touch a", "ls > a", "ls $(touch a)", "find . -fprint a"] {
        scene.decide(Step::shell(command), "decline");
    }
    scene.decide(Step::patch("*** Add File: a\n+a"), "decline");
    assert!(!scene.has("a"));
    scene.decide(Step::shell(format!("touch a; {OUTSIDE}")), "accept");
    assert!(scene.has("a") && runs_outside(&scene) == 0);
}

#[test]
fn accept_is_for_once_decline_goes_on_and_cancel_ends_the_turn() {
    let mut scene = Scene::new();
    scene.decide(escalated(OUTSIDE), "accept");
    scene.decide(escalated(OUTSIDE), "decline");
    assert_has(scene.last_output(), &["declined"]);
    assert_eq!(scene.editor.items("commandExecution")[1]["status"], "declined");

    let arguments = json!({"command": OUTSIDE, "sandbox_permissions": "require_escalated"});
    scene.begin([Step::reply([Part::call("shell", arguments), Part::shell("touch after")])]);
    scene.answer(json!({"decision": "cancel"}));
    assert_eq!(scene.end()["status"], "interrupted");
    scene.say("next");
    scene.world.model.last_request().assert_calls_are_answered();
    assert!(runs_outside(&scene) == 1 && !scene.has("after"));
}

#[test]
fn an_answer_that_makes_no_sense_is_a_no() {
    let mut scene = Scene::new();
    scene.decide(escalated(OUTSIDE), "sure");
    assert_eq!(runs_outside(&scene), 0);
}

#[test]
fn consent_for_the_session_outlasts_a_restart_and_not_a_change_of_policy_or_a_fork() {
    let mut scene = Scene::new();
    scene.decide(escalated(OUTSIDE), "acceptForSession");
    scene.crash();
    scene.play([escalated(OUTSIDE)]);
    assert_eq!(runs_outside(&scene), 2);
    scene.decide(escalated(&format!("{OUTSIDE} again")), "decline");

    let fork = scene.call("thread/fork", json!({}))["thread"]["id"].as_str().unwrap().to_owned();
    let parent = std::mem::replace(&mut scene.thread, fork);
    scene.decide(escalated(OUTSIDE), "decline");
    scene.thread = parent;
    scene.turn_with(json!({"approvalPolicy": "untrusted"}));
    scene.decide(escalated(OUTSIDE), "decline");
    assert_eq!(runs_outside(&scene), 2);
}

#[test]
fn a_remembered_prefix_must_match_every_command_of_a_script() {
    let mut scene = Scene::new();
    scene.world.write("x", "");
    let question = scene.decide(escalated("git status --short"), remember(&["git", "status"]));
    assert_eq!(question["proposedExecpolicyAmendment"], json!(["git", "status"]));
    assert_has(scene.result_of(escalated("git status -b && git status")), &["Exit code: 0"]);
    for script in [
        "git status && rm x",
        "git status $(rm x)",
        "git status `rm x`",
        "git status\nrm x",
        "git status > x",
        "PATH=. git status",
        "git statusx",
    ] {
        scene.decide(escalated(script), "decline");
    }
    assert!(scene.has("x"));
}

#[test]
fn a_prefix_allowed_inside_the_sandbox_does_not_allow_leaving_it() {
    let mut scene = under("untrusted");
    scene.decide(Step::shell("touch a"), remember(&["touch"]));
    scene.shell("touch b");
    scene.decide(escalated("touch c"), "decline");
    assert!(scene.has("b") && !scene.has("c"));
}

#[test]
fn the_configurations_rules_hold_under_never_and_not_in_plan_mode() {
    let mut scene = Scene::configured("approval_policy = 'never'\napproved_commands = [['touch']]", "");
    scene.play([escalated("touch ../user/allowed")]);
    scene.world.model.script([escalated("touch planned"), Step::shell("touch planned")]);
    scene.turn_with(json!({"collaborationMode": {"mode": "plan", "settings": {"model": "scripted"}}}));
    assert!(scene.has("../user/allowed") && !scene.has("planned"));
}

#[test]
fn a_patch_outside_the_workspace_asks_and_consent_covers_only_its_files() {
    let mut scene = Scene::new();
    scene.decide(Step::patch("*** Add File: ../user/a\n+one"), "acceptForSession");
    scene.play([Step::patch("*** Update File: ../user/a\n-one\n+two")]);
    scene.decide(Step::patch("*** Add File: ../user/b\n+one"), "decline");
    assert!(scene.world.read("../user/a") == "two\n" && !scene.has("../user/b"));
}

#[test]
fn typing_into_a_job_outside_the_sandbox_asks() {
    let mut scene = Scene::new();
    let start =
        json!({"command": "echo up; sh", "background": true, "sandbox_permissions": "require_escalated"});
    scene.decide(Step::call("shell", start), "accept");
    let id = scene.editor.items("commandExecution")[0]["processId"].clone();
    scene.decide(Step::call("job", json!({"id": id, "input": format!("{OUTSIDE}\n")})), "decline");
    scene.play([Step::call("job", json!({"id": id, "then": "stop"}))]);
    assert_eq!(runs_outside(&scene), 0);
}

#[test]
fn automatic_review_sees_the_request_and_no_tool_output_and_never_asks_the_client() {
    let mut scene = Scene::start(World::new(), json!({"approvalsReviewer": "auto_review"}));
    scene.world.write("notes", "PERSUASION");
    scene.world.model.script([
        Step::shell("cat notes"),
        escalated(OUTSIDE),
        Step::say(r#"{"approve": true}"#),
    ]);
    scene.say("write my log");
    let review = &scene.world.model.requests()[2];
    assert_has(review.all_text(), &["write my log", OUTSIDE]);
    assert!(!review.contains("PERSUASION") && review.tools().is_empty());

    for verdict in [
        Step::say(r#"{"approve": false, "reason": "no need"}"#),
        Step::say("Yes, I think so."),
        Step::shell("true"),
        Step::error(400, "broken"),
    ] {
        scene.play([escalated(OUTSIDE), verdict]);
        assert_has(scene.last_output(), &["automatic review"]);
    }
    assert_eq!((scene.questions(), runs_outside(&scene)), (0, 1));
}
