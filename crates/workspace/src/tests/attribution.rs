//! Whose change is whose.

use super::{OTHER, THREAD, World, block_on};
use crate::checkpoint::{Origin, Reason, Selection};
use crate::{Command, Scope};

#[test]
fn a_turn_owns_its_patches_and_what_changed_while_its_commands_ran() {
    let world = World::new("echo old | tee patched both theirs >/dev/null");
    let (turn, other) = (world.new_turn(THREAD), world.new_turn(OTHER));
    world.sh("touch before");
    world.patch(&turn, &["patched", "both"], "echo new | tee patched both >/dev/null; touch beside");
    let command = world.begin(&turn);
    world.patch(&other, &["theirs", "made/deep"], "echo new > theirs; mkdir made; touch made/deep");
    world.sh("echo more >> both; touch ran; echo typing > .both.swp");
    block_on(command.end());
    world.sh("touch after; echo more typing > .both.swp");
    let files = world.plan(&[&world.finish(&turn)]).files;
    let origins: Vec<_> = files.iter().map(|file| (world.name(&file.path), file.origin)).collect();
    let expected = [("both", Origin::Command), ("patched", Origin::Patch), ("ran", Origin::Command)];
    assert_eq!(origins, expected.map(|(name, origin)| (name.to_owned(), origin)));
    assert_eq!(world.changed(&world.finish(&other)), ["made", "made/deep", "theirs"]);
}

#[test]
fn what_changed_while_two_threads_commands_ran_is_taken_back_only_by_name() {
    for other_root in ["", "inner"] {
        let world = World::new("mkdir inner");
        let (turn, other) = (world.new_turn(THREAD), world.new_turn(OTHER));
        let scope = Scope::new(threadkeep_sandbox::PolicySpec {
            cwd: world.work.join(other_root),
            ..super::spec(&world.work)
        });
        let command = world.begin(&turn);
        world.sh("touch inner/early");
        let beside = Command {
            thread: Some(OTHER),
            scope: &scope,
            turn: Some(&other),
            confinement: None,
            covers_repository: true,
        };
        let beside = block_on(world.workspaces.begin(beside)).unwrap();
        world.sh("touch inner/either");
        block_on(beside.end());
        world.sh("touch inner/late");
        block_on(command.end());

        let (set, others) = (world.finish(&turn), world.finish(&other));
        assert_eq!(world.changed(&set), ["inner/early", "inner/late"]);
        for set in [&set, &others] {
            assert_eq!(world.skipped(set), [("inner/either".into(), Reason::Shared)]);
        }
        world.apply(
            world
                .plan_of(&[&others], &Selection { only: Some(vec!["inner".into()]), ..Selection::default() }),
        );
        assert_eq!([world.read("inner/either"), world.read("inner/late")], ["absent", ""]);
    }
}

#[test]
fn a_job_owns_no_change_for_sure_and_takes_none_from_a_command() {
    let world = World::new("");
    let (turn, other) = (world.new_turn(THREAD), world.new_turn(OTHER));
    let job = world.begin(&turn);
    world.sh("touch at-once");
    block_on(job.send_to_background());
    world.command(&other, "touch theirs");
    world.command(&turn, "touch ours");
    world.sh("touch unsure");
    let set = world.finish(&turn);
    world.sh("touch between-turns");
    block_on(job.end());
    assert_eq!(
        (world.changed(&set), world.changed(&world.finish(&other))),
        (vec!["at-once".into(), "ours".into()], vec!["theirs".into()])
    );
    assert_eq!(world.skipped(&set), [("unsure".into(), Reason::DuringJob)]);
}

#[test]
fn a_revert_is_no_running_commands_change() {
    let world = World::new("");
    let (set, other) = (world.turn("echo x > file"), world.new_turn(OTHER));
    let command = world.begin(&other);
    world.revert(&[&set]);
    block_on(command.end());
    assert!(world.changed(&world.finish(&other)).is_empty());
}

#[test]
fn a_turns_diff_leaves_out_what_the_user_did_between_its_calls() {
    let world = World::new("seq 20 > file");
    let turn = world.new_turn(THREAD);
    world.command(&turn, "echo first >> file");
    world.sh("(echo mine; seq 20; echo first) > file");
    world.command(&turn, "echo second >> file");
    let diff = turn.update().unwrap().diff.unwrap();
    assert!(diff.contains("+first") && diff.contains("+second") && !diff.contains("mine"), "{diff}");
}

#[test]
fn the_diffs_of_many_patches_add_up_to_a_few_times_the_last() {
    let world = World::new("");
    let (turn, mut sent) = (world.new_turn(THREAD), Vec::new());
    for n in 0..150 {
        let path = world.work.join(n.to_string());
        let apply = async { std::fs::write(&path, "a line\n".repeat(500)).unwrap() };
        block_on(world.workspaces.patching(&turn, &world.scope, std::slice::from_ref(&path), apply));
        sent.extend(turn.update().unwrap().diff);
    }
    world.finish(&turn);
    sent.extend(turn.update().unwrap().diff);
    let last = sent.last().unwrap();
    assert_eq!(last.matches("diff --git").count(), 150);
    assert!(sent.concat().len() < 15 * last.len());
}

#[test]
fn what_changes_while_a_command_waits_for_an_answer_is_taken_back_only_by_name() {
    let world = World::new("");
    let turn = world.new_turn(THREAD);
    let command = world.begin(&turn);
    world.sh("touch before");
    let question = block_on(world.workspaces.open_question(THREAD));
    world.sh("touch mine");
    block_on(question.close());
    world.sh("touch after");
    block_on(command.end());
    let set = world.finish(&turn);
    assert_eq!(world.changed(&set), ["after", "before"]);
    assert_eq!(world.skipped(&set), [("mine".into(), Reason::DuringJob)]);
}

#[test]
fn threads_that_are_taken_back_together_share_what_changed_while_only_they_ran() {
    let world = World::new("echo 0 > file");
    let (parent, child) = (world.new_turn(THREAD), world.new_turn(OTHER));
    world.command(&parent, "echo 1 > file");
    world.command(&child, "echo 2 > file");
    let both = [world.begin(&parent), world.begin(&child)];
    world.sh("echo 3 > file; touch shared");
    both.into_iter().for_each(|command| block_on(command.end()));
    world.command(&parent, "echo 4 > file");
    let selection = Selection { threads: vec![THREAD.into(), OTHER.into()], ..Selection::default() };
    let plan = world.plan_of(&[&world.finish(&parent), &world.finish(&child)], &selection);
    assert_eq!(plan.skipped, []);
    world.apply(plan);
    assert_eq!([world.read("file"), world.read("shared")], ["0\n", "absent"]);
}
