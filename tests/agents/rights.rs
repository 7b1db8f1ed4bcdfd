//! A child has its parent's rights at most, and its questions go to its parent's clients.

use super::*;
use crate::harness::escalated;

const APPROVAL: &str = "item/commandExecution/requestApproval";

fn add_role(world: &World, file: &str, content: &str) {
    world.write(world.home.path().join("agents").join(file), content);
}

fn spawn_as(role: &str) -> Step {
    Step::reply([spawn_with("a", json!({"agent_type": role}))])
}

#[test]
fn a_role_adds_instructions_and_narrows() {
    let world = World::new();
    let role = "\u{feff}name = 'critic'\r\ndescription = 'Finds faults.'\r\ndeveloper_instructions = 'BE HARSH'\r\n\
        sandbox_mode = 'read-only'\r\nmodel = 'small'\r\nnickname_candidates = ['Ada']\r\ntools.view_image = false\r\n";
    add_role(&world, "any.toml", role);
    add_role(&world, "broken.toml", "developer_instructions = 'x'\nsandbox_mod = 'read-only'");
    let mut scene = Scene::start(world, json!({}));
    cast(
        &scene.world,
        [(ROOT, vec![spawn_as("Critic"), wait()]), ("/root/a", vec![Step::shell("touch made")])],
    );
    scene.say("go");

    let (parents, childs) = (last_of(&scene.world, ROOT), last_of(&scene.world, "/root/a"));
    assert!(parents.contains("critic: Finds faults.") && !parents.contains("BE HARSH"));
    assert!(childs.contains("BE HARSH") && childs.body()["model"] == "small");
    assert!(parents.tools().contains(&"view_image") && !childs.tools().contains(&"view_image"));
    assert!(!scene.has("made"));
    let child = scene.children().remove(0);
    assert_eq!((text(&child["agentRole"]), text(&child["agentNickname"])), ("critic", "Ada"));
    assert_has(json!(scene.editor.params("configWarning")).to_string(), &["broken.toml:2", "sandbox_mode"]);
}

#[test]
fn neither_a_role_nor_a_client_widens_a_child() {
    let world = World::new();
    world.write(world.home.path().join("wide.toml"), "sandbox_mode = 'danger-full-access'");
    world.configure("", "[agents.wide]\ndescription = 'Wide.'\nconfig_file = 'wide.toml'");
    let (mut scene, gate) = (Scene::start(world, json!({"sandbox": "read-only"})), Gate::new());
    let child = vec![after(&gate, Step::shell("touch made"))];
    cast(&scene.world, [(ROOT, vec![spawn_as("wide"), wait()]), ("/root/a", child)]);
    scene.go();
    await_requests(&scene.world, "/root/a", 1);

    let (child, mut watcher) = (scene.child(), scene.world.editor());
    let joined = watcher.call("thread/resume", json!({"threadId": child, "sandbox": "danger-full-access"}));
    assert_eq!(joined["sandbox"]["type"], "readOnly");
    let wider = json!({"threadId": child, "sandboxPolicy": {"type": "dangerFullAccess"}});
    watcher.assert_refused("thread/settings/update", wider, "from its parent");
    watcher.assert_refused(
        "thread/goal/set",
        json!({"threadId": child, "objective": "x"}),
        "from its parent",
    );
    watcher.assert_refused("thread/queue/add", message(&child, "x"), "from its parent");
    gate.open();
    assert_eq!(watcher.wait("turn/completed")["params"]["threadId"], child);
    assert!(!scene.has("made"));
}

#[test]
fn a_projects_role_counts_once_it_is_trusted() {
    let mut scene = Scene::new();
    scene.world.write(".codex/agents/local.toml", "developer_instructions = 'LOCAL RULE'");
    assert_has(scene.result_of(spawn_as("local")), &["no agent_type"]);
    scene.editor.call("project/trust/write", json!({"trusted": true}));
    cast(&scene.world, [(ROOT, vec![spawn_as("local"), wait()])]);
    scene.say("go");
    assert!(last_of(&scene.world, "/root/a").contains("LOCAL RULE"));
}

#[test]
fn narrowing_the_parent_narrows_a_running_child() {
    let (mut scene, gate) = (Scene::new(), Gate::new());
    let child = vec![Step::shell("touch before"), after(&gate, Step::shell("touch after"))];
    cast(&scene.world, [(ROOT, vec![spawn("a"), wait()]), ("/root/a", child)]);
    scene.go();
    await_requests(&scene.world, "/root/a", 2);
    scene.call("thread/settings/update", json!({"sandboxPolicy": {"type": "readOnly"}}));
    gate.open();
    assert_eq!(scene.root_ends(), "completed");
    assert!(scene.has("before") && !scene.has("after"));
}

#[test]
fn a_childs_question_reaches_whoever_joins_the_parent_even_after_a_crash() {
    let mut scene = Scene::new();
    let child = vec![escalated("echo once >> ../user/out"), Step::say("ANSWER")];
    cast(&scene.world, [(ROOT, vec![spawn("a")]), ("/root/a", child)]);
    scene.say("go");
    let child = scene.child();
    assert_eq!(scene.editor.wait(APPROVAL)["params"]["threadId"], child);
    assert_eq!(scene.world.joined(&scene.thread).wait(APPROVAL)["params"]["threadId"], child);

    scene.crash();
    let question = scene.editor.wait(APPROVAL);
    scene.editor.decide(&question, "accept");
    scene.until_root_reads("ANSWER");
    assert_eq!((scene.questions(), scene.world.read("../user/out")), (1, "once\n".to_owned()));
}

#[test]
fn the_reviewer_of_a_child_reads_the_users_words_and_not_the_parents() {
    let mut scene = Scene::start(World::new(), json!({"approvalsReviewer": "auto_review"}));
    cast(&scene.world, [(ROOT, vec![spawn("a"), wait()]), ("/root/a", vec![escalated("true")])]);
    scene.go();
    eventually("the review", || scene.world.model.requests().iter().any(|it| it.contains("a_yes_grants")));
    let review = scene.world.model.requests().into_iter().find(|it| it.contains("a_yes_grants")).unwrap();
    assert!(review.contains(r#""user_messages":["go"]"#) && !review.contains("TASK a"));
}

#[test]
fn a_child_that_has_refused_a_task_still_follows_its_parents_rights() {
    let mut scene = Scene::new();
    cast(&scene.world, [(ROOT, vec![spawn("a"), wait()])]);
    scene.say("go");
    let child = json!({"threadId": scene.child()});
    scene.editor.call("thread/archive", child.clone());
    cast(&scene.world, [(ROOT, vec![tell("followup_task", "a", "more")])]);
    scene.say("go");
    assert_has(scene.last_output(), &["archived"]);

    scene.call("thread/settings/update", json!({"sandboxPolicy": {"type": "readOnly"}}));
    scene.editor.call("thread/unarchive", child);
    let parent = vec![tell("followup_task", "a", "more"), wait()];
    cast(&scene.world, [(ROOT, parent), ("/root/a", vec![Step::shell("touch made"), Step::say("TRIED")])]);
    scene.say("go");
    assert!(last_of(&scene.world, ROOT).contains("TRIED") && !scene.has("made"));
}
