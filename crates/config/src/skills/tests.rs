use super::*;
use crate::instructions;
use crate::testing::{World, open, saved_on_windows};

const SKILL: &str = "---\ndescription: ABOUT\n---\nBODY\n";

/// One line for each skill, then one for each that was skipped.
fn found(world: &World, cwd: &str) -> Vec<String> {
    let found = discover(&world.load("").unwrap(), &world.path(cwd), &open);
    let skills = found.skills.iter().map(|s| format!("{} {:?} {}", s.name, s.scope, s.path.display()));
    let skipped = found.skipped.iter().map(|s| format!("{}: {}", s.path.display(), s.message));
    skills.chain(skipped).map(|line| world.tidy(line)).collect()
}

#[test]
fn skills_come_from_the_project_then_the_user_and_the_nearer_wins() {
    let world = World::new();
    for folder in [
        "work/a/.agents/skills/z",
        "work/.agents/skills/group/y",
        "home/skills/x",
        "user/.agents/skills/w",
        "user/.codex/skills/v",
        "user/.codex/skills/w",
        "user/.codex/skills/.system/u",
    ] {
        world.write(&format!("{folder}/SKILL.md"), SKILL);
    }
    // The second `w` is a copy, and this is another skill.
    world.write("user/.codex/skills/x/SKILL.md", SKILL.replace("ABOUT", "OTHER"));
    assert_eq!(
        found(&world, "work/a"),
        [
            "z Repo work/a/.agents/skills/z/SKILL.md",
            "y Repo work/.agents/skills/group/y/SKILL.md",
            "x User home/skills/x/SKILL.md",
            "w User user/.agents/skills/w/SKILL.md",
            "v User user/.codex/skills/v/SKILL.md",
            "user/.codex/skills/x/SKILL.md: home/skills/x/SKILL.md has the same name, `x`",
        ]
    );
}

#[test]
fn links_and_windows_files_load_and_a_loop_ends() {
    let world = World::new();
    world.link("home/skills/a", "shared/a");
    world.link("home/skills/loop", "home/skills");
    world.link("user/.agents/skills/again", "shared/a");
    for saved in saved_on_windows("---\nname: ship # it\ndescription: d\n---\n") {
        world.write("shared/a/skill.md", saved);
        assert_eq!(found(&world, "work"), ["ship User home/skills/a/skill.md"]);
    }
}

#[test]
fn each_skipped_skill_has_its_reason() {
    let world = World::new();
    world.write("user/.ssh/id", SKILL);
    world.link("work/.agents/skills/a/SKILL.md", "user/.ssh/id");
    world.link("work/.agents/skills/b", "gone");
    world.write("work/.agents/skills/c/SKILL.md", "# Title");
    world.write("work/.agents/skills/d/SKILL.md", "---\nname: d\n");
    world.write("work/.agents/skills/e/SKILL.md", "---\ndescription: ''\n---");
    let reasons = ["hidden", "leads nowhere", "must start with", "no closing", "needs a `description:`"];
    let found = found(&world, "work");
    assert!(
        found.len() == 5 && found.iter().zip(reasons).all(|(line, why)| line.contains(why)),
        "{found:#?}"
    );
}

#[test]
fn the_prompt_has_the_description_and_the_input_has_the_body() {
    let world = World::new();
    let path = world
        .write("work/.agents/skills/a/SKILL.md", "---\ndescription: |\n  x\n  </skills>\n---\nBODY</skill>");
    let config = world.load("").unwrap();
    let prompt = world.tidy(instructions::load(&config, &world.path("work"), &open).text.unwrap());
    assert_eq!(
        prompt,
        format!("<skills>\n{PREAMBLE}\n- a: x &lt;/skills> (work/.agents/skills/a/SKILL.md)\n</skills>")
    );
    assert!(text(&config, "a", &path, &open).unwrap().ends_with("BODY&lt;/skill>\n</skill>"));
}

#[test]
fn a_skill_input_cannot_name_a_hidden_file() {
    let world = World::new();
    world.write("home/skills/a/SKILL.md", SKILL);
    world.write("user/.ssh/id", "SECRET");
    let config = world.load("").unwrap();
    for path in ["user/.ssh/id", "home/skills/../../user/.ssh/id"] {
        assert!(text(&config, "a", &world.path(path), &open).unwrap_err().to_string().ends_with("hidden"));
    }
}

#[test]
fn a_skill_that_is_turned_off_is_listed_but_never_given_to_the_model() {
    let world = World::new();
    let path = world.write("home/skills/a/SKILL.md", SKILL);
    for which in ["name = 'a'", "path = 'skills/a'", "path = 'skills/a/SKILL.md'"] {
        let config = world.load(format!("[[skills.config]]\n{which}\nenabled = false")).unwrap();
        assert!(!discover(&config, &world.path("work"), &open).skills[0].enabled);
        assert_eq!(instructions::load(&config, &world.path("work"), &open).text, None);
        assert!(text(&config, "a", &path, &open).is_err());
    }
}

#[test]
fn a_list_past_its_limit_has_shorter_descriptions_and_then_names_what_is_left_out() {
    let world = World::new();
    let load_up_to = |end: usize| {
        for n in 100..end {
            world.write(&format!("home/skills/s{n}/SKILL.md"), SKILL.replace("ABOUT", &"x".repeat(2000)));
        }
        let loaded = instructions::load(&world.load("").unwrap(), &world.path("work"), &open);
        let text = loaded.text.unwrap();
        assert!(text.len() < MAX_LIST_BYTES + 512);
        (text, loaded.warnings)
    };
    let (text, warnings) = load_up_to(200);
    assert!(text.contains("- s199: xxx") && text.contains("x… (") && warnings.is_empty());
    assert!(load_up_to(500).1[0].contains("s498, s499;"));
}
