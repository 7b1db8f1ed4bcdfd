//! Completing the word at the cursor: a `/command`, an `@file` or a `$skill`.

use std::path::PathBuf;

use threadkeep_client::commands::Listed;
use threadkeep_client::message::mention;

use super::{ConnectionState, View, commands};
use crate::action::{Call, Fetch};

/// What is known of the words that the draft could go on with.
#[derive(Debug, Default)]
pub struct Completion {
    /// The word that was last looked up.
    word: String,
    /// The user closed the list for that word.
    pub is_dismissed: bool,
    pub selected: usize,
    pub skills: Vec<Listed>,
    pub prompts: Vec<Listed>,
    files: Vec<PathBuf>,
}

/// One way to complete the word.
pub struct Suggestion {
    pub word: String,
    pub detail: String,
    /// It is a command that cannot run without more words.
    pub needs_more: bool,
}

impl View {
    /// The word before the cursor, if it is of a kind that can be completed.
    fn word_to_complete(&self) -> Option<&str> {
        let (text, word) = (self.composer.text(), self.composer.word());
        let is_command = word.starts_with('/') && word == text && !self.is_answering();
        let is_marked = word.starts_with(['@', '$']) && !text.starts_with('!');
        ((is_command || is_marked) && !self.composer.is_recalling()).then_some(word)
    }

    /// Asks for whatever the word at the cursor needs, once the draft has changed.
    pub(super) fn look_up_word(&mut self) {
        let word = self.word_to_complete().unwrap_or_default().to_owned();
        let before = std::mem::replace(&mut self.completion.word, word.clone());
        if word == before {
            return;
        }
        self.completion.is_dismissed = false;
        self.completion.selected = 0;
        let is_new_kind = word.chars().next() != before.chars().next();
        if is_new_kind {
            self.completion.files.clear();
        }
        if self.connection != ConnectionState::Online {
            return;
        }
        match word.strip_prefix('@') {
            Some(query) => self.call(Call::Fetch(Fetch::Files(query.to_owned()))),
            None if is_new_kind && !word.is_empty() => self.call(Call::Fetch(Fetch::Commands)),
            None => {}
        }
    }

    pub(super) fn found_files(&mut self, query: &str, paths: Vec<PathBuf>) {
        if self.completion.word.strip_prefix('@') == Some(query) {
            self.completion.files = paths;
            self.completion.selected = 0;
        }
    }

    pub(super) fn suggestions(&self) -> Vec<Suggestion> {
        let Completion { skills, prompts, files, is_dismissed, .. } = &self.completion;
        let Some(word) = self.word_to_complete().filter(|_| !is_dismissed) else { return Vec::new() };
        let (mark, typed) = word.split_at(1);
        let listed = match mark {
            "@" => {
                let file = |path: &PathBuf| Suggestion {
                    word: mention(path),
                    detail: String::new(),
                    needs_more: false,
                };
                return files.iter().map(file).collect();
            }
            "$" => skills.clone(),
            _ => [commands::all(), prompts.clone(), skills.clone()].concat(),
        };
        let mut fitting: Vec<_> = listed.into_iter().filter(|one| one.name.starts_with(typed)).collect();
        fitting.sort_by_key(|one| one.name != typed);
        let suggestion = |one: Listed| Suggestion {
            word: format!("{mark}{}", one.name),
            needs_more: mark == "$" || one.hint.starts_with(|first| first != '['),
            detail: one.help,
        };
        fitting.into_iter().map(suggestion).collect()
    }
}
