use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use threadkeep_protocol::ConfigEdit;
use threadkeep_protocol::MergeStrategy::{Replace, Upsert};

use super::*;
use crate::testing::World;

fn request(key: &str, value: Value, merge_strategy: MergeStrategy) -> ConfigBatchWriteParams {
    let edits = vec![ConfigEdit { key_path: key.into(), value, merge_strategy }];
    ConfigBatchWriteParams { edits, ..Default::default() }
}

#[track_caller]
fn check(before: &str, key: &str, value: Value, merge: MergeStrategy, after: &str) {
    let world = World::new();
    let file = world.write("home/config.toml", before);
    edit(&world.sources, &request(key, value, merge)).unwrap();
    assert_eq!(fs::read_to_string(file).unwrap(), after);
}

#[test]
fn comments_layout_and_line_ends_stay() {
    check("# a\nmodel  = 'x' # b\n\n# c\n", "model", json!("y"), Replace, "# a\nmodel  = \"y\" # b\n\n# c\n");
    check("\u{feff}# a\r\nmodel = 'x'\r\n", "model", json!("y"), Replace, "\u{feff}# a\r\nmodel = \"y\"\r\n");
    check("tui = { a = 1 } # c\n", "tui.a", json!(2), Replace, "tui = { a = 2 } # c\n");
    check("[tui] # c\na = 1\n", "model", json!("y"), Replace, "model = \"y\"\n[tui] # c\na = 1\n");
    check("# only a comment\n", "model", json!("y"), Replace, "# only a comment\nmodel = \"y\"\n");
}

#[test]
fn removing_a_key_keeps_the_comments_above_it() {
    check(
        "# mine\n\nmodel = 'x'\nreview_model = 'y'\n",
        "model",
        Value::Null,
        Replace,
        "# mine\n\nreview_model = 'y'\n",
    );
    check("# mine\n[mcp_servers.a]\ncommand = 'a'\n", "mcp_servers.a", Value::Null, Replace, "# mine\n");
    check("model = 'x'\n", "tui.a.b", Value::Null, Replace, "model = 'x'\n");
}

#[test]
fn a_table_is_replaced_or_merged() {
    let before = "[tui]\na = 1 # c\nb = 2\n";
    check(before, "tui", json!({"a": 3}), Upsert, "[tui]\na = 3 # c\nb = 2\n");
    check(before, "tui", json!({"a": 3}), Replace, "[tui]\na = 3 # c\n");
    check(
        "",
        r#"projects."/a.b".trust_level"#,
        json!("trusted"),
        Upsert,
        "[projects.\"/a.b\"]\ntrust_level = \"trusted\"\n",
    );
}

#[test]
fn a_link_and_a_mode_stay_and_a_new_file_is_private() {
    let world = World::new();
    let mode = |path| fs::metadata(world.path(path)).unwrap().mode() & 0o777;
    world.write("dotfiles/other", "");
    world.link("home/config.toml", "dotfiles/t.toml");
    edit(&world.sources, &request("model", json!("x"), Replace)).unwrap();
    assert_eq!(mode("dotfiles/t.toml"), 0o600);
    fs::set_permissions(world.path("dotfiles/t.toml"), fs::Permissions::from_mode(0o640)).unwrap();
    edit(&world.sources, &request("model", json!("y"), Replace)).unwrap();
    assert_eq!(fs::read_to_string(world.path("dotfiles/t.toml")).unwrap(), "model = \"y\"\n");
    assert!(world.path("home/config.toml").is_symlink() && mode("dotfiles/t.toml") == 0o640);
}

#[test]
fn a_refused_edit_writes_nothing() {
    let mut world = World::new();
    world.sources.overrides = vec!["sandbox_mode=read-only".into()];
    let file = world.write("home/config.toml", "model = 'x'\n");
    let good = request("model", json!("y"), Replace);
    let mut batch = request("sandbox_mode", json!("open"), Replace);
    batch.edits.insert(0, good.edits[0].clone());
    for (request, code) in [
        (batch, "configValidationError"),
        (request("profiles.p.model", json!(1), Replace), "configValidationError"),
        (request("tui", json!({"a": REDACTED}), Replace), "configValidationError"),
        (request("a..b", json!(1), Replace), "configValidationError"),
        (
            ConfigBatchWriteParams { expected_version: Some("old".into()), ..good.clone() },
            "configVersionConflict",
        ),
        (
            ConfigBatchWriteParams { file_path: Some(world.path("user/.codex/config.toml")), ..good },
            "configLayerReadonly",
        ),
    ] {
        assert_eq!(edit(&world.sources, &request).unwrap_err().code(), code);
        assert_eq!(fs::read_to_string(&file).unwrap(), "model = 'x'\n");
    }
}

#[test]
fn the_version_read_permits_a_write_and_an_override_is_reported() {
    let mut world = World::new();
    world.sources.overrides = vec!["model=flag".into()];
    let read = |world: &World| {
        Config::load(world.sources.clone()).unwrap().describe(true).layers.unwrap()[1].version.clone()
    };
    let request = ConfigBatchWriteParams {
        expected_version: Some(read(&world)),
        ..request("model", json!("y"), Replace)
    };
    let written = edit(&world.sources, &request).unwrap();
    assert_eq!((written.status, written.version), (WriteStatus::OkOverridden, read(&world)));
}

#[test]
fn writers_at_once_lose_nothing() {
    let world = World::new();
    let sources = &world.sources;
    std::thread::scope(|scope| {
        for n in 0..8 {
            scope.spawn(move || edit(sources, &request(&format!("tui.k{n}"), json!(n), Replace)).unwrap());
        }
    });
    assert_eq!(fs::read_to_string(world.path("home/config.toml")).unwrap().matches(" = ").count(), 8);
}
