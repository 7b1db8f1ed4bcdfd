//! Carries out the machine's effects once their entries are stored.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use threadkeep_agent::log::Outcome;
use threadkeep_agent::machine::{Effect, Failure, Input};
use threadkeep_protocol::ServerNotification;

use super::Thread;
use crate::error::{Error, Result};
use crate::work::{self, Task};

impl Thread {
    pub(super) fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Append(_) | Effect::Index(_) => {}
            Effect::Tell(notification) => {
                if let ServerNotification::TurnCompleted(_) = notification {
                    self.bench.files.discard_checkpoint();
                }
                self.handle.audience.tell(&notification);
            }
            Effect::Cancel => std::mem::take(&mut self.cancel).cancel(),
            Effect::Ask => self.open_question(),
            Effect::Resolve(call) => {
                if self.question.as_ref().is_some_and(|question| question.call == call) {
                    self.close_question();
                }
            }
            Effect::Judge => {
                let Some(case) = work::judge::Case::pending(self.state()) else { return };
                let task = self.task();
                self.spawn(work::judge::decide(task, case));
            }
            Effect::Brief => {
                let frozen = work::brief::Frozen::of(&self.state().prompt);
                let task = self.task();
                self.spawn(async move {
                    vec![Input::Briefed(
                        async { work::brief::brief(task?, frozen).await }.await.map_err(Into::into),
                    )]
                });
            }
            Effect::Request => {
                let request = self.task().and_then(|task| {
                    let request =
                        work::model::Prepared::new(&task, self.machine.state(), &mut self.transcript)?;
                    Ok((task, request))
                });
                let reporter = self.reporter();
                self.spawn(async move {
                    match request {
                        Ok((task, request)) => work::model::request(task, request, reporter).await,
                        Err(error) => {
                            vec![Input::Replied(Err(Failure { error: error.into(), remedy: None }))]
                        }
                    }
                });
            }
            Effect::Compact(job) => {
                let history = work::compact::History::of(self.state());
                let task = self.task();
                self.spawn(work::compact::compact(task, history, job));
            }
            Effect::Assess { call, action } => {
                let task = self.task().map_err(|error| error.message);
                self.spawn(async move {
                    vec![Input::Assessed(async { work::assess::assess(task?, call, action).await }.await)]
                });
            }
            Effect::Safeguard => {
                let logged = work::files::Safeguard::logged(self.state());
                match self.task() {
                    Ok(task) => self.spawn(async move {
                        vec![Input::Safeguarded(work::files::safeguard(task, logged).await)]
                    }),
                    // Were the settings to load a moment later, the calls would run unguarded.
                    Err(fault) => {
                        let reporter = self.reporter();
                        tokio::spawn(async move { reporter.deliver(Err(fault)).await });
                    }
                }
            }
            Effect::Run { call, action, subject } => {
                let task = self.task();
                self.spawn(async move {
                    let ran = async { work::run::run(&task?, &call, action, subject).await }.await;
                    vec![Input::Finished {
                        call,
                        outcome: ran.unwrap_or_else(|error| Outcome::failed(error.message)),
                    }]
                });
            }
            Effect::Settle => {
                let settled = self.settle();
                self.spawn(async move { vec![settled.await] });
            }
        }
    }

    pub(super) fn settle(&mut self) -> BoxFuture<'static, Input> {
        let (task, bench, logged) =
            (self.task(), self.bench.clone(), work::files::Safeguard::logged(self.state()));
        Box::pin(async move { work::files::settle(&bench, task.ok(), logged).await })
    }

    fn task(&mut self) -> Result<Task> {
        let turn =
            self.state().turns.last().ok_or_else(|| Error::internal("there is no turn"))?.turn.id.clone();
        Ok(Task { site: self.site()?, bench: Arc::clone(&self.bench), turn, cancel: self.cancel.clone() })
    }
}
