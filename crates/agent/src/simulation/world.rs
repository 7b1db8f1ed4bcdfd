//! One thread among random moves: feeding its machine, crashing it, and choosing what happens next.

use fastrand::Rng;
use threadkeep_protocol::{ApprovalsReviewer, TurnStatus};

use super::checks::{Witness, calls_and_results};
use super::hooks;
use crate::conversation::{PromptItem, Role};
use crate::index::IndexUpdate;
use crate::log::{Entry, Origin, Record, TurnKind};
use crate::machine::{Effect, Input, Rejection};
use crate::state::{Phase, Question, QuestionId};
use crate::{Machine, Settings, State};

/// A daemon, a model and clients, all made of one random number generator.
pub struct World {
    pub rng: Rng,
    pub machine: Machine,
    pub log: Vec<Record>,
    /// Work that has been started and has not reported, with the settings that it was started under.
    pub running: Vec<(Effect, Settings)>,
    /// Every question that clients have been asked.
    pub asked: Vec<QuestionId>,
    /// The jobs whose exit the machine wants to hear of.
    pub watched: Vec<String>,
    pub witness: Witness,
    /// While set, the model only answers and nothing fails.
    pub calm: bool,
    /// The model also makes calls about sub-agents.
    pub delegates: bool,
    counter: u64,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let origin = Origin { id: "thread".into(), ..Origin::default() };
        let is_imported = seed.is_multiple_of(8);
        let mut settings = Settings::default();
        if !is_imported {
            settings.hooks = hooks::some_events(&mut Rng::with_seed(seed));
        }
        let mut world = Self::starting_from(seed, Vec::new(), origin, settings);
        if is_imported {
            world.import_a_turn();
        }
        world
    }

    /// A new thread that shares `log` with another.
    pub fn starting_from(seed: u64, log: Vec<Record>, origin: Origin, settings: Settings) -> Self {
        let mut world = Self {
            rng: Rng::with_seed(seed),
            machine: Machine::default(),
            log,
            running: Vec::new(),
            asked: Vec::new(),
            watched: Vec::new(),
            witness: Witness::default(),
            calm: false,
            delegates: false,
            // No two threads of a tree use the same ids.
            counter: seed << 16,
        };
        world.machine = Machine::new(world.replayed());
        world.feed(Input::Create(origin, settings));
        world
    }

    /// An import writes to the log of a thread that is not loaded.
    fn import_a_turn(&mut self) {
        let entries = [
            Entry::TurnStarted { id: "imported".into(), kind: TurnKind::Chat },
            Entry::Imported(vec![
                PromptItem::text(Role::User, "before"),
                PromptItem::text(Role::Assistant, "so"),
            ]),
            Entry::TurnEnded { status: TurnStatus::Completed, error: None },
        ];
        self.log.extend(entries.map(|entry| Record { at: 0, entry }));
        self.restart();
    }

    /// The world as a crash after `length` entries would leave it: whatever had started may have run.
    pub fn cut_at(&self, length: usize) -> Self {
        let log = self.log[..length].to_vec();
        let mut witness = Witness::default();
        witness.ran.extend(log.iter().filter_map(|record| match &record.entry {
            Entry::CallStarted { id, .. } => Some(id.clone()),
            _ => None,
        }));
        witness.commands.remembers(&State::replay((0..).zip(log.clone()).collect(), length as u64).grants);
        Self {
            rng: self.rng.clone(),
            machine: Machine::default(),
            log,
            running: Vec::new(),
            asked: Vec::new(),
            watched: Vec::new(),
            witness,
            calm: false,
            delegates: self.delegates,
            counter: self.counter,
        }
    }

    pub fn restart(&mut self) {
        self.running.clear();
        self.watched.clear();
        self.machine = Machine::new(self.replayed());
        self.witness.joins(self.machine.state());
        self.witness.finds_all_in(self.machine.state());
        self.witness.commands.sees_crash();
        // A running command's questions die with it.
        let state = self.machine.state();
        let is_of_queued_call =
            |open: &Question| state.call(&open.call).is_some_and(|call| call.phase == Phase::Queued);
        let waited = state.awaits_person() && state.questions.values().any(is_of_queued_call);
        self.feed(Input::Recovered(None));
        assert_eq!(self.machine.state().awaits_person(), waited, "an approval must survive");
        assert!(
            self.running.iter().all(|(work, _)| matches!(work, Effect::EndFileTracking)),
            "nothing runs until a client asks"
        );
    }

    pub fn replayed(&self) -> State {
        State::replay((0..).zip(self.log.iter().cloned()).collect(), self.log.len() as u64)
    }

    /// Lets the turn end, which it must be able to do.
    pub fn drain(&mut self) {
        self.calm = true;
        for _ in 0..200 {
            match (self.running.is_empty(), self.machine.state().awaits_person()) {
                (false, _) => self.report(),
                (true, true) => self.answer_as_client(),
                (true, false) if self.machine.state().quota_wait().is_some() => self.proceed(),
                (true, false) => break,
            }
        }
        let state = self.machine.state();
        assert!(state.active.is_none(), "the turn is stuck: {:?}", self.machine);
        let (calls, results) = calls_and_results(state);
        assert_eq!(calls, results);
        self.witness.finds_all_in(state);
    }

    pub fn make_a_move(&mut self) {
        let is_idle = self.machine.state().active.is_none();
        match self.rng.u8(..100) {
            0..2 => {
                assert!(
                    self.replayed() == *self.machine.state(),
                    "the live state differs from the replayed one"
                );
                self.round_trip_log();
                self.restart();
            }
            2..12 => self.act(),
            12..14 | 70..75 => self.leave_work(),
            60..70 if !self.watched.is_empty() => self.end_a_watched_job(),
            30.. if self.machine.due().is_some() => self.proceed(),
            14..20 if !self.machine.state().calls().is_empty() => self.change_rules(),
            80.. if !self.witness.commands.running.is_empty() => self.move_a_command(),
            _ if is_idle => self.act(),
            14..40 if self.machine.state().awaits_person() => self.answer_as_client(),
            _ if !self.running.is_empty() => self.report(),
            _ => self.answer_as_client(),
        }
    }

    fn round_trip_log(&self) {
        for record in &self.log {
            assert_eq!(
                serde_json::from_slice::<Record>(&serde_json::to_vec(record).unwrap()).unwrap(),
                *record
            );
        }
    }

    pub fn id(&mut self) -> String {
        self.counter += 1;
        format!("id-{}", self.counter)
    }

    pub fn feed(&mut self, input: Input) {
        let _ = self.try_feed(input);
    }

    pub fn try_feed(&mut self, input: Input) -> Result<(), Rejection> {
        let before = matches!(input, Input::Configure(_) | Input::Mail { .. })
            .then(|| self.machine.state().settings.clone());
        let effects = self.machine.step(input, self.log.len() as i64)?;
        if let Some(before) = before {
            self.witness.sees_settings(&before, &self.machine.state().settings);
        }
        let synced = effects.iter().any(|effect| matches!(effect, Effect::Sync));
        let old_length = self.log.len();
        for effect in &effects {
            if let Effect::Append(record) = effect {
                self.log.push(record.clone());
            }
        }
        let state = self.machine.state();
        hooks::check(&self.log, old_length, &state.settings.hooks);
        for effect in effects {
            match &effect {
                Effect::Notify(notification) => self.witness.hears(notification.clone()),
                Effect::Index(IndexUpdate::PrefixBroke(_)) => self.witness.sees_prefix_break(),
                Effect::AskClients(id) => {
                    self.witness.sees_question(*id, ApprovalsReviewer::User, state);
                    self.asked.push(*id);
                }
                Effect::AutoReview(id) => {
                    self.witness.sees_question(*id, ApprovalsReviewer::AutoReview, state)
                }
                Effect::WatchJob(id) => self.watched.push(id.clone()),
                Effect::RunHooks(request) => hooks::sees_hooks(request, state, &self.log),
                Effect::Request => self.witness.sees_request(state),
                Effect::Run { id, call } => self.witness.sees_run(id, call, state, &self.log, synced),
                _ => {}
            }
            let starts_no_work = matches!(
                effect,
                Effect::Append(_)
                    | Effect::Sync
                    | Effect::Index(_)
                    | Effect::Notify(_)
                    | Effect::AskClients(_)
                    | Effect::CloseQuestion(_)
                    | Effect::Cancel
                    | Effect::WatchJob(_)
            );
            if !starts_no_work {
                self.running.push((effect, state.settings.clone()));
            }
        }
        self.witness.commands.check(&self.machine);
        super::unattended::check_due(&self.log, state);
        Ok(())
    }

    /// Takes the next step that needs no new wish of a client. Returns whether there was one.
    pub fn work_on(&mut self) -> bool {
        if !self.running.is_empty() {
            self.report();
        } else if self.machine.state().awaits_person() {
            self.answer_as_client();
        } else if !self.watched.is_empty() {
            self.end_a_watched_job();
        } else if self.machine.due().is_some() {
            self.proceed();
        } else {
            return false;
        }
        true
    }
}
