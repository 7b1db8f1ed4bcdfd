//! What is stored of a thread's settings: a fixed list, with no secret in it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use threadkeep_protocol::{
    ApprovalsReviewer, AskForApproval, DynamicToolSpec, ReasoningEffort, ReasoningSummary, SandboxMode,
    SandboxPolicy,
};

/// What a thread runs with. Each change is an entry, and holds from that entry on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub cwd: PathBuf,
    pub model: String,
    pub provider: String,
    pub sandbox: SandboxPolicy,
    pub approvals: AskForApproval,
    pub reviewer: ApprovalsReviewer,
    /// Plan mode: nothing may change, whatever `sandbox` and `approvals` say.
    pub planning: bool,
    /// The client wants a model with no commands and no files.
    pub has_no_workspace: bool,
    pub effort: Option<ReasoningEffort>,
    pub summary: Option<ReasoningSummary>,
    /// Named by a request. Those in config.toml are read at each turn.
    pub base_instructions: Option<String>,
    pub developer_instructions: Option<String>,
    pub client_tools: Vec<DynamicToolSpec>,
    /// The keys of requests' `config` that restrict the agent, from a fixed list of their own.
    #[serde(rename = "kept_config", skip_serializing_if = "Map::is_empty")]
    pub stored_restrictions: Map<String, Value>,
}

impl Settings {
    pub fn sandbox_in_force(&self) -> SandboxPolicy {
        if self.planning { SandboxMode::ReadOnly.into() } else { self.sandbox.clone() }
    }

    pub fn approvals_in_force(&self) -> AskForApproval {
        if self.planning { AskForApproval::Never } else { self.approvals.reported() }
    }

    /// Whether every call would get the same verdict, and the same reviewer, under both.
    pub fn judges_like(&self, other: &Self) -> bool {
        self.cwd == other.cwd
            && self.sandbox == other.sandbox
            && self.approvals == other.approvals
            && self.reviewer == other.reviewer
            && self.planning == other.planning
            && self.has_no_workspace == other.has_no_workspace
            && self.stored_restrictions == other.stored_restrictions
    }

    pub fn has_full_access(&self) -> bool {
        matches!(
            self.sandbox_in_force(),
            SandboxPolicy::DangerFullAccess | SandboxPolicy::ExternalSandbox { .. }
        )
    }
}
