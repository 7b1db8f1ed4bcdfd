//! A tree of threads, and the daemon that carries their mail: late, twice, and across crashes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use serde_json::{Value, json};
use threadkeep_protocol::SandboxMode;

use super::world::World;
use crate::State;
use crate::conversation::Part;
use crate::log::{Entry, Origin};
use crate::machine::{Assessment, Input, Rejection, TurnRequest};
use crate::mail::{Address, Body, Outgoing, Role};
use crate::state::Child;
use crate::tools::PreparedCall;
use crate::tools::agents::{AgentCall, AgentLimits, AgentRequest, PreparedSpawn};

const MOVES: usize = 150;
const LIMITS: AgentLimits = AgentLimits { max_depth: 2, max_running: 2, running_elsewhere: 0 };

impl World {
    /// A call that a model which delegates might make. Each message is unique.
    pub(super) fn agent_call(&mut self) -> (&'static str, Value) {
        let (target, message) = (self.rng.choice(["a", "b", "c"]).unwrap(), format!("<{}>", self.id()));
        match self.rng.u8(..12) {
            0..4 => {
                let fork_turns = self.rng.choice(["all", "none"]);
                let agent_type = self.rng.choice(["", "", "explorer"]);
                let arguments = json!({
                    "task_name": target, "message": message, "fork_turns": fork_turns, "agent_type": agent_type,
                });
                ("spawn_agent", arguments)
            }
            4..6 => ("send_message", json!({"target": target, "message": message})),
            6..8 => ("followup_task", json!({"target": target, "message": message})),
            8 => ("interrupt_agent", json!({"target": target})),
            9 => ("list_agents", json!({})),
            _ => ("wait_agent", json!({})),
        }
    }

    pub(super) fn assess_agent_call(&mut self, id: &str, request: AgentRequest) -> Input {
        let child = self.id();
        let state = self.machine.state();
        let item = request.item(id, &state.origin.id);
        let call = match request {
            AgentRequest::Spawn(request) => {
                let sandbox = Some(SandboxMode::ReadOnly);
                let role = request.role.clone().map(|name| Role { name, sandbox, ..Role::default() });
                let nickname = request.name.clone();
                AgentCall::Spawn(Box::new(PreparedSpawn { request, child, nickname, role, limits: LIMITS }))
            }
            AgentRequest::Message { target, text } => {
                let to = state.family.find(&target).map(|child| child.address.clone());
                let to = to.or(state.lineage().map(|lineage| lineage.parent()));
                AgentCall::Message { to: to.unwrap_or(Address { id: child, path: target }), text }
            }
            AgentRequest::FollowUp { target, text } => AgentCall::FollowUp { target, text, limits: LIMITS },
            AgentRequest::Wait { timeout_ms } => AgentCall::Wait { timeout_ms },
            AgentRequest::Interrupt { target } => AgentCall::Interrupt { target },
            AgentRequest::List => AgentCall::List,
        };
        Input::Assessed(Ok(Box::new(Assessment {
            item,
            call: PreparedCall::Agent(call),
            rules: Default::default(),
        })))
    }

    fn state(&self) -> &State {
        self.machine.state()
    }

    /// Its entries, without those that it has forked.
    fn own_entries(&self) -> impl Iterator<Item = &Entry> {
        let start = self.log.iter().rposition(|record| matches!(record.entry, Entry::Created(_))).unwrap();
        self.log[start..].iter().map(|record| &record.entry)
    }
}

/// The root comes first.
struct Tree {
    rng: Rng,
    threads: Vec<World>,
    /// What couriers have yet to tell senders.
    receipts: Vec<(usize, Input)>,
}

impl Tree {
    fn new(seed: u64) -> Self {
        let mut root = World::new(seed);
        root.delegates = true;
        Self { rng: Rng::with_seed(seed), threads: vec![root], receipts: Vec::new() }
    }

    /// The tree as the next daemon would find it, were this one to die now.
    fn after_crash(&self) -> Self {
        let mut threads: Vec<_> = self.threads.iter().map(|thread| thread.cut_at(thread.log.len())).collect();
        threads.iter_mut().for_each(World::restart);
        Self { rng: self.rng.clone(), threads, receipts: Vec::new() }
    }

    fn make_a_move(&mut self) {
        let place = self.rng.usize(..self.threads.len());
        match self.rng.u8(..200) {
            0 => *self = self.after_crash(),
            1 => self.threads[place].feed(Input::Pause),
            2..50 if self.carry_mail(place) => {}
            50..80 if self.give_a_receipt() => {}
            80.. if self.threads[place].work_on() => {}
            _ => self.threads[0].make_a_move(),
        }
    }

    /// Delivers the oldest mail for one receiver. Without a receipt it is delivered again.
    fn carry_mail(&mut self, sender: usize) -> bool {
        let outbox = &self.threads[sender].state().family.outbox;
        let Some(to) = self.rng.choice(outbox).map(|outgoing| outgoing.to.id.clone()) else { return false };
        let mut waiting = outbox.iter().filter(|outgoing| outgoing.to.id == to);
        let receiver = self.threads.iter().position(|thread| thread.state().origin.id == to);
        let last = receiver.and_then(|place| {
            self.threads[place].state().family.last_received(&self.threads[sender].state().origin.id)
        });
        // A courier hands over a batch, of which the receiver may have had the start.
        let first = waiting.next().unwrap().clone();
        let next = waiting.find(|outgoing| Some(outgoing.mail.number) > last);
        let is_new = Some(first.mail.number) > last;
        let outgoing = if is_new || self.rng.bool() { first } else { next.cloned().unwrap_or(first) };
        let number = outgoing.mail.number;

        let Some(receiver) = receiver.or_else(|| self.create(sender, &outgoing)) else {
            self.threads[sender].feed(Input::MailReturned { number, why: "gone".to_owned() });
            return true;
        };
        let turn = self.threads[receiver].id();
        match self.threads[receiver].try_feed(Input::Mail { mail: outgoing.mail, turn }) {
            Ok(()) => self.receipts.push((sender, Input::MailDelivered { to, through: number })),
            Err(rejection) => assert_eq!(rejection, Rejection::Ending),
        }
        true
    }

    fn create(&mut self, parent: usize, outgoing: &Outgoing) -> Option<usize> {
        let spawn = outgoing.spawn.as_deref()?;
        if self.rng.u8(..12) == 0 {
            return None;
        }
        assert!(spawn.lineage.ancestors.len() <= LIMITS.max_depth);
        let shared = self.threads[parent].log[..spawn.shared_entries.unwrap_or(0) as usize].to_vec();
        let lineage = Some(Box::new(spawn.lineage.clone()));
        let origin = Origin { id: outgoing.to.id.clone(), lineage, ..Origin::default() };
        let mut child = World::starting_from(self.rng.u64(..), shared, origin, spawn.settings.clone());
        child.delegates = true;
        assert_eq!(child.state().root, self.threads[0].state().root, "it has another cache key");
        self.threads.push(child);
        Some(self.threads.len() - 1)
    }

    fn give_a_receipt(&mut self) -> bool {
        if self.receipts.is_empty() {
            return false;
        }
        let (sender, receipt) = self.receipts.swap_remove(self.rng.usize(..self.receipts.len()));
        self.threads[sender].feed(receipt);
        true
    }

    fn settle_mail(&mut self) -> bool {
        let mut has_moved = false;
        for sender in 0..self.threads.len() {
            has_moved |= self.carry_mail(sender);
            while self.give_a_receipt() {}
        }
        has_moved
    }

    /// With a model that only talks, the tree must come to rest. Only `turn/continue` is needed after a crash.
    fn drain(&mut self) {
        for _ in 0..1_000 {
            let mut has_moved = self.settle_mail();
            for thread in &mut self.threads {
                thread.calm = true;
                has_moved |= thread.work_on();
            }
            if has_moved {
                continue;
            }
            if !self.threads[0].state().family.has_running_children() {
                return self.check_at_rest();
            }
            let turn = self.threads[0].id();
            let continued = self.threads[0].try_feed(Input::Start { turn, request: TurnRequest::Continue });
            assert_eq!(continued, Ok(()), "children are left unfinished, and nothing continues them");
        }
        let states: Vec<_> =
            self.threads.iter().map(|thread| (&thread.state().active, &thread.state().family)).collect();
        panic!("the tree never comes to rest: {states:?}");
    }

    fn find(&self, id: &str) -> Option<&World> {
        self.threads.iter().find(|thread| thread.state().origin.id == id)
    }

    /// Once no mail is on its way, parents and children agree.
    fn check_agreement(&self) {
        if self.threads.iter().any(|thread| !thread.state().family.outbox.is_empty()) {
            return;
        }
        for thread in &self.threads[1..] {
            let (child, lineage) = (thread.state(), thread.state().lineage().unwrap());
            let parent = self.find(&lineage.parent().id).unwrap().state();
            let rights = child.settings.inheriting(&parent.settings, lineage);
            assert!(child.settings.judges_like(&rights), "a child has not followed its parent's settings");
            let is_awaited = parent.family.child(&child.origin.id).is_some_and(Child::is_running);
            assert_eq!(is_awaited, child.family.task.is_some() && !child.family.is_stopped);
            let is_working = child.active.is_some() && !thread.machine.is_ending();
            assert!(is_awaited || !is_working, "a child works though its parent has stopped it");
        }
    }

    fn check_at_rest(&self) {
        self.check_agreement();
        let mut spent = 0;
        for thread in &self.threads {
            let state = thread.state();
            assert!(state.active.is_none() && !state.family.has_running_children(), "a turn is stuck");
            for entry in thread.own_entries() {
                match entry {
                    Entry::Reply { usage: Some(usage), .. } | Entry::Spent(usage) => spent += usage.input,
                    Entry::MailSent(outgoing) => self.check_delivery(thread, outgoing),
                    _ => {}
                }
            }
        }
        assert_eq!(self.threads[0].state().total_usage.input, spent, "the root's usage is not the tree's");
    }

    fn check_delivery(&self, sender: &World, Outgoing { to, mail, .. }: &Outgoing) {
        let receiver = self.find(&to.id);
        let entries = receiver.into_iter().flat_map(World::own_entries);
        let received =
            entries.filter(|entry| matches!(entry, Entry::MailReceived { mail: got, .. } if **got == *mail));
        let is_return =
            |entry: &&Entry| matches!(entry, Entry::MailReturned { number, .. } if *number == mail.number);
        let count = received.count() + sender.own_entries().filter(is_return).count();
        assert_eq!(count, 1, "{mail:?} did not arrive, or come back, exactly once");

        if let (Body::Task(text) | Body::Message(text), Some(receiver)) = (&mail.body, receiver) {
            let parts = receiver.state().prompt.items().flat_map(|item| item.parts());
            let copies = parts
                .filter_map(Part::as_text)
                .filter(|part| part.contains(text) && !part.contains("<user_message>"))
                .count();
            assert!(copies <= 1, "the model reads {text} twice");
        }
    }
}

fn run(seed: u64) -> Tree {
    let mut tree = Tree::new(seed);
    let mut entries = 0;
    for _ in 0..MOVES {
        tree.make_a_move();
        tree.check_agreement();
        // A crash loses no part of a commit, and one between commits is as good as another.
        let now = tree.threads.iter().map(|thread| thread.log.len()).sum();
        if std::mem::replace(&mut entries, now) != now && !tree.threads[0].state().family.children.is_empty()
        {
            tree.after_crash().drain();
        }
    }
    tree.drain();
    tree
}

#[test]
fn mail_arrives_exactly_once_through_a_crash_after_every_commit() {
    let seeds = super::seeds(5);
    let mut kinds = std::collections::HashSet::new();
    for seed in seeds.clone() {
        let tree = catch_unwind(AssertUnwindSafe(|| run(seed)))
            .unwrap_or_else(|_| panic!("failed with SIMULATION_SEED={seed}"));
        for entry in tree.threads.iter().flat_map(World::own_entries) {
            if let Entry::MailReceived { mail, .. } = entry {
                kinds.insert(std::mem::discriminant(&mail.body));
            }
        }
    }
    assert!(seeds.count() < 100 || kinds.len() == 7, "only {} kinds of mail were reached", kinds.len());
}
