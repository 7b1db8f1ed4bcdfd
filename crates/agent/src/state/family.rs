//! A thread's children, its task if it is a child itself, and the mail between them.

use std::collections::BTreeMap;

use threadkeep_protocol::{
    CollabAgentState, CollabAgentStatus, CollabAgentTool, CollabAgentToolCallStatus, ROOT_AGENT_PATH,
    SubAgentActivityItem, SubAgentActivityKind, ThreadItem, ThreadWaiting, UserInput, UserMessageItem,
    WaitReason,
};

use super::{Change, KnownJobs, State};
use crate::context;
use crate::conversation::{Part, PromptItem, Role, Usage};
use crate::log::{CallStatus, Entry};
use crate::mail::{Address, Body, Lineage, Mail, Outgoing};

const SUMMARY_BYTES: usize = 200;

/// What a thread knows of the other agents of its tree. A revert takes back what the model was told of them, and
/// not what was sent or received, or mail would go twice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Family {
    /// In the order of their spawning.
    pub children: Vec<Child>,
    /// Mail that is not known to have arrived, oldest first.
    pub outbox: Vec<Outgoing>,
    /// The number of the last mail from each sender.
    received: BTreeMap<String, u64>,
    /// The number of the parent's last task, until that has been reported on.
    pub(crate) task: Option<u64>,
    /// The parent has stopped the task, and expects no report.
    pub(crate) is_stopped: bool,
    /// How much of the thread's usage the parent has been sent.
    pub(crate) reported_usage: Usage,
    /// A message waits that should end a `wait_agent`.
    pub(crate) has_news: bool,
    /// Items for mail that came between turns. The next turn shows them.
    unshown: Vec<ThreadItem>,
    /// The number of the last reply's entry. The entries before it make the request that the endpoint has cached.
    pub(crate) fork_point: u64,
    /// What the last turn used, with what children have used since it ended.
    pub(crate) tokens_after_turn: u64,
}

/// A sub-agent, as its parent knows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Child {
    pub address: Address,
    pub status: CollabAgentStatus,
    /// It was stopped along with its parent, and goes on if the parent is continued.
    pub is_paused: bool,
    pub has_worktree: bool,
    /// The number of its last task.
    last_task: u64,
    /// The number of the last mail that set it to work, anew or again.
    pub set_to_work: u64,
    /// The model knows of it: no revert has taken back its spawning.
    is_known: bool,
    /// The start of its last report.
    summary: Option<String>,
}

impl Child {
    pub fn is_running(&self) -> bool {
        self.status == CollabAgentStatus::Running
    }

    pub fn name(&self) -> &str {
        self.address.path.rsplit('/').next().unwrap_or_default()
    }
}

impl Family {
    pub fn known_children(&self) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(|child| child.is_known)
    }

    /// The children that owe a report. A crash may have cut them off.
    pub fn running_children(&self) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(|child| child.is_running())
    }

    pub fn has_running_children(&self) -> bool {
        self.running_children().next().is_some()
    }

    /// Whether mail waits that somebody counts on. Usage can wait until the thread is next loaded.
    pub fn has_urgent_mail(&self) -> bool {
        self.outbox.iter().any(|outgoing| !matches!(outgoing.mail.body, Body::Spent(_)))
    }

    /// The paths of the children that owe a report, if any does.
    pub(super) fn awaited(&self) -> Option<String> {
        let paths: Vec<_> = self.running_children().map(|child| child.address.path.as_str()).collect();
        (!paths.is_empty()).then(|| paths.join(", "))
    }

    /// The child that has this name, path or id.
    pub fn find(&self, target: &str) -> Option<&Child> {
        self.known_children()
            .find(|child| [child.name(), &child.address.path, &child.address.id].contains(&target))
    }

    pub fn last_received(&self, sender: &str) -> Option<u64> {
        self.received.get(sender).copied()
    }

    pub(crate) fn child(&self, id: &str) -> Option<&Child> {
        self.children.iter().find(|child| child.address.id == id)
    }

    fn child_mut(&mut self, id: &str) -> Option<&mut Child> {
        self.children.iter_mut().find(|child| child.address.id == id)
    }

    /// Ends the item of a call about agents, with the children as they now stand.
    pub(super) fn complete(&self, item: &mut ThreadItem, status: CallStatus) {
        let ThreadItem::CollabAgentToolCall(item) = item else { return };
        item.status = match status {
            CallStatus::Completed => CollabAgentToolCallStatus::Completed,
            CallStatus::Failed => CollabAgentToolCallStatus::Failed,
            CallStatus::Declined => CollabAgentToolCallStatus::Interrupted,
        };
        for child in self.known_children() {
            if item.tool == CollabAgentTool::ListAgents
                || item.receiver_thread_ids.contains(&child.address.id)
            {
                let state = CollabAgentState { status: child.status, message: child.summary.clone() };
                item.agents_states.insert(child.address.id.clone(), state);
            }
        }
    }

    fn sent(&mut self, outgoing: &Outgoing) {
        let Outgoing { to, mail, call, spawn } = outgoing;
        if let Some(spawn) = spawn {
            self.children.push(Child {
                address: to.clone(),
                status: CollabAgentStatus::Running,
                is_paused: false,
                has_worktree: spawn.lineage.has_worktree,
                last_task: mail.number,
                set_to_work: mail.number,
                is_known: false,
                summary: None,
            });
        }
        match (&mail.body, self.child_mut(&to.id)) {
            (body @ (Body::Task(_) | Body::Resume), Some(child)) => {
                child.status = CollabAgentStatus::Running;
                child.is_paused = false;
                child.summary = None;
                child.set_to_work = mail.number;
                if *body != Body::Resume {
                    child.last_task = mail.number;
                }
            }
            (Body::Stop, Some(child)) if child.is_running() => {
                child.status = CollabAgentStatus::Interrupted;
                child.is_paused = call.is_none();
            }
            (Body::Report { .. }, _) => self.task = None,
            (Body::Spent(usage), _) => self.reported_usage.add(usage),
            _ => {}
        }
        self.outbox.push(outgoing.clone());
    }

    fn received(&mut self, mail: &Mail) {
        self.received.insert(mail.from.id.clone(), mail.number);
        match &mail.body {
            Body::Task(_) => {
                self.task = Some(mail.number);
                self.is_stopped = false;
            }
            Body::Stop => self.is_stopped = true,
            Body::Resume => self.is_stopped = false,
            Body::Report { answers, status, text } => {
                // A task that crossed the report on its way has set the child to work again.
                if let Some(child) = self.child_mut(&mail.from.id)
                    && *answers >= child.last_task
                {
                    child.status = *status;
                    child.is_paused = false;
                    child.summary = Some(text[..text.floor_char_boundary(SUMMARY_BYTES)].to_owned());
                }
            }
            Body::Message(_) | Body::Settings(_) | Body::Spent(_) => {}
        }
    }

    fn returned(&mut self, number: u64) {
        let Some(outgoing) = self.outbox.extract_if(.., |sent| sent.mail.number == number).next() else {
            return;
        };
        if outgoing.spawn.is_some() {
            self.children.retain(|child| child.address.id != outgoing.to.id);
        } else if let Some(child) = self.child_mut(&outgoing.to.id)
            && outgoing.mail.body.starts_work()
        {
            child.status = CollabAgentStatus::NotFound;
        }
    }
}

impl State {
    pub fn lineage(&self) -> Option<&Lineage> {
        self.origin.lineage.as_deref()
    }

    pub fn address(&self) -> Address {
        let path = self.lineage().map_or(ROOT_AGENT_PATH, |lineage| &lineage.path);
        Address { id: self.origin.id.clone(), path: path.to_owned() }
    }

    /// The id of the thread at the top of this one's tree.
    pub fn tree_root(&self) -> &str {
        self.lineage().and_then(|lineage| lineage.ancestors.first()).unwrap_or(&self.origin.id)
    }

    /// Why an idle thread that has just been loaded does not hear from its children.
    pub fn children_cut_off(&self) -> Option<ThreadWaiting> {
        if self.active.is_some() {
            return None;
        }
        let paths = self.family.awaited()?;
        let message = format!(
            "It waits for {paths}, which a restart may have cut off. Continue it, or send a message, to go on."
        );
        Some(ThreadWaiting { reason: WaitReason::Held, message, until: None })
    }

    /// What counts against the budget of the latest turn, whether or not that still runs.
    pub(crate) fn turn_tokens(&self) -> u64 {
        self.active.as_ref().map_or(self.family.tokens_after_turn, |active| active.tokens)
    }

    pub(super) fn apply_to_family(&mut self, entry: &Entry) {
        match entry {
            Entry::Created(origin) => {
                self.family = Family::default();
                if origin.lineage.is_some() {
                    self.total_usage = Usage::default();
                    self.preview.clear();
                }
            }
            Entry::MailSent(outgoing) => self.family.sent(outgoing),
            Entry::MailDelivered { to, through } => {
                self.family.outbox.retain(|sent| sent.to.id != *to || sent.mail.number > *through);
            }
            Entry::MailReturned { number, .. } => self.family.returned(*number),
            Entry::MailReceived { mail, .. } => {
                self.family.received(mail);
                match &mail.body {
                    Body::Task(text) if self.preview.is_empty() => self.set_preview(text),
                    Body::Spent(usage) => {
                        self.total_usage.add(usage);
                        self.goal.charge(usage.total());
                    }
                    _ => {}
                }
            }
            // The user has moved on from what they stopped.
            Entry::Message(_) | Entry::Rewound { .. } => {
                self.family.children.iter_mut().for_each(|child| child.is_paused = false);
            }
            _ => {}
        }
    }

    /// A child that forks its parent takes the prompt, and none of the turns, jobs and unread messages.
    pub(super) fn leave_parents_work_behind(&mut self) {
        self.turns.clear();
        self.plan = None;
        self.jobs = KnownJobs::default();
        self.prompt.drop_waiting();
    }

    pub(super) fn note_mail_sent(&mut self, outgoing: &Outgoing) {
        if outgoing.spawn.is_some()
            && let Some(child) = self.family.child_mut(&outgoing.to.id)
        {
            child.is_known = true;
        }
    }

    pub(super) fn read_mail(&mut self, mail: Mail, wakes: bool, changes: &mut Vec<Change>) {
        let Mail { from, number, body } = mail;
        let id = format!("{}-{number}-mail", from.id);
        let (text, kind) = match body {
            Body::Task(text) => {
                self.add_request(vec![Part::text(&text)]);
                let task = UserMessageItem { id, client_id: None, content: vec![UserInput::text(text)] };
                return self.show_whole(ThreadItem::UserMessage(task), changes);
            }
            Body::Spent(usage) => {
                let tokens = match &mut self.active {
                    Some(active) => &mut active.tokens,
                    None => &mut self.family.tokens_after_turn,
                };
                *tokens = tokens.saturating_add(usage.total());
                return changes.push(Change::ChildSpent);
            }
            Body::Stop | Body::Resume | Body::Settings(_) => return,
            Body::Message(text) => {
                (context::agent_mail("agent_message", &from.path, &text), SubAgentActivityKind::Interacted)
            }
            Body::Report { status, text, .. } => {
                let Some(child) = self.family.find(&from.id) else { return };
                let kind = if status == CollabAgentStatus::Completed {
                    SubAgentActivityKind::Completed
                } else {
                    SubAgentActivityKind::Interrupted
                };
                (context::agent_report(&from.path, status, &text, child.has_worktree), kind)
            }
        };
        self.tell_model(text, wakes);
        self.family.unshown.push(activity(id, kind, from));
        self.show_mail(changes);
    }

    /// A turn reads the text before it ends. Between turns it starts one only if it `wakes`.
    pub(super) fn tell_model(&mut self, text: String, wakes: bool) {
        let item = PromptItem::text(Role::User, text);
        self.family.has_news = true;
        if wakes || self.active.is_some() {
            self.wake(item);
        } else {
            self.prompt.queue(item);
        }
    }

    pub(super) fn show_mail(&mut self, changes: &mut Vec<Change>) {
        if self.active.is_some() {
            for item in std::mem::take(&mut self.family.unshown) {
                self.show_whole(item, changes);
            }
        }
    }
}

/// The item for something that happened with the agent at `other`.
pub(crate) fn activity(id: String, kind: SubAgentActivityKind, other: Address) -> ThreadItem {
    ThreadItem::SubAgentActivity(SubAgentActivityItem {
        id,
        kind,
        agent_thread_id: other.id,
        agent_path: other.path,
        model: None,
        reasoning_effort: None,
    })
}
