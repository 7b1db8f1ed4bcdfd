//! Carries out the machine's effects once their entries are stored.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use threadkeep_agent::hooks::HookVerdict;
use threadkeep_agent::log::Outcome;
use threadkeep_agent::machine::{Effect, Input, ModelFailure};
use threadkeep_protocol::ServerNotification;
use tracing::{Instrument, Span};

use super::{Handle, Locked, Thread};
use crate::error::{Error, Result};
use crate::work::context::StoredPrefix;
use crate::work::files::LoggedTracking;
use crate::work::{self, Report, TurnContext};

impl Thread {
    pub(super) fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Append(_) | Effect::Sync | Effect::Index(_) => {}
            Effect::Notify(notification) => {
                if let ServerNotification::TurnCompleted(completed) = &notification {
                    self.resources.files.forget_turn();
                    self.note_session();
                    self.run_notify();
                    if let Some(span) = self.turn_span.take() {
                        span.record("status", tracing::field::debug(completed.turn.status));
                    }
                }
                self.handle.subscribers.notify(&notification);
            }
            Effect::Cancel => self.cancel_work(),
            Effect::TimeWait { call, ms } => self.time_wait(call, ms),
            Effect::AskClients(question) => self.ask_clients(question),
            Effect::AutoReview(question) => self.ask_auto_reviewer(question),
            Effect::CloseQuestion(question) => self.close_question(question),
            Effect::PrepareContext => {
                let tools_changed_at =
                    self.services().tools_reloaded_at().max(self.handle.tools_changed_at());
                let stored = StoredPrefix::of(self.state(), tools_changed_at);
                let turn = self.turn_context();
                self.spawn("prepare_context", async move {
                    let context = async { work::context::prepare(&turn?, stored).await }.await;
                    Ok(vec![Input::ContextPrepared(context.map_err(Into::into))])
                });
            }
            Effect::CheckJobs(ids) => {
                let turn = self.turn_context();
                self.spawn("check_jobs", async move {
                    Ok(vec![Input::JobsChecked(work::tools::job::ended(&turn?, ids).await)])
                });
            }
            Effect::WatchJob(id) => self.watch_job(id),
            Effect::Request => {
                let step = work::model::Step::of(&self.machine, &self.encoded_prompt);
                let turn = self.turn_context();
                self.spawn("request", async move {
                    let inputs = async {
                        let turn = turn?;
                        let request = work::model::request(turn.clone(), step);
                        work::hooks::around_request(&turn, "sampling", request).await
                    };
                    let inputs = inputs.await;
                    Ok(inputs.unwrap_or_else(|error| {
                        vec![Input::Replied(Err(ModelFailure { error: error.into(), remedy: None }))]
                    }))
                });
            }
            Effect::Compact(request) => {
                let history = work::compact::History::of(self.state());
                let hooks = self.machine.hooks_before_compaction();
                let turn = self.turn_context();
                self.spawn("compact", async move {
                    let inputs = async {
                        let turn = turn?;
                        if let Some(hooks) = hooks
                            && work::hooks::run_and_report(&turn, hooks).await != HookVerdict::Proceed
                        {
                            return Err(Error::refused("a hook stopped it"));
                        }
                        let compact = async {
                            Ok(Box::pin(work::compact::compact(turn.clone(), history, request)).await)
                        };
                        work::hooks::around_request(&turn, "foreground_compaction", compact).await
                    };
                    Ok(inputs.await.unwrap_or_else(|error| vec![Input::Compacted(Err(error.into()))]))
                });
            }
            Effect::Assess { call, action } => {
                let turn = self.turn_context();
                self.spawn("assess", async move {
                    let assessment = async { work::tools::assess(&turn?, call, action).await }.await;
                    Ok(vec![Input::Assessed(assessment.map(Box::new).map_err(|error| error.message))])
                });
            }
            Effect::BeginFileTracking => {
                let logged = LoggedTracking::of(self.state());
                let turn = self.turn_context();
                // An error ends the turn. Were the settings to load a moment later, calls would run unguarded.
                self.spawn("begin_file_tracking", async move {
                    Ok(vec![Input::FileTrackingBegan(work::files::begin_tracking(turn?, logged).await)])
                });
            }
            Effect::Run { id, call } => {
                let turn = self.turn_context();
                self.spawn("run", async move {
                    let mut inputs = Vec::new();
                    let ran = match turn {
                        Ok(turn) => {
                            let folders = work::folders::instructions_for(
                                &turn,
                                work::folders::paths_named_by(&turn, &call),
                            );
                            let (ran, notices) = tokio::join!(work::tools::run(&turn, &id, call), folders);
                            inputs = notices;
                            inputs.extend(work::mcp::news(&turn));
                            ran
                        }
                        Err(error) => Err(error),
                    };
                    let outcome = ran.unwrap_or_else(|error| Outcome::failed(error.message));
                    inputs.push(Input::Finished { call: id, outcome });
                    Ok(inputs)
                });
            }
            Effect::RunHooks(request) => {
                let turn = self.turn_context();
                // An error ends the turn, so no action goes ahead without its verdict.
                self.spawn("hooks", async move {
                    Ok(vec![Input::HooksEnded(work::hooks::run(&turn?, request).await)])
                });
            }
            Effect::EndFileTracking => {
                let ended = self.end_file_tracking();
                self.spawn("end_file_tracking", async move { Ok(vec![ended.await]) });
            }
        }
    }

    pub(super) fn end_file_tracking(&mut self) -> BoxFuture<'static, Input> {
        let turn = self.turn_context().ok();
        let resources = self.resources.clone();
        let logged = LoggedTracking::of(self.state());
        Box::pin(async move { work::files::end_tracking(&resources, turn, logged).await })
    }

    /// It fails if the configuration no longer loads.
    pub(super) fn turn_context(&mut self) -> Result<TurnContext> {
        let turn = self.state().turns.last().ok_or_else(|| Error::internal("there is no turn"))?;
        Ok(TurnContext {
            turn_id: turn.turn.id.clone(),
            turn_config: self.turn_config()?,
            resources: self.resources.clone(),
            reporter: Arc::new(self.reporter()),
            cancel: self.cancel.clone(),
        })
    }

    /// A span inside the turn's. Spans hold ids and our own names, and never what a user or a model wrote. An
    /// ephemeral thread has none, since it leaves nothing on disk.
    pub(super) fn span_in_turn(&mut self, open: impl FnOnce(&Span) -> Span) -> Span {
        let Some(record) = self.machine.state().active_turn() else { return Span::none() };
        if self.handle.ephemeral {
            return Span::none();
        }
        open(self.turn_span.get_or_insert_with(|| {
            let status = tracing::field::Empty;
            tracing::info_span!(parent: None, "turn", thread = self.handle.id, id = record.turn.id, status)
        }))
    }

    /// Runs `work` beside the thread, and feeds the thread its report. An error or a panic ends the turn.
    pub(super) fn spawn(
        &mut self,
        name: &'static str,
        work: impl Future<Output = Result<Vec<Input>>> + Send + 'static,
    ) {
        let span = self.span_in_turn(|turn| tracing::info_span!(parent: turn, "effect", name));
        let work = self.work.track_future(Box::pin(work).instrument(span));
        let reporter = self.reporter();
        tokio::spawn(async move {
            let report = AssertUnwindSafe(work).catch_unwind().await;
            reporter.deliver(report.unwrap_or_else(|_| Err(Error::panicked()))).await;
        });
    }

    pub(super) fn reporter(&self) -> Reporter {
        Reporter { handle: self.handle.clone(), generation: self.generation }
    }
}

/// The way back from running work to its thread.
#[derive(Clone)]
pub(super) struct Reporter {
    pub handle: Arc<Handle>,
    generation: u64,
}

impl Reporter {
    /// The thread, unless it has been reloaded or has left memory since the work began.
    pub async fn thread(&self) -> Option<Locked> {
        self.handle.lock().await.filter(|thread| thread.generation == self.generation)
    }

    async fn deliver(&self, report: Result<Vec<Input>>) {
        let Some(mut thread) = self.thread().await else { return };
        match report {
            Ok(inputs) => {
                // A fault has already ended the turn, and a report is never rejected.
                let _ = thread.feed(None, inputs).await;
            }
            Err(fault) => thread.abort(fault).await,
        }
    }
}

impl Report for Reporter {
    fn report(&self, inputs: Vec<Input>) -> BoxFuture<'_, ()> {
        Box::pin(self.deliver(Ok(inputs)))
    }
}
