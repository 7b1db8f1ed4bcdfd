//! What is stored of a thread's settings: a fixed list, with no secret in it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use threadkeep_protocol::{
    ApprovalsReviewer, AskForApproval, CollaborationMode, CollaborationSettings, DynamicToolSpec,
    HookEventName, ModeKind, ReasoningEffort, ReasoningSummary, SandboxMode, SandboxPolicy,
};

/// What a thread runs with. Each change is an entry, and holds from that entry on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub cwd: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<Worktree>,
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
    /// The events that have a trusted hook. The commands may hold secrets, and are read at each turn.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub hooks: BTreeSet<HookEventName>,
    /// The keys of requests' `config` that restrict the agent, from a fixed list of their own.
    #[serde(rename = "kept_config", skip_serializing_if = "Map::is_empty")]
    pub stored_restrictions: Map<String, Value>,
    /// The same keys from the roles of a sub-agent and its ancestors. Each can only narrow what holds without it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub role_restrictions: Vec<Map<String, Value>>,
}

/// A git worktree that was made for a thread. Its forks share it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worktree {
    /// The real path of its top.
    pub path: PathBuf,
    /// The real top of the working tree that it is merged into: the project, or a parent's worktree.
    pub origin: PathBuf,
    /// The real top of the user's own working tree.
    pub project: PathBuf,
    /// The folder of the project that the thread was started in, as the client named it.
    pub started_in: PathBuf,
}

impl Worktree {
    /// Its own counterpart of a real path in the tree that it stands for.
    pub fn counterpart(&self, path: &Path) -> Option<PathBuf> {
        let below = [&self.origin, &self.project].into_iter().find_map(|top| path.strip_prefix(top).ok())?;
        Some(self.path.iter().chain(below).collect())
    }
}

impl Settings {
    /// The folder under which the thread is listed and trusted. For one in a worktree, that is the project's.
    pub fn project_cwd(&self) -> &Path {
        match &self.worktree {
            Some(worktree) if self.cwd.starts_with(&worktree.path) => &worktree.started_in,
            _ => &self.cwd,
        }
    }

    pub fn collaboration_mode(&self) -> CollaborationMode {
        CollaborationMode {
            mode: if self.planning { ModeKind::Plan } else { ModeKind::Default },
            settings: CollaborationSettings {
                model: self.model.clone(),
                reasoning_effort: self.effort.clone(),
                developer_instructions: None,
            },
        }
    }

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
