//! Slash commands.

use super::{ConnectionState, View};
use crate::action::{Action, Call, Target};
use crate::line::Line;
use crate::menu;

/// A slash command.
pub struct Command {
    pub name: &'static str,
    pub help: &'static str,
    run: Run,
}

enum Run {
    Plain(fn(&mut View)),
    WithWords(fn(&mut View, &[&str])),
}

const fn plain(name: &'static str, help: &'static str, run: fn(&mut View)) -> Command {
    Command { name, help, run: Run::Plain(run) }
}

static COMMANDS: [Command; 12] = [
    Command {
        name: "/model",
        help: "Pick a model, or name one: /model NAME [EFFORT]",
        run: Run::WithWords(View::model),
    },
    plain("/permissions", "Choose what the agent may do without asking", View::permissions),
    plain("/diff", "Show the changes that are not committed", |view| view.call(Call::Diff)),
    plain("/undo", "Take back the last turn and its edits, after a preview", |view| {
        view.call(Call::PreviewUndo)
    }),
    plain("/redo", "Take back the last undo", |view| view.call(Call::PreviewRedo)),
    plain("/continue", "Pick up an interrupted or failed turn", |view| view.call(Call::Continue)),
    plain("/compact", "Summarize the history to free context", |view| view.call(Call::Compact)),
    plain("/fork", "Go on in a copy of this thread", |view| {
        view.act(Action::Join(Target::ForkOf(view.thread_id().to_owned())));
    }),
    plain("/new", "Start a thread with the same settings", View::new_thread),
    plain("/resume", "Move to another thread", |view| view.call(Call::ListThreads)),
    plain("/help", "List the commands and keys", View::help),
    plain("/quit", "Leave; a running turn goes on", |view| view.act(Action::Quit)),
];

const KEYS: [(&str, &str); 7] = [
    ("Enter", "Send; during a turn, steer it"),
    ("Ctrl-J", "New line, as is Alt-Enter"),
    ("Up, Down", "Earlier messages"),
    ("Esc", "Interrupt the turn"),
    ("Tab", "Move between a draft and a question"),
    ("Ctrl-C", "Clear the draft, or else interrupt, or else leave"),
    ("Ctrl-D", "Leave; a running turn goes on"),
];

/// A message that starts with a path, or with a space, is no command.
pub fn is_command(text: &str) -> bool {
    let word = text.split(char::is_whitespace).next().and_then(|word| word.strip_prefix('/'));
    word.is_some_and(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

impl View {
    /// The commands that the draft is the start of.
    pub(super) fn suggestions(&self) -> Vec<&'static Command> {
        let text = self.composer.text();
        let is_typing = text.starts_with('/') && !self.composer.is_recalling();
        if !is_typing {
            return Vec::new();
        }
        COMMANDS.iter().filter(|command| command.name.starts_with(text)).collect()
    }

    /// Runs a slash command. One that cannot be run stays in the composer.
    pub(super) fn run_command(&mut self, text: &str) {
        let words: Vec<_> = text.split_whitespace().collect();
        let Some((name, words)) = words.split_first() else { return };
        let Some(command) = COMMANDS.iter().find(|command| command.name.eq_ignore_ascii_case(name)) else {
            return self.complain(&format!(
                "There is no {name}; /help lists the commands. To send this as a message, put a space first."
            ));
        };
        let is_possible = match self.connection {
            ConnectionState::Online => true,
            ConnectionState::Gone => matches!(command.name, "/new" | "/resume" | "/help" | "/quit"),
            _ => matches!(command.name, "/help" | "/quit"),
        };
        match command.run {
            _ if !is_possible => return,
            Run::Plain(_) if !words.is_empty() => {
                return self.complain(&format!("{name} takes nothing after it."));
            }
            Run::Plain(run) => run(self),
            Run::WithWords(run) => run(self, words),
        }
        self.composer.take();
    }

    fn help(&mut self) {
        let commands = COMMANDS.iter().map(|command| (command.name, command.help));
        let mut lines = menu::list(&commands.chain(KEYS).collect::<Vec<_>>(), None, self.transcript.columns);
        lines.insert(COMMANDS.len(), Line::default());
        self.transcript.print(lines);
    }
}
