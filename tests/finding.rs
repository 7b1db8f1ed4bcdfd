//! Search, `threadkeep threads` and `threadkeep doctor`.

use serde_json::{Value, json};
use threadkeep_scripted::Step;

use crate::scene::{Scene, assert_has, cli, list, printed, text};

fn search(scene: &mut Scene, term: &str) -> Vec<Value> {
    list(&scene.editor.call("thread/search", json!({"searchTerm": term}))["data"]).to_vec()
}

#[test]
fn messages_commands_and_changed_paths_are_found() {
    let mut scene = Scene::new();
    scene.world.write("make.sh", "touch generated_table.rs");
    scene.world.model.script([
        Step::shell("sh make.sh --frobnicate"),
        Step::patch("*** Add File: src/patched.rs\n+x"),
        Step::say("Le café est prêt. 数据库连接失败 データベース"),
    ]);
    scene.say("fix parseHttpHeader in snake_case_name");
    let thread = scene.thread.clone();
    scene.thread = scene.editor.thread(json!({}));
    scene.say("something else");
    scene.crash();
    for term in [
        "parseHttpHeader",
        "snake_case_name",
        "--frobnicate",
        "src/patched.rs",
        "generated_table.rs",
        "café",
        "连接",
        "データ",
    ] {
        let found = search(&mut scene, term);
        assert_eq!(found.len(), 1, "{term}");
        assert_eq!(found[0]["thread"]["id"], thread);
        assert_has(text(&found[0]["snippet"]), &[term]);
    }
    for term in ["\"", "zzz AND (", "zzz*", "NEAR(zzz", "col:zzz", "'; --zzz"] {
        assert!(search(&mut scene, term).is_empty(), "{term}");
    }
}

#[test]
fn threads_are_listed_searched_shown_archived_and_deleted_from_the_command_line() {
    let mut scene = Scene::new();
    scene.world.model.script([Step::shell("echo pl''um"), Step::say("It is \u{1b}[31m ripe.")]);
    scene.say("check the orchard");
    let (world, id) = (&scene.world, &*scene.thread);
    assert_has(printed(world, &["threads", "list", "--here"]), &["check the orchard"]);
    assert_has(printed(world, &["threads", "search", "ripe"]), &[&id[..8]]);
    let shown = printed(world, &["threads", "show", &id[..8]]);
    assert!(shown.contains("ripe") && !shown.contains("plum") && !shown.contains('\u{1b}'), "{shown}");
    assert_has(printed(world, &["threads", "export", id]), &["plum"]);

    printed(world, &["threads", "archive", id]);
    assert!(!printed(world, &["threads", "list"]).contains("orchard"));
    assert_has(printed(world, &["threads", "search", "--archived", "--json", "orchard"]), &[id]);
    printed(world, &["threads", "unarchive", id]);
    assert!(!cli(world, &["threads", "delete", id, "nothing"]).0);
    printed(world, &["threads", "delete", id]);
    assert!(search(&mut scene, "orchard").is_empty());
}

#[test]
fn the_doctor_names_each_setting_and_fault_and_no_key() {
    let scene = Scene::configured("modle = 'x'", "experimental_bearer_token = 'sk-HUSH'");
    let report = printed(&scene.world, &["doctor"]);
    assert_has(
        &report,
        &["model_provider", "config.toml", "sandbox", "store", "endpoint", "did you mean `model`"],
    );
    assert!(
        !report.contains("HUSH")
            && !printed(&scene.world, &["doctor", "--json", "--all", "--full"]).contains("HUSH")
    );

    scene.world.model.route("/v1/models", Step::error(401, "bad key"));
    let (succeeded, report) = cli(&scene.world, &["doctor"]);
    assert!(!succeeded && report.contains("bad key"), "{report}");
    scene.world.configure("sandbox_mode = 7", "");
    let (succeeded, report) = cli(&scene.world, &["doctor"]);
    assert!(!succeeded && report.matches("config.toml:2").count() == 1, "{report}");
}
