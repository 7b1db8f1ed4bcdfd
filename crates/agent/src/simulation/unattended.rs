//! The queue, goals, wakes and waits for quota: clients' moves, the daemon's, and what must hold of them.

use std::collections::BTreeSet;

use threadkeep_protocol::{ThreadGoalStatus, TurnStatus, UserInput};

use super::world::World;
use crate::State;
use crate::hooks::HookEntry;
use crate::log::{Entry, Message, QueueChange, Record, TurnKind};
use crate::machine::{GoalChange, Input, TurnRequest};
use crate::state::Due;

impl World {
    /// A client leaves work for later, or takes it back.
    pub(super) fn leave_work(&mut self) {
        let id = self.id();
        let mut queued = self.machine.state().queue.messages.clone();
        self.rng.shuffle(&mut queued);
        let input = vec![UserInput::text(&id)];
        let input = match (self.rng.u8(..16), queued.first().cloned()) {
            (0, Some(old)) => Input::Queue(QueueChange::Replace(Box::new(Message { input, ..old }))),
            (1, Some(old)) => Input::Queue(QueueChange::Remove(old.id)),
            (2, _) => Input::Queue(QueueChange::Reorder(queued.into_iter().map(|it| it.id).collect())),
            (3, Some(old)) => Input::Start { turn: id, request: TurnRequest::Message(old) },
            (4..8, _) => {
                let token_budget = Some(self.rng.bool().then(|| self.rng.u64(1..600)));
                Input::SetGoal(GoalChange { objective: Some(id), token_budget, status: None })
            }
            (8, _) => {
                let status = self.rng.choice([ThreadGoalStatus::Active, ThreadGoalStatus::Paused]);
                Input::SetGoal(GoalChange { status, ..GoalChange::default() })
            }
            (9, _) => Input::ClearGoal,
            (10, _) => Input::Pause,
            (11, _) if self.rng.bool() => Input::Setup(id),
            (11 | 12, _) => Input::Detach,
            _ => Input::Queue(QueueChange::Add(Box::new(Message { id, input, ..Message::default() }))),
        };
        self.feed(input);
    }

    pub(super) fn proceed(&mut self) {
        let turn = self.id();
        self.feed(Input::Start { turn, request: TurnRequest::Due });
    }

    pub(super) fn end_a_watched_job(&mut self) {
        let id = self.watched.swap_remove(self.rng.usize(..self.watched.len()));
        let wakes = self.rng.u8(..4) > 0;
        self.feed(Input::JobExited { id, wakes });
    }

    /// Leaves the thread alone with a model that only talks. It must come to rest, with nothing left undone.
    pub(super) fn leave_alone(&mut self) {
        for _ in 0..40 {
            self.drain();
            if !self.watched.is_empty() {
                self.end_a_watched_job();
            } else if self.machine.due().is_some() {
                self.proceed();
            } else {
                break;
            }
        }
        let state = self.machine.state();
        assert!(state.active.is_none() && state.due().is_none(), "the thread never comes to rest");
        assert!(
            !state.has_unattended_work() || state.settings.planning,
            "work is left, and nothing will start it"
        );
        assert!(
            state.queue.messages.is_empty() || state.waiting().is_some(),
            "it waits and does not say why"
        );
        queued_messages_run_once(&self.log, state);
    }
}

/// Each message that was queued has been removed, has run or still waits, and only one of those.
fn queued_messages_run_once(log: &[Record], state: &State) {
    let mut waiting = BTreeSet::new();
    let mut sent = BTreeSet::new();
    for record in log {
        match &record.entry {
            Entry::Queue(QueueChange::Add(message)) => assert!(waiting.insert(&message.id)),
            Entry::Queue(QueueChange::Remove(id)) => assert!(waiting.remove(id)),
            Entry::Hook(HookEntry::Held(message)) => {
                waiting.remove(&message.id);
            }
            Entry::Message(message) => {
                waiting.remove(&message.id);
                assert!(sent.insert(&message.id), "{} was sent twice", message.id);
            }
            _ => {}
        }
    }
    assert_eq!(waiting, state.queue.messages.iter().map(|message| &message.id).collect());
}

/// What may start by itself, by rules that are written out again here. `log` leads to `state`.
pub(super) fn check_due(log: &[Record], state: &State) {
    match state.due() {
        Some(Due::Queue) => {
            // Since the message that has waited longest was added, the last turn of the user's must have gone well.
            let is_waiting = |record: &Record| matches!(&record.entry, Entry::Queue(QueueChange::Add(it)) if state.queue.find(&it.id).is_some());
            let since = log.iter().skip_while(|record| !is_waiting(record));
            let mut is_held = false;
            for record in since {
                match record.entry {
                    Entry::TurnEnded { status, .. } => is_held |= status != TurnStatus::Completed,
                    Entry::TurnStarted {
                        kind: TurnKind::Chat | TurnKind::Continuation | TurnKind::Goal,
                        ..
                    } => is_held = false,
                    _ => {}
                }
            }
            assert!(!is_held, "the queue goes on after an interrupt or a failure");
        }
        Some(Due::Goal) => {
            let goal = state.goal.current.as_ref().unwrap();
            assert!(
                goal.token_budget.is_none_or(|budget| goal.tokens_used < budget),
                "a goal goes on past its budget"
            );
        }
        _ => {}
    }
}
