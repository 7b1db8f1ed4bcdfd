//! What the daemon's answers to the user's commands look like.

use std::path::Path;

use threadkeep_client::{describe, find, undo};
use threadkeep_protocol::{Model, PathProblem, Thread, ThreadRevertResponse, ThreadStatus, Turn};

use super::View;
use super::settings::use_model;
use crate::action::{Action, Call, Reply, Rewind, Target};
use crate::calls::MAX_DIFF_BYTES;
use crate::line::{BOLD, DIM, Line, PLAIN};
use crate::menu::{Entry, Menu};
use crate::question::Question;
use crate::{cells, diff};

impl View {
    pub fn replied(&mut self, reply: Reply, now: i64) {
        match reply {
            Reply::Done => {}
            Reply::Models(models) => self.offer_models(&models),
            Reply::Threads(mut threads) => {
                threads.retain(|thread| thread.id != self.thread_id());
                let join = |id| Action::Join(Target::Existing(id, Box::default()));
                self.menu = thread_menu(threads, self.cwd(), now, join);
                if self.menu.is_none() {
                    self.note("There are no other threads.");
                }
            }
            Reply::Diff(Some(diff)) if diff.is_empty() => self.note("Everything is committed."),
            Reply::Diff(Some(diff)) => {
                self.show_diff("Changes that are not committed", &diff);
                if diff.len() >= MAX_DIFF_BYTES {
                    self.note(&format!("That is the first {} MiB; git has the rest.", MAX_DIFF_BYTES >> 20));
                }
            }
            Reply::Diff(None) if self.turn_diff.is_empty() => {
                self.note(
                    "Git cannot show the changes here, and no turn has changed a file since you joined.",
                );
            }
            Reply::Diff(None) => {
                self.show_diff("Changes of the last turn that made any", &self.turn_diff.clone())
            }
            Reply::UndoPreview(turn, preview) => {
                let is_possible = self.preview(undo_title(&turn), &preview);
                self.offer_undo(turn, is_possible, !is_possible || !preview.files.is_empty());
            }
            Reply::UndoWithoutFiles(turn, why) => {
                self.transcript
                    .print([vec![undo_title(&turn).marked("• ", DIM)], cells::warning(&why)].concat());
                self.offer_undo(turn, false, true);
            }
            Reply::RedoPreview(preview) => {
                if self.preview(Line::new("Redo", BOLD), &preview) {
                    let redo = Some(Action::Call(Call::Rewind(Rewind::Redo)));
                    let question = Question::new("Bring back what was undone?").choice('y', "yes", redo);
                    self.questions.push_back(question.choice('n', "no", None));
                }
            }
            Reply::Rewound(_, outcome) if !outcome.conflicts.is_empty() => self.conflicts(&outcome),
            Reply::Rewound(Rewind::Undo { .. }, _) => self.note("Undone. /redo takes that back."),
            Reply::Rewound(Rewind::Redo, _) => self.note("Redone."),
            Reply::LastTurn(Some(turn)) => {
                self.note(&format!("The thread now ends with {}.", describe::turn(&turn)))
            }
            Reply::LastTurn(None) => self.note("The thread is now empty."),
        }
    }

    pub fn failed(&mut self, call: Call, why: &str) {
        match call {
            Call::Send(text) => {
                let draft = self.composer.text();
                self.composer.set(if draft.is_empty() { text } else { format!("{text}\n{draft}") });
                self.complain(&format!("The message is back in the composer: {why}"));
            }
            // The turn ended by itself first.
            Call::Interrupt { turn } if self.running.as_ref().is_none_or(|running| running.turn != turn) => {}
            _ => self.complain(why),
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
            Entry { label: model.model.clone(), detail, value: Action::Call(use_model(&model.model, None)) }
        };
        let entries: Vec<_> = models.iter().filter(|model| !model.hidden).map(entry).collect();
        let current = entries.iter().position(|entry| entry.label == self.session.model);
        self.menu = Some(Menu::new("Model", entries, current.unwrap_or(0)));
    }

    fn show_diff(&mut self, title: &str, diff: &str) {
        self.transcript.print([vec![Line::new(title, BOLD).marked("• ", DIM)], diff::unified(diff)].concat());
    }

    fn offer_undo(&mut self, turn: Turn, with_files: bool, without_files: bool) {
        let undo = |files| Some(Action::Call(Call::Rewind(Rewind::Undo { turn: turn.id.clone(), files })));
        let mut question = Question::new("Take this turn back?");
        if with_files {
            question = question.choice('y', "yes", undo(true));
        }
        if without_files {
            question = question.choice('k', "yes, but keep the files as they are", undo(false));
        }
        self.questions.push_back(question.choice('n', "no", None));
    }

    /// Prints what a dry run found, and says whether it can be done.
    fn preview(&mut self, title: Line, preview: &ThreadRevertResponse) -> bool {
        let mut lines = vec![title.marked("• ", DIM)];
        if preview.conflicts.is_empty() {
            if preview.files.len() <= undo::MAX_LISTED {
                lines.extend(diff::unified(&preview.diff));
            }
            let files = undo::describe_files(&preview.files, |path| self.relative(path));
            lines.extend(files.iter().map(|line| cells::ending(line, PLAIN)));
            lines.extend(preview.files.is_empty().then(|| cells::ending("changes no file", DIM)));
        }
        self.transcript.print(lines);
        self.problems("These cannot be restored, and stay as they are:", &preview.skipped);
        self.conflicts(preview);
        preview.conflicts.is_empty()
    }

    fn conflicts(&mut self, outcome: &ThreadRevertResponse) {
        self.problems(
            "No file can be restored until these are settled (see `threadkeep undo --help`):",
            &outcome.conflicts,
        );
    }

    fn problems(&mut self, heading: &str, problems: &[PathProblem]) {
        if !problems.is_empty() {
            let lines = undo::describe_problems(problems, |path| self.relative(path));
            self.transcript.print(cells::warning(&format!("{heading}\n{}", lines.join("\n"))));
        }
    }

    fn relative(&self, path: &Path) -> String {
        let inside = path.strip_prefix(self.cwd()).ok().filter(|rest| !rest.as_os_str().is_empty());
        inside.unwrap_or(path).display().to_string()
    }
}

fn undo_title(turn: &Turn) -> Line {
    Line::new("Undo ", BOLD).and(&describe::turn(turn), PLAIN)
}

/// The threads that have a message, those of this directory first. `None` if there are none.
pub fn thread_menu<T: Clone>(
    mut threads: Vec<Thread>,
    cwd: &Path,
    now: i64,
    value: impl Fn(String) -> T,
) -> Option<Menu<T>> {
    threads.retain(|thread| thread.name.is_some() || !thread.preview.is_empty());
    threads.sort_by_key(|thread| thread.cwd != cwd);
    let shorten = find::shortener(threads.iter().map(|thread| thread.id.as_str()));
    let entry = |thread: &Thread| {
        let state = match (&thread.status, (now / 1000 - thread.updated_at) / 60) {
            _ if describe::needs_approval(thread) => "needs approval".to_owned(),
            (ThreadStatus::Active { .. }, _) => "running".to_owned(),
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
