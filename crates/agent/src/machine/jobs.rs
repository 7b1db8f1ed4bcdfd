//! Before each request, the model learns which of its jobs have ended since it last heard of them.

use super::{Activity, Effect, EndedJob, Machine};
use crate::context;
use crate::log::Entry;

impl Machine {
    /// Asks the daemon about the jobs, if the next request needs that. Returns whether it did.
    pub(super) fn check_jobs(&mut self) -> bool {
        if self.progress.jobs_are_current || self.state.jobs.running.is_empty() {
            return false;
        }
        let ids = self.state.jobs.running.keys().cloned().collect();
        self.begin(Activity::CheckingJobs, Effect::CheckJobs(ids));
        true
    }

    /// The model may have seen the exit for itself by now.
    pub(super) fn job_exited(&mut self, id: String, wakes: bool) {
        if self.state.jobs.waking.get(&id) == Some(&false) {
            self.progress.jobs_are_current = false;
            self.append(Entry::JobExited { id, wakes });
        }
    }

    /// The news is stored even if the turn is ending, since the jobs' last output has been taken.
    pub(super) fn jobs_checked(&mut self, ended: Vec<EndedJob>) {
        self.progress.activity = None;
        // A job may have exited since the daemon looked.
        let mut exited = self.state.jobs.waking.iter().filter(|(_, has_exited)| **has_exited);
        self.progress.jobs_are_current = exited.all(|(id, _)| ended.iter().any(|job| job.id == *id));
        let mut lines = Vec::new();
        for (id, command) in &self.state.jobs.running {
            if let Some(job) = ended.iter().find(|job| job.id == *id) {
                lines.push(format!("Job {id} ({command:?}) {}", job.report));
            } else if self.state.jobs.need_listing {
                lines.push(format!("Job {id} ({command:?}) is running."));
            }
        }
        if !lines.is_empty() {
            let ended = ended.into_iter().map(|job| job.id).collect();
            self.append(Entry::JobNews { ended, text: context::job_news(&lines.join("\n")) });
        }
    }
}
