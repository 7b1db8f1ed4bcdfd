//! Plan mode's proposals, and the model's questions.

use serde_json::{Value, json};
use threadkeep_scripted::{Part, Step};

use crate::harness::{Client, Ran, World, items_of, message};

const ASK: &str = "item/tool/requestUserInput";

fn ask() -> Step {
    Step::call(
        "request_user_input",
        json!({"questions": [{"id": "store", "question": "Which?", "options": ["a", "b"]}]}),
    )
}

fn answer(client: &mut Client, request: &Value, text: &str) {
    client.send(json!({"id": request["id"], "result": {"answers": {"store": {"answers": [text]}}}}));
}

#[test]
fn a_proposal_is_an_item_of_its_own_in_plan_mode_alone() {
    let world = World::new();
    let pieces = ["Before\n<proposed_", "plan>\n# Title\n", "- step\n</proposed_plan>\nAfter"];
    world.model.otherwise(Step::reply(pieces.map(Part::text)));
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "no plan");
    assert!(editor.items("plan").is_empty());

    let mut params = message(&thread, "plan it");
    let mode = editor.call("collaborationMode/list", json!({}))["data"][0]["mode"].take();
    params["collaborationMode"] = json!({"mode": mode, "settings": {"model": "scripted"}});
    editor.call("turn/start", params);
    editor.next_end();
    assert!(world.model.last_request().all_text().contains("between a line <proposed_plan>"));
    let plan = editor.items("plan")[0].clone();
    assert_eq!(plan["text"], "# Title\n- step\n");
    assert_eq!(plan["text"], editor.streamed("item/plan/delta"));
    assert_eq!(editor.items("agentMessage")[1]["text"], "Before\nAfter");

    world.crash();
    let resumed = world.editor().call("thread/resume", json!({"threadId": thread}));
    assert_eq!(resumed["collaborationMode"]["mode"], "plan");
    assert!(items_of(&resumed["thread"]).contains(&&plan));
}

#[test]
fn a_question_survives_a_restart_and_new_settings_and_the_first_answer_wins() {
    let world = World::new();
    world.model.script([ask()]);
    let mut editor = world.editor();
    let thread = editor.thread(json!({"approvalsReviewer": "auto_review"}));
    let turn = editor.begin(&thread, "go");
    assert_eq!(editor.wait(ASK)["params"]["questions"][0]["options"][1]["label"], "b");
    world.crash();

    let mut first = world.editor();
    let resumed = first.call("thread/resume", json!({"threadId": thread, "sandbox": "read-only"}));
    assert_eq!(resumed["thread"]["status"]["activeFlags"], json!(["waitingOnUserInput"]));
    let mut second = world.joined(&thread);
    let (won, lost) = (first.wait(ASK), second.wait(ASK));
    answer(&mut first, &won, "the first");
    second.wait("serverRequest/resolved");
    answer(&mut second, &lost, "the second");
    assert_eq!(second.finish(&turn)["status"], "completed");
    assert_eq!(world.model.last_request().outputs(), [r#"{"answers":{"store":{"answers":["the first"]}}}"#]);
}

#[test]
fn a_question_does_not_wait_for_an_exec_that_reads_nothing() {
    let world = World::new();
    let mut exec = world.front();
    exec.call("initialize", json!({"clientInfo": {"name": "threadkeep_exec", "version": "1"}}));
    let thread = exec.thread(json!({}));
    world.model.script([ask(), Step::say("I assumed a")]);
    exec.begin(&thread, "go");
    assert!(world.model.wait_for(2).last_output().contains("say what you assumed"));
}

#[test]
fn with_nobody_to_ask_the_model_is_told_to_decide() {
    let world = World::new();
    for (round, arguments) in [&["exec", "task"][..], &["exec", "--detach", "task"]].into_iter().enumerate() {
        world.model.script([ask(), Step::say("I assumed a")]);
        assert_eq!(Ran::of(world.command(arguments)).code, Some(0));
        assert!(world.model.wait_for(2 * round + 2).last_output().contains("say what you assumed"));
    }
}
