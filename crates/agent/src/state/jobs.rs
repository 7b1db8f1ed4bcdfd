//! The background jobs that the model believes to be running.

use std::collections::BTreeMap;

use threadkeep_protocol::{CommandExecutionSource, ThreadItem};

use super::State;
use crate::conversation::{PromptItem, Role};
use crate::log::Outcome;

/// Enough of a job's command to tell it from the others.
const COMMAND_BYTES: usize = 200;

/// What the model has last been told of its jobs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KnownJobs {
    /// The start of each one's command, by its id.
    pub running: BTreeMap<String, String>,
    /// Those whose exit is to wake the thread, with whether they have exited.
    pub waking: BTreeMap<String, bool>,
    /// A compaction has dropped the calls that named them.
    pub need_listing: bool,
}

impl KnownJobs {
    pub(super) fn note_result(&mut self, item: &ThreadItem, outcome: &Outcome) {
        let (Some(id), ThreadItem::CommandExecution(item)) = (&outcome.job, item) else { return };
        if outcome.exit_code.is_some() {
            self.running.remove(id);
            self.waking.remove(id);
        } else if item.source == CommandExecutionSource::UnifiedExecStartup {
            let command = &item.command[..item.command.floor_char_boundary(COMMAND_BYTES)];
            self.running.insert(id.clone(), command.to_owned());
            if outcome.wakes {
                self.waking.insert(id.clone(), false);
            }
        }
    }

    pub(super) fn note_exit(&mut self, id: &str, wakes: bool) {
        if !wakes {
            self.waking.remove(id);
        } else if let Some(has_exited) = self.waking.get_mut(id) {
            *has_exited = true;
        }
    }

    pub(super) fn note_compaction(&mut self) {
        self.need_listing = !self.running.is_empty();
    }
}

impl State {
    pub(super) fn add_job_news(&mut self, ended: &[String], text: String) {
        // An exit that came after the last reply is all that the turn goes on for, and is forgotten below.
        let is_woken = self.is_woken();
        if let Some(active) = &mut self.active {
            active.wants_answer |= is_woken && active.has_message;
        }
        self.jobs.running.retain(|id, _| !ended.contains(id));
        self.jobs.waking.retain(|id, _| !ended.contains(id));
        self.jobs.need_listing = false;
        self.prompt.push(PromptItem::text(Role::User, text));
    }
}
