//! Running commands that want hosts and ports, and what they may be allowed.

use std::collections::{BTreeMap, BTreeSet};

use threadkeep_protocol::AskForApproval;

use super::checks::changes_rules;
use super::world::World;
use crate::approval::{Access, AccessRequest, Decision, Grant, Listing};
use crate::machine::{AccessVerdict, Input};
use crate::state::QuestionId;
use crate::{Machine, Settings};

/// Few, so that commands often want the same.
pub fn every_access() -> [Access; 3] {
    [Access::Host("a.test".into()), Access::Host("b.test".into()), Access::Port(3000)]
}

impl World {
    /// A running command wants something or gets its answer, or a job ends.
    pub(super) fn move_a_command(&mut self) {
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

    pub(super) fn end_command(&mut self, call: String) {
        self.witness.commands.running.remove(&call);
        self.feed(Input::CommandEnded { call });
    }
}

/// The commands that run, and the consent that they have, as seen from outside the machine.
#[derive(Clone, Default)]
pub struct Commands {
    /// By the calls that started them. A job stays here after its call has ended.
    pub running: BTreeSet<String>,
    asked: BTreeMap<QuestionId, (String, Access)>,
    for_one_command: BTreeSet<(String, Access)>,
    for_the_thread: BTreeSet<Access>,
}

impl Commands {
    pub fn sees_question(&mut self, id: QuestionId, call: &str, access: &Access) {
        assert!(self.running.contains(call), "{call} asks though it does not run");
        self.asked.insert(id, (call.to_owned(), access.clone()));
    }

    pub fn sees_answer(&mut self, id: QuestionId, decision: &Decision) {
        match (self.asked.remove(&id), decision) {
            (Some(asked), Decision::Accept) => drop(self.for_one_command.insert(asked)),
            (Some((_, access)), Decision::AcceptForSession) => drop(self.for_the_thread.insert(access)),
            _ => {}
        }
    }

    pub fn sees_settings(&mut self, old: &Settings, new: &Settings) {
        if old.sandbox_in_force() != new.sandbox_in_force() || old.approvals != new.approvals {
            self.for_the_thread.clear();
        }
        if changes_rules(old, new) {
            self.asked.clear();
            self.for_one_command.clear();
        }
    }

    /// For a witness that comes late, and has not seen the answers that these came from.
    pub fn remembers(&mut self, grants: &[Grant]) {
        let is_granted = |access: &Access| grants.contains(&Grant::Access(access.clone()));
        self.for_the_thread.extend(every_access().into_iter().filter(is_granted));
    }

    pub fn sees_crash(&mut self) {
        *self = Self { for_the_thread: std::mem::take(&mut self.for_the_thread), ..Self::default() };
    }

    /// Whatever a running command might want now gets a verdict that the settings and the answers bear out.
    pub fn check(&self, machine: &Machine) {
        let state = machine.state();
        for question in state.questions.values().filter(|question| question.access().is_some()) {
            assert!(self.running.contains(&question.call), "a question has outlived its command");
        }
        let settings = &state.settings;
        for (call, access) in self.running.iter().flat_map(|call| every_access().map(|access| (call, access)))
        {
            let denied = machine.judge_access(call, &access, Listing::Denied);
            assert!(matches!(denied, AccessVerdict::Refuse(_)), "an answer overrides a rule that denies");
            let verdict = machine.judge_access(call, &access, Listing::Unlisted);
            if matches!(verdict, AccessVerdict::Refuse(_)) || settings.has_full_access() && !settings.planning
            {
                continue;
            }
            assert!(
                !settings.planning && settings.approvals != AskForApproval::Never,
                "{verdict:?} with no asking"
            );
            if verdict == AccessVerdict::Allow {
                let has_yes = self.for_the_thread.contains(&access)
                    || self.for_one_command.contains(&(call.clone(), access));
                assert!(has_yes, "{call} is let through without a yes under the settings in force");
            }
        }
    }
}
