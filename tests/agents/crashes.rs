//! A tree goes on after the daemon has died or been stopped. `kills.rs` does that at random moments.

use rustix::process::Signal;

use super::*;

fn cut_in_mid_task(parent: Vec<Step>, signal: Signal) -> Scene {
    let mut scene = Scene::new();
    let child = vec![Step::shell("echo x >> count"), hang(), Step::say("ANSWER")];
    cast(&scene.world, [(ROOT, parent), ("/root/a", child)]);
    scene.go();
    await_requests(&scene.world, "/root/a", 2);
    scene.editor.wait_for(|event| {
        let params = &event["params"];
        params["item"]["tool"] == "wait" || event["method"] == "turn/completed"
    });
    scene.world.end_daemon(signal);
    scene.resume(&[]);
    assert_eq!(requests_of(&scene.world, "/root/a").len(), 2);
    scene
}

#[test]
fn continuing_a_parent_continues_the_children_that_were_cut_off() {
    for signal in [Signal::KILL, Signal::TERM] {
        for parent in [vec![spawn("a"), wait()], vec![spawn("a")]] {
            let mut scene = cut_in_mid_task(parent, signal);
            scene.call("turn/continue", json!({}));
            scene.until_root_reads("ANSWER");
            assert_eq!(scene.world.read("count"), "x\n");
            assert_eq!(last_of(&scene.world, "/root/a").all_text().matches("TASK a").count(), 1);
        }
    }
}

#[test]
fn a_parent_says_that_its_children_were_cut_off_and_a_message_continues_them_too() {
    let mut scene = cut_in_mid_task(vec![spawn("a")], Signal::KILL);
    let rows = scene.editor.call("daemon/ps", json!({}))["data"].take();
    assert_has(text(&rows[0]["thread"]["waiting"]["message"]), &["restart", "/root/a"]);
    scene.go();
    scene.until_root_reads("ANSWER");
}

#[test]
fn detached_work_is_picked_up_while_it_waits_for_a_child_and_in_the_turn_that_reads_the_answer() {
    let (world, gate) = (World::new(), Gate::new());
    let waits = || Step::say("I will wait.");
    let parent = vec![after(&gate, spawn("a")), waits(), waits(), hang(), Step::say("ALL DONE")];
    let answers = Gate::new();
    cast(&world, [(ROOT, parent), ("/root/a", vec![hang(), after(&answers, Step::say("ANSWER"))])]);
    let thread = Ran::of(world.command(&["exec", "--detach", "task"])).stdout.trim_end().to_owned();
    gate.open();
    let until_idle_after = |requests| {
        let mut editor = world.editor();
        await_requests(&world, ROOT, requests);
        eventually("the parent is idle", || editor.waiting(&thread)["reason"] == "job");
    };
    until_idle_after(2);
    await_requests(&world, "/root/a", 1);
    world.crash();

    until_idle_after(3);
    answers.open();
    await_requests(&world, ROOT, 4);
    world.crash();

    let mut editor = world.editor();
    eventually("the work has ended", || words(items_of(&editor.stored(&thread))).contains(&"ALL DONE"));
    assert_eq!(last_of(&world, ROOT).all_text().matches("ANSWER").count(), 1);
}
