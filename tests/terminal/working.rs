//! Following a turn: what calls look like, questions, plans, and leaving work behind.

use serde_json::json;
use threadkeep_scripted::{Part, Step};

use super::{READY, Terminal};
use crate::agents::{ROOT, cast, spawn, wait};
use crate::harness::{Ran, World, escalated};

#[test]
fn reads_take_a_line_failures_say_why_and_the_pager_has_the_rest() {
    let world = World::new();
    world.write("a.txt", "HIDDEN\n");
    world.model.script([
        Step::shell("cat a.txt"),
        Step::shell("ls"),
        Step::shell("seq 100 200"),
        Step::call("shell", json!({"command": "sleep 600", "timeout_ms": 50})),
        Step::patch("*** Update File: a.txt\n-absent\n+b"),
    ]);
    let mut command = world.command(&["go"]);
    command.env("PAGER", "cat > ../user/paged; :");
    let mut terminal = Terminal::running(command);
    let text = terminal.wait_for_end_of_turn("done");
    for shown in ["• Read a.txt\n• List .\n", "Ctrl-O shows all", "└ Timed out", "└ not applied: a.txt"]
    {
        assert!(text.contains(shown), "{shown}:\n{text}");
    }
    assert!(!text.contains("HIDDEN") && !text.contains("│ 150"));
    terminal.press("\x0f");
    let paged = || std::fs::read_to_string(world.user.join("paged")).unwrap_or_default();
    terminal.wait_until(|text, _| paged().contains("done") && text.contains(READY));
    assert!(paged().contains("HIDDEN") && paged().contains("150"));
}

#[test]
fn a_question_rings_and_a_no_can_have_a_reason() {
    let world = World::new();
    world.model.script([escalated("touch made")]);
    let mut terminal = Terminal::open(&world, &["go"]);
    terminal.answer("Run this command?", "r");
    terminal.wait("Say why not");
    let printed = String::from_utf8_lossy(&terminal.bytes).into_owned();
    assert!(printed.contains("Waiting for you · go\x07\x07"), "a title, and then the bell: {printed:?}");
    terminal.press("use a branch\r");
    let text = terminal.wait_for_end_of_turn("done");
    assert!(text.contains("└ declined") && !text.contains("Do not try"), "{text}");
    assert!(world.model.requests()[1].contains("use a branch") && !world.work.join("made").exists());
}

#[test]
fn a_plan_asks_its_questions_and_is_then_carried_out() {
    let world = World::new();
    let questions = json!([{"id": "store", "question": "Which?", "options": ["shelf", "cellar"]}, {"id": "name", "question": "Named?"}]);
    world.model.script([
        Step::call("request_user_input", json!({"questions": questions})),
        Step::say("<proposed_plan>\nTouch it.\n</proposed_plan>"),
        Step::shell("touch made"),
    ]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal.wait(READY);
    terminal.press("/plan a larder\r");
    terminal.answer("[2] cellar", "2");
    terminal.wait("Named? (2/2)");
    terminal.press("Pantry\r");
    terminal.answer("Carry out this plan?", "y");
    let text = terminal.wait_for_end_of_turn("done");
    assert!(
        text.contains("└ cellar") && text.contains("Touch it.") && world.work.join("made").exists(),
        "{text}"
    );
    let told = world.model.requests()[1].last_output();
    assert!(told.contains("cellar") && told.contains("Pantry"), "{told}");
}

#[test]
fn some_files_are_undone_and_with_conflicts_only_the_conversation() {
    let world = World::new();
    world.model.script([Step::shell("echo a > one; echo a > 'the other'")]);
    let mut terminal = Terminal::open(&world, &["go"]);
    terminal.wait_for_end_of_turn("done");
    terminal.press("/undo\r");
    terminal.answer("[c] choose files", "c");
    terminal.wait("[ ] one");
    terminal.press("\x1b[B \x1b[A\r");
    terminal.answer("Take these files back", "y");
    terminal.wait("Undone.");
    assert!(world.work.join("one").exists() && !world.work.join("the other").exists());

    world.write("one", "mine\n");
    terminal.press("/undo\r");
    assert!(!terminal.wait("[k] yes, but keep").contains("[y]"));
}

#[test]
fn a_sub_agents_question_is_answered_and_its_thread_watched() {
    let world = World::new();
    let kid = vec![escalated("touch ../user/made"), Step::say("Kid's answer.")];
    cast(&world, [(ROOT, vec![spawn("kid"), wait()]), ("/root/kid", kid)]);
    let mut terminal = Terminal::open(&world, &["go"]);
    let text = terminal.wait("? kid asks: Run this command?");
    assert!(text.contains("• Agent kid proposes\n$ touch ../user/made"), "{text}");
    terminal.answer("kid asks", "y");
    terminal.wait_for_end_of_turn("done");
    assert!(world.user.join("made").exists());
    terminal.press("/agents\r");
    assert!(terminal.wait("Watch:").contains("idle · TASK kid"));
    terminal.press("kid\r");
    terminal.wait_until(|text, _| text.contains("Kid's answer.") && text.contains("takes no messages"));
}

#[test]
fn a_sub_agent_has_a_row_while_it_works() {
    let world = World::new();
    let kid = vec![Step::shell("until test -e go; do sleep 0.02; done")];
    cast(&world, [(ROOT, vec![spawn("kid"), wait(), Step::say("Heard.")]), ("/root/kid", kid)]);
    let mut terminal = Terminal::open(&world, &["begin"]);
    terminal.wait("• Agents at work\n  kid  until test -e go");
    world.write("go", "");
    let text = terminal.wait_until(|text, _| {
        text.contains("Heard.") && text.contains(READY) && !text.contains("Agents at work")
    });
    assert!(text.contains("• Start agent kid\n• Agent kid has finished\n\nHeard."), "{text}");
}

#[test]
fn a_worktree_is_merged_and_leaving_names_the_job_that_goes_on() {
    let world = World::new();
    let commit =
        ["-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "first", "--allow-empty"];
    assert!(
        std::process::Command::new("git").args(commit).current_dir(&world.work).status().unwrap().success()
    );
    let job = Part::call("shell", json!({"command": "echo up; sleep 600", "background": true}));
    world.model.script([Step::shell("echo new > made"), Step::reply([job])]);
    let mut terminal = Terminal::open(&world, &["--worktree", "go"]);
    terminal.wait_for_end_of_turn("done");
    assert!(!world.work.join("made").exists());
    assert!(world.model.last_request().contains("may lack ignored files"));
    terminal.press("/merge\r");
    terminal.answer("into the project?", "y");
    terminal.wait("Merged.");
    assert_eq!(world.read("made"), "new\n");
    let text = terminal.leave();
    assert!(
        text.split_once("These go on").is_some_and(|(_, rest)| rest.contains("echo up; sleep 600")),
        "{text}"
    );
}

#[test]
fn a_projects_settings_are_offered_for_trust_before_its_thread_starts() {
    let world = World::new();
    world
        .write(".threadkeep/config.toml", "sandbox_mode = 'danger-full-access'\napproval_policy = 'never'\n");
    for (answer, permissions) in [("\r", "workspace"), ("yes\r", "full access")] {
        let mut terminal = Terminal::open(&world, &[]);
        assert!(terminal.wait("Go on without them").contains("sandbox_mode"));
        terminal.press(answer);
        let text = terminal.wait(READY);
        assert!(text.lines().last().unwrap().contains(permissions), "{text}");
    }
}

#[test]
fn a_hook_is_shown_and_trusted_and_its_objection_is_told() {
    let world = World::new();
    world.configure(
        "",
        "[[hooks.UserPromptSubmit]]\nhooks = [{ type = 'command', command = 'echo NOT\"\"NOW >&2; exit 2' }]",
    );
    let mut terminal = Terminal::open(&world, &[]);
    terminal.wait(READY);
    terminal.press("/hooks\r");
    assert!(terminal.wait("Trust these hooks?").contains("UserPromptSubmit: echo"));
    terminal.answer("Trust these hooks?", "y");
    terminal.wait("from the next turn on");
    terminal.press("go\r");
    terminal.wait("UserPromptSubmit hook blocked the message: NOTNOW");
}

#[test]
fn a_hook_says_what_it_blocks_and_what_makes_a_turn_go_on_is_said_once() {
    let world = World::new();
    let hooks = r#"
[[hooks.PreToolUse]]
matcher = 'Bash'
hooks = [{ type = 'command', command = 'echo NOT""THAT >&2; exit 2' }]
[[hooks.Stop]]
hooks = [{ type = 'command', command = 'test -e seen && exit; touch seen; echo NOT""YET >&2; exit 2' }]
"#;
    world.configure("", hooks);
    world.model.script([Step::shell("touch made"), Step::say("First."), Step::say("Second.")]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal.wait(READY);
    terminal.press("/hooks\r");
    assert!(terminal.wait("Trust these hooks?").contains("PreToolUse (Bash): echo"));
    terminal.answer("Trust these hooks?", "y");
    terminal.wait("from the next turn on");
    terminal.press("go\r");
    let text = terminal.wait_for_end_of_turn("Second.");
    assert!(text.contains("PreToolUse hook blocked a call: NOTTHAT"), "{text}");
    assert_eq!(text.matches("NOTYET").count(), 1, "{text}");
}

#[test]
fn a_mistyped_command_is_not_sent_to_the_model() {
    let world = World::new();
    Ran::of(world.command(&["resuem"])).assert_fails(1, "threadkeep resume");
    Terminal::open(&world, &["--", "resuem"]).wait_for_end_of_turn("done");
}
