//! Mail between a parent and its children: taking it once, and sending what a change of state calls for.

use threadkeep_protocol::{CodexErrorInfo, CollabAgentStatus, ThreadItem, TurnError, TurnStatus};

use super::{Machine, Rejection};
use crate::log::{Entry, Notice, TurnKind};
use crate::mail::{Address, Body, Mail, Outgoing, Spawn};
use crate::state::{Child, TurnRecord};
use crate::tokens;

/// A longer answer is cut in the middle. The child's own thread has all of it.
const MAX_ANSWER_TOKENS: u64 = 8_000;

impl Machine {
    pub(super) fn send(&mut self, to: Address, body: Body, call: Option<String>, spawn: Option<Box<Spawn>>) {
        let mail = Mail { from: self.state.address(), number: self.state.next_seq, body };
        self.append(Entry::MailSent(Box::new(Outgoing { to, mail, call, spawn })));
    }

    /// Returns the paths of the children that it went to.
    fn send_to_children(&mut self, body: &Body, is_concerned: impl Fn(&Child) -> bool) -> Vec<String> {
        let children = self.state.family.children.iter().filter(|child| is_concerned(child));
        let addresses: Vec<_> = children.map(|child| child.address.clone()).collect();
        for address in &addresses {
            self.send(address.clone(), body.clone(), None, None);
        }
        addresses.into_iter().map(|address| address.path).collect()
    }

    /// Mail that has come before changes nothing. `turn` is the id for a turn that it starts.
    pub(super) fn receive(&mut self, mail: Mail, turn: String) -> Result<(), Rejection> {
        if self.state.family.last_received(&mail.from.id) >= Some(mail.number) {
            return Ok(());
        }
        if mail.body.starts_work() {
            if self.state.archived {
                return Err(Rejection::Archived);
            }
            if self.is_ending() {
                return Err(Rejection::Ending);
            }
        }
        let is_idle = self.state.active.is_none();
        let mut wakes = false;
        match &mail.body {
            Body::Message(_) => self.has_room_to_wait()?,
            Body::Task(_) if is_idle => self.append(Entry::TurnStarted { id: turn, kind: TurnKind::Chat }),
            Body::Resume if is_idle && self.state.family.task.is_some() => {
                self.append(Entry::TurnStarted { id: turn, kind: TurnKind::Continuation });
            }
            // Nobody waits for a child that has been stopped, by its parent or by the user.
            Body::Report { status, .. } => {
                let is_awaited = self.state.family.child(&mail.from.id).is_some_and(Child::is_running);
                // Only its own parent sets a child to work.
                wakes =
                    is_awaited && *status != CollabAgentStatus::Interrupted && self.state.lineage().is_none();
            }
            _ => {}
        }
        self.append(Entry::MailReceived { mail: Box::new(mail.clone()), wakes });
        match mail.body {
            Body::Stop => self.stop(),
            Body::Settings(parents) => {
                if let Some(lineage) = self.state.lineage() {
                    self.configure(self.state.settings.inheriting(&parents, lineage));
                }
            }
            Body::Spent(_) => self.enforce_budget(),
            _ => {}
        }
        Ok(())
    }

    /// The receiver's log has all mail up to the one numbered `through`.
    pub(super) fn mail_delivered(&mut self, to: String, through: u64) {
        let outbox = self.state.family.outbox.iter();
        let delivered: Vec<_> =
            outbox.filter(|sent| sent.to.id == to && sent.mail.number <= through).cloned().collect();
        if !delivered.is_empty() {
            self.append(Entry::MailDelivered { to, through });
        }
        for outgoing in delivered {
            self.finish_sending(outgoing);
        }
    }

    /// The receiver is gone, could not be made, or refuses the mail.
    pub(super) fn mail_returned(&mut self, number: u64, why: String) {
        let outbox = &self.state.family.outbox;
        let Some(outgoing) = outbox.iter().find(|sent| sent.mail.number == number).cloned() else { return };
        let why = format!("Nothing reached {}: {why}", outgoing.to.path);
        let is_told_by_call = self.fail_sending(&outgoing, &why);
        let is_missed = outgoing.call.is_some() || outgoing.mail.body.starts_work();
        let notice = (is_missed && !is_told_by_call).then_some(why);
        self.append(Entry::MailReturned { number, notice });
    }

    /// Ends the turn, if there is one, and stops the children.
    pub(super) fn stop(&mut self) {
        self.stop_children(0);
        if self.state.active.is_some() {
            self.end(TurnStatus::Interrupted, None);
        } else {
            // A crash has cut its task off, and the parent still waits for it.
            self.report_to_parent(TurnStatus::Interrupted, None);
        }
    }

    /// Ends the turn as a crash would: the parent gets no report, and the children are not stopped.
    pub(super) fn cut_off(&mut self) {
        if self.state.active.is_some() && !self.is_ending() {
            self.progress.is_cut_off = true;
            self.end(TurnStatus::Interrupted, None);
        }
    }

    /// Stops the children that were set to work from entry `since` on.
    pub(super) fn stop_children(&mut self, since: u64) {
        let stopped =
            self.send_to_children(&Body::Stop, |child| child.is_running() && child.set_to_work >= since);
        if !stopped.is_empty() {
            self.tell_of_children(&stopped, "stopped, unfinished. followup_task sets one to work again.");
        }
    }

    fn tell_of_children(&mut self, paths: &[String], news: &str) {
        let text = crate::context::agent_news(&format!("{}: {news}", paths.join(", ")));
        self.append(Entry::Notice(Notice { key: None, text }));
    }

    /// Children outlive a turn that fails, unless it is a child's last or the budget is used up.
    pub(super) fn stop_children_with_turn(&mut self, status: TurnStatus, error: Option<&TurnError>) {
        let is_over_budget =
            error.is_some_and(|error| error.codex_error_info == Some(CodexErrorInfo::SessionBudgetExceeded));
        let stops = status == TurnStatus::Interrupted || is_over_budget || self.state.lineage().is_some();
        if stops && !self.progress.is_cut_off {
            self.stop_children(0);
        }
    }

    /// Whether `turn/continue` has children to pick up, even if the last turn completed.
    pub(super) fn has_children_to_continue(&self) -> bool {
        let may_be_cut_off = |child: &Child| child.is_running() && !self.has_worked;
        self.state.family.children.iter().any(|child| child.is_paused || may_be_cut_off(child))
    }

    /// Whether the thread has been at work since it was loaded. Until then it sets no child to work either.
    pub fn has_worked(&self) -> bool {
        self.has_worked
    }

    /// Once the model is at work again, so are the children that a crash or an interrupt has left unfinished.
    pub(super) fn resume_children(&mut self) {
        let Some(active) = &self.state.active else { return };
        let is_at_work = active.has_message || active.wants_answer;
        if !is_at_work || self.is_ending() || self.state.awaits_person() || active.quota_wait.is_some() {
            return;
        }
        if !self.has_worked {
            self.has_worked = true;
            self.send_to_children(&Body::Resume, Child::is_running);
        }
        if self.state.active_turn().is_some_and(|turn| turn.kind == TurnKind::Continuation) {
            let resumed = self.send_to_children(&Body::Resume, |child| child.is_paused);
            if !resumed.is_empty() {
                self.tell_of_children(&resumed, "running again.");
            }
        }
    }

    /// Every child follows. An idle one may have jobs, and one that has refused a task may take the next.
    pub(super) fn pass_on_settings(&mut self) {
        let settings = Body::Settings(Box::new(self.state.settings.clone()));
        self.send_to_children(&settings, |_| true);
    }

    pub(super) fn report_spending(&mut self) {
        let Some(lineage) = self.state.lineage() else { return };
        if self.state.total_usage != self.state.family.reported_usage {
            let spent = self.state.total_usage.since(&self.state.family.reported_usage);
            self.send(lineage.parent(), Body::Spent(spent), None, None);
        }
    }

    /// Tells the parent how the last turn ends, if the parent waits to hear that.
    pub(super) fn report_to_parent(&mut self, status: TurnStatus, error: Option<&TurnError>) {
        let (Some(lineage), Some(answers)) = (self.state.lineage(), self.state.family.task) else { return };
        if self.state.family.is_stopped {
            return;
        }
        let (status, text) = match (status, error) {
            (_, Some(error)) => (CollabAgentStatus::Errored, error.message.clone()),
            (TurnStatus::Completed, None) => {
                (CollabAgentStatus::Completed, self.state.turns.last().map(answer_of).unwrap_or_default())
            }
            _ => (CollabAgentStatus::Interrupted, "The user stopped it.".to_owned()),
        };
        let text = tokens::clip(&text, MAX_ANSWER_TOKENS);
        self.send(lineage.parent(), Body::Report { answers, status, text }, None, None);
    }

    /// What children use counts against the parent's latest turn, also after that has ended.
    fn enforce_budget(&mut self) {
        let used = self.state.turn_tokens();
        let Some(budget) = self.limits.turn_tokens.filter(|budget| used >= *budget) else { return };
        if !self.state.family.has_running_children() {
            return;
        }
        // The limits may be an earlier turn's, and those must not end this one, which may be the user's command.
        if self.progress.context_is_current
            && let Some(error) = self.runaway()
        {
            return self.fail(error);
        }
        self.stop_children(0);
        self.warn(&format!(
            "The sub-agents were stopped, because with them the turn used {used} tokens of its budget of {budget} (turn_token_budget). Continue it to go on."
        ));
    }
}

/// A child's last words, and the plan that plan mode has taken out of them.
fn answer_of(record: &TurnRecord) -> String {
    let mut parts = Vec::new();
    if let Some(ThreadItem::AgentMessage(message)) = record.last_answer() {
        parts.push(message.text.as_str());
    }
    let plan = record.turn.items.iter().rfind(|item| matches!(item, ThreadItem::Plan(_)));
    if let Some(ThreadItem::Plan(plan)) = plan {
        parts.push(plan.text.as_str());
    }
    parts.join("\n\n")
}
