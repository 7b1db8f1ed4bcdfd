//! Writing a message: pastes, completions, the queue, the editor and the history.

use serde_json::json;
use threadkeep_scripted::{Gate, Part, Step};

use super::{READY, Terminal};
use crate::harness::{World, escalated};

/// One grey pixel.
const GIF: &[u8] = b"GIF89a\x01\0\x01\0\x80\0\0\x80\x80\x80\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";

#[test]
fn a_paste_without_brackets_is_one_message_that_waits_for_enter() {
    let world = World::new();
    let mut terminal = Terminal::open(&world, &[]);
    terminal.wait(READY);
    terminal.press("Delete the table\r\tonly after saving it\r");
    terminal.wait("only after saving it");
    terminal.press("\x1b[13;2u");
    terminal.press("please\r");
    terminal.wait_for_end_of_turn("done");
    assert!(
        world.model.requests()[0].all_text().contains("Delete the table\n\tonly after saving it\n\nplease")
    );
}

#[test]
fn files_skills_and_dropped_images_are_attached() {
    let world = World::new();
    world.write("src/plum tree.rs", "IN THE FILE\n");
    world.write(".agents/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\nIN THE SKILL\n");
    let image = world.write("my shot.gif", GIF);
    let mut terminal = Terminal::open(&world, &[]);
    terminal.wait(READY);
    terminal.press("@plum");
    terminal.wait("▸ @\"src/plum tree.rs\"");
    terminal.press("\t");
    terminal.wait("› @\"src/plum tree.rs\"");
    terminal.press("$ti");
    terminal.wait("Tidies");
    terminal.press("\t");
    terminal.wait("\" $tidy");
    terminal.press(&format!("\x1b[200~'{}'\x1b[201~\r", image.display()));
    let text = terminal.wait_for_end_of_turn("done");
    assert!(text.contains("› @\"src/plum tree.rs\" $tidy @\"my shot.gif\"\n\ndone"), "{text}");
    let request = world.model.last_request();
    assert!(["IN THE FILE", "IN THE SKILL", "data:image/"].iter().all(|text| request.contains(text)));
}

#[test]
fn codexs_flags_apply_to_a_new_thread_and_to_a_resumed_one() {
    let world = World::new();
    world.write("shot.gif", GIF);
    let added = world.user.to_str().unwrap();
    let images = || world.model.last_request().body().to_string().matches("data:image/").count();

    world.model.script([escalated("touch ~/refused"), Step::say("First.")]);
    let mut terminal = Terminal::open(&world, &["-s", "read-only", "-a", "never", "-i", "shot.gif", "look"]);
    terminal.wait_for_end_of_turn("First.");
    terminal.leave();
    assert!(!world.user.join("refused").exists());
    assert_eq!(images(), 1);

    world.model.script([Step::shell("touch ~/resumed"), Step::say("Second.")]);
    let arguments = ["resume", "--last", "-s", "workspace-write", "--add-dir", added, "-i", "shot.gif"];
    let mut terminal = Terminal::open(&world, &arguments);
    terminal.wait_until(|text, _| text.contains("First.") && text.contains("› @"));
    terminal.press("again\r");
    terminal.wait_for_end_of_turn("Second.");
    assert_eq!(images(), 2);

    world.model.script([Step::shell("touch ~/new"), Step::say("Third.")]);
    Terminal::open(&world, &["--add-dir", added, "go"]).wait_for_end_of_turn("Third.");
    assert!(world.user.join("resumed").exists() && world.user.join("new").exists());
}

#[test]
fn tab_queues_a_message_and_alt_up_takes_it_back() {
    let (world, gate) = (World::new(), Gate::new());
    world.model.script([Step::reply([Part::text("Busy"), Part::wait(&gate)]), Step::say("Second.")]);
    let mut terminal = Terminal::open(&world, &["go"]);
    terminal.wait("Busy");
    terminal.press("later\t");
    terminal.wait("↳ later");
    terminal.press("\x1b[1;3A");
    terminal.wait_until(|text, _| text.contains("› later") && !text.contains("queued"));
    terminal.press(" on\t");
    terminal.wait("↳ later on");
    gate.open();
    terminal.wait_for_end_of_turn("› later on\n\nSecond.");
}

#[test]
fn the_editor_writes_a_draft_and_a_bang_runs_a_command() {
    let world = World::new();
    let mut command = world.command(&[]);
    command.env("EDITOR", "sed -i s/plum/pear/");
    let mut terminal = Terminal::running(command);
    terminal.wait(READY);
    terminal.press("!echo plum$((1+1))\x07");
    terminal.wait("› !echo pear");
    terminal.press("\r");
    terminal.wait_for_end_of_turn("│ pear2");
    assert!(world.model.requests().is_empty());
}

#[test]
fn up_reaches_other_threads_messages_but_not_a_deleted_ones() {
    let world = World::new();
    let threads = ["oldest", "secret", "newest"].map(|text| {
        let (mut editor, thread) = world.session();
        editor.turn(&thread, text);
        thread
    });
    world.editor().call("thread/delete", json!({"threadId": threads[1]}));
    let mut terminal = Terminal::open(&world, &[]);
    terminal.wait(READY);
    for text in ["› newest", "› oldest"] {
        terminal.press("\x1b[A");
        terminal.wait(text);
    }
}
