//! Approval policies, decisions, remembered rules and automatic review.

use serde_json::{Value, json};
use threadkeep_scripted::{Gate, Part, Step};

use crate::harness::{World, eventually};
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
        assert_eq!(question["command"], OUTSIDE);
        assert_eq!(
            question["reason"],
            "It runs outside the sandbox, with your full access. The agent's reason: it must"
        );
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
    assert_eq!(question["proposedExecpolicyAmendment"], json!(["git", "status", "--short"]));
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

const ASK: &str = "item/commandExecution/requestApproval";
const YES: &str = r#"{"approve": true}"#;

fn plan_mode() -> Value {
    json!({"collaborationMode": {"mode": "plan", "settings": {"model": "scripted"}}})
}

/// A turn whose command is with the automatic reviewer, which says yes once the gate opens.
fn under_review(gate: &Gate) -> Scene {
    let mut scene = Scene::start(World::new(), json!({"approvalsReviewer": "auto_review"}));
    scene.begin([escalated(OUTSIDE), Step::reply([Part::wait(gate), Part::text(YES)])]);
    scene.world.model.wait_for(2);
    scene
}

#[test]
fn the_reviewer_of_one_thread_stays_out_of_another() {
    let mut scene = Scene::new();
    scene.editor.thread(json!({"approvalsReviewer": "auto_review"}));
    scene.decide(escalated(OUTSIDE), "decline");
    assert_eq!((scene.world.model.requests().len(), runs_outside(&scene)), (2, 0));
}

#[test]
fn taking_review_back_moves_a_question_under_review_to_the_user() {
    let gate = Gate::new();
    let mut scene = under_review(&gate);
    scene.call("thread/settings/update", json!({"approvalsReviewer": "user"}));
    gate.open();
    scene.answer(json!({"decision": "decline"}));
    scene.complete();
    assert_eq!(runs_outside(&scene), 0);
}

#[test]
fn plan_mode_stops_a_call_under_review() {
    let gate = Gate::new();
    let mut scene = under_review(&gate);
    scene.call("thread/settings/update", plan_mode());
    gate.open();
    scene.complete();
    assert_eq!(scene.editor.items("commandExecution")[0]["status"], "declined");
    assert_eq!(runs_outside(&scene), 0);
}

#[test]
fn an_open_question_is_judged_again_when_the_rules_change() {
    for (change, runs) in [
        (plan_mode(), 0),
        (json!({"approvalPolicy": "never"}), 0),
        (json!({"cwd": "../user"}), 0),
        (json!({"sandboxPolicy": {"type": "dangerFullAccess"}}), 1),
    ] {
        let mut scene = Scene::new();
        scene.begin([escalated(OUTSIDE)]);
        let question = scene.editor.wait(ASK);
        scene.call("thread/settings/update", change);
        assert_eq!(scene.editor.wait("serverRequest/resolved")["params"]["requestId"], question["id"]);
        scene.editor.decide(&question, "accept");
        scene.complete();
        assert_eq!((scene.questions(), runs_outside(&scene)), (1, runs));
    }
}

#[test]
fn a_change_that_has_no_bearing_on_consent_leaves_the_question_open() {
    let mut scene = Scene::new();
    scene.begin([escalated(OUTSIDE)]);
    let question = scene.editor.wait(ASK);
    scene.call("thread/settings/update", json!({"effort": "low"}));
    scene.editor.decide(&question, "accept");
    scene.complete();
    assert_eq!((scene.questions(), runs_outside(&scene)), (1, 1));
}

#[test]
fn a_client_that_accepts_everything_is_not_asked_and_not_left_waiting() {
    let world = World::new();
    let (editor, thread) = world.session();
    drop(editor);
    let mut sdk = world.front();
    sdk.call("initialize", json!({"clientInfo": {"name": "codex_python_sdk", "version": "1"}}));
    assert_eq!(sdk.call("thread/start", json!({}))["approvalsReviewer"], "auto_review");
    assert_eq!(sdk.call("thread/resume", json!({"threadId": thread}))["approvalsReviewer"], "user");
    eventually("the editor has left", || sdk.call("daemon/status", json!({}))["clients"] == 1);
    world.model.script([escalated(OUTSIDE)]);
    sdk.turn(&thread, "go");
    assert_eq!(sdk.items("commandExecution")[0]["status"], "declined");
    assert!(sdk.params(ASK).is_empty());
}

#[test]
fn the_log_has_a_span_for_each_turn_effect_and_approval_and_none_of_their_words() {
    let mut scene = Scene::new();
    scene.decide(escalated("echo WORDS"), "accept");
    let log = || std::fs::read_to_string(scene.world.home.log()).unwrap();
    eventually("the turn's span has closed", || log().contains("status=Completed"));
    assert_has(
        log(),
        &[&scene.thread, r#"effect{name="request"}"#, r#"effect{name="run"}"#, r#"reviewer="user""#],
    );
    assert!(!log().contains("WORDS") && !log().contains("it must"));
}
