//! What the daemon's answers to the user's commands look like.

use std::path::Path;

use threadkeep_client::commands::{Outcome, built_in};
use threadkeep_client::{describe, find};
use threadkeep_protocol::{Model, Thread, ThreadStatus};

use super::settings::use_model;
use super::{Picked, View};
use crate::action::{Action, Call, Fetch, Reply, Target};
use crate::line::{BOLD, DIM, Line};
use crate::menu::{Entry, Menu};
use crate::{cells, diff};

const MAX_DIFF_BYTES: usize = 1 << 20;

impl View {
    pub fn replied(&mut self, reply: Reply, now: i64) {
        match reply {
            Reply::Done => {}
            Reply::Outcome(outcome) => self.show_outcome(outcome),
            Reply::Unqueued(text) => self.restore(text),
            Reply::Models(models) => self.offer_models(&models),
            Reply::Threads(mut threads) => {
                threads.retain(|thread| thread.id != self.thread_id());
                self.menu = thread_menu(threads, self.cwd(), now, join);
                if self.menu.is_none() {
                    self.note("There are no other threads.");
                }
            }
            Reply::Agents(threads) if threads.len() < 2 => self.note("This thread has no sub-agents."),
            Reply::Agents(threads) => {
                let current = threads.iter().position(|thread| thread.id == self.thread_id());
                let entry = |thread: Thread| Entry {
                    label: thread.agent_path().map_or("main thread", describe::agent).to_owned(),
                    detail: format!("{} · {}", describe::status(&thread), describe::title(&thread)),
                    value: join(thread.id),
                };
                self.menu =
                    Some(Menu::new("Watch", threads.into_iter().map(entry).collect(), current.unwrap_or(0)));
            }
            Reply::Turns(turns) if turns.is_empty() => self.note("The thread is empty."),
            Reply::Turns(turns) => self.act(Action::Page(self.transcript.whole(&turns))),
            Reply::Agent(id, agent) => self.agent_asks(&id, *agent),
            Reply::Queue(queue) => self.queue = queue,
            Reply::SandboxLevel(level) => self.sandbox_level = level,
            Reply::LastTurn(Some(turn)) => {
                self.note(&format!("The thread now ends with {}.", describe::turn(&turn)))
            }
            Reply::LastTurn(None) => self.note("The thread is now empty."),
            Reply::Commands { skills, prompts } => {
                self.completion.skills = skills;
                self.completion.prompts = prompts;
            }
            Reply::Files { query, paths } => self.found_files(&query, paths),
            Reply::History { messages, cursor } => self.extend_history(messages, cursor),
        }
    }

    fn show_outcome(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Quiet | Outcome::Turn(_) | Outcome::Unknown => {}
            Outcome::Said(text) => self.note(&text),
            Outcome::Link { text, url } => self.show_link(&text, &url),
            Outcome::Report(report) => self.transcript.print(cells::report(&report, self.transcript.columns)),
            Outcome::Diff(diff) => self.show_diff("Changes that are not committed", &diff),
            Outcome::Proposal(proposal) => self.propose(proposal),
        }
    }

    pub fn failed(&mut self, call: Call, why: &str) {
        match call {
            Call::Send(text) | Call::Queue(text) | Call::Decline { reason: text, .. } => {
                self.restore(text);
                self.complain(&format!("The message is back in the composer: {why}"));
            }
            Call::Command { name, .. } if name == "diff" && !self.turn_diff.is_empty() => {
                self.show_diff("Changes of the last turn that made any", &self.turn_diff.clone());
            }
            Call::Command { name, words } => {
                if !words.is_empty() || !built_in().iter().any(|command| command.name == name) {
                    self.restore(format!("/{name} {words}").trim_end().to_owned());
                }
                self.complain(why);
            }
            Call::LookUpAgent { id, .. } => {
                self.withdraw(&id);
                self.act(Action::Withdraw(id));
                self.complain(why);
            }
            // The turn ended by itself first.
            Call::Interrupt { turn } if self.running.as_ref().is_none_or(|running| running.turn != turn) => {}
            Call::Fetch(Fetch::History(_)) => self.older_history.asked_at = None,
            Call::Fetch(_) => {}
            _ => self.complain(why),
        }
    }

    /// Puts a message back in the composer, before whatever has been typed since.
    fn restore(&mut self, text: String) {
        let draft = self.composer.text();
        self.composer.set(if draft.is_empty() { text } else { format!("{text}\n{draft}") });
    }

    pub(super) fn fetch_history(&mut self) {
        let older = &mut self.older_history;
        if !older.is_exhausted && older.asked_at.is_none() {
            older.asked_at = Some(self.composer.text().to_owned());
            self.call(Call::Fetch(Fetch::History(self.older_history.cursor.clone())));
        }
    }

    fn extend_history(&mut self, messages: Vec<String>, cursor: Option<String>) {
        let is_still_wanted = self.older_history.asked_at.take().as_deref() == Some(self.composer.text());
        self.older_history.is_exhausted = cursor.is_none();
        self.older_history.cursor = cursor;
        match (self.composer.remember_older(messages), is_still_wanted) {
            (true, true) => self.composer.recall(true),
            (false, true) => self.fetch_history(),
            (_, false) => {}
        }
    }

    fn offer_models(&mut self, models: &[Model]) {
        let entry = |model: &Model| {
            let efforts: Vec<_> =
                model.supported_reasoning_efforts.iter().map(|one| one.reasoning_effort.as_str()).collect();
            let detail = if efforts.is_empty() {
                model.description.clone()
            } else {
                format!("efforts: {}", efforts.join(", "))
            };
            Entry {
                label: model.model.clone(),
                detail,
                value: Picked::Action(Action::Call(use_model(&model.model, None))),
            }
        };
        let entries: Vec<_> = models.iter().filter(|model| !model.hidden).map(entry).collect();
        let current = entries.iter().position(|entry| entry.label == self.state.model);
        self.menu = Some(Menu::new("Model", entries, current.unwrap_or(0)));
    }

    fn show_diff(&mut self, title: &str, diff: &str) {
        let shown = diff::unified(&diff[..diff.floor_char_boundary(MAX_DIFF_BYTES)]);
        self.transcript.print([vec![Line::new(title, BOLD).marked("• ", DIM)], shown].concat());
        if diff.len() > MAX_DIFF_BYTES {
            self.note(&format!("That is the first {} MiB; git has the rest.", MAX_DIFF_BYTES >> 20));
        }
    }
}

fn join(id: String) -> Picked {
    Picked::Action(Action::Join(Target::Existing(id, Box::default())))
}

/// The threads, those of this directory first. `None` if there are none.
pub fn thread_menu<T: Clone>(
    mut threads: Vec<Thread>,
    cwd: &Path,
    now: i64,
    value: impl Fn(String) -> T,
) -> Option<Menu<T>> {
    threads.sort_by_key(|thread| thread.cwd != cwd);
    let shorten = find::shortener(threads.iter().map(|thread| thread.id.as_str()));
    let entry = |thread: &Thread| {
        let state = match (&thread.status, (now / 1000 - thread.updated_at) / 60) {
            (ThreadStatus::Active { .. }, _) => describe::status(thread),
            (_, ..1) => "just now".to_owned(),
            (_, minutes @ ..60) => format!("{minutes}m ago"),
            (_, minutes @ ..1440) => format!("{}h ago", minutes / 60),
            (_, minutes) => format!("{}d ago", minutes / 1440),
        };
        let folder = (thread.cwd != cwd).then(|| thread.cwd.display().to_string());
        let detail = [Some(state), folder, Some(shorten(&thread.id))]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" · ");
        Entry { label: describe::title(thread), detail, value: value(thread.id.clone()) }
    };
    (!threads.is_empty()).then(|| Menu::new("Resume", threads.iter().map(entry).collect(), 0))
}
