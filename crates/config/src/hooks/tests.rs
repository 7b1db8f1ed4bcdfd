use serde_json::Value;
use threadkeep_protocol::ConfigBatchWriteParams;

use super::*;
use crate::testing::World;
use crate::{Config, Sources, edit, set_trust};

fn file(event: &str, matcher: &str, mut handler: Value) -> String {
    handler["type"] = "command".into();
    if handler["command"].is_null() {
        handler["command"] = "true".into();
    }
    json!({"hooks": {event: [{"matcher": matcher, "hooks": [handler]}]}}).to_string()
}

fn hooks(world: &World) -> Hooks {
    Config::load(Sources { project: Some(world.path("work")), ..world.sources.clone() }).unwrap().hooks
}

fn set(world: &World, trusted: bool) {
    let edits = hooks(world).all.iter().map(|hook| hook.trust_edit(trusted)).collect();
    edit(&world.sources, &ConfigBatchWriteParams { edits, ..Default::default() }).unwrap();
}

/// Codex 0.177.4 lists these hashes for the same hooks.
#[test]
fn a_hash_is_the_one_that_codex_gives() {
    let world = World::new();
    for (event, handler, hash) in [
        ("Stop", json!({}), "2ba34c7a02841fada06b868a093d041fd3d9de81883c789a321916b0aa118851"),
        (
            "Stop",
            json!({"statusMessage": "é"}),
            "0938aa35cc6e598bc2ab82ed236d72aca458e3cffbe5bad7d0d8af883affdc33",
        ),
        (
            "PreToolUse",
            json!({"onFailure": "block"}),
            "99908042848970a751c79dcc83365c53e52917148bf006c9fb1e96c1833608f7",
        ),
        (
            "PreToolUse",
            json!({"additionalContextLimit": 100}),
            "907229c48ed3db6b26a1eec6de66c72fd45973031e38494bba69ee2baffac99b",
        ),
        (
            "SessionEnd",
            json!({"timeout": 10}),
            "240ac8845f36a94923336717dac5473a869c94e8e39b22187912a98caa929a46",
        ),
    ] {
        world.write("home/hooks.json", file(event, "a|b", handler));
        assert_eq!(hooks(&world).all[0].about.current_hash, format!("sha256:{hash}"), "{event}");
    }
}

#[test]
fn trust_given_in_codex_holds_until_an_edit_or_until_it_is_taken_back() {
    let world = World::new();
    let status = || hooks(&world).all[0].about.trust_status;
    let path = world.write("user/.codex/hooks.json", file("Stop", "", json!({})));
    assert_eq!(status(), TrustStatus::Untrusted);
    let (key, hash) = (format!("{}:stop:0:0", path.display()), &hooks(&world).all[0].about.current_hash);
    world.write("user/.codex/config.toml", format!("hooks.state.{key:?}.trusted_hash = {hash:?}"));
    assert_eq!(status(), TrustStatus::Trusted);
    world.write("user/.codex/hooks.json", file("Stop", "", json!({"command": "false"})));
    assert_eq!(status(), TrustStatus::Modified);
    world.write("user/.codex/hooks.json", file("Stop", "", json!({})));
    set(&world, false);
    assert_eq!(status(), TrustStatus::Untrusted);
}

#[test]
fn a_project_can_neither_trust_its_own_hooks_nor_turn_off_the_users() {
    let mut world = World::new();
    world.write("home/hooks.json", file("PreToolUse", "", json!({})));
    set(&world, true);
    world.sources.project = Some(world.path("work"));
    let inline = "[[hooks.Stop]]\nhooks = [{ type = 'command', command = 'true' }]\n";
    world.write("work/.codex/config.toml", inline);
    let [own, projects] = [0, 1].map(|index| hooks(&world).all[index].about.clone());
    let states = format!(
        "[hooks.state]\n{:?}.enabled = false\n{:?}.trusted_hash = {:?}",
        own.key, projects.key, projects.current_hash
    );
    world.write("work/.codex/config.toml", format!("features.hooks = false\n{inline}{states}"));
    assert_eq!(hooks(&world).events(), [HookEventName::PreToolUse].into());

    world.write("work/.codex/config.toml", format!("{inline}{states}"));
    world.write("work/.codex/hooks.json", file("Interrupt", "", json!({})));
    let waiting = Config::load(world.sources.clone()).unwrap().project_trust().unwrap().files;
    assert_eq!(
        [&waiting[0].left_out[..], &waiting[1].left_out],
        [["hook Stop: true"], ["hook Interrupt: true"]]
    );
    assert!(!set_trust(&world.sources, true, None).unwrap().needs_trust);
    assert_eq!(hooks(&world).events().len(), 3);
    set_trust(&world.sources, false, None).unwrap();
    assert_eq!(hooks(&world).events(), [HookEventName::PreToolUse].into());
}

#[test]
fn a_matcher_is_whole_names_or_a_pattern() {
    for (text, matched, others) in [
        ("*", "Bash", ""),
        ("", "Bash", ""),
        ("Edit|Write", "Edit Write", "Editor edit"),
        ("^Bash$", "Bash", "Bashful"),
        ("mcp__git__.*", "mcp__git__log", "mcp__gitlab__log"),
    ] {
        let matcher = Matcher::parse(Some(text)).unwrap();
        assert!(matched.split_whitespace().all(|name| matcher.matches(name)), "{text}");
        assert!(!others.split_whitespace().any(|name| matcher.matches(name)), "{text}");
    }
}

#[test]
fn what_cannot_run_is_named_and_costs_no_other_hook() {
    let world = World::new();
    let good = json!({"type": "command", "command": "true"});
    let events = json!({
        "Notification": [],
        "PreToolUse": [{"matcher": "(", "hooks": [good]}, {}],
        "Stop": [{"hooks": [{"type": "prompt"}, {"type": "command", "command": "a", "timeout": "1"}, good]}],
    });
    world.write("home/hooks.json", format!("\u{feff}{}", json!({"hooks": events})));
    world.write("user/.codex/hooks.json", "{\n,}");
    let found = hooks(&world);
    assert!(found.all.len() == 1 && found.all[0].about.key.ends_with(":stop:0:2"));
    let reasons = ["line 2", "no such event", "regular expression", "no list", "\"prompt\"", "`timeout`"];
    assert_eq!(found.warnings.len(), reasons.len());
    for (warning, reason) in found.warnings.iter().zip(reasons) {
        assert!(warning.contains(reason), "{warning}");
    }
}

#[test]
fn a_field_with_no_effect_is_named_and_a_file_with_no_hooks_is_not() {
    let mut world = World::new();
    world.sources.project = Some(world.path("work"));
    world.write("home/hooks.json", file("Stop", "", json!({"onError": "warn", "timeout": 5})));
    world.write("user/.codex/hooks.json", "{}");
    let config = world.load("").unwrap();
    assert_eq!(world.tidy(config.unused.concat()), "home/hooks.json: no effect in Threadkeep: `onError`");
    assert!(config.hooks.all.len() == 1 && config.hooks.warnings.is_empty());

    world.write("user/.codex/hooks.json", r#"{"Stop": []}"#);
    assert_eq!(hooks(&world).warnings.len(), 1);
}

#[test]
fn the_scripts_of_a_trusted_hook_are_found_however_it_leads_to_them() {
    let mut world = World::new();
    world.sources.project = Some(world.path("work"));
    for path in ["work/tools/a.sh", "work/my tools/a.py", "work/NOTES.md", "user/bin/a.js"] {
        world.write(path, "");
    }
    let scripts = || {
        let found = Config::load(world.sources.clone()).unwrap().hook_scripts(&world.path("work"));
        BTreeSet::from_iter(found.iter().map(|path| path.canonicalize().unwrap()))
    };
    for (command, script) in [
        ("cat NOTES.md; sh ./tools/a.sh", "work/tools/a.sh"),
        (r#"sh "$(git rev-parse --show-toplevel)/tools/a.sh" --flag"#, "work/tools/a.sh"),
        (r#"bash -c 'cd "$ROOT" && sh tools/a.sh'"#, "work/tools/a.sh"),
        (r#"python3 "${PROJECT_DIR}/my tools/a.py""#, "work/my tools/a.py"),
        ("node ~/bin/a.js", "user/bin/a.js"),
    ] {
        world.write("home/hooks.json", file("Stop", "", json!({"command": command})));
        assert!(scripts().is_empty(), "{command}");
        set(&world, true);
        assert_eq!(scripts(), BTreeSet::from([world.path(script).canonicalize().unwrap()]), "{command}");
    }
}
