//! What clients ask of a thread, and how they answer its questions.

use serde_json::json;
use threadkeep_protocol::{ApprovalsReviewer, AskForApproval, ReviewTarget, SandboxMode, UserInput};

use super::world::World;
use crate::Settings;
use crate::approval::Decision;
use crate::log::Message;
use crate::machine::{Input, TurnRequest};
use crate::state::QuestionId;

impl World {
    /// A client changes one of the settings that consent depends on.
    pub(super) fn change_rules(&mut self) {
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
    pub(super) fn act(&mut self) {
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
    pub(super) fn answer_as_client(&mut self) {
        let question = if self.rng.u8(..4) == 0 { self.rng.choice(&self.asked) } else { self.asked.last() };
        if let Some(&question) = question {
            self.decide(question);
        }
    }

    pub(super) fn decide(&mut self, question: QuestionId) {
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
}
