//! Options, slash commands, and questions from the model and from sub-agents.

use serde_json::{Value, json};
use threadkeep_scripted::{Gate, Part, Step};

use super::Editor;
use crate::agents::{ROOT, cast, spawn, wait};
use crate::harness::{World, escalated};

fn two_questions() -> Step {
    let questions = json!([{"id": "store", "question": "Which?", "options": ["a", "b"]}, {"id": "name", "question": "Named?"}]);
    Step::call("request_user_input", json!({"questions": questions}))
}

fn set(editor: &mut Editor, session: &str, id: &str, value: &str) -> Value {
    let mut set = editor
        .call("session/set_config_option", json!({"sessionId": session, "configId": id, "value": value}));
    let options = set["configOptions"].as_array_mut().unwrap();
    options.iter_mut().find(|option| option["id"] == id).unwrap()["currentValue"].take()
}

#[test]
fn options_pick_the_model_and_plan_mode_and_a_yes_carries_the_plan_out() {
    let world = World::new();
    let (mut editor, session) = Editor::start(&world);
    for (id, value) in [("reasoning_effort", "high"), ("model", "other"), ("collaboration_mode", "plan")] {
        assert_eq!(set(&mut editor, &session, id, value), value);
    }
    world
        .model
        .script([Step::say("<proposed_plan>\nTouch it.\n</proposed_plan>"), Step::shell("touch made")]);
    let prompt = editor.begin(&session, "go");
    assert_eq!(editor.choose("y")["title"], "Carry out this plan?");
    editor.expect_stop(prompt, "end_turn");
    assert!(editor.text("agent_message_chunk").contains("Touch it.") && world.work.join("made").exists());
    assert_eq!(world.model.last_request().body()["model"], "other");
}

#[test]
fn slash_commands_run_skills_undo_files_and_report() {
    let world = World::new();
    world.write(
        ".agents/skills/tidy/SKILL.md",
        "---\nname: tidy\ndescription: Tidies\n---\nSWEEP THE FLOOR\n",
    );
    let (mut editor, session) = Editor::start(&world);
    editor.wait_for_update("available_commands_update", "Tidies");
    world.model.script([Step::shell("touch one two")]);
    editor.prompt(&session, "/tidy the hall");
    assert!(world.model.last_request().contains("SWEEP THE FLOOR"));
    assert_eq!(editor.text("user_message_chunk"), "", "the editor shows its own prompt");

    for (option, is_kept) in [("reject", true), ("y", false)] {
        let prompt = editor.begin(&session, "/undo one");
        editor.choose(option);
        editor.expect_stop(prompt, "end_turn");
        assert_eq!((world.work.join("one").exists(), world.work.join("two").exists()), (is_kept, true));
    }
    let requests = world.model.requests().len();
    for command in
        ["status", "usage", "ps", "agents", "mcp", "skills", "trust", "guard", "goal", "queue", "diff"]
    {
        editor.prompt(&session, &format!("/{command}"));
    }
    assert_eq!(world.model.requests().len(), requests);
    editor.prompt(&session, "/compact");
    editor.prompt(&session, "/review the names");
    editor.prompt(&session, "/tmp is full");
    assert!(world.model.last_request().contains("/tmp is full"));
}

#[test]
fn undo_goes_back_past_the_turn_that_a_childs_answer_began() {
    let (world, gate) = (World::new(), Gate::new());
    let work = Part::call("shell", json!({"command": "touch childs"}));
    let parent = vec![Step::shell("touch parents"), spawn("kid"), Step::say("I wait"), Step::say("All done")];
    cast(&world, [(ROOT, parent), ("/root/kid", vec![Step::reply([Part::wait(&gate), work])])]);
    let (mut editor, session) = Editor::start(&world);
    editor.prompt(&session, "go");
    let mut watcher = world.joined(&session);
    gate.open();
    watcher.wait_for(|message| {
        message["method"] == "turn/completed" && message["params"]["turn"]["woken"] == true
    });
    let made = || ["parents", "childs"].map(|name| world.work.join(name).exists());
    assert_eq!(made(), [true, true]);

    let (mut editor, _) = Editor::start(&world);
    editor.load(&world, &session);
    let prompt = editor.begin(&session, "/undo");
    editor.choose("y");
    editor.expect_stop(prompt, "end_turn");
    assert_eq!(made(), [false, false]);
}

#[test]
fn a_goal_keeps_its_prompt_open_until_it_is_met() {
    let world = World::new();
    let met = Step::call("update_goal", json!({"status": "complete"}));
    world.model.script([Step::shell("true"), Step::say("Not yet."), met, Step::say("Finished.")]);
    let (mut editor, session) = Editor::start(&world);
    editor.prompt(&session, "/goal win");
    let said = editor.text("agent_message_chunk");
    assert!(said.contains("Met the goal") && said.contains("Finished."), "{said}");
}

#[test]
fn the_models_questions_are_buttons_and_then_the_next_message() {
    let world = World::new();
    world.model.script([two_questions()]);
    let (mut editor, session) = Editor::start(&world);
    let prompt = editor.begin(&session, "go");
    assert_eq!(editor.choose("1")["title"], "Which? (1/2)");
    editor.expect_stop(prompt, "end_turn");
    assert!(editor.text("agent_message_chunk").contains("**Named?** (2/2)"));
    editor.prompt(&session, "Larder");
    let told = world.model.last_request().last_output();
    assert!(told.contains('b') && told.contains("Larder"), "{told}");
}

#[test]
fn the_models_questions_are_a_form_where_the_editor_has_those() {
    let world = World::new();
    world.model.script([two_questions()]);
    let (mut editor, session) =
        Editor::start_as(&world, json!({"clientCapabilities": {"elicitation": {"form": {}}}}));
    let prompt = editor.begin(&session, "go");
    let asked = editor.wire.wait("elicitation/create");
    assert_eq!(asked["params"]["requestedSchema"]["properties"]["00"]["oneOf"][1]["const"], "b");
    let result = json!({"action": "accept", "content": {"00": "b", "01_text": "Larder"}});
    editor.wire.send(json!({"jsonrpc": "2.0", "id": asked["id"], "result": result}));
    editor.expect_stop(prompt, "end_turn");
    assert!(world.model.last_request().last_output().contains("Larder"));
}

#[test]
fn a_sub_agents_approval_names_it_and_its_command() {
    let world = World::new();
    cast(&world, [(ROOT, vec![spawn("kid"), wait()]), ("/root/kid", vec![escalated("touch ../user/made")])]);
    let (mut editor, session) = Editor::start(&world);
    let prompt = editor.begin(&session, "go");
    let title = editor.choose("allow")["title"].take();
    assert!(
        title
            .as_str()
            .is_some_and(|text| text.contains("kid asks") && text.ends_with("$ touch ../user/made")),
        "{title}"
    );
    editor.expect_stop(prompt, "end_turn");
    assert!(world.user.join("made").exists());
}
