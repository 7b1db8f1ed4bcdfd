//! What models really send to the tools that change files: no slip does damage or passes as success.

use serde_json::{Value, json};
use threadkeep_scripted::Step;

use crate::harness::World;
use crate::scene::{Scene, assert_has, background, escalated};

fn edit(path: &str, old: &str, new: &str) -> Step {
    Step::call("edit", json!({"path": path, "old_string": old, "new_string": new}))
}

fn here_document(body: &str) -> String {
    format!("apply_patch <<EOF\n*** Begin Patch\n{body}\n*** End Patch\nEOF\n")
}

fn undo(scene: &mut Scene, turn: &str) -> Value {
    scene.call("thread/revert", json!({"beforeTurnId": turn, "restoreFiles": true}))
}

#[test]
fn each_family_is_offered_its_edit_tool_and_may_call_either() {
    for (model, offered, other) in [
        ("gpt-4.1", "apply_patch", "edit"),
        ("qwen3-coder", "edit", "apply_patch"),
        ("unheard-of", "edit", "apply_patch"),
    ] {
        let mut scene = Scene::start(World::new(), json!({"model": model}));
        scene.play([
            edit("f", "", "one\n"),
            Step::patch("*** Update File: f\n-one\n+two"),
            edit("f", "two", "three"),
        ]);
        let request = scene.world.model.last_request();
        assert!(request.tools().contains(&offered) && !request.tools().contains(&other), "{model}");
        assert_eq!((scene.world.read("f").as_str(), scene.editor.items("fileChange").len()), ("three\n", 3));
    }
}

#[test]
fn an_edit_is_approved_shown_and_undone_as_a_patch_is() {
    let mut scene = Scene::new();
    scene.world.write("f", "one\r\ntwo\r\ntwo\r\n");
    assert_has(scene.result_of(edit("f", "two", "2")), &["lines 2 and 3"]);
    let turn = scene.play([edit("f", "one\ntwo", "1\n2")]);
    assert_eq!(scene.world.read("f"), "1\r\n2\r\ntwo\r\n");
    assert_has(scene.editor.items("fileChange").last().unwrap().to_string(), &["-one", "+1"]);
    undo(&mut scene, &turn);
    assert_eq!(scene.world.read("f"), "one\r\ntwo\r\ntwo\r\n");

    for (decision, is_made) in [("decline", false), ("accept", true)] {
        scene.decide(edit("../user/outside", "", "x"), decision);
        assert_eq!(scene.has("../user/outside"), is_made);
    }
}

#[test]
fn a_patch_sent_as_a_script_is_never_run_by_the_shell() {
    let mut scene = Scene::new();
    scene.world.write("notes", "precious\n");
    scene.world.write("reset.sh", "echo > notes\ntrue\n");
    let patch = "*** Begin Patch\n*** Update File: reset.sh\n echo > notes\n-true\n+false\n*** End Patch";
    assert_has(scene.shell(&format!("apply_patch\n{patch}")), &["Nothing was run: from line 2"]);
    assert_has(scene.shell(patch), &["M reset.sh"]);
    assert_eq!(scene.world.read("notes"), "precious\n");
}

#[test]
fn apply_patch_works_anywhere_in_a_script_with_items_and_undo() {
    let mut scene = Scene::new();
    scene.world.write(".gitignore", "ignored\n");
    scene.world.write("ignored/f", "one\n");
    let update = here_document("*** Update File: f\n-one\n+$HOME `id`");
    let add = here_document("*** Add File: $name\n+new");
    let turn =
        scene.play([Step::shell(format!("cd ignored\n{update}cat f\nfor name in a b; do\n{add}done"))]);
    assert_has(scene.last_output(), &["Exit code: 0\nSuccess.\nM f\n$HOME `id`\n", "A a", "A b"]);
    let items = scene.editor.items("fileChange");
    assert!(items.len() == 3 && items.iter().all(|item| item["status"] == "completed"), "{items:?}");
    undo(&mut scene, &turn);
    assert!(scene.world.read("ignored/f") == "one\n" && !scene.has("ignored/a"));

    scene
        .play([Step::reply([background(&format!("{}sleep 600", here_document("*** Add File: early\n+x")))])]);
    assert!(scene.has("early"));
}

#[test]
fn a_patch_in_a_script_has_the_rights_of_the_script_and_its_failure_is_told() {
    let mut scene = Scene::new();
    let script = format!("true\n{}echo tests pass", here_document("*** Add File: ../user/outside\n+x"));
    assert_has(
        scene.shell(&script),
        &["Exit code: 0\nA patch in the script was not applied", "outside the folders"],
    );
    assert!(!scene.has("../user/outside") && scene.editor.items("commandExecution")[0]["status"] == "failed");
    scene.decide(escalated(&script), "accept");
    assert!(scene.has("../user/outside"));
}

#[test]
fn a_command_runs_in_the_folder_that_was_meant_or_not_at_all() {
    let mut scene = Scene::new();
    scene.world.write("out/keep", "");
    scene.world.write("web/out/stale", "");
    let remove = |folder: &str| Step::call("shell", json!({"command": "rm -r out", folder: "web"}));
    assert_has(scene.result_of(remove("location")), &["no argument `location`"]);
    scene.play([remove("cwd")]);
    assert!(scene.has("out/keep") && !scene.has("web/out"));
}

#[test]
fn a_command_that_the_shell_would_misread_is_not_run() {
    let mut scene = Scene::new();
    scene.world.write("notes", "rm notes\n");
    for (command, refusal) in [
        (json!("@@ -1,2 +1,2 @@\n echo > notes\n-true\n+false"), "the script is a patch"),
        (json!("```bash\ncat notes\n```"), "code fence"),
        (json!(["rm", "-f", "stale", "&&", "cat", "notes"]), "one string"),
        (json!(["rm", "-f", "stale", ";", "cat", "notes"]), "one string"),
    ] {
        assert_has(scene.result_of(Step::call("shell", json!({"command": command}))), &[refusal]);
        assert_eq!(scene.world.read("notes"), "rm notes\n");
    }
    let find = json!({"command": ["find", "notes", "-exec", "cat", "{}", ";"]});
    assert_has(scene.result_of(Step::call("shell", find)), &["Exit code: 0\nrm notes"]);
}

#[test]
fn apply_patch_is_found_with_a_dash_and_by_a_login_shell() {
    let mut scene = Scene::new();
    scene.world.write("../user/.bash_profile", "PATH=/usr/bin:/bin\n");
    scene.shell(&format!("bash -lc '{}'", here_document("*** Add File: login\n+x")));
    scene.shell(&format!("{}true", here_document("*** Add File: dash\n+x").replace('_', "-")));
    assert!(scene.has("login") && scene.has("dash"));
}
