//! Who gets a key: a menu, a question or the composer.

use std::path::Path;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use threadkeep_client::{commands, message};

use super::{ConnectionState, Picked, View};
use crate::action::{Action, Call, Target};
use crate::composer::MAX_BYTES;
use crate::menu::Outcome;
use crate::question::QUIET_MS;

impl View {
    pub fn key(&mut self, key: KeyEvent, now: i64) {
        let control = key.modifiers == KeyModifiers::CONTROL;
        match key.code {
            KeyCode::Char('z') if control => return self.act(Action::Suspend),
            KeyCode::Char('l') if control => return self.act(Action::ClearScreen),
            _ => {}
        }
        if self.menu_key(key) || self.answer(key, now) || self.completion_key(key, now) {
            return;
        }
        let is_empty = self.composer.text().is_empty();
        match key.code {
            KeyCode::Esc => self.interrupt(),
            KeyCode::Char('c') if control && !is_empty => drop(self.composer.take()),
            KeyCode::Char('c') if control && self.can_interrupt() => self.interrupt(),
            KeyCode::Char('c' | 'd') if control && is_empty => self.act(Action::Quit),
            KeyCode::Char('g') if control => self.act(Action::Edit(self.composer.text().to_owned())),
            KeyCode::Char('o') if control => self.call(Call::ReadTurns),
            KeyCode::Char('v') if control => self.act(Action::PasteImage),
            KeyCode::Up if key.modifiers == KeyModifiers::ALT => {
                self.queue.last().cloned().into_iter().for_each(|entry| self.call(Call::Unqueue(entry)));
            }
            KeyCode::Tab if self.running.is_some() && self.is_message() => self.submit(Call::Queue),
            KeyCode::Enter if key.modifiers.is_empty() => self.submit(Call::Send),
            _ => self.composer.edit(key),
        }
        if self.composer.take_wish_for_older() {
            self.fetch_history();
        }
        self.typed(now);
    }

    /// Whether a menu took the key.
    fn menu_key(&mut self, key: KeyEvent) -> bool {
        let Some(mut menu) = self.menu.take() else { return false };
        match menu.key(key) {
            Outcome::Open => self.menu = Some(menu),
            Outcome::Dismissed => {}
            Outcome::Picked(Picked::Action(action)) => self.act(action),
            Outcome::Picked(Picked::File(highlighted)) => {
                let file = |picked| if let Picked::File(file) = picked { Some(file) } else { None };
                let mut files: Vec<_> = menu.ticked().into_iter().filter_map(file).collect();
                if files.is_empty() {
                    files.push(highlighted);
                }
                // Only a NUL cannot be quoted, and no path has one.
                let words = shlex::try_join(files.iter().map(String::as_str)).unwrap_or_default();
                self.call(Call::Command { name: "undo".to_owned(), words });
            }
        }
        true
    }

    /// Whether the list of suggestions took the key.
    fn completion_key(&mut self, key: KeyEvent, now: i64) -> bool {
        let suggestions = self.suggestions();
        let Some(suggested) = suggestions.get(self.completion.selected) else { return false };
        let is_command = suggested.word.starts_with('/');
        match key.code {
            _ if !key.modifiers.is_empty() => return false,
            KeyCode::Esc if is_command => self.composer.set(String::new()),
            KeyCode::Esc => self.completion.is_dismissed = true,
            KeyCode::Up => self.completion.selected = self.completion.selected.saturating_sub(1),
            KeyCode::Down => {
                self.completion.selected = (self.completion.selected + 1).min(suggestions.len() - 1)
            }
            KeyCode::Enter if is_command && !suggested.needs_more => {
                self.composer.set(suggested.word.clone());
                self.submit(Call::Send);
            }
            // The word is whole already, so Enter sends the message.
            KeyCode::Enter if !is_command && suggested.word == self.composer.word() => return false,
            KeyCode::Tab | KeyCode::Enter => self.composer.complete_word(&format!("{} ", suggested.word)),
            _ => return false,
        }
        self.typed(now);
        true
    }

    pub fn paste(&mut self, text: &str, now: i64) {
        if let Some(menu) = &mut self.menu {
            return menu.narrow(text);
        }
        self.insert(text);
        self.typed(now);
    }

    /// Names a file in the draft, which attaches it.
    pub fn attach(&mut self, path: &Path) {
        let gap = if self.composer.word().is_empty() { "" } else { " " };
        self.insert(&format!("{gap}{} ", message::mention(path.strip_prefix(self.cwd()).unwrap_or(path))));
    }

    /// The draft has come back from the user's editor.
    pub fn edited(&mut self, text: &str) {
        let before = self.composer.text().to_owned();
        self.composer.set(String::new());
        if !self.insert(text) {
            self.composer.set(before);
        }
    }

    fn insert(&mut self, text: &str) -> bool {
        let fits = self.composer.insert(text);
        if !fits {
            let limit = MAX_BYTES >> 20;
            self.complain(&format!(
                "A message holds at most {limit} MiB. Save the text in a file, and name the file."
            ));
        }
        fits
    }

    /// The user is writing, so the next key is no answer.
    fn typed(&mut self, now: i64) {
        self.look_up_word();
        if let Some(question) = self.questions.front_mut() {
            question.has_focus = false;
            if question.listens_from.is_some() {
                question.listens_from = Some(now + QUIET_MS);
            }
        }
    }

    fn can_interrupt(&self) -> bool {
        self.connection == ConnectionState::Online
            && self.running.as_ref().is_some_and(|running| !running.is_stopping)
    }

    fn interrupt(&mut self) {
        if self.can_interrupt()
            && let Some(running) = &mut self.running
        {
            running.is_stopping = true;
            let turn = running.turn.clone();
            self.call(Call::Interrupt { turn });
        }
    }

    /// Whether the draft is for the model, and is no command.
    fn is_message(&self) -> bool {
        let text = self.composer.text();
        commands::parse(text).is_none() && !text.starts_with('!')
    }

    /// Runs the draft if it is a command, and otherwise makes it a message with `send`.
    fn submit(&mut self, send: fn(String) -> Call) {
        let text = self.composer.text().to_owned();
        if let Some((name, words)) = commands::parse(&text) {
            self.run_command(name, words);
        } else if self.connection == ConnectionState::Stopped {
            self.act(Action::Join(Target::Existing(self.thread_id().to_owned(), Box::default())));
        } else if self.connection == ConnectionState::Online
            && !text.trim_start_matches('!').trim().is_empty()
        {
            self.composer.take();
            // A pasted Markdown image is no command.
            match text.strip_prefix('!').filter(|rest| !rest.starts_with('[')) {
                Some(command) => self.call(Call::Shell(command.trim().to_owned())),
                None => self.call(send(text)),
            }
        }
    }

    pub(super) fn act(&mut self, action: Action) {
        if matches!(action, Action::Join(_)) {
            self.connection = ConnectionState::Joining;
        }
        self.actions.push_back(action);
    }
}
