//! Which skills the model is offered, and how clients change that.

use std::fs;

use serde_json::json;
use threadkeep_scripted::Step;

use crate::harness::{Client, World};

fn skill(name: &str, field: &str) -> String {
    format!("---\nname: {name}\ndescription: about-{name}\n{field}\n---\nbody-of-{name}")
}

fn enabled(editor: &mut Client) -> Vec<String> {
    let listed = editor.call("skills/list", json!({}))["data"][0]["skills"].take();
    let enabled = listed.as_array().unwrap().iter().filter(|skill| skill["enabled"] == true);
    enabled.map(|skill| skill["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_skill_for_explicit_use_is_not_offered_and_comes_when_it_is_named() {
    let world = World::new();
    world.write(".codex/skills/lint/SKILL.md", skill("lint", "disable-model-invocation: false"));
    world.write(".codex/skills/ship/SKILL.md", skill("ship", "disable-model-invocation: True # careful"));
    world.write(".agents/skills/ship-it/SKILL.md", skill("ship-it", ""));
    world.write(
        ".agents/skills/ship-it/agents/openai.yaml",
        "policy:\r\n  allow_implicit_invocation: false\r\n",
    );
    let (mut editor, thread) = world.session();
    assert_eq!(enabled(&mut editor), ["ship-it", "lint", "ship"]);

    editor.turn(&thread, "it costs $5 in $HOME");
    let request = world.model.last_request();
    assert!(
        request.contains("about-lint") && !request.contains("about-ship") && !request.contains("body-of")
    );
    editor.turn(&thread, "now $ship-it.");
    let request = world.model.last_request();
    assert!(request.contains("body-of-ship-it") && !request.contains("name: ship\\n"));
}

#[test]
fn a_client_adds_folders_for_itself_and_switches_skills_for_all() {
    let world = World::new();
    fs::create_dir(world.user.join(".codex")).unwrap();
    fs::write(world.user.join(".codex/config.toml"), "[[skills.config]]\nname = 'off'\nenabled = false")
        .unwrap();
    world.write(".agents/skills/off/SKILL.md", skill("off", ""));
    let own = world.write(".agents/skills/own/SKILL.md", skill("own", ""));
    world.write("extra/more/SKILL.md", skill("more", ""));
    let ((mut editor, thread), mut other) = (world.session(), world.editor());

    editor.assert_refused("skills/extraRoots/set", json!({"extraRoots": ["extra"]}), "absolute");
    editor.call("skills/extraRoots/set", json!({"extraRoots": [world.work.join("extra")]}));
    editor.wait("skills/changed");
    editor.turn(&thread, "go");
    assert!(world.model.last_request().contains("about-more"));
    assert_eq!(enabled(&mut other), ["own"]);

    let written = editor.call("skills/config/write", json!({"path": own, "enabled": false}));
    assert_eq!(written["effectiveEnabled"], false);
    other.wait("skills/changed");
    assert_eq!(enabled(&mut editor), ["more"]);
    editor.call("skills/config/write", json!({"name": "off", "enabled": true}));
    assert_eq!(enabled(&mut other), ["off"]);
}

#[test]
fn a_client_that_has_listed_skills_hears_of_a_new_one() {
    let world = World::new();
    let mut editor = world.editor();
    assert_eq!(enabled(&mut editor), [""; 0]);
    world.write(".codex/skills/new/SKILL.md", skill("new", ""));
    editor.wait("skills/changed");
    assert_eq!(enabled(&mut editor), ["new"]);
}

#[test]
fn a_folders_instructions_in_another_encoding_are_named_when_work_reaches_them() {
    let world = World::new();
    world.write("sub/CLAUDE.md", b"caf\xe9 RULE");
    let (mut editor, thread) = world.session();
    world.model.script([Step::shell("ls sub"), Step::shell("ls -a sub")]);
    editor.turn(&thread, "go");
    assert!(world.model.last_request().contains("RULE"));
    let warnings = editor.params("warning");
    assert!(warnings.len() == 1 && warnings[0]["message"].as_str().unwrap().contains("sub/CLAUDE.md"));
}
