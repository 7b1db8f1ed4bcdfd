//! A daemon, a model and clients, all made of one random number generator.

use fastrand::Rng;
use serde_json::json;
use threadkeep_protocol::{
    AskForApproval, CommandExecutionItem, ReviewTarget, ThreadItem, TurnError, UserInput,
};

use super::checks::{Witness, calls_and_results};
use crate::approval::{Command, Decision, Subject};
use crate::compaction::Product;
use crate::conversation::{OpaqueKind, PromptItem, Role, Usage};
use crate::facts::Fact;
use crate::log::{ContextKind, Entry, Head, Message, Origin, Outcome, Output, Record, Repair};
use crate::machine::{Assessment, Briefing, Effect, Failure, Input, Limits, Remedy, Reply, Work};
use crate::tools::Action;
use crate::{Machine, Settings, State};

pub struct World {
    rng: Rng,
    machine: Machine,
    pub log: Vec<Record>,
    /// Work that has been started and has not reported.
    running: Vec<Effect>,
    witness: Witness,
    /// While set, the model only answers and nothing fails.
    calm: bool,
    counter: u64,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (machine, witness) = (Machine::default(), Witness::default());
        let mut world = Self {
            rng: Rng::with_seed(seed),
            machine,
            log: Vec::new(),
            running: Vec::new(),
            witness,
            calm: false,
            counter: 0,
        };
        world.feed(Input::Create(Origin { id: "thread".into(), ..Origin::default() }, Settings::default()));
        world
    }

    /// The world as a crash after `length` entries would leave it: whatever had started may have run.
    pub fn cut_at(&self, length: usize) -> Self {
        let (log, mut witness) = (self.log[..length].to_vec(), Witness::default());
        witness.ran.extend(log.iter().filter_map(|record| match &record.entry {
            Entry::CallStarted { id, .. } => Some(id.clone()),
            _ => None,
        }));
        Self {
            rng: self.rng.clone(),
            machine: Machine::default(),
            log,
            running: Vec::new(),
            witness,
            calm: false,
            counter: self.counter,
        }
    }

    pub fn restart(&mut self) {
        self.running.clear();
        self.machine = Machine::new(self.replayed());
        self.witness.joins(self.machine.state());
        self.witness.finds_all_in(self.machine.state());
        let waited = self.machine.awaits_person();
        self.feed(Input::Recovered(None));
        assert_eq!(self.machine.awaits_person(), waited, "an approval must survive");
        assert!(
            self.running.iter().all(|work| matches!(work, Effect::Settle)),
            "nothing runs until a client asks"
        );
    }

    fn replayed(&self) -> State {
        State::replay((0..).zip(self.log.iter().cloned()).collect(), self.log.len() as u64)
    }

    /// Lets the turn end, which it must be able to do.
    pub fn drain(&mut self) {
        self.calm = true;
        for _ in 0..200 {
            match (self.running.is_empty(), self.machine.awaits_person()) {
                (false, _) => self.report(),
                (true, true) => self.decide(),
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
            2..14 => self.act(),
            _ if is_idle => self.act(),
            14..40 if self.machine.awaits_person() => self.decide(),
            _ if !self.running.is_empty() => self.report(),
            _ => self.decide(),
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

    fn id(&mut self) -> String {
        self.counter += 1;
        format!("id-{}", self.counter)
    }

    fn feed(&mut self, input: Input) {
        let Ok(effects) = self.machine.step(input, self.log.len() as i64) else { return };
        let (records, others): (Vec<_>, Vec<_>) =
            effects.into_iter().partition(|effect| matches!(effect, Effect::Append(_)));
        self.log.extend(
            records
                .into_iter()
                .filter_map(|effect| if let Effect::Append(record) = effect { Some(record) } else { None }),
        );
        for effect in others {
            match effect {
                Effect::Tell(notification) => self.witness.hears(notification),
                Effect::Index(Fact::PrefixBroke(_)) => self.witness.sees_prefix_break(),
                Effect::Append(_) | Effect::Index(_) | Effect::Ask | Effect::Resolve(_) | Effect::Cancel => {}
                work => {
                    match &work {
                        Effect::Request => self.witness.sees_request(self.machine.state()),
                        Effect::Run { call, subject, .. } => self.witness.sees_run(call, subject, &self.log),
                        _ => {}
                    }
                    self.running.push(work);
                }
            }
        }
    }

    /// A client does something.
    fn act(&mut self) {
        let (id, state) = (self.id(), self.machine.state());
        let turn = state.turns.last().map(|last| last.turn.id.clone()).unwrap_or_default();
        let message =
            Message { id: format!("{id}-message"), input: vec![UserInput::text(&id)], ..Message::default() };
        let (item, auto_review) = (format!("{id}-item"), self.rng.u8(..5) == 0);
        let start = |work| Input::Start { turn: id.clone(), auto_review, work };
        let input = match self.rng.u8(..20) {
            0..2 => Input::Interrupt { turn },
            2..4 => Input::Steer { turn, message },
            4..6 => start(Work::Continue),
            6 => start(Work::Compact),
            7 => start(Work::Review { item, target: ReviewTarget::UncommittedChanges }),
            8 => start(Work::Command { item, script: "ls".into(), timeout_ms: None }),
            9 => Input::Configure(Settings {
                model: id.clone(),
                provider: id.clone(),
                ..state.settings.clone()
            }),
            10 => {
                let approvals = self
                    .rng
                    .choice([AskForApproval::Untrusted, AskForApproval::OnRequest, AskForApproval::Never])
                    .unwrap();
                Input::Configure(Settings { approvals, ..state.settings.clone() })
            }
            11 if self.rng.bool() => Input::Name(id.clone()),
            11 => Input::Archive(false),
            12 if state.active.is_none() && !state.turns.is_empty() => {
                let to = self.rng.choice(&state.turns).unwrap().seq;
                self.feed(Input::Rewind { to, undoes: false, files: None });
                self.witness.forgets(&self.replayed());
                return self.restart();
            }
            _ => start(Work::Message(message)),
        };
        self.feed(input);
    }

    fn decide(&mut self) {
        let Some((call, _)) = self.machine.state().pending_approval() else { return };
        let call = call.id.clone();
        let decision = match self.rng.u8(..8) {
            0 => Decision::Cancel,
            1..3 => Decision::Decline("no".into()),
            3 => Decision::AcceptForSession,
            _ => Decision::Accept,
        };
        if matches!(decision, Decision::Accept | Decision::AcceptForSession) {
            self.witness.accepted.insert(call.clone());
        }
        self.feed(Input::Decided { call, decision });
    }

    /// Some piece of running work ends, well or badly.
    fn report(&mut self) {
        let work = self.running.swap_remove(self.rng.usize(..self.running.len()));
        let (id, fails) = (self.id(), !self.calm && self.rng.u8(..10) == 0);
        let error = TurnError::default();
        let input = match work {
            Effect::Brief if fails && self.rng.bool() => Input::Briefed(Err(error)),
            Effect::Brief => Input::Briefed(Ok(self.briefing())),
            Effect::Request if fails => {
                let remedies =
                    [None, Some(Remedy::Compact { window: None }), Some(Remedy::Repair(Repair::Encrypted))];
                self.feed(Input::Shown(vec![ThreadItem::AgentMessage(
                    threadkeep_protocol::AgentMessageItem { id, ..Default::default() },
                )]));
                Input::Replied(Err(Failure { error, remedy: self.rng.choice(remedies).unwrap() }))
            }
            Effect::Request => Input::Replied(Ok(self.reply())),
            Effect::Compact(_) if fails => Input::Compacted(Err(error)),
            Effect::Compact(_) if self.rng.bool() => {
                Input::Compacted(Ok((id, Product::Summary("notes".into()))))
            }
            Effect::Compact(_) => {
                self.feed(Input::Spent(Usage::default()));
                Input::Compacted(Ok((id, Product::Items(vec![self.opaque(OpaqueKind::Compaction)]))))
            }
            Effect::Assess { .. } if fails => Input::Assessed(Err("no such folder".into())),
            Effect::Assess { call, action } => Input::Assessed(Ok(assess(call, &action))),
            Effect::Safeguard => Input::Safeguarded(Some(json!(id))),
            Effect::Run { call, .. } => Input::Finished {
                call,
                outcome: if fails { Outcome::failed(id) } else { Outcome::completed(id) },
            },
            Effect::Settle => Input::Settled { files: Some(json!(id)), paths: Vec::new() },
            _ => return self.decide(),
        };
        self.feed(input);
    }

    fn briefing(&mut self) -> Briefing {
        let state = self.machine.state();
        let head = Head {
            model: state.settings.model.clone(),
            provider: state.settings.provider.clone(),
            ..Head::default()
        };
        let contexts = vec![
            (ContextKind::Permissions, format!("{:?}", state.settings.approvals)),
            (
                ContextKind::Project,
                self.rng.choice(["", "rules", "rules", "other rules"]).unwrap().to_owned(),
            ),
        ];
        let limits = Limits { compact_at: 250, repeats: 3, ..Limits::default() };
        Briefing {
            head: state.prompt.head().is_none_or(|old| **old != head).then_some(head),
            contexts,
            limits,
        }
    }

    fn opaque(&self, kind: OpaqueKind) -> PromptItem {
        PromptItem::Opaque {
            kind,
            provider: self.machine.state().settings.provider.clone(),
            json: "{}".into(),
        }
    }

    fn reply(&mut self) -> Reply {
        let mut items = vec![self.opaque(OpaqueKind::Reasoning), PromptItem::text(Role::Assistant, "words")];
        for _ in 0..if self.calm { 0 } else { self.rng.u8(..4) } {
            let call_id = self.id();
            let (name, arguments) = match self.rng.u8(..8) {
                0 => ("shell", json!("broken")),
                1 => ("update_plan", json!({"plan": [{"step": "one", "status": "pending"}]})),
                2 => ("apply_patch", json!({"input": "patch"})),
                3..5 => ("shell", json!({"command": call_id, "sandbox_permissions": "require_escalated"})),
                _ => ("shell", json!({"command": call_id})),
            };
            items.push(PromptItem::Call { call_id, name: name.into(), arguments: arguments.to_string() });
        }
        let outputs = items.into_iter().map(|item| Output { id: self.id(), item, shown: None }).collect();
        let usage = self
            .rng
            .bool()
            .then(|| Usage { input: self.machine.state().prompt.tokens(), ..Usage::default() });
        Reply { outputs, usage, cut_short: (!self.calm && self.rng.u8(..25) == 0).then(String::new) }
    }
}

fn assess(id: String, action: &Action) -> Assessment {
    let subject = match action {
        Action::Shell(shell) => Subject::Command(Command {
            script: shell.script.clone(),
            unconfined: shell.escalated.then(String::new),
            ..Command::default()
        }),
        _ => Subject::Files { paths: Vec::new(), denied: None },
    };
    Assessment {
        item: ThreadItem::CommandExecution(CommandExecutionItem { id, ..Default::default() }),
        subject,
        rules: Vec::new(),
    }
}
