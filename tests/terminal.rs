//! The terminal client on a real pseudo-terminal, read through a terminal emulator.

mod composing;
mod working;

use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use pty_process::blocking::Pty;
use rustix::process::Signal;
use serde_json::{Value, json};
use threadkeep_scripted::{Gate, Part, Step};

use crate::harness::{Ran, World, escalated, eventually};
use crate::login::Newcomer;

/// Only a failing test ever waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const ROWS: u16 = 24;
const END_OF_FRAME: &[u8] = b"\x1b[?2026l";
const READY: &str = "Write a message";

struct Terminal {
    pty: Arc<Pty>,
    process: Child,
    output: Receiver<Vec<u8>>,
    /// Every byte so far, and how many of them the emulator has had.
    bytes: Vec<u8>,
    shown: usize,
    emulator: vt100::Parser,
}

impl Terminal {
    fn open(world: &World, arguments: &[&str]) -> Self {
        Self::running(world.command(arguments))
    }

    fn running(command: Command) -> Self {
        let (pty, pts) = pty_process::blocking::open().unwrap();
        pty.resize(pty_process::Size::new(ROWS, 80)).unwrap();
        let process = pty_process::blocking::Command::from(command).spawn(pts).unwrap();
        let (pty, (chunks, output)) = (Arc::new(pty), channel());
        let reader = pty.clone();
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(count @ 1..) = (&*reader).read(&mut chunk) {
                let _ = chunks.send(chunk[..count].to_vec());
            }
        });
        let emulator = vt100::Parser::new(count(ROWS), count(80), 1000);
        Self { pty, process, output, bytes: Vec::new(), shown: 0, emulator }
    }

    fn press(&mut self, keys: &str) {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    fn resize(&mut self, columns: u16) {
        self.emulator.set_size(count(ROWS), count(columns));
        self.pty.resize(pty_process::Size::new(ROWS, columns)).unwrap();
    }

    /// The scrollback and the screen.
    fn text(&mut self) -> String {
        let screen = self.emulator.screen_mut();
        let mut rows = Vec::new();
        for back in (0..=screen.scrollback_len()).rev() {
            screen.set_scrollback(back);
            rows.extend(screen.rows(0, u16::MAX).take(if back == 0 { usize::MAX } else { 1 }));
        }
        rows.iter().map(|row| row.trim_end()).collect::<Vec<_>>().join("\n").trim().to_owned()
    }

    /// Shows one whole frame after another until the condition holds.
    fn wait_until(&mut self, holds: impl Fn(&str, &vt100::Screen) -> bool) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let text = self.text();
            if holds(&text, self.emulator.screen()) {
                return text;
            }
            let unseen = &self.bytes[self.shown..];
            match unseen.windows(END_OF_FRAME.len()).position(|bytes| bytes == END_OF_FRAME) {
                Some(end) => {
                    self.emulator.process(&unseen[..end + END_OF_FRAME.len()]);
                    self.shown += end + END_OF_FRAME.len();
                }
                None => match self.output.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                    Ok(chunk) => self.bytes.extend(chunk),
                    Err(error) => panic!("{error}:\n{text}\n{}", String::from_utf8_lossy(unseen)),
                },
            }
        }
    }

    fn wait(&mut self, wanted: &str) -> String {
        self.wait_until(|text, _| text.contains(wanted))
    }

    fn wait_for_end_of_turn(&mut self, answer: &str) -> String {
        self.wait_until(|text, _| text.contains(answer) && text.contains(READY))
    }

    /// The cursor leaves the composer once a key would answer.
    fn answer(&mut self, question: &str, key: &str) {
        self.wait_until(|text, screen| text.contains(question) && screen.hide_cursor());
        self.press(key);
    }

    fn read_to_end(&mut self) -> String {
        while let Ok(chunk) = self.output.recv_timeout(PATIENCE) {
            self.bytes.extend(chunk);
        }
        String::from_utf8(self.bytes.clone()).unwrap()
    }

    fn leave(mut self) -> String {
        self.press("\x04");
        self.read_to_end();
        self.emulator.process(&self.bytes[self.shown..]);
        let screen = self.emulator.screen();
        assert!(!screen.hide_cursor() && !screen.bracketed_paste() && !screen.alternate_screen());
        assert!(self.process.try_wait().unwrap().is_none_or(|status| status.success()));
        self.text()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn count(cells: u16) -> NonZeroU16 {
    NonZeroU16::new(cells).unwrap()
}

#[test]
fn a_long_answer_lands_in_the_scrollback_once_across_a_resize() {
    let (world, gate) = (World::new(), Gate::new());
    let items =
        |numbers: std::ops::Range<u32>| numbers.map(|number| Part::text(format!("- 項目 {number}\n")));
    world.model.script([Step::reply(items(0..40).chain([Part::wait(&gate)]).chain(items(40..80)))]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal.wait(READY);
    terminal.press("\x1b[200~two\rlines\x1b[201~\r");
    terminal.wait("項目 39");
    terminal.resize(100);
    gate.open();
    terminal.wait_for_end_of_turn("項目 79");

    let list: String = (0..80).map(|number| format!("- 項目 {number}\n")).collect();
    let text = terminal.leave();
    assert!(text.contains(&format!("\n\n› two\n  lines\n\n{list}\nTo come back:")), "{text}");
    assert!(world.model.last_request().all_text().contains("two\nlines"));
}

#[test]
fn escape_sequences_are_text_and_no_color_is_honoured() {
    let world = World::new();
    world.model.script([Step::shell(r"printf '\033[31mred\n'"), Step::say("\x1b]0;title\x07 `code`")]);
    let mut command = world.command(&["go"]);
    command.env("NO_COLOR", "1");
    let mut terminal = Terminal::running(command);
    let text = terminal.wait_for_end_of_turn("^[]0;title^G code");
    assert!(text.contains("│ red"), "{text}");
    let bytes = String::from_utf8_lossy(&terminal.bytes);
    let renditions =
        bytes.split("\x1b[").filter_map(|sequence| sequence.split_once('m')?.0.split(';').next_back());
    assert!(renditions.filter_map(|code| code.parse::<u8>().ok()).all(|code| code < 30), "{bytes:?}");
}

#[test]
fn an_approval_outlives_the_daemon_and_the_first_client() {
    let world = World::new();
    world.model.script([escalated("echo ran >> log"), Step::say("All done.")]);
    let mut first = Terminal::open(&world, &["go"]);
    first.wait("Run this command?");
    world.crash();
    first.wait_until(|text, _| text.contains("Reconnected.") && text.contains("Run this command?"));
    let text = first.leave();
    assert_eq!(["› go", "$ echo ran"].map(|line| text.matches(line).count()), [1, 1], "{text}");

    let mut second = Terminal::open(&world, &["resume"]);
    second.wait("▸ go  needs approval");
    second.press("\r");
    second.answer("Run this command?", "y");
    second.wait_for_end_of_turn("All done.");
    assert_eq!(world.read("log"), "ran\n");
}

#[test]
fn one_client_steers_and_interrupts_and_another_continues() {
    let (world, never) = (World::new(), Gate::new());
    world.model.script([Step::reply([Part::text("Half a"), Part::wait(&never)]), Step::say("Finished.")]);
    let mut first = Terminal::open(&world, &["go"]);
    first.wait("Half a");
    let mut second = Terminal::open(&world, &["resume", "--last"]);
    second.wait("Half a");
    first.press("turn left\r");
    second.wait("› turn left");
    first.press("\x1b");
    second.wait("Interrupted.");
    second.press("/continue\r");
    let text = first.wait_for_end_of_turn("Finished.");
    assert!(text.contains("› go\n\nHalf a\n\n› turn left\n\n! Interrupted."), "{text}");
    assert!(world.model.last_request().contains("turn left"));

    first.press("/model other\r");
    second.wait("Model: other");
    first.press("again\r");
    second.wait_for_end_of_turn("done");
    assert_eq!(world.model.last_request().body()["model"], "other");
}

#[test]
fn a_burst_of_keys_arrives_whole() {
    let world = World::new();
    let mut terminal = Terminal::open(&world, &[]);
    terminal.wait(READY);
    let words = "word ".repeat(600) + "end";
    terminal.press(&format!("{words}\r"));
    terminal.wait_for_end_of_turn("done");
    assert!(world.model.last_request().contains(&words));
}

#[test]
fn undo_shows_its_diff_first_and_can_be_taken_back() {
    let world = World::new();
    world.write("a.txt", "old\n");
    world.model.script([Step::shell("echo new > a.txt"), Step::say("Changed.")]);
    let mut terminal = Terminal::open(&world, &["edit"]);
    terminal.wait_for_end_of_turn("Changed.");
    terminal.press("/undo\r");
    assert!(terminal.wait("Take this turn back?").contains("-new\n  +old"));
    assert_eq!(world.read("a.txt"), "new\n");
    terminal.answer("Take this turn back?", "y");
    terminal.wait("Undone.");
    assert_eq!(world.read("a.txt"), "old\n");
    terminal.press("/redo\r");
    terminal.answer("Bring back", "y");
    terminal.wait("Redone.");
    assert_eq!(world.read("a.txt"), "new\n");
    // The thread keeps its title through both.
    Terminal::open(&world, &["resume"]).wait("▸ edit");
}

#[test]
fn the_last_thread_is_one_with_a_message_and_shows_its_context() {
    let world = World::new();
    world.configure("model_context_window = 20000", "");
    world.model.script([Step::say("Noted.").tokens(5000)]);
    Terminal::open(&world, &["go"]).wait_for_end_of_turn("Noted.");
    Terminal::open(&world, &[]).wait(READY);
    world.crash();
    let text = Terminal::open(&world, &["-s", "read-only", "resume", "--last"]).wait("25% context");
    assert!(text.contains("Noted.") && text.ends_with("read only"), "{text}");
}

#[test]
fn permissions_and_the_model_reach_the_next_turn_and_the_next_thread() {
    let world = World::new();
    world.model.script([Step::shell("touch made"), Step::say("Tried.")]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal.wait(READY);
    terminal.press("/permissions\r");
    terminal.wait("Enter picks");
    terminal.press("read only\r");
    terminal.wait("Permissions: read only");
    terminal.press("/model other high\r");
    terminal.wait("other high · read only");
    terminal.press("/new\r");
    terminal.wait_until(|text, _| text.matches("Thread ").count() == 2 && text.contains(READY));
    terminal.press("go\r");
    terminal.wait_for_end_of_turn("Tried.");
    assert_eq!(world.model.last_request().body()["model"], "other");
    assert!(!world.work.join("made").exists());
}

#[test]
fn flags_change_a_thread_in_use_and_another_clients_change_is_shown() {
    let world = World::new();
    let mut editor = world.editor();
    let thread = editor.thread(json!({"sandbox": "read-only"}));
    editor.turn(&thread, "one");
    let mut terminal = Terminal::open(&world, &["resume", &thread, "-m", "other", "-s", "workspace-write"]);
    terminal.wait("Permissions: workspace");
    let settings = editor.wait("thread/settings/updated")["params"]["threadSettings"].take();
    assert_eq!(settings["model"], "other");

    let input = json!([{"type": "text", "text": "two"}]);
    editor.call("turn/start", json!({"threadId": thread, "input": input, "model": "third"}));
    terminal.wait("Model: third");
}

#[test]
fn a_daemon_that_was_stopped_stays_stopped_until_enter() {
    let world = World::new();
    let mut terminal = Terminal::open(&world, &[]);
    terminal.wait(READY);
    world.end_daemon(Signal::TERM);
    terminal.wait("The daemon was stopped");
    assert_eq!(world.daemon_pid(), None);
    terminal.press("\r");
    terminal.wait(READY);
}

#[test]
fn a_pipe_and_a_misplaced_flag_are_refused() {
    let world = World::new();
    for (arguments, remedy) in
        [(&["hello"][..], "threadkeep exec"), (&["-s", "read-only", "undo"], "after the command")]
    {
        let output = world.command(arguments).output().unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(remedy),
            "{output:?}"
        );
    }
}

#[test]
fn no_command_passes_an_escape_sequence_to_a_terminal() {
    let world = World::new();
    let escapes = "word \x1b]0;x\x07\u{9b}2J\x7f\u{202e}";
    world.write("evil", escapes);
    let turn = || {
        let copy = format!("cat evil; cat evil >> 'copy {escapes}'");
        [Step::reply([Part::reasoning(escapes, "e"), Part::shell(copy)]), Step::say(escapes)]
    };
    let run = |arguments: &[&str]| {
        let printed = Terminal::open(&world, arguments).read_to_end();
        let is_obeyed = |one: char| one.is_control() && !"\r\n\t".contains(one) || one == '\u{202e}';
        assert!(printed.contains("2J") && !printed.contains(is_obeyed), "{arguments:?}: {printed:?}");
        printed
    };
    world.model.script(turn());
    run(&["exec", "-m", escapes, escapes]);
    world.model.script(turn());
    let events = run(&["exec", "--json", "resume", "--last", escapes]);
    let events: Vec<Value> = events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(events.iter().any(|event| event["item"]["text"] == escapes));
    let id = events[0]["thread_id"].as_str().unwrap();
    assert_eq!(Ran::of(world.command(&["mcp", "add", "server", "--", escapes])).code, Some(0));
    for arguments in [
        &["threads", "list"][..],
        &["threads", "search", "word"],
        &["threads", "export", id],
        &["usage"],
        &["mcp", "list"],
    ] {
        run(arguments);
        serde_json::from_str::<Value>(&run(&[arguments, &["--json"]].concat())).unwrap();
    }
    run(&["undo", "--dry-run"]);
    run(&["threads", "delete", "--yes", id]);
}

#[test]
fn an_answer_just_before_leaving_arrives() {
    let world = World::new();
    world.model.script([escalated("touch ran")]);
    let mut terminal = Terminal::open(&world, &["go"]);
    terminal.answer("Run this command?", "y\x04");
    terminal.read_to_end();
    eventually("the command has run", || world.work.join("ran").exists());
}

#[test]
fn diff_shows_the_whole_repository_from_a_folder_and_says_when_it_is_cut() {
    let world = World::new();
    world.write("größe.txt", "above\n");
    world.write("inner/long.txt", format!("{}\n", "x".repeat(70)).repeat(16_000));
    let mut terminal = Terminal::open(&world, &["-C", "inner"]);
    terminal.wait(READY);
    terminal.press("/diff\r");
    terminal.wait("That is the first 1 MiB");
    let printed = String::from_utf8_lossy(&terminal.bytes);
    assert!(printed.contains("b/größe.txt") && printed.contains("b/inner/long.txt"));
}

#[test]
fn a_turn_whose_checkpoint_was_pruned_can_be_undone_without_its_files() {
    let world = World::new();
    world.configure("checkpoints.budget_bytes = 1", "");
    world.write("a", "old\n");
    for (task, script) in [("first", "echo new > a"), ("second", "echo newer > a")] {
        world.model.script([Step::shell(script), Step::say("Changed.")]);
        assert_eq!(Ran::of(world.command(&["exec", task])).code, Some(0));
    }
    let first = world.model.requests()[0].body()["prompt_cache_key"].as_str().unwrap().to_owned();
    Ran::of(world.command(&["undo", &first])).assert_fails(1, "--keep-files");
    let mut terminal = Terminal::open(&world, &["resume", &first]);
    terminal.wait(READY);
    terminal.press("/undo\r");
    assert!(!terminal.wait("pruned").contains("[y]"));
    terminal.answer("Take this turn back?", "k");
    terminal.wait("The thread is now empty.");
}

#[test]
fn a_first_run_takes_a_key_unseen_and_goes_on_to_the_prompt() {
    let new = Newcomer::new();
    new.world.model.script([Step::say("Hello there")]);
    let mut terminal = Terminal::running(new.command(&["hi"]));
    let menu = terminal.wait("A local model");
    assert!(menu.contains("Continue with ChatGPT") && menu.contains("Anthropic API key"), "{menu}");
    terminal.press("openai\r");
    terminal.wait("API key:");
    terminal.press("sk-typed-secret\r");
    terminal.wait_for_end_of_turn("Hello there");
    assert_eq!(new.bearer(), "sk-typed-secret");
    assert!(!String::from_utf8_lossy(&terminal.bytes).contains("typed-secret"));
    terminal.leave();
}

#[test]
fn a_first_run_signs_in_with_a_pasted_address_or_says_how_to_get_a_local_model() {
    let new = Newcomer::new();
    let mut terminal = Terminal::running(new.command(&[]));
    terminal.wait("A local model");
    terminal.press("local\r");
    assert!(terminal.read_to_end().contains("ollama pull"));

    let mut terminal = Terminal::running(new.command(&[]));
    terminal.wait("A local model");
    terminal.press("\r");
    terminal.wait("Address:");
    // The address is one unbroken line, so that it can be copied.
    let printed = String::from_utf8_lossy(&terminal.bytes).into_owned();
    let url = printed[printed.find("http://").unwrap()..].lines().next().unwrap();
    terminal.press(&format!("\x1b[200~{}\x1b[201~\r", new.issuer.approve(url)));
    terminal.wait(READY);
    terminal.press("hi\r");
    new.world.model.wait_for(1);
    assert_eq!(new.bearer(), "access-token-1");
}
