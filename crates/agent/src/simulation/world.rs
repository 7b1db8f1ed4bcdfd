//! A daemon, a model and clients, all made of one random number generator.

use fastrand::Rng;
use serde_json::json;
use threadkeep_protocol::{
    ApprovalsReviewer, AskForApproval, CommandExecutionItem, CommandExecutionSource, ReviewTarget,
    SandboxMode, ThreadItem, TurnError, TurnStatus, UserInput,
};

use super::access::every_access;
use super::checks::{Witness, calls_and_results};
use super::hooks;
use crate::approval::{AccessRequest, Command, Decision, Permissions, Rules};
use crate::compaction::CompactionResult;
use crate::conversation::{OpaqueKind, PromptItem, RequestOptions, Role, Usage};
use crate::hooks::HookVerdict;
use crate::index::IndexUpdate;
use crate::log::{
    ContextKind, Entry, Message, Notice, Origin, Outcome, Output, PromptPrefix, Record, TurnKind,
};
use crate::machine::{
    Assessment, Effect, EndedJob, Input, Limits, ModelFailure, PromptContext, Rejection, Remedy, Reply,
    TurnRequest,
};
use crate::state::{Phase, Question, QuestionId};
use crate::tools::patch::{FileChange, PreparedPatch};
use crate::tools::shell::PreparedShell;
use crate::tools::{Action, PreparedCall};
use crate::{Machine, Settings, State};

pub struct World {
    pub rng: Rng,
    pub machine: Machine,
    pub log: Vec<Record>,
    /// TurnRequest that has been started and has not reported, with the settings that it was started under.
    running: Vec<(Effect, Settings)>,
    /// Every question that clients have been asked.
    asked: Vec<QuestionId>,
    /// The jobs whose exit the machine wants to hear of.
    pub watched: Vec<String>,
    witness: Witness,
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

    fn replayed(&self) -> State {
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

    /// A running command wants something or gets its answer, or a job ends.
    fn move_a_command(&mut self) {
        let call = self.rng.choice(&self.witness.commands.running).unwrap().clone();
        let is_job = self.machine.state().call(&call).is_none_or(|call| !call.is_open());
        match self.rng.u8(..8) {
            0 if is_job => self.end_command(call),
            1..4 => self.answer_as_client(),
            4 => self.feed(Input::Elicited { call, question: Box::default() }),
            _ => {
                let access = self.rng.choice(every_access()).unwrap();
                let request = AccessRequest { access, protocol: None, script: call.clone() };
                self.feed(Input::AccessRequested { call, request });
            }
        }
    }

    fn end_command(&mut self, call: String) {
        self.witness.commands.running.remove(&call);
        self.feed(Input::CommandEnded { call });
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

    /// A client changes one of the settings that consent depends on.
    fn change_rules(&mut self) {
        use AskForApproval::{Never, OnRequest, Untrusted};
        use SandboxMode::{DangerFullAccess, ReadOnly, WorkspaceWrite};
        let mut settings = self.machine.state().settings.clone();
        match self.rng.u8(..9) {
            0..2 => settings.approvals = self.rng.choice([Untrusted, OnRequest, Never]).unwrap(),
            2..4 => {
                settings.sandbox =
                    self.rng.choice([ReadOnly, WorkspaceWrite, DangerFullAccess]).unwrap().into()
            }
            4..6 if settings.reviewer == ApprovalsReviewer::User => {
                settings.reviewer = ApprovalsReviewer::AutoReview
            }
            4..6 => settings.reviewer = ApprovalsReviewer::User,
            6..8 => settings.planning = !settings.planning,
            _ => settings.cwd = self.id().into(),
        }
        self.feed(Input::Configure(settings));
    }

    /// A client does something.
    fn act(&mut self) {
        let id = self.id();
        let state = self.machine.state();
        let turn = state.turns.last().map(|last| last.turn.id.clone()).unwrap_or_default();
        let mut message =
            Message { id: format!("{id}-message"), input: vec![UserInput::text(&id)], ..Message::default() };
        if self.rng.u8(..16) == 0 {
            message.input.push(UserInput::Image { url: id.clone() });
        }
        if self.rng.u8(..8) == 0 {
            message.output_schema = Some(json!({ "title": id }));
        }
        let item = format!("{id}-item");
        let start = |request| Input::Start { turn: id.clone(), request };
        let input = match self.rng.u8(..20) {
            0..2 => Input::Interrupt { turn },
            2..4 => Input::Steer { turn, message },
            4..6 => start(TurnRequest::Continue),
            6 => start(TurnRequest::Compact),
            7 => start(TurnRequest::Review { item, target: ReviewTarget::UncommittedChanges }),
            8 => start(TurnRequest::Command { item, script: "ls".into(), timeout_ms: None }),
            9 => Input::Configure(Settings {
                model: id.clone(),
                provider: id.clone(),
                ..state.settings.clone()
            }),
            10 => return self.change_rules(),
            11 if self.rng.bool() => Input::Name(id.clone()),
            11 if self.rng.bool() => Input::GitInfo(Default::default()),
            11 if self.rng.bool() => Input::Resumed,
            11 => Input::Archive(false),
            12 if state.active.is_none() && !state.turns.is_empty() => {
                let to = self.rng.choice(&state.turns).unwrap().seq;
                self.feed(Input::Rewind { to, undoes: false, files: None });
                self.witness.forgets(&self.replayed());
                return self.restart();
            }
            _ => start(TurnRequest::Message(message)),
        };
        self.feed(input);
    }

    /// A client answers the last question that it got, or now and then one that was closed long ago.
    fn answer_as_client(&mut self) {
        let question = if self.rng.u8(..4) == 0 { self.rng.choice(&self.asked) } else { self.asked.last() };
        if let Some(&question) = question {
            self.decide(question);
        }
    }

    fn decide(&mut self, question: QuestionId) {
        let open = self.machine.state().questions.get(&question);
        if open.is_some_and(|open| open.approval.subject.is_for_person()) {
            let decision = Decision::Answer(json!({"answers": {"1": {"answers": ["this"]}}}));
            return self.feed(Input::Decided { question, decision });
        }
        let decision = match self.rng.u8(..8) {
            0 => Decision::Cancel,
            1..3 => Decision::Decline("no".into()),
            3 => Decision::AcceptForSession,
            _ => Decision::Accept,
        };
        if matches!(decision, Decision::Accept | Decision::AcceptForSession) {
            self.witness.sees_yes(question);
        }
        self.witness.commands.sees_answer(question, &decision);
        self.feed(Input::Decided { question, decision });
    }

    /// Some piece of running work ends, well or badly.
    fn report(&mut self) {
        let (work, settings) = self.running.swap_remove(self.rng.usize(..self.running.len()));
        let id = self.id();
        let fails = !self.calm && self.rng.u8(..10) == 0;
        let error = TurnError::default();
        let input = match work {
            Effect::PrepareContext if fails && self.rng.bool() => Input::ContextPrepared(Err(error)),
            Effect::PrepareContext => Input::ContextPrepared(Ok(self.context())),
            Effect::Request if fails => {
                let remedies = [
                    None,
                    Some(Remedy::Compact { window: None }),
                    Some(Remedy::DropReasoning),
                    Some(Remedy::DropImages),
                    Some(Remedy::Shrink),
                    Some(Remedy::PrepareAgain),
                    Some(Remedy::Wait { until: 0 }),
                    Some(Remedy::Wait { until: 0 }),
                ];
                self.feed(Input::Shown(vec![ThreadItem::AgentMessage(
                    threadkeep_protocol::AgentMessageItem { id, ..Default::default() },
                )]));
                Input::Replied(Err(ModelFailure { error, remedy: self.rng.choice(remedies).unwrap() }))
            }
            Effect::Request => {
                self.witness.sees_reply();
                Input::Replied(Ok(self.reply()))
            }
            Effect::Compact(_) if fails => Input::Compacted(Err(error)),
            Effect::Compact(_) if self.rng.bool() => {
                Input::Compacted(Ok((id, CompactionResult::Summary("notes".into()))))
            }
            Effect::Compact(_) => {
                self.feed(Input::Spent(Usage::default()));
                Input::Compacted(Ok((id, CompactionResult::Items(vec![self.opaque(OpaqueKind::Compaction)]))))
            }
            Effect::Assess { .. } if fails => Input::Assessed(Err("no such folder".into())),
            Effect::Assess { call, action: Action::Agent(request) } => self.assess_agent_call(&call, request),
            Effect::TimeWait { call, .. } => Input::WaitTimedOut { call },
            Effect::Assess { call, action } => {
                Input::Assessed(Ok(Box::new(assess(&call, &action, &settings))))
            }
            Effect::BeginFileTracking => Input::FileTrackingBegan(Some(json!(id))),
            Effect::RunHooks(request) => {
                let result = hooks::answer(&request, id, self.calm, &mut self.rng);
                self.feed(Input::HooksStarted(result.runs.clone()));
                if result.verdict == HookVerdict::Allow
                    && settings.judges_like(&self.machine.state().settings)
                {
                    self.witness.sees_yes_of_hook(hooks::call_of(&request));
                }
                Input::HooksEnded(result)
            }
            Effect::AutoReview(question) => return self.decide(question),
            Effect::CheckJobs(mut ids) => {
                let waking = &self.machine.state().jobs.waking;
                ids.retain(|id| waking.get(id) == Some(&true) || self.rng.bool());
                Input::JobsChecked(
                    ids.into_iter().map(|id| EndedJob { id, report: "ended".into() }).collect(),
                )
            }
            Effect::Run { id: call, .. } if self.rng.u8(..8) == 0 => Input::Finished {
                call,
                outcome: Outcome { job: Some(id), wakes: self.rng.u8(..4) > 0, ..Outcome::default() },
            },
            Effect::Run { id: call, .. } => {
                if self.rng.u8(..6) == 0 {
                    self.feed(Input::Notice(Notice { key: Some("folder".into()), text: "rules".into() }));
                }
                self.end_command(call.clone());
                Input::Finished {
                    call,
                    outcome: if fails { Outcome::failed(id) } else { Outcome::completed(id) },
                }
            }
            Effect::EndFileTracking => Input::FileTrackingEnded { files: Some(json!(id)), paths: Vec::new() },
            _ => unreachable!("{work:?} is no work"),
        };
        self.feed(input);
    }

    fn context(&mut self) -> PromptContext {
        let state = self.machine.state();
        let prefix = PromptPrefix {
            model: state.settings.model.clone(),
            provider: state.settings.provider.clone(),
            ..PromptPrefix::default()
        };
        let contexts = vec![
            (ContextKind::Permissions, format!("{:?}", state.settings.approvals)),
            (
                ContextKind::Project,
                self.rng.choice(["", "rules", "rules", "other rules"]).unwrap().to_owned(),
            ),
        ];
        let mut encoding = state.prompt.encoding().cloned().unwrap_or_default();
        if self.rng.u8(..8) == 0 {
            encoding.appends_updates = self.rng.bool();
            encoding.keeps_reasoning = self.rng.bool();
        }
        let effort = (self.rng.u8(..8) == 0).then(|| "high".to_owned());
        let options =
            RequestOptions { effort: effort.or(Some("low".to_owned())), ..RequestOptions::default() };
        let mut limits = Limits { compact_at: 250, repeats: 3, ..Limits::default() };
        if self.delegates {
            limits.compact_at = 1_000;
            limits.turn_tokens = Some(3_000);
        }
        // As the daemon does, it renews the prefix when that costs nothing.
        let is_new = state.prompt.cache_is_lost() || state.prompt.prefix().is_none_or(|old| **old != prefix);
        PromptContext { prefix: is_new.then_some(prefix), encoding, options, contexts, limits }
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
            let (name, arguments) = match self.rng.u8(..10) {
                _ if self.delegates && self.rng.u8(..3) > 0 => self.agent_call(),
                8 => ("request_user_input", json!({"questions": [{"question": "Which?"}]})),
                9 if self.rng.bool() => ("update_goal", json!({"status": "complete"})),
                0 => ("shell", json!("broken")),
                1 => ("update_plan", json!({"plan": [{"step": "one", "status": "pending"}]})),
                2 => ("apply_patch", json!({"input": "patch"})),
                3..5 => ("shell", json!({"command": call_id, "sandbox_permissions": "require_escalated"})),
                5 => (
                    "shell",
                    json!({"command": call_id, "additional_permissions": {"network": {"ports": [1]}}}),
                ),
                _ => ("shell", json!({"command": call_id})),
            };
            items.push(PromptItem::Call {
                call_id,
                name: name.into(),
                arguments: arguments.to_string(),
                native: Some("{}".into()),
            });
        }
        let outputs = items.into_iter().map(|item| Output { id: self.id(), item, shown: None }).collect();
        let usage = self
            .rng
            .bool()
            .then(|| Usage { input: self.machine.state().prompt.tokens(), ..Usage::default() });
        let goes_on = !self.calm && self.rng.u8(..10) == 0;
        Reply { outputs, usage, goes_on, cut_short: (!self.calm && self.rng.u8(..25) == 0).then(String::new) }
    }
}

/// What the daemon would find under `settings`.
pub fn assess(id: &str, action: &Action, settings: &Settings) -> Assessment {
    let call = match action {
        Action::Shell(shell) => {
            let command = Command {
                script: shell.script.clone(),
                cwd: settings.cwd.clone(),
                unconfined: (shell.escalated && !settings.has_full_access()).then(String::new),
                permissions: if settings.has_full_access() {
                    Permissions::default()
                } else {
                    shell.permissions.clone()
                },
                ..Command::default()
            };
            PreparedCall::Shell(PreparedShell { command, options: shell.options.clone() })
        }
        _ => {
            let is_read_only = settings.sandbox_in_force().mode() == Some(SandboxMode::ReadOnly);
            let paths = vec![settings.cwd.join(id)];
            PreparedCall::Patch(PreparedPatch {
                paths,
                denied: is_read_only.then(String::new),
                change: FileChange::Patch(String::new()),
                folder: settings.cwd.clone(),
            })
        }
    };
    let source = CommandExecutionSource::UnifiedExecStartup;
    let item = CommandExecutionItem { id: id.to_owned(), source, ..Default::default() };
    Assessment { item: ThreadItem::CommandExecution(item), call, rules: Rules::default() }
}
