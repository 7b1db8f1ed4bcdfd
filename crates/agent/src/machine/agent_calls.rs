//! Calls of the tools for sub-agents. They only send mail or wait for it, so the machine carries them out.

use serde_json::json;
use threadkeep_protocol::{
    CollabAgentStatus, CollabAgentTool, CollabAgentToolCallItem, SubAgentActivityKind, ThreadItem,
};

use super::calls::Stage;
use super::{Effect, Machine};
use crate::log::{CallStatus, Entry, Outcome};
use crate::mail::{Address, Body, Lineage, Outgoing, Spawn};
use crate::state::{Phase, activity};
use crate::tools::agents::{AgentCall, AgentLimits, PreparedSpawn, call_item};

/// A thread's children in all, finished ones included.
const MAX_CHILDREN: usize = 256;
const MIN_WAIT_MS: u64 = 1_000;
const MAX_WAIT_MS: u64 = 60 * 60 * 1_000;
/// For a child that waits for a message, which may never come.
const DEFAULT_WAIT_FOR_MESSAGE_MS: u64 = 60_000;

impl Machine {
    /// `item` is what clients see of a wait, a listing or a failure.
    pub(super) fn call_agents(&mut self, id: String, call: AgentCall, item: ThreadItem) {
        let sent = match call {
            AgentCall::Wait { timeout_ms } => return self.begin_wait(id, item, timeout_ms),
            AgentCall::List => {
                self.show_call(&id, item);
                return self.finish(id, Outcome::completed(json!({"agents": self.agents()}).to_string()));
            }
            AgentCall::Spawn(spawn) => self.spawn(&id, *spawn),
            AgentCall::Message { to, text } => self.send_message(&id, to, text),
            AgentCall::FollowUp { target, text, limits } => self.follow_up(&id, &target, text, limits),
            AgentCall::Interrupt { target } => self.interrupt_child(&id, &target),
        };
        if let Err(problem) = sent {
            self.show_call(&id, item);
            self.finish(id, Outcome::failed(problem));
        }
    }

    fn start_call(&mut self, id: &str) {
        self.progress.stages.insert(id.to_owned(), Stage::Running { is_exclusive: false });
        self.append(Entry::CallStarted { id: id.to_owned(), grant: None });
    }

    fn send_for_call(&mut self, id: &str, to: Address, body: Body, spawn: Option<Box<Spawn>>) {
        self.start_call(id);
        self.send(to, body, Some(id.to_owned()), spawn);
    }

    fn spawn(&mut self, id: &str, prepared: PreparedSpawn) -> Result<(), String> {
        let PreparedSpawn { request, child, nickname, role, limits } = prepared;
        let state = &self.state;
        let mut ancestors = state.lineage().map(|lineage| lineage.ancestors.clone()).unwrap_or_default();
        ancestors.push(state.origin.id.clone());
        if ancestors.len() > limits.max_depth {
            return Err(
                "No agent may be spawned at this depth (agents.max_depth). Do the work yourself.".into()
            );
        }
        if state.family.find(&request.name).is_some() {
            let name = &request.name;
            return Err(format!("There is an agent named {name}. Use another name, or followup_task."));
        }
        if state.family.children.len() >= MAX_CHILDREN {
            return Err(format!("A thread has at most {MAX_CHILDREN} agents. Use followup_task on one."));
        }
        self.has_room_for_child(limits)?;

        let path = format!("{}/{}", state.address().path, request.name);
        let lineage =
            Lineage { ancestors, path: path.clone(), nickname, role, has_worktree: request.worktree };
        let mut settings = state.settings.inheriting(&state.settings, &lineage);
        if let Some(model) = request.model.filter(|model| *model != settings.model) {
            settings.model = model;
            // Each model has its own efforts.
            settings.effort = None;
        }
        settings.effort = request.effort.or(settings.effort);
        let shared_entries = request.forks.then_some(state.family.fork_point);
        let spawn = Box::new(Spawn { lineage, settings, shared_entries });
        self.send_for_call(id, Address { id: child, path }, Body::Task(request.message), Some(spawn));
        Ok(())
    }

    fn has_room_for_child(&self, limits: AgentLimits) -> Result<(), String> {
        let running = self.state.family.running_children().count() + limits.running_elsewhere;
        if running >= limits.max_running {
            return Err(format!(
                "{running} agents are running, which is the limit (agents.max_threads). Wait for one, or do the work yourself."
            ));
        }
        Ok(())
    }

    fn send_message(&mut self, id: &str, to: Address, text: String) -> Result<(), String> {
        if to.id == self.state.origin.id {
            return Err(format!("{} is you.", to.path));
        }
        self.send_for_call(id, to, Body::Message(text), None);
        Ok(())
    }

    fn follow_up(&mut self, id: &str, target: &str, text: String, limits: AgentLimits) -> Result<(), String> {
        let child = self.state.family.find(target).ok_or_else(|| self.no_such_child(target))?;
        if !child.is_running() {
            self.has_room_for_child(limits)?;
        }
        self.send_for_call(id, child.address.clone(), Body::Task(text), None);
        Ok(())
    }

    fn interrupt_child(&mut self, id: &str, target: &str) -> Result<(), String> {
        let child = self.state.family.find(target).ok_or_else(|| self.no_such_child(target))?;
        if child.is_running() {
            self.send_for_call(id, child.address.clone(), Body::Stop, None);
        } else {
            self.finish(id.to_owned(), previous_status(child.status));
        }
        Ok(())
    }

    /// The id of the child, if it has a worktree that holds still.
    pub(super) fn child_to_merge(&self, target: &str) -> Result<String, String> {
        let child = self.state.family.find(target).ok_or_else(|| self.no_such_child(target))?;
        if !child.has_worktree {
            return Err(format!("{target} has no worktree, so its changes are in place."));
        }
        if child.is_running() {
            return Err(format!("{target} is still running. Wait for it, or interrupt it."));
        }
        Ok(child.address.id.clone())
    }

    fn no_such_child(&self, target: &str) -> String {
        format!("You have spawned no agent {target:?}. Yours are: {}", json!(self.agents()))
    }

    fn agents(&self) -> Vec<serde_json::Value> {
        let children = self.state.family.known_children();
        children
            .map(|child| json!({"agent_name": child.address.path, "agent_status": child.status}))
            .collect()
    }

    fn open_call_of(&self, outgoing: &Outgoing) -> Option<String> {
        outgoing
            .call
            .clone()
            .filter(|id| self.state.call(id).is_some_and(|call| call.phase == Phase::Running))
    }

    /// Ends the call that sent this mail, if that is still open.
    pub(super) fn finish_sending(&mut self, outgoing: Outgoing) {
        let Some(id) = self.open_call_of(&outgoing) else { return };
        let (kind, outcome) = match (&outgoing.spawn, &outgoing.mail.body) {
            (Some(_), _) => (
                SubAgentActivityKind::Started,
                Outcome::completed(json!({"task_name": outgoing.to.path}).to_string()),
            ),
            (_, Body::Stop) => {
                (SubAgentActivityKind::Interrupted, previous_status(CollabAgentStatus::Running))
            }
            _ => (SubAgentActivityKind::Interacted, Outcome::completed("Sent.")),
        };
        let mut item = activity(id.clone(), kind, outgoing.to);
        if let (ThreadItem::SubAgentActivity(item), Some(spawn)) = (&mut item, outgoing.spawn) {
            item.model = Some(spawn.settings.model);
            item.reasoning_effort = spawn.settings.effort;
        }
        self.show_call(&id, item);
        self.finish(id, outcome);
    }

    /// Returns whether a call was still open to take the failure.
    pub(super) fn fail_sending(&mut self, outgoing: &Outgoing, why: &str) -> bool {
        let Some(id) = self.open_call_of(outgoing) else { return false };
        let (tool, prompt) = match outgoing.mail.body.clone() {
            Body::Task(text) if outgoing.spawn.is_some() => (CollabAgentTool::SpawnAgent, Some(text)),
            Body::Task(text) => (CollabAgentTool::FollowupTask, Some(text)),
            Body::Message(text) => (CollabAgentTool::SendMessage, Some(text)),
            _ => (CollabAgentTool::InterruptAgent, None),
        };
        self.show_call(&id, call_item(&id, &self.state.origin.id, tool, prompt));
        self.finish(id, Outcome::failed(why));
        true
    }

    fn begin_wait(&mut self, id: String, mut item: ThreadItem, timeout_ms: Option<u64>) {
        let family = &self.state.family;
        if let ThreadItem::CollabAgentToolCall(item) = &mut item {
            item.receiver_thread_ids =
                family.running_children().map(|child| child.address.id.clone()).collect();
        }
        let default = if family.has_running_children() { MAX_WAIT_MS } else { DEFAULT_WAIT_FOR_MESSAGE_MS };
        self.show_call(&id, item);
        self.start_call(&id);
        if self.reason_to_end_waits().is_none() {
            let ms = timeout_ms.unwrap_or(default).clamp(MIN_WAIT_MS, MAX_WAIT_MS);
            self.effects.push(Effect::TimeWait { call: id, ms });
        }
    }

    fn reason_to_end_waits(&self) -> Option<&'static str> {
        let family = &self.state.family;
        let awaits_parent = self.state.lineage().is_some() && family.children.is_empty();
        if family.has_news {
            Some("A message follows.")
        } else if !family.has_running_children() && !awaits_parent {
            Some("No agent is running.")
        } else {
            None
        }
    }

    pub(super) fn end_waits_with_news(&mut self) {
        if !self.is_ending()
            && let Some(reason) = self.reason_to_end_waits()
        {
            self.end_waits(CallStatus::Completed, reason, false);
        }
    }

    pub(super) fn wait_timed_out(&mut self, call: &str) {
        if self.state.call(call).is_some_and(|call| call.is_open()) {
            self.end_waits(CallStatus::Completed, "No message has come.", true);
        }
    }

    fn end_waits(&mut self, status: CallStatus, reason: &str, timed_out: bool) {
        let is_wait = |id: &String| {
            matches!(
                self.state.item_of(id),
                Some(ThreadItem::CollabAgentToolCall(CollabAgentToolCallItem {
                    tool: CollabAgentTool::Wait,
                    ..
                }))
            )
        };
        let running = self.state.calls().iter().filter(|call| call.phase == Phase::Running);
        let waits: Vec<_> = running.map(|call| &call.id).filter(|id| is_wait(id)).cloned().collect();
        for id in waits {
            let running = self.state.family.running_children().count();
            let result = json!({"message": reason, "timed_out": timed_out, "running": running});
            self.finish(id, Outcome { status, ..Outcome::completed(result.to_string()) });
        }
    }

    /// For a turn that ends. Mail in the outbox is sure to arrive, so the outcome of its call is known.
    pub(super) fn close_agent_calls(&mut self) {
        self.end_waits(CallStatus::Declined, "The turn was interrupted.", false);
        let sent = self.state.family.outbox.iter().filter(|sent| self.open_call_of(sent).is_some());
        for outgoing in sent.cloned().collect::<Vec<_>>() {
            self.finish_sending(outgoing);
        }
    }
}

fn previous_status(status: CollabAgentStatus) -> Outcome {
    Outcome::completed(json!({ "previous_status": status }).to_string())
}
