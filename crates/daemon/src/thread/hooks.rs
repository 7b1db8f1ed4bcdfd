//! The hooks that run outside a turn: `notify` after one, and `SessionEnd` when the thread is left.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use threadkeep_agent::hooks::HookRequest;
use threadkeep_protocol::{HookEventName, ThreadItem, ThreadStatus, TurnStatus, UserInput};

use super::{Handle, Thread};
use crate::work::hooks;

impl Thread {
    /// Notes that a turn has run, so that its session has an end to tell.
    pub(super) fn note_session(&self) {
        let has_hooks = self.state().settings.hooks.contains(&HookEventName::SessionEnd);
        self.handle.owes_session_end.store(has_hooks && self.state().lineage().is_none(), Ordering::Relaxed);
    }

    /// For a turn that has just ended.
    pub(super) fn run_notify(&mut self) {
        if self.turn_config.as_ref().is_none_or(|known| known.config.notify.is_empty())
            || self.state().lineage().is_some()
        {
            return;
        }
        let Some(record) = self.state().turns.last() else { return };
        let Some(ThreadItem::AgentMessage(answer)) = record.last_answer() else { return };
        if record.turn.status != TurnStatus::Completed {
            return;
        }
        let mut messages = Vec::new();
        for item in &record.turn.items {
            if let ThreadItem::UserMessage(message) = item {
                messages.extend(message.content.iter().filter_map(UserInput::as_text).map(str::to_owned));
            }
        }
        let answer = answer.text.clone();
        let client =
            self.resources.turn_client.lock().upgrade().and_then(|client| Some(client.name()?.to_owned()));
        if let Ok(turn) = self.turn_context() {
            tokio::spawn(hooks::notify(turn, messages, answer, client));
        }
    }
}

impl Handle {
    /// Whether the thread has `SessionEnd` hooks to run, and neither a client nor a turn.
    pub(super) fn session_is_over(&self) -> bool {
        self.owes_session_end.load(Ordering::Relaxed)
            && self.subscribers.is_empty()
            && !matches!(self.status(), ThreadStatus::Active { .. })
    }

    /// For when a client has left.
    pub fn end_session_if_over(self: &Arc<Self>) {
        if self.session_is_over() {
            tokio::spawn(self.clone().end_session());
        }
    }

    /// Runs the `SessionEnd` hooks, if a turn has run since they last did. The caller must not hold the lock.
    pub async fn end_session(self: Arc<Self>) {
        if !self.owes_session_end.swap(false, Ordering::Relaxed) {
            return;
        }
        let Ok(turn) = self.threads.open(&self.id).await.and_then(|mut thread| thread.turn_context()) else {
            return;
        };
        hooks::run_and_report(&turn, HookRequest::about(HookEventName::SessionEnd, "reason", "other")).await;
    }
}
