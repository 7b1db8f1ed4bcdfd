//! Who gets a key: a menu, a question or the composer.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{ConnectionState, View, commands};
use crate::action::{Action, Call, Target};
use crate::composer::MAX_BYTES;
use crate::menu::Outcome;
use crate::question::QUIET_MS;

impl View {
    pub fn key(&mut self, key: KeyEvent, now: i64) {
        let control = key.modifiers == KeyModifiers::CONTROL;
        match key.code {
            KeyCode::Char('z') if control => return self.actions.push(Action::Suspend),
            KeyCode::Char('l') if control => return self.actions.push(Action::ClearScreen),
            _ => {}
        }
        if let Some(menu) = &mut self.menu {
            match menu.key(key) {
                Outcome::Open => return,
                Outcome::Dismissed => {}
                Outcome::Picked(action) => self.act(action),
            }
            self.menu = None;
            return;
        }
        if self.answer(key, now) {
            return;
        }
        let suggestions = self.suggestions();
        let suggested = suggestions.get(self.suggestion).map(|command| command.name);
        let is_empty = self.composer.text().is_empty();
        match (key.code, suggested) {
            (KeyCode::Esc, Some(_)) => self.composer.set(String::new()),
            (KeyCode::Esc, None) => self.interrupt(),
            (KeyCode::Char('c'), _) if control && !is_empty => drop(self.composer.take()),
            (KeyCode::Char('c'), _) if control && self.can_interrupt() => self.interrupt(),
            (KeyCode::Char('c' | 'd'), _) if control && is_empty => self.actions.push(Action::Quit),
            (KeyCode::Up, Some(_)) => {
                self.suggestion = self.suggestion.saturating_sub(1);
                return;
            }
            (KeyCode::Down, Some(_)) => {
                self.suggestion = (self.suggestion + 1).min(suggestions.len() - 1);
                return;
            }
            (KeyCode::Tab, Some(name)) => self.composer.set(format!("{name} ")),
            (KeyCode::Enter, _) if key.modifiers.is_empty() => {
                if let Some(name) = suggested {
                    self.composer.set(name.to_owned());
                }
                self.submit();
            }
            _ => self.composer.edit(key),
        }
        self.typed(now);
    }

    pub fn paste(&mut self, text: &str, now: i64) {
        if let Some(menu) = &mut self.menu {
            return menu.narrow(text);
        }
        if !self.composer.insert(text) {
            let limit = MAX_BYTES >> 20;
            self.complain(&format!(
                "A message holds at most {limit} MiB. Save the text in a file, and name the file."
            ));
        }
        self.typed(now);
    }

    /// The user is writing, so the next key is no answer.
    fn typed(&mut self, now: i64) {
        self.suggestion = 0;
        if let Some(question) = self.questions.front_mut() {
            question.has_focus = false;
            if question.listens_from.is_some() {
                question.listens_from = Some(now + QUIET_MS);
            }
        }
    }

    pub(super) fn is_listening(&self, now: i64) -> bool {
        self.questions.front().is_some_and(|question| {
            let is_quiet = question.listens_from.is_some_and(|from| now >= from);
            is_quiet && (question.has_focus || self.composer.text().is_empty())
        })
    }

    /// Whether the key was for the question.
    fn answer(&mut self, key: KeyEvent, now: i64) -> bool {
        let (is_listening, can_focus) = (self.is_listening(now), self.suggestions().is_empty());
        let Some(question) = self.questions.front_mut() else { return false };
        let action = match key.code {
            KeyCode::Tab if can_focus => {
                question.has_focus = !question.has_focus;
                return true;
            }
            KeyCode::Esc if question.request.is_none() => None,
            KeyCode::Char(letter) if is_listening && key.modifiers.is_empty() => {
                match question.answer(letter) {
                    Some(action) => action,
                    None => return false,
                }
            }
            _ => return false,
        };
        self.questions.pop_front();
        match action {
            Some(action) => self.act(action),
            None => self.note("Nothing was changed."),
        }
        true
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

    fn submit(&mut self) {
        let text = self.composer.text().to_owned();
        if commands::is_command(&text) {
            self.run_command(&text);
        } else if self.connection == ConnectionState::Stopped {
            self.act(Action::Join(Target::Existing(self.thread_id().to_owned(), Box::default())));
        } else if self.connection == ConnectionState::Online && !text.trim().is_empty() {
            self.composer.take();
            self.call(Call::Send(text));
        }
    }

    pub(super) fn act(&mut self, action: Action) {
        if matches!(action, Action::Join(_)) {
            self.connection = ConnectionState::Joining;
        }
        self.actions.push(action);
    }
}
