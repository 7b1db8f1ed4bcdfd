//! Going on with nobody asking: the queue, a wake, a goal, and the end of a wait for quota.
//!
//! The log says what is due. The daemon answers with [`TurnRequest::Due`], once it is time and it has a
//! key, since only it has a clock and ids.

use threadkeep_protocol::{ErrorNotification, ThreadWaiting, TurnError, WaitReason};

use super::{Effect, MAX_WAITING_BYTES, MAX_WAITING_MESSAGES, Machine, Rejection, TurnRequest};
use crate::context;
use crate::log::{Entry, Message, QueueChange, QuotaWait, TurnKind};
use crate::state::Due;

const MAX_QUOTA_WAITS: u32 = 10;
/// The turn itself may be what ends the daemon, as by taking all memory.
const MAX_PICK_UPS: u8 = 3;

impl Machine {
    /// What the daemon is to proceed with.
    pub fn due(&self) -> Option<Due> {
        if self.stall.is_some() { None } else { self.due_unless_stalled() }
    }

    /// Unwatched work does not wait for children that a crash has cut off, since it takes a turn to continue them.
    pub(super) fn due_unless_stalled(&self) -> Option<Due> {
        let due = self.state.due();
        if due.is_some() || self.state.archived || self.children_cut_off().is_none() {
            due
        } else if self.state.pick_ups() > 0 {
            Some(Due::Continue)
        } else {
            self.state.pursues_goal().then_some(Due::Goal)
        }
    }

    fn children_cut_off(&self) -> Option<ThreadWaiting> {
        if self.has_worked { None } else { self.state.children_cut_off() }
    }

    pub fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    pub fn waiting(&self) -> Option<ThreadWaiting> {
        match self.stall.clone() {
            Some(message) => Some(ThreadWaiting { reason: WaitReason::Client, message, until: None }),
            None => self.children_cut_off().or_else(|| self.state.waiting()),
        }
    }

    pub(super) fn proceed(&mut self, turn: String) {
        match self.due() {
            Some(Due::Retry(until)) if until <= self.now => self.end_quota_wait(),
            Some(Due::Retry(_)) | None => {}
            Some(Due::Continue) => {
                let pick_ups = self.state.pick_ups() - 1;
                self.start(turn, TurnRequest::Continue);
                self.append(Entry::Detached(pick_ups));
            }
            Some(Due::Queue) => {
                if let Some(message) = self.state.queue.next().cloned() {
                    self.start(turn, TurnRequest::Message(message));
                }
            }
            Some(Due::Wake) => self.append(Entry::TurnStarted { id: turn, kind: TurnKind::Wake }),
            Some(Due::Goal) => {
                let task = self.state.goal.current.as_ref().map(context::goal).unwrap_or_default();
                self.append(Entry::TurnStarted { id: turn, kind: TurnKind::Goal });
                self.append(Entry::Task(task));
            }
        }
    }

    /// A client that resumes a thread after a crash, and asks it to continue, may find that it already has.
    pub(super) fn may_have_gone_on_by_itself(&self) -> bool {
        match self.state.active_turn().map(|record| record.kind) {
            Some(TurnKind::Goal | TurnKind::Wake) => true,
            Some(TurnKind::Continuation) => self.state.pick_ups() > 0,
            _ => false,
        }
    }

    pub(super) fn detach(&mut self) {
        if self.state.active.is_some() && !self.is_ending() {
            self.append(Entry::Detached(MAX_PICK_UPS));
        }
    }

    pub(super) fn pause(&mut self) {
        self.stop();
        self.pause_unattended_work("The thread was paused.");
    }

    pub(super) fn pause_unattended_work(&mut self, reason: &str) {
        self.pause_goal(reason);
        if self.state.has_unattended_work() {
            self.append(Entry::Paused);
        }
    }

    pub(super) fn change_queue(&mut self, change: QueueChange) -> Result<(), Rejection> {
        self.takes_direct_input()?;
        let queue = &self.state.queue;
        let find = |id: &str| queue.find(id).ok_or_else(|| Rejection::NotQueued(id.to_owned()));
        match &change {
            QueueChange::Add(_) if self.state.archived => return Err(Rejection::Archived),
            QueueChange::Add(message) => self.has_room_in_queue(message)?,
            QueueChange::Replace(message) => {
                find(&message.id)?;
                self.has_room_in_queue(message)?;
            }
            QueueChange::Remove(id) => drop(find(id)?),
            QueueChange::Reorder(ids) => {
                let names_all = ids.len() == queue.messages.len()
                    && queue.messages.iter().all(|message| ids.contains(&message.id));
                if !names_all {
                    return Err(Rejection::NotTheWholeQueue);
                }
            }
        }
        self.append(Entry::Queue(change));
        Ok(())
    }

    fn has_room_in_queue(&self, message: &Message) -> Result<(), Rejection> {
        let others = self.state.queue.messages.iter().filter(|queued| queued.id != message.id);
        let sizes: Vec<_> = others.map(Message::bytes).collect();
        if sizes.len() >= MAX_WAITING_MESSAGES || sizes.iter().sum::<usize>() >= MAX_WAITING_BYTES {
            return Err(Rejection::QueueFull);
        }
        Ok(())
    }

    pub(super) fn wait_for_quota(&mut self, until: i64, error: TurnError) {
        let Some(turn_id) = self.state.active_turn().map(|record| record.turn.id.clone()) else { return };
        if self.state.active.as_ref().is_some_and(|turn| turn.quota_waits >= MAX_QUOTA_WAITS) {
            return self.fail(error);
        }
        let message = format!("{} The turn waits for that, and then goes on by itself.", error.message);
        self.append(Entry::QuotaWait(Some(QuotaWait { until, message: message.clone() })));
        let thread_id = self.state.origin.id.clone();
        let error = TurnError { message, ..error };
        self.effects
            .push(Effect::Notify(ErrorNotification { thread_id, turn_id, error, will_retry: true }.into()));
    }

    /// Whatever the user does to a waiting turn has it try again at once.
    pub(super) fn end_quota_wait(&mut self) {
        if self.state.quota_wait().is_some() {
            // Days may have passed.
            self.progress.context_is_current = false;
            self.progress.jobs_are_current = false;
            self.append(Entry::QuotaWait(None));
        }
    }
}
