//! A loaded thread: its machine, and the one path by which inputs become stored entries and effects.

mod audience;
mod effects;
mod index;
mod journal;
mod questions;
mod registry;
mod startup;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use threadkeep_agent::machine::{Effect, Input};
use threadkeep_agent::{Machine, State};
use threadkeep_config::Config;
use threadkeep_protocol::{self as protocol, ServerNotification, TurnError, TurnItemsView};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::audience::{Audience, Piece};
pub use self::index::listed;
use self::journal::Journal;
pub use self::journal::Seed;
use self::questions::Question;
pub use self::registry::{Handle, Locked, Threads, open};
pub use self::startup::{interrupt_all, rebuild_indexes, recover_unfinished};
use crate::connection::{Caller, Connection};
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::front::{Front, brings_servers};
use crate::work::{self, Bench, Site};
use crate::{lock, next_number, now_ms};

pub struct Thread {
    pub machine: Machine,
    pub handle: Arc<Handle>,
    pub bench: Arc<Bench>,
    daemon: Arc<Daemon>,
    journal: Journal,
    site: Option<Arc<Site>>,
    transcript: work::model::Encoded,
    question: Option<Question>,
    /// Hurries the running work to its report.
    cancel: CancellationToken,
    work: TaskTracker,
    /// Work that began before a reload reports to nobody.
    generation: u64,
    /// The machine is ahead of the store and could not be reloaded.
    stale: bool,
}

impl Thread {
    fn new(daemon: &Arc<Daemon>, handle: &Arc<Handle>, journal: Journal, state: State) -> Self {
        Self {
            bench: Arc::new(Bench::new(daemon, handle, &state)),
            machine: Machine::new(state),
            handle: handle.clone(),
            daemon: daemon.clone(),
            journal,
            site: None,
            transcript: Default::default(),
            question: None,
            cancel: CancellationToken::new(),
            work: TaskTracker::new(),
            generation: next_number(),
            stale: false,
        }
    }

    pub fn state(&self) -> &State {
        self.machine.state()
    }

    pub fn id(&self) -> &str {
        &self.handle.id
    }

    /// From now on the thread works in this connection's context.
    pub fn adopt(&mut self, connection: &Arc<Connection>, site: Option<Arc<Site>>) {
        let front = self.handle.audience.front_of(connection);
        if brings_servers(front.joined_with(), self.front().joined_with()) {
            self.handle.note_tools_changed();
        }
        *lock(&self.handle.front) = Some(front);
        self.site = site;
        self.bench.serve(connection);
    }

    /// The context that the thread works in.
    pub fn front(&self) -> Arc<Front> {
        lock(&self.handle.front).clone().unwrap_or_else(|| self.daemon.front.clone())
    }

    /// The thread's configuration, as this connection has it.
    pub fn config(&self, connection: &Connection) -> Result<Config> {
        self.config_of(&self.handle.audience.front_of(connection))
    }

    pub fn config_of(&self, front: &Front) -> Result<Config> {
        front.thread_config(lock(&self.handle.overrides).clone(), &self.state().settings.kept_config)
    }

    pub fn site(&mut self) -> Result<Arc<Site>> {
        let settings = &self.machine.state().settings;
        match &self.site {
            Some(site) if site.settings == *settings => Ok(site.clone()),
            _ => {
                let config = self.config_of(&self.front())?;
                Ok(self.site.insert(Arc::new(Site::new(config, settings.clone()))).clone())
            }
        }
    }

    /// The thread without its turns.
    pub fn view(&self) -> protocol::Thread {
        protocol::Thread {
            ephemeral: self.handle.ephemeral,
            ..listed(index::summary(self.state()), self.machine.status())
        }
    }

    /// The stored turns, without what is still streaming. Copying a long thread lets other threads run.
    pub async fn turns_if(&self, wanted: bool, caller: &Caller) -> Vec<protocol::Turn> {
        let mut turns = Vec::new();
        for record in self.state().turns.iter().take_while(|_| wanted) {
            let mut turn = record.view(TurnItemsView::NotLoaded);
            for items in record.turn.items.chunks(8) {
                turn.items.extend_from_slice(items);
                caller.will_get(items);
                tokio::task::consume_budget().await;
            }
            turns.push(protocol::Turn { items_view: TurnItemsView::Full, ..turn });
        }
        turns
    }

    /// How many entries a fork can share.
    pub fn stored_length(&self) -> u64 {
        self.state().next_seq - self.journal.unsaved_count()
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
        let (mut effects, mut taken) = (Vec::new(), Ok(()));
        for input in inputs {
            match self.machine.step(input, now_ms()) {
                Ok(more) => effects.extend(more),
                Err(rejection) => {
                    taken = Err(rejection.into());
                    break;
                }
            }
        }
        self.journal.commit(self.machine.state(), &effects).await?;
        if let Some(caller) = caller {
            caller.respond_here();
        }
        effects.into_iter().for_each(|effect| self.perform(effect));
        self.publish_status();
        Ok(taken)
    }

    /// Replaces the machine by what the store holds.
    pub async fn reload(&mut self) -> Result<()> {
        self.stale = true;
        self.generation = next_number();
        self.machine = Machine::new(self.journal.replay().await?.0);
        self.transcript = Default::default();
        self.stale = false;
        Ok(())
    }

    /// Ends the turn for a fault, such as a full disk, after which its end may not be storable either.
    async fn abort(&mut self, fault: Error) {
        tracing::error!(thread = self.id(), %fault, "abandoning the turn");
        std::mem::take(&mut self.cancel).cancel();
        self.close_question();
        self.handle.audience.forget_live_items();
        let end_turn = async {
            self.reload().await?;
            self.recover(Some(fault.into())).await
        };
        let ended = AssertUnwindSafe(end_turn).catch_unwind().await;
        self.stale |= !matches!(ended, Ok(Ok(())));
        self.publish_status();
    }

    /// Ends what a crash or a fault left unfinished. A full disk does not keep the thread from being read.
    async fn recover(&mut self, error: Option<TurnError>) -> Result<()> {
        let mut effects = self.machine.step(Input::Recovered(error), now_ms())?;
        if effects.iter().any(|effect| matches!(effect, Effect::Settle)) {
            let settled = self.settle().await;
            effects.extend(self.machine.step(settled, now_ms())?);
        }
        let saved = self.journal.commit(self.machine.state(), &effects).await.is_ok();
        if !saved {
            self.journal.hold_back(self.machine.state(), &effects);
        }
        for effect in effects {
            match effect {
                Effect::Settle => {}
                Effect::Tell(ServerNotification::ItemCompleted(_)) if !saved => {}
                effect => self.perform(effect),
            }
        }
        self.publish_status();
        Ok(())
    }

    /// Interrupts the turn, if there is one. It has ended when the handle's `turn_ended` fires.
    pub async fn interrupt(&mut self) {
        if let Some(turn) = self.state().active_turn().map(|record| record.turn.id.clone()) {
            let _ = self.feed(None, [Input::Interrupt { turn }]).await;
        }
    }

    /// Leaves memory. A turn that waits for a person may have calls running, which must not outlast the
    /// guard. It raises a new one when it goes on.
    async fn retire(self) {
        self.cancel.cancel();
        self.work.close();
        self.work.wait().await;
        self.bench.jobs.stop_all().await;
        self.bench.guard.lift().await;
    }

    fn publish_status(&self) {
        let status = (!self.stale).then(|| self.machine.status());
        let has_calls = !self.stale && self.machine.running() > 0;
        self.handle.set_status(
            &self.daemon,
            status.unwrap_or(protocol::ThreadStatus::SystemError),
            has_calls,
        );
    }

    /// Runs `work` beside the thread, and feeds the thread its report.
    fn spawn(&self, work: impl Future<Output = Vec<Input>> + Send + 'static) {
        let (reporter, work) = (self.reporter(), self.work.track_future(Box::pin(work)));
        tokio::spawn(async move {
            let report = AssertUnwindSafe(work).catch_unwind().await;
            reporter.deliver(report.map_err(|_| Error::panicked())).await;
        });
    }

    fn reporter(&self) -> Reporter {
        Reporter { handle: self.handle.clone(), generation: self.generation }
    }
}

/// The way back from running work to its thread.
#[derive(Clone)]
pub struct Reporter {
    handle: Arc<Handle>,
    generation: u64,
}

impl Reporter {
    async fn thread(&self) -> Option<Locked> {
        self.handle.lock().await.filter(|thread| thread.generation == self.generation)
    }

    pub async fn report(&self, inputs: Vec<Input>) {
        self.deliver(Ok(inputs)).await;
    }

    async fn deliver(&self, report: Result<Vec<Input>>) {
        let Some(mut thread) = self.thread().await else { return };
        match report {
            // A fault has already ended the turn, and a report is never rejected.
            Ok(inputs) => drop(thread.feed(None, inputs).await),
            Err(fault) => thread.abort(fault).await,
        }
    }
}
