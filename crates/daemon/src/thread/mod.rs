//! A loaded thread: its machine, and the one path by which inputs become stored entries and effects.

mod access;
mod approvals;
mod configure;
mod effects;
mod elicitation;
mod family;
mod handle;
mod hooks;
mod import;
mod index;
mod journal;
mod mail;
mod neighbours;
mod questions;
mod recovery;
mod registry;
mod revert;
mod turns;
mod unattended;
mod worktree;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use threadkeep_agent::machine::{Effect, Input};
use threadkeep_agent::state::QuestionId;
use threadkeep_agent::{Machine, State};
use threadkeep_protocol::{self as protocol, ServerNotification, TurnError, TurnItemsView};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Span;

pub use self::handle::{Handle, Locked};
pub use self::import::Imported;
pub use self::index::{SUB_AGENT_SOURCE, listed, stored_status};
pub use self::journal::ForkSource;
use self::journal::Journal;
use self::questions::PosedQuestion;
pub use self::recovery::rebuild_indexes;
pub use self::registry::Threads;
pub use self::revert::RevertRequest;
pub use self::turns::TurnStart;
use self::unattended::Alarm;
use crate::connection::Caller;
use crate::error::{Error, Result};
use crate::services::Services;
use crate::settings::TurnConfig;
use crate::work::ThreadResources;
use crate::work::model::EncodedPrompt;
use crate::{next_number, now_ms};

/// A thread in memory. Its [`Handle`] owns it, behind a lock.
pub struct Thread {
    pub machine: Machine,
    pub handle: Arc<Handle>,
    pub resources: Arc<ThreadResources>,
    journal: Journal,
    /// What the turn runs with, until a setting changes.
    turn_config: Option<Arc<TurnConfig>>,
    encoded_prompt: EncodedPrompt,
    questions: BTreeMap<QuestionId, PosedQuestion>,
    /// The length of the log when the thread came into memory.
    loaded_at: u64,
    alarm: Option<Alarm>,
    /// Hurries the running work to its report.
    cancel: CancellationToken,
    work: TaskTracker,
    wait_timer: Option<AbortOnDropHandle<()>>,
    /// The running turn's span in the daemon's log.
    turn_span: Option<Span>,
    /// Work that began before a reload reports to nobody.
    generation: u64,
    /// The machine is ahead of the store and could not be reloaded.
    stale: bool,
    /// The thread that this one was last said to share its folder with.
    told_of: Option<String>,
}

impl Thread {
    fn new(handle: &Arc<Handle>, journal: Journal, state: State) -> Self {
        let resources = ThreadResources::new(
            handle.threads.services.clone(),
            &handle.id,
            handle.ephemeral,
            handle.store.clone(),
            handle.subscribers.clone(),
            &state,
        );
        Self {
            loaded_at: state.next_seq,
            alarm: None,
            machine: Machine::new(state),
            handle: handle.clone(),
            resources: Arc::new(resources),
            journal,
            turn_config: None,
            encoded_prompt: EncodedPrompt::default(),
            questions: BTreeMap::new(),
            cancel: CancellationToken::new(),
            work: TaskTracker::new(),
            wait_timer: None,
            turn_span: None,
            generation: next_number(),
            stale: false,
            told_of: None,
        }
    }

    pub fn state(&self) -> &State {
        self.machine.state()
    }

    pub fn id(&self) -> &str {
        &self.handle.id
    }

    fn services(&self) -> &Arc<Services> {
        &self.handle.threads.services
    }

    /// The thread without its turns.
    pub fn view(&self) -> protocol::Thread {
        protocol::Thread {
            ephemeral: self.handle.ephemeral,
            waiting: self.machine.waiting(),
            ..listed(index::summary(self.state()), self.machine.status())
        }
    }

    /// The stored turns, without what is still streaming. Copying a long thread lets other threads run.
    pub async fn turns(&self) -> Vec<protocol::Turn> {
        let mut turns = Vec::new();
        for record in &self.state().turns {
            let mut turn = record.view(TurnItemsView::NotLoaded);
            for items in record.turn.items.chunks(8) {
                turn.items.extend_from_slice(items);
                tokio::task::consume_budget().await;
            }
            turns.push(protocol::Turn { items_view: TurnItemsView::Full, ..turn });
        }
        turns
    }

    /// What a fork takes over: the turns before the one at this index, or all of them.
    pub fn fork_source(&self, first_left_out: usize) -> ForkSource {
        let stored = self.state().next_seq - self.journal.unsaved_count();
        ForkSource {
            store: self.handle.store.clone(),
            parent: self.id().to_owned(),
            ephemeral: self.handle.ephemeral,
            length: self.state().turns.get(first_left_out).map_or(stored, |turn| turn.seq),
        }
    }

    /// Commit, then tell, then act. `caller`'s response goes before the events that the inputs cause.
    pub async fn feed(
        &mut self,
        caller: Option<&Caller>,
        inputs: impl IntoIterator<Item = Input>,
    ) -> Result<()> {
        let inputs: Vec<_> = inputs.into_iter().collect();
        let fed = AssertUnwindSafe(self.try_feed(caller, inputs)).catch_unwind().await;
        match fed.unwrap_or_else(|_| Err(Error::panicked())) {
            Ok(taken) => taken,
            Err(fault) => {
                self.abort(fault.clone()).await;
                Err(fault)
            }
        }
    }

    /// The outer error is a fault that leaves the machine ahead of the store; the inner one a rejection.
    async fn try_feed(&mut self, caller: Option<&Caller>, inputs: Vec<Input>) -> Result<Result<()>> {
        let mut effects = Vec::new();
        let mut taken = Ok(());
        let was_in_turn = self.state().active.is_some();
        for input in inputs {
            match self.machine.step(input, now_ms()) {
                Ok(more) => effects.extend(more),
                Err(rejection) => {
                    taken = Err(rejection.into());
                    break;
                }
            }
        }
        if let Some(setup) = self.new_setup() {
            effects.extend(self.machine.step(setup, now_ms())?);
        }
        self.journal.commit(self.machine.state(), &effects).await?;
        if let Some(caller) = caller {
            caller.respond_here();
        }
        for effect in effects {
            self.perform(effect);
        }
        self.handle.publish_status(self);
        self.set_alarm();
        // The next turn resolves its own, so only a job has a use for the last one's.
        if was_in_turn && self.state().active.is_none() && !self.handle.has_jobs() {
            self.turn_config = None;
        }
        Ok(taken)
    }

    /// Replaces the machine by what the store holds.
    async fn reload(&mut self) -> Result<()> {
        self.stale = true;
        self.generation = next_number();
        let (state, _) = self.journal.replay().await?;
        self.machine = self.machine.reloaded(state);
        self.encoded_prompt = EncodedPrompt::default();
        self.stale = false;
        Ok(())
    }

    /// Ends the turn for a fault, such as a full disk, after which its end may not be storable either.
    async fn abort(&mut self, fault: Error) {
        tracing::error!(thread = self.id(), %fault, "abandoning the turn");
        self.cancel_work();
        self.close_all_questions();
        self.handle.subscribers.forget_live_items();
        let end_turn = async {
            self.reload().await?;
            self.recover(Some(fault.into())).await
        };
        let ended = AssertUnwindSafe(end_turn).catch_unwind().await;
        if !matches!(ended, Ok(Ok(()))) {
            self.stale = true;
        }
        self.handle.publish_status(self);
    }

    /// Ends what a crash or a fault left unfinished. A full disk does not keep the thread from being read.
    async fn recover(&mut self, error: Option<TurnError>) -> Result<()> {
        let mut effects = self.machine.step(Input::Recovered(error), now_ms())?;
        if effects.iter().any(|effect| matches!(effect, Effect::EndFileTracking)) {
            let ended = self.end_file_tracking().await;
            effects.extend(self.machine.step(ended, now_ms())?);
        }
        let saved = self.journal.commit(self.machine.state(), &effects).await.is_ok();
        if !saved {
            self.journal.hold_back(self.machine.state(), &effects);
        }
        for effect in effects {
            match effect {
                Effect::EndFileTracking => {}
                Effect::Notify(ServerNotification::ItemCompleted(_)) if !saved => {}
                effect => self.perform(effect),
            }
        }
        self.handle.publish_status(self);
        self.set_alarm();
        Ok(())
    }

    /// Work that starts after this has a token of its own.
    fn cancel_work(&mut self) {
        self.cancel.cancel();
        self.cancel = CancellationToken::new();
    }

    /// Leaves memory. A turn that waits for a person may have calls running, which must not outlast their
    /// guard.
    async fn retire(self) {
        self.cancel.cancel();
        self.work.close();
        self.work.wait().await;
        self.resources.jobs.stop_all().await;
        self.services().workspaces.end_commands(self.id()).await;
        crate::heap::trim_soon();
    }
}
