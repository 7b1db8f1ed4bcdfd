//! What a thread does next with nobody asking, and why it may not.

use threadkeep_protocol::{ThreadGoalStatus, ThreadWaiting, TurnStatus, WaitReason};

use super::{State, TurnRecord};
use crate::conversation::PromptItem;
use crate::log::{Entry, QuotaWait, TurnKind};

/// A model could otherwise start a job in each turn that the last one's exit began, for ever.
const MAX_WAKES_IN_A_ROW: u32 = 100;

/// What a thread is to go on with by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// The turn that waits for its quota, from this time on.
    Retry(i64),
    /// The detached turn that a crash has cut, or whose children it has.
    Continue,
    Queue,
    Wake,
    Goal,
}

/// What has happened in the background and wants the model's attention.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Wakes {
    /// Something that waits for the model's next request is worth a turn.
    has_news: bool,
    /// Turns that were woken since the user or the goal last began one.
    in_a_row: u32,
    /// How many more times detached work is picked up after a crash.
    pick_ups: u8,
}

impl State {
    pub fn due(&self) -> Option<Due> {
        if self.archived {
            None
        } else if self.active.is_some() {
            self.quota_wait().map(|wait| Due::Retry(wait.until))
        } else if self.pick_ups() > 0 && self.can_continue() {
            Some(Due::Continue)
        } else if self.queue.next().is_some() {
            Some(Due::Queue)
        } else if self.is_woken() {
            (self.wakes.in_a_row < MAX_WAKES_IN_A_ROW).then_some(Due::Wake)
        } else if self.pursues_goal() && self.awaited().is_none() {
            Some(Due::Goal)
        } else {
            None
        }
    }

    /// Whether something is due, or will be with no client's doing.
    pub fn has_unattended_work(&self) -> bool {
        let has_work = self.queue.next().is_some()
            || (self.pick_ups() > 0 && (self.active.is_some() || self.can_continue()))
            || self.goal.is_active()
            || self.is_woken()
            || self.awaited().is_some()
            || self.quota_wait().is_some();
        has_work && !self.archived
    }

    pub(crate) fn pursues_goal(&self) -> bool {
        self.goal.is_active() && !self.settings.planning
    }

    pub(crate) fn pick_ups(&self) -> u8 {
        self.wakes.pick_ups
    }

    pub fn quota_wait(&self) -> Option<&QuotaWait> {
        self.active.as_ref()?.quota_wait.as_ref()
    }

    /// Why the thread is not working, as far as its log says.
    pub fn waiting(&self) -> Option<ThreadWaiting> {
        if self.active.is_some() {
            let QuotaWait { until, message } = self.quota_wait()?.clone();
            return Some(ThreadWaiting { reason: WaitReason::Quota, message, until: Some(until / 1000) });
        }
        let (reason, message) = if self.is_woken() && self.wakes.in_a_row >= MAX_WAKES_IN_A_ROW {
            let why = format!("It has woken {MAX_WAKES_IN_A_ROW} times in a row. Send a message to go on.");
            (WaitReason::Held, why)
        } else if let Some(awaited) = self.awaited() {
            (WaitReason::Job, format!("It waits for {awaited}."))
        } else if self.queue.is_held {
            let why = "The queue is held. Start it, send a message or continue the turn to go on.";
            (WaitReason::Held, why.to_owned())
        } else if self.goal.is_active() && self.settings.planning {
            (WaitReason::PlanMode, "The goal starts no turn in plan mode.".to_owned())
        } else {
            return None;
        };
        Some(ThreadWaiting { reason, message, until: None })
    }

    /// The work in the background whose end will wake the thread. A goal starts no turn until then.
    pub(crate) fn awaited(&self) -> Option<String> {
        // A client such as `exec` must not take the moment between an answer and its turn for the end.
        let answered = self.wakes.has_news.then(|| "a turn to read what its agents have said".to_owned());
        self.family.awaited().or(answered).or_else(|| self.awaited_job())
    }

    fn awaited_job(&self) -> Option<String> {
        let id = self.jobs.waking.keys().next()?;
        Some(format!("job {id} ({:?}) to exit", self.jobs.running.get(id)?))
    }

    pub(crate) fn is_woken(&self) -> bool {
        self.wakes.has_news || self.jobs.waking.values().any(|has_exited| *has_exited)
    }

    /// Gives the model `item` with its next request, for which an idle thread starts a turn.
    pub(super) fn wake(&mut self, item: PromptItem) {
        self.prompt.queue(item);
        self.wakes.has_news = true;
    }

    pub(super) fn apply_to_wakes(&mut self, entry: &Entry) {
        match entry {
            Entry::Detached(pick_ups) => self.wakes.pick_ups = *pick_ups,
            // An interrupt that a user asked for has an entry of its own before it.
            Entry::TurnEnded { status: TurnStatus::Interrupted, .. } if self.can_be_picked_up() => {}
            // The same work goes on in the background, and in the turns that its end wakes.
            Entry::TurnEnded { status: TurnStatus::Completed, .. } if self.awaited().is_some() => {}
            Entry::TurnStarted { kind: TurnKind::Wake, .. } => {}
            Entry::TurnStarted { .. } | Entry::TurnEnded { .. } => self.wakes.pick_ups = 0,
            _ => {}
        }
        match entry {
            Entry::Delivered => self.wakes.has_news = false,
            Entry::TurnStarted { kind: TurnKind::Wake, .. } => self.wakes.in_a_row += 1,
            Entry::TurnStarted { .. } | Entry::Message(_) => self.wakes.in_a_row = 0,
            // Only its parent sets a child to work.
            Entry::TurnEnded { .. } if self.lineage().is_some() => self.forget_wakes(),
            // What has already happened is read with the next turn. A job that still runs may yet start one.
            Entry::TurnEnded { status: TurnStatus::Interrupted | TurnStatus::Failed, .. } => {
                self.wakes.has_news = false;
                self.jobs.waking.retain(|_, has_exited| !*has_exited);
            }
            Entry::Created(_) | Entry::Rewound { .. } | Entry::Paused => self.forget_wakes(),
            Entry::Goal(Some(goal)) if goal.status == ThreadGoalStatus::BudgetLimited => self.forget_wakes(),
            _ => {}
        }
    }

    fn can_be_picked_up(&self) -> bool {
        self.turns.last().is_some_and(TurnRecord::is_conversation)
    }

    fn forget_wakes(&mut self) {
        self.wakes = Wakes::default();
        self.jobs.waking.clear();
    }
}
