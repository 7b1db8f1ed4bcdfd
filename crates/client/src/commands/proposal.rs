//! Something that a command shows first, and does only after a yes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use threadkeep_protocol::{TurnStartParams, UserInput};

use super::revert::{self, Revert};
use super::{Outcome, setup};
use crate::state::ThreadState;
use crate::{Client, Result};

/// A preview and a question. A frontend adds "no" to its choices.
#[derive(Debug, Default)]
pub struct Proposal {
    pub title: String,
    /// A unified diff of what would change.
    pub diff: String,
    /// The rest of the preview, as plain text.
    pub lines: Vec<String>,
    pub warnings: Vec<String>,
    pub question: String,
    /// It has none if it cannot be done.
    pub choices: Vec<ProposalChoice>,
    /// The files of which `/undo` could take back only some.
    pub files: Vec<String>,
}

/// A kind of yes.
#[derive(Clone, Debug)]
pub struct ProposalChoice {
    pub key: char,
    pub label: &'static str,
    pub step: Step,
}

/// What a yes does.
#[derive(Clone, Debug, PartialEq)]
pub struct Step(pub(super) StepKind);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum StepKind {
    /// With the diff that was shown, unless the files stay as they are.
    Revert(Revert, Option<String>),
    TrustProject {
        cwd: PathBuf,
        hash: String,
    },
    /// Each hook's hash, by its key.
    TrustHooks(BTreeMap<String, String>),
    CarryOutPlan,
}

impl Proposal {
    /// The step from a plan to doing it, if the thread has just proposed one.
    pub fn of_plan(state: &ThreadState) -> Option<Self> {
        if !(state.is_planning && state.has_plan) {
            return None;
        }
        let mut proposal = Self { question: "Carry out this plan?".to_owned(), ..Self::default() };
        proposal.offer('y', "yes, and leave plan mode", StepKind::CarryOutPlan);
        Some(proposal)
    }

    pub(super) fn offer(&mut self, key: char, label: &'static str, step: StepKind) {
        self.choices.push(ProposalChoice { key, label, step: Step(step) });
    }
}

impl Step {
    pub async fn take(self, client: &Client, state: &ThreadState) -> Result<Outcome> {
        match self.0 {
            StepKind::Revert(how, shown) => revert::carry_out(client, state, how, shown).await,
            StepKind::TrustProject { cwd, hash } => setup::trust_project(client, cwd, hash).await,
            StepKind::TrustHooks(hashes) => setup::trust_hooks(client, hashes).await,
            StepKind::CarryOutPlan => {
                let params = TurnStartParams {
                    thread_id: state.id(),
                    input: vec![UserInput::text("Carry out the plan.")],
                    collaboration_mode: Some(state.planning(false)),
                    ..Default::default()
                };
                Ok(Outcome::Turn(Some(client.call(params).await?.turn.id)))
            }
        }
    }
}
