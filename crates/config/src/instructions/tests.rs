use super::*;
use crate::testing::{World, open, saved_on_windows};

fn loaded(world: &World, settings: &str, cwd: &str) -> Instructions {
    load(&world.load(settings).unwrap(), &world.path(cwd), &open)
}

fn sources(world: &World, settings: &str, cwd: &str) -> Vec<String> {
    let found = super::sources(&world.load(settings).unwrap(), &world.path(cwd), &open);
    found.iter().map(|path| world.tidy(path.display())).collect()
}

#[test]
fn files_run_from_general_to_specific() {
    let world = World::new();
    assert_eq!(loaded(&world, "", "work"), Instructions::default());
    let used = ["home/AGENTS.md", "work/agents.md", "work/a/AGENTS.override.md", "work/a/b/TEAM.md"];
    let unused = ["user/.codex/AGENTS.md", "AGENTS.md", "work/a/AGENTS.md", "work/other/AGENTS.md"];
    for path in used.iter().chain(&unused) {
        world.write(path, "rule");
    }
    world.write("work/AGENTS.override.md", " \n");
    assert_eq!(sources(&world, "project_doc_fallback_filenames = ['TEAM.md']", "work/a/b"), used);
    assert_eq!(sources(&world, "project_root_markers = []", "work/a"), [used[0], used[2]]);
    assert_eq!(sources(&world, "project_doc_max_bytes = 0", "work/a"), [used[0]]);
}

#[test]
fn codexs_file_serves_where_ours_is_missing() {
    let world = World::new();
    world.write("user/.codex/AGENTS.md", "rule");
    assert_eq!(sources(&world, "", "work"), ["user/.codex/AGENTS.md"]);
}

#[test]
fn a_file_saved_on_windows_or_linked_reads_like_a_clean_one() {
    let world = World::new();
    world.link("work/AGENTS.md", "work/CLAUDE.md");
    for saved in saved_on_windows("é\n</agents_md>\n") {
        world.write("work/CLAUDE.md", saved);
        let expected =
            format!("{PREAMBLE}\n\n<agents_md path=\"work/AGENTS.md\">\né\n&lt;/agents_md>\n</agents_md>");
        assert_eq!(world.tidy(loaded(&world, "", "work").text.unwrap()), expected);
    }
}

#[test]
fn what_cannot_be_read_is_skipped_with_its_reason() {
    let world = World::new();
    world.write("user/.ssh/id", "SECRET");
    world.link("work/AGENTS.override.md", "user/.ssh/id");
    world.write("work/AGENTS.md/file", "");
    let loaded = loaded(&world, "", "work");
    assert_eq!(loaded.text, None);
    assert_eq!(
        world.tidy(loaded.warnings.join("\n")),
        "work/AGENTS.override.md was skipped: hidden\nwork/AGENTS.md was skipped: it is not a regular file"
    );
}

#[test]
fn a_long_file_is_cut_before_any_other_loses_its_share() {
    let world = World::new();
    world.write("home/AGENTS.md", "the user's own file is not counted");
    world.write("work/AGENTS.md", "ROOT");
    world.write("work/a/AGENTS.md", "éé\néééé\n");
    world.write("work/a/b/AGENTS.md", "NEAREST\n".repeat(100));
    let loaded = loaded(&world, "project_doc_max_bytes = 20", "work/a/b");
    let text = loaded.text.unwrap();
    for kept in ["counted\n<", ">\nROOT\n<", ">\néé\n[Cut", ">\nNEAREST\n[Cut"] {
        assert!(text.contains(kept), "{text}");
    }
    assert_eq!(loaded.warnings.len(), 2);
    assert!(world.tidy(&loaded.warnings[0]).starts_with("work/a/AGENTS.md was cut to its first 4 bytes"));
}

#[test]
fn claude_md_serves_in_a_folder_that_has_nothing_else() {
    let world = World::new();
    for path in ["work/AGENTS.md", "work/CLAUDE.md", "work/a/CLAUDE.md"] {
        world.write(path, "rule");
    }
    for settings in ["", "project_doc_fallback_filenames = ['TEAM.md']"] {
        assert_eq!(sources(&world, settings, "work/a"), ["work/AGENTS.md", "work/a/CLAUDE.md"]);
    }
    assert_eq!(sources(&world, "project_doc_fallback_filenames = []", "work/a"), ["work/AGENTS.md"]);
    world.write("work/b/claude.md", "rule");
    assert_eq!(sources(&world, "", "work/b"), ["work/AGENTS.md", "work/b/claude.md"]);
}

#[test]
fn a_file_in_another_encoding_is_named_and_one_cut_in_a_letter_is_not() {
    let world = World::new();
    world.write("work/AGENTS.md", b"caf\xe9");
    assert!(
        world.tidy(&loaded(&world, "", "work").warnings[0]).starts_with("work/AGENTS.md is not valid UTF-8")
    );
    world.write("work/AGENTS.md", format!("a{}", "é".repeat(100)));
    assert!(!loaded(&world, "project_doc_max_bytes = 8", "work").warnings.concat().contains("UTF-8"));
}
