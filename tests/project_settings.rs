//! A project's own settings: what restricts applies, and the rest waits for trust.

use serde_json::json;
use threadkeep_scripted::Step;

use crate::harness::{Client, Ran, World, escalated};

fn warnings(client: &Client) -> Vec<&str> {
    client.params("warning").iter().map(|warning| warning["message"].as_str().unwrap()).collect()
}

#[test]
fn a_read_only_project_is_not_written_whatever_a_request_names() {
    let world = World::new();
    let (mut editor, older) = world.session();
    world.write(".codex/config.toml", "sandbox_mode = 'read-only'");
    let threads = [older, editor.thread(json!({})), editor.thread(json!({"sandbox": "workspace-write"}))];
    for thread in &threads {
        world.model.script([Step::shell("touch made")]);
        editor.turn(thread, "go");
        assert!(!world.work.join("made").exists());
    }
    let told = warnings(&editor);
    assert!(told.len() == 2 && told.iter().all(|text| text.contains(".codex/config.toml:1")), "{told:?}");

    let mut lifted = Client::spawn(world.command(&["-c", "sandbox_mode=workspace-write", "app-server"]));
    lifted = lifted.initialized();
    assert_eq!(lifted.call("thread/start", json!({}))["sandbox"]["type"], "workspaceWrite");
}

#[test]
fn what_widens_waits_for_trust_and_again_after_an_edit() {
    let world = World::new();
    let settings = "sandbox_mode = 'danger-full-access'\n";
    world.write(".threadkeep/config.toml", settings);
    let mut editor = world.editor();
    let sandbox = |editor: &mut Client| editor.call("thread/start", json!({}))["sandbox"]["type"].take();

    let thread = editor.thread(json!({"sandbox": "workspace-write"}));
    editor.turn(&thread, "one");
    editor.turn(&thread, "two");
    let told = warnings(&editor);
    assert!(told.len() == 1 && told[0].contains("sandbox_mode in .threadkeep/config.toml"), "{told:?}");
    assert_eq!(sandbox(&mut editor), "workspaceWrite");

    let shown = editor.call("project/trust/read", json!({}));
    assert_eq!((&shown["needsTrust"], &shown["files"][0]["text"]), (&json!(true), &json!(settings)));
    editor.call("project/trust/write", json!({"trusted": true, "expectedHash": shown["hash"]}));
    assert_eq!(sandbox(&mut editor), "dangerFullAccess");

    world.write(".threadkeep/config.toml", format!("{settings}model = 'other'"));
    assert_eq!(sandbox(&mut editor), "workspaceWrite");
    let stale = json!({"trusted": true, "expectedHash": shown["hash"]});
    editor.assert_refused("project/trust/write", stale, "changed since");

    let trusted = Ran::of(world.command(&["trust"]));
    assert!(trusted.stdout.contains("| model = 'other'"), "{trusted:#?}");
    assert_eq!(sandbox(&mut editor), "dangerFullAccess");
    let read = editor.call("config/read", json!({"cwd": world.work}));
    assert_eq!(read["origins"]["model"]["name"]["type"], "project");
    Ran::of(world.command(&["trust", "--revoke"]));
    assert_eq!(sandbox(&mut editor), "workspaceWrite");
}

#[test]
fn the_paths_that_a_projects_permission_profile_denies_are_hidden_with_no_trust() {
    let world = World::new();
    let profile =
        "[permissions.p]\nextends = ':workspace'\nfilesystem.':workspace_roots'.'**/*.key' = 'deny'";
    world.write(".codex/config.toml", format!("default_permissions = 'p'\n{profile}"));
    world.write("a/b/server.key", "DENIED");
    world.write("a/b/server.txt", "ALLOWED");
    let ran = Ran::of(world.command(&["sandbox", "cat", "a/b/server.key", "a/b/server.txt"]));
    assert_eq!(ran.stdout, "ALLOWED");
}

#[test]
fn a_setting_with_no_effect_is_named_once_and_stays_in_doctor() {
    let world = World::new();
    world.configure("personality = 'friendly'", "");
    world.write(".codex/config.toml", "file_opener = 'none'");
    let told = || {
        let (mut editor, _) = world.session();
        editor.catch_up();
        editor
            .params("configWarning")
            .iter()
            .map(|warning| warning["summary"].to_string())
            .collect::<Vec<_>>()
    };
    let first = told();
    assert!(
        first.len() == 2 && ["`personality`", "`file_opener`"].iter().all(|key| first.concat().contains(key))
    );
    assert_eq!(told(), [""; 0]);
    assert!(Ran::of(world.command(&["doctor"])).stdout.contains("`personality`"));
}

#[test]
fn the_automatic_reviewer_gets_the_users_policy() {
    let world = World::new();
    world.configure("approvals_reviewer = 'auto_review'\nauto_review.policy = 'NEVER-PUSH'", "");
    let (mut editor, thread) = world.session();
    world.model.script([escalated("true"), Step::say(r#"{"approve": false}"#)]);
    editor.turn(&thread, "go");
    assert!(world.model.requests()[1].contains("NEVER-PUSH"));
}
