//! The slash commands that only the terminal has. The others are in the client crate.

use threadkeep_client::commands::{self, Listed};

use super::{ConnectionState, View};
use crate::action::{Action, Call, Target};
use crate::line::Line;
use crate::menu;

struct Command {
    name: &'static str,
    /// What may follow the name. It is empty if nothing may.
    hint: &'static str,
    help: &'static str,
    run: fn(&mut View, &str),
}

const fn plain(name: &'static str, help: &'static str, run: fn(&mut View, &str)) -> Command {
    Command { name, hint: "", help, run }
}

static COMMANDS: [Command; 14] = [
    Command { name: "model", hint: "[NAME [EFFORT]]", help: "Pick a model, or name one", run: View::model },
    plain("permissions", "Choose what the agent may do without asking", |view, _| view.permissions()),
    plain("new", "Start a thread with the same settings", |view, _| view.new_thread(false)),
    plain("clear", "Clear the screen, and start a thread", |view, _| {
        view.act(Action::ClearScreen);
        view.new_thread(false);
    }),
    plain("worktree", "Start a thread in a git worktree of its own", |view, _| view.new_thread(true)),
    plain("resume", "Move to another thread", |view, _| view.call(Call::ListThreads)),
    plain("fork", "Go on in a copy of this thread", |view, _| {
        view.act(Action::Join(Target::ForkOf(view.thread_id().to_owned())));
    }),
    plain("agents", "Watch a sub-agent, or go back to its parent", |view, _| view.call(Call::ListAgents)),
    plain("more", "Read the latest turns in a pager, with nothing cut", |view, _| view.call(Call::ReadTurns)),
    plain("copy", "Copy the last answer", |view, _| view.copy()),
    plain("login", "Sign in, or store a key", |view, _| view.act(Action::SignIn)),
    plain("help", "List the commands and keys", |view, _| view.help()),
    plain("exit", "Leave; a running turn goes on", |view, _| view.act(Action::Quit)),
    plain("quit", "The same", |view, _| view.act(Action::Quit)),
];

const KEYS: [(&str, &str); 12] = [
    ("Enter", "Send; during a turn, steer it"),
    ("Tab", "Complete; during a turn, queue the message for after it"),
    ("Alt-Up", "Take the last queued message back"),
    ("Shift-Enter", "New line, as are Ctrl-J and Alt-Enter"),
    ("@, $, !", "Attach a file; use a skill; run a command yourself"),
    ("Up, Down", "Earlier messages, of this thread and others"),
    ("Ctrl-G", "Write the message in your editor"),
    ("Ctrl-V", "Attach the clipboard's image"),
    ("Ctrl-O", "Read the latest turns in a pager, with nothing cut"),
    ("Esc", "Interrupt the turn"),
    ("Ctrl-C", "Clear the draft, or else interrupt, or else leave"),
    ("Ctrl-D", "Leave; a running turn goes on"),
];

/// Every built-in command. Where the terminal has one of the same name, that takes its place.
pub fn all() -> Vec<Listed> {
    let listed = |command: &Command| Listed {
        name: command.name.to_owned(),
        hint: command.hint.to_owned(),
        help: command.help.to_owned(),
    };
    let mut all: Vec<_> = COMMANDS.iter().map(listed).collect();
    let mut shared = commands::built_in();
    shared.retain(|command| !all.iter().any(|own| own.name == command.name));
    // They follow the two settings, which are used most.
    all.splice(2..2, shared);
    all
}

impl View {
    /// Runs a slash command. One that cannot be run now stays in the composer.
    pub(super) fn run_command(&mut self, name: &str, words: &str) {
        let command = COMMANDS.iter().find(|command| command.name.eq_ignore_ascii_case(name));
        let is_possible = match (self.connection, command.map(|command| command.name)) {
            (ConnectionState::Online, _) | (_, Some("help" | "exit" | "quit" | "copy")) => true,
            (ConnectionState::Gone, Some(name)) => matches!(name, "new" | "clear" | "resume"),
            _ => false,
        };
        match command {
            _ if !is_possible => return,
            Some(command) if command.hint.is_empty() && !words.is_empty() => {
                return self.complain(&format!("/{name} takes nothing after it."));
            }
            Some(command) => (command.run)(self, words),
            None => self.call(Call::Command { name: name.to_owned(), words: words.to_owned() }),
        }
        self.composer.take();
    }

    fn copy(&mut self) {
        match self.transcript.last_answer.clone() {
            Some(answer) => {
                self.act(Action::Copy(answer));
                self.note("The last answer was sent to the clipboard.");
            }
            None => self.note("There is no answer to copy yet."),
        }
    }

    fn help(&mut self) {
        let all = all();
        let detail = |command: &Listed| match command.hint.as_str() {
            "" => command.help.clone(),
            hint => format!("{}: {hint}", command.help),
        };
        let rows: Vec<_> =
            all.iter().map(|command| (format!("/{}", command.name), detail(command))).collect();
        let pairs: Vec<_> =
            rows.iter().map(|(name, detail)| (name.as_str(), detail.as_str())).chain(KEYS).collect();
        let mut lines = menu::list(&pairs, None, self.transcript.columns);
        lines.insert(all.len(), Line::default());
        self.transcript.print(lines);
    }
}
